"""Degrees of freedom under CR2, from the mean and variance of the meat under its working model.

One combination gets Satterthwaite's, and several the approximate Hotelling test, HTZ (Pustejovsky
and Tipton, 2018). With P[g, h] the covariance of the adjusted scores of clusters g and h, the
meat's mean is the sum of P[g, g], and its variance a sum of products of P[g, h] with itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.reference import Reference
from regkit.runtime import cached_property

# Multiplications for one joint test: about a minute.
JOINT_WORK = 5e11
# The entries of a temporary array: 8 MB.
_WORKSPACE = 1_000_000
# The variance of the meat has k ** 4 / 4 entries, and building it takes a square matrix of k times
# the spread's width. Past these it is too large; below the last it is too small to matter.
_MOMENT_COLUMNS, _MOMENT_SQUARE, _SMALL = 64, 5_500, 100_000
# A direction whose variance the meat shows less than this share of is fitted within one cluster.
_UNSEEN = 1e-12


def _slices(count: int, entries_each: int) -> Iterator[slice]:
    step = max(1, _WORKSPACE // max(1, entries_each))
    return (slice(first, first + step) for first in range(0, count, step))


def _forms(rows: Array, matrix: Array) -> Array:
    return np.einsum("ij,ij->i", rows @ matrix, rows)


class ClusterDf(Reference, ABC):
    """The reference distributions of tests under CR2."""

    mean: Array  # of the meat, k × k

    @abstractmethod
    def _variances(self, loadings: Array) -> Array:
        """Of the meat along each row."""

    @abstractmethod
    def _total_variance(self, directions: Array) -> float:
        """The summed variances of the entries of the meat along some columns."""

    def df(self, loadings: Array) -> Array:
        """Satterthwaite's for each row; NaN where no cluster's residuals bear on it."""
        means, squares = _forms(loadings, self.mean), np.square(loadings).sum(axis=1)
        seen = means > _UNSEEN * self.mean.diagonal().max(initial=0) * squares
        variances = self._variances(loadings / np.sqrt(np.where(seen, means, np.inf))[:, None])
        return np.maximum(2 / np.where(seen & (variances > 0), variances, np.nan), 1.0)

    def joint(self, directions: Array) -> tuple[float, float]:
        """The scale and df with which ``scale * Wald / m`` is F(m, df), for m independent columns.

        Both are NaN if the clusters are too few for these directions.
        """
        count, directions = directions.shape[1], np.linalg.qr(directions)[0]
        values, vectors = np.linalg.eigh(directions.T @ self.mean @ directions)
        if not count or values[0] <= _UNSEEN * self.mean.diagonal().max():
            return np.nan, np.nan
        wishart = count * (count + 1) / self._total_variance(directions @ vectors / np.sqrt(values))
        df = (max(wishart, 1.0) if count == 1 else wishart) - count + 1
        return (df / (df + count - 1), df) if df > 0 else (np.nan, np.nan)


def _packing(width: int) -> tuple[Array, Array, Array]:
    """The rows and columns of an upper triangle, and each entry's place in it."""
    rows, columns = np.triu_indices(width)
    places = np.empty((width, width), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


@dataclass(frozen=True, eq=False)
class MeatMoments(ClusterDf):
    """Neither its size nor its cost depends on the rows or the clusters."""

    mean: Array
    covariance: Array  # of the entries in the meat's upper triangle

    def _variances(self, loadings: Array) -> Array:
        rows, columns, _ = _packing(len(self.mean))
        found, twice = np.empty(len(loadings)), 2.0 - (rows == columns)
        for some in _slices(len(loadings), len(rows)):
            part = loadings[some].T.copy()
            found[some] = _forms((part[rows] * part[columns]).T * twice, self.covariance)
        return found

    def _total_variance(self, directions: Array) -> float:
        rows, columns, _ = _packing(len(self.mean))
        outer, twice = directions @ directions.T, 2.0 - (rows == columns)
        pairs = outer[rows][:, rows] * outer[columns][:, columns]
        pairs += outer[rows][:, columns] * outer[columns][:, rows]
        return float(twice @ (pairs * self.covariance) @ twice) / 2


def _swapped_products(terms: Array, summed: Array, paired: Array) -> float:
    """With ``N[i, a, j, b]`` the sum over g of ``summed[g] * terms[g, i, a] * terms[g, j, b]``:
    the sum of ``paired[i] * paired[j] * N[i, a, j, b] * N[i, b, j, a]``."""
    _, size, count = terms.shape
    flat, total = terms.reshape(len(terms), -1), 0.0
    for some in _slices(size, size * count**2):
        part = (terms[:, some] * summed[:, None, None]).reshape(len(terms), -1)
        products = (part.T @ flat).reshape(-1, count, size, count)
        total += paired[some] @ np.einsum("iajb,ibja->ij", products, products) @ paired
    return total


@dataclass(frozen=True, eq=False)
class ClusterTerms(ClusterDf):
    """Each cluster has up to k lines, T of `own` and R of `spread`. P[g, g] is ``T'T``, and
    otherwise P[g, h] is ``S[g]' diag(signs) S[h]``, with ``S = R'T``."""

    ranks: Array  # the lines of each cluster, ascending
    own: Array
    spread: Array
    signs: Array

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self.own.T @ self.own

    def _batches(self, own: Array, entries_each: int = 0) -> Iterator[tuple[Array, Array]]:
        """T and S of clusters of one rank, for the columns of `own`."""
        first = 0
        for rank, count in zip(*np.unique(self.ranks, return_counts=True)):
            lines = slice(first, first := first + rank * count)
            turned, spread = (m[lines].reshape(count, rank, -1) for m in (own, self.spread))
            for some in _slices(count, entries_each):
                yield turned[some], spread[some].swapaxes(1, 2) @ turned[some]

    def df(self, loadings: Array) -> Array:
        """Satterthwaite's for each row; many rows repay building the compact form."""
        many = len(loadings) > max(len(self.mean) ** 2, len(self.signs))
        return ClusterDf.df(self.compact if many else self, loadings)

    def _variances(self, loadings: Array) -> Array:
        found, signs, clusters = np.empty(len(loadings)), self.signs, len(self.ranks)
        for some in _slices(len(loadings), len(self.own) + clusters * len(signs)):
            parts = list(self._batches(self.own @ loadings[some].T))
            own = np.concatenate([np.einsum("grl,grl->gl", part, part) for part, _ in parts])
            spread = np.concatenate([part for _, part in parts]).transpose(2, 0, 1).copy()
            signed = spread * signs
            if clusters <= len(signs):
                between = signed @ spread.swapaxes(1, 2)
            else:
                between = spread.swapaxes(1, 2) @ signed
            same = np.square(np.einsum("lgi,lgi->lg", signed, spread)).sum(axis=1)
            others = np.einsum("lij,lji->l", between, between) - same
            found[some] = 2 * (np.square(own).sum(axis=0) + others.clip(0))
        return found

    def _total_variance(self, directions: Array) -> float:
        count, signs, clusters = directions.shape[1], self.signs, len(self.ranks)
        if clusters * len(signs) * min(clusters, len(signs)) * count**2 > JOINT_WORK:
            raise RegkitError(
                f"A joint test of {count:,} restrictions on {clusters:,} clusters is too large "
                "under CR2. Test fewer, or absorb the largest factor."
            )
        total, parts = 0.0, []
        for own, spread in self._batches(self.own @ directions, len(signs) * count):
            for sign, right, left in ((1, own, own), (-1, spread, spread * signs[:, None])):
                block = left.swapaxes(1, 2) @ right
                total += sign * (
                    np.vdot(block, block) + np.square(np.einsum("gaa->g", block)).sum()
                )
            parts.append(spread)
        spread, ones = np.concatenate(parts), np.ones(clusters)
        if clusters <= len(signs) * count:
            traces = np.tensordot(spread * signs[:, None], spread, ((1, 2), (1, 2)))
            total += np.vdot(traces, traces)
        else:
            flat, repeated = spread.reshape(clusters, -1), np.repeat(signs, count)
            total += repeated @ np.square(flat.T @ flat) @ repeated
        if clusters <= len(signs):
            return total + _swapped_products(spread.swapaxes(0, 1), signs, ones)
        return total + _swapped_products(spread, ones, signs)

    def for_saving(self) -> ClusterDf:
        return self.compact

    @cached_property
    def compact(self) -> ClusterDf:
        """The form to save: the meat's moments, unless these terms are smaller."""
        width, size = len(self.mean), len(self.signs)
        smaller = (width * (width + 1) // 2) ** 2 <= max(_SMALL, self.own.size + self.spread.size)
        if not smaller or not 0 < width <= _MOMENT_COLUMNS or width * size > _MOMENT_SQUARE:
            return self
        rows, columns, places = _packing(width)
        products, same = np.zeros((size * width, size * width)), np.zeros((len(rows), len(rows)))
        for own, spread in self._batches(self.own, size * width // 8):
            flat = spread.reshape(len(spread), -1)
            products += flat.T @ flat
            for sign, right, left in ((1, own, own), (-1, spread, spread * self.signs[:, None])):
                packed = (left.swapaxes(1, 2) @ right)[:, rows, columns]
                same += sign * (packed.T @ packed)
        # The covariance of entries (a, b) and (c, d) sums P[a, c] P[b, d] + P[a, d] P[b, c].
        blocks = products.reshape(size, width, size, width).transpose(1, 3, 0, 2)
        pairs = (blocks[rows, columns] + blocks[columns, rows]).reshape(len(rows), -1)
        covariance = (pairs * np.outer(self.signs, self.signs).ravel()) @ pairs.T / 2
        for first, second in ((rows, columns), (columns, rows)):
            covariance += same[places[rows][:, first], places[columns][:, second]]
        return MeatMoments(self.mean, covariance)
