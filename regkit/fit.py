"""The immutable record of a fit. Every analysis is a function of it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import Unavailable
from regkit.formula.design import Design
from regkit.linalg.factor import Factor, Triangle
from regkit.runtime import cached_property
from regkit.sample.partitions import Sample
from regkit.sample.reader import Ledger
from regkit.sample.rows import Rows

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the response's coordinates in the fit's orthonormal basis."""

    kind: str = "nonrobust"
    description: str = "classical"
    inner: Array | None = None  # None for the residual variance times the identity
    use_t: bool = True
    clusters: int | None = None  # the smallest number of them
    unmeasured: Array | None = None  # directions in which the residuals say nothing of the variance
    coefficient_df: Array | None = None
    satterthwaite: Callable[[Array], Array] | None = None  # the df of any combinations
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Penalty:
    objective: str
    alpha: float
    lam: float
    choice: str  # how alpha was chosen
    standardize: bool
    alphas: Array
    path: Array  # a row of coefficients for each of the alphas
    errors: Array | None = None  # cross-validated, and its standard error, in two rows
    alpha_min: float | None = None
    alpha_1se: float | None = None
    converged: bool = True


@dataclass(frozen=True, eq=False)
class Effects:
    """Absorbed effects. Each has a key per level, made from its variables' codes."""

    keys: Sequence[Array]
    values: Sequence[Array]  # on the shifted columns
    rank: int
    exact_rank: bool
    # What the effects absorb of the random mix of collinear columns that predictions check.
    of_null_direction: Sequence[Array] | None = None
    null: Sequence[Array] | None = None  # set when saved; otherwise found when first needed


@dataclass(frozen=True, eq=False)
class Search:
    kind: str  # the result's attribute that gives the trace
    criterion: str
    description: str
    trace: pd.DataFrame


@dataclass(frozen=True, eq=False)
class SavedRows:
    """What a model file keeps in place of the rows."""

    design: Design
    ledger: Ledger
    log_det: float
    shift: Array
    smearing: float | None

    def in_memory(self, purpose: str) -> NoReturn:
        raise Unavailable(
            f"{purpose} needs the rows that the model was fitted on, which a saved model does "
            "not hold. Fit it again on the data, or keep the result with pickle."
        )


@dataclass(frozen=True, eq=False)
class Fit:
    method: str
    source: Sample | SavedRows
    factor: Factor
    coefficients: Array  # of the shifted columns, with zero for those left out
    params: Array
    ssr: float
    centered_tss: float
    uncentered_tss: float
    spans_constant: bool
    df: float  # the number of parameters, real or effective
    covariance: Covariance | None = None  # None where there is no inference
    weights: str | None = None  # the column of them
    variances: bool = False  # whether that column holds their reciprocals
    correlated: bool = False
    details: tuple[tuple[str, str], ...] = ()  # lines for the head of the summary
    warnings: tuple[str, ...] = ()
    error_df: int = 0  # parameters estimated for the errors, besides their variance
    rho: float | None = None
    log_variance: Array | None = None  # the coefficients of feasible WLS, with an intercept
    penalty: Penalty | None = None
    effects: Effects | None = None
    search: Search | None = None

    @property
    def design(self) -> Design:
        return self.source.design

    def sample(self, purpose: str) -> Sample:
        if isinstance(self.source, SavedRows):
            self.source.in_memory(purpose)
        return self.source

    @property
    def rows(self) -> Rows:
        return self.source.in_memory("This")

    def least_squares(self, purpose: str) -> tuple[Triangle, Covariance]:
        if self.covariance is None or not isinstance(self.factor, Triangle):
            why = (
                "the penalty biases the coefficients, so the usual theory does not hold"
                if self.penalty
                else "the estimator does not provide their sampling distribution"
            )
            raise Unavailable(
                f"A {self.method} fit has no {purpose}: {why}. Use OLS for inference, and "
                "cross_validate or score to judge this model."
            )
        return self.factor, self.covariance

    @property
    def triangle(self) -> Triangle:
        return self.least_squares("standard errors, tests or intervals")[0]

    @property
    def nobs(self) -> int:
        return self.factor.nobs

    @property
    def df_resid(self) -> float:
        return self.nobs - self.df

    @property
    def df_model(self) -> float:
        return self.df - self.spans_constant

    @property
    def tss(self) -> float:
        return self.centered_tss if self.spans_constant else self.uncentered_tss

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def rsquared(self) -> float:
        return 1 - self.ssr / self.tss if self.tss else math.nan

    @property
    def rsquared_adj(self) -> float:
        if not self.tss:
            return math.nan
        return 1 - self.scale * (self.nobs - self.spans_constant) / self.tss

    @property
    def rsquared_within(self) -> float:
        within = float(self.factor.y @ self.factor.y)
        return 1 - self.ssr / within if within else math.nan

    @property
    def llf(self) -> float:
        return float(log_likelihood(self.ssr, self.nobs, self.source.log_det))

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self.df

    @property
    def bic(self) -> float:
        return -2 * self.llf + math.log(self.nobs) * self.df

    @cached_property
    def to_residual(self) -> Array:
        """Multiplies shifted raw columns into the residual."""
        return self.design.coding.to_raw(-self.coefficients, 1.0)

    @cached_property
    def to_basis(self) -> Array:
        """Multiplies weighted raw columns into orthonormal ones."""
        return self.design.coding.to_raw(self.triangle.basis)

    def reduce(
        self,
        purpose: str,
        function: Callable[["Fit"], T],
        merge: Any = operator.add,
        needs: Sequence[str] = (),
    ) -> T:
        """Merge a function's results over the fit as each partition sees it."""
        sample = self.sample(purpose)
        if isinstance(sample, Rows):
            return function(self)
        return sample.reduce(self.for_partitions(function), merge, needs)

    def for_partitions(self, function: Callable[["Fit"], T]) -> Callable[[Rows], T]:
        return partial(_with_rows, replace(self, source=None), function)  # type: ignore[arg-type]


def _with_rows(fit: Fit, function: Callable[[Fit], T], rows: Rows) -> T:
    return function(replace(fit, source=rows))


def log_likelihood(ssr: Any, nobs: int, log_det: float) -> Any:
    """The Gaussian log-likelihood; NaN for a perfect fit, where it has no maximum."""
    variance = np.where(ssr > 0, ssr / nobs, np.nan)
    return -0.5 * (nobs * (np.log(2 * np.pi * variance) + 1) + log_det)
