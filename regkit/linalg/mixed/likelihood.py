"""The deviance at given covariances, with the residual variance profiled out, and its derivatives.

A factor's covariance, over the residual variance, is ``basis @ share @ basis.T``. Derivatives are
in the shares, flattened; a basis that suits the covariance keeps them all of one size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linalg.factor import invert_upper
from regkit.linalg.mixed.elimination import Elimination, Groups
from regkit.linalg.mixed.stacks import factored, inverted, outer, paired, product, transposed
from regkit.runtime import cached_property

# A crossed share of zero stands as this, which changes no digit and can be divided out again.
_TINY_SHARE = 1e-30


class Eliminated(NamedTuple):
    groups: Groups
    left: Array  # times Q'W, this gives Z'W under the precision so far, for any columns W
    square: Array  # Z'Z under that precision


class Effects(NamedTuple):
    """Of one factor, in its basis; P is the precision of the residuals."""

    precision: Array  # each group's Z'PZ
    scores: Array  # each group's Z'Py, over the residual standard deviation


class Likelihood:
    """Raises LinAlgError where the residual variance is lost in rounding."""

    def __init__(
        self, plan: Elimination, reml: bool, bases: Sequence[Array], shares: Array
    ) -> None:
        self.plan, self.reml, self.bases, products = plan, reml, bases, plan.products
        self.flat, self.shares = shares, products.squares(shares)
        self.df = products.nobs - reml * products.rank
        self.levels: list[list[Eliminated]] = []
        tail, carried, log_det = plan.tail.copy(), plan.carried, 0.0
        for level, k in enumerate(plan.chain):
            parts, size = plan.first, len(bases[k])
            if level:
                parts = [Groups(slice(None), *factored(carried[:size] + plan.upper[level - 1]))]
            self.levels.append([])
            for part in parts:
                root = bases[k].T @ part.root
                spread = outer(self.shares[k] @ root, root) + np.eye(size)[:, :, None]
                inverse, logs = inverted(spread)
                left = product(transposed(root), inverse)
                self.levels[-1].append(Eliminated(part, left, product(left, root)))
                weighted, log_det = product(inverse, part.later), log_det + logs
                rows = part.add(tail, weighted - part.later if level else weighted)
            if level:
                carried = plan.raised(level, rows + carried[size:, size:])
            elif plan.parents:
                carried = carried + plan.raised(0, rows)
        self._axes = {}
        for k in plan.crossed:
            values, turn = np.linalg.eigh(self.shares[k])
            self._axes[k] = turn, np.sqrt(np.maximum(values, _TINY_SHARE))
        self._scaled = self._both_sides(tail, back=False)
        diagonal = np.einsum("ii->i", tail)[: plan.random]
        plain = diagonal.copy()
        diagonal += 1.0
        self.root = np.linalg.cholesky(tail.T).T
        diagonal[:] = plain
        self._integrated = plan.width - 1 if reml else plan.random
        self.log_det = log_det + 2 * float(np.log(self.root.diagonal()[: self._integrated]).sum())
        self.scale = float(self.root[-1, -1]) ** 2 / self.df
        self.deviance = self.log_det + self.df * (math.log(2 * math.pi * self.scale) + 1)
        if not math.isfinite(self.deviance):
            raise np.linalg.LinAlgError

    def _both_sides(self, matrix: Array, back: bool) -> Array:
        """In place, from the crossed effects' columns to those of unit variance, or `back`."""
        for k, span in self.plan.crossed.items():
            root = self.bases[k] @ self._axes[k][0] * self._axes[k][1]
            for side in (matrix, matrix.T)[: matrix.ndim]:
                if len(root) == 1:
                    side[span] *= root[0, 0]
                else:
                    turned = (root if back else root.T) @ side[span].reshape(len(root), -1)
                    side[span] = turned.reshape(side[span].shape)
        return matrix

    @cached_property
    def _inverse(self) -> Array:
        return invert_upper(self.root)

    @cached_property
    def _unit_covariance(self) -> Array:
        columns = self._inverse[:, : self._integrated]
        return columns @ columns.T

    @cached_property
    def tail_covariance(self) -> Array:
        """Of the errors in the crossed effects and, under REML, in the fixed ones."""
        return self._both_sides(self._unit_covariance.copy(), back=True)

    @cached_property
    def fixed(self) -> tuple[Array, Array]:
        """The coefficients of X, and the inverse of the upper factor of their precision."""
        inverse = self._inverse[self.plan.random : -1, self.plan.random :]
        return -inverse[:, -1] * self.root[-1, -1], inverse[:, :-1]

    @cached_property
    def effects(self) -> list[Effects]:
        """From the tail down, each level's errors follow from those of the columns after it."""
        plan, own, found = self.plan, self.plan.products.own, {}
        residual = self._inverse[:, -1] * self.df**0.5
        for k, span in plan.crossed.items():
            (turn, roots), shape = self._axes[k], (*own[k].shape[::2], -1)
            rows = self._unit_covariance[span].reshape(shape), self._scaled[span].reshape(shape)
            blocks, back = np.einsum("agt,bgt->abg", *rows), turn / roots
            scores = -back @ residual[span].reshape(shape[:2])
            found[k] = Effects(product(back, back @ blocks), scores)
        residual = self._both_sides(residual, back=True)
        above = weights = None
        for level, k in reversed(list(enumerate(plan.chain))):
            size, _, count = own[k].shape
            found[k] = precision, scores = Effects(
                np.empty((size, size, count)), np.empty((size, count))
            )
            for groups, left, square in self.levels[level]:
                moved = product(left, groups.times(self.tail_covariance, above))
                explained = outer(outer(moved, groups.later), left)
                precision[:, :, groups.which] = square - explained
                scores[:, groups.which] = (left * groups.along(residual, weights)).sum(axis=1)
            if level:
                pull, parents = -self.bases[k] @ self.shares[k], plan.parents[level - 1]
                rows_, own_weights = product(pull, moved), pull @ scores
                top = np.concatenate([self.remaining(k, precision), rows_], axis=1)
                if above is not None and weights is not None:
                    side = transposed(rows_[:, : len(above)])
                    top = np.concatenate([top, np.concatenate([side, above], axis=1)])
                    own_weights = np.concatenate([own_weights, weights])
                above, weights = top.take(parents, -1), own_weights.take(parents, -1)
        return [found[k] for k in range(len(own))]

    def covariance(self, k: int) -> Array:
        return self.bases[k] @ self.shares[k] @ self.bases[k].T

    def remaining(self, k: int, precision: Array) -> Array:
        """The covariance of each group's effects, less what data of this precision tells."""
        pull = self.bases[k] @ self.shares[k]
        return self.covariance(k)[:, :, None] - product(pull, pull @ precision)

    def modes(self, k: int) -> Array:
        """Each group's predicted effects."""
        return self.bases[k] @ self.shares[k] @ self.effects[k].scores * self.scale**0.5

    @cached_property
    def seen(self) -> Array:
        """Minus the gradient of the residual sum of squares, over the residual variance."""
        return np.concatenate([(scores @ scores.T).ravel() for _, scores in self.effects])

    @cached_property
    def gradient(self) -> Array:
        return np.concatenate([part.sum(axis=2).ravel() for part, _ in self.effects]) - self.seen

    def hessian(self) -> Array:
        """Exact for one factor. For several it leaves out what passes between groups, which is
        little where there are many."""
        if len(self.bases) == 1:
            groups, left, square = self.levels[0][0]
            columns = self._inverse.T @ product(left, groups.later)
            weights = np.full(self._inverse.shape, float(self.reml))
            weights[-1] = weights[:, -1] = self.df
            pairs = (columns[:, None] @ columns.swapaxes(1, 2)).reshape(len(left) ** 2, -1)
            explained = outer(columns * weights.diagonal()[:, None], columns)
            return paired(square, 2 * explained - square) - pairs * weights.ravel() @ pairs.T
        hessian = -np.outer(self.seen, self.seen) / self.df
        for span, (precision, scores) in zip(self.plan.products.spans, self.effects):
            hessian[span, span] += paired(precision, 2 * scores[:, None] * scores - precision)
        return hessian

    def moved(self, change: Array) -> "Likelihood":
        return Likelihood(self.plan, self.reml, self.bases, self.flat + change)
