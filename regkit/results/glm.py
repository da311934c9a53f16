"""The results of generalised linear models."""

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.fit import Fit
from regkit.inference.prediction import linear_predictor
from regkit.results.likelihood import LikelihoodTests
from regkit.results.members import measure, of_fit


def _index(fit: LikelihoodFit) -> Array:
    return linear_predictor(fit, fit.rows)


def _weighted(fit: LikelihoodFit, values: Array) -> Array:
    precisions = fit.rows.precisions
    return values if precisions is None else values * np.sqrt(precisions)


def pearson_residuals(fit: LikelihoodFit) -> Array:
    return _weighted(fit, fit.row_pearson(fit.rows.response, _index(fit)))


def deviance_residuals(fit: LikelihoodFit) -> Array:
    y, index = fit.rows.response, _index(fit)
    return _weighted(
        fit, np.copysign(np.sqrt(fit.row_deviances(y, index)), fit.row_pearson(y, index))
    )


class GLMResult(LikelihoodTests):
    """The result of GLM, Logit, Probit, Poisson or NegativeBinomial."""

    _fit: LikelihoodFit
    _holders = "generalised linear models do"

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        return isinstance(fit, LikelihoodFit) and super()._serves(fit)

    deviance = measure("deviance", "Twice the log-likelihood's distance from a perfect fit's.")
    null_deviance = measure("null_deviance", "The deviance of the constant and any offset alone.")
    pearson_chi2 = measure("pearson_chi2", "The sum of the squared Pearson residuals.")
    llnull = measure(
        "llnull", "The log-likelihood of the null model.", "models with a likelihood do"
    )
    llr = measure("llr", "The likelihood-ratio statistic against the null model.")
    llr_pvalue = measure("llr_pvalue", "The p-value of `llr`, which assumes classical errors.")
    prsquared = measure("prsquared", "McFadden's pseudo-R².", "models of discrete responses do")
    dispersion = measure(
        "dispersion",
        "Pearson's statistic per degree of freedom; for the negative binomial, its alpha.",
        "a binary response has none to measure",
    )
    scale = of_fit("dispersion", "The dispersion in the classical errors: 1, unless estimated.")

    @property
    def mu(self) -> pd.Series:
        """The fitted means of the rows used, on the data's index; lazy for a Dask frame."""
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """As in statsmodels: the mean for GLM, and the linear index for the named models."""
        return self._by_row(_index, "Computing fitted values") if self._fit.fits_index else self.mu

    resid_response = LikelihoodTests.resid

    @property
    def resid_pearson(self) -> pd.Series:
        """The residuals over the standard deviations that the family gives them."""
        return self._by_row(pearson_residuals, "Computing residuals")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed roots of the rows' parts of the deviance."""
        return self._by_row(deviance_residuals, "Computing residuals")
