"""Dividing rows into folds."""

import copy
import numbers
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.calendar import time_level
from regkit.data.columns import Column, narrowed, plain_levels, sort_order
from regkit.data.table import Table
from regkit.errors import RegkitError, check_count, collected, counted
from regkit.formula.facts import PREDICT
from regkit.formula.variables import Evaluator
from regkit.sample.labels import group_codes
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows, shuffled_folds
from regkit.sample.time import moments_in_time

_FOLD, _INDEX = "(fold)", "(index)"
_SHUFFLE = "If later rows may train for earlier ones, seed=0 shuffles them."
_MOST_WARNINGS = 5


@dataclass(frozen=True)
class FoldRule:
    """A number of folds or a column of labels; `groups` and `time` are columns too."""

    cv: int | str = 10
    seed: int | None = None
    groups: str | None = None
    time: str | None = None
    indexed: bool = False  # whether the time is the index's, which may have fewer than the folds


def fold_rule(
    table: Any, cv: Any, seed: Any, groups: Any, time: Any, prefix: str = ""
) -> tuple[Any, FoldRule]:
    """Check the settings, and attach those given row by row to the table."""
    if isinstance(cv, numbers.Number):
        check_count("cv", cv, 2)
    elif isinstance(cv, str) and cv == "loo" and "loo" not in table.names:
        cv = 0
    else:
        table, cv = table.attach(cv, f"{prefix}cv")
    if seed is not None:
        check_count("seed", seed, 0)
    counts_folds = cv and not isinstance(cv, str)
    if (groups is not None) + (time is not None) + (not counts_folds) > 1:
        raise RegkitError(
            "Folds can be made one way only. Give groups or time with a number of folds, or give "
            "cv as a column of labels."
        )
    if seed and (time is not None or not counts_folds):
        raise RegkitError("These folds involve no shuffling, so leave seed out.")
    if groups is not None:
        table, groups = table.attach(groups, f"{prefix}fold groups")
    if time is not None:
        table, time = table.attach(time, f"{prefix}fold time")
    elif counts_folds and groups is None and seed is None:
        time = table.time
        if time is None and (found := _time_of_index(table)):
            return found[0], FoldRule(cv, time=found[1], indexed=True)
    return table, FoldRule(cv, seed, groups, time)


def _time_of_index(table: Any) -> tuple[Table, str] | None:
    """The table with its index's time as a column, and that one's name."""
    if not isinstance(table, Table):
        if time_level(table.frame._meta.index) is None:
            return None
        raise RegkitError(
            "The index holds times, and folds in time order need the rows in memory. Call "
            f".compute() on the Dask frame, or give cv as a column of labels. {_SHUFFLE}"
        )
    if (times := table.times) is None or len(times.coded.levels) < 2:
        return None
    if times.name in table.levels:
        return table, times.name
    return table.with_column(_INDEX, Column(_INDEX, times.series)), _INDEX


def _labels(name: str, rows: Rows) -> set[Any]:
    return set(plain_levels(group_codes(rows, name, "fold label")[1]))


def _by_label(name: str, folds: dict[Any, int], table: Table) -> Array:
    coded = table.column(name).coded
    lookup = [folds.get(level, 0) for level in plain_levels(coded.levels)]
    return narrowed(np.array([*lookup, 0]), len(folds))[coded.codes]


def _compare(test: Callable[[Array, int], Array], fold: int, table: Table) -> Array:
    return test(table.column(_FOLD).numbers, fold)


