"""RLM against MASS; and what it shares with QuantReg."""

import json
import pickle
from pathlib import Path

import dask
import dask.dataframe as dd
import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference.robust import data as simulated
from scipy import stats
from support import both_kinds, close, quietly, refuses, warns

import regkit as rk

R = json.loads((Path(__file__).parent / "reference" / "robust.json").read_text())
FORMULA = "spoiled ~ x + z + g"
MODELS = {
    "quantile": lambda f, d, **options: rk.QuantReg(f, d, **options).fit(0.371),
    "huber": lambda f, d, **options: rk.RLM(f, d, **options).fit(),
    "bisquare": lambda f, d, **options: rk.RLM(f, d, loss="bisquare", **options).fit(),
}
each_model = pytest.mark.parametrize("fit", MODELS.values(), ids=MODELS)
each_loss = pytest.mark.parametrize("loss", ["huber", "bisquare"])


@pytest.fixture(scope="module")
def data():
    return simulated()


def alike(a, b, rtol=1e-8):
    assert (a.nobs, a.df_resid) == (b.nobs, b.df_resid)
    close(a.params, b.params[a.params.index], rtol)
    close(a.bse, b.bse[a.bse.index], rtol)


@each_loss
@both_kinds
def test_against_mass(data, loss, kind):
    expected = R[f"{loss} {kind}"]
    result = rk.RLM(FORMULA, data, loss=loss, weights="w" if kind == "weighted" else None).fit()
    assert result.cov_type == ("nonrobust" if loss == "huber" else "jackknife")
    result = result.get_robustcov_results("nonrobust")
    for name in ("params", "bse", "scale", "weights"):
        close(getattr(result, name), expected[name], 1e-8)
    close(result.augment()[".weight"], expected["weights"], 1e-8)
    close(result.get_robustcov_results("HC0").bse, expected["HC0"], 1e-8)
    if loss == "huber":
        close(result.get_robustcov_results("cluster", groups="cl").bse, expected["cluster"], 1e-8)
    else:  # where MASS stops by itself
        close(result.params, expected["as_given"]["params"], 0, 1e-3)
        close(result.scale, expected["as_given"]["scale"], 1e-3)


@pytest.mark.parametrize(("rows", "far"), [(300, 3), (300, 1e7), (12_000, 10)])
def test_bad_leverage_cannot_capture_the_bisquare(rows, far):
    data, formula = datasets.simulated(rows), "y ~ x + z + g + C(cl)"
    data["y"] += 3 * data.x
    bad = data.index % 10 < 3
    spoiled = data.assign(x=data.x.mask(bad, data.x / 4 + 5 * far), y=data.y.mask(bad, data.y / 9))
    result, clean = MODELS["bisquare"](formula, spoiled), rk.OLS(formula, data[~bad]).fit()
    assert rk.RLM(formula, spoiled).fit().params["x"] < 0.1
    assert (result.weights[bad] == 0).all()
    assert ((result.params - clean.params).abs() < clean.bse).all()
    # Rejected rows lend no precision.
    close(result.get_robustcov_results("nonrobust").bse, clean.bse, 0.15)
    alike(result, MODELS["bisquare"](formula, spoiled[::-1]), 1e-6)


@each_loss
def test_many_rows_solve_the_equations(loss):
    data = datasets.simulated(30_000)
    data["y"] += np.random.default_rng(0).lognormal(size=len(data))
    data.loc[[4, 8, 10], ["g", "y"]] = [["rare", 500], ["rare", 501], ["rare", 9000]]
    result = rk.RLM("y ~ x + g", data, loss=loss).fit()
    u = result.resid / result.scale
    slopes = u.clip(-1.345, 1.345) if loss == "huber" else u * (1 - (u / 4.685) ** 2).clip(0) ** 2
    close(slopes @ result.model.exog, 0, atol=1e-5)
    assert abs(result.fittedvalues[4] - 500) < 20
    if loss == "huber":
        close(u.abs().median(), 0.6745)


