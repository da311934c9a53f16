"""Ridge, Lasso and the elastic net against glmnet, scikit-learn and the optimality conditions."""

import io
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import R, both_kinds, close, quietly, refuses, warns

import regkit as rk
from regkit import runtime
from regkit.linalg import active_set

FORMULA = "wage ~ educ + exper + tenure + job + region + sex"
pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")
SHAPES = pytest.mark.parametrize(
    "shape", [(300, 8), (90, 70), (40, 160)], ids=["tall", "square", "wide"]
)


@both_kinds
@pytest.mark.parametrize("standardize", [True, False])
def test_lasso_matches_glmnet(wages, kind, standardize):
    expected = R[kind]["glmnet"][str(standardize).lower()]
    options = {
        "alpha": expected["alpha"],
        "cv": "fold",
        "standardize": standardize,
        "weights": "w" if kind == "weighted" else None,
    }
    result = rk.Lasso(FORMULA, wages, **options).fit()
    close(result.path, expected["path"], 1e-7)
    close(result.cv, np.transpose([expected["alpha"], expected["mean"], expected["se"]]), 1e-7)
    assert result.alpha == expected["min"]
    assert rk.Lasso(FORMULA, wages, rule="1se", **options).fit().alpha == expected["one_se"]


@both_kinds
def test_exempt_terms_and_the_grid_match_glmnet(wages, kind):
    weights = "w" if kind == "weighted" else None
    close(
        rk.Lasso(FORMULA, wages, alpha=0.3, unpenalized="exper", weights=weights).fit().params,
        R[kind]["exempt"],
        1e-7,
    )
    path = rk.Lasso(FORMULA, wages, weights=weights).fit().path
    close(path.index[0], R[kind]["largest_alpha"])
    assert not path.iloc[0, 1:].any() and path.iloc[1, 1:].any()


PEERS = {
    "ridge": (rk.Ridge, {}, lambda a: linear_model.Ridge(a, solver="svd")),
    "lasso": (rk.Lasso, {}, lambda a: linear_model.Lasso(a, tol=1e-13, max_iter=10**6)),
    "net": (
        rk.ElasticNet,
        {"l1_ratio": 0.3},
        lambda a: linear_model.ElasticNet(a, l1_ratio=0.3, tol=1e-13, max_iter=10**6),
    ),
}


@SHAPES
@pytest.mark.parametrize("name", PEERS)
def test_paths_and_errors_match_scikit_learn(shape, name):
    ours, options, theirs = PEERS[name]
    data, alphas = datasets.matrix_frame(*shape), [3, 0.4, 0.05]
    x, folds = data.drop(columns="y"), model_selection.KFold(4, shuffle=True, random_state=3)
    result = ours("y ~ .", data, alpha=alphas, cv=4, seed=3, **options).fit()
    for alpha, error in zip(alphas, result.cv["mean_error"]):
        peer = make_pipeline(StandardScaler(), theirs(alpha)).fit(x, data.y)
        close(result.path.loc[alpha].iloc[1:], peer[1].coef_ / peer[0].scale_, 1e-6, 1e-12)
        close(
            error,
            np.mean((model_selection.cross_val_predict(peer, x, data.y, cv=folds) - data.y) ** 2),
            1e-7,
        )


@SHAPES
@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_match_scikit_learn(shape, name, intercept):
    ours, options, theirs = PEERS[name]
    data, weights = datasets.matrix_frame(*shape), np.random.default_rng(0).uniform(1, 5, shape[0])
    result = ours(
        "y ~ ." if intercept else "y ~ 0 + .",
        data,
        alpha=0.3,
        weights=weights,
        standardize=False,
        **options,
    ).fit()
    peer = (
        theirs(0.3).set_params(fit_intercept=intercept).fit(data.drop(columns="y"), data.y, weights)
    )
    close(result.params, np.append([peer.intercept_] * intercept, peer.coef_), 1e-6, 1e-10)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_optimality_on_awkward_designs(seed, l1_ratio):
    rows, columns = [(200, 12), (30, 25), (15, 200), (50, 50)][seed % 4]
    data = datasets.matrix_frame(rows, columns, seed, correlation=[0, 0.9, 0.9999][seed % 3])
    data = data.assign(
        twin=data.x0, mix=data.x1 - data.x2, constant=0.1, g=np.resize(list("abc"), rows)
    )
    alphas = np.append(np.geomspace(3, 1e-6, 25), 0.0)
    model = rk.ElasticNet("y ~ .", data, l1_ratio=l1_ratio, alpha=alphas, cv=3)
    result, x = model.fit(), model.exog
    assert result.converged and not result.path["constant"].any()
    live = np.ptp(x, axis=0) > 0
    for alpha, row in result.path.iterrows():
        slopes = row.to_numpy()[live] * x[:, live].std(axis=0)
        gradient = (data.y.to_numpy() - x @ row) @ StandardScaler().fit_transform(x[:, live]) / rows
        gradient -= alpha * (1 - l1_ratio) * slopes
        close(gradient[slopes != 0], alpha * l1_ratio * np.sign(slopes[slopes != 0]), 0, 1e-8)
        assert (np.abs(gradient) <= alpha * l1_ratio + 1e-8).all()


