"""Robust regression on a sample, and its classical errors as MASS's summary gives them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.bread import FLAT, Basis, OwnBread
from regkit.estimators.least_squares import refuse_absorbed
from regkit.estimators.robust import start
from regkit.estimators.robust.descent import CONVERGED, Point, median_scale, settle, sums
from regkit.estimators.robust.jackknife import jackknife_meat
from regkit.estimators.robust.losses import Bisquare, Huber, Loss
from regkit.estimators.robust.passes import Held, Piece, Streamed, Subsample, subsample
from regkit.fit import Covariance, Fit, SpannedFit
from regkit.linalg.block import Block
from regkit.linalg.factor import RAW_SUFFICES, ROUNDING, Triangle, squared_norms
from regkit.sample.medians import median
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.reduction import totals
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import collinearity, solve

# The rows from which a start is found.
_SUBSAMPLE, _ROWS_PER_COLUMN, _SUBSAMPLE_CELLS = 10_000, 40, 10_000_000
# A scale below this share of the response's typical size is what solving leaves of zero.
_ZERO = 1e-12
# A row this near to no residual and to leverage 1 is fitted by a coefficient of its own.
_ALONE = 1e-6


def robustness(loss: Loss, scale: float, floor: float, residuals: Array) -> Array:
    """The final weights. With no scale, a row counts if it is fitted exactly."""
    return loss.weight(residuals / scale) if scale else (np.abs(residuals) <= floor).astype(float)


@dataclass(frozen=True, eq=False)
class RobustSampling(OwnBread):
    curvature: Array | None = None  # of the loss, in the root's orthonormal basis

    def scores(self, fit: Fit, where: slice, block: Block) -> tuple[Block, Array]:
        assert isinstance(fit, RobustFit)
        rows = fit.rows
        if isinstance(fit.loss, Bisquare):  # the sample carries the final weights
            return super().scores(fit, where, block)
        batch = Batch(rows, where, rows.block(rows.at(where), rows.shift))
        residuals, counts = _residuals(fit.predictor, batch), batch.frequencies
        slopes = residuals.clip(-fit.loss.k * fit.scale, fit.loss.k * fit.scale)
        return block, slopes if counts is None else slopes * np.sqrt(counts)

    def bread(self, fit: Fit) -> tuple[Array, str]:
        assert self.curvature is not None
        return self.curvature, (
            "Some coefficients rest only on rows that the loss treats as outliers, so their "
            "robust errors are NaN. Merge small levels."
        )


@dataclass(frozen=True, eq=False)
class BisquareSampling(RobustSampling):
    own = ("jackknife",)

    def own_covariance(self, fit: Fit, kind: str) -> Covariance:
        return self.sandwich(fit, jackknife_meat(fit))


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustFit(SpannedFit):
    loss: Huber | Bisquare
    scale: float
    floor: float  # the rounding in a residual

    @property
    def kind(self) -> object:
        return self.method, self.loss

    def robust_weights(self) -> Array:
        rows = self.rows
        residuals = rows.each(lambda *at: _residuals(self.predictor, Batch(rows, *at)), plain=True)
        return robustness(self.loss, self.scale, self.floor, residuals)


def _residuals(predictor: Predictor, batch: Batch) -> Array:
    """Each times the root of its precision."""
    raw = batch.rows.design.coding.to_raw(predictor.shifted)
    return Piece.of(predictor.origin, batch).residuals(raw)


def _reweighted(loss: Loss, scale: float, predictor: Predictor, batch: Batch) -> Working:
    residuals = batch.response - batch.index(predictor)
    precisions = batch.rows.precisions_at(batch.rows.at(batch.where))
    weights = loss.weight(residuals * (1 if precisions is None else np.sqrt(precisions)) / scale)
    response = batch.response - batch.offset - predictor.origin
    return Working(
        response * (weights > 0), weights * (1 if batch.weights is None else batch.weights)
    )


def _whitening(columns: Array, trusted: Array, share: float) -> Array:
    """To a basis in which the trusted rows are orthonormal, since bad leverage points leave the
    others almost collinear in that of least squares."""
    sizes, turn = np.linalg.svd(np.linalg.qr(columns, "r"))[1:]
    absent = turn[sizes < FLAT * sizes[0]]
    stacked = np.vstack([columns * trusted[:, None] / math.sqrt(share), absent])
    root = np.asarray(np.linalg.qr(stacked, "r"))
    return np.linalg.inv(root * np.sign(root.diagonal())[:, None])


def _drawn(sample: Sample, triangle: Triangle, loss: Loss) -> Subsample:
    design, rank, mix = sample.design, triangle.rank, None
    size = min(max(_SUBSAMPLE, _ROWS_PER_COLUMN * rank), _SUBSAMPLE_CELLS // design.layout.width)
    if isinstance(loss, Bisquare):
        mix = design.coding.to_raw(triangle.basis @ np.sin(np.arange(1.0, rank + 1)))
        mix[design.layout.response] = 1 / (np.linalg.norm(triangle.y) or 1.0)
    return subsample(sample, size, mix)


def _middle(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _ties(sample: Sample, some: Array) -> list[str]:
    """The warning for a response that is mostly one value, given `some` of its values."""
    value = _middle(some)

    def equal(batch: Batch) -> float:
        same, counts = batch.response - batch.offset == value, batch.frequencies
        return same.sum() if counts is None else counts @ same

    if np.mean(some == value) < 0.3 or not (share := sample.sum(equal) / sample.nobs) > 0.5:
        return []
    return [
        f"{sample.design.response} is {value:g} in {share:.0%} of the rows, so its own robust "
        "scale is zero, and the fit's scale reflects only the distance from that value. Use OLS "
        "with robust errors, or a model for such a response."
    ]


class _Solution(NamedTuple):
    problem: Streamed
    point: Point
    turn: Array  # from its coordinates to those of least squares


def _problems(sample: Sample, triangle: Triangle, drawn: Subsample) -> tuple[Streamed, Held, Array]:
    """All the rows, the subsample, and the coordinates of least squares."""
    basis, (raw, response, roots) = Basis.of(sample.design.coding.to_raw, triangle), drawn
    origin = _middle(response) * triangle.columns.intercept
    gaps = np.abs(response - origin) * roots
    floor = _ZERO * median(gaps[gaps > 0], None) if gaps.any() else 0.0
    floor *= max(1.0, 1e-2 * math.sqrt(triangle.inflation.max(initial=1)))
    floor = floor + ROUNDING * abs(origin) * median(roots, None) or limits.SMALLEST
    held = Held((basis.matrix.T @ raw.T * roots).T, (response - origin) * roots, floor)
    at = triangle.coordinates.copy()
    if triangle.columns.intercept:
        at[0] += (triangle.columns.shift[-1] - origin) * triangle.matrix[0, 0]
    return Streamed(sample, origin, basis, floor), held, at


def _huber(sample: Sample, triangle: Triangle, drawn: Subsample) -> _Solution:
    (problem, held, at), turn = _problems(sample, triangle, drawn), np.eye(triangle.rank)
    if _ROWS_PER_COLUMN * triangle.rank <= held.nobs < sample.nobs / 2:
        near = start.huber(held, at, 10 * start.ROUGH)
        if near.sums is not None and not _is_flat(near.sums.curvature):
            point = settle(problem, Huber(), near, median_scale)
            if point.sums is None or not _is_flat(point.sums.curvature):
                return _Solution(problem, point, turn)
    # Where minima tie, the one below least squares does not depend on the order of the rows.
    return _Solution(problem, start.huber(problem, at, CONVERGED), turn)


def _bisquare(sample: Sample, triangle: Triangle, drawn: Subsample) -> _Solution:
    problem, held, at = _problems(sample, triangle, drawn)
    numeric = drawn.columns[:, : sample.design.layout.response]
    trusted, basis = start.trust(numeric), problem.basis
    turn = _whitening(held.columns, trusted, held.nobs / sample.nobs)
    inflation = np.linalg.cond(turn) ** 2 * triangle.inflation.max()
    problem = replace(problem, basis=Basis(basis.matrix @ turn, inflation < RAW_SUFFICES))
    held = replace(held, columns=(turn.T @ held.columns.T).T)
    best = start.search(held, trusted, numeric * drawn.roots[:, None], np.linalg.solve(turn, at))
    # Bad leverage points move the columns' means, so a fitted value is a sum of large terms.
    terms = np.abs(drawn.columns) @ np.abs(problem.basis.matrix @ best.coordinates) * drawn.roots
    problem = replace(problem, floor=problem.floor + ROUNDING * median(terms, None))
    point = Point(best.coordinates, max(best.scale, 2 * problem.floor))
    point = start.s_estimate(problem, point, CONVERGED)
    if point.sums is not None:
        point = settle(problem, Bisquare(), point, None)
    return _Solution(problem, point, turn)


def _is_flat(curvature: Array) -> bool:
    values = np.linalg.eigvalsh(curvature)
    return bool(values[0] <= FLAT * values[-1])


def _survivors(raw: Array, scale: float, plain: Array, reweighted: Array, piece: Piece) -> int:
    """How many rows decide a coefficient alone because all their fellows were rejected."""
    exact = piece.block[np.flatnonzero(np.abs(piece.residuals(raw)) < _ALONE * scale)]
    before, after = (squared_norms(exact.times(b)) > 1 - _ALONE for b in (plain, reweighted))
    return int(np.count_nonzero(after & ~before))


def _dispersion(moments: Array, scale: float, nobs: int, rank: int) -> float:
    """Huber's variance for the average curvature, with his correction for small samples."""
    _, squares, bend, bend_squares = moments
    mean, variance = bend / nobs, (bend_squares - bend**2 / nobs) / (nobs - 1)
    return scale**2 * squares / (nobs - rank) * ((1 + rank * variance / nobs / mean**2) / mean) ** 2


