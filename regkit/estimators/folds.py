"""Dividing rows into folds, and the training factor and test error of each."""

import copy
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.design.columns import narrowed, plain_levels, sort_order, spread_out
from regkit.design.labels import group_codes, moments_in_time
from regkit.design.partitions import Sample
from regkit.design.reduction import factor_of, factor_of_rows, is_wide, triangulate
from regkit.design.rows import Rows
from regkit.design.table import Table
from regkit.errors import RegkitError, check_count, counted
from regkit.linalg.factor import Factor, squared_norms
from regkit.linalg.moments import Moments, exact_gram

_FOLD = "(fold)"


@dataclass(frozen=True)
class FoldRule:
    """A number of folds or a column of labels; `groups` and `time` are columns too."""

    cv: int | str = 10
    seed: int | None = None
    groups: str | None = None
    time: str | None = None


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
    return table, FoldRule(cv, seed, groups, time)


def _shuffled(count: int, folds: int, seed: Any, first: int = 0) -> Array:
    """The folds of scikit-learn's ``KFold(shuffle=True)``."""
    sizes = count // folds + (np.arange(folds) < count % folds)
    ids = np.empty(count, dtype=np.intp)
    ids[np.random.RandomState(seed).permutation(count)] = np.repeat(np.arange(folds), sizes)
    return narrowed((ids + first) % folds, folds)


