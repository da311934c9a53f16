"""A start for the Poisson with absorbed effects, by iterative proportional fitting.

Given the rest, each factor's effects have a closed form that costs one sum by level, where a Newton
step must absorb every column. On well-linked levels this alone converges.
"""

import math

import numpy as np

from regkit.arrays import Array
from regkit.linalg.block import Block, Dummies, gram, level_sums
from regkit.sample.predictor import FixedEffects, Predictor
from regkit.sample.rows import Rows
from regkit.sample.scanning import PART

_MOST_ROUNDS, _MOST_HALVINGS = 20, 8
# A round's gain: over the response's sum, where Newton's method finds nothing left to do; and over
# the last round's, where that method is the quicker way.
_CONVERGED, _SLOW = 1e-20, 0.1
_FRESH = 1e-3  # the curvature is kept once the slopes gain less than this of the response's sum
_COLLINEAR = 1e-9
_WIDEST, _FEWEST_ROWS = 100, 20_000  # beyond these it saves nothing


class _Scaling:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.coding = rows, rows.design.coding
        self.keys, codes = rows.absorbed_levels
        self.codes = [part.astype(np.intp, copy=False) for part in codes]
        self.order = np.argsort([len(keys) for keys in self.keys])  # the largest last
        self.target = rows.response if rows.weights is None else rows.response * rows.weights
        self.sums = [np.bincount(part, self.target) for part in self.codes]
        self.effects = [np.zeros(len(keys)) for keys in self.keys]
        self.slopes = np.zeros(len(rows.design.names))
        self.means = np.exp(rows.offset) * (
            np.ones(rows.count) if rows.weights is None else rows.weights
        )

    def scale(self, factor: int) -> float:
        """Fit one factor's effects, and give twice the gain in the likelihood."""
        ratios = self.sums[factor] / np.bincount(self.codes[factor], self.means)
        self.means *= ratios.take(self.codes[factor])
        self.effects[factor] += (moves := np.log(ratios))
        return float(self.sums[factor] @ np.square(moves))

    def curvature(self) -> tuple[Array, Array]:
        """Its inverse within the largest factor, and that factor's means of the columns."""
        codes, size = self.codes[self.order[-1]], len(self.keys[self.order[-1]])

        def sums(where: slice, block: Block) -> Array:
            columns, means = block.solid(), self.means[where]
            by_level = level_sums(Dummies(0, size, codes[where], means), columns)
            return np.vstack([gram(Block(columns).scale(np.sqrt(means)).dense), by_level])

        squares, by_level = np.split(
            self.rows.total(sums, PART, plain=True), [len(self.rows.shift)]
        )
        centres = by_level / by_level[:, :1]
        within = self.coding.square(squares - by_level.T @ centres)[:-1, :-1]
        norms = np.sqrt(self.coding.square(squares).diagonal()[:-1])
        units = np.outer(*[np.where(norms > 0, norms, 1.0)] * 2)
        values, vectors = np.linalg.eigh(within / units)
        vectors, values = vectors[:, values > _COLLINEAR], values[values > _COLLINEAR]
        return vectors / values @ vectors.T / units, self.coding.columns(centres)[:, :-1]

    def score(self) -> Array:
        def sums(where: slice, block: Block) -> Array:
            return block.cross((self.target[where] - self.means[where])[:, None])[:, 0]

        return self.coding.columns(self.rows.total(sums, plain=True))[:-1]

    def move(self, step: Array, centres: Array, careful: bool) -> None:
        """Along a step of the slopes, which the largest factor's effects follow."""
        main, raw, against = self.order[-1], self.coding.to_raw(step), centres @ step

        def moves(where: slice, block: Block) -> Array:
            return block.times(raw) - against.take(self.codes[main][where])

        index, share = self.rows.each(moves, plain=True), 1.0
        for _ in range(_MOST_HALVINGS * careful):
            if share * (self.target @ index) >= self.means @ np.expm1(share * index):
                break
            share /= 2
        self.means *= np.exp(index if share == 1 else share * index, out=index)
        self.slopes += share * step
        self.effects[main] -= share * against


def scaled_start(count: int, rows: Rows) -> list[Predictor]:
    """One start, if these are all `count` rows and it is worth finding."""
    if not _FEWEST_ROWS < count == rows.count or len(rows.shift) > _WIDEST:
        return []
    with np.errstate(all="ignore"):
        fit, last, fresh = _Scaling(rows), math.inf, True
        total = float(fit.sums[0].sum())
        for number in range(_MOST_ROUNDS):
            gain = sum(map(fit.scale, fit.order))
            if not math.isfinite(gain):
                return []
            if fresh:
                inverse, centres = fit.curvature()
            step = inverse @ (score := fit.score())
            fresh, gain = step @ score > _FRESH * total, gain + step @ score
            fit.move(step, centres, careful=fresh)
            rate = gain / last if number else 1.0
            if gain * rate < _CONVERGED * total / 10 or (number > 2 and not fresh and rate > _SLOW):
                break
            last = gain
    return [Predictor(fit.slopes, 0.0, FixedEffects(fit.keys, fit.effects, 0, False))]
