"""Least squares on any sample: the one solver behind OLS, WLS and GLS."""

import math
from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.errors import RegkitError
from regkit.estimators.linear_fit import LinearFit, regressors_only
from regkit.fit import Covariance, Sampling
from regkit.linalg.factor import Factor
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.reduction import factor_of, totals
from regkit.sample.rows import Rows
from regkit.sample.solving import collinearity, solve

_CLASSICAL = Covariance()


def least_squares(sample: Sample, method: str = "") -> LinearFit:
    solution = solve(sample)
    sample, triangle, df, design = solution.sample, solution.triangle, solution.rank, sample.design
    sums, left = totals(sample, triangle), sample.nobs - df
    ssr = triangle.ssr if left > 0 else 0.0
    warnings = collinearity(design.names, triangle, bool(design.formula.absorbed))
    residual = np.concatenate([-triangle.shifted, [1.0]])
    return LinearFit(
        sample, solution.predictor, triangle.params, df,
        sampling=Sampling(triangle, ssr / left if left > 0 else math.nan, residual, counts_df=True),
        covariance=_CLASSICAL,
        method=method or ("OLS" if sample.reader.weights is None else "WLS"),
        warnings=(*warnings, *degeneracy(design.response, ssr, sums, left)),
        factor=triangle, ssr=ssr, centered_tss=sums[0], uncentered_tss=sums[1],
        has_constant=sums[2],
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


def from_slopes(sample: Sample, method: str, factor: Factor, slopes: Array, df: float) -> LinearFit:
    """The record of a fit whose slopes came from some other estimator."""
    shifted = factor.with_intercept(slopes)
    ssr, sums = float(np.square(factor.y - factor.x @ slopes).sum()), totals(sample, factor)
    ssr = ssr if ssr > factor.columns.noise[-1] ** 2 else 0.0
    return LinearFit(
        sample, Predictor(shifted, float(factor.columns.shift[-1])), factor.unshifted(shifted),
        df + factor.columns.intercept, method=method,
        warnings=tuple(degeneracy(sample.design.response, ssr, sums, 1)),
        factor=factor, ssr=ssr, centered_tss=sums[0], uncentered_tss=sums[1], has_constant=sums[2],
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


def with_response(rows: Rows, response: Array) -> Rows:
    """Rows for an unweighted regression of something else on the same regressors."""
    return rows.changed(
        reader=replace(rows.reader, weights=None),
        design=regressors_only(rows.design),
        values=[[spread_out(response, rows.positions, len(rows.table))], *rows.values[1:]],
    )
