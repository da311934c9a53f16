"""Plots of the fitted response and of marginal effects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION, Column
from regkit.errors import RegkitError, check_choice, collected, warn
from regkit.fit import Fit
from regkit.formula.logged import logged_response
from regkit.inference.adjusted import mean_frame
from regkit.inference.delta import Quantities, check_columns
from regkit.inference.distributions import t_critical
from regkit.inference.grid import Grid
from regkit.inference.margins import Names, Settings, marginal_effects
from regkit.inference.wald import single_df
from regkit.report.labels import Labels
from regkit.report.numbers import percent
from regkit.report.plots import canvas
from regkit.report.plots.canvas import DASHES, GREY
from regkit.sample.profiles import Profile, is_categorical, profiles, regressor_columns

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_LEVELS, _POINTS = 14, 100, 80
_MEASURES = {
    "dydx": "Effect",
    "eyex": "Elasticity",
    "eydx": "Proportional effect",
    "dyex": "Effect per proportional change",
}


def _along(profile: Profile, kind: str) -> list[object]:
    low, high = (
        profile.ends.tolist()
        if kind in (DATE, DURATION)
        else map(float, Column("", profile.ends).numbers)
    )
    inner = np.linspace(0, 1, 2 if profile.two_valued else _POINTS)[1:-1]
    return [low, *(low + (high - low) * share for share in inner), high]


def _usual_values(fit: Fit, name: str) -> list[object]:
    rows = fit.source.in_memory("A curve for three values of a number")
    column = rows.table.column(name)
    values = rows.used(column.numbers)
    chosen = np.unique(np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
    return column.series.iloc[
        rows.places[[np.argmax(values == value) for value in chosen]]
    ].tolist()


def _table(
    fit: Fit, name: str, by: Sequence[str], at: dict[str, object], alpha: float
) -> tuple[pd.DataFrame, bool]:
    """The means; or else, and then True, their differences from each curve's average."""
    design = fit.design
    numeric = not is_categorical(design, name)
    profile = profiles(fit.sample("This plot"), [name])[name]
    if numeric and name not in at:
        at[name] = _along(profile, design.kinds[name])
    at |= {n: _usual_values(fit, n) for n in by if n not in at and not is_categorical(design, n)}
    grid = Grid(fit, [*by, name], at)
    if not fit.absorbed:
        return mean_frame(fit, grid, alpha), False
    if fit.covariance and fit.covariance.inner is None:
        with collected():
            table = mean_frame(fit, grid, alpha)
        if np.isfinite(table.to_numpy()).all() and table["std_error"].all():
            return table, False
    # Only differences have standard errors, and only those that the effects do not swallow.
    middle = {name: [profile.centre(design.kinds[name])]} if numeric else {}
    centre, curves = Grid(fit, grid.by, at | middle), len(grid.index) // len(grid.values[name])

    def centred(values: Array, middles: Array) -> Array:
        shape = curves, -1, *values.shape[1:]
        gaps = values.reshape(shape) - middles.reshape(shape).mean(axis=1, keepdims=True)
        return gaps.reshape(values.shape)

    columns = centred(grid.columns, centre.columns)
    values = columns @ fit.predictor.shifted + centred(grid.known, centre.known)
    return Quantities(fit, values, columns, grid.index).frame(alpha), True


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _in_days(values: pd.Index) -> pd.Index:
    return values / pd.Timedelta(days=1) if values.dtype.kind == "m" else values


def _curves(table: pd.DataFrame, along: int) -> list[tuple[str, pd.DataFrame]]:
    """The table's parts along one level of its index, with the labels of the others."""
    levels = [table.index.get_level_values(n) for n in range(table.index.nlevels)]
    table = table.set_axis(levels.pop(along))
    parts = table.groupby(levels, sort=False) if levels else [((), table)]
    return [(", ".join(map(_shown, key)), part) for key, part in parts]


