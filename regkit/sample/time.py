"""Which rows follow which, and how many periods apart."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.calendar import Calendar, check_time
from regkit.data.columns import DATE, DURATION, NUMBER, Column, plain_levels
from regkit.data.panel import History, RepeatedTime, places_in_series, repeated_time
from regkit.errors import RegkitError
from regkit.sample.labels import complete
from regkit.sample.rows import Rows

__all__ = ["RepeatedTime"]


class Timeline(NamedTuple):
    order: Array  # sorts the rows by series and time
    gaps: Array  # in that order, the periods since the row before; 0 where a series starts
    description: str  # such as ", by date in weekdays, within firm"


def time_column(rows: Rows, name: str | None) -> Column | None:
    """The column that is named or, failing that, the model's time or the index's."""
    return rows.table.times if name is None else rows.table.column(name)


def unit_column(rows: Rows, name: str | None) -> Column | None:
    """The column that is named or, failing that, the model's panel or the index's units."""
    return rows.table.units if name is None else rows.table.column(name)


def moments_in_time(rows: Rows, column: Column) -> Array:
    """Values that put the rows in time order."""
    check_time(complete(rows, column, "time"))
    return rows.used(column.coded.codes if column.is_text else column.numbers)


def periods(rows: Rows, column: Column) -> tuple[Array, str]:
    """Each row's time in whole periods and, for dates, the longest period that fits them."""
    values = moments_in_time(rows, column)
    if column.kind in (DATE, DURATION):
        calendar = Calendar.of(column)  # rows that were left out still say how long a period is
        return calendar.periods(column)[rows.used(column.coded.codes)], str(calendar)
    if (fractional := ~np.isfinite(values) | (np.floor(values) != values)).any():
        raise RegkitError(
            f"The time {column.name!r} must count whole periods, but is "
            f"{values[fractional][0]} in row {rows.label(fractional.argmax())}. Rescale it so "
            "that one period is 1."
        )
    return values.astype(np.int64), ""


def timeline(rows: Rows, time: str | None, group: str | None) -> Timeline:
    """With no time, a row's time is its place in the data, among those of its group."""
    column, units = time_column(rows, time), unit_column(rows, group)
    codes, description = np.zeros(rows.count, dtype=np.int8), ""
    if units is not None:
        codes = rows.used(complete(rows, units, "group").coded.codes)
    if column is None:
        times = rows.used(places_in_series(units, len(rows.table)))
    else:
        times, period = periods(rows, column)
        name = column.name if time or rows.table.time else "the index"
        description = f", by {name}{f' in {period}' * bool(period)}"
    order = np.argsort(times, kind="stable") if units is None else np.lexsort((times, codes))
    gaps, continues = np.diff(times[order]), codes[order[1:]] == codes[order[:-1]]
    if column is not None and (repeated := continues & (gaps == 0)).any():
        first, second = rows.places[order[repeated.argmax() :][:2]]
        raise repeated_time(column, units, first, second, rows.table.label)
    within = "" if units is None else f", within {units.name}"
    return Timeline(order, np.append(0, gaps * continues), description + within)


def with_last_rows(rows: Rows, line: Timeline, time: str | None, group: str | None) -> Rows:
    """The rows, under a design that keeps the last of each series for forecasts."""
    times, units, history = time_column(rows, time), unit_column(rows, group), rows.design.history
    last = rows.places[line.order[np.append(line.gaps[1:] == 0, True)]]
    labels = plain_levels(
        units.coded.levels.take(units.coded.codes[last]) if units else np.array([0])
    )
    names = times.name if times else None, units.name if units else None
    if history is None:
        indexed = not (time or rows.table.time)
        calendar, ends = Calendar(), np.zeros(len(last), dtype=np.int64)
        if times is not None:
            calendar, own = Calendar.of(times), Column(times.name, times.series.iloc[last])
            ends = calendar.periods(own)[own.coded.codes]
        history = History(*names, calendar, labels, ends, ends[:0], ends[:0], {}, indexed=indexed)
    elif names == (history.time, history.panel):
        last = np.append(last, -1)[pd.Index(labels).get_indexer(history.labels)]
    else:
        return rows
    history = history.with_last(last, list(map(rows.table.column, rows.design.formula.columns)))
    return rows.with_design(replace(rows.design, history=history))


def run_labels(rows: Rows) -> str | None:
    """A column whose labels each fill one run of rows, as the units of a sorted panel do."""
    found, table, design = {}, rows.table, rows.design
    if table.panel is not None:
        return table.panel
    measured = {n for v in design.variables if v.levels is None for n in v.expression.sources}
    absorbed = [design.formula.expressions[t[0]].sources[0] for t in design.formula.absorbed]
    for name in dict.fromkeys([*absorbed, *table.levels, *table.names[:100]]):
        if name in measured and name not in absorbed:
            continue
        try:
            head = table.column(name).series.iloc[rows.places[:2000]]
            codes = pd.factorize(head)[0]
        except (RegkitError, TypeError):  # a column that the model never reads may hold anything
            continue
        if table.column(name).kind == NUMBER and (pd.to_numeric(head) % 1 > 0).any():
            continue
        runs = 1 + np.count_nonzero(np.diff(codes))
        if codes.min() >= 0 and runs == codes.max() + 1 and 5 <= runs <= len(codes) / 2:
            found[name] = (name in absorbed, head.dtype.kind != "f", runs)
    return max(found, key=found.__getitem__, default=None)
