"""The restricted wild cluster bootstrap, from sums by cluster.

A draw multiplies each cluster's restricted residuals by a random weight, refits, and takes the
clustered Wald statistic. The refit's estimates and cluster scores are linear in the weights, and
in the value under test, so no draw touches the rows (Roodman, Nielsen, MacKinnon and Webb, 2019).
Small-sample factors are the same in every draw, and cancel.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import Dummies, level_sums
from regkit.linalg.equations import Equations
from regkit.runtime import tracked

Weights = Literal["rademacher", "webb"]

_POINTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.outer([-1, 1], np.sqrt([0.5, 1.0, 1.5])).ravel(),
}
# With fewer clusters, signs alone give too few distinct statistics.
FEW_CLUSTERS = 12
# Equal weights reproduce the sample's statistic. Within this share of it, a draw ties, and counts.
_TIE = 1e-9
# A variance below this share of the largest is rounding.
_SINGULAR = 1e-13
# The entries of a batch of draws, which stays in cache if it can, and of any temporary array.
_BATCH, _WORKSPACE = 32_768, 4_000_000
# Up to this many clusters one square matrix is the quickest way from weights to scores.
_SQUARE = 64
# In standard errors, where an interval's ends are looked for. Past the last it has none.
_GRID = np.concatenate(
    [np.arange(0, 4, 0.25), 4 * 2 ** np.arange(0, 4, 0.5), 4.0 ** np.arange(3, 9)]
)
_HALVINGS = 40


def cluster_sums(
    q: Array, residuals: Array, directions: Array, clusters: Array, count: int
) -> tuple[Array, Array]:
    """Each cluster's ``q'e`` and ``q'q @ directions``. Both add up over blocks of rows."""
    factors = [residuals, *(q @ directions).T]
    sums = [level_sums(Dummies(0, count, clusters, factor), q) for factor in factors]
    return sums[0], np.stack(sums[1:], axis=2)


