"""Robust covariances against sandwich, estimatr and statsmodels, and their coverage."""

import datasets
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import signal, stats
from support import R, both_kinds, close, quietly, refuses, warns, weighted

import regkit as rk

MAIN = "wage ~ educ + exper + job"
TIME = "lchnimp ~ lchempi + lgas + lrtwex"


@both_kinds
def test_hc_and_clusters_match_sandwich(wages, kind):
    result = weighted(kind, MAIN, wages).fit()
    for name in ("HC0", "HC1", "HC2", "HC3"):
        close(result.get_robustcov_results(name).bse, R[kind][name])
    for groups in ("cl", wages.cl.iloc[::-1], wages.cl.to_numpy(), wages.cl.tolist(), ["cl"]):
        clustered = result.get_robustcov_results("cluster", groups=groups)
        close(clustered.bse, R[kind]["cluster"])
    close(clustered.pvalues, 2 * stats.t.sf(abs(clustered.tvalues), wages.cl.nunique() - 1))
    for groups in (["cl", "numdep"], wages[["cl", "numdep"]], wages[["cl", "numdep"]].to_numpy()):
        with quietly():  # the joint test may be undefined, which is not the point here
            close(result.get_robustcov_results("cluster", groups=groups).bse, R[kind]["two_way"])
    assert result.cov_type == "nonrobust"


@both_kinds
def test_cr2_matches_estimatr(wages, kind):
    result = weighted(kind, MAIN, wages).fit(cov_type="CR2", cov_kwds={"groups": "cl"})
    expected = R[kind]["CR2"]
    close(result.bse, expected["se"])
    close(result.pvalues, expected["p"], 1e-7)
    close(result.t_test(np.eye(6)).df_denom, expected["df"])
    # The Hotelling test scales the Wald statistic that estimatr reports.
    test = result.f_test(np.eye(6)[1:])
    close(result.fvalue, expected["f"][0] * test.df_denom / (test.df_denom + 4))
    close(result.f_test("educ = 0").pvalue, expected["p"][1], 1e-7)


def test_hac_matches_sandwich(imports):
    result = rk.OLS(TIME, imports).fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    close(result.bse, R["HAC"], 1e-8)
    close(
        result.get_robustcov_results("HAC", maxlags=7, use_correction=True).bse,
        R["HAC_corrected"],
        1e-8,
    )
    shuffled = imports.sample(frac=1, random_state=0)
    shuffled["month"] = [pd.Timestamp("1978-01-31") + pd.offsets.MonthEnd(t) for t in shuffled.t]
    for time in ("t", "month"):
        options = {"time": time, "maxlags": 4}
        close(rk.OLS(TIME, shuffled).fit(cov_type="HAC", cov_kwds=options).bse, R["HAC"], 1e-8)


def test_hac_counts_gaps_in_time(imports):
    data = imports[imports.t % 7 > 1]
    model = rk.OLS("lchnimp ~ lrtwex", data)
    result = model.fit(cov_type="HAC", cov_kwds={"time": "t", "maxlags": 3})
    kernel = (1 - np.abs(np.subtract.outer(data.t.to_numpy(), data.t.to_numpy())) / 4).clip(0)
    influence = np.linalg.pinv(model.exog) * result.resid.to_numpy()
    close(result.cov_params(), influence @ kernel @ influence.T)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x * g + C(k)", "y ~ C(k, Sum) + x"])
def test_the_route_for_many_rows_matches_statsmodels(formula):
    data = datasets.simulated(30_000, 2).assign(firm=lambda d: d.index % 700)
    model = rk.WLS(formula, data, weights="w")
    ours, theirs = model.fit(), sm.WLS(data.y, model.exog, weights=data.w).fit()
    close(ours.HC3_se, theirs.HC3_se, 1e-8)
    robust = theirs.get_robustcov_results("cluster", groups=data.firm)
    mine = ours.get_robustcov_results("cluster", groups="firm")
    close(mine.bse, robust.bse, 1e-8)
    close(
        mine.get_prediction(data).se_mean,
        robust.get_prediction(model.exog, weights=1).se_mean,
        1e-8,
    )


@pytest.mark.parametrize("cov_type", ["HC3", "cluster", "CR2", "HAC"])
def test_a_large_offset_and_a_collinear_column_change_nothing(cov_type):
    data = datasets.simulated(40_000 if cov_type != "CR2" else 400)
    options = {
        "cov_type": cov_type,
        "cov_kwds": {"groups": "cl"} if cov_type in ("cluster", "CR2") else None,
    }
    plain = rk.OLS("y ~ k * h", data).fit(**options)
    with warns("collinear"):
        moved = rk.OLS("y ~ k * h + I(2 * k)", data.assign(k=data.k + 1e7)).fit(**options)
    slopes = ["k", "k:h[T.v]", "k:h[T.w]"]
    close(moved.bse[slopes], plain.bse[slopes], 1e-7)
    close(moved.fvalue, plain.fvalue, 1e-7)


