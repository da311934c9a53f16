"""The plan of the blocked Cholesky factor.

The largest factor's block is diagonal, and so is that of each factor in which the one before is
nested. These levels are eliminated group by group. Crossed factors, X and y form a dense tail.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.linalg.mixed.products import Products
from regkit.linalg.mixed.stacks import by_parent, factored, outer, pooled, product, transposed

# BLAS does a whole row of the tail sooner than numpy scatters this share of one.
_SPARSE = 1 / 16
# Entries scattered at once, which keeps their indexes in the cache.
_SCATTERED = 50_000
# Nested levels hold the tail densely for each group: always if it is this narrow, or else if that
# takes no more cells than this and spares the tail most of its width.
_NARROW_TAIL, _DENSE_CELLS = 64, 50_000_000


def _by_group(stack: Array) -> Array:
    """With the order of the axes reversed."""
    return np.ascontiguousarray(stack.T)


@dataclass(frozen=True)
class Groups:
    """Some groups of one level. With ``Z = QR`` for each, its R, and Q' times later columns."""

    which: Array | slice
    root: Array
    later: Array  # the columns of the levels above, then of the tail
    columns: Array | None = None  # which of the tail's these are in each group, if not all

    def _cells(self, width: int) -> Array:
        """Their places in the tail. Groups come first, so that each stays within a few rows."""
        assert self.columns is not None
        columns = _by_group(self.columns)
        return (columns * width)[:, :, None] + columns[:, None]

    def add(self, tail: Array, weighted: Array) -> Array:
        """Add ``later.T @ weighted`` to the tail, and give its rows for the levels above."""
        above = 0
        if self.columns is None:
            above = self.later.shape[1] - len(tail)
            tail += pooled(self.later[:, above:], weighted[:, above:])
        else:
            squares = np.einsum("gia,gja->gij", _by_group(self.later), _by_group(weighted))
            np.add.at(tail.reshape(-1), self._cells(len(tail)).ravel(), squares.ravel())
        return product(transposed(self.later[:, :above]), weighted)

    def times(self, tail: Array, above: Array | None) -> Array:
        """``later`` times a symmetric matrix, given its tail and each group's rows above that."""
        if self.columns is not None:
            return _by_group(tail.take(self._cells(len(tail)), mode="clip") @ _by_group(self.later))
        if above is None:
            return tail @ self.later
        count = len(above)
        found = product(self.later[:, :count], above)
        found[:, :count] += outer(self.later[:, count:], above[:, count:])
        found[:, count:] += tail @ self.later[:, count:]
        return found

    def along(self, tail: Array, above: Array | None) -> Array:
        """The same, for a vector."""
        if self.columns is not None:
            return (self.later * tail[self.columns]).sum(axis=1)
        if above is None:
            return tail @ self.later
        count = len(above)
        return tail @ self.later[:, count:] + (self.later[:, :count] * above).sum(axis=1)


def nested_chain(products: Products) -> list[int]:
    """The factors to eliminate group by group."""
    own, chain = products.own, [0]
    for k in range(1, len(own)):
        if len(products.cells[chain[-1], k].first) == own[chain[-1]].shape[2]:
            chain.append(k)
    widths = [len(part) * part.shape[2] for part in own]
    above = sum(widths[k] for k in chain[1:])
    crossed = sum(widths[1:]) - above
    worthwhile = crossed < above and crossed * widths[0] <= _DENSE_CELLS
    return chain if crossed <= _NARROW_TAIL or worthwhile else [0]


