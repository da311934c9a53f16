"""Errors on rows that a model has not seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.dask_table import open_table
from regkit.data.table import Table
from regkit.errors import RegkitError, collected, counted, listing, warn
from regkit.fit import Fit, OnTable
from regkit.formula.facts import APPLY
from regkit.formula.variables import Evaluator
from regkit.inference.prediction import linear_predictor
from regkit.runtime import tracked
from regkit.sample.folds import Folds, summarised
from regkit.sample.opening import reduce_table
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.trials import weighted_by

# Past this many distinct predictions, neighbours are pooled, which moves the AUC by under 1e-6.
_MOST_RANKS = 2_000_000


def _ranked(index: Array, events: Array, others: Array) -> Array:
    """The distinct predictions in order, over the weights of events and of other outcomes."""
    index, places = np.unique(index, return_inverse=True)
    return np.array([index, np.bincount(places, events), np.bincount(places, others)])


def _pooled(a: Array | None, b: Array | None) -> Array | None:
    if a is None or b is None:
        return b if a is None else a
    ranks = _ranked(*np.concatenate([a, b], axis=1))
    if ranks.shape[1] <= _MOST_RANKS:
        return ranks
    firsts = np.arange(0, ranks.shape[1], 2)
    return np.vstack([ranks[0, firsts], np.add.reduceat(ranks[1:], firsts, axis=1)])


def _auc(ranks: Array) -> float:
    """The chance that an event is ranked above another outcome; a tie counts as half."""
    _, events, others = ranks
    pairs = events.sum() * others.sum()
    return float(events @ (others.cumsum() - others / 2) / pairs) if pairs else np.nan


@dataclass(frozen=True)
class Errors:
    """Weighted sums over some rows, which merge without losing precision."""

    count: int = 0
    weight: float = 0.0
    sums: Mapping[str, float] = field(default_factory=dict)  # of each loss
    mean: float = 0.0  # of the response
    total: float = 0.0  # its sum of squares about that mean
    unscored: int = 0  # rows whose level, or combination of values, the fitted rows lack
    ranks: Array | None = None

    def __add__(self, other: "Errors") -> "Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        sums = {
            k: self.sums.get(k, 0.0) + other.sums.get(k, 0.0) for k in {**self.sums, **other.sums}
        }
        return Errors(
            self.count + other.count, weight, sums, self.mean + gap * share,
            self.total + other.total + gap**2 * self.weight * share, self.unscored + other.unscored,
            _pooled(self.ranks, other.ranks),
        )  # fmt: skip

    @property
    def scores(self) -> dict[str, float]:
        found = {name: total / self.weight for name, total in self.sums.items()}
        if self.ranks is not None:
            found["auc"] = _auc(self.ranks)
        if "mse" in found:
            found |= {"rmse": found.pop("mse") ** 0.5, "mae": found.pop("mae")}
            found["r2"] = 1 - self.sums["mse"] / self.total if self.total else np.nan
        return found | {"nobs": self.count}


def _errors(fit: Fit, rows: Rows) -> tuple[Errors, Array]:
    if not rows.count:
        return Errors(), np.zeros((0, len(fit.link.outcomes)) if fit.link.outcomes else 0)
    index = linear_predictor(fit, rows, quiet=True)
    predicted, known = fit.link.mean(index), ~np.isnan(index.reshape(len(index), -1)[:, 0])
    known &= ~np.isnan(predicted.reshape(len(index), -1)[:, 0])
    if not known.any():
        return Errors(unscored=rows.nobs), predicted
    y, index = rows.response[known], index[known]
    weights = np.ones(len(y)) if rows.weights is None else rows.weights[known]
    count = len(y) if rows.frequencies is None else int(rows.frequencies[known].sum())
    losses, weight = fit.losses(y, index), float(weights.sum())
    if not fit.link.outcomes:
        errors = y - predicted[known]
        losses |= {"mse": errors**2, "mae": np.abs(errors)}
    mean = float(y[0] + weights @ (y - y[0]) / weight)
    return Errors(
        count, weight, {name: float(weights @ values) for name, values in losses.items()}, mean,
        float(weights @ (y - mean) ** 2), rows.nobs - count,
        _ranked(index, weights * y, weights * (1 - y)) if fit.is_binary else None,
    ), predicted  # fmt: skip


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


def _infinite(errors: Errors) -> list[str]:
    return [
        "The loss is infinite: separation made the model certain of an outcome that did not "
        "occur. Use firth=True or a penalty, whose predictions are never certain."
    ] * bool(np.isinf(list(errors.sums.values())).any())


def _new_errors(weights: str | None, fit: Fit, table: Table) -> Errors:
    rows, unseen = Rows.to_score(fit.design, table, fit.source.shift, weights)
    if unseen and fit.design.variables[0].levels:  # an unknown outcome is no new level: refuse it
        reader = replace(rows.reader, filters=())
        Evaluator(rows.table, reader.select(rows.table)[0], fit.design.scope).apply(
            fit.design.variables[0], APPLY
        )
    return _errors(fit, rows)[0] + Errors(unscored=unseen)


def score(fit: Fit, data: Any, weights: Any) -> pd.Series:
    table, name = open_table(data), None
    if weights is not None:
        table, name = table.attach(weights, "weights")
    if fit.trials:
        table.load([fit.trials])
        table, name = weighted_by(table, name, fit.trials)
    needs = [*fit.design.formula.columns, *fit.other_columns, name or ""]
    found = reduce_table(table, OnTable(fit, partial(_new_errors, name)), needs)
    for message in _unscored(fit, found):
        warn(message)
    if not found.count:
        raise RegkitError("The data has no complete rows to score. Check its missing values.")
    scores = found.scores
    for name, label in (("auc", "AUC"), ("r2", "R²")):
        if np.isnan(scores.get(name, 0.0)):
            warn(f"{label} is NaN: the response is constant in these rows.")
    for message in _infinite(found):
        warn(message)
    return pd.Series(scores)


def _errors_by_row(fit: Fit, rows: Rows) -> tuple[Errors, Array]:
    """With one entry for each row, even where that is a prediction of several outcomes."""
    errors, predicted = _errors(fit, rows)
    return errors, pd.Series(list(predicted)).to_numpy() if fit.link.outcomes else predicted


class HeldOut(NamedTuple):
    errors: Errors
    folds: pd.DataFrame
    predictions: pd.Series | pd.DataFrame | None
    warnings: list[str]


def validate(folds: Folds, train: Callable[[Sample], Fit]) -> HeldOut:
    found, predictions, warnings = [], [], []
    for fold in tracked(folds.held_out, "Cross-validating", folds.count, "fold"):
        with collected() as messages:
            fit = train(folds.train(fold))
        test = folds.test(fold, fit.sample("This"))
        errors, predicted = test.reduce_and_keep(OnTable(fit, _errors_by_row))
        found.append(errors)
        predictions.append(predicted)
        # A column that only the held-out rows fill is collinear; those rows are counted instead.
        own = [
            text for text in fit.warnings if not (errors.unscored and "NaN, and the rest" in text)
        ]
        warnings.append([*messages, *own, *folds.warnings(test)])
    total = sum(found, Errors())
    index = pd.Index(folds.labels or range(1, folds.count + 1), name="fold")
    by_row = None
    if predictions[0] is not None:
        rows = folds.sample.in_memory("This")
        by_row = pd.concat(predictions)
        if outcomes := list(fit.link.outcomes):
            by_row = pd.DataFrame(by_row.tolist(), by_row.index, outcomes)
        by_row = by_row.reindex(rows.places).set_axis(rows.index)
    table = pd.DataFrame([errors.scores for errors in found], index, list(total.scores))
    return HeldOut(
        total, table, by_row, [*_unscored(fit, total), *_infinite(total), *summarised(warnings)]
    )
