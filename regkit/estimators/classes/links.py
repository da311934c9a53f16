"""From a row's indexes to the probabilities of its classes, and the likelihood that follows.

With K classes there are K - 1 indexes. Sums are taken over "working columns": a block's columns
once for each index or, where the indexes share their slopes, once in all and then a constant for
each index.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy  # it loads scipy.special on first use

from regkit.arrays import Array
from regkit.data.columns import Level
from regkit.linalg.block import Block
from regkit.linalg.moments import cross_products
from regkit.links import Link, LogitLink, ProbitLink

# The index beyond the first and last class: as good as infinite, but zero times it is zero.
_BEYOND = 1e30


def stacked(block: Block, multipliers: Array) -> Block:
    """The block's columns times each column of `multipliers`, at `stacked_places`."""
    count, dense, coded = multipliers.shape[1], block.dense.shape[1], []
    columns = (multipliers.T[:, None] * block.dense.T).reshape(count * dense, -1).T
    for k, by in enumerate(multipliers.T):
        move = (count - 1) * dense + k * (block.width - dense)
        coded += [
            s._replace(start=s.start + move, values=by if s.values is None else s.values * by)
            for s in block.dummies
        ]
    return Block(columns, tuple(coded))


def stacked_places(count: int, dense: int, width: int) -> Array:
    """Where each column lies in a stacked block, in a row for each multiplier."""
    first, rest = np.split(np.arange(count * width), [count * dense])
    return np.hstack([first.reshape(count, -1), rest.reshape(count, -1)])


@dataclass(frozen=True)
class ClassLink(Link):
    classes: tuple[Level, ...]

    ordered: ClassVar[bool] = False
    constant_sign: ClassVar[float] = 1.0  # of an index's constant, as it is reported

    @property
    def outcomes(self) -> tuple[Level, ...]:  # type: ignore[override]
        return self.classes

    @property
    def indexes(self) -> int:
        return len(self.classes) - 1

    def places(self, columns: int) -> Array:
        """The coordinate of each column in each index. Constants come first."""
        raise NotImplementedError

    def positions(self, columns: int) -> Array:
        """The same among the parameters, in the order in which they are reported."""
        raise NotImplementedError

    def names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        raise NotImplementedError

    def start(self, shares: Array) -> Array:
        """The indexes that give the classes these probabilities."""
        raise NotImplementedError

    def scores(self, codes: Array, index: Array) -> Array:
        """The derivatives of each row's log-likelihood in its indexes."""
        raise NotImplementedError

    def working(self, block: Block, multipliers: Array) -> Block:
        """The working columns, from a multiplier for each row and index."""
        raise NotImplementedError

    def to_working(self, basis: Array, dense: int, constant: float) -> Array:
        """Multiplies working columns into coordinates, as `basis` does a block's own columns.
        The first coordinate of an index is the `constant`."""
        raise NotImplementedError

    def sums(
        self, block: Block, codes: Array, index: Array, weights: Array
    ) -> tuple[float, Array, Array]:
        """Minus the log-likelihood, the score, and the observed information."""
        raise NotImplementedError

    def contests(self, codes: Array, index: Array) -> Iterator[tuple[Array, Array]]:
        """The combinations of its indexes in which a row's likelihood rises, and the probability
        that each has still to win."""
        raise NotImplementedError


