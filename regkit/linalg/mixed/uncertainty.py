"""How well the variances and the predicted effects are known."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.linalg.mixed.likelihood import Likelihood
from regkit.linalg.mixed.maximum import Point, differences
from regkit.linalg.mixed.stacks import product
from regkit.linalg.reference import Reference
from regkit.records import Record
from regkit.runtime import cached_property

# With less curvature than this in the deviance, a direction is left out, as lmerTest does.
_FLAT = 1e-8
# Cells of the tail that a batch of rows may fill.
_BATCH = 2_000_000


@dataclass(frozen=True, eq=False)
class VarianceSlopes(Reference):
    """Satterthwaite's approximation. The first axis of each array runs over independent errors in
    the variance parameters, and holds the change that one standard error makes."""

    fixed: Array  # in the covariance of the fit's coordinates, over the residual variance
    residual: Array  # in the residual variance, over itself
    groups: Array  # in the flattened covariances of the effects

    def relative(self, loadings: Array) -> Array:
        """The relative changes in the variance of each row's combination."""
        sizes = np.square(loadings).sum(axis=1)
        changes = [((loadings @ slope) * loadings).sum(axis=1) for slope in self.fixed]
        empty = np.broadcast_to(self.residual[:, None], np.shape(changes))
        return np.divide(changes, sizes, out=empty.copy(), where=sizes > 0)

    def df(self, loadings: Array) -> Array:
        return 2 / np.square(self.relative(loadings)).sum(axis=0)

    def joint(self, directions: Array) -> tuple[float, float]:
        """Fai and Cornelius match the mean of the sum of the squared t statistics."""
        df = self.df(directions.T)
        if df.min() <= 2:  # some have no mean
            return 1.0, float(df.mean()) if np.allclose(df, df[0], rtol=1e-6) else 2.0
        return 1.0, 2 + 1 / float(np.mean(1 / (df - 2)))


@dataclass(frozen=True, eq=False)
class PendingSlopes(Reference):
    """The same, worked out when a test first needs them."""

    point: Point
    unit: float  # the square of the response's unit

    @cached_property
    def slopes(self) -> VarianceSlopes:
        at, chart = self.point.likelihood, self.point.chart()
        root = at.root[at.plan.random : -1, at.plan.random : -1]

        def variances(near: Likelihood) -> Array:
            spread, ratio = root @ near.fixed[1], near.scale / at.scale
            groups = [near.covariance(k).ravel() for k in range(len(near.bases))]
            scaled = np.concatenate([*groups, [1.0], (spread @ spread.T).ravel()]) * ratio
            return np.concatenate([near.gradient, scaled])

        width, free = len(at.gradient), chart.shares > 0
        found = differences(at, variances, exact=True)
        values, vectors = np.linalg.eigh(chart.curvature(found[:, :width])[free][:, free])
        errors = vectors[:, values > _FLAT] * np.sqrt(2 / values[values > _FLAT])
        # The residual variance has one more error of its own, which scales everything.
        slopes = (chart.jacobian[:, free] @ errors).T @ found[:, width:]
        slopes = np.vstack([slopes, variances(at)[width:] * (2 / at.df) ** 0.5])
        return VarianceSlopes(
            slopes[:, width + 1 :].reshape(len(slopes), *root.shape),
            slopes[:, width],
            slopes[:, :width] * at.scale * self.unit,
        )

    def df(self, loadings: Array) -> Array:
        return self.slopes.df(loadings)

    def joint(self, directions: Array) -> tuple[float, float]:
        return self.slopes.joint(directions)

    def for_saving(self) -> Reference:
        return self.slopes


@dataclass(frozen=True, eq=False)
class EffectErrors(Record):
    """The joint covariance of the errors in all effects, over the residual variance, in factored
    form. Each factor's effects come a column at a time, and X's come last."""

    conditional: tuple[Array, ...]  # of each group's effects, were the fixed ones known
    # Rows, columns and values of two sparse matrices: the covariance of each eliminated group
    # given all later effects, and how it follows those.
    own: tuple[Array, Array, Array]
    pull: tuple[Array, Array, Array]
    places: Array  # of the tail's effects
    tail: Array
    rank: int  # of X

    @cached_property
    def _matrices(self) -> list[sparse.csr_array]:
        shape = (sum(len(c) * c.shape[2] for c in self.conditional) + self.rank,) * 2
        return [sparse.csr_array((v, (i, j)), shape) for i, j, v in (self.own, self.pull)]

    def _independent(self, rows: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
        """Combinations of the errors, as weights on their independent parts and on the tail."""
        total = rows
        for _ in self.conditional:  # no chain of levels is longer
            total = total + (rows := rows @ self._matrices[1])
        return total, total[:, self.places].toarray()

    def covariance(self, rows: sparse.csr_array) -> Array:
        """Of each row's combination of the errors with each other's."""
        total, tail = self._independent(rows)
        return (total @ self._matrices[0] @ total.T).toarray() + tail @ self.tail @ tail.T

    def variances(self, rows: sparse.csr_array) -> Array:
        found, size = [np.zeros(0)], max(_BATCH // max(len(self.tail), 1), 1)
        for start in range(0, rows.shape[0], size):
            total, tail = self._independent(rows[start : start + size])
            own = (total @ self._matrices[0] * total).sum(axis=1)
            found.append(own + (tail @ self.tail * tail).sum(axis=1))
        return np.concatenate(found)


def _entries(parts: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
    flat = [[a[part[2] != 0] for a in np.broadcast_arrays(*part)] for part in parts]
    rows, columns, values = (np.concatenate(part) for part in zip(*flat))
    return rows, columns, values


def effect_errors(best: Likelihood) -> EffectErrors:
    plan, own = best.plan, best.plan.products.own
    known, at = (
        best if best.reml == reml else Likelihood(plan, reml, best.bases, best.flat)
        for reml in (False, True)
    )
    edges = [0, *itertools.accumulate(len(part) * part.shape[2] for part in own)]
    places = [np.arange(*edges[k : k + 2]).reshape(len(own[k]), -1) for k in range(len(own))]
    fixed = edges[-1] + np.arange(plan.products.rank + 1)
    tail = np.concatenate([*(places[k].ravel() for k in plan.crossed), fixed])
    owns, pulls = [], []
    for level, k in enumerate(plan.chain):
        above = [places[m][:, plan.products.cells[k, m].second] for m in plan.chain[level + 1 :]]
        for groups, left, square in at.levels[level]:
            here = places[k][:, groups.which]
            if groups.columns is None:
                later = np.vstack([*above, np.repeat(tail[:, None], here.shape[1], axis=1)])
            else:
                later = tail[groups.columns]
            values = product(-at.bases[k] @ at.shares[k], product(left, groups.later))
            owns.append((here[:, None], here, at.remaining(k, square)))
            pulls.append((here[:, None], later[:-1], values[:, :-1]))  # the last column is y
    return EffectErrors(
        tuple(known.remaining(k, part.precision) for k, part in enumerate(known.effects)),
        _entries(owns), _entries(pulls), tail[:-1], at.tail_covariance[:-1, :-1],
        plan.products.rank,
    )  # fmt: skip
