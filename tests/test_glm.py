"""Generalised linear models against R. tests/reference/glm.R made the values, on simulated rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from sklearn import metrics
from support import close, quietly, refuses, warns

import regkit as rk
from regkit.links import LINKS

R = json.loads((Path(__file__).parent / "reference" / "glm.json").read_text())
DATA = pd.DataFrame(R["data"])
RIGHT = " ~ x + z + g"
BY_FIRM = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
OPTIONS = {
    "weights": ("k", {"family": "poisson", "weights": "w"}),
    "gamma_weights": ("y", {"family": "gamma", "link": "log", "weights": "w"}),
    "trials": ("s", {"family": "binomial", "trials": "n"}),
    "weighted_trials": ("s", {"family": "binomial", "trials": "n", "weights": "w"}),
    "quasi_trials": ("s", {"family": "binomial", "trials": "n", "quasi": True}),
    "exposure": ("k", {"family": "poisson", "exposure": "t"}),
    "offset": ("e", {"family": "binomial", "offset": "w"}),
    "quasi": ("k", {"family": "poisson", "quasi": True}),
    "tweedie": ("cost", {"family": "tweedie", "power": 1.4}),
    "negative_binomial": ("k", {"family": "negative_binomial", "exposure": "t"}),
}


@pytest.fixture
def cases(base):
    return base.assign(
        e=[0, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1], k=[0, 1, 3, 0, 2, 5, 0, 4, 6, 0, 3, 9]
    )


def ordered(result, values):
    """In R's order: the intercept, x, z, then g."""
    assert result.params.index.tolist() == ["Intercept", "x", "z", "g[T.b]", "g[T.c]"]
    return values


def agrees(result, expected):
    for name in ("params", "bse", "deviance", "null_deviance", "pearson_chi2"):
        close(getattr(result, name), ordered(result, expected[name]), 1e-8)
    close(result.pvalues, expected["pvalues"], 1e-6)
    close(result.resid_pearson[:5], expected["resid_pearson"], 1e-8)
    close(result.resid_deviance[:5], expected["resid_deviance"], 1e-8)
    if expected["llf"] is not None:
        close(result.llf, expected["llf"])
    for kind in ("HC0", "HC1", "HC3"):
        close(result.get_robustcov_results(kind).bse, expected[kind], 1e-8)
    close(result.get_robustcov_results("cluster", groups="firm").bse, expected["cluster"], 1e-8)


@pytest.mark.parametrize("case", R["families"])
def test_families_and_links(case):
    family, link, response = case.replace("1/mu^2", "inverse_squared").split()
    agrees(rk.GLM(response + RIGHT, DATA, family=family, link=link).fit(), R["families"][case])


@pytest.mark.parametrize("case", OPTIONS)
def test_options(case):
    response, options = OPTIONS[case]
    result = rk.GLM(response + RIGHT, DATA, **options).fit()
    agrees(result, R["options"][case])
    assert hasattr(result, "aic") == ("quasi" not in case and case != "tweedie")


@pytest.mark.parametrize("link", LINKS.values(), ids=list(LINKS))
def test_a_link_agrees_with_its_own_derivatives(link):
    mean, h = np.array([0.02, 0.3, 0.5, 0.9]), 1e-6
    index = link.index(mean)
    close(link.mean(index), mean)
    close(link.rest(index), 1 - mean)
    step = h * np.maximum(np.abs(index), 0.1)
    close(link.slope(index), (link.mean(index + step) - link.mean(index - step)) / 2 / step, 1e-6)
    bend = (link.slope(index + step) - link.slope(index - step)) / 2 / step
    close(link.bend(index, np.ones(4)), bend, 1e-5, 1e-8)
    slope = link.slope(index)
    close(link.tails(index), [np.log(mean), np.log1p(-mean), slope / mean, slope / (1 - mean)])
    low, high = link.interval(index - 1e-3, index + 1e-3)
    assert ((low < mean) & (mean < high)).all()


@pytest.mark.parametrize("name", ["logit", "probit", "poisson"])
def test_named_models_follow_statsmodels(name):
    formula = f"{'k' if name == 'poisson' else 'e'} ~ g + x + z"
    ours = getattr(rk, name.capitalize())(formula, DATA).fit(disp=0)
    theirs = getattr(smf, name)(formula, DATA).fit(disp=0, tol=1e-13)
    for member in ("params", "bse", "llf", "llr", "prsquared", "aic", "bic", "fittedvalues"):
        close(getattr(ours, member), getattr(theirs, member), 1e-7)
    close([ours.llnull, ours.llr_pvalue], [theirs.llnull, theirs.llr_pvalue], 1e-6)
    close(ours.mu, theirs.predict())
    close(ours.resid_response, theirs.resid_response, 1e-8)
    close(ours.get_margeff().margeff[2:], theirs.get_margeff().margeff[2:], 1e-8)
    close(ours.get_margeff().margeff_se[2:], theirs.get_margeff().margeff_se[2:], 1e-7)
    assert "dy/dx" in str(ours.get_margeff().summary())


