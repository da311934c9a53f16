"""Rows that some combination of the columns predicts perfectly, so that its estimate diverges.

Newton's method shows which rows may be such. If the others identify every coefficient, none is.
Otherwise the question is one about the suspects' parts outside the others' span, which
`linalg.cones` answers exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.estimators.glm.families import Family
from regkit.estimators.glm.problem import Problem
from regkit.estimators.newton import Loss, Step
from regkit.linalg import cones
from regkit.linalg.factor import Triangle, squared_norms
from regkit.links import Link
from regkit.records import Record
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import Solution, solve

# A step moves a separated row's index by about 1, and by 1/40 at least under the probit.
STILL = 0.01
# A row with this share of the mean curvature may be lost in the rounding of the step.
_NEGLIGIBLE = 1e-8
# What is left of a sum that cancels, or of a column that takes no part, relative to its size.
_CANCELS, _INVOLVED = 1e-9, 1e-7
# An index at which every link's mean is at its limit, to the last digit.
_FAR = 1000.0
_MOST_RIVALS = 10


@dataclass(frozen=True)
class Suspects:
    """The rows at an edge of the family that the step takes further out, or that have no weight."""

    family: Family
    link: Link
    loss: Loss
    at: Predictor
    after: Predictor
    negligible: float
    known: Callable[[Batch], Array] | None

    @classmethod
    def at_step(cls, problem: Problem, step: Step) -> "Suspects":
        return cls(
            problem.family, problem.link, problem.newton().loss, step.at,
            step.at.moved(step.solution.predictor),
            _NEGLIGIBLE * step.weight / problem.sample.count, problem.ignored,
        )  # fmt: skip

    def faint(self, batch: Batch) -> Array:
        with np.errstate(all="ignore"):
            curvature = self.loss(batch.response, batch.index(self.at))[2]
        return curvature * (1 if batch.weights is None else batch.weights) < self.negligible

    def sides(self, batch: Batch) -> Array:
        """The way that each suspect's index would go, and 0 for the other rows."""
        sides = self.family.sides(self.link, batch.response)
        outward = sides * (batch.index(self.after) - batch.index(self.at)) > STILL
        return sides * (outward | self.faint(batch) | (self.known(batch) if self.known else False))

    def __call__(self, batch: Batch) -> Array:
        return self.sides(batch) != 0


def _unweighted(without: Callable[[Batch], Array] | None, batch: Batch) -> Working:
    count = len(batch.columns)
    weights = np.ones(count) if without is None else 1.0 - without(batch)
    return Working(np.cos(np.arange(count)), weights)  # any response that no model fits


def unweighted(sample: Sample, without: Callable[[Batch], Array] | None = None) -> Solution:
    """For the span of the columns, in all rows or all but some."""
    return solve(sample.working(partial(_unweighted, without)))


def _lightened(marked: Callable[[Batch], Array], batch: Batch) -> Working:
    response, weights, _ = _unweighted(marked, batch)
    return Working(response, weights + _CANCELS**2)


def rests_on(sample: Sample, marked: Callable[[Batch], Array]) -> bool:
    """Whether some coefficient or absorbed effect is identified by the marked rows alone."""
    whole, rest = unweighted(sample).triangle, solve(sample.working(partial(_lightened, marked)))
    if rest.triangle.rank < whole.rank:
        return True
    shares = np.abs(whole.inverse.diagonal() / rest.triangle.inverse.diagonal())
    absorption = rest.sample.absorption
    totals = [part.min() for part in absorption.totals] if absorption else []
    return min([shares.min(initial=1), *totals]) < _INVOLVED


def null_basis(triangle: Triangle, aliased: Array) -> Array:
    """For each of some aliased columns, the combination with the kept ones that is zero."""
    basis, norms = np.zeros((len(triangle.params), len(aliased))), _norms(triangle)
    parts = triangle.dependence(aliased)
    least = np.maximum(_CANCELS * norms, triangle.columns.noise[:-1])[aliased]
    basis[triangle.kept] = -parts * (np.abs(parts) * norms[triangle.kept, None] > least)
    basis[aliased, np.arange(len(aliased))] = 1.0
    return basis


def _norms(triangle: Triangle) -> Array:
    return np.sqrt(squared_norms(triangle.matrix.T))[:-1]


def _outside(basis: Array, floor: Array, batch: Batch) -> Array:
    """Each row's coordinates along a null basis, with zero for what is only rounding."""
    raw = batch.rows.design.coding.to_raw(basis)
    parts, sizes = batch.columns.times(raw), batch.columns.absolute().times(np.abs(raw))
    return np.where(np.abs(parts) > _CANCELS * sizes + floor, parts, 0.0)


def _gathered(suspects: Suspects, basis: Array, floor: Array, batch: Batch) -> list[Array]:
    parts = _outside(basis, floor, batch) * suspects.sides(batch)[:, None]
    return [np.unique(parts[parts.any(axis=1)], axis=0)]


