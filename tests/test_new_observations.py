"""Each row's own variance: in intervals for new observations and in smearing. Simulated data."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close

import regkit as rk

FORMULA = "y ~ x + a + b + g"
SPREADS = {
    "exponential": lambda d: np.exp(d.a / 2),
    "proportional": lambda d: d.x,
    "V": lambda d: 0.3 + d.b.abs(),
    "by group": lambda d: 1 + 2.0 * (d.g == "p"),
    "equal": lambda d: 1 + 1e-9 * d.x,
}


def draw(random, rows, spread="V"):
    data = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    data = data.assign(x=random.uniform(0.2, 5, rows), g=random.choice(list("pqrs"), rows))
    data["sd"] = SPREADS[spread](data)
    return data.assign(y=data.x + data.a + data.sd * random.normal(size=rows))


@pytest.mark.parametrize("spread", SPREADS)
def test_intervals_miss_5_percent_in_the_noisiest_fifth(spread):
    random, found = np.random.default_rng(3), []
    for _ in range(15):
        result, new = (
            rk.OLS(FORMULA, draw(random, 500, spread)).fit(cov_type="HC3"),
            draw(random, 2000, spread),
        )
        low, high = result.get_prediction(new).conf_int(obs=True).T
        missed = (new.y < low) | (new.y > high)
        found.append([missed[new.sd >= new.sd.quantile(0.8)].mean(), missed.mean()])
    noisiest, overall = np.mean(found, axis=0)
    assert 0.035 < noisiest < 0.07 and 0.035 < overall < 0.06


@pytest.mark.parametrize("most", [20_000, 150])
def test_the_variance_does_not_depend_on_how_the_data_is_told(most, monkeypatch, tmp_path):
    monkeypatch.setattr("regkit.estimators.variance_function._MOST_ROWS", most)
    data = draw(np.random.default_rng(0), 300).assign(n=lambda d: 1 + d.index % 2)
    repeated = data.loc[data.index.repeat(data.n)].reset_index(drop=True)

    def errors(formula, data, change=lambda d: d, **options):
        result = rk.OLS(formula, change(data), **options).fit(cov_type="HC1")
        return result.get_prediction(change(repeated.head(20))).se_obs

    expected = errors(FORMULA, data)
    assert expected.max() > 1.5 * expected.min()
    close(errors("y ~ 0 + C(g) + b + scale(a) + x", data.iloc[::-1]), expected, 1e-6)
    moved = errors(FORMULA, data, lambda d: d.assign(y=1e9 * d.y, b=1e6 - d.b, x=1e-9 * d.x))
    close(moved / 1e9, expected, 1e-5)
    close(errors(FORMULA, dd.from_pandas(data, 4)), expected, 1e-6)
    close(errors(FORMULA, data, frequencies="n"), errors(FORMULA, repeated), 1e-6)
    result = rk.OLS(FORMULA, data).fit(cov_type="HC1")
    result.save(tmp_path / "model.json")
    close(rk.load(tmp_path / "model.json").get_prediction(repeated.head(20)).se_obs, expected)
    close(result.get_prediction(dd.from_pandas(repeated.head(20), 2)).se_obs, expected)
    lazy = rk.OLS(FORMULA, dd.from_pandas(data, 3)).fit(cov_type="HC1")
    close(lazy.get_prediction().se_obs, result.get_prediction().se_obs, 1e-6)


def test_many_copies_of_few_rows_all_count():
    random = np.random.default_rng(0)
    g = random.integers(2, size=60_000)
    result = rk.OLS("y ~ g", {"g": g, "y": 1.0 * (random.random(len(g)) < 0.1 + 0.4 * g)}).fit(
        cov_type="HC1"
    )
    close(result.get_prediction({"g": [0, 1]}).se_obs, [0.3, 0.5], 0.02)


@pytest.mark.parametrize("model", ["robust", "weights", "sigma"])
def test_smearing_follows_the_variance_without_weights(model, tmp_path):
    data = draw(np.random.default_rng(1), 8000, "by group").eval("y = exp(y / 3)").eval("v = sd**2")
    result = {
        "robust": lambda f: rk.OLS(f, data).fit(cov_type="HC3"),
        "weights": lambda f: rk.WLS(f, data, weights=1 / data.v).fit(),
        "sigma": lambda f: rk.GLS(f, data, sigma="v").fit(),
    }[model]("log(y) ~ x + a + g")
    result.save(tmp_path / "model.json")
    new = pd.DataFrame({"x": 2, "a": 1, "g": ["p", "q"]})
    for fit in (result, rk.load(tmp_path / "model.json")):
        close(fit.predict(new, scale="original"), np.exp(1 + np.array([1, 1 / 9]) / 2), 0.05)


def test_smearing_under_absorbed_effects(tmp_path):
    data = draw(np.random.default_rng(1), 8000, "exponential").eval("y = exp(y / 3)")
    rk.OLS("log(y) ~ x + a | g", data).fit(cov_type="HC1").save(tmp_path / "model.json")
    a = np.array([-1, 1.5])
    found = rk.load(tmp_path / "model.json").predict({"x": 0, "a": a, "g": "p"}, scale="original")
    close(found, np.exp(a / 3 + np.exp(a) / 18), 0.05)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x", "y ~ x + offset(a)"])
def test_models_with_little_to_go_by(formula):
    data = draw(np.random.default_rng(2), 400, "equal")
    result = rk.OLS(formula, data).fit()
    robust = result.get_robustcov_results("HC3").get_prediction(data).se_obs
    close(np.median(robust), np.median(result.get_prediction(data).se_obs), 0.1)


@pytest.mark.parametrize("spread", ["exponential", "proportional", "V"])
def test_few_rows_widen_the_intervals(spread):
    random, found = np.random.default_rng(4), []
    for _ in range(40):
        result = rk.OLS("y ~ x + a + b", draw(random, 60, spread)).fit(cov_type="HC3")
        new = draw(random, 1000, spread).nlargest(200, "sd")
        low, high = result.get_prediction(new).conf_int(obs=True).T
        found.append(((new.y < low) | (new.y > high)).mean())
    assert 0.025 < np.mean(found) < 0.08


def test_many_idle_columns_hardly_widen_the_intervals():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 31))).add_prefix("x")
    result = rk.OLS("x0 ~ .", data).fit()
    robust, classical = (
        np.diff(each.get_prediction().conf_int(obs=True)).mean()
        for each in (result.get_robustcov_results("HC3"), result)
    )
    close(robust, classical, 0.1)


def test_intervals_under_absorbed_effects_follow_the_variance():
    data = draw(np.random.default_rng(1), 8000, "exponential")
    result, a = rk.OLS("y ~ x + a | g", data).fit(cov_type="HC1"), np.array([-1, 1.5])
    close(result.get_prediction({"x": 2, "a": a, "g": "p"}).se_obs, np.exp(a / 2), 0.1)
