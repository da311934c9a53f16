"""Tail areas and quantiles. Infinite degrees of freedom give the normal and the chi-square."""

from typing import Any

import numpy as np
import scipy  # it loads scipy.special on first use, which a bare fit never needs

from regkit.arrays import TINY, Array
from regkit.errors import check_level

# Each term of a series is at most the first of these times the one before.
_NEAR_ZERO, _TERMS, _MANY = 2e-3, 5, 1000


def t_pvalue(statistic: Any, df: Any) -> Any:
    size = -np.abs(statistic)
    return 2 * (scipy.special.ndtr(size) if np.all(df == np.inf) else scipy.special.stdtr(df, size))


def t_size(pvalue: Any, df: Any) -> Any:
    """The inverse of `t_pvalue`."""
    half = np.maximum(pvalue, TINY) / 2
    return -(scipy.special.ndtri(half) if np.all(df == np.inf) else scipy.special.stdtrit(df, half))


def t_critical(alpha: float, df: Any) -> Any:
    check_level(alpha)
    return t_size(alpha, df)


def chi2_pvalue(statistic: Any, df: Any) -> Any:
    return scipy.special.chdtrc(df, statistic)


def f_pvalue(statistic: Any, df_num: Any, df_denom: Any) -> Any:
    if np.all(df_denom == np.inf):
        return chi2_pvalue(statistic * df_num, df_num)
    return scipy.special.fdtrc(df_num, df_denom, statistic)


def small_f_pvalues(statistics: Array, df_num: float, df_denom: float) -> Array:
    """`f_pvalue` for many statistics, of which most are near zero. For those, a few terms of the
    incomplete beta function's series are as exact, and several times quicker."""
    a, b = df_num / 2, df_denom / 2
    if len(statistics) < _MANY or not (a > 0 and 0 < b < np.inf):
        return f_pvalue(statistics, df_num, df_denom)
    x = a * statistics / (a * statistics + b)
    series = np.ones(len(x))
    for n in range(_TERMS, 0, -1):
        series *= x
        series *= (a + b + n - 1) / (a + n)
        series += 1
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        series *= np.exp(a * np.log(x) + b * np.log1p(-x) - scipy.special.betaln(a, b)) / a
    far, pvalues = (a + b) * x > _NEAR_ZERO, 1 - series
    pvalues[far] = f_pvalue(statistics[far], df_num, df_denom)
    return pvalues


def range_pvalue(statistic: Any, means: int, df: Any) -> Any:
    """The upper tail of the studentised range.

    scipy's version takes milliseconds a value and loses the small tail areas; fixed grids over
    the smooth integrands are both quicker and more precise.
    """
    statistic, df = np.broadcast_arrays(np.atleast_1d(statistic), df)
    result = np.full(statistic.shape, np.nan)
    z = np.arange(-8, 24, 0.125)
    below = scipy.special.ndtr(z)
    density = 0.125 * means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * below ** (means - 1)
    for i in np.flatnonzero(np.isfinite(statistic) & (df > 0)):
        ranges, weights = statistic[i : i + 1], np.ones(1)
        if df[i] < 1e9:  # average over the log of the estimated standard deviation
            width = (2 * df[i]) ** -0.5
            peak = -0.5 * np.log1p(statistic[i] ** 2 / 2 / df[i])
            step = min(width / 2, 0.1)
            logs = np.arange(max(peak - 30 / df[i] - 9 * width, -60), min(9 * width, 2.5), step)
            weights = np.exp(df[i] * (logs - np.expm1(2 * logs) / 2))
            ranges, weights = ranges * np.exp(logs), weights / weights.sum()
        share = np.minimum(scipy.special.ndtr(z - ranges[:, None]) / below, 1 - 1e-16)
        result[i] = weights @ (-np.expm1((means - 1) * np.log1p(-share)) @ density)
    return np.minimum(result, 1.0)


def range_critical(alpha: float, means: int, df: Any) -> Any:
    from scipy.optimize import brentq

    def solve(df: float) -> float:
        if not df > 0:
            return np.nan
        bonferroni = 1.5 * t_critical(alpha / means / (means - 1), df)
        return brentq(lambda q: range_pvalue(q, means, df)[0] - alpha, 0, bonferroni)

    return np.vectorize(solve)(df)
