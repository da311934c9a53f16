"""Standard errors and joint tests under whichever covariance a fit has.

A linear combination of coefficients is given by its loadings: its weights on the response's
coordinates in the fit's orthonormal basis.
"""

import contextlib
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, Unavailable, check_level, listing, warn
from regkit.fit import Covariance, Fit
from regkit.inference.after_search import Selected, is_selected, refuse_after_search
from regkit.inference.distributions import f_pvalue, t_critical, t_pvalue, t_size
from regkit.labelling import index_of
from regkit.linalg.factor import invert_upper, squared_norms
from regkit.linalg.reference import Reference
from regkit.linalg.staircase import quadratic_rows
from regkit.linalg.subspace import complement
from regkit.runtime import cached_property

# A robust variance this far below the classical one is rounding error.
_VANISHING = 1e-11
# A unit direction with more than this along an unmeasured one depends on it.
_DEPENDS = 1e-7


def covariance_of(fit: Fit) -> Covariance:
    return fit.inference()[1]


def wald_caption(fit: Fit) -> str | None:
    """For the corner of a table of tests, if they are not the classical ones."""
    covariance = covariance_of(fit)
    return None if covariance.inner is None else f"{covariance.kind} Wald tests"


def screened(fit: Fit, variances: Array, classical: Array, unmeasured: Array | None) -> Array:
    """Robust variances, with NaN for those that the data cannot support."""
    unsupported = variances < _VANISHING * fit.dispersion * classical
    if unmeasured is not None:
        unsupported |= squared_norms(unmeasured) > _DEPENDS**2 * classical
    return np.where(unsupported, np.nan, variances)


def standard_errors(fit: Fit, loadings: Array) -> Array:
    covariance, classical = covariance_of(fit), squared_norms(loadings)
    if covariance.inner is None:
        return np.sqrt(fit.dispersion * classical)
    variances = quadratic_rows(loadings, covariance.inner)
    unmeasured = None if covariance.unmeasured is None else loadings @ covariance.unmeasured
    return np.sqrt(screened(fit, variances, classical, unmeasured))


def coefficient_errors(fit: Fit) -> Array:
    if "errors" not in fit.memo:
        errors = standard_errors(fit, fit.root.loadings)
        fit.memo["errors"] = np.where(np.isnan(fit.params), np.nan, errors)
    return fit.memo["errors"].copy()


def coefficient_covariance(fit: Fit) -> Array:
    loadings, inner = fit.root.loadings, covariance_of(fit).inner
    matrix = (
        fit.dispersion * (loadings @ loadings.T) if inner is None else loadings @ inner @ loadings.T
    )
    undefined = np.isnan(coefficient_errors(fit))
    matrix[undefined] = matrix[:, undefined] = np.nan
    return matrix if inner is None else (matrix + matrix.T) / 2


def joint_df(fit: Fit) -> float:
    """The denominator's degrees of freedom; infinite for normal and chi-square tests."""
    covariance = covariance_of(fit)
    if not covariance.use_t:
        return math.inf
    if covariance.reference and covariance.reference.common_df:
        return covariance.reference.common_df
    return float(fit.df_resid if covariance.clusters is None else covariance.clusters - 1)


def own_reference(fit: Fit) -> Reference | None:
    """The reference distribution, if each combination has its own degrees of freedom."""
    covariance = covariance_of(fit)
    reference = covariance.reference if covariance.use_t else None
    return reference if reference and reference.common_df is None else None


def single_df(fit: Fit, loadings: Array | None = None) -> Any:
    """The degrees of freedom of each combination; by default, of each coefficient."""
    if (reference := own_reference(fit)) is None:
        return joint_df(fit)
    return reference.df(fit.root.loadings if loadings is None else loadings)