def test_a_statsmodels_family_is_read():
    links = sm.families.links
    for response, family in [
        ("y", sm.families.Gamma(links.Log())),
        ("y", sm.families.InverseGaussian()),
        ("e", sm.families.Binomial(links.LogLog())),
        ("cost", sm.families.Tweedie(var_power=1.3)),
        ("k", sm.families.NegativeBinomial(alpha=0.7)),
    ]:
        formula = f"{response} ~ x + z"
        ours = rk.GLM(formula, DATA, family=family).fit()
        theirs = smf.glm(formula, DATA, family=family).fit(tol=1e-14, tol_criterion="params")
        close(ours.params, theirs.params, 1e-8)
        close(ours.bse, theirs.bse, 1e-7)
        close(ours.fittedvalues, theirs.fittedvalues, 1e-8)


def test_the_gaussian_is_least_squares():
    ours, ols = (kind("y ~ x + g", DATA, weights="w").fit() for kind in (rk.GLM, rk.WLS))
    for member in ("params", "bse", "pvalues", "llf", "aic"):
        close(getattr(ours, member), getattr(ols, member))


def test_negative_binomial():
    large, small = (
        rk.NegativeBinomial(f"k ~ x + z{g}", DATA, exposure="t").fit() for g in (" + g", "")
    )
    close(1 / large.dispersion, R["theta"], 1e-8)
    close([large.aic, large.llnull], [R["nb_aic"], R["nb_null"]])
    close(rk.compare(small, large).statistic, R["nb_ratio"], 1e-8)
    close(large.anova().loc["g", "chi2"], R["nb_ratio"], 1e-8)


def test_negative_binomial_of_large_counts():
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    data = pd.DataFrame({"x": x, "k": random.poisson(random.gamma(3, np.exp(7 + x)))})
    ours = rk.NegativeBinomial("k ~ x", data).fit()
    theta, k, mean = 1 / ours.dispersion, data["k"], ours.mu
    close(ours.llf, stats.nbinom.logpmf(k, theta, theta / (theta + mean)).sum())
    score = special.psi(k + theta) - special.psi(theta) - np.log1p(mean / theta)
    close((score + (mean - k) / (theta + mean)).sum(), 0, atol=1e-8)


def test_underdispersed_counts_are_poisson():
    with warns("this is the Poisson fit"):
        result = rk.NegativeBinomial("s ~ x", DATA.assign(s=DATA["e"] + 2)).fit()
    poisson = rk.Poisson("s ~ x", DATA.assign(s=DATA["e"] + 2)).fit()
    assert result.dispersion == 0
    close([*result.params, *result.bse, result.llf], [*poisson.params, *poisson.bse, poisson.llf])


def test_term_tests():
    result, expected = rk.Logit("e ~ x * g + z", DATA).fit(), R["terms"]
    for kind, name in enumerate(["one", "two", "three"], 1):
        close(result.anova(kind)["chi2"], expected[name], 1e-8)
    close(result.anova()["PR(>chi2)"], expected["p"], 1e-7)
    robust = result.get_robustcov_results("HC0")
    close(robust.anova()["chi2"], expected["wald"], 1e-8)
    close(robust.anova(3)["chi2"], expected["wald_three"], 1e-8)
    close(rk.compare(rk.Logit("e ~ x + g + z", DATA).fit(), robust).statistic, expected["wald"][3])
    quasi = rk.Poisson("k ~ x * g + z", DATA, quasi=True).fit().anova()
    close(quasi[["F", "PR(>F)"]].T, [expected["F"], expected["F_p"]], 1e-7)
    for table, name in [(result.drop1(), "drop"), (result.add1("w + C(year)"), "add")]:
        close(table[["aic", "chi2"]].T, np.array(list(expected[name].values()), float), 1e-8)
    close(rk.Logit("e" + RIGHT, DATA).fit().vif()["vif"], expected["vif"], 1e-8)