def test_a_failure_to_converge_is_said(sim, monkeypatch):
    monkeypatch.setattr(active_set, "MOST_ITERATIONS", 1)
    with warns("did not converge"):
        assert not rk.Lasso("y ~ x + z", sim, alpha=0.01).fit().converged


@SHAPES
@pytest.mark.parametrize("exempt", [(), "x1"])
def test_exact_leave_one_out_equals_refitting(shape, exempt):
    data = datasets.matrix_frame(*shape).head(60).assign(w=lambda d: 1 + d.index % 3)
    options = {"alpha": [100, 1], "standardize": False, "weights": "w", "unpenalized": exempt}
    exact = rk.Ridge("y ~ .", data, cv="loo", **options).fit()
    close(exact.cv, rk.Ridge("y ~ .", data, cv=data.index, **options).fit().cv, 1e-7)


def test_effective_df_is_the_trace_of_the_hat_matrix(sim):
    model = rk.Ridge("y ~ x + z + g", sim, lam=40, standardize=False, unpenalized="z")
    x, result = model.exog, model.fit()
    df = np.trace(x @ np.linalg.solve(x.T @ x + np.diag([0, 40, 0, 40, 40, 40]), x.T))
    close([result.df_model + 1, result.aic], [df, -2 * result.llf + 2 * df])
    lasso = rk.Lasso("y ~ x + z + g", sim, lam=80).fit()
    assert lasso.df_model == np.count_nonzero(lasso.params) - 1 and lasso.alpha == 80 / 400


def held_out_errors(model_of, data, splits):
    return np.concatenate(
        [
            data.y.iloc[test] - model_of(data.iloc[train]).fit().predict(data.iloc[test])
            for train, test in splits
        ]
    )


@pytest.mark.parametrize(
    "formula",
    ["y ~ winsorize(x, 0.1) + ns(z, df=3) + scale(k):h", "y ~ x + I(2 * x) + g + I(k + 1e9)"],
)
def test_nothing_from_a_held_out_fold_reaches_its_training_fit(sim, formula):
    def model_of(data, **options):
        return rk.Lasso(formula, data, alpha=0.02, **options)

    errors = held_out_errors(
        model_of, sim, model_selection.KFold(5, shuffle=True, random_state=0).split(sim)
    )
    close(model_of(sim, cv=5).fit().cv["mean_error"], [np.mean(errors**2)], 1e-7)
    validation = rk.cross_validate(model_of(sim), cv=5)
    close([validation.mse, validation.mae], [np.mean(errors**2), np.abs(errors).mean()], 1e-7)
    close(validation.r2, 1 - np.mean((sim.y - validation.predictions) ** 2) / sim.y.var(ddof=0))


def test_folds_in_time_order_and_by_group(sim):
    def model_of(data, **options):
        return rk.Ridge("y ~ x + z", data, lam=5, **options)

    data = sim.assign(t=np.arange(200))
    errors = held_out_errors(model_of, data, model_selection.TimeSeriesSplit(6).split(data))
    shuffled = data.sample(frac=1, random_state=0)
    close(model_of(shuffled, cv=6, time="t").fit().cv["mean_error"], [np.mean(errors**2)])
    close(rk.cross_validate(model_of(shuffled), cv=6, time="t").mse, np.mean(errors**2))
    errors = held_out_errors(
        model_of, sim, model_selection.LeaveOneGroupOut().split(sim, groups=sim.g)
    )
    close(model_of(sim, cv=4, groups="g").fit().cv["mean_error"], [np.mean(errors**2)])
    assert rk.cross_validate(model_of(sim), cv=5, groups="cl").folds["nobs"].sum() == 200


@pytest.mark.parametrize(
    "model_of",
    [
        lambda d: rk.OLS("y ~ x | g + h", d),
        lambda d: rk.WLS("y ~ x + z", d, weights="feasible"),
        lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1(time="t")),
        lambda d: rk.Ridge("y ~ x + z + k", d, cv=3),
    ],
)
def test_cross_validate_takes_any_estimator(sim, model_of):
    data = sim.assign(t=np.arange(200))
    errors = held_out_errors(
        model_of, data, model_selection.KFold(4, shuffle=True, random_state=0).split(data)
    )
    with quietly():
        close(rk.cross_validate(model_of(data), cv=4).mse, np.mean(errors**2), 1e-7)


