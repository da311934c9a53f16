# Writes panel_errors.json: a simulated panel, shuffled and with gaps, and its errors by fixest and
# sandwich. Run from this folder: Rscript panel_errors.R
library(fixest)
library(sandwich)
set.seed(2)
d <- expand.grid(year = 1:14, firm = 1:9)
shock <- rnorm(14)
walk <- function() c(replicate(9, filter(rnorm(14), 0.6, "recursive"))) + shock[d$year]
d$x <- round(walk(), 3)
d$z <- round(rnorm(nrow(d)), 3)
d$y <- round(0.5 * d$x + walk(), 3)
d$w <- round(runif(nrow(d), 0.5, 2), 2)
d <- d[sample(c(sample(125, 104), 126)), ]
sorted <- d[order(d$firm, d$year), ] # within panels, vcovPL counts both from its last row
none <- ssc(K.adj = FALSE, G.adj = FALSE)
both <- function(m) list(
  NW = unname(se(m, vcov = vcov_NW(m, ~firm, ~year, lag = 3, ssc = none))),
  DK = unname(se(m, vcov = vcov_DK(m, ~year, lag = 3, ssc = none)))
)
panel <- function(m, d, ...) unname(sqrt(diag(vcovPL(m, cluster = d$firm, order.by = d$year, lag = 3, ...))))
found <- list(
  data = as.list(d),
  plain = both(feols(y ~ x + z, d)), absorbed = both(feols(y ~ x + z | firm, d, weights = ~w)),
  DK = panel(lm(y ~ x + z, d), d, adjust = FALSE), DK_corrected = panel(lm(y ~ x + z, d), d),
  NW = panel(lm(y ~ x + z, sorted), sorted, adjust = FALSE, aggregate = FALSE),
  DK_logit = panel(glm(y > 0 ~ x + z, binomial, d, epsilon = 1e-14), d, adjust = FALSE)
)
writeLines(jsonlite::toJSON(found, digits = NA), "panel_errors.json")
