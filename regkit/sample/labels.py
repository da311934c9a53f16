"""Columns that label rows instead of entering the model: clusters, groups, folds and time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION, NUMBER, Column, used_levels
from regkit.data.levels import disguise
from regkit.errors import RegkitError
from regkit.sample.rows import Rows


def _complete(rows: Rows, name: str, role: str) -> Column:
    column = rows.table.column(name)
    if (missing := column.missing) is not None and (missing := rows.used(missing)).any():
        raise RegkitError(
            f"The {role} {name!r} is missing in row {rows.label(missing.argmax())}. Fill it in, "
            "or drop such rows from the data."
        )
    return column


def group_codes(rows: Rows, name: str, role: str) -> tuple[Array, Any]:
    """Codes from 0 for the labels that the rows have, and those labels."""
    coded = _complete(rows, name, role).coded
    used = used_levels(coded, rows.positions)
    codes = rows.used(coded.codes).astype(np.intp)
    if len(used) == len(coded.levels):
        return codes, coded.levels
    lookup = np.zeros(len(coded.levels), dtype=np.intp)
    lookup[used] = np.arange(len(used))
    return lookup[codes], coded.levels.take(used)


def crossed(first: Array, second: Array) -> Array:
    """Codes for the pairs of two sets of codes."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def moments_in_time(rows: Rows, name: str) -> Array:
    """Values that put the rows in time order."""
    column = _complete(rows, name, "time")
    if getattr(column.series.dtype, "ordered", False):
        return rows.used(column.coded.codes)
    if column.kind not in (NUMBER, DATE, DURATION):
        hint = disguise(name, column.coded.levels[:500]) or "Convert it"
        raise RegkitError(f"The time {name!r} must hold numbers or dates. {hint}.")
    return rows.used(column.numbers)


def periods(rows: Rows, name: str) -> Array:
    """Each row's time in whole periods. For dates, the period is the longest that fits them."""
    column, values = rows.table.column(name), moments_in_time(rows, name)
    if column.kind not in (DATE, DURATION):
        if (fractional := ~np.isfinite(values) | (np.floor(values) != values)).any():
            raise RegkitError(
                f"The time {name!r} must count whole periods, but is {values[fractional][0]} in "
                f"row {rows.label(fractional.argmax())}. Rescale it so that one period is 1."
            )
        return values.astype(np.int64)
    # Rows that were left out still say how long a period is.
    present = column.series.notna().to_numpy()
    ticks = np.zeros(len(present), dtype=np.int64)
    ticks[present] = _ticks(pd.Index(column.series[present]))
    start = ticks[present].min()
    return rows.used(ticks - start) // (np.gcd.reduce(ticks[present] - start) or 1)


def _ticks(times: Any) -> Array:
    if isinstance(times, pd.DatetimeIndex):
        local = times.tz_localize(None)
        clock = local - local.normalize()
        if clock.min() == clock.max():  # whole days, whatever daylight saving did
            day, left = local.day, local.days_in_month - local.day
            # Month ends and first or last working days move by a few days.
            monthly = day.min() == day.max() or left.max() <= 3 or day.max() <= 4
            months = local.year * 12 + local.month
            if monthly and months.nunique() == local.nunique():
                return months.to_numpy(np.int64)
            return local.asi8
    return times.asi8


def series_order(rows: Rows, time: str | None, group: str | None) -> tuple[Array, Array]:
    """The order that sorts rows by group and time, and the periods since the row before.

    The first row of each series has a gap of zero. Without `time`, a row's time is its place in
    the data, among those of its group.
    """
    codes = np.zeros(rows.count, dtype=np.intp)
    if group is not None:
        codes = group_codes(rows, group, "group")[0]
    if time is not None:
        times = periods(rows, time)
    elif group is None:
        times = rows.places
    else:
        everyone = pd.Series(rows.table.column(group).coded.codes)
        times = rows.used(everyone.groupby(everyone).cumcount().to_numpy())
    order = np.argsort(times, kind="stable") if group is None else np.lexsort((times, codes))
    gaps, continues = np.diff(times[order]), np.diff(codes[order]) == 0
    if (repeated := continues & (gaps == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        raise RegkitError(
            f"Rows {rows.label(first)} and {rows.label(second)} have the same time {time!r}. Each "
            "time may occur once in a series; for a panel, use AR1(group=...) or cluster the "
            "errors."
        )
    return order, np.append(0, gaps * continues)


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    home = np.empty(inner.max() + 1, dtype=outer.dtype)
    for part in (slice(10_000), slice(None)):  # a few rows usually show that it does not
        home[inner[part]] = outer[part]
        if not np.array_equal(home[inner[part]], outer[part]):
            return False
    return True


def check_clusters(names: Sequence[str], counts: Sequence[int]) -> None:
    for name, count in zip(names, counts):
        if count < 2:
            raise RegkitError(
                f"{name!r} has one cluster, and clustered errors need at least two. Cluster on "
                "a finer level, or use cov_type='HC3'."
            )
