"""Average effects through a link, with absorbed effects and with dummies. The data is simulated."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses, warns

import regkit as rk


@pytest.mark.parametrize(("effects", "dummies"), [("a", "C(a)"), ("a[t] + b", "C(a) * t + C(b)")])
@pytest.mark.parametrize("model", [rk.Poisson, rk.Logit])
def test_errors_count_the_effects_own_variance(model, effects, dummies):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(400, 3)), columns=["x", "z", "t"])
    data[["a", "b", "g"]] = random.integers(0, 4, (400, 3))
    counts = random.poisson(np.exp(data.x / 2))
    data["y"] = counts if model is rk.Poisson else np.minimum(counts, 1)
    ours, theirs = (
        model(f"y ~ x + z + I(z**2) + C(g) {ending}", data).fit().marginal_effects(["x", "z", "g"])
        for ending in (f"| {effects}", f"+ {dummies}")
    )
    close(ours, theirs, 1e-7)


def panel(count=400):
    random = np.random.default_rng(1)
    data = pd.DataFrame(random.normal(size=(count, 4)), columns=["x", "z", "t", "push"])
    data[["a", "b", "g", "n"]] = random.integers(1, 5, (count, 4))
    data[["c", "d"]] = random.integers(0, 40, (count, 2))
    data["y"] = random.poisson(np.exp(data.x / 2 + random.normal(size=count) / 2))
    return data.assign(push=data.push + data.z, event=np.minimum(data.y, 1))


def by(*groups, **others):
    return {"cov_type": "cluster", "cov_kwds": {"groups": list(groups), **others}}


ROBUST = {kind: {"cov_type": kind} for kind in ("HC0", "HC1", "HC2", "HC3")} | {
    "cluster": by("c"),
    "two-way": by("c", "d", use_correction=False),
}
MODELS = {
    "poisson": (rk.Poisson, "y ~ x + z", {}),
    "probit": (rk.Probit, "event ~ x + z", {"frequencies": "n"}),
    "weighted": (rk.WLS, "I(y + 9) ~ x + z", {"weights": "n"}),
    "iv": (rk.IV, "I(y + 9) ~ x + [z ~ push]", {}),
    "liml": (rk.IV, "I(y + 9) ~ x + [z ~ push + d]", {"method": "liml"}),
}


def answers(result, new, method="dydx"):
    with quietly():
        return [
            result.marginal_effects(["x", "z"], method=method).iloc[:, :2],
            result.marginal_effects("x", by="g", test="pairwise", method=method).iloc[:, :2],
            result.marginal_effects("x", by="g", test="joint", method=method),
            result.get_prediction(new).summary_frame().iloc[:, :4],
        ]


@pytest.mark.parametrize(("effects", "dummies"), [("a", "C(a)"), ("a[t] + b", "C(a) * t + C(b)")])
@pytest.mark.parametrize(
    ("name", "kind"),
    [(n, k) for n in MODELS for k in ROBUST if MODELS[n][0] is not rk.IV or k[2] not in "23"],
)
def test_robust_errors_are_those_of_dummies(name, kind, effects, dummies):
    (model, formula, options), data = MODELS[name], panel()
    method = "dydx" if name in ("poisson", "probit") else "eydx"
    with quietly():  # two-way clusters leave the dummies no overall test
        ours, theirs = (
            answers(
                model(f"{formula} {end}", data, **options).fit(**ROBUST[kind]), data[:30], method
            )
            for end in (f"| {effects}", f"+ {dummies}")
        )
    assert np.isfinite(ours[0]).all(axis=None) and np.isfinite(ours[3]).any(axis=0).all()
    for pair in zip(ours, theirs):
        close(*pair, 1e-6)


@pytest.mark.parametrize("kind", ["HC1", "two-way"])
def test_robust_errors_on_dask(kind):
    data = panel()
    lazy, plain = (
        rk.Poisson("y ~ x + z | a + b", each).fit(**ROBUST[kind])
        for each in (dd.from_pandas(data, 3), data)
    )
    close(lazy.marginal_effects(), plain.marginal_effects(), 1e-6)
    close(lazy.get_prediction().se_mean, plain.get_prediction().se_mean, 1e-6)


def test_levels_within_one_cluster_leave_no_error():
    data = panel().eval("y = y + 1")
    result = rk.Poisson("y ~ x + z | c + a", data).fit(**by("c"))
    with warns("standard error of 'x', 'z' is NaN.*absorbed"):
        assert result.marginal_effects()["std_error"].isna().all()
    with quietly():
        dummies = rk.Poisson("y ~ x + z + C(c) + C(a)", data).fit(**by("c"))
        assert dummies.marginal_effects("x")["std_error"].isna().all()
        assert result.marginal_effects("x", by="g", test="joint")["F"].isna().all()
    close(result.marginal_effects(method="eydx")["std_error"], result.bse)


def test_rows_with_leverage_1_spoil_only_what_rests_on_them():
    data = panel()
    data.loc[0, "a"] = 9  # a singleton
    data.loc[1:40, ["a", "b"]] += 10
    data.loc[1, "b"] = 1  # the only link between two sets of levels
    new = pd.DataFrame({"x": 0, "a": [9, 1, 11, 11], "b": [1, 1, 11, 1]})
    with quietly():
        ours, theirs = (
            rk.OLS(formula, data).fit(cov_type="HC1").get_prediction(new).se_mean
            for formula in ("y ~ x | a + b", "y ~ x + C(a) + C(b)")
        )
    assert np.isnan(ours).tolist() == [True, False, False, True]
    close(ours, theirs, 1e-7)


def test_other_covariances_give_nan_and_not_too_little():
    result = rk.Poisson("y ~ x | a", panel()).fit(cov_type="CR2", cov_kwds={"groups": "c"})
    with warns("standard error of 'x' is NaN"):
        assert result.marginal_effects()["std_error"].isna().all()
    with warns("intervals are NaN"):
        assert np.isnan(result.get_prediction().se_mean).all()


def test_too_many_solves_are_refused(monkeypatch):
    monkeypatch.setattr("regkit.inference.effect_scores._MOST_WORK", 100)
    with refuses("Ask for fewer rows"):
        rk.OLS("y ~ x | a + b", panel()).fit(cov_type="HC1").get_prediction()
