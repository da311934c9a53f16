"""OLS, WLS and GLS against R, and the identities that any least-squares fit obeys."""

import datasets
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support import R, both_kinds, close, quietly, refuses, same_fit, warns, weighted

import regkit as rk

SOME = [0, 23, 58, 185, 228, 525]
MAIN = "wage ~ educ + exper + C(job)"
seeds = pytest.mark.parametrize("seed", range(4))


def matches_lm(result, expected):
    close(
        np.column_stack([result.params, result.bse, result.tvalues, result.pvalues]),
        expected["table"],
        1e-8,
    )
    close(result.conf_int(0.1), expected["interval"], 1e-8)
    close(result.resid.iloc[SOME], expected["resid"], 1e-8)
    close(
        [result.rsquared, result.rsquared_adj, result.fvalue, result.llf, result.aic],
        [expected[name] for name in ("r2", "adj", "f", "llf", "aic")],
    )


@pytest.mark.parametrize("formula", R["ols"])
def test_ols_and_wls_match_lm(wages, formula):
    matches_lm(rk.OLS(formula, wages).fit(), R["ols"][formula])
    matches_lm(rk.WLS(formula, wages, weights="w").fit(), R["wls"][formula])


def test_feasible_weights_match_the_two_step_fit_in_r(wages):
    result = rk.WLS(MAIN, wages, weights="feasible").fit()
    matches_lm(
        result, R["feasible"] | {"aic": R["feasible"]["aic"] + 2 * 5}
    )  # the variance's slopes
    given = rk.WLS(MAIN, wages, weights=result.weights).fit()
    close(
        result.get_prediction(wages).summary_frame(),
        given.get_prediction(wages, weights=result.weights).summary_frame(),
    )


@both_kinds
def test_intervals_and_vif_match_r(wages, kind):
    result = weighted(kind, MAIN, wages).fit()
    frame = result.get_prediction(wages.iloc[SOME]).summary_frame()
    close(frame[["mean", "mean_ci_lower", "mean_ci_upper"]], R[kind]["confidence"])
    close(frame[["mean", "obs_ci_lower", "obs_ci_upper"]], R[kind]["prediction"])
    close(result.get_prediction().summary_frame().iloc[SOME], frame)
    close(result.vif(), R[kind]["vif"])


def test_natural_spline_extrapolates_as_in_r(wages):
    result = rk.OLS("wage ~ ns(exper, df=4)", wages).fit()
    close(result.predict({"exper": [-5, 20, 70]}), R["ns_outside"])


def test_collinear_columns_are_dropped_as_in_r(wages):
    data = wages[~((wages.job == "service") & (wages.region == "west"))]
    with warns("zero in every row"):
        result = rk.OLS("wage ~ job * region + educ", data).fit()
    close(result.params, R["empty_cell"]["params"])
    with warns("cannot identify"):
        predicted = result.predict({"job": ["service", "prof"], "region": "west", "educ": 12})
    assert predicted.isna().tolist() == [True, False]


