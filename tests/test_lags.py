import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regkit as rk

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "reference" / "panels.json").read_text())
ORDER = {"time": "year", "panel": "firm"}
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}


@pytest.fixture
def panel():
    data = pd.DataFrame(EXPECTED["panel"])
    return data.assign(g=np.array(list("abc"))[data["k"] % 3], flag=data["k"] > 5)


def by_hand(data, column, periods):
    moved = data[["firm", "year", column]].assign(year=data["year"] + periods)
    return data[["firm", "year"]].merge(moved, "left")[column].set_axis(data.index)


def test_a_gap_gives_a_missing_lag_and_the_subset_comes_later():
    data = pd.read_csv(HERE / "base.csv").assign(t=[1, 2, 3, 4, 5, *range(7, 14)])
    data = data.sample(frac=1, random_state=0)
    result = rk.OLS("y ~ lag(x)", data, time="t").fit()
    assert_allclose([result.nobs, *result.params], [10, 3.026538, 1.513682], rtol=1e-6)
    assert "no earlier period to lag (2)" in str(result.summary())
    result = rk.OLS("y ~ lag(x)", data, time="t", subset=data["x"] > 3, missing="raise").fit()
    assert_allclose([result.nobs, *result.params], [8, 1.596396, 1.681532], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("lags", "y ~ lag(y) + lag(x, range(3)) + lead(x) | firm"),
        ("differences", "diff(y) ~ diff(x, 2) + lag(log(w)) | year"),
    ],
)
def test_against_fixest(panel, name, formula):
    result = rk.OLS(formula, panel, **ORDER).fit(**CLUSTERED)
    assert result.nobs == EXPECTED[name]["nobs"]
    assert_allclose(result.params, EXPECTED[name]["estimate"], rtol=1e-8)
    assert_allclose(result.bse, EXPECTED[name]["error"], rtol=1e-8)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("lag(g) + lag(flag)", "g1 + flag1"),
        ("lag(C(w)) * x", "C(w1) * x"),
        ("lag(lag(x)) + lead(lag(x))", "x2 + x"),
        ("diff(diff(x))", "I(x - 2 * x1 + x2)"),
        ("lag(x, [1, 2]):w", "x1:w + x2:w"),
        ("lag(x, [1, 2]) - lag(x)", "x2"),
        ("exp(lag(x, (1, 2)))", "exp(x1) + exp(x2)"),
        ("lag(x * w > 0)", "I(x1 * w1 > 0)"),
        ("lag(bs(x, 4))", "bs(x1, 4)"),
        ("diff(center(x))", "I(x - x1)"),
        ("diff(flag)", "I(flag - flag1)"),
        ("x + offset(lag(x))", "x + offset(x1)"),
        ("x | lag(g)", "x | g1"),
    ],
)
def test_any_expression(panel, written, plain, tmp_path):
    made = {f"{c}{k}": by_hand(panel, c, k) for c in ("x", "w", "g", "flag") for k in (1, 2)}
    result = rk.OLS(f"y ~ {written}", panel, **ORDER).fit()
    expected = rk.OLS(f"y ~ {plain}", panel.assign(**made)).fit()
    assert_allclose(result.params, expected.params, rtol=1e-9)
    result.save(tmp_path / "m.json")
    for other in (result, rk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(result))):
        assert_allclose(other.predict(panel).dropna(), expected.fittedvalues, rtol=1e-9)


