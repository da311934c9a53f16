"""A row with a frequency is the same as that many copies of it."""

import dask.dataframe as dd
import datasets
import numpy as np
import pytest
from support import close, quietly, refuses

import regkit as rk

FORMULA = "y ~ x * g + poly(z, 2) + winsorize(k, 0.1) + scale(w)"
MODELS = {
    "ols": lambda d, **o: rk.OLS(FORMULA, d, **o),
    "wls": lambda d, **o: rk.WLS(FORMULA, d, weights="w", **o),
    "feasible": lambda d, **o: rk.WLS("y ~ x + z + g", d, weights="feasible", **o),
    "absorbed": lambda d, **o: rk.OLS("y ~ x + z + g | k + h", d, **o),
    "logit": lambda d, **o: rk.Logit("I(y > 11) ~ x + z + g", d, **o),
}
COVARIANCES = {
    **{kind: {} for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"groups": ["cl", "h"]},
    "CR2": {"groups": "cl"},
}


@pytest.fixture
def pair():
    data = datasets.simulated(150).assign(n=np.random.default_rng(0).integers(0, 4, 150))
    return data, data.loc[data.index.repeat(data.n)]


def both(model, pair, **options):
    with quietly():
        return model(pair[0], frequencies="n").fit(**options), model(pair[1]).fit(**options)


def test_the_slope_of_r(base):
    result = rk.OLS("y ~ x", base, frequencies="w").fit()
    close([*result.params, result.bse["x"], result.nobs], [1.293827, 1.563394, 0.1110203, 22], 5e-7)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("kind", COVARIANCES)
def test_every_covariance(pair, model, kind):
    ours, expected = both(model, pair, cov_type=kind, cov_kwds=COVARIANCES[kind])
    close(ours.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], 1e-6)
    with quietly():  # three clusters leave most of these no overall test
        close(ours.glance(), expected.glance(), 1e-6)


@pytest.mark.parametrize("options", [{"maxlags": 3}, {}])
def test_hac_takes_copies_as_consecutive(pair, options):
    ours, expected = both(MODELS["wls"], pair, cov_type="HAC", cov_kwds=options)
    close(ours.pvalues, expected.pvalues, 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_analyses(pair, name):
    ours, expected = both(MODELS[name], pair)
    for ask in (
        lambda r: r.marginal_effects(),
        lambda r: r.pairwise("g"),
        lambda r: r.anova(),
        lambda r: r.vif(),
        lambda r: r.predict(pair[1]),
    ):
        close(ask(ours), ask(expected), 1e-5, 1e-10)


@pytest.mark.parametrize("name", ["ols", "wls", "absorbed"])
def test_diagnostics(pair, name):
    ours, expected = both(MODELS[name], pair)
    with quietly():
        rows = [r.get_influence().summary_frame().assign(e=r.wresid) for r in (ours, expected)]
    close(rows[0], rows[1].groupby(level=0).first(), 1e-6, 1e-9)
    tests = ["reset", "breusch_pagan", "white", "jarque_bera", "cooks_distance"]
    close(*(r.diagnose().tests.loc[tests].iloc[:, :3] for r in (ours, expected)), 1e-6)


def test_penalties_searches_and_folds(pair):
    ours, expected = both(lambda d, **o: rk.Lasso("y ~ x + z + k + g", d, cv="h", **o), pair)
    close(ours.cv, expected.cv, 1e-7)
    close(ours.glance(), expected.glance(), 1e-7)
    found = [rk.stepwise(FORMULA, pair[0], frequencies="n"), rk.stepwise(FORMULA, pair[1])]
    close(*(result.tidy().iloc[:, 1:] for result in found), 1e-5)
    ours, expected = both(lambda d, **o: rk.OLS("log(y) ~ x + g", d, **o), pair)
    close(*(rk.cross_validate(r, cv="h").folds for r in (ours, expected)))
    close(*(r.predict(pair[1], scale="original") for r in (ours, expected)))


def test_dask_files_and_huge_counts(pair, tmp_path):
    ours = MODELS["wls"](dd.from_pandas(pair[0], 4), frequencies="n").fit(cov_type="HC3")
    close(ours.bse, MODELS["wls"](pair[1]).fit(cov_type="HC3").bse, 1e-7)
    ours.save(tmp_path / "model.json")
    assert str(rk.load(tmp_path / "model.json").summary()) == str(ours.summary())
    huge = rk.OLS(FORMULA, pair[0], frequencies=pair[0].n * 10**9).fit()
    assert huge.nobs == len(pair[1]) * 10**9


def test_refusals(base):
    with refuses("weights= with a robust covariance"):
        rk.OLS("y ~ x", base, frequencies=base.w / 2).fit()
    with refuses("frequencies must be finite and zero or positive"):
        rk.OLS("y ~ x", base, frequencies=-base.w).fit()
    with refuses("Repeat the rows"):
        rk.GLS("y ~ x", base, sigma=rk.AR1(), frequencies="w").fit()
    with refuses("own copies"):
        rk.Ridge("y ~ x", base, cv="loo", frequencies="w").fit()
