# The values that the tests expect from R. Run by make_expected.py.
packages <- c("splines", "sandwich", "lmtest", "car", "estimatr", "fixest", "nlme", "glmnet",
              "leaps", "emmeans", "MASS", "jsonlite")
suppressMessages(for (name in packages) library(name, character.only = TRUE))
arguments <- commandArgs(TRUE)
read <- function(name) read.csv(file.path(arguments[1], paste0(name, ".csv")), stringsAsFactors = TRUE)
base <- read("base"); wages <- read("wages"); panel <- read("panel")
imports <- read("imports"); crime <- read("crime")
plain <- function(x) unname(as.matrix(x))
errors <- function(v) unname(sqrt(diag(v)))
out <- list(versions = c(list(R = as.character(getRversion())),
                         sapply(packages, function(p) as.character(packageVersion(p)), simplify = FALSE)))
some <- c(1, 24, 59, 186, 229, 526)

described <- function(m) {
  s <- summary(m)
  list(table = plain(s$coefficients), interval = plain(confint(m, level = 0.9)), r2 = s$r.squared,
       adj = s$adj.r.squared, f = unname(s$fstatistic[1]), llf = c(logLik(m)), aic = AIC(m) - 2,
       resid = unname(resid(m)[some]))
}
formulas <- list(
  "wage ~ educ + exper + C(job)" = wage ~ educ + exper + job,
  "log(wage) ~ educ * sex + exper + I(exper**2)" = log(wage) ~ educ * sex + exper + I(exper^2),
  "wage ~ poly(exper, 3) + scale(educ)" = wage ~ poly(exper, 3) + scale(educ),
  "wage ~ bs(exper, df=5) + sqrt(tenure)" = wage ~ bs(exper, df = 5) + sqrt(tenure),
  "wage ~ ns(exper, df=4)" = wage ~ ns(exper, df = 4),
  "wage ~ job / educ" = wage ~ job / educ,
  "wage ~ 0 + educ + exper" = wage ~ 0 + educ + exper,
  "wage ~ educ + offset(0.1 * exper)" = wage ~ educ + offset(0.1 * exper),
  "wage ~ C(job, Treatment('prof'))" = wage ~ relevel(job, "prof"),
  "wage ~ C(job, Sum) * educ" = wage ~ C(job, contr.sum) * educ)
out$ols <- lapply(formulas, function(f) described(lm(f, wages)))
out$wls <- lapply(formulas, function(f) described(lm(f, wages, weights = w)))
out$ns_outside <- unname(predict(lm(wage ~ ns(exper, df = 4), wages), data.frame(exper = c(-5, 20, 70))))

for (kind in c("plain", "weighted")) {
  wages$v <- if (kind == "plain") 1 else wages$w
  fit <- function(f, ...) {
    environment(f) <- globalenv()
    if (kind == "plain") lm(f, wages, ...) else lm(f, wages, weights = v, ...)
  }
  m <- fit(wage ~ educ + exper + job); small <- fit(wage ~ educ); o <- list()
  new <- wages[some, ]
  o$confidence <- plain(predict(m, new, interval = "confidence"))
  o$prediction <- plain(predict(m, new, interval = "prediction", weights = new$v))
  o$vif <- plain(vif(m))
  o$chain <- plain(anova(small, fit(wage ~ educ + exper), m))
  for (type in paste0("HC", 0:3)) o[[type]] <- errors(vcovHC(m, type))
  o$cluster <- errors(vcovCL(m, wages$cl, type = "HC1"))
  o$two_way <- errors(vcovCL(m, wages[c("cl", "numdep")], type = "HC1", multi0 = FALSE))
  r <- if (kind == "plain") lm_robust(wage ~ educ + exper + job, wages, clusters = cl) else
    lm_robust(wage ~ educ + exper + job, wages, clusters = cl, weights = v)
  o$CR2 <- list(se = unname(r$std.error), df = unname(r$df), p = unname(r$p.value), f = unname(r$fstatistic))
  o$wald <- plain(waldtest(small, m, vcov = function(x) vcovHC(x, "HC3")))[2, 3:4]
  o$hypothesis <- plain(linearHypothesis(m, c("educ = 2*exper", "jobprof = 1")))[2, 5:6]
  o$influence <- plain(cbind(hatvalues(m), rstandard(m), rstudent(m), cooks.distance(m), dffits(m), dfbetas(m))[some, ])
  o$outlier <- unname(outlierTest(m)$bonf.p[1])
  o$drop1 <- plain(drop1(m, test = "F"))
  o$add1 <- plain(add1(m, ~ . + tenure + region + educ:job, test = "F"))
  two <- fit(wage ~ educ + job * sex)
  summed <- fit(wage ~ educ + job * sex, contrasts = list(job = contr.sum, sex = contr.sum))
  o$anova <- list(plain(anova(two))[, c(2, 1, 4, 5)], plain(Anova(two, type = 2)), plain(Anova(summed, type = 3))[-1, ])
  o$robust_anova <- list(plain(Anova(two, type = 2, white.adjust = "hc3"))[1:4, 2:3],
                         plain(Anova(summed, type = 3, white.adjust = "hc3"))[2:5, 2:3])
  means <- suppressMessages(emmeans(two, "job"))
  o$means <- plain(as.data.frame(means)[c(2, 3, 5, 6)])
  for (how in c("tukey", "holm", "bonferroni", "sidak", "none"))
    o$pairs[[how]] <- plain(summary(pairs(means, adjust = how), infer = TRUE)[c("estimate", "SE", "p.value", "lower.CL")])
  full <- fit(wage ~ (educ + exper + sex + married)^2 + job + region + tenure + numdep + smsa)
  for (direction in c("both", "backward", "forward")) for (criterion in c("aic", "bic")) {
    start <- if (direction == "forward") fit(wage ~ 1) else full
    s <- step(start, list(lower = ~1, upper = formula(full)), direction = direction, trace = 0,
              k = if (criterion == "aic") 2 else log(nrow(wages)))
    o$step[[paste(direction, criterion)]] <- list(moves = I(as.character(s$anova$Step[-1])), ssr = deviance(s))
  }
  x <- model.matrix(~ educ + exper + tenure + job + region + sex, wages)[, -1]
  for (standardize in c(TRUE, FALSE)) {
    g <- cv.glmnet(x, wages$wage, weights = wages$v, foldid = wages$fold, standardize = standardize,
                   lambda = c(1, 0.5, 0.2, 0.1, 0.03, 0.01, 0.001), thresh = 1e-20, maxit = 1e7)
    o$glmnet[[tolower(standardize)]] <- list(alpha = g$lambda, path = t(plain(coef(g$glmnet.fit))), mean = unname(g$cvm),
                                             se = unname(g$cvsd), min = g$lambda.min, one_se = g$lambda.1se)
  }
  o$exempt <- c(plain(coef(glmnet(x, wages$wage, weights = wages$v, lambda = 0.3 * 9 / 10, thresh = 1e-20,
                                  penalty.factor = c(1, 0, rep(1, 8))))))
  o$largest_alpha <- glmnet(x, wages$wage, weights = wages$v)$lambda[1]
  out[[kind]] <- o
}

