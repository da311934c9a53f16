"""The Newey-West covariance, at a cost that does not grow with the number of lags."""

import math

import numpy as np

from regkit.errors import RegkitError, check_count
from regkit.fit import Covariance, Fit
from regkit.inference.scores import PURPOSE, Scores
from regkit.linalg.block import gram
from regkit.sample.rows import Rows
from regkit.sample.time import time_column, timeline


def newey_west(
    fit: Fit,
    maxlags: int | None = None,
    time: str | None = None,
    group: str | None = None,
    use_correction: bool = False,
) -> Covariance:
    rows: Rows = fit.sample(PURPOSE).in_memory("HAC")
    lags = math.floor(4 * (rows.count / 100) ** (2 / 9)) if maxlags is None else maxlags
    check_count("maxlags", lags, 0)
    scoring = Scores(fit, raw=False)
    scores, times, where = scoring.matrix().T, np.arange(rows.count), ""
    if group is not None or time_column(rows, time) is not None:
        order, gaps, where = timeline(rows, time, group)
        scores, times = scores.take(order, axis=1), gaps.cumsum()
    elif fit.absorbed:
        raise RegkitError(
            "With absorbed effects, HAC must be told which rows follow which, or it would run "
            "from one unit into the next. Give group= for a panel's units and time= for its "
            "periods, or cluster the errors."
        )
    starts = np.flatnonzero(np.diff(times, prepend=0) == 0)
    longest = (times[np.append(starts[1:], 0) - 1] - times[starts]).max()
    if maxlags is None:
        lags = min(lags, int(longest))
    elif lags > longest:
        raise RegkitError(
            f"maxlags is {lags}, but the series spans {longest + 1} periods. Use fewer."
        )
    times = (
        times + (lags + 1) * (np.diff(times, prepend=0) == 0).cumsum()
    )  # no window holds two series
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
    return scoring.covariance(f"HAC (Newey-West, {lags} lags{where})", inner, scoring.exact_rows)
