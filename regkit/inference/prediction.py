"""Predictions for any rows, with their standard errors."""

import ast
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.dask_table import DaskTable
from regkit.data.table import Table, as_table, is_dask
from regkit.errors import RegkitError, counted, listing, warn
from regkit.estimators.absorbed import look_up, null_effects
from regkit.estimators.least_squares import regressors_only
from regkit.fit import Fit, SavedRows
from regkit.formula.expression import Context, Masks, parse_expression
from regkit.formula.facts import APPLY
from regkit.inference.projection import quadratic_form, residuals
from regkit.inference.wald import covariance_of, screened
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


def null_direction(fit: Fit) -> tuple[Array, float] | None:
    return None if fit.covariance is None else fit.triangle.null_direction


def _unidentified(fit: Fit, rows: Rows) -> Array:
    """Rows whose prediction would depend on which collinear column was dropped."""
    unknown = np.zeros(rows.count, dtype=bool)
    if (null := null_direction(fit)) is not None:
        raw = fit.design.coding.to_raw(null[0])
        excess = rows.each(lambda _, block: block.times(raw), plain=True)
        if fit.effects is not None and fit.effects.of_null_direction is not None:
            excess -= look_up(fit, rows, fit.effects.of_null_direction)
        size = rows.each(lambda _, block: block.absolute().times(np.abs(raw)), plain=True)
        unknown |= np.abs(excess) > 1e-8 * size + null[1]
    if len(fit.design.formula.absorbed) > 1:
        unknown |= np.abs(look_up(fit, rows, null_effects(fit))) > 1e-5
    return unknown


def linear_predictor(fit: Fit, rows: Rows, quiet: bool = False) -> Array:
    """The predicted mean of each row; NaN, with a warning, where the data cannot identify it."""
    raw = fit.design.coding.to_raw(fit.coefficients)
    values = rows.each(lambda _, block: block.times(raw), plain=True)
    values += fit.factor.columns.shift[-1] + rows.offset
    if fit.effects is not None:
        values += look_up(fit, rows, fit.effects.values)
    values[_unidentified(fit, rows)] = np.nan
    if not quiet and len(unknown := np.flatnonzero(np.isnan(values))):
        warn(
            f"The data cannot identify the prediction for {counted(len(unknown), 'row')} "
            f"({listing(map(rows.label, unknown[:5]), quote=False)}), which is NaN: such rows have "
            "a combination of values that the fitted rows never separate or never have."
        )
    return values


def new_rows(fit: Fit, table: Table, response: bool = False) -> Rows:
    return Rows.new(fit.design, table, fit.source.shift, response)


def on_new_data(
    fit: Fit, data: Any, function: Callable[[Fit, Table], Any], like: Any, needs: Sequence[str] = ()
) -> Any:
    """A function of the new rows; lazily, partition by partition, for a Dask frame."""
    if isinstance(data, pd.Series):
        data = data.to_dict() if data.name not in fit.design.formula.predictors else data.to_frame()
    if not is_dask(data):
        return function(fit, as_table(data))
    data = data.to_frame() if data.ndim == 1 and hasattr(data, "to_frame") else data
    table, light = DaskTable(data), without_rows(fit)
    table.load([n for n in fit.design.formula.predictors if n not in fit.design.defaults])
    needs = (*needs, *fit.design.formula.predictors, fit.weights or "")
    return table.map(lambda part: function(light, part), needs, like)


def without_rows(fit: Fit, smearing: float | None = None) -> Fit:
    """The fit with all that predictions need, and nothing that holds rows."""
    source, effects, covariance = fit.source, fit.effects, fit.covariance
    if isinstance(source, SavedRows):
        return fit
    return replace(
        fit,
        source=SavedRows(source.design, source.ledger, source.log_det, source.shift, smearing),
        effects=effects and replace(effects, null=null_effects(fit)),
        covariance=covariance and replace(covariance, satterthwaite=None),
    )


def predict(fit: Fit, table: Table) -> pd.Series:
    rows = new_rows(fit, table)
    values = spread_out(linear_predictor(fit, rows), rows.positions, len(table), np.nan)
    return pd.Series(values, table.index, copy=False)


