"""Mixed models under other tellings of one study, bad input, and every member of the result."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import close, quietly, refuses, warns

import regkit as rk
from regkit import limits

SLOPE, CROSSED = "y ~ x + f + (1 + x | a)", "y ~ x + f + (1 + x | a/b) + (1 | c)"
both = pytest.mark.parametrize("formula", [SLOPE, CROSSED])


@pytest.fixture
def data():
    """Simulated."""
    random, count = np.random.default_rng(5), 600
    a, b, c = (random.integers(0, n, count) for n in (25, 3, 8))
    x, u = random.normal(size=count), random.normal(size=(5, 75))
    y = x + u[0, a] + u[1, 3 * a + b] + u[2, c] + x * (u[3, a] + u[4, 3 * a + b]) / 2
    return pd.DataFrame(
        {"y": y + random.normal(size=count), "x": x, "a": a, "b": b, "c": c}
        | {"f": random.choice(list("pqr"), count), "w": random.integers(1, 4, count)}
    )


def fit(formula, data, **options):
    return rk.MixedLM(formula, data, **options).fit()


def numbers(result):
    parts = result.variance_components["estimate"].sort_index()
    return np.r_[
        result.params,
        result.bse,
        result.df,
        parts,
        result.llf,
        result.bic,
        result.rsquared_marginal,
    ]


def same(a, b):
    close(numbers(a), numbers(b), 2e-6)


@both
def test_order_labels_and_frames_do_not_matter(data, formula):
    result = fit(formula, data)
    shuffled = data.sample(frac=1, random_state=1).iloc[:, ::-1].set_axis([7] * len(data))
    text = data.assign(a="g" + data["a"].astype(str), b=pd.Categorical(data["b"], [5, 2, 1, 0]))
    for other in (shuffled, text, pl.DataFrame(data.to_dict("list")), data.set_index("a")):
        same(fit(formula, other), result)
    close(
        fit(formula, shuffled).group_effects("a").iloc[:, 2:],
        result.group_effects("a").iloc[:, 2:],
        1e-5,
    )


@both
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(data, formula, scale, shift):
    data["x"] = (data["x"] + 1e9) - 1e9
    result, moved = fit(formula, data), fit(formula, data.assign(x=data["x"] * scale + shift))
    close(
        [moved.params["x"] * scale, moved.bse["x"] * scale],
        [result.params["x"], result.bse["x"]],
        1e-6,
    )
    close(moved.df[1:], result.df[1:], 1e-5)
    close(moved.fittedvalues, result.fittedvalues, 0, 1e-5)
    close(moved.llf + np.log(scale), result.llf, 1e-8)
    other = fit(formula, data.assign(y=data["y"] * scale + shift))
    close(other.tvalues[1:], result.tvalues[1:], 1e-5)


def test_equivalent_formulas(data):
    data = data.assign(ab=data["a"] * 3 + data["b"], **{"the | group": data["a"]})
    for first, second in [
        ("y ~ x + (1 | a/b)", "y ~ (1 | ab) + x + (1 | `the | group`)"),
        ("y ~ x + (x || a)", "y ~ x + (0 + x | C(a)) + (1|a)"),
        ("y ~ 0 + x + (f | a)", "y ~ (0 + f | a) + x - 1"),
        ("y ~ x + (x | a)", "y ~ . - b - c - f - w - ab - `the | group` + (scale(x) | a)"),
        ("y ~ x + offset(w) + (x | a)", "I(y - w) ~ x + (x | a)"),
    ]:
        a, b = fit(first, data), fit(second, data)
        close([a.llf, *a.bse, *a.df], [b.llf, *b.bse, *b.df], 1e-5)
    close(*(fit(f"y ~ {first} + f + (1 | a)", data).fvalue for first in "01"), 1e-6)


@both
def test_frequencies_are_repeated_rows(data, formula):
    data["v"] = 1 + data["c"] / 4
    counted = fit(formula, data, frequencies="w", weights="v")
    repeated = fit(formula, data.loc[data.index.repeat(data["w"])], weights="v")
    same(counted, repeated)
    assert counted.summary().details[-2] == repeated.summary().details[-2]
    columns = ["statistic", "pvalue"]
    close(counted.diagnose().tests[columns], repeated.diagnose().tests[columns], 1e-4)


def test_rows_missing_in_a_random_term_are_left_out(data):
    formula, gaps = "y ~ f + (center(x) || a)", data.astype({"a": float})
    gaps.loc[:9, "x"], gaps.loc[10:19, "a"] = np.nan, np.nan
    result = fit(formula, gaps)
    same(result, fit(formula, data[20:]))
    same(result, fit(formula, data, subset=data.index >= 20))
    assert np.isnan(result.predict(gaps)).sum() == 20 and "missing a (10)" in str(result.summary())
    close(result.predict(gaps)[20:], result.fittedvalues)


def test_a_lag_in_the_fixed_part(data):
    data["t"] = data.groupby("a").cumcount()
    by_hand = data.assign(before=data.groupby("a")["y"].shift())
    lagged = fit("y ~ lag(y) + (center(x) || a)", data, time="t", panel="a")
    same(lagged, fit("y ~ before + (center(x) || a)", by_hand))


def test_one_factor_runs_on_dask(data):
    data = data.assign(a="g" + data["a"].astype(str), x=data["x"].mask(data.index % 50 == 0))
    frame, formula = dd.from_pandas(data, 3), "y ~ x + f + (1 + center(x) | a:b)"
    ours, local = (fit(formula, d, weights="w") for d in (frame, data))
    same(ours, local)
    close(ours.group_effects().iloc[:, 3:], local.group_effects().iloc[:, 3:], 1e-5, 1e-7)
    close(ours.resid.compute(), local.resid, 0, 1e-6)
    close(
        ours.get_prediction(frame).summary_frame().compute(),
        local.get_prediction(data).summary_frame(),
        0,
        1e-5,
    )
    close(ours.score(frame), local.score(data), 1e-6)
    tests = [rk.compare(r, r.refit("y ~ x + (1 | a:b)")).statistic for r in (ours, local)]
    close(*tests, 1e-8)
    with refuses("More than one grouping factor needs all rows in memory"):
        fit(CROSSED, frame)


@both
def test_saving_and_pickling(data, formula, tmp_path):
    data["private"] = "secret"
    result = fit(formula.replace("1 + x", "1 + scale(x)"), data, weights="w")
    result.save(tmp_path / "m.json")
    new, pickled = data[:6].assign(a=[0, 1, 2, 99, 4, 5]), pickle.dumps(result)
    assert b"secret" not in pickled
    for other in (rk.load(tmp_path / "m.json"), pickle.loads(pickled)):
        assert str(other.summary()) == str(result.summary())
        close(other.get_prediction(new).summary_frame(), result.get_prediction(new).summary_frame())
        close(other.anova(), result.anova())
        pd.testing.assert_frame_equal(other.group_effects("a"), result.group_effects("a"))
    with refuses("needs the rows"):
        rk.load(tmp_path / "m.json").variance_intervals()


def test_refits_and_folds(data):
    result = rk.MixedLM(SLOPE, data).fit(reml=False)
    for change, formula in [
        (". ~ . - f", "y ~ x + (1 + x | a)"),
        (". ~ . - (1+x|a) + (1 | c)", "y ~ x + f + (1 | c)"),
        ("I(2 * .) ~ .", "I(2 * y) ~ x + f + (1 + x | a)"),
        ("y ~ x + (1 | c)", "y ~ x + (1 | c)"),
    ]:
        refitted = result.refit(change)
        same(refitted, rk.MixedLM(formula, data).fit(reml=False))
        assert refitted.formula.endswith(formula[-7:])
    same(result.without([0, 1]).result, rk.MixedLM(SLOPE, data[2:]).fit(reml=False))
    folds = data["a"] % 3
    held_out = rk.cross_validate(result, cv=folds).predictions[folds == 0]
    close(
        held_out, rk.MixedLM(SLOPE, data[folds > 0]).fit(False).predict(data[folds == 0]), 0, 1e-6
    )
    assert rk.cross_validate(result, 3).rmse < 0.9 * rk.cross_validate(result, 3, groups="a").rmse


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "needs a random term"),
        ("y ~ x + (1 | a) | c", "absorbed effects"),
        ("y ~ x + (1 | a + c)", "not a random term"),
        ("y ~ x * (1 | a)", "cannot be part of another"),
        ("y ~ x - (1 | a)", "Join"),
        ("y ~ x + (1 | nosuch)", "no column 'nosuch'"),
        ("y ~ x + (y | a)", "computed from the response"),
        ("y ~ x + (1 | row)", "one row in each group"),
        ("y ~ x + (1 | a/row)", "one row in each group"),
        ("y ~ x + (1 | one)", "has one group"),
        ("y ~ f + (1 | f)", "fixed terms already fit"),
        ("y ~ x + (1 | a/half)", "cannot be told apart"),
        ("y ~ x + (1 | a) + (x | a)", "cannot be told apart"),
        ("y ~ x + (half | a)", "must vary within"),
        ("y ~ x + (second | pair)", "told from the residual"),
        ("y ~ x + (x + I(2 * x) | a)", "collinear with x"),
        ("y ~ (C(pair) | a)", "the limit is 30"),
        ("level ~ x + (1 | a)", "no residual variance"),
        ("one ~ x + (1 | a)", "constant"),
    ],
)
def test_refusals(data, formula, message):
    row = data.index
    data = data.assign(row=row, one=1, half=data["a"] % 2, pair=row // 2, second=row % 2)
    with refuses(message):
        fit(formula, data.assign(level=np.sin(data["a"])))


def test_other_refusals(data, monkeypatch):
    with refuses("rk.MixedLM"):
        rk.OLS(SLOPE, data)
    with refuses("only its own standard errors"):
        rk.MixedLM(SLOPE, data).fit(cov_type="cluster", cov_kwds={"groups": "a"})
    monkeypatch.setattr(limits, "CROSSED", 7)
    with refuses("the limit is 7"):
        fit(CROSSED, data)
    assert fit("y ~ x + (x | a/b)", data).nobs == 600  # nested factors do not count


@pytest.mark.parametrize(
    "formula",
    [
        CROSSED,
        "y ~ (1 | a)",
        "y ~ 0 + x + offset(c) + (0 + x | a)",
        "y ~ x + I(2 * x) + f + (f || a)",
    ],
)
def test_every_member_works(data, formula):
    with quietly():
        result = fit(formula, data, weights="w")
        for name in dir(result):
            getattr(result, name)
        for name in ("summary", "tidy", "glance", "augment", "diagnose", "vif", "conf_int"):
            assert str(getattr(result, name)())
        assert all(len(result.anova(k)) == len(result.vif()) for k in (1, 2, 3))
        assert np.isfinite(result.get_prediction().summary_frame()).all(axis=None)
        assert "MixedLM" in str(rk.table([result, rk.OLS("y ~ x", data).fit()]))
    normal = result.get_robustcov_results("nonrobust", use_t=False)
    assert normal.get_prediction().summary_frame().shape == (600, 6)
    close(normal.get_robustcov_results("nonrobust").df, result.df)


def test_the_bootstrap_draws_whole_outer_groups(data):
    result = fit("y ~ x + (1 | a/b)", data)
    close(result.bootstrap(reps=40).bse["Intercept"], result.bse["Intercept"], 0.3)
    with refuses("depend on each other"):
        fit(CROSSED, data).bootstrap()
    with refuses("no wild_test"):
        result.wild_test("x = 0", groups="a")


def test_collinear_columns_are_left_out(data):
    with warns("collinear with x"):
        result = fit("y ~ x + I(2 * x) + f + (1 + x | a)", data)
    close(result.tidy().dropna().iloc[:, 1:], fit(SLOPE, data).tidy().iloc[:, 1:], 1e-6)


def test_plots(data):
    result = fit(CROSSED, data)
    assert len(result.plot().axes[3].get_legend().get_texts()) == 5
    panel, effects = result.plot_random_effects("a").axes[0], result.group_effects("a")[:25]
    ordered = effects.sort_values("estimate")
    close(panel.lines[-1].get_xdata(), ordered["estimate"])
    assert [t.get_text() for t in panel.get_yticklabels()] == ordered["a"].astype(str).tolist()


def test_diagnose_finds_each_fault_and_its_remedy_runs(data):
    random, a = np.random.default_rng(2), data["a"]
    x, effects = data["x"] + np.sin(a), random.normal(size=25)[a]
    sound = x + effects + random.normal(size=600)
    for y, problem in [
        (sound, None),
        (sound + x * np.cos(a**2), "missing_random_slope"),
        (sound + 2 * x.groupby(a).transform("mean") - 0.8 * effects, "correlated_effects"),
        (sound + 12 * (a == 3), "outlying_groups"),
        (sound + 9 * (data.index == 5), "outliers"),
        (sound + x**2 / 2, "non_linearity"),
        (np.exp(sound / 2), "unequal_variance"),
    ]:
        names = {"rk": rk, "data": data.assign(x=x, y=y)}
        names["result"] = fit("y ~ x + (1 | a)", names["data"])
        found = {f.problem: f.remedies for f in names["result"].diagnose().findings}
        assert problem in found if problem else not found, (problem, found)
        assert all(eval(code, names) is not None for code in found.get(problem, ()))