@dataclass(frozen=True)
class Estimates:
    """Estimates with their errors, tests and intervals."""

    values: Array
    errors: Array
    df: Any
    null: Any = 0.0
    selected: Selected | None = None

    @property
    def problem(self) -> str | None:
        """Why there are no p-values or intervals."""
        return self.selected.problem if self.selected else None

    def required(self) -> "Estimates":
        """For a caller that wants nothing else, a refusal in place of such NaN."""
        if self.problem:
            raise Unavailable(self.problem)
        return self

    @property
    def ratios(self) -> Array:
        return (self.values - self.null) / np.where(self.errors > 0, self.errors, np.nan)

    @cached_property
    def pvalues(self) -> Array:
        if self.selected:
            return self.selected.pvalues(self.null)
        return t_pvalue(self.ratios, self.df)

    @property
    def evidence(self) -> Array:
        """The size of t that gives each p-value; less than the ratio's after a search."""
        return t_size(self.pvalues, self.df) if self.selected else np.abs(self.ratios)

    def interval(self, alpha: float) -> tuple[Array, Array]:
        if self.selected:
            check_level(alpha)
            return self.selected.interval(alpha)
        return self.within(t_critical(alpha, self.df))

    def within(self, critical: Any) -> tuple[Array, Array]:
        """The null values against which the evidence is less than `critical`."""
        if self.selected:
            return self.selected.interval(np.nan_to_num(t_pvalue(critical, self.df), nan=0.5))
        return self.values - critical * self.errors, self.values + critical * self.errors

    def table(self, alpha: float) -> Array:
        """A row for each estimate, in the columns of `frame`."""
        return np.array(
            [self.values, self.errors, self.ratios, self.pvalues, *self.interval(alpha)]
        ).T

    def frame(self, alpha: float, index: pd.Index) -> pd.DataFrame:
        if self.problem:
            warn(f"The p-values and intervals are NaN. {self.problem}")
        names = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
        return pd.DataFrame(self.table(alpha), index, index_of(names))


def _estimates(fit: Fit, values: Array, errors: Array, loadings: Array, null: Any) -> Estimates:
    df, selected = single_df(fit, loadings), None
    if is_selected(fit) and fit.dispersion > 0:
        selected = Selected(fit, values, errors, np.broadcast_to(df, len(values)), loadings)
    return Estimates(values, errors, df, null, selected)


def coefficients(fit: Fit) -> Estimates:
    return _estimates(fit, fit.params, coefficient_errors(fit), fit.root.loadings, 0.0)


def combinations(fit: Fit, values: Array, loadings: Array, null: Any = 0.0) -> Estimates:
    errors = np.where(np.isnan(values), np.nan, standard_errors(fit, loadings))
    return _estimates(fit, values, errors, loadings, null)


class Joint(NamedTuple):
    statistic: float  # F
    df_num: int
    df_denom: float
    problem: str | None = None  # why the statistic is NaN
    untested: int = 0  # restrictions left out, because the covariance cannot measure them
    conditional: float | None = None  # the p-value given a search

    @property
    def pvalue(self) -> float:
        if self.conditional is not None:
            return self.conditional
        return float(f_pvalue(self.statistic, self.df_num, self.df_denom))


def classical_test(fit: Fit, squares: float, count: int) -> Joint:
    """The F-test of `count` restrictions that add `squares` to the deviance."""
    refuse_after_search(fit, "This test")
    if not count or not fit.dispersion > 0:
        problem = "the fit leaves no residual variance" if count else "it restricts nothing"
        return Joint(math.nan, count, joint_df(fit), problem)
    return Joint(squares / fit.dispersion / count, count, joint_df(fit))


def _wald(fit: Fit, z: Array, along: Callable[[Array], Array]) -> Joint:
    """The test that `z` has mean zero. `along` takes the rows of a matrix to z's directions."""
    covariance, count = covariance_of(fit), len(z)
    test = classical_test(fit, float(z @ z), count)
    if covariance.inner is None or test.problem:
        return test
    problem = "the robust covariance of these coefficients is not positive definite"
    problem += ", as with too few clusters" * bool(covariance.clusters)
    if covariance.clusters is not None and count >= covariance.clusters:
        problem = f"{covariance.clusters} clusters are too few to test {count} restrictions at once"
    elif (
        covariance.unmeasured is not None and np.abs(along(covariance.unmeasured)).max() > _DEPENDS
    ):
        problem = "it depends on a single row or cluster, which the model fits exactly"
    else:
        variance = along(along(covariance.inner).T)
        with contextlib.suppress(np.linalg.LinAlgError):
            inverse = invert_upper(np.linalg.cholesky(variance).T)
            if 1 / squared_norms(inverse).max() > _VANISHING * max(fit.dispersion, variance.max()):
                return test._replace(statistic=float(np.square(z @ inverse).sum()) / count)
    return test._replace(statistic=math.nan, problem=problem)


