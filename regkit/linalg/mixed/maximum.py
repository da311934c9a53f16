"""Newton's method over the covariances, with variances of zero and perfect correlations exact.

Each step starts from the eigenvectors of each term's covariance, scaled so that its eigenvalue d
becomes the share d / (d + 1) of the variance of a typical group's own estimate. It shears the
axes, and moves log(d + 1), where balanced data's deviance is convex and d >= 0 is a plain bound.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linalg.mixed.elimination import Elimination
from regkit.linalg.mixed.likelihood import Likelihood
from regkit.runtime import tracked

_MOST_STEPS, _MOST_HALVINGS = 200, 30
# The last step's size, relative to the share that it changes, or to `_SMALL_SHARE` if that is more.
_SETTLED, _SMALL_SHARE = 2e-7, 0.02
# A smaller gain in deviance may be hidden by rounding, and is far inside any confidence interval.
_UNSEEN_GAIN = 1e-6
# Approximate curvature is kept while each step promises under this share of the last one's gain.
_QUICK = 0.05
# Past this ratio of variances, cross-products keep under four digits of the residual variance.
_LARGEST = 1e12
# The gradient's rounding, at least, and for each unit of the largest ratio of variances. Steps for
# differences of it balance that against their own error.
_LEAST_ROUNDING, _ROUNDING = 1e-13, 4e-15
# Curvature below this share of the largest is none.
_FLAT = 1e-9
# With fewer groups than this for each parameter, the likelihood may have several peaks. A
# lower one is nearly always on the boundary, so an inner peak is doubted only if that is cheap.
_FEW_GROUPS, _FEW_AT_BOUNDARY, _CHEAP_TAIL = 5, 100, 200
_SAME_PEAK = 1e-8
_SUFFICIENT = 1e-4  # the share of its promised gain that a step must make


class NoMaximum(Exception):
    """Its arguments: whether the residual variance was vanishing, and the deviance reached."""


class Axes(NamedTuple):
    """A term's covariance by its eigenvectors and falling eigenvalues."""

    vectors: Array
    values: Array


class Point:
    """The likelihood at some covariances, and coordinates around them."""

    def __init__(self, plan: Elimination, reml: bool, axes: Sequence[Axes]) -> None:
        self.axes, self.products = axes, plan.products
        basis, shares = np.zeros((2, self.products.spans[-1].stop))
        for (vectors, values), places in zip(axes, self.products.places):
            basis[places] = vectors * np.sqrt(values + 1)
            shares[places.diagonal()] = values / (values + 1)
        self.likelihood = Likelihood(plan, reml, self.products.squares(basis), shares)

    def chart(self) -> "Chart":
        gradient, count = self.likelihood.gradient, self.products.moves.shape[1]
        jacobian, bend = np.zeros((len(gradient), count)), np.zeros((count, count))
        turns, entries, shares = [], list[tuple[int, int, int]](), []
        for number, ((_, values), places) in enumerate(zip(self.axes, self.products.places)):
            size, rank, turn = len(values), np.count_nonzero(values), np.eye(len(values))
            slope = (gradient[places] + gradient[places.T]) / 2
            if rank < size - 1:  # of the directions with no variance, the most wanted comes first
                turn[rank:, rank:] = np.linalg.eigh(slope[rank:, rank:])[1]
                slope = turn.T @ slope @ turn
            turns.append(turn)
            for j, share in enumerate(values / (values + 1)):
                here = len(entries)
                for i in range(j, size if share else j + 1):
                    pair = turn[:, i, None] * turn[:, j]
                    jacobian[places, len(entries)] = pair if i == j else share * (pair + pair.T)
                    entries.append((number, i, j))
                    shares.append(share)
                own = slice(here, len(entries))
                if share:
                    bend[own, own] = 2 * share * slope[j:, j:]
                    bend[here, own] = bend[own, here] = 2 * slope[j, j:]
                bend[here, here] = slope[j, j]
        count = len(entries)
        return Chart(jacobian[:, :count], bend[:count, :count], np.array(shares), entries, turns)

    def after(self, chart: "Chart", step: Array) -> "Point":
        shears = [np.eye(len(values)) for _, values in self.axes]
        shares, axes = [np.zeros(len(values)) for _, values in self.axes], []
        for (term, i, j), move, share, low in zip(chart.entries, step, chart.shares, chart.lowest):
            if i != j:
                shears[term][i, j] = move
            elif move > low:  # this curve leads balanced data to its maximum in one step
                shares[term][j] = max(share + move / (1 - move), 0.0)
        for (vectors, values), turn, shear, share in zip(self.axes, chart.turns, shears, shares):
            root = vectors * np.sqrt(values + 1) @ turn @ shear * np.sqrt(share)
            vectors, roots, _ = np.linalg.svd(root)
            roots[np.count_nonzero(share) :] = 0.0
            axes.append(Axes(vectors, roots**2))
        return Point(self.likelihood.plan, self.likelihood.reml, axes)


