"""What effects need to know of a regressor's column: its levels, or its mean and range."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import (
    CATEGORY,
    DATE,
    DURATION,
    FLAG,
    TEXT,
    Column,
    plain_levels,
    tidied,
    used_levels,
)
from regkit.formula.design import Design
from regkit.sample.groups import add_each
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows


def regressor_columns(design: Design) -> dict[str, list[int]]:
    """Each column that the regressors read, and the variables that read it."""
    found: dict[str, list[int]] = {}
    for i in sorted({*design.formula.offsets, *(i for term in design.formula.terms for i in term)}):
        for name in design.variables[i].expression.columns:
            found.setdefault(name, []).append(i)
    return found


def _coded_by(design: Design, name: str) -> int | None:
    """The variable that takes the column's own values for its levels."""
    coded = (i for i, v in enumerate(design.variables) if v.levels and v.expression.direct == name)
    return next(coded, None)


def is_categorical(design: Design, name: str) -> bool:
    return design.kinds[name] in (TEXT, CATEGORY, FLAG) or _coded_by(design, name) is not None


def _examples(rows: Rows, name: str, codes: Array) -> pd.Series:
    """The column's value in a row that has each code, by code."""
    codes = rows.used(codes)
    places = np.full(int(codes.max()) + 1, -1)
    places[codes] = rows.places
    return (
        rows.table.column(name)
        .series.iloc[places[places >= 0]]
        .set_axis(np.flatnonzero(places >= 0))
    )


@dataclass(frozen=True)
class Profile:
    examples: pd.Series  # of each category; of a number, the least and the greatest
    count: int
    mean: float = 0.0
    two_valued: bool = False
    by_level: pd.Series | None = None  # of a number that enters only as categories, as I(x > 0)

    def __add__(self, other: "Profile") -> "Profile":
        examples = pd.concat([self.examples, other.examples]).drop_duplicates()
        count = self.count + other.count
        by_level = self.by_level
        if by_level is not None:
            by_level = pd.concat([by_level, other.by_level]).groupby(level=0).first()
        mean = self.mean + (other.mean - self.mean) * other.count / count
        return Profile(
            examples,
            count,
            mean,
            self.two_valued and other.two_valued and len(examples) < 3,
            by_level,
        )

    @property
    def ends(self) -> pd.Series:
        return self.examples.sort_values().iloc[[0, -1]]

    def centre(self, kind: str) -> Any:
        """The mean, in the column's own type."""
        if kind not in (DATE, DURATION):
            return self.mean
        least = self.ends.iloc[:1]
        return least.iloc[0] + pd.Timedelta(days=self.mean - Column("", least).numbers[0])

    def levels(self, design: Design, name: str) -> tuple[list[Any], pd.Series]:
        """A categorical column's levels in order, and a value for each."""
        coded = Column(name, self.examples).coded
        codes, levels = tidied(coded, used_levels(coded, np.arange(len(self.examples))))
        values = self.examples.iloc[np.argsort(codes)]
        if (i := _coded_by(design, name)) is None:
            return levels, values
        places, ordered = dict(zip(levels, range(len(levels)))), design.variables[i].levels or []
        return [level for level in ordered if level in places], values.iloc[
            [places[level] for level in ordered if level in places]
        ]


def _profile(rows: Rows, name: str, users: Sequence[int]) -> Profile:
    column, design = rows.table.column(name), rows.design
    if is_categorical(design, name):
        return Profile(_examples(rows, name, column.coded.codes), rows.count)
    x, by_level = rows.used(column.numbers), None
    ends = [x.argmin(), x.argmax()]
    two_valued = all(np.isin(part, x[ends]).all() for part in (x[:100], x))
    if (
        len(users) == 1
        and (variable := design.variables[users[0]]).levels
        and len(variable.expression.columns) == 1
    ):
        by_level = _examples(rows, name, rows.values[users[0]][0])
    examples = column.series.iloc[ends if rows.positions is None else rows.positions[ends]]
    return Profile(
        examples,
        rows.nobs,
        float(np.average(x.astype(float, copy=False), weights=rows.frequencies)),
        two_valued,
        by_level,
    )


def _profiles(names: Sequence[str], rows: Rows) -> list[Profile]:
    users = regressor_columns(rows.design)
    return [_profile(rows, name, users.get(name, ())) for name in names]


def profiles(sample: Sample, names: Sequence[str]) -> dict[str, Profile]:
    return dict(zip(names, sample.reduce(partial(_profiles, names), add_each))) if names else {}


def _pairs(names: Sequence[tuple[str, str]], rows: Rows) -> list[set[tuple[Any, Any]]]:
    found = []
    for pair in names:
        a, b = (rows.table.column(name) for name in pair)
        keys = rows.used(a.coded.codes).astype(np.intp) * len(b.coded.levels) + rows.used(
            b.coded.codes
        )
        first, second = np.divmod(pd.unique(keys), len(b.coded.levels))
        levels = [plain_levels(c.coded.levels.take(k)) for c, k in ((a, first), (b, second))]
        found.append(set(zip(*levels)))
    return found


def observed_pairs(
    sample: Sample, names: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], set[tuple[Any, Any]]]:
    """For some pairs of categorical columns, the pairs of levels that occur."""
    if not names:
        return {}
    return dict(
        zip(names, sample.reduce(partial(_pairs, names), lambda a, b: list(map(set.union, a, b))))
    )
