"""What a newcomer types gets the answer, or the way to it. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, refuses

import regkit as rk


@pytest.fixture(scope="module")
def data():
    random, row = np.random.default_rng(0), np.arange(500)
    x = random.normal(size=500)
    count = random.poisson(10 * np.exp(x / 10)).clip(1) * (row >= 13)
    y = x + random.logistic(size=500)
    return pd.DataFrame({"x": x, "y": y, "b": (y > 0) * 1, "count": count, "g": row % 3})


@pytest.mark.parametrize(
    ("code", "way_out"),
    [
        ("rk.Logit('b ~ x', d).summary()", r"Call \.fit\(\) first"),
        ("rk.Logit('b ~ x', d, cov_type='HC1')", "keyword of fit"),
        ("rk.QuantReg('y ~ x', d, q=0.1)", "keyword of fit"),
        ("rk.MixedLM('y ~ x + (1 | g)', d, groups='g')", r"\(1 \| g\)"),
        ("rk.OLS('y ~ x', d).fit(cluster='g')", "cov_type='cluster'"),
        ("rk.OLS('y ~ x', d).fit().coef", "'params'"),
        ("rk.OLS('y ~ x', d).fit().residuals", "'resid'"),
        ("rk.OLS('y ~ C(g) * b', d).fit().pairwise('g', by='b')", "one list"),
        ("rk.OLS('y ~ x', d, subset='x > 0')", r"data\.eval\('x > 0'\)"),
        ("rk.Logit('cbind(b, 1 - b) ~ x', d)", "trials="),
        ("rk.MNLogit('y ~ x', d).fit()", "use OLS for a number"),
        ("rk.OLS('y ~ as.factor(g)', d)", r"C\(x\)"),
        ("rk.Logit('b ~ x + (1 | g)', d)", "which is linear"),
        ("rk.RLM('y ~ x', d).fit().get_influence()", r"for GLMs, OLS, WLS, GLS\.|GLS, GLMs\."),
        ("rk.compare(*rk.QuantReg('y ~ x', d).fit([0.11, 0.91]).values())", "quantile"),
    ],
)
def test_a_slip_is_shown_the_way(data, code, way_out):
    with pytest.raises((rk.RegkitError, AttributeError, TypeError), match=way_out):
        eval(code, {"rk": rk, "d": data})


def test_blatant_zeros_are_found(data):
    result = rk.Poisson("count ~ x", data).fit()
    found = result.diagnose()
    close(found.tests.loc["zeros", "pvalue"], stats.poisson.sf(12, np.exp(-result.mu).sum()))
    assert "13 zeros" in str(found)


def test_only_ratios_are_exponentiated_in_a_mixed_table(data):
    logit, linear = rk.Logit("b ~ x", data).fit(), rk.OLS("b ~ x", data).fit()
    text = str(rk.table([logit, linear], exponentiate=True, stars=None))
    row = next(line.split() for line in text.splitlines() if line.startswith("x"))
    close(list(map(float, row[1:])), [np.exp(logit.params["x"]), linear.params["x"]], 5e-3)
    assert "(2): not exponentiated" in text
    with refuses("share an axis"):
        rk.plot_coefficients([logit, linear], exponentiate=True)


def test_a_plot_of_odds_ratios(data):
    result = rk.Logit("b ~ x", data).fit()
    ax = result.plot_coefficients(exponentiate=True)
    close(ax.lines[0].get_xdata(), np.exp(result.params[["x"]]))
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio and 95% interval")


def test_a_long_interaction_folds_between_its_parts(data):
    a, b = "passenger_class_of_travel", "sex_of_the_passenger"
    named = data.assign(**{a: data["g"].astype(str) + "nd", b: (data["x"] > 0).astype(str)})
    lines = str(rk.OLS(f"y ~ {a} * {b}", named).fit().summary()).splitlines()
    assert lines.count(f"  {b}[T.True]") == 2
