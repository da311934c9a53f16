"""Residuals against leverage, for any model."""

from typing import TYPE_CHECKING

import numpy as np

from regkit.arrays import Array
from regkit.estimators.least_squares import least_squares
from regkit.fit import Fit
from regkit.inference.prediction import means
from regkit.linear.diagnostics.influence import Influence, largest
from regkit.report.plots import canvas, residuals
from regkit.report.plots.canvas import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED, _CIRCLED = 5, 200


def _misfit(fit: Fit) -> tuple[Array, str]:
    """How badly each row is fitted, on a scale that outliers do not inflate."""
    rows = fit.rows
    fitted = means(fit, rows)
    if fit.link.outcomes:
        own = fitted[np.arange(rows.count), rows.response.astype(np.intp)]
        return np.sqrt(-2 * np.log(own)), "Deviance residual"
    found = residuals.weighted(rows, fitted, residuals.robust_scale)
    return found.errors / (found.scale or 1.0), "Residual, scaled robustly"


def plot(fit: Fit, measures: Influence | None, ax: "Axes | None") -> "Axes":
    """Without the model's own deletion `measures`, leverage is that of its columns alone."""
    rows = fit.source.in_memory("A plot of influence")
    if measures is None:
        leverage = Influence(least_squares(rows.under(rows)), quiet=True).hat_matrix_diag
        errors, name = _misfit(fit)
        sizes, title = errors**2 * leverage, "Residuals against the regressors' leverage"
    else:
        leverage, errors = measures.hat_matrix_diag, measures.resid_studentized_internal
        sizes, name = measures.distances, "Standardised residual"
        title = "Influence: a circle's area is Cook's distance"
    ax = canvas.axes(ax)
    residuals.scatter(ax, fit, leverage, errors, largest(sizes, _NAMED), trend=False)
    if measures is not None and (sizes > 0).any():
        top = largest(sizes, _CIRCLED)
        areas = 500 * sizes[top] / np.nanmax(sizes)
        ax.scatter(leverage[top], errors[top], areas, COLOURS[0], alpha=0.2, linewidths=0)
        residuals.cook_contours(ax, fit)
    residuals.zero_line(ax)
    return canvas.label(ax, "Leverage", name, title)
