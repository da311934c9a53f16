"""Errors of unequal variance or in correlation: given, or estimated from the data."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.errors import RegkitError, listing, shown
from regkit.estimators.least_squares import least_squares, with_response
from regkit.estimators.linear_fit import LinearFit
from regkit.linalg.block import gram
from regkit.linalg.whitening import AR1Whitening, DenseWhitening, carried
from regkit.sample.reduction import triangle_of
from regkit.sample.rows import Rows
from regkit.sample.time import timeline, with_last_rows

# For the correlation over the median gap: the largest tried, and the largest that is not remarked.
_RHO_LIMIT, _RANDOM_WALK = 0.99999, 0.9999
_SPAN = 1e-4  # of the parabola that refines it
_POSITIVE_WINS = 1e-9  # with even gaps only, rho and -rho tie
_RHO_TOLERANCE = 1e-7  # a parabola then refines it
_FEW_GAPS = 8
_SYMMETRIC, _SINGULAR = 1e-8, 1e-7  # as shares of the errors' deviations
_EXACT_ROW = 1e-20  # of the mean squared residual


@dataclass(frozen=True)
class AR1:
    """First-order autoregressive errors, for ``GLS(sigma=...)``.

    Errors ``d`` periods apart have correlation ``rho ** d``. Missing periods, and rows that are
    left out of the fit, count as gaps.

    Parameters
    ----------
    rho : float, optional
        Between -1 and 1. By default it is estimated by maximum likelihood.
    time : str, Series or array, optional
        Whole periods or dates. By default, the model's ``time=``, a date or period index, or else
        the order of the rows.
    group : str, Series or array, optional
        Labels of independent series that share `rho`. By default, the model's ``panel=``.

    Examples
    --------
    >>> rk.GLS("wage ~ educ", data, sigma=rk.AR1(0.6)).fit().rho
    0.6
    """

    rho: float | None = None
    time: Any = None
    group: Any = None

    def __post_init__(self) -> None:
        rho: Any = self.rho
        if rho is not None and not (isinstance(rho, numbers.Real) and -1 < float(rho) < 1):
            raise RegkitError(
                f"rho must lie strictly between -1 and 1; got {shown(rho)}. Leave it out to "
                "estimate it."
            )


def fit_ar1(rows: Rows, errors: AR1) -> LinearFit:
    """`errors` names its time and group as columns of the rows' table."""
    order, steps, where = line = timeline(rows, errors.time, errors.group)
    rows = with_last_rows(rows, line, errors.time, errors.group)
    previous, gaps = np.empty_like(order), np.empty_like(steps)
    previous[order], gaps[order] = np.roll(order, 1), steps
    rho = float(errors.rho or 0.0)
    if errors.rho is None and rows.frequencies is None:  # with them, whitening is refused
        rho = _estimate_rho(rows, previous, gaps)
    fit = least_squares(rows.whiten(AR1Whitening(rho, previous, gaps)), "GLS")
    how = "given" if errors.rho is not None else "maximum likelihood"
    warnings = fit.warnings
    if errors.rho is None and abs(rho) ** _usual(gaps) > _RANDOM_WALK:
        warnings += ("rho is at its limit, as for a random walk. Consider differencing the data.",)
    details = (("Errors", f"AR(1){where}, rho = {rho:.4g} ({how})"),)
    return replace(
        fit,
        rho=rho,
        correlated=True,
        nuisance_df=int(errors.rho is None),
        details=details,
        warnings=warnings,
    )


def _usual(gaps: Array) -> float:
    return float(np.median(gaps[gaps > 0]))


def _estimate_rho(rows: Rows, previous: Array, gaps: Array) -> float:
    """Maximise the profile likelihood, on cross-products taken once for each common gap."""
    from scipy.optimize import minimize_scalar

    start = least_squares(rows, "OLS")
    if not start.ssr or not gaps.any():
        reason = "no series has two rows" if start.ssr else "the fit is perfect"
        raise RegkitError(f"rho cannot be estimated: {reason}. Give rho, as in AR1(0.5).")
    orthonormal = np.column_stack([start.to_basis, start.to_residual / start.ssr**0.5])
    width = orthonormal.shape[1]
    pairs = np.empty((2 * width, rows.count))  # each row's change, and the row before
    pairs[:width] = rows.each(lambda _, block: block.times(orthonormal), width).T
    np.take(pairs[:width], previous, axis=1, out=pairs[width:], mode="clip")
    pairs[:width] -= pairs[width:]
    order = np.argsort(gaps, kind="stable")
    lengths, firsts, counts = np.unique(gaps[order], return_index=True, return_counts=True)
    # Among many lengths of gap, the rows of a rare one take less room than their sums would.
    common = (counts >= 4 * width) | (len(lengths) <= _FEW_GAPS)
    rare = order[np.repeat(~common, counts)]
    change, before = np.split(pairs.take(rare, axis=1), 2)
    runs = [order[first : first + count] for first, count in zip(firsts[common], counts[common])]
    sums = np.reshape([gram(pairs.take(run, axis=1).T) for run in runs], (-1, 2 * width, 2 * width))
    mixed = sums[:, :width, width:] + sums[:, width:, :width]
    parts = np.concatenate([sums[:, :width, :width], mixed, sums[:, width:, width:]])
    parts, powers = parts.reshape(-1, width * width), np.arange(3)[:, None]

    def deviance(stretched: float) -> float:
        carry, spread = carried(np.tanh(stretched), lengths)
        weights = (1 - carry[common]) ** powers / spread[common] ** 2
        square = (weights.ravel() @ parts).reshape(width, width)
        if len(rare):
            lost, new = (np.repeat(part[~common], counts[~common]) for part in (1 - carry, spread))
            square += gram(((change + lost * before) / new).T)
        root, failed = lapack.dpotrf(square)
        return np.inf if failed else rows.count * np.log(root[-1, -1]) + counts @ np.log(spread)

    grid = np.linspace(-1, 1, 41) * np.arctanh(min(_RHO_LIMIT ** (1 / _usual(gaps)), 1 - 1e-15))
    best = int(
        np.argmin(np.array([deviance(point) for point in grid]) - _POSITIVE_WINS * (grid > 0))
    )
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(
        deviance, bounds=bounds, method="bounded", options={"xatol": _RHO_TOLERANCE}
    )
    # Values alone place a minimum to half their digits; a parabola through wider ones does better.
    low, middle, high = (deviance(found.x + step) for step in (-_SPAN, 0, _SPAN))
    move = _SPAN * (low - high) / 2 / (low - 2 * middle + high) if low > middle < high else 0.0
    return float(np.tanh(found.x + move))


