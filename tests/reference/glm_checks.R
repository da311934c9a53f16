# Influence in generalised linear models, on the simulated data of penalised_families.R.
# Run from this folder: Rscript glm_checks.R
d <- as.data.frame(jsonlite::fromJSON("penalised_families.json")$data)[1:60, ]
d$amount <- d$poisson + 0.5; d$n <- d$poisson + d$w
tight <- glm.control(1e-15, 100)
again <- function(m) update(m, start = coef(m))  # so that the weights are those at the estimates
fits <- list(
  probit = glm(binomial ~ X1 + g, binomial("probit"), d, control = tight),
  trials = glm(cbind(poisson, w) ~ X1 + g, binomial, d, control = tight),
  poisson = glm(poisson ~ X1 + g + offset(log(t)), poisson, d, control = tight),
  gamma = glm(amount ~ X1 + g, Gamma("log"), d, weights = w, control = tight))
out <- lapply(fits, function(m) {
  for (i in 1:20) m <- again(m)
  list(hat = hatvalues(m), cook = cooks.distance(m), standard = rstandard(m, type = "pearson"))
})
jsonlite::write_json(out, "glm_checks.json", digits = NA)