class Chart(NamedTuple):
    jacobian: Array  # of the flattened shares
    bend: Array  # what the coordinates' own curvature adds to the deviance's
    shares: Array  # of the axis that each coordinate belongs to
    entries: list[tuple[int, int, int]]  # term, row and column; an eigenvalue is on the diagonal
    turns: list[Array]

    @property
    def lowest(self) -> Array:
        """The moves that take each eigenvalue to zero."""
        bounded = np.array([i == j for _, i, j in self.entries])
        return np.where(bounded, -self.shares / (1 - self.shares), -np.inf)

    def curvature(self, hessian: Array) -> Array:
        matrix = self.jacobian.T @ hessian @ self.jacobian + self.bend
        return (matrix + matrix.T) / 2


def differences(at: Likelihood, function: Callable[[Likelihood], Array], exact: bool) -> Array:
    """A function's derivatives in the shares, in rows. The steps never leave the valid region."""
    moves, here = at.plan.products.moves.T, function(at)

    def slopes(size: float) -> Array:
        return np.array([function(at.moved(size * move)) - here for move in moves]) / size

    rounding = max(_ROUNDING * max(np.square(basis).max() for basis in at.bases), _LEAST_ROUNDING)
    size = rounding ** (1 / 3 if exact else 1 / 2)
    found = 2 * slopes(size) - slopes(2 * size) if exact else slopes(size)
    return moves.T @ np.linalg.solve(moves @ moves.T, found)


def _newton(gradient: Array, curvature: Array, lowest: Array) -> Array:
    """The step of a convex stand-in for the curvature, holding each bound that it meets."""
    step, free = np.zeros(len(gradient)), (lowest < 0) | (gradient < 0)
    if not free.any():
        return step
    units = np.sqrt(np.abs(curvature.diagonal()[free])) + np.finfo(float).tiny ** 0.25
    values, vectors = np.linalg.eigh(curvature[free][:, free] / units / units[:, None])
    values, vectors = np.maximum(np.abs(values), _FLAT), vectors * units[:, None]
    convex = np.zeros_like(curvature)
    convex[np.outer(free, free)] = (vectors * values @ vectors.T).ravel()
    while free.any():
        move = np.zeros(len(step))
        move[free] = -np.linalg.solve(convex[free][:, free], (gradient + convex @ step)[free])
        if not len(crossing := np.flatnonzero(step + move < lowest)):
            return step + move
        room = (lowest - step)[crossing] / move[crossing]
        step += room.min() * move
        first = crossing[room.argmin()]
        step[first], free[first] = lowest[first], False
    return step