def test_gls_matches_statsmodels(sim):
    sigma = 0.6 ** np.abs(np.subtract.outer(range(200), range(200))) * np.outer(sim.w, sim.w)
    model = rk.GLS("y ~ x + g", sim, sigma=sigma)
    ours, theirs = model.fit(), sm.GLS(sim.y, model.exog, sigma=sigma).fit()
    same_fit(ours, theirs)
    for name in ("fvalue", "centered_tss", "ess", "bic", "resid", "fittedvalues", "wresid"):
        close(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    labelled = pd.DataFrame(sigma, sim.index, sim.index)
    same_fit(rk.GLS("y ~ x + g", sim.iloc[::-1], sigma=labelled).fit(), theirs)


@seeds
def test_residuals_are_orthogonal_and_squares_add_up(seed):
    data = datasets.simulated(60 + 3000 * seed, seed)
    model = rk.WLS("y ~ x * g + log(z) + g:h", data, weights="w")
    with quietly():
        result = model.fit()
    close(model.exog.T @ (data.w * result.resid), 0, atol=1e-8)
    explained = data.w @ (result.fittedvalues - np.average(data.y, weights=data.w)) ** 2
    close(explained + data.w @ result.resid**2, result.centered_tss)
    close(explained, result.ess)


@seeds
def test_frisch_waugh_lovell_and_the_variance_of_a_slope(seed):
    data = datasets.simulated(80, seed)
    full, partial = rk.OLS("y ~ x + z + g", data).fit(), rk.OLS("x ~ z + g", data).fit()
    left = {"y": rk.OLS("y ~ z + g", data).fit().resid, "x": partial.resid}
    close(rk.OLS("y ~ 0 + x", left).fit().params["x"], full.params["x"])
    close(full.bse["x"] ** 2, full.scale / (partial.centered_tss * (1 - partial.rsquared)))
    close(full.vif().loc["x", "vif"], 1 / (1 - partial.rsquared))
    close(rk.compare(rk.OLS("y ~ z + g", data).fit(), full).statistic, full.tvalues["x"] ** 2)


@seeds
def test_wls_is_gls_with_a_diagonal(seed):
    data = datasets.simulated(50, seed)
    wls = rk.WLS("y ~ x + g", data, weights="w").fit()
    for sigma in (1 / data.w, np.diag(1 / data.w)):
        same_fit(rk.GLS("y ~ x + g", data, sigma=sigma).fit(), wls)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x * g + C(k) + g:h"])
def test_many_blocks_and_threads_give_the_dense_solution(formula):
    data = datasets.simulated(140_000, 1)
    data.loc[::97, "x"] = np.nan
    model = rk.WLS(formula, data, weights="w")
    used = data.dropna()
    roots = np.sqrt(used.w.to_numpy())
    expected = np.linalg.lstsq(model.exog * roots[:, None], used.y * roots, rcond=None)[0]
    close(model.fit().params, expected, 1e-8, 1e-10)


@pytest.mark.parametrize("columns", [30, 300])
def test_more_columns_than_rows_keeps_the_first(columns):
    data = datasets.matrix_frame(12, columns)
    with warns("no residual degrees of freedom"):
        result = rk.OLS("y ~ .", data).fit()
    first = np.column_stack([np.ones(12), data.iloc[:, :11]])
    close(result.params.iloc[:12], np.linalg.solve(first, data.y), 1e-7)
    assert result.params.iloc[12:].isna().all() and result.bse.isna().all()
    assert "NaN" in str(result.summary())


def test_rsquared_is_centred_just_when_the_columns_span_a_constant(sim):
    data = sim.assign(share=sim.z / 10, rest=1 - sim.z / 10)
    with_constant, spanning = (rk.OLS(f, data).fit() for f in ("y ~ share", "y ~ 0 + share + rest"))
    close([spanning.rsquared, spanning.fvalue], [with_constant.rsquared, with_constant.fvalue])
    through_zero = rk.OLS("y ~ 0 + share", data).fit()
    close(through_zero.rsquared, 1 - through_zero.ssr / (data.y**2).sum())
    assert "uncentred" in str(through_zero.summary())


def test_tidy_glance_and_augment(sim):
    sim.loc[3, "x"] = np.nan
    result = rk.OLS("y ~ x + g", sim).fit()
    close(result.tidy()[["estimate", "p_value"]], np.column_stack([result.params, result.pvalues]))
    close(result.glance()[["nobs", "aic"]], [[199, result.aic]])
    augmented = result.augment()
    assert augmented.index.equals(sim.index.drop(3))
    close(augmented[".fitted"] + augmented[".resid"], augmented["y"])


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (np.eye(5), "12 by 12"),
        (np.ones(5), "5 values"),
        (np.ones((12, 12)), "not positive definite"),
        (np.triu(np.ones((12, 12))), "symmetric"),
        (np.full((12, 12), np.nan), "finite"),
        (np.arange(12), "positive, but row 0"),
        (2.0, "12 by 12"),
    ],
)
def test_bad_sigma(base, sigma, message):
    with refuses(message):
        rk.GLS("y ~ x", base, sigma=sigma).fit()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("nosuch", "no column 'nosuch'"),
        ("g", "must be numbers"),
        ([1, 2], "2 values"),
        (np.ones((12, 2)), "one-dimensional"),
        (np.full(12, np.inf), "finite"),
        (np.zeros(12), "No rows are left"),
        (pd.Series(1.0, range(1, 13)), "no value for the rows labelled 0"),
    ],
)
def test_bad_weights(base, weights, message):
    with refuses(message):
        rk.WLS("y ~ x", base, weights=weights).fit()


def test_models_are_frozen_and_results_hand_out_copies(base):
    model = rk.OLS("y ~ x", base)
    with pytest.raises(AttributeError):
        model.formula = "y ~ z"
    result = model.fit()
    for name in ("params", "bse", "resid", "fittedvalues"):
        before, handed = getattr(result, name).tolist(), getattr(result, name)
        handed.iloc[0] = 99.0
        handed.index.name = "changed"
        assert getattr(result, name).tolist() == before
    assert result.params.index.name is None
