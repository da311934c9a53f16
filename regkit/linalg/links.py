"""The columns of absorbed effects, held as codes: sums by level, and which levels meet."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.linalg.block import Block, Dummies, level_sums

# Rows are handled in runs of this many, so that copies of the codes stay small.
_RUN = 1 << 17


class _Cells(NamedTuple):
    """The pattern of a sparse table of one factor by another, and how rows fall into it."""

    indices: Array
    indptr: Array
    firsts: Array | None  # where each cell starts among the sorted rows; None for a row in each
    order: Array | None  # sorts the rows; kept only once there are weights to sort


def _product(*parts: Array | None) -> Array | None:
    found = [part for part in parts if part is not None]
    return reduce(np.multiply, found) if found else None


class Links:
    """The codes of several factors, in any integer type, and each one's variables with a slope.

    A factor has a column for each level's constant, and then as many again for each slope.
    """

    def __init__(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        slopes: Sequence[Sequence[Array]] = (),
        frequencies: Array | None = None,
    ) -> None:
        self.codes, self.sizes = list(codes), [int(size) for size in sizes]
        self.slopes, self.frequencies = list(slopes) or [[] for _ in codes], frequencies
        self.terms = [1 + len(part) for part in self.slopes]
        self.count = len(codes[0])
        step = max(_RUN, 2 * max(self.sizes))  # each run also costs a pass over the levels
        self.runs = [slice(first, first + step) for first in range(0, self.count, step)]
        self._cells: dict[tuple[int, int], _Cells] = {}

    @classmethod
    def stacked(cls, parts: Sequence["Links"]) -> "Links":
        codes = [np.concatenate(own) for own in zip(*(part.codes for part in parts))]
        by_factor = zip(*(part.slopes for part in parts))
        return cls(codes, parts[0].sizes, [[*map(np.concatenate, zip(*own))] for own in by_factor])

    def at(self, rows: slice | Array) -> "Links":
        slopes = [[values[rows] for values in part] for part in self.slopes]
        return Links([codes[rows] for codes in self.codes], self.sizes, slopes)

    def only(self, factors: Sequence[int]) -> "Links":
        codes, sizes = [self.codes[i] for i in factors], [self.sizes[i] for i in factors]
        return Links(codes, sizes, [self.slopes[i] for i in factors])

    def solid(self) -> Array:
        """The columns of the levels that occur, written out."""
        parts = []
        for codes, slopes in zip(self.codes, self.slopes):
            dummies = codes[:, None] == np.unique(codes)
            parts += [dummies, *(dummies * values[:, None] for values in slopes)]
        return np.asfortranarray(np.hstack(parts), dtype=float)

    def dummies(
        self, i: int, rows: slice | Array = slice(None), weights: Array | None = None
    ) -> list[Dummies]:
        """A factor's columns in some rows, times the weights of just those rows."""
        size, codes = self.sizes[i], self.codes[i][rows].astype(np.intp, copy=False)
        values = [weights, *(_product(part[rows], weights) for part in self.slopes[i])]
        return [Dummies(t * size, size, codes, part) for t, part in enumerate(values)]

    def sums(self, block: Block, rows: slice | Array, weights: Array | None) -> list[Array]:
        """For each factor, the products of its weighted columns with those of a block."""

        def of(own: Dummies) -> Array:
            parts = [level_sums(own, block.dense).T]
            for other in block.dummies:
                cells, values = other.codes * own.size + own.codes, _product(own[3], other[3])
                parts.append(
                    np.bincount(cells, values, other.size * own.size).reshape(-1, own.size)
                )
            return np.concatenate(parts).T if block.dummies else parts[0].T

        found = [list(map(of, self.dummies(i, rows, weights))) for i in range(len(self.sizes))]
        return [np.concatenate(parts) if parts[1:] else parts[0] for parts in found]

    def times(self, effects: Sequence[Array], rows: slice | Array = slice(None)) -> Array:
        """Each row's sum of its effects, which are vectors or matrices."""

        def parts() -> Iterator[Array]:
            for i, effect in enumerate(effects):
                for own in self.dummies(i, rows):
                    part = effect[own.span].take(own.codes, axis=0, mode="clip")
                    if own.values is not None:
                        np.multiply(part.T, own.values, out=part.T)
                    yield part

        return reduce(operator.iadd, parts())

    def subtract(self, effects: Sequence[Array], columns: Array, rows: slice | Array) -> None:
        """Take effects from columns in place. Both are best stored by column."""
        for i, effect in enumerate(effects):
            for own in self.dummies(i, rows):
                for column, values in zip(columns.T, effect[own.span].T):
                    part = values.take(own.codes, mode="clip")
                    column -= part if own.values is None else np.multiply(part, own.values, part)

    def blocks(self, weights: Array | None) -> list[Array]:
        """For each factor, the cross-products of each level's columns. Levels are the last axis."""
        found = [np.zeros((terms, terms, size)) for terms, size in zip(self.terms, self.sizes)]
        for run in self.runs:
            for i, total in enumerate(found):
                for t, own in enumerate(self.dummies(i, run, _part(weights, run))):
                    for s, other in enumerate([None, *self.slopes[i]][: t + 1]):
                        values = _product(own.values, _part(other, run))
                        total[s, t] += np.bincount(own.codes, values, own.size)
                        total[t, s] = total[s, t]
        return found

    def table(self, i: int, j: int, weights: Array | None) -> sparse.csr_array:
        """The products of two factors' columns. A pair of levels may have several entries."""
        rows = [
            [self._table(i, j, _product(weights, a, b)) for b in [None, *self.slopes[j]]]
            for a in [None, *self.slopes[i]]
        ]
        wide = [sparse.hstack(row, format="csr") if row[1:] else row[0] for row in rows]
        return sparse.vstack(wide, format="csr") if wide[1:] else wide[0]

    def _table(self, i: int, j: int, weights: Array | None) -> sparse.csr_array:
        shape = self.sizes[i], self.sizes[j]
        if shape[0] * shape[1] <= min(2 * self.count, 2**31 - 1):
            keys = self.codes[i].astype(np.intp)
            keys *= shape[1]
            keys += self.codes[j]
            data = np.bincount(keys, weights, shape[0] * shape[1]).astype(float, copy=False)
            columns = np.tile(np.arange(shape[1], dtype=np.int32), shape[0])
            starts = np.arange(0, len(data) + 1, shape[1], dtype=np.int32)
            table = sparse.csr_array((data, columns, starts), shape=shape)
            table.eliminate_zeros()
            return table
        cells = self._sorted(i, j, weights is not None)
        if weights is not None:
            data = weights[cells.order]
            data = data if cells.firsts is None else np.add.reduceat(data, cells.firsts)
        elif cells.firsts is None:
            data = np.ones(self.count)
        else:
            data = np.diff(cells.firsts, append=self.count).astype(float)
        return sparse.csr_array((data, cells.indices, cells.indptr), shape=shape)

    def _sorted(self, i: int, j: int, with_order: bool) -> _Cells:
        known = self._cells.get((i, j))
        if known is not None and (known.order is not None or not with_order):
            return known
        # A row per observation, transposed: a counting sort, which carries the other codes along.
        index = np.int32 if self.count < 2**31 - 1 else np.int64
        by_level = sparse.csr_array(
            (self.codes[j], self.codes[i].astype(index), np.arange(self.count + 1, dtype=index)),
            shape=(self.count, self.sizes[i]),
        ).tocsc()
        indices, indptr, firsts = by_level.data.astype(index, copy=False), by_level.indptr, None
        fresh = np.ones(self.count + 1, dtype=bool)
        np.not_equal(indices[1:], indices[:-1], out=fresh[1:-1])
        fresh[indptr] = True
        fresh = fresh[:-1]
        if np.count_nonzero(fresh) < self.count / 2:  # as when most workers stay with a firm
            firsts = np.flatnonzero(fresh).astype(index)
            indices, indptr = indices[firsts], np.searchsorted(firsts, indptr).astype(index)
        self._cells[i, j] = _Cells(
            indices, indptr, firsts, by_level.indices if with_order else None
        )
        return self._cells[i, j]

    def company(self) -> list[Array]:
        """For each factor, the sums by level of each factor's codes, with a count of the rows in
        place of its own. A repeated row counts twice, since it keeps itself company."""
        twice = None if self.frequencies is None else np.minimum(self.frequencies, 2)
        found = []
        for i, (codes, size) in enumerate(zip(self.codes, self.sizes)):
            summed = [*self.codes[:i], twice, *self.codes[i + 1 :]]
            found.append(np.array([np.bincount(codes, part, size) for part in summed], np.intp))
        return found

    def within(self, levels: Sequence[Array]) -> Array:
        """Which rows have any of the marked levels."""
        found = np.zeros(self.count, dtype=bool)
        for codes, marked in zip(self.codes, levels):
            if marked.any():
                found |= marked[codes]
        return found


