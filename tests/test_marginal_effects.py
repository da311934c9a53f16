"""Effects by group and at values, their tests, and the delta method. The data is simulated."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, refuses

import regkit as rk

R = json.loads((Path(__file__).parent / "reference" / "effects.json").read_text())
DATA = pd.DataFrame(R["data"])
DATA["grade"] = pd.qcut(DATA.y, 3, labels=False)
DATA["near"] = DATA.z + DATA.t
RIGHT = "x * g + I(x**2) + z + x:z"
MODELS = {
    "ols": lambda d, **k: rk.OLS(f"y ~ {RIGHT}", d, **k),
    "logit": lambda d, **k: rk.Logit(f"event ~ {RIGHT}", d, **k),
    "poisson": lambda d, **k: rk.Poisson(f"count ~ {RIGHT}", d, exposure="t", **k),
    "multinomial": lambda d, **k: rk.MNLogit("grade ~ x * g + z", d, **k),
    "ordered": lambda d, **k: rk.OrderedProbit("grade ~ x + g + z", d, **k),
    "absorbed": lambda d, **k: rk.Poisson("count ~ x * z + g | firm", d, **k),
    "mixed": lambda d, **k: rk.MixedLM("y ~ x * g + z + (1 | firm)", d, **k),
    "iv": lambda d, **k: rk.IV("y ~ x * g + [z ~ near]", d, **k),
}
CALLS = {
    "by": {"columns": "x", "by": "g"},
    "pairs": {"columns": "x", "by": "g", "test": "pairwise"},
    "by_at": {"columns": "x", "by": "side", "at": {"z": [-1, 1]}},
    "levels": {"columns": "g", "by": "side"},
    "between": {"between": {"x": [2, 3]}},
    **{method: {"columns": "x", "method": method} for method in ("eyex", "eydx", "dyex")},
}


@pytest.mark.parametrize("name", ["ols", "logit", "poisson"])
def test_against_marginaleffects(name):
    result = MODELS[name](DATA).fit()
    for call, options in CALLS.items():
        ours, theirs = result.marginal_effects(**options), np.array(R[name][call])
        # R differences numerically: once for an estimate, and twice for its error.
        close(ours["estimate"], theirs[:, 0], 1e-6)
        close(ours["std_error"], theirs[:, 1], 1e-4)
    joint = result.marginal_effects("x", by="g", test="joint")
    close(joint.loc["x", ["F", "df"]], [R[name]["joint"], 2], 1e-4)


def test_against_emtrends():
    at = {"x": 2, "z": 1, "g": ["a", "b", "c"]}
    ours = MODELS["ols"](DATA).fit().marginal_effects("x", at=at)
    close(ours[["estimate", "std_error", "conf_low", "conf_high"]], R["emtrends"], atol=1e-6)
    assert ours.index.names == [None, "x", "z", "g"]


@pytest.mark.parametrize("name", MODELS)
def test_effects_are_those_of_predictions(name):
    def gaps(low, high, scale=lambda means: means):
        rows = DATA.assign(z=0.5, firm=-1) if name == "mixed" else DATA.assign(z=0.5)  # a new firm
        ends = [scale(result.predict(rows.assign(**end))) for end in (low, high)]
        return np.ravel((ends[1] - ends[0]).groupby([DATA.side, DATA.firm % 2]).mean())

    result = MODELS[name](DATA.assign(odd=DATA.firm % 2)).fit()
    where = {"by": ["side", "odd"], "at": {"z": 0.5}}
    for method, scale in (("dydx", lambda means: means), ("eydx", np.log)):
        found = result.marginal_effects(["x", "g"], method=method, **where)["estimate"]
        slopes = gaps({"x": DATA.x - 1e-5}, {"x": DATA.x + 1e-5}, scale) / 2e-5
        close(found["x"], slopes, atol=1e-8)
        close(found["g: c - a"], gaps({"g": "a"}, {"g": "c"}, scale), atol=1e-11)


@pytest.mark.parametrize("name", MODELS)
def test_frequencies_are_repeated_rows(name):
    data = DATA.assign(n=DATA.firm % 3 + 1 + DATA.index % 2)
    fits = (
        MODELS[name](data, frequencies="n").fit(),
        MODELS[name](data.loc[data.index.repeat(data.n)]).fit(),
    )
    for options in ({"by": "side", "method": "eyex"}, {"by": "side", "at": {"z": [0, 1]}}):
        close(*(fit.marginal_effects(["x", "g"], **options) for fit in fits), 1e-6, 1e-12)


@pytest.mark.parametrize("name", ["ols", "multinomial", "absorbed"])
def test_on_dask(name):
    data = DATA.sort_values("side", ascending=False, ignore_index=True)
    options = {"columns": ["x", "g"], "by": ["side", "g"], "at": {"z": [0, 1]}}
    ours, theirs = (
        MODELS[name](d).fit().marginal_effects(**options) for d in (dd.from_pandas(data, 3), data)
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("model", [rk.OLS, rk.Poisson])
@pytest.mark.parametrize("test", [None, "reference", "joint"])
def test_absorbed_effects_are_dummies(model, test):
    response, method = ("y", "eyex") if model is rk.OLS else ("count", "dydx")
    ours, theirs = (
        model(f"{response} ~ x * z + g {ending}", DATA)
        .fit()
        .marginal_effects(["x", "g"], by="side", at={"z": [0, 1]}, method=method, test=test)
        for ending in ("| firm", "+ C(firm)")
    )
    close(ours, theirs, 1e-6)


def test_differences_are_tests_of_the_interaction():
    result = rk.OLS("y ~ x * g + z", DATA).fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    found = result.marginal_effects("x", by="g", test="reference", adjust="none")
    close(found, result.tidy().iloc[-2:, 1:])
    assert found.index[0] == ("x", "(g=b) - (g=a)")
    adjusted = result.marginal_effects("x", by="g", test="reference", adjust="bonferroni")
    close(adjusted["p_value"], np.minimum(2 * found["p_value"], 1))
    joint = result.f_test(np.eye(7)[-2:])
    found = result.marginal_effects("x", by="g", test="joint").loc["x"]
    close(found, [joint.fvalue, 2, joint.df_denom, joint.pvalue])
    close(
        result.marginal_effects(["x", "z"], test="pairwise")["estimate"],
        np.diff(result.marginal_effects(["x", "z"])["estimate"]),
    )
    with pytest.warns(rk.RegkitWarning, match="restricts nothing"):
        assert np.isnan(result.marginal_effects("z", by="g", test="joint").loc["z", "F"])


@pytest.mark.parametrize("model", [rk.Logit, rk.Probit, rk.Poisson])
def test_many_levels_are_as_one_at_a_time(model):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(8000) % 100, "x": random.normal(size=8000)})
    data["y"] = (random.logistic(size=8000) < data.x + np.sin(data.g)).astype(int)
    result = model("y ~ x + C(g)", data).fit()
    found = result.marginal_effects("g").loc[["g: 7 - 0", "g: 99 - 0"]]
    close(found, result.marginal_effects(between={"g": [0, 7, 99]}), 1e-8)


def test_slopes_at_values_of_splines_and_kinks():
    result = rk.OLS("y ~ bs(x, df=5) + np.maximum(z, 0)", DATA).fit()
    ends = result.predict({"x": [2.1 - 1e-6, 2.1 + 1e-6], "z": 0})
    close(result.marginal_effects("x", at={"x": 2.1})["estimate"], np.diff(ends) / 2e-6, 1e-6)
    close(result.marginal_effects("z", at={"z": [-1, 1]})["estimate"], [0, result.params.iloc[-1]])


def test_groups_keep_the_order_of_their_categories():
    data = DATA.assign(side=pd.Categorical(DATA.side, ["r", "none", "l"]))
    found = rk.OLS("y ~ x", data).fit().marginal_effects(by="side")
    assert found.loc["x"].index.tolist() == ["r", "l"]


def test_after_a_search():
    result = rk.stepwise("y ~ x + z + t", DATA)
    close(
        result.marginal_effects("z", by="side").iloc[0],
        result.tidy().set_index("term").loc["z"],
        1e-6,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sid"}, "Did you mean 'side'"),
        ({"by": DATA.side}, "names of columns"),
        ({"by": "gap"}, "missing in row"),
        ({"at": {"x": "a"}}, "cannot be set"),
        ({"at": {"x": []}}, "one or more"),
        ({"at": {"g": "q"}}, "was not in the data"),
        ({"at": {"t": 1}}, "No regressor"),
        ({"at": "mean"}, "columns and their values"),
        ({"at": {"x": 1}, "by": "x"}, "at fixes"),
        ({"between": {"x": [1, 1]}}, "different values"),
        ({"method": "eyex"}, "method='dyex'"),
        ({"columns": "x", "test": "joint"}, "too few"),
    ],
)
def test_refusals(options, message):
    result = rk.OLS("log(y) ~ x + g", DATA.assign(gap=DATA.z.where(DATA.z > 0))).fit()
    with refuses(message):
        result.marginal_effects(**options)


def test_a_negative_mean_has_no_elasticity():
    with refuses("zero or negative"):
        rk.OLS("z ~ x", DATA).fit().marginal_effects("x", method="eyex")


def peak(b):
    return -b["x"] / (2 * b["I(x ** 2)"])


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC3", "cluster", "CR2", "HAC"])
def test_nonlinear(kind, tmp_path):
    options = {"cluster": {"groups": "firm"}, "CR2": {"groups": "firm"}, "HAC": {"maxlags": 2}}
    result = MODELS["ols"](DATA).fit(cov_type=kind, cov_kwds=options.get(kind))
    found, b = result.nonlinear(peak), result.params
    if kind in R["delta"]:
        close(found.iloc[0, :2], R["delta"][kind], 1e-8)
    square = b["I(x ** 2)"]
    exact = result.t_test(pd.Series({"x": -0.5 / square, "I(x ** 2)": -peak(b) / square}))
    close(found["conf_high"] - found["estimate"], exact.conf_int()[:, 1] - exact.effect, 1e-8)
    result.save(tmp_path / "model.json")
    close(rk.load(tmp_path / "model.json").nonlinear(peak), found, 1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_nonlinear_in_every_model(name):
    result = MODELS[name](DATA).fit()
    table = result.tidy()
    close(result.nonlinear(np.exp)["std_error"], np.exp(table.estimate) * table.std_error, 1e-8)
    with refuses("no coefficient 'nothing'"):
        result.nonlinear(lambda b: b["nothing"])


def test_values_beyond_a_spline_are_warned_of():
    result = rk.OLS("y ~ bs(x, df=5)", DATA).fit()
    for options in ({"at": {"x": 9}}, {"between": {"x": [2, 9]}}):
        with pytest.warns(rk.RegkitWarning, match="The spline covers"):
            result.marginal_effects(**options)


def test_an_empty_cell_spoils_only_its_own_group():
    with pytest.warns(rk.RegkitWarning):
        result = rk.OLS("y ~ g * side", DATA[(DATA.g != "c") | (DATA.side == "l")]).fit()
    with pytest.warns(rk.RegkitWarning, match="cannot identify") as caught:
        found = result.marginal_effects("g", by="side")
    assert found["estimate"].isna().tolist() == [False, False, False, True]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("method", ["eyex", "eydx", "dyex"])
def test_get_margeff_takes_statsmodels_methods(method):
    from statsmodels.formula.api import logit

    ours, theirs = (
        result.get_margeff(method=method).summary_frame()
        for result in (
            rk.Logit("event ~ x + z", DATA).fit(),
            logit("event ~ x + z", DATA).fit(disp=0),
        )
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)
