"""The indicators of event studies: ``i(year, treated, ref=2004)`` and ``sunab(cohort, year)``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, NUMBER, Column, Level, plain_level
from regkit.errors import RegkitError, listing
from regkit.formula.adapter import Contrast

_NEVER = "never treated"


def tidy_level(level: Level) -> Level:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _references(ref: Any) -> tuple[Level, ...]:
    given = () if ref is None else ref if pd.api.types.is_list_like(ref) else [ref]
    return tuple(map(plain_level, given))


@dataclass(frozen=True)
class Indicators:
    """A column for each level but the references, whatever else the formula holds."""

    name: str
    references: tuple[Level, ...]
    ends: tuple[Any, Any] = (None, None)  # the levels that take in those beyond them
    multiplied: bool = False

    @classmethod
    def given(
        cls, name: str, multiplied: bool, ref: Any = None, bin: Any = (None, None)
    ) -> "Indicators":
        low, high = bin
        if None not in (low, high) and not low < high:
            raise ValueError("bin takes the first and last levels, in that order")
        return cls(name, _references(ref), (low, high), multiplied)

    @property
    def base(self) -> Level | None:
        return next(iter(self.references), None)

    def binned(self, values: Array | pd.Series) -> pd.Series:
        column = Column(self.name, pd.Series(values))
        if column.kind not in (NUMBER, DATE):
            raise TypeError("bin needs numbers or dates")
        series, kept = column.series, self.references
        ends: tuple[Any, ...] = self.ends
        if column.kind == DATE:
            ends, kept = (
                tuple(v and pd.Timestamp(v, tz=series.dt.tz) for v in part) for part in (ends, kept)
            )
        return series.where(series.isin(kept), series.clip(*ends))

    def shown(self, level: Level) -> str:
        low, high = (None if end is None else plain_level(end) for end in self.ends)
        return f"{'<=' if level == low else '>=' if level == high else ''}{tidy_level(level)}"

    def omitted(self, levels: Sequence[Level]) -> Sequence[Level]:
        return self.references or levels[: not self.multiplied]

    def contrast(self, label: str, levels: Sequence[Level]) -> Contrast:
        if absent := [level for level in self.references if level not in levels]:
            raise RegkitError(
                f"In {label}: the reference {listing(absent)} is not among the levels in the rows "
                f"used, which are {listing(levels, 8)}. Choose one of those."
            )
        omitted = self.omitted(levels)
        chosen = [j for j, level in enumerate(levels) if level not in omitted]
        if not chosen:
            raise RegkitError(f"In {label}: every level is a reference. Use more periods.")
        return Contrast([f"{self.name}[{self.shown(levels[j])}]" for j in chosen], chosen)


@dataclass(frozen=True)
class Staggered(Indicators):
    """Sun and Abraham's: a column for each treated cohort in each period since its treatment."""

    @classmethod
    def of(cls, name: str, ref: Any = -1) -> "Staggered":
        references = _references(ref)
        if not references or not all(type(level) is int and level < 0 for level in references):
            raise ValueError("ref counts periods from the treatment, and must be negative")
        return cls(name, references)

    def cells(self, levels: Sequence[Level]) -> dict[int, tuple[int, int]]:
        """By level, the period since treatment and the cohort; not for the controls."""
        cells = {j: cell_of(level) for j, level in enumerate(levels) if level != _NEVER}
        treated = {cohort for since, cohort in cells.values() if since >= 0}
        if all(since > 0 for since, cohort in cells.values() if cohort == 0):
            treated.discard(0)  # a code for never, where it comes before every period
        return {j: cell for j, cell in cells.items() if cell[1] in treated}

    def contrast(self, label: str, levels: Sequence[Level]) -> Contrast:
        cells = self.cells(levels)
        cohorts = {cohort for _, cohort in cells.values()}
        anchored = {cohort for since, cohort in cells.values() if since in self.references}
        if not cohorts:
            raise RegkitError(
                f"In {label}: no row is treated. Give first each unit's first treated period, and "
                "then the period, on the same scale."
            )
        if lacking := sorted(cohorts - anchored):
            raise RegkitError(
                f"In {label}: the cohorts {listing(lacking)} have no row in the reference period "
                f"({listing(self.references)}), as when units are always treated, so their effects "
                "cannot be measured. Leave them out with subset=, or give another ref=."
            )
        if len(cells) == len(levels) and len(self.references) < 2:
            raise RegkitError(
                f"In {label}: every unit is treated in the end, which leaves no controls. Keep the "
                f"periods before {max(cohorts)} with subset=, so that the last cohort serves."
            )
        chosen = sorted((j for j in cells if cells[j][0] not in self.references), key=cells.get)  # type: ignore[arg-type]
        return Contrast([f"{self.name}[{levels[j]}]" for j in chosen], chosen)


def cell_of(level: Level) -> tuple[int, int]:
    since, _, cohort = str(level).partition(" from ")
    return int(since), int(cohort)


def staggered_cells(cohort: Array | pd.Series, period: Array | pd.Series) -> pd.Series:
    """Each row's period since treatment, with its cohort, as in "-2 from 2004"."""
    columns = [Column("", pd.Series(values)) for values in (cohort, period)]
    if any(column.kind != NUMBER for column in columns):
        raise TypeError("it needs whole numbers, such as years; number the periods first")
    (first, cohorts), (second, periods) = (pd.factorize(c.numbers) for c in columns)
    if min(first.min(), second.min()) < 0 or any(
        (np.floor(part) != part).any() for part in (cohorts, periods)
    ):
        raise TypeError("it needs whole numbers, such as years; number the periods first")
    codes, keys = pd.factorize(first * len(periods) + second)
    starts, times = cohorts[keys // len(periods)], periods[keys % len(periods)]
    names = [
        f"{time - start:.0f} from {start:.0f}" if np.isfinite(start) else _NEVER
        for start, time in zip(starts, times)
    ]
    levels, places = np.unique(names, return_inverse=True)
    return pd.Series(pd.Categorical.from_codes(places[codes], levels.tolist()))
