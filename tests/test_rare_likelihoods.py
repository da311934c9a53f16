"""Likelihood models with offsets, weights, odd links and separation together, on simulated rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from support import close, quietly, warns

import regkit as rk
from regkit.estimators.likelihood_path import passes


@pytest.fixture
def data():
    random, count = np.random.default_rng(0), 240
    x, t = random.normal(size=count), random.uniform(0.5, 4, count)
    return pd.DataFrame(
        {
            "x": x,
            "t": t,
            "w": random.uniform(0.5, 3, count),
            "firm": np.arange(count) // 20,
            "year": np.arange(count) % 4,
            "e": (x + random.logistic(size=count) > 0) * 1,
            "k": random.poisson(t * np.exp(0.5 + x / 2) * random.gamma(2, 0.5, count)),
            "s": random.binomial(7, special.expit(x)),
            "n": 7,
        }
    )


@pytest.mark.filterwarnings("ignore:.*does not respect the domain")
@pytest.mark.parametrize("link", ["Identity", "Sqrt", "InversePower"])
def test_tweedie_links_against_statsmodels(data, link):
    family = sm.families.Tweedie(getattr(sm.families.links, link)(), 1.3, check_link=False)
    expected = smf.glm("k ~ w", data, family=family).fit(tol=1e-13, tol_criterion="params")
    name = {"InversePower": "inverse"}.get(link, link.lower())
    result = rk.GLM("k ~ w", data, family="tweedie", power=1.3, link=name).fit()
    close([result.params, result.bse], [expected.params, expected.bse], 1e-7)
    close([result.deviance, result.null_deviance], [expected.deviance, expected.null_deviance])


def test_quantile_residuals_of_amounts_with_many_parts(data):
    """At power 1.5, an amount is a Poisson number of exponential parts."""
    random = np.random.default_rng(1)
    data["y"] = random.gamma(random.poisson(400 * np.exp(data.x / 4))) * np.exp(data.x / 4)
    result = rk.GLM("y ~ x", data, family="tweedie", power=1.5).fit()
    root, parts = np.sqrt(result.mu.to_numpy()), np.arange(1, 2000)[:, None]
    chances = stats.poisson.pmf(parts, 2 * root / result.scale)
    below = (chances * stats.gamma.cdf(data.y, parts, scale=result.scale * root / 2)).sum(axis=0)
    close(result.quantile_residuals(), stats.norm.ppf(below), 1e-7, 1e-9)


def test_firth_with_an_offset_solves_the_modified_score_equations(data):
    data = data[:40]
    result = rk.Logit("e ~ x", data, offset="t", weights="w", firth=True).fit()
    x, w = np.column_stack([np.ones(40), data.x]), data.w.to_numpy()
    p = special.expit(x @ result.params + data.t.to_numpy())
    leverage = np.square(np.linalg.qr(x * np.sqrt(w * p * (1 - p))[:, None])[0]).sum(axis=1)
    close((w * (data.e - p) + leverage * (0.5 - p)) @ x, 0, atol=1e-7)


def test_the_likelihood_ratio_covers_every_partition(data):
    small, large = (smf.poisson(f, data).fit(disp=0) for f in ("k ~ t", "k ~ t + x"))
    frame = dd.from_pandas(data, 2)
    test = rk.compare(*(rk.Poisson(f, frame).fit() for f in ("k ~ t", "k ~ t + x")))
    close(test.statistic, 2 * (large.llf - small.llf))


def test_separated_rows_leave_the_negative_binomials_dispersion_alone(data):
    data.loc[data.year == 3, "k"] = 0
    with warns("separation"):
        result = rk.NegativeBinomial("k ~ x + C(year)", data).fit()
    model = smf.negativebinomial("k ~ x + C(year)", data[data.year < 3])
    expected = model.fit(model.fit(disp=0, maxiter=200).params, method="newton", disp=0)
    close([result.params["x"], result.dispersion], expected.params[["x", "alpha"]], 1e-7)
    close(result.llf, expected.llf)


def test_two_infinite_coefficients_of_opposite_sign_decide_nothing_together(data):
    data = data.assign(up=data.w * (data.firm == 0), down=data.t * (data.firm == 1))
    data["e"] = data.e.mask(data.up > 0, 1).mask(data.down > 0, 0)
    with warns("separation"):
        result = rk.Logit("e ~ x + up + down", data).fit()
    with warns("cannot identify"):
        close(result.predict({"x": [0, 0, 0], "up": [1, 0, 1], "down": [0, 5, 5]}), [1, 0, np.nan])
    with quietly():  # the effect would need that last prediction
        assert result.marginal_effects("x", at={"up": 1, "down": 5})["estimate"].isna().all()


def test_absorbed_separation_with_an_exposure(data):
    """Two blocks of firms and years are linked only by zeros, all in one direction."""
    early, old = data.year < 2, data.firm < 6
    data = data.assign(k=(data.k + 1).mask(old & ~early, 0))[old | ~early]
    with warns("predicted perfectly in 60 rows"):
        result = rk.Poisson("k ~ x | firm + year", data, exposure="t").fit()
    rest = data[data.k > 0]
    expected = smf.poisson("k ~ x + C(firm) + I(year == 1) + I(year == 3)", rest, exposure=rest.t)
    expected = expected.fit(disp=0)
    close([*result.params, *result.bse], [expected.params["x"], expected.bse["x"]], 1e-7)
    assert result.nobs == len(rest)


def test_one_sided_levels_of_two_factors_are_predicted_at_their_limits(data):
    data["e"] = data.e.mask(data.firm == 0, 1).mask(data.firm == 1, 0)
    with quietly():
        result = rk.Logit("e ~ x | firm + year", data).fit()
    close(result.predict(data[:40]), data.e[:40])


@pytest.mark.parametrize("kind", [rk.OrderedLogit, rk.OrderedProbit, rk.MNLogit])
def test_the_null_model_of_weighted_classes(data, kind):
    data["grade"] = data.s // 3
    result, totals = kind("grade ~ x", data, weights="w").fit(), data.groupby("grade").w.sum()
    null = totals @ np.log(totals / totals.sum())
    close([result.llnull, result.llr], [null, 2 * (result.llf - null)])


def test_the_penalised_likelihood_of_trials(data):
    result = rk.Ridge("s ~ x", data, family="binomial", trials="n", alpha=0.1).fit()
    own, null = (stats.binom.logpmf(data.s, 7, p).sum() for p in (result.mu, data.s.mean() / 7))
    close([result.llf, result.prsquared], [own, 1 - own / null])


def test_folds_of_rows_that_are_too_many_to_keep(data, monkeypatch):
    monkeypatch.setattr(passes, "_KEPT", 0)
    monkeypatch.setattr(passes, "_BUILT", 0)
    data = data.sample(1500, replace=True, random_state=0, ignore_index=True)
    options = {"family": "poisson", "exposure": "t", "alpha": 0.05}
    result, deviance = rk.Lasso("k ~ x + w", data, cv="year", **options).fit(), 0.0
    for year, held_out in data.groupby("year"):
        means = rk.Lasso("k ~ x + w", data[data.year != year], **options).fit().predict(held_out)
        deviance += sm.families.Poisson().deviance(held_out.k, means)
    close(result.cv["mean_error"], deviance / len(data), 1e-7)


def test_the_effect_of_a_column_in_two_offsets(data):
    result = rk.Poisson("k ~ x + offset(log(t)) + offset(t / 5)", data).fit()
    close(result.marginal_effects("t")["estimate"], (result.mu * (1 / data.t + 0.2)).mean())


def test_lam_and_the_effective_df_of_a_poisson_ridge(data):
    result = rk.Ridge("k ~ x + w", data, family="poisson", lam=200, standardize=False).fit()
    x, mu, penalty = result.model.exog, result.mu.to_numpy(), np.diag([0, 200, 200])
    close((data.k - mu) @ x, penalty @ result.params, 1e-7, 1e-6)
    information = x.T * mu @ x
    df = np.trace(np.linalg.solve(information + penalty, information))
    close([result.df_resid, result.alpha], [len(data) - df, 200 / len(data)])


def test_without_a_constant_the_null_model_is_the_offset(data):
    result = rk.Poisson("k ~ 0 + x", data, exposure="t").fit()
    close(result.null_deviance, sm.families.Poisson().deviance(data.k, data.t))
    close(rk.MNLogit("year ~ 0 + x", data).fit().llnull, len(data) * np.log(1 / 4))


def test_a_fraction_in_any_partition_makes_the_errors_robust(data):
    data["y"] = data.k + 0.5 * (data.index == 239)
    result = rk.Poisson("y ~ x", dd.from_pandas(data, 2)).fit()
    close(
        result.bse, smf.poisson("y ~ x", data).fit(disp=0, cov_type="HC0").bse * (240 / 238) ** 0.5
    )


def test_a_residual_is_that_of_one_copy(data):
    options = {"family": "gamma", "link": "log", "weights": "w"}
    data["n"] = 1 + data.year
    counted = rk.GLM("t ~ x", data, frequencies="n", **options).fit()
    close(counted.resid_pearson, (data.t / counted.mu - 1) * np.sqrt(data.w))


def test_firths_fit_has_no_plain_likelihood_ratio(data):
    assert not hasattr(rk.Logit("e ~ x", data, firth=True).fit(), "llr_pvalue")


def test_weights_count_in_the_negative_binomials_dispersion(data):
    result = rk.NegativeBinomial("k ~ x", data, weights=data.year + 1).fit()
    model = smf.negativebinomial("k ~ x", data.loc[data.index.repeat(data.year + 1)])
    expected = model.fit(model.fit(disp=0).params, method="newton", disp=0)
    close([*result.params, result.dispersion], expected.params, 1e-7)


def test_an_offset_that_predicts_every_row_is_no_complete_separation(data):
    data["e"] = data.e.mask(data.firm == 0, 1)
    data = data.assign(known=4.0 * data.e - 2, own=data.firm == 0)
    with warns("no finite estimate"):
        result = rk.Logit("e ~ w + own", data, offset="known").fit()
    rest = data[~data.own]
    close(result.params[:2], smf.logit("e ~ w", rest, offset=rest.known).fit(disp=0).params, 1e-7)


def test_absorbed_levels_with_opposite_limits_decide_nothing(data):
    data = data[(data.firm > 0) | (data.year > 0)]
    data = data.assign(e=data.e.mask(data.firm == 0, 1).mask(data.year == 0, 0))
    with quietly():
        result = rk.Logit("e ~ x | firm + year", data).fit()
        found = result.predict({"x": [0, 0, 0], "firm": [0, 5, 0], "year": [1, 0, 0]})
    close(found, [1, 0, np.nan])


def test_a_level_that_is_one_sided_once_another_has_gone(data):
    """The year's only events are in a firm that has nothing else."""
    data["e"] = data.e.mask(data.year == 0, 0).mask(data.firm == 0, 1)
    with warns("incidental"):
        result = rk.Logit("e ~ x | firm + year", data).fit()
    rest = data[(data.firm > 0) & (data.year > 0)]
    expected = smf.logit("e ~ x + C(firm) + C(year)", rest).fit(disp=0)
    close([*result.params, *result.bse], [expected.params["x"], expected.bse["x"]], 1e-7)
    close([result.nobs, result.llnull], [len(rest), expected.llnull], 1e-7)
    assert "(separation)" not in str(result.summary())


