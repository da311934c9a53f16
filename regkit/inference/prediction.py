"""Predictions for any rows, with their standard errors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.table import Table
from regkit.errors import counted, listing, warn
from regkit.fit import Fit, OnTable
from regkit.inference.effect_scores import WHY_UNMEASURED, EffectScores, effect_scores
from regkit.inference.fixed_effects import (
    index_terms,
    index_variance,
    look_up,
    unidentified_effects,
    with_effect_sums,
)
from regkit.inference.projection import quadratic_form
from regkit.inference.wald import covariance_of, screened
from regkit.sample.opening import map_table
from regkit.sample.predictor import Predictor
from regkit.sample.rows import Rows

# Rivals are huge, so their rounding moves a probability by up to this much.
_SAME_MEAN = 1e-6
# A row is identified if the null direction cancels in it to this share of its parts' sizes.
_CANCELS = 1e-8
# A mean with less slope than this is at its limit, but for rounding.
_FLAT = 1e-15


def null_direction(fit: Fit) -> tuple[Array, float] | None:
    return None if fit.sampling is None else fit.sampling.root.null_direction


def disputed(fit: Fit, index_of: Callable[[Predictor], Array]) -> Array | np.bool_:
    """Which of some rows get other means from the fit's rivals."""
    found: Array | np.bool_ = np.False_
    if rivals := fit.rivals:
        own = fit.link.mean(index_of(fit.predictor))
        for rival in rivals:
            gaps = np.abs(fit.link.mean(index_of(rival)) - own).T
            found = found | np.atleast_2d(gaps > _SAME_MEAN).any(axis=0)
    return found


def is_separated(fit: Fit) -> bool:
    """Whether some estimates diverge."""
    return fit.sampling is not None and not fit.link.is_linear and fit.diverges


def at_limit(fit: Fit, index: Array) -> Array:
    """For each row and outcome, whether separation has taken the mean to its limit. The delta
    method would take that for known, though the data only bounds it."""
    shape = len(index), max(len(fit.link.outcomes), 1), fit.predictor.indexes
    if not is_separated(fit):
        return np.zeros(shape[:2], dtype=bool)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(fit.link.slope(index)).reshape(shape).max(axis=2) < _FLAT


def _unidentified(fit: Fit, rows: Rows) -> Array:
    """Rows whose prediction would depend on which collinear column was dropped."""
    unknown = np.zeros(rows.count, dtype=bool)
    if (null := null_direction(fit.one_index)) is not None:
        raw = fit.design.coding.to_raw(null[0])
        excess = rows.each(lambda _, block: block.times(raw), plain=True)
        if fit.absorbed is not None and fit.absorbed.of_null_direction is not None:
            excess -= look_up(fit, rows, fit.absorbed.of_null_direction)
        size = rows.each(lambda _, block: block.absolute().times(np.abs(raw)), plain=True)
        unknown |= np.abs(excess) > _CANCELS * size + null[1]
    if rows is not fit.source:
        unknown |= disputed(fit, rows.linear_index)
    return unknown | unidentified_effects(fit, rows)


def linear_predictor(fit: Fit, rows: Rows, quiet: bool = False) -> Array:
    """The index of each row; NaN, with a warning, where the data cannot identify it."""
    values = rows.linear_index(replace(fit.predictor, absorbed=None))
    if fit.absorbed is not None:
        values += look_up(fit, rows, fit.absorbed.values)
    values[_unidentified(fit, rows)] = np.nan
    values = fit.at_limits(rows, values)
    if not quiet and len(
        unknown := np.flatnonzero(
            np.isnan(values.reshape(len(values), -1)[:, 0]) if len(values) else values
        )
    ):
        warn(
            f"The data cannot identify the prediction for {counted(len(unknown), 'row')} "
            f"({listing(map(rows.label, unknown[:5]), quote=False)}), which is NaN: such rows have "
            "a combination of values that the fitted rows never separate or never have."
        )
    return fit.with_groups(rows, values)


def new_rows(fit: Fit, table: Table) -> Rows:
    return Rows.new(fit.design, table, fit.source.shift)


