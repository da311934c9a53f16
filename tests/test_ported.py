"""The lower-case models' order of terms, labels as written, and what is refused."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from patsy.tokens import normalize_token_spacing
from support import close

import regkit as rk
from regkit.formula.spelling import spaced
from regkit.sklearn import FormulaRegressor
from regkit.storage.design import loaded_design, saved_design

VARIABLES = [
    "x", "z", "g", "h", "flag", "C(k)", "C(k2, Sum)", "I(u > 0)", 'Q("v")', "I((u**2)/10)",
    "bs(t, df=3)",
]  # fmt: skip


@pytest.fixture(scope="module")
def frame():
    """Simulated."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 6)), columns=[*"yxzuvt"])

    def draw(*levels):
        return random.choice(levels, len(frame))

    return frame.assign(
        g=draw(*"abc"), h=draw(*"pq"), flag=draw(True, False), k=draw(1, 2, 3), k2=draw(4, 5, 6)
    )


def random_formula(random):
    def part():
        a, b, c = random.choice(VARIABLES, 3, replace=False)
        return random.choice([
            a, a, f"{a}:{b}", f"{a}*{b}", f"{a}/{b}", f"{a}:{b}:{c}", f"{a}*{b}*{c}",
            f"({a}+{b}+{c})**2", f"({a}+{b}+{c})**3", f"({a}+{b})*{c}", f"{a}:({b}+{c})",
        ])  # fmt: skip

    terms = " + ".join(part() for _ in range(random.integers(1, 4)))
    return f"y ~ {terms}{random.choice(['', '', ' - 1'])}"


@pytest.mark.parametrize("seed", range(60))
def test_columns_are_those_of_statsmodels(frame, seed):
    formula = random_formula(np.random.default_rng(seed))
    ours, theirs = rk.ols(formula, frame), smf.ols(formula, frame)
    assert ours.exog_names == theirs.exog_names, formula
    close(ours.exog, theirs.exog, 1e-9, 1e-12)


@pytest.mark.parametrize("start", ["1", "0"])
@pytest.mark.parametrize("term", [
    "C(k, Sum)", "C(g, Helmert)", "C(g, Diff)", "C(many, Poly)", "C(g, Treatment('b'))",
    "C(g, levels=['c', 'a', 'b'])", "C(g, Treatment(1))", "center(x):C(g, Helmert)",
])  # fmt: skip
def test_codings_are_those_of_statsmodels(frame, start, term):
    data, formula = frame.assign(many=frame["k"] + frame["k2"]), f"y ~ {start} + {term}"
    ours, theirs = rk.ols(formula, data), smf.ols(formula, data)
    assert ours.exog_names == theirs.exog_names
    close(ours.exog, theirs.exog, 1e-9, 1e-12)


def test_the_order_lasts(frame, tmp_path):
    formula = 'y ~ x:z + Q("v") * g + x + h'
    result, names = rk.ols(formula, frame).fit(), smf.ols(formula, frame).exog_names
    result.save(tmp_path / "model.json")
    for other in (
        rk.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(result)),
        rk.ols("y ~ u", frame).fit().refit(formula),
        rk.ols(formula, dd.from_pandas(frame, 3)).fit(),
        rk.fit_each(rk.ols, formula, frame, cov_type="HC1", use_t=False)[formula],
    ):
        assert list(other.params.index) == names
        close(other.params, result.params)
        close(other.predict(frame), result.fittedvalues)
    wider = smf.ols(formula + " + flag", frame).fit()
    assert list(result.refit(". ~ . + flag").params.index) == list(wider.params.index)
    close(result.add1("flag").loc["flag", "F"], wider.tvalues["flag[T.True]"] ** 2)
    assert list(rk.OLS(formula, frame).fit().params.index)[1] == 'Q("v")'


def test_they_are_estimators(frame):
    assert isinstance(rk.ols("y ~ x", frame), rk.OLS) and issubclass(rk.glm, rk.Estimator)
    weights = frame["k"].to_numpy(float)
    model = FormulaRegressor("y ~ x + g", rk.ols).fit(frame, frame["y"], sample_weight=weights)
    close(model.predict(frame), smf.wls("y ~ x + g", frame, weights=weights).fit().fittedvalues)
    found = (rk.cross_validate(kind("y ~ x + g", frame), cv=3).rmse for kind in (rk.ols, rk.OLS))
    close(*found)


