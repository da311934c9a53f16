"""Forecasts that carry lagged responses and AR(1) errors forward.

The path is found a period at a time. Its error is linear in the coefficients' errors and in the
shocks to come: exactly so if the lags enter linearly, and otherwise to first order.
"""

import ast
from collections.abc import Mapping

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.frames import DictTable
from regkit.data.panel import Shifted
from regkit.data.table import Table
from regkit.errors import RegkitError, check_level, counted, listing, warn
from regkit.fit import Fit
from regkit.formula.design import Design
from regkit.formula.expression import Context, Expression, parse_expression
from regkit.formula.facts import APPLY
from regkit.formula.spelling import Masks
from regkit.formula.variables import Evaluator
from regkit.inference.averages import raw_columns
from regkit.inference.distributions import t_critical
from regkit.inference.fixed_effects import index_parts, with_effect_sums
from regkit.inference.prediction import linear_predictor, new_rows, with_doubt
from regkit.inference.wald import own_reference, single_df, standard_errors
from regkit.sample.derivatives import derivatives, is_analytic
from regkit.sample.reader import with_defaults
from regkit.sample.rows import Rows

_NEWTON_STEPS = 200
_SOLVED = 1e-13  # a step that is this share of the value is rounding
_COMPLEX_STEP = 1e-100
Inputs = Mapping[str, Array]


def undifferenced(design: Design) -> Expression:
    """What is forecast: the response without any ``diff`` around it."""
    response, masks = design.formula.expressions[0], Masks()
    if response.run is None:
        return response
    tree = masks.parse(response.source)
    while isinstance(tree, ast.Call) and ast.unparse(tree.func) == "diff":
        tree = tree.args[0]
    return parse_expression(masks.reveal(ast.unparse(tree)), response.sources)


def computed(design: Design, expression: Expression, inputs: Inputs) -> Array:
    """The response or a part of it; NaN wherever it is undefined."""
    if expression.direct is not None:
        return inputs[expression.direct]
    assert expression.run is not None
    known = np.logical_and.reduce([np.isfinite(inputs[name]) for name in expression.columns])
    own = {name: inputs[name][known] for name in expression.columns}
    with np.errstate(all="ignore"):
        values = expression.run(Context(own, design.scope, design.variables[0].facts, APPLY))
    return spread_out(np.asarray(values), np.flatnonzero(known), len(known), np.nan)


def _slope(design: Design, expression: Expression, inputs: Inputs, name: str) -> Array:
    moved = {**inputs, name: inputs[name] + 1j * _COMPLEX_STEP}
    return computed(design, expression, moved).imag / _COMPLEX_STEP


def _solved(design: Design, inputs: Inputs, name: str, wanted: Array, start: Array) -> Array:
    """The column's values that give the response those wanted, by Newton's method."""
    response = design.formula.expressions[0]
    if response.direct is not None:
        return wanted
    values, reach = start, np.ones(len(start))
    for _ in range(_NEWTON_STEPS):
        here = {**inputs, name: values}
        gap = wanted - computed(design, response, here)
        with np.errstate(all="ignore"):
            step = gap / _slope(design, response, here, name)
        left = np.abs(wanted - computed(design, response, {**inputs, name: values + reach * step}))
        better = left < np.abs(gap)
        moving = np.abs(reach * step) > _SOLVED * np.abs(values)
        values = np.where(better, values + reach * step, values)
        if not (moving & (reach > _SOLVED)).any():
            break
        reach = np.where(better, 1.0, reach / 2)
    size = np.abs(wanted) + np.abs(values * _slope(design, response, here, name))
    return np.where(np.abs(gap) <= _SOLVED**0.5 * size, values, np.nan)