class Folds:
    """A sample whose rows each carry a fold. In time order, fold 0 is never held out."""

    def __init__(self, sample: Sample, rule: FoldRule) -> None:
        self.ordered, seed = rule.time is not None, rule.seed or 0
        name = rule.cv if isinstance(rule.cv, str) else rule.groups
        self.count = 0 if isinstance(rule.cv, str) else int(rule.cv or sample.count)
        self.labels: list[Any] = []
        make: Callable[[Table], Array]
        if name is not None:
            found = list(sample.reduce(partial(_labels, name), operator.or_, [name]))
            labels = [found[i] for i in sort_order(found)]
            if rule.groups is None:
                self.count, self.labels, ids = len(labels), labels, np.arange(len(labels))
                if self.count < 2:
                    raise RegkitError(
                        f"{name!r} has one label; cross-validation needs two or more."
                    )
                self.description = f"{self.count} folds given by {name}"
            else:
                self._check(len(labels), f"groups in {name!r}")
                ids = shuffled_folds(len(labels), self.count, seed)
                self.description = f"{self.count} folds of whole {name} groups, seed {seed}"
            make = partial(_by_label, name, dict(zip(labels, ids.tolist())))
        elif rule.time is not None:
            rows = sample.in_memory("Making folds in time order")
            times, ranks = np.unique(
                moments_in_time(rows, rows.table.column(rule.time)), return_inverse=True
            )
            if rule.indexed:
                self.count = min(self.count, len(times) - 1)
            if len(times) < 3:
                raise RegkitError(
                    f"Folds in the order of {rule.time} need three times or more, and there are "
                    f"{len(times)}. Give groups, or cv as a column of labels. {_SHUFFLE}"
                )
            self._check(len(times) - 1, f"times in {rule.time!r} after the first")
            size = len(times) // (self.count + 1)
            make = rows.as_column((self.count - (len(times) - 1 - ranks) // size).clip(0))
            self.description = f"{self.count} folds in the order of {rule.time}"
        else:
            self._check(sample.count, "rows")
            if rule.cv:
                make = sample.shuffled(self.count, seed)
            else:
                rows = sample.in_memory("Leaving one row out at a time")
                refuse_frequencies(sample)
                make = rows.as_column(np.arange(rows.count))
            self.description = (
                f"{self.count} shuffled folds, seed {seed}" if rule.cv else "leave-one-out"
            )
        self.sample = copy.copy(sample)
        self.sample.table = sample.table.derive(_FOLD, make, [name] if name else [])
        self.held_out = range(self.ordered, self.count + self.ordered)

    def _check(self, available: int, what: str) -> None:
        if not 2 <= self.count <= available:
            raise RegkitError(
                f"cv asks for {counted(self.count, 'fold')}, but there are only {available:,} "
                f"{what}. Use fewer folds, and at least 2."
            )

    def is_training(self, ids: Any, fold: int) -> Any:
        return ids < fold if self.ordered else ids != fold

    def train(self, fold: int) -> Sample:
        keep = partial(_compare, operator.lt if self.ordered else operator.ne, fold)
        return self.sample.where(keep, (), "held out", relearn=True)

    def test(self, fold: int, trained: Sample) -> Sample:
        keep = partial(_compare, operator.eq, fold)
        return self.sample.where(keep, (), "used to train", relearn=False).under(trained)

    def warnings(self, test: Sample) -> list[str]:
        """What the transforms have to say of held-out rows, as that a spline extrapolates."""
        return test.reduce(_as_new_rows) if test.design.learns else []


def _as_new_rows(rows: Rows) -> list[str]:
    with collected() as messages:
        evaluator = Evaluator(rows.table, rows.positions, rows.design.scope)
        for variable in rows.design.variables[1:]:
            if variable.facts:
                evaluator.apply(variable, PREDICT)
    return messages


def summarised(warnings: Sequence[Sequence[str]]) -> list[str]:
    """Each fold's warnings, with those that differ only in their numbers given once."""
    kinds: dict[str, dict[int, str]] = {}
    for fold, messages in enumerate(warnings):
        for message in messages:
            kinds.setdefault(re.sub(r"-?\d[\d.,e+-]*( rows?)?", "", message), {})[fold] = message
    return [
        f"In {len(found):,} of {counted(len(warnings), 'fold')}: {found[min(found)]}"
        for found in list(kinds.values())[:_MOST_WARNINGS]
    ]


def fold_ids(rows: Rows) -> Array:
    return rows.used(rows.table.column(_FOLD).numbers)


def refuse_frequencies(sample: Sample) -> None:
    if sample.reader.frequencies is not None:
        raise RegkitError(
            "With frequencies, leaving one observation out would train on its own copies. Give cv "
            "a number of folds, which keep each row whole."
        )