def test_scoring(sim):
    result, test = rk.OLS("y ~ x + g", sim.iloc[:150]).fit(), sim.iloc[150:]
    errors = test.y - result.predict(test)
    expected = [
        np.mean(errors**2) ** 0.5,
        errors.abs().mean(),
        1 - np.mean(errors**2) / test.y.var(ddof=0),
        50,
    ]
    close(result.score(pd.concat([test, test.assign(y=np.nan)])), expected)
    close(result.score(test, weights="w")["mae"], np.average(errors.abs(), weights=test.w))


def test_the_edge_of_the_grid_is_said(sim):
    with warns("smallest value, at the edge"):
        rk.Ridge("y ~ x", sim, lam=[1000, 100]).fit()


def test_the_summary_is_honest(sim):
    result = rk.Lasso("y ~ x + z + k + h", sim, rule="1se").fit()
    text = str(result.summary())
    for part in (
        "RSS + lam",
        "one-standard-error",
        "Standardised",
        "Exactly zero",
        "Effective df",
        "No standard errors",
        "VIF",
    ):
        assert part in text
    for ask in (
        lambda r: r.bse,
        lambda r: r.pvalues,
        lambda r: r.conf_int(),
        lambda r: r.t_test("x = 0"),
        lambda r: r.anova(),
        lambda r: r.fvalue,
    ):
        with refuses("penalty biases"):
            ask(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "not negative"),
        ({"alpha": "big"}, "not negative"),
        ({"lam": 1, "alpha": 1}, "only one"),
        ({"cv": 201}, "only 200 rows"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 9, "groups": "g"}, "only 4 groups"),
        ({"cv": "g", "groups": "k"}, "one way only"),
        ({"unpenalized": "k"}, "not a term"),
        ({"rule": "best"}, "must be one of"),
    ],
)
def test_bad_settings(sim, options, message):
    with refuses(message):
        rk.Lasso("y ~ x + z", sim, **options).fit()


@pytest.mark.parametrize(
    ("terminal", "delay", "shown"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_progress_shows_only_for_long_runs_in_a_terminal(sim, monkeypatch, terminal, delay, shown):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(runtime, "PROGRESS_DELAY", delay)
    rk.Ridge("y ~ x", sim).fit()
    assert ("Cross-validating" in stream.getvalue()) == shown


@pytest.mark.parametrize("formula", ["y ~ x + z + g + rare", "y ~ 0 + x + z + one"])
@pytest.mark.parametrize("outlier", [100, 1e9])
def test_leave_one_out_standardises_without_the_row(sim, formula, outlier):
    data = sim.head(50).assign(rare=lambda d: d.index == 7, one=1.0)
    data.loc[5, "x"] = outlier
    for options in ({}, {"weights": "w", "unpenalized": "z"}):
        model = rk.Ridge(formula, data, lam=10, **options)
        close(
            rk.Ridge(formula, data, lam=10, cv="loo", **options).fit().cv["mean_error"],
            [rk.cross_validate(model, "loo").mse],
            1e-7,
        )


@pytest.mark.parametrize("columns", [3, 150])
def test_a_huge_held_out_value_does_not_drown_the_training_rows(columns):
    data = datasets.matrix_frame(60, columns, signals=2)
    data.loc[5, "x0"] = 1e15
    model = rk.Lasso("y ~ .", data, alpha=0.1, cv=5)
    close(
        model.fit().cv["mean_error"],
        [rk.cross_validate(rk.Lasso("y ~ .", data, alpha=0.1), 5).mse],
        1e-7,
    )


def test_unstandardised_ridge_with_very_different_units(sim):
    model = rk.Ridge(
        "y ~ z + x + k", sim.assign(x=sim.x * 1e14, z=sim.z / 100), lam=1e-3, standardize=False
    )
    units = np.array([1, 0.01, 1e14, 1])
    x = model.exog / units
    expected = np.linalg.solve(x.T @ x + 1e-3 * np.diag([0, *units[1:] ** -2]), x.T @ sim.y) / units
    close(model.fit().params, expected, 1e-8)


def test_a_scaled_response_is_scored_on_one_scale(sim):
    close(*(rk.cross_validate(rk.OLS(f"{y} ~ x", sim)).r2 for y in ("scale(y)", "y")))


@pytest.mark.parametrize("correlation", [0.3, 0.999])
def test_a_long_elastic_net_path_equals_separate_fits(correlation):
    data = datasets.matrix_frame(400, 150, correlation=correlation)
    result = rk.ElasticNet("y ~ .", data, cv=2).fit()
    assert result.converged
    for alpha in result.path.index[[60, 85, 99]]:
        close(
            result.path.loc[alpha],
            rk.ElasticNet("y ~ .", data, alpha=alpha).fit().params,
            1e-6,
            1e-8,
        )
