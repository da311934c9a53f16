import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regkit as rk

EXPECTED = json.loads((Path(__file__).parent / "reference" / "panels.json").read_text())
FUTURE = pd.DataFrame({"t": [81, 82, 83, 84], "x": [0.3, -1, 0.5, 2]})


@pytest.fixture
def series():
    return pd.DataFrame(EXPECTED["series"]).sample(frac=1, random_state=0)


@pytest.fixture
def panel():
    return pd.DataFrame(EXPECTED["panel"]).dropna()


def delta_method(path, result):
    """The errors of a function of the coefficients, by central differences."""
    b = result.params.to_numpy()
    slopes = np.array([path(b + step) - path(b - step) for step in 1e-6 * np.eye(len(b))]) / 2e-6
    return np.sqrt(np.einsum("ih,ij,jh->h", slopes, result.cov_params(), slopes))


def test_an_autoregression(series):
    result = rk.OLS("y ~ lag(y, [1, 2])", series, time="t").fit()
    found = result.forecast(FUTURE[::-1].assign(y=99.0))[::-1]
    assert_allclose(found["mean"], EXPECTED["ar"])

    def path(b, shock=0.0):
        y = series.sort_values("t")["y"].tolist()
        for h in range(4):
            y.append(b[0] + b[1] * y[-1] + b[2] * y[-2] + shock * (h == 0))
        return np.array(y[-4:])

    impulse = path(result.params.to_numpy(), 1.0) - path(result.params.to_numpy())
    assert_allclose(found["mean_se"], delta_method(path, result), rtol=1e-6)
    assert_allclose(
        found["obs_se"] ** 2 - found["mean_se"] ** 2, result.scale * (impulse**2).cumsum()
    )
    for model in (result, *map(result.get_robustcov_results, ("HC1", "HAC"))):
        first = model.get_prediction(FUTURE[:1]).summary_frame(0.1)
        assert_allclose(model.forecast(FUTURE[:1], alpha=0.1)[first.columns], first)


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("diff(y) ~ lag(y) + x", "y ~ lag(y) + x"),
        ("diff(y) ~ lag(y) + lag(diff(y)) + lag(x)", "y ~ lag(y, [1, 2]) + lag(x)"),
        ("diff(log(e)) ~ x", "y ~ offset(lag(y)) + x"),
        ("log(e) ~ log(lag(e)) * x", "y ~ lag(y) * x"),
        ("diff(diff(y), 4) ~ 1", "y ~ offset(lag(y) + lag(y, 4) - lag(y, 5))"),
        ("I(z / w) ~ lag(z / w)", "y ~ lag(y)"),
    ],
)
def test_equivalent_models_forecast_alike(series, formula, same, tmp_path):
    data = series.assign(e=np.exp(series["y"]), w=series["t"], z=series["y"] * series["t"])
    new = FUTURE.assign(w=FUTURE["t"])
    result, expected = (rk.OLS(f, data, time="t").fit() for f in (formula, same))
    result.save(tmp_path / "m.json")
    for model in (result, rk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(result))):
        assert_allclose(model.forecast(new), expected.forecast(new), rtol=1e-8)


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin(series, scale, origin):
    moved = series.assign(y=series["y"] * scale + origin)
    a, b = (rk.OLS("diff(y) ~ lag(y)", d, time="t").fit().forecast(FUTURE) for d in (series, moved))
    assert_allclose((b["mean"] - origin) / scale, a["mean"], rtol=1e-5)
    assert_allclose(b["obs_se"] / scale, a["obs_se"], rtol=1e-5)


def test_ar1_errors(series, tmp_path):
    result = rk.GLS("y ~ x", series, rk.AR1(), time="t").fit()
    found = result.forecast(FUTURE)
    assert_allclose(found["mean"], EXPECTED["ar1_errors"], rtol=1e-4)
    assert_allclose(result.forecast(FUTURE.iloc[[3, 1]]), found.iloc[[3, 1]])
    h, rho, (_, x, y) = np.arange(1, 5), result.rho, series.sort_values("t").iloc[-1]

    def path(b):
        return b[0] + b[1] * FUTURE["x"].to_numpy() + rho**h * (y - b[0] - b[1] * x)

    from_rho = (h * rho ** (h - 1) * result.resid[79]) ** 2 * (1 - rho**2) / 80
    assert_allclose(found["mean_se"] ** 2, delta_method(path, result) ** 2 + from_rho, rtol=1e-6)
    assert_allclose(
        found["obs_se"] ** 2 - found["mean_se"] ** 2, result.scale * (1 - rho ** (2 * h))
    )
    for other in (
        rk.GLS("y ~ x", series.sort_values("t"), rk.AR1()),
        rk.GLS("y ~ x", series, rk.AR1(time="t")),
    ):
        other.fit().save(tmp_path / "m.json")
        assert_allclose(rk.load(tmp_path / "m.json").forecast(FUTURE), found, rtol=1e-7)


def test_ar1_errors_with_a_lagged_response(series):
    result = rk.GLS("y ~ lag(y)", series, rk.AR1(0.3), time="t").fit()
    (a, b), found = result.params, result.forecast(FUTURE[:2])
    first = a + b * series.loc[79, "y"] + 0.3 * result.resid[79]
    assert_allclose(found["mean"], [first, a + b * first + 0.09 * result.resid[79]])
    shocks = result.scale * 0.91 * np.array([1, 1 + (b + 0.3) ** 2])
    assert_allclose(found["obs_se"] ** 2 - found["mean_se"] ** 2, shocks)