def _carried_column(design: Design, table: Table) -> str | None:
    """The response's column whose forecasts are fed back as its lags, if there is one."""
    formula, response = design.formula, design.variables[0]
    own = [name for name in response.expression.columns if not isinstance(name, Shifted)]
    lagged = {name.source for name in formula.shifts if name.periods > 0}
    if not lagged.intersection(own):
        return None
    if len(own) > 1:
        own = [n for n in own if n not in table or table.column(n).series.isna().all()]
    if len(own) != 1:
        raise RegkitError(
            f"The response {design.response} is made of several columns. Give the new rows all "
            "of them but the one to forecast."
        )
    if own[0] not in lagged:
        return None
    users = [v for v in design.variables[1:] if own[0] in v.expression.sources]
    ahead = [n for n in formula.shifts if n.source == own[0] and n.periods < 0]
    smooth = response.expression.direct or is_analytic(design, response)
    if ahead or own[0] in formula.predictors or not smooth or any(v.levels for v in users):
        raise RegkitError(
            f"A forecast can carry {own[0]!r} forward only if the response is a smooth function of "
            "it and the regressors use just its lags, as numbers. Use predict a period at a time."
        )
    return own[0]


def _index_slope(fit: Fit, rows: Rows, name: str) -> Array:
    design, total = fit.design, np.zeros(rows.count)
    users = [i for i, v in enumerate(design.variables) if i and name in v.expression.columns]
    if any(i in slopes for i in users for slopes in design.formula.slopes):
        raise RegkitError(f"A forecast cannot carry {name} through an absorbed slope.")
    for i, derivative in derivatives(rows, name, users).items() if rows.count else ():
        if i in design.formula.offsets:
            total += rows.used(derivative[0])
            continue
        raw, own = np.zeros(len(rows.shift)), raw_columns(design, i)
        raw[own] = design.coding.to_raw(fit.predictor.shifted)[own]
        moved = rows.changed(values=[*rows.values[:i], derivative, *rows.values[i + 1 :]])
        moved.shift = 0 * rows.shift
        total += moved.each(lambda _, block, raw=raw: block.times(raw), plain=True)  # type: ignore[misc]
    return _on_all(rows, total)


def _on_all(rows: Rows, values: Array) -> Array:
    return spread_out(values, rows.positions, len(rows.table), np.nan)


def _loadings(fit: Fit, rows: Rows) -> Array:
    """Each index's weights on the estimates' coordinates, and then the error of its absorbed
    effects. That is taken as one error along a series, as it is under unit effects alone."""
    width, effects = fit.to_basis.shape[1], np.zeros(rows.count)
    if fit.absorbed and rows.count:
        known = np.isfinite(linear_predictor(fit, rows, quiet=True))
        effects, function = index_parts(fit, rows, known)
        slopes = rows.each(function, width, plain=True)
    else:
        slopes = rows.each(lambda _, block: block.times(fit.to_basis), width, plain=True)
    return _on_all(rows, np.column_stack([slopes, np.sqrt(fit.dispersion * effects)]))