def test_comparing_across_codings_and_names():
    small, large = (
        rk.Probit("e ~ I(2 * x)", DATA).fit(),
        rk.GLM("e ~ x + g", DATA, family="binomial", link="probit").fit(),
    )
    close(rk.compare(small, large).statistic, 2 * (large.llf - small.llf))
    with refuses("different kinds"):
        rk.compare(rk.Logit("e ~ x", DATA).fit(), large)
    with refuses("not nested"):
        rk.compare(rk.Probit("e ~ z", DATA).fit(), large)
    counts = [kind("k ~ x", DATA).fit() for kind in (rk.Poisson, rk.NegativeBinomial)]
    assert rk.rank(counts).index[0].startswith("NegativeBinomial")
    with refuses("probabilities"):
        rk.rank([*counts, rk.OLS("k ~ x", DATA).fit()])


def test_stepwise():
    result = rk.stepwise("e ~ x * g + z + w + t", DATA, family="binomial")
    assert sorted(result.refit().anova().index) == sorted(R["step"]["terms"])
    close(result.steps["aic"], R["step"]["aic"])
    for call in (result.anova, lambda: result.llr_pvalue):
        with refuses("refit"):
            call()
    close(result.refit().pvalues, rk.Logit(result.formula, DATA).fit().pvalues)
    forward = rk.stepwise(
        "k ~ x + z + w", DATA, family="poisson", exposure="t", direction="forward", max_terms=1
    )
    close(forward.refit().params, rk.Poisson("k ~ x", DATA, exposure="t").fit().params)
    with refuses("no likelihood"):
        rk.stepwise("k ~ x + z", DATA, family="poisson", quasi=True)


def test_p_values_after_a_search(tmp_path):
    """With a Gaussian family the working problem is the problem."""
    formula = "y ~ x + z + w + t + g"
    ours, linear = rk.stepwise(formula, DATA, family="gaussian"), rk.stepwise(formula, DATA)
    close(ours.conf_int(), linear.conf_int(), 1e-6)
    result = rk.stepwise("k ~ x + z + w + n | year", DATA, family="poisson", exposure="t")
    assert (result.pvalues > result.refit().pvalues).all()
    result.save(tmp_path / "m.json")
    close(rk.load(tmp_path / "m.json").pvalues, result.pvalues)
    with warns("separation"):
        separated = rk.stepwise("k ~ x + z + I(firm < 3)", DATA, family="poisson")
    with refuses("refit"):
        separated.conf_int()


def test_effects_means_and_intervals():
    effects = rk.Logit("e ~ x + I(x**2) + g", DATA).fit().marginal_effects()
    assert effects.index.tolist() == ["x", "g: b - a", "g: c - a"]
    close(effects["estimate"].iloc[[1, 2, 0]], R["slopes"]["estimate"], 1e-7)
    close(effects["std_error"].iloc[[1, 2, 0]], R["slopes"]["se"], 1e-4)  # R's are numerical
    result = rk.Logit("e ~ x * g + z", DATA).fit()
    means = result.adjusted_means("g")[["estimate", "std_error", "conf_low", "conf_high"]]
    close(means.T, list(R["means"].values()), 1e-8)
    frame = result.get_prediction(DATA[:4]).summary_frame()
    close(frame[["mean_ci_lower", "mean_se"]].T, list(R["interval"].values()), 1e-8)


def test_ratios():
    result = rk.Logit("e ~ x + g", DATA).fit()
    table = result.tidy(exponentiate=True)
    close(table[["conf_low", "conf_high"]], np.exp(result.conf_int()))
    close(table["estimate"], np.exp(result.params))
    close(table["p_value"], result.pvalues)
    assert "Odds ratio" in str(result.summary(exponentiate=True))
    assert "Rate ratio" in str(rk.Poisson("k ~ x", DATA).fit().summary(exponentiate=True))


def test_scores():
    result = rk.Logit("e ~ x * g + z", DATA).fit()
    close(result.score(DATA)[["auc", "deviance"]], [R["auc"], result.deviance / len(DATA)])
    tied = rk.Logit("e ~ g", DATA).fit()
    expected = [
        measure(DATA["e"], tied.mu, sample_weight=DATA["w"])
        for measure in (metrics.roc_auc_score, metrics.log_loss)
    ]
    close(tied.score(DATA, weights="w")[["auc", "log_loss"]], expected)
    found = rk.cross_validate(result, cv=4)
    close(found.log_loss, metrics.log_loss(DATA["e"], found.predictions))
    close(found.auc, metrics.roc_auc_score(DATA["e"], found.predictions))
    assert "AUC" in str(found)
    counts = rk.cross_validate(rk.Poisson("k ~ x", DATA, exposure="t"), cv=3)
    close(counts.deviance, metrics.mean_poisson_deviance(DATA["k"], counts.predictions))
    with refuses("between 0 and 1 to be scored"):
        result.score(DATA.assign(e=DATA["e"] + 1))