@pytest.mark.parametrize("sigma", [None, rk.AR1(0.4)])
def test_each_unit_of_a_panel_goes_its_own_way(panel, sigma):
    result = rk.GLS("y ~ lag(y) + x", panel, sigma, time="year", panel="firm").fit()
    ends = panel.groupby("firm")["year"].max()
    rows = [(firm, end + h, h / 2) for firm, end in ends.items() for h in range(1, 2 + firm % 4)]
    new = pd.DataFrame(rows, columns=["firm", "year", "x"]).sample(frac=1, random_state=0)
    found = result.forecast(new)
    assert found.notna().all().all()
    for firm in (1, 2, 3, 4, 7):
        own = new[new["firm"] == firm]
        assert_allclose(result.forecast(own), found.loc[own.index])
    assert result.plot_forecast(new, unit=3).get_title("left") == "firm = 3"
    with pytest.raises(rk.RegkitError, match="unit must be one of"):
        result.plot_forecast(new)


def test_without_dynamics_it_is_a_prediction(series):
    result = rk.OLS("y ~ x", series).fit()
    expected = result.get_prediction(FUTURE).summary_frame()
    assert_allclose(result.forecast(FUTURE)[expected.columns], expected)
    assert len(result.plot_forecast(FUTURE).lines) == 2


def test_what_cannot_be_forecast(series):
    result = rk.OLS("y ~ lag(y) + x", series, time="t").fit()
    with pytest.raises(rk.RegkitError, match="later rows only"):
        result.forecast(FUTURE.assign(t=FUTURE["t"] - 1))
    with pytest.raises(rk.RegkitError, match="every period"):
        result.forecast(FUTURE[1:])
    with pytest.warns(rk.RegkitWarning, match="NaN for 2 rows"):
        found = result.forecast(FUTURE.assign(x=[1, 1, np.nan, 1]))
    assert found.isna().all(axis=1).tolist() == [False, False, True, True]
    with pytest.raises(rk.RegkitError, match="as numbers"):
        rk.OLS("y ~ lag(y > 3)", series, time="t").fit().forecast(FUTURE)


def test_autocorrelation_against_r_and_statsmodels(series):
    result = rk.OLS("y ~ x", series, time="t").fit()
    assert_allclose(result.breusch_godfrey(4).drop("df"), EXPECTED["bg"], rtol=1e-7)
    assert_allclose(result.ljung_box(6, model_df=1)[:2], EXPECTED["box"], rtol=1e-7, atol=1e-15)
    assert_allclose(result.acf(6)[["acf", "pacf"]].T, [EXPECTED["acf"], EXPECTED["pacf"]])
    diagnostic = pytest.importorskip("statsmodels.stats.diagnostic")
    dynamic = rk.OLS("y ~ lag(y, [1, 2])", series, time="t").fit()
    expected = diagnostic.acorr_ljungbox(dynamic.resid.sort_index(), [8], model_df=2)
    assert_allclose(dynamic.ljung_box(8)[:2], expected.iloc[0])


def test_no_pair_spans_a_gap_or_two_units(panel):
    result = rk.OLS("y ~ x", panel, time="year", panel="firm").fit()
    data = panel.assign(e=result.resid)
    for k in (1, 2):
        moved = data[["firm", "year"]].assign(year=data["year"] + k, **{f"e{k}": data["e"]})
        data = data.merge(moved, "left")
    auxiliary = rk.OLS("e ~ x + e1 + e2", data.fillna(0)).fit()
    assert_allclose(result.breusch_godfrey(2)["statistic"], len(data) * auxiliary.rsquared)
    n, pairs = len(data), data[["e1", "e2"]].count().to_numpy()
    shares = data[["e1", "e2"]].mul(data["e"], axis=0).sum().to_numpy() / result.ssr
    assert result.acf(2)["pairs"].tolist() == pairs.tolist()
    assert_allclose(result.ljung_box(2)["statistic"], n * (n + 2) * (shares**2 / pairs).sum())
    with pytest.raises(rk.RegkitError, match="spans 8 periods"):
        result.acf(8)
    with pytest.raises(rk.RegkitError, match="absorbed effects correlate"):
        result.refit("y ~ x | firm").ljung_box(2)


def test_a_few_absorbed_effects_are_as_dummies(series):
    data = series.assign(season=series["t"] % 4)
    a, b = (rk.OLS(f"y ~ x {part}", data, time="t").fit() for part in ("| season", "+ C(season)"))
    assert_allclose(a.breusch_godfrey(3), b.breusch_godfrey(3))


def test_absorbed_units_forecast_as_their_dummies(panel, tmp_path):
    a, b = (
        rk.OLS(f"y ~ lag(y) + x {part}", panel, time="year", panel="firm").fit()
        for part in ("| firm", "+ C(firm)")
    )
    firms = panel.loc[panel["year"] == 2008, "firm"]
    new = pd.DataFrame([(f, t, 1.0) for f in firms for t in (2009, 2010, 2011)])
    new = new.set_axis(["firm", "year", "x"], axis=1)
    a.save(tmp_path / "m.json")
    for model in (a, rk.load(tmp_path / "m.json")):
        assert_allclose(model.forecast(new), b.forecast(new), rtol=1e-7)
        assert "Nickell" in str(model.summary())
