"""Which rows follow which: date indexes, calendars and panels."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import TimeSeriesSplit
from support import close, quietly, refuses

import regkit as rk

INDEXES = {
    "months": pd.date_range("2020-01-01", periods=12, freq="MS"),
    "periods": pd.period_range("2020Q1", periods=12, freq="Q"),
    "weekdays": pd.bdate_range("2024-01-03", periods=12),
    "zoned": pd.date_range("2024-03-25", periods=12, tz="Europe/London"),
}


def hac(model, **options):
    return model.fit(cov_type="HAC", cov_kwds={"maxlags": 2, **options})


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_date_index_is_the_time(base, index):
    data = base.set_axis(index).sort_values("z")
    expected = hac(smf.ols("y ~ x", base))
    close(hac(rk.OLS("y ~ x", data)).bse, expected.bse)
    close(rk.GLS("y ~ x", data, sigma=rk.AR1()).fit().rho, -0.41410, 2e-5)
    statistic = np.square(np.diff(expected.resid)).sum() / expected.ssr
    close(rk.OLS("y ~ x", data).fit().diagnose().tests.loc["durbin_watson", "statistic"], statistic)


def test_the_summary_names_the_calendar(base):
    for freq, calendar in (("B", "weekdays"), ("D", "in days"), ("W-MON", "steps of 7 days")):
        data = base.assign(t=pd.date_range("2024-01-01", periods=12, freq=freq))
        assert calendar in str(rk.GLS("y ~ x", data, sigma=rk.AR1(time="t")).fit().summary())
        assert calendar in str(hac(rk.OLS("y ~ x", data), time="t").summary())


def test_a_missing_weekday_is_a_gap(base):
    data = base.assign(day=INDEXES["weekdays"], t=range(12)).drop(6)
    by_day, by_number = (rk.GLS("y ~ x", data, sigma=rk.AR1(0.5, t)).fit() for t in ("day", "t"))
    close(by_day.bse, by_number.bse)


def test_hac_does_not_run_across_units(panel):
    model = rk.OLS("lwage ~ union | nr", panel)
    with refuses("group="):
        hac(model)
    with refuses("same time"):
        hac(model, time="year")
    with refuses("same time"):
        hac(
            rk.OLS(
                "lwage ~ union",
                panel.set_index(pd.to_datetime(panel.year.astype(str), format="%Y")),
            )
        )
    # Units that lie far apart in one series are as good as separate ones.
    apart = panel.assign(t=panel.nr * 100 + panel.year).sample(frac=1, random_state=0)
    expected = hac(rk.OLS("lwage ~ union", apart), time="t")
    close(hac(rk.OLS("lwage ~ union", panel), time="year", group="nr").bse, expected.bse)


def test_many_distinct_gaps_take_no_more_memory():
    random = np.random.default_rng(0)
    gaps, errors = random.integers(1, 86_400, 3000), random.normal(size=3000)
    for i, carry in enumerate(0.99998 ** gaps[1:], 1):
        errors[i] = carry * errors[i - 1] + (1 - carry**2) ** 0.5 * errors[i]
    data = pd.DataFrame(random.normal(size=(3000, 30))).add_prefix("x")
    data = data.assign(y=errors, t=pd.to_datetime(gaps.cumsum(), unit="s"))
    tracemalloc.start()
    result = rk.GLS("y ~ .", data, sigma=rk.AR1(time="t")).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * data.size * 8
    close(1 - result.rho, 2e-5, 0.15)
    for step in (0.99, 1.01):
        other = rk.AR1(1 - (1 - result.rho) * step, time="t")
        assert rk.GLS("y ~ .", data, sigma=other).fit().llf < result.llf


def autocorrelation(result):
    return next(f for f in result.diagnose().findings if f.problem == "autocorrelation")


def test_diagnose_does_not_assume_time_order(wages, panel):
    found = autocorrelation(
        rk.OLS("wage ~ educ", wages[["wage", "educ"]].sort_values("wage")).fit()
    )
    assert "only if the rows are in time order" in found.text
    for formula in ("lwage ~ union", "lwage ~ union | year + nr"):
        with quietly():
            remedies = autocorrelation(rk.OLS(formula, panel).fit()).remedies
        assert "'cluster', groups='nr'" in remedies[0] and "HAC" not in str(remedies)


def trending(count=60):
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    return pd.DataFrame({"x": x, "y": x + random.normal(size=count).cumsum(), "t": range(count)})


@pytest.mark.parametrize("name", [None, "day", "x"])
@pytest.mark.parametrize("make", [pd.date_range, pd.period_range])
def test_a_date_index_orders_the_folds(make, name):
    plain = trending()
    data = plain.set_axis(make("2020-01-01", periods=60, freq="D", name=name)).sort_values("y")
    errors = []
    for train, test in TimeSeriesSplit(4).split(plain):
        line = np.polyfit(plain.x[train], plain.y[train], 1)
        errors.extend(plain.y[test] - np.polyval(line, plain.x[test]))
    close(rk.cross_validate(rk.OLS("y ~ x", data), 4).rmse, np.mean(np.square(errors)) ** 0.5)
    tuned, told = rk.Lasso("y ~ x", data, cv=4), rk.Lasso("y ~ x", plain, cv=4, time="t")
    with quietly():
        close(tuned.fit().params, told.fit().params)
        close(rk.cross_validate(tuned, 3).rmse, rk.cross_validate(told, 3).rmse)
    assert "shuffled" in str(rk.cross_validate(rk.OLS("y ~ x", data), seed=0))


def test_a_short_panel_has_a_fold_for_each_later_time():
    data = trending().eval("firm = t // 5").eval("year = 2000 + t % 5")
    found = rk.cross_validate(rk.OLS("y ~ x", data.set_index(["firm", "year"])))
    close(found.rmse, rk.cross_validate(rk.OLS("y ~ x", data), 4, time="year").rmse)
    with refuses("three times or more.*seed=0"):
        rk.Ridge("y ~ x", data.query("year < 2002").set_index(["firm", "year"])).fit()


def test_dates_on_dask_are_not_shuffled_unasked():
    lazy = dd.from_pandas(trending().set_axis(pd.date_range("2020-01-01", periods=60)), 2)
    with refuses("index holds times.*seed=0"):
        rk.cross_validate(rk.OLS("y ~ x", lazy))
    assert "shuffled" in str(rk.cross_validate(rk.OLS("y ~ x", lazy), seed=0))
