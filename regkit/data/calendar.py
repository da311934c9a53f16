"""Times as whole periods, and the levels of an index that hold times and units."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION, NUMBER, Column, Level, kind_of, plain_levels
from regkit.data.levels import disguise
from regkit.errors import RegkitError, shown

_DATED = ("months", "days", "weekdays")
_TIME_NAME = re.compile(
    r"(?i)(.*[_ ])?(t|time|period|wave|round|date|year|yr|quarter|month|week|day|hour)s?"
)
_YEARS = 1800, 2200


def check_time(column: Column) -> None:
    if column.kind not in (NUMBER, DATE, DURATION) and not _is_ordered(column):
        hint = disguise(column.name, column.coded.levels[:500]) or "Convert it"
        raise RegkitError(f"The time {column.name!r} must hold numbers or dates. {hint}.")


def _is_ordered(column: Column) -> bool:
    return getattr(column.series.dtype, "ordered", False)


@dataclass(frozen=True)
class Calendar:
    """How long a period is. For dates it is the longest that fits them all; for numbers, 1."""

    kind: str = NUMBER
    unit: str = ""
    origin: int = 0
    step: int = 1
    levels: tuple[Level, ...] = ()  # of an ordered categorical, each of which is a period

    @classmethod
    def of(cls, column: Column) -> "Calendar":
        if "calendar" not in vars(column):  # kept with the column, like its other conversions
            vars(column)["calendar"] = cls._fitted_to(column)
        return vars(column)["calendar"]

    @classmethod
    def _fitted_to(cls, column: Column) -> "Calendar":
        check_time(column)
        if _is_ordered(column):
            return cls(column.kind, levels=tuple(plain_levels(column.coded.levels)))
        if column.kind == NUMBER or not len(times := pd.Index(column.coded.levels)):
            return cls(column.kind)
        counts = _counted(times, unit := _unit(times))
        origin = int(counts.min())
        return cls(column.kind, unit, origin, int(np.gcd.reduce(counts - origin)) or 1)

    def __str__(self) -> str:
        if self.unit and self.unit not in _DATED:
            return f"steps of {pd.Timedelta(self.step, self.unit).to_pytimedelta()}"
        return self.unit if self.step == 1 else f"steps of {self.step} {self.unit}"

    def periods(self, column: Column) -> Array:
        """The period of each of the column's coded levels."""
        levels = column.coded.levels
        if self.levels:
            found = pd.Index(self.levels).get_indexer(plain_levels(levels))
            off, rule = found < 0, "be among the categories that it had in the fit"
        elif column.kind != self.kind:
            raise RegkitError(
                f"The time {column.name!r} held {self.kind} values in the fit, but holds "
                f"{column.kind} values here. Convert it to the same type."
            )
        elif not self.unit:
            found = Column(column.name, pd.Series(levels)).numbers
            off = ~np.isfinite(found) | (np.floor(found) != found)
            rule = "count whole periods; rescale it so that one period is 1"
        else:
            times = pd.Index(levels)
            found, rest = np.divmod(_counted(times, self.unit) - self.origin, self.step)
            off, rule = rest != 0, f"move in {self}, as it did in the fit"
            if self.unit == "weekdays":
                off |= times.day_of_week > 4
            elif self.unit not in _DATED:
                off |= times != times.as_unit(self.unit)
        if off.any():
            value = shown(plain_levels(levels[off][:1])[0])
            raise RegkitError(f"The time {column.name!r} has {value}, but must {rule}.")
        return found.astype(np.int64)


def _days(times: pd.DatetimeIndex) -> Array:
    return times.tz_localize(None).to_numpy().astype("datetime64[D]")


def _unit(times: pd.DatetimeIndex | pd.TimedeltaIndex) -> str:
    if not isinstance(times, pd.DatetimeIndex):
        return times.unit
    local = times.tz_localize(None)
    clock = local - local.normalize()
    if clock.min() != clock.max():
        return times.unit
    day, left = local.day, local.days_in_month - local.day  # whatever daylight saving did
    # Month ends and first or last working days move by a few days.
    monthly = day.min() == day.max() or left.max() <= 3 or day.max() <= 4
    if monthly and len(np.unique(_counted(times, "months"))) == local.nunique():
        return "months"
    days = _days(times)
    daily = np.gcd.reduce((days - days.min()).astype(np.int64)) == 1
    return "weekdays" if daily and np.is_busday(days).all() else "days"  # Monday follows Friday


def _counted(times: pd.DatetimeIndex | pd.TimedeltaIndex, unit: str) -> Array:
    if unit not in _DATED:
        return times.as_unit(unit).asi8
    days = _days(times)
    if unit == "weekdays":
        return np.busday_count(np.datetime64("1970-01-05"), days)
    return (days.astype("datetime64[M]") if unit == "months" else days).astype(np.int64)


def time_level(index: pd.Index) -> int | None:
    """Which level of an index holds times: dates or, beside a level of units, whole numbers."""
    if index.nlevels == 1:
        is_date = index.dtype.kind in "MO" and kind_of(pd.Series(index.array)) == DATE
        return 0 if is_date else None
    if index.nlevels > 2:
        return None
    columns = [Column(str(level.name), pd.Series(level.array)) for level in index.levels]
    whole = [c.kind == NUMBER and not (c.numbers % 1).any() for c in columns]
    named = [bool(_TIME_NAME.fullmatch(c.name)) for c in columns]
    years = [w and c.series.between(*_YEARS).all() for w, c in zip(whole, columns)]
    dates = [c.kind in (DATE, DURATION) for c in columns]
    # Levels such as (year, month) are one time, and the numbers of (region, id) are no time.
    for signs in [] if all(named) else (dates, np.logical_and(whole, named), years):
        if sum(signs) == 1:
            return int(np.argmax(signs))
    return None
