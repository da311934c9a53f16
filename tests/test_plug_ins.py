"""The estimator contract."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear, nnls
from support import close, refuses

import regkit as rk


class NonNegative(rk.Estimator):
    def __init__(self, formula, data, *, floor=0.0, **options):
        super().__init__(formula, data, **options)
        self.floor = floor

    def solve(self, factor):
        return self.floor + nnls(factor.x, factor.y - factor.x.sum(axis=1) * self.floor)[0]


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (rk.OLS, {}),
        (rk.WLS, {"weights": 2.0}),
        (rk.WLS, {"weights": "feasible"}),
        (rk.GLS, {"sigma": rk.AR1()}),
        (rk.Ridge, {}),
        (rk.Lasso, {}),
        (rk.ElasticNet, {"alpha": 0.1}),
        (NonNegative, {}),
    ],
)
def test_conformance(estimator, settings):
    assert rk.check_estimator(estimator, **settings) is None


def test_the_check_finds_broken_estimators():
    class Noisy(rk.Estimator):
        def solve(self, factor):
            return np.random.default_rng().normal(size=factor.x.shape[1])

    class Short(rk.Estimator):
        def solve(self, factor):
            return [1.0]

    with refuses("same result each time"):
        rk.check_estimator(Noisy)
    with refuses("must return 4 finite slopes"):
        rk.check_estimator(Short)


def test_a_plug_in_solves_the_problem_of_the_rows(sim):
    def half(x):
        return x / 2

    model = NonNegative("y ~ half(x) + z + g", sim, floor=-0.1, weights="w")
    roots = np.sqrt(sim.w.to_numpy())
    expected = lsq_linear(
        model.exog * roots[:, None], sim.y * roots, ([-np.inf] + [-0.1] * 5, np.inf), "bvls"
    )
    close(model.fit().params, expected.x, 1e-8)
