"""Effects, means and predictions where the plain formula would be wrong."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import close, quietly, refuses, warns

import regkit as rk


def own_step(x):
    return (x > 0.5) * 1.0


@pytest.mark.parametrize(
    "term",
    [
        "np.where(female == 1, 1, 0)",
        "I((female == 1) * 1)",
        "np.sign(female)",
        "np.abs(female)",
        "own_step(female)",
    ],
)
def test_a_step_in_a_binary_column_is_its_contrast(wages, term):
    effects = rk.OLS(f"wage ~ {term} + educ", wages).fit().marginal_effects()
    expected = smf.ols("wage ~ female + educ", wages).fit()
    assert effects.index[0] == "female: 1 - 0"
    close(effects.iloc[:, :2].T, [expected.params.iloc[1:], expected.bse.iloc[1:]])


@pytest.mark.parametrize(
    "term", ["np.where(x >= 2, 1, 0)", "I((x == 2) * 1)", "np.floor(x / 2)", "np.sign(x - 6)"]
)
def test_a_step_in_a_number_is_a_contrast(base, term):
    result = rk.OLS(f"y ~ {term} + z", base).fit()
    close(result.marginal_effects().iloc[0, :2], [result.params.iloc[1], result.bse.iloc[1]])


def test_a_step_of_many_values_has_no_slope(sim):
    for term in ("np.floor(k / 2)", "np.round(x, 1)", "I((k >= 50) * z)"):
        with refuses("a step has no slope"):
            rk.OLS(f"y ~ {term}", sim).fit().marginal_effects(["x" if "x" in term else "k"])


def test_a_slope_ignores_the_jumps_on_its_way(base):
    result = rk.OLS("y ~ I(x + 5 * (x == 4) + 3 * (x >= 7))", base).fit()
    close(result.marginal_effects()["estimate"], result.params.iloc[1:], 1e-6)


@pytest.mark.parametrize("rest", ["", " * x", " + I(g == 'a'):x"])
def test_contrasts_are_against_the_named_reference(sim, rest):
    effects = rk.OLS(f"y ~ C(g, Treatment('b')){rest}", sim).fit().marginal_effects("g")
    peer = smf.ols(f"y ~ g{rest}", sim).fit()
    means = {level: peer.predict(sim.assign(g=level)).mean() for level in "abcd"}
    assert effects.index.tolist() == ["g: a - b", "g: c - b", "g: d - b"]
    close(effects["estimate"], [means[level] - means["b"] for level in "acd"])


def test_each_value_of_at_has_its_own_rows(sim):
    result = rk.OLS("y ~ g * x", sim).fit()
    for call in (result.pairwise, result.adjusted_means):
        both = call("g", at={"x": [1, 2]})
        for value in (1, 2):
            close(both.loc[value], call("g", at={"x": value}))


@pytest.fixture
def nested():
    return pd.DataFrame({"A": [*"uuuuvvvv"], "B": [*"kkllmmnn"], "y": [1, 2, 3, 5, 8, 9, 12, 14]})


def test_nested_factors(nested):
    with quietly():
        result = rk.OLS("y ~ A / B", nested).fit()
        additive = rk.OLS("y ~ A + B", nested).fit()
    close(result.anova(3).loc["A"].iloc[:3], [128, 1, 102.4])
    for fit in (result, additive):
        close(fit.adjusted_means("A")["estimate"], [2.75, 10.75])
        close(fit.adjusted_means("B")["estimate"], [1.5, 4, 8.5, 13])


@pytest.mark.parametrize("inner", ["kkllmmnnoo", "kkllkkllmm"])
def test_unbalanced_nests_weigh_their_cells_equally(inner):
    data = pd.DataFrame({"A": [*"uuuuvvvvvv"], "B": [*inner], "y": np.arange(10.0) ** 2 % 11})
    data = data.drop(0)
    with quietly():
        result = rk.OLS("y ~ A / B", data).fit()
    cells = smf.ols("y ~ 0 + cell", data.assign(cell=data.A + data.B)).fit()
    means = np.array([[1 / 2, 1 / 2, 0, 0, 0], [0, 0, 1 / 3, 1 / 3, 1 / 3]])
    close(result.adjusted_means("A")["estimate"], means @ cells.params)
    close(result.anova(3).loc["A", "F"], cells.f_test(means[0] - means[1]).fvalue)


def test_effects_and_means_run_on_dask(sim):
    formula = "y ~ g * bs(x, df=4) + np.where(k > 50, 1, 0) + I(z > 4) + I(h == 'u'):w"
    ours, expected = (rk.OLS(formula, d).fit() for d in (dd.from_pandas(sim, 7), sim))
    for ask in (lambda r: r.marginal_effects(), lambda r: r.adjusted_means(["g", "z"])):
        assert ask(ours).index.equals(ask(expected).index)
        close(ask(ours).iloc[:, :2], ask(expected).iloc[:, :2], 1e-6)


@pytest.fixture
def two_spreads():
    random, spread = np.random.default_rng(0), np.repeat([0.2, 1.2], 3000)
    y = np.exp(spread * random.normal(size=6000))
    return pd.DataFrame({"y": y, "g": np.repeat(["a", "b"], 3000), "v": spread**2})


@pytest.mark.parametrize(
    "model",
    [
        lambda d: rk.WLS("log(y) ~ g", d.assign(w=7 / d.v), weights="w"),
        lambda d: rk.GLS("log2(y) ~ g", d, sigma="v"),
    ],
)
def test_smearing_follows_each_rows_variance(two_spreads, model, tmp_path):
    data, result = two_spreads.assign(w=7 / two_spreads.v), model(two_spreads).fit()
    logs = np.log(data.y).groupby(data.g)
    z = (np.log(data.y) - logs.transform("mean")) / data.v**0.5
    expected = np.exp(logs.mean()) * [np.exp(spread * z).mean() for spread in (0.2, 1.2)]
    close(expected, data.groupby("g").y.mean(), 0.04)
    result.save(tmp_path / "model.json")
    for fit in (result, rk.load(tmp_path / "model.json")):
        close(fit.predict(data.iloc[[0, -1]], scale="original"), expected, 1e-7)
    close(result.predict(scale="original").iloc[[0, -1]], expected, 1e-7)


def test_rows_that_cannot_be_scored_are_counted(sim):
    data = sim.assign(g=sim.g.where(sim.index != 3, "rare"), fold=sim.index % 4)
    with warns("1 row of 200 could not be scored"):
        found = rk.cross_validate(rk.OLS("y ~ x + g", data), cv="fold")
    errors = []
    for fold in range(4):
        test = data[data.fold == fold].drop(3, errors="ignore")
        errors.append(test.y - smf.ols("y ~ x + g", data[data.fold != fold]).fit().predict(test))
    close(found.mse, np.mean(pd.concat(errors) ** 2))
    assert (found.nobs, found.unscored) == (199, 1) and "could not be scored" in str(found)
    result = rk.OLS("y ~ x + g", sim.drop(3)).fit()
    with warns("1 row of 200 could not be scored"):
        close(result.score(data).loc[["r2", "nobs"]], [result.rsquared, 199])


def test_the_overall_test_covers_what_can_be_tested(sim):
    data = sim.assign(g=sim.g.where(sim.index != 3, "0 rare"))  # even as the reference level
    with warns("leverage 1"):
        result = rk.OLS("y ~ x + g", data).fit(cov_type="HC1")
    expected = smf.ols("y ~ x + g", sim.drop(3)).fit(cov_type="HC0")
    close(result.fvalue * 200 / 194, expected.fvalue)
    assert "F(4, 194), in part" in str(result.summary())


def test_a_folds_warnings_reach_the_result(sim):
    with warns("folds: The spline covers"):
        assert "spline covers" in str(rk.cross_validate(rk.OLS("y ~ bs(x, df=4)", sim), cv=3))
    with warns("folds: The spline covers"):
        assert "spline covers" in str(rk.Ridge("y ~ bs(x, df=4)", sim, cv=3).fit().summary())


def test_effect_plots_keep_their_promises(sim):
    data = sim.assign(wait=pd.to_timedelta(sim.k, unit="D"), twin=2 * sim.x)
    ax = rk.OLS("y ~ wait", data).fit().plot_effect("wait")
    close(ax.lines[0].get_xdata()[[0, -1]], [sim.k.min(), sim.k.max()])
    assert ax.get_xlabel() == "wait (days)"
    for formula, by in (("y ~ x * g | cl", "g"), ("y ~ x + z", "z"), ("y ~ x + wait", "wait")):
        ax = rk.OLS(formula, data).fit().plot_effect("x", by=by)
        assert "intervals" in ax.get_title("left")
        assert len(ax.collections) >= 3 and all(len(c.get_paths()) for c in ax.collections)
    with quietly(), refuses("cannot identify"):
        rk.OLS("y ~ x + twin", data).fit().plot_effect("x")


def test_a_new_observation_under_known_variances(sim):
    result = rk.GLS("y ~ x", sim, sigma="w").fit()
    peer = smf.wls("y ~ x", sim, weights=1 / sim.w).fit()
    expected = peer.get_prediction(sm.add_constant(sim.x), transform=False, weights=1 / sim.w)
    close(result.get_prediction(sim).summary_frame(), expected.summary_frame())
    close(result.get_prediction(sim, weights=1 / sim.w).se_obs, expected.se_obs)
