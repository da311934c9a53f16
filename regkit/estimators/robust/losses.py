"""Losses of a residual in units of the scale. Each is u² / 2 near zero."""

from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.records import Record

# A row that balances an outlier lands on the bend itself, where rounding must not choose its side.
_EDGE = 1e-10


@dataclass(frozen=True)
class Huber(Record):
    k: float = 1.345  # 95% efficient for normal errors

    def value(self, u: Array) -> Array:
        inner = u.clip(-self.k, self.k)
        return inner * (u - inner / 2)

    def slope(self, u: Array) -> Array:
        return u.clip(-self.k, self.k)

    def curvature(self, u: Array) -> Array:
        return (np.abs(u) <= self.k * (1 - _EDGE)).astype(float)

    def weight(self, u: Array) -> Array:
        return self.k / np.maximum(np.abs(u), self.k)


@dataclass(frozen=True)
class Bisquare(Record):
    k: float = 4.685  # 95% efficient for normal errors

    def _left(self, u: Array) -> Array:
        inner = u.clip(-self.k, self.k) / self.k
        return 1 - inner * inner

    @property
    def most(self) -> float:
        return self.k**2 / 6

    def value(self, u: Array) -> Array:
        left = self._left(u)
        return (1 - left * left * left) * self.most

    def slope(self, u: Array) -> Array:
        return u * self.weight(u)

    def curvature(self, u: Array) -> Array:
        left = self._left(u)
        return left * (5 * left - 4)

    def weight(self, u: Array) -> Array:
        return self._left(u) ** 2


Loss = Huber | Bisquare
# With this loss at half its maximum on average, half the rows can be bad, and normal errors have
# their standard deviation as the scale.
BREAKDOWN = Bisquare(1.548)
# The median size of a normal error, to the digits that MASS uses.
NORMAL_MEDIAN = 0.6745
