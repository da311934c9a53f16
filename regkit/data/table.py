"""The user's data as named columns, read on demand and safe from later edits."""

import copy
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from regkit.arrays import Array
from regkit.data.calendar import check_time, time_level
from regkit.data.columns import NUMBER, Column, spread_out
from regkit.data.panel import Derived, History, Panel, Shifted, places_in_series, source_of
from regkit.errors import RegkitError, listing, shown, suggestion
from regkit.runtime import cached_property, in_threads

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_THREADED = 200_000  # rows, for a column to be worth handing to a thread


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data)


def snapshot(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """A copy of a Series or frame that no edit on either side reaches; free under pandas 3."""
    return values.copy() if is_dask(values) else values.copy(deep=not COPIES_ON_WRITE)


def unknown_column(name: str, names: Sequence[str]) -> RegkitError:
    """The refusal for a column that is not there, with the likeliest reason."""
    advice = suggestion(name, names) if names else "It has no columns at all."
    for other in names:
        separator = next((s for s in ";\t|," if name in map(str.strip, other.split(s))), None)
        if other.strip(" \t\xa0\ufeff") == name:
            advice = (
                f"It has {other!r}, with padding. Strip the header first: "
                f"data.rename(columns=lambda name: name.strip({' ' + _padding(other)!r}))."
            )
            break
        if separator:
            advice = f"Its header {other!r} looks unsplit. Read the file with sep={separator!r}" + (
                ", and decimal=',' if it has decimal commas." if separator == ";" else "."
            )
            break
    else:
        if name.partition(".")[0] in names:
            advice = f"To compute it from that column, write I({name})."
        unnamed = sum(other.startswith("Unnamed: ") for other in names)
        if len(names) == 1 or 2 * unnamed >= len(names) > 0:
            advice += (
                " If the file has a title or empty rows above its header, read it with skiprows=."
            )
    return RegkitError(f"The data has no column {name!r}. {advice}")


def _padding(name: str) -> str:
    return "".join(sorted(set(name) & set("\t\xa0\ufeff")))


def level_names(index: pd.Index, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple([str(n) for n in index.names if n is not None and str(n) not in columns])


def _level_values(index: pd.Index, level: int) -> ExtensionArray:
    # By position: get_level_values would take a number for a level's name first.
    return index.set_names([None] * index.nlevels).get_level_values(level).array


class Table:
    """Columns by name. Subclasses say how to fetch one from their kind of data."""

    names: tuple[str, ...]  # the columns, then the index levels
    index: pd.Index
    levels: tuple[str, ...] = ()  # the named levels of the index that no column hides
    reserved: tuple[str, ...] = ()  # columns with another role, which ``.`` leaves out
    part = 0  # which partition of a Dask frame this is
    time: str | None = None  # the columns that the user gave for these roles
    panel: str | None = None
    history: History | None = None  # of the fit that these rows are new to

    def __init__(self, names: tuple[str, ...], index: pd.Index) -> None:
        self.levels = self.reserved = level_names(index, names)
        self.names, self.index = names + self.levels, index
        self._columns: dict[str, Column] = {}
        self._attached: dict[str, Column] = {}
        self._derived: dict[str, Column] = {}

    def _fetch(self, name: str, place: int) -> Column:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._attached or name in self._places

    @cached_property
    def _places(self) -> dict[str, int]:
        places = dict(zip(self.names, range(len(self.names))))
        if len(places) < len(self.names):
            places.update({name: -1 for name, count in Counter(self.names).items() if count > 1})
        return places

    def column(self, name: str) -> Column:
        found = self._attached.get(name) or self._derived.get(name)
        if found is None and isinstance(name, Derived) and name not in self._places:
            found = self._derived[name] = self._derive(name)
        return found or self._own(name)

    def _derive(self, name: Derived) -> Column:
        source = None
        if name.source in self or not self._continues(name):
            # Not from a stand-in, such as marginal effects attach.
            source = (self._own if name.source in self._places else self.column)(name.source)
            _ = source.first_read
        if isinstance(name, Shifted):
            return self.located.moved(name, source)
        assert source is not None
        if source.kind != NUMBER:
            return Column(name, source.series, source.kind)
        return Column(name, pd.Series(np.where(np.isnan(source.numbers), np.inf, source.numbers)))

    def _continues(self, name: Derived) -> bool:
        return (
            isinstance(name, Shifted)
            and self.history is not None
            and name.source in self.history.columns
            and bool((self.located.earlier(name.periods) >= len(self)).any())
        )

    def _own(self, name: str) -> Column:
        found = self._columns.get(name)
        if found is None:
            place = self._places.get(name)
            if place is None:
                raise unknown_column(name, self.names)
            if place < 0:
                raise RegkitError(
                    f"The data has several columns named {name!r}. Rename or drop one."
                )
            if name in self.levels:
                level = list(map(str, self.index.names)).index(name)
                found = Column(name, pd.Series(_level_values(self.index, level)))
            else:
                found = self._fetch(name, place)
            self._columns[name] = found
        return found

    def in_order(self, time: object, panel: object) -> "Table":
        """This table with its time and its units stated, as names, Series or arrays."""
        table, names = self, [self.time, self.panel]
        for place, (value, role) in enumerate([(time, "model's time"), (panel, "panel")]):
            if value is not None:
                table, names[place] = table.attach(value, role)
        if table is self:
            return self
        table = table._ordered(names[0], names[1], None)
        if table.time is not None:
            check_time(table.column(table.time))
        if table.panel is not None and table.times is not None:
            _ = table.located
        return table

    def continuing(self, history: History | None) -> "Table":
        """These rows as new ones, ordered as a fit's were."""
        if history is None or history is self.history:
            return self
        time, panel = (n if n and n in self else None for n in (history.time, history.panel))
        if history.indexed and time_level(self.index) is not None:
            time = None
        return self._ordered(time, panel, history)

    def _ordered(self, time: str | None, panel: str | None, history: History | None) -> "Table":
        table = copy.copy(self)
        table.time, table.panel, table.history, table._derived = time, panel, history, {}
        for name in ("_time_level", "times", "units", "located"):
            vars(table).pop(name, None)
        return table

    def _level(self, level: int) -> Column:
        name = self.index.names[level]
        name = name if name is not None else "index" + f" level {level}" * (self.index.nlevels > 1)
        return Column(str(name), pd.Series(_level_values(self.index, level)))

    @cached_property
    def _time_level(self) -> int | None:
        names = list(map(str, self.index.names))
        if self.time is not None:
            return names.index(self.time) if self.time in names else None
        level = time_level(self.index)
        if self.panel in names and len(names) == 2 and level is None:
            return 1 - names.index(self.panel)
        return None if level is None or names[level] == self.panel else level

    @cached_property
    def times(self) -> Column | None:
        """The time that was stated or, failing that, the index's."""
        if self.time is not None:
            return self.column(self.time)
        return None if self._time_level is None else self._level(self._time_level)

    @cached_property
    def units(self) -> Column | None:
        """The panel that was stated or, failing that, the level of the index beside its time."""
        if self.panel is not None:
            return self.column(self.panel)
        if self.index.nlevels != 2 or self._time_level is None:
            return None
        return self._level(1 - self._time_level)

    @cached_property
    def located(self) -> Panel:
        times, units, history = self.times, self.units, self.history
        if history is not None:
            units = units if history.panel else None
            for name, found in ((history.time, times), (history.panel, units)):
                if name is not None and found is None:
                    raise RegkitError(
                        f"The fit placed its rows by {name!r}, which these rows lack. Give it to "
                        "them, as a column or an index like the fit's."
                    )
            if history.time is None:  # the rows follow the fit's, in their order
                times = Column("row", pd.Series(places_in_series(units, len(self)) + 1))
        if times is None:
            raise RegkitError(
                "lag, lead and diff must know each row's time. Give the model time= and, for "
                "several series, panel=, as in time='year', panel='firm'; or use a date index."
            )
        _ = times.first_read, units and units.first_read
        return Panel(times, units, self.label, history)

    def gaps(self, names: Sequence[str]) -> dict[str, Array]:
        """The rows that have no row to take some lag or lead from, by reason."""
        orders = {n.periods for n in names if isinstance(n, Shifted) and n not in self._places}
        if not orders:
            return {}
        panel = self.located
        found = {"no time or unit": ~panel.placed}
        for sign, reason in ((1, "no earlier period to lag"), (-1, "no later period to lead")):
            if masks := [panel.earlier(k) < 0 for k in orders if k * sign > 0]:
                found[reason] = np.logical_or.reduce(masks) & panel.placed
        return found

    @property
    def attached(self) -> list[str]:
        return list(self._attached)

    def verify(self) -> None:
        """Refuse if an array that the table shares with its maker has changed since it was read."""
        columns = [*self._columns.values(), *self._attached.values()]
        flags = in_threads(operator.attrgetter("was_edited"), columns, len(self) >= _THREADED)
        if edited := [column.name for column, flag in zip(columns, flags) if flag]:
            raise RegkitError(
                f"The values of {listing(edited)} have changed since the model read them: the "
                "frame shares an array that was edited in place. Make and fit the model again, or "
                "give it a copy of the data."
            )

    def only(self, names: Iterable[str]) -> "Table":
        """A table with copies of just these columns, and no tie to the rest of the data."""
        names = dict.fromkeys(map(source_of, names))
        kept = {name: self.column(name).copy() for name in names if name in self}
        own = tuple(name for name in self.names if name in kept and name not in self.levels)
        table = Table(own, self.index.copy(deep=True))
        table._columns = {name: kept.pop(name) for name in own}
        table._attached, table.reserved, table.part = kept, self.reserved, self.part
        table.time, table.panel = self.time, self.panel
        return table

    def load(self, names: Sequence[str]) -> None:
        for name in names:
            self.column(name)

    def missing(self, names: Sequence[str]) -> dict[str, Array]:
        """The rows that each column lacks, for the columns that lack any."""
        columns = [self.column(name) for name in dict.fromkeys(names)]
        masks = in_threads(operator.attrgetter("missing"), columns, len(self) >= _THREADED)
        return {column.name: mask for column, mask in zip(columns, masks) if mask is not None}

    def kind(self, name: str) -> str:
        return self.column(name).kind

    def head(self, name: str, count: int) -> pd.Series:
        return self.column(name).series.iloc[:count]

    def frame(self) -> pd.DataFrame:
        """The data as pandas: from another kind of frame, only the columns that were read."""
        read = [name for name in self.names if name in self._columns and name not in self.levels]
        return pd.DataFrame({name: self._columns[name].series.array for name in read}, self.index)

    def label(self, position: int | np.integer) -> str:
        return shown(self.index[position : position + 1].tolist()[0])

    def with_column(self, name: str, values: Column | pd.Series | Array) -> "Table":
        """This table with a column added or replaced, by position."""
        table = copy.copy(self)
        column = values if isinstance(values, Column) else Column(name, pd.Series(values))
        table._attached = {**self._attached, name: column}
        return table

    def with_named(self, name: str, values: Column | pd.Series | Array) -> "Table":
        """The same, for a column that formulas can name."""
        table = self.with_column(name, values)
        table.names = self.names if name in self.names else (*self.names, name)
        table._places = self._places
        return table

    def derive(self, name: str, make: Callable[["Table"], Array], needs: Sequence[str]) -> "Table":
        return self.with_column(name, make(self))

    def attach(self, value: object, role: str, used: Array | None = None) -> tuple["Table", str]:
        """Take in a per-row argument: a column's name, a Series or an array.

        Where only the rows at the positions `used` matter, values for just those will do.
        """
        if isinstance(value, str):
            self.column(value)
            table = copy.copy(self)
            table.reserved = (*self.reserved, value)
            return table, value
        name = f"({role})"
        return self.with_column(name, self.aligned(value, role, used)), name

    def aligned(self, value: Any, role: str, used: Array | None = None) -> pd.Series:
        if isinstance(value, pd.Series) and value.index.equals(self.index):
            return snapshot(value)
        wanted = self.index if used is None else self.index[used]
        if isinstance(value, pd.Series):
            if not value.index.equals(wanted):
                value = _by_label(value, wanted, role)
        elif is_dask(value) or np.ndim(value) != 1:
            raise RegkitError(
                f"{role} must be a column's name, or a Series or one-dimensional array with a "
                f"value for each row; got {type(value).__name__} of shape {np.shape(value)}."
            )
        series = pd.Series(value, copy=True)
        if len(series) == len(self):
            return series
        if len(series) != len(wanted):
            raise RegkitError(
                f"{role} has {len(series):,} values, but the data has {len(self):,} rows. "
                "Give one for each row, or a column's name."
            )
        places = spread_out(np.arange(len(series)), used, len(self), -1)
        return series.reset_index(drop=True).reindex(places)


def _by_label(series: pd.Series, index: pd.Index, role: str) -> pd.Series:
    way_out = "Give it the data's index, or pass .to_numpy() to match rows by position."
    if not series.index.is_unique:
        raise RegkitError(f"{role} has repeated index labels, unlike the data's. {way_out}")
    places = series.index.get_indexer(index)
    if (places < 0).any():
        raise RegkitError(
            f"{role} has no value for the rows labelled {listing(index[places < 0][:6])}. {way_out}"
        )
    return series.take(places)
