"""A sample in memory: which rows it has, and how to get others from it."""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import narrowed, spread_out, taken
from regkit.data.table import Table
from regkit.errors import RegkitError, shown
from regkit.formula.design import Design
from regkit.formula.facts import PREDICT
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import Block
from regkit.linalg.trends import Trends
from regkit.linalg.whitening import Whitening
from regkit.runtime import cached_property
from regkit.sample.absorbing import level_sums_of, take_effects, trends_of
from regkit.sample.reader import Ledger, Reader, evaluate, read_new, unseen_levels, with_defaults
from regkit.sample.scanning import Batch, Scanner, Working

T = TypeVar("T")


@dataclass(frozen=True)
class _Stored:
    """A working response and weights, computed once for several passes."""

    response: Array
    weights: Array
    loss: float

    def __call__(self, batch: Batch) -> Working:
        first = isinstance(batch.where, slice) and batch.where.start == 0
        return Working(self.response[batch.where], self.weights[batch.where], self.loss * first)


def shuffled_folds(count: int, folds: int, seed: int) -> Array:
    """The folds of scikit-learn's ``KFold(shuffle=True)``."""
    sizes = count // folds + (np.arange(folds) < count % folds)
    ids = np.empty(count, dtype=np.intp)
    ids[np.random.RandomState(seed).permutation(count)] = np.repeat(np.arange(folds), sizes)
    return narrowed(ids, folds)


