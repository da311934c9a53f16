"""Diagnostics against stats, car and lmtest, and remedies that run."""

import datasets
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from support import R, both_kinds, close, quietly, refuses, same_fit, weighted

import regkit as rk

MAIN = "wage ~ educ + exper + job"
SOME = [0, 23, 58, 185, 228, 525]


@pytest.mark.parametrize(
    ("name", "formula"),
    [("wages", MAIN), ("base", "y ~ x + z"), ("imports", "lchnimp ~ lchempi + lgas + lrtwex")],
)
def test_tests_match_lmtest(name, formula):
    tests = rk.OLS(formula, getattr(datasets, name)()).fit().diagnose().tests
    for test, expected in R["checks"][name].items():
        close(tests.loc[test, ["statistic", "pvalue"]], expected, 1e-6)


def test_the_other_checks(wages):
    model = rk.OLS(MAIN, wages)
    result = model.fit()
    diagnosis = result.diagnose()
    close(diagnosis.tests.loc["white", ["statistic", "pvalue"]], R["white"], 1e-8)
    close(diagnosis.box_cox, R["box_cox"], atol=2e-4)
    close(
        diagnosis.tests.loc["jarque_bera", ["statistic", "pvalue"]], stats.jarque_bera(result.resid)
    )
    close(
        diagnosis.tests.loc["condition_number", "statistic"],
        np.linalg.cond(model.exog / np.linalg.norm(model.exog, axis=0)),
    )


@both_kinds
def test_influence_matches_r(wages, kind):
    result = weighted(kind, MAIN, wages).fit()
    frame = result.get_influence().summary_frame().iloc[SOME]
    close(
        frame[
            ["hat_diag", "standard_resid", "student_resid", "cooks_d", "dffits", *frame.columns[:6]]
        ],
        R[kind]["influence"],
        1e-8,
    )
    close(
        [result.diagnose().tests.loc["outliers", "pvalue"], result.outlier_test()["bonf(p)"].min()],
        R[kind]["outlier"],
        1e-8,
    )


def test_influence_under_gls_is_what_deleting_the_row_does(sim):
    result = rk.GLS("y ~ x + g", sim, sigma=rk.AR1(0.7)).fit()
    frame = result.get_influence().summary_frame()
    for row in (0, 57, 199):
        after = result.refit(drop=[row])
        change = result.params - after.params
        close(frame.iloc[row, :5], change / result.bse * (result.scale / after.scale) ** 0.5, 1e-7)
        close(
            frame.loc[row, "cooks_d"],
            change @ np.linalg.solve(result.cov_params(), change) / 5,
            1e-7,
        )
        close(
            frame.loc[row, "student_resid"], result.refit(dummy=[row]).tvalues[f"row {row}"], 1e-7
        )


def test_weighted_tests_are_those_of_the_whitened_regression(sim):
    result, roots = rk.WLS("y ~ x + z", sim, weights="w").fit(), np.sqrt(sim.w)
    tests = result.diagnose().tests
    whitened = rk.OLS(
        "y ~ 0 + one + x + z", sim[["y", "x", "z"]].assign(one=1).mul(roots, axis=0)
    ).fit()
    rows = ["durbin_watson", "breusch_godfrey", "jarque_bera", "outliers", "cooks_distance"]
    close(tests.loc[rows], whitened.diagnose().tests.loc[rows], 1e-7)
    data = sim.assign(f=result.fittedvalues, squares=result.wresid**2)
    powers = rk.WLS("y ~ x + z + I(f**2) + I(f**3)", data, weights="w").fit()
    close(tests.loc["reset", "statistic"], rk.compare(result, powers).statistic, 1e-7)
    close(
        tests.loc["breusch_pagan", "statistic"],
        200 * rk.OLS("squares ~ x + z", data).fit().rsquared,
    )


def test_a_collinear_column_changes_no_test(sim):
    with quietly():
        deficient = rk.OLS("y ~ x + I(2 * x) + g", sim).fit()
    close(deficient.diagnose().tests, rk.OLS("y ~ x + g", sim).fit().diagnose().tests, 1e-7)


