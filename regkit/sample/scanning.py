"""Rows in memory as cache-sized blocks, and sums over them. No design matrix is built."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.table import Table
from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.formula.layout import Product
from regkit.formula.parsing import Term
from regkit.formula.variables import Values
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import BATCH, NARROW, Block, Dummies, add_square
from regkit.linalg.links import Links
from regkit.linalg.moments import Moments, add_exact, add_fine
from regkit.linalg.trends import Trends
from regkit.linalg.whitening import Whitening
from regkit.runtime import cached_property, in_threads
from regkit.sample.predictor import FixedEffects, Predictor
from regkit.sample.reader import Ledger, Reader

T = TypeVar("T")
Blocks = Iterator[tuple[slice, Block]]

# Threads take parts of a fixed size, so sums do not depend on how many threads there are.
PART = 512 * BATCH


def _block_rows(width: int) -> int:
    return (64 if width <= NARROW else 16) * BATCH


class Working(NamedTuple):
    """A response and weights that stand in for a batch's own, and its part of a loss."""

    response: Array
    weights: Array
    loss: float = 0.0


@dataclass(slots=True)
class Batch:
    """Some rows of a sample, with their response, offset and weights kept apart.

    Attributes
    ----------
    response : ndarray
    offset : ndarray or float
    weights : ndarray or None
        The weights that the user gave, times any frequencies.
    frequencies : ndarray or None
    """

    rows: "Scanner"
    where: slice | Array  # among the rows used
    columns: Block  # raw, shifted and unweighted

    def _values(self, variable: int) -> Array:
        return self.rows.values[variable][0][self.rows.at(self.where)].astype(float, copy=False)

    @property
    def response(self) -> Array:
        return self._values(0)

    @property
    def offset(self) -> Array | float:
        return sum(map(self._values, self.rows.design.formula.offsets), 0.0)

    @property
    def weights(self) -> Array | None:
        return self.rows.weights_at(self.rows.at(self.where))

    @property
    def frequencies(self) -> Array | None:
        return self.rows.frequencies_at(self.rows.at(self.where))

    def index(self, predictor: Predictor) -> Array:
        """The linear predictor of each row, with its offset."""
        index = self.columns.times(self.rows.design.coding.to_raw(predictor.shifted))
        if predictor.origin or self.rows.design.formula.offsets:
            index.T[...] += predictor.origin + self.offset  # to each index, if there are several
        if predictor.absorbed is not None:
            index += self.rows.look_up(predictor.absorbed, predictor.absorbed.values, self.where)
        return index


