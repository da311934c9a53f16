"""A Dask frame as a sample: the same block code on each partition, then a tree reduction."""

import copy
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.design.columns import sort_order
from regkit.design.facts import SHARE
from regkit.design.levels import too_many_levels
from regkit.design.plan import Design
from regkit.design.reader import Ledger, Pending, Reader
from regkit.design.rows import Rows
from regkit.design.table import PandasTable, Table, as_table, is_dask, unknown_column
from regkit.design.variables import Variable
from regkit.errors import RegkitError
from regkit.linalg.moments import Moments
from regkit.runtime import cached_property

T = TypeVar("T")
Derived = tuple[tuple[str, Callable[[Table], Array], tuple[str, ...]], ...]

_FAN_IN = 8
# Wider designs wait for a pass of their own, in case the levels turn out to be too many.
_SUMMED_EARLY = 1000


def _table(frame: pd.DataFrame, derived: Derived, info: Mapping[str, Any] | None) -> Table:
    table: Table = PandasTable(frame)
    table.part = info["number"] if info else 0
    for name, make, needs in derived:
        table = table.derive(name, make, needs)
    return table


@dataclass(frozen=True)
class _Task:
    """Opaque to Dask, which would otherwise search a task's arguments and hash each of them."""

    function: Callable[[Table], Any]
    derived: Derived
    boxed: bool

    def __call__(self, frame: pd.DataFrame, partition_info: Any = None) -> Any:
        result = self.function(_table(frame, self.derived, partition_info))
        return pd.Series([_Box(result)], dtype=object) if self.boxed else result

    def __dask_tokenize__(self) -> str:
        return self.token

    @cached_property
    def token(self) -> str:
        return uuid.uuid4().hex


@dataclass(frozen=True)
class _Box:
    content: Any