@dataclass(frozen=True, eq=False)
class Limit(Record):
    """Where the estimates diverge to. It marks the separated rows of a batch."""

    basis: Array  # of the directions in which the other rows say nothing
    floor: Array  # the rounding of a row's coordinates along them
    edges: Array  # of the cone of separated rows, each with the sign of its limit
    direction: Array  # in that basis; it moves each separated row by at least 1
    undefined: Array  # the coefficients that have no finite estimate
    rank: int  # of the columns in all rows
    count: int = 0  # of the separated rows

    def __call__(self, batch: Batch) -> Array:
        raw = batch.rows.design.coding.to_raw(self.basis @ self.direction)
        return np.abs(batch.columns.times(raw)) > 0.5

    def far(self, finite: Array, direction: Array | None = None) -> Predictor:
        """Estimates so far along that averages of the means are at their limits."""
        direction = self.direction if direction is None else direction
        return Predictor(finite + _FAR * self.basis @ direction)

    def rivals(self, finite: Array) -> list[Predictor]:
        """The same, near the bounds of the directions that separate as well."""
        moves = np.eye(len(self.direction))[self.edges.any(axis=0)]
        if len(moves) < 2:
            return []
        if len(moves) > _MOST_RIVALS:
            moves = np.random.default_rng(0).normal(size=(_MOST_RIVALS, len(moves))) @ moves
        heights, found = self.edges @ self.direction, []
        for move in (*moves, *-moves):
            share = max((-(self.edges @ move) / heights).max(), 0.01 / heights.max())
            found.append(self.far(finite, 100 * self.direction + 99 * move / share))
        return found

    def signs(self, rows: Rows) -> tuple[Array, Array]:
        """Which rows lie outside the span of those that give estimates; and for each of them
        infinity if all diverging estimates agree on its sign, or else NaN."""
        parts = rows.each(
            lambda *item: _outside(self.basis, self.floor, Batch(rows, *item)),
            len(self.floor),
            plain=True,
        )
        outside = np.count_nonzero(parts, axis=1) > 0
        signs = np.where(parts[outside] @ self.direction < 0, -1.0, 1.0)
        decided = cones.in_cone(self.edges, parts[outside] * signs[:, None], _INVOLVED)
        return outside, np.where(decided, signs * np.inf, np.nan)


def _wrong_side(suspects: Suspects, batch: Batch) -> int:
    sides = suspects.family.sides(suspects.link, batch.response)
    index = batch.index(suspects.at) - batch.offset
    return int(np.count_nonzero(~(sides * index > STILL)))


def is_complete(sample: Sample, suspects: Suspects) -> bool:
    """Whether the estimates already put every row on its own side."""
    return not sample.sum(partial(_wrong_side, suspects))


def find_limit(sample: Sample, suspects: Suspects) -> Limit | None:
    rest = unweighted(sample, suspects).triangle
    if not len(rest.aliased) or (whole := unweighted(sample).triangle).rank == rest.rank:
        return None
    free = ~np.isin(rest.aliased, whole.aliased)
    basis = np.column_stack(
        [null_basis(rest, rest.aliased[free]), null_basis(whole, whole.aliased)]
    )
    # Each direction gets a mean square of 1 over the rows, so that no column's units matter.
    sizes = np.sqrt(squared_norms((whole.matrix[:, :-1] @ basis).T) / sample.count)
    count = np.count_nonzero(free)
    basis[:, :count] /= sizes[:count]
    floor = 100 * whole.columns.noise[:-1] @ np.abs(basis) / sample.count**0.5
    parts = np.concatenate(sample.sum(partial(_gathered, suspects, basis, floor)))
    parts[:, count:] = 0.0
    parts = parts[parts.any(axis=1)]
    found, direction = cones.separating(parts)
    if not found.any():
        return None
    direction /= (parts[found] @ direction).min()
    limit = Limit(basis, floor, parts[:0], direction, np.zeros(0, np.intp), whole.rank)
    if not found.all():  # the suspects that stay identify some of those directions
        return find_limit(sample, replace(suspects, after=suspects.at, negligible=0.0, known=limit))
    return replace(
        limit,
        edges=cones.edges_of(parts, direction, _INVOLVED),
        undefined=involved(basis[:, :count], whole),
        count=sample.sum(partial(_marked, limit)),
    )


def _marked(limit: Limit, batch: Batch) -> int:
    return int(np.count_nonzero(limit(batch)))


def involved(moves: Array, whole: Triangle) -> Array:
    """The coefficients of the data's own columns that change along some directions."""
    parts, shift = np.abs(moves) * _norms(whole)[:, None], whole.columns.shift[:-1]
    found = (parts > _INVOLVED * parts.max(axis=0, initial=0)).any(axis=1)
    if whole.columns.intercept:
        size = np.abs(moves[0]) + np.abs(shift) @ np.abs(moves)
        found[0] = (np.abs(moves[0] - shift @ moves) > _CANCELS * size).any()
    return np.flatnonzero(found)
