# Writes kernel_errors.json: simulated rows with light tails, where the kernel's width comes from
# the standard deviation, and quantreg's errors. Run from this folder: Rscript kernel_errors.R
library(quantreg)
set.seed(1)
d <- data.frame(x = round(rnorm(60), 3), n = sample(1:4, 60, TRUE))
d$y <- round(d$x + runif(60, -2, 2), 4)
errors <- function(d) {
  m <- rq(y ~ x, 0.43, d)
  stopifnot(sd(resid(m)) < IQR(resid(m)) / 1.34)
  unname(coef(summary(m, se = "ker"))[, 2])
}
found <- list(data = as.list(d), plain = errors(d), repeated = errors(d[rep(1:60, d$n), ]))
writeLines(jsonlite::toJSON(found, digits = NA), "kernel_errors.json")
