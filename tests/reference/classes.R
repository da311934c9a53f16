# Reference values for the ordinal and multinomial models, on simulated data.
# Run from this folder: Rscript classes.R
library(MASS); library(nnet); library(ordinal); library(sandwich); library(marginaleffects)
set.seed(3)
n <- 160
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 0, 4), 2),
                g = sample(c("a", "b", "c"), n, TRUE), w = sample(1:3, n, TRUE),
                o = round(runif(n), 2), firm = rep(1:20, 8))
d$y <- findInterval(0.8 * d$x - 0.3 * d$z + (d$g == "b") + rlogis(n), c(-1.5, -0.2, 1))
out <- list(data = d)
d$y <- ordered(d$y); d$g <- factor(d$g)
rhs <- y ~ x + I(x^2) + z + g
effects <- function(m, ...) {
  e <- as.data.frame(avg_slopes(m, numderiv = "richardson", ...))
  e[order(match(e$term, c("x", "z", "g")), e$contrast, e$group), c("estimate", "std.error")]
}
for (link in c("logit", "probit")) {
  # polr stops early and differences its Hessian, so clm gives the digits and polr starts there.
  tight <- function(f, ...) clm(f, data = d, link = link, control = list(gradTol = 1e-12), ...)
  m <- tight(rhs); k <- c(4:8, 1:3)
  p <- polr(rhs, d, start = coef(m)[k], method = sub("logit", "logistic", link), Hess = TRUE,
            control = list(reltol = 1e-16))
  v <- vcov(m)[k, k]; s <- estfun(p); sw <- function(meat) sqrt(diag(v %*% meat %*% v))
  weighted <- clm(y ~ x + g + offset(o), data = d, link = link, weights = w, control = list(gradTol = 1e-12))
  null <- clm(y ~ offset(o), data = d, link = link, weights = w, control = list(gradTol = 1e-12))
  dimnames(v) <- dimnames(vcov(p))
  out[[link]] <- list(
    params = c(coef(p), p$zeta), cov = v, llf = logLik(m)[1], aic = AIC(m), llnull = logLik(tight(y ~ 1))[1],
    hc0 = sw(crossprod(s)), cluster = sw(crossprod(rowsum(s, d$firm)) * 20 / 19),
    predicted = predict(m, d[1:5, c("x", "z", "g")], se.fit = TRUE, interval = TRUE),
    effects = effects(p, vcov = v), drop1 = drop1(m, test = "Chisq")$LRT[-1],
    weighted = list(params = coef(weighted)[c(4:6, 1:3)], bse = sqrt(diag(vcov(weighted)))[c(4:6, 1:3)],
                    llf = logLik(weighted)[1], llnull = logLik(null)[1]))
}
m <- multinom(rhs, d, reltol = 1e-16, abstol = 0, maxit = 5000, trace = FALSE, Hess = TRUE)
weighted <- update(m, weights = w)
out$multinom <- list(params = t(coef(m)), llf = logLik(m)[1], aic = AIC(m), effects = effects(m),
                     weighted = list(params = t(coef(weighted)), bse = sqrt(diag(vcov(weighted)))))
jsonlite::write_json(out, "classes.json", digits = NA, auto_unbox = TRUE, dataframe = "columns")