_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


def logged_response(fit: Fit) -> tuple[float, float, float] | None:
    """If the response is ``log(a * y + b)`` for a column y: the logarithm's base, a and b."""
    response, masks = fit.design.formula.expressions[0], Masks()
    if response.run is None or len(response.columns) != 1:
        return None
    call = masks.parse(response.source)
    if not isinstance(call, ast.Call) or len(call.args) != 1 or call.keywords:
        return None
    name = ast.unparse(call.func).removeprefix("np.").removeprefix("numpy.")
    inside = parse_expression(masks.reveal(ast.unparse(call.args[0])), response.columns)
    if name not in _LOG_BASES or name in fit.design.scope or inside.calls or not inside.row_wise:
        return None
    assert inside.run is not None
    y = np.array([0.0, 2.0**60, 1.0, -3.0, 1e6])
    with np.errstate(all="ignore"):
        values = inside.run(Context({response.columns[0]: y}, fit.design.scope, {}, APPLY))
        slope, added = (values[1] - values[0]) / y[1], values[0]
        if not (slope and np.allclose(values, slope * y + added)):
            return None
    return _LOG_BASES[name], float(slope), float(added) + (name == "log1p")


def smearing(fit: Fit) -> float | None:
    """Duan's factor, the mean of the back-transformed residuals, if the response is logged."""
    if isinstance(fit.source, SavedRows):
        return fit.source.smearing
    if (logged := logged_response(fit)) is None:
        return None
    base = logged[0]
    return float(fit.reduce("Smearing", lambda part: (base ** residuals(part)).sum())) / fit.nobs


def to_original_scale(fit: Fit, predictions: Any) -> Any:
    logged = logged_response(fit)
    if logged is None:
        raise RegkitError(
            "scale='original' needs a logged response of one column, such as log(wage + 1); "
            "this model's is "
            f"{fit.design.response}."
        )
    base, slope, added = logged
    return (base**predictions * smearing(fit) - added) / slope


def _new_weights(fit: Fit, rows: Rows, weights: Any) -> Any:
    """The precision of each new observation; NaN where that is not known."""
    if weights is None and fit.log_variance is not None:
        plain = rows.changed(design=regressors_only(fit.design))
        plain.shift = np.zeros(plain.design.layout.width)
        raw = plain.design.coding.to_raw(fit.log_variance)
        return np.exp(-plain.each(lambda _, block: block.times(raw), plain=True))
    if weights is None and fit.weights is None:
        return np.nan if fit.correlated and fit.rho is None else 1.0
    if isinstance(weights, numbers.Real):
        weights = np.full(len(rows.table), weights)
    table, name = (
        (rows.table, fit.weights) if weights is None else rows.table.attach(weights, "weights")
    )
    if name is None or name not in table:
        return np.nan
    reader = Reader(fit.design.formula, {}, name, fit.variances and weights is None)
    values = rows.used(reader.checked_weights(table, None)).astype(float)
    values = np.where(values > 0, values, np.nan)
    return 1 / values if reader.variances else values


def prediction_errors(fit: Fit, rows: Rows, weights: Any) -> Array:
    """For each row: the mean, its standard error, and that of a new observation."""
    covariance, mean = covariance_of(fit), linear_predictor(fit, rows)

    def form(inner: Array | None) -> Array:
        function = quadratic_form(fit, rows.count, inner)
        return rows.each(lambda _, block: function(block), plain=True)

    classical = form(None)
    variance = fit.scale * classical
    if covariance.inner is not None:
        unmeasured = None
        if covariance.unmeasured is not None:
            raw = fit.to_basis @ covariance.unmeasured
            unmeasured = rows.each(lambda _, block: block.times(raw), raw.shape[1], plain=True)
        variance = screened(fit, form(covariance.inner), classical, unmeasured)
    variance[np.isnan(mean)] = np.nan
    observed = variance + fit.scale / _new_weights(fit, rows, weights)
    return np.array([mean, np.sqrt(variance), np.sqrt(observed)]).T
