"""Absorbed slopes' variables, made orthonormal within each level, so that years cost no digits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.linalg.factor import ROUNDING
from regkit.records import Record

# What is left of a variable within a level is rounding below this share of its size. A new row
# gets more room before it counts as off the values that the level had.
_FLAT, _OFF = 4 * ROUNDING, 1e3 * ROUNDING


def _combined(turn: Array, anchors: Array, codes: Array, variables: Sequence[Array]) -> list[Array]:
    codes = codes.astype(np.intp, copy=False)
    moved = [x - anchor.take(codes) for x, anchor in zip(variables, anchors)]
    return [
        sum(
            (turn[s, t].take(codes) * moved[s - 1] for s in range(1, t + 1)), turn[0, t].take(codes)
        )
        for t in range(1, len(turn))
    ]


@dataclass(frozen=True, eq=False)
class Trends(Record):
    """For each absorbed factor, arrays whose last axis is its levels."""

    anchors: Sequence[Array]  # a value of each variable that the level has
    # Upper triangles, from the constant and the variables less their anchors to columns of mean
    # square 1. A column that does not vary in a level is zero there, and is kept in `flats`.
    turns: Sequence[Array]
    flats: Sequence[Array]

    def columns(self, i: int, codes: Array, variables: Sequence[Array]) -> list[Array]:
        return _combined(self.turns[i], self.anchors[i], codes, variables) if variables else []

    def unidentified(self, i: int, codes: Array, variables: Sequence[Array]) -> Array:
        """Rows that need a slope that their level has too few distinct values for."""
        found, flat, anchors = np.zeros(len(codes), dtype=bool), self.flats[i], self.anchors[i]
        if flat.any():
            sizes = _combined(np.abs(flat), -np.abs(anchors), codes, list(map(np.abs, variables)))
            for off, size in zip(_combined(flat, anchors, codes, variables), sizes):
                found |= np.abs(off) > _OFF * size
        return found

    def in_own_units(self, i: int, effects: Array) -> Array:
        """A row of constants, then of slopes on each variable; NaN where there is none."""
        turn = self.turns[i]
        found = np.einsum("stl,tl->sl", turn, effects.reshape(len(turn), -1))
        found[0] -= (found[1:] * self.anchors[i]).sum(axis=0)
        return np.where(turn.diagonal().T == 0, np.nan, found)


def anchors_of(codes: Array, size: int, variables: Sequence[Array]) -> Array:
    found = np.full((len(variables), size), np.nan)
    for anchor, values in zip(found, variables):
        anchor[codes] = values
    return found


def orthonormalised(anchors: Sequence[Array], products: Callable[[Trends], list[Array]]) -> Trends:
    """Modified Gram-Schmidt in all levels at once. `products` makes a pass over the rows for each
    level's cross-products of the columns so far, and each pass settles one more variable."""
    anchors = [np.nan_to_num(part) for part in anchors]
    turns = [np.repeat(np.eye(len(a) + 1)[:, :, None], a.shape[1], axis=2) for a in anchors]
    trends = Trends(anchors, turns, [np.zeros_like(turn) for turn in turns])
    sizes = {}
    for t in range(1, max(map(len, turns))):
        for i, (gram, turn) in enumerate(zip(products(trends), turns)):
            if t >= len(turn):
                continue
            count = np.maximum(gram[0, 0], 1)
            if t == 1:
                sizes[i] = np.abs(anchors[i]) + np.sqrt(gram.diagonal().T[1:] / count)
            for s in range(t):
                _eliminate(gram, turn, s)
            spread = np.sqrt(np.abs(gram[t, t]) / count)
            flat = spread <= _FLAT * (np.abs(turn[1:, t]) * sizes[i]).sum(axis=0)
            gram[t, t, flat] = 0.0
            _eliminate(gram, turn, t)
            trends.flats[i][:, t] = turn[:, t] * flat
            turn[:, t] /= np.where(flat, np.inf, spread)
    return trends


def _eliminate(gram: Array, turn: Array, s: int) -> None:
    """Take column s out of the later ones."""
    shares = gram[s, s + 1 :] / np.where(gram[s, s] > 0, gram[s, s], np.inf)
    turn[:, s + 1 :] -= turn[:, s, None] * shares
    gram[s + 1 :, s + 1 :] -= gram[s + 1 :, s, None] * shares


def block_inverses(blocks: Array) -> tuple[Array, Array]:
    """A generalised inverse of each level's cross-products, and which columns it keeps."""
    gram, kept = blocks.copy(), np.empty(blocks.shape[1:], dtype=bool)
    turn = np.repeat(np.eye(len(gram))[:, :, None], gram.shape[2], axis=2)
    for s in range(len(gram)):
        kept[s] = gram[s, s] > _FLAT * blocks[s, s]
        gram[s, s] *= kept[s]
        _eliminate(gram, turn, s)
    pivots = np.where(kept, gram.diagonal().T, np.inf)
    return np.einsum("stl,utl->sul", turn / pivots, turn), kept