class Elimination:
    """All of the factorisation that does not depend on the variances."""

    def __init__(self, products: Products) -> None:
        self.products, own = products, products.own
        self.chain = chain = nested_chain(products)
        self.parents = [products.cells[pair].second for pair in itertools.pairwise(chain)]
        self.crossed: dict[int, slice] = {}  # a factor's columns come one group after another
        self.random = 0
        for k in sorted(set(range(len(own))) - set(chain)):
            start, self.random = self.random, self.random + len(own[k]) * own[k].shape[2]
            self.crossed[k] = slice(start, self.random)
        self.width = self.random + products.rank + 1
        self.upper = [self._rows(k) for k in chain[1:]]
        self.first = list(self._first_level())
        # Taking out all that the first level could explain, once, spares each step a cancellation.
        self.tail = self._tail()
        self.carried = [self.raised(0, part.add(self.tail, -part.later)) for part in self.first][0]  # noqa: RUF015

    def raised(self, level: int, rows: Array) -> Array:
        """A level's rows for the levels above, summed by the groups of the next."""
        if level == len(self.parents):
            return rows
        return by_parent(rows, self.parents[level], self.upper[level].shape[2])

    def _places(self, k: int, groups: Array) -> Array:
        own = self.products.own[k]
        return self.crossed[k].start + own.shape[2] * np.arange(len(own))[:, None] + groups

    def _links(self, k: int, m: int) -> tuple[Array, Array, Array]:
        """For each entry between two factors: k's group, m's column in the tail, and its values."""
        first, second, values = self.products.cells[min(k, m), max(k, m)]
        if m < k:
            first, second, values = second, first, transposed(values)
        groups = np.tile(first, values.shape[1])
        return groups, self._places(m, second).ravel(), values.reshape(len(values), -1)

    def _tail(self) -> Array:
        tail = np.eye(self.width)
        for k in self.crossed:
            own = self.products.own[k]
            places = self._places(k, np.arange(own.shape[2]))
            tail[places[:, None], places] = own[:, : len(own)]
            tail[self.crossed[k], self.random :] = np.hstack(list(own[:, len(own) :])).T
            tail[self.random :, self.crossed[k]] = tail[self.crossed[k], self.random :].T
            for m in self.crossed.keys() - {k}:
                groups, columns, values = self._links(k, m)
                tail[self._places(k, groups), columns] = values
        return tail

    def _rows(self, k: int) -> Array:
        """Each group's products with its own columns, those above, and the whole tail."""
        own, cells = self.products.own[k], self.products.cells
        size, above = len(own), self.chain[self.chain.index(k) + 1 :]
        crossed = np.zeros((size, self.random, own.shape[2]))
        for m in self.crossed:
            groups, columns, values = self._links(k, m)
            crossed[:, columns, groups] = values
        parts = [own[:, :size], *(cells[k, m].values for m in above), crossed, own[:, size:]]
        return np.concatenate(parts, axis=1)

    def _first_level(self) -> Iterator[Groups]:
        if self.parents or self.random <= _NARROW_TAIL:
            yield Groups(slice(None), *factored(self._rows(0)))
            return
        own, fixed = self.products.own[0], np.arange(self.random, self.width)
        links = zip(*(self._links(0, m) for m in self.crossed))
        groups, columns, values = (np.concatenate(part, axis=-1) for part in links)
        order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
        columns, values, starts = columns[order], values[:, order], counts.cumsum() - counts
        # Groups with about as many entries go together, padded with zeros.
        ranked, size = np.argsort(-counts, kind="stable"), len(own)
        while len(ranked):
            most = counts[ranked[0]]
            dense = most + len(fixed) > _SPARSE * self.width
            room = 1024 if dense else max(_SCATTERED // (most + len(fixed)) ** 2, 1)
            which, ranked = ranked[:room], ranked[room:]
            filled = np.arange(most)[:, None] < counts[which]
            at = np.where(filled, starts[which] + np.arange(most)[:, None], 0)
            entries, part = values[:, at] * filled, own[:, :, which]
            places = np.vstack([columns[at], np.repeat(fixed[:, None], len(which), axis=1)])
            if dense:
                spread = np.zeros((size, self.random, len(which)))
                spread[:, columns[at[filled]], filled.nonzero()[1]] = entries[:, filled]
                entries = spread
            rows = np.concatenate([part[:, :size], entries, part[:, size:]], axis=1)
            yield Groups(which, *factored(np.ascontiguousarray(rows)), None if dense else places)