class CrossedEffects(NamedTuple):
    """Absorbed effects that cross the clusters, which each draw has to refit."""

    absorption: Equations
    # For the residuals and then each direction, for each factor: the sums by level and cluster.
    tables: list[list[sparse.csr_array]]

    def scores(self, mixture: Array, weights: Array) -> Array:
        """By direction, cluster and draw: the scores of what the effects fit of a mixture of the
        tables' columns, once that is multiplied by the weights."""
        mixed = [sum(c * table for c, table in zip(mixture, own)) for own in zip(*self.tables)]
        found = np.empty((len(self.tables) - 1, *weights.shape))
        step = max(1, _WORKSPACE // sum(self.absorption.widths))
        for first in range(0, weights.shape[1], step):
            some = slice(first, first + step)
            effects = self.absorption.effects([table @ weights[:, some] for table in mixed])
            for part, tables in zip(found, self.tables[1:]):
                part[:, some] = sum(table.T @ effect for table, effect in zip(tables, effects))
        return found


def effect_sums(
    absorption: Absorption, along: Array, residuals: Array, clusters: Array, count: int
) -> sparse.csr_array:
    """Each cluster's sums by absorbed level: of the residuals, then of each column of `along`, the
    rows of ``q @ directions``. They add up over blocks of rows."""
    roots = 1.0 if absorption.weights is None else np.sqrt(absorption.weights)
    tables = [
        sparse.csr_array((own.values, (clusters, own.codes)), shape=(count, own.size))
        for column in (residuals, *along.T)
        for i in range(len(absorption.sizes))
        for own in absorption.links.dummies(i, weights=column * roots)
    ]
    return sparse.hstack(tables, format="csr")


def crossed_effects(equations: Equations, sums: sparse.csr_array) -> CrossedEffects | None:
    """From the `effect_sums`; None if no level is in two clusters, so that the effects drop out."""
    by_level, widths = sparse.csr_array(sums.T), list(equations.widths)
    if np.diff(by_level.indptr).max() <= 1:
        return None
    edges = np.cumsum([0] + widths * (by_level.shape[0] // sum(widths)))
    tables = [by_level[first:last] for first, last in itertools.pairwise(edges)]
    starts = range(0, len(tables), len(widths))
    return CrossedEffects(equations, [tables[first : first + len(widths)] for first in starts])


def _is_enumerated(kind: Weights, clusters: int, draws: int) -> bool:
    return clusters < 64 and len(_POINTS[kind]) ** clusters <= draws


def draw_weights(kind: Weights, clusters: int, draws: int, seed: int | None) -> Iterator[Array]:
    """Batches with a column for each draw: every pattern once, if there are at most `draws`."""
    points, random = _POINTS[kind], np.random.default_rng(seed)
    enumerated = _is_enumerated(kind, clusters, draws)
    total = len(points) ** clusters if enumerated else draws
    step = max(_BATCH // clusters, min(64, _WORKSPACE // clusters), 1)
    starts = range(0, total, step)
    for first in tracked(starts, "Bootstrapping", len(starts), "batch"):
        size = min(step, total - first)
        if enumerated:
            places = len(points) ** np.arange(clusters)[:, None]
            yield points[np.arange(first, first + size) // places % len(points)]
        elif kind == "rademacher":
            packed = np.frombuffer(random.bytes(clusters * size // 8 + 1), dtype=np.uint8)
            signs = np.unpackbits(packed, count=clusters * size).view(np.int8) * np.int8(2) - 1
            yield signs.astype(float).reshape(clusters, size)
        else:
            yield points.take(random.integers(0, len(points), (clusters, size), dtype=np.uint8))


def _refit(
    scores: Array,
    products: Array,
    directions: Array,
    crossed: CrossedEffects | None,
    mixture: Array,
    draws: int,
) -> Callable[[Array], tuple[Array, Array]]:
    """From weights to the estimates and the cluster scores of a refit, by direction, whose
    response is the weights times a mixture of the residuals and the directions."""
    mixed = mixture[0] * scores + products @ mixture[1:]
    along, fitting = (mixed @ directions).T.copy(), products.transpose(2, 0, 1).copy()

    def scores_of(weights: Array) -> Array:
        found = along[:, :, None] * weights
        found -= fitting @ (mixed.T @ weights)
        return found if crossed is None else found - crossed.scores(mixture, weights)

    count = len(scores)
    fits = count <= draws and len(along) * count**2 <= 4 * _WORKSPACE
    if fits and (count <= max(_SQUARE, 2 * scores.shape[1]) or crossed is not None):
        square = scores_of(np.eye(count))
        return lambda weights: (along @ weights, square @ weights)
    return lambda weights: (along @ weights, scores_of(weights))


def _wald(estimates: Array, scores: Array) -> Array:
    """For each draw; infinite where its covariance is singular."""
    by_draw = scores.transpose(2, 0, 1).copy()
    values, vectors = np.linalg.eigh(by_draw @ by_draw.swapaxes(1, 2))
    regular = values[:, 0] > _SINGULAR * values[:, -1]
    squares = np.einsum("ab,bac->bc", estimates, vectors) ** 2
    return np.where(regular, (squares / np.where(regular[:, None], values, 1)).sum(axis=1), np.inf)


def _share(exceeding: int, draws: int, enumerated: bool) -> float:
    """Random draws count the sample as one more; a full enumeration holds it already."""
    return float(exceeding + (not enumerated)) / (draws + (not enumerated))


def _exceeding(ratio: float, curves: Array) -> int:
    """How many draws reach a t-ratio, when the value under test is the one that gives it."""
    start, slope, constant, linear, quadratic = curves
    variance = constant + ratio * (linear + ratio * quadratic)
    return int(
        np.count_nonzero(np.square(start + ratio * slope) >= (1 - _TIE) * ratio**2 * variance)
    )


@dataclass(frozen=True)
class WildTest:
    statistic: float  # Wald's, with no small-sample factor; for one restriction, t squared
    pvalue: float
    draws: int
    weights: Weights
    enumerated: bool
    # For one restriction: its standard error and, in those units, each draw's estimate (linear)
    # and variance (quadratic) as polynomials in the sample's t-ratio.
    error: float = np.nan
    curves: Array | None = None

    def interval(self, alpha: float) -> tuple[float, float]:
        """What to add to the estimate along the direction, for the outermost values whose p-value
        with the same draws exceeds alpha. Infinite if the draws cannot reject any."""
        if (curves := self.curves) is None:
            return np.nan, np.nan

        def accepts(ratio: float) -> bool:
            return _share(_exceeding(ratio, curves), self.draws, self.enumerated) > alpha

        def end(grid: Array) -> float:
            last = next((i for i in range(len(grid) - 1, 0, -1) if accepts(grid[i])), 0)
            if last == len(grid) - 1:
                return float(grid[-1] * np.inf)
            inside, outside = grid[last : last + 2]
            for _ in range(_HALVINGS):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if accepts(middle) else (inside, middle)
            return float(inside)

        return -end(_GRID) * self.error, -end(-_GRID) * self.error


def wild_test(
    scores: Array,
    products: Array,
    directions: Array,
    distances: Array,
    draws: int = 9999,
    seed: int | None = 0,
    weights: Weights | None = None,
    crossed: CrossedEffects | None = None,
) -> WildTest:
    """Test that the estimates along orthonormal directions exceed their true values by `distances`.

    `scores` and `products` are the `cluster_sums`. The statistic and p-value are NaN if the
    sample's clustered covariance is singular in these directions.
    """
    count, _, restrictions = products.shape
    kind = weights or ("webb" if count < FEW_CLUSTERS else "rademacher")
    enumerated, batches = _is_enumerated(kind, count, draws), draw_weights(kind, count, draws, seed)
    draws = len(_POINTS[kind]) ** count if enumerated else draws
    along = scores @ directions
    variances = np.linalg.eigvalsh(along.T @ along)
    if count <= restrictions or variances[0] <= _SINGULAR * np.square(scores).sum(axis=0).max():
        return WildTest(np.nan, np.nan, draws, kind, enumerated)
    statistic = float(distances @ np.linalg.solve(along.T @ along, distances))
    if restrictions > 1:
        refit = _refit(scores, products, directions, crossed, np.append(1.0, distances), draws)
        reached = sum(int((_wald(*refit(v)) >= (1 - _TIE) * statistic).sum()) for v in batches)
        return WildTest(statistic, _share(reached, draws, enumerated), draws, kind, enumerated)
    error, parts = float(np.sqrt(variances[0])), []
    of_residuals, of_direction = (
        _refit(scores, products, directions, crossed, mixture, draws)
        for mixture in np.diag([1 / error, 1.0])
    )
    for batch in batches:
        (start, a), (slope, b) = of_residuals(batch), of_direction(batch)
        aa, ab, bb = (np.einsum("gb,gb->b", x[0], y[0]) for x, y in ((a, a), (a, b), (b, b)))
        parts.append([start[0], slope[0], aa, 2 * ab, bb])
    curves = np.concatenate(parts, axis=1)
    pvalue = _share(_exceeding(distances[0] / error, curves), draws, enumerated)
    return WildTest(statistic, pvalue, draws, kind, enumerated, error, curves)
