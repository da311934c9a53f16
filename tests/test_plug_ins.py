"""The estimator contract."""

import pickle
from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import lsq_linear, minimize, nnls
from support import close, refuses

import regkit as rk
from regkit.estimators.newton import Linearised
from regkit.sample.solving import solve


class NonNegative(rk.Estimator):
    def __init__(self, formula, data, *, floor=0.0, **options):
        super().__init__(formula, data, **options)
        self.floor = floor

    def solve(self, factor):
        return self.floor + nnls(factor.x, factor.y - factor.x.sum(axis=1) * self.floor)[0]


def asymmetric_squares(response, index, score=1.0, curvature=1.0, bias=0.0):
    residual = response - index
    weight = np.where(residual > 0, 0.8, 0.2)
    return weight * residual**2 / 2, score * weight * residual + bias, curvature * weight


class Expectile(rk.Estimator):
    def estimate(self, sample):
        return rk.minimise(sample, asymmetric_squares)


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
        (Expectile, {}),
        (rk.Logit, {}),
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


def test_a_plug_in_with_its_own_loss(sim):
    model = Expectile("y ~ x + z + g", sim, weights="w")
    result, x, y, w = model.fit(), model.exog, model.endog, sim.w.to_numpy()

    def loss(b):
        values, scores, _ = asymmetric_squares(y, x @ b)
        return w @ values, -(w * scores) @ x

    close(result.params, minimize(loss, np.zeros(6), jac=True, tol=1e-12).x, 1e-6)
    # At the solution it is weighted least squares, with the same sandwich.
    weights = w * asymmetric_squares(y, x @ result.params.to_numpy())[2]
    expected = smf.wls("y ~ x + z + g", sim, weights=weights).fit(cov_type="HC1")
    close(result.bse, expected.bse[result.bse.index])
    with refuses("only sandwich errors"):
        model.fit(cov_type="nonrobust")
    close(pickle.loads(pickle.dumps(result)).get_robustcov_results().bse, result.bse)
    close(Expectile("y ~ x + z + g", dd.from_pandas(sim, 3), weights="w").fit().bse, result.bse)
    close(Expectile("y ~ x + z | g", sim, weights="w").fit().bse, result.bse[["x", "z"]])


@pytest.mark.parametrize(
    ("wrong", "rule"),
    [({"curvature": 2.0}, "match the estimates' spread"), ({"bias": 0.3}, "add up to zero")],
)
def test_the_check_finds_wrong_scores_and_bread(wrong, rule):
    class Wrong(Expectile):
        def estimate(self, sample):
            fit = super().estimate(sample)
            step = Linearised(partial(asymmetric_squares, **wrong), fit.predictor)
            root = solve(working := sample.working(step)).triangle
            root = root.centred_on(fit.predictor.shifted, fit.params)
            return replace(fit, source=working, sampling=replace(fit.sampling, root=root))

    with refuses(rule):
        rk.check_estimator(Wrong)
