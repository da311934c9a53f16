"""Mixed models against lme4, lmerTest, emmeans, statsmodels and dense algebra."""

import json
from functools import cache
from pathlib import Path

import mixed_cases as cases
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support import close, refuses

import regkit as rk
from regkit.linalg.mixed import elimination
from regkit.linalg.mixed.maximum import differences

R = json.loads((Path(__file__).parent / "reference" / "mixed.json").read_text())
DIGITS = 1e-5


@cache
def real(name):
    data, formula, reml, weights = cases.REAL[name]
    return rk.MixedLM(formula, data(), weights=weights).fit(reml)


def men(formula, reml=True):
    return rk.MixedLM(formula, cases.men()).fit(reml)


@pytest.mark.parametrize("name", cases.REAL)
def test_real_data_matches_lmertest(name):
    result, expected = real(name), R["real"][name]
    estimate, error, df, _, pvalue = np.array(expected["table"]).T
    close(result.llf, expected["llf"], 1e-10)
    close(result.params, estimate, DIGITS)
    close(result.bse, error, DIGITS)
    close(result.df, df, 2 * DIGITS)  # lmerTest's come from differences; see `exact_df`
    close(np.log(result.pvalues + 1e-300), np.log(pvalue + 1e-300), DIGITS, DIGITS)
    parts = result.variance_components["estimate"].droplevel("group")
    close(np.sort(parts[parts.index.str.startswith("sd")]), expected["sds"], DIGITS)
    close(np.sort(parts[parts.index.str.startswith("cor")]), expected["correlations"], DIGITS)
    close(result.fittedvalues[:12], expected["fitted"], DIGITS)
    close(result.augment()[".hat"][:12], expected["leverage"], DIGITS)
    factors = result.variance_components.index.unique("group")[:-1]
    effects = pd.concat([result.group_effects(by) for by in factors])
    close(effects[["estimate", "std_error"]].abs().sum(), expected["effect_sizes"], DIGITS)
    if len(factors) == 1:
        close(effects["estimate"][:5], expected["effects"], DIGITS, 1e-7)
        close(effects["std_error"][:5], expected["errors"], DIGITS)


@pytest.mark.parametrize("seed", range(48))
def test_the_likelihood_is_never_below_lme4s(seed):
    data, formula, reml, weights = cases.design(seed)
    assert rk.MixedLM(formula, data, weights=weights).fit(reml).llf > R["designs"][seed] - 1e-7


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_matches_lmertest(kind):
    close(real("factors").anova(kind).iloc[:, :3], np.array(R["anova"][kind - 1])[:, :3], DIGITS)


def test_anova_of_one_term_matches_lmertest():
    close(men("lwage ~ era + (t | nr)").anova().iloc[0, :3], R["one_term"][0][:3], DIGITS)


def test_contrasts_match_lmertest_and_emmeans():
    result, text = real("factors"), "school[T.b] = school[T.c], 30 * union = 0"
    joint, each, table = result.f_test(text), result.t_test(text), np.array(R["t_test"])
    close([joint.df_num, joint.df_denom, joint.fvalue, joint.pvalue], R["f_test"][0], DIGITS)
    close([each.effect, each.sd, each.df_denom], table.T[:3], DIGITS)
    close(result.adjusted_means("school"), np.array(R["means"])[:, [0, 1, 3, 4]], DIGITS)
    pairs = result.pairwise("school")[["estimate", "std_error", "p_value"]]
    close(pairs, np.array(R["pairs"])[:, [0, 1, 4]], DIGITS)


@pytest.mark.parametrize("name", R["profile"])
def test_intervals_match_lme4s_profile(name):
    data, formula, *_ = cases.REAL[name]
    found = rk.MixedLM(formula, data()).fit(reml=False).variance_intervals()
    # lme4 reads its limits off a spline.
    close(
        np.sort(found[["conf_low", "conf_high"]], axis=0), np.sort(R["profile"][name], axis=0), 2e-4
    )


def one_way(between, groups=6, size=5):
    random = np.random.default_rng(3)
    noise = random.normal(size=(groups, size))
    y = noise - noise.mean(axis=1, keepdims=True) + between * random.normal(size=(groups, 1))
    return pd.DataFrame({"y": y.ravel(), "g": np.repeat(np.arange(groups), size)})


