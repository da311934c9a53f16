"""The record of a fit whose loss is a sum of squares."""

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from regkit.arrays import Array
from regkit.estimators.smearing import Smearing, smearing
from regkit.estimators.variance_function import VarianceFunction, variance_function
from regkit.fit import Fit, SavedRows, SpannedFit, criteria
from regkit.formula.design import Design
from regkit.formula.logged import logged_response
from regkit.linalg.factor import Factor, Triangle, squared_norms
from regkit.records import Record
from regkit.runtime import cached_property
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


@dataclass(frozen=True, eq=False)
class Unweighted(Record):
    """How a weighted fit smears a new row whose weight is not known."""

    variances: VarianceFunction
    smearing: Smearing


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearFit(SpannedFit):
    """A fit with the factor of its rows, which is what exact least-squares results come from."""

    factor: Factor
    ssr: float
    centered_tss: float
    uncentered_tss: float
    correlated: bool = False
    rho: float | None = None
    log_variance: Array | None = None  # the coefficients of feasible WLS, with an intercept
    # What is otherwise worked out from the rows on first use.
    saved_smearing: Smearing | None = None
    saved_variances: VarianceFunction | None = None
    saved_unweighted: Unweighted | None = None

    deviance_name, predicts_observations = "ssr", True

    @property
    def is_serial(self) -> bool:
        return self.correlated

    @property
    def kind(self) -> object:
        return LinearFit

    @property
    def curvature(self) -> Triangle | None:
        return self.factor if isinstance(self.factor, Triangle) else None

    @property
    def weights(self) -> str | None:
        """The column of them."""
        return self.source.reader.weights

    @property
    def tss(self) -> float:
        return self.centered_tss if self.spans_constant else self.uncentered_tss

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid if self.df_resid > 0 else math.nan

    @cached_property
    def statistics(self) -> dict[str, float]:
        llf = float(log_likelihood(self.ssr, self.nobs, self.source.log_det))
        found = squares_measures(self, self.ssr, self.tss, self.scale)
        if self.absorbed:
            found["rsquared_within"] = 1 - self.ssr / (
                float(self.factor.y @ self.factor.y) or math.nan
            )
        found["llf"] = llf
        return found | criteria(llf, self.df + self.nuisance_df, self.nobs) | dict(self.measures)

    @cached_property
    def to_residual(self) -> Array:
        return self.design.coding.to_raw(-self.predictor.shifted, 1.0)

    def whitened_residuals(self, plain: bool = False) -> Array:
        if not self.ssr:
            return np.zeros(self.rows.count)
        return self.rows.each(lambda _, block: block.times(self.to_residual), plain=plain)

    def residuals(self) -> Array:
        """In the response's own units."""
        if self.absorbed is None:
            return self.whitened_residuals(plain=True)
        return self.rows.unweighted(self.whitened_residuals())

    @property
    def _needs_weights(self) -> bool:
        return bool(self.weights or (self.correlated and self.rho is None))

    @cached_property
    def variances(self) -> VarianceFunction | None:
        """Under a robust covariance, which does not take the variance to be the model's."""
        if self.saved_variances or isinstance(self.source, SavedRows) or not self.is_robust:
            return self.saved_variances
        return variance_function(self, weighted=True)

    def for_new_rows(self) -> Self:
        return replace(self, saved_variances=self.variances) if self.variances else self

    @cached_property
    def smearing(self) -> Smearing | None:
        if self.saved_smearing or logged_response(self.design) is None:
            return self.saved_smearing
        varies = self._needs_weights or self.variances is not None
        return smearing(self.for_new_rows(), _own_spread, varies)

    @cached_property
    def unweighted(self) -> Unweighted | None:
        if isinstance(self.source, SavedRows) or not self._needs_weights:
            return self.saved_unweighted
        if logged_response(self.design) and (found := variance_function(self, weighted=False)):
            smeared = smearing(self, partial(_unweighted_spread, found), varies=True)
            return Unweighted(found, smeared) if smeared else None
        return None

    @property
    def common_variance(self) -> float | None:
        return None if self.weights or self.correlated or self.is_robust else self.scale

    def new_variance(self, rows: Rows, weights: object) -> Array | float:
        precisions = self.new_weights(rows, weights)
        return self.variances(self, rows, precisions) if self.variances else self.scale / precisions

    @property
    def variance_doubt(self) -> float:
        return self.variances.doubt if self.variances else 0.0

    def spread(self, rows: Rows, weights: object) -> Array | float:
        """A new observation's standard deviation, as a multiple of the fit's."""
        if self.variances is None:
            return self.new_weights(rows, weights) ** -0.5
        return (self.new_variance(rows, weights) / self.scale) ** 0.5

    def unweighted_spread(self, variances: VarianceFunction, rows: Rows) -> Array:
        return np.sqrt(variances(self, rows, 1.0) * self.nobs / self.ssr)

    def new_weights(self, rows: Rows, weights: object) -> Array | float:
        """The precision of each new observation; NaN where that is not known."""
        if weights is None and self.log_variance is not None:
            plain = rows.changed(design=regressors_only(self.design))
            plain.shift = np.zeros(plain.design.layout.width)
            raw = plain.design.coding.to_raw(self.log_variance)
            return np.exp(-plain.each(lambda _, block: block.times(raw), plain=True))
        if weights is None and self.weights is None:
            if rows.whitening is not None:
                return 1 / rows.whitening.variances
            return np.nan if self.correlated and self.rho is None else 1.0
        return new_precisions(self, rows, weights)

    def for_saving(self) -> Self:
        factor = self.factor
        if not isinstance(factor, Triangle):  # it is the rows themselves, so keep only its norms
            first = int(factor.columns.intercept)
            norms = np.sqrt(squared_norms(factor.matrix[first:].T))
            factor = Factor(np.vstack([factor.matrix[:first], norms]), factor.columns)
        return replace(
            super().for_saving(),
            factor=factor,
            saved_smearing=self.smearing,
            saved_variances=self.variances,
            saved_unweighted=self.unweighted,
        )