def on_new_data(
    fit: Fit,
    data: Any,
    function: Callable[[Fit, Table], Any],
    like: Callable[[], Any],
    needs: Sequence[str] = (),
) -> Any:
    """A function of the new rows; lazily, partition by partition, for a Dask frame."""
    predictors = fit.design.formula.predictors
    if isinstance(data, pd.Series):
        data = data.to_dict() if data.name not in predictors else data.to_frame()
    required = [name for name in predictors if name not in fit.design.defaults]
    optional = [*needs, *predictors, *fit.other_columns, fit.source.reader.weights or ""]
    return map_table(data, OnTable(fit, function), required, optional, like)


def by_outcome(fit: Fit, values: Array, index: pd.Index) -> pd.Series | pd.DataFrame:
    if fit.link.outcomes:
        return pd.DataFrame(values, index, list(fit.link.outcomes))
    return pd.Series(values, index, copy=False)


def no_rows(fit: Fit) -> pd.Series | pd.DataFrame:
    """The shape of predictions, for a lazy collection of them."""
    count = len(fit.link.outcomes)
    return by_outcome(fit, np.zeros((0, count) if count else 0), pd.RangeIndex(0))


def means(fit: Fit, rows: Rows) -> Array:
    return fit.link.mean(linear_predictor(fit, rows))


def for_each_row(function: Callable[[Fit, Rows], Array], fit: Fit, table: Table) -> Any:
    """A function's values for a table of new rows, with NaN for those that are incomplete."""
    rows = new_rows(fit, table)
    return by_outcome(
        fit, spread_out(function(fit, rows), rows.positions, len(table), np.nan), table.index
    )


def with_doubt(df: Array | float, doubt: float) -> Array | float:
    """The degrees of freedom of a variance whose logarithm has this much more squared error."""
    return 1 / (1 / df + doubt / 2) if doubt else df


def for_intervals(fit: Fit) -> tuple[Fit, EffectScores | None]:
    """The fit and its effects' scores, with all that `prediction_errors` needs of its rows."""
    fit = fit.for_new_rows()
    if fit.absorbed and (scores := effect_scores(fit)) is not None:
        return fit.with_effect_sums(), scores
    return with_effect_sums(fit), None


def _robust_under_effects(fit: Fit, rows: Rows, known: Array, scores: EffectScores) -> Array:
    variance = np.full(rows.count, np.nan)
    if known.any():
        links, equations, of_slopes = index_terms(fit, rows)
        loadings = rows.each(of_slopes, fit.root.rank, plain=True)
        variance[known] = scores.of_rows(fit, equations, loadings[known], links.at(known))
    if lost := int(np.isnan(variance[known]).sum()):
        warn(f"In {counted(lost, 'row')} the intervals are NaN: they rest on {WHY_UNMEASURED}")
    return variance


def prediction_errors(fit: Fit, rows: Rows, weights: object, scores: EffectScores | None) -> Array:
    """For each row: the index, its standard error, and that of a new observation."""
    covariance, index = covariance_of(fit), linear_predictor(fit, rows)

    def form(inner: Array | None) -> Array:
        function = quadratic_form(fit, rows.count, inner)
        return rows.each(lambda _, block: function(block), plain=True)

    classical = index_variance(fit, rows, ~np.isnan(index)) if fit.absorbed else form(None)
    variance = fit.dispersion * classical
    if covariance.inner is not None and not fit.absorbed:
        unmeasured = None
        if covariance.unmeasured is not None:
            raw = fit.to_basis @ covariance.unmeasured
            unmeasured = rows.each(lambda _, block: block.times(raw), raw.shape[1], plain=True)
        variance = screened(fit, form(covariance.inner), classical, unmeasured)
    if scores is not None:
        variance = _robust_under_effects(fit, rows, np.isfinite(index), scores)
    variance[~np.isfinite(index)] = np.nan
    observed = [variance + fit.new_variance(rows, weights)] if fit.predicts_observations else []
    return np.array([index, *np.sqrt([variance, *observed])]).T
