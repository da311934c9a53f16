"""A block of rows in which indicator columns stay integer codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array

# BLAS multiplies narrow matrices several times faster in batches that need no repacking.
NARROW = 32
BATCH = 256
_FEW_LEVELS = 10


class Dummies(NamedTuple):
    """`size` columns from `start`, of which each row fills one: with `values`, or with 1."""

    start: int
    size: int
    codes: Array
    values: Array | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)


def _times(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a * b


@dataclass(slots=True)
class Block:
    """Rows of the raw matrix: dense columns first, then the columns of the dummies."""

    dense: Array
    dummies: tuple[Dummies, ...] = ()

    @property
    def width(self) -> int:
        return self.dummies[-1].span.stop if self.dummies else self.dense.shape[1]

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Array) -> "Block":
        dummies = tuple(
            Dummies(s.start, s.size, s.codes[rows], None if s.values is None else s.values[rows])
            for s in self.dummies
        )
        return Block(self.dense[rows], dummies)

    def closed_up(self, gaps: Array, fillers: Array, count: int) -> "Block":
        """The first `count` rows, with those at `gaps` overwritten by those at `fillers`."""
        dummies = [
            s if s.values is None else s._replace(values=s.values.copy()) for s in self.dummies
        ]
        for part in (self.dense, *(p for s in dummies for p in s[2:] if p is not None)):
            part[gaps] = part[fillers]
        return Block(self.dense, tuple(dummies))[:count]

    def scale(self, by: Array) -> "Block":
        """Multiply each row by a number. The dense part is overwritten."""
        self.dense *= by[:, None]
        return Block(
            self.dense, tuple(s._replace(values=_times(s.values, by)) for s in self.dummies)
        )

    def absolute(self) -> "Block":
        dummies = tuple(
            s if s.values is None else s._replace(values=np.abs(s.values)) for s in self.dummies
        )
        return Block(np.abs(self.dense), dummies)

    def solid(self) -> Array:
        """The block with its indicator columns written out."""
        if not self.dummies:
            return self.dense
        full = np.zeros((len(self), self.width), order="F")
        full[:, : self.dense.shape[1]] = self.dense
        rows = np.arange(len(self))
        for s in self.dummies:
            full[:, s.span][rows, s.codes] = 1.0 if s.values is None else s.values
        return full

    @property
    def is_narrow(self) -> bool:
        """Whether it is smaller written out than as a sparse matrix."""
        return self.width <= 3 * (self.dense.shape[1] + len(self.dummies))

    def compact(self) -> Any:
        """The block as a dense or sparse matrix, whichever is smaller."""
        if self.is_narrow:
            return self.solid()
        count, dense = self.dense.shape
        columns = np.column_stack(
            [np.broadcast_to(np.arange(dense), (count, dense))]
            + [s.start + s.codes for s in self.dummies]
        )
        values = np.column_stack(
            [self.dense] + [np.ones(count) if s.values is None else s.values for s in self.dummies]
        )
        starts = np.arange(count + 1) * columns.shape[1]
        return sparse.csr_array(
            (values.ravel(), columns.ravel(), starts), shape=(count, self.width)
        )

    def times(self, matrix: Array) -> Array:
        """``block @ matrix``, for a matrix or a vector."""
        top = matrix[: self.dense.shape[1]]
        if top.ndim == 1 and len(top) <= NARROW and self.dense.size > 400_000:
            product = np.einsum("ij,j->i", self.dense, top)  # BLAS's threads would crowd ours
        else:
            product = self.dense @ top if self.dummies else (top.T @ self.dense.T).T
        for s in self.dummies:
            part = matrix[s.span].take(s.codes, axis=0)
            product += part if s.values is None else (part.T * s.values).T
        return product

    def cross(self, columns: Array) -> Array:
        """``block.T @ columns``."""
        parts = [self.dense.T @ columns]
        parts.extend(level_sums(s, columns) for s in self.dummies)
        return np.concatenate(parts)

    def quadratic(self, matrix: Array) -> Array:
        """``row @ matrix @ row`` for each row, for a symmetric matrix."""
        dense = self.dense.shape[1]
        sided = matrix[:, :dense].copy()
        sided[dense:] *= 2
        result = np.einsum("ij,ij->i", self.times(sided), self.dense)
        for s, t in self._pairs():
            entries = matrix[s.start + s.codes, t.start + t.codes] * (1.0 if s is t else 2.0)
            result += _times(entries, _times(s.values, t.values))
        return result

    def _pairs(self) -> Iterator[tuple[Dummies, Dummies]]:
        for i, s in enumerate(self.dummies):
            for t in self.dummies[: i + 1]:
                yield s, t


def indicator_matrix(coded: Dummies) -> Any:
    """The coded's columns, as the rows of a sparse matrix."""
    count = len(coded.codes)
    values = np.ones(count) if coded.values is None else coded.values
    return sparse.csc_array((values, coded.codes, np.arange(count + 1)), (coded.size, count))