def _merged(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    result = None
    for part in parts:
        part = part.iloc[0].content if isinstance(part, pd.Series) else part.content
        if part is not None:
            result = part if result is None else merge(result, part)
    return _Box(result)


class DaskTable:
    """A Dask frame, with columns to be derived on each partition as it is read."""

    def __init__(self, frame: Any, derived: Derived = (), reserved: tuple[str, ...] = ()) -> None:
        if not hasattr(frame, "columns"):
            raise RegkitError(f"The data must be a DataFrame; got a Dask {type(frame).__name__}.")
        self.frame, self.derived, self.reserved = frame.copy(), derived, reserved
        self.names = tuple(map(str, frame.columns))

    @property
    def origin(self) -> Any:
        """Equal for frames that are the same computation."""
        return self.frame.__dask_keys__()[0]

    def load(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.names:
                raise unknown_column(name, self.names)

    def attach(self, value: Any, role: str, used: None = None) -> tuple["DaskTable", str]:
        if isinstance(value, str):
            self.load([value])
            return DaskTable(self.frame, self.derived, (*self.reserved, value)), value
        if not is_dask(value) or value.ndim != 1:
            raise RegkitError(
                f"With a Dask frame, {role} must be a column's name or a Dask Series; got "
                f"{type(value).__name__}."
            )
        name = f"({role})"
        return DaskTable(
            self.frame.assign(**{name: value}), self.derived, (*self.reserved, name)
        ), name

    def derive(
        self, name: str, make: Callable[[Table], Array], needs: Sequence[str]
    ) -> "DaskTable":
        return DaskTable(self.frame, (*self.derived, (name, make, tuple(needs))), self.reserved)

    def map(self, function: Callable[[Table], Any], needs: Sequence[str], like: Any = None) -> Any:
        """A lazy collection shaped `like` the function's results, reading only what it needs."""
        wanted = {*needs, *(name for _, _, names in self.derived for name in names)}
        frame = self.frame[[c for c in self.frame.columns if str(c) in wanted]]
        index = frame._meta.index
        meta = pd.Series(dtype=object) if like is None else like.iloc[:0].set_axis(index)
        task = _Task(function, self.derived, like is None)
        return frame.map_partitions(task, meta=meta, enforce_metadata=False)

    def reduce(self, function: Callable[[Table], Any], merge: Any, needs: Sequence[str]) -> Any:
        """Merge the function's results over the partitions, skipping those that are None."""
        from dask import delayed

        parts, join = self.map(function, needs).to_delayed(), delayed(partial(_merged, merge))
        while True:
            parts = [join(*parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
            if len(parts) == 1:
                return parts[0].compute().content


@dataclass(frozen=True)
class _Survey:
    """What one pass learns: facts still pending, or else the levels and the sums so far."""

    ledger: Ledger
    pending: Mapping[int, Any] | None = None
    design: Design | None = None
    moments: Moments | None = None
    log_det: float = 0.0

    def __add__(self, other: "_Survey") -> "_Survey":
        ledger = self.ledger + other.ledger
        if not (self.ledger.used and other.ledger.used):
            return replace(self if self.ledger.used else other, ledger=ledger)
        if self.pending and other.pending:
            shares = {
                i: replace(mine, share=mine.merge(mine.share, other.pending[i].share))
                for i, mine in self.pending.items()
            }
            return _Survey(ledger, shares)
        assert self.design and other.design
        pairs = zip(self.design.variables, other.design.variables)
        design = replace(self.design, variables=tuple(_union(a, b, ledger.used) for a, b in pairs))
        design.check_width(ledger.used, wide=False)
        moments = None
        if self.moments and other.moments and design.layout.width <= _SUMMED_EARLY:
            moments = _within(self.moments, self.design, design)
            moments += _within(other.moments, other.design, design)
        return _Survey(ledger, None, design, moments, self.log_det + other.log_det)


def _within(moments: Moments, design: Design, wider: Design) -> Moments:
    if all(a.levels == b.levels for a, b in zip(design.variables, wider.variables)):
        return moments
    return moments.embedded(design.layout.within(wider.layout), wider.layout.width)


def _union(a: Variable, b: Variable, rows: int) -> Variable:
    if (a.levels is None) != (b.levels is None) or a.fields != b.fields:
        raise RegkitError(
            f"{a.expression.label} has different types in different partitions. Give its "
            "columns one type, with astype."
        )
    if a.levels is None or b.levels is None:
        return a
    seen, order = dict.fromkeys(a.levels + b.levels), a.order if a.order == b.order else None
    if len(seen) > limits.COLUMNS:
        raise too_many_levels(a.expression.label, len(seen), rows)
    levels = [level for level in dict.fromkeys(order) if level in seen] if order else list(seen)
    return replace(
        a, levels=levels if order else [levels[i] for i in sort_order(levels)], order=order
    )


def _survey(reader: Reader, facts: list[dict[str, Any]], table: Table) -> _Survey:
    positions, ledger = reader.select(table)
    if not ledger.used:
        return _Survey(ledger)
    try:
        design, values = reader.learn(table, positions, facts, SHARE)
    except Pending as pending:
        return _Survey(ledger, pending.shares)
    design.check_width(ledger.used, wide=False)
    rows = Rows(reader, table, design, values, positions, ledger)
    moments = rows.moments if design.layout.width <= _SUMMED_EARLY else None
    return _Survey(ledger, None, replace(design), moments, rows.log_det)


def _dense_keys(design: Design) -> list[Any]:
    """What identifies each dense raw column among designs that share their variables."""
    products = [*design.layout.dense, ((0, 0),)]
    return [tuple((id(design.variables[i]), j) for i, j in product) for product in products]


def _on_rows(reader: Reader, design: Design, shift: Array, function: Any, table: Table) -> Any:
    return function(Rows.of_design(reader, table, design, shift))


def _unless_empty(function: Callable[[Rows], T], rows: Rows) -> T | None:
    return function(rows) if rows.count else None


class Partitions:
    """The counterpart of `Rows` for a Dask frame. No method brings rows to the client."""

    whitening = noise = None

    def __init__(self, reader: Reader, table: DaskTable, design: Design) -> None:
        self.reader, self.table, self.design = reader, table, design

    @classmethod
    def read(cls, reader: Reader, table: DaskTable) -> "Partitions":
        """One pass finds the levels and the sums; each layer of learned transforms adds one."""
        if reader.formula.absorbed:
            cls.in_memory(None, "Absorbing effects")
        facts: list[dict[str, Any]] = [{} for _ in reader.formula.expressions]
        while True:
            survey = table.reduce(partial(_survey, reader, facts), operator.add, reader.needs)
            survey.ledger.require_rows()
            if not survey.pending:
                break
            facts = [dict(known) for known in facts]
            for i, share in survey.pending.items():
                facts[i][share.key] = share.finish(share.share)
        sample = cls(reader, table, survey.design)
        sample.ledger, sample.log_det = survey.ledger, survey.log_det
        if survey.moments is not None:
            sample.moments, sample.shift = survey.moments, survey.moments.shift
            if survey.design.formula.intercept:  # the first partition may be unlike the rest
                sample._recentre()
        return sample

    def _recentre(self) -> None:
        dense, gram = self.design.layout.response + 1, self.moments.gram
        means = gram[0, 1:dense] / gram[0, 0]
        if (means**2 > 0.99 * gram.diagonal()[1:dense] / gram[0, 0]).any():
            self.shift = self.shift + np.pad(means, (1, len(gram) - dense))
            del self.moments

    def in_memory(self: Any, purpose: str) -> NoReturn:
        raise RegkitError(
            f"{purpose} needs all rows in memory at once, which a Dask frame does not give. "
            "Fit on data.compute(), or on a sample of it."
        )

    @cached_property
    def ledger(self) -> Ledger:
        reader = self.reader
        return self.table.reduce(lambda table: reader.select(table)[1], operator.add, reader.needs)

    @property
    def count(self) -> int:
        return self.ledger.used

    @cached_property
    def log_det(self) -> float:
        return self.reduce(operator.attrgetter("log_det"))

    @cached_property
    def shift(self) -> Array:
        # The mean of the partitions' own shifts, by their rows.
        def own(rows: Rows) -> Array:
            return np.append(rows.changed().shift, 1.0) * rows.count

        blank = copy.copy(self)
        blank.shift = np.zeros(0)
        sums = blank.reduce(own)
        return sums[:-1] / sums[-1]

    @cached_property
    def moments(self) -> Moments:
        return self.reduce(operator.attrgetter("moments"))

    def reduce(
        self, function: Callable[[Rows], T], merge: Any = operator.add, needs: Sequence[str] = ()
    ) -> T:
        task = partial(
            _on_rows, self.reader, self.design, self.shift, partial(_unless_empty, function)
        )
        return self.table.reduce(task, merge, (*self.reader.needs, *needs))

    def collect(self, function: Callable[[Rows], Any], like: Any) -> Any:
        task = partial(_on_rows, self.reader, self.design, self.shift, function)
        return self.table.map(task, self.reader.needs, like)

    def with_design(self, design: Design) -> "Partitions":
        sample = Partitions(self.reader, self.table, design)
        sample.ledger, sample.log_det = self.ledger, self.log_det
        if design.pieces == self.design.pieces and design.variables is self.design.variables:
            sample.shift, sample.moments = self.shift, self.moments
        else:
            known = dict(zip(_dense_keys(self.design), self.shift[1:]))
            sample.shift = np.zeros(design.layout.width)
            sample.shift[1 : design.layout.response + 1] = [
                known.get(k, 0.0) for k in _dense_keys(design)
            ]
        return sample

    def where(
        self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str, relearn: bool
    ) -> "Partitions":
        name = f"({reason} {len(self.reader.filters)})"
        table, reader = self.table.derive(name, keep, needs), self.reader.filtered(name, reason)
        sample = Partitions(reader, table, self.design)
        if relearn and self.design.learns:
            learned = Partitions.read(reader, table).design.variables
            pairs = zip(self.design.variables[1:], learned[1:])
            variables = (
                self.design.variables[0],
                *(replace(old, facts=new.facts, witness=None) for old, new in pairs),
            )
            sample.design = replace(self.design, variables=variables)
        else:
            sample.shift = self.shift
        return sample

    def shares_frame(self, other: "Partitions") -> bool:
        return bool(self.table.origin == other.table.origin)

    def uses_same_rows(self, other: "Partitions") -> bool:
        mine, theirs = self.reader, other.reader
        if mine.filters == theirs.filters and set(mine.columns) <= set(theirs.columns):
            return self.count == other.count  # the other's rows are among these

        def agree(table: Table) -> bool:
            return np.array_equal(mine.select(table)[0], theirs.select(table)[0])  # type: ignore[arg-type]

        return other.table.reduce(agree, operator.and_, mine.needs + theirs.needs)

    def under(self, other: Any) -> "Partitions":
        sample = Partitions(self.reader, self.table, other.design)
        sample.shift = other.shift
        return sample

    def attach(self, value: Any, role: str) -> tuple["Partitions", str]:
        sample = copy.copy(self)
        sample.table, name = self.table.attach(value, role)
        return sample, name


Sample = Rows | Partitions


def open_table(data: Any) -> Table | DaskTable:
    if isinstance(data, DaskTable):
        return data
    return DaskTable(data) if is_dask(data) else as_table(data)


def read(reader: Reader, table: Table | DaskTable) -> Sample:
    return (
        Partitions.read(reader, table) if isinstance(table, DaskTable) else Rows.read(reader, table)
    )
