"""Sums over the rows of the mean and of its slopes, with their gradients in the coefficients."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from regkit.arrays import Array
from regkit.data.columns import Column
from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.formula.design import Design
from regkit.formula.variables import Values
from regkit.inference.prediction import at_limit, disputed, is_separated
from regkit.linalg.block import Block, Dummies, indicator_matrix
from regkit.runtime import cached_property
from regkit.sample.derivatives import derivatives, with_columns
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

# A batch stays in the cache: so many rows, or slopes where a row has several.
_ROWS, _CELLS = 16_384, 100_000
# A sum is smooth in a move of all indexes, so a series through a few moves gives any other. It is
# used if its last terms are this share of the smallest sum.
_NODES, _CONVERGED = (24, 48, 96), 1e-11


def raw_columns(design: Design, variable: int, level: int | None = None) -> list[int]:
    """Those that a variable enters, or one level of it."""
    layout, variables = design.layout, design.variables
    return [
        place
        for number, piece in enumerate(layout.pieces)
        if variable in piece.factors
        for place in layout.places(
            number,
            [
                [level] if i == variable and level is not None else range(variables[i].size)
                for i in piece.factors
            ],
        )
    ]


def stands_alone(design: Design, users: Sequence[int]) -> bool:
    """Whether the users are one variable that is a term of its own and in no other."""
    return len(users) == 1 and [t for t in design.formula.terms if users[0] in t] == [(users[0],)]


class Sums:
    """Sums over one part of the rows, by group and outcome. Each is the quantity, then its gradient
    in the raw columns of each index, and in any absorbed effects that move it.

    With `logged`, they are of the logarithm of the mean. `fixed` sets columns to one value.
    """

    def __init__(
        self,
        fit: Fit,
        groups: Array | None = None,
        logged: bool = False,
        fixed: Sequence[Column] = (),
    ) -> None:
        self.fit, self.link, self.groups, self.logged = fit, fit.link, groups, logged
        self.rows = with_columns(fit.rows, fixed) if fixed else fit.rows
        self.curved = logged or not self.link.is_linear
        self.width, self.outcomes = fit.predictor.indexes, max(len(self.link.outcomes), 1)
        self.raw = fit.design.coding.to_raw(fit.predictor.shifted).reshape(-1, self.width)
        moved = fit.absorbed.values if fit.absorbed and self.curved else ()
        self.length = 1 + self.raw.size + sum(map(len, moved))
        self.counts = np.array([self.rows.nobs])
        if groups is not None:
            self.counts = np.bincount(groups, self.rows.frequencies)

    def _with(self, changes: Mapping[int, Values]) -> Rows:
        values = [changes.get(i, own) for i, own in enumerate(self.rows.values)]
        rows = self.rows.changed(values=values)
        rows.shift = self.rows.shift
        if self.fit.absorbed:
            rows.absorbed_levels = self.rows.absorbed_levels
        return rows

    def _cross(self, batch: Batch, block: Block, slopes: Array) -> Array:
        """``slopes.T @ block`` within each group."""
        slopes = slopes.reshape(len(block), -1)
        if (counts := batch.frequencies) is not None:
            slopes = slopes * counts[:, None]
        if self.groups is not None:
            codes, matrix = self.groups[batch.where], block.compact()
            if dense := isinstance(matrix, np.ndarray):
                matrix = np.ascontiguousarray(matrix)
            groups = (Dummies(0, len(self.counts), codes, own) for own in slopes.T)
            sums = (indicator_matrix(own) @ matrix for own in groups)
            return np.stack([part if dense else part.toarray() for part in sums], axis=1)
        if slopes.size < _CELLS / 2:
            return block.cross(slopes).T[None]
        parts = [(indicator_matrix(own) @ slopes).T for own in block.dummies]
        return np.hstack([slopes.T @ block.dense, *parts])[None]

    def _with_effects(self, batch: Batch) -> Block:
        block, absorption = batch.columns, self.fit.rows.absorption
        for i in range(len(absorption.links.codes)) if absorption and self.curved else ():
            assert absorption is not None
            own = absorption.links.dummies(i, batch.where)
            more = tuple(part._replace(start=part.start + block.width) for part in own)
            block = Block(block.dense, block.dummies + more)
        return block

    def _summed(self, batch: Batch, values: Array, slopes: Array) -> Array:
        """From each row's quantities, and their derivatives in its indexes."""
        count = len(batch.columns)
        totals = self._cross(batch, Block(values.reshape(count, -1)), np.ones(count))[:, 0, :, None]
        gradients = self._cross(batch, self._with_effects(batch), slopes)
        return np.concatenate([totals, gradients.reshape(*totals.shape[:2], -1)], axis=2)

    def _total(self, rows: Rows, function: Callable[[Batch], Array], moves: int = 1) -> Array:
        size = max(min(_CELLS // (moves * self.outcomes * self.width), _ROWS), self.length)
        return rows.total(lambda *item: function(Batch(rows, *item)), size, plain=True)

    def _index(self, batch: Batch) -> Array:
        """In a difference of linear means, the level of the response would only cost digits."""
        predictor = self.fit.predictor
        return batch.index(predictor if self.curved else type(predictor)(predictor.shifted))

    def _positive(self, index: Array) -> Array:
        means = self.link.mean(index).reshape(len(index), -1)
        if (means <= 0).any():
            raise RegkitError(
                "Some fitted means are zero or negative, so they have no proportional change. Use "
                "method='dydx' or 'dyex', or a model with a log link."
            )
        return means

    def _means(self, index: Array) -> tuple[Array, Array]:
        if not self.logged:
            return self.link.mean(index), self.link.slope(index)
        means = self._positive(index)
        return np.log(means), self.link.slope(index).reshape(*means.shape, -1) / means[:, :, None]

    def _identified(self, rows: Rows) -> Array | float:
        """NaN where separation leaves the means of altered rows open, or else their errors."""
        fit = self.fit
        if rows is not fit.rows and disputed(fit, rows.linear_index).any():
            return np.nan
        if not is_separated(fit):
            return 1.0
        # A row that stays at its own limit leaves out about one row's share of the variance.
        moved = at_limit(fit, rows.linear_index(fit.predictor)) & ~self._at_own_limit
        factors = np.ones((len(self.counts), self.outcomes, self.length))
        factors[self._counted(moved) > 0, 1:] = np.nan
        return factors

    @cached_property
    def _at_own_limit(self) -> Array:
        return at_limit(self.fit, self.fit.rows.linear_index(self.fit.predictor))

    def _counted(self, marked: Array) -> Array:
        """The marked observations, by group and outcome."""
        groups = np.zeros(len(marked), dtype=np.intp) if self.groups is None else self.groups
        coded = Dummies(0, len(self.counts), groups, self.rows.frequencies)
        return indicator_matrix(coded) @ marked.astype(float)

    def within_limits(self) -> Array:
        """By group and outcome, the observations whose means separation leaves free."""
        return self._counted(~self._at_own_limit)

    def mean(self, changes: Mapping[int, Values]) -> Array:
        rows = self._with(changes)
        total = self._total(rows, lambda b: self._summed(b, *self._means(self._index(b))))
        return total * self._identified(rows)

    def absorbed_columns(self) -> Array:
        """The sums of the absorbed effects' columns."""
        absorption = self.fit.rows.absorption
        assert absorption is not None
        ones = Block(np.ones((self.rows.count, 1)))
        sums = absorption.links.sums(ones, slice(0, len(ones)), self.rows.frequencies)
        return np.concatenate(sums)[:, 0]

    def _moved(self, rows: Rows, count: int, moves: Callable[[Block], Array]) -> Array:
        """The mean after each of several moves of the rows' indexes."""

        def sums(batch: Batch) -> Array:
            index = self._index(batch)
            moved = index.reshape(len(index), 1, -1) + moves(batch.columns)
            return self._summed(batch, *self._means(moved.reshape(-1, *index.shape[1:])))

        total = self._total(rows, sums, count)
        return total.reshape(len(total), count, self.outcomes, -1).swapaxes(0, 1)

    def _all_moved(self, rows: Rows, moves: Array) -> Array:
        """The same, where all rows move alike."""
        middle, half = (moves.max() + moves.min()) / 2, np.ptp(moves) / 2
        for count in (n for n in _NODES if 2 * n < len(moves) and self.width == 1 and half):
            nodes = chebyshev.chebpts1(count)
            found = self._moved(rows, count, lambda _, x=nodes: middle + half * x[:, None])  # type: ignore[misc]
            series = np.tensordot(np.linalg.inv(chebyshev.chebvander(nodes, count - 1)), found, 1)
            # The first two are the sums of the means and of their slopes.
            if (abs(series[-2:, ..., :2]) <= _CONVERGED * abs(found[..., :2]).min(axis=0)).all():
                terms = chebyshev.chebvander((moves[:, 0] - middle) / half, count - 1)
                return np.tensordot(terms, series, 1)
        return self._moved(rows, len(moves), lambda _: moves)

    def levels(self, i: int) -> Array:
        """The mean with all rows at each level of a variable, up to a constant. One pass at the
        first level serves, since the others have the same columns in other places."""
        design, length = self.fit.design, len(self.rows.table)
        count, alone = design.variables[i].size, stands_alone(design, [i])
        if self.fit.rivals or is_separated(self.fit):
            return np.array([self.mean({i: [np.full(length, code)]}) for code in range(count)])
        first, second = (np.array(raw_columns(design, i, code)) for code in (0, 1))
        places = first + np.arange(count)[:, None] * (second - first)
        if self.curved or not alone:
            rows = self._with({i: [np.zeros(length, dtype=np.int8)]})
        if not self.curved:
            own = self.counts[:, None]
            if not alone:
                sums = self._total(
                    rows, lambda b: self._cross(b, b.columns, np.ones(len(b.columns)))
                )
                own = sums[:, 0, first]
            sums = np.zeros((count, len(own), 1, self.length))
            sums[:, :, 0, 0] = self.raw[places, 0] @ own.T
            sums[np.arange(count)[:, None], :, 0, 1 + places] = own.T
            return sums
        moves = self.raw[places] - self.raw[first]
        if alone:
            sums = self._all_moved(rows, moves[:, 0])
        else:
            matrix = np.zeros((len(self.raw), count * self.width))
            matrix[first] = moves.swapaxes(0, 1).reshape(len(first), -1)
            sums = self._moved(rows, count, lambda b: b.times(matrix).reshape(len(b), count, -1))
        for start in range(1, 1 + self.raw.size, len(self.raw)):
            own = sums[..., start + first]
            sums[..., start + first] = 0.0
            sums[np.arange(count)[:, None], :, :, start + places] = own.transpose(0, 3, 1, 2)
        return sums

    def _along(self, batch: Batch, move: Array) -> tuple[Array, Array]:
        """The slope along a move of each row's index, with the gradient's part from that index;
        and each row's derivatives in the move."""
        index = self._index(batch) if self.curved else np.zeros(len(batch.columns))
        shape = len(index), self.outcomes, self.width
        move, slopes = np.broadcast_to(move, shape[::2]), self.link.slope(index).reshape(shape)
        bends = self.link.bend(index, move.reshape(index.shape)).reshape(shape)
        values = np.einsum("ick,ik->ic", slopes, move)
        if self.logged:
            means = self._positive(index)
            values, slopes = values / means, slopes / means[:, :, None]
            bends = bends / means[:, :, None] - values[:, :, None] * slopes
        return self._summed(batch, values, bends), slopes

    @cached_property
    def _unit_moves(self) -> Array:
        if not self.curved:
            return (self.counts[:, None] * np.eye(1, self.length))[None, :, None]
        sums = [
            self._total(self.rows, lambda batch, unit=unit: self._along(batch, unit)[0])  # type: ignore[misc]
            for unit in np.eye(self.width)
        ]
        return np.array(sums) * self._identified(self.rows)

    def column(self, place: int) -> Array:
        """The slope in a raw column that enters nothing else."""
        units = self._unit_moves
        sums = np.einsum("k,k...->...", self.raw[place], units)
        sums[..., 1 + place : 1 + self.raw.size : len(self.raw)] += units[..., 0].transpose(1, 2, 0)
        return sums

    def slope(self, name: str, users: Sequence[int], proportional: bool) -> Array:
        """By the product rule. If `proportional`, it is the slope in the column's logarithm."""
        design, offset, parts = self.rows.design, None, []
        for i, derivative in derivatives(self.rows, name, users, self.fit.rows).items():
            if proportional:
                derivative = [part * self.rows.table.column(name).numbers for part in derivative]
            if i in design.formula.offsets:
                offset = derivative[0] + (0.0 if offset is None else offset)
            else:
                own = np.zeros(len(self.raw))
                own[raw_columns(design, i)] = 1.0
                parts.append((self._with({i: derivative}), own))

        def sums(batch: Batch) -> Array:
            at = self.rows.at(batch.where)
            blocks = [(rows.block(at, None), own) for rows, own in parts]
            move = np.zeros(1) if offset is None else offset[at][:, None]
            move = sum((block.times(self.raw * own[:, None]) for block, own in blocks), move)
            total, slopes = self._along(batch, move)
            for block, own in blocks:
                gradients = self._cross(batch, block, slopes) * own
                total[..., 1 : 1 + self.raw.size] += gradients.reshape(*total.shape[:2], -1)
            return total

        return self._total(self.rows, sums) * self._identified(self.rows)
