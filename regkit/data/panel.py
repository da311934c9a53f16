"""Rows located by unit and period, so that each can find the one some periods before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.calendar import Calendar
from regkit.data.columns import Column, Level, plain_levels
from regkit.errors import RegkitError, shown
from regkit.runtime import cached_property

NEVER = -(2**62)  # a period before any other
# A slot for every unit and period beats hashing, up to this many slots for each row.
_SLOTS_PER_ROW = 16


class Derived(str):
    """The name of a column that a table makes from its column `source`, unless it has its own."""

    source: str


class Shifted(Derived):
    """A column as it was some periods before; after, if they are negative."""

    periods: int

    def __new__(cls, source: str, periods: int) -> "Shifted":
        order = f", {abs(periods)}" * (abs(periods) != 1)
        name = super().__new__(cls, f"{'lag' if periods > 0 else 'lead'}({source}{order})")
        name.source, name.periods = source, periods
        return name

    def __reduce__(self) -> tuple[object, ...]:
        return Shifted, (self.source, self.periods)


class Cohort(Derived):
    """A column of first treated periods, in which a missing value means never."""

    def __new__(cls, source: str) -> "Cohort":
        name = super().__new__(cls, f"first({source})")
        name.source = source
        return name

    def __reduce__(self) -> tuple[object, ...]:
        return Cohort, (self.source,)


def source_of(name: str) -> str:
    return name.source if isinstance(name, Derived) else name


def shifted(name: str, periods: int) -> str:
    periods += name.periods if isinstance(name, Shifted) else 0
    return Shifted(source_of(name), periods) if periods else source_of(name)


@dataclass(frozen=True, eq=False)
class History:
    """How a fit's rows were ordered, and the last few of each unit, for new rows to continue."""

    time: str | None  # None where the order of the rows stood for it
    panel: str | None
    calendar: Calendar
    labels: list[Level]  # of the units
    ends: Array  # each unit's last period in the fit
    units: Array  # of the rows that are kept
    periods: Array
    columns: Mapping[str, pd.Series]
    # For AR(1) errors, the formula's columns in each unit's last row of the fit.
    last: Mapping[str, pd.Series] = field(default_factory=dict)
    indexed: bool = False  # whether the time was the index's, which a column of its name may hide

    def with_last(self, rows: Array, columns: list[Column]) -> "History":
        return replace(self, last={c.name: _taken(c.series, rows) for c in columns})

    def find(self, units: Array, periods: Array) -> Array:
        """The positions of kept rows, or -1."""
        kept = pd.MultiIndex.from_arrays([self.units, self.periods])
        return kept.get_indexer(pd.MultiIndex.from_arrays([units, periods]))


def places_in_series(units: Column | None, count: int) -> Array:
    """Each row's place in the data, among those of its unit."""
    if units is None:
        return np.arange(count)
    everyone = pd.Series(units.coded.codes)
    return everyone.groupby(everyone).cumcount().to_numpy()


def _keys(units: Array, codes: Array, count: int) -> Array:
    keys = units.astype(np.int64) * count + codes
    if len(keys) and min(units.min(), codes.min()) < 0:
        keys[(units < 0) | (codes < 0)] = -1
    return keys


def _finder(keys: Array, size: int) -> tuple[Callable[[Array], Array], bool]:
    """A function from keys to their rows, with -1 for none; and whether the keys are distinct."""
    present = keys >= 0
    if size <= _SLOTS_PER_ROW * len(keys):
        slots: Array = np.full(size + 1, -1, dtype=np.int32 if len(keys) < 2**31 else np.intp)
        slots[keys] = np.arange(len(keys), dtype=slots.dtype)
        slots[-1] = -1
        return slots.take, np.count_nonzero(slots >= 0) == np.count_nonzero(present)
    index = pd.Index(np.where(present, keys, -2 - np.arange(len(keys))))
    return index.get_indexer, index.is_unique