def test_durbin_watson_allows_for_absorbed_effects(sim):
    data = sim.assign(firm=sim.index // 5)
    absorbed, dummies = (
        rk.OLS(f, data).fit().diagnose().tests.loc["durbin_watson"]
        for f in ("y ~ x | firm", "y ~ x + C(firm)")
    )
    close(absorbed["statistic"], dummies["statistic"])
    close(absorbed["pvalue"], dummies["pvalue"], atol=0.03)  # its traces are estimated


def troubled(problem, seed=0):
    """Simulated data with one thing wrong."""
    random = np.random.default_rng(seed)
    x, z, e = random.normal(size=(3, 300))
    if problem == "collinearity":
        z = x + 0.05 * z
    elif problem == "influential_rows":
        x[7], e[7] = 15, -15
    errors = {
        "non_linearity": e + x**2,
        "unequal_variance": e * np.exp(x / 2),
        "autocorrelation": signal.lfilter([1], [1, -0.6], e),
        "non_normality": np.exp(e),
        "outliers": e + 9 * (np.arange(300) == 7),
    }
    index = pd.date_range("2020-01-01", periods=300)
    return pd.DataFrame({"my x": x, "z": z, "y": 20 + x + z + errors.get(problem, e)}, index)


@pytest.mark.parametrize(
    "problem",
    [
        "non_linearity",
        "unequal_variance",
        "autocorrelation",
        "non_normality",
        "outliers",
        "influential_rows",
        "collinearity",
    ],
)
def test_each_problem_is_found_and_its_remedies_run(problem):
    data = troubled(problem)
    result = rk.OLS("y ~ `my x` + z", data).fit()
    diagnosis = result.diagnose()
    remedies = {finding.problem: finding.remedies for finding in diagnosis.findings}[problem]
    assert remedies and all(remedy in str(diagnosis) for remedy in remedies)
    with quietly():
        mended = [eval(remedy, {"rk": rk, "data": data, "result": result}) for remedy in remedies]
    if problem in ("non_linearity", "collinearity"):
        assert problem not in [finding.problem for finding in mended[0].diagnose().findings]
    if problem == "outliers":
        assert diagnosis.outliers == [data.index[7]]


def test_sound_models_rarely_have_findings():
    results = (rk.OLS("y ~ `my x` + z", troubled(None, seed)).fit() for seed in range(100))
    assert sum(bool(result.diagnose().findings) for result in results) <= 15


def test_treating_outliers(sim):
    data, options = (
        sim.set_axis([f"r{n}" for n in range(200)]),
        {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}},
    )
    result = rk.OLS("y ~ center(x)", data).fit(**options)
    moved, expected = (
        result.without(["r3", "r9"]),
        rk.OLS("y ~ center(x)", data.drop(["r3", "r9"])).fit(**options),
    )
    same_fit(moved.result, expected)
    close(moved.table["change_in_se"], (expected.params - result.params) / result.bse)
    dummied = rk.OLS("y ~ x", data).fit().refit(dummy=["r3", "r9"])
    close(dummied.predict({"x": [1.0]}), expected.predict({"x": [1.0]}))
    with refuses("label 3"):
        result.without([3])


def test_there_is_nothing_to_diagnose_in_some_fits(sim):
    with quietly(), refuses("no residuals"):
        rk.OLS("y ~ x", sim.assign(y=sim.x)).fit().diagnose()
    with refuses("penalty"):
        rk.Ridge("y ~ x", sim, lam=1).fit().diagnose()


def test_gross_outliers_are_found(sim):
    result = rk.OLS("y ~ x", sim.assign(y=sim.y.where(sim.index != 5, 1e10))).fit()
    assert result.diagnose().outliers == [5]
    expected = result.refit(dummy=[5]).tvalues["row 5"]
    close(result.get_influence().resid_studentized_external[5], expected, 1e-6)
    assert rk.OLS("y ~ k", sim.assign(y=sim.k + (sim.index == 5))).fit().diagnose().outliers == [5]
    for value, said in ((1e6, "Row 5: Cook's distance"), (1e12, "Row 5 has leverage 1")):
        assert said in str(
            rk.OLS("y ~ x", sim.assign(x=sim.x.where(sim.index != 5, value))).fit().diagnose()
        )


def test_remedies_keep_the_fits_rows(wages):
    result = rk.OLS("wage ~ sqrt(educ) + {exper + 1}", wages, subset=wages.smsa == 1).fit()
    remedies = [remedy for finding in result.diagnose().findings for remedy in finding.remedies]
    assert any("I((exper + 1)**2)" in remedy for remedy in remedies)
    (weighted_fit,) = (remedy for remedy in remedies if "rk.WLS" in remedy)
    assert eval(weighted_fit, {"rk": rk, "data": wages, "result": result}).nobs == result.nobs