class Scanner:
    """The values of a design's variables, served in blocks.

    Values are as long as the table, and `positions` says which count (None for all). A block is
    shifted; then, unless it is asked for plain, it gets any working response and weights, loses
    its absorbed effects, and is weighted or whitened.
    """

    reweighting: Callable[[Batch], Working] | None = None
    absorption: Absorption | None = None
    level_effects: Sequence[Array] = ()  # of each absorbed factor on each raw column
    whitening: Whitening | None = None
    whitened: Array | None = None  # all raw columns, where a whitening needs them at once
    noise: Array | None = None  # what whitening or absorbing leaves of a column that is rounding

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
        self.nobs = ledger.nobs

    def _numbers(self, name: str | None, at: slice | Array) -> Array | None:
        return (
            None if name is None else self.table.column(name).numbers[at].astype(float, copy=False)
        )

    def precisions_at(self, at: slice | Array) -> Array | None:
        values = self._numbers(self.reader.weights, at)
        return 1 / values if values is not None and self.reader.variances else values

    def frequencies_at(self, at: slice | Array) -> Array | None:
        return self._numbers(self.reader.frequencies, at)

    def weights_at(self, at: slice | Array) -> Array | None:
        precisions, counts = self.precisions_at(at), self.frequencies_at(at)
        return (
            counts if precisions is None else precisions if counts is None else precisions * counts
        )

    @cached_property
    def shift(self) -> Array:
        """Rough means of the raw columns, which keep their cross-products well conditioned."""
        layout, formula = self.design.layout, self.design.formula
        step = slice(0, self.count, self.count // 1000 + 1)
        with np.errstate(over="ignore"):
            sample = self.block(self.at(step), None, cells=False).dense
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

    def at(self, rows: slice | Array) -> slice | Array:
        return rows if self.positions is None else self.positions[rows]

    def level_keys(self, term: Term, where: slice | Array = slice(None)) -> Array:
        """One number per row for its combination of the term's levels."""
        variables, at = self.design.variables, self.at(where)
        if math.prod(variables[i].size for i in term) >= 2**62:
            raise RegkitError(
                f"{self.design.formula.label(term)} has too many possible combinations. Combine "
                "its columns into one, with groupby(...).ngroup()."
            )
        keys = self.values[term[0]][0][at]
        for i in term[1:]:
            keys = keys.astype(np.intp, copy=False) * variables[i].size + self.values[i][0][at]
        return keys

    @cached_property
    def absorbed_levels(self) -> tuple[list[Array], list[Array]]:
        """For each absorbed factor: the keys of the levels that occur, and each row's place."""
        keys, codes = [], []
        for term in self.design.formula.absorbed:
            found = self.level_keys(term)
            if len(term) > 1 or self.reader.filters:  # some combinations or levels may not occur
                found, present = pd.factorize(found, sort=True)
            else:
                present = np.arange(self.design.variables[term[0]].size)
            keys.append(present.astype(np.intp, copy=False))
            codes.append(found)
        return keys, codes

    def places_among(
        self, known: Sequence[Array], where: slice | Array = slice(None)
    ) -> tuple[list[Array], Array | np.bool_]:
        """Each row's place among each absorbed factor's `known` keys, and the rows without one."""
        own = self.__dict__.get("absorbed_levels")
        if own and all(map(operator.is_, own[0], known)):
            return [codes[where] for codes in own[1]], np.False_
        codes, unseen = [], np.False_
        for term, part in zip(self.design.formula.absorbed, known):
            places = keys = self.level_keys(term, where).astype(np.intp, copy=False)
            if term[1:] or len(part) < self.design.variables[term[0]].size:
                places = part.searchsorted(keys).clip(max=len(part) - 1)
                unseen = unseen | (part[places] != keys)
            codes.append(places)
        return codes, unseen

    def look_up(
        self, effects: FixedEffects, tables: Sequence[Array], where: slice | Array = slice(None)
    ) -> Array:
        """Each row's sum from `tables` shaped like the effects; NaN for a combination not seen."""
        codes, unseen = self.places_among(effects.keys, where)
        total = self.links(effects.keys, codes, effects.trends, where).times(tables)
        total[unseen] = np.nan
        return total

    def slope_variables(self, where: slice | Array = slice(None)) -> list[list[Array]]:
        """For each absorbed factor, the variables on which its levels have slopes."""
        formula, at = self.design.formula, self.at(where)
        return [
            [self.values[i][0][at].astype(float, copy=False) for i in term]
            for term in formula.slopes or [()] * len(formula.absorbed)
        ]

    def links(
        self,
        keys: Sequence[Array],
        codes: Sequence[Array],
        trends: Trends | None,
        where: slice | Array = slice(None),
    ) -> Links:
        """The columns of the absorbed effects in some rows, which have these `codes`."""
        slopes = []
        if trends is not None:
            each = enumerate(zip(codes, self.slope_variables(where)))
            slopes = [trends.columns(i, *pair) for i, pair in each]
        return Links(codes, list(map(len, keys)), slopes)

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
        weights = self.weights_at(at)
        return None if weights is None else np.sqrt(weights)

    def _buffer(self, size: int, width: int, most: int) -> Array:
        # Padding keeps the columns from competing for the same cache lines.
        return np.empty((min(size, most) + 8, width), order="F")

    def prepared(self, rows: slice | Array, out: Array | None) -> tuple[Block, float]:
        """Some rows as they enter the least-squares problem, and their part of any loss."""
        if self.whitened is not None:
            return Block(np.array(self.whitened[rows], order="F")), 0.0
        at, loss = self.at(rows), 0.0
        block = self.block(at, self.shift, out)
        if self.reweighting is None:
            roots = self.roots(at)
        else:
            block.dense[:, -1], weights, loss = self.reweighting(Batch(self, rows, block))
            roots = np.sqrt(weights)
        if self.absorption is not None:
            block = self._less_effects(block, self.absorption.links, rows)
        return block if roots is None else block.scale(roots), loss

    def _less_effects(self, block: Block, links: Links, rows: slice | Array) -> Block:
        if not block.dummies:
            links.subtract([part[:, 1:] for part in self.level_effects], block.dense[:, 1:], rows)
            columns = block.dense
        else:  # a row's effects lie side by side, and its own few entries are added to them
            columns = links.times(self.level_effects, rows)
            np.negative(columns, out=columns)
            columns[:, : block.dense.shape[1]] += block.dense
            flat, firsts = columns.reshape(-1), np.arange(len(block)) * block.width
            for own in block.dummies:
                flat[firsts + own.start + own.codes] += 1.0 if own.values is None else own.values
        columns[:, 0] = 0.0  # the effects absorb the constant
        return Block(columns)

    def _runs(self, part: range | None, size: int) -> Iterator[tuple[slice, Array]]:
        """Slices of the rows, each with the one buffer that they share."""
        part, layout = range(self.count) if part is None else part, self.design.layout
        size = size or _block_rows(layout.width if self.absorption else layout.response + 1)
        out = self._buffer(size, layout.response + 1, len(part))
        return ((slice(start, min(start + size, part.stop)), out) for start in part[::size])

    def blocks(self, part: range | None = None, size: int = 0, plain: bool = False) -> Blocks:
        """Each block overwrites the one before."""
        for rows, out in self._runs(part, size):
            yield (
                rows,
                self.block(self.at(rows), self.shift, out)
                if plain
                else self.prepared(rows, out)[0],
            )

    def over_parts(self, function: Callable[[range], T], size: int = 0) -> Iterator[T]:
        """Narrow rows go to threads in parts; wide ones keep BLAS's own threads busy."""
        layout, _ = self.design.layout, self.shift
        if not size <= PART < self.count or layout.response >= NARROW or layout.width > 500:
            return iter([function(range(self.count))])
        parts = [range(a, min(a + PART, self.count)) for a in range(0, self.count, PART)]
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

    def sum(self, function: Callable[[Batch], T]) -> T:
        return self.total(lambda where, block: function(Batch(self, where, block)), plain=True)

    def linear_index(self, predictor: Predictor) -> Array:
        width = predictor.indexes if predictor.shifted.ndim > 1 else None
        return self.each(lambda *item: Batch(self, *item).index(predictor), width, plain=True)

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

    @property
    def _is_transformed(self) -> bool:
        return bool(self.reweighting or self.absorption or self.whitening)

    def _unordered_blocks(self, part: range) -> Iterator[tuple[Block, float]]:
        """Where few rows are left out, copying a whole run and closing its gaps beats gathering."""
        positions, width = self.positions, self.design.layout.response + 1
        if (
            positions is None
            or self._is_transformed
            or not 10_000 < len(self.table) < 1.15 * self.count
        ):
            yield from (self.prepared(*run) for run in self._runs(part, 0))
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
                fillers = count + (~gaps[count:]).nonzero()[0]
                yield block.closed_up(gaps[:count].nonzero()[0], fillers, count), 0.0

    @cached_property
    def moments(self) -> Moments:
        def products(part: range) -> Moments:
            half, total = np.zeros((len(self.shift),) * 2), 0.0
            with np.errstate(all="ignore"):
                for block, loss in self._unordered_blocks(part):
                    add_square(half, block)
                    total += loss
            return Moments(half + half.T, self.shift, len(part), total)

        moments = reduce(operator.add, self.over_parts(products))
        if self.reweighting is None:  # a step that overshoots is for its caller to shorten
            self.design.check_range(moments.gram)
        return moments if self.nobs == self.count else replace(moments, count=self.nobs)

    def exact_sums(self, whole: Moments, fine: bool = False) -> Array:
        """These rows' part of the extended-precision cross-products. If `fine` ones will do, the
        sums are quicker for rows that need no exact product with their weights."""
        transformed, step = self._is_transformed, (32 if fine else 16) * BATCH
        whole = replace(whole, shift=0 * whole.shift) if transformed else whole

        def sums(part: range) -> Array:
            halves = np.zeros((4, *whole.gram.shape))
            for start in part[::step]:
                at = self.at(rows := slice(start, min(start + step, part.stop)))
                block = self.prepared(rows, None)[0] if transformed else self.block(at, None)
                roots = None if transformed else self.roots(at)
                if fine and roots is None:
                    add_fine(halves, block, whole)
                else:
                    add_exact(halves, block, roots, whole)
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
                at = self.at(start + np.argsort(here, kind="stable"))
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
        rows = slice(0, self.count)
        return (
            self.block(self.at(rows), self.shift) if plain else self.prepared(rows, None)[0]
        ).solid()
