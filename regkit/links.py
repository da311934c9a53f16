"""Links: from a linear index to the mean of the response, and back."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from regkit.arrays import Array
from regkit.records import Record

# Past this index, exp(-exp(index)) is zero and its factors must not overflow.
_SATURATED = 600.0
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Tails(NamedTuple):
    """A probability p and its complement q, in forms that stay accurate where either vanishes."""

    log_p: Array
    log_q: Array
    slope_over_p: Array
    slope_over_q: Array


@dataclass(frozen=True)
class Link(Record):
    """The identity, and the base of the other links.

    A link of several indexes gives a mean for each of its `outcomes`, and then `slope` and `bend`
    give a matrix for each row, of outcomes by indexes.

    Examples
    --------
    >>> rk.Link().mean(np.array([2.0]))
    array([2.])
    """

    name: ClassVar[str] = "identity"

    @property
    def is_linear(self) -> bool:
        return type(self) is Link

    @property
    def outcomes(self) -> tuple[str, ...]:
        return ()

    def index(self, mean: Array) -> Array:
        return mean

    def mean(self, index: Array) -> Array:
        return index

    def interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The means between two indexes."""
        return self.mean(low), self.mean(high)

    def slope(self, index: Array) -> Array:
        """The mean's derivative."""
        return np.ones_like(index)

    def bend(self, index: Array, move: Array) -> Array:
        """The slope's derivative along a `move` of the index."""
        return np.zeros_like(index)

    def rest(self, index: Array) -> Array:
        """One less the mean, which keeps its digits where the mean is near one."""
        return 1 - self.mean(index)

    def turn(self, index: Array) -> Array:
        """The slope's derivative over the slope."""
        return self.bend(index, np.ones_like(index)) / self.slope(index)

    def tails(self, index: Array) -> Tails:
        p, q, slope = self.mean(index), self.rest(index), self.slope(index)
        return Tails(np.log(p), np.log(q), slope / p, slope / q)


class _Curve(Link):
    """A link that gives its `turn`, from which the bend follows."""

    def bend(self, index: Array, move: Array) -> Array:
        return self.slope(index) * self.turn(index) * move


class _Symmetric(_Curve):
    def rest(self, index: Array) -> Array:
        return self.mean(-index)


class LogitLink(_Symmetric):
    name = "logit"

    def index(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def mean(self, index: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-index))

    def slope(self, index: Array) -> Array:
        odds = np.exp(-np.abs(index))
        return odds / np.square(1 + odds)

    def turn(self, index: Array) -> Array:
        return -np.tanh(index / 2)

    def tails(self, index: Array) -> Tails:
        common = np.log1p(np.exp(-np.abs(index)))
        log_p, log_q = np.minimum(index, 0) - common, -np.maximum(index, 0) - common
        return Tails(log_p, log_q, np.exp(log_q), np.exp(log_p))


class ProbitLink(_Symmetric):
    name = "probit"

    def index(self, mean: Array) -> Array:
        return scipy.special.ndtri(mean)

    def mean(self, index: Array) -> Array:
        return scipy.special.ndtr(index)

    def slope(self, index: Array) -> Array:
        return np.exp(-np.square(index) / 2 - _LOG_ROOT_TAU)

    def turn(self, index: Array) -> Array:
        return -index

    def tails(self, index: Array) -> Tails:
        small = scipy.special.log_ndtr(-np.abs(index))
        large, log_slope = np.log1p(-np.exp(small)), -np.square(index) / 2 - _LOG_ROOT_TAU
        log_p, log_q = np.where(index < 0, small, large), np.where(index < 0, large, small)
        return Tails(log_p, log_q, np.exp(log_slope - log_p), np.exp(log_slope - log_q))


class CauchitLink(_Symmetric):
    name = "cauchit"

    def index(self, mean: Array) -> Array:
        ends = np.copysign(np.inf, mean - 0.5)
        return np.where(mean * (1 - mean) == 0, ends, np.tan(np.pi * (mean - 0.5)))

    def mean(self, index: Array) -> Array:
        return np.arctan2(1, -index) / np.pi

    def slope(self, index: Array) -> Array:
        return 1 / (np.pi * (1 + np.square(index)))

    def turn(self, index: Array) -> Array:
        return -2 * index / (1 + np.square(index))


def _hazard(index: Array) -> Array:
    return np.exp(np.minimum(index, _SATURATED))


class CLogLogLink(_Curve):
    name = "cloglog"

    def index(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, index: Array) -> Array:
        return -np.expm1(-_hazard(index))

    def rest(self, index: Array) -> Array:
        return np.exp(-_hazard(index))

    def slope(self, index: Array) -> Array:
        return _hazard(index) * self.rest(index)

    def turn(self, index: Array) -> Array:
        return 1 - _hazard(index)

    def tails(self, index: Array) -> Tails:
        hazard = _hazard(np.maximum(index, -_SATURATED))
        p = -np.expm1(-hazard)
        log_p = np.log(p) + np.minimum(index + _SATURATED, 0)
        return Tails(log_p, -hazard, hazard * np.exp(-hazard) / p, hazard)


class LogLogLink(_Curve):
    """The mirror image of the complementary log-log."""

    name = "loglog"

    def index(self, mean: Array) -> Array:
        return -np.log(-np.log(mean))

    def mean(self, index: Array) -> Array:
        return CLogLogLink().rest(-index)

    def rest(self, index: Array) -> Array:
        return CLogLogLink().mean(-index)

    def slope(self, index: Array) -> Array:
        return CLogLogLink().slope(-index)

    def turn(self, index: Array) -> Array:
        return _hazard(-index) - 1

    def tails(self, index: Array) -> Tails:
        log_q, log_p, slope_over_q, slope_over_p = CLogLogLink().tails(-index)
        return Tails(log_p, log_q, slope_over_p, slope_over_q)


class LogLink(_Curve):
    name = "log"

    def index(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, index: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(index)

    def rest(self, index: Array) -> Array:
        return -np.expm1(index)

    def slope(self, index: Array) -> Array:
        return self.mean(index)

    def turn(self, index: Array) -> Array:
        return np.ones_like(index)


class _Power(_Curve):
    """The index is this power of the mean. An index that no mean has gives NaN."""

    power: ClassVar[float]

    def index(self, mean: Array) -> Array:
        return mean**self.power

    def mean(self, index: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(index >= 0, np.abs(index) ** (1 / self.power), np.nan)

    def interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        ends = self.mean(np.where(high > 0, np.maximum(low, 0), low)), self.mean(high)
        return ends if self.power > 0 else ends[::-1]

    def slope(self, index: Array) -> Array:
        return self.mean(index) / (self.power * index)

    def turn(self, index: Array) -> Array:
        return (1 / self.power - 1) / index


class InverseLink(_Power):
    name, power = "inverse", -1.0


class InverseSquaredLink(_Power):
    name, power = "inverse_squared", -2.0


class SqrtLink(_Power):
    name, power = "sqrt", 0.5


LINKS: dict[str, Link] = {
    kind.name: kind()
    for kind in (
        Link, LogLink, LogitLink, ProbitLink, CLogLogLink, LogLogLink, CauchitLink, InverseLink,
        InverseSquaredLink, SqrtLink,
    )
}  # fmt: skip
