"""The Newey-West covariance, at a cost that does not grow with the number of lags."""

import math

import numpy as np

from regkit.errors import RegkitError, check_count
from regkit.fit import Covariance, Fit
from regkit.inference.scores import PURPOSE, Scores
from regkit.linalg.block import gram
from regkit.sample.labels import series_order
from regkit.sample.rows import Rows


def newey_west(
    fit: Fit, maxlags: int | None = None, time: str | None = None, use_correction: bool = False
) -> Covariance:
    rows: Rows = fit.sample(PURPOSE).in_memory("HAC")
    lags = math.floor(4 * (rows.count / 100) ** (2 / 9)) if maxlags is None else maxlags
    check_count("maxlags", lags, 0)
    scoring = Scores(fit, raw=False)
    scores, times = scoring.matrix().T, np.arange(rows.count)
    if time is not None:
        order, gaps = series_order(rows, time, None)
        scores, times = scores.take(order, axis=1), gaps.cumsum()
    if lags > times[-1]:
        raise RegkitError(
            f"maxlags is {lags}, but the series spans {times[-1] + 1} periods. Use fewer."
        )
    # Bartlett weights count the windows of lags + 1 periods that hold both rows, so the meat is
    # the mean square of the window sums, which change only where a row enters or leaves.
    changes = np.sort(np.concatenate([times, times + lags + 1]), kind="stable")
    lasts = np.diff(changes)
    changes, lasts = changes[:-1][lasts > 0], lasts[lasts > 0]
    entered = np.searchsorted(times, changes, "right")
    left = np.searchsorted(times, changes - lags - 1, "right")
    windows = np.empty((len(scores), len(changes)))
    running, roots = np.zeros(rows.count + 1), np.sqrt(lasts)
    for column, window in zip(scores, windows):
        np.cumsum(column, out=running[1:])
        np.multiply(running[entered] - running[left], roots, out=window)
    inner = gram(windows.T) / (lags + 1)
    if use_correction and fit.df_resid > 0:
        inner *= fit.nobs / fit.df_resid
    by = f", by {time}" if time else ""
    return scoring.covariance(f"HAC (Newey-West, {lags} lags{by})", inner, scoring.exact_rows)
