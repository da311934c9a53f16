"""What transforms learn from the rows, kept so that new rows are treated the same way.

A transform asks for each fact where it needs it. With all rows at hand the fact is worked out
on the spot. On one partition of many, `Unlearned` carries that partition's share to the driver,
which merges the shares and runs the transform again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import Level
from regkit.errors import RegkitError

LEARN, SHARE, APPLY, PREDICT = "learn", "share", "apply", "predict"


@dataclass
class Unlearned(Exception):
    key: str
    share: Any
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]


def _merge_spread(a: Array, b: Array) -> Array:
    count, gap = a[0] + b[0], b[1] - a[1]
    return np.array([count, a[1] + gap * b[0] / count, a[2] + b[2] + gap**2 * a[0] * b[0] / count])


def _merge_range(a: Array, b: Array) -> Array:
    return np.array([min(a[0], b[0]), max(a[1], b[1])])


def _quantiles(x: Array, shares: Array, counts: Array | None) -> Array:
    if counts is None:
        return np.quantile(x, shares)
    order = np.argsort(x)
    ends = counts[order].cumsum()
    places = shares * (ends[-1] - 1)
    low, high = x[order[ends.searchsorted([np.floor(places), np.ceil(places)], "right")]]
    return low + (high - low) * (places % 1)


class Facts:
    """The facts of one call in a formula, which asks for them in a fixed order."""

    def __init__(
        self, known: dict[str, Any], site: int, mode: str, counts: Array | None = None
    ) -> None:
        self.counts = counts  # how many observations each row stands for
        self.known, self.site, self.mode, self._asked = known, site, mode, 0

    def _next_key(self) -> str:
        self._asked += 1
        return f"{self.site}.{self._asked}"

    def _fact(
        self, share: Callable[[], Array], merge: Callable[[Array, Array], Array]
    ) -> list[float]:
        key = self._next_key()
        if self.mode == SHARE and key not in self.known:
            raise Unlearned(key, share(), merge, np.ndarray.tolist)
        if self.mode == LEARN:
            self.known[key] = share().tolist()
        return self.known[key]

    def spread(self, x: Array) -> list[float]:
        """The count, the mean and the sum of squared deviations."""

        def share() -> Array:
            # Exact for a constant, and free of any offset.
            mean = x[0] + np.average(x - x[0], weights=self.counts)
            count = len(x) if self.counts is None else self.counts.sum()
            return np.array([count, mean, self._sum(np.square(x - mean))])

        return self._fact(share, _merge_spread)

    def range(self, x: Array) -> list[float]:
        return self._fact(lambda: np.array([x.min(), x.max()]), _merge_range)

    def _sum(self, values: Array) -> float:
        return (values if self.counts is None else values * self.counts).sum()

    def totals(self, terms: Callable[[], Sequence[Array]]) -> list[float]:
        return self._fact(lambda: np.array(list(map(self._sum, terms()))), np.add)

    def distinct(self, key: str, values: list[Level]) -> None:
        """Note which values occur."""
        if self.mode == SHARE and key not in self.known:
            raise Unlearned(key, set(values), set.union, partial(sorted, key=str))
        if self.mode == LEARN:
            self.known[key] = sorted(values, key=str)

    def quantiles(self, x: Array, shares: Array) -> list[float]:
        key = self._next_key()
        if self.mode == LEARN or not len(shares):
            self.known[key] = _quantiles(x, shares, self.counts).tolist() if len(shares) else []
        elif self.mode == SHARE and not isinstance(self.known.get(key), list):
            search = self.known.get(key) or _QuantileSearch(shares)
            raise Unlearned(key, search.histograms(x, self.counts), np.add, search.narrowed)
        return self.known[key]

    def whole(self, what: str, learn: Callable[[], Any]) -> Any:
        """A fact that cannot be merged from shares."""
        key = self._next_key()
        if self.mode == SHARE:
            raise RegkitError(
                f"{what} needs all rows at once, which a Dask frame does not give. Use center, "
                "scale, poly, bs, ns or winsorize, or compute the column beforehand."
            )
        if self.mode == LEARN and self.counts is not None:
            raise RegkitError(
                f"{what} would ignore the frequencies. Use center, scale, poly, bs, ns or "
                "winsorize, or compute the column beforehand."
            )
        if self.mode == LEARN:
            self.known[key] = learn()
        return self.known[key]


_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class _QuantileSearch:
    """Exact order statistics from histograms, 16 bits of each value per pass."""

    shares: Array
    bits: int = 0
    prefixes: tuple[int, ...] = (0,)
    ranks: tuple[int, ...] = ()
    fractions: Array | float = 0.0

    def histograms(self, x: Array, counts: Array | None = None) -> Array:
        raw = np.ascontiguousarray(x).view(np.uint64)
        keys = np.where(raw >= _SIGN, ~raw, raw | _SIGN) >> np.uint64(48 - self.bits)
        heads, tails = keys >> np.uint64(16), (keys & np.uint64(0xFFFF)).astype(np.intp)
        parts = (heads == np.uint64(prefix) for prefix in self._distinct)
        found = [np.bincount(tails[p], None if counts is None else counts[p], 2**16) for p in parts]
        return np.array(found, dtype=np.int64)

    @property
    def _distinct(self) -> list[int]:
        return sorted(set(self.prefixes))

    def narrowed(self, histograms: Array) -> "_QuantileSearch | list[float]":
        if not self.ranks:
            places = self.shares * (histograms.sum() - 1)
            ranks = tuple(np.concatenate([np.floor(places), np.ceil(places)]).astype(int))
            start = replace(self, prefixes=(0,) * len(ranks), ranks=ranks, fractions=places % 1)
            return start.narrowed(histograms)
        prefixes, left = [], []
        for prefix, rank in zip(self.prefixes, self.ranks):
            below = np.concatenate([[0], histograms[self._distinct.index(prefix)].cumsum()])
            bucket = int(np.searchsorted(below, rank, side="right")) - 1
            prefixes.append(prefix << 16 | bucket)
            left.append(rank - below[bucket])
        if self.bits < 48:
            return replace(self, bits=self.bits + 16, prefixes=tuple(prefixes), ranks=tuple(left))
        keys = np.array(prefixes, dtype=np.uint64)
        low, high = np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(float).reshape(2, -1)
        return (low + (high - low) * self.fractions).tolist()
