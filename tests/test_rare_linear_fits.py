"""Linear, quantile, robust and mixed fits under their less common settings, on simulated rows."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats
from support import close

import regkit as rk

KERNEL = json.loads((Path(__file__).parent / "reference" / "kernel_errors.json").read_text())


@pytest.fixture
def sigma(sim):
    places, deviations = np.arange(len(sim)), np.sqrt(sim.w.to_numpy())
    return 0.5 ** np.abs(places - places[:, None]) * np.outer(deviations, deviations)


def test_the_columns_of_sigma_go_by_their_labels(sim, sigma):
    result = rk.GLS("y ~ x", sim, sigma=pd.DataFrame(sigma).iloc[:, ::-1]).fit()
    expected = smf.gls("y ~ x", sim, sigma=sigma).fit()
    close([result.params, result.bse], [expected.params, expected.bse])


def test_a_fitted_row_has_its_own_variance_in_sigma(sim, sigma):
    found = rk.GLS("y ~ x", sim, sigma=sigma).fit().get_prediction()
    scale = smf.gls("y ~ x", sim, sigma=sigma).fit().scale
    close(found.se_obs**2 - found.se_mean**2, scale * sim.w)


@pytest.mark.parametrize("ratio", [1, 0.4])
def test_lam_is_added_to_the_weighted_sum_of_squares(sim, ratio):
    options = {"weights": "w", "standardize": False, "l1_ratio": ratio}
    result = rk.ElasticNet("y ~ x", sim, lam=300, **options).fit()
    x = sim.x - np.average(sim.x, weights=sim.w)
    slope = (2 * sim.w @ (x * sim.y) - 300 * ratio) / (2 * sim.w @ x**2 + 300 * (1 - ratio))
    close([result.params["x"], result.alpha], [slope, 300 / 2 / sim.w.sum()])


@pytest.mark.filterwarnings("ignore:Cross-validation chose")
def test_an_elastic_nets_grid_starts_where_the_first_column_enters(sim):
    path = rk.ElasticNet("y ~ x", sim, l1_ratio=0.4, cv="h").fit().path
    close(path.index.max(), stats.zscore(sim.x) @ sim.y / len(sim) / 0.4)


@pytest.fixture
def instrumented(sim):
    noise = np.random.default_rng(1).normal(size=(2, len(sim)))
    return sim.assign(a=sim.x + 3 * noise[0], b=sim.x + 3 * noise[1])


def test_instruments_without_a_constant_have_an_uncentred_r_squared(instrumented):
    result, y = rk.IV("y ~ 0 + z + [x ~ a]", instrumented).fit(), instrumented.y
    left = result.resid @ result.resid / (y @ y)
    close([result.rsquared, result.rsquared_adj], [1 - left, 1 - left * len(y) / (len(y) - 2)])


@pytest.mark.parametrize("kind", ["nonrobust", "HC1"])
def test_the_anderson_rubin_set_under_the_chi_square(instrumented, kind):
    result = rk.IV("y ~ z + [x ~ a + b]", instrumented).fit(cov_type=kind, use_t=False)
    (ends,) = result.anderson_rubin().conf_set
    for end in ends:
        model = smf.ols("left ~ z + a + b", instrumented.eval(f"left = y - {end!r} * x"))
        test = model.fit(cov_type=kind).wald_test("a = 0, b = 0", use_f=False, scalar=True)
        close(test.pvalue, 0.05, 1e-7)


def test_the_size_of_wu_hausman_is_a_partial_r_squared(instrumented):
    found = rk.IV("y ~ z + [x ~ a]", instrumented).fit().diagnose().tests
    data = instrumented.assign(left=smf.ols("x ~ z + a", instrumented).fit().resid)
    small, large = (smf.ols(f, data).fit().ssr for f in ("y ~ z + x", "y ~ z + x + left"))
    close(found.loc["wu_hausman", "size"], 1 - large / small)


def test_a_quantile_fit_without_a_constant_is_measured_against_zero(sim):
    result = rk.QuantReg("y ~ 0 + x", sim).fit(q=0.3)
    own, null = (e @ (0.3 - (e < 0)) for e in (result.resid, sim.y))
    close(result.prsquared, 1 - own / null)


@pytest.mark.parametrize(("case", "frequencies"), [("plain", None), ("repeated", "n")])
def test_kernel_errors_under_light_tails(case, frequencies):
    """tests/reference/kernel_errors.R made the values."""
    model = rk.QuantReg("y ~ x", pd.DataFrame(KERNEL["data"]), frequencies=frequencies)
    close(model.fit(q=0.43, cov_type="kernel").bse, KERNEL[case], 1e-8)


def test_kernel_errors_count_frequencies_under_heavy_tails(sim):
    data = sim.assign(y=sim.y + np.random.default_rng(1).standard_cauchy(len(sim)), n=1 + sim.k % 4)
    counted = rk.QuantReg("y ~ x", data, frequencies="n")
    repeated = rk.QuantReg("y ~ x", data.loc[data.index.repeat(data.n)])
    close(*(model.fit(q=0.43, cov_type="kernel").bse for model in (counted, repeated)))


def test_the_bisquares_scale_is_that_of_all_rows():
    """The rows are symmetric about zero, which is thus the S-estimate."""
    half = np.random.default_rng(0).standard_t(3, 15_000)
    y = np.append(half, -half)

    def excess(scale):
        return (1 - (1 - (y / scale / 1.548) ** 2).clip(0) ** 3).sum() - (len(y) - 1) / 2

    close(rk.RLM("y ~ 1", {"y": y}, loss="bisquare").fit().scale, optimize.brentq(excess, 0.1, 9))


def test_hubers_start_from_a_subsample_leaves_no_trace():
    data = datasets.simulated(30_000)
    result = rk.RLM("y ~ x + g", data, weights="w").fit()
    u = result.resid * np.sqrt(data.w) / result.scale
    close(u.clip(-1.345, 1.345) * np.sqrt(data.w) @ result.model.exog, 0, atol=1e-5)
    close(u.abs().median(), 0.6745)


@pytest.fixture
def grouped(sim):
    """Ten groups of twenty rows."""
    unit = sim.index // 20
    return sim.assign(unit=unit, y=sim.y + 2 * np.random.default_rng(1).normal(size=10)[unit])


@pytest.mark.parametrize("fixed", ["0 + g + x", "0 + x"])
def test_the_fixed_share_of_a_mixed_model_without_an_intercept(grouped, fixed):
    result = rk.MixedLM(f"y ~ {fixed} + (1 | unit)", grouped).fit()
    variance = result.predict(grouped, population=True).var()
    close(result.rsquared_marginal, variance / (variance + result.cov_re.iloc[0, 0] + result.scale))


def test_a_row_of_a_new_group_has_satterthwaites_interval(grouped):
    """With equal groups, its variance is a sum of the two mean squares."""
    groups = grouped.groupby("unit").y
    parts = np.array([groups.mean().var() * (1 + 1 / 10), groups.var().mean() * (1 - 1 / 20)])
    df = parts.sum() ** 2 / (parts**2 / [9, 190]).sum()
    found = rk.MixedLM("y ~ 1 + (1 | unit)", grouped).fit().get_prediction({"unit": [99]})
    close(
        found.conf_int(obs=True)[0],
        stats.t.interval(0.95, df, grouped.y.mean(), parts.sum() ** 0.5),
        1e-6,
    )


def test_weighted_least_squares_against_a_weighted_mixed_model(grouped):
    """The restricted likelihood ratio, from the rows' dense covariances."""
    x, y = np.column_stack([np.ones(len(grouped)), grouped.x]), grouped.y.to_numpy()

    def deviance(covariance):
        inverse = np.linalg.inv(covariance)
        square = x.T @ inverse @ x
        left = y - x @ np.linalg.solve(square, x.T @ inverse @ y)
        volumes = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(square)[1]
        return volumes + (len(y) - 2) * np.log(left @ inverse @ left)

    mixed = rk.MixedLM("y ~ x + (1 | unit)", grouped, weights="w").fit()
    own, same = np.diag(1 / grouped.w), np.equal.outer(*[grouped.unit.to_numpy()] * 2)
    expected = deviance(own) - deviance(own + same * mixed.cov_re.iloc[0, 0] / mixed.scale)
    close(rk.compare(rk.WLS("y ~ x", grouped, weights="w").fit(), mixed).statistic, expected)
