"""Plots of a mixed model's rows and groups."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from regkit.arrays import Array
from regkit.estimators.mixed.groupings import Grouping
from regkit.estimators.mixed.record import MixedFit
from regkit.inference.prediction import linear_predictor
from regkit.linear.mixed.findings import standardised_effects
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS
from regkit.report.plots.residuals import Residuals, panels_of, weighted

# More groups than this are not named; more than that are thinned, keeping both ends.
_MOST_NAMED, _MOST_DRAWN = 50, 1000


def residuals(fit: MixedFit) -> Residuals:
    rows = fit.source.in_memory("A plot of residuals")
    return weighted(rows, linear_predictor(fit, rows), lambda errors: float(errors.std()))


def _thinned(count: int) -> Array:
    even = np.linspace(0, count - 1, min(count, _MOST_DRAWN)).round().astype(np.intp)
    return np.unique(np.r_[: min(count, _MOST_NAMED), even, max(count - _MOST_NAMED, 0) : count])


def panels(fit: MixedFit, ax: Any) -> Any:
    figure = panels_of(fit, residuals(fit), ax)
    last = figure.axes[3] if ax is None else np.ravel(ax)[3]
    last.clear()
    handles, names = [], list[str]()
    for k, grouping in enumerate(fit.groupings):
        for name, effects in zip(grouping.names, standardised_effects(fit, k)):
            if len(ordered := np.sort(effects[~np.isnan(effects)])):
                ranks, style = _thinned(len(ordered)), canvas.style(len(names))
                normal = scipy.special.ndtri((ranks + 0.5) / len(ordered))
                handles += last.plot(normal, ordered[ranks], linestyle="", markersize=3, **style)
                names.append(f"{name} by {grouping.name}")
    last.axline((0, 0), slope=1, **canvas.GUIDE)
    if names:
        canvas.legend(last, handles, names)
    title = "Normal Q-Q of the groups" if names else "The groups' variances are all zero"
    canvas.label(last, "Normal quantile", "Standardised random effect", title)
    return figure


def caterpillar(grouping: Grouping, table: pd.DataFrame, ax: Any) -> Any:
    """All panels have the groups in the order of the first effect."""
    size, count = grouping.effects.shape
    if ax is None:
        shape = 1.6 + 3.2 * size, 1.2 + 0.19 * count if count <= _MOST_NAMED else 5
        ax = canvas.pyplot().subplots(1, size, figsize=shape, sharey=True, layout="constrained")[1]
    axes = canvas.panels(ax, size, f"ax must hold {size} axes, one for each random effect.")
    values, ranks = table.iloc[:, -4:].to_numpy().reshape(size, count, 4), _thinned(count)
    order, named = np.argsort(values[0, :, 0], kind="stable")[ranks], count <= _MOST_NAMED
    for panel, name, part in zip(axes, grouping.names, values):
        estimate, _, low, high = part[order].T
        panel.axvline(0, **canvas.GUIDE)
        panel.hlines(ranks, low, high, COLOURS[0 if named else 5], linewidth=1.2 if named else 0.4)
        panel.plot(estimate, ranks, "o", color=COLOURS[0], markersize=4 if named else 1.2)
        canvas.label(panel, f"Effect on {name}", "")
    first = axes[0]
    first.set_ylabel(canvas.text(grouping.name if named else f"{grouping.name}, by rank"))
    if named:
        labels = table.iloc[order, : len(grouping.columns)].itertuples(index=False)
        texts = [canvas.text(":".join(map(str, label)), 24) for label in labels]
        first.set_yticks(ranks, texts, fontsize="small")
    return first.figure
