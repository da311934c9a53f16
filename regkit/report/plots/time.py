"""Plots along time: an event study, a forecast, and the residuals' correlations."""

from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import DATE, Column, plain_level
from regkit.data.table import Table
from regkit.errors import RegkitError, listing, shown
from regkit.fit import Fit, SavedRows
from regkit.inference.distributions import t_critical
from regkit.inference.events import EventStudy
from regkit.inference.forecast import computed, undifferenced
from regkit.linear.diagnostics.serial import Serial
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS, GREY

_MOST_TICKS = 14
_PAST_SHOWN = 40  # periods, or five times the horizon if that is more


def event_study(study: EventStudy, alpha: float, ax: Any) -> Any:
    table, ax = study.table("period", alpha), canvas.axes(ax)
    # A later reference that stands apart is a code for the controls, not a period.
    axis = [p for p in study.axis if p in study.periods or p in study.references[:1]]
    numeric = not any(isinstance(period, str) for period in axis)
    if numeric:
        axis = sorted({*axis, *(p for p in study.references if axis[0] < p < axis[-1])})  # type: ignore[operator]
    at = dict(zip(axis, axis if numeric else range(len(axis))))
    ax.axhline(0, color=GREY, linewidth=0.8)
    canvas.points(ax, [at[period] for period in table.index], table, 0, sideways=False)
    references = [at[period] for period in study.references if period in at]
    if references:
        ax.axvline(references[0], color=GREY, linewidth=0.8, linestyle="--")
        style = {"color": COLOURS[0], "markerfacecolor": "white", "markersize": 5}
        canvas.legend(
            ax,
            ax.plot(references, [0] * len(references), "o", **style),
            ["reference"],
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
        )
    every = -(-len(axis) // (_MOST_TICKS if numeric else _MOST_TICKS // 2))
    labels = [canvas.text(study.indicators.shown(period), 12) for period in axis[::every]]
    labels = [text.replace("<=", "≤").replace(">=", "≥") for text in labels]
    ax.set_xticks([at[period] for period in axis[::every]], labels)
    name = study.indicators.name if study.cohorts is None else "Periods since treatment"
    title = f"Estimates with {100 * (1 - alpha):g}% intervals"
    return canvas.label(ax, name, f"Effect on {study.fit.design.response}", title)


def _of_unit(units: Column | None, unit: Any, count: int) -> Any:
    if units is None:
        return np.ones(count, dtype=bool)
    own = [plain_level(level) == plain_level(unit) for level in units.coded.levels]
    return np.append(own, False)[units.coded.codes]


def _along(times: Column) -> Any:
    if times.kind == DATE:
        return times.series.dt.tz_localize(None).to_numpy()
    return times.coded.codes if times.is_text else times.numbers


def forecast(fit: Fit, new: Table, table: pd.DataFrame, unit: Any, alpha: float, ax: Any) -> Any:
    design, level, past = fit.design, undifferenced(fit.design), None
    new = new.continuing(design.history)
    if not isinstance(fit.source, SavedRows):
        past = fit.source.in_memory("Plotting a forecast").table
        past = past if design.history is None else past.continuing(design.history)
        new = new.in_order(
            *(name if name and name in new else None for name in (past.time, past.panel))
        )
    if (units := new.units) is not None:
        present = units.series.dropna().unique()
        unit = present[0] if unit is None and len(present) == 1 else unit
    own = np.flatnonzero(_of_unit(units, unit, len(new)))
    if not len(own) or (units is None and unit is not None):
        choices = f"one of {listing(present)}" if units else "left out for a single series"
        raise RegkitError(f"unit must be {choices}; got {shown(unit)}.")
    ax, times, handles, names = canvas.axes(ax), new.times, [], []
    x = np.arange(1, len(own) + 1) if times is None else _along(times)[own]
    x, table = np.sort(x), table.iloc[own[np.argsort(x)]]
    if past is not None and (times is None) == (past.times is None):
        rows, source = np.flatnonzero(_of_unit(past.units, unit, len(past))), fit.rows.table
        if past.times is None:
            rows = rows[rows <= fit.rows.places[-1]]
        before = np.arange(1 - len(rows), 1) if past.times is None else _along(past.times)[rows]
        inputs = {name: source.column(name).numbers[rows].astype(float) for name in level.columns}
        order = np.argsort(before)
        order = order[before[order] < x[0]][-max(_PAST_SHOWN, 5 * len(own)) :]
        observed = computed(design, level, inputs)[order]
        handles, names = ax.plot(before[order], observed, color="black", linewidth=1), ["observed"]
    low, high = table["obs_ci_lower"], table["obs_ci_upper"]
    shade = {"color": COLOURS[0], "alpha": 0.2}
    band = (
        ax.fill_between(x, low, high, linewidth=0, **shade)
        if len(x) > 1
        else ax.vlines(x, low, high, linewidth=6, **shade)
    )
    line = ax.plot(x, table["mean"], color=COLOURS[0], marker="." if len(x) <= 24 else "")
    canvas.legend(
        ax, [*handles, *line, band], [*names, "forecast", f"{100 * (1 - alpha):g}% interval"]
    )
    if times is not None and times.kind == DATE:
        canvas.date_axis(ax)
    title = "" if units is None else f"{units.name} = {unit}"
    along = "Periods ahead" if times is None else "Time" if times.name == "index" else times.name
    return canvas.label(ax, along, level.label, title)


def correlogram(serial: Serial, alpha: float, ax: Any) -> Any:
    table = serial.correlations()
    if ax is None:
        ax = canvas.pyplot().subplots(2, figsize=(6.8, 5), layout="constrained", sharex=True)[1]
    panels = canvas.panels(ax, 2, "ax must hold two axes, as from plt.subplots(2).")
    margin = t_critical(alpha, np.inf) * table["std_error"].to_numpy()
    edges, margin = np.arange(len(table) + 1) + 0.5, np.append(margin, margin[-1])
    title = f"Residuals, with the {100 * (1 - alpha):g}% band for no correlation"
    if serial.is_biased:
        title = "Residuals, which the absorbed effects alone correlate negatively"
    names = {"acf": "Autocorrelation", "pacf": "Partial autocorrelation"}
    for panel, (column, name) in zip(panels, names.items()):
        if not serial.is_biased:
            panel.fill_between(edges, -margin, margin, step="post", color=GREY, alpha=0.2, lw=0)
        panel.axhline(0, color=GREY, linewidth=0.8)
        panel.vlines(table.index, 0, table[column], COLOURS[0])
        panel.plot(table.index, table[column], "o", color=COLOURS[0], markersize=4)
        panel.locator_params(axis="x", integer=True)
        canvas.label(panel, "Lag" * (column == "pacf"), name, title * (column == "acf"))
    return panel.figure
