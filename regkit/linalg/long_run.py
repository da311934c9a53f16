"""The long-run variance of scores in time order: the meat of a HAC covariance.

The default is a kernel estimate with a wide bandwidth, tested against t and F distributions that
allow for its noise (fixed-b; Lazarus, Lewis, Stock and Watson, 2018). Any such estimate is too
small: the kernel cuts correlation short, and residuals lack what the regressors fitted. Both
biases can be computed for autoregressive errors and the regressors at hand, and are taken out. That
working model sets only the correction; the kernel sees what it misses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.block import Dummies, gram, level_sums
from regkit.linalg.reference import Reference

# The kernel has about this many degrees of freedom, times rows ** (2 / 3).
_DF_RATE = 0.5
# More would shorten an interval by under 1%, and give up robustness for it.
_MOST_DF = 150
# Rows are summed in runs, which leaves several to each degree of freedom. Many columns get fewer,
# so that a cross-product for each run fits in the cells.
_MOST_RUNS, _FEWEST_RUNS, _CELLS = 512, 32, 32_000_000
COLUMNS = 1_000
# Where the scores show less than 1 / this of a variance, as for a dummy of a short event, scaling
# them up would scale up noise. The working model supplies the remainder.
_MOST_GAIN = 1.5
# A working correlation stays this many times 1 / rows from a unit root, which has no variance.
_FROM_UNIT_ROOT = 3.0
# The working model looks this far back, which covers a year of weeks. Rows times the square of a
# partial autocorrelation must exceed the evidence plus 2 log(lag), which noise seldom does.
_MOST_LAGS, _EVIDENCE = 60, 3.0
# Steps to undo the bias of the residuals' correlations; none if the fit takes this little of them.
_STEPS, _NEGLIGIBLE = 4, 0.002
# The working spectrum spans at most 1 / this, so that the coefficients' variance factors.
_RANGE = 1e-12
# Transforms wrap around, so a long series is padded with at least this many zeros.
_PADDING = 8_192
# The entries of a temporary array: 8 MB.
_WORKSPACE = 1_000_000
_HALVINGS = 60
# With this many periods to a column, their leverage is too small to correct.
_MANY_PERIODS = 200
# A period that holds nearly all of a direction has only rounding left to enlarge.
_LEAST_LEFT = 1e-6


@dataclass(frozen=True, eq=False)
class LongRunDf(Reference):
    """The reference distributions of tests under `long_run_variance`."""

    spectrum: Array  # the meat is like a sum of independent squares with these weights

    @property
    def common_df(self) -> float:
        """For the t distribution of any one combination."""
        return float(1 / (self.spectrum @ self.spectrum))

    def joint(self, directions: Array) -> tuple[float, float]:
        """The scale and df with which ``scale * Wald / m`` is F(m, df); NaN for too many columns.

        Wald is a chi-square over what the meat leaves of one direction after the others. Its mean
        and variance are matched, which gives Hotelling's distribution if the weights are equal.
        """
        weights, count = self.spectrum, directions.shape[1]
        if count <= 1:
            return 1.0, self.common_df
        if count > np.count_nonzero(weights):
            return np.nan, np.nan
        low, high = 0.0, 1 / (count - 1)
        for _ in range(_HALVINGS):  # to the ridge at which the others use up count - 1 squares
            ridge = (low + high) / 2
            used = weights / (weights + ridge)
            low, high = (ridge, high) if used.sum() > count - 1 else (low, ridge)
        return ridge * (count - 1), float((count - 1) * (used @ (1 - used)) / (used @ used))


def _autoregression(covariances: Array, count: int) -> Array:
    """The polynomial of the first partial autocorrelation and of any later ones that stand out."""
    most, polynomial = max(0.5, 1 - _FROM_UNIT_ROOT / count), np.ones(1)
    top, both = len(covariances) - 1, np.append(covariances[:0:-1], covariances)
    least = np.sqrt((_EVIDENCE + 2 * np.log(np.arange(top + 1).clip(1))) / count)
    least[1] = 0.0
    while (order := len(polynomial)) <= top:
        filtered = np.convolve(both, polynomial)
        left = filtered[top : top + order] @ polynomial
        partial = np.convolve(filtered, polynomial)[top : 2 * top + 1]
        lags = order + np.flatnonzero(np.abs(partial[order:]) >= left * least[order:])
        if left <= 0 or not len(lags):
            break
        polynomial = np.append(polynomial, np.zeros(lags[0] + 1 - order))
        polynomial -= np.clip(partial[lags[0]] / left, -most, most) * polynomial[::-1]
    return polynomial


class _WorkingModel(NamedTuple):
    spectrum: Array  # of errors of variance 1
    transform: Array  # of q's columns, in rows
    spread: Array  # the errors' correlation matrix times q
    variance: Array  # of the coefficients


def _working_model(q: Array, residuals: Array) -> _WorkingModel:
    """Autoregressive errors whose residuals would be as correlated as those seen."""
    from scipy import fft

    count = len(q)
    length = 2 * fft.next_fast_len((count + max(min(count, _PADDING), count // 8)) // 2 + 1, True)
    lags = np.arange(min(_MOST_LAGS, max(1, count // 4)) + 1)
    seen = np.array([residuals[lag:] @ residuals[: count - lag] for lag in lags])
    seen /= seen[0]
    transform, spread, corrected = fft.rfft(q.T, length), np.empty(q.shape, order="F"), seen
    for _ in range(_STEPS):
        gains = np.abs(fft.rfft(_autoregression(corrected, count), length)) ** 2
        spectrum = 1 / (gains + _RANGE * gains.max())
        correlations = fft.irfft(spectrum)[lags]
        spectrum, correlations = spectrum / correlations[0], correlations / correlations[0]
        for some in _column_batches(transform):
            spread[:, some] = fft.irfft(transform[some] * spectrum)[:, :count].T
        variance = q.T @ spread
        if np.trace(variance) < _NEGLIGIBLE * count:
            break
        # The residuals' covariance is the errors' less q w' + w q'.
        w = spread.T - variance @ q.T / 2
        crossed = sum(
            (transform[some].conj() * fft.rfft(w[some], length)).real.sum(axis=0)
            for some in _column_batches(transform)
        )
        expected = (count - lags) * correlations - 2 * fft.irfft(crossed)[lags]
        corrected = correlations + (seen * expected[0] - expected) / count
    return _WorkingModel(spectrum, transform, spread, variance)


def _column_batches(transform: Array) -> list[slice]:
    step = max(1, _WORKSPACE // transform.shape[1])
    return [slice(first, first + step) for first in range(0, len(transform), step)]


def _expected_meat(q: Array, edges: Array, kernel: Array, model: _WorkingModel) -> Array:
    """The mean of the kernel estimate under the working model, for errors of variance 1."""
    from scipy import fft

    runs, width, sizes = len(kernel), q.shape[1], np.diff(edges)
    grams, crossed = np.empty((2, runs, width, width))
    for size in np.unique(sizes):  # the longer runs come first
        own = np.flatnonzero(sizes == size)
        rows = slice(edges[own[0]], edges[own[-1] + 1])
        part, spread = (
            m[rows].T.reshape(width, -1, size).swapaxes(0, 1) for m in (q, model.spread)
        )
        grams[own], crossed[own] = part @ part.swapaxes(1, 2), spread @ part.swapaxes(1, 2)
    smoothed = (kernel @ grams.reshape(runs, -1)).reshape(-1, width)
    crossed -= model.variance @ grams / 2
    fitted = smoothed.T @ crossed.reshape(-1, width)
    # On average over the rows, a lag between two whole runs gets a mixture of their weights.
    correlations = fft.irfft(model.spectrum)[: len(model.spectrum)]
    apart = (edges[1:] + edges[:-1] - edges[1]) / 2
    weights = np.interp(np.arange(len(correlations)), apart, kernel[0])
    spectrum = fft.dct(correlations * weights, 1) / (len(correlations) - 1)
    spectrum[[0, -1]] /= 2
    parts, spectrum = np.ascontiguousarray(model.transform).view(float), spectrum.repeat(2)
    step = max(1, _WORKSPACE // width)
    bands = (slice(first, first + step) for first in range(0, len(spectrum), step))
    return sum(parts[:, b] * spectrum[b] @ parts[:, b].T for b in bands) - fitted - fitted.T


def _kernel(lags: Array, df: float) -> Array:
    """Matérn's, at lags as shares of the series. It is flat at zero like the quadratic spectral
    kernel, but gives every frequency some weight, so any number of restrictions can be tested."""
    distance = 2.5 * df * lags
    return (1 + distance) * np.exp(-distance)


def kernel_df(count: int) -> float:
    return float(min(_DF_RATE * count ** (2 / 3), _MOST_DF))


def _runs(count: int, width: int) -> tuple[Array, Array]:
    """The edges of the runs that rows are summed in, and the kernel between those."""
    runs = min(count, _MOST_RUNS, max(_FEWEST_RUNS, _CELLS // width**2))
    size, longer = divmod(count, runs)
    edges = np.arange(runs + 1) * size + np.minimum(np.arange(runs + 1), longer)
    middles = (edges[1:] + edges[:-1]) / (2 * count)
    return edges, _kernel(np.abs(middles - middles[:, None]), kernel_df(count))


def long_run_variance(q: Array, residuals: Array, absorbed: int = 0) -> tuple[Array, LongRunDf]:
    """The meat and its reference distributions, from the rows of one series in time order.

    Distance is counted in rows. A gap in time only makes neighbours less alike, which the kernel
    allows for, so the result depends on no calendar. `absorbed` is the rank of absorbed effects.
    """
    count, width = q.shape
    if width > COLUMNS:
        raise RegkitError(
            f"The default HAC covariance takes up to {COLUMNS:,} columns, and the model has "
            f"{width:,}. Give maxlags, or absorb the largest factor."
        )
    left = count - width - absorbed
    if left < 1 or not width or not residuals.any():
        return np.zeros((width, width)), LongRunDf(np.ones(1))
    edges, kernel = _runs(count, width)
    runs, df = len(kernel), kernel_df(count)
    sums = np.column_stack([np.add.reduceat(column * residuals, edges[:-1]) for column in q.T])

    model = _working_model(q, residuals)
    scale = residuals @ residuals / (count - np.trace(model.variance))
    # In these directions the true variance is the identity, and the estimate's mean is `shown`.
    shown, directions = linalg.eigh(_expected_meat(q, edges, kernel, model), model.variance)
    gain = 1 / np.maximum(shown, 1 / _MOST_GAIN)
    sums = sums @ directions * np.sqrt(gain)
    meat = sums.T @ kernel @ sums + np.diag(scale * (1 - gain * shown))
    back = model.variance @ directions
    meat = back @ meat @ back.T * ((count - width) / left)

    weights = _kernel(np.arange(runs + 1) / runs, df)
    spectrum = np.fft.hfft(weights)[1:runs]  # the scores sum to zero, so frequency 0 is missing
    # Each coefficient takes a degree of freedom from the residuals, at no frequency in particular.
    kept = min(len(spectrum), max(1, round(len(spectrum) * left / (count - 1))))
    spectrum = np.interp(np.linspace(0, runs - 2, kept), np.arange(runs - 1), spectrum).clip(0)
    return (meat + meat.T) / 2, LongRunDf(spectrum / spectrum.sum())


def sums_by(codes: Array, q: Array, residuals: Array) -> Array:
    return level_sums(Dummies(0, int(codes.max()) + 1, codes, residuals), q)


def _unshrunk(sums: Array, q: Array, codes: Array) -> Array:
    """Each period's scores, enlarged as in CR2 by what the fit took from them."""
    parts = np.split(q[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1])
    values, vectors = np.linalg.eigh(np.array([part.T @ part for part in parts]))
    turned = np.einsum("ti,tij->tj", sums, vectors) / np.sqrt(np.maximum(1 - values, _LEAST_LEFT))
    return np.einsum("tj,tij->ti", turned, vectors)


