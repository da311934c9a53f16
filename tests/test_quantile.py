"""QuantReg against quantreg, a general solver of linear programmes, and identities."""

import json
from pathlib import Path

import dask.dataframe as dd
import datasets
import numpy as np
import pandas as pd
import pytest
from reference.robust import clustered
from reference.robust import data as simulated
from scipy.optimize import linprog
from support import both_kinds, close, quietly, refuses, warns

import regkit as rk
from regkit.linalg import quantile

R = json.loads((Path(__file__).parent / "reference" / "robust.json").read_text())
FORMULA = "y ~ x + z + g"


@pytest.fixture(scope="module")
def data():
    return simulated()


@both_kinds
@pytest.mark.parametrize("q", [0.1, 0.53, 0.83])
def test_against_quantreg(data, kind, q):
    expected, weights = R[f"rq {kind} {q}"], "w" if kind == "weighted" else None
    result = rk.QuantReg(FORMULA, data, weights=weights).fit(q)
    assert result.unique and result.cov_type == "nid" and result.q == q
    close(result.params, expected["params"], 1e-11)
    close(result.prsquared, expected["prsquared"])
    close(result.glance()["loss"][0], expected["loss"])
    # quantreg takes 1.5e-8 from each gap between the fits, whatever the units.
    close(result.bse, expected["nid"], 1e-6)
    close(result.pvalues, expected["pvalues"], 1e-5, 1e-14)
    close(result.get_robustcov_results("HC0").bse, expected["HC0"], 1e-6)
    close(result.get_robustcov_results("cluster", groups="cl").bse, expected["cluster"], 1e-6)
    close(result.get_robustcov_results("kernel").bse, expected["kernel"])
    with quietly():
        close(rk.compare(result.refit("y ~ x + z"), result).statistic, expected["F"], 1e-6)


def test_clustered_errors_are_near_the_gradient_bootstrap():
    result = rk.QuantReg("y ~ x + z", clustered()).fit(
        cov_type="cluster", cov_kwds={"groups": "firm"}
    )
    close(result.bse, R["gradient_bootstrap"], 0.15)  # another estimate of the same errors
    assert result.bse["x"] > 1.5 * result.get_robustcov_results("nid").bse["x"]


def test_the_answer_is_a_vertex(base):
    result = rk.QuantReg("y ~ x", base).fit(q=0.3)
    close(result.params, [1.57, 1.53], 1e-14)
    assert (result.resid.abs() < 1e-14).sum() == 2


