# lmerTest's denominator df for one term under three codings, on simulated data.
# Rscript mixed_codings.R mixed_codings.json
suppressMessages(library(lmerTest))
set.seed(1)
u <- rep(1:12, c(2, 3, 9, 4, 2, 8, 3, 12, 2, 5, 6, 3))
g <- letters[1 + u %% 3]
moved <- runif(length(u)) < 0.15
g[moved] <- sample(letters[1:4], sum(moved), TRUE)
g[u == 12] <- "d"
d <- data.frame(u, g = factor(g), x = round(rnorm(length(u)), 2))
d$y <- round(rnorm(12)[u] + rnorm(length(u)), 2)
summed <- d
contrasts(summed$g) <- contr.sum(4)
codings <- list(g = d, "C(g, Sum)" = summed, "C(g, Treatment('c'))" = transform(d, g = relevel(g, "c")))
tests <- lapply(codings, function(rows) {
  m <- lmer(y ~ g + x + (1 | u), rows)
  t(sapply(1:2, function(type) unlist(anova(m, type = type)[1, c("DenDF", "F value")])))
})
jsonlite::write_json(list(data = as.list(d), tests = tests), commandArgs(TRUE)[1], digits = NA)
