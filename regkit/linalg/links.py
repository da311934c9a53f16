"""Which levels of several factors meet in the same rows. Nothing here depends on weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.runtime import cached_property

# Rows are handled in runs of this many, so that copies of the codes stay small.
_RUN = 1 << 17


class _Cells(NamedTuple):
    """The pattern of a sparse table of one factor by another, and how rows fall into it."""

    indices: Array
    indptr: Array
    firsts: Array | None  # where each cell starts among the sorted rows; None for a row in each
    order: Array | None  # sorts the rows; kept only once there are weights to sort


class Links:
    """The codes of several factors, in any integer type. Every level occurs."""

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int]) -> None:
        self.codes, self.sizes = list(codes), [int(size) for size in sizes]
        self.count = len(codes[0])
        step = max(_RUN, 2 * max(self.sizes))  # each run also costs a pass over the levels
        self.runs = [slice(first, first + step) for first in range(0, self.count, step)]
        self._cells: dict[tuple[int, int], _Cells] = {}
        self._components: dict[tuple[int, int], Array] = {}

    def totals(self, weights: Array | None) -> list[Array]:
        """For each factor, the weight of each level."""
        found = [np.zeros(size) for size in self.sizes]
        for run in self.runs:
            for total, codes in zip(found, self.codes):
                own = None if weights is None else weights[run]
                total += np.bincount(codes[run], own, len(total))
        return found

    def _is_small(self, i: int, j: int) -> bool:
        return self.sizes[i] * self.sizes[j] <= 2 * self.count

    def table(self, i: int, j: int, weights: Array | None) -> sparse.csr_array:
        """The weight in each pair of levels of two factors. A pair may have several entries."""
        shape = self.sizes[i], self.sizes[j]
        if self._is_small(i, j):
            keys = self.codes[i].astype(np.intp)
            keys *= shape[1]
            keys += self.codes[j]
            dense = np.bincount(keys, weights, shape[0] * shape[1]).reshape(shape)
            return sparse.csr_array(dense, dtype=float)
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
        fresh = np.append(True, indices[1:] != indices[:-1])
        fresh[indptr[:-1]] = True
        if np.count_nonzero(fresh) < self.count / 2:  # as when most workers stay with a firm
            firsts = np.flatnonzero(fresh).astype(index)
            indices, indptr = indices[firsts], np.searchsorted(firsts, indptr).astype(index)
        self._cells[i, j] = _Cells(
            indices, indptr, firsts, by_level.indices if with_order else None
        )
        return self._cells[i, j]

    def components(self, i: int, j: int) -> Array:
        """For each level of factor j, its group among those that factor i does not connect."""
        from scipy.sparse.csgraph import connected_components

        if (i, j) in self._components:
            return self._components[i, j]
        table = self.table(i, j, None) if self._is_small(i, j) else self._sorted(i, j, False)
        # Linking each entry of a row to the next keeps the components and drops the first factor.
        follows = np.append(False, table.indices[1:] != table.indices[:-1])
        follows[table.indptr[:-1]] = False
        size = self.sizes[j]
        for stop in (20 * size, None):  # a few links usually connect everything
            after = np.flatnonzero(follows[:stop])
            pairs = table.indices[after], table.indices[after - 1]
            graph = sparse.coo_array((np.ones(len(after)), pairs), shape=(size, size))
            found, self._components[i, j] = connected_components(graph, directed=False)
            if found == 1:
                break
        return self._components[i, j]

    @cached_property
    def singletons(self) -> Array:
        """Rows alone in a level, and those left alone by removing them."""
        alone, counts = np.zeros(self.count, dtype=bool), self.totals(None)
        for codes, count in zip(self.codes, counts):
            if (count == 1).any():
                alone |= (count == 1)[codes]
        if len(self.codes) == 1 or not alone.any():
            return alone
        gone = np.flatnonzero(alone)
        for codes, count in zip(self.codes, counts):
            count -= np.bincount(codes[gone], minlength=len(count))
        if not any((count == 1).any() for count in counts):
            return alone
        # A level's sum of row numbers names its last row, so each removal takes constant time.
        sums = self.totals(np.where(alone, 0.0, np.arange(self.count)))
        waiting = [int(row) for count, total in zip(counts, sums) for row in total[count == 1]]
        factors = list(zip(self.codes, counts, sums))
        while waiting:
            row = waiting.pop()
            if alone[row]:
                continue
            alone[row] = True
            for codes, count, total in factors:
                level = codes[row]
                count[level] -= 1
                total[level] -= row
                if count[level] == 1:
                    waiting.append(int(total[level]))
        return alone
