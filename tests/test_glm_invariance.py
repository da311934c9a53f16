"""A generalised linear model does not depend on how its data is held or written."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import close, quietly, refuses
from test_glm import BY_FIRM, DATA

import regkit as rk
from regkit.estimators.glm import scaling
from regkit.estimators.newton import Newton
from regkit.sample import thinning

ROWS = DATA.assign(said=np.where(DATA["e"], "yes", "no"), f=1 + DATA.index % 3)
MODELS = {
    "text": (rk.Logit, "said ~ x + g", {"event": "no"}),
    "trials": (rk.Probit, "s ~ x + g", {"trials": "n", "weights": "w"}),
    "firth": (rk.Logit, "e ~ x + g", {"firth": True}),
    "exposure": (rk.NegativeBinomial, "k ~ x + g", {"exposure": "t"}),
    "gamma": (rk.GLM, "y ~ x + g", {"family": "gamma", "link": "identity", "weights": "w"}),
    "absorbed": (rk.Poisson, "k ~ x + g | firm + year", {"quasi": True}),
    "separated": (rk.Poisson, "k ~ x + g + I(firm < 3)", {}),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fitted(name, data, **more):
    kind, formula, options = MODELS[name]
    with quietly():
        return kind(formula, data, **options, **more).fit()


def same(a, b, rtol=1e-10):
    close([a.params, a.bse], [b.params, b.bse], rtol)
    close(a.glance(), b.glance(), 100 * rtol)


@each_model
def test_rows_and_frames(name):
    result = fitted(name, ROWS)
    shuffled = ROWS.sample(frac=1, random_state=0).iloc[:, ::-1].set_axis([7] * len(ROWS))
    same(fitted(name, shuffled), result)
    same(fitted(name, pl.DataFrame(ROWS.to_dict("list"))), result)
    same(fitted(name, pd.concat([ROWS[:2].assign(x=np.nan), ROWS]).convert_dtypes()), result)


@pytest.mark.parametrize("name", ["text", "trials", "exposure", "absorbed"])
def test_dask(name):
    frame = dd.from_pandas(ROWS.sort_values("e", ignore_index=True), 2)
    ours, result = fitted(name, frame), fitted(name, ROWS)
    same(ours, result, 1e-9)
    close(ours.get_robustcov_results("cluster", groups="firm").bse, result.model.fit(**BY_FIRM).bse)
    close(ours.score(frame), result.score(ROWS))
    close(ours.resid_deviance.compute().abs().sum(), result.resid_deviance.abs().sum())


@each_model
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units(name, unit, origin):
    rows = ROWS.assign(x=np.round(ROWS["x"] * 64) / 64)
    a, b = fitted(name, rows), fitted(name, rows.assign(x=rows["x"] * unit + origin))
    close(
        [b.params["x"] * unit, b.bse["x"] * unit, b.deviance],
        [a.params["x"], a.bse["x"], a.deviance],
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
@pytest.mark.parametrize("link", [None, "log"])
def test_the_responses_units(family, link):
    a, *others = (
        rk.GLM(f"I({unit} * y) ~ x", ROWS, family=family, link=link).fit()
        for unit in (1, 1e-9, 1e9)
    )
    close([b.tvalues["x"] for b in others], a.tvalues["x"])


@each_model
def test_frequencies_are_repeated_rows(name):
    a, b = fitted(name, ROWS, frequencies="f"), fitted(name, ROWS.loc[ROWS.index.repeat(ROWS["f"])])
    same(a, b, 1e-9)
    with quietly():
        for kind, options in [("HC1", {}), ("HC3", {}), ("cluster", {"groups": "firm"})]:
            close(*(r.get_robustcov_results(kind, **options).bse for r in (a, b)), 1e-8)
        close(a.anova(), b.anova(), 1e-7)
        close(a.marginal_effects("x"), b.marginal_effects("x"), 1e-7)


@each_model
def test_saved_and_pickled(name, tmp_path):
    result = fitted(name, ROWS)
    result.save(tmp_path / "m.json")
    for other in (rk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fitted(name, ROWS)))):
        assert str(other.summary()) == str(result.summary())
        assert str(rk.table([other])) == str(rk.table([result]))
        close(other.score(ROWS[:50]), result.score(ROWS[:50]))
        close(*(r.get_prediction(ROWS[-5:]).summary_frame() for r in (other, result)))


def test_an_edit_after_the_fit_is_noticed():
    values = ROWS[["x", "k"]].to_numpy(float)
    result = rk.Poisson("k ~ x", pd.DataFrame(values, columns=["x", "k"], copy=False)).fit()
    expected = rk.Poisson("k ~ x", ROWS).fit().llf
    values[0] += 1
    try:
        close(result.llf, expected)  # under pandas 2 the columns were copied
    except rk.RegkitError:
        with refuses("have changed"):
            result.anova()


@pytest.mark.parametrize(
    "formula", ["k ~ 1", "k ~ 0 + x", "k ~ 0 + g", "k ~ x + I(2 * x)", "k ~ 1 | year"]
)
@pytest.mark.parametrize("kind", [rk.Poisson, rk.NegativeBinomial])
def test_awkward_formulas(kind, formula):
    with quietly():
        result = kind(formula, ROWS, exposure="t", weights="w").fit()
        for call in ("summary", "tidy", "glance", "augment", "anova", "drop1", "get_margeff"):
            assert str(getattr(result, call)())
    close(np.square(result.resid_deviance).sum(), result.deviance)
    assert result.llf >= result.llnull - 1e-9


@pytest.mark.parametrize(
    ("kind", "formula"), [(rk.Logit, "e ~ x + g"), (rk.Poisson, "k ~ x + z + w + g | firm + year")]
)
def test_a_quick_start_changes_nothing_but_the_passes(kind, formula, monkeypatch):
    random = np.random.default_rng(0)
    data = ROWS.sample(120_000, replace=True, random_state=0, ignore_index=True)
    data = data.assign(x=data["x"] + random.normal(size=len(data)), z=data["year"] ** 2)
    passes, step = [], Newton.step
    monkeypatch.setattr(Newton, "step", lambda n, *a: passes.append(n.sample.count) or step(n, *a))
    with quietly():
        quick = kind(formula, data, weights="t").fit()
        assert sum(count > 100_000 for count in passes) <= 4
        monkeypatch.setattr(thinning, "_FEW_ROWS", 10**9)
        monkeypatch.setattr(scaling, "_FEWEST_ROWS", 10**9)
        slow = kind(formula, data, weights="t").fit()
    same(quick, slow)
    close(quick.mu, slow.mu)
