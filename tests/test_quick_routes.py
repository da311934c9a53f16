"""The routes for large inputs give what the plain formulas do. All data is simulated."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from support import close, quietly, same_fit

import regkit as rk
from regkit.inference.distributions import small_f_pvalues
from regkit.linalg import staircase


@pytest.mark.parametrize("df", [(1, 3), (2, 50), (9, 1e5), (40, 1e7)])
def test_tail_areas_near_zero(df):
    statistics = np.append(np.geomspace(1e-14, 30, 2000), [0.0, np.nan])
    a, b = np.divide(df, 2)
    found, near = small_f_pvalues(statistics, *df), statistics < 1e-5
    close(found[near], special.betaincc(a, b, a * statistics / (a * statistics + b))[near], 1e-11)
    close(found[~near], stats.f.sf(statistics[~near], *df), 1e-11)


@pytest.mark.parametrize("terms", ["g + x", "x + g + h", "x + h * x + g - 1"])
@pytest.mark.parametrize("kind", ["HC3", "cluster"])
def test_robust_errors_of_many_dummies(terms, kind, monkeypatch):
    monkeypatch.setattr(staircase, "_STEP", 17)
    monkeypatch.setattr(staircase, "_LARGE", 30)
    monkeypatch.setattr(staircase, "_SPARSE", 0.5)
    random, row = np.random.default_rng(0), np.arange(4000)
    data = pd.DataFrame({"x": random.normal(size=4000), "g": pd.Categorical(row % 71)})
    data = data.assign(h=pd.Categorical(row % 3), y=random.normal(size=4000) * (1 + row % 5))
    options = {"groups": row // 20} if kind == "cluster" else None
    ours, theirs = (
        m.ols(f"y ~ {terms}", data).fit(cov_type=kind, cov_kwds=options) for m in (rk, smf)
    )
    close(ours.bse, theirs.bse)
    close(ours.cov_params(), theirs.cov_params(), atol=1e-13)
    close(ours.get_prediction().se_mean, theirs.get_prediction().se_mean)


@pytest.mark.parametrize("rows", [60, 4000])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b", "c"])])
def test_text_from_polars_with_gaps(rows, dtype):
    row = np.arange(rows)
    columns = {"y": np.sin(row), "g": [["c", None, "b", "a"][n % 4] for n in row]}
    frame = pl.DataFrame(columns).with_columns(pl.col("g").cast(dtype))
    same_fit(rk.OLS("y ~ g", frame).fit(), rk.OLS("y ~ g", pd.DataFrame(columns)).fit())


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson", "negative_binomial"])
def test_comparisons_use_the_summary_s_criteria(family):
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    data = {"x": x, "y": 1 + random.negative_binomial(3, 0.3, 300), "w": 1 + np.arange(300) % 3}
    small, large = (
        rk.GLM(f, data, family=family, frequencies="w").fit() for f in ("y ~ 1", "y ~ x")
    )
    change, table = rk.compare(small, large).table["aic_change"].iloc[1], large.drop1()
    close([change, *table["bic"]], [large.aic - small.aic, large.bic, small.bic])
    close(large.llnull, small.llf)


def test_least_squares_imports_no_other_model_and_files_import_theirs():
    code = """
import gc, pkgutil, sys
import regkit as rk
assert gc.isenabled()
rk.ols("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]}).fit().bse
others = "mixed", "glm", "classes", "robust", "quantile", "instrument", "penal", "searches"
assert not [m for m in sys.modules if m.startswith("regkit") and any(o in m for o in others)]
rk.results.import_all()
known = set(rk.records.Record.kinds)
for module in pkgutil.walk_packages(rk.__path__, "regkit."):
    module.name == "regkit.sklearn" or __import__(module.name)
assert set(rk.records.Record.kinds) == known, set(rk.records.Record.kinds) - known
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_negative_binomial_whose_extreme_row_has_a_mean_past_any_float():
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=20_000), 2000.0)
    y = np.append(random.negative_binomial(2, 2 / (2 + np.exp(x[:-1]))), 1)
    result = rk.NegativeBinomial("y ~ x", {"x": x, "y": y}).fit()

    def log_likelihood(intercept, slope, alpha):
        odds = intercept + slope * x + np.log(alpha)
        ways = -special.betaln(1 / alpha, y + 1) - np.log(y + 1 / alpha)
        return np.sum(ways + y * odds - (y + 1 / alpha) * np.logaddexp(0, odds))

    best = np.array([*result.params, result.dispersion])
    assert best[1] * 2000 > 800
    close(result.llf, log_likelihood(*best))
    assert all(log_likelihood(*best + d) < result.llf for d in 1e-4 * np.r_[np.eye(3), -np.eye(3)])
    assert "NaN" not in str(result.summary())


@pytest.mark.parametrize("model", [rk.Lasso, rk.Ridge])
@pytest.mark.parametrize("terms", ["x + g", "x * C(g, Sum)"])
def test_penalised_families_with_many_dummies(model, terms, monkeypatch):
    random, row = np.random.default_rng(0), np.arange(3000)
    data = pd.DataFrame({"x": random.normal(size=3000), "g": pd.Categorical(row % 90)})
    data = data.assign(y=random.poisson(np.exp(data.x / 2 + np.sin(row % 90))), w=1 + row % 4)
    settings = {"family": "poisson", "weights": "w", "cv": 3, "alpha": [0.3, 0.003, 1e-5]}
    with quietly():
        found = model(f"y ~ {terms}", data, **settings).fit()
        monkeypatch.setattr("regkit.estimators.likelihood_path.passes._SPARSE", 10**6)
        dense = model(f"y ~ {terms}", data, **settings).fit()
    close(found.params, dense.params, 1e-8, 1e-10)
    close(found.cv, dense.cv, 1e-6)


