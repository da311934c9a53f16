"""Exact order statistics of values that are worked out for each row, wherever the rows live."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

_BINS = 2**16
_INFINITE = int(np.array(np.inf).view(np.int64))


def quantiles(values: Array, counts: Array | None, shares: Array) -> Array:
    """As ``np.quantile`` of the values, each repeated by its count."""
    places = shares * ((len(values) if counts is None else counts.sum()) - 1)
    ranks = np.array([np.floor(places), np.ceil(places)], dtype=np.intp)
    if counts is None:
        low, high = np.array([_pair(values, *pair) for pair in ranks.T]).T
    else:
        order = values.argsort()
        low, high = values[order[counts[order].cumsum().searchsorted(ranks, "right")]]
    return low + (high - low) * (places % 1)


def _pair(values: Array, low: int, high: int) -> tuple[float, float]:
    parted = np.partition(values, low)  # for one rank it is several times quicker than for two
    return parted[low], parted[high:].min()


def median(values: Array, counts: Array | None) -> float:
    return float(quantiles(values, counts, np.array([0.5]))[0])


@dataclass(frozen=True)
class _Histogram:
    """The count, least and greatest in each bin, with a bin for each side of the window. Floats
    that are not negative sort as their bits do, so bins of those suit any units."""

    counts: Array
    least: Array
    greatest: Array

    @classmethod
    def of(cls, function: Callable[[Rows], Array], low: int, high: int, rows: Rows) -> "_Histogram":
        keys = function(rows).view(np.int64)
        bins = np.clip((keys - low) // ((high - low) // _BINS + 1), -1, _BINS) + 1
        least, greatest = np.full(_BINS + 2, _INFINITE), np.zeros(_BINS + 2, np.int64)
        np.minimum.at(least, bins, keys)
        np.maximum.at(greatest, bins, keys)
        return cls(np.bincount(bins, rows.frequencies, _BINS + 2), least, greatest)

    def __add__(self, other: "_Histogram") -> "_Histogram":
        return _Histogram(
            self.counts + other.counts,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )


def _searched_median(sample: Sample, sizes: Callable[[Rows], Array], window: Array) -> float:
    low, high = window.view(np.int64).tolist()
    ranks = [(sample.nobs - 1) // 2, sample.nobs // 2]
    while True:
        found = sample.reduce(partial(_Histogram.of, sizes, low, high))
        first, second = found.counts.cumsum().searchsorted(ranks, "right")
        low, high = int(found.least[second]), int(found.greatest[first])
        if first != second or low == high:
            return float(np.array([low, high]).view(float).mean())


def _apply(
    function: Callable[[Array], Array], columns: Callable[[Rows], Array], rows: Rows
) -> Array:
    return function(columns(rows))


class Derived:
    """Columns worked out from the rows: once if those are in memory, and otherwise on each use."""

    def __init__(self, sample: Sample, columns: Callable[[Rows], Array]) -> None:
        self._sample, self._columns = sample, columns
        self.held = (columns(sample), sample.frequencies) if isinstance(sample, Rows) else None

    @classmethod
    def of(cls, values: Array) -> "Derived":
        """Columns that are at hand."""
        found = object.__new__(cls)
        found.held = values, None
        return found

    def sum(self, function: Callable[[Array, Array | None], Array]) -> Array:
        """Add up a function of the columns and the frequencies."""
        if self.held:
            return function(*self.held)
        columns = self._columns
        return self._sample.reduce(lambda rows: function(columns(rows), rows.frequencies))

    def median(self, sizes: Callable[[Array], Array], near: float, within: float) -> float:
        """The median of a function that is never negative. It takes one pass if it is `within`
        a narrow share of `near`, and seldom more than two."""
        if self.held:
            return median(sizes(self.held[0]), self.held[1])
        window = near * np.array([1 / (1 + within), 1 + within])
        return _searched_median(self._sample, partial(_apply, sizes, self._columns), window)
