# Run by mixed.py.
suppressMessages({library(lmerTest); library(emmeans)})
arguments <- commandArgs(TRUE)
tasks <- jsonlite::fromJSON(arguments[1], simplifyVector = FALSE)
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e5))

rows <- function(task) {
  d <- read.csv(task$path, stringsAsFactors = TRUE)
  for (name in intersect(c("a", "b", "c", "d", "distid", "intid", "nr"), names(d))) {
    d[[name]] <- factor(d[[name]])
  }
  d
}
fitted_by <- function(task, formula = task$formula, reml = task$reml, with = lme4::lmer, ...) {
  call <- list(as.formula(formula), rows(task), REML = reml, weights = quote(given), ...)
  suppressMessages(suppressWarnings(do.call(with, call)))
}
# Without derivatives, lme4 stops near the fifth digit. A Newton step on its deviance adds two more.
polished <- function(...) {
  theta <- getME(fitted_by(..., control = tight), "theta")
  deviance <- fitted_by(..., devFunOnly = TRUE)
  steps <- list(d = 0.01, eps = 0.01, zero.tol = 1e-3)
  slope <- numDeriv::grad(deviance, theta, method.args = steps)
  theta <- theta - solve(numDeriv::hessian(deviance, theta, method.args = steps), slope)
  theta[abs(theta) < 1e-7] <- 0
  still <- function(par, fn, lower, upper, control, ...) list(par = par, fval = fn(par), conv = 0)
  stay <- lmerControl(still, restart_edge = FALSE, boundary.tol = 0)
  fitted_by(..., with = lmerTest::lmer, start = list(theta = theta), control = stay)
}
tests <- function(table) unname(as.matrix(table[c("NumDF", "DenDF", "F value", "Pr(>F)")]))

described <- function(task) {
  m <- polished(task)
  parts <- as.data.frame(VarCorr(m))
  effects <- as.data.frame(ranef(m))
  first <- effects[effects$grpvar == effects$grpvar[1], ]
  list(
    llf = c(logLik(m)), table = unname(coef(summary(m))), sds = sort(parts$sdcor[is.na(parts$var2)]),
    correlations = I(sort(parts$sdcor[!is.na(parts$var2)])), fitted = unname(head(fitted(m), 12)),
    effect_sizes = c(sum(abs(effects$condval)), sum(effects$condsd)),
    effects = head(first$condval, 5), errors = head(first$condsd, 5),
    leverage = unname(head(hatvalues(m), 12))
  )
}
found <- list(real = lapply(tasks$real, described))

task <- tasks$real$factors
m <- polished(task)
found$one_term <- tests(anova(polished(task, "lwage ~ era + (t | nr)")))
found$anova <- lapply(1:3, function(type) tests(anova(m, type = type)))
restrictions <- rbind(c(0, 1, -1, rep(0, 7)), c(0, 0, 0, 0, 0, 30, 0, 0, 0, 0))
found$f_test <- tests(contest(m, restrictions))
found$t_test <- unname(as.matrix(contest(m, restrictions, joint = FALSE)))
means <- suppressMessages(emmeans(m, "school", lmer.df = "satterthwaite", cov.keep = character(0)))
found$means <- unname(as.matrix(as.data.frame(means)[-1]))
found$pairs <- unname(as.matrix(as.data.frame(pairs(means))[-1]))

small <- polished(task, "lwage ~ union + (1 | nr)")
slope <- polished(task, "lwage ~ union + (t | nr)")
wider <- polished(task, "lwage ~ union + era + (1 | nr)", reml = FALSE)
found$ratios <- list(
  fixed = 2 * c(logLik(wider) - logLik(polished(task, "lwage ~ union + (1 | nr)", reml = FALSE))),
  slope = anova(small, slope, refit = FALSE)$Chisq[2],
  pooled = 2 * c(logLik(small) - logLik(lm(lwage ~ union, rows(task)), REML = TRUE))
)
found$profile <- lapply(tasks$real[c("slope", "uncorrelated", "nested")], function(task) {
  m <- fitted_by(task, reml = FALSE)
  unname(confint(suppressWarnings(profile(m, which = "theta_", alphamax = 0.02))))
})

# The better of lme4's two main optimisers.
found$designs <- lapply(tasks$designs, function(task) {
  each <- lapply(list(lmerControl(calc.derivs = FALSE), lmerControl("bobyqa", calc.derivs = FALSE)), function(control) {
    tryCatch(c(logLik(fitted_by(task, control = control))), error = function(e) NULL)
  })
  if (length(unlist(each))) max(unlist(each)) else NA
})
found$versions <- sapply(c("lme4", "lmerTest", "emmeans"), function(name) format(packageVersion(name)))
jsonlite::write_json(found, arguments[2], digits = I(12), auto_unbox = TRUE, na = "null")
