# Writes panels.json: simulated data, and what fixest, lmtest and stats make of it.
suppressMessages({library(fixest); library(lmtest)})
setFixest_notes(FALSE)
set.seed(1)
d <- expand.grid(year = 2001:2008, firm = 1:30)
d$cohort <- c(2003, 2005, 2006, 10000, 10000)[d$firm %% 5 + 1]
d$treated <- as.numeric(d$cohort < 10000)
d$x <- round(rnorm(240), 3)
d$w <- sample(1:3, 240, TRUE)
d$y <- round(d$x + d$firm / 10 + pmax(d$year - d$cohort + 1, 0) * (d$cohort %% 4) / 3 + rnorm(240), 3)
d$k <- rpois(240, exp(1.5 + d$y / 10))
d <- d[sample(240, 222), ]
d$x[5] <- NA
d$rel <- ifelse(d$treated == 1, d$year - d$cohort, -1000)
d$binned <- ifelse(d$treated == 1, pmin(pmax(d$rel, -3), 2), -1000)
both <- function(table) list(estimate = unname(table[, 1]), error = unname(table[, 2]))
panel <- function(f) {
  m <- feols(f, d, panel.id = ~firm + year, vcov = ~firm)
  c(both(coeftable(m)), nobs = nobs(feols(f, d, panel.id = ~firm + year, fixef.rm = "none")))
}
staggered <- function(m) list(
  period = both(coeftable(m)[-1, ]), overall = both(aggregate(m, "att")),
  cohort = both(aggregate(m, "cohort"))
)
events <- feols(y ~ x + i(year, treated, ref = 2004) | firm + year, d, vcov = ~firm)

s <- data.frame(t = 1:80, x = round(rnorm(80), 3))
s$y <- round(as.numeric(stats::filter(1 + s$x + rnorm(80), c(0.5, 0.2), "recursive")), 3)
m <- lm(y ~ x, s)
e <- resid(m)
ar <- ar.ols(s$y, FALSE, 2, demean = FALSE, intercept = TRUE)
future <- c(0.3, -1, 0.5, 2)
errors <- arima(s$y, c(1, 0, 0), xreg = s$x, method = "ML", optim.control = list(reltol = 1e-14))
jsonlite::write_json(list(
  panel = d, series = s,
  lags = panel(y ~ l(y) + l(x, 0:2) + f(x) | firm),
  differences = panel(d(y) ~ d(x, 2) + l(log(w)) | year),
  events = c(both(coeftable(events)), pre = wald(events, "200[123]", print = FALSE)$stat),
  binned = panel(y ~ i(binned, ref = c(-1, -1000)) | firm + year),
  sunab = staggered(feols(y ~ x + sunab(cohort, year) | firm + year, d, vcov = ~firm)),
  weighted = staggered(feols(y ~ x + sunab(cohort, year) | firm + year, d, weights = ~w, vcov = ~firm)),
  poisson = staggered(fepois(k ~ x + sunab(cohort, year) | firm + year, d, vcov = ~firm, glm.tol = 1e-12)),
  bg = unname(unlist(c(bgtest(m, 4)[c("statistic", "p.value")], bgtest(m, 4, type = "F")[c("statistic", "p.value")]))),
  box = unname(unlist(Box.test(e, 6, "Ljung-Box", fitdf = 1)[c("statistic", "p.value")])),
  acf = c(acf(e, 6, plot = FALSE)$acf)[-1], pacf = c(pacf(e, 6, plot = FALSE)$acf),
  ar = c(predict(ar, s$y, n.ahead = 4)$pred),
  ar1_errors = c(predict(errors, 4, newxreg = future)$pred)
), "tests/reference/panels.json", digits = NA, dataframe = "columns", auto_unbox = TRUE, na = "null")
