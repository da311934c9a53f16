"""Cross-products of the raw columns, which add up over blocks, folds and partitions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.linalg import extended
from regkit.linalg.block import Block, add_product, add_square
from regkit.linalg.extended import Pair


@dataclass(frozen=True)
class Coding:
    """The linear map from raw columns to the model's: a selection, or a sparse matrix."""

    raw_width: int
    selection: Array | None = None
    matrix: Any = None
    single: tuple[int, ...] = ()  # the model columns that were stored as float32
    rounded: tuple[int, ...] = ()  # those of them that lost digits by it
    stored: tuple[int, ...] = ()  # the columns that may have been made from those digits

    def columns(self, raw: Array) -> Array:
        """``raw @ map``."""
        if self.selection is None:
            return raw @ self.matrix
        return raw[:, self.selection] if raw.ndim == 2 else raw[..., self.selection]

    def square(self, raw: Array) -> Array:
        """``map.T @ raw @ map``, for a symmetric matrix."""
        if self.selection is None:
            return self.matrix.T @ (raw @ self.matrix)
        return raw.take(self.selection, axis=0).take(self.selection, axis=1)

    def exact_square(self, raw: Pair) -> Pair:
        if self.selection is not None:
            return self.square(raw[0]), self.square(raw[1])
        # Extended products are accurate relative to column norms, so the columns are levelled.
        unit = extended.power_above(np.sqrt(np.abs(raw[0].diagonal())))
        scale = np.outer(unit, unit)
        coding = self.matrix.toarray() * unit[:, None]
        pair = coding, np.zeros_like(coding)
        return extended.cross(extended.cross((raw[0] / scale, raw[1] / scale), pair), pair)

    def bound(self, raw: Array) -> Array:
        """A bound for each model column from one for each raw column."""
        return raw @ abs(self.matrix) if self.selection is None else raw[self.selection]

    def to_raw(self, coefficients: Array, response: float = 0.0) -> Array:
        """Coefficients of the model's columns, and one of the response, for the raw columns."""
        last = np.full((1, *coefficients.shape[1:]), response)
        coefficients = np.concatenate([coefficients, last])
        if self.selection is None:
            return self.matrix @ coefficients
        raw = np.zeros((self.raw_width, *coefficients.shape[1:]))
        raw[self.selection] = coefficients
        return raw


@dataclass(frozen=True)
class Moments:
    """The weighted cross-products of ``raw - shift``. Raw column 0 is the constant."""

    gram: Array
    shift: Array
    count: int
    loss: float = 0.0  # of the rows, where they have a working response

    def __add__(self, other: "Moments") -> "Moments":
        if not self.count:
            return other
        gram = self.gram + other.moved(self.shift)
        return Moments(gram, self.shift, self.count + other.count, self.loss + other.loss)

    def moved(self, shift: Array) -> Array:
        """The cross-products about another shift."""
        move = self.shift - shift
        if not move.any():
            return self.gram
        half = np.outer(move, self.gram[0] + 0.5 * self.gram[0, 0] * move)
        return self.gram + (half + half.T)

    def embedded(self, places: Array, width: int) -> "Moments":
        """The same sums, with the columns at `places` among more."""
        gram, shift = np.zeros((width, width)), np.zeros(width)
        gram[np.ix_(places, places)] = self.gram
        shift[places] = self.shift
        return replace(self, gram=gram, shift=shift)

    @property
    def finite_loss(self) -> float:
        return self.loss if np.isfinite(self.gram.trace()) else np.nan

    @property
    def norms(self) -> Array:
        return np.sqrt(np.abs(self.gram.diagonal()))


def cross_products(blocks: Iterable[Block], width: int) -> Array:
    half = np.zeros((width, width))
    for block in blocks:
        add_square(half, block)
    return half + half.T


def add_exact(halves: Array, block: Block, roots: Array | None, whole: Moments) -> None:
    """Add an unshifted, unweighted block to four sums, three of which are free of rounding.

    The grids come from the ordinary moments of the `whole` sample, so the sums stay exact
    however the rows are divided and merged. `roots` are the square roots of the weights.
    """
    unit, dense = extended.power_above(whole.norms), block.dense.shape[1]

    def cut(high: Array, low: Any, unit: Array, roots: Array | None) -> tuple[Array, ...]:
        if roots is not None:
            high, error = extended.two_product(high, roots)
            low = error + low * roots
        first, second, third = extended.slices(high, low, unit, whole.count)
        return first, second, third, high - 0.5 * third

    shifted = extended.two_sum(block.dense, -whole.shift[:dense])
    dense_cuts = cut(*shifted, unit[:dense], None if roots is None else roots[:, None])
    dummy_cuts = [
        cut(
            np.ones(len(block)) if s.values is None else s.values, 0.0, unit[s.span][s.codes], roots
        )
        for s in block.dummies
    ]
    first, second, third, most = (
        Block(part, tuple(s._replace(values=c[i]) for s, c in zip(block.dummies, dummy_cuts)))
        for i, part in enumerate(dense_cuts)
    )
    add_square(halves[0], first)
    add_product(halves[1], first, second)
    add_square(halves[2], second)
    add_product(halves[3], most, third)


def add_fine(halves: Array, block: Block, whole: Moments) -> None:
    """Add an unshifted block to two of those sums: one free of rounding, and the rest, which is
    so small that about 23 digits are left. The block is overwritten."""
    unit, low = extended.power_above(whole.norms), block.dense
    shift, grid = whole.shift[: low.shape[1]], unit[: low.shape[1]] * extended.GRID
    coarse, both = np.rint(shift / grid) * grid, low - shift
    high = extended.leading(both, unit[: len(shift)])
    highs, lows, boths = [], [], []
    for s in block.dummies:
        if s.values is None:
            highs.append(s)
            boths.append(s._replace(values=np.full(len(low), 2.0)))
        else:
            own = extended.leading(s.values, unit[s.span][s.codes])
            highs.append(s._replace(values=own))
            boths.append(s._replace(values=own + s.values))
            lows.append(s._replace(values=s.values - own))
    add_square(halves[0], Block(high, tuple(highs)))
    both += high
    high += coarse
    low -= high
    low -= shift - coarse
    add_product(halves[3], Block(both, tuple(boths)), Block(low, tuple(lows)), 0.5)


def exact_gram(halves: Array) -> Pair:
    return extended.total(half + half.T for half in halves)