empty <- subset(wages, !(job == "service" & region == "west"))
m <- lm(wage ~ job * region + educ, empty, contrasts = list(job = contr.sum, region = contr.sum))
out$empty_cell <- list(two = plain(Anova(m, type = 2)), three = plain(drop1(m, . ~ ., test = "F"))[-1, c(2, 1, 5)],
                       params = unname(coef(lm(wage ~ job * region + educ, empty))))

tested <- function(t) c(unname(t$statistic), unname(t$p.value))
checks <- function(m) list(reset = tested(resettest(m)), breusch_pagan = tested(bptest(m)),
                           durbin_watson = tested(dwtest(m)), breusch_godfrey = tested(bgtest(m)))
m <- lm(wage ~ educ + exper + job, wages)
out$checks <- list(wages = checks(m), base = checks(lm(y ~ x + z, base)),
                   imports = checks(lm(lchnimp ~ lchempi + lgas + lrtwex, imports)))
out$white <- tested(bptest(m, ~ (educ + exper + job)^2 + I(educ^2) + I(exper^2), data = wages))
out$box_cox <- unname(powerTransform(m)$lambda)
wages$squares <- log(resid(m)^2)
wages$fw <- 1 / exp(fitted(lm(squares ~ educ + exper + job, wages)))
out$feasible <- described(lm(wage ~ educ + exper + job, wages, weights = fw))

f <- lchnimp ~ lchempi + lgas + lrtwex
m <- lm(f, imports)
out$HAC <- errors(NeweyWest(m, lag = 4, prewhite = FALSE))
out$HAC_corrected <- errors(NeweyWest(m, lag = 7, prewhite = FALSE, adjust = TRUE))
control <- glsControl(tolerance = 1e-12, msTol = 1e-14)
correlated <- function(f, data, structure) {
  g <- gls(f, data, correlation = structure, method = "ML", control = control)
  list(rho = unname(coef(g$modelStruct$corStruct, unconstrained = FALSE)), params = unname(coef(g)),
       se = errors(vcov(g)), llf = c(logLik(g)))
}
out$ar1 <- list(
  given = correlated(f, imports, corAR1(0.6, fixed = TRUE)), estimated = correlated(f, imports, corAR1()),
  gaps = correlated(f, imports[imports$t %% 9 > 1, ], corAR1(0.3, ~t)),
  panel = correlated(lwage ~ union + educ, panel[1:800, ], corAR1(0.3, ~ year | nr)))

absorbed <- function(effects, ...) {
  f <- as.formula(paste("lwage ~ union + married + hours |", effects))
  m <- feols(f, panel, fixef.tol = 1e-11, notes = FALSE, ...)
  list(params = unname(coef(m)), iid = c(unname(se(m, "iid"))), HC1 = c(unname(se(m, "hetero"))),
       nr = c(unname(se(m, cluster = ~nr))), p = c(unname(pvalue(m, cluster = ~nr))),
       occ = c(unname(se(m, cluster = ~occ))),
       both = c(unname(se(m, cluster = ~ nr + year, ssc = ssc(G.df = "conventional")))),
       within = unname(r2(m, "wr2")))
}
out$fixest <- list("nr" = absorbed("nr"), "nr + year" = absorbed("nr + year"),
                   "nr + year + occ" = absorbed("nr + year + occ"), weighted = absorbed("nr + year", weights = ~w))

s <- summary(regsubsets(lcrmrte ~ ., crime, nvmax = 19))
out$leaps <- list(terms = apply(s$which[, -1], 1, function(row) paste(names(which(row)), collapse = " + ")),
                  ssr = s$rss, cp = s$cp, adjr2 = s$adjr2, bic = s$bic)

writeLines(toJSON(out, digits = I(15), auto_unbox = TRUE, na = "null", pretty = TRUE), arguments[2])
