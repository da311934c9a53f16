"""Plots that check a generalised linear model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from regkit.arrays import Array
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.tails import count_tails, has_distribution, quantile_residuals
from regkit.inference.outcomes import probability_interval
from regkit.inference.prediction import linear_predictor
from regkit.linear.diagnostics.family_tests import calibration
from regkit.linear.diagnostics.influence import largest
from regkit.linear.diagnostics.working import GLMInfluence
from regkit.report.plots import canvas, residuals
from regkit.report.plots.canvas import COLOURS, GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED, _MOST_BARS = 3, 25


def normal_residuals(fit: LikelihoodFit, seed: int) -> residuals.Residuals:
    """Quantile residuals or, where the fit gives no distribution, Pearson's; with the index."""
    rows = fit.source.in_memory("A plot of residuals")
    index = linear_predictor(fit, rows, quiet=True)
    if has_distribution(fit):
        errors, name = quantile_residuals(fit, index, seed), "Quantile residual"
    else:
        errors, name = rows.by_precision(fit.row_pearson(rows.response, index)), "Pearson residual"
        errors /= np.sqrt(np.mean(errors**2)) or 1.0
    return residuals.Residuals(index, errors, name, 1.0)


def _calibration(ax: "Axes", fit: LikelihoodFit, index: Array) -> None:
    groups = calibration(fit, fit.link.mean(index))
    margins = 2 * np.sqrt(groups.predicted * (1 - groups.predicted) / groups.sizes)
    band = ax.fill_between(
        groups.predicted, *probability_interval(groups.predicted, margins), color=GREY, alpha=0.2,
        linewidth=0,
    )  # fmt: skip
    ax.plot(groups.predicted, groups.predicted, ":", color=GREY, linewidth=0.8)
    (points,) = ax.plot(groups.predicted, groups.observed, "o", color=COLOURS[0], markersize=5)
    canvas.legend(ax, [points, band], ["a tenth of the rows", "two standard errors"])
    canvas.label(ax, "Predicted probability", "Share of events", "Calibration")


def _frequencies(ax: Any, fit: LikelihoodFit, index: Array) -> None:
    y, given = np.rint(fit.rows.response), fit.rows.frequencies
    counts, top = np.ones(len(y)) if given is None else given, np.quantile(y, 0.99) + 1
    ends = np.arange(0, top + (width := np.ceil(top / _MOST_BARS)), width) - 1
    expected = np.diff([counts @ count_tails(fit, np.full(len(y), end), index)[0] for end in ends])
    observed = np.diff([counts @ (y <= end) for end in ends])
    middles = ends[1:] - (width - 1) / 2
    bars = ax.bar(middles, observed, 0.85 * width, color=COLOURS[0], alpha=0.5)
    (line,) = ax.plot(middles, expected, "o-", color=COLOURS[1], markersize=4)
    ax.locator_params(axis="x", integer=True)
    canvas.legend(ax, [bars, line], ["observed", "expected"])
    canvas.label(ax, fit.design.response, "Observations", "Observed and expected counts")


def panels(fit: LikelihoodFit, seed: int, ax: Any) -> Any:
    (index, errors, name, _), influence = normal_residuals(fit, seed), GLMInfluence(fit, quiet=True)
    first, second, third, fourth = residuals.four_axes(ax)
    extreme, across = largest(errors, _NAMED), f"Fitted index ({fit.link.name} link)"
    residuals.scatter(first, fit, index, errors, extreme)
    residuals.zero_line(canvas.label(first, across, name, "Residuals against the fit"))
    residuals.quantiles(second, fit, errors, extreme, name)
    if fit.is_binary:
        _calibration(third, fit, index)
    elif fit.is_discrete and has_distribution(fit):
        _frequencies(third, fit, index)
    else:
        residuals.scatter(third, fit, index, np.sqrt(np.abs(errors)), extreme)
        canvas.label(third, across, f"√|{name}|", "Scale and location")
    residuals.against_leverage(fourth, fit, influence, "Standardised Pearson residual")
    return first.figure
