"""Which rows follow which, and how many periods apart."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION, NUMBER, Column
from regkit.data.levels import disguise
from regkit.errors import RegkitError
from regkit.sample.labels import complete, group_codes
from regkit.sample.rows import Rows


class RepeatedTime(RegkitError):
    pass


class Timeline(NamedTuple):
    order: Array  # sorts the rows by series and time
    gaps: Array  # in that order, the periods since the row before; 0 where a series starts
    description: str  # such as ", by date in weekdays, within firm"


def time_column(rows: Rows, name: str | None) -> Column | None:
    """The column that is named or, failing that, a date or period index."""
    return rows.table.times if name is None else rows.table.column(name)


def moments_in_time(rows: Rows, column: Column) -> Array:
    """Values that put the rows in time order."""
    if getattr(complete(rows, column, "time").series.dtype, "ordered", False):
        return rows.used(column.coded.codes)
    if column.kind not in (NUMBER, DATE, DURATION):
        hint = disguise(column.name, column.coded.levels[:500]) or "Convert it"
        raise RegkitError(f"The time {column.name!r} must hold numbers or dates. {hint}.")
    return rows.used(column.numbers)


def periods(rows: Rows, column: Column) -> tuple[Array, str]:
    """Each row's time in whole periods and, for dates, the longest period that fits them."""
    values = moments_in_time(rows, column)
    if column.kind not in (DATE, DURATION):
        if (fractional := ~np.isfinite(values) | (np.floor(values) != values)).any():
            raise RegkitError(
                f"The time {column.name!r} must count whole periods, but is "
                f"{values[fractional][0]} in row {rows.label(fractional.argmax())}. Rescale it so "
                "that one period is 1."
            )
        return values.astype(np.int64), ""
    # Rows that were left out still say how long a period is.
    present = column.series.notna().to_numpy()
    ticks = np.zeros(len(present), dtype=np.int64)
    ticks[present], unit = _ticks(pd.Index(column.series[present]))
    ticks -= ticks[present].min()
    step = int(np.gcd.reduce(ticks[present])) or 1
    if unit not in ("months", "days", "weekdays"):
        return rows.used(ticks) // step, f"steps of {pd.Timedelta(step, unit).to_pytimedelta()}"
    return rows.used(ticks) // step, unit if step == 1 else f"steps of {step} {unit}"


def _ticks(times: pd.DatetimeIndex | pd.TimedeltaIndex) -> tuple[Array, str]:
    if isinstance(times, pd.DatetimeIndex):
        local = times.tz_localize(None)
        clock = local - local.normalize()
        if clock.min() == clock.max():  # whole days, whatever daylight saving did
            day, left = local.day, local.days_in_month - local.day
            # Month ends and first or last working days move by a few days.
            monthly = day.min() == day.max() or left.max() <= 3 or day.max() <= 4
            months = local.year * 12 + local.month
            if monthly and months.nunique() == local.nunique():
                return months.to_numpy(np.int64), "months"
            days = local.to_numpy().astype("datetime64[D]")
            daily = np.gcd.reduce((days - days.min()).astype(np.int64)) == 1
            if daily and np.is_busday(days).all():  # trading days: Monday follows Friday
                return np.busday_count(days.min(), days), "weekdays"
            return days.astype(np.int64), "days"
    return times.asi8, times.unit


def timeline(rows: Rows, time: str | None, group: str | None) -> Timeline:
    """With no time, a row's time is its place in the data, among those of its group."""
    codes, column, description = np.zeros(rows.count, dtype=np.int8), time_column(rows, time), ""
    if group is not None:
        codes = group_codes(rows, group, "group")[0]
    if column is not None:
        times, period = periods(rows, column)
        description = f", by {column.name if time else 'the index'}{f' in {period}' * bool(period)}"
    elif group is None:
        times = rows.places
    else:
        everyone = pd.Series(rows.table.column(group).coded.codes)
        times = rows.used(everyone.groupby(everyone).cumcount().to_numpy())
    order = np.argsort(times, kind="stable") if group is None else np.lexsort((times, codes))
    gaps, continues = np.diff(times[order]), codes[order[1:]] == codes[order[:-1]]
    if column is not None and (repeated := continues & (gaps == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        raise RepeatedTime(
            f"Rows {rows.label(first)} and {rows.label(second)} have the same time "
            f"{column.name!r}. Each time may occur once in a series; for a panel, name its units "
            "with group=, or cluster the errors."
        )
    return Timeline(
        order, np.append(0, gaps * continues), description + f", within {group}" * bool(group)
    )


def run_labels(rows: Rows) -> str | None:
    """A column whose labels each fill one run of rows, as the units of a sorted panel do."""
    found, table = {}, rows.table
    absorbed = [
        rows.design.formula.expressions[t[0]].columns[0] for t in rows.design.formula.absorbed
    ]
    for name in dict.fromkeys([*absorbed, *table.levels, *table.names[:100]]):
        try:
            head = table.column(name).series.iloc[rows.places[:2000]]
            codes = pd.factorize(head)[0]
        except (RegkitError, TypeError):  # a column that the model never reads may hold anything
            continue
        runs = 1 + np.count_nonzero(np.diff(codes))
        if codes.min() >= 0 and runs == codes.max() + 1 and 5 <= runs <= len(codes) / 2:
            found[name] = (name in absorbed, head.dtype.kind != "f", runs)
    return max(found, key=found.__getitem__, default=None)