@pytest.mark.parametrize("between", [2, 1e4])
def test_balanced_data_gives_the_classical_analysis(between):
    data = one_way(between)
    result, means = rk.MixedLM("y ~ (1 | g)", data).fit(), data.groupby("g")["y"].mean()
    within = data.groupby("g")["y"].var().mean()
    close([result.scale, result.cov_re.iloc[0, 0]], [within, means.var() - within / 5], 1e-6)
    close(result.pvalues, [stats.ttest_1samp(means, 0).pvalue], 1e-4)
    close(
        [result.icc, result.rsquared_conditional], 1 - within / (means.var() + 0.8 * within), 1e-6
    )


def test_r_squared_follows_its_definition():
    result, data = real("slope"), cases.schools()
    z = np.column_stack([np.ones(len(data)), data["lunch"]])
    random, fixed = (
        (z @ result.cov_re.to_numpy() * z).sum(axis=1).mean(),
        result.predict(population=True).var(),
    )
    total = fixed + random + result.scale
    close(
        [result.rsquared_marginal, result.rsquared_conditional],
        [fixed / total, (fixed + random) / total],
    )
    close(result.icc, random / (random + result.scale))


def test_a_variance_of_zero_is_exact_and_said():
    data = one_way(0.05)
    result, pooled = rk.MixedLM("y ~ (1 | g)", data).fit(), rk.OLS("y ~ 1", data).fit()
    assert result.cov_re.iloc[0, 0] == 0 and result.singular and not real("slope").singular
    assert "estimated as zero" in str(result.summary())
    close([result.bse, result.pvalues], [pooled.bse, pooled.pvalues])
    low, high = result.variance_intervals().iloc[0, 1:]
    assert low == 0 < high and rk.compare(pooled, result).pvalue == 1


def test_a_perfect_correlation_is_exact_and_said():
    data = one_way(0, 8).assign(x=np.tile(np.arange(5.0), 8))
    slopes = data.groupby("g")["y"].transform(lambda y: np.polyfit(range(5), y, 1)[0])
    data["y"] += np.sin(data["g"]) * (5 - data["x"]) - slopes * (data["x"] - 2)
    result = rk.MixedLM("y ~ x + (x | g)", data).fit()
    assert result.variance_components.loc[("g", "cor(Intercept, x)"), "estimate"] == -1
    assert "perfectly correlated" in str(result.summary())
    assert result.variance_intervals().loc[("g", "cor(Intercept, x)"), "conf_low"] == -1


def dense(result, data, new):
    """Henderson's predictions and their error variances, from whole covariance matrices."""
    both, random = pd.concat([data, new], ignore_index=True).assign(Intercept=1.0), 0
    matrix = result.cov_re if result.cov_re.index.nlevels > 1 else pd.concat({"a": result.cov_re})
    for name in matrix.index.unique(0):
        block = matrix.loc[name] if result.cov_re.index.nlevels == 1 else matrix.loc[name, name]
        z, codes = both[block.index].to_numpy(), both.groupby(name.split(":")).ngroup().to_numpy()
        random = random + z @ block.to_numpy() @ z.T * (codes == codes[:, None])
    n, x = len(data), both[result.params.index].to_numpy()
    inverse = np.linalg.inv(random[:n, :n] + np.diag(result.scale / data["w"]))
    fixed, gain = np.linalg.inv(x[:n].T @ inverse @ x[:n]), random[n:, :n] @ inverse
    left, y = x[n:] - gain @ x[:n], data["y"].to_numpy()
    variance = random[n:, n:] - gain @ random[:n, n:] + left @ fixed @ left.T
    return gain @ y + left @ fixed @ x[:n].T @ inverse @ y, variance.diagonal()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("seed", [1, 5, 8, 9, 10, 11, 20, 33, 34, 35])