def test_autocorrelations_with_gaps_and_many_lags():
    random = np.random.default_rng(0)
    times = np.sort(random.choice(900, 700, replace=False))
    y = pd.Series(random.normal(size=700), times)
    found = rk.OLS("y ~ 1", {"y": y.to_numpy(), "t": times}, time="t").fit().acf(200)
    centred = (y - y.mean()).reindex(range(900))
    products = pd.concat([centred * centred.shift(lag) for lag in found.index], axis=1)
    close(found["pairs"], products.count())
    close(found["acf"], products.mean() * (700 - found.index) / (centred**2).sum(), atol=1e-13)


@pytest.mark.parametrize(
    "code",
    [
        "rk.MixedLM('y ~ x + (1 | g)', d).fit()",
        "rk.QuantReg('y ~ x', d).fit(0.31)",
        "rk.Logit('I(y > 0) ~ x', d).fit()",
        "rk.RLM('y ~ x', d).fit()",
        "rk.OLS('y ~ x', d).fit().wild_test('x = 0', groups='g')",
        "rk.OLS('y ~ x', d).fit().bootstrap(20)",
    ],
)
def test_long_work_shows_progress_in_a_terminal(code, monkeypatch):
    row, screen = np.arange(201), io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("regkit.runtime.PROGRESS_DELAY", 0)
    y = np.sin(row**2) + np.cos(row % 20)
    eval(code, {"rk": rk, "d": {"y": y, "x": np.cos(row), "g": row % 20}})
    assert "ing: " in screen.getvalue()


@pytest.mark.parametrize("column", ["y", "x", "g", "w"])
def test_a_comparison_notices_a_column_that_changed_between_the_fits(column):
    row = np.arange(20_000)
    columns = {"y": np.sin(row), "x": np.cos(row), "z": row % 7, "w": 1.0 + row % 3}
    columns["g"] = np.array(["a", "b"], dtype=object)[row % 2]
    frame = pd.DataFrame(columns, copy=False)
    small = rk.WLS("y ~ x + g", frame, "w").fit()
    large = rk.WLS("y ~ x + g + z", frame, "w").fit()
    expected = (small.ssr - large.ssr) / large.scale
    close(rk.compare(small, large).statistic, expected)
    columns[column][:3] = columns[column][3]
    other = rk.WLS("y ~ x + g + z", pd.DataFrame(columns, copy=False), "w").fit()
    with pytest.raises(rk.RegkitError, match="changed|different|not nested"):
        rk.compare(small, other)


def test_leverage_with_many_dummies_beside_absorbed_effects():
    random, row = np.random.default_rng(0), np.arange(3000)
    data = pd.DataFrame({"x": random.normal(size=3000), "firm": row // 5})
    data = data.assign(year=(data.firm * 3 + row % 5) % 40, y=random.normal(size=3000))
    ours = rk.OLS("y ~ x + C(year) | firm", data).fit(cov_type="HC3")
    theirs = smf.ols("y ~ x + C(year) + C(firm)", data).fit(cov_type="HC3")
    close(ours.bse["x"], theirs.bse["x"])
    close(ours.get_influence().hat_matrix_diag, theirs.get_influence().hat_matrix_diag)


@pytest.mark.parametrize("seed", range(5))
def test_a_negative_binomial_of_billions_is_the_gamma_fit(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=300)
    data = {"x": x, "y": random.poisson(random.gamma(5, 2e8 * np.exp(0.3 * x)))}
    gamma = rk.GLM("y ~ x", data, family="gamma", link="log").fit()
    close(rk.NegativeBinomial("y ~ x", data).fit().params, gamma.params, 1e-7)


def test_a_loaded_model_keeps_its_class_in_a_new_process(tmp_path):
    row = np.arange(50)
    data = {"y": np.sin(row), "e": np.cos(row) + row, "z": row}
    rk.IV("y ~ [e ~ z]", data).fit().save(tmp_path / "iv.json")
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    sent = pickle.dumps(rk.load(tmp_path / "iv.json"))
    assert subprocess.check_output([sys.executable, "-c", code], input=sent).strip() == b"IVResult"


@pytest.mark.parametrize("seed", [83, 167, 395])
def test_a_negative_binomial_of_large_counts_that_are_poisson(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=5000)
    data = {"x": x, "y": random.poisson(np.exp(8 + 0.3 * x))}
    result = rk.NegativeBinomial("y ~ x", data).fit()

    def log_likelihood(alpha):
        y, mean = data["y"], result.mu.to_numpy()  # scipy's gamma functions would cancel
        rising = np.append(0, np.log1p(alpha * np.arange(y.max())).cumsum())[y]
        powers = y * np.log(mean) - (y + 1 / alpha) * np.log1p(alpha * mean)
        return np.sum(rising + powers - special.gammaln(y + 1))

    assert np.argmax([log_likelihood(result.dispersion * k) for k in (0.5, 1, 1.5)]) == 1
    close(result.llf, log_likelihood(result.dispersion), 1e-10)