def checked_sigma(sigma: Any, index: pd.Index) -> Array:
    """A copy of a covariance matrix in the data's row order; its diagonal if that is all."""
    count, shape = len(index), np.shape(sigma)
    if shape != (count, count):
        raise RegkitError(
            f"sigma must be {count:,} by {count:,} like the data's rows, a diagonal of that "
            f"length, or rk.AR1(); got shape {shape}."
        )
    if count > limits.SIGMA_ROWS:
        raise RegkitError(
            f"A dense sigma of {count:,} rows needs {16 * count**2 / 1e9:,.0f} GB; the limit is "
            f"{limits.SIGMA_ROWS:,} rows. Use rk.AR1(), a diagonal, or clustered standard errors."
        )
    if isinstance(sigma, pd.DataFrame) and not sigma.index.equals(index):
        if not (index.is_unique and set(sigma.index) == set(sigma.columns) == set(index)):
            raise RegkitError(
                "sigma's labels are not the data's index. Label its rows and columns by that "
                "index, or pass .to_numpy() to match rows by position."
            )
        sigma = sigma.loc[index, index]
    elif isinstance(sigma, pd.DataFrame) and index.is_unique and set(sigma.columns) == set(index):
        sigma = sigma[index]
    try:
        matrix = np.array(sigma.toarray() if sparse.issparse(sigma) else sigma, dtype=float)
    except (TypeError, ValueError) as error:
        raise RegkitError(f"sigma must hold numbers: {error}.") from error
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    return matrix.diagonal().copy() if is_diagonal and np.isfinite(matrix).all() else matrix


def fit_dense(rows: Rows, sigma: Array) -> LinearFit:
    if rows.positions is not None:
        sigma = sigma[np.ix_(rows.positions, rows.positions)]
    scale = np.sqrt(np.abs(sigma.diagonal()))
    for start in range(0, len(sigma), 256):
        part = slice(start, start + 256)
        alike = (
            np.abs(sigma[part, start:] - sigma[start:, part].T)
            <= _SYMMETRIC * scale[part, None] * scale[start:]
        )
        if not alike.all():
            where = listing([rows.label(start + i) for i in np.argwhere(~alike)[0]], quote=False)
            raise RegkitError(
                f"sigma must be symmetric and finite, but is not at rows {where}. Give the "
                "errors' covariance matrix."
            )
    lower, failed = lapack.dpotrf(sigma.T, lower=1, clean=1)
    weak = np.flatnonzero(lower.diagonal() <= _SINGULAR * scale)
    if failed or len(weak):
        raise RegkitError(
            f"sigma is not positive definite: it fails at row "
            f"{rows.label(failed - 1 if failed else weak[0])}, which is left with no variance of "
            "its own. Check that it is a covariance matrix of full rank."
        )
    fit = least_squares(rows.whiten(DenseWhitening(lower)), "GLS")
    return replace(fit, correlated=True, details=(("Errors", "covariance matrix given"),))


def fit_feasible(rows: Rows) -> LinearFit:
    """Weights from a regression of the log squared residuals on the regressors."""
    start = least_squares(rows, "OLS")
    if not start.ssr:
        raise RegkitError("Weights cannot be estimated from a perfect fit. Use OLS.")
    squares = rows.per_observation(start.whitened_residuals()) ** 2
    # A row that the model fits exactly says nothing of its variance, and has no logarithm.
    telling = squares > _EXACT_ROW * start.scale
    everyone = with_response(rows, np.log(np.where(telling, squares, start.scale)))
    some = everyone
    if not telling.all():
        mask = spread_out(telling, rows.positions, len(rows.table))
        some = everyone.where(lambda _: mask, (), "fitted exactly", relearn=False)
    triangle = triangle_of(some)
    combination = some.design.coding.to_raw(triangle.shifted)
    everyone = everyone.under(some)
    logs = everyone.each(lambda _, block: block.times(combination), plain=True)
    logs += triangle.columns.shift[-1]
    weights = spread_out(np.exp(-logs), rows.positions, len(rows.table), fill=1.0)
    weighted = rows.changed(
        reader=replace(rows.reader, weights="(weights)"),
        table=rows.table.with_column("(weights)", weights),
    )
    return replace(
        least_squares(weighted, "WLS"),
        details=(("Weights", "estimated, as 1 / exp(fit of log squared residuals)"),),
        nuisance_df=triangle.rank - 1,
        log_variance=np.nan_to_num(triangle.params),
    )
