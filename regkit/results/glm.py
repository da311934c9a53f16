"""The results of generalised linear models."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.dask_table import open_table
from regkit.data.frames import as_table
from regkit.data.table import is_dask
from regkit.errors import RegkitError
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.inference.after_search import refuse_after_search
from regkit.inference.prediction import linear_predictor
from regkit.results.family_checks import FamilyChecks
from regkit.results.likelihood import LikelihoodTests
from regkit.results.members import measure, of_fit, part


def _index(fit: LikelihoodFit) -> Array:
    return linear_predictor(fit, fit.rows)


def _fitted_index(fit: LikelihoodFit) -> Array:
    """statsmodels leaves any offset out."""
    return _index(fit) - (fit.rows.offset if fit.design.formula.ported else 0)


def pearson_residuals(fit: LikelihoodFit) -> Array:
    return fit.rows.by_precision(fit.row_pearson(fit.rows.response, _index(fit)))


def deviance_residuals(fit: LikelihoodFit) -> Array:
    y, index = fit.rows.response, _index(fit)
    return fit.rows.by_precision(
        np.copysign(np.sqrt(fit.row_deviances(y, index)), fit.row_pearson(y, index))
    )


def _with_values(data: Frame, name: str, values: Any, role: str) -> Any:
    """New rows with a column set."""
    if is_dask(data):
        return data.assign(**{name: data[values] if isinstance(values, str) else values})
    table = as_table(data.to_dict() if isinstance(data, pd.Series) else data)
    table, given = table.attach(
        np.full(len(table), values) if isinstance(values, Real) else values, role
    )
    return table.with_named(name, table.column(given).series)


class GLMResult(FamilyChecks, LikelihoodTests):
    """The result of GLM, Logit, Probit, Poisson or NegativeBinomial."""

    _fit: LikelihoodFit
    _holders = ("GLMs",)

    deviance = measure("deviance", "Twice the log-likelihood's distance from a perfect fit's.")
    null_deviance = measure("null_deviance", "The deviance of the constant and any offset alone.")
    pearson_chi2 = measure("pearson_chi2", "The sum of the squared Pearson residuals.")
    llnull = measure(
        "llnull", "The log-likelihood of the null model.", "models with a likelihood do"
    )
    llr = measure("llr", "The likelihood-ratio statistic against the null model.")
    prsquared = measure("prsquared", "McFadden's pseudo-R².", "models of discrete responses do")
    dispersion = measure(
        "dispersion",
        "Pearson's statistic per degree of freedom; for the negative binomial, its alpha.",
        "a binary response has none to measure",
    )
    scale = of_fit("dispersion", "The dispersion in the classical errors: 1, unless estimated.")

    @part(
        lambda fit: fit.search or "llr_pvalue" in fit.statistics,
        "models of discrete responses with terms do",
    )
    def llr_pvalue(self) -> float:
        """The p-value of `llr`, which assumes classical errors."""
        refuse_after_search(self._fit, "The likelihood-ratio test")
        return self._fit.statistics["llr_pvalue"]

    def predict(
        self,
        exog: Frame | None = None,
        *,
        exposure: PerRow | None = None,
        offset: PerRow | None = None,
    ) -> pd.Series:
        """Predict the mean of new rows: a probability, for a binomial response.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.
        exposure, offset : float, str, Series or array, optional
            For a model that was given them, unless the new rows have its column.

        Examples
        --------
        >>> rates = rk.Poisson("round(wage) ~ 1", data, exposure="educ").fit()
        >>> rates.predict({"educ": [1, 2]}).pct_change().round(9).iloc[1].item()
        1.0
        """
        return super().predict(self._with_offsets(exog, exposure=exposure, offset=offset))

    def _with_offsets(self, exog: Frame, **given: Any) -> Any:
        columns = self._fit.offset_columns
        for role, value in given.items():
            if value is None:
                if (
                    exog is not None
                    and columns.get(role) == f"({role})" not in open_table(exog).names
                ):
                    raise RegkitError(f"The model was given its {role} row by row. Pass {role}=.")
                continue
            if role not in columns or exog is None:
                raise RegkitError(
                    f"Give {role}= with new rows."
                    if role in columns
                    else f"The model has no {role}."
                )
            exog = _with_values(exog, columns[role], value, role)
        return exog

    @property
    def mu(self) -> pd.Series:
        """The fitted means of the rows used, on the data's index; lazy for a Dask frame."""
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """As in statsmodels: the mean for GLM, and the linear index for the named models."""
        return (
            self._by_row(_fitted_index, "Computing fitted values")
            if self._fit.fits_index
            else self.mu
        )

    resid_response = LikelihoodTests.resid

    @property
    def resid_pearson(self) -> pd.Series:
        """The residuals over the standard deviations that the family gives them."""
        return self._by_row(pearson_residuals, "Computing residuals")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed roots of the rows' parts of the deviance."""
        return self._by_row(deviance_residuals, "Computing residuals")
