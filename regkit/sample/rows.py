"""A sample in memory: which rows it has, and how to get others from it."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out, taken
from regkit.data.table import Table
from regkit.errors import RegkitError, shown
from regkit.formula.design import Design
from regkit.linalg.whitening import Whitening
from regkit.runtime import cached_property
from regkit.sample.reader import Ledger, Reader, evaluate, read_new
from regkit.sample.scanning import Scanner

T = TypeVar("T")


class Rows(Scanner):
    """The rows of a table that a model uses. `Partitions` is the counterpart for Dask."""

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
    def new(cls, design: Design, table: Table, shift: Array, response: bool = False) -> "Rows":
        """Rows to predict for: all that are complete, without weights."""
        table, positions, values = read_new(design, table, response)
        ledger = Ledger(len(table), len(table if positions is None else positions))
        rows = cls(Reader(design.formula, design.scope), table, design, values, positions, ledger)
        rows.shift = shift
        return rows

    def changed(self, **changes: Any) -> "Rows":
        """The same rows with other parts, and no whitening or sums carried over."""
        parts = {name: getattr(self, name) for name in ("reader", "table", "design", "values")}
        return Rows(**{**parts, "positions": self.positions, "ledger": self.ledger, **changes})

    def with_design(self, design: Design) -> "Rows":
        """The same rows under a design whose variables are among this one's."""
        if design.pieces == self.design.pieces and design.variables is self.design.variables:
            rows = copy.copy(self)  # the raw columns are the same, and so are their sums
            rows.design = design
            return rows
        found = {id(v): values for v, values in zip(self.design.variables, self.values)}
        rows = self.changed(design=design, values=[found[id(v)] for v in design.variables])
        return rows if self.whitening is None else rows.whiten(self.whitening)

    def where(
        self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str, relearn: bool
    ) -> "Rows":
        """The rows that `keep` marks. With `relearn`, transforms learn from those alone."""
        name = f"({reason} {len(self.reader.filters)})"
        table, reader = self.table.derive(name, keep, needs), self.reader.filtered(name, reason)
        positions, ledger = reader.select(table)
        ledger.require_rows()
        design, values = self.design, self.values
        if relearn and design.learns:
            design, values = reader.relearn(table, positions, design)
        return Rows(reader, table, design, values, positions, ledger)

    def at_positions(self, positions: Array) -> "Rows":
        return self.changed(
            positions=positions, ledger=Ledger(len(self.table), len(positions))
        ).under(self)

    def under(self, other: Any) -> "Rows":
        """These rows as the design and shift of another sample see them."""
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
        return self._weights(slice(None) if self.positions is None else self.positions)

    @cached_property
    def log_det(self) -> float:
        if self.whitening is not None:
            return self.whitening.log_det
        return 0.0 if self.weights is None else -float(np.log(self.weights).sum())

    def whiten(
        self, whitening: Whitening, whitened: Array | None = None, noise: Any = None
    ) -> "Rows":
        """These rows with a whitening applied, unless the caller has applied it already."""
        rows = self.changed()
        rows.shift, rows.whitening = self.shift, whitening
        if whitened is None:
            plain = self.matrix(plain=True)
            noise, whitened = whitening.noise(plain, self.shift), whitening.apply(plain)
        rows.whitened, rows.noise = whitened, noise
        return rows

    def weigh(self, columns: Array) -> Array:
        """Other columns of these rows, weighted or whitened as the model's are."""
        if self.whitening is not None:
            return self.whitening.apply(columns)
        return columns if self.weights is None else columns * np.sqrt(self.weights)[:, None]