def _draw(
    ax: "Axes | None", table: pd.DataFrame, along: int, numeric: bool, labels: Labels
) -> tuple["Axes", list["Artist"]]:
    """Curves with bands or points with intervals, and a legend. Also gives the bands."""
    curves, names = _curves(table, along), list(table.index.names)
    name = names.pop(along)
    if len(curves) > _MOST_CURVES or len(curves[0][1]) > _MOST_LEVELS * (10 if numeric else 1):
        raise RegkitError("There are too many levels to plot. Choose some with at={...}.")
    ticks, ax = table.index.get_level_values(along).unique(), canvas.axes(ax)
    handles, bands = list["Artist"](), list["Artist"]()
    for n, (_, curve) in enumerate(curves):
        if not numeric:
            x = ticks.get_indexer(curve.index) + canvas.dodge(n, len(curves))
            handles.append(canvas.points(ax, x, curve, n, False))
            continue
        curve, colour = curve.sort_index(), canvas.style(n)["color"]
        x = _in_days(curve.index)
        handles += ax.plot(x, curve["estimate"], DASHES[n % len(DASHES)], color=colour)
        if _has_intervals(table):
            ends = curve["conf_low"], curve["conf_high"]
            bands.append(ax.fill_between(x, *ends, color=colour, alpha=0.22, linewidth=0))
    if not numeric:
        shown = [canvas.text(_shown(value), 20) for value in ticks]
        ax.set_xticks(range(len(ticks)), shown, rotation=90 * (len(ticks) > 7))
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    elif ticks.dtype.kind == "M":
        canvas.date_axis(ax)
    if names:
        title = canvas.text(", ".join(labels.get(n) for n in names if n is not None))
        place = canvas.BESIDE if len(curves) > 3 else {}
        canvas.legend(ax, handles, [label for label, _ in curves], title=title, **place)
    days = " (days)" * (numeric and ticks.dtype.kind == "m")
    ax.set_xlabel(canvas.text(labels.get(name) + days))
    return ax, bands


def _has_intervals(table: pd.DataFrame) -> bool:
    return "conf_low" in table and bool((table["std_error"] > 0).any())


def _titled(ax: "Axes", title: str, table: pd.DataFrame, alpha: float, y: str) -> "Axes":
    x = ax.get_xlabel()
    canvas.label(
        ax, "", y, title + f", with {percent(1 - alpha)} intervals" * _has_intervals(table)
    )
    ax.set_xlabel(x)
    return ax


def _response(fit: Fit, labels: Labels) -> str:
    response = labels.variable(fit.design.formula.expressions[0])
    return f"Probability of {response}" if fit.link.outcomes or fit.is_binary else response