def _referred(fit: Fit, z: Array, along: Callable[[Array], Array]) -> Joint:
    """The Wald test, on the scale and degrees of freedom of the covariance's reference."""
    test, covariance = _wald(fit, z, along), covariance_of(fit)
    if test.problem or covariance.reference is None or not covariance.use_t:
        return test
    directions = along(np.eye(fit.root.rank)).T
    try:
        if len(z) == 1:
            scale, df = 1.0, float(covariance.reference.df(directions.T)[0])
        else:
            scale, df = covariance.reference.joint(directions)
    except RegkitError as error:
        reason = str(error).rstrip(".")
        return Joint(math.nan, len(z), math.nan, reason[0].lower() + reason[1:])
    if not df > 0:
        problem = f"these errors have too few degrees of freedom to test {len(z)} restrictions"
        return Joint(math.nan, len(z), math.nan, problem)
    return Joint(scale * test.statistic, len(z), df)


def joint_test(fit: Fit, directions: Array, distances: Array | None = None) -> Joint:
    """The Wald test that the response's coordinates along orthonormal directions are zero.

    `distances` replaces those coordinates where the null hypothesis puts them elsewhere.
    """
    z = fit.root.coordinates @ directions if distances is None else distances
    return _referred(fit, z, directions.T.__matmul__)


def overall_test(fit: Fit) -> Joint:
    """The test that everything but the constant, or the absorbed effects, is zero, so far as the
    covariance can measure it. After a search there is none."""
    if "overall" not in fit.memo:
        fit.memo["overall"] = _overall(fit)
    return fit.memo["overall"]


def _overall(fit: Fit) -> Joint:
    if is_selected(fit):
        return Joint(math.nan, 0, math.nan, "it cannot account for the search")
    (sampling, covariance), first = fit.inference("F-test"), int(np.count_nonzero(fit.owners < 0))
    root = sampling.root
    along: Callable[[Array], Array] = operator.itemgetter(slice(first, None))
    if not first and fit.spans_constant and not fit.absorbed:
        along = complement((root.columns.means[:-1] @ root.basis)[:, None]).T.__matmul__
    z = along(root.coordinates)
    if covariance.unmeasured is not None:
        testable = complement(along(covariance.unmeasured), _DEPENDS).T
        if 0 < len(testable) < len(z):
            test = _referred(fit, testable @ z, lambda matrix: testable @ along(matrix))
            return test._replace(untested=len(z) - len(testable))
    return _referred(fit, z, along)


def covariance_warnings(fit: Fit) -> tuple[str, ...]:
    """Why a robust covariance leaves standard errors undefined."""
    if not fit.dispersion > 0 or covariance_of(fit).unmeasured is not None:
        return ()
    undefined = (np.isnan(coefficient_errors(fit)) & ~np.isnan(fit.params)).nonzero()[0]
    if not len(undefined):
        return ()
    return (
        f"The robust variance of {listing([fit.names[j] for j in undefined], quote=False)} is zero "
        "or negative, so its standard error is NaN: too few clusters or rows bear on it.",
    )


def overall_problem(fit: Fit) -> str | None:
    """Why the covariance leaves the overall test undefined, where no warning has said so."""
    test = overall_test(fit)
    unsaid = test.df_num and fit.dispersion > 0 and covariance_of(fit).unmeasured is None
    return f"The overall F-test is NaN: {test.problem}." if test.problem and unsaid else None


def announced_overall(fit: Fit) -> Joint:
    """For a caller with no place to say why it is NaN."""
    if problem := overall_problem(fit):
        warn(problem)
    return overall_test(fit)