def pooled_variance(
    q: Array, residuals: Array, codes: Array, leverage: bool
) -> tuple[Array, LongRunDf]:
    """The same from scores alone, summed over the rows of each period; `codes` are in time order.

    The sums are turned into series that are uncorrelated both at once and in the long run, which
    no coding of the columns affects, and each gets the long-run variance of a mean.
    """
    sums = sums_by(codes, q, residuals)
    count, width = sums.shape
    if leverage and count <= _MANY_PERIODS * width and count * width**2 <= _CELLS:
        sums = _unshrunk(sums, q, codes)
    series, sizes, back = np.linalg.svd(sums - sums.mean(axis=0), full_matrices=False)
    kept = sizes > _RANGE * sizes.max(initial=0)
    if not kept.any():
        return np.zeros((width, width)), LongRunDf(np.ones(1))
    edges, kernel = _runs(count, 1)
    runs = np.add.reduceat(series[:, kept], edges[:-1])
    turn = np.linalg.eigh(runs.T @ kernel @ runs)[1]
    constant = np.full((count, 1), count**-0.5)
    found = [long_run_variance(constant, one) for one in (series[:, kept] @ turn).T]
    root = np.sqrt([count * meat[0] for meat, _ in found]) * (turn.T * sizes[kept] @ back[kept])
    return root.T @ root, found[0][1]


