"""Plots of residuals."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # it loads scipy.special on first use, which a bare fit never needs

from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION, FLAG, tidied, used_levels
from regkit.errors import RegkitError
from regkit.estimators.linear_fit import LinearFit
from regkit.fit import Fit
from regkit.inference.hypotheses import check_coefficient
from regkit.linalg.factor import squared_norms
from regkit.linear.diagnostics.influence import Influence, largest
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS, GREY
from regkit.sample.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 3
_MOST_BOXES = 40
_NORMAL_QUARTILE = 0.6745


class Residuals(NamedTuple):
    """What any model gives to have its residuals plotted."""

    fitted: Array
    errors: Array
    name: str
    scale: float  # what standardises them


def weighted(rows: Rows, fitted: Array, scale: Callable[[Array], float]) -> Residuals:
    errors = rows.by_precision(rows.response - fitted)
    name = "Residual" if rows.precisions is None else "Weighted residual"
    return Residuals(fitted, errors, name, scale(errors))


def robust_scale(errors: Array) -> float:
    """Outliers would inflate a standard deviation, and so hide themselves."""
    gaps = np.abs(errors - np.nanmedian(errors))
    return np.nanmedian(gaps) / _NORMAL_QUARTILE or np.nanmean(gaps)


def of_least_squares(fit: LinearFit) -> Residuals:
    rows, errors = fit.source.in_memory("A plot of residuals"), _residuals(fit)
    name = "Residual" if fit.weights is None else "Weighted residual"
    name = "Whitened residual" if fit.correlated else name
    return Residuals(rows.response - fit.residuals(), errors, name, errors.std())


def _residuals(fit: LinearFit) -> Array:
    return fit.source.in_memory("A plot of residuals").per_observation(fit.whitened_residuals())


def scatter(ax: "Axes", fit: Fit, x: Array, y: Array, extreme: Array, trend: bool = True) -> None:
    canvas.cloud(ax, x, y, trend)
    extreme = extreme[np.isfinite(x[extreme] + y[extreme])]
    canvas.name_points(ax, x[extreme], y[extreme], fit.rows.index[extreme])


def zero_line(ax: "Axes") -> None:
    ax.axhline(0, **canvas.GUIDE)


def quantiles(ax: "Axes", fit: Fit, values: Array, extreme: Array, name: str) -> None:
    ordered = np.sort(values[~np.isnan(values)])
    count = len(ordered)

    def normal(ranks: Array) -> Array:
        return scipy.special.ndtri((ranks + 0.5) / count)

    ranks = np.arange(count)
    if count > canvas.MOST_POINTS:  # both tails in full, and the middle evenly on the plot
        middle = scipy.special.ndtr(np.linspace(-1, 1, 1500) * normal(ranks[-1:])) * (count - 1)
        ranks = np.unique(np.concatenate([ranks[:300], middle.astype(int), ranks[-300:]]))
    ax.scatter(normal(ranks), ordered[ranks], s=9, color=COLOURS[0], linewidths=0)
    ax.axline((0, 0), slope=1, **canvas.GUIDE)
    x = normal(np.searchsorted(ordered, values[extreme]))
    canvas.name_points(ax, x, values[extreme], fit.rows.index[extreme])
    canvas.label(ax, "Normal quantile", name, "Normal Q-Q")


def cook_contours(ax: "Axes", fit: Fit) -> None:
    right, (bottom, top) = ax.get_xlim()[1], ax.get_ylim()
    leverage = np.linspace(1e-3, 1, 200) * min(right, 0.999)
    for distance in (0.5, 1.0):
        height = np.sqrt(distance * fit.df * (1 - leverage) / leverage)
        for sign in (1, -1):
            ax.plot(
                leverage, sign * height, "--", color=GREY, linewidth=0.8, scalex=False, scaley=False
            )
            if bottom < sign * height[-1] < top:
                ax.text(
                    right,
                    sign * height[-1],
                    f"Cook {distance:g}",
                    color=GREY,
                    fontsize="x-small",
                    ha="right",
                    va="top" if sign > 0 else "bottom",
                )


def against_leverage(ax: "Axes", fit: Fit, influence: Influence, name: str) -> None:
    errors, moving = influence.resid_studentized, largest(influence.distances, _NAMED)
    scatter(ax, fit, influence.hat_matrix_diag, errors, moving, trend=False)
    cook_contours(ax, fit)
    ax.locator_params(axis="x", nbins=5)
    zero_line(canvas.label(ax, "Leverage", name, "Residuals against leverage"))


def four_axes(ax: Any) -> list[Any]:
    if ax is None:
        ax = canvas.pyplot().subplots(2, 2, figsize=(9.5, 7), layout="constrained")[1]
    refusal = "plot draws four panels, so ax must hold four axes, as from plt.subplots(2, 2)."
    return canvas.panels(ax, 4, refusal)


def panels(fit: LinearFit, ax: Any) -> Any:
    found = of_least_squares(fit)
    influence = Influence(fit, quiet=True) if fit.covariance and fit.ssr else None
    return panels_of(fit, found, ax, influence)


def panels_of(fit: Fit, found: Residuals, ax: Any, influence: Influence | None = None) -> Any:
    fitted, errors = found.fitted, found.errors
    if not found.scale and influence is None:
        raise RegkitError("The fit is perfect, so there are no residuals to plot.")
    first, second, third, fourth = four_axes(ax)
    scaled = influence.resid_studentized_internal if influence else errors / found.scale
    extreme, name = largest(scaled, _NAMED), "Standardised residual"
    scatter(first, fit, fitted, errors, extreme)
    across = f"Fitted {fit.design.response}"
    zero_line(canvas.label(first, across, found.name, "Residuals against fitted values"))
    quantiles(second, fit, scaled, extreme, name)
    scatter(third, fit, fitted, np.sqrt(np.abs(scaled)), extreme)
    canvas.label(third, across, "√|standardised residual|", "Scale and location")
    if influence is None:  # leverage is not defined, so the last panel shows the rows in order
        against_of(fit, found, None, fourth)
    else:
        against_leverage(fourth, fit, influence, name)
    return first.figure


def _boxes(ax: "Axes", codes: Array, levels: list[Any], errors: Array) -> None:
    groups = np.split(errors[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1])
    names = ("whislo", "q1", "med", "q3", "whishi")
    boxes = [dict(zip(names, np.quantile(group, [0, 0.25, 0.5, 0.75, 1]))) for group in groups]
    line = {"color": COLOURS[0]}
    ax.bxp(
        boxes,
        range(len(levels)),
        showfliers=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops={"color": COLOURS[1], "linewidth": 1.6},
    )
    ax.set_xticks(
        range(len(levels)),
        [canvas.text(level, 20) for level in levels],
        rotation=90 * (len(levels) > 7),
    )


def against_of(fit: Fit, found: Residuals, name: str | None, ax: "Axes | None") -> "Axes":
    rows, errors = fit.rows, found.errors
    column = None if name is None else rows.table.column(name)
    ax, extreme = canvas.axes(ax), largest(errors, _NAMED)
    coded_in_model = any(v.levels and v.expression.direct == name for v in fit.design.variables)
    if column is None:
        scatter(ax, fit, rows.places.astype(float), errors, extreme)
    elif column.is_text or column.kind == FLAG or coded_in_model:
        places = rows.places
        present = column.coded.codes[places] >= 0
        codes, levels = tidied(column.coded, used_levels(column.coded, places[present]))
        x = np.where(present, codes[places], np.nan)
        if len(levels) > _MOST_BOXES:
            scatter(ax, fit, x, errors, extreme, trend=False)
            name = f"{name} ({len(levels):,} levels, in order)"
        else:
            _boxes(ax, codes[places[present]], levels, errors[present])
            extreme = extreme[present[extreme]]
            canvas.name_points(ax, x[extreme], errors[extreme], rows.index[extreme])
    else:
        name = f"{name} (days)" if column.kind == DURATION else name
        if column.kind == DATE:
            canvas.date_axis(ax)
        scatter(ax, fit, rows.used(column.numbers).astype(float), errors, extreme)
    zero_line(ax)
    return canvas.label(ax, name or "Row", found.name, f"Residuals against {name or 'row order'}")


def added_variable(fit: LinearFit, name: str, ax: "Axes | None") -> "Axes":
    triangle, names = fit.root, fit.design.names
    check_coefficient(name, names)
    slope, loading = fit.params[names.index(name)], triangle.loadings[names.index(name)]
    if np.isnan(slope):
        raise RegkitError(
            f"{name} is collinear with other columns, so nothing of it is left to plot."
        )
    rows, combination = fit.source.in_memory("This plot"), fit.to_basis @ loading
    x = (
        rows.per_observation(rows.each(lambda _, block: block.times(combination)))
        / squared_norms(loading[None])[0]
    )
    errors, ax = _residuals(fit), canvas.axes(ax)
    scatter(ax, fit, x, errors + slope * x, largest(x * errors, _NAMED), trend=False)
    ax.axline((0, 0), slope=slope, color=COLOURS[1], linewidth=1.6)
    return canvas.label(
        ax,
        f"{name} | others",
        f"{fit.design.response} | others",
        f"Added variable: slope {slope:.4g}",
    )