def effect(
    fit: Fit,
    name: str,
    by: Sequence[str],
    at: Settings,
    alpha: float,
    ax: "Axes | None",
    labels: Labels,
    scale: str,
    title: str = "Fitted effect of",
) -> "Axes":
    check_choice("scale", scale, ("model", "original"))
    logged = logged_response(fit.design) if scale == "original" else None
    if scale == "original" and logged is None:
        raise RegkitError(
            f"scale='original' needs a logged response; this model's is {fit.design.response}."
        )
    name, *by = check_columns(fit, [name, *by], list(regressor_columns(fit.design)))
    with collected() as warnings:
        table, relative = _table(fit, name, by, dict(at or {}), alpha)
    if table["estimate"].isna().sum() >= max(len(table) - 1, 1):
        raise RegkitError(
            f"The data cannot identify the fitted response along {name!r}, because of collinear "
            "columns, empty cells or absorbed effects. Fix the other columns with at={...}, or "
            "drop the collinear ones."
        )
    for message in warnings:
        warn(message)
    if fit.covariance and not _has_intervals(table):
        warn("The plot has no intervals: too few rows or clusters bear on the standard errors.")
    along, response = list(table.index.names).index(name), _response(fit, labels)
    numeric = not is_categorical(fit.design, name) and len(table.index.unique(along)) > 1
    alone = numeric and table.index.nlevels == 1 and _has_intervals(table) and not fit.absorbed
    if alone and (variance := fit.common_variance) is not None:
        spread = np.sqrt(table["std_error"] ** 2 + variance)
        margin = t_critical(alpha, np.min(single_df(fit))) * spread
        table = table.assign(above=table["estimate"] + margin, below=table["estimate"] - margin)
    if logged:
        base, slope, added = logged
        values = table.columns.drop("std_error", errors="ignore")
        table[values] = (base ** table[values] - added) / slope
        response = labels.get(fit.design.formula.expressions[0].columns[0])
        if relative and (added or not fit.link.is_linear):
            raise RegkitError(
                "These absorbed effects leave the level open, so the logarithm cannot be undone. "
                "Use scale='model'."
            )
        if relative:
            table[values] *= slope
        response = f"Ratio of {response}" if relative else f"{response} (from its fitted logarithm)"
    if relative:
        link = "" if fit.link.is_linear else f"{fit.link.name} of "
        response = f"{link}{response}, relative to the average {labels.get(name)}"
    ax, bands = _draw(ax, table, along, numeric, labels)
    if "above" in table:
        table = table.sort_index()
        x = _in_days(table.index)
        edges = [ax.plot(x, table[e], "--", color=GREY, linewidth=1)[0] for e in ("above", "below")]
        middle = "the fit" if logged else "the mean"
        canvas.legend(ax, [bands[0], edges[0]], [middle, "a new observation"])
    return _titled(ax, f"{title} {labels.get(name)}", table, alpha, response)


def margins(
    fit: Fit,
    columns: Names,
    by: Names,
    at: Settings,
    between: Settings,
    method: str,
    alpha: float,
    ax: "Axes | None",
    labels: Labels,
) -> "Axes":
    table = marginal_effects(fit, columns, by, at, between, method).frame(alpha)
    if table.empty:
        raise RegkitError("The model has no effects to plot.")

    def labelled(term: str) -> str:
        name, colon, levels = term.partition(": ")
        return labels.get(name) + colon + levels

    table = table.rename(index=labelled, level=0 if table.index.nlevels > 1 else None)
    terms, response = table.index.unique(0), _response(fit, labels)
    measure = f"{_MEASURES[method]}: {response}"
    for along in range(1, 1 + len(at or {})):
        values = table.index.unique(along)
        if len(values) > 2 and not is_categorical(fit.design, values.name):
            lone = len(terms) == 1
            ax, _ = _draw(ax, table.droplevel(0) if lone else table, along - lone, True, labels)
            ax.axhline(0, **canvas.GUIDE)
            title = f"Marginal effect of {terms[0]}" if lone else "Marginal effects"
            return _titled(ax, title, table, alpha, measure)
    curves = _curves(table, 0)
    if len(curves) > _MOST_CURVES or len(terms) > _MOST_LEVELS:
        raise RegkitError("There are too many effects to plot. Name fewer columns or groups.")
    ax = canvas.axes(ax, min(1.6 + 0.2 * len(terms) * (1 + len(curves) / 2), 16))
    handles = [
        canvas.points(ax, np.arange(len(terms)) + canvas.dodge(n, len(curves)), curve, n, True)
        for n, (_, curve) in enumerate(curves)
    ]
    ax.set_yticks(range(len(terms)), [canvas.text(term, 40) for term in terms])
    ax.set(ylim=(len(terms) - 0.5, -0.5), xlabel=canvas.text(measure))
    ax.axvline(0, **canvas.GUIDE)
    if others := table.index.names[1:]:
        title = canvas.text(", ".join(map(labels.get, others)))
        canvas.legend(ax, handles, [label for label, _ in curves], title=title, **canvas.BESIDE)
    return _titled(ax, "Average marginal effects", table, alpha, "")