class Multinomial(ClassLink):
    """Each index is the log-odds of a class against the first."""

    name = "multinomial logit"

    def _shares(self, index: Array) -> tuple[Array, Array, Array]:
        """By class and row: the probabilities, and their logs but for the log of a total."""
        logs = np.zeros((len(self.classes), len(index)))
        logs[1:] = index.T
        logs -= logs.max(axis=0)
        shares = np.exp(logs)
        total = shares.sum(axis=0)
        return np.divide(shares, total, out=shares), logs, total

    def mean(self, index: Array) -> Array:
        return self._shares(index)[0].T

    def _gaps(self, shares: Array) -> Array:
        return np.eye(len(self.classes))[:, 1:] - shares[:, None, 1:]

    def slope(self, index: Array) -> Array:
        shares = self.mean(index)
        return shares[:, :, None] * self._gaps(shares)

    def bend(self, index: Array, move: Array) -> Array:
        shares, move = self.mean(index), np.pad(move, [(0, 0), (1, 0)])
        change = shares * (move - (shares * move).sum(axis=1, keepdims=True))
        return change[:, :, None] * self._gaps(shares) - shares[:, :, None] * change[:, None, 1:]

    def places(self, columns: int) -> Array:
        return np.arange(columns * self.indexes).reshape(columns, self.indexes)

    def positions(self, columns: int) -> Array:
        return np.arange(columns * self.indexes).reshape(self.indexes, columns).T

    def names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{label}:{name}" for label in self.classes[1:] for name in columns)

    def start(self, shares: Array) -> Array:
        return np.log(shares[1:] / shares[0])

    def scores(self, codes: Array, index: Array) -> Array:
        return ((np.arange(len(self.classes))[:, None] == codes) - self._shares(index)[0])[1:].T

    def working(self, block: Block, multipliers: Array) -> Block:
        return stacked(block, multipliers)

    def to_working(self, basis: Array, dense: int, constant: float) -> Array:
        matrix = np.zeros((self.indexes * len(basis), self.indexes * basis.shape[1]))
        for k, own in enumerate(stacked_places(self.indexes, dense, len(basis))):
            matrix[own, k :: self.indexes] = basis
        return matrix

    def sums(
        self, block: Block, codes: Array, index: Array, weights: Array
    ) -> tuple[float, Array, Array]:
        (shares, logs, total), count = self._shares(index), len(self.classes)
        rows, sizes = np.arange(len(codes)), (block.dense.shape[1], block.width)
        loss = np.einsum("i,i", weights, np.log(total) - logs[codes, rows])
        # A variance is minus the sum of the covariances, so one product gives all, with no
        # difference of nearly equal numbers.
        every, own = (stacked_places(n, *sizes) for n in (count, count - 1))
        pairs = cross_products([stacked(block, (shares * np.sqrt(weights)).T)], every.size)
        pairs = pairs[np.ix_(every[1:].ravel(), every.ravel())].reshape(*own.shape, *every.shape)
        for k, row in enumerate(pairs, 1):
            row[:, k] = 0.0
            row[:, k] = -row.sum(axis=1)
        shares[codes, rows] -= 1.0
        score, information = np.empty(own.size), np.empty((own.size, own.size))
        score[own] = -block.cross((shares[1:] * weights).T).T
        information[np.ix_(own.ravel(), own.ravel())] = -pairs[:, :, 1:].reshape(own.size, -1)
        return float(loss), score, information

    def contests(self, codes: Array, index: Array) -> Iterator[tuple[Array, Array]]:
        units = np.eye(len(self.classes))[:, 1:]
        for unit, share in zip(units, self._shares(index)[0]):
            yield units[codes] - unit, share


