"""Errors on rows that a model has not seen."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.dask_table import DaskTable, open_table
from regkit.data.table import Table
from regkit.errors import RegkitError, listing, warn
from regkit.estimators.folds import Folds, fold_ids
from regkit.fit import Fit
from regkit.inference.prediction import linear_predictor, new_rows, without_rows
from regkit.runtime import tracked
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


@dataclass(frozen=True)
class Errors:
    """Weighted sums over some rows, which merge without losing precision."""

    count: int = 0
    weight: float = 0.0
    squared: float = 0.0
    absolute: float = 0.0
    mean: float = 0.0  # of the response
    total: float = 0.0  # its sum of squares about that mean

    def __add__(self, other: "Errors") -> "Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return Errors(
            self.count + other.count, weight, self.squared + other.squared,
            self.absolute + other.absolute, self.mean + gap * share,
            self.total + other.total + gap**2 * self.weight * share,
        )  # fmt: skip

    @property
    def scores(self) -> dict[str, float]:
        return {
            "rmse": (self.squared / self.weight) ** 0.5,
            "mae": self.absolute / self.weight,
            "r2": 1 - self.squared / self.total if self.total else np.nan,
            "nobs": self.count,
        }


def _errors(fit: Fit, rows: Rows) -> tuple[Errors, Array]:
    if not rows.count:
        return Errors(), np.zeros(0)
    predicted, y = linear_predictor(fit, rows, quiet=True), rows.response
    if (unknown := np.isnan(predicted)).any():
        formula = fit.design.formula
        way_out = (
            f"Held-out rows need levels of {listing(map(formula.label, formula.absorbed))} "
            "that the "
            "other rows have: choose folds that split those levels, or absorb fewer effects."
            if formula.absorbed
            else "Merge rare levels, or use Ridge or Lasso, which give an unseen column no weight."
        )
        raise RegkitError(
            f"Row {rows.label(unknown.argmax())} cannot be scored: the rows that the model was "
            f"fitted on lack its level, or its combination of values. {way_out}"
        )
    weights = np.ones(rows.count) if rows.weights is None else rows.weights
    weight, errors = weights.sum(), y - predicted
    mean = y[0] + weights @ (y - y[0]) / weight
    sums = (weights @ errors**2, weights @ np.abs(errors), mean, weights @ (y - mean) ** 2)
    return Errors(rows.count, float(weight), *map(float, sums)), predicted


def score(fit: Fit, data: Any, weights: Any) -> pd.Series:
    table, name = open_table(data), None
    if weights is not None:
        table, name = table.attach(weights, "weights")
    light = without_rows(fit) if isinstance(table, DaskTable) else fit
    reader = Reader(fit.design.formula, fit.design.scope, name)

    def errors(part: Table) -> Errors:
        rows = new_rows(light, part, response=True)
        if name is not None:
            rows = Rows.of_design(reader, rows.table, light.design, rows.shift)
        return _errors(light, rows)[0]

    found = (
        table.reduce(errors, operator.add, reader.columns)
        if isinstance(table, DaskTable)
        else errors(table)
    )
    if not found.count:
        raise RegkitError("The data has no complete rows to score. Check its missing values.")
    if not found.total:
        warn("R² is NaN: the response is constant in these rows.")
    return pd.Series(found.scores)


def validate(
    folds: Folds, train: Callable[[Any], Fit]
) -> tuple[Errors, pd.DataFrame, pd.Series | None]:
    """The errors over all held-out rows, each fold's scores, and the held-out predictions."""
    sample, found, predictions = folds.sample, [], None
    if isinstance(sample, Rows):
        ids, predictions = fold_ids(sample), np.full(sample.count, np.nan)
    for fold in tracked(folds.held_out, "Cross-validating", folds.count, "fold"):
        fit = train(folds.train(fold))
        test = folds.test(fold, fit.source)
        if isinstance(test, Rows) and predictions is not None:
            errors, predictions[ids == fold] = _errors(fit, test)
        else:
            light = without_rows(fit)
            errors = test.reduce(lambda rows, light=light: _errors(light, rows)[0])  # type: ignore[misc]
        found.append(errors)
    index = pd.Index(folds.labels or range(1, folds.count + 1), name="fold")
    return (
        sum(found, Errors()),
        pd.DataFrame([errors.scores for errors in found], index),
        pd.Series(predictions, sample.index) if isinstance(sample, Rows) else None,
    )