class _Path:
    """The forecasts of some new rows, in steps that each take one row from every series."""

    def __init__(self, fit: Fit, table: Table, rho: float | None) -> None:
        self.fit, self.design, self.table, self.rho = fit, fit.design, table, rho
        self.count, formula = len(table), fit.design.formula
        self.target = _carried_column(self.design, table)
        self.lags = [name for name in formula.shifts if name.source == self.target]
        names = formula.columns if self.target else formula.predictors
        self.given = {
            name: table.column(name).series.array
            for name in names
            if name != self.target and name not in self.lags
        }
        self.steps = self._steps() if self.lags or rho is not None else [np.arange(self.count)]
        width = fit.to_basis.shape[1]
        # Of each row's error: its forecast, with that one's loadings and its derivative in rho;
        # and the share that is carried from the row before.
        self.errors, self.carry = np.zeros((self.count, width + 3)), np.zeros(self.count)
        if rho is not None:
            self._carry_errors(rho)
        self.values = {name: np.full(self.count, np.nan) for name in self.lags}
        self.response = np.full(self.count, np.nan)
        self._walk()

    def _steps(self) -> list[Array]:
        """The longest series come first, so that each keeps its place from step to step."""
        panel = self.table.located
        if (early := ~panel.placed | ((panel.fitted_units >= 0) & (panel.horizons == 0))).any():
            raise RegkitError(
                f"Row {self.table.label(early.argmax())} has no time after the last of its series "
                "in the fit. Give forecast later rows only, or use predict."
            )
        order = np.lexsort((panel.periods, panel.units))
        units = panel.units[order]
        ranks = np.arange(self.count) - units.searchsorted(units)
        order = order[np.lexsort((-np.bincount(units)[units], ranks))]
        return np.split(order, np.bincount(ranks).cumsum()[:-1])

    def _carry_errors(self, rho: float) -> None:
        panel, history, fit = self.table.located, self.design.history, self.fit
        assert history is not None
        last = DictTable(history.last)
        rows = new_rows(fit, last)
        evaluator = Evaluator(last, rows.positions, self.design.scope)
        (observed,) = evaluator.apply(self.design.variables[0], APPLY)
        residuals = observed - _on_all(rows, linear_predictor(fit, rows, quiet=True))
        ends = np.column_stack([residuals, -_loadings(fit, rows)])
        known = np.append(np.isfinite(residuals), False)[panel.fitted_units]
        horizons, ends = panel.horizons[known], ends[panel.fitted_units[known]]
        self.errors[known, :-1] = ends * (rho**horizons)[:, None]
        self.errors[known, -1] = ends[:, 0] * horizons * rho ** (horizons - 1)
        self.carry[known] = rho**horizons
        for before, rows_now in zip(self.steps, self.steps[1:]):
            gaps = panel.periods[rows_now] - panel.periods[before[: len(rows_now)]]
            self.carry[rows_now] = rho**gaps

    def _columns(self, at: Array | slice) -> Table:
        columns = {name: values[at] for name, values in (self.given | self.values).items()}
        return DictTable(columns or {"": self.response[at]})

    def numbers(self, at: Array | slice) -> dict[str, Array]:
        """The columns that the response is computed from."""
        table, response = self._columns(at), self.design.formula.expressions[0]
        names = {*response.columns, *self.lags} - {self.target}
        found = {name: table.column(name).numbers.astype(float) for name in names}
        return found | {self.target or "": self.response[at]}

    def _walk(self) -> None:
        if self.target is None:
            return
        panel, history = self.table.located, self.design.history
        assert history is not None
        past = history.columns[self.target].to_numpy(float, na_value=np.nan)
        path = np.concatenate([self.response, past, [np.nan]])
        self.response, nearest = path[: self.count], min(self.lags, key=lambda name: name.periods)
        for at in self.steps:
            for name in self.lags:
                self.values[name][at] = path[panel.earlier(name.periods)[at]]
            rows = new_rows(self.fit, self._columns(at))
            wanted = _on_all(rows, linear_predictor(self.fit, rows, quiet=True))
            wanted += self.errors[at, 0]
            start = self.values[nearest][at]
            path[at] = _solved(self.design, self.numbers(at), self.target, wanted, start)

    def deviations(self, weights: object) -> tuple[Array, Array, Array]:
        """The forecasts; their loadings and derivative in rho; and the variance of their shocks."""
        fit, design = self.fit, self.design
        rows = new_rows(fit, self._columns(slice(None)))
        gradients = np.pad(_loadings(fit, rows), [(0, 0), (0, 1)]) + self.errors[:, 1:]
        own = rows.changed(table=self.table)
        own.shift = rows.shift
        spread = _on_all(rows, np.sqrt(fit.new_variance(own, weights) + np.zeros(rows.count)))
        pull, level = dict[str, Array](), dict[str, Array]()
        if self.target is None:
            mean = _on_all(rows, linear_predictor(fit, rows, quiet=True)) + self.errors[:, 0]
            gain = level[""] = np.ones(self.count)
        else:
            inputs, response = self.numbers(slice(None)), design.formula.expressions[0]
            shown, gain = undifferenced(design), 1 / _slope(design, response, inputs, self.target)
            mean = computed(design, shown, inputs)
            for name in self.lags:
                pull[name] = _index_slope(fit, rows, name) - _slope(design, response, inputs, name)
            level = {n: _slope(design, shown, inputs, n) for n in (self.target, *self.lags)}
        width, depth = gradients.shape[1], max((name.periods for name in self.lags), default=0)
        ranks, variance = np.full(self.count, -1), np.zeros(self.count)
        states: dict[int, Array] = {}  # of recent steps: the gradients, then a weight on each shock
        shocks = np.zeros((self.count, 0))
        for step, at in enumerate(self.steps):
            carry, ranks[at] = self.carry[at, None], step
            shocks = np.hstack([carry * shocks[: len(at)], np.sqrt(1 - carry**2)])
            state = np.hstack([gradients[at], spread[at, None] * shocks])
            total = np.zeros_like(state)
            for name in self.lags:
                places = self.table.located.earlier(name.periods)[at]
                sources = np.where(
                    (places >= 0) & (places < self.count), ranks[places % self.count], -1
                )
                for source in np.unique(sources[sources >= 0]):
                    series = np.flatnonzero(sources == source)
                    before = states[source][series]
                    state[series, : before.shape[1]] += pull[name][at[series], None] * before
                    total[series, : before.shape[1]] += level[name][at[series], None] * before
            states[step] = state = state * gain[at, None]
            states.pop(step - depth, None)
            total += level[self.target or ""][at, None] * state
            gradients[at], variance[at] = total[:, :width], np.square(total[:, width:]).sum(axis=1)
        return mean, gradients, variance


