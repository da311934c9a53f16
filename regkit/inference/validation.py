"""Errors on rows that a model has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.dask_table import open_table
from regkit.data.table import Table
from regkit.errors import RegkitError, collected, counted, listing, warn
from regkit.fit import Fit, OnTable
from regkit.inference.prediction import linear_predictor
from regkit.runtime import tracked
from regkit.sample.folds import Folds, summarised
from regkit.sample.opening import reduce_table
from regkit.sample.protocol import Sample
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
    unscored: int = 0  # rows whose level, or combination of values, the fitted rows lack

    def __add__(self, other: "Errors") -> "Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return Errors(
            self.count + other.count, weight, self.squared + other.squared,
            self.absolute + other.absolute, self.mean + gap * share,
            self.total + other.total + gap**2 * self.weight * share, self.unscored + other.unscored,
        )  # fmt: skip

    @property
    def scores(self) -> dict[str, float]:
        return {
            "rmse": (self.squared / (self.weight or np.nan)) ** 0.5,
            "mae": self.absolute / (self.weight or np.nan),
            "r2": 1 - self.squared / self.total if self.total else np.nan,
            "nobs": self.count,
        }


def _errors(fit: Fit, rows: Rows) -> tuple[Errors, Array]:
    if not rows.count:
        return Errors(), np.zeros(0)
    predicted = fit.link.mean(linear_predictor(fit, rows, quiet=True))
    known = ~np.isnan(predicted)
    if not known.any():
        return Errors(unscored=rows.count), predicted
    y, errors = rows.response[known], (rows.response - predicted)[known]
    weights = np.ones(len(y)) if rows.weights is None else rows.weights[known]
    weight = float(weights.sum())
    mean = float(y[0] + weights @ (y - y[0]) / weight)
    sums = (
        float(weights @ errors**2),
        float(weights @ np.abs(errors)),
        mean,
        float(weights @ (y - mean) ** 2),
    )
    return Errors(len(y), weight, *sums, rows.count - len(y)), predicted


def _unscored(fit: Fit, errors: Errors) -> list[str]:
    """The warning about rows that could not be scored, or a refusal if none could."""
    why = "the rows that the model was fitted on lack their level, or their combination of values"
    if errors.unscored and not errors.count:
        formula = fit.design.formula
        way_out = (
            f"Held-out rows need levels of {listing(map(formula.label, formula.absorbed))} that "
            "the other rows have: choose folds that split those levels, or absorb fewer effects."
            if formula.absorbed
            else "Merge rare levels, or choose folds that split them."
        )
        raise RegkitError(f"The rows cannot be scored: {why}. {way_out}")
    total = errors.count + errors.unscored
    return [f"{counted(errors.unscored, 'row')} of {total:,} could not be scored: {why}."] * bool(
        errors.unscored
    )


def _new_errors(weights: str | None, fit: Fit, table: Table) -> Errors:
    rows, unseen = Rows.to_score(fit.design, table, fit.source.shift, weights)
    return _errors(fit, rows)[0] + Errors(unscored=unseen)


def score(fit: Fit, data: Any, weights: Any) -> pd.Series:
    table, name = open_table(data), None
    if weights is not None:
        table, name = table.attach(weights, "weights")
    needs = [*fit.design.formula.columns, *fit.other_columns, name or ""]
    found = reduce_table(table, OnTable(fit, partial(_new_errors, name)), needs)
    for message in _unscored(fit, found):
        warn(message)
    if not found.count:
        raise RegkitError("The data has no complete rows to score. Check its missing values.")
    if not found.total:
        warn("R² is NaN: the response is constant in these rows.")
    return pd.Series(found.scores)


class HeldOut(NamedTuple):
    errors: Errors
    folds: pd.DataFrame
    predictions: pd.Series | None
    warnings: list[str]


def validate(folds: Folds, train: Callable[[Sample], Fit]) -> HeldOut:
    found, predictions, warnings = [], [], []
    for fold in tracked(folds.held_out, "Cross-validating", folds.count, "fold"):
        with collected() as messages:
            fit = train(folds.train(fold))
        test = folds.test(fold, fit.sample("This"))
        errors, predicted = test.reduce_and_keep(OnTable(fit, _errors))
        found.append(errors)
        predictions.append(predicted)
        # A column that only the held-out rows fill is collinear; those rows are counted instead.
        own = [
            text for text in fit.warnings if not (errors.unscored and "NaN, and the rest" in text)
        ]
        warnings.append([*messages, *own, *folds.warnings(test)])
    total, index = (
        sum(found, Errors()),
        pd.Index(folds.labels or range(1, folds.count + 1), name="fold"),
    )
    by_row = None
    if predictions[0] is not None:
        rows = folds.sample.in_memory("This")
        by_row = pd.concat(predictions).reindex(rows.places).set_axis(rows.index)
    table = pd.DataFrame([errors.scores for errors in found], index)
    return HeldOut(total, table, by_row, [*_unscored(fit, total), *summarised(warnings)])
