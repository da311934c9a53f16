"""How each measure of fit is labelled and printed."""

from collections.abc import Callable

from regkit.report.numbers import fixed, number, probability, share

MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "rsquared": ("R²", share),
    "rsquared_adj": ("Adjusted R²", share),
    "rsquared_within": ("Within R²", share),
    "rsquared_marginal": ("Marginal R²", share),
    "rsquared_conditional": ("Conditional R²", share),
    "icc": ("Intraclass corr.", share),
    "sigma": ("Residual SE", number),
    "llf": ("Log-likelihood", fixed),
    "aic": ("AIC", fixed),
    "bic": ("BIC", fixed),
    "loss": ("Loss", number),
    "deviance": ("Deviance", fixed),
    "null_deviance": ("Null deviance", fixed),
    "prsquared": ("Pseudo-R²", share),
    "pearson_chi2": ("Pearson chi2", fixed),
    "llnull": ("Null log-likelihood", fixed),
    "llr": ("LR chi2", fixed),
    "llr_pvalue": ("p-value of LR", probability),
    "scale": ("Robust scale", number),
    "first_stage_f": ("First-stage F", fixed),
    "dispersion": ("Dispersion", number),
}


def shown_measure(name: str, value: float) -> tuple[str, str]:
    """A measure that a plug-in names for itself is shown under that name."""
    label, form = MEASURES.get(name, (name, number))
    return label, form(value)
