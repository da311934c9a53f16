"""OrderedLogit, OrderedProbit and MNLogit. The values are from reference/classes.R."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special
from support import close, quietly, refuses, warns

import regkit as rk

R = json.loads((Path(__file__).parent / "reference" / "classes.json").read_text())
DATA = pd.DataFrame(R["data"])
FORMULA = "y ~ x + I(x**2) + z + g"
ORDERED = {"logit": rk.OrderedLogit, "probit": rk.OrderedProbit}
WORDS = ["none", "low", "mid", "high"]
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
links = pytest.mark.parametrize("link", ORDERED)
models = pytest.mark.parametrize("model", [rk.OrderedLogit, rk.OrderedProbit, rk.MNLogit])
both_kinds = pytest.mark.parametrize("model", [rk.OrderedLogit, rk.MNLogit])


def flat(values):
    return np.ravel(np.asarray(values).T)


def same(a, b, rtol=1e-8):
    close(a.params, b.params, rtol, 1e-11)
    close(a.bse, b.bse, rtol)
    close([a.llf, a.llnull, a.bic, a.df_resid], [b.llf, b.llnull, b.bic, b.df_resid], rtol)


@links
def test_ordered_against_r(link):
    result, r = ORDERED[link](FORMULA, DATA).fit(), R[link]
    close(result.params, r["params"], 1e-8)
    close(result.cov_params(), r["cov"], 1e-8, 1e-12)
    close([result.llf, result.aic, result.llnull], [r["llf"], r["aic"], r["llnull"]])
    assert result.thresholds.index.tolist() == ["0|1", "1|2", "2|3"] and result.df_model == 5
    close(result.get_robustcov_results("HC0").bse, r["hc0"], 1e-8)
    close(result.model.fit(**CLUSTERED).bse, r["cluster"], 1e-8)
    frame = result.get_prediction(DATA.head()).summary_frame()
    for ours, theirs in zip(frame.columns.unique(0), ["fit", "se.fit", "lwr", "upr"]):
        close(frame[ours], r["predicted"][theirs], 1e-8)
    effects = result.marginal_effects()  # R differences its slopes
    close(effects["estimate"], r["effects"]["estimate"], 1e-5, 1e-7)
    close(effects["std_error"], r["effects"]["std.error"], 1e-4)


@links
def test_ordered_weights_and_offset(link):
    result = ORDERED[link]("y ~ x + g + offset(o)", DATA, weights="w").fit()
    for name, expected in R[link]["weighted"].items():
        close(getattr(result, name), expected, 1e-8)
    curve = special.expit if link == "logit" else special.ndtr
    below = curve(result.thresholds.to_numpy() - result.fittedvalues.to_numpy()[:, None])
    close(result.predict(DATA).cumsum(axis=1).iloc[:, :-1], below)


def test_multinomial_against_nnet():
    result, r = rk.MNLogit(FORMULA, DATA).fit(), R["multinom"]
    close(result.params, r["params"], 0, 1e-6)  # as far as its BFGS goes
    close([result.llf, result.aic], [r["llf"], r["aic"]])
    effects = result.marginal_effects()
    close(effects["estimate"], r["effects"]["estimate"], 1e-5, 1e-6)
    close(effects["std_error"], r["effects"]["std.error"], 1e-4)
    weighted = rk.MNLogit(FORMULA, DATA, weights="w").fit()
    close(weighted.params, r["weighted"]["params"], 0, 1e-6)
    close(flat(weighted.bse), r["weighted"]["bse"], 1e-6)


def test_multinomial_against_statsmodels():
    result = rk.mnlogit("y ~ x + z", DATA).fit()
    peer = smf.mnlogit("y ~ x + z", DATA).fit(disp=0, tol=1e-14)
    for name in ("params", "bse", "tvalues", "pvalues"):
        pd.testing.assert_frame_equal(getattr(result, name), getattr(peer, name), rtol=1e-8)
    for name in ("llf", "aic", "bic", "df_model", "df_resid"):
        close(getattr(result, name), getattr(peer, name), 1e-8)
    for name in ("conf_int", "cov_params", "predict", "pred_table"):
        close(getattr(result, name)(), getattr(peer, name)(), 1e-8)
    close([result.llr, result.prsquared], [peer.llr, peer.prsquared], 1e-6)  # its null is by BFGS
    close(result.fittedvalues, peer.model.exog @ peer.params, 1e-8)
    effects = result.marginal_effects()
    close(effects["estimate"], peer.get_margeff().margeff.ravel(), 1e-8)
    close(effects["std_error"], peer.get_margeff().margeff_se.ravel(), 1e-8)
    scores, bread = peer.model.score_obs(flat(peer.params)), peer.cov_params().to_numpy()
    sums = pd.DataFrame(scores).groupby(DATA["firm"]).sum().to_numpy()
    close(result.model.fit(**CLUSTERED).cov_params(), bread @ sums.T @ sums @ bread * 20 / 19, 1e-8)


@models
def test_effects_and_means_follow_from_predictions(model):
    formula = "y ~ x * g + log(z + 1)" + " + offset(z / 3)" * (model is not rk.MNLogit)
    result, step = model(formula, DATA).fit(), 1e-5
    effects = result.marginal_effects()["estimate"]
    for name in "xz":
        up, down = (result.predict(DATA.assign(**{name: DATA[name] + s})) for s in (step, -step))
        close(effects[name], (up - down).mean() / 2 / step, 1e-7, 1e-10)
    b, a = (result.predict(DATA.assign(g=level)).mean() for level in "ba")
    close(effects["g: b - a"], b - a)
    at = {"x": 0.5, "z": 2.0}
    frame = result.get_prediction(pd.DataFrame({"g": list("abc"), **at})).summary_frame()
    table = result.adjusted_means("g", at=at)
    for ours, theirs in zip(table, frame.columns.unique(0)):
        close(table[ours], frame[theirs].to_numpy().ravel())
    pairs = result.pairwise("g", at=at, adjust="none")
    close(pairs.loc["a - b", "estimate"], frame["mean"].iloc[0] - frame["mean"].iloc[1])
    simple = model("y ~ g", DATA).fit()
    close(
        simple.pairwise("g").loc["a - b", "std_error"],
        simple.marginal_effects().loc["g: b - a", "std_error"],
    )


def test_two_classes_are_a_logit():
    data = DATA.assign(y=DATA["y"] // 2)
    logit = smf.logit("y ~ x + z", data).fit(disp=0, tol=1e-14)
    close(rk.MNLogit("y ~ x + z", data).fit().bse[1], logit.bse, 1e-8)
    close(rk.OrderedLogit("y ~ x + z", data).fit().params, np.roll(logit.params, -1) * [1, 1, -1])


@models
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, CLUSTERED])
def test_frequencies_are_repeated_rows(model, options):
    a = model(FORMULA, DATA, frequencies="w").fit(**options)
    b = model(FORMULA, DATA.loc[DATA.index.repeat(DATA["w"])]).fit(**options)
    same(a, b)
    close(a.marginal_effects(), b.marginal_effects(), 1e-8)
    close(a.pred_table(), b.pred_table())


@models
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin(model, scale, shift):
    data = DATA.assign(x=np.round(DATA["x"] * 64) / 64)
    a = model("y ~ x + g", data).fit()
    b = model("y ~ x + g", data.assign(x=data["x"] * scale + shift)).fit()
    close(b.params.loc["x"] * scale, a.params.loc["x"], 1e-8)
    close(b.bse.loc["x"] * scale, a.bse.loc["x"], 1e-8)
    close(b.get_prediction().summary_frame(), a.get_prediction().summary_frame(), 1e-8)


@both_kinds
def test_equivalent_codings(model):
    data = DATA.assign(year=DATA["z"] * 4 + 2000)
    base = model("y ~ poly(year, 3) + g", data).fit(**CLUSTERED)
    for formula in ("y ~ year + I(year**2) + I(year**3) + C(g, Sum)", "y ~ 0 + g + poly(z, 3)"):
        other = model(formula, data.iloc[::-1]).fit(**CLUSTERED)
        close([other.llf, other.llnull, other.df_model], [base.llf, base.llnull, base.df_model])
        frames = (r.get_prediction(data).summary_frame() for r in (other, base))
        close(*frames, 1e-6)  # the cubes of years are rounded


@both_kinds
def test_collinear_columns(model):
    data = DATA.assign(twice=2 * DATA["x"])
    with warns("twice is collinear with x"):
        result = model("y ~ x + twice + g", data).fit()
    plain = model("y ~ x + g", data).fit()
    assert np.isnan(result.params.loc["twice"]).all() and result.aic == pytest.approx(plain.aic)
    close(result.bse.drop("twice"), plain.bse)
    with warns("cannot identify the prediction for 1 row"):
        found = result.predict({"x": [1, 1], "twice": [2, 3], "g": ["a", "a"]})
    close(found.iloc[0], plain.predict({"x": [1], "g": ["a"]}).iloc[0])
    assert found.iloc[1].isna().all()
    with warns("cannot identify"):
        effects = result.marginal_effects()
    assert effects.loc["x", "estimate"].isna().all()
    close(effects.loc["g: b - a"], plain.marginal_effects().loc["g: b - a"])


def test_the_order_of_classes():
    base, words = rk.OrderedLogit("y ~ x", DATA).fit(), DATA.assign(y=np.take(WORDS, DATA["y"]))
    for unordered in (words, words.astype({"y": "category"})):
        with refuses("no order.*levels="):
            rk.OrderedLogit("y ~ x", unordered).fit()
    ordered = words.astype({"y": pd.CategoricalDtype(WORDS, ordered=True)})
    enum = pl.DataFrame(words[["y", "x", "z"]].to_dict("list")).cast({"y": pl.Enum(WORDS)})
    for data, levels in ((words, WORDS), (ordered, None), (enum, None)):
        result = rk.OrderedLogit("y ~ x", data, levels=levels).fit()
        same(result, base)
        assert result.predict().columns.tolist() == result.classes == WORDS
        same(result.refit("y ~ x + z"), base.refit("y ~ x + z"))
    close(rk.OrderedLogit("y ~ x", DATA, levels=[3, 2, 1, 0]).fit().params["x"], -base.params["x"])
    first, other = (rk.MNLogit("y ~ x", DATA, levels=o).fit() for o in (None, [2, 0, 1, 3]))
    close(other.params[3], first.params[3] - first.params[2])
    with warns("No row in use has the class 'top'"):
        same(rk.OrderedLogit("y ~ x", words, levels=[*WORDS, "top"]).fit(), base)


@pytest.mark.parametrize(
    ("formula", "options", "pattern"),
    [
        ("y ~ x", {"levels": [0, 1, 2]}, "class 3, which is not among"),
        ("y ~ x", {"levels": [0, 0, 1]}, "each once"),
        ("y ~ x", {"levels": "abc"}, "each once"),
        ("y ~ x", {"subset": DATA["y"] == 1}, "2 to 50 classes"),
        ("x ~ z", {}, "2 to 50 classes"),
        ("y ~ x | firm", {}, r"cannot absorb.*C\(firm\)"),
        ("y ~ x + offset(o)", {}, "offset has no meaning"),
    ],
)
def test_refusals(formula, options, pattern):
    with refuses(pattern):
        rk.MNLogit(formula, DATA, **options).fit()


@both_kinds
def test_tests_between_models(model):
    small, large = (model(f, DATA).fit() for f in ("y ~ x + z", "y ~ x + z + g"))
    test = rk.compare(small, large)
    df = 6 if model is rk.MNLogit else 2
    close(test.pvalue, special.chdtrc(df, 2 * (large.llf - small.llf)))
    robust = large.get_robustcov_results("HC0")
    names = [name for name in robust.tidy()["term"] if "g[" in name]
    wald = robust.f_test([f"{name} = 0" for name in names])
    close(rk.compare(small, robust).pvalue, wald.pvalue)
    close(rk.compare(model("y ~ I(x + z) + I(x - z)", DATA).fit(), robust).pvalue, wald.pvalue)
    slopes = [n for n in robust.tidy()["term"] if "Intercept" not in n and "|" not in n]
    close(robust.f_pvalue, robust.f_test([f"{name} = 0" for name in slopes]).pvalue)
    close(large.vif(), rk.OLS("y ~ x + z + g", DATA).fit().vif())
    with refuses("not nested"):
        rk.compare(model("y ~ o", DATA).fit(), large)


@both_kinds
def test_a_dummy_for_one_cluster_has_no_clustered_error(model):
    with warns("one cluster only"):
        result = model("y ~ x + I(firm == 2)", DATA.assign(firm=DATA["firm"] % 10)).fit(**CLUSTERED)
    assert np.isnan(result.bse.loc["I(firm == 2)[T.True]"]).all()
    assert np.isfinite(result.bse.loc["x"]).all()


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_that_one_level_lacks(level, absent):
    data = DATA[(DATA["g"] != level) | (DATA["y"] != absent)]
    with warns("Separation.*no finite estimate"):
        result = rk.MNLogit("y ~ x + g", data).fit()
    x, y = (
        np.column_stack([data["x"], pd.get_dummies(data["g"])]).astype(float),
        np.eye(4)[data["y"]],
    )
    closed = np.outer(data["g"] == level, np.arange(4) == absent)

    def chances(b):  # the model in which that class is not on offer there
        return special.softmax(
            np.where(closed, -np.inf, x @ np.c_[np.zeros(4), b.reshape(4, 3)]), 1
        )

    def score(b):
        return (x.T @ (y - chances(b)))[:, 1:].ravel()

    b = optimize.least_squares(score, np.zeros(12), xtol=1e-15, ftol=1e-15, gtol=1e-15).x
    close(result.params.loc["x"], b[:3], 1e-8)
    information = -optimize.approx_fprime(b, score, 1e-7)
    close(result.bse.loc["x"], np.diag(np.linalg.pinv(information, 1e-7))[:3] ** 0.5, 1e-5)
    close(result.predict(data), chances(b), 1e-8)
    lost = np.zeros((4, 3), dtype=bool)
    lost[np.ix_([0, 2, 3] if level == "a" else [3], [0, 1, 2] if absent == 0 else [1])] = True
    assert np.array_equal(result.params.isna().loc[["Intercept", "x", "g[T.b]", "g[T.c]"]], lost)
    with warns("standard error.*is NaN: separation"):
        effects, means = result.marginal_effects(), result.adjusted_means("g")
    at_limit = [level in name[2:] and outcome == absent for name, outcome in effects.index]
    assert effects["estimate"].notna().all() and effects["std_error"].isna().tolist() == at_limit
    assert means.loc[(level, absent), "estimate"] == 0


@links
def test_an_ordered_level_with_only_the_top_class(link):
    data = DATA.assign(y=DATA["y"].mask(DATA["g"] == "c", 3))
    with warns(r"no finite estimate of g\[T.c\]\."):
        result = ORDERED[link]("y ~ x + g", data).fit(cov_type="HC0")
    rest = ORDERED[link]("y ~ x + g", data[data["g"] != "c"]).fit(cov_type="HC0")
    close(result.params.drop("g[T.c]"), rest.params, 1e-8)
    close(result.bse.drop("g[T.c]"), rest.bse, 1e-8)
    close(result.predict({"x": [-3], "g": ["c"]}), [[0, 0, 0, 1]])


def test_one_class_separated_by_a_combination():
    data = DATA.assign(y=DATA["y"].mask(DATA["x"] + DATA["z"] > 4.005, 4))
    with warns("no finite estimate of 4:Intercept, 4:x, 4:z"):
        result = rk.MNLogit("y ~ x + z", data).fit()
    rest = rk.MNLogit("y ~ x + z", data[data["y"] < 4]).fit()
    close(result.params[[1, 2, 3]], rest.params, 1e-8)
    close(result.bse[[1, 2, 3]], rest.bse, 1e-8)
    close(result.predict()[4], data["y"] == 4)
    close(result.predict(data), result.predict(), 1e-8)
    close(result.predict({"x": [1.5], "z": [3.9]})[4], [1.0])
    with warns("cannot identify"):  # between the classes
        assert result.predict({"x": [2.0], "z": [2.005]}).isna().all(axis=None)


@models
def test_complete_separation_and_its_near_miss(model):
    data = DATA.assign(y=np.digitize(DATA["z"], [1.005, 2.505]))
    with refuses("complete separation"):
        model("y ~ z + x", data).fit()
    close_call = pd.DataFrame({"z": [1.02, 0.99, 2.52, 2.49], "y": [0, 1, 1, 2]})
    result = model("y ~ z", pd.concat([data, close_call])).fit()
    assert np.isfinite(result.bse).all(axis=None) and np.max(result.params.loc["z"]) > 15


@both_kinds
@pytest.mark.parametrize("separated", [False, True])
def test_dask_saving_and_pickling(model, separated, tmp_path):
    data = DATA.assign(y=DATA["y"].mask((DATA["g"] == "c") & separated, 3)).sort_values("y")
    data = data.assign(y=np.take(WORDS, data["y"])).reset_index(drop=True)
    with quietly():
        result = model("y ~ x + g", data, levels=WORDS, weights="w").fit(**CLUSTERED)
        lazy = model("y ~ x + g", dd.from_pandas(data, 3), levels=WORDS, weights="w").fit(
            **CLUSTERED
        )
        close(*(each.marginal_effects().iloc[:, :2] for each in (lazy, result)), 1e-8, 1e-12)
    same(lazy, result)
    frame = result.get_prediction().summary_frame()
    close(lazy.get_prediction().summary_frame().compute(), frame, 1e-8, 1e-12)
    close(lazy.resid.compute(), result.resid, 1e-8, 1e-12)
    close(lazy.fittedvalues.compute(), result.fittedvalues, 1e-8)
    result.save(tmp_path / "model.json")
    for other in (rk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(result))):
        assert str(other.summary()) == str(result.summary())
        pd.testing.assert_frame_equal(other.get_prediction(data).summary_frame(), frame)


@links
def test_terms_against_r(link):
    result = ORDERED[link](FORMULA, DATA).fit()
    close(result.drop1()["chi2"].iloc[1:], R[link]["drop1"], 1e-8)
    close(result.anova()["chi2"], R[link]["drop1"], 1e-8)


@both_kinds
def test_terms_tables_and_held_out_rows(model):
    result, small = (model(f, DATA).fit() for f in ("y ~ x + z + g", "y ~ x + z"))
    test = rk.compare(small, result)
    close(result.anova().loc["g", "PR(>chi2)"], test.pvalue)
    close(small.add1("g").loc["g", "PR(>chi2)"], test.pvalue)
    robust = result.get_robustcov_results("HC0")
    close(robust.anova().loc["g", "PR(>chi2)"], rk.compare(small, robust).pvalue)
    assert "g[T.b]" in str(rk.table([small, result])) and result.plot_effect("x").lines
    close(result.get_margeff().margeff.ravel(), result.marginal_effects()["estimate"])
    close(result.tidy(exponentiate=True)["estimate"], np.exp(flat(result.params)))
    scores = result.score(DATA)
    close(scores["log_loss"], -result.llf / 160)
    close(scores["brier"], np.square(result.resid).sum(axis=1).mean())
    close(scores["accuracy"], np.trace(result.pred_table()) / 160)
    assert (result.augment()[".fitted"] == result.predict().idxmax(axis=1)).all()
    folds = DATA["firm"] % 3
    held_out = rk.cross_validate(result, cv=folds)
    parts = [
        model(result.formula, DATA[folds != k]).fit().predict(DATA[folds == k]) for k in range(3)
    ]
    close(held_out.predictions, chances := pd.concat(parts).sort_index())
    close(held_out.log_loss, -np.log(chances.to_numpy()[np.arange(160), DATA["y"]]).mean())
