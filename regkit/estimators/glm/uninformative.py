"""With absorbed effects: the rows that are fitted perfectly, and say nothing of the slopes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.table import Table
from regkit.estimators.glm.problem import Problem
from regkit.estimators.glm.separation import STILL, Suspects
from regkit.linalg.block import Block
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import solve

NO_INFORMATION, SEPARATED = "without information", "separated"
# A suspect's weight beside the others', and how far that lets a projection stray from zero.
_LIGHT, _STRAY = 1e-10, 1e-6
_MOST_PROJECTIONS = 200


def _level_counts(sides_of: Callable[[Array], Array], rows: Rows) -> list[Array]:
    """For each factor: its keys, their numbers of rows, and their sums of sides."""
    sides = sides_of(rows.response)
    return [
        np.array([keys, *(np.bincount(codes, w, len(keys)).astype(np.intp) for w in (None, sides))])
        for keys, codes in zip(*rows.absorbed_levels)
    ]


def _added(a: list[Array], b: list[Array]) -> list[Array]:
    return [np.vstack([x[0], x[1:] + y[1:]]) for x, y in zip(a, b)]


def _outside(read: Callable[[Table], Rows], levels: list[Array], table: Table) -> Array:
    rows = read(table)
    terms = rows.design.formula.absorbed
    out = [np.isin(rows.level_keys(term), own[0]) for term, own in zip(terms, levels)]
    return spread_out(~np.logical_or.reduce(out), rows.positions, len(table))


def without_one_sided_levels(problem: Problem) -> tuple[Sample | None, list[Array]]:
    """The rows outside levels whose effects diverge, or None if no row is; and for each factor
    the keys and sides of the levels that are one-sided from the start."""
    sample, first = problem.sample, list[Array]()
    count = partial(_level_counts, partial(problem.family.sides, problem.link))
    while problem.family.edges:
        every = [
            np.array([keys, np.sign(sides) * (np.abs(sides) == rows)])
            for keys, rows, sides in sample.reduce(count, _added)
        ]
        levels = [own[:, own[1] != 0] for own in every]
        first = first or levels
        if not any(own.size for own in levels):
            break
        if any(own[1].all() for own in every):
            return None, first
        read = partial(Rows.of_design, sample.reader, design=sample.design, shift=sample.shift)
        keep = partial(_outside, read, levels)
        sample = sample.where(keep, sample.reader.needs, NO_INFORMATION, relearn=False)
        if len(problem.family.edges) == 1 or len(levels) == 1:  # no other level has changed
            break
    return sample, first


@dataclass(frozen=True)
class _Rectified:
    """The part of a direction that takes the suspects outward, as a response that must be fitted
    with the other rows held at zero."""

    suspects: Suspects
    direction: Predictor | None

    def moves(self, batch: Batch) -> tuple[Array, Array]:
        sides = self.suspects.sides(batch)
        return sides, sides if self.direction is None else batch.index(
            self.direction
        ) - batch.offset

    def __call__(self, batch: Batch) -> Working:
        sides, moves = self.moves(batch)
        return Working(sides * np.maximum(sides * moves, 0), np.where(sides == 0, 1.0, _LIGHT))

    def outward(self, rows: Rows, where: slice, block: Block) -> Array:
        return np.multiply(*self.moves(Batch(rows, where, block)))

    def extremes(self, batch: Batch) -> list[tuple[float, float]]:
        """The furthest move outward, and the furthest that a separating direction cannot have."""
        sides, moves = self.moves(batch)
        return [((sides * moves).max(), np.where(sides, -sides * moves, np.abs(moves)).max())]


def _moving(suspects: Suspects, batch: Batch) -> int:
    moves = batch.index(suspects.after) - batch.index(suspects.at)
    return int(
        np.count_nonzero(suspects.family.sides(suspects.link, batch.response) * moves > STILL)
    )


def separated_rows(sample: Sample, suspects: Suspects) -> Array | None:
    """By the iterated rectifier of Correia, Guimarães and Zylkin, among the suspects alone."""
    if not sample.sum(partial(_moving, suspects)):
        return None
    target = _Rectified(suspects, None)
    for _ in range(_MOST_PROJECTIONS):
        target = _Rectified(suspects, solve(sample.working(target)).predictor)
        outward, astray = np.max(sample.sum(target.extremes), axis=0)
        if outward < 0.5:  # with any separation, some row stays at 1 or more
            return None
        if astray < _STRAY:
            rows = sample.in_memory("Separation among absorbed effects")
            return rows.each(partial(target.outward, rows), plain=True) > STILL
    return None
