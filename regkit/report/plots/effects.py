"""The fitted response along one column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import DATE, DURATION, Column
from regkit.errors import RegkitError, collected, warn
from regkit.fit import Fit
from regkit.inference.adjusted import mean_frame
from regkit.inference.delta import check_columns, estimate_frame
from regkit.inference.distributions import t_critical
from regkit.inference.grid import Grid
from regkit.inference.wald import single_df
from regkit.report.numbers import percent
from regkit.report.plots import canvas
from regkit.report.plots.canvas import DASHES, GREY
from regkit.sample.profiles import Profile, is_categorical, profiles, regressor_columns

_MOST_CURVES, _MOST_LEVELS, _POINTS = 14, 100, 80


def _along(profile: Profile, kind: str) -> list[Any]:
    low, high = (
        profile.ends.tolist()
        if kind in (DATE, DURATION)
        else map(float, Column("", profile.ends).numbers)
    )
    inner = np.linspace(0, 1, 2 if profile.two_valued else _POINTS)[1:-1]
    return [low, *(low + (high - low) * share for share in inner), high]


def _usual_values(fit: Fit, name: str) -> list[Any]:
    rows = fit.source.in_memory("A curve for three values of a number")
    column = rows.table.column(name)
    values = rows.used(column.numbers)
    chosen = np.unique(np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
    return column.series.iloc[
        rows.places[[np.argmax(values == value) for value in chosen]]
    ].tolist()


def _table(
    fit: Fit, name: str, by: str | None, at: dict[str, Any], alpha: float
) -> tuple[pd.DataFrame, Grid]:
    design = fit.design
    numeric = not is_categorical(design, name)
    profile = profiles(fit.sample("This plot"), [name])[name]
    if numeric and name not in at:
        at[name] = _along(profile, design.kinds[name])
    if by is not None and by not in at and not is_categorical(design, by):
        at[by] = _usual_values(fit, by)
    grid = Grid(fit, [name] if by is None else [by, name], at)
    if not fit.absorbed:
        return mean_frame(fit, grid, alpha), grid
    # Only differences have standard errors, and only those that the effects do not swallow.
    centre = Grid(
        fit, grid.by, {**at, name: [profile.centre(design.kinds[name])]} if numeric else at
    )
    curves, width = len(grid.index) // len(grid.values[name]), grid.columns.shape[1]
    columns = grid.columns.reshape(curves, -1, width) - centre.columns.reshape(
        curves, -1, width
    ).mean(axis=1, keepdims=True)
    known = grid.known.reshape(curves, -1) - centre.known.reshape(curves, -1).mean(
        axis=1, keepdims=True
    )
    columns = columns.reshape(-1, width)
    return estimate_frame(
        fit, columns @ fit.predictor.shifted + known.ravel(), columns, grid.index, alpha
    ), grid


def effect(
    fit: Fit, name: str, by: str | None, at: Mapping[str, Any] | None, alpha: float, ax: Any
) -> Any:
    name, *rest = check_columns(
        fit, [name] if by is None else [name, by], list(regressor_columns(fit.design))
    )
    with collected() as warnings:
        table, grid = _table(fit, name, rest[0] if rest else None, dict(at or {}), alpha)
    if table["estimate"].isna().sum() >= max(len(table) - 1, 1):
        raise RegkitError(
            f"The data cannot identify the fitted response along {name!r}, because of collinear "
            "columns, empty cells or absorbed effects. Fix the other columns with at={...}, or "
            "drop the collinear ones."
        )
    for message in warnings:
        warn(message)
    others = [level for level in table.index.names if level != name]
    curves = [(None, table)]
    if others:
        curves = [
            (k, t.droplevel(others))
            for k, t in table.groupby(level=others if others[1:] else others[0], sort=False)
        ]
    kind, numeric = (
        fit.design.kinds[name],
        not is_categorical(fit.design, name) and len(grid.values[name]) > 1,
    )
    if len(curves) > _MOST_CURVES or len(curves[0][1]) > _MOST_LEVELS * (10 if numeric else 1):
        raise RegkitError("There are too many levels to plot. Choose some with at={...}.")
    banded = "conf_low" in table and bool((table["std_error"] > 0).any())
    if fit.covariance and not banded:
        warn("The plot has no intervals: too few rows or clusters bear on the standard errors.")
    ax, handles = canvas.axes(ax), []
    for n, (_, curve) in enumerate(curves):
        if not numeric:
            handles.append(
                canvas.points(
                    ax, np.arange(len(curve)) + canvas.dodge(n, len(curves)), curve, n, False
                )
            )
            ax.set_xticks(
                range(len(curve)),
                [canvas.text(v, 20) for v in curve.index],
                rotation=90 * (len(curve) > 7),
            )
            ax.set_xlim(-0.5, len(curve) - 0.5)
            continue
        curve, colour = curve.sort_index(), canvas.style(n)["color"]
        x = curve.index / pd.Timedelta(days=1) if kind == DURATION else curve.index
        handles += ax.plot(x, curve["estimate"], DASHES[n % len(DASHES)], color=colour)
        if banded:
            band = ax.fill_between(
                x, curve["conf_low"], curve["conf_high"], color=colour, alpha=0.22, linewidth=0
            )
    if others:
        keys = [key if isinstance(key, tuple) else (key,) for key, _ in curves]
        names = [
            ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in key) for key in keys
        ]
        canvas.legend(ax, handles, names, title=canvas.text(", ".join(others)))
    elif numeric and banded and not fit.absorbed and (variance := fit.common_variance) is not None:
        margin = t_critical(alpha, np.min(single_df(fit))) * np.sqrt(
            curve["std_error"] ** 2 + variance
        )
        edges = [
            ax.plot(x, curve["estimate"] + m, "--", color=GREY, linewidth=1)[0]
            for m in (margin, -margin)
        ]
        canvas.legend(ax, [band, edges[0]], ["the mean", "a new observation"])
    if numeric and kind == DATE:
        canvas.date_axis(ax)
    response = fit.design.response
    if fit.absorbed:
        scale = "" if fit.link.is_linear else f"{fit.link.name} of "
        response = f"{scale}{response}, relative to the average {name}"
    title = f"Fitted effect of {name}" + f", with {percent(1 - alpha)} intervals" * banded
    return canvas.label(ax, name + " (days)" * (numeric and kind == DURATION), response, title)
