"""Least squares on any sample: the one solver behind OLS, WLS and GLS."""

from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.errors import RegkitError, listing
from regkit.estimators.absorbed import absorb
from regkit.fit import Covariance, Fit
from regkit.formula.design import Design
from regkit.linalg.factor import Factor, Triangle, squared_norms
from regkit.sample.partitions import Sample
from regkit.sample.reduction import factor_of, totals, triangle_of
from regkit.sample.rows import Rows

_CLASSICAL = Covariance()


def least_squares(sample: Sample, method: str) -> Fit:
    design, effects = sample.design, None
    design.check_width(sample.count, wide=False)
    if design.formula.absorbed:
        sample, triangle, effects, sums = absorb(sample.in_memory("Absorbing effects"))
    else:
        triangle = triangle_of(sample)
        sums = totals(sample, triangle)
    df = triangle.rank + (effects.rank if effects else 0)
    ssr = triangle.ssr if df < sample.count else 0.0
    warnings = _collinearity(design.names, triangle, absorbed=effects is not None)
    return Fit(
        method, sample, triangle, triangle.coefficients, triangle.params, ssr, *sums, df,
        _CLASSICAL,
        weights=sample.reader.weights, variances=sample.reader.variances,
        correlated=sample.whitening is not None and effects is None,
        warnings=(*warnings, *degeneracy(design.response, ssr, sums, sample.count - df)),
        effects=effects,
    )  # fmt: skip


def degeneracy(response: str, ssr: float, sums: tuple[float, float, bool], df: float) -> list[str]:
    centred, uncentred, spans_constant = sums
    if df <= 0:
        return [
            "There are no residual degrees of freedom: the model has as many coefficients as "
            "there are rows. Standard errors, tests and the likelihood are NaN. Use fewer terms, "
            "or Ridge or Lasso."
        ]
    if not (centred if spans_constant else uncentred):
        return [f"{response} is constant, so R², tests and the likelihood are NaN."]
    if not ssr:
        return [
            f"The fit is perfect: {response} is an exact combination of the columns. Standard "
            "errors are 0, and tests and the likelihood are NaN."
        ]
    return []


def _collinearity(names: tuple[str, ...], triangle: Triangle, absorbed: bool) -> list[str]:
    if triangle.rank == len(names):
        return []
    aliased, noise = triangle.aliased, triangle.columns.noise
    norms = np.sqrt(squared_norms(triangle.matrix.T))
    parts = np.abs(triangle.dependence(aliased[:5])) * norms[triangle.kept, None]
    reasons = []
    for j, part in zip(aliased, parts.T):
        causes = triangle.kept[part > max(1e-7 * norms[j], noise[j])]
        others = [names[i] for i in causes if i or not triangle.columns.intercept]
        if others:
            reason = f"is collinear with {listing(others, quote=False)}"
            reason += " and the absorbed effects" * absorbed
        elif absorbed:
            reason = "does not vary within the absorbed effects"
        else:
            reason = "is constant" if triangle.columns.means[j] else "is zero in every row"
        reasons.append(f"{names[j]} {reason}")
    if len(aliased) > len(reasons):
        reasons.append(f"and {len(aliased) - len(reasons):,} more columns depend on earlier ones")
    ending = "Its coefficient is" if len(aliased) == 1 else "Their coefficients are"
    return [f"{'; '.join(reasons)}. {ending} NaN, and the rest of the fit is unaffected."]


def from_slopes(sample: Sample, method: str, factor: Factor, slopes: Array, df: float) -> Fit:
    """The record of a fit whose slopes came from some other estimator."""
    coefficients = factor.with_intercept(slopes)
    ssr, sums = float(np.square(factor.y - factor.x @ slopes).sum()), totals(sample, factor)
    ssr = ssr if ssr > factor.columns.noise[-1] ** 2 else 0.0
    df += factor.columns.intercept
    return Fit(
        method, sample, factor, coefficients, factor.unshifted(coefficients), ssr, *sums, df,
        weights=sample.reader.weights,
        warnings=tuple(degeneracy(sample.design.response, ssr, sums, 1)),
    )  # fmt: skip


def plain_factor(sample: Sample, method: str) -> Factor:
    refuse_absorbed(sample, method)
    return factor_of(sample)


def refuse_absorbed(sample: Sample, what: str) -> None:
    if sample.design.formula.absorbed:
        raise RegkitError(
            f"{what} cannot be combined with absorbed effects. Write them as terms, as in "
            "'y ~ x + C(firm)'."
        )


def regressors_only(design: Design) -> Design:
    """The same regressors with an intercept, and no offset or absorbed effects."""
    return replace(design, formula=replace(design.formula, intercept=True, offsets=(), absorbed=()))


def with_response(rows: Rows, response: Array) -> Rows:
    """Rows for an unweighted regression of something else on the same regressors."""
    return rows.changed(
        reader=replace(rows.reader, weights=None),
        design=regressors_only(rows.design),
        values=[[spread_out(response, rows.positions, len(rows.table))], *rows.values[1:]],
    )
