"""Covariances, effects and forecasts where several settings meet, on simulated rows."""

import dask.dataframe as dd
import datasets
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support import close, quietly

import regkit as rk


@pytest.fixture
def data(sim):
    """Twenty firms over ten years."""
    return sim.assign(firm=sim.index // 10, year=sim.index % 10, t=sim.index, n=1 + sim.k % 3)


def test_driscoll_kraay_counts_periods_that_no_unit_has(data):
    data = data[~data.year.isin([2, 5, 6])]
    result = rk.OLS("y ~ x", data).fit(cov_type="DK", cov_kwds={"time": "year", "maxlags": 2})
    years, pulls = data.year.to_numpy(), np.linalg.pinv(result.model.exog) * result.resid.to_numpy()
    weights = (1 - np.abs(years - years[:, None]) / 3).clip(0)
    close(result.cov_params(), pulls @ weights @ pulls.T)


def test_hac_of_a_panel_of_classes_has_a_degree_of_freedom_for_each_series(data):
    data["e"] = (data.y > 11) * 1
    result = rk.OrderedLogit("e ~ x", data, time="year", panel="firm").fit(cov_type="HAC")
    model = smf.glm("e ~ x", data, family=sm.families.Binomial())
    options = {"groups": data.firm, "use_correction": False}
    ratio = model.fit(cov_type="cluster", cov_kwds=options).tvalues["x"] * (19 / 20) ** 0.5
    close(result.pvalues["x"], 2 * stats.t.sf(abs(ratio), 19), 1e-5)


def test_hac_allows_for_the_rank_of_absorbed_effects(data):
    options = {"cov_type": "HAC", "cov_kwds": {"time": "t"}}
    within = data[["x", "y"]] - data.groupby("year")[["x", "y"]].transform("mean")
    plain = rk.OLS("y ~ 0 + x", within.assign(t=data.t)).fit(**options)
    close(rk.OLS("y ~ x | year", data).fit(**options).bse, plain.bse * (199 / 189) ** 0.5)


def test_effects_that_are_nested_only_within_each_partition_count_in_full(data):
    data = data.assign(state=data.firm // 2 + 10 * (data.year < 5)).sort_values("year")
    frame = dd.from_pandas(data.reset_index(drop=True), 2)
    result = rk.OLS("y ~ x | firm", frame).fit(cov_type="cluster", cov_kwds={"groups": "state"})
    model = smf.ols("y ~ x + C(firm)", data)
    close(result.bse, model.fit(cov_type="cluster", cov_kwds={"groups": data.state}).bse["x"])


def test_weighted_clusters_of_many_rows_with_dummies_and_absorbed_effects():
    data = datasets.simulated(20_000)
    result = rk.WLS("y ~ x + z + g | h", data, weights="w")
    result = result.fit(cov_type="cluster", cov_kwds={"groups": "k"})
    expected = smf.wls("y ~ x + z + g + h", data, weights=data.w)
    expected = expected.fit(cov_type="cluster", cov_kwds={"groups": data.k})
    close(result.bse, expected.bse[result.bse.index])


@pytest.mark.parametrize("effects", ["+ h", "| h"])
def test_the_copies_of_a_row_with_its_own_dummy_have_no_leverage_of_one(data, effects):
    data = data.assign(own=(data.index == 0) * 1, n=data.n + 1)
    result = rk.OLS(f"y ~ x + own {effects}", data, frequencies="n").fit(cov_type="HC0")
    expected = smf.ols("y ~ x + own + h", data.loc[data.index.repeat(data.n)]).fit(cov_type="HC0")
    close(result.bse[["x", "own"]], expected.bse[["x", "own"]])


def test_the_correction_of_hac_counts_frequencies(data):
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}}
    expected = smf.ols("y ~ x", data.loc[data.index.repeat(data.n)]).fit(**options)
    close(rk.OLS("y ~ x", data, frequencies="n").fit(**options).bse, expected.bse)


def test_robust_errors_sum_every_part_of_many_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 300_000))
    expected = sm.OLS(x * noise, sm.add_constant(x)).fit(cov_type="HC1")
    close(rk.OLS("y ~ x", {"x": x, "y": x * noise}).fit(cov_type="HC1").bse, expected.bse)


@pytest.mark.parametrize("groups", [["firm", "cl"], ["cl", "firm"]])
@pytest.mark.parametrize("corrected", [True, False])
def test_two_way_clusters_in_either_order(data, groups, corrected):
    options = {"groups": groups, "use_correction": corrected}
    result = rk.OLS("y ~ z", data).fit(cov_type="cluster", cov_kwds=options)
    options["groups"] = data[groups].to_numpy()
    expected = smf.ols("y ~ z", data).fit(cov_type="cluster", cov_kwds=options, use_t=True)
    close([result.bse, result.pvalues], [expected.bse, expected.pvalues])


def test_effects_by_group_count_frequencies(data):
    result = rk.OLS("y ~ x * z", data, frequencies="n").fit()
    means = data.loc[data.index.repeat(data.n)].groupby("g").z.mean()
    expected = result.params["x"] + result.params["x:z"] * means
    close(result.marginal_effects("x", by="g")["estimate"], expected)


def test_an_effect_plot_averages_absorbed_effects_over_the_copies(data):
    """So its line passes through the means."""
    result = rk.OLS("y ~ x | firm", data, frequencies="n").fit()
    x, y = result.plot_effect("x", ax=Figure().subplots()).lines[0].get_data()
    centre = np.average(data[["x", "y"]], axis=0, weights=data.n)
    close(y, centre[1] + result.params["x"] * (x - centre[0]))


@pytest.mark.parametrize("method", ["bonferroni", "sidak", "holm", "hs", "fdr_bh", "fdr_by"])
def test_corrected_p_values_leave_out_pairs_that_have_none(data, method):
    data = data[(data.year < 9) | (data.firm == 0)]  # a level of one row has no robust error
    with quietly():
        result = rk.ols("y ~ x + C(year)", data.eval("y = y + year / 4")).fit(cov_type="HC1")
        table = result.t_test_pairwise("C(year)", method).result_frame
    plain, found = table.filter(like="P>").squeeze(), table[f"pvalue-{method}"]
    assert found.isna().equals(plain.isna()) and plain.isna().sum() == 9
    close(found.dropna(), multipletests(plain.dropna(), method=method)[1])


def test_a_forecast_under_cr2_mixes_the_degrees_of_freedom(data):
    result = rk.OLS("y ~ x", data).fit(cov_type="CR2", cov_kwds={"groups": "g"})
    new = data[:3].assign(x=[0, 10, 40])
    expected = result.get_prediction(new).summary_frame()
    close(result.forecast(new)[expected.columns], expected)


def test_treatment_starts_at_zero_whichever_earlier_period_is_the_reference(data):
    data["since"] = (data.year - 4).where(data.firm < 10, -1000)
    result = rk.OLS("y ~ i(since, ref=[-2, -1000]) | firm + year", data).fit()
    close(result.event_study("overall")["estimate"], result.params["since[0]":].mean())
    expected = result.f_test("since[-4] = 0, since[-3] = 0, since[-1] = 0")
    close(result.pretrend_test().fvalue, expected.fvalue)
