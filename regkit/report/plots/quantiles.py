"""Coefficients across quantiles, beside those of the mean."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regkit.fit import Fit
from regkit.inference.wald import coefficients
from regkit.report.labels import Coefficients, Names
from regkit.report.numbers import percent
from regkit.report.plots import canvas
from regkit.report.plots.canvas import COLOURS

_MOST_PANELS = 24


def _panels(ax: Any, count: int) -> list[Any]:
    if ax is None:
        across = 2 if count == 4 else min(count, 3)
        down = math.ceil(count / across)
        size = 1.6 + 2.8 * across, 0.8 + 2.4 * down
        figure = canvas.pyplot().figure(figsize=size, layout="constrained")
        ax = [figure.add_subplot(down, across, n + 1) for n in range(count)]
    return canvas.panels(ax, count, f"This plot has {count} panels, so ax must hold {count} axes.")


def across(
    fits: Mapping[float, Fit],
    mean: Fit,
    keep: Names | None,
    drop: Names | None,
    alpha: float,
    ax: Any,
) -> Any:
    listed, quantiles = Coefficients([mean]), list(fits)
    names = listed.plotted(keep, drop, _MOST_PANELS)
    tables = np.array([coefficients(fit).table(alpha) for fit in (mean, *fits.values())])
    for panel, name in zip(panels := _panels(ax, len(names)), names):
        estimates, *_, low, high = tables[:, list(listed.names[0]).index(name)].T
        if np.isfinite(low[0]):
            panel.axhspan(low[0], high[0], color=COLOURS[1], alpha=0.12, linewidth=0)
        panel.fill_between(quantiles, low[1:], high[1:], color=COLOURS[0], alpha=0.2, linewidth=0)
        lines = [
            panel.plot(quantiles, estimates[1:], markersize=3, **canvas.style(0))[0],
            panel.axhline(estimates[0], color=COLOURS[1], linestyle="--", linewidth=1.2),
        ]
        limits = panel.get_ylim()
        panel.axhline(0, **canvas.GUIDE)
        canvas.label(panel, "Quantile", "", name).set(xlim=(0, 1), ylim=limits)
    canvas.legend(panels[0], lines, ["QuantReg", mean.method])
    panels[0].set_ylabel(f"Estimate and {percent(1 - alpha)} interval")
    return panels[0].figure
