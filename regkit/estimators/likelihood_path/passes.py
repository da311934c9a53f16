"""Sums over the rows, fold by fold, for many sets of coefficients at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.estimators.glm.families import Family
from regkit.linalg.block import gram
from regkit.links import Link
from regkit.runtime import in_threads
from regkit.sample.folds import fold_ids
from regkit.sample.protocol import Sample
from regkit.sample.reduction import wide_rows
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

_ROWS = 1024  # in a chunk, whose indexes under a hundred sets of coefficients stay in the cache
_SPARSE, _SPARSE_ROWS = 15, 8192  # columns for each entry of a row, and the rows of such a chunk
_BUILT = 2_000_000  # cells at a time
_KEPT = 10_000_000  # cells, up to which the chunks are kept between passes
_THREADED = 300_000  # cells, from which the chunks are worth handing to threads
# Under these the score is the response less the mean.
_CANONICAL = {("binomial", "logit"), ("poisson", "log")}


class Chunk(NamedTuple):
    """Some rows of one fold."""

    fold: int
    x: Any  # the shifted model columns, dense or sparse
    y: Array
    weights: Array | None
    offset: Array | None

    def indexes(self, coefficients: Array) -> Array:
        indexes = np.ascontiguousarray(coefficients @ self.x.T)
        return indexes if self.offset is None else np.add(indexes, self.offset, out=indexes)

    def weighted(self, values: Array) -> Array:
        """The values are overwritten."""
        return values if self.weights is None else np.multiply(values, self.weights, out=values)


def _entries(sample: Sample) -> int | None:
    """How many a row has, if it has so many dummies that sparse chunks are quicker."""
    layout = sample.design.layout
    count = layout.response + 1 + sum(len(products) for *_, products in layout.cells)
    return count if _SPARSE * count < layout.width < sample.count else None


def _chunks(folded: bool, entries: int | None, rows: Rows) -> Iterator[Chunk]:
    ids = fold_ids(rows) if folded else np.zeros(rows.count, np.int8)
    size = max(_BUILT // (entries or rows.design.layout.width), _ROWS)
    longest = _SPARSE_ROWS if entries else _ROWS
    for start in range(0, rows.count, size):
        own = ids[start : start + size]
        where = start + np.argsort(own, kind="stable") if folded else slice(start, start + len(own))
        batch = Batch(rows, where, rows.block(rows.at(where), rows.shift))
        offset = np.asarray(batch.offset) if rows.design.formula.offsets else None
        x = rows.design.coding.columns(
            batch.columns.compact() if entries else batch.columns.solid()
        )
        x = x[:, :-1]
        y, weights, ends = batch.response, batch.weights, np.bincount(own).cumsum()
        for fold, (first, end) in enumerate(zip([0, *ends], ends)):
            edges = np.linspace(first, end, -((first - end) // longest) + 1).astype(np.intp)
            for cut in map(slice, edges, edges[1:]):
                given = (None if part is None else part[cut] for part in (weights, offset))
                yield Chunk(fold, x[cut], y[cut], *given)


def _listed(folded: bool, entries: int | None, rows: Rows) -> list[Chunk]:
    return list(_chunks(folded, entries, rows))


def _quietly(function: Callable[[Chunk], Array], chunk: Chunk) -> tuple[int, Array]:
    with np.errstate(all="ignore"):  # a step that overshoots is for the caller to shorten
        return chunk.fold, function(chunk)


def _by_fold(count: int, values: Iterable[tuple[int, Array]]) -> Array:
    sums = np.zeros(0)
    for fold, value in values:
        sums = sums if sums.size else np.zeros((count, *value.shape))
        with np.errstate(invalid="ignore"):
            sums[fold] += value
    return sums


def _of_rows(
    count: int, entries: int | None, function: Callable[[Chunk], Array], rows: Rows
) -> Array:
    chunks = _chunks(count > 1, entries, rows)
    return _by_fold(count, (_quietly(function, chunk) for chunk in chunks))


class Passes:
    """With `count` above 1, the sample is that of `Folds`."""

    def __init__(self, sample: Sample, count: int = 1) -> None:
        self.sample, self.count, self.kept = sample, count, list[Chunk]()
        self.entries = _entries(sample)
        cells = sample.count * (self.entries or len(sample.design.names))
        if cells <= _KEPT or wide_rows(sample) is not None:
            self.kept = sample.reduce(partial(_listed, count > 1, self.entries))
        self.threads = cells > _THREADED and len(self.kept) > 1

    def sums(self, function: Callable[[Chunk], Array]) -> Array:
        """With a first axis for the folds."""
        if not self.kept:
            return self.sample.reduce(partial(_of_rows, self.count, self.entries, function))
        of_chunk = partial(_quietly, function)
        each = in_threads(of_chunk, self.kept, self.threads)
        return _by_fold(self.count, each)


def column_sums(chunk: Chunk) -> Array:
    """The weight, sum and sum of squares of each column; last, the sums of offset and response."""
    weights = chunk.weighted(np.ones(len(chunk.y)))
    sums = np.zeros((3, chunk.x.shape[1] + 1))
    sums[0], sums[1, -1] = weights.sum(), 0.0 if chunk.offset is None else weights @ chunk.offset
    sums[2, -1] = np.einsum("i,i", weights, chunk.y)
    sums[1:, :-1] = weights @ chunk.x, weights @ (chunk.x * chunk.x)
    return sums


@dataclass(frozen=True)
class Loss:
    """Half the deviance, as sums over a chunk. `trains` says which folds count."""

    family: Family
    link: Link

    def _of(self, chunk: Chunk, indexes: Array) -> list[Array]:
        y, observed = np.tile(chunk.y, len(indexes)), self.link.name in self.family.concave
        parts = self.family.loss(self.link, y, indexes.ravel(), observed)
        return [part.reshape(indexes.shape) for part in parts]

    def values(self, coefficients: Array, chunk: Chunk) -> Array:
        """For each set among those of the chunk's fold."""
        indexes = chunk.indexes(coefficients[chunk.fold])
        return chunk.weighted(self._of(chunk, indexes)[0]).sum(axis=1)

    def scores(self, coefficients: Array, trains: Array, chunk: Chunk) -> Array:
        """For each set, which has its own row of `trains`."""
        sums, used = np.zeros(coefficients.shape), trains[:, chunk.fold]
        indexes = chunk.indexes(coefficients[used])
        if (self.family.name, self.link.name) in _CANONICAL:
            scores = np.subtract(chunk.y, self.link.mean(indexes), out=indexes)
        else:
            values, scores, _ = self._of(chunk, indexes)
            scores[np.isnan(values)] = np.nan
        sums[used] = chunk.weighted(scores) @ chunk.x
        return sums

    def value_and_score(self, at: Array, trains: Array, chunk: Chunk) -> Array:
        if not trains[chunk.fold]:
            return np.zeros(len(at) + 1)
        values, scores, _ = self._of(chunk, chunk.indexes(at[None]))
        return np.append(chunk.weighted(values).sum(), chunk.weighted(scores) @ chunk.x)

    def information(self, at: Array, columns: Array, trains: Array, chunk: Chunk) -> Array:
        if not trains[chunk.fold]:
            return np.zeros((len(columns),) * 2)
        curvature = chunk.weighted(self._of(chunk, chunk.indexes(at[None]))[2][0])
        x = chunk.x if len(columns) == len(at) else chunk.x[:, columns]
        x = x * np.sqrt(curvature.clip(0))[:, None]
        return (x.T @ x).toarray() if sparse.issparse(x) else gram(x)
