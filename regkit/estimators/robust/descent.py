"""Newton's method for the coefficients and the scale together.

It does not go through `newton.descend`, whose loss stays the same from step to step: here each
pass also gives the coefficients' derivative in the scale, so that the two converge at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.estimators.bread import FLAT, Basis
from regkit.estimators.robust.losses import BREAKDOWN, NORMAL_MEDIAN, Loss
from regkit.estimators.robust.passes import Piece, Problem
from regkit.runtime import progress
from regkit.sample.medians import Derived

MOST_STEPS = 500
# A step that moves residuals and scale by less than this share of the scale is the last.
CONVERGED = 1e-10
# How much of the reweighting's curvature to mix into Newton's, until the loss falls. All of it is
# sure to work.
_BLENDS = (0.0, 1e-3, 0.03, 0.3, 1.0)
# A step smaller than this changes the loss by less than its rounding.
_UNSEEN = 1e-6
# Joint steps that have not converged by now may be going round in a circle.
_JOINT_STEPS = 25


@dataclass(frozen=True)
class Sums:
    curvature: Array
    gradients: Array  # the estimating equations, and their derivative in the scale
    moments: Array  # of the loss, its slope squared, its curvature, and that squared

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


def _sums(loss: Loss, basis: Basis, raw: Array, scale: float, blend: float, piece: Piece) -> Sums:
    u = piece.residuals(raw) / scale
    slope, bend, value = loss.slope(u), loss.curvature(u), loss.value(u)
    pulls = np.array([slope, slope - u * bend])
    weights = (1 - blend) * bend + blend * loss.weight(u) if blend else bend
    counted = bend
    if (counts := piece.counts) is not None:
        pulls, weights, counted, value = (a * counts for a in (pulls, weights, bend, value))
    moments = np.array([value.sum(), pulls[0] @ slope, counted.sum(), counted @ bend])
    gradients = basis.matrix.T @ piece.block.cross(pulls.T) * [scale, 1.0]
    return Sums(basis.square(piece.block, weights), gradients, moments)


def sums(problem: Problem, loss: Loss, at: Array, scale: float, blend: float = 0.0) -> Sums:
    basis = problem.basis
    return problem.sum(partial(_sums, loss, basis, basis.matrix @ at, scale, blend))


def _total(values: Array, counts: Array | None) -> Array:
    return values.sum(axis=-1) if counts is None else values @ counts


def _loss_at(loss: Loss, scale: float, line: Array, counts: Array | None) -> Array:
    return _total(loss.value(line[:, 0] / scale), counts)


def _sizes(change: float, line: Array) -> Array:
    return np.abs(line[:, 0] - change * line[:, 1] if change else line[:, 0])


def median_scale(problem: Problem, line: Derived, scale: float, move: float, joint: bool) -> float:
    """The scale that the median residual implies; if `joint`, as the coefficients follow it."""

    def implied(at: float, within: float) -> float:
        near = at * NORMAL_MEDIAN
        return line.median(partial(_sizes, at - scale), near, within) / NORMAL_MEDIAN

    last, gap = scale, implied(scale, 10 * move + CONVERGED) - scale
    at = scale + gap
    # The coefficients follow a straight line only so far.
    limit = max(at, 2 * scale) if gap > 0 else min(at, scale / 100)
    short, past, rising = scale, None, gap > 0
    # The next step will upset the scale by about the square of this one.
    enough = max(CONVERGED / 10, min(move + abs(gap) / scale, 0.1) ** 2 / 3) * scale
    for _ in range(8 * joint):
        if abs(gap) <= enough or at == last or not at:
            break
        before, gap = gap, implied(at, 10 * abs(at - last) / at) - at
        rate = min(max((before - gap) / (at - last), 0.01), 10.0)
        short, past = (at, past) if (gap > 0) == rising else (short, at)
        last, at = at, at + gap / rate
        if past is None:
            at = min(at, limit) if rising else max(at, limit)
        elif (at - short) * (at - past) > 0:
            at = (short + past) / 2
    return at


def _breakdown_sums(scale: float, line: Array, counts: Array | None) -> Array:
    u = line[:, 0] / scale
    return np.array([_total(BREAKDOWN.value(u), counts), _total(BREAKDOWN.slope(u) * u, counts)])


def breakdown_scale(problem: Problem, line: Derived, scale: float, move: float, _: bool) -> float:
    """The scale at which the bounded loss is half its maximum, for each degree of freedom."""
    target = (problem.nobs - problem.basis.matrix.shape[1]) * BREAKDOWN.most / 2
    target *= 1 + CONVERGED / 10  # where a range of scales meets it exactly, take the least
    low, high, reach = 0.0, math.inf, 1.0
    for _step in range(MOST_STEPS):
        value, slope = line.sum(partial(_breakdown_sums, scale))
        low, high = (scale, high) if value > target else (low, scale)
        step = (value - target) / max(slope, abs(value - target) / reach, np.finfo(float).tiny)
        scale, reach = scale * math.exp(step), min(2 * reach, 10.0)
        if step**2 <= CONVERGED / 100 or high <= problem.floor:
            break
        if not low < scale < high:
            scale = math.sqrt(low * high)
    return scale


Rescale = Callable[[Problem, Derived, float, float, bool], float]


class Point(NamedTuple):
    coordinates: Array
    scale: float  # zero if over half the rows are fitted exactly
    sums: Sums | None = None  # there, once it has converged


def _newton(found: Sums, strict: bool) -> Array | None:
    """The step and its derivative in the scale. If `strict`, None where the loss is not convex,
    or is straight in a direction where it still falls."""
    values, vectors = np.linalg.eigh(found.curvature)
    curved, along = values > FLAT * values.max(initial=1e-3), vectors.T @ found.gradients
    if strict and not curved.all():
        size = np.abs(found.gradients[:, 1]).max() + 1
        if values[0] < -FLAT or np.abs(along[~curved, 1]).max() > FLAT**0.5 * size:
            return None
    return vectors[:, curved] / values[curved] @ along[curved]


def settle(
    problem: Problem,
    loss: Loss,
    start: Point,
    rescale: Rescale | None,
    tolerance: float = CONVERGED,
) -> Point:
    """From `start` to the solution, under a rule for the scale or with that held."""
    (at, scale, _), unsettled, first = start, math.inf if rescale else 0.0, 0
    with progress("Fitting", None, "step") as advance:
        for count in range(MOST_STEPS):
            if scale <= problem.floor:
                return Point(at, 0.0)
            enough = tolerance + problem.floor / scale / 10
            for level in range(first, len(_BLENDS)):
                blend = _BLENDS[level]
                found = sums(problem, loss, at, scale, blend)
                if (steps := _newton(found, strict=blend < 1)) is None:
                    continue
                move = float(np.linalg.norm(steps[:, 0])) / scale / math.sqrt(problem.nobs)
                if max(move, unsettled) <= enough:
                    found = sums(problem, loss, at, scale) if blend else found
                    return Point(at + steps[:, 0], scale, found)
                joint = rescale is median_scale and not blend
                joint &= count < _JOINT_STEPS or count % 8 == 0
                line = problem.line(np.column_stack([at + steps[:, 0], steps[:, 1]][: 1 + joint]))
                if move < _UNSEEN + enough or blend == 1:
                    break
                if line.sum(partial(_loss_at, loss, scale)) <= found.moments[0] * (1 + 1e-14):
                    break
            assert steps is not None
            at, first = at + steps[:, 0], max(level - 2, 0)
            if rescale:
                before, scale = scale, rescale(problem, line, scale, move, joint)
                at = at + steps[:, 1] * (scale - before) * joint
                unsettled = abs(scale - before) / before
                if joint or rescale is breakdown_scale:  # these leave only a second-order error
                    unsettled = min(unsettled + move, 1.0) ** 2
            advance(1)
    return Point(at, scale)


def first_scale(problem: Problem, at: Array) -> float:
    return problem.line(at[:, None]).median(partial(_sizes, 0.0), 1.0, 1e30) / NORMAL_MEDIAN