def test_use_t_false_gives_the_normal(wages):
    result = rk.OLS(MAIN, wages).fit(cov_type="HC1", use_t=False)
    close(result.pvalues, 2 * stats.norm.sf(abs(result.tvalues)))
    close(result.f_pvalue, stats.chi2.sf(5 * result.fvalue, 5))


def test_too_few_clusters_give_nan_with_the_reason(sim):
    result = rk.OLS("y ~ x + z + g", sim).fit(cov_type="cluster", cov_kwds={"groups": "h"})
    with warns("3 clusters are too few"):
        assert np.isnan(result.fvalue) and result.bse.notna().all()
    assert "too few" in str(result.summary())
    with warns("too few"):
        assert np.isnan(result.anova().loc["g", "F"])
    with warns("one cluster only"):
        assert (
            rk.OLS("y ~ h", sim).fit(cov_type="cluster", cov_kwds={"groups": "h"}).bse.isna().all()
        )


def test_bad_settings(sim):
    model = rk.OLS("y ~ x", sim.assign(one=1))
    for options, message in [
        ({"cov_type": "HC9"}, "must be one of"),
        ({"cov_type": "cluster"}, "needs the clusters"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "one"}}, "one cluster"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": ["g", "h", "k"]}}, "3 dimensions"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": -1}}, "at least 0"),
        ({"cov_type": "HAC", "cov_kwds": {"time": "k"}}, "same time"),
    ]:
        with refuses(message):
            model.fit(**options)
    for options in ({"cov_type": "HC3", "cov_kwds": {"groups": "g"}}, {"cov_kwds": {"maxlags": 1}}):
        with pytest.raises(TypeError):
            model.fit(**options)


def autoregressive(random, rows, rho):
    return signal.lfilter([1], [1, -rho], random.normal(size=rows + 50))[50:]


def draw(errors, random):
    """Simulated data with a slope of 1 and the named kind of errors."""
    rows = {"equal": 50, "few clusters": 120, "two-way": 1600}.get(errors, 600)
    x, e, row = random.normal(size=rows), random.normal(size=rows), np.arange(rows)
    a, b = row % {"few clusters": 10, "two-way": 40}.get(errors, 60), row // 40
    if errors == "unequal":
        e *= np.exp(0.4 * x)
    elif errors == "serial":
        x, e = autoregressive(random, rows, 0.5), autoregressive(random, rows, 0.5)
    elif errors != "equal":
        for labels in (a, b) if errors == "two-way" else (a,):
            x, e = x + random.normal(size=60)[labels], e + random.normal(size=60)[labels]
    return {"y": x + e, "x": x, "a": a, "b": b}


@pytest.mark.parametrize(
    ("errors", "cov_type", "options"),
    [
        ("equal", "nonrobust", {}),
        *(("unequal", f"HC{n}", {}) for n in range(4)),
        ("clusters", "cluster", {"groups": "a"}),
        ("two-way", "cluster", {"groups": ["a", "b"]}),
        ("few clusters", "CR2", {"groups": "a"}),
        ("serial", "HAC", {}),
    ],
)
def test_intervals_cover_95_percent(errors, cov_type, options):
    random, covered = np.random.default_rng(7), []
    for _ in range(800):
        result = rk.OLS("y ~ x", draw(errors, random)).fit(cov_type=cov_type, cov_kwds=options)
        low, high = result.conf_int().to_numpy()[1]
        covered.append(low < 1 < high)
    print(f"{cov_type} under {errors}: {np.mean(covered):.3f}")
    assert 0.92 <= np.mean(covered) <= 0.975  # the simulation's own standard error is 0.008


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_a_row_of_nearly_full_leverage(sim, kind):
    sim.loc[5, "x"] = 3e6
    model = rk.OLS("y ~ x", sim)
    close(model.fit(cov_type=kind).bse, sm.OLS(sim.y, model.exog).fit(cov_type=kind).bse, 1e-3)


@pytest.mark.parametrize("kind", ["cluster", "CR2", "HAC"])
def test_every_covariance_knows_that_a_one_row_dummy_has_no_residual(sim, kind):
    options = {} if kind == "HAC" else {"groups": "cl"}
    with warns("row 3 exactly"):
        result = rk.OLS("y ~ x + d", sim.assign(d=sim.index == 3)).fit(
            cov_type=kind, cov_kwds=options
        )
    assert result.bse.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("kind", ["cluster", "CR2"])
def test_a_column_within_one_cluster_has_no_clustered_error(sim, kind):
    data, options = sim.assign(treated=1.0 * (sim.cl == 3) * (sim.k > 50)), {"groups": "cl"}
    for formula, defined in (
        ("y ~ x + C(cl)", ["x"]),
        ("y ~ x + treated", ["Intercept", "x"]),
        ("y ~ x + treated | cl", ["x"]),
    ):
        with warns("one cluster only"):
            errors = rk.OLS(formula, data).fit(cov_type=kind, cov_kwds=options).bse
        assert errors.dropna().index.tolist() == defined
