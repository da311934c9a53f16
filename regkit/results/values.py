"""A result's numbers: by coefficient, for the model and by row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.table import is_dask, snapshot
from regkit.errors import Unavailable, check_choice, warn
from regkit.estimators.absorbed import recovered_effects
from regkit.fit import Fit, Penalty
from regkit.inference import prediction, validation, wald
from regkit.inference.distributions import t_critical, t_pvalue
from regkit.inference.projection import residuals, whitened_residuals
from regkit.linear.diagnostics.collinearity import condition_number
from regkit.report.prediction import Prediction
from regkit.report.summary import all_warnings
from regkit.runtime import cached_property
from regkit.sample.rows import Rows


def _of_fit(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self._fit, name), doc=doc)


def _labelled(function: Callable[[Fit], Array], fit: Fit) -> pd.Series:
    return pd.Series(function(fit), fit.rows.index, copy=False)


def _fitted(fit: Fit) -> Array:
    return fit.rows.response - residuals(fit)


class Values:
    def __init__(self, fit: Fit, model: Any = None) -> None:
        self._fit, self._model = fit, model

    def _with(self, fit: Fit) -> Self:
        return type(self)(fit, self._model)

    def _announced(self, already: Sequence[str] = ()) -> Self:
        for message in all_warnings(self._fit):
            if message not in already:
                warn(message)
        return self

    @property
    def model(self) -> Any:
        """The estimator that made this result."""
        if self._model is None:
            raise Unavailable("A saved model has no estimator, which needs the rows. Fit it again.")
        return self._model

    @property
    def formula(self) -> str:
        """The formula; after a search, the chosen one."""
        return self._fit.design.formula.text

    nobs = _of_fit("nobs", "The number of rows used.")
    df_model = _of_fit("df_model", "The number of parameters, less one for a constant.")
    df_resid = _of_fit("df_resid", "The residual degrees of freedom.")
    rsquared = _of_fit("rsquared", "R², centred if the columns span a constant.")
    rsquared_adj = _of_fit("rsquared_adj", "R², adjusted for the number of parameters.")
    llf = _of_fit("llf", "The Gaussian log-likelihood.")
    aic = _of_fit("aic", "Akaike's criterion, not counting the error variance.")
    bic = _of_fit("bic", "Schwarz's criterion, not counting the error variance.")
    ssr = _of_fit("ssr", "The weighted sum of squared residuals.")
    centered_tss = _of_fit("centered_tss", "The response's sum of squares about its mean.")
    uncentered_tss = _of_fit("uncentered_tss", "The response's sum of squares about zero.")
    scale = mse_resid = _of_fit("scale", "The residual variance.")

    @property
    def ess(self) -> float:
        """The explained sum of squares."""
        return self._fit.tss - self.ssr

    @property
    def mse_model(self) -> float:
        """The explained sum of squares per degree of freedom."""
        return self.ess / (self.df_model or np.nan)

    @property
    def mse_total(self) -> float:
        """The total sum of squares per degree of freedom."""
        return self._fit.tss / (self.df_resid + self.df_model or np.nan)

    @property
    def fvalue(self) -> float:
        """The F statistic of all slopes, under the fit's covariance."""
        return wald.overall_test(self._fit).statistic

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return wald.overall_test(self._fit).pvalue

    @property
    def condition_number(self) -> float:
        """Of the design in the data's units, as in statsmodels. `diagnose` gives the scaled one."""
        return condition_number(self._fit, scaled=False)

    @property
    def cov_type(self) -> str:
        """The kind of standard errors."""
        return wald.covariance_of(self._fit).kind

    @property
    def use_t(self) -> bool:
        """Whether p-values come from t and F, not from the normal and the chi-square."""
        return wald.covariance_of(self._fit).use_t

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values.copy(), self._fit.design.index, copy=False)

    @cached_property
    def _errors(self) -> Array:
        return wald.coefficient_errors(self._fit)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's units; NaN for a collinear column."""
        return self._by_coefficient(self._fit.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_coefficient(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self._by_coefficient(wald.t_ratios(self._fit.params, self._errors))

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        ratios = wald.t_ratios(self._fit.params, self._errors)
        return self._by_coefficient(t_pvalue(ratios, wald.single_df(self._fit)))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> small.conf_int(0.1).shape
        (2, 2)
        """
        params, margin = (
            self._fit.params,
            t_critical(alpha, wald.single_df(self._fit)) * self._errors,
        )
        return pd.DataFrame(
            np.column_stack([params - margin, params + margin]), self._fit.design.index
        )

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients.

        Examples
        --------
        >>> np.allclose(np.diag(small.cov_params()), small.bse**2)
        True
        """
        design = self._fit.design
        return pd.DataFrame(wald.coefficient_covariance(self._fit), design.index, design.index)

    def _by_row(self, function: Callable[[Fit], Array], purpose: str) -> Any:
        labelled = partial(_labelled, function)
        sample = self._fit.sample(purpose)
        if isinstance(sample, Rows):
            return labelled(self._fit)
        return sample.collect(self._fit.for_partitions(labelled), pd.Series(dtype=float))

    @cached_property
    def _resid(self) -> Any:
        return self._by_row(residuals, "Computing residuals")

    @cached_property
    def _fittedvalues(self) -> Any:
        return self._by_row(_fitted, "Computing fitted values")

    @property
    def resid(self) -> pd.Series:
        """The residuals of the rows used, on the data's index; lazy for a Dask frame."""
        return snapshot(self._resid)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted values of the rows used, on the data's index; lazy for a Dask frame."""
        return snapshot(self._fittedvalues)

    @property
    def wresid(self) -> pd.Series:
        """The residuals after weighting or whitening."""
        return self._by_row(whitened_residuals, "Computing residuals")

    @property
    def resid_pearson(self) -> pd.Series:
        """`wresid` over the residual standard error."""
        return self.wresid / (self.scale**0.5 or np.nan)

    @property
    def weights(self) -> pd.Series:
        """Each row's weight, on the data's whole index; NaN for rows left out."""
        rows = self._part(self._fit.weights and self._fit, "weights").source.in_memory(
            "Listing weights"
        )
        return pd.Series(
            spread_out(rows.weights, rows.positions, len(rows.table), np.nan),
            rows.table.index,
            copy=True,
        )

    def predict(self, exog: Any = None, *, scale: str = "model") -> pd.Series:
        """Predict for new rows.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.
        scale : {"model", "original"}
            With "original", undo a logged response, by Duan's smearing estimate of its mean.

        Returns
        -------
        Series
            A value for every row, on the same index; NaN where a predictor is missing.

        Examples
        --------
        >>> len(small.predict({"educ": [12, 16]}))
        2
        """
        check_choice("scale", scale, ("model", "original"))
        if exog is None:
            values = self.fittedvalues
        else:
            like = pd.Series(dtype=float) if is_dask(exog) else None
            values = prediction.on_new_data(self._fit, exog, prediction.predict, like)
        return values if scale == "model" else prediction.to_original_scale(self._fit, values)

    def get_prediction(self, exog: Any = None, *, weights: Any = None) -> Prediction:
        """Predict with intervals, for the mean and for a new observation.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.
        weights : str, float, Series or array, optional
            The new rows' precision weights, unless they have the fit's column of weights.

        Examples
        --------
        >>> frame = small.get_prediction({"educ": [12]}).summary_frame(alpha=0.05)
        >>> bool((frame["obs_ci_lower"] < frame["mean_ci_lower"]).all())
        True
        """
        return Prediction(self._fit, exog, weights)

    def score(self, data: Any, *, weights: Any = None) -> pd.Series:
        """The errors on test data: ``rmse``, ``mae``, ``r2``, and ``nobs``, the complete rows.

        Parameters
        ----------
        data : DataFrame
            Rows with the response, which is scored as the formula writes it.
        weights : str, Series or array, optional
            By default every row counts alike.

        Examples
        --------
        >>> bool(np.isclose(small.score(data)["r2"], small.rsquared))
        True
        """
        return validation.score(self._fit, data, weights)

    def _part(self, part: Any, what: str) -> Any:
        if part is None:
            raise Unavailable(f"This {self._fit.method} fit has no {what}.")
        return part

    @property
    def _penalty(self) -> Penalty:
        return self._part(self._fit.penalty, "penalty; Ridge, Lasso and ElasticNet fits do")

    @property
    def lam(self) -> float:
        """The penalty, on the scale of the residual sum of squares."""
        return self._penalty.lam

    @property
    def alpha(self) -> float:
        """The penalty, on scikit-learn's scale."""
        return self._penalty.alpha

    @property
    def converged(self) -> bool:
        """Whether every solution on the penalty path meets the optimality conditions."""
        return self._penalty.converged

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each alpha, from the largest down."""
        penalty = self._penalty
        return pd.DataFrame(
            penalty.path, pd.Index(penalty.alphas, name="alpha"), self._fit.design.index, copy=True
        )

    @property
    def cv(self) -> pd.DataFrame | None:
        """The cross-validated ``mean_error`` and ``std_error`` of each ``alpha``, if computed."""
        penalty = self._penalty
        if penalty.errors is None:
            return None
        return pd.DataFrame(
            dict(zip(["alpha", "mean_error", "std_error"], [penalty.alphas, *penalty.errors]))
        )

    @property
    def rho(self) -> float:
        """The correlation of successive errors, under AR(1)."""
        return self._part(self._fit.rho, "rho; GLS with sigma=rk.AR1() does")

    @property
    def rsquared_within(self) -> float:
        """R² of what the absorbed effects leave."""
        self._part(self._fit.effects, "absorbed effects")
        return self._fit.rsquared_within

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """The absorbed effects by level. The first holds the constant; the others start at 0."""
        self._part(self._fit.effects, "absorbed effects")
        return recovered_effects(self._fit)

    def _trace(self, kind: str, maker: str) -> pd.DataFrame:
        search = self._fit.search
        found = search if search and search.kind == kind else None
        return self._part(found, f"{kind}; the result of {maker} does").trace.copy()

    @property
    def steps(self) -> pd.DataFrame:
        """The moves of a stepwise search."""
        return self._trace("steps", "stepwise")

    @property
    def subsets(self) -> pd.DataFrame:
        """The best model of each size, from a best-subset search."""
        return self._trace("subsets", "best_subset")