def _part(values: Array | None, rows: slice) -> Array | None:
    return None if values is None else values[rows]


def lone_levels(company: Sequence[Array]) -> list[Array]:
    """Levels of one row, and those that removing such rows leaves with one. The sums of a level's
    codes then name that row, so each removal takes constant time and no pass."""
    company = [part.copy() for part in company]
    lone = [np.zeros(part.shape[1], dtype=bool) for part in company]
    for i, part in enumerate(company):  # most go at once
        levels = np.flatnonzero(part[i] == 1)
        lone[i][levels], gone = True, part[:, levels]
        gone[i] = levels
        for j, other in enumerate(company):
            for k, total in enumerate(other):
                np.subtract.at(total, gone[j], 1 if k == j else gone[k])
    waiting = [(i, at) for i, part in enumerate(company) for at in np.flatnonzero(part[i] == 1)]
    while waiting:
        i, level = waiting.pop()
        if company[i][i, level] == 1:
            lone[i][level], row = True, company[i][:, level].tolist()
            row[i] = level
            for j, (other, at) in enumerate(zip(company, row)):
                for k, code in enumerate(row):
                    other[k, at] -= 1 if k == j else code
                if other[j, at] == 1:
                    waiting.append((j, at))
    return lone


def components(table: sparse.csr_array, rows: int, size: int) -> Array:
    """For each of a table's first `size` columns, its group among those that the first `rows` do
    not connect."""
    from scipy.sparse.csgraph import connected_components

    table = table if table.shape == (rows, size) else table[:rows, :size]
    for stop in (20 * size, None):  # a few links usually connect everything
        # Linking each entry of a row to the next keeps the components and drops the rows.
        indices = table.indices[:stop]
        follows = np.zeros(len(indices) + 1, dtype=bool)
        np.not_equal(indices[1:], indices[:-1], out=follows[1:-1])
        follows[table.indptr[: table.indptr.searchsorted(len(indices))]] = False
        after = np.flatnonzero(follows)
        pairs = indices[after], indices[after - 1]
        graph = sparse.coo_array((np.ones(len(after)), pairs), shape=(size, size))
        found, labels = connected_components(graph, directed=False)
        if found == 1:
            break
    return labels
