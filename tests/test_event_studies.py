import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regkit as rk

EXPECTED = json.loads((Path(__file__).parent / "reference" / "panels.json").read_text())
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
STAGGERED = "y ~ x + sunab(cohort, year) | firm + year"


@pytest.fixture
def panel():
    return pd.DataFrame(EXPECTED["panel"])


def agrees(table, expected, rtol=1e-7):
    assert_allclose(table["estimate"], expected["estimate"], rtol=rtol)
    assert_allclose(table["std_error"], expected["error"], rtol=rtol)


@pytest.mark.parametrize("treated", ["treated", "cohort < 3000"])
def test_against_fixest(panel, treated):
    formula = f"y ~ x + i(year, {treated}, ref=2004) | firm + year"
    result = rk.OLS(formula, panel).fit(**CLUSTERED)
    agrees(result.tidy(), EXPECTED["events"])
    assert result.params.index[1] == f"year[2001]:{treated}"
    assert_allclose(result.pretrend_test().fvalue, EXPECTED["events"]["pre"])
    assert result.pretrend_test(start=2003).df_num == 2
    assert result.refit(". ~ .").params.equals(result.params)
    assert_allclose(result.event_study()["std_error"], result.bse[1:])
    counts = panel.dropna().query("treated == 1 and year > 2004").groupby("year").size()
    overall = result.event_study("overall")["estimate"]
    assert_allclose(overall, np.average(result.params[4:], weights=counts))


def test_binned_ends_spare_the_references(panel):
    formula = "y ~ i(rel, ref=[-1, -1000], bin=(-3, 2)) | firm + year"
    result = rk.OLS(formula, panel).fit(**CLUSTERED)
    agrees(result.event_study(), EXPECTED["binned"])
    assert result.params.index.tolist() == ["rel[<=-3]", "rel[-2]", "rel[0]", "rel[1]", "rel[>=2]"]
    assert result.pretrend_test().fvalue == result.f_test("rel[<=-3] = 0, rel[-2] = 0").fvalue
    ticks = [label.get_text() for label in result.plot_event_study().get_xticklabels()]
    assert ticks == ["≤-3", "-2", "-1", "0", "1", "≥2"]


def test_dates_as_periods(panel):
    dates = panel.assign(year=pd.to_datetime(panel["year"].astype(str), format="%Y"))
    formulas = (
        "y ~ i(year, treated, ref=2004, bin=(2002, None)) | firm + year",
        "y ~ i(year, treated, ref='2004-01-01', bin=('2002-01-01', None)) | firm + year",
    )
    a, b = (rk.OLS(f, data).fit() for f, data in zip(formulas, (panel, dates)))
    assert_allclose(a.event_study(), b.event_study())
    assert_allclose(a.pretrend_test().fvalue, b.pretrend_test().fvalue)
    assert b.plot_event_study().get_xlabel() == "year"


@pytest.mark.parametrize("never", [10000, 2009, 0, np.nan, np.inf])
def test_sun_and_abraham(panel, never, tmp_path):
    data = panel.assign(cohort=panel["cohort"].where(panel["treated"] == 1, never))
    result = rk.OLS(STAGGERED, data).fit(**CLUSTERED)
    result.save(tmp_path / "m.json")
    for model in (result, rk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(result))):
        for by, expected in EXPECTED["sunab"].items():
            agrees(model.event_study(by), expected)
        assert model.pretrend_test().df_num == 4
        assert_allclose(model.predict(data).dropna(), result.fittedvalues)
    assert result.event_study("cohort").index.tolist() == [2003, 2005, 2006]


def test_weights_and_frequencies(panel):
    result = rk.WLS(STAGGERED, panel, weights="w").fit(**CLUSTERED)
    for by, expected in EXPECTED["weighted"].items():
        agrees(result.event_study(by), expected)
    counted = rk.OLS(STAGGERED, panel, frequencies="w").fit()
    repeated = rk.OLS(STAGGERED, panel.loc[panel.index.repeat(panel["w"])]).fit()
    assert_allclose(counted.event_study("overall"), repeated.event_study("overall"), rtol=1e-6)


def test_on_dask(panel):
    frame = pytest.importorskip("dask.dataframe").from_pandas(panel, 3)
    for term in ("sunab(cohort, year)", "i(year, treated, ref=2004, bin=(2002, 2007))"):
        a, b = (rk.OLS(f"y ~ {term} + C(cohort) + C(year)", d).fit() for d in (panel, frame))
        assert_allclose(a.event_study("overall"), b.event_study("overall"))
        assert a.params.index.equals(b.params.index)


def test_the_coding_ignores_the_rest_of_the_formula(panel):
    for rest in ("0", "1", "treated"):
        result = rk.OLS(f"y ~ {rest} + i(year, treated, ref=2004)", panel).fit()
        assert 2004 not in result.event_study().index and len(result.event_study()) == 7
    assert_allclose(*(rk.OLS(f"y ~ {f}(year)", panel).fit().params for f in "iC"))


def test_several_studies_are_told_apart(panel):
    result = rk.OLS("y ~ i(year, treated, ref=2004) + i(year, x, ref=2004)", panel).fit()
    with pytest.raises(rk.RegkitError, match="term="):
        result.event_study()
    assert_allclose(result.event_study(term="i(year,x,ref=2004)")["estimate"], result.params[8:])
    assert not hasattr(rk.OLS("y ~ x", panel).fit(), "event_study")


@pytest.mark.parametrize(
    ("term", "rows", "message"),
    [
        ("i(year, treated, ref=1999)", "year > 0", "reference 1999 is not among"),
        ("i(year, treated, 2004)", "year > 0", "write i"),
        ("i(year, rf=2004)", "year > 0", "options"),
        ("i(year, bin=(2005, 2003))", "year > 0", "in that order"),
        ("log(i(year))", "year > 0", "outermost"),
        ("x | i(year)", "year > 0", "before the"),
        ("sunab(cohort, year)", "year > 2002", "cohorts 2003 have no row in the reference"),
        ("sunab(cohort, year)", "treated == 1", "periods before 2006"),
        ("sunab(cohort, year)", "treated == 0", "no row is treated"),
        ("sunab(cohort, x)", "year > 0", "whole numbers"),
        ("sunab(cohort, year, ref=0)", "year > 0", "negative"),
    ],
)
def test_refusals(panel, term, rows, message):
    with pytest.raises(rk.RegkitError, match=message):
        rk.OLS(f"y ~ {term}", panel.query(rows)).fit()


def test_poisson(panel):
    result = rk.Poisson(STAGGERED.replace("y", "k", 1), panel).fit(**CLUSTERED)
    for by, expected in EXPECTED["poisson"].items():
        found = result.event_study(by)
        assert_allclose(found["estimate"], expected["estimate"], rtol=1e-6)
        # fixest multiplies by (n - 1) / (n - k), where k counts the years but not the firms.
        factor = (result.nobs - 1) / (result.nobs - len(result.params) - 8)
        assert_allclose(found["std_error"] * factor**0.5, expected["error"], rtol=1e-5)


def test_marginal_effects_point_to_the_event_study(panel):
    result = rk.OLS("y ~ x + sunab(cohort, year)", panel).fit()
    with pytest.warns(rk.RegkitWarning, match="event_study"):
        assert result.marginal_effects().index.tolist() == ["x"]
