"""The design against formulaic's own, and formulas that must be refused."""

import random

import formulaic
import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses, same_fit, warns

import regkit as rk


def same_design(formula, data):
    model, expected = rk.OLS(formula, data), formulaic.model_matrix(formula, data).rhs
    assert model.exog_names == list(expected.columns)
    close(model.exog, expected, atol=1e-11)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x + z - 1",
        "0 + g + h",
        "g * h * x",
        "g / x",
        "x %in% g",
        "(x + z + g)**2 - x:z",
        "g:h",
        "0 + g:h",
        "x:g + x:h",
        "g:h + g:C(cl)",
        "(g + h) / z",
        "{x + z} + Q('k')",
        "C(g, Treatment('c')) * x",
        "C(g, Sum) * C(h, Helmert)",
        "C(g, Diff) + C(h, Poly):z",
        "C(g, contr.SAS)",
        "C(h, levels=['w', 'u', 'v'])",
        "C(h, [[1, 0], [-1, 1], [0, -1]])",
        "poly(x, 3):g + center(z)",
        "poly(x, 2, raw=True) * bs(z, df=4)",
        "standardize(x) + scale(z)",
        "bs(z, knots=[3, 5], degree=2)",
        "bs(z, df=5, include_intercept=True)",
        "cr(z, df=4, constraints='center')",
        "0 + cc(z, df=4)",
        "np.log(z) + I(x * z) + exp(x)",
        ".",
    ],
)
def test_the_design_is_formulaics(sim, right):
    same_design(f"y ~ {right}", sim)


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas_give_formulaics_design(sim, seed):
    pick = random.Random(seed)
    atoms = ["x", "z", "g", "C(h, Sum)", "poly(w, 2)", "C(m)"]

    def term():
        a, *rest = pick.sample(atoms, pick.randint(1, 4))
        return a + "".join(pick.choice([":", ":", "*", "/"]) + atom for atom in rest)

    right = " + ".join(term() for _ in range(pick.randint(1, 3))) + pick.choice(["", "", " - 1"])
    same_design(f"y ~ {right}", sim.assign(m=sim.k % 2))


def test_what_formulaic_gets_wrong(sim):
    data = sim.assign(**{"a b": sim.x, "a-b": sim.z, "p": sim.x > 3, "q": sim.z > 5})
    formula = "y ~ center(`a b`) + center(`a-b`) + I(center(x) * center(x)) + exp10(w) + I(p + q)"
    x = sim.x - sim.x.mean()
    columns = [x * 0 + 1, x, sim.z - sim.z.mean(), x * x, 10**sim.w, 1.0 * data.p + data.q]
    model = rk.OLS(formula, data)
    close(model.exog, np.column_stack(columns), atol=1e-12)
    close(model.fit().predict(data.head(3)), model.fit().fittedvalues.head(3))
    assert rk.OLS("y ~ p + factor(k // 50)", data).exog_names == [
        "Intercept",
        "p[T.True]",
        "factor(k // 50)[T.1]",
    ]
    assert rk.OLS("y ~ cr(z, df=4)", data).fit().params.notna().all()
    with warns("extends its end pieces"):
        assert np.isfinite(rk.OLS("y ~ bs(z, df=4)", data).fit().predict({"z": [20]})).all()


def test_winsorize(sim):
    clipped = sim.assign(x=sim.x.clip(*sim.x.quantile([0.05, 0.95])))
    result = rk.OLS("y ~ winsorize(x, 0.05)", sim).fit()
    same_fit(result, rk.OLS("y ~ x", clipped).fit())
    close(result.predict({"x": [1e9]}), result.predict({"x": [clipped.x.max()]}))


def test_the_callers_functions_and_constants(sim):
    from math import log  # noqa: F401  (must not replace the formula's own)

    def scale(x):
        return x / 10

    power, knots = 2, [3, 5]
    models = [rk.OLS(f, sim) for f in ["y ~ scale(x) + I(z**power) + log(w) + bs(k, knots=knots)"]]
    power, knots[0] = 3, 4  # noqa: F841  (too late to matter)
    result = models[0].fit()
    same_fit(result, rk.OLS("y ~ I(x / 10) + I(z**2) + log(w) + bs(k, knots=[3, 5])", sim).fit())
    assert "power = 2" in str(result.summary())
    same_fit(rk.OLS("y ~ f(x)", sim, context={"f": np.sin}).fit(), rk.OLS("y ~ sin(x)", sim).fit())


