"""HAC and Driscoll-Kraay errors: against fixest and sandwich with lags, and the defaults' level."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from support import close, refuses, warns

import regkit as rk

R = json.loads((Path(__file__).parent / "reference" / "panel_errors.json").read_text())
ORDER = {"time": "year", "panel": "firm"}


@pytest.fixture
def gappy():
    return pd.DataFrame(R["data"])


@pytest.mark.parametrize(("kind", "name"), [("HAC", "NW"), ("DK", "DK")])
def test_given_lags_match_fixest_on_shuffled_rows_with_gaps(gappy, kind, name):
    options = {"cov_type": kind, "cov_kwds": {"maxlags": 3}}
    close(rk.OLS("y ~ x + z", gappy, **ORDER).fit(**options).bse, R["plain"][name])
    absorbed = rk.WLS("y ~ x + z | firm", gappy, weights="w", **ORDER).fit(**options)
    close(absorbed.bse, R["absorbed"][name])


def test_given_lags_match_sandwich(gappy):
    result, options = rk.OLS("y ~ x + z", gappy).fit(), {"time": "year", "maxlags": 3}
    pooled = result.get_robustcov_results("DK", **options)
    close(pooled.bse, R["DK"])
    close(pooled.pvalues, 2 * stats.t.sf(abs(pooled.tvalues), 13))
    close(result.get_robustcov_results("DK", use_correction=True, **options).bse, R["DK_corrected"])
    close(result.get_robustcov_results("HAC", group="firm", **options).bse, R["NW"])
    logit = rk.Logit("up ~ x + z", gappy.assign(up=gappy.y > 0))
    close(logit.fit(cov_type="DK", cov_kwds=options).bse, R["DK_logit"], 1e-6)


@pytest.mark.parametrize(("kind", "firms"), [("HAC", 1), ("HAC", 2), ("HAC", 9), ("DK", 9)])
def test_defaults_ignore_order_labels_and_coding_and_are_saved(gappy, kind, firms, tmp_path):
    data = gappy[gappy.firm <= firms]
    result = rk.OLS("y ~ x + z", data, **ORDER).fit(cov_type=kind)
    other = data.iloc[::-1].assign(firm=-data.firm, x=1e6 * data.x + 1e7, z=data.z + data.x)
    recoded = rk.OLS("y ~ x + z", other, **ORDER).fit(cov_type=kind)
    close([recoded.pvalues["z"], recoded.f_pvalue], [result.pvalues["z"], result.f_pvalue], 1e-7)
    close(result.f_test("z = 0").pvalue, result.pvalues["z"])
    result.save(tmp_path / "model.json")
    assert str(rk.load(tmp_path / "model.json").summary()) == str(result.summary())


def test_the_default_for_many_series_is_cr2(gappy):
    result = rk.OLS("y ~ x + z | firm", gappy, **ORDER).fit(cov_type="HAC")
    close(result.pvalues, result.get_robustcov_results("CR2", groups="firm").pvalues)


def test_a_likelihood_model_takes_the_reference_distribution(gappy):
    model = rk.Logit("up ~ x", gappy.assign(up=gappy.y > 0))
    result = model.fit(cov_type="HAC")
    assert result.use_t and not model.fit(cov_type="HAC", cov_kwds={"maxlags": 2}).use_t
    assert result.t_test("x = 0").df_denom < 20


@pytest.mark.parametrize(
    ("kind", "options"),
    [("HAC", {}), ("HAC", {"maxlags": 2}), ("DK", {"time": "year"}), ("CR2", {"groups": "firm"})],
)
def test_frequencies_equal_the_repeated_rows(gappy, kind, options):
    data = gappy.assign(n=1 + gappy.index % 3)
    repeated, formula = (
        data.loc[data.index.repeat(data.n)],
        "y ~ x + z" + " | firm" * (kind == "CR2"),
    )
    counted = rk.WLS(formula, data, "w", frequencies="n").fit(cov_type=kind, cov_kwds=options)
    expected = rk.WLS(formula, repeated, "w").fit(cov_type=kind, cov_kwds=options)
    close(counted.bse, expected.bse, 1e-8)
    close(counted.pvalues, expected.pvalues, 1e-7)


def test_what_driscoll_kraay_cannot_do(gappy):
    model = rk.OLS("y ~ x", gappy.assign(one=1))
    for options, message in [
        ({}, "each row's period"),
        ({"time": "one"}, "one period"),
        ({"time": "year", "maxlags": 14}, "spans 14"),
    ]:
        with refuses(message):
            model.fit(cov_type="DK", cov_kwds=options)
    with warns("one cluster only"):
        result = rk.OLS("y ~ x + I(year == 3)", gappy, **ORDER).fit(cov_type="DK")
    assert result.bse.isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("kind", "series", "periods", "rho", "most"),
    [("HAC", 1, 250, 0.85, 0.1), ("HAC", 4, 150, 0.7, 0.1), ("DK", 8, 40, 0.6, 0.1)],
)
def test_the_default_holds_its_level_with_gaps(kind, series, periods, rho, most):
    random, rejected = np.random.default_rng(5), []
    firm, year = np.divmod(np.arange(series * periods), periods)
    for _ in range(250):
        shocks = random.normal(size=(2, series, periods + 40))
        shocks += (kind == "DK") * random.normal(size=(2, 1, periods + 40))
        x, y = signal.lfilter([1], [1, -rho], shocks)[..., 40:].reshape(2, -1)
        kept = random.random(len(x)) > 0.1
        data = {"x": x[kept], "y": y[kept], "firm": firm[kept], "year": year[kept]}
        rejected.append(rk.OLS("y ~ x", data, **ORDER).fit(cov_type=kind).pvalues["x"] < 0.05)
    assert 0.02 < np.mean(rejected) <= most