def test_trials_with_absorbed_effects(data):
    data = data.assign(pair=data.index // 2, s=data.s.clip(1, 6))
    with warns("With 14.0 outcomes for each absorbed effect"):
        result = rk.Logit("s ~ x | pair", data, trials="n").fit()
    expected = smf.glm("s + I(n - s) ~ x + C(pair)", data, family=sm.families.Binomial())
    expected = expected.fit(tol=1e-12)
    close([*result.params, *result.bse], [expected.params["x"], expected.bse["x"]], 1e-7)


@pytest.mark.parametrize("kind", [rk.OrderedLogit, rk.MNLogit])
def test_robust_errors_of_two_weighted_classes(data, kind):
    result = kind("e ~ x", data, weights="w", frequencies=data.year + 1).fit(cov_type="HC0")
    data = data.loc[data.index.repeat(data.year + 1)].reset_index(drop=True)
    model = smf.glm("e ~ x", data, family=sm.families.Binomial(), var_weights=data.w)
    close(np.ravel(result.bse.loc["x"]), model.fit(cov_type="HC0", tol=1e-13).bse["x"], 1e-7)


def test_ordered_classes_keep_their_offset_when_columns_are_nearly_collinear(data):
    data = data.assign(grade=data.s // 3, near=data.x + data.w / 1000)
    near, apart = (
        rk.OrderedLogit(f"grade ~ x + {v} + offset(t)", data).fit() for v in ("near", "w")
    )
    close([near.params["near"] / 1000, near.llf], [apart.params["w"], apart.llf], 1e-7)
