"""Hypotheses, ANOVA and effects, against car, emmeans and calculus."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import R, both_kinds, close, quietly, refuses, warns, weighted

import regkit as rk
from regkit.inference.distributions import range_pvalue

TWO = "wage ~ educ + job * sex"


@both_kinds
def test_hypotheses_match_car(wages, kind):
    result = weighted(kind, "wage ~ educ + exper + C(job)", wages).fit()
    matrix = [[0, 1, -2, 0, 0, 0], [0, 0, 0, 0, 1, 0]]
    for hypothesis in (
        "educ = 2*exper, C(job)[T.prof] = 1",
        ["educ/2 - exper", "-(C(job)[T.prof] - 1) == 0"],
        "educ = exper * 2, C(job)[T.prof] = 1, 3*educ = 6*exper",
        (matrix, [0, 1]),
        (pd.DataFrame({"C(job)[T.prof]": [0, 1], "educ": [1, 0], "exper": [-2, 0]}), [0, 1]),
    ):
        test = result.f_test(hypothesis)
        close([test.statistic, test.pvalue], R[kind]["hypothesis"], 1e-8)
    close(result.t_test("educ = 2*exper").tvalue[0] ** 2, result.f_test(matrix[0]).fvalue)


def test_hypotheses_read_odd_names(sim):
    data = sim.rename(columns={"x": "a-b", "z": "a", "k": "1"})
    result = rk.OLS("y ~ `a-b` + a + I(a**2) + `1`", data).fit()
    close(result.t_test("`a-b` = 0, a = 0, I(a**2), `1` = 0").tvalue, result.tvalues.iloc[1:])
    close(result.t_test("a = 1").tvalue, [(result.params["a"] - 1) / result.bse["a"]])


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("xx = 0", "no coefficient 'xx'"),
        ("x * z = 0", "linear"),
        ("x = ", "linear"),
        ("1 = 1", "involve a coefficient"),
        ("x = 0, x = 1", "contradict"),
        ([1, 2], "column for each"),
    ],
)
def test_bad_hypotheses(sim, hypothesis, message):
    with refuses(message):
        rk.OLS("y ~ x + z", sim).fit().f_test(hypothesis)


@both_kinds
@pytest.mark.parametrize("formula", [TWO, "wage ~ educ + C(job, Helmert) * C(sex, Treatment('m'))"])
def test_anova_matches_car_under_any_coding(wages, kind, formula):
    result = weighted(kind, formula, wages).fit()
    for number, expected in enumerate(R[kind]["anova"], 1):
        close(result.anova(number), expected, 1e-8)
    robust = result.get_robustcov_results("HC3")
    for number, expected in enumerate(R[kind]["robust_anova"], 2):
        close(robust.anova(number).iloc[:4, 2:], expected, 1e-8)
    assert "HC3" in str(robust.anova())


def test_anova_with_an_empty_cell(wages):
    data = wages[~((wages.job == "service") & (wages.region == "west"))]
    with quietly():
        result = rk.OLS("wage ~ job * region + educ", data).fit()
    close(result.anova(2), R["empty_cell"]["two"], 1e-8)
    close(result.anova(3).iloc[:-1, :3], R["empty_cell"]["three"], 1e-8)


def test_anova_with_an_aliased_term(sim):
    with quietly():
        result = rk.OLS("y ~ x + I(2 * x) + z", sim).fit()
    with warns("adds nothing"):
        table = result.anova()
    assert table["df"].tolist() == [0, 0, 1, 197]
    close(table.loc["z"], rk.OLS("y ~ x + z", sim).fit().anova().loc["z"])


@both_kinds
def test_adjusted_means_match_emmeans(wages, kind):
    result = weighted(kind, TWO, wages).fit()
    close(result.adjusted_means("job"), R[kind]["means"])
    for adjust, expected in R[kind]["pairs"].items():
        table, expected = result.pairwise("job", adjust=adjust), np.array(expected)
        close(table[["estimate", "std_error"]], expected[:, :2])
        close(table["p_value"], expected[:, 2], 1e-6, 1e-9)  # R's ptukey stops near 1e-10
        close(table["conf_low"], expected[:, 3], 1e-6, 1e-7)


@pytest.mark.parametrize("df", [1, 2.5, 7, 60, 5000, np.inf])
def test_the_studentised_range(df):
    q = np.array([0.2, 1, 3, 6, 12])
    close(range_pvalue(q, 2, df), 2 * stats.t.sf(q / 2**0.5, df), 1e-7)
    close(range_pvalue(q[:4], 9, df), stats.studentized_range.sf(q[:4], 9, df), 1e-6, 1e-9)


def test_marginal_effects_are_the_derivatives(sim):
    result = rk.OLS("y ~ x + I(x**2) + log(z) + x:h + g + offset(0.5 * x)", sim).fit(cov_type="HC3")
    effects = result.marginal_effects()
    share = sim.h.value_counts(normalize=True)
    gradients = pd.DataFrame(
        [
            {"x": 1, "I(x ** 2)": 2 * sim.x.mean(), "x:h[T.v]": share["v"], "x:h[T.w]": share["w"]},
            {"log(z)": (1 / sim.z).mean()},
            {"x:h[T.v]": sim.x.mean()},
            {"g[T.c]": 1},
        ]
    ).fillna(0)
    test, rows = result.t_test(gradients), ["x", "z", "h: v - u", "g: c - a"]
    close(effects.loc[rows, "estimate"], test.effect + np.array([0.5, 0, 0, 0]), 1e-8)
    close(effects.loc[rows, "std_error"], test.sd, 1e-8)


def test_marginal_effects_of_steps(sim):
    result = rk.OLS("y ~ I(k >= 50) + I((k >= 30) * k)", sim).fit()
    assert (sim.k == 30).any()
    close(
        result.marginal_effects()["estimate"],
        [result.params.iloc[2] * (sim.k >= 30).mean(), result.params.iloc[1]],
        1e-7,
    )


def test_standardised_slopes_are_those_of_scaled_data(sim):
    scaled = rk.OLS("scale(y) ~ scale(x) + scale(z)", sim).fit()
    table = rk.OLS("y ~ x + z", sim).fit().standardized()
    close(table[["estimate", "std_error"]], np.column_stack([scaled.params, scaled.bse])[1:])


@pytest.mark.parametrize(
    ("response", "added"),
    [("log(y)", 0), ("np.log10(y)", 0), ("log1p(y)", 1), ("log(2 * y + 1/2)", 0.25)],
)
def test_smearing(sim, response, added):
    logged = rk.OLS("t ~ x", sim.assign(t=np.log(sim.y + added))).fit()
    expected = np.exp(logged.fittedvalues) * np.exp(logged.resid).mean() - added
    close(rk.OLS(f"{response} ~ x", sim).fit().predict(sim, scale="original"), expected)


def test_effects_refuse_what_they_cannot_do(sim):
    result = rk.OLS("sqrt(y) ~ x + g", sim).fit()
    with refuses("logged response"):
        result.predict(sim, scale="original")
    with refuses("give its values"):
        result.adjusted_means("x")
    with refuses("No regressor uses"):
        result.marginal_effects("z")


def test_marginal_effects_under_large_offsets_and_near_zero(sim):
    data = sim.assign(year=2000 + sim.cl, income=np.exp(10 + sim.x) * (sim.g != "a"))
    raw = rk.OLS("y ~ poly(year, 3, raw=True)", data).fit().marginal_effects()
    close(raw, rk.OLS("y ~ poly(year, 3)", data).fit().marginal_effects(), 1e-6)
    for term in ("log1p(income)", "log(maximum(income, -1) + 1)"):
        result = rk.OLS(f"y ~ {term}", data).fit()
        close(
            result.marginal_effects()["estimate"],
            [result.params.iloc[1] * (1 / (1 + data.income)).mean()],
            1e-7,
        )
    with refuses("no derivative"):
        rk.OLS("y ~ sqrt(income)", data).fit().marginal_effects("income")


def test_effects_that_the_fit_does_not_hold(sim):
    absorbed = rk.OLS("y ~ x:g | g", sim).fit()
    assert absorbed.marginal_effects().index.tolist() == ["x"]
    with refuses("is absorbed"):
        absorbed.pairwise("g")
    with warns("cannot identify"):
        effects = rk.OLS("y ~ x + twin + z", sim.assign(twin=2e15 * sim.x)).fit().marginal_effects()
    assert effects["estimate"].isna().tolist() == [True, True, False]


def test_categories_made_from_a_number_are_averaged(sim):
    made, given = (
        rk.OLS(f"y ~ g + {term}", sim.assign(big=sim.z > 7)).fit() for term in ("I(z > 7)", "big")
    )
    close(made.adjusted_means("g"), given.adjusted_means("g"))


def test_standardising_uses_the_recorded_columns(sim):
    for model in (rk.OLS("y ~ x + offset(5 * z)", sim), rk.GLS("y ~ x", sim, sigma=rk.AR1(0.8))):
        result = model.fit()
        close(result.standardized()["estimate"], [result.params["x"] * sim.x.std() / sim.y.std()])
