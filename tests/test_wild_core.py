"""The wild cluster bootstrap against refitting every draw, on simulated rows."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg

from regkit.linalg import wild
from regkit.linalg.absorption import Absorption
from regkit.linalg.wild import cluster_sums, crossed_effects, draw_weights, effect_sums, wild_test


class Problem:
    def __init__(self, count, effects="", weighted=False, rows=160):
        random = np.random.default_rng(count)
        self.count = count
        self.clusters = np.append(np.arange(count), random.integers(0, count, rows - count) // 2)
        factors = {"c": self.clusters, "t": np.arange(rows) % 7, "s": random.integers(0, 4, rows)}
        self.effects = [factors[name] for name in effects]
        self.weights = random.lognormal(size=rows) if weighted else None
        self.roots = np.sqrt(self.weights) if weighted else np.ones(rows)
        values = random.normal(size=(rows, 4)) + random.normal(size=(count, 4))[self.clusters]
        self.x, self.y = values[:, :3], values[:, 3]

    def test(self, contrasts, values, **options):
        """The result, and the factor that takes distances to the contrasts' units."""
        both, absorption, crossed = np.column_stack([self.x, self.y]), None, None
        if self.effects:
            absorption = Absorption(self.effects, [c.max() + 1 for c in self.effects], self.weights)
        both = absorption.apply(both) if absorption else both * self.roots[:, None]
        q, triangle = np.linalg.qr(both[:, :3])
        coordinates, loadings = q.T @ both[:, 3], contrasts @ np.linalg.inv(triangle)
        residuals = both[:, 3] - q @ coordinates
        directions, units = np.linalg.qr(loadings.T)
        self.estimates = loadings @ coordinates
        distances = np.linalg.solve(units.T, self.estimates - values)
        sums = cluster_sums(q, residuals, directions, self.clusters, self.count)
        if absorption:
            by_level = effect_sums(absorption, q @ directions, residuals, self.clusters, self.count)
            crossed = crossed_effects(absorption, by_level)
        return wild_test(*sums, directions, distances, crossed=crossed, **options), units[0, 0]

    def refitted(self, contrasts, values, result, seed=0):
        design = np.hstack([self.x, *(np.eye(c.max() + 1)[c] for c in self.effects)])
        design, y = design * self.roots[:, None], self.y * self.roots
        solver, member = np.linalg.pinv(design, 1e-10), np.eye(self.count)[self.clusters]
        estimator = contrasts @ solver[:3]

        def wald(response):
            scores = estimator * (response - design @ (solver @ response)) @ member
            excess = estimator @ response - values
            return excess @ np.linalg.solve(scores @ scores.T, excess)

        fixed = design[:, :3] @ np.linalg.pinv(contrasts) @ values
        free = np.hstack([design[:, :3] @ linalg.null_space(contrasts), design[:, 3:]])
        mean = fixed + free @ np.linalg.pinv(free, 1e-10) @ (y - fixed)
        weights = np.hstack(list(draw_weights(result.weights, self.count, result.draws, seed)))
        found = np.array([wald(mean + (y - mean) * v[self.clusters]) for v in weights.T])
        found = found if result.enumerated else np.append(found, wald(y))
        return wald(y), np.mean(found >= wald(y) * (1 - 1e-9))


CONTRASTS = np.array([[1.0, -2.0, 0.0], [0.0, 1.0, 1.0]])


@pytest.mark.parametrize("restrictions", [1, 2])
@pytest.mark.parametrize(
    ("effects", "weighted"), [("", False), ("c", True), ("t", False), ("cts", True)]
)
@pytest.mark.parametrize(("count", "kind"), [(7, "rademacher"), (7, None), (30, None), (100, None)])
def test_pvalues_match_refits(count, kind, effects, weighted, restrictions):
    problem, contrasts = Problem(count, effects, weighted), CONTRASTS[:restrictions]
    values = np.array([0.1, -0.05])[:restrictions]
    result = problem.test(contrasts, values, draws=199, weights=kind, seed=5)[0]
    expected = problem.refitted(contrasts, values, result, seed=5)
    np.testing.assert_allclose([result.statistic, result.pvalue], expected, 1e-8)
    assert result.draws == (128 if kind else 199)
    assert result.weights == (kind or ("webb" if count == 7 else "rademacher"))


def test_each_row_as_a_cluster_with_absorbed_effects(monkeypatch):
    monkeypatch.setattr(wild, "_WORKSPACE", 500)
    problem = Problem(160, "ts", weighted=True)
    result = problem.test(CONTRASTS[:1], np.zeros(1), draws=99)[0]
    assert result.pvalue == pytest.approx(problem.refitted(CONTRASTS[:1], np.zeros(1), result)[1])


@pytest.mark.parametrize(("count", "effects"), [(8, ""), (25, "t")])
def test_the_interval_ends_where_refits_start_to_reject(count, effects):
    problem, contrasts = Problem(count, effects), CONTRASTS[:1]
    result, units = problem.test(contrasts, np.zeros(1), draws=399)
    for margin in result.interval(0.1):
        inside, outside = (
            problem.refitted(contrasts, problem.estimates + units * margin * by, result)[1]
            for by in (1 - 1e-6, 1 + 1e-6)
        )
        assert outside <= 0.1 < inside
    assert result.interval(0.1)[0] < 0 < result.interval(0.1)[1]


def test_four_signs_cannot_reject_at_five_percent():
    result = Problem(4).test(CONTRASTS[:1], np.array([50.0]), weights="rademacher")[0]
    assert result.pvalue == 2 / 16
    assert result.interval(0.05) == (-np.inf, np.inf)


def test_too_few_clusters_give_nan():
    result = Problem(2).test(CONTRASTS, np.zeros(2))[0]
    assert np.isnan([result.statistic, result.pvalue, *result.interval(0.05)]).all()


@pytest.mark.parametrize(("kind", "fourth"), [("rademacher", 1), ("webb", 7 / 6)])
def test_weights_have_their_moments_and_follow_the_seed(kind, fourth):
    def drawn(*arguments):
        return np.hstack(list(draw_weights(kind, *arguments)))

    for weights in (drawn(41, 9999, 1), drawn(4, 9999, 1)):
        moments = [np.mean(weights**power) for power in (1, 2, 3, 4)]
        np.testing.assert_allclose(moments, [0, 1, 0, fourth], atol=0.01)
        assert np.unique(weights, axis=1).shape == weights.shape
    assert (drawn(41, 99, 1) == drawn(41, 99, 1)).all()
    assert (drawn(41, 99, 1) != drawn(41, 99, 2)).any()


def test_memory_does_not_grow_with_clusters_times_draws():
    problem = Problem(2, rows=20_000)
    problem.count, problem.clusters = 20_000, np.arange(20_000)
    tracemalloc.start()
    result = problem.test(CONTRASTS[:1], np.zeros(1), draws=1999)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < result.pvalue <= 1
    assert peak < 20_000 * 1999 * 8 / 3
