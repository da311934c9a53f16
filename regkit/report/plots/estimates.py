"""Plots of what was estimated: coefficients, penalty paths and searches."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Fit, Penalty
from regkit.linear.diagnostics.influence import largest
from regkit.linear.selection.space import NAMES
from regkit.report.frames import tidy
from regkit.report.labels import Coefficients, Labels, Names
from regkit.report.numbers import percent
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS, DASHES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_COEFFICIENTS = 100


def coefficients(
    fits: Sequence[Fit],
    names: Sequence[str],
    keep: Names | None,
    drop: Names | None,
    alpha: float,
    ax: "Axes | None",
    labels: Mapping[str, str] | None,
    exponentiate: bool,
) -> "Axes":
    ratios = {fit.ratios for fit in fits}
    if exponentiate and None in ratios and len(ratios) > 1:
        raise RegkitError(
            "Only some of these models have coefficients that are logs of ratios, so they cannot "
            "share an axis. Plot them apart."
        )
    listed = Coefficients(fits)
    rows = listed.plotted(keep, drop, _MOST_COEFFICIENTS)
    ax = canvas.axes(ax, 1.4 + len(rows) * (0.16 + 0.1 * len(fits)))
    handles = [
        canvas.points(
            ax,
            np.arange(len(rows)) + canvas.dodge(n, len(fits)),
            tidy(fit, alpha, exponentiate).set_axis(listed.names[n]).reindex(rows),
            n,
            True,
        )
        for n, fit in enumerate(fits)
    ]
    ax.axvline(int(exponentiate), **canvas.GUIDE)
    if exponentiate:
        canvas.ratio_axis(ax)
    ax.set_yticks(
        range(len(rows)),
        [canvas.text(row, 40) for row in listed.labelled(rows, Labels(labels), {})],
    )
    ax.set_ylim(len(rows) - 0.5, -0.5)
    if len(fits) > 1:
        canvas.legend(ax, handles, list(names), **canvas.BESIDE)
    interval = f" and {percent(1 - alpha)} interval" * any(fit.covariance for fit in fits)
    what = (len(ratios) == 1 and ratios.pop()) or "exp(Estimate)"
    return canvas.label(ax, f"{what if exponentiate else 'Estimate'}{interval}", "")


def _penalty_axis(ax: "Axes", penalty: Penalty) -> "Line2D":
    positive = penalty.alphas[penalty.alphas > 0]
    if len(positive) < len(penalty.alphas):
        ax.set_xscale("symlog", linthresh=positive.min())
    else:
        ax.set_xscale("log")
    return ax.axvline(penalty.alpha, color="black", linewidth=0.9, linestyle="--")


def path(fit: Fit, standardising: Array, ax: "Axes | None") -> "Axes":
    assert fit.penalty is not None
    penalty, first, ax = fit.penalty, int(fit.design.formula.intercept), canvas.axes(ax)
    from matplotlib.collections import LineCollection

    curves = (penalty.path[:, first:] * standardising).T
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
        **canvas.BESIDE,
    )
    return canvas.label(ax, "alpha", "Standardised coefficient", f"{fit.method} path")


def validation_curve(fit: Fit, ax: Any) -> "Axes":
    penalty, ax = fit.penalty, canvas.axes(ax)
    assert penalty is not None and penalty.errors is not None
    mean, error = penalty.errors
    band = ax.fill_between(
        penalty.alphas, mean - error, mean + error, color=COLOURS[0], alpha=0.2, linewidth=0
    )
    ax.plot(penalty.alphas, mean, color=COLOURS[0])
    marks = [
        ax.plot(value, mean[np.argmax(penalty.alphas == value)], linestyle="", **canvas.style(n))[0]
        for n, value in enumerate((penalty.alpha_min, penalty.alpha_1se), 1)
    ]
    names = ["one standard error", "minimum", "one-standard-error rule", "chosen alpha"]
    canvas.legend(ax, [band, *marks, _penalty_axis(ax, penalty)], names)
    loss = "squared error" if fit.deviance_name == "ssr" else fit.deviance_name
    return canvas.label(ax, "alpha", f"Mean {loss}", f"{fit.method}: cross-validation")


def search(fit: Fit, ax: "Axes | None") -> "Axes":
    assert fit.search is not None
    trace = fit.search.trace
    criterion = fit.search.criterion
    title = f"Selected: {fit.search.description}"
    values, stepwise = trace[criterion].to_numpy(), fit.search.kind == "steps"
    labelled = stepwise and len(trace) <= 40
    ax = canvas.axes(ax, max(3, 1.2 + 0.22 * len(trace)) if labelled else 4.2)
    chosen = len(trace) - 1 if stepwise else int(trace["chosen"].argmax())
    x, y = (values, trace.index) if labelled else (trace.index, values)
    ax.plot(x, y, markersize=4, **canvas.style(0))
    mark = ax.plot(x[chosen], y[chosen], linestyle="", markersize=8, **canvas.style(1))
    canvas.legend(ax, mark, ["chosen"], loc="lower right" if labelled else "best")
    if labelled:
        signs = trace["action"].map({"start": "start", "add": "+ ", "drop": "− "})
        ax.set_yticks(trace.index, [canvas.text(step, 40) for step in signs + trace["term"]])
        ax.set_ylim(len(trace) - 0.5, -0.5)
        return canvas.label(ax, NAMES[criterion], "", title)
    ax.locator_params(axis="x", integer=True)
    return canvas.label(ax, "Step" if stepwise else "Terms", NAMES[criterion], title)