def dated(step):
    return lambda d: d.assign(year=[pd.Timestamp("2001-01-31") + step * (y - 2001) for y in d.year])


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda d: d.set_index(["firm", "year"]), {}),
        (lambda d: d.set_index(["year", "firm"]).rename_axis([None, None]), {}),
        (lambda d: d.set_index(["firm", "year"]).rename_axis(["a", "b"]), {"time": "b"}),
        (lambda d: d.set_index(pd.PeriodIndex(d.year.astype(str), freq="Y")), {"panel": "firm"}),
        (lambda d: d.assign(firm="f" + d.firm.astype(str), year=d.year * 1.0), ORDER),
        (lambda d: d.assign(firm=d.firm * 10**16, year=d.year + 10**9), ORDER),
        (lambda d: d.assign(year=pd.Categorical(d.year, range(2001, 2009), ordered=True)), ORDER),
        (dated(pd.offsets.QuarterEnd(startingMonth=1)), ORDER),
        (dated(pd.offsets.BDay()), ORDER),
        (dated(pd.Timedelta("15min")), ORDER),
    ],
)
def test_any_way_to_give_the_order_continues_into_new_rows(panel, change, options, tmp_path):
    formula, later = "y ~ lag(y) + diff(x, 2) + lag(g)", (panel["year"] > 2006).to_numpy()
    expected = rk.OLS(formula, panel, subset=~later, **ORDER).fit()
    data = change(panel)
    result = rk.OLS(formula, data[~later], **options).fit()
    assert_allclose(result.params, expected.params)
    result.save(tmp_path / "m.json")
    for model in (result, rk.load(tmp_path / "m.json")):
        assert_allclose(model.predict(data[later]), expected.predict(panel)[later])
        assert_allclose(model.score(data[later]), expected.score(panel[later]))


def test_polars_and_arrays(panel):
    polars = pytest.importorskip("polars")
    expected = rk.OLS("y ~ lag(x) + lag(g)", panel, **ORDER).fit().params
    frame = polars.DataFrame(panel.to_dict("list"))
    assert_allclose(rk.OLS("y ~ lag(x) + lag(g)", frame, **ORDER).fit().params, expected)
    given = {"time": panel["year"].to_numpy(), "panel": panel["firm"]}
    assert_allclose(rk.OLS("y ~ lag(x) + lag(g)", panel, **given).fit().params, expected)


def test_sparse_times_are_found_by_hashing(panel):
    spread = panel.assign(year=panel["year"] + 1000 * panel["firm"])
    results = [rk.OLS("y ~ lag(x)", data, **ORDER).fit() for data in (panel, spread)]
    assert_allclose(results[0].params, results[1].params)


def test_earlier_rows_never_borrow_the_fit_s_history(panel):
    result = rk.OLS("diff(y, 2) ~ lag(x)", panel, **ORDER).fit()
    assert result.predict(panel.loc[result.resid.index].query("year == 2008")).isna().all()


def test_a_file_holds_only_the_last_rows_of_lagged_columns(panel, tmp_path):
    rk.OLS("y ~ lag(x)", panel, subset=panel["firm"] < 11, **ORDER).fit().save(tmp_path / "m.json")
    history = json.loads((tmp_path / "m.json").read_text())["model"]["design"]["history"]
    assert history["labels"] == list(range(1, 11)) and list(history["columns"]) == ["x"]
    assert history["periods"]["array"]["shape"][0] <= 20


def test_marginal_effects_refits_and_searches(panel):
    result = rk.OLS("y ~ diff(x) + I(lag(w) ** 2)", panel, **ORDER).fit()
    _, b, c = result.params
    lagged = by_hand(panel, "w", 1)[result.resid.index]
    assert_allclose(result.marginal_effects()["estimate"], [b, -b, 2 * c * lagged.mean()])
    wider = rk.OLS("y ~ diff(x) + I(lag(w) ** 2) + lag(x, 2)", panel, **ORDER).fit()
    for model in (result, pickle.loads(pickle.dumps(result))):
        assert model.refit(". ~ . + lag(x, 2)").params.equals(wider.params)
    assert "lag(x, 0)" not in rk.stepwise("y ~ lag(x, range(3))", panel, **ORDER).formula
    assert len(result.adjusted_means("lag(w)", at={"lag(w)": [1, 2]})) == 2