class Cumulative(ClassLink):
    """Index k is the latent index less threshold k, and gives the chance of a class above k."""

    ordered, constant_sign = True, -1.0
    curve: ClassVar[Link]  # the link of two classes

    def log_cdf(self, index: Array) -> Array:
        raise NotImplementedError

    def log_density(self, index: Array) -> Array:
        raise NotImplementedError

    def _log_between(self, upper: Array, lower: Array) -> Array:
        """Taken in the nearer tail, where the distribution function keeps its digits."""
        high, low = self.log_cdf(np.minimum(upper, -lower)), self.log_cdf(np.minimum(lower, -upper))
        with np.errstate(divide="ignore"):  # thresholds out of order leave their class no chance
            return high + np.log(-np.expm1(np.minimum(low - high, 0.0)))

    def _ends(self, index: Array) -> Array:
        ends = np.empty((len(self.classes) + 1, len(index)))
        ends[0], ends[1:-1], ends[-1] = _BEYOND, index.T, -_BEYOND
        return ends

    def _own_ends(self, codes: Array, index: Array) -> tuple[Array, Array]:
        ends, places = self._ends(index), codes * len(codes) + np.arange(len(codes))
        return ends.take(places), ends.take(places + len(codes))

    def mean(self, index: Array) -> Array:
        ends = self._ends(index)
        return np.exp(self._log_between(ends[:-1], ends[1:])).T

    def slope(self, index: Array) -> Array:
        steps = np.diff(np.eye(len(self.classes)))
        return np.exp(self.log_density(index))[:, None] * steps

    def bend(self, index: Array, move: Array) -> Array:
        return self.slope(index) * (self.curve.turn(index) * move)[:, None]

    def places(self, columns: int) -> Array:
        places = np.repeat(np.arange(columns)[:, None] + self.indexes - 1, self.indexes, axis=1)
        places[0] = np.arange(self.indexes)
        return places

    def positions(self, columns: int) -> Array:
        return (self.places(columns) - self.indexes) % (columns + self.indexes - 1)

    def names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return (*columns[1:], *(f"{a}|{b}" for a, b in zip(self.classes, self.classes[1:])))

    def start(self, shares: Array) -> Array:
        return -self.curve.index(shares.cumsum()[:-1])

    def _pulls(self, upper: Array, lower: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, and its derivatives in the two ends of its class."""
        log = self._log_between(upper, lower)
        return log, np.exp(self.log_density(upper) - log), -np.exp(self.log_density(lower) - log)

    def _by_index(self, codes: Array, of_upper: Array, of_lower: Array) -> Array:
        values = np.zeros((len(self.classes) + 1) * len(codes))
        places = codes * len(codes) + np.arange(len(codes))
        values[places], values[places + len(codes)] = of_upper, of_lower
        return values.reshape(-1, len(codes))[1:-1].T

    def scores(self, codes: Array, index: Array) -> Array:
        return self._by_index(codes, *self._pulls(*self._own_ends(codes, index))[1:])

    def working(self, block: Block, multipliers: Array) -> Block:
        shared = stacked(block, multipliers.sum(axis=1, keepdims=True))
        coded = tuple(s._replace(start=s.start + self.indexes) for s in shared.dummies)
        return Block(np.vstack([multipliers.T, shared.dense.T]).T, coded)

    def to_working(self, basis: Array, dense: int, constant: float) -> Array:
        return scipy.linalg.block_diag(constant * np.eye(self.indexes), basis[:, 1:])

    def sums(
        self, block: Block, codes: Array, index: Array, weights: Array
    ) -> tuple[float, Array, Array]:
        (upper, lower), count = self._own_ends(codes, index), len(self.classes)
        log, up, down = self._pulls(upper, lower)
        top, bottom = (
            weights * s * (s - self.curve.turn(e)) for s, e in ((up, upper), (down, lower))
        )
        up, down, mixed = weights * up, weights * down, weights * up * down

        def by_threshold(of_upper: Array, of_lower: Array) -> Array:
            sums = np.bincount(codes, of_upper, count), np.bincount(codes, of_lower, count)
            return sums[0][1:] + sums[1][:-1]

        beside = np.diag(np.bincount(codes, mixed, count)[1:-1], 1)
        corner = np.diag(by_threshold(top, bottom)) + beside + beside.T
        side = block.cross(self._by_index(codes, top + mixed, bottom + mixed))
        score = np.append(by_threshold(up, down), block.cross((up + down)[:, None]))
        roots = np.sqrt((top + bottom + 2 * mixed).clip(0))
        square = cross_products([block.scale(roots)], block.width)
        information = np.block([[corner, side.T], [side, square]])
        return -float(np.einsum("i,i", weights, log)), score, information

    def contests(self, codes: Array, index: Array) -> Iterator[tuple[Array, Array]]:
        (upper, lower), shape = self._own_ends(codes, index), (len(self.classes), self.indexes)
        yield np.eye(*shape, -1)[codes], np.exp(self.log_cdf(-upper))
        yield -np.eye(*shape)[codes], np.exp(self.log_cdf(lower))


class CumulativeLogit(Cumulative):
    name, curve = "cumulative logit", LogitLink()

    def log_cdf(self, index: Array) -> Array:
        return np.minimum(index, 0.0) - np.log1p(np.exp(-np.abs(index)))

    def log_density(self, index: Array) -> Array:
        size = np.abs(index)
        return -size - 2 * np.log1p(np.exp(-size))


class CumulativeProbit(Cumulative):
    name, curve = "cumulative probit", ProbitLink()

    def log_cdf(self, index: Array) -> Array:
        return scipy.special.log_ndtr(index)

    def log_density(self, index: Array) -> Array:
        return -0.5 * (index**2 + math.log(2 * math.pi))