def forecast(
    fit: Fit, table: Table, rho: float | None, weights: object, alpha: float
) -> pd.DataFrame:
    check_level(alpha)
    if not len(table):
        raise RegkitError("There are no rows to forecast. Give one for each period to come.")
    if rho is not None and not (fit.design.history and fit.design.history.last):
        raise RegkitError(
            "This fit did not keep its last errors: its file is of an earlier format, or AR1 and "
            "the lags go by different times. Fit it again, giving time= and panel= to the model."
        )
    fit = with_effect_sums(fit)
    path = _Path(fit, with_defaults(fit.design, table), rho)
    mean, gradients, shocks = path.deviations(weights)
    if (unknown := np.isnan(mean)).any():
        rows = listing(map(table.label, np.flatnonzero(unknown)[:5]), quote=False)
        reason = (
            "a regressor is missing, a period between the fit and it is, or the fit lacks its "
            "series. Give a complete row for every period from the end of the fit."
        )
        if unknown.all():
            raise RegkitError(f"No row has a forecast: for each, {reason}")
        warn(f"The forecast is NaN for {counted(unknown.sum(), 'row')} ({rows}): {reason}")
    if np.isnan(shocks[~unknown]).any():
        warn("The interval for an observation is NaN where its weight is not known. Pass weights=.")
    loadings = np.nan_to_num(gradients[:, :-2])
    variance = np.where(
        unknown, np.nan, standard_errors(fit, loadings) ** 2 + gradients[:, -2] ** 2
    )
    if rho is not None and fit.nuisance_df:  # estimated, and uncorrelated with the coefficients
        variance += gradients[:, -1] ** 2 * (1 - rho**2) / fit.nobs
    df = wide_df = single_df(fit, loadings)
    if own_reference(fit):  # Satterthwaite's, for the sum of the two variances
        share = variance / (variance + shocks)
        wide_df = 1 / (share**2 / df + (1 - share) ** 2 / fit.df_resid)
    wide_df = with_doubt(wide_df, fit.variance_doubt)
    errors = np.sqrt([variance, variance + shocks])
    narrow, wide = t_critical(alpha, df) * errors[0], t_critical(alpha, wide_df) * errors[1]
    columns = {
        "mean": mean, "mean_se": errors[0], "mean_ci_lower": mean - narrow,
        "mean_ci_upper": mean + narrow, "obs_ci_lower": mean - wide, "obs_ci_upper": mean + wide,
        "obs_se": errors[1],
    }  # fmt: skip
    return pd.DataFrame(columns, table.index)
