"""Absorbed slopes, and intervals for predictions, against fixest and the fit with dummies."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses, warns

import regkit as rk
from regkit import limits
from regkit.linalg import equations

FIXEST = json.loads((Path(__file__).parent / "reference" / "absorbed_slopes.json").read_text())
DUMMIES = {
    "firm": "C(firm)",
    "firm + site": "C(firm) + C(site)",
    "firm + site + year": "C(firm) + C(site) + C(year)",
    "firm[year]": "C(firm) * t",
    "firm[year] + year": "C(firm) * t + C(year)",
    "firm[year, z] + site": "C(firm) * (t + z) + C(site)",
    "firm + site[z]": "C(firm) + C(site) * z",
    "firm[year] + site[year]": "C(firm) * t + C(site) * t",
    "sector:site[z] + firm": "C(cell) * z + C(firm)",
}
every_kind = pytest.mark.parametrize("effects", DUMMIES)


@pytest.fixture(scope="module")
def firms():
    data = pd.DataFrame(FIXEST["data"])
    return data.assign(t=data.year - 2004, cell=data.sector * 10 + data.site)


def both(effects, data, model=rk.WLS, **options):
    with quietly():
        formulas = f"y ~ x | {effects}", f"y ~ {DUMMIES[effects]} + x"
        return [model(formula, data, weights="w").fit(**options) for formula in formulas]


@pytest.mark.parametrize("effects", FIXEST["fits"])
def test_matches_fixest(firms, effects):
    result, expected = (
        rk.WLS(f"y ~ x | {effects}", firms, weights="w").fit(),
        FIXEST["fits"][effects],
    )
    close(
        [*result.params, *result.bse, *result.HC1_se],
        [expected[k] for k in ("x", "iid", "HC1")],
        1e-7,
    )
    for groups in ("firm", "sector", "site"):
        close(result.get_robustcov_results("cluster", groups=groups).bse, expected[groups], 1e-7)


@every_kind
def test_equals_the_fit_with_dummies(firms, effects):
    ours, theirs = both(effects, firms)
    assert ours.df_resid == theirs.df_resid
    close([ours.rsquared, ours.aic], [theirs.rsquared, theirs.aic])
    close(ours.resid, theirs.resid, atol=1e-8)
    with quietly():
        close(ours.get_influence().hat_matrix_diag, theirs.get_influence().hat_matrix_diag, 1e-8)
        for kind, options in [("nonrobust", {}), ("HC0", {}), ("HC3", {})] + [
            ("CR2", {"groups": groups}) for groups in ("sector", "site")
        ]:
            a, b = (r.get_robustcov_results(kind, **options) for r in (ours, theirs))
            close(a.conf_int().loc["x"], b.conf_int().loc["x"], 1e-7)


@every_kind
def test_intervals_equal_those_with_dummies(firms, effects, tmp_path):
    ours, theirs = both(effects, firms)
    ours.save(tmp_path / "model.json")
    new = firms.assign(
        x=firms.x + 1, z=firms.z[::-1].to_numpy(), year=firms.year + 1, t=firms.t + 1
    )
    new = new[new.year < 2008]
    with quietly():
        close(ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame(), 1e-7)
        for result in (ours, rk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(ours))):
            for rows in (new, new.iloc[::20]):  # by the inverse, and by a solve for each
                expected = theirs.get_prediction(rows).summary_frame()
                assert expected["mean"].notna().any()
                close(result.get_prediction(rows).summary_frame(), expected, 1e-7)


@pytest.mark.parametrize("effects", ["firm + site", "firm[year] + site"])
def test_under_another_loss(firms, effects):
    def poisson(response, index):
        return np.exp(index) - response * index, response - np.exp(index), np.exp(index)

    class Poisson(rk.Estimator):
        def estimate(self, sample):
            return rk.minimise(sample, poisson, start=np.log, dispersion=1.0)

    data = firms.assign(y=np.exp(firms.y / 3))
    terms = "C(firm) * t + C(site)" if "[" in effects else DUMMIES[effects]
    with quietly():
        ours, theirs = (Poisson(f, data).fit() for f in (f"y ~ x | {effects}", f"y ~ x + {terms}"))
    close(ours.conf_int().loc["x"], theirs.conf_int().loc["x"], 1e-8)
    close(
        ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame(), 1e-7, 1e-9
    )


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (1e9, 1), (1.7e18, 2.0**46), (0, -1e9)])
def test_origin_and_units_cost_no_digits(firms, origin, unit):
    moved = firms.assign(u=origin + unit * firms.t).sample(frac=1, random_state=0)
    ours, expected = (
        rk.OLS("y ~ x | firm[u] + year", moved).fit(),
        rk.OLS("y ~ x | firm[t] + year", firms).fit(),
    )
    assert ours.df_resid == expected.df_resid
    close(ours.conf_int(), expected.conf_int(), 1e-11)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_whose_squares_cannot_be_held_are_refused(firms, unit):
    with refuses("u is too large or too small"):
        rk.OLS("y ~ x | firm[u]", firms.assign(u=firms.t * unit)).fit()


def test_powers_of_the_year(firms):
    ours = rk.OLS("y ~ x | firm[year, I(year**2), I(year**3)]", firms).fit()
    with quietly():
        theirs = rk.OLS("y ~ C(firm) * (t + I(t**2) + I(t**3)) + x", firms).fit()
    assert ours.df_resid == theirs.df_resid
    close(ours.conf_int().loc["x"], theirs.conf_int().loc["x"], 1e-7)


def test_effects_by_level(firms):
    result = rk.OLS("y ~ x | firm[year, z] + site", firms).fit()
    found = result.fixed_effects
    assert list(found) == ["firm", "firm[year]", "firm[z]", "site"]
    assert np.isnan(found["firm[year]"][1]) and found["firm[year]"][2:].notna().all()
    slopes = sum(firms.firm.map(found[f"firm[{n}]"].fillna(0)) * firms[n] for n in ("year", "z"))
    levels = firms.firm.map(found["firm"]) + firms.site.map(found["site"])
    close(result.params["x"] * firms.x + levels + slopes, result.fittedvalues, atol=1e-9)
    assert "firm[year] (24)" in str(result.summary())
    table = str(rk.table([rk.OLS("y ~ x | firm", firms).fit(), result]))
    assert re.search(r"firm\[year\][^\n]*[Nn]o[^\n]*[Yy]es", table), table


def test_a_slope_that_a_level_lacks_predicts_nothing(firms):
    result = rk.OLS("y ~ x | firm[year]", firms).fit()
    with warns("cannot identify"):
        found = result.predict({"x": 0, "firm": [1, 1, 2], "year": [2007, 2008, 2008]})
    assert found.isna().tolist() == [False, True, False]


def test_a_regressor_that_the_slopes_absorb(firms):
    with warns("t does not vary within"):
        result = rk.OLS("y ~ x + t | firm[year]", firms).fit()
    close(result.params, [rk.OLS("y ~ x | firm[year]", firms).fit().params["x"], np.nan])


def test_slopes_are_tested_as_dummies_are(firms):
    small, large = both("firm", firms), both("firm[year]", firms)
    close(*(rk.compare(a, b).pvalue for a, b in zip(small, large)))
    with refuses("not nested"):
        rk.compare(large[0], both("firm + site[z]", firms)[0])


def test_frequencies_equal_repeated_rows(firms):
    data = firms.assign(n=1 + (np.arange(len(firms)) % 3 == 0))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "sector"}}
    ours = rk.OLS("y ~ x | firm[year] + site", data, frequencies="n").fit(**options)
    theirs = rk.OLS("y ~ x | firm[year] + site", data.loc[data.index.repeat(data.n)]).fit(**options)
    close(ours.conf_int(), theirs.conf_int())
    close(ours.HC1_se, theirs.HC1_se)


def test_robust_intervals_are_nan_with_the_reason(firms):
    result = rk.OLS("y ~ x | firm", firms).fit(cov_type="cluster", cov_kwds={"groups": "firm"})
    with warns("intervals are NaN.*absorbed"):
        frame = result.get_prediction(firms).summary_frame()
    close(frame["mean"], result.fittedvalues)
    assert frame.drop(columns="mean").isna().all(axis=None)


def test_limits_of_intervals(firms, monkeypatch, tmp_path):
    ours, theirs = both("firm + site", firms)
    monkeypatch.setattr(limits, "ABSORBED_DENSE", 5)
    close(ours.get_prediction().se_mean, theirs.get_prediction().se_mean, 1e-8)
    monkeypatch.setattr(equations, "_SOLVED_ENTRIES", 10)
    with refuses("limit here is 30 rows"):
        ours.get_prediction()
    monkeypatch.setattr(limits, "SAVED_EFFECT_SUMS", 10)
    ours.save(tmp_path / "model.json")
    with refuses("saved model does not hold"):
        rk.load(tmp_path / "model.json").get_prediction(firms)
