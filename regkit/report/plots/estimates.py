"""Plots of what was estimated: coefficients, effects, penalty paths and searches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import DATE, DURATION
from regkit.errors import RegkitError
from regkit.fit import Fit, Penalty
from regkit.inference.adjusted import Grid, column_mean
from regkit.inference.distributions import t_critical
from regkit.inference.margins import (
    check_columns,
    combination_table,
    level_rows,
    regressor_columns,
    standardising,
)
from regkit.linear.diagnostics.influence import largest
from regkit.linear.selection.space import NAMES
from regkit.report.frames import tidy
from regkit.report.numbers import percent
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS, DASHES, GREY, MARKERS

_MOST_COEFFICIENTS = 100
_MOST_CURVES = 14


def _style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def _points(ax: Any, at: Any, table: pd.DataFrame, number: int, sideways: bool) -> Any:
    estimates = table["estimate"].to_numpy()
    if "conf_low" in table:
        (ax.hlines if sideways else ax.vlines)(
            at, table["conf_low"], table["conf_high"], _style(number)["color"]
        )
    return ax.plot(
        *((estimates, at) if sideways else (at, estimates)),
        linestyle="",
        markersize=5,
        **_style(number),
    )[0]


def _dodge(number: int, count: int) -> float:
    return (number - (count - 1) / 2) * min(0.2, 0.7 / count)


def coefficients(
    fits: Sequence[Fit], names: Sequence[str], rows: Sequence[str], alpha: float, ax: Any
) -> Any:
    if not 0 < len(rows) <= _MOST_COEFFICIENTS:
        raise RegkitError(
            f"The plot can show 1 to {_MOST_COEFFICIENTS} coefficients, not {len(rows):,}. Choose "
            "them with keep= or drop=."
        )
    ax = canvas.axes(ax, 1.4 + len(rows) * (0.16 + 0.1 * len(fits)))
    handles = [
        _points(
            ax,
            np.arange(len(rows)) + _dodge(n, len(fits)),
            tidy(fit, alpha).set_index("term").reindex(rows),
            n,
            True,
        )
        for n, fit in enumerate(fits)
    ]
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.set_yticks(range(len(rows)), [canvas.text(row, 40) for row in rows])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    if len(fits) > 1:
        canvas.legend(ax, handles, list(names), loc="upper left", bbox_to_anchor=(1, 1))
    interval = f" and {percent(1 - alpha)} interval" * any(fit.covariance for fit in fits)
    return canvas.label(ax, f"Estimate{interval}", "")


def effect(
    fit: Fit, name: str, by: str | None, at: Mapping[str, Any] | None, alpha: float, ax: Any
) -> Any:
    rows, at = fit.source.in_memory("This plot"), dict(at or {})
    users = regressor_columns(rows)
    name, *rest = check_columns(fit, [name] if by is None else [name, by], list(users))
    by = rest[0] if rest else None
    numeric = level_rows(rows, name, users[name]) is None
    if numeric and name not in at:
        column = rows.table.column(name)
        seen = rows.used(
            column.series if column.kind in (DATE, DURATION) else column.numbers.astype(float)
        )
        at[name] = [
            seen.min() + (seen.max() - seen.min()) * share for share in np.linspace(0, 1, 80)[:-1]
        ] + [seen.max()]
    if by is not None and by not in at and level_rows(rows, by, users[by]) is None:
        at[by] = np.unique(
            np.quantile(rows.used(rows.table.column(by).numbers), [0.1, 0.5, 0.9], method="nearest")
        )
    grid = Grid(fit, [name] if by is None else [by, name], at)
    gradients, known = grid.gradients, grid.known
    if fit.effects:  # only differences have standard errors
        usual = {**at, name: [column_mean(rows, name)]} if numeric else at
        centre = Grid(fit, grid.by, usual)
        gradients, known = gradients - centre.gradients.mean(axis=0), known - centre.known.mean()
    table, df = combination_table(fit, gradients, known, alpha, grid.index)
    curves = (
        [(None, table)]
        if by is None
        else [(k, t.droplevel(0)) for k, t in table.groupby(level=0, sort=False)]
    )
    if len(curves) > _MOST_CURVES or len(curves[0][1]) > _MOST_COEFFICIENTS * (
        10 if numeric else 1
    ):
        raise RegkitError("There are too many levels to plot. Choose some with at={...}.")
    ax, handles, names = canvas.axes(ax), [], [key for key, _ in curves]
    for n, (_, curve) in enumerate(curves):
        colour = _style(n)["color"]
        if not numeric:
            handles.append(
                _points(ax, np.arange(len(curve)) + _dodge(n, len(curves)), curve, n, False)
            )
            ax.set_xticks(
                range(len(curve)),
                [canvas.text(v, 20) for v in curve.index],
                rotation=90 * (len(curve) > 7),
            )
            ax.set_xlim(-0.5, len(curve) - 0.5)
            continue
        handles += ax.plot(curve.index, curve["estimate"], DASHES[n % len(DASHES)], color=colour)
        if fit.covariance:
            band = ax.fill_between(
                curve.index,
                curve["conf_low"],
                curve["conf_high"],
                color=colour,
                alpha=0.22,
                linewidth=0,
            )
    if by is not None:
        canvas.legend(
            ax,
            handles,
            [f"{v:.4g}" if isinstance(v, float) else v for v in names],
            title=canvas.text(by),
        )
    elif numeric and fit.covariance and not (fit.weights or fit.correlated or fit.effects):
        margin = t_critical(alpha, df) * np.sqrt(table["std_error"] ** 2 + fit.scale)
        edges = [
            ax.plot(table.index, table["estimate"] + m, "--", color=GREY, linewidth=1)[0]
            for m in (margin, -margin)
        ]
        canvas.legend(ax, [band, edges[0]], ["the mean", "a new observation"])
    if numeric and rows.table.column(name).kind == DATE:
        canvas.date_axis(ax)
    response = fit.design.response + f", relative to the average {name}" * bool(fit.effects)
    intervals = f", with {percent(1 - alpha)} intervals" * bool(fit.covariance)
    return canvas.label(ax, name, response, f"Fitted effect of {name}{intervals}")


def _penalty_axis(ax: Any, penalty: Penalty) -> Any:
    positive = penalty.alphas[penalty.alphas > 0]
    if len(positive) < len(penalty.alphas):
        ax.set_xscale("symlog", linthresh=positive.min())
    else:
        ax.set_xscale("log")
    return ax.axvline(penalty.alpha, color="black", linewidth=0.9, linestyle="--")


def _with_grid(fit: Fit) -> Penalty:
    if fit.penalty is None or len(fit.penalty.alphas) < 2:
        raise RegkitError(
            "This plot needs a penalised fit over several penalties. Fit Ridge, Lasso or "
            "ElasticNet without alpha, or with a grid of them."
        )
    return fit.penalty


def path(fit: Fit, ax: Any) -> Any:
    penalty, first, ax = _with_grid(fit), int(fit.factor.columns.intercept), canvas.axes(ax)
    from matplotlib.collections import LineCollection

    curves = (penalty.path[:, first:] * standardising(fit)).T
    named = largest(np.abs(curves).max(axis=1), len(COLOURS) - 1)
    rest = [
        np.column_stack([penalty.alphas, c])
        for j, c in enumerate(curves)
        if j not in named and c.any()
    ]
    ax.add_collection(LineCollection(rest, colors="#BBBBBB", linewidths=0.7))
    handles = [
        ax.plot(penalty.alphas, curves[j], DASHES[n % 3], color=COLOURS[n])[0]
        for n, j in enumerate(named)
    ]
    names = [fit.design.names[j + first] for j in named]
    canvas.legend(
        ax,
        [*handles, _penalty_axis(ax, penalty)],
        [*names, "chosen alpha"],
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    return canvas.label(ax, "alpha", "Standardised coefficient", f"{fit.method} path")


def validation_curve(fit: Fit, ax: Any) -> Any:
    penalty, ax = _with_grid(fit), canvas.axes(ax)
    assert penalty.errors is not None
    mean, error = penalty.errors
    band = ax.fill_between(
        penalty.alphas, mean - error, mean + error, color=COLOURS[0], alpha=0.2, linewidth=0
    )
    ax.plot(penalty.alphas, mean, color=COLOURS[0])
    marks = [
        ax.plot(value, mean[np.argmax(penalty.alphas == value)], linestyle="", **_style(n))[0]
        for n, value in enumerate((penalty.alpha_min, penalty.alpha_1se), 1)
    ]
    names = ["one standard error", "minimum", "one-standard-error rule", "chosen alpha"]
    canvas.legend(ax, [band, *marks, _penalty_axis(ax, penalty)], names)
    return canvas.label(ax, "alpha", "Mean squared error", f"{fit.method}: cross-validation")


def search(fit: Fit, ax: Any) -> Any:
    if fit.search is None:
        raise RegkitError("This plot needs the result of stepwise or best_subset.")
    trace, criterion, title = (
        fit.search.trace,
        fit.search.criterion,
        f"Selected: {fit.search.description}",
    )
    values, stepwise = trace[criterion].to_numpy(), fit.search.kind == "steps"
    labelled = stepwise and len(trace) <= 40
    ax = canvas.axes(ax, max(3, 1.2 + 0.22 * len(trace)) if labelled else 4.2)
    chosen = len(trace) - 1 if stepwise else int(trace["chosen"].argmax())
    x, y = (values, trace.index) if labelled else (trace.index, values)
    ax.plot(x, y, markersize=4, **_style(0))
    mark = ax.plot(x[chosen], y[chosen], linestyle="", markersize=8, **_style(1))
    canvas.legend(ax, mark, ["chosen"], loc="lower right" if labelled else "best")
    if labelled:
        signs = trace["action"].map({"start": "start", "add": "+ ", "drop": "− "})
        ax.set_yticks(trace.index, [canvas.text(step, 40) for step in signs + trace["term"]])
        ax.set_ylim(len(trace) - 0.5, -0.5)
        return canvas.label(ax, NAMES[criterion], "", title)
    ax.locator_params(axis="x", integer=True)
    return canvas.label(ax, "Step" if stepwise else "Terms", NAMES[criterion], title)
