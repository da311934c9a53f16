"""The likelihood of classes, in the coordinates of orthonormal columns, and its maximum."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import cho_solve

from regkit.arrays import Array
from regkit.estimators.classes.links import ClassLink
from regkit.estimators.step_control import settle
from regkit.linalg.block import BATCH, Block
from regkit.linalg.factor import Triangle
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

T = TypeVar("T")

# Sums of raw columns lose as many digits as their inflation has. Past this, rows are rotated.
_MOST_INFLATION = 1e3
# Added to the information, relative to its size, so that a flat direction still has a step.
_DAMPING = 1e-12
# A loss this far below one row's weight shows that every row is predicted perfectly.
_PERFECT = 1e-9
_CELLS = 300_000  # in a block's working columns, which should stay in the cache


class Piece(NamedTuple):
    """Some rows, at some point."""

    block: Block
    codes: Array
    indexes: Array
    weights: Array


@dataclass(frozen=True)
class _Pass:
    """A function of pieces, summed over the rows of one part of a sample."""

    function: Callable[[Piece], Any]
    rotation: Array | None
    coefficients: Array
    size: int

    def __call__(self, rows: Rows) -> Any:
        def of_block(where: slice, block: Block) -> Any:
            batch = Batch(rows, where, block)
            block = block if self.rotation is None else Block(block.times(self.rotation))
            index = (block.times(self.coefficients).T + batch.offset).T
            weights = np.ones(len(block)) if (given := batch.weights) is None else given
            with np.errstate(all="ignore"):
                return self.function(Piece(block, batch.response.astype(np.intp), index, weights))

        return rows.total(of_block, self.size, plain=True)


def _sums(link: ClassLink, piece: Piece) -> Array:
    loss, score, information = link.sums(*piece)
    return np.concatenate([[loss], score, information.ravel()])


class Point(NamedTuple):
    at: Array
    loss: float
    information: Array
    step: Array
    gain: float
    size: float


class Likelihood:
    """`columns` is the factor of the design, whose orthonormal basis gives the coordinates."""

    def __init__(self, sample: Sample, link: ClassLink, columns: Triangle) -> None:
        self.sample, self.link, self.columns = sample, link, columns
        self.places, self.row_weight = link.places(columns.rank), columns.weight / sample.count
        self.basis = sample.design.coding.to_raw(columns.basis)
        self.rotation, dense = None, sample.design.layout.response + 1
        if columns.inflation.max() > _MOST_INFLATION:
            self.rotation, self.basis, dense = self.basis, np.eye(columns.rank), columns.rank
        self.constant = float(columns.basis[0, 0])
        self.to_working = link.to_working(self.basis, dense, self.constant)
        working, self.width = self.to_working.shape
        cells = dense + link.indexes if link.ordered else dense * len(link.classes)
        self._size = BATCH * int(np.clip(max(_CELLS // cells, 4 * working) // BATCH, 4, 64))

    def sum(self, function: Callable[[Piece], T], at: Array) -> T:
        task = _Pass(function, self.rotation, self.basis @ at[self.places], self._size)
        return self.sample.reduce(task, operator.add)

    def point(self, at: Array, free: Array | None, ceiling: float) -> Point | None:
        """With Newton's step within the `free` directions; None if the loss is too high."""
        sums, count = self.sum(partial(_sums, self.link), at), len(self.to_working)
        if not (sums[0] <= ceiling and np.isfinite(sums).all()):
            return None
        basis = self.to_working if free is None else self.to_working @ free
        score = sums[1 : count + 1] @ basis
        information = basis.T @ sums[count + 1 :].reshape(count, count) @ basis
        scale = information.diagonal().max()
        try:
            root = np.linalg.cholesky(information + _DAMPING * scale * np.eye(len(score)))
        except np.linalg.LinAlgError:
            return None
        step, own = cho_solve((root, True), score), at if free is None else at @ free
        gain = float(score @ step) * (sums[0] > _PERFECT * self.row_weight)
        size = abs(own @ information @ own) + scale * self.columns.weight
        return Point(at, sums[0], information, step if free is None else free @ step, gain, size)

    def maximum(self, start: Array, free: Array | None = None) -> tuple[Point | None, bool]:
        """The last point of Newton's method, and whether it converged."""

        def follow(point: Point, share: float, ceiling: float) -> Point | None:
            return self.point(point.at + share * point.step, free, ceiling)

        first = self.point(start, free, np.inf)
        return (None, False) if first is None else settle(first, follow)