def _descend(point: Point, chart: Chart, step: Array, gain: float) -> Point | None:
    # No variance grows more than twentyfold at once.
    length = 0.95 / max(step[np.isfinite(chart.lowest)].max(), 0.95)
    allowed = _UNSEEN_GAIN if gain < _UNSEEN_GAIN else -_SUFFICIENT * gain
    for _ in range(_MOST_HALVINGS):
        with contextlib.suppress(np.linalg.LinAlgError):
            trial = point.after(chart, length * step)
            if trial.likelihood.deviance <= point.likelihood.deviance + length * allowed:
                return trial
        length /= 2
    return None


def _climb(point: Point) -> Point:
    exact, last = len(point.products.own) == 1, np.inf
    differenced = False
    for _ in tracked(range(_MOST_STEPS), "Fitting", None, "step"):
        at, chart = point.likelihood, point.chart()
        gradient, lowest = at.gradient @ chart.jacobian, chart.lowest
        if not differenced:
            step = _newton(gradient, chart.curvature(at.hessian()), lowest)
            differenced = not exact and -gradient @ step > _QUICK * last
        if differenced:
            hessian = differences(at, lambda near: near.gradient, exact=False)
            step = _newton(gradient, chart.curvature(hessian), lowest)
        gain, largest = float(-gradient @ step), max(values[0] for _, values in point.axes)
        if largest > _LARGEST:
            break
        change = np.abs(step) * np.where(np.isfinite(lowest), 1.0, chart.shares)
        reaching = ((step <= lowest) & (lowest < 0)).any()
        if not reaching and (change <= _SETTLED * np.maximum(chart.shares, _SMALL_SHARE)).all():
            return point
        unseen = gain < _UNSEEN_GAIN and change.max() < _UNSEEN_GAIN**0.5 and not reaching
        if unseen and gain >= last:
            return point  # all that is left is rounding
        if (trial := _descend(point, chart, step, gain)) is not None:
            point, last = trial, gain
        elif unseen:
            return point
        elif exact or differenced:
            break
        else:
            differenced = True
    raise NoMaximum(largest > _LARGEST**0.5, point.likelihood.deviance)


def _start(plan: Elimination) -> list[Axes]:
    products = plan.products
    covariances, variance = products.moment_estimates()
    left = products.nobs - sum(np.count_nonzero(np.einsum("iig->ig", g.root)) for g in plan.first)
    within = max(plan.tail[-1, -1] / left if left > 0 else 1 / products.nobs, 1 / _LARGEST**2)
    variance = min(max(variance, 0.05 * within), within) if products.cells or left < 1 else within
    moments = []
    for places in products.places:
        values, vectors = np.linalg.eigh(covariances[places] / variance)
        moments.append(Axes(vectors[:, ::-1], values[::-1].clip(0.2, _LARGEST)))
    return moments


def _may_have_other_peaks(plan: Elimination, found: Point | None) -> bool:
    products = plan.products
    groups = min(own.shape[2] for own in products.own) / products.moves.shape[1]
    if found is None or not all(values[-1] for _, values in found.axes):
        return groups < _FEW_AT_BOUNDARY
    return groups < _FEW_GROUPS and plan.width <= _CHEAP_TAIL


def maximum(plan: Elimination, reml: bool) -> Point:
    """From the moment estimates; with few groups, also from no variance and from a large one."""
    start, best, failure = _start(plan), None, None
    for value in (None, 0.0, 100.0):
        axes = [a if value is None else Axes(a.vectors, 0 * a.values + value) for a in start]
        try:
            with np.errstate(invalid="ignore", divide="ignore"):
                point = _climb(Point(plan, reml, axes))
            if best is None or point.likelihood.deviance < best.likelihood.deviance - _SAME_PEAK:
                best = point
        except (NoMaximum, np.linalg.LinAlgError) as error:
            if value is None:
                failure = error if isinstance(error, NoMaximum) else NoMaximum(True, -np.inf)
        if value is None and not _may_have_other_peaks(plan, best):
            break
    if failure and (best is None or failure.args[1] < best.likelihood.deviance - _UNSEEN_GAIN):
        raise failure
    assert best is not None
    return best