def test_a_missing_column_never_comes_from_the_caller(sim):
    extra, number = np.arange(200.0), 3  # noqa: F841
    for formula in ("y ~ extra", "y ~ log(extra)", "y ~ I(x * extra)", "y ~ number"):
        with refuses("column"):
            rk.OLS(formula, sim)


def zscore(x):
    return (x - x.mean()) / x.std()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y x", "one ~"),
        ("y ~ x ~ z", "one ~"),
        ("~ x", "one numeric response"),
        ("y ~ x +", "missing after"),
        ("y ~ x z", "operator such as"),
        ("y ~ log(x", "not closed"),
        ("y ~ (x + z", "Join terms"),
        ("y ~ x / 100", "inside I"),
        ("y ~ 0 + 2:g", "inside I"),
        ("y ~ x - z", "difference"),
        ("y ~ 0", "nothing is left"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x | g | h", r"one \|"),
        ("y ~ x | g^h", "firm:year"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("log(y) ~ y:x", "computed from the response"),
        ("y ~ offset(x):z", "interaction"),
        ("y ~ zscore(x)", "depends on the other rows"),
        ("y ~ x.rank()", "depends on the other rows"),
        ("y ~ np.sort(x)", "depends on the other rows"),
        ("y ~ lag(x)", "each row.s time"),
        ("y ~ I(x.shift(1))", "order of the rows"),
        ("y ~ x.fillna(0)", "left out before"),
        ("y ~ poly(k % 3, 3)", "3 distinct values"),
        ("y ~ C(g, Treatment('q'))", "do not fit its levels"),
        ("y ~ C(g, levels=['a'])", "levels="),
        ("y ~ I(lambda: x)", "function of your own"),
        ("y ~ I(x.mean())", "one value for each row"),
        ("poly(y, 2) ~ x", "one column"),
        ("y ~ log(g)", "Could not compute"),
    ],
)
def test_refusals(sim, formula, message):
    with refuses(message) as caught:
        rk.OLS(formula, sim).fit()
    assert "\x1b" not in str(caught.value)


def test_the_arguments_must_be_a_formula_and_a_frame(sim):
    with refuses("first argument must be a formula"):
        rk.OLS(sim.y, sim[["x"]])
    with refuses("must be a pandas"):
        rk.OLS("y ~ x", sim.to_numpy())


def test_headers_are_only_ever_data(sim, tmp_path):
    names = [
        f"open({str(tmp_path / 'ran')!r}, 'w')",
        "a`b",
        'it\'s "q"',
        "x + z",
        "",
        "{x}",
        "a\nb",
        "_rk0_",
        "g[T.b]",
        7,
        "a:b",
        "a\\",
    ]
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(200, len(names))))
    data = noise.set_axis(names, axis=1).assign(g=sim.g, y=sim.y + noise.sum(axis=1))
    result = rk.OLS("y ~ .", data).fit()
    same_fit(result, rk.OLS("y ~ .", noise.add_prefix("c").assign(g=sim.g, y=data.y)).fit())
    assert result.params.index.is_unique
    chosen = rk.stepwise("y ~ .", data)
    same_fit(rk.OLS(chosen.formula, data).fit(), chosen)
    result.save(tmp_path / "model.json")
    close(rk.load(tmp_path / "model.json").predict(data), result.fittedvalues)
    assert not (tmp_path / "ran").exists()


def test_the_dot_skips_columns_with_another_role(sim):
    data = sim[["y", "x", "z", "w", "g"]]
    assert rk.WLS("y ~ . + offset(z) | g", data, weights="w").exog_names == ["x"]
    with refuses("several columns named 'x'"):
        rk.OLS("y ~ .", data.rename(columns={"z": "x"}))


