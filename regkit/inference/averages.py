"""Sums over the rows of the mean and of its slopes, with their gradients in the coefficients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.fit import Fit
from regkit.formula.design import Design
from regkit.formula.variables import Values
from regkit.inference.prediction import disputed
from regkit.linalg.block import Block
from regkit.runtime import cached_property
from regkit.sample.derivatives import derivatives
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

_CELLS = 100_000  # of slopes at a time, where a row has one for each outcome and index


def raw_columns(design: Design, variable: int) -> list[int]:
    layout, sizes = design.layout, [range(v.size) for v in design.variables]
    return [
        place
        for number, piece in enumerate(layout.pieces)
        if variable in piece.factors
        for place in layout.places(number, [sizes[i] for i in piece.factors])
    ]


class Sums:
    """Sums over one part of the rows. Each has a row for each outcome, of the quantity and then
    its gradient in the raw columns of each index."""

    def __init__(self, fit: Fit, rows: Rows) -> None:
        self.fit, self.rows, self.link = fit, rows, fit.link
        self.width = fit.predictor.indexes
        self.raw = fit.design.coding.to_raw(fit.predictor.shifted).reshape(-1, self.width)

    def _with(self, changes: dict[int, Values], shift: Array) -> Rows:
        rows = self.rows.changed(
            values=[changes.get(i, own) for i, own in enumerate(self.rows.values)]
        )
        rows.shift = shift
        if self.fit.absorbed:
            rows.absorbed_levels = self.rows.absorbed_levels
        return rows

    def _total(
        self, rows: Rows, function: Callable[[Batch], tuple[Any, Array]], swept: bool = True
    ) -> Array:
        """`function` gives a batch's quantities, and its columns' multipliers in the gradient."""

        def sums(where: slice, block: Block) -> Array:
            batch, count = Batch(rows, where, block), len(block)
            values, slopes = (np.reshape(part, (count, -1)) for part in function(batch))
            if (counts := batch.frequencies) is not None:
                values, slopes = values * counts[:, None], slopes * counts[:, None]
            products = batch.columns.cross(slopes)
            if swept and (absorption := self.rows.absorption) and not self.link.is_linear:
                # The absorbed effects move against the coefficients.
                by_level = absorption.links.sums(Block(slopes), batch.where, None)
                products -= sum(a.T @ b for a, b in zip(self.rows.level_effects, by_level))
            gradients = products.T.reshape(-1, self.width * len(products))
            return np.column_stack([values.sum(axis=0), gradients])

        cells = len(self.link.outcomes) * self.width
        return rows.total(sums, cells and _CELLS // cells, plain=True)

    def mean(self, changes: dict[int, Values]) -> Array:
        def means(batch: Batch) -> tuple[Array, Array]:
            index = batch.index(self.predictor)
            return self.link.mean(index), self.link.slope(index)

        rows = self._with(changes, self.rows.shift)
        return self._total(rows, means) * (
            np.nan if disputed(self.fit, rows.linear_index).any() else 1
        )

    @cached_property
    def predictor(self) -> Any:
        """In a difference of linear means, the level of the response would only cost digits."""
        predictor = self.fit.predictor
        return type(predictor)(predictor.shifted) if self.link.is_linear else predictor

    @cached_property
    def index(self) -> Array:
        linear = self.link.is_linear  # whose slopes are the same anywhere
        return np.zeros(self.rows.count) if linear else self.rows.linear_index(self.predictor)

    def _bending(self, move: Callable[[Any], Array]) -> Array:
        """The slope along a move of each row's index, with the gradient's part from that index."""

        def parts(batch: Batch) -> tuple[Array, Array]:
            index, moved = self.index[batch.where], move(batch.where)
            slopes = self.link.slope(index).reshape(len(index), -1, self.width)
            moved = np.broadcast_to(moved, (len(index), self.width))
            return np.einsum("ick,ik->ic", slopes, moved), self.link.bend(
                index, moved.reshape(index.shape)
            )

        return self._total(self.rows, parts)

    @cached_property
    def _unit_moves(self) -> Array:
        if self.link.is_linear:
            return self.rows.nobs * np.eye(1, 1 + len(self.raw))[None]
        return np.array([self._bending(lambda _, unit=unit: unit) for unit in np.eye(self.width)])  # type: ignore[misc]

    def column(self, place: int) -> Array:
        """The slope in a raw column that enters nothing else."""
        sums = np.tensordot(self.raw[place], self._unit_moves, 1)
        sums[:, 1 + place :: len(self.raw)] += self._unit_moves[:, :, 0].T
        return sums

    def slope(self, name: str, users: Sequence[int]) -> Array:
        """By the product rule. A last row counts, for each user, the rows where it has a slope."""
        design, moves = self.rows.design, np.zeros((self.rows.count, self.width))
        sums, sloped = np.zeros((1, 1 + self.raw.size)), list[int]()
        for i, derivative in derivatives(self.rows, name, users).items():
            sloped.append(sum(int(np.count_nonzero(self.rows.used(part))) for part in derivative))
            if i in design.formula.offsets:
                moves += self.rows.used(derivative[0])[:, None]
                continue
            own = np.zeros(len(self.raw))
            own[raw_columns(design, i)] = 1.0

            def parts(batch: Batch, own: Array = own, moves: Array = moves) -> tuple[Array, Array]:
                moves[batch.where] += batch.columns.times(self.raw * own[:, None])
                slopes = self.link.slope(self.index[batch.where])
                return np.zeros((len(slopes), max(len(self.link.outcomes), 1))), slopes

            found = self._total(
                self._with({i: derivative}, 0 * self.rows.shift), parts, swept=False
            )
            sums = sums + found * np.append(0, np.tile(own, self.width))
        if self.link.is_linear:
            total = self.rows.nobs * np.average(moves[:, 0], weights=self.rows.frequencies)
            sums = sums + total * np.eye(1, 1 + len(self.raw))
        else:
            sums = sums + self._bending(moves.__getitem__)
        return np.vstack([sums, np.pad(sloped, (0, sums.shape[1] - len(sloped)))])
