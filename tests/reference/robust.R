# Quantile and robust regression by quantreg, MASS and sandwich. Run by robust.py.
suppressMessages({library(quantreg); library(MASS); library(sandwich)})
arguments <- commandArgs(TRUE)
d <- read.csv(file.path(arguments[1], "data.csv"))
clustered <- read.csv(file.path(arguments[1], "clustered.csv"))
f <- y ~ x + z + g
out <- list()
errors <- function(v) unname(sqrt(diag(v)))

for (kind in c("plain", "weighted")) {
  d$v <- if (kind == "plain") 1 else d$w
  x <- model.matrix(f, d)
  for (q in c(0.1, 0.53, 0.83)) {
    fit <- rq(f, q, d, weights = v)
    kernel <- summary(fit, se = "ker", covariance = TRUE)
    # The dual solution gives each row's slope, also for the rows on the fit.
    scores <- x * d$v * (rq.fit.br(x * d$v, d$y * d$v, q)$dual - 1 + q)
    sums <- rowsum(scores, d$cl)
    meat <- crossprod(sums) * nrow(sums) / (nrow(sums) - 1)
    local <- suppressWarnings(summary(fit, se = "nid", covariance = TRUE))
    nid <- local$coefficients
    loss <- function(fit) sum(d$v * resid(fit) * (q - (resid(fit) < 0))) # its rho has no weights
    out[[paste("rq", kind, q)]] <- list(
      params = unname(coef(fit)), nid = unname(nid[, 2]), pvalues = unname(nid[, 4]),
      kernel = errors(kernel$cov), loss = loss(fit),
      HC0 = errors(local$Hinv %*% crossprod(scores) %*% local$Hinv),
      cluster = errors(local$Hinv %*% meat %*% local$Hinv),
      prsquared = 1 - loss(fit) / loss(suppressWarnings(rq(y ~ 1, q, d, weights = v))),
      F = suppressWarnings(anova(fit, rq(y ~ x + z, q, d, weights = v)))$table$Tn
    )
  }

  # With precision weights rlm fits the rows times their roots, which sandwich does not know.
  xs <- x * sqrt(d$v)
  ys <- d$spoiled * sqrt(d$v)
  fit <- rlm(ys ~ 0 + xs, acc = 1e-14, maxit = 1000)
  out[[paste("huber", kind)]] <- list(
    params = unname(coef(fit)), scale = fit$s, weights = unname(fit$w),
    bse = unname(summary(rlm(x, d$spoiled, weights = d$v, acc = 1e-14, maxit = 1000))$coef[, 2]),
    HC0 = errors(sandwich(fit)), cluster = errors(vcovCL(fit, d$cl, type = "HC0"))
  )

  # MASS stops its S-estimate at five digits, so its own steps are continued from there.
  set.seed(1)
  fit <- rlm(x, d$spoiled, weights = d$v, method = "MM", acc = 1e-14, maxit = 1000)
  as_given <- list(params = unname(coef(fit)), scale = fit$s)
  start <- lqs(xs, ys, intercept = FALSE, method = "S", k0 = 1.548)
  r <- start$residuals
  s <- start$scale
  for (step in 1:2000) {
    r <- lm.wfit(xs, ys, psi.bisquare(r / s, 1.548))$residuals
    s <- s * sqrt(sum(1 - pmax(1 - (r / s / 1.548)^2, 0)^3) / (0.5 * (nrow(x) - ncol(x))))
  }
  for (step in 1:500) r <- (last <- lm.wfit(xs, ys, psi.bisquare(r / s)))$residuals
  fit[c("coefficients", "wresid", "s")] <- list(last$coefficients, r, s)
  bread <- solve(crossprod(xs, xs * psi.bisquare(r / s, deriv = 1)))
  out[[paste("bisquare", kind)]] <- list(
    params = unname(last$coefficients), scale = s, weights = unname(psi.bisquare(r / s)),
    bse = unname(summary(fit, method = "XtWX")$coef[, 2]), as_given = as_given,
    HC0 = errors(bread %*% crossprod(xs * r * psi.bisquare(r / s)) %*% bread)
  )
}

set.seed(1)
fit <- rq(y ~ x + z, 0.5, clustered)
drawn <- summary(fit, se = "boot", cluster = clustered$firm, R = 4000)
out$gradient_bootstrap <- unname(drawn$coefficients[, 2])
jsonlite::write_json(out, arguments[2], digits = NA, auto_unbox = TRUE)