PIECES = [
    *"~~++++-*:/^|.,()[]{}`'\"%\\=<&#@;$!é\0\n",
    "**",
    " ",
    "%in%",
    "y",
    "x",
    "z",
    "g",
    "h",
    "1",
    "0",
    "2",
    "1.5",
    "1e9",
    "C(",
    "I(",
    "log(",
    "poly(",
    "bs(",
    "ns(",
    "cr(",
    "offset(",
    "center(",
    "Q(",
    "np.",
    "x)",
    "g)",
    ", 2)",
    "df=",
    "Sum",
    "None",
    "if",
    "not ",
    "`x`",
    "'a'",
    "_rk0_",
    "()",
    "[0]",
    "²",
    "in",
]


def fuzzed(seed):
    pick = random.Random(seed)
    if seed % 2:
        return pick.choice(["y ~ ", "y ~ x + ", ""]) + "".join(
            pick.choices(PIECES, k=pick.randint(1, 7))
        )
    text = list(
        pick.choice(["log(y) ~ x * C(g, Sum) + I(z**2) | h", "y ~ (x + g)**2 + bs(z, df=4) - 1"])
    )
    for _ in range(pick.randint(1, 3)):
        at = pick.randrange(len(text))
        text[at : at + pick.randint(0, 2)] = pick.choices(PIECES, k=pick.randint(0, 1))
    return "".join(text)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_fuzzed_formulas_fit_or_are_refused(sim):
    fitted = 0
    for seed in range(6000):
        try:
            with quietly():
                str(rk.OLS(fuzzed(seed), sim).fit().summary())
            fitted += 1
        except rk.RegkitError:
            pass
        except Exception as error:
            pytest.fail(f"{fuzzed(seed)!r} raised {error!r}")
    assert fitted > 200


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(k == 1 | cl == 1)", "in brackets"),
        ("y ~ I(k & 2)", "join comparisons"),
        ("y ~ I((x > 4) ^ (z > 3))", "!="),
        ("y ~ . - C(g)", "not among them"),
        ("y ~ x + (1 | g)", "need rk.MixedLM"),
        ("y ~ x > 4", "inside I"),
        ("y ~ x %log(% z", "not an operator"),
        (". ~ . + x", "in full"),
        ("y ~ g.str.len", r"I\(g.str.len\)"),
    ],
)
def test_syntax_from_other_languages_is_not_misread(sim, formula, message):
    with refuses(message):
        rk.OLS(formula, sim).fit()


def test_expressions_see_columns_as_the_user_does(sim):
    data = sim.assign(v=(sim.cl / 10).astype("float32"), code=1000 + sim.k, flag=sim.x > 3)
    same_fit(*(rk.OLS(f"y ~ {t}", data).fit() for t in ("I(v > 0.2)", "I(cl > 2)")))
    same_fit(*(rk.OLS(f"y ~ C({t})", data).fit() for t in ("code.astype(str).str[-1]", "k % 10")))
    close(rk.OLS("y ~ exp(flag)", data).exog[:, 1], np.exp(1.0 * data.flag), 1e-15)
    result = rk.OLS("y ~ C(v)", data).fit()
    close(result.predict({"v": [0.2]}), [sim.y[sim.cl == 2].mean()])


def test_new_rows_take_the_fits_order_and_time_zone(sim):
    times = pd.date_range("2020-01-01", periods=200, freq="7h", tz="Asia/Tokyo")
    data = sim.assign(g=pd.Categorical(sim.g, list("dacb"), ordered=True), time=times)
    result = rk.OLS("y ~ I(g >= 'c') + C(time.dt.hour)", data).fit()
    close(result.predict(sim.assign(time=times.tz_convert("UTC"))), result.fittedvalues)


def test_a_function_that_has_changed_is_noticed(sim):
    def hinge(z):
        return np.maximum(z - knot, 0)

    knot, means = 3, sim.groupby("g").x.mean()  # noqa: F841
    result = rk.OLS("y ~ hinge(z) + g.map(means)", sim).fit()
    close(result.predict(sim), result.fittedvalues)
    knot = 7
    with refuses("no longer gives"):
        result.predict(sim)