def test_the_order_is_stated_once(panel):
    data = panel[["y", "x", "firm", "year"]]
    model = rk.OLS("y ~ .", data, **ORDER)
    assert model.exog_names == ["Intercept", "x"]
    plain, named = rk.OLS("y ~ x", data), {"time": "year", "group": "firm"}
    for kind, given in (("HAC", named), ("DK", {"time": "year"})):
        found = pickle.loads(pickle.dumps(model)).fit(cov_type=kind, cov_kwds={"maxlags": 2})
        assert found.bse.equals(plain.fit(cov_type=kind, cov_kwds={"maxlags": 2, **given}).bse)
    assert model.fit().diagnose().tests.equals(plain.fit().diagnose(**named).tests)
    assert (
        rk.GLS("y ~ x", data, rk.AR1(), **ORDER).fit().rho
        == rk.GLS("y ~ x", data, rk.AR1(**named)).fit().rho
    )
    assert rk.cross_validate(model, 3).rmse == rk.cross_validate(plain, 3, time="year").rmse
    assert rk.cross_validate(model, 3, seed=1).rmse == rk.cross_validate(plain, 3, seed=1).rmse
    assert "order of year" in str(
        rk.Lasso("y ~ lag(x, [0, 1])", data, cv=3, **ORDER).fit().summary()
    )


def test_held_out_rows_keep_their_lags(panel):
    made = rk.OLS("y ~ scale(x1)", panel.assign(x1=by_hand(panel, "x", 1)))
    found = rk.cross_validate(rk.OLS("y ~ scale(lag(x))", panel, **ORDER), 3)
    assert_allclose(found.rmse, rk.cross_validate(made, 3, time="year").rmse)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "each row's time"),
        ("y ~ lag(x)", {"time": "year"}, "same time 'year', 200.*panel="),
        ("y ~ x", {"time": "year", "panel": "g"}, "same time 'year', 200. within 'g'"),
        ("y ~ lag(x)", {"time": "y"}, "whole periods|same time"),
        ("y ~ x", {"time": "g"}, "numbers or dates"),
        ("y ~ lag(x, 20)", ORDER, "no earlier period"),
        ("y ~ lag(x, w)", ORDER, "whole numbers"),
        ("y ~ lag(x, 1.5)", ORDER, "whole numbers"),
        ("y ~ lag(x, range(10000000000))", ORDER, "limit"),
        ("y ~ diff(x, 0)", ORDER, "at least one period"),
        ("y ~ diff(y)", ORDER, "from the response"),
        ("y ~ lag(y, [0, 1])", ORDER, "from the response"),
        ("lag(y, [1, 2]) ~ x", ORDER, "several terms"),
        ("y ~ diff(g)", ORDER, "Could not compute"),
        ("y ~ lag(q)", ORDER, "no column 'q'|needs a column"),
    ],
)
def test_refusals(panel, formula, options, message):
    with pytest.raises(rk.RegkitError, match=message):
        rk.OLS(formula, panel, **options).fit()


def test_new_rows_must_fit_the_calendar(panel):
    data = dated(pd.offsets.QuarterEnd(startingMonth=1))(panel)
    result = rk.OLS("y ~ lag(x)", data, **ORDER).fit()
    with pytest.raises(rk.RegkitError, match="steps of 3 months"):
        result.predict(data.assign(year=data["year"] + pd.offsets.MonthEnd()))
    with pytest.raises(rk.RegkitError, match="'firm', which these rows lack"):
        result.predict(data.drop(columns="firm"))


def test_dask_takes_the_order_and_refuses_lags(panel):
    frame = pytest.importorskip("dask.dataframe").from_pandas(panel[["y", "x", "year"]], 2)
    assert rk.OLS("y ~ .", frame, time="year").exog_names == ["Intercept", "x"]
    with pytest.raises(rk.RegkitError, match="compute"):
        rk.OLS("y ~ lag(x)", frame, time="year")


def test_narrow_codes_do_not_wrap():
    n = np.arange(200)[::-1]
    data = pd.DataFrame({"unit": n // 5, "t": n % 5, "x": n % 7, "y": n % 3})
    assert rk.OLS("y ~ lag(x)", data, time="t", panel="unit").fit().nobs == 160


def test_the_caller_s_own_diff_is_not_silently_replaced(panel):
    def diff(x):
        return x - 1

    with pytest.raises(rk.RegkitError, match="function of yours"):
        rk.OLS("y ~ diff(x)", panel, **ORDER)
    assert rk.OLS("y ~ diff(x)", panel, context={"diff": np.diff}, **ORDER).fit().nobs < 200