def test_predictions_for_known_and_new_groups(seed, sparse, monkeypatch):
    data, formula, reml, _ = cases.design(seed)
    usual = rk.MixedLM(formula, data, weights="w").fit(reml)
    if sparse:  # the route of large crossed factors
        monkeypatch.setattr(elimination, "_NARROW_TAIL", 0)
        monkeypatch.setattr(elimination, "_SPARSE", 2 if seed % 2 == 0 else 0.5)
    result = rk.MixedLM(formula, data, weights="w").fit(reml)
    close(result.llf, usual.llf)
    new = data.iloc[:: len(data) // 6][:5].assign(x=[0, 1, 2, -1, 4], w=2.0)
    new["a"] += np.array([0, 0, 99, 0, 99])
    new["b"] += np.array([0, 9, 0, 0, 9])
    new["c"] += np.array([0, 0, 0, 99, 99])
    found, (mean, variance) = result.get_prediction(new), dense(result, data, new)
    close([result.predict(new), found.predicted_mean], [mean, mean], 1e-8)
    close([found.se_mean**2, found.se_obs**2], [variance, variance + result.scale / 2], 1e-8)


def test_a_new_group_has_the_population_mean_and_its_own_degrees_of_freedom():
    data = one_way(30)
    result, means = rk.MixedLM("y ~ (1 | g)", data).fit(), data.groupby("g")["y"].mean()
    frame = result.get_prediction({"g": [0, 99]}).summary_frame()
    close(frame["mean"], [result.params.iloc[0] + result.random_effects[0].iloc[0], means.mean()])
    margin = stats.t.ppf(0.975, 5) * means.std() * (1 + 1 / 6) ** 0.5
    close(frame["mean_ci_upper"][1] - means.mean(), margin, 1e-3)
    whole = result.get_prediction({"g": [0]}, population=True)
    close(whole.conf_int(), result.conf_int())
    close(whole.conf_int(obs=True), frame.iloc[1:, 4:])
    assert np.isnan(result.predict({"g": [np.nan, 1]})).tolist() == [True, False]
    with refuses("Convert the column to the same type"):
        result.predict({"g": ["0"]})


@pytest.mark.parametrize("seed", [1, 3, 8, 9, 10, 11])
def test_derivatives_are_those_of_the_deviance(seed):
    data, formula, reml, _ = cases.design(seed)
    best = rk.MixedLM(formula, data).fit(reml)._fit.point.likelihood
    moves = best.plan.products.moves
    at = best.moved(moves @ np.linspace(0.2, 0.5, moves.shape[1]))
    slopes = differences(at, lambda near: np.array([near.deviance]), exact=True)[:, 0]
    close(at.gradient @ moves, slopes @ moves, 1e-5, 1e-6)
    if len(at.bases) == 1:
        bends = differences(at, lambda near: near.gradient, exact=True)
        close(moves.T @ at.hessian() @ moves, moves.T @ bends @ moves, 1e-5, 1e-6)


def test_compare_refits_and_allows_for_the_boundary():
    small, ratios = men("lwage ~ union + (1 | nr)"), R["ratios"]
    fixed = rk.compare(men("lwage ~ union + era + (1 | nr)"), small)
    close(
        [fixed.statistic, fixed.pvalue], [ratios["fixed"], stats.chi2.sf(ratios["fixed"], 2)], 1e-7
    )
    assert not fixed.reml and "Refitted by maximum likelihood" in str(fixed)
    # Other units of the fixed part change a restricted likelihood, but not the test.
    slope = rk.compare(small, men("lwage ~ I(100 * union) + (I(t - 3) | nr)"))
    mixture = stats.chi2.sf(ratios["slope"], [1, 2]).mean()
    close([slope.statistic, slope.pvalue], [ratios["slope"], mixture], 1e-7)
    assert slope.reml and "mixture" in str(slope) and "Refitted" not in str(slope)
    pooled = rk.compare(small, rk.OLS("lwage ~ union", cases.men()).fit())
    close(pooled.pvalue, stats.chi2.sf(ratios["pooled"], 1) / 2, 1e-7)
    free = rk.compare(real("uncorrelated"), men("lwage ~ t + union + (t | nr)"))
    close(free.pvalue, stats.chi2.sf(free.statistic, 1))
    close(rk.rank([small])["llf"], [men("lwage ~ union + (1 | nr)", reml=False).llf])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("lwage ~ union + t + (t | occ)", "not nested"),
        ("lwage ~ union + t + (0 + t | nr) + (1 | occ)", "not nested"),
        ("lwage ~ married + t + (1 | nr)", "not nested"),
        ("lwage ~ 1 + (t | nr)", "not nested"),
        ("lwage ~ I(2 * union) + (1 | nr)", "nothing to test"),
        ("hours ~ union + (t | nr)", "different responses"),
    ],
)
def test_compare_refuses(other, message):
    with refuses(message):
        rk.compare(men("lwage ~ union + (1 | nr)"), men(other))


