# Reference values for Ridge, Lasso and ElasticNet with a family, on simulated data.
# Run from this folder: Rscript penalised_families.R
library(glmnet)
glmnet.control(fdev = 0, devmax = 1, epsnr = 1e-14, mxitnr = 200)
set.seed(5)
n <- 200
x <- round(matrix(rnorm(n * 5), n) %*% chol(0.5 + 0.5 * diag(5)) %*% diag(c(1, 10, 0.2, 1, 3)), 2)
d <- data.frame(x, g = sample(c("a", "b", "c"), n, TRUE), w = sample(1:3, n, TRUE),
                t = round(runif(n, 1, 3), 1), fold = rep(1:5, n / 5))
eta <- 0.7 * d$X1 - 0.05 * d$X2 + 0.5 * (d$g == "b")
d$binomial <- rbinom(n, 1, plogis(eta)); d$poisson <- rpois(n, d$t * exp(eta / 2))
x <- model.matrix(~ X1 + X2 + X3 + X4 + X5 + g, d)[, -1]
alphas <- 0.15 * 0.7^(0:13)
out <- list(data = d, alphas = alphas)
for (family in c("binomial", "poisson")) for (ratio in c(0, 0.5, 1)) {
  offset <- if (family == "poisson") log(d$t)
  cv <- cv.glmnet(x, d[[family]], family = family, alpha = ratio, lambda = alphas, weights = d$w,
                  offset = offset, foldid = d$fold, thresh = 1e-24, maxit = 1e7)
  top <- glmnet(x, d[[family]], family = family, alpha = ratio, weights = d$w, offset = offset)$lambda[1]
  out[[paste(family, ratio)]] <- list(path = t(as.matrix(coef(cv$glmnet.fit))), mean = cv$cvm,
    error = cv$cvsd, best = cv$lambda.min, sparing = cv$lambda.1se, top = top,
    deviance = deviance(cv$glmnet.fit)[cv$index[1]], null = cv$glmnet.fit$nulldev)
}
jsonlite::write_json(out, "penalised_families.json", digits = NA, auto_unbox = TRUE, dataframe = "columns")