@pytest.mark.parametrize("code", [
    "I((x**2)/100)", 'C( g,Treatment(reference="a  b"))', "I(-x+1e-3*.5)", "I(x>-1)", "f(x[1:2]-1)",
    "I((a==1)&(b!=2))", "np.log(x+1.)", "f(x,{'a':-1})", "I(a if b else-c)", "I(x in [1,2])",
    "I(~a|b)", "I(x//2%3)", "f(r'a',x.y.z)", "I(x**-1)",
])  # fmt: skip
def test_spacing_is_that_of_statsmodels(code):
    assert spaced(code) == normalize_token_spacing(code)


def test_two_spellings_are_one_variable(frame):
    own, other = 'I((y)) ~ Q("v") + I((x**2)/2):g', "I(y) ~ Q('v') + I(x**2/2):g + z"
    small, large = (rk.OLS(formula, frame).fit() for formula in (own, other))
    assert len(rk.OLS("y ~ Q('v') + Q(\"v\")", frame).fit().params) == 2
    close(rk.compare(small, large).statistic, large.tvalues["z"] ** 2)
    text = str(rk.table([small, large]))
    assert text.count("Q(") == 1 and text.count("g[a]") == 1
    text = str(rk.table([small], keep=["Q('v')", "I(x ** 2 / 2):g"], rename={"Q('v')": "Speed"}))
    assert "Speed" in text and "I((x ** 2) / 2):g[b]" in text
    close(small.t_test("I(x ** 2 / 2):g[b] = 0").tvalue, [small.tvalues["I((x ** 2) / 2):g[b]"]])
    assert 'Q("v")' in rk.stepwise(own, frame, keep="Q('v')").params


def test_a_file_of_canonical_labels_keeps_them(frame):
    saved = json.loads(json.dumps(saved_design(rk.OLS('y ~ Q("v")', frame).fit()._fit.design)))
    del saved["variables"][1]["as_written"]  # as in version 1
    saved["names"] = ["Intercept", "Q('v')"]
    design = pickle.loads(pickle.dumps(loaded_design(saved, {})))
    assert design.formula.labels == ("Q('v')",)
    assert "as_written" not in saved_design(design)["variables"][1]


@pytest.mark.parametrize(("call", "words"), [
    (lambda d: rk.ols("y ~ x * g", d, drop_cols=["x"]), "no interaction"),
    (lambda d: rk.ols("y ~ x", d, drop_cols=["Intercept"]), "removes the intercept"),
    (lambda d: rk.ols("y ~ x", d).fit_regularized(alpha=1), "rk.Lasso"),
    (lambda d: rk.rlm("y ~ x", d, M=sm.robust.norms.HuberT(2)), "HuberT"),
    (lambda d: rk.rlm("y ~ x", d).fit(cov="H2"), "H1"),
    (lambda d: rk.quantreg("y ~ x", d).fit(kernel="gau"), "cov_type"),
    (lambda d: rk.glm("k ~ x", d, family="poisson").fit(scale="dev"), "X2"),
    (lambda d: rk.ols("y ~ x", d).fit().remove_data, "save"),
    (lambda d: rk.ols("y ~ x", d).fit().f_test("x = 0", cov_p=np.eye(2)), "get_robustcov"),
    (lambda d: rk.ols("y ~ x", d).fit().summary(xname=["a"]), "each of the 2"),
    (lambda d: rk.anova_lm(rk.logit("flag ~ x", d).fit()), "rk.compare"),
    (lambda d: rk.anova_lm(rk.ols("y ~ x", d).fit(), rk.ols("y ~ g", d).fit()), "nested"),
    (lambda d: rk.anova_lm(rk.ols("y ~ x", d).fit(), rk.ols("y ~ 1", d).fit()), "smallest"),
])  # fmt: skip
def test_refusals_name_the_way(frame, call, words):
    with pytest.raises(rk.RegkitError, match=words):
        call(frame)


def test_a_misspelt_setting_is_refused(frame):
    with pytest.raises(TypeError, match="cov_type"):
        rk.logit("flag ~ x", frame).fit(covtype="HC1")


def test_the_traps_of_statsmodels_are_pointed_out(frame):
    with pytest.warns(rk.RegkitWarning, match="flag is False"):
        rk.glm("flag ~ x", frame, family="binomial").fit()
    with pytest.warns(rk.RegkitWarning, match="classical errors"):
        rk.anova_lm(rk.ols("y ~ x", frame).fit(cov_type="HC1"))
    with pytest.warns(rk.RegkitWarning, match="standardize"):
        rk.ols("y ~ scale(x)", frame).fit()
    with pytest.warns(rk.RegkitWarning, match="marginal_effects"):
        rk.logit("flag ~ x + I(x**2)", frame).fit().get_margeff()