@pytest.mark.filterwarnings("ignore:The MLE may be on the boundary")
def test_statsmodels_code_runs():
    data = cases.men().query("nr < 900")
    ours, theirs = (
        module.mixedlm("lwage ~ t", data, groups=data["nr"], re_formula="~t").fit(method="bfgs")
        for module in (rk, smf)
    )
    assert ours.llf > theirs.llf - 1e-9 and ours.converged
    pd.testing.assert_series_equal(ours.fe_params, theirs.fe_params, rtol=1e-3)
    pd.testing.assert_frame_equal(ours.cov_re, theirs.cov_re, rtol=1e-2)
    pd.testing.assert_series_equal(ours.random_effects[17], theirs.random_effects[17], rtol=1e-2)
    close(ours.random_effects_cov[17], theirs.random_effects_cov[17], 1e-2)
    close(ours.fittedvalues, theirs.fittedvalues, 0, 1e-3)
    nested = rk.mixedlm("lwage ~ t", data, "1", {"era": "0 + C(era)"}, groups="nr").fit()
    close(nested.llf, rk.MixedLM("lwage ~ t + (1 | nr/era)", data).fit().llf)


def exact_df(result, data):
    """Satterthwaite's df at an inner REML maximum, from the observed information in closed form."""
    data, parts = data.assign(Intercept=1.0), [(result.scale, np.eye(len(data)))]
    for (group, term), variance in result.variance_components["variance"][:-1].items():
        names, codes = (
            term[term.index("(") + 1 : -1].split(", "),
            data.groupby(group.split(":")).ngroup().to_numpy(),
        )
        pattern = np.outer(data[names[0]], data[names[-1]]) * (codes == codes[:, None])
        parts.append((variance, pattern + pattern.T if names[1:] else pattern))
    inverse, x = (
        np.linalg.inv(sum(v * part for v, part in parts)),
        data[result.params.index].to_numpy(),
    )
    fixed = np.linalg.inv(x.T @ inverse @ x)
    gain = fixed @ x.T @ inverse
    p = inverse - inverse @ x @ gain
    e, moved = p @ data[result.model.endog_names].to_numpy(), [p @ part for _, part in parts]
    information = [
        [(part @ e) @ (b @ e) - (a * b.T).sum() / 2 for b in moved]
        for a, (_, part) in zip(moved, parts)
    ]
    slopes = np.array([(gain @ part * gain).sum(axis=1) for _, part in parts])
    return 2 * fixed.diagonal() ** 2 / (slopes * np.linalg.solve(information, slopes)).sum(axis=0)


def test_degrees_of_freedom_match_their_closed_form():
    data, formula, *_ = cases.REAL["nested and crossed"]
    data = data().dropna().query("intid < 30")
    result = rk.MixedLM(formula, data).fit()
    assert not result.singular
    close(result.df, exact_df(result, data), 1e-6)


def test_the_higher_of_two_peaks_is_found():
    random, data = np.random.RandomState(1), pd.DataFrame({"g": [0] * 30 + [1] * 30 + [2, 3]})
    data["y"] = random.normal(size=62) + np.repeat([0, 0, 4, -4], [30, 30, 1, 1])
    same, y = data["g"].to_numpy() == data[["g"]].to_numpy(), data["y"].to_numpy()

    def llf(ratio):
        shape = np.eye(62) + ratio * same
        weights = np.linalg.solve(shape, np.ones(62))
        errors = y - weights @ y / weights.sum()
        scale = errors @ np.linalg.solve(shape, errors) / 62
        return -(62 * np.log(2 * np.pi * scale) + 62 + np.linalg.slogdet(shape)[1]) / 2

    curve = np.array([llf(ratio) for ratio in [0, *np.geomspace(1e-3, 100, 100)]])
    assert curve[0] > curve[1] and curve.max() > curve[0] + 0.5
    close(rk.MixedLM("y ~ (1 | g)", data).fit(reml=False).llf, curve.max(), 0, 0.01)


def test_joint_df_follow_the_coding_as_lmertests_do():
    saved = json.loads((Path(__file__).parent / "reference" / "mixed_codings.json").read_text())
    assert np.ptp([tests[1][0] for tests in saved["tests"].values()]) > 0.5
    for term, expected in saved["tests"].items():
        result = rk.MixedLM(f"y ~ {term} + x + (1 | u)", saved["data"]).fit()
        close([result.anova(kind).iloc[0, 1:3] for kind in (1, 2)], expected, DIGITS)