class Panel:
    """Refuses a time that repeats within a unit."""

    def __init__(
        self,
        time: Column,
        unit: Column | None,
        label: Callable[[int], str],
        history: History | None = None,
    ) -> None:
        self.time, self.unit, self.history = time, unit, history
        self.codes, count = time.coded.codes, len(time.coded.levels)
        self.units = np.zeros(len(self.codes), np.int8) if unit is None else unit.coded.codes
        self.size = 1 if unit is None else len(unit.coded.levels)
        keys = _keys(self.units, self.codes, count)
        self.placed = keys >= 0
        self._find, distinct = _finder(keys, self.size * count)
        self._earlier: dict[int, Array] = {}
        if not distinct:
            second = int((pd.Index(keys).duplicated() & self.placed).argmax())
            raise repeated_time(time, unit, int((keys == keys[second]).argmax()), second, label)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.time) if self.history is None else self.history.calendar

    @cached_property
    def _level_periods(self) -> pd.Index:
        periods = pd.Index(self.calendar.periods(self.time))
        if not periods.is_unique:
            raise RegkitError(
                f"The time {self.time.name!r} has several values within one of the fit's periods, "
                f"which are {self.calendar}. Give each period one time."
            )
        return periods

    @cached_property
    def periods(self) -> Array:
        return np.append(self._level_periods, NEVER)[self.codes]

    @cached_property
    def labels(self) -> list[Level]:
        return [0] if self.unit is None else plain_levels(self.unit.coded.levels)

    @cached_property
    def fitted_units(self) -> Array:
        """Each row's unit among those of the history, or -1."""
        assert self.history is not None
        return np.append(pd.Index(self.history.labels).get_indexer(self.labels), -1)[self.units]

    @cached_property
    def horizons(self) -> Array:
        """How far each row lies beyond its unit's fitted rows; 0 if it does not."""
        assert self.history is not None
        ends = np.append(self.history.ends, NEVER)[self.fitted_units]
        return np.where(self.placed & (self.fitted_units >= 0), self.periods - ends, 0).clip(0)

    def earlier(self, periods: int) -> Array:
        """For each row, the position of that so many periods before, or -1. The rows of the
        history are numbered after the table's own."""
        if periods not in self._earlier:
            levels = self._level_periods
            codes = np.append(levels.get_indexer(levels - periods), -1).take(self.codes)
            found = self._find(_keys(self.units, codes, len(levels)))
            if self.history is not None:
                rows = np.flatnonzero((found < 0) & (self.horizons > 0))
                kept = self.history.find(self.fitted_units[rows], self.periods[rows] - periods)
                found[rows[kept >= 0]] = len(found) + kept[kept >= 0]
            self._earlier[periods] = found
        return self._earlier[periods]

    def moved(self, name: Shifted, column: Column | None) -> Column:
        """The shifted column. Without its source, only the history has values."""
        places, count = self.earlier(name.periods), len(self.codes)
        past = self.history.columns.get(name.source) if self.history else None
        if past is None or not (places >= count).any():
            places = places if self.history is None else np.where(places < count, places, -1)
            if column is not None:
                return Column(name, _taken(column.series, places), column.kind)
        assert past is not None
        if column is None or column.series.isna().all():
            return Column(name, _taken(past, (places - count).clip(-1)))
        return Column(name, _taken(pd.concat([column.series, past]), places))

    def tail(
        self, used: Array | None, inside: Array | None, depth: int, columns: list[Column]
    ) -> History:
        """The last `depth` periods up to each unit's last row in use and, if that was followed
        by incomplete rows `inside` the subset, up to the last of those."""

        def last(rows: Array | None) -> Array:
            ends, at = np.full(self.size + 1, NEVER), slice(None) if rows is None else rows
            np.maximum.at(ends, self.units[at], self.periods[at])
            ends[-1] = NEVER
            return ends

        latest = last(inside)
        ends = latest if used is None else last(used)
        ends = np.where(ends > NEVER, ends, latest)
        rows = np.flatnonzero(self.periods > (ends - depth).take(self.units))
        periods, units = self.periods[rows], self.units[rows]
        kept = (periods <= ends[units]) | (periods > latest[units] - depth)
        rows = rows[kept & (periods <= latest[units]) & self.placed[rows]]
        known = ends > NEVER
        return History(
            self.time.name, self.unit.name if self.unit else None, self.calendar,
            list(compress(self.labels, known)), ends[known],
            (known.cumsum() - 1)[self.units[rows]], self.periods[rows],
            {column.name: _taken(column.series, rows) for column in columns},
        )  # fmt: skip


def _taken(series: pd.Series, places: Array) -> pd.Series:
    """With a missing value at -1. Whole numbers and flags keep their kind."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub":
        masked = pd.arrays.BooleanArray if series.dtype.kind == "b" else pd.arrays.IntegerArray
        return pd.Series(masked(series.to_numpy().take(places), places < 0), copy=False)
    return pd.Series(series.array.take(places, allow_fill=True), copy=False)


class RepeatedTime(RegkitError):
    pass


def repeated_time(
    time: Column, unit: Column | None, first: int, second: int, label: Callable[[int], str]
) -> RepeatedTime:
    def value(column: Column) -> str:
        return shown(plain_levels(column.series.array[first : first + 1])[0])

    where, way_out = "", "for a panel, name its units with panel="
    if unit is not None:
        where, way_out = f" within {unit.name!r} {value(unit)}", "drop or combine the repeats"
    return RepeatedTime(
        f"Rows {label(first)} and {label(second)} have the same time {time.name!r}, {value(time)}"
        f"{where}. Each time may occur once in a series; {way_out}."
    )
