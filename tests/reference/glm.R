# Writes glm.json: simulated rows, and what R makes of them. Run from this folder: Rscript glm.R
suppressMessages(for (p in c("MASS", "sandwich", "car", "logistf", "fixest", "marginaleffects", "emmeans", "pROC")) library(p, character.only = TRUE))
setFixest_notes(FALSE)
set.seed(7)
n <- 240
d <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 0, 2), 2), g = sample(c("a", "b", "c"), n, TRUE),
  firm = rep(1:40, each = 6), year = rep(1:6, 40), w = round(runif(n, 0.5, 2), 1),
  t = round(runif(n, 1, 4), 1), n = sample(1:9, n, TRUE)
)
eta <- with(d, 0.5 * x - 0.3 * z + 0.4 * (g == "b") + rnorm(40, sd = 0.4)[firm])
d$e <- rbinom(n, 1, plogis(1.5 * eta))
d$rare <- rbinom(n, 1, exp(0.3 * eta - 1.5))
d$s <- rbinom(n, d$n, plogis(eta))
d$k <- rnbinom(n, mu = exp(eta - 0.8) * d$t, size = 2) * (d$firm > 2)
d$many <- rpois(n, 12 + 3 * eta)
d$y <- round(rgamma(n, 6, 6 / exp(1 + 0.3 * eta)), 3)
d$cost <- d$y * d$e
tight <- glm.control(1e-16, 300)
# Refitting from the estimates puts the weights, and so the errors, at the estimates too.
fit <- function(formula, family, weights = rep(1, n), data = d) {
  first <- suppressWarnings(do.call(glm, list(as.formula(formula), family, data, weights = weights, control = tight)))
  for (i in 1:30) first <- suppressWarnings(do.call(glm, list(as.formula(formula), family, data, weights = weights, control = tight, start = coef(first))))
  first
}
se <- function(v) unname(sqrt(diag(v)))
numbers <- function(m) list(
  params = unname(coef(m)), bse = se(vcov(m)), pvalues = unname(coef(summary(m))[, 4]), deviance = deviance(m),
  null_deviance = m$null.deviance, llf = as.numeric(logLik(m)), pearson_chi2 = sum(resid(m, "pearson")^2),
  resid_pearson = unname(resid(m, "pearson")[1:5]), resid_deviance = unname(resid(m)[1:5]),
  HC0 = se(vcovHC(m, "HC0")), HC1 = se(vcovHC(m, "HC1")), HC3 = se(vcovHC(m, "HC3")), cluster = se(vcovCL(m, d$firm, type = "HC0"))
)
tweedie <- function(p) quasi("log", list(
  name = "tweedie", varfun = function(mu) mu^p, validmu = function(mu) all(mu > 0),
  dev.resids = function(y, mu, wt) 2 * wt * (y^(2 - p) / ((1 - p) * (2 - p)) - y * mu^(1 - p) / (1 - p) + mu^(2 - p) / (2 - p)),
  initialize = expression({ n <- rep.int(1, nobs); mustart <- y + 0.1 })
))
out <- list(data = as.list(d))
right <- "~ x + z + g"
for (case in list(
  "gaussian identity y", "gaussian log y", "gaussian inverse y", "binomial logit e", "binomial probit e",
  "binomial cloglog e", "binomial cauchit e", "binomial log rare", "poisson log k", "poisson identity many",
  "poisson sqrt many", "Gamma inverse y", "Gamma log y", "Gamma identity y", "inverse.gaussian 1/mu^2 y",
  "inverse.gaussian log y"
)) {
  p <- strsplit(case, " ")[[1]]
  out$families[[case]] <- numbers(fit(paste(p[3], right), do.call(p[1], list(link = p[2]))))
}
nb <- glm.nb(k ~ x + z + g + offset(log(t)), d, control = glm.control(1e-14, 200))
out$options <- list(
  weights = numbers(fit(paste("k", right), poisson(), d$w)),
  gamma_weights = numbers(fit(paste("y", right), Gamma("log"), d$w)),
  trials = numbers(fit(paste("cbind(s, n - s)", right), binomial())),
  weighted_trials = numbers(fit(paste("cbind(s, n - s)", right), binomial(), d$w)),
  quasi_trials = numbers(fit(paste("cbind(s, n - s)", right), quasibinomial())),
  exposure = numbers(fit(paste("k", right, "+ offset(log(t))"), poisson())),
  offset = numbers(fit(paste("e", right, "+ offset(w)"), binomial())),
  quasi = numbers(fit(paste("k", right), quasipoisson())),
  tweedie = numbers(fit(paste("cost", right), tweedie(1.4))),
  negative_binomial = numbers(nb)
)
out$options$gamma_weights$llf <- NA  # R counts a gamma's weights as repeated rows here
out$theta <- nb$theta
small <- update(nb, . ~ . - g)
out$nb_ratio <- 2 * as.numeric(logLik(nb) - logLik(small))
out$nb_null <- as.numeric(logLik(update(nb, . ~ offset(log(t)))))
out$nb_aic <- AIC(nb)