def test_trials_are_the_rows_that_they_count():
    rows = DATA.loc[DATA.index.repeat(DATA["n"])]
    rows = rows.assign(e=rows.groupby(level=0).cumcount() < rows["s"])
    each = rk.Logit("e ~ x + g", rows).fit()
    with_none = pd.concat([DATA, DATA[:1].assign(n=0, s=0)], ignore_index=True)
    shares = DATA.assign(s=DATA["s"] / DATA["n"])
    for data, trials in [(with_none, "n"), (shares, "n"), (DATA, DATA["n"].to_numpy())]:
        grouped = rk.Logit("s ~ x + g", data, trials=trials).fit()
        close([grouped.params, grouped.bse], [each.params, each.bse])
        close(grouped.refit("s ~ x").params, each.refit(". ~ x").params)
        close(grouped.refit(". ~ x").params, each.refit(". ~ x").params)
    names = ["log_loss", "auc"]
    close(
        rk.Logit("s ~ x + g", with_none, trials="n").fit().score(with_none)[names],
        each.score(rows)[names],
    )


def test_two_levels_of_any_kind(cases):
    expected, event = np.array([-1.147274, 0.2365506]), cases["e"] == 1
    text = event.map({True: "yes", False: "no"})
    backwards = pd.Categorical(event.map({True: "a", False: "z"}), ["z", "a"])
    for values, options, sign, name in [
        (cases["e"], {}, 1, "1"),
        (event, {}, 1, "True"),
        (text, {}, 1, "'yes'"),
        (backwards, {}, 1, "'a'"),
        (pd.Categorical(cases["e"], [1, 0]), {}, 1, "1"),
        (text, {"event": "no"}, -1, "'no'"),
        (cases["e"] + 1, {"event": 1}, -1, "1"),
        (event, {"event": False}, -1, "False"),
    ]:
        data = cases.assign(e=values)
        result = rk.Logit("e ~ x", data, **options).fit()
        close(result.params, sign * expected, 1e-6)
        assert f"Event: e = {name}" in str(result.summary())
        close(result.score(data[::-1])["deviance"], result.deviance / 12)
        close(rk.compare(result.refit("e ~ 1"), result).statistic, result.llr)
    with refuses("'Yes'"):
        rk.Logit("e ~ x", cases.assign(e=text)).fit().score(cases.assign(e=text.str.title()[2:3]))


@pytest.mark.parametrize(
    ("kind", "formula", "options", "message"),
    [
        (rk.Logit, "I(e + 1) ~ x", {}, r"0 or 1, but has 2.*event="),
        (rk.Logit, "k ~ x", {}, r"k must be 0 or 1, but has 3 in row 2"),
        (rk.Logit, "g ~ x", {}, "g must have two values, but has 3"),
        (rk.Logit, "I(k / 10) ~ x", {}, "trials="),
        (rk.Logit, "e ~ x", {"event": "yes"}, "event is 'yes'"),
        (rk.Logit, "e ~ x", {"subset": "I"}, "e is 1 in every row"),
        (rk.Logit, "k ~ x", {"trials": "w"}, "between 0 and the trials"),
        (rk.Logit, "I(k / 2) ~ x", {"trials": "ten"}, "whole number of successes"),
        (rk.Poisson, "I(k - 1) ~ x", {}, "zero or positive.*-1 in row 0"),
        (rk.Poisson, "I(0 * k) ~ x", {}, "0 in every row"),
        (rk.Poisson, "k ~ x", {"exposure": "e"}, "no finite value in row 0"),
        (rk.Poisson, "k ~ offset(log(w))", {"exposure": "w"}, "already has"),
        (rk.Poisson, "k ~ x", {"firth": True}, "for the logit"),
        (rk.Poisson, "k ~ x", {"trials": "w"}, "binomial"),
        (rk.NegativeBinomial, "y ~ x", {}, "whole number"),
        (rk.GLM, "k ~ x", {"family": "gamma"}, "k must be positive.*0 in row 0"),
        (rk.GLM, "k ~ x", {"family": "tweedie"}, "needs a power"),
        (rk.GLM, "k ~ x", {"family": "poisson", "link": "logit"}, "link of the poisson"),
        (rk.GLM, "k ~ x", {"family": "beta"}, "family must be one of"),
        (rk.GLM, "e ~ x + g", {"family": "binomial", "link": "log"}, "did not converge.*logit"),
        (rk.GLM, "k ~ g", {"family": "poisson", "link": "identity"}, "did not converge.*log"),
        (rk.GLM, "I(k - 1) ~ g", {"link": "log"}, "did not converge"),
        (rk.GLM, "I(k - 1) ~ x | g", {"link": "log"}, "did not converge"),
    ],
)
def test_refusals(cases, kind, formula, options, message):
    with refuses(message):
        kind(formula, cases.assign(I=cases["e"] == 1, ten=10), **options).fit()