def _check_size(sample: Sample, rank: int, loss: Loss) -> None:
    if not 0 < rank < sample.nobs:
        raise RegkitError(
            f"RLM needs at least one coefficient and more rows than coefficients; there are "
            f"{sample.nobs:,} rows and {rank:,} coefficients. Change the formula."
        )
    if isinstance(loss, Bisquare) and rank > limits.BISQUARE_COLUMNS:
        raise RegkitError(
            f"The bisquare's search for a start takes up to {limits.BISQUARE_COLUMNS:,} columns, "
            f"not {rank:,}. Use loss='huber', or fewer columns."
        )


def robust_regression(sample: Sample, loss: Loss) -> RobustFit:
    refuse_absorbed(sample, "RLM")
    root, design = solve(sample).triangle, sample.design
    rank, constant = root.rank, root.columns.intercept or totals(sample, root)[2]
    _check_size(sample, rank, loss)
    drawn = _drawn(sample, root, loss)
    solver = _huber if isinstance(loss, Huber) else _bisquare
    problem, (coordinates, scale, found), turn = solver(sample, root, drawn)
    ties = _ties(sample, drawn.response)
    if scale and found is None:
        raise RegkitError(
            "RLM did not converge, as can happen when about half the rows are fitted exactly or "
            "there are few rows for each coefficient. Use QuantReg, or fewer terms."
        )
    predictor = Predictor(root.basis @ turn @ coordinates, problem.origin)
    params = predictor.unshifted(root.columns.shift[:-1], root.columns.intercept)
    warnings, dispersion, curvature = [], math.nan, None
    if found is None:
        reach = np.sqrt(squared_norms(root.loadings) * sample.nobs)
        params[np.abs(params) < 100 * problem.floor * reach] = 0.0
        warnings.append(
            f"The robust scale is zero: the fit passes exactly through at least half the rows, as "
            f"when most values of {design.response} are equal. It ignores the others, and standard "
            "errors and tests are NaN. Use OLS with robust errors, or a model for such a response."
        )
    else:
        dispersion, curvature = (
            _dispersion(found.moments, scale, sample.nobs, rank),
            found.curvature,
        )
        tied = False
        if isinstance(loss, Bisquare):
            # Rows that it rejects must not count as information, least of all those far out.
            sample, weight = (
                sample.working(partial(_reweighted, loss, scale, predictor)),
                root.weight,
            )
            plain, root = design.coding.to_raw(root.basis), solve(sample).triangle
            dispersion *= root.weight / weight
            problem = replace(problem, basis=Basis.of(design.coding.to_raw, root))
            coordinates = root.matrix[: root.rank, :-1] @ predictor.shifted
            curvature = sums(problem, loss, coordinates, scale).curvature
            raw = problem.basis.matrix @ coordinates
            tied = bool(problem.sum(partial(_survivors, raw, scale, plain, problem.basis.matrix)))
        if tied or _is_flat(curvature):
            warnings.append(
                "The solution is not unique: some coefficients rest on rows that contradict each "
                "other, as the two rows of a small level can. Merge small levels."
            )
        warnings += ties
    params[root.aliased] = np.nan
    sampling = (RobustSampling if isinstance(loss, Huber) else BisquareSampling)(
        root.centred_on(predictor.shifted, params), dispersion, np.append(-predictor.shifted, 1.0),
        curvature=curvature,
    )  # fmt: skip
    name = "Huber" if isinstance(loss, Huber) else "bisquare"
    rule = "the median absolute residual" if isinstance(loss, Huber) else "an S-estimate (MM)"
    return RobustFit(
        sample, predictor, params, rank, measures={"scale": scale}, sampling=sampling,
        method="RLM", details=(("Loss", f"{name}, k = {loss.k}; scale from {rule}"),),
        warnings=(*collinearity(design.names, root, False), *warnings),
        loss=loss, scale=scale, floor=100 * problem.floor, has_constant=constant,
    )  # fmt: skip
