"""Families: each is a variance, a start, a deviance and a likelihood."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from regkit.arrays import Array
from regkit.links import Link, LogitLink, LogLink
from regkit.records import Record

_TINY = np.finfo(float).tiny
_LARGEST_EXPONENT = 300.0  # whose exponential can still be squared
_STIRLING = 1e4  # past this, gamma functions cancel, and two terms of their series are exact
_NO_COUNT = 1e-100  # stands in for zero under a division
# A count this near a whole number, relative to its size, is one; float32 data must pass.
_WHOLE = 1e-6
# A Tweedie amount is a Poisson number of gamma parts. So many numbers about the mean are summed,
# at least this many to a standard deviation.
_TERMS, _TERMS_PER_SD = 80, 2.5


def _y_log_y(y: Array) -> Array:
    return y * np.log(np.maximum(y, _TINY))


def mean_and_spread(log_mean: Array, alpha: float) -> tuple[Array, Array]:
    """A mean, capped where it would overflow, and ``log(1 + alpha * mean)`` without that cap. The
    negative binomial's loss grows so slowly that an extreme row can end up there."""
    mean = np.exp(np.minimum(log_mean, _LARGEST_EXPONENT))
    return mean, np.log1p(alpha * mean) + np.maximum(log_mean - _LARGEST_EXPONENT, 0.0)


def is_fraction(values: Array) -> Array:
    return np.abs(values - np.rint(values)) > _WHOLE * np.abs(values)


