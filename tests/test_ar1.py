"""AR(1) errors against nlme, and against the dense covariance that they stand for."""

import numpy as np
import pandas as pd
import pytest
from support import R, close, refuses, same_fit

import regkit as rk

TIME = "lchnimp ~ lchempi + lgas + lrtwex"


def matches_nlme(result, name):
    expected = R["ar1"][name]
    close(result.llf, expected["llf"], 1e-9)
    close(result.rho, expected["rho"], 1e-5)  # as far as nlme's optimiser goes
    close(result.params, expected["params"], 1e-4)
    close(result.bse, expected["se"], 1e-5)


def test_matches_nlme(imports, panel):
    matches_nlme(rk.GLS(TIME, imports, sigma=rk.AR1(0.6)).fit(), "given")
    matches_nlme(rk.GLS(TIME, imports, sigma=rk.AR1()).fit(), "estimated")
    shuffled = panel.iloc[:800].sample(frac=1, random_state=0)
    matches_nlme(
        rk.GLS("lwage ~ union + educ", shuffled, sigma=rk.AR1(time="year", group="nr")).fit(),
        "panel",
    )


def test_absent_and_incomplete_rows_are_both_gaps(imports):
    present = imports.t % 9 > 1
    matches_nlme(rk.GLS(TIME, imports[present], sigma=rk.AR1(time="t")).fit(), "gaps")
    matches_nlme(
        rk.GLS(TIME, imports.assign(lgas=imports.lgas.where(present)), sigma=rk.AR1()).fit(), "gaps"
    )


@pytest.mark.parametrize("frequency", ["D", "W", "MS", "ME", "QE", "YS", "BME", "15min"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_dates_count_their_own_periods(imports, frequency, zone):
    data = imports.assign(
        date=pd.date_range("2001-03-01", periods=len(imports), freq=frequency, tz=zone)
    )
    matches_nlme(rk.GLS(TIME, data[data.t % 9 > 1], sigma=rk.AR1(time="date")).fit(), "gaps")


@pytest.mark.parametrize("rho", [-0.7, 0, 0.95])
def test_equals_the_dense_covariance(sim, rho):
    sim.loc[[5, 6, 90], "x"] = np.nan
    time = sim.groupby("h").cumcount().to_numpy()
    sigma = rho ** np.abs(np.subtract.outer(time, time)) * np.equal.outer(
        sim.h.tolist(), sim.h.tolist()
    )
    ours, dense = (rk.GLS("y ~ x + g", sim, sigma=s).fit() for s in (rk.AR1(rho, group="h"), sigma))
    same_fit(ours, dense)
    close(ours.get_influence().summary_frame(), dense.get_influence().summary_frame(), 1e-7, 1e-12)


def test_bad_settings(sim):
    with refuses("between -1 and 1"):
        rk.AR1(1.0)
    for time, message in (("x", "whole periods"), ("k", "same time"), ("g", "numbers or dates")):
        with refuses(message):
            rk.GLS("y ~ z", sim, sigma=rk.AR1(time=time)).fit()