def awkward(seed, rows):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.integers(0, 4, rows) if seed % 2 else random.standard_t(3, rows),
            "z": random.integers(0, 2, rows),
            "g": random.choice(list("abcd"), rows, p=[0.5, 0.3, 0.19, 0.01]),
            "h": random.integers(0, 22, rows),
            "w": random.integers(1, 4, rows),
        }
    )
    y = data.x + (data.g == "b") + random.standard_t(2, rows)
    data["y"] = [y, y.round(), (y > 1) * 1.0, y.clip(lower=1), y.round(1)][seed % 5]
    formula = ["y ~ g", "y ~ x * g + z", "y ~ 0 + x + z", "y ~ x + g + C(h)"][seed // 2 % 4]
    return data, formula, [0.5, 0.25, 0.9, 0.001, 0.5, 0.999, 0.37][seed % 7]


@pytest.mark.parametrize("seed", range(28))
def test_awkward_programmes_reach_the_minimum_by_any_route(seed, monkeypatch):
    data, formula, q = awkward(seed, 240)
    with quietly():
        result = rk.QuantReg(formula, data, weights="w").fit(q)
        monkeypatch.setattr(quantile, "_FEW", 50)  # rows are set aside, and far too many
        monkeypatch.setattr(quantile, "_band", lambda count, width, q: 2 * width + 5)
        other = rk.QuantReg(formula, data.sample(frac=1, random_state=0), weights="w").fit(q)
    x, bounds = result.model.exog, np.outer(data.w, [q - 1, q])
    dual = linprog(-data.y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds)
    close(data.w @ (result.resid * (q - (result.resid < 0))), -dual.fun, 1e-9, 1e-9)
    assert other.unique == result.unique and not (result.bse < 1e-6).any()
    close(other.params, result.params, 1e-9, 1e-10)
    close(other.bse, result.bse, 1e-7)


@pytest.mark.parametrize("q", [0.002, 0.5, 0.9])
def test_many_rows_meet_the_conditions_for_a_minimum(q):
    data = datasets.simulated(40_000)
    data.loc[[5, 77, 9000], "g"] = "rare"
    with quietly():
        result = rk.QuantReg(FORMULA, data, weights="w").fit(q)
    x, residuals = result.model.exog * data[["w"]].to_numpy(), result.resid.to_numpy()
    on = np.abs(residuals) < 1e-11
    duals = np.linalg.solve(x[on].T, -x[~on].T @ (q - (residuals[~on] < 0)))
    assert ((q - 1 <= duals) & (duals <= q)).all()


def test_ties_are_reported_only_where_they_matter():
    data = pd.DataFrame({"y": [4, 1, 3, 2, 7, 5, 9, 6, 8], "g": list("aaaabbbbb")})
    with warns(r"not unique: ties let other values of g\[a\] fit"):
        result = rk.QuantReg("y ~ 0 + g", data).fit(cov_type="kernel")
    assert not result.unique
    close(result.params, [2, 7])
    with quietly():  # the loss is level along an edge, but that edge has no length
        assert rk.QuantReg("y ~ 0 + g", data.replace({"y": {3: 2}})).fit().unique


def test_wild_responses_change_nothing(data):
    result = rk.QuantReg(FORMULA, data).fit(0.53)
    wild = rk.QuantReg(FORMULA, data.assign(y=data.y.mask(result.resid > 2, 1e15))).fit(0.53)
    close(wild.params, result.params, 1e-12)
    close(wild.bse, result.bse)


def test_an_extreme_quantile_is_exact_but_its_errors_are_doubted(data):
    with warns("too few for standard errors"):
        close(rk.QuantReg("y ~ 1", data).fit(1 - 1e-9).params, [data.y.max()], 1e-14)


def test_errors_without_a_density_are_nan(data):
    with warns("density of y at q = 0.5 cannot be estimated"):
        result = rk.QuantReg("y ~ z", data.assign(y=data.y.where(data.k > 80, 0.0))).fit()
    assert (result.params == 0).all() and result.bse.isna().all()
    with warns("fit is perfect"):
        assert rk.QuantReg("y ~ x", data.assign(y=1 + data.x / 3)).fit().bse.isna().all()


@pytest.mark.parametrize("cov_type", ["nid", "kernel", "HC1"])
def test_a_row_with_its_own_dummy_has_no_error(data, cov_type):
    result = rk.QuantReg(FORMULA, data).fit(0.53, cov_type=cov_type)
    with warns("fits row 7 exactly"):
        assert result.refit(dummy=[7]).bse.isna().tolist() == [False] * 6 + [True]


def test_several_quantiles(data):
    fits = rk.QuantReg(FORMULA, data).fit(q=[0.83, 0.1])
    close(fits.params.T, [R[f"rq plain {q}"]["params"] for q in (0.83, 0.1)])
    close(fits.bse[0.1], fits.tidy().query("q == 0.1").std_error)
    close(fits.predict(data[:3])[0.83], fits[0.83].fittedvalues[:3])
    close(fits[0.1].model.fit().params, fits.params[0.1])
    close(fits[0.1].score(data)["check_loss"] * len(data), R["rq plain 0.1"]["loss"])
    assert "0.83" in str(rk.table(fits)).splitlines()[1]
    quantiles, mean = fits.plot(keep="x").axes[0].lines[:2]
    close(quantiles.get_xydata().T, [[0.1, 0.83], fits.params.loc["x"][::-1]])
    close(mean.get_ydata(), rk.OLS(FORMULA, data).fit().params["x"])
    with refuses("different kinds"), quietly():
        rk.compare(fits[0.1].refit("y ~ x"), fits[0.83])


@pytest.mark.parametrize("q", [0, 1, 50, np.nan, "0.5", True, [0.5, None], []])
def test_bad_quantiles(data, q):
    with refuses("q must lie|q is empty"):
        rk.QuantReg(FORMULA, data).fit(q)


def test_refusals(data):
    with refuses(r"data\.compute\(\)"):
        rk.QuantReg(FORMULA, dd.from_pandas(data, 2)).fit()
    with refuses("Write them as terms"):
        rk.QuantReg("y ~ x | g", data).fit()
    with refuses("Use 'HC1' or 'cluster'"):
        rk.QuantReg(FORMULA, data).fit(0.53, cov_type="HC3")


def test_a_clustered_tail_keeps_its_level():
    random, firm, pvalues = np.random.default_rng(0), np.arange(100) % 50, []
    for _ in range(400):
        x, y = random.normal(size=(2, 100)) + random.normal(size=(2, 50))[:, firm]
        with quietly():
            model = rk.QuantReg("y ~ x + z", {"x": x, "y": y, "z": random.normal(size=100)})
            result = model.fit(0.9, cov_type="cluster", cov_kwds={"groups": firm})
        pvalues.append(result.pvalues["x"])
    assert 0.02 < np.mean(np.less(pvalues, 0.05)) < 0.07