def test_exposure(cases):
    result = rk.Poisson("k ~ x", cases, exposure="w").fit()
    close(result.params, [-0.6677244, 0.1396414], 1e-6)
    close(result.predict({"x": [5], "w": [10]}), [10.30952], 1e-6)
    with refuses("no column 'w'"):
        result.predict({"x": [5]})
    close(result.marginal_effects("x")["estimate"], [result.params["x"] * cases["k"].mean()])
    close(result.refit("k ~ 1").params, [np.log(cases["k"].sum() / cases["w"].sum())])
    given = rk.Poisson("k ~ .", cases[["k", "x"]], exposure=cases["w"].to_numpy()).fit()
    close(given.params, result.params)
    close(given.predict({"x": [5]}, exposure=[10]), [10.30952], 1e-6)
    close(result.predict({"x": [5, 5]}, exposure=10), [10.30952] * 2, 1e-6)
    with refuses("exposure"):
        given.predict({"x": [5]})
    with refuses("has no offset"):
        result.predict({"x": [5]}, offset=[1])


def test_amounts_get_robust_errors():
    dollars, cents = (rk.Poisson(f"I({unit} * y) ~ x", DATA).fit() for unit in (1, 100.5))
    assert dollars.cov_type == "HC1"
    close(dollars.bse, cents.bse)


@pytest.mark.parametrize("response", ["e", "split"])
def test_firth(response):
    result = rk.Logit(
        response + RIGHT, DATA.eval("split = (g == 'c') | (e == 1)"), firth=True
    ).fit()
    close([result.params, result.bse], list(R["firth"][response].values()), 1e-8)
    close(result.anova().loc["x", "chi2"], result.tvalues["x"] ** 2)


@pytest.mark.parametrize(
    ("name", "response", "options"),
    [
        ("poisson", "k", {"family": "poisson"}),
        ("logit", "e", {"family": "binomial"}),
        ("probit", "e", {"family": "binomial", "link": "probit"}),
        ("gamma", "y", {"family": "gamma", "link": "log"}),
    ],
)
def test_absorbed_effects(name, response, options):
    expected, model = (
        R["absorbed"][name],
        rk.GLM(f"{response} ~ x + z | firm + year", DATA, **options),
    )
    with warns("incidental-parameter") if response == "e" else quietly():
        result = model.fit()
    with quietly():
        dummies = rk.GLM(f"{response} ~ x + z + C(firm) + C(year)", DATA, **options).fit()
        close(model.fit(**BY_FIRM).bse, expected["cluster"], 1e-8)
        close(model.fit(cov_type="HC1").bse, expected["HC1"], 1e-8)
    assert result.nobs == expected["nobs"]
    close([*result.params, result.deviance], [*expected["params"], expected["deviance"]], 1e-8)
    if name != "gamma":  # fixest divides its Pearson statistic by other degrees of freedom
        close(result.bse, expected["bse"], 1e-8)
        assert f"No information: {240 - result.nobs} rows" in str(result.summary())
    close(result.bse, dummies.bse[["x", "z"]], 1e-8)
    close(result.llf, dummies.llf)
    close(result.predict(DATA), dummies.predict(DATA), 1e-8)


def test_absorbed_group_means(cases):
    close(
        rk.Poisson("k ~ 1 | g", cases).fit().predict(cases),
        cases.groupby("g")["k"].transform("mean"),
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_far_outlier_keeps_its_pull(link):
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=50_000), -900 if link != "probit" else -60)
    data = pd.DataFrame({"x": x, "e": np.append(x[:-1] + random.normal(size=50_000) > 0, True)})
    result = rk.GLM("e ~ x", data, family="binomial", link=link).fit()

    def loss(slope):
        tails = LINKS[link].tails(result.params.iloc[0] + slope * x)
        return -np.where(data["e"], tails.log_p, tails.log_q).sum()

    slope = result.params["x"]
    close(result.llf, -loss(slope))
    assert loss(slope - 1e-5) > loss(slope) < loss(slope + 1e-5)
    assert slope < 0.97 * result.refit(drop=[50_000]).params["x"]
