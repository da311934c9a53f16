"""diagnose, influence, quantile residuals and plots of likelihood models, on simulated data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from support import close, quietly, refuses

import regkit as rk

FOLDER = Path(__file__).parent / "reference"
R = json.loads((FOLDER / "glm_checks.json").read_text())
DATA = pd.DataFrame(json.loads((FOLDER / "penalised_families.json").read_text())["data"])[:60]
DATA = DATA.assign(amount=DATA["poisson"] + 0.5, n=DATA["poisson"] + DATA["w"])
MODELS = {
    "probit": lambda: rk.Probit("binomial ~ X1 + g", DATA),
    "trials": lambda: rk.Logit("poisson ~ X1 + g", DATA, trials="n"),
    "poisson": lambda: rk.Poisson("poisson ~ X1 + g", DATA, exposure="t"),
    "gamma": lambda: rk.GLM("amount ~ X1 + g", DATA, family="gamma", link="log", weights="w"),
}
LOG = {"link": "log"}


def tweedie(random, mean):
    return random.gamma(random.poisson(2 * mean**0.5), mean**0.5 / 2)


# What draws a response from a row's index, and the settings of the model that is right for it.
RIGHT = {
    "logit": (lambda r, e: r.binomial(1, special.expit(e)), {"family": "binomial"}),
    "trials": (lambda r, e: r.binomial(8, special.expit(e)), {"family": "binomial", "trials": "n"}),
    "poisson": (lambda r, e: r.poisson(np.exp(e)), {"family": "poisson"}),
    "counts": (lambda r, e: r.poisson(r.gamma(2, np.exp(e) / 2)), {"family": "negative_binomial"}),
    "gamma": (lambda r, e: r.gamma(3, np.exp(e) / 3), {"family": "gamma", **LOG}),
    "wald": (lambda r, e: r.wald(np.exp(e), 20), {"family": "inverse_gaussian", **LOG}),
    "tweedie": (lambda r, e: tweedie(r, np.exp(e)), {"family": "tweedie", "power": 1.5}),
    "gaussian": (lambda r, e: r.normal(e), {"family": "gaussian"}),
}


def simulated(draw, seed=0, rows=1500):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    y = draw(random, 0.4 + 0.6 * x - 0.3 * z)
    return pd.DataFrame({"y": y, "x": x, "z": z, "n": 8, "g": np.arange(rows) % 50})


def problems(result, data):
    """The findings, after seeing that each remedy runs."""
    diagnosis = result.diagnose()
    assert str(diagnosis).startswith("Diagnosis")
    for finding in diagnosis.findings:
        for remedy in finding.remedies:
            with quietly():
                assert eval(remedy, {"result": result, "data": data, "rk": rk}) is not None
    return [finding.problem for finding in diagnosis.findings]


@pytest.mark.parametrize("name", MODELS)
def test_influence_against_r(name):
    result = MODELS[name]().fit()
    influence = result.get_influence()
    close(influence.hat_matrix_diag, R[name]["hat"], 1e-8)
    close(influence.cooks_distance[0], R[name]["cook"], 1e-7, 1e-14)
    close(influence.resid_studentized, R[name]["standard"], 1e-8, 1e-10)
    close(result.augment()[".cooksd"], influence.summary_frame()["cooks_d"])
    assert len(result.plot().axes) == 4


def test_dfbetas_against_statsmodels():
    peer = smf.glm("poisson ~ X1 + X2", DATA, family=sm.families.Poisson()).fit(tol=1e-14)
    ours = rk.Poisson("poisson ~ X1 + X2", DATA).fit().get_influence()
    close(ours.dfbetas, peer.get_influence().dfbetas, 1e-7)


def test_absorbed_effects_and_frequencies():
    dummies, absorbed = (
        rk.Poisson(f, DATA).fit() for f in ("poisson ~ X1 + g", "poisson ~ X1 | g")
    )
    close(absorbed.get_influence().distances, dummies.get_influence().distances, 1e-7)
    rows = ["overdispersion", "zeros", "squares"]
    close(absorbed.diagnose().tests.loc[rows], dummies.diagnose().tests.loc[rows], 1e-7)
    repeated = DATA.loc[DATA.index.repeat(DATA["w"])]
    for model, response in (
        (rk.Poisson, "poisson"),
        (rk.Logit, "binomial"),
        (rk.OrderedLogit, "fold"),
    ):
        a = model(f"{response} ~ X1 + g", DATA, frequencies="w").fit().diagnose().tests
        close(a, model(f"{response} ~ X1 + g", repeated).fit().diagnose().tests, 1e-7)


def test_separated_rows_have_no_say():
    data = DATA.assign(poisson=DATA["poisson"] * (DATA["g"] != "c"))
    with quietly():
        result = rk.Poisson("poisson ~ X1 + g", data).fit()
    rest = rk.Poisson("poisson ~ X1 + g", data[data["g"] != "c"]).fit()
    rows = ["overdispersion", "link", "squares", "cooks_distance"]
    close(result.diagnose().tests.loc[rows], rest.diagnose().tests.loc[rows], 1e-7)
    assert np.isfinite(result.quantile_residuals()).all() and result.plot()


@pytest.mark.parametrize("name", RIGHT)
def test_right_models(name):
    draw, settings = RIGHT[name]
    results = [rk.GLM("y ~ x + z", simulated(draw, seed), **settings).fit() for seed in range(10)]
    assert sum(bool(result.diagnose().findings) for result in results) <= 2
    residuals = pd.concat([r.quantile_residuals(seed) for seed, r in enumerate(results, 10)])
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_quantile_residuals_against_scipy():
    result = MODELS["poisson"]().fit()
    chance, counts = special.ndtr(result.quantile_residuals(3)), stats.poisson(result.mu)
    draws = np.random.default_rng([3, 1]).random(60)
    close(chance, counts.cdf(DATA["poisson"] - 1) + draws * counts.pmf(DATA["poisson"]))
    result = MODELS["gamma"]().fit()
    shape = DATA["w"] / result.scale
    expected = stats.gamma(shape, scale=result.mu / shape).cdf(DATA["amount"])
    close(special.ndtr(result.quantile_residuals()), expected)
    with refuses("quasi-likelihood"):
        rk.Poisson("poisson ~ X1", DATA, quasi=True).fit().quantile_residuals()


@pytest.mark.parametrize(
    ("draw", "model", "expected"),
    [
        (RIGHT["counts"][0], "poisson", ["overdispersion", "excess_zeros"]),
        (
            lambda r, e: r.binomial(np.ceil(2 * np.exp(e + 2)).astype(int), 0.5),
            "poisson",
            ["underdispersion"],
        ),
        (
            lambda r, e: r.binomial(8, special.expit(r.normal(e))),
            "trials",
            ["overdispersion", "excess_zeros"],
        ),
        (
            lambda r, e: r.poisson(np.exp(e + 2)) * (r.random(len(e)) > 0.1),
            "counts",
            ["excess_zeros"],
        ),
        (
            lambda r, e: r.binomial(1, 0.1 + 0.8 * special.expit(8 * e)),
            "logit",
            ["link", "calibration"],
        ),
        (lambda r, e: r.poisson(np.exp(e - e**2 / 2)), "poisson", ["non_linearity", "link"]),
        (lambda r, e: r.gamma(20 * np.exp(e), 0.05), "gamma", ["unequal_variance"]),
    ],
)
def test_each_fault_is_found(draw, model, expected):
    data = simulated(draw)
    found = problems(rk.GLM("y ~ x + z", data, **RIGHT[model][1]).fit(), data)
    assert set(expected) <= set(found)
    if "link" not in expected and model != "trials":
        assert "link" not in found


def test_one_wild_row():
    data = simulated(RIGHT["poisson"][0], rows=400)
    data.loc[7, ["x", "y"]] = 3.0, 30
    result = rk.Poisson("y ~ x + z", data).fit()
    assert {"outliers", "influential_rows"} <= set(problems(result, data))
    assert result.diagnose().outliers == result.diagnose().influential == [7]


def test_with_family_keeps_the_other_settings():
    options = {"exposure": "t", "frequencies": DATA["w"].to_numpy(), "subset": DATA["X2"] > -5}
    result = rk.Poisson("poisson ~ X1", DATA, **options).fit()
    quasi = rk.Poisson("poisson ~ X1", DATA, quasi=True, **options).fit()
    close(result.with_family(quasi=True).pvalues, quasi.pvalues)
    with refuses("other settings"):
        result.with_family(link="sqrt")


@pytest.mark.parametrize("model", [rk.OrderedLogit, rk.OrderedProbit])
def test_parallel_slopes(model):
    noise = "logistic" if model is rk.OrderedLogit else "normal"

    def draw(random, index):
        return np.digitize(getattr(random, noise)(index), [-0.7, 0.3, 1.4])

    results = [model("y ~ x + z", simulated(draw, seed, 300)).fit() for seed in range(60)]
    pvalues = [result.diagnose().tests["pvalue"].iloc[0] for result in results]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    data = simulated(draw)
    data["y"] = data["y"].mask((data["y"] == 2) & (data["z"] > 0.8), 3)
    result = model("y ~ x + z", data).fit()
    assert problems(result, data) == ["non_parallel_slopes"]
    assert "most clearly for z." in result.diagnose().findings[0].text
