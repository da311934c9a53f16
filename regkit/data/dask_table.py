"""A Dask frame as a table: functions of each partition, mapped or reduced in a tree."""

import copy
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import kind_of
from regkit.data.frames import PandasTable, as_table
from regkit.data.panel import Shifted, source_of
from regkit.data.table import Table, is_dask, level_names, unknown_column
from regkit.errors import RegkitError
from regkit.runtime import cached_property

Derived = tuple[tuple[str, Callable[[Table], Array], tuple[str, ...]], ...]

_FAN_IN, _ROWS_INSPECTED = 8, 1000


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


def _aligned(rows: pd.DataFrame, values: pd.Series, role: str) -> pd.Series:
    return PandasTable(rows).aligned(values, role).set_axis(rows.index)


def _in_memory(source: Any) -> bool:
    """Whether a leaf of a Dask expression holds its data, as opposed to a path or a future."""
    if type(source).__name__ == "FromGraph":
        parts = source.operand("layer").values()
        return all(isinstance(part, pd.DataFrame | pd.Series) for part in parts)
    return type(source).__name__.startswith(("FromPandas", "FromArray"))


class DaskTable:
    """A Dask frame, with columns to be derived on each partition as it is read."""

    time: str | None = None  # the columns that the user gave for these roles
    panel: str | None = None

    def __init__(self, frame: Any, derived: Derived = (), reserved: tuple[str, ...] = ()) -> None:
        if not hasattr(frame, "columns"):
            raise RegkitError(f"The data must be a DataFrame; got a Dask {type(frame).__name__}.")
        columns = tuple(map(str, frame.columns))
        self.levels = level_names(frame._meta.index, columns)
        self.frame, self.derived, self.names = frame.copy(), derived, columns + self.levels
        self.reserved = reserved or self.levels

    @cached_property
    def origin(self) -> Any:
        """Equal for frames that are the same computation."""
        return self.frame.__dask_keys__()[0]

    def load(self, names: Sequence[str]) -> None:
        for name in names:
            if isinstance(name, Shifted) and name not in self.names:
                raise RegkitError(
                    f"{name} needs other rows, which a Dask frame may hold in any partition. Call "
                    ".compute() on the columns in use, or add the lag to the frame as a column."
                )
            if name not in self.names and source_of(name) not in self.names:
                raise unknown_column(source_of(name), self.names)

    def _with(self, frame: Any, derived: Derived, reserved: tuple[str, ...]) -> "DaskTable":
        table = DaskTable(frame, derived, reserved)
        table.time, table.panel = self.time, self.panel
        return table

    def in_order(self, time: object, panel: object) -> "DaskTable":
        table = copy.copy(self)
        if time is not None:
            table, name = table.attach(time, "model's time")
            table.time = name
        if panel is not None:
            table, name = table.attach(panel, "panel")
            table.panel = name
        return table

    def attach(self, value: Any, role: str, used: None = None) -> tuple["DaskTable", str]:
        from dask.dataframe.dask_expr._expr import are_co_aligned

        if isinstance(value, str):
            self.load([value])
            return self._with(self.frame, self.derived, (*self.reserved, value)), value
        if not is_dask(value) or not hasattr(value, "to_frame"):
            raise RegkitError(
                f"With a Dask frame, {role} must be a column's name or a Dask Series; got "
                f"{type(value).__name__}."
            )
        name = f"({role})"
        # Dask pairs partitions by number, yet regroups files to suit the columns that are read.
        if not are_co_aligned(self.frame.expr, value.expr):
            raise RegkitError(
                f"{role} is a Dask Series that was read, persisted or partitioned apart from the "
                "frame, so its rows cannot be matched. Compute it from the frame itself, or make "
                "it a column and give its name."
            )
        aligned = self.frame[[]].map_partitions(_aligned, value, role, meta=value._meta)
        frame = self.frame.assign(**{name: aligned})
        return self._with(frame, self.derived, (*self.reserved, name)), name

    def kind(self, name: str) -> str:
        """Numbers and flags are told by their type, without a pass."""
        meta = self.frame._meta
        known = name in meta and meta[name].dtype.kind in "fiub"
        return kind_of(meta[name] if known else self.head(name, _ROWS_INSPECTED))

    def head(self, name: str, count: int) -> pd.Series:
        first = methodcaller("head", name, count)
        return self.reduce(first, lambda a, b: pd.concat([a, b]).iloc[:count], [name])

    def derive(
        self, name: str, make: Callable[[Table], Array], needs: Sequence[str]
    ) -> "DaskTable":
        return self._with(self.frame, (*self.derived, (name, make, tuple(needs))), self.reserved)

    @property
    def attached(self) -> list[str]:
        return [name for name, _, _ in self.derived]

    def only(self, names: Iterable[str]) -> "DaskTable":
        """A table of just these columns, and of those that derived ones need."""
        frame = self._narrowed(names)
        # A graph carries its sources whole, so those held in memory are cut down now.
        if all(map(_in_memory, (e for e in frame.expr.walk() if not e.dependencies()))):
            frame = frame.map_partitions(pd.DataFrame.copy, meta=frame._meta)
            frame = frame.persist(scheduler="sync")
        table = self._with(frame, self.derived, self.reserved)
        table.origin = self.origin
        return table

    def _narrowed(self, names: Iterable[str]) -> Any:
        wanted = {*names, *(name for _, _, needs in self.derived for name in needs)}
        wanted.update([source_of(name) for name in wanted])
        return self.frame[[c for c in self.frame.columns if str(c) in wanted]]

    def map(self, function: Callable[[Table], Any], needs: Sequence[str], like: Any = None) -> Any:
        """A lazy collection shaped `like` the function's results, reading only what it needs."""
        frame = self._narrowed(needs)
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


def open_table(data: Any) -> Table | DaskTable:
    if isinstance(data, DaskTable):
        return data
    return DaskTable(data) if is_dask(data) else as_table(data)
