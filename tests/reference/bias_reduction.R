# Writes bias_reduction.json: simulated rows, and estimatr's CR2 errors and df with dummies.
# Run from this folder: Rscript bias_reduction.R
library(estimatr)
set.seed(1)
cluster <- rep(0:8, c(4, 4, 6, 8, 8, 10, 12, 20, 48))
n <- length(cluster)
d <- data.frame(
  cluster, unit = (seq_len(n) - 1) %/% 2, year = sample(0:4, n, TRUE), x = round(rnorm(n), 3),
  z = round(rexp(n), 3), y = round(rnorm(n) + rnorm(9)[cluster + 1], 3), w = round(runif(n, 0.2, 5), 3)
)
fits <- list()
for (effects in c("", "unit", "year", "unit year", "cluster year")) for (weighted in c(FALSE, TRUE)) {
  factors <- strsplit(effects, " ")[[1]]
  f <- reformulate(c("x", "z", sprintf("factor(%s)", factors)), "y")
  r <- if (weighted) lm_robust(f, d, clusters = cluster, weights = w) else lm_robust(f, d, clusters = cluster)
  fits[[length(fits) + 1]] <- list(
    effects = I(factors), weighted = weighted, se = unname(r$std.error[2:3]), df = unname(r$df[2:3])
  )
}
writeLines(jsonlite::toJSON(list(data = as.list(d), fits = fits), digits = NA, auto_unbox = TRUE), "bias_reduction.json")