@dataclass(frozen=True)
class Family(Record):
    """How a response varies about its mean. A row's precision weight divides its variance."""

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the first is the default
    concave: ClassVar[tuple[str, ...]]  # the links under which every row has positive curvature
    support: ClassVar[str]  # the responses that it can have, in words
    is_discrete: ClassVar[bool] = False  # and then its dispersion is 1
    edges: ClassVar[tuple[float, ...]] = ()  # responses that a mean can only approach
    alpha = 0.0  # of the negative binomial

    def impossible(self, y: Array) -> Array:
        return y < 0 if self.edges else y <= 0

    def start(self, y: Array, mean: float) -> Array:
        """A first guess at each row's mean, given the mean of all responses."""
        return (y + mean) / 2

    def variance(self, mean: Array) -> Array:
        raise NotImplementedError

    def growth(self, mean: Array) -> Array:
        """The variance's derivative over the variance."""
        raise NotImplementedError

    def deviance(self, y: Array, mean: Array) -> Array:
        """Each row's."""
        raise NotImplementedError

    def saturated(self, y: Array, size: Array | float) -> Array:
        """Each row's log-likelihood if its mean were its response. `size` is the number of
        trials or, if there is a dispersion, the row's weight over it."""
        return np.full(len(y), np.nan)

    def tails(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        """The chances of an amount of at most `y`, and of more."""
        raise NotImplementedError

    def loss(
        self, link: Link, y: Array, index: Array, observed: bool = False
    ) -> tuple[Array, Array, Array]:
        """Each row's half deviance, score and information: `observed`, or else expected."""
        mean, slope = link.mean(index), link.slope(index)
        ratio = slope / self.variance(mean)
        score, information = (y - mean) * ratio, slope * ratio
        if observed:
            information -= score * (link.turn(index) - slope * self.growth(mean))
        loss = self.deviance(y, mean) / 2
        if self.is_discrete:  # only counts come here, under links that need a positive index
            loss = np.where(index > 0, loss, np.nan)
        return loss, score, information

    def sides(self, link: Link, y: Array) -> Array:
        """1 or -1 where a row's loss falls without end as its index goes that way; else 0."""
        sides = np.zeros(len(y))
        for edge in self.edges:
            with np.errstate(all="ignore"):
                end = link.index(np.array([edge]))[0]
            if np.isinf(end):
                sides[y == edge] = np.sign(end)
        return sides


class _PowerFamily(Family):
    power: float

    def variance(self, mean: Array) -> Array:
        return mean**self.power

    def growth(self, mean: Array) -> Array:
        return self.power / mean


class GaussianFamily(Family):
    name, links, concave = "gaussian", ("identity", "log", "inverse"), ("identity",)
    support = "finite"

    def impossible(self, y: Array) -> Array:
        return np.zeros(len(y), dtype=bool)

    def start(self, y: Array, mean: float) -> Array:
        return (np.maximum(y, 0) + mean) / 2 if mean > 0 else y

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def growth(self, mean: Array) -> Array:
        return np.zeros_like(mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        return np.square(y - mean)

    def saturated(self, y: Array, size: Array | float) -> Array:
        return np.log(size * np.ones(len(y)) / math.tau) / 2

    def tails(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        z = (y - mean) / np.sqrt(dispersion)
        return scipy.special.ndtr(z), scipy.special.ndtr(-z)


class BinomialFamily(Family):
    """The response is the share of successes, and the trials are part of the weight."""

    name, is_discrete, edges = "binomial", True, (0.0, 1.0)
    links = "logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity"
    concave = "logit", "probit", "cloglog", "loglog", "identity"
    support = "between 0 and 1"

    def impossible(self, y: Array) -> Array:
        return (y < 0) | (y > 1)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def saturated(self, y: Array, size: Array | float) -> Array:
        if not np.ndim(size):
            return np.zeros(len(y))
        ways = -scipy.special.betaln(size * y + 1, size * (1 - y) + 1) - np.log1p(size)
        return ways + size * (_y_log_y(y) + _y_log_y(1 - y))

    def loss(
        self, link: Link, y: Array, index: Array, observed: bool = False
    ) -> tuple[Array, Array, Array]:
        failures = 1 - y
        binary = not np.einsum("i,i", y, failures)
        if binary and type(link) is LogitLink:
            return _binary_logit(failures - y, index)
        log_p, log_q, up, down = link.tails(index)
        loss = -(y * log_p + failures * log_q)
        if not binary:
            loss += _y_log_y(y) + _y_log_y(failures)
        if not observed or type(link) is LogitLink:
            return loss, y * up - failures * down, up * down
        turn, rising, falling = link.turn(index), y * up, failures * down
        return loss, rising - falling, rising * (up - turn) + falling * (down + turn)


def _binary_logit(signs: Array, index: Array) -> tuple[Array, Array, Array]:
    """The commonest case, with one exponential. `signs` is -1 for an event and 1 for none."""
    against = signs * index
    odds = np.exp(np.minimum(against, _LARGEST_EXPONENT))
    loss, right = np.maximum(np.log1p(odds), against), 1 / (1 + odds)
    odds *= right
    right *= odds
    odds *= signs
    return loss, np.negative(odds, out=odds), right


class PoissonFamily(_PowerFamily):
    name, is_discrete, edges, power = "poisson", True, (0.0,), 1.0
    links, concave, support = ("log", "identity", "sqrt"), ("log", "sqrt"), "zero or positive"

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (y * np.log(np.maximum(y, _TINY) / np.where(mean == 0, _TINY, mean)) - y + mean)

    def saturated(self, y: Array, size: Array | float) -> Array:
        return _y_log_y(y) - y - scipy.special.gammaln(y + 1)

    def loss(
        self, link: Link, y: Array, index: Array, observed: bool = False
    ) -> tuple[Array, Array, Array]:
        if type(link) is not LogLink:
            return super().loss(link, y, index, observed)
        mean, loss = np.exp(index), np.log(np.maximum(y, _TINY))
        score = y - mean
        loss -= index
        loss *= y
        loss -= score
        return loss, score, mean


@dataclass(frozen=True)
class NegativeBinomialFamily(Family):
    """The variance is ``mean + alpha * mean ** 2``."""

    alpha: float = 1.0

    name, is_discrete, edges = "negative_binomial", True, (0.0,)
    links, concave, support = ("log", "identity", "sqrt"), ("log",), "zero or positive"

    def variance(self, mean: Array) -> Array:
        return mean * (1 + self.alpha * mean)

    def growth(self, mean: Array) -> Array:
        return 1 / mean + self.alpha / (1 + self.alpha * mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        gap = np.log1p(self.alpha * y) - np.log1p(self.alpha * mean)
        ratio = np.maximum(y, _TINY) / np.where(mean == 0, _TINY, mean)
        return 2 * (y * np.log(ratio) - (y + 1 / self.alpha) * gap)

    def saturated(self, y: Array, size: Array | float) -> Array:
        theta = 1 / self.alpha
        if theta > _STIRLING:
            less = np.log1p(y / theta) / 2 + y / (12 * theta * (y + theta))
            return PoissonFamily().saturated(y, size) - less
        ways = -scipy.special.betaln(theta, y + 1) - np.log(y + theta)
        return ways + _y_log_y(y) + y * math.log(self.alpha) - (y + theta) * np.log1p(y / theta)

    def loss(
        self, link: Link, y: Array, index: Array, observed: bool = False
    ) -> tuple[Array, Array, Array]:
        if type(link) is not LogLink:
            return super().loss(link, y, index, observed)
        mean, spread = mean_and_spread(index, self.alpha)
        share = 1 / (1 + self.alpha * mean)
        information = mean * share * ((1 + self.alpha * y) * share if observed else 1)
        # In this form no terms cancel that are as large as the counts. Negating mirrors the spread.
        own = np.log1p(1 / self.alpha / np.maximum(y, _NO_COUNT))
        loss = y * (mean_and_spread(-index, 1 / self.alpha)[1] - own)
        loss -= (np.log1p(self.alpha * y) - spread) / self.alpha
        return loss, (y - mean) * share, information


class GammaFamily(_PowerFamily):
    name, links, concave = "gamma", ("inverse", "log", "identity"), ("inverse", "log")
    support, power = "positive", 2.0

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * ((y - mean) / mean - np.log(y / mean))

    def saturated(self, y: Array, size: Array | float) -> Array:
        return size * np.log(size) - size - scipy.special.gammaln(size) - np.log(y)

    def tails(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        arguments = 1 / dispersion, y / mean / dispersion
        return scipy.special.gammainc(*arguments), scipy.special.gammaincc(*arguments)


class InverseGaussianFamily(_PowerFamily):
    name, support, power = "inverse_gaussian", "positive", 3.0
    links = "inverse_squared", "log", "inverse", "identity"
    concave = "inverse_squared", "inverse"

    def deviance(self, y: Array, mean: Array) -> Array:
        return np.where(mean > 0, np.square(y / mean - 1) / y, np.nan)

    def saturated(self, y: Array, size: Array | float) -> Array:
        return (np.log(size / math.tau) - 3 * np.log(y)) / 2

    def tails(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        near, far = ((y / mean + sign) / np.sqrt(dispersion * y) for sign in (-1, 1))
        mirrored = np.exp(2 / (dispersion * mean) + scipy.special.log_ndtr(-far))
        return scipy.special.ndtr(near) + mirrored, (scipy.special.ndtr(-near) - mirrored).clip(0)


@dataclass(frozen=True)
class TweedieFamily(_PowerFamily):
    """Compound Poisson-gamma: positive amounts and exact zeros, for a power between 1 and 2."""

    power: float = 1.5

    name, edges, support = "tweedie", (0.0,), "zero or positive"
    links, concave = ("log", "identity", "sqrt", "inverse"), ("log",)

    def deviance(self, y: Array, mean: Array) -> Array:
        low, high = 1 - self.power, 2 - self.power
        mean = np.where(mean == 0, _TINY, mean)
        return 2 * (y**high / (low * high) - y * mean**low / low + mean**high / high)

    def loss(
        self, link: Link, y: Array, index: Array, observed: bool = False
    ) -> tuple[Array, Array, Array]:
        if type(link) is not LogLink:
            return super().loss(link, y, index, observed)
        low, high = 1 - self.power, 2 - self.power
        pull, push = y * np.exp(np.minimum(low * index, _LARGEST_EXPONENT)), np.exp(high * index)
        loss = y**high / (low * high) - pull / low + push / high
        return loss, pull - push, high * push - low * pull if observed else push

    def tails(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):  # a separated row has a mean of zero
            below, above = _tweedie(y, mean, dispersion, self.power)
        return below, np.nan_to_num(above)


def _tweedie(y: Array, mean: Array, dispersion: Array, power: float) -> tuple[Array, Array]:
    rate, special = mean ** (2 - power) / (dispersion * (2 - power)), scipy.special
    shape, size = (2 - power) / (power - 1), y / (dispersion * (power - 1) * mean ** (power - 1))
    stride = np.maximum(np.floor(np.sqrt(rate) / _TERMS_PER_SD), 1)
    first = np.maximum(np.floor(rate) - stride * (_TERMS // 2), 1)
    below, above = np.exp(-rate), np.zeros(len(y))
    for n in range(_TERMS):
        parts = first + n * stride
        chance = stride * np.exp(special.xlogy(parts, rate) - rate - special.gammaln(parts + 1))
        below += chance * special.gammainc(parts * shape, size)
        above += chance * special.gammaincc(parts * shape, size)
    return below, above


FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (
        GaussianFamily, BinomialFamily, PoissonFamily, GammaFamily, InverseGaussianFamily,
        NegativeBinomialFamily, TweedieFamily,
    )
}  # fmt: skip
