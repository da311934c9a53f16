"""Covariances that allow for correlation over time: within series, and Driscoll and Kraay's.

Given lags, they are the textbook Bartlett sums. The defaults have a wide bandwidth and their own
reference distribution, which is what holds the level.
"""

import math
from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError, check_count
from regkit.fit import Covariance, Fit
from regkit.inference.clusters import clustered
from regkit.inference.cr2 import bell_mccaffrey
from regkit.inference.lone_clusters import with_lone_clusters
from regkit.inference.projection import is_projection, score_factors
from regkit.inference.scores import PURPOSE, Scores
from regkit.linalg.long_run import (
    bartlett_sum,
    kernel_df,
    long_run_variance,
    pooled_variance,
    sums_by,
)
from regkit.linalg.reference import FixedDf
from regkit.sample.rows import Rows
from regkit.sample.time import periods, time_column, timeline

# So many series measure a variance well by themselves, whatever the correlation within each.
_ENOUGH_SERIES = 8
# With more series than this, CR2 would add work and change little.
_MOST_FOR_CR2 = 100


def newey_west(
    fit: Fit,
    maxlags: int | None = None,
    time: str | None = None,
    group: str | None = None,
    use_correction: bool = False,
) -> Covariance:
    rows = fit.sample(PURPOSE).in_memory("HAC")
    order, gaps, where = timeline(rows, time, group)
    if not where:
        if fit.absorbed:
            raise RegkitError(
                "With absorbed effects, HAC must be told which rows follow which, or it would run "
                "from one unit into the next. Give group= for a panel's units and time= for its "
                "periods, or cluster the errors."
            )
        gaps = np.minimum(gaps, 1)
    if rows.frequencies is not None:
        if where:
            raise RegkitError(
                "HAC needs each observation's own time, which frequencies do not give. Cluster "
                "the errors, or use cov_type='DK', which lets times repeat."
            )
        rows.check_cells(math.ceil(fit.root.rank * fit.nobs / rows.count))
        order = order.repeat(rows.frequencies.astype(np.intp))
        gaps = np.minimum(np.arange(len(order)), 1)
    series, times = np.cumsum(gaps == 0) - 1, gaps.cumsum()
    if maxlags is None and series[-1]:
        return _of_panel(fit, order, series, times, time, where)
    scoring, q, residuals = _factors(fit)
    q, residuals = (rows.per_observation(part)[order] for part in (q, residuals))
    if maxlags is not None:
        starts = np.flatnonzero(gaps == 0)
        _check_lags(maxlags, (times[np.append(starts[1:], 0) - 1] - times[starts]).max())
        meat = bartlett_sum(q * residuals[:, None], maxlags, times, series)
        description = f"HAC (Newey-West, {maxlags} lags{where})"
        return scoring.covariance(
            description, meat * _factor(fit, use_correction), scoring.exact_rows
        )
    if scoring.sampling.has_leverage:
        meat, reference = long_run_variance(q, residuals, round(fit.df) - q.shape[1])
    else:
        meat, reference = pooled_variance(q, residuals, np.arange(len(q)), leverage=False)
    description = f"HAC (fixed-b kernel{where})"
    return scoring.covariance(description, meat, scoring.exact_rows, reference=reference)


def _of_panel(
    fit: Fit, order: Array, series: Array, times: Array, time: str | None, where: str
) -> Covariance:
    """The default for several series: all lags within each or, for a few long ones, a kernel over
    their sums at each time."""
    rows, count, back = fit.rows, int(series[-1]) + 1, np.argsort(order)
    if (column := time_column(rows, time)) is not None:
        times = periods(rows, column)[0]
    else:
        times = (times - times[np.searchsorted(series, series)])[back]
    if count < _ENOUGH_SERIES and count - 1 < kernel_df(len(np.unique(times))):
        return _pooled(fit, times, f"HAC (fixed-b kernel on sums over the series{where})")
    rows, name = rows.attach(series[back], "series")
    fit = replace(fit, source=rows)
    if is_projection(fit) and count <= _MOST_FOR_CR2:
        return replace(bell_mccaffrey(fit, name), description=f"HAC (all lags{where}; CR2)")
    covariance = clustered(fit, [name])
    reference = covariance.reference or FixedDf(float((covariance.clusters or count) - 1))
    return replace(covariance, description=f"HAC (all lags{where})", reference=reference)


def driscoll_kraay(
    fit: Fit, maxlags: int | None = None, time: str | None = None, use_correction: bool = False
) -> Covariance:
    rows: Rows = fit.sample(PURPOSE).in_memory("Driscoll-Kraay")
    if (column := time_column(rows, time)) is None:
        raise RegkitError("cov_type 'DK' needs each row's period: cov_kwds={'time': 'year'}.")
    times = periods(rows, column)[0]
    if len(distinct := np.unique(times)) < 2:
        raise RegkitError(
            f"{column.name!r} has one period, and Driscoll-Kraay errors need many. Cluster the "
            "errors, or use cov_type='HC3'."
        )
    by = f"by {column.name} ({len(distinct):,})"
    if maxlags is None:
        return _pooled(fit, times, f"Driscoll-Kraay (fixed-b kernel), {by}")
    _check_lags(maxlags, distinct[-1] - distinct[0])
    scoring, q, residuals = _factors(fit)
    codes = distinct.searchsorted(times)
    meat = bartlett_sum(sums_by(codes, q, residuals), maxlags, distinct)
    covariance = scoring.covariance(
        f"Driscoll-Kraay ({maxlags} lags), {by}",
        meat * _factor(fit, use_correction),
        scoring.exact_rows,
        reference=FixedDf(len(distinct) - 1.0),
    )
    return _with_lone_periods(fit, covariance, codes)


def _pooled(fit: Fit, times: Array, description: str) -> Covariance:
    scoring, q, residuals = _factors(fit)
    codes = np.unique(times, return_inverse=True)[1]
    meat, reference = pooled_variance(q, residuals, codes, is_projection(fit))
    covariance = scoring.covariance(description, meat, scoring.exact_rows, reference=reference)
    return _with_lone_periods(fit, covariance, codes)


def _with_lone_periods(fit: Fit, covariance: Covariance, codes: Array) -> Covariance:
    """Periods are summed as clusters are, so what one period alone identifies has no variance."""
    rows, name = fit.rows.attach(codes, "periods")
    return with_lone_clusters(replace(fit, source=rows), covariance, {name: None})


def _factors(fit: Fit) -> tuple[Scores, Array, Array]:
    scoring, (q, residuals) = Scores(fit, raw=False), score_factors(fit)
    scoring.note_exact(q, residuals)
    return scoring, q, residuals


def _factor(fit: Fit, use_correction: bool) -> float:
    return fit.nobs / fit.df_resid if use_correction and fit.df_resid > 0 else 1.0


def _check_lags(lags: int, longest: int) -> None:
    check_count("maxlags", lags, 0)
    if lags > longest:
        raise RegkitError(
            f"maxlags is {lags}, but the series spans {longest + 1} periods. Use fewer."
        )
