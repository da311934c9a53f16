"""Ridge, Lasso and ElasticNet with a family. The values are from reference/penalised_families.R."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from support import close, quietly, refuses

import regkit as rk
from regkit.estimators.likelihood_path import passes
from regkit.linalg import active_set

R = json.loads((Path(__file__).parent / "reference" / "penalised_families.json").read_text())
DATA, ALPHAS = pd.DataFrame(R["data"]), R["alphas"]
TERMS = "X1 + X2 + X3 + X4 + X5 + g"
pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose:regkit.RegkitWarning")


def net(ratio, formula, data=DATA, family="binomial", **options):
    if ratio == 0.5:
        return rk.ElasticNet(formula, data, family=family, **options)
    return (rk.Lasso if ratio else rk.Ridge)(formula, data, family=family, **options)


def assert_optimal(result, x, score_at, ratio, exempt=(0,), standardize=True):
    """At every penalty, in standard deviations of each column."""
    spreads = np.where(x.std(axis=0) > 0, x.std(axis=0), 1.0)
    scales = spreads.copy() if standardize else np.ones(len(spreads))
    scales[list(exempt)] = 0.0
    for alpha, b in zip(result.path.index, result.path.to_numpy()):
        left = x.T @ score_at(x @ b) / len(x) - alpha * (1 - ratio) * scales**2 * b
        bound = alpha * ratio * scales
        excess = np.where(b != 0, np.abs(left - bound * np.sign(b)), np.abs(left) - bound)
        assert (excess / spreads).max() < 1e-9


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_against_glmnet(family, ratio):
    options = {"weights": "w", "cv": "fold"} | ({"exposure": "t"} if family == "poisson" else {})
    result = net(ratio, f"{family} ~ {TERMS}", family=family, alpha=ALPHAS, **options).fit()
    r = R[f"{family} {ratio}"]
    close(result.path, r["path"], 1e-8, 1e-9)
    assert np.array_equal(result.path == 0, np.array(r["path"]) == 0)
    close(result.cv["mean_error"], r["mean"], 1e-8)
    close(result.cv["std_error"], r["error"], 1e-6)
    close(
        [result.alpha, result.deviance, result.null_deviance],
        [r["best"], r["deviance"], r["null"]],
        1e-8,
    )
    other = net(ratio, result.formula, family=family, alpha=ALPHAS, rule="1se", **options).fit()
    close(other.alpha, r["sparing"])
    options.pop("cv")
    close(
        net(ratio, result.formula, family=family, lam=result.lam, **options).fit().params,
        result.params,
        1e-8,
    )
    if ratio:
        path = net(ratio, result.formula, family=family, cv=2, **options).fit().path
        close(path.index[0], r["top"], 1e-6)
        assert not path.iloc[0, 1:].any() and path.iloc[1, 1:].any()


@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "probit"), ("gamma", "log"), ("gamma", "inverse")]
)
def test_other_families_and_links(family, link):
    data = DATA.assign(gamma=DATA["poisson"] + 0.5)
    model = net(0.5, f"{family} ~ {TERMS}", data, family, link=link, alpha=ALPHAS, cv=3)
    y = model.endog
    score_at = {
        "probit": lambda e: np.exp(-(e**2) / 2) * (y - special.ndtr(e))
        / (special.ndtr(e) * special.ndtr(-e) * (2 * np.pi) ** 0.5),
        "log": lambda e: y * np.exp(-e) - 1,
        "inverse": lambda e: 1 / e - y,
    }[link]  # fmt: skip
    assert_optimal(model.fit(), model.exog, score_at, 0.5)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("terms", "options", "exempt"),
    [
        (TERMS, {"unpenalized": ["X3", "g"]}, (0, 3, 6, 7)),
        (TERMS, {"standardize": False}, (0,)),
        ("0 + X1 + X2 + g", {}, ()),
        ("X1 + X2 + I(X1 + X2) + I(2 * X1) + I(0 * X3 + 1)", {}, (0,)),
    ],
)
def test_optimality(ratio, terms, options, exempt):
    model = net(ratio, f"binomial ~ {terms}", alpha=ALPHAS, cv=3, **options)
    x, y, standardize = model.exog, model.endog, options.get("standardize", True)
    assert_optimal(model.fit(), x, lambda e: y - special.expit(e), ratio, exempt, standardize)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_more_columns_than_rows(ratio):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(40, 260))).add_prefix("x")
    y = data["x0"] - data["x1"] + random.normal(size=40) > 0
    model = net(ratio, "y ~ .", data.assign(y=y), alpha=np.geomspace(0.3, 0.003, 12), cv=2)
    assert_optimal(model.fit(), model.exog, lambda e: model.endog - special.expit(e), ratio)


@pytest.mark.parametrize(
    ("terms", "folds"),
    [
        (TERMS, {"cv": 4, "seed": 3}),
        (TERMS, {"cv": 3, "groups": "fold"}),
        (TERMS, {"cv": 3, "time": "day"}),
        ("winsorize(X1) + X2", {"cv": 3}),
        ("X1 + extreme", {"cv": 3}),
        ("X1 + X2", {"cv": "loo"}),
    ],
)
def test_every_fold_rule_equals_refitting(terms, folds):
    data = DATA.assign(day=range(200), extreme=np.r_[1e12, DATA["X2"][1:]])
    data, formula = data[:35] if folds["cv"] == "loo" else data, f"binomial ~ {terms}"
    errors = net(1, formula, data, alpha=[0.03, 0.01], **folds).fit().cv["mean_error"]
    held_out = rk.cross_validate(net(1, formula, data, alpha=0.01), **folds)
    close(errors[1], held_out.deviance, 1e-7)


def test_the_same_study_told_otherwise(monkeypatch):
    def fit(data, formula=f"binomial ~ {TERMS}", **options):
        return net(1, formula, data, alpha=ALPHAS[::3], cv="fold", **options).fit()

    base, repeated = fit(DATA, frequencies="w"), DATA.loc[DATA.index.repeat(DATA["w"])]
    words = repeated.assign(binomial=np.where(repeated["binomial"], "died", "lived"))
    others = [
        fit(repeated[::-1]),
        fit(words, event="died"),
        fit(pl.DataFrame(repeated.to_dict("list"))),
        fit(repeated.assign(X1=repeated["X1"] * 1e-9, X2=repeated["X2"] * 1e9)),
        fit(DATA.assign(binomial=DATA["binomial"] * DATA["w"]), trials="w"),
    ]
    monkeypatch.setattr(active_set, "_GUESSES", 0)
    others.append(fit(repeated))
    monkeypatch.setattr(passes, "_KEPT", 0)
    others.append(fit(repeated))
    for other in others:
        close(other.cv, base.cv, 1e-6)
        close([other.deviance, other.llf], [base.deviance, base.llf], 1e-8)
        close(other.params["g[T.b]"], base.params["g[T.b]"], 1e-8)


@pytest.mark.parametrize("kept", [0, passes._KEPT])
def test_dask(monkeypatch, kept):
    monkeypatch.setattr(passes, "_KEPT", kept)
    a, b = (
        net(1, "poisson ~ X1 + g", data, "poisson", exposure="t", alpha=0.02, cv="fold").fit()
        for data in (DATA, dd.from_pandas(DATA.sort_values("fold"), 2))
    )
    close(b.params, a.params, 1e-8)
    close(b.cv, a.cv, 1e-7)


def test_the_result(tmp_path):
    result = net(1, f"poisson ~ {TERMS}", family="poisson", exposure="t", alpha=ALPHAS).fit()
    close(result.predict(DATA), DATA["t"] * np.exp(result.model.exog @ result.params))
    close(result.score(DATA)["deviance"], result.deviance / 200)
    close(result.df_model, np.count_nonzero(result.params) - 1)
    close(result.marginal_effects("X1")["estimate"], result.params["X1"] * result.mu.mean())
    assert "CV mean deviance" in str(result.summary())
    assert result.plot_cv().get_ylabel() == "Mean deviance" and result.plot_path().lines
    result.save(tmp_path / "model.json")
    for other in (rk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(result))):
        assert str(other.summary()) == str(result.summary())
        close(other.predict(DATA), result.predict())
    with refuses("penalty biases"):
        _ = result.bse


def test_separated_data_has_a_penalised_fit():
    model = net(1, "y ~ X1 + X2", DATA.assign(y=DATA["X1"] > 0), cv=3)
    assert_optimal(model.fit(), model.exog, lambda e: model.endog - special.expit(e), 1)


@pytest.mark.parametrize(
    ("formula", "options", "pattern"),
    [
        ("poisson ~ X1", {}, "must be 0 or 1"),
        ("binomial ~ X1", {"alpha": 0}, "must be positive"),
        ("binomial ~ X1 | g", {}, "absorbed"),
        ("poisson ~ X1", {"family": "negative_binomial"}, "needs its dispersion"),
        ("sparse ~ X1 + g", {"unpenalized": "g"}, "unpenalized terms"),
        ("I(X1 > 0 and fold == 1) ~ X2", {"cv": "fold"}, "constant in the training rows"),
    ],
)
def test_refusals(formula, options, pattern):
    with refuses(pattern), quietly():
        net(1, formula, DATA.assign(sparse=DATA["binomial"] * (DATA["g"] != "c")), **options).fit()