def _shuffled_partition(folds: int, seed: int, depth: int, table: Table) -> Array:
    return _shuffled(len(table), folds, [seed, table.part, depth], table.part)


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
                ids = _shuffled(len(labels), self.count, seed)
                self.description = f"{self.count} folds of whole {name} groups, seed {seed}"
            make = partial(_by_label, name, dict(zip(labels, ids.tolist())))
        elif rule.time is not None:
            rows = sample.in_memory("Making folds in time order")
            times, ranks = np.unique(moments_in_time(rows, rule.time), return_inverse=True)
            self._check(len(times) - 1, f"times in {rule.time!r} after the first")
            size = len(times) // (self.count + 1)
            make = self._in_memory(rows, (self.count - (len(times) - 1 - ranks) // size).clip(0))
            self.description = f"{self.count} folds in the order of {rule.time}"
        else:
            self._check(sample.count, "rows")
            if isinstance(sample, Rows) or not rule.cv:
                rows = sample.in_memory("Leaving one row out at a time")
                ids = _shuffled(rows.count, self.count, seed) if rule.cv else np.arange(rows.count)
                make = self._in_memory(rows, ids)
            else:
                # Folds within a fold must not repeat the outer shuffle.
                make = partial(_shuffled_partition, self.count, seed, len(sample.reader.filters))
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

    def _in_memory(self, rows: Rows, ids: Array) -> Callable[[Table], Array]:
        return lambda table: spread_out(narrowed(ids, self.count + 1), rows.positions, len(table))

    def is_training(self, ids: Any, fold: int) -> Any:
        return ids < fold if self.ordered else ids != fold

    def train(self, fold: int) -> Sample:
        keep = partial(_compare, operator.lt if self.ordered else operator.ne, fold)
        return self.sample.where(keep, (), "held out", relearn=True)

    def test(self, fold: int, trained: Any) -> Sample:
        keep = partial(_compare, operator.eq, fold)
        return self.sample.where(keep, (), "used to train", relearn=False).under(trained)


def fold_ids(rows: Rows) -> Array:
    return rows.used(rows.table.column(_FOLD).numbers)


# A fold's training factor, and a function from sets of coefficients (one per row) to their
# weighted sums of squared errors on the held-out rows, with the weight of those rows.
Split = tuple[Factor, Callable[[Array], tuple[Array, float]]]


def _to_errors(sample: Sample, coefficients: Array) -> Array:
    return sample.design.coding.to_raw(np.vstack([-coefficients.T, np.ones(len(coefficients))]))


def _errors_on(test: Sample, coefficients: Array) -> tuple[Array, float]:
    combinations = _to_errors(test, coefficients)

    def sums(rows: Rows) -> Array:
        return rows.total(
            lambda _, block: squared_norms(
                np.vstack([block.times(combinations).T, block.dense[:, 0]])
            )
        )

    found = test.reduce(sums)
    return found[:-1], found[-1]


def splitter(folds: Folds) -> tuple[Factor, Callable[[int], Split]]:
    """The factor of all rows, and the quickest way to each fold's split."""
    sample, width = folds.sample, folds.sample.design.layout.width
    if not sample.design.learns:
        if isinstance(sample, Rows) and is_wide(sample):
            return _split_rows(folds, sample)
        if folds.count * width**2 <= 1e8:
            return _split_sums(folds)

    def split(fold: int) -> Split:
        train = folds.train(fold)
        return factor_of(train), partial(_errors_on, folds.test(fold, train))

    return factor_of(sample), split


def _split_rows(folds: Folds, rows: Rows) -> tuple[Factor, Callable[[int], Split]]:
    raw, ids = rows.matrix(), fold_ids(rows)

    def split(fold: int) -> Split:
        test = raw[ids == fold]

        def errors(coefficients: Array) -> tuple[Array, float]:
            combinations = _to_errors(rows, coefficients)
            active = combinations.any(axis=1)
            return squared_norms((test[:, active] @ combinations[active]).T), test[:, 0] @ test[
                :, 0
            ]

        return factor_of_rows(rows, raw.T.compress(folds.is_training(ids, fold), axis=1).T), errors

    return factor_of_rows(rows, raw), split


def _split_sums(folds: Folds) -> tuple[Factor, Callable[[int], Split]]:
    """One pass gives each fold's cross-products; every training factor is a sum of them."""
    sample, size = folds.sample, folds.held_out.stop
    design, everyone = sample.design, np.arange(size)

    def products(rows: Rows) -> tuple[Array, Array]:
        return rows.grouped_products(fold_ids(rows), size), np.bincount(
            fold_ids(rows), minlength=size
        )

    grams, counts = sample.reduce(products, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    whole = Moments(grams.sum(axis=0), sample.shift, sample.count)
    design.check_range(whole.gram)
    if not counts.all():
        raise RegkitError("A fold has no rows. Use fewer folds, or give them as a column.")

    @cache
    def exact() -> Array:
        def sums(rows: Rows) -> Array:
            ids, places = fold_ids(rows), rows.used(np.arange(len(rows.table)))
            parts = (rows.at_positions(places[ids == fold]) for fold in range(size))
            return np.array([part.exact_sums(whole) for part in parts])

        return sample.reduce(sums)

    def factor(chosen: Array) -> tuple[Factor, bool]:
        """The factor of some folds, and whether plain cross-products were good enough for it."""
        asked = []

        def halves() -> Any:
            asked.append(True)
            return exact_gram(exact().sum(axis=0, where=chosen[:, None, None, None]))

        gram = np.tensordot(chosen.astype(float), grams, 1)
        moments = Moments(gram, whole.shift, int(counts[chosen].sum()))
        return triangulate(
            moments, design.coding, design.formula.intercept, halves, whole
        ), not asked

    def split(fold: int) -> Split:
        trained, quick = factor(folds.is_training(everyone, fold))
        if not quick:
            held = factor(everyone == fold)[0]

        def errors(coefficients: Array) -> tuple[Array, float]:
            if not quick:
                left = held.matrix[:, -1] - coefficients @ held.matrix[:, :-1].T
                return squared_norms(left), held.weight
            combinations = _to_errors(sample, coefficients)
            squares = np.einsum("ij,ij->j", combinations, grams[fold] @ combinations)
            return squares.clip(0), grams[fold][0, 0]

        return trained, errors

    return factor(everyone >= 0)[0], split
