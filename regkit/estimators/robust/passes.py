"""What the descent needs of the rows: of all of them, or of a few thousand held for a start."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from regkit.arrays import Array
from regkit.estimators.bread import Basis
from regkit.linalg.block import Block
from regkit.sample.medians import Derived
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

T = TypeVar("T")


class Piece(NamedTuple):
    """Some rows, with a row of precision w multiplied by its root."""

    block: Block
    response: Array
    counts: Array | None = None

    @classmethod
    def of(cls, origin: float, batch: Batch) -> "Piece":
        block, response = batch.columns, batch.response - (origin + batch.offset)
        if (precisions := batch.rows.precisions_at(batch.rows.at(batch.where))) is not None:
            roots = np.sqrt(precisions)
            block, response = block.scale(roots), response * roots
        return cls(block, response, batch.frequencies)

    def residuals(self, raw: Array) -> Array:
        return self.response - self.block.times(raw)

    def line(self, raw: Array) -> Array:
        """The residuals of the first column of coefficients, and the fitted values of others."""
        values = self.block.times(raw)
        np.subtract(self.response, values[:, 0], out=values[:, 0])
        return values


def _line(origin: float, raw: Array, rows: Rows) -> Array:
    return rows.each(
        lambda at, block: Piece.of(origin, Batch(rows, at, block)).line(raw), raw.shape[1], True
    )


@dataclass(frozen=True)
class Streamed:
    sample: Sample
    origin: float  # taken from the response
    basis: Basis
    floor: float  # a scale below this is rounding

    @property
    def nobs(self) -> int:
        return self.sample.nobs

    def sum(self, function: Callable[[Piece], T]) -> T:
        origin = self.origin
        return self.sample.sum(lambda batch: function(Piece.of(origin, batch)))

    def line(self, coordinates: Array) -> Derived:
        return Derived(self.sample, partial(_line, self.origin, self.basis.matrix @ coordinates))


@dataclass(frozen=True)
class Held:
    columns: Array  # in the basis
    response: Array
    floor: float

    @property
    def nobs(self) -> int:
        return len(self.response)

    @property
    def basis(self) -> Basis:
        return Basis(np.eye(self.columns.shape[1]), True)

    def sum(self, function: Callable[[Piece], T]) -> T:
        return function(Piece(Block(self.columns.copy("F")), self.response))

    def line(self, coordinates: Array) -> Derived:
        return Derived.of(Piece(Block(self.columns), self.response).line(coordinates))


Problem = Streamed | Held


def evenly(total: float, count: int) -> Array:
    """`count` places spread over `total` observations."""
    return ((np.arange(count) + 0.5) * (total / count)).astype(np.intp)


def _drawn(share: float, mix: Array | None, rows: Rows) -> list[Array]:
    counts = rows.frequencies
    chosen = evenly(rows.nobs, max(round(share * rows.nobs), 1))
    order = (
        slice(None) if mix is None else rows.each(lambda _, b: b.times(mix), plain=True).argsort()
    )
    if counts is not None:
        chosen = counts[order].cumsum().searchsorted(chosen, "right")
    if not isinstance(order, slice):
        chosen = order[chosen]
    batch = Batch(rows, chosen, rows.block(rows.at(chosen), rows.shift))
    precisions = rows.precisions_at(rows.at(chosen))
    roots = np.ones(len(chosen)) if precisions is None else np.sqrt(precisions)
    return [np.vstack([batch.columns.solid().T, batch.response - batch.offset, roots])]


class Subsample(NamedTuple):
    columns: Array  # raw, shifted and unweighted
    response: Array
    roots: Array  # of the precisions


def subsample(sample: Sample, size: int, mix: Array | None) -> Subsample:
    """Up to `size` observations, evenly spread over the rows or, so that the rows' order does not
    matter, over the values of a `mix` of raw columns."""
    found = np.hstack(sample.reduce(partial(_drawn, min(size / sample.nobs, 1.0), mix)))
    return Subsample(found[:-2].T, found[-2], found[-1])
