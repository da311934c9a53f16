"""The simplex method for the check loss, with steps that pass many rows at once.

A vertex fits as many rows exactly as there are columns: the corners. It is a minimum when their
dual values lie within their bounds. Barrodale and Roberts (1973) give the long steps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linalg.block import Block
from regkit.runtime import tracked

# The rounding of a short sum of products, over the size of its terms.
ROUNDING = 32 * np.finfo(float).eps
# Tied rows are parted by amounts that floats keep apart from each other and from any real residual.
_APART = 1e-120
# A change in a row's fit, or in the objective that settles ties, below this share is rounding.
_NEGLIGIBLE = 1e-10
_REFRESH = 64
_FIRST_CROSSINGS = 128


@dataclass(frozen=True)
class Programme:
    """Rows whose columns, once multiplied by `basis`, are orthonormal in the whole sample."""

    block: Block
    basis: Array | None  # None if they are so already
    response: Array
    weights: Array
    norms: Array  # of the rows
    rounding: float  # in a residual, over the size of its terms
    noise: float  # in a sum of weighted rows over the whole sample

    def __len__(self) -> int:
        return len(self.response)

    def __getitem__(self, rows: Array) -> "Programme":
        dense = self.block.dense  # taken so that each column stays contiguous
        dummies = Block(dense[:, :0], self.block.dummies)[rows].dummies
        block = Block(dense.T.take(rows, axis=1).T, dummies)
        parts = self.response[rows], self.weights[rows], self.norms[rows]
        return Programme(block, self.basis, *parts, self.rounding, self.noise)

    def times(self, coordinates: Array) -> Array:
        return self.block.times(coordinates if self.basis is None else self.basis @ coordinates)

    def cross(self, values: Array) -> Array:
        if self.basis is None:
            return values @ self.block.dense
        return self.block.cross(values[:, None])[:, 0] @ self.basis

    def rows(self, which: Array) -> Array:
        return (
            self.block.dense[which] if self.basis is None else self.block[which].times(self.basis)
        )

    def tolerance(self, coordinates: Array) -> Array:
        """The residuals below which rows count as fitted exactly."""
        return self.rounding * (np.abs(self.response) + self.norms * np.linalg.norm(coordinates))


class Vertex(NamedTuple):
    coordinates: Array
    corners: Array  # a row for each column, or -1 where a coordinate is still held at its start
    above: Array | None = None  # the side on which each row was counted
    flat: bool = False  # whether the loss is level along some edge
    ray: Array | None = None  # a direction in which no row stops the descent

    @classmethod
    def start(cls, coordinates: Array) -> "Vertex":
        return cls(coordinates, np.full(len(coordinates), -1))


def _crossings(speeds: Array, gains: Array, need: float) -> Array | None:
    """The rows that a step reaches, fastest first, up to where their gains exceed `need`."""
    count, most = len(speeds), _FIRST_CROSSINGS
    while True:
        # Few rows are near enough to matter, and a thinned sample tells which.
        step = min(most // 16, count // (4 * most))
        limit = np.partition(speeds[::step], -most // step)[-most // step] if step else 0.0
        near = (speeds >= limit if limit > 0 else speeds > 0).nonzero()[0]
        near = near[speeds[near].argsort()[::-1]]
        last = gains[near].cumsum().searchsorted(need, "right")
        if last < len(near):
            return near[: last + 1]
        if not limit > 0:
            return None
        most *= 8


class _Walk:
    """The state of a descent. Corners have infinite residuals, so that no step crosses them."""

    def __init__(self, rows: Programme, q: float, pull: Array, start: Vertex) -> None:
        self.rows, self.q, self.pull, self.start = rows, q, pull, start.coordinates
        self.corners, self.floors = start.corners.copy(), _NEGLIGIBLE * rows.norms
        self.apart = _APART * np.random.default_rng(0).uniform(1, 2, len(rows))
        self.idle = np.zeros(len(self.start), dtype=bool)  # coordinates that no row bears on
        self.size = 0.0  # of the coordinates, squared, when the tolerance was last set
        self.invert()
        self.residuals = rows.response - rows.times(self.coordinates)
        self.tolerance = rows.tolerance(self.coordinates) + 2 * _APART
        self.sides = np.where(self.residuals > 0, 1.0, -1.0)
        self.residuals[self.corners[self.corners >= 0]] = np.inf
        self.sides[self.corners[self.corners >= 0]] = 0.0
        self.part_ties()
        self.add_up()

    def invert(self) -> None:
        real, matrix, values = self.corners >= 0, np.eye(len(self.start)), self.start.copy()
        matrix[real] = self.rows.rows(self.corners[real])
        values[real] = self.rows.response[self.corners[real]]
        self.inverse = np.linalg.inv(matrix)
        self.coordinates = self.inverse @ values
        self.coordinates += self.inverse @ (values - matrix @ self.coordinates)
        weights = np.where(real, self.rows.weights[self.corners], 0.0)
        self.middle, self.half = weights * (self.q - 0.5), weights / 2

    def add_up(self) -> None:
        slopes = np.where(self.sides == 0, 0.0, self.q - (self.sides < 0))
        self.total = self.pull + self.rows.cross(self.rows.weights * slopes)

    def part_ties(self) -> None:
        tied = (np.abs(self.residuals) <= self.tolerance).nonzero()[0]
        self.residuals[tied] = self.sides[tied] * self.apart[tied]

    def edge(self, lean: Array) -> tuple[int, float, float] | None:
        """The corner to release, the sign of the move, and how steeply the loss falls."""
        duals = -(self.total @ self.inverse) - self.middle
        lengths = np.sqrt(np.einsum("ij,ij->j", self.inverse, self.inverse))
        excess, signs = np.abs(duals) - self.half, np.where(duals > 0, -1.0, 1.0)
        slopes, noise = excess / lengths, self.rows.noise
        slopes[self.idle] = -np.inf
        if (held := (self.corners < 0) & ~self.idle).any():
            slopes = np.where(held, slopes + 2 * noise, -np.inf)
        j = int(slopes.argmax())
        if slopes[j] > noise:
            return j, signs[j], max(excess[j] - noise * lengths[j], 0.0)
        self.flat = slopes >= -noise
        leaning = np.where(self.flat, signs * (lean @ self.inverse) / lengths, 0.0)
        j = int(leaning.argmin())
        return (j, signs[j], 0.0) if leaning[j] < -_NEGLIGIBLE else None

    def step(self, j: int, sign: float, need: float) -> bool:
        """Move along an edge to its lowest point, if it has one."""
        rows, edge = self.rows, self.inverse[:, j].copy()
        moves = rows.times(sign * edge)
        sizes = np.abs(moves)
        moves[sizes < self.floors * (edge @ edge) ** 0.5] = 0.0
        crossed = _crossings(moves / self.residuals, sizes * rows.weights, need)
        if crossed is None:
            return False
        old, new = self.corners[j], crossed[-1]
        length = self.residuals[new] / moves[new]
        real = abs(self.residuals[new]) > 1e20 * _APART
        self.residuals -= length * moves
        x, changes = rows.rows(crossed), -self.sides[crossed] * rows.weights[crossed]
        changes[-1] = -rows.weights[new] * (self.q - (self.sides[new] < 0))
        self.total += changes @ x
        self.sides[crossed] *= -1
        self.residuals[new], self.sides[new], self.corners[j] = np.inf, 0.0, new
        if old >= 0:
            self.residuals[old], self.sides[old] = -sign * length, -sign
            self.total += rows.weights[old] * (self.q - (sign > 0)) * rows.rows(old[None])[0]
        self.middle[j], self.half[j] = rows.weights[new] * (self.q - 0.5), rows.weights[new] / 2
        along = x[-1] @ self.inverse
        edge /= along[j]
        self.inverse -= edge[:, None] * along
        self.inverse[:, j] = edge
        if real:
            self.coordinates = self.coordinates + edge * (sign * length * along[j])
            if (
                size := self.coordinates @ self.coordinates
            ) > 4 * self.size or 4 * size < self.size:
                self.size, self.tolerance = size, rows.tolerance(self.coordinates) + 2 * _APART
            self.part_ties()
        return True


def descend(rows: Programme, q: float, pull: Array, lean: Array, start: Vertex) -> Vertex | None:
    """Minimise the check loss less ``pull @ b``; and among the minima, ``lean @ b``.

    None if rounding keeps the method from ending.
    """
    walk, ray, fresh = _Walk(rows, q, pull, start), None, True
    for count in tracked(range(1, 10_000 + 1_000 * len(lean)), "Fitting", None, "step"):
        found = walk.edge(lean)
        if found is None and fresh:
            break
        if found is not None and not walk.step(*found):
            j, sign, need = found
            is_free = walk.corners[j] < 0 and not need
            if not (is_free and walk.step(j, -sign, 0.0)):
                ray, walk.idle[j] = sign * walk.inverse[:, j], True
                if not is_free:
                    walk.invert()
                    break
        if fresh := found is None or not count % _REFRESH:
            walk.invert()
            walk.add_up()
    else:
        return None
    flat = ray is None and bool(walk.flat.any())
    return Vertex(walk.coordinates, walk.corners, walk.sides > 0, flat, ray)