class Rows(Scanner):
    """The rows of a table that a model uses. `Partitions` is the counterpart for Dask."""

    uses_threads = True
    # Once effects are absorbed: the response's weighted sum, and what they take of its square.
    response_sums = 0.0, 0.0

    @classmethod
    def read(cls, reader: Reader, table: Table) -> "Rows":
        positions, ledger = reader.select(table)
        ledger.require_rows()
        return cls(reader, table, *reader.learn(table, positions), positions, ledger)

    @classmethod
    def of_design(cls, reader: Reader, table: Table, design: Design, shift: Array) -> "Rows":
        """Rows read under a design that was settled on others."""
        positions, ledger = reader.select(table)
        rows = cls(reader, table, design, evaluate(design, table, positions), positions, ledger)
        rows.shift = shift
        return rows

    @classmethod
    def new(cls, design: Design, table: Table, shift: Array) -> "Rows":
        """Rows to predict for: all that are complete, without weights."""
        table, positions, values = read_new(design, table)
        ledger = Ledger(len(table), len(table if positions is None else positions))
        rows = cls(Reader(design.formula, design.scope), table, design, values, positions, ledger)
        rows.shift = shift
        return rows

    @classmethod
    def to_score(
        cls, design: Design, table: Table, shift: Array, weights: str | None
    ) -> tuple["Rows", int]:
        """New rows with their response, less those of a level that the design lacks; and how
        many those are."""
        reader, table = Reader(design.formula, design.scope, weights), with_defaults(design, table)
        positions, ledger = reader.select(table)
        if ledger.used and (unseen := unseen_levels(design, table, positions)).any():
            table = table.with_column("(seen)", ~unseen)
            reader = reader.filtered("(seen)", "new level")
        kept, used = reader.select(table)
        rows = cls(reader, table, design, evaluate(design, table, kept, PREDICT), kept, used)
        rows.shift = shift
        return rows, ledger.used - used.used

    def changed(self, **changes: Any) -> "Rows":
        """The same rows with other parts, and no whitening or sums carried over."""
        parts = {name: getattr(self, name) for name in ("reader", "table", "design", "values")}
        return Rows(**{**parts, "positions": self.positions, "ledger": self.ledger, **changes})

    def with_design(self, design: Design) -> "Rows":
        if design.pieces == self.design.pieces and design.variables is self.design.variables:
            rows = copy.copy(self)  # the raw columns are the same, and so are their sums
            rows.design = design
            return rows
        found = {id(v): values for v, values in zip(self.design.variables, self.values)}
        rows = self.changed(design=design, values=[found[id(v)] for v in design.variables])
        if self.reweighting is not None:
            rows = rows.working(self._stored)
        if self.absorption is not None and design.formula.absorbed:
            rows.absorbed_levels, rows.trends = self.absorbed_levels, self.trends
            return rows.absorb(self.absorption)
        return rows if self.whitening is None else rows.whiten(self.whitening)

    def where(
        self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str, relearn: bool
    ) -> "Rows":
        name = f"({reason} {len(self.reader.filters)})"
        table, reader = self.table.derive(name, keep, needs), self.reader.filtered(name, reason)
        positions, ledger = reader.select(table)
        ledger.require_rows()
        design, values = self.design, self.values
        if relearn and design.learns:
            design, values = reader.relearn(table, positions, design)
        return Rows(reader, table, design, values, positions, ledger)

    def at_positions(self, positions: Array) -> "Rows":
        counts = self.frequencies_at(positions)
        repeats = 0 if counts is None else int(counts.sum()) - len(positions)
        ledger = Ledger(len(self.table), len(positions), {}, repeats)
        return self.changed(positions=positions, ledger=ledger).under(self)

    def under(self, other: Any) -> "Rows":
        if other.design is not self.design:
            return Rows.of_design(self.reader, self.table, other.design, other.shift)
        rows = self.changed()
        rows.shift = other.shift
        return rows

    def attach(self, value: Any, role: str) -> tuple["Rows", str]:
        rows = copy.copy(self)
        rows.table, name = self.table.attach(value, role, self.positions)
        return rows, name

    def in_memory(self, purpose: str) -> "Rows":
        return self

    def reduce(
        self, function: Callable[["Rows"], T], merge: Any = operator.add, needs: Sequence[str] = ()
    ) -> T:
        return function(self)

    def map(self, function: Callable[["Rows"], T], like: object) -> T:
        return function(self)

    def reduce_and_keep(self, function: Callable[["Rows"], tuple[T, Array]]) -> tuple[T, pd.Series]:
        total, values = function(self)
        return total, pd.Series(values, self.places)

    def shuffled(self, folds: int, seed: int) -> Callable[[Table], Array]:
        return self.as_column(shuffled_folds(self.count, folds, seed))

    def as_column(self, values: Array) -> Callable[[Table], Array]:
        """What `Table.derive` takes, for values of the rows used."""
        return lambda table: spread_out(values, self.positions, len(table))

    def verify(self) -> None:
        self.table.verify()

    @cached_property
    def index(self) -> pd.Index:
        return taken(self.table.index, self.positions)

    @property
    def places(self) -> Array:
        """The rows' positions in the table, even where all are used."""
        return np.arange(self.count) if self.positions is None else self.positions

    def label(self, row: Any) -> str:
        return self.table.label(row if self.positions is None else self.positions[row])

    def labelled(self, labels: Sequence[Any]) -> Array:
        """Which rows of the table have these index labels, each of which the fit must use."""
        index, marked = self.table.index, np.zeros(len(self.table), dtype=bool)
        for label in labels:
            own = np.zeros(len(index), dtype=bool)
            if not isinstance(label, bool | np.bool_) and label in index:
                own[index.get_loc(label)] = True
            if (count := np.count_nonzero(self.used(own))) != 1:
                advice = (
                    "Give the data a unique index." if count else "Name rows by their index labels."
                )
                raise RegkitError(
                    f"{count} of the fit's rows have the label {shown(label)}. {advice}"
                )
            marked |= own
        return marked

    def among(self, table: Table) -> Array:
        """Which rows of a table, the same or another with matching labels, these rows are."""
        if table.index.equals(self.table.index):
            return spread_out(np.ones(self.count, dtype=bool), self.positions, len(table))
        return table.index.isin(self.index)

    def used(self, values: Array) -> Array:
        return taken(values, self.positions)

    @cached_property
    def response(self) -> Array:
        return self.used(self.values[0][0]).astype(float, copy=False)

    @cached_property
    def offset(self) -> Any:
        return sum(self.used(self.values[i][0]).astype(float) for i in self.design.formula.offsets)

    @cached_property
    def weights(self) -> Array | None:
        return self.weights_at(slice(None) if self.positions is None else self.positions)

    @cached_property
    def precisions(self) -> Array | None:
        """The weights without the frequencies."""
        return self.precisions_at(self.at(slice(0, self.count)))

    @cached_property
    def frequencies(self) -> Array | None:
        return self.frequencies_at(self.at(slice(0, self.count)))

    def by_precision(self, residuals: Array) -> Array:
        """Residuals as those of an observation whose precision is 1."""
        return residuals if (own := self.precisions) is None else residuals * np.sqrt(own)

    def per_observation(self, weighted: Array) -> Array:
        """Weighted values of rows, as those of each observation that a row stands for."""
        return weighted if self.frequencies is None else (weighted.T / np.sqrt(self.frequencies)).T

    @cached_property
    def log_det(self) -> float:
        if self.whitening is not None:
            return self.whitening.log_det
        if self.precisions is None:
            return 0.0
        return -self.nobs * float(np.average(np.log(self.precisions), weights=self.frequencies))

    def whiten(self, whitening: Whitening) -> "Rows":
        if self.frequencies is not None:
            raise RegkitError(
                "Correlated errors need each observation's own place, which frequencies do not "
                "give. Repeat the rows instead."
            )
        rows, plain = self.under(self), self.matrix(plain=True)
        rows.noise, rows.whitened = whitening.noise(plain, self.shift), whitening.apply(plain)
        rows.whitening = whitening
        return rows

    def working(self, function: Callable[[Batch], Working]) -> "Rows":
        rows = self.changed()
        rows.reweighting, rows.shift = function, self.shift.copy()
        rows.shift[self.design.layout.response] = 0.0
        if self.design.formula.absorbed:
            rows.absorbed_levels, rows.trends = self.absorbed_levels, self.trends
            rows.dummies = self.dummies
        return rows

    @cached_property
    def _stored(self) -> _Stored:
        reweighting, losses = self.reweighting, {}
        assert reweighting is not None

        def both(where: slice, block: Block) -> Array:
            with np.errstate(all="ignore"):
                *values, losses[where.start] = reweighting(Batch(self, where, block))
            return np.array(values).T

        response, weights = self.each(both, 2, plain=True).T
        return _Stored(response, weights, sum(losses[start] for start in sorted(losses)))

    @property
    def loss(self) -> float:
        if not self.design.formula.absorbed:
            return self.moments.finite_loss
        stored = self._stored  # absorbing is dear, and needless if the step is to be shortened
        return (
            stored.loss if np.isfinite(stored.response.sum() + stored.weights.sum()) else math.nan
        )

    @property
    def working_weights(self) -> Array | None:
        return self.weights if self.reweighting is None else self._stored.weights

    @property
    def absorbed_keys(self) -> Sequence[Array]:
        return self.absorbed_levels[0]

    @cached_property
    def trends(self) -> Trends | None:
        return trends_of(self)

    @cached_property
    def dummies(self) -> Absorption:
        """The absorbed effects' columns, under the rows' own weights."""
        links = self.links(*self.absorbed_levels, self.trends)
        links.frequencies = self.frequencies
        return Absorption.of(links, self.weights)

    def settled(self) -> "Rows":
        """A copy in which any working response and weights are computed once and for all."""
        rows = copy.copy(self)
        if self.reweighting is not None:
            rows.reweighting = rows._stored = self._stored
        return rows

    def absorb(self, absorption: Absorption | None = None) -> "Rows":
        """These rows less the absorbed effects, which are held by level and never by row."""
        if absorption is None and self.absorption is not None:
            return self
        if absorption is None:
            absorption = self.dummies
            if self.reweighting is not None:
                absorption = absorption.reweighted(self.working_weights)
        rows = self.settled()
        sums = level_sums_of(rows, absorption.links, rows.working_weights)
        take_effects(rows, absorption, sums, self._stored.loss if self.reweighting else 0.0)
        rows.absorption = absorption
        return rows

    def weigh(self, columns: Array) -> Array:
        """Other columns of these rows, as the model's enter the least-squares problem."""
        if (step := self.whitening or self.absorption) is not None:
            return step.apply(columns)
        weights = self.working_weights
        return columns if weights is None else columns * np.sqrt(weights)[:, None]

    def unweighted(self, values: Array) -> Array:
        weights = self.working_weights
        return values if weights is None else (values.T / np.sqrt(weights)).T