@each_loss
@pytest.mark.parametrize("value", [0.0, 5.0, 1e9])
def test_a_zero_scale_is_reported(base, loss, value):
    data = base.assign(
        y=np.where(base.index % 4 == 1, base.y * (-1) ** (base.index // 4), 0) + value
    )
    with warns("scale is zero"):
        result = rk.RLM("y ~ x", data, loss=loss).fit()
    assert result.scale == 0 and result.bse.isna().all() and result.pvalues.isna().all()
    close(result.params, [value, 0], 1e-11)
    close(result.weights, base.index % 4 != 1)
    with quietly():
        assert result.get_robustcov_results("HC1").bse.isna().all()


def test_a_response_that_is_mostly_one_value_is_reported(data):
    with warns("y is 0 in 55% of the rows"):
        assert rk.RLM("y ~ 1", data.assign(y=data.y.where(data.index >= 110, 0))).fit().scale > 1


@each_loss
def test_a_level_whose_two_rows_disagree_is_reported(data, loss):
    data = data.assign(g=data.g.mask(data.index < 2, "e"), y=data.y.mask(data.index == 0, 90))
    with warns("not unique"):
        rk.RLM("y ~ x + g", data, loss=loss).fit()


@each_loss
def test_dask(data, loss):
    data = data.assign(n=1 + data.k % 3).sort_values("g", ignore_index=True)
    options = {"loss": loss, "weights": "w", "frequencies": "n"}
    with dask.config.set(scheduler="synchronous"):
        results = [rk.RLM(FORMULA, d, **options).fit() for d in (dd.from_pandas(data, 3), data)]
        alike(*results)
        alike(*(result.get_robustcov_results("cluster", groups="cl") for result in results))
        close(results[0].weights.compute(), results[1].weights, 1e-7)


def test_refusals(data):
    with refuses("'huber', 'bisquare'"):
        rk.RLM(FORMULA, data, loss="tukey")
    with refuses("Write them as terms"):
        rk.RLM("y ~ x | g", data).fit()
    with refuses("more rows than coefficients"):
        rk.RLM("y ~ x + z", data[:3]).fit()


@each_model
def test_the_telling_does_not_matter(data, fit):
    result = fit(FORMULA, data)
    incomplete = pd.concat([data[:5].assign(x=np.nan), data]).convert_dtypes()
    for other in (data.sample(frac=1, random_state=0), pl.from_pandas(data), incomplete):
        alike(result, fit(FORMULA, other))
    alike(result, fit("spoiled ~ g + z + x", data))
    alike(result, fit(FORMULA + " + offset(k)", data.assign(spoiled=data.spoiled + data.k)))
    alike(result, fit(FORMULA, data.assign(w=1e-7), weights="w"))
    for formula in ("spoiled ~ 0 + g + x + z", "spoiled ~ C(g, Sum) + x + I(x + z)"):
        close(fit(formula, data).fittedvalues, result.fittedvalues, 1e-8)
        close(fit(formula, data).fvalue, result.fvalue, 1e-7)
    with warns("collinear"):
        alike(result, fit(FORMULA + " + I(x - z)", data))


@each_model
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin(data, fit, unit, origin):
    data = data.assign(x=data.x + 1e9 - 1e9, spoiled=data.spoiled + 1e9 - 1e9)
    result = fit(FORMULA, data)
    for name, factor in (("x", 1 / unit), ("spoiled", unit)):
        other = fit(FORMULA, data.assign(**{name: data[name] * unit + origin}))
        close([other.params["x"], other.bse["x"]], factor * result.tidy().iloc[1, 1:3], 1e-6)


@each_model
@pytest.mark.parametrize("weights", [None, "w"])
def test_frequencies_are_repeated_rows(data, fit, weights):
    data = data.assign(n=data.k % 4)
    counted = fit(FORMULA, data, frequencies="n", weights=weights)
    repeated = fit(FORMULA, data.loc[data.index.repeat(data.n)], weights=weights)
    alike(counted, repeated)
    close(counted.glance(), repeated.glance(), 1e-7)
    for options in ({"cov_type": "HC1"}, {"cov_type": "cluster", "groups": "cl"}):
        alike(*(result.get_robustcov_results(**options) for result in (counted, repeated)))


@each_model
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 1", "y ~ 0 + x + offset(z)", "y ~ x + I(2 * x)"])
def test_members_saving_and_pickling(data, fit, formula, tmp_path):
    with quietly():
        result = fit(formula, data, weights="w")
    for name in dir(result):
        getattr(result, name)
    close(result.fittedvalues + result.resid, result.model.endog)
    close(result.predict(data), result.augment()[".fitted"])
    result.save(tmp_path / "model.json")
    pickled = pickle.loads(pickle.dumps(result))
    for copy in (rk.load(tmp_path / "model.json"), pickled):
        assert type(copy) is type(result) and str(copy.summary()) == str(result.summary())
        close(*(r.get_prediction(data[:4]).summary_frame() for r in (copy, result)))
    with quietly():
        close(*(r.get_robustcov_results("HC1").bse for r in (pickled, result)))


@each_model
def test_shared_analyses(data, fit):
    result = fit(FORMULA, data)
    close(result.marginal_effects("x").iloc[0, :2], [result.params["x"], result.bse["x"]])
    close(result.pairwise("g").std_error.iloc[0], result.bse["g[T.b]"])
    close(rk.compare(fit("spoiled ~ x + g", data), result).statistic, result.tvalues["z"] ** 2)
    close(rk.compare(fit("spoiled ~ I(x + z) + g", data), result).statistic,
          result.f_test("x = z").statistic, 1e-7)  # fmt: skip
    alike(result.refit(drop=[3]), fit(FORMULA, data.drop(index=3)))
    held_out = rk.cross_validate(result, cv=data.index % 2).predictions
    close(held_out[::2], fit(FORMULA, data[1::2]).predict(data[::2]), 1e-8)
    close(result.plot().axes[0].collections[0].get_offsets()[:, 1], result.resid)


@each_model
def test_edits_after_the_fit(data, fit):
    columns = {name: data[name].to_numpy(copy=True) for name in ("x", "y")}
    result = fit("y ~ x", pd.DataFrame(columns, copy=False))
    columns["y"][3] += 100
    close(result.bse, fit("y ~ x", data).bse)
    if pd.__version__ < "3":  # the fit took a copy
        alike(*(r.get_robustcov_results("HC1") for r in (result, fit("y ~ x", data))))
    else:
        with refuses("edited|changed"):
            result.get_robustcov_results("HC1")


@each_model
def test_the_bootstrap_refits_the_same_estimator(data, fit):
    result = fit("spoiled ~ x", data)
    close(result.bootstrap(reps=40).bse, result.bse, 0.4)


@pytest.mark.parametrize("estimator", [rk.QuantReg, rk.RLM])
def test_the_contract(estimator):
    assert rk.check_estimator(estimator) is None


def test_diagnose_offers_both_in_code_that_runs(data):
    data = data.assign(n=1 + data.k % 2, y=data.y.mask(data.index == 9, 60))
    options = {"weights": "w", "frequencies": "n"}
    findings = rk.WLS("y ~ x", data, **options).fit().diagnose().findings
    remedies = next(f.remedies for f in findings if f.problem == "outliers")
    robust, median = (eval(code, {"rk": rk, "data": data}) for code in remedies[-2:])
    alike(robust, rk.RLM("y ~ x", data, **options).fit())
    alike(median, rk.QuantReg("y ~ x", data, **options).fit())


def test_the_bisquares_errors_are_a_jackknife_of_one_step(data):
    result = rk.RLM("spoiled ~ x + z + g", data, loss="bisquare").fit()
    x, e = np.asarray(rk.OLS("spoiled ~ x + z + g", data).exog), result.resid.to_numpy()
    u = np.minimum((e / result.scale / 4.685) ** 2, 1)
    weights, bends = (1 - u) ** 2, (1 - u) * (1 - 5 * u)
    leverage = np.square(np.linalg.qr(x * weights[:, None] ** 0.5)[0]).sum(axis=1)
    moves = np.linalg.solve(x.T * bends @ x, x.T * weights * e / (1 - leverage))
    close(result.cov_params(), moves @ moves.T, 1e-6)


def test_leverage_points_near_the_plane_keep_the_level():
    random, bad, pvalues = np.random.default_rng(0), np.arange(100) < 10, []
    for _ in range(100):
        x, z, e = random.normal(size=(3, 100))
        data = {"x": x + 10 * bad, "z": z * np.where(bad, -3, 1), "y": 9 * z + e + 30 * bad}
        result = rk.RLM("y ~ x + z", data, loss="bisquare").fit()
        pvalues.append(
            [r.pvalues["x"] for r in (result, result.get_robustcov_results("nonrobust"))]
        )
    default, classical = np.mean(np.less(pvalues, 0.05), axis=0)
    assert default <= 0.1 and classical >= 0.2


def test_the_bisquares_df_count_a_levels_own_rows():
    data = pd.DataFrame({"g": np.arange(400) // 10, "y": np.tile([0.0, 2.0], 200)})
    result = rk.RLM("y ~ 0 + C(g)", data, loss="bisquare").fit()
    close(result.pvalues, 2 * stats.t.sf(result.tvalues.abs(), 10))  # ten equal shares