m <- fit("e ~ x * g + z", binomial())
summed <- update(m, contrasts = list(g = "contr.sum"), start = NULL)
quasi <- fit("k ~ x * g + z", quasipoisson())
out$terms <- list(
  one = anova(m)$Deviance[-1], two = Anova(m)[, 1], three = Anova(summed, type = 3)[, 1], p = Anova(m)[, 3],
  wald = Anova(m, test.statistic = "Wald", vcov. = vcovHC(m, "HC0"))[1:4, "Chisq"],
  wald_three = Anova(summed, type = 3, test.statistic = "Wald", vcov. = vcovHC(summed, "HC0"))[2:5, "Chisq"],
  F = Anova(quasi, test.statistic = "F")[1:4, "F value"], F_p = Anova(quasi, test.statistic = "F")[1:4, "Pr(>F)"],
  drop = as.list(drop1(m, test = "LRT")[, c("AIC", "LRT")]),
  add = as.list(add1(m, ~ . + w + factor(year), test = "LRT")[, c("AIC", "LRT")]),
  vif = unname(vif(fit(paste("e", right), binomial()))[, 1])
)
search <- step(glm(e ~ x * g + z + w + t, binomial, d, control = tight), trace = 0)
out$step <- list(terms = I(attr(terms(search), "term.labels")), aic = search$anova$AIC)
curved <- fit("e ~ x + I(x^2) + g", binomial())
slopes <- avg_slopes(curved, eps = 1e-5, numderiv = "richardson")
out$slopes <- list(term = slopes$term, estimate = slopes$estimate, se = slopes$std.error)
means <- as.data.frame(emmeans(m, "g", type = "response"))
out$means <- list(estimate = means$prob, se = means$SE, low = means$asymp.LCL, high = means$asymp.UCL)
p <- predict(m, d[1:4, ], se.fit = TRUE)
out$interval <- list(low = unname(plogis(p$fit - qnorm(0.975) * p$se.fit)), se = unname(predict(m, d[1:4, ], "response", TRUE)$se.fit))
out$auc <- as.numeric(auc(d$e, fitted(m), quiet = TRUE))

exact <- logistf.control(maxit = 1000, lconv = 1e-14, gconv = 1e-12, xconv = 1e-12)
d$split <- as.integer(d$g == "c" | d$e == 1)
for (y in c("e", "split")) {
  f <- logistf(as.formula(paste(y, right)), d, control = exact, pl = FALSE)
  stopifnot(f$conv[2] < 1e-9)
  out$firth[[y]] <- list(params = unname(coef(f)), bse = se(vcov(f)))
}
for (case in list(list("poisson", "k", poisson()), list("logit", "e", binomial()), list("probit", "e", binomial("probit")), list("gamma", "y", Gamma("log")))) {
  f <- feglm(as.formula(paste(case[[2]], "~ x + z | firm + year")), d, case[[3]], glm.tol = 3e-13, glm.iter = 200, fixef.tol = 1e-11)
  used <- obs(f)
  for (i in 1:30) f <- feglm(as.formula(paste(case[[2]], "~ x + z | firm + year")), d[used, ], case[[3]], glm.tol = 3e-13, fixef.tol = 1e-11, etastart = f$linear.predictors)
  plain <- ssc(K.adj = FALSE)
  out$absorbed[[case[[1]]]] <- list(
    params = unname(coef(f)), nobs = nobs(f), deviance = deviance(f), bse = se(vcov(f, "iid", ssc = plain)),
    cluster = se(vcov(f, ~firm, ssc = plain)), HC1 = se(vcov(f, "hetero"))
  )
}
writeLines(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE, na = "null"), "glm.json")
