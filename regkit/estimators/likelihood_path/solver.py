"""The penalised likelihood along a grid of penalties, for all rows and for each training set.

Newton's method, with step control, finds a rough solution at a few anchors along the grid. Between
two anchors the information is interpolated and then held fixed, while exact scores drive every
penalty and fold to its solution together: a pass is then two matrix products. Whatever fails to
converge quickly that way gets Newton's method to itself.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.likelihood_path.passes import Loss, Passes, column_sums
from regkit.estimators.penalty_path import GRID_SIZE, Settings, sparse_grid
from regkit.estimators.step_control import settle
from regkit.linalg.active_set import Quadratic
from regkit.linalg.factor import ROUNDING
from regkit.linalg.subspace import singular_triples
from regkit.runtime import tracked

ALL = -1  # the training set of all rows
_ANCHOR_RATIO, _MOST_BETWEEN = 2.15, 16  # the information changes little over such a stretch
# A step's gain over the null loss: for an anchor, which only guides, and for a solution.
_ROUGH, _EXACT = 1e-4, 1e-19
# The same in a training set, for each row. That leaves 8 digits of the held-out deviance.
_HELD_OUT, _MOST_HELD_OUT = 2e-18, 1e-12
_SLOW, _MOST_SWEEPS = 0.5, 40  # the share of its last gain that a quick step may still have
_ALL_COLUMNS = 200  # with more, the information covers just the columns that may be in use
_NEARLY_IN, _LEAST_ENTERING = 0.7, 20
_CONSTANT = 1e-13  # a variance, over the mean square, that is rounding
_DROWNED = 1e-8


class Point(NamedTuple):
    at: Array
    loss: float  # with the penalty
    score: Array  # without it
    columns: Array
    information: Array  # of those columns, by fold
    step: Array
    gain: float
    size: float


@dataclass
class _Job:
    """One penalty and training set, on its way to a solution."""

    part: int
    alpha: float
    at: Array
    information: Array
    gain: float = np.inf


def unconverged() -> RegkitError:
    return RegkitError(
        "The penalised fit did not converge. The likely cause is a tiny penalty on columns that "
        "separate the response, or a link that lets means leave their range. Use a larger penalty, "
        "or the family's usual link."
    )


class Solver:
    """`trains` marks the folds of each training set; the set of all rows is added as the last."""

    def __init__(self, passes: Passes, loss: Loss, settings: Settings, trains: Array) -> None:
        self.passes, self.loss, self.ratio = passes, loss, settings.l1_ratio or 0.0
        design = passes.sample.design
        self.trains = np.vstack([trains, np.ones(passes.count, dtype=bool)])
        sums = np.tensordot(self.trains, passes.sums(column_sums), 1)
        self.weights = sums[:, 0, 0]
        self._offset, self._mean = sums[ALL, 1:, -1] / self.weights[ALL]
        gaps = (sums[:, 2, -1] / self.weights)[:, None] - np.array(loss.family.edges)
        if (np.abs(gaps) <= ROUNDING * np.array(loss.family.edges)).any():
            raise RegkitError(
                f"{design.response} is constant in the training rows of some fold, so they have no "
                "finite estimate. Use fewer folds, or folds that share out the rarer outcome."
            )
        means, squares = (sums[:, n, :-1] / self.weights[:, None] for n in (1, 2))
        variances, shift = squares - means**2, design.coding.columns(passes.sample.shift)[:-1]
        varies = variances > np.maximum(_CONSTANT * squares, np.square(ROUNDING * shift))
        self.spreads: Array = np.sqrt(variances * varies)[ALL]
        # A column may be constant in a training set, or seem so beside an extreme held-out row.
        self.is_drowned = bool(((variances < _DROWNED * squares) & varies[ALL]).any())
        self.live = varies | (design.owners < 0) if design.formula.intercept else squares > 0
        self.free = (design.owners < 0) | np.isin(design.owners, settings.unpenalized)
        self.scales: Array = ~self.free * np.sqrt(
            np.where(varies & settings.standardize, variances, 1.0)
        )
        self._rotation: Array | None = None
        if (
            not self.ratio
            and passes.count == 1
            and passes.kept
            and len(shift) > passes.sample.count
        ):
            self._rotate()

    def _rotate(self) -> None:
        """A ridge solution lies in the span of the rows, which here are fewer than the columns."""
        chunks, shrunk = self.passes.kept, self.live[ALL] & ~self.free
        free, scales = np.flatnonzero(self.live[ALL] & self.free), self.scales[ALL, shrunk]
        rows = np.vstack([chunk.x[:, shrunk] for chunk in chunks]) / scales
        directions = singular_triples(rows)[2] / scales
        self._rotation = turn = np.zeros((len(free) + len(directions), len(shrunk)))
        turn[np.arange(len(free)), free], turn[len(free) :, shrunk] = 1.0, directions
        self.passes.kept = [chunk._replace(x=chunk.x @ turn.T) for chunk in chunks]
        self.free, self.live = np.arange(len(turn)) < len(free), np.ones((1, len(turn)), dtype=bool)
        self.scales = 1.0 * ~self.free[None]

    def unrotated(self, coefficients: Array) -> Array:
        return coefficients if self._rotation is None else coefficients @ self._rotation

    def _penalties(self, part: int, alpha: float) -> tuple[Array, Array]:
        """Each column's weight on its absolute value, and on half its square."""
        size, scales = alpha * self.weights[part], self.scales[part]
        return size * self.ratio * scales, size * (1 - self.ratio) * scales**2

    def _information(self, at: Array, columns: Array, part: int = ALL) -> Array:
        return self.passes.sums(partial(self.loss.information, at, columns, self.trains[part]))

    def _columns(self, part: int, at: Array, score: Array, l1: Array) -> Array:
        """Those in use, and those whose scores press hardest to enter."""
        if len(at) <= _ALL_COLUMNS or not self.ratio:
            return np.arange(len(at))
        used = (at != 0) | self.free
        pressure = np.abs(score) / np.where(used | ~self.live[part], np.inf, l1)
        strongest = np.argsort(-pressure)[: _LEAST_ENTERING + np.count_nonzero(used)]
        used[strongest[pressure[strongest] > _NEARLY_IN]] = True
        return np.flatnonzero(used)

    def _point(self, part: int, alpha: float, at: Array, ceiling: float) -> Point | None:
        """With an `alpha` of zero, the penalised columns stay out."""
        sums = self.passes.sums(partial(self.loss.value_and_score, at, self.trains[part]))
        (l1, l2), score = self._penalties(part, alpha), sums[:, 1:].sum(axis=0)
        loss = sums[:, 0].sum() + l1 @ np.abs(at) + l2 @ at**2 / 2
        if not (loss <= ceiling and np.isfinite(loss + score.sum())):
            return None
        columns = self._columns(part, at, score, l1) if alpha else np.flatnonzero(self.free)
        by_fold, step = self._information(at, columns, part), np.zeros(len(at))
        information, own = by_fold.sum(axis=0), at[columns]
        if not np.isfinite(information).all():
            return None
        quadratic = Quadratic(information, l1[columns], l2[columns], self.live[part, columns])
        step[columns], gain = quadratic.step(own, score[columns])
        size = float(np.abs(own) @ np.abs(information) @ np.abs(own))
        return Point(at, loss, score, columns, by_fold, step, gain, size)

    def _newton(self, part: int, alpha: float, start: Array, enough: float = 0.0) -> Point:
        """To the minimum, or until a step gains less than is `enough`."""

        def tried(at: Array, ceiling: float) -> Point | None:
            point = self._point(part, alpha, at, ceiling)
            return point._replace(gain=0.0) if point and point.gain < enough else point

        def follow(point: Point, share: float, ceiling: float) -> Point | None:
            return tried(point.at + share * point.step, ceiling)

        if (first := tried(start, np.inf)) is not None:
            last, converged = settle(first, follow)
            if converged:
                return last
        raise unconverged()

    def null(self) -> Point:
        """The fit of the unpenalised columns."""
        start = np.zeros(len(self.free))
        if self.passes.sample.design.formula.intercept:
            with np.errstate(all="ignore"):
                start[0] = self.loss.link.index(np.array([self._mean]))[0] - self._offset
        return self._newton(ALL, 0.0, start)

    def grid(self, null: Point) -> Array:
        shrunk, weight = np.flatnonzero(self.live[ALL] & ~self.free), self.weights[ALL]
        scales, nobs = self.scales[ALL, shrunk], self.passes.sample.nobs
        if self.ratio:
            return sparse_grid(null.score[shrunk] / scales, weight * self.ratio, nobs)
        sizes = self._information(null.at, shrunk).sum(axis=0).diagonal() / scales**2 / weight
        sizes = sizes if len(sizes) else np.ones(1)
        return np.geomspace(1e3 * sizes.max(), 1e-2 * sizes.min() / nobs, GRID_SIZE)

    def _scores(self, jobs: list[_Job]) -> Array:
        at, trains = np.array([job.at for job in jobs]), self.trains[[job.part for job in jobs]]
        return self.passes.sums(partial(self.loss.scores, at, trains))

    def _sweep(self, jobs: list[_Job], scores: Array, columns: Array, enough: float) -> None:
        """Solve the jobs, whose `scores` are given, each under its own fixed information."""
        own = slice(None) if len(columns) == len(self.free) else columns
        waiting, failed = [], []
        for job in jobs:
            (l1, l2), live = self._penalties(job.part, job.alpha), self.live[job.part]
            quadratic, bounds = Quadratic(job.information, l1[own], l2[own], live[own]), l1.copy()
            bounds[own] = bounds[~live] = np.inf
            waiting.append((job, job.at.copy(), quadratic, bounds))
        for sweep in range(_MOST_SWEEPS):
            pending, waiting = waiting, []
            if sweep:
                scores = self._scores([job for job, *_ in pending]).sum(axis=0)
            for entry, score in zip(pending, scores):
                job, _, quadratic, bounds = entry
                if not (np.abs(score) < bounds).all():  # undefined, or another column must enter
                    failed.append(entry)
                    continue
                before, (step, job.gain) = job.gain, quadratic.step(job.at[own], score[own])
                job.at[own] += step
                # What is left to gain falls as the last gains did, give or take a factor.
                rate = min(10 * job.gain / before, 1.0) if sweep and job.part != ALL else 1.0
                if job.gain * rate > enough:
                    (waiting if job.gain < _SLOW * before else failed).append(entry)
            if not waiting:
                break
        for job, start, _, _ in failed + waiting:
            point = self._newton(job.part, job.alpha, start, enough)
            job.at = point.at + point.step

    def _stretch(
        self, alphas: Array, shares: Array, ends: tuple[Point, Point], unit: float
    ) -> Array:
        """The solutions by training set, at penalties that lie some `shares` between anchors."""
        columns = np.union1d(np.flatnonzero(ends[0].at + ends[0].step), ends[1].columns)
        low, high = (
            end.information
            if np.array_equal(end.columns, columns)
            else self._information(end.at, columns)
            for end in ends
        )
        low, high = (np.tensordot(self.trains, by_fold, 1) for by_fold in (low, high))
        first, last = (end.at + end.step for end in ends)

        def job(part: int, n: int, at: Array) -> _Job:
            return _Job(part, alphas[n], at, low[part] + shares[n] * (high[part] - low[part]))

        whole = [job(ALL, n, first + share * (last - first)) for n, share in enumerate(shares)]
        self._sweep(whole, self._scores(whole).sum(axis=0), columns, _EXACT * unit)
        parts = itertools.product(range(len(self.trains) - 1), range(len(alphas)))
        if jobs := [job(part, n, whole[n].at * self.live[part]) for part, n in parts]:
            # Each starts from the solution of all rows, so one small pass gives every first score.
            scores = np.tensordot(self.trains[:-1], self._scores(whole), 1)
            held_out = min(_HELD_OUT * self.passes.sample.count, _MOST_HELD_OUT)
            self._sweep(jobs, scores.reshape(len(jobs), -1), columns, held_out * unit)
        return np.array([job.at for job in jobs + whole]).reshape(len(self.trains), len(alphas), -1)

    def paths(self, alphas: Array, null: Point) -> Array:
        """The solutions by training set and penalty."""
        anchors, unit = [0], null.loss + ROUNDING * null.size
        for n in range(1, len(alphas)):
            far = alphas[min(n + 1, len(alphas) - 1)] * _ANCHOR_RATIO < alphas[anchors[-1]]
            anchors += [n] * bool(far or n in (anchors[-1] + _MOST_BETWEEN, len(alphas) - 1))
        point, logs = self._newton(ALL, alphas[0], null.at, _ROUGH * unit), np.log(alphas)
        found = [self._stretch(alphas[:1], np.zeros(1), (point, point), unit)]
        for a, b in tracked(itertools.pairwise(anchors), "Fitting", len(anchors) - 1, "stretch"):
            ends = point, self._newton(ALL, alphas[b], found[-1][ALL, -1], _ROUGH * unit)
            shares = (logs[a + 1 : b + 1] - logs[a]) / (logs[b] - logs[a])
            found.append(self._stretch(alphas[a + 1 : b + 1], shares, ends, unit))
            point = ends[1]
        return np.concatenate(found, axis=1)

    def df(self, alpha: float, at: Array) -> float:
        """The trace of the hat matrix, among the columns in use."""
        columns = np.flatnonzero((at != 0) | (self.free & self.live[ALL]))
        information = self._information(at, columns).sum(axis=0)
        total = information + np.diag(self._penalties(ALL, alpha)[1][columns])
        sizes = np.outer(*[np.sqrt(total.diagonal())] * 2)
        inverse = np.linalg.pinv(total / sizes, _CONSTANT, hermitian=True)
        return round(float((inverse * information / sizes).sum()), 8)
