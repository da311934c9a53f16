"""Each fold's training factor and held-out errors, with as few passes as can be."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError, warn
from regkit.linalg.factor import Factor, squared_norms
from regkit.linalg.moments import Moments, exact_gram
from regkit.sample.folds import Folds, fold_ids
from regkit.sample.protocol import Sample
from regkit.sample.reduction import factor_of, factor_of_rows, triangulate, wide_rows
from regkit.sample.rows import Rows

# A fold's training factor, and a function from sets of coefficients (one per row) to their
# weighted sums of squared errors on the held-out rows, with the weight of those rows.
Split = tuple[Factor, Callable[[Array], tuple[Array, float]]]
_DROWNED = 1e-10  # a smaller share of a sum of squares has too few digits left


def _errors_on(test: Sample, shifted: Array) -> tuple[Array, float]:
    combinations = test.design.coding.to_raw(-shifted.T, 1.0)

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
        if (rows := wide_rows(sample)) is not None:
            return _split_rows(folds, rows)
        if folds.count * width**2 <= 1e8:
            return _split_sums(folds)

    return factor_of(sample), partial(_split_by_reading, folds)


def _split_by_reading(folds: Folds, fold: int) -> Split:
    train = folds.train(fold)
    test = folds.test(fold, train)
    for message in folds.warnings(test):
        warn(message)
    return factor_of(train), partial(_errors_on, test)


def _is_drowned(folds: Folds, sums: Array, squares: Array, whole: Array) -> bool:
    """Whether held-out rows are so extreme that the training rows vanish beside them."""
    centred = squares - sums**2 / sums[0] if folds.sample.design.formula.intercept else squares
    return bool(((squares > 0) & (centred < _DROWNED * whole))[1:].any())


def _split_rows(folds: Folds, rows: Rows) -> tuple[Factor, Callable[[int], Split]]:
    raw, ids = rows.matrix(), fold_ids(rows)
    whole = squared_norms(raw.T)

    def split(fold: int) -> Split:
        test, train = raw[ids == fold], raw.T.compress(folds.is_training(ids, fold), axis=1).T
        if _is_drowned(
            folds, np.einsum("i,ij->j", train[:, 0], train), squared_norms(train.T), whole
        ):
            return _split_by_reading(folds, fold)

        def errors(shifted: Array) -> tuple[Array, float]:
            combinations = rows.design.coding.to_raw(-shifted.T, 1.0)
            active = combinations.any(axis=1)
            left = test[:, active] @ combinations[active]
            return squared_norms(left.T), test[:, 0] @ test[:, 0]

        return factor_of_rows(rows, train), errors

    return factor_of_rows(rows, raw), split


def _split_sums(folds: Folds) -> tuple[Factor, Callable[[int], Split]]:
    """One pass gives each fold's cross-products; every training factor is a sum of them."""
    sample, size = folds.sample, folds.held_out.stop
    design, everyone = sample.design, np.arange(size)

    def products(rows: Rows) -> tuple[Array, Array]:
        ids = fold_ids(rows)
        return rows.grouped_products(ids, size), np.bincount(ids, rows.frequencies, size)

    grams, counts = sample.reduce(products, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    whole = Moments(grams.sum(axis=0), sample.shift, sample.nobs)
    design.check_range(whole.gram)
    if not counts.all():
        raise RegkitError("A fold has no rows. Use fewer folds, or give them as a column.")

    def exact_sums(rows: Rows) -> Array:
        ids, places = fold_ids(rows), rows.places
        parts = (rows.at_positions(places[ids == fold]) for fold in range(size))
        return np.array([part.exact_sums(whole) for part in parts])

    lock, exact = threading.Lock(), cache(lambda: sample.reduce(exact_sums))

    def factor(chosen: Array) -> tuple[Factor, bool]:
        """The factor of some folds, and whether plain cross-products were good enough for it."""
        asked = []

        def halves() -> Any:
            asked.append(True)
            with lock:  # folds run in threads, and share the one pass
                sums = exact()
            return exact_gram(sums.sum(axis=0, where=chosen[:, None, None, None]))

        gram = np.tensordot(chosen.astype(float), grams, 1)
        moments = Moments(gram, whole.shift, int(counts[chosen].sum()))
        triangle = triangulate(moments, design.coding, design.formula.intercept, halves, whole)
        return triangle, not asked

    def split(fold: int) -> Split:
        chosen = folds.is_training(everyone, fold)
        squares = grams.diagonal(axis1=1, axis2=2)[chosen].sum(axis=0)
        if _is_drowned(folds, grams[chosen, 0].sum(axis=0), squares, whole.gram.diagonal()):
            return _split_by_reading(folds, fold)
        trained, quick = factor(chosen)
        if not quick:
            held = factor(everyone == fold)[0]

        def errors(shifted: Array) -> tuple[Array, float]:
            if not quick:
                left = held.matrix[:, -1] - shifted @ held.matrix[:, :-1].T
                return squared_norms(left), held.weight
            combinations = sample.design.coding.to_raw(-shifted.T, 1.0)
            squares = np.einsum("ij,ij->j", combinations, grams[fold] @ combinations)
            return squares.clip(0), grams[fold][0, 0]

        return trained, errors

    return factor(everyone >= 0)[0], split
