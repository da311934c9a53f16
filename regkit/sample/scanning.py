"""Rows in memory as cache-sized blocks, and sums over them. No design matrix is built."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.data.table import Table
from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.formula.layout import Product
from regkit.formula.variables import Values
from regkit.linalg.block import BATCH, NARROW, Block, Dummies, add_square
from regkit.linalg.moments import Moments, add_exact, cross_products
from regkit.linalg.whitening import Whitening
from regkit.runtime import cached_property, in_threads
from regkit.sample.reader import Ledger, Reader

T = TypeVar("T")
Blocks = Iterator[tuple[slice, Block]]

# Threads take parts of a fixed size, so sums do not depend on how many threads there are.
_PART = 512 * BATCH


def _block_rows(width: int) -> int:
    return (64 if width <= NARROW else 16) * BATCH


class Scanner:
    """The values of a design's variables, served in blocks.

    Values are as long as the table, and `positions` says which count (None for all).
    """

    whitening: Whitening | None = None
    whitened: Array | None = None  # all raw columns, where a whitening needs them at once
    noise: Array | None = None  # what that whitening leaves of a column that is only rounding

    def __init__(
        self,
        reader: Reader,
        table: Table,
        design: Design,
        values: Sequence[Values],
        positions: Array | None,
        ledger: Ledger,
    ) -> None:
        self.reader, self.table, self.design, self.values = reader, table, design, values
        self.positions, self.ledger, self.count = positions, ledger, ledger.used

    def _weights(self, at: slice | Array) -> Array | None:
        if self.reader.weights is None:
            return None
        values = self.table.column(self.reader.weights).numbers[at].astype(float, copy=False)
        return 1 / values if self.reader.variances else values

    @cached_property
    def shift(self) -> Array:
        """Rough means of the raw columns, which keep their cross-products well conditioned."""
        layout, formula = self.design.layout, self.design.formula
        step = slice(0, self.count, self.count // 1000 + 1)
        with np.errstate(over="ignore"):
            sample = self.block(self._at(step), None, cells=False).dense
        size = np.abs(sample).max(axis=0)
        if size.max() > limits.LARGEST or size[size > 0].min() < limits.SMALLEST:
            raise self.design.out_of_range(
                (size > limits.LARGEST) | (size > 0) & (size < limits.SMALLEST)
            )
        shift = np.zeros(layout.width)
        if formula.intercept or formula.absorbed:
            first = sample[0, 1:]  # through it, a constant column shifts to exactly zero
            shift[1 : sample.shape[1]] = first + (sample[:, 1:] - first).sum(axis=0) / len(sample)
        return shift

    def _at(self, rows: slice | Array) -> slice | Array:
        return rows if self.positions is None else self.positions[rows]

    def _product(self, product: Product, at: slice | Array) -> Array:
        (i, j), *rest = product
        result = self.values[i][j][at]
        for i, j in rest:
            result = np.multiply(result, self.values[i][j][at], dtype=float)
        return result

    def block(
        self, at: slice | Array, shift: Array | None, out: Array | None = None, cells: bool = True
    ) -> Block:
        """The unweighted raw columns at positions of the table."""
        layout, values = self.design.layout, self.values
        count = len(range(len(self.table))[at] if isinstance(at, slice) else at)
        dense = np.empty((count, layout.response + 1), order="F") if out is None else out[:count]
        columns = dense.T
        columns[0] = 1.0
        # One pass both copies and shifts a long column; short ones are quicker shifted together.
        fused = shift is not None and count > 2000
        for place, product in enumerate(
            [*layout.dense, ((0, 0),)] if values[0] else layout.dense, 1
        ):
            if fused:
                np.subtract(self._product(product, at), shift[place], columns[place], dtype=float)  # type: ignore[index]
            else:
                columns[place] = self._product(product, at)
        if not values[0]:
            columns[-1] = 0.0
        for i in self.design.formula.offsets:
            columns[-1] -= values[i][0][at]
        if shift is not None and not fused:
            dense -= shift[: len(columns)]
        dummies = []
        for start, size, strides, products in layout.cells if cells else ():
            codes = values[strides[0][0]][0][at].astype(np.intp)
            for i, stride in strides[1:]:
                codes += np.multiply(values[i][0][at], stride, dtype=np.intp)
            for n, product in enumerate(products):
                numbers = self._product(product, at).astype(float, copy=False) if product else None
                dummies.append(Dummies(start + n * size, size, codes, numbers))
        return Block(dense, tuple(dummies))

    def roots(self, at: slice | Array) -> Array | None:
        weights = self._weights(at)
        return None if weights is None else np.sqrt(weights)

    def _buffer(self, size: int, width: int, most: int) -> Array:
        # Padding keeps the columns from competing for the same cache lines.
        return np.empty((min(size, most) + 8, width), order="F")

    def blocks(self, part: range | None = None, size: int = 0, plain: bool = False) -> Blocks:
        """Shifted blocks, weighted or whitened unless `plain`. Each overwrites the one before."""
        part = range(self.count) if part is None else part
        whitened = None if plain else self.whitened
        width = self.design.layout.response + 1 if whitened is None else whitened.shape[1]
        size = size or _block_rows(width)
        out = self._buffer(size, width, len(part))
        for start in part[::size]:
            rows = slice(start, min(start + size, part.stop))
            if whitened is not None:
                out[: rows.stop - start] = whitened[rows]
                yield rows, Block(out[: rows.stop - start])
                continue
            at = self._at(rows)
            block, roots = self.block(at, self.shift, out), None if plain else self.roots(at)
            yield rows, block if roots is None else block.scale(roots)

    def over_parts(self, function: Callable[[range], T], size: int = 0) -> Iterator[T]:
        """Narrow rows go to threads in parts; wide ones keep BLAS's own threads busy."""
        layout, _ = self.design.layout, self.shift
        if not size <= _PART < self.count or layout.response >= NARROW or layout.width > 500:
            return iter([function(range(self.count))])
        parts = [range(a, min(a + _PART, self.count)) for a in range(0, self.count, _PART)]
        return in_threads(function, parts)

    def total(
        self, function: Callable[[slice, Block], Any], size: int = 0, plain: bool = False
    ) -> Any:
        """The sum of a function over the blocks."""

        def add(part: range) -> Any:
            return reduce(
                operator.add, (function(*item) for item in self.blocks(part, size, plain))
            )

        return reduce(operator.add, self.over_parts(add, size))

    def each(
        self,
        function: Callable[[slice, Block], Array],
        width: int | None = None,
        plain: bool = False,
    ) -> Array:
        """A function's values for each row: a vector or, given a `width`, a matrix."""
        result = np.empty(self.count if width is None else (self.count, width), order="F")

        def fill(part: range) -> None:
            for rows, block in self.blocks(part, plain=plain):
                result[rows] = function(rows, block)

        if self.count:
            list(self.over_parts(fill))
        return result

    def _unordered_blocks(self, part: range) -> Iterator[Block]:
        """Where few rows are left out, copying a whole run and closing its gaps beats gathering."""
        positions, width = self.positions, self.design.layout.response + 1
        if (
            positions is None
            or self.whitened is not None
            or not 10_000 < len(self.table) < 1.15 * self.count
        ):
            yield from (block for _, block in self.blocks(part))
            return
        size, positions = _block_rows(width), positions[part.start : part.stop]
        out = self._buffer(size, width, len(self.table))
        starts = range(positions[0], positions[-1] + 1, size)
        for start, used in zip(starts, np.split(positions, positions.searchsorted(starts[1:]))):
            if len(used):
                run, count = slice(start, used[-1] + 1), len(used)
                block, roots = self.block(run, self.shift, out), self.roots(run)
                gaps = np.ones(len(block), dtype=bool)
                gaps[used - start] = False
                block = block if roots is None else block.scale(roots)
                yield block.closed_up(
                    gaps[:count].nonzero()[0], count + (~gaps[count:]).nonzero()[0], count
                )

    @cached_property
    def moments(self) -> Moments:
        def products(part: range) -> Array:
            with np.errstate(all="ignore"):
                return cross_products(self._unordered_blocks(part), len(self.shift))

        gram = reduce(operator.add, self.over_parts(products))
        self.design.check_range(gram)
        return Moments(gram, self.shift, self.count)

    def exact_sums(self, whole: Moments) -> Array:
        """These rows' part of the extended-precision cross-products."""

        def sums(part: range) -> Array:
            halves = np.zeros((4, *whole.gram.shape))
            for start in part[:: 16 * BATCH]:
                rows = slice(start, min(start + 16 * BATCH, part.stop))
                if self.whitened is None:
                    at = self._at(rows)
                    add_exact(halves, self.block(at, None), self.roots(at), whole)
                else:
                    unshifted = Moments(whole.gram, 0 * whole.shift, whole.count)
                    add_exact(halves, Block(self.whitened[rows]), None, unshifted)
            return halves

        return reduce(operator.add, self.over_parts(sums))

    def grouped_products(self, groups: Array, count: int) -> Array:
        """The cross-products of each group of rows, in one pass."""
        width, size = len(self.shift), max(64 * BATCH, 8 * count)
        size = max(min(size, 4_000_000 // self.design.layout.response), count)

        def products(part: range) -> Array:
            halves = np.zeros((count, width, width))
            out = self._buffer(size, self.design.layout.response + 1, len(part))
            for start in part[::size]:
                here = groups[start : min(start + size, part.stop)]
                at = self._at(start + np.argsort(here, kind="stable"))
                block, roots = self.block(at, self.shift, out), self.roots(at)
                block = block if roots is None else block.scale(roots)
                ends = np.bincount(here, minlength=count).cumsum()
                for half, first, end in zip(halves, [0, *ends], ends):
                    add_square(half, block[first:end])
            for half in halves:
                half += half.T.copy()
            return halves

        return reduce(operator.add, self.over_parts(products))

    def check_cells(self, width: int) -> None:
        if self.count * width > limits.CELLS:
            raise RegkitError(
                f"This needs all {self.count:,} rows of {width:,} columns in memory at once; the "
                f"limit is {limits.CELLS:,} cells. Use fewer columns, or absorb factors with many "
                "levels, as in 'y ~ x | firm'."
            )

    def matrix(self, plain: bool = False) -> Array:
        """All shifted raw columns at once, for the methods that cannot do without."""
        self.check_cells(len(self.shift))
        if self.whitened is not None and not plain:
            return self.whitened
        at = self._at(slice(0, self.count))
        block, roots = self.block(at, self.shift), None if plain else self.roots(at)
        return (block if roots is None else block.scale(roots)).solid()
