# Run by instruments.py, which gives it the data.
suppressMessages({library(fixest); library(estimatr); library(sandwich)})
d <- read.csv(commandArgs(TRUE)[1])
d$eb <- d$educ * d$black
d$nb <- d$nearc4 * d$black
models <- list(
  one = lwage ~ exper + black + south | educ ~ nearc2 + nearc4,
  two = lwage ~ exper + black + south | educ + eb ~ nearc2 + nearc4 + nb,
  absorbed = lwage ~ exper + black | region + age | smsa ~ nearc2 + nearc4
)
by_name <- function(x) as.list(setNames(x, sub("fit_", "", gsub("[()]", "", names(x)))))
vcovs <- list(nonrobust = "iid", HC1 = "hetero", cluster = ~cl, twoway = ~cl + other)
small <- ssc(G.df = "conventional")
out <- list()
for (weighted in c(FALSE, TRUE)) {
  d$v <- if (weighted) d$w else 1
  key <- function(name) paste0(name, if (weighted) " weighted")
  for (name in names(models)) {
    m <- feols(models[[name]], d, weights = ~v, vcov = "iid", fixef.tol = 1e-11)
    tests <- fitstat(m, ~ wh + sargan)
    out$fixest[[key(name)]] <- c(
      list(params = by_name(coef(m)), wu_hausman = tests$wh$stat, fitted = head(d$lwage - resid(m))),
      lapply(vcovs, function(v) by_name(se(m, vcov = v, ssc = small)))
    )
  }
  for (kind in c("HC2", "HC3", "CR2")) {
    f <- lwage ~ exper + black + south + educ | exper + black + south + nearc2 + nearc4
    m <- if (kind == "CR2") iv_robust(f, d, weights = v, clusters = cl, se_type = kind) else
      iv_robust(f, d, weights = v, se_type = kind)
    out$estimatr[[key(kind)]] <- list(bse = by_name(m$std.error), df = by_name(m$df))
  }
  # Each test as a Wald test in its own regression, with the covariance from sandwich.
  meats <- list(
    nonrobust = vcov, HC1 = function(m) vcovHC(m, "HC1"), HC3 = function(m) vcovHC(m, "HC3"),
    cluster = function(m) vcovCL(m, d$cl, type = "HC1")
  )
  for (kind in names(meats)) {
    wald <- function(y, tested, more = NULL) {
      d$y <- y
      m <- lm(reformulate(c("exper", "black", "south", more, tested), "y"), d, weights = v)
      b <- coef(m)[tested]
      drop(b %*% solve(meats[[kind]](m)[tested, tested], b)) / length(b)
    }
    z <- c("nearc2", "nearc4")
    d$left <- resid(lm(educ ~ exper + black + south + nearc2 + nearc4, d, weights = v))
    critical <- qf(0.95, 2, if (kind == "cluster") length(unique(d$cl)) - 1 else nrow(d) - 6)
    excess <- function(b) wald(d$lwage - b * d$educ, z) - critical
    centre <- out$fixest[[key("one")]]$params$educ
    out$sandwich[[key(kind)]] <- list(
      first_stage = wald(d$educ, z), wu_hausman = wald(d$lwage, "left", "educ"),
      anderson_rubin = wald(d$lwage - 0.1 * d$educ, z),
      joint = wald(d$lwage - 0.1 * d$educ - 0.02 * d$eb, c(z, "nb")),
      ends = sapply(c(-5, 5), function(far) uniroot(excess, c(centre, far), tol = 1e-13)$root)
    )
  }
  # Sanderson and Windmeijer (2016): the residuals of one endogenous column on the other.
  d$y <- resid(feols(educ ~ exper + black + south | eb ~ nearc2 + nearc4 + nb, d, weights = ~v))
  inner <- lm(y ~ exper + black + south, d, weights = v)
  out$conditional[[key("two")]] <- anova(inner, update(inner, ~ . + nearc2 + nearc4 + nb))$F[2] * 3 / 2
}
cat(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE))
