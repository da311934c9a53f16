"""The properties of test_properties.py for the models and settings that it does not list."""

import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pytest
from support import quietly
from test_properties import MODELS, QUESTIONS, TELLINGS, clustered, same_answers, told

import regkit as rk


def family(name, response="y", **options):
    return lambda s: rk.GLM(s.formula(response), s.data, family=name, **options).fit()


def dense(s):
    """Neighbours in time are correlated, wherever their rows are."""
    times = np.asarray(s.data[s["t"]], dtype=float)
    sigma = 1 / (1 + np.abs(times[:, None] - times))
    return rk.GLS(s.formula(), s.data, sigma=sigma).fit()


VARIANTS = {
    "ordered probit": lambda s: rk.OrderedProbit(s.formula("grade"), s.data, weights=s["w"]).fit(),
    "elastic net": lambda s: rk.ElasticNet(s.formula(), s.data, l1_ratio=0.4, cv=s["fold"]).fit(),
    "poisson ridge": lambda s: rk.Ridge(
        s.formula("count"), s.data, family="poisson", exposure=s["w"], alpha=0.1
    ).fit(),
    "best subset": lambda s: rk.best_subset(s.formula(), s.data),
    "dense": dense,
    "two-way": lambda s: rk.OLS(s.formula(), s.data).fit(
        cov_type="cluster", cov_kwds={"groups": [s["unit"], s["count"]]}
    ),
    "driscoll-kraay": lambda s: rk.OLS(s.formula(), s.data).fit(
        cov_type="DK", cov_kwds={"time": s["unit"]}
    ),
    "cloglog": family("binomial", "event", link="cloglog"),
    "quasi-poisson": family("poisson", "count", quasi=True),
    "inverse gaussian": family("inverse_gaussian"),
    "tweedie": family("tweedie", "count", power=1.3),
    "absorbed logit": lambda s: rk.Logit(s.formula("event", " | {fold}"), s.data).fit(),
    "liml": lambda s: rk.IV(
        s.formula(extra=" + [{w} ~ {push} + {count}] | {unit}"), s.data, method="liml"
    ).fit(**clustered(s)),
    "crossed": lambda s: rk.MixedLM(
        s.formula(extra=" + (1 | {unit}) + (1 | {grade})"), s.data, weights=s["w"]
    ).fit(reml=False),
}
PENALISED = {"elastic net", "poisson ridge"}
IN_MEMORY = {"dense", "driscoll-kraay", "crossed"}


@pytest.fixture(params=VARIANTS)
def model(request, monkeypatch):
    monkeypatch.setitem(MODELS, request.param, VARIANTS[request.param])
    return request.param


@pytest.mark.parametrize("telling", ["row order", "spelling", "huge units", "contrasts"])
def test_the_telling_does_not_matter(model, telling, monkeypatch):
    if (model, telling) == ("dense", "row order"):  # each row is whitened by those before it
        monkeypatch.setitem(MODELS, model := "dense, without diagnose", dense)
        monkeypatch.delitem(QUESTIONS, "diagnose")
    if model in PENALISED and telling == "contrasts":
        telling = "term order"  # a penalty depends on the coding
    same_answers(model, TELLINGS[telling](told(0)), 0)


def test_saving_and_pickling(model, tmp_path):
    def reloaded(result):
        pickle.loads(pickle.dumps(result)).save(tmp_path / "model.json")
        return rk.load(tmp_path / "model.json")

    same_answers(model, told(0), 0, reloaded, may_refuse="needs the rows")


@pytest.mark.parametrize(
    "model", [name for name in VARIANTS if name not in IN_MEMORY], indirect=True
)
def test_dask_partitions(model):
    study = told(0)
    frame = dd.from_pandas(study.data.sort_values("g").reset_index(drop=True), 2)
    with quietly():
        result = MODELS[model](replace(study, data=frame))  # which must not be refused
    same_answers(model, replace(study, data=frame), 0, lambda _: result, may_refuse="Dask")


def test_every_public_model_is_listed():
    """The lower-case names are the same estimators behind statsmodels' signatures."""
    classes = {name for name in rk.__all__ if name[0].isupper()}
    models = {name for name in classes if issubclass(getattr(rk, name), rk.Estimator)}
    fits = *MODELS.values(), *VARIANTS.values()
    assert models - {name for fit in fits for name in fit.__code__.co_names} == {"Estimator"}
