"""Absorbed effects against fixest, and against the same model with dummies."""

import numpy as np
import pandas as pd
import pytest
from support import R, close, quietly, refuses, warns

import regkit as rk
from regkit import limits
from regkit.linalg import equations


@pytest.mark.parametrize("effects", R["fixest"])
def test_matches_fixest(panel, effects):
    formula, expected = f"lwage ~ union + married + hours | {effects}", R["fixest"][effects]
    if effects == "weighted":
        result = rk.WLS(formula.replace("weighted", "nr + year"), panel, weights="w").fit()
    else:
        result = rk.OLS(formula, panel).fit()
    close(result.params, expected["params"], 1e-8)
    close(result.bse, expected["iid"], 1e-8)
    close(result.rsquared_within, expected["within"], 1e-8)
    close(result.HC1_se, expected["HC1"], 1e-8)
    for name, groups in (("occ", "occ"), ("both", ["nr", "year"]), ("nr", "nr")):
        clustered = result.get_robustcov_results("cluster", groups=groups)
        close(clustered.bse, expected[name], 1e-8)
    close(clustered.pvalues, expected["p"], 1e-6)


def islands(seed=0):
    """Simulated: two groups of firms that share no worker, and a factor nested in another."""
    random = np.random.default_rng(seed)
    worker = random.integers(0, 60, 240)
    data = pd.DataFrame({"worker": worker, "firm": random.integers(0, 5, 240) + 5 * (worker < 30)})
    data = data.assign(
        sector=data.firm // 3, year=random.integers(0, 4, 240), x=random.normal(size=240)
    )
    noise = random.normal(size=240)
    return data.assign(y=data.x + np.sin(worker) + data.firm + noise, w=random.uniform(1, 3, 240))


@pytest.mark.parametrize(
    "effects",
    [
        "worker",
        "worker + firm",
        "year + firm + worker",
        "worker + firm + sector + year",
        "firm:year + worker",
        "firm + sector",
    ],
)
def test_equals_the_fit_with_dummies(effects):
    data = islands().assign(cell=lambda d: d.firm * 10 + d.year)
    dummies = " + ".join(f"C({name})" for name in effects.replace("firm:year", "cell").split(" + "))
    ours = rk.WLS(f"y ~ x | {effects}", data, weights="w").fit()
    with quietly():
        theirs = rk.WLS(f"y ~ x + {dummies}", data, weights="w").fit()
        close(
            ours.get_influence().summary_frame(),
            theirs.get_influence().summary_frame()[ours.get_influence().summary_frame().columns],
            1e-7,
            1e-9,
        )
        close(ours.HC3_se["x"], theirs.HC3_se["x"], 1e-8)
    assert ours.df_resid == theirs.df_resid
    close([ours.params["x"], ours.bse["x"]], [theirs.params["x"], theirs.bse["x"]])
    for name in ("rsquared", "rsquared_adj", "aic", "resid", "fittedvalues"):
        close(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    close(ours.predict(data), theirs.fittedvalues, atol=1e-8)


def test_the_recovered_effects_rebuild_the_fit():
    data = islands()
    result = rk.OLS("y ~ x | worker + year", data).fit()
    worker, year = result.fixed_effects.values()
    close(
        result.params["x"] * data.x + data.worker.map(worker) + data.year.map(year),
        result.fittedvalues,
        atol=1e-9,
    )
    assert year.iloc[0] == 0


def test_predictions_across_islands_are_not_identified():
    result = rk.OLS("y ~ x | worker + firm", islands()).fit()
    with warns("cannot identify"):
        predicted = result.predict({"x": 0, "worker": [1, 1], "firm": [6, 2]})
    assert predicted.isna().tolist() == [False, True]
    with refuses("level 99"):
        result.predict({"x": 0, "worker": 99, "firm": 2})


def test_a_swallowed_regressor_is_named(panel):
    with warns("educ does not vary within the absorbed effects"):
        result = rk.OLS("lwage ~ union + educ | nr + year", panel).fit()
    assert np.isnan(result.params["educ"])
    close(result.bse["union"], rk.OLS("lwage ~ union | nr + year", panel).fit().bse["union"])
    close(result.predict(panel), result.fittedvalues, atol=1e-8)
    with warns("cannot identify"):
        assert result.predict(panel.head(1).assign(educ=3)).isna().all()


def test_cr2_with_nested_effects_equals_dummies(panel):
    data, options = panel.iloc[:200], {"cov_type": "CR2", "cov_kwds": {"groups": "nr"}}
    with quietly():
        theirs = rk.OLS("lwage ~ hours + C(nr)", data).fit(**options)
    close(
        rk.OLS("lwage ~ hours | nr", data).fit(**options).pvalues["hours"],
        theirs.pvalues["hours"],
        1e-7,
    )


def chain(firms):
    """Simulated: each worker links one firm to the next, the weakest possible connection."""
    random, row = np.random.default_rng(0), np.arange(4 * firms)
    data = pd.DataFrame(
        {"worker": row // 4, "firm": (row + 2) // 4, "x": random.normal(size=len(row))}
    )
    return data.assign(y=data.x + np.sqrt(data.firm) + random.normal(size=len(row)))


def test_a_poorly_connected_panel():
    data = chain(300)
    ours, theirs = (
        rk.OLS(f, data).fit() for f in ("y ~ x | worker + firm", "y ~ x + C(worker) + C(firm)")
    )
    close([ours.params["x"], ours.bse["x"]], [theirs.params["x"], theirs.bse["x"]])
    close(ours.predict(data), theirs.fittedvalues, atol=1e-7)


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(equations, "MOST_ITERATIONS", 1)
    with refuses("did not converge"):
        rk.OLS("y ~ x | worker + firm", chain(300)).fit()


def test_other_estimators_say_they_cannot_absorb(sim):
    for model in (rk.Ridge("y ~ x | g", sim), rk.GLS("y ~ x | g", sim, sigma=rk.AR1())):
        with refuses(r"C\(firm\)"):
            model.fit()


def test_the_rank_of_many_large_factors_is_an_upper_bound(monkeypatch):
    formula = "y ~ x | worker + firm + sector + year"
    exact = rk.OLS(formula, islands()).fit()
    monkeypatch.setattr(limits, "ABSORBED_DENSE", 5)
    bounded = rk.OLS(formula, islands()).fit()
    assert exact.df_resid - 2 <= bounded.df_resid <= exact.df_resid
    assert "upper bound" in str(bounded.summary())
    with refuses("HC1"):
        bounded.get_robustcov_results("HC3")
