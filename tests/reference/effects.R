# Reference values for marginal effects and the delta method, on simulated data.
# Run from this folder: Rscript effects.R
library(marginaleffects); library(emmeans); library(sandwich)
options(marginaleffects_numDeriv = list(method = "Richardson"))
set.seed(11)
n <- 150
d <- data.frame(x = round(runif(n, 1, 4), 2), z = round(rnorm(n), 2), t = round(runif(n, 1, 3), 1),
                g = sample(c("a", "b", "c"), n, TRUE), side = sample(c("l", "r"), n, TRUE),
                firm = rep(1:15, 10))
index <- 0.5 * d$x - 0.3 * d$x * (d$g == "b") + 0.3 * d$z - 0.8
d$y <- round(8 + index + rnorm(n), 3)
d$event <- rbinom(n, 1, plogis(index))
d$count <- rpois(n, d$t * exp(index))
tight <- glm.control(1e-14)
models <- list(
  ols = lm(y ~ x * g + I(x^2) + z + x:z, d),
  logit = glm(event ~ x * g + I(x^2) + z + x:z, binomial, d, control = tight),
  poisson = glm(count ~ x * g + I(x^2) + z + x:z + offset(log(t)), poisson, d, control = tight))
two <- function(e, ...) { e <- as.data.frame(e); if (...length()) e <- e[do.call(order, e[c(...)]), ]
                          unname(as.matrix(e[c("estimate", "std.error")])) }
out <- list(data = d)
for (name in names(models)) {
  m <- models[[name]]
  at <- rbind(transform(d, z = -1), transform(d, z = 1))
  groups <- avg_slopes(m, variables = "x", by = "g", newdata = d)
  gaps <- rbind(c(-1, 1, 0), c(-1, 0, 1), c(0, -1, 1)) %*% diag(3)[order(order(groups$g)), ]
  b <- gaps %*% groups$estimate; v <- gaps %*% vcov(groups) %*% t(gaps)
  out[[name]] <- list(
    by = two(groups, "g"),
    pairs = cbind(b, sqrt(diag(v))),
    joint = drop(t(b[1:2]) %*% solve(v[1:2, 1:2], b[1:2])) / 2,
    by_at = two(avg_slopes(m, variables = "x", by = c("z", "side"), newdata = at), "z", "side"),
    levels = two(avg_comparisons(m, variables = "g", by = "side", newdata = d), "contrast", "side"),
    between = two(avg_comparisons(m, variables = list(x = c(2, 3)), newdata = d)))
  for (method in c("eyex", "eydx", "dyex"))
    out[[name]][[method]] <- two(avg_slopes(m, variables = "x", slope = method, newdata = d))
}
m <- models$ols
trends <- summary(emtrends(m, ~ g, "x", at = list(x = 2, z = 1), delta.var = 1e-7))
out$emtrends <- unname(as.matrix(trends[c("x.trend", "SE", "lower.CL", "upper.CL")]))
covariances <- list(nonrobust = vcov(m), HC1 = vcovHC(m, "HC1"), HC3 = vcovHC(m, "HC3"),
                    cluster = vcovCL(m, ~firm, type = "HC1"))
names <- paste0("b", seq_along(coef(m)))
out$delta <- lapply(covariances, function(v) unname(unlist(car::deltaMethod(
  setNames(coef(m), names), sprintf("-b2 / (2 * b%d)", match("I(x^2)", names(coef(m)))),
  vcov. = `dimnames<-`(v, list(names, names)))[1:2])))
jsonlite::write_json(out, "effects.json", digits = NA, dataframe = "columns", auto_unbox = TRUE)