def squares_measures(fit: Fit, ssr: float, tss: float, scale: float) -> dict[str, float]:
    """The measures that follow from the sums of squares and the residual variance."""
    tss = tss or math.nan
    adjusted = 1 - scale * (fit.nobs - fit.spans_constant) / tss
    return {"ssr": ssr, "sigma": scale**0.5, "rsquared": 1 - ssr / tss, "rsquared_adj": adjusted}


def _own_spread(fit: LinearFit) -> Array | float:
    return fit.spread(fit.rows, None)


def _unweighted_spread(variances: VarianceFunction, fit: LinearFit) -> Array:
    return fit.unweighted_spread(variances, fit.rows)


def new_precisions(fit: Fit, rows: Rows, weights: object) -> Array | float:
    """Those given, or else those in the fit's column of weights; NaN where they are not known."""
    own, table = fit.source.reader, rows.table
    if isinstance(weights, numbers.Real):
        weights = np.full(len(table), weights)
    table, name = (table, own.weights) if weights is None else table.attach(weights, "weights")
    if name is None or name not in table:
        return 1.0 if name is None else np.nan
    reader = Reader(fit.design.formula, {}, name, own.variances and weights is None)
    values = rows.used(reader.checked_weights(table, None)).astype(float)
    values = np.where(values > 0, values, np.nan)
    return 1 / values if reader.variances else values


def log_likelihood(ssr: Any, nobs: int, log_det: float) -> Any:
    """The Gaussian log-likelihood; NaN for a perfect fit, where it has no maximum."""
    variance = np.where(ssr > 0, ssr / nobs, np.nan)
    return -0.5 * (nobs * (np.log(2 * np.pi * variance) + 1) + log_det)


def regressors_only(design: Design) -> Design:
    """The same regressors with an intercept, and no offset or absorbed effects."""
    return replace(design, formula=replace(design.formula, intercept=True, offsets=(), absorbed=()))
