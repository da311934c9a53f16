"""Tests and intervals for an estimate that was reported only because it fell in a given set.

The set is rows of lower and upper ends, as differences from the estimate. For a known error
variance the estimate is a truncated normal. Its tail areas are averaged over the variances that
the standard error leaves plausible, which gives Student's t where nothing is truncated. A truncated
t itself would flatten far from its centre, and so fail to reject the most distant values.

A narrow set says almost nothing, however large the estimate. So each tail is also capped by a
multiple of Scheffé's bound, which holds for every combination of the candidates at once. That needs
`rank`, the number of independent columns among them.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy

from regkit.arrays import Array
from regkit.errors import check_level

# A search's threshold rises with the residuals, so passing it suggests that they were small by
# chance. Its thresholds are within this many standard errors; a longer gap has other causes.
_THRESHOLD = 2.5
# The cap adds this share of alpha to the chance of a false rejection, which is next to nothing even
# beside the chance that BIC lets in a term of noise.
_SCHEFFE_SHARE = 1e-5
# The density is flat across a set this narrow, relative to its distance; any narrower would round.
_NARROWEST = 1e-9
# The log of the smallest tail area that a float can hold.
_UNDERFLOW = 750

LogMass = Callable[[Array, Array], Array]


def _log_difference(larger: Array, smaller: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)


def _normal_mass(low: Array, high: Array) -> Array:
    """The log of the probability between two ends, from the nearer tail."""
    inner, outer = (
        scipy.special.log_ndtr(np.minimum(a, -b)) for a, b in ((high, low), (low, high))
    )
    return _log_difference(inner, outer)


def _chi_mass(count: int, low: Array, high: Array) -> Array:
    halves = np.minimum(np.array([low, high]), 1e100) ** 2 / 2
    powers = np.arange(count % 2 / 2, count / 2)[:, None, None, None]
    series = scipy.special.xlogy(powers, halves) - halves - scipy.special.gammaln(powers + 1)
    above = np.logaddexp.reduce(series, initial=-np.inf)
    if count % 2:
        above = np.logaddexp(above, math.log(2) + scipy.special.log_ndtr(-np.sqrt(2 * halves)))
    with np.errstate(divide="ignore"):
        below = np.log(scipy.special.gammainc(count / 2, halves))
    return np.where(halves[1] < count / 2, _log_difference(*below[::-1]), _log_difference(*above))


def _precisions(statistic: float, df: float) -> tuple[Array, Array]:
    """A grid of the estimated over the true standard deviation, and the logs of its weights."""
    if df == math.inf:
        return np.ones(1), np.zeros(1)
    width = (2 * df) ** -0.5
    peak = min(math.log1p(statistic**2 / df) / 2, _UNDERFLOW / df + width * (2 * _UNDERFLOW) ** 0.5)
    logs = np.arange(-peak - 30 / df - 9 * width, min(9 * width, 2.5), min(width / 2, 0.1))
    return np.exp(logs), df * (logs - np.expm1(2 * logs) / 2)


def _tails(
    statistic: float, df: float, spans: Array, rank: int, mass: LogMass, gap: float
) -> tuple[float, float]:
    """The probabilities below and above a statistic of at least 0, in spans `gap` from the null."""
    precisions, weights = _precisions(statistic, df)
    weights = weights + scipy.special.log_ndtr(-min(gap, _THRESHOLD) * precisions)
    weights = np.exp(weights - np.logaddexp.reduce(weights))
    sides = np.array([np.minimum(spans, statistic), np.maximum(spans, statistic)])
    ends = sides.reshape(-1, 2).T[..., None] * precisions
    masses = np.logaddexp.reduce(mass(*ends).reshape(2, len(spans), -1), axis=1)
    below, above = np.exp(masses - np.logaddexp(*masses))
    cap = scipy.special.chdtrc(rank, (statistic * precisions) ** 2) / _SCHEFFE_SHARE
    return float(np.maximum(below, 1 - cap) @ weights), float(np.minimum(above, cap) @ weights)


def _around(statistic: float, offsets: Array) -> Array:
    return statistic + offsets * max(_NARROWEST * (1 + statistic) / np.ptp(offsets), 1.0)


def _normal_tails(statistic: float, df: float, offsets: Array, rank: int) -> tuple[float, float]:
    if statistic < 0:
        return _normal_tails(-statistic, df, -offsets[:, ::-1], rank)[::-1]
    spans = _around(statistic, offsets)
    gap = np.maximum(spans[:, 0], -spans[:, 1]).min()
    return _tails(statistic, df, spans, rank, _normal_mass, max(gap, 0.0))


def _defined(estimate: float, error: float, df: float, truncation: Array) -> bool:
    inside = ((truncation[:, 0] <= 0) & (truncation[:, 1] >= 0)).any()
    return bool(inside and math.isfinite(estimate) and 0 < error < math.inf and df > 0)


def truncated_pvalue(
    estimate: float, error: float, df: float, truncation: Array, rank: int, null: float = 0.0
) -> float:
    """The two-sided p-value of a null value: twice the smaller tail."""
    if not _defined(estimate, error, df, truncation):
        return math.nan
    tails = _normal_tails((estimate - null) / error, df, truncation / error, rank)
    return min(2 * min(tails), 1.0)


def truncated_interval(
    estimate: float, error: float, df: float, truncation: Array, rank: int, alpha: float = 0.05
) -> tuple[float, float]:
    """The null values whose p-value is at least `alpha`. They need not include the estimate."""
    from scipy.optimize import brentq

    check_level(alpha)
    if not _defined(estimate, error, df, truncation):
        return math.nan, math.nan

    def distance(offsets: Array) -> float:
        """The statistic that leaves half of alpha above it."""

        def excess(statistic: float) -> float:
            return _normal_tails(statistic, df, offsets, rank)[1] - alpha / 2

        sign = math.copysign(1, excess(0.0))
        near, far = 0.0, 2.5 * sign
        while excess(far) * sign > 0:
            near, far = far, 3 * far
        return float(brentq(excess, near, far, xtol=1e-11))

    offsets = truncation / error
    return estimate - error * distance(offsets), estimate + error * distance(-offsets[:, ::-1])


def truncated_f_pvalue(
    length: float, error: float, count: int, df: float, truncation: Array, rank: int
) -> float:
    """The p-value that `count` uncorrelated estimates, each with this error, all have mean zero.

    `length` is the root of their sum of squares, and `truncation` is along their own direction.
    """
    if not _defined(length, error, df, truncation):
        return math.nan
    spans = np.maximum(_around(length / error, truncation[truncation[:, 1] > -length] / error), 0)
    gap = max(spans[0, 0] - math.sqrt(count - 1), 0.0)
    return _tails(length / error, df, spans, rank, lambda *ends: _chi_mass(count, *ends), gap)[1]