def bartlett_sum(
    scores: Array, lags: int, times: Array | None = None, panels: Array | None = None
) -> Array:
    """Newey and West's meat, at a cost that does not grow with the number of lags.

    Rows are sorted by panel, then by their integer time. Rows of different panels are taken as
    independent, and rows at one time count together in full, as Driscoll and Kraay's do.
    """
    count = len(scores)
    gaps = np.ones(count - 1, dtype=np.int64) if times is None else np.diff(times).astype(np.int64)
    if panels is not None:
        gaps[panels[1:] != panels[:-1]] = lags + 1
    times = np.append(0, np.minimum(gaps, lags + 1).cumsum())
    # Bartlett weights count the windows of lags + 1 periods that hold both rows, so the meat is
    # the mean square of the window sums, which change only where a row enters or leaves.
    changes = np.sort(np.concatenate([times, times + lags + 1]), kind="stable")
    lasts = np.diff(changes)
    changes, lasts = changes[:-1][lasts > 0], lasts[lasts > 0]
    entered = np.searchsorted(times, changes, "right")
    left = np.searchsorted(times, changes - lags - 1, "right")
    windows = np.empty((scores.shape[1], len(changes)))
    running, roots = np.zeros(count + 1), np.sqrt(lasts)
    for column, window in zip(scores.T, windows):
        np.cumsum(column, out=running[1:])
        np.multiply(running[entered] - running[left], roots, out=window)
    return gram(windows.T) / (lags + 1)
