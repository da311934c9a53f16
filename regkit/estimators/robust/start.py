"""The S-estimate of Rousseeuw and Yohai (1984): the fit with the smallest robust scale.

As in Salibian-Barrera and Yohai (2006), exact fits to a few rows are improved a little, and the
best of them in full. The rows come in an order of their own and the draws are fixed, so the same
data always gives the same fit.
"""

from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.estimators.bread import FLAT
from regkit.estimators.robust.descent import (
    Point,
    breakdown_scale,
    first_scale,
    median_scale,
    settle,
    sums,
)
from regkit.estimators.robust.losses import BREAKDOWN, NORMAL_MEDIAN, Huber
from regkit.estimators.robust.passes import Held, Piece, Problem, evenly
from regkit.linalg import quantile
from regkit.linalg.block import Block
from regkit.linalg.factor import squared_norms
from regkit.linalg.simplex import ROUNDING, Programme

# With 10 columns and 30% of the rows bad, this many draws all miss once in 20,000 times.
_DRAWS, _FEWEST_DRAWS, _FINALISTS = 500, 30, 5
_TRIAL_ROWS, _TRIAL_WORK = 600, 3e8
# A start need only be in the right valley.
ROUGH = 1e-4
# A value this many robust deviations from its column's median begins to lose weight.
_FAR = 2.5
# Keeps a singular system solvable, and leaves what it cannot determine as it was.
_RIDGE = 1e-10


def trust(numeric: Array) -> Array:
    """For each row, a factor that brings its most extreme column back among the others."""
    gaps = np.abs(numeric - np.median(numeric, axis=0))
    spreads = np.median(gaps, axis=0) / NORMAL_MEDIAN
    far = (gaps[:, spreads > 0] / spreads[spreads > 0]).max(axis=1, initial=0)
    return _FAR / np.maximum(far, _FAR)


def _solved(squares: Array, right: Array) -> Array:
    sizes = np.einsum("nii->n", squares)[:, None, None] + np.finfo(float).tiny ** 0.5
    ridge = _RIDGE * sizes * np.eye(squares.shape[1])
    return np.linalg.solve(squares + ridge, right[..., None])[..., 0]


def _through_rows(rows: Held, base: Array, span: Array, count: int) -> Array:
    """Fits that pass through rows drawn at random, by moving from `base` within a span."""
    columns, residuals = rows.columns @ span, rows.response - rows.columns @ base
    draws = np.random.default_rng(0).random((count, rows.nobs))
    chosen = draws.argpartition(span.shape[1] - 1, axis=1)[:, : span.shape[1]]
    x = columns[chosen]
    shares = _solved(x @ x.transpose(0, 2, 1), residuals[chosen])
    return base + np.einsum("nij,ni->nj", x, shares) @ span.T


def _improved(rows: Held, fits: Array) -> tuple[Array, Array]:
    """Each fit after two reweightings, and its scale."""
    x, target = rows.columns, (rows.nobs - fits.shape[1]) * BREAKDOWN.most / 2
    residuals = rows.response - fits @ x.T
    middle = (rows.nobs + fits.shape[1]) // 2
    scales = np.partition(np.abs(residuals), middle, axis=1)[:, middle, None] / NORMAL_MEDIAN
    for step in range(5):
        scales = np.maximum(scales, rows.floor)
        if step < 2:
            weights = BREAKDOWN.weight(residuals / scales)
            fits = fits + _solved((x.T * weights[:, None]) @ x, (weights * residuals) @ x)
            residuals = rows.response - fits @ x.T
        scales *= BREAKDOWN.value(residuals / scales).sum(axis=1, keepdims=True) / target
    return fits, np.maximum(scales[:, 0], rows.floor)


def _rows_along(raw: Array, directions: Array, piece: Piece) -> list[Array]:
    along = piece.block.times(directions)
    chosen = squared_norms(along) > FLAT
    counts = np.ones(len(along)) if piece.counts is None else piece.counts
    return [np.column_stack([along, piece.residuals(raw), counts])[chosen]]


def _recovered(problem: Problem, point: Point) -> Array | None:
    """A coefficient whose rows are all rejected, as in a small level, goes to their median."""
    assert point.sums is not None
    if np.abs(np.linalg.eigvalsh(point.sums.curvature)).min() > FLAT:
        return None
    weighted = sums(problem, BREAKDOWN, point.coordinates, point.scale, blend=1.0)
    values, vectors = np.linalg.eigh(weighted.curvature)
    if not (lost := vectors[:, values <= FLAT]).size:
        return None
    basis = problem.basis.matrix
    found = np.vstack(problem.sum(partial(_rows_along, basis @ point.coordinates, basis @ lost)))
    if not len(found):
        return None
    x, sizes, turn = np.linalg.svd(found[:, :-2], full_matrices=False)
    x, turn = x[:, sizes**2 > FLAT], (turn.T / np.maximum(sizes, FLAT))[:, sizes**2 > FLAT]
    norms, counts = np.sqrt(squared_norms(x)), found[:, -1]
    rows = Programme(Block(x), None, found[:, -2], counts, norms, FLAT, ROUNDING * counts.sum())
    step = quantile.minimum(rows, 0.5, counts @ x).vertex.coordinates
    return point.coordinates + lost @ turn @ step


def s_estimate(problem: Problem, start: Point, tolerance: float) -> Point:
    """The local minimum of the scale that is below `start`."""
    point = settle(problem, BREAKDOWN, start, breakdown_scale, tolerance)
    if point.sums is not None and (again := _recovered(problem, point)) is not None:
        return settle(problem, BREAKDOWN, Point(again, point.scale), breakdown_scale, tolerance)
    return point


def huber(rows: Problem, start: Array, tolerance: float) -> Point:
    return settle(rows, Huber(), Point(start, first_scale(rows, start)), median_scale, tolerance)


def search(rows: Held, trusted: Array, numeric: Array, start: Array) -> Point:
    """The best of the local minima.

    Draws of rows seldom cover many dummies without a bad row, so some draws settle only the
    `numeric` columns, and leave the rest as a cautious fit has them.
    """
    width = len(start)
    cautious = Held(rows.columns * trusted[:, None] ** 2, rows.response * trusted**2, rows.floor)
    base = huber(cautious, start, 100 * ROUGH).coordinates
    chosen = evenly(rows.nobs, min(rows.nobs, max(_TRIAL_ROWS, 8 * width)))
    trial = Held(rows.columns[chosen], rows.response[chosen], rows.floor)
    count = int(np.clip(_TRIAL_WORK / trial.nobs / width**2, _FEWEST_DRAWS, _DRAWS))
    spans = [np.eye(width)]
    if numeric.shape[1] < width:
        spans.append(np.linalg.qr(np.linalg.lstsq(rows.columns, numeric, rcond=None)[0])[0])
    fits = np.vstack([_through_rows(trial, base, span, count // len(spans)) for span in spans])
    parts = np.array_split(fits, fits.size * trial.nobs // 300_000 + 1)
    fits, scales = map(
        np.concatenate, zip(*(_improved(trial, part) for part in parts if len(part)))
    )
    points = []
    for fit in (base, *fits[(scales / scales.min()).round(7).argsort(kind="stable")[:_FINALISTS]]):
        scale = max(first_scale(rows, fit), 2 * rows.floor)
        scale = breakdown_scale(rows, rows.line(fit[:, None]), scale, 1.0, False)
        points.append(s_estimate(rows, Point(fit, scale), ROUGH))
    best = min(point.scale for point in points)
    return next(point for point in points if point.scale <= best * (1 + 10 * ROUGH**2))
