# Writes absorbed_slopes.json: a simulated panel, and fixest's fits of it with varying slopes.
library(fixest)
set.seed(1)
d <- data.frame(firm = rep(1:24, each = 7), year = rep(2001:2007, 24))
d$x <- round(rnorm(168), 3)
d$z <- round(rnorm(168), 3)
d$w <- round(runif(168, 1, 3), 2)
d$sector <- (d$firm - 1) %/% 2
d$site <- sample(9, 168, TRUE)
d$y <- round(d$x + sin(d$firm) * (d$year - 2004) + rnorm(168), 3)
d <- d[-c(1:6, 8:10, 40, 77), ]  # firm 1 keeps one row
effects <- c("firm[year]", "firm[year] + site", "firm[year, z]", "firm + site[z]")
fits <- lapply(setNames(nm = effects), function(effects) {
  fit <- feols(as.formula(paste("y ~ x |", effects)), d, weights = ~w, fixef.tol = 1e-11, notes = FALSE)
  errors <- list(iid = "iid", HC1 = "hetero", firm = ~firm, sector = ~sector, site = ~site)
  c(list(x = coef(fit)[[1]]), lapply(errors, function(v) se(fit, vcov = v)[[1]]))
})
jsonlite::write_json(
  list(data = as.list(d), fits = fits), "absorbed_slopes.json", digits = NA, auto_unbox = TRUE
)