def level_sums(coded: Dummies, columns: Array) -> Array:
    if len(columns) > 100_000 and columns.shape[1] > 2:  # unlike add.at, this frees other threads
        matrix = indicator_matrix(coded)
        return np.array([matrix @ column for column in columns.T]).T
    sums = np.zeros((coded.size, columns.shape[1]), order="F")
    for total, column in zip(sums.T, columns.T):
        np.add.at(total, coded.codes, column if coded.values is None else column * coded.values)
    return sums


def _is_batched(matrix: Array) -> bool:
    narrow = matrix.shape[1] <= NARROW and len(matrix) >= 4 * BATCH
    return narrow and matrix.strides[0] == matrix.itemsize


def _product(a: Array, b: Array) -> Array:
    """``a.T @ b``."""
    if not (_is_batched(a) and _is_batched(b) and a.size and b.size):
        return a.T @ b
    whole = len(a) - len(a) % BATCH
    left, right = (m[:whole].T.reshape(m.shape[1], -1, BATCH) for m in (a, b))
    product = (left.transpose(1, 0, 2) @ right.transpose(1, 2, 0)).sum(axis=0)
    return product if whole == len(a) else product + a[whole:].T @ b[whole:]


def gram(matrix: Array) -> Array:
    """``matrix.T @ matrix``."""
    if matrix.shape[1] < 2 or not _is_batched(matrix):
        return matrix.T @ matrix
    product = np.empty((matrix.shape[1],) * 2)
    # Leaving out one row keeps numpy from choosing the symmetric routine, which is the slow one.
    product[1:] = _product(matrix[:, 1:], matrix)
    product[0, 1:] = product[1:, 0]
    product[0, 0] = np.einsum("i,i", matrix[:, 0], matrix[:, 0])
    return product


def _dense_sums(coded: Dummies, columns: Array) -> Array:
    """`level_sums` of finite columns. For a few levels BLAS is quicker, and frees other threads."""
    if coded.size > min(columns.shape[1], _FEW_LEVELS) or not _is_batched(columns):
        return level_sums(coded, columns)
    filled = coded.codes == np.arange(coded.size)[:, None]
    dummies = filled.astype(float) if coded.values is None else filled * coded.values
    return _product(dummies.T, columns)


def add_square(half: Array, block: Block) -> None:
    """Add to `half` so that ``half + half.T`` grows by ``block.T @ block``."""
    if len(block) * block.width <= 20_000:
        block = Block(block.solid())
    dense = block.dense.shape[1]
    square = gram(block.dense)
    square *= 0.5
    half[:dense, :dense] += square
    for s in block.dummies:
        half[s.span, :dense] += _dense_sums(s, block.dense)
    for s, t in block._pairs():
        _add_pair(half, s, t, 0.5 if s is t else 1.0)


def add_product(half: Array, a: Block, b: Block, factor: float = 1.0) -> None:
    """Add to `half` so that ``half + half.T`` grows by `factor` times ``a.T @ b + b.T @ a``.
    Dummies that are zero in one of the blocks may be left out of it."""
    dense = a.dense.shape[1]
    half[:dense, :dense] += factor * _product(a.dense, b.dense)
    for t in b.dummies:
        half[t.span, :dense] += factor * _dense_sums(t, a.dense)
    for s in a.dummies:
        half[s.span, :dense] += factor * _dense_sums(s, b.dense)
        for t in b.dummies:
            _add_pair(half, s, t, factor)


def _add_pair(half: Array, s: Dummies, t: Dummies, factor: float) -> None:
    values = _times(s.values, t.values)
    if s.codes is t.codes:
        cells = np.arange(s.size)
        half[s.start + cells, t.start + cells] += factor * np.bincount(s.codes, values, s.size)
    elif s.size * t.size <= 2 * len(s.codes):
        table = np.bincount(s.codes * t.size + t.codes, values, s.size * t.size)
        half[s.span, t.span] += factor * table.reshape(s.size, t.size)
    else:
        cells = (s.start + s.codes) * len(half) + (t.start + t.codes)
        np.add.at(half.reshape(-1), cells, factor if values is None else factor * values)
