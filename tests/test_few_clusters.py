"""CR2's reference distributions against their definitions, and the advice that points to them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close

import regkit as rk


@pytest.fixture
def unequal():
    """Simulated: nine unequal clusters."""
    random, firm = np.random.default_rng(4), np.arange(9).repeat([3, 4, 5, 6, 8, 9, 12, 20, 40])
    x, z, e = random.normal(size=(3, len(firm))) + random.normal(size=(3, 9))[:, firm]
    year, w = np.arange(len(firm)) % 3, random.uniform(0.5, 2, len(firm))
    return pd.DataFrame({"x": x, "z": z, "y": x + e, "firm": firm, "year": year, "w": w})


def hotelling_df(x, firm, contrasts):
    """Pustejovsky and Tipton's (2018) eta, from dense matrices; Satterthwaite's for one row."""
    bread = np.linalg.inv(x.T @ x)
    left, parts = np.eye(len(x)) - x @ bread @ x.T, []
    contrasts = np.linalg.solve(np.linalg.cholesky(contrasts @ bread @ contrasts.T), contrasts)
    for own in (firm == g for g in np.unique(firm)):
        values, vectors = np.linalg.eigh(left[own][:, own])
        parts.append(
            left[:, own] @ (vectors / values**0.5 @ vectors.T) @ x[own] @ bread @ contrasts.T
        )
    p = np.einsum("gna,hnb->ghab", parts, parts)
    variance = np.einsum("ghab,ghba", p, p) + np.einsum("ghaa,ghbb", p, p)
    return len(contrasts) * (len(contrasts) + 1) / variance


def test_each_prediction_has_its_own_df(unequal, tmp_path):
    model = rk.OLS("y ~ x + z", unequal)
    result = model.fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    new = pd.DataFrame({"x": [0, 4, -1, np.nan], "z": [0, 0, 3, 0]})
    rows = np.column_stack([np.ones(3), new[:3]])
    df = [hotelling_df(model.exog, unequal.firm.to_numpy(), row[None]) for row in rows]
    assert np.ptp(df) > 0.5
    result.save(tmp_path / "model.json")
    for fit in (result, rk.load(tmp_path / "model.json")):
        prediction = fit.get_prediction(new)
        frame = prediction.summary_frame(0.1)
        close(
            (frame.mean_ci_upper - frame["mean"]) / frame.mean_se, [*stats.t.ppf(0.95, df), np.nan]
        )
        close(prediction.conf_int(alpha=0.1), frame[["mean_ci_lower", "mean_ci_upper"]])
        wide = ((frame.obs_ci_upper - frame["mean"]) / prediction.se_obs)[:3]
        assert ((stats.norm.ppf(0.95) < wide) & (wide < stats.t.ppf(0.95, df))).all()


def test_every_joint_test_is_hotellings(unequal):
    model, options = (
        rk.OLS("y ~ x + z", unequal),
        {"cov_type": "CR2", "cov_kwds": {"groups": "firm"}},
    )
    result, eta = (
        model.fit(**options),
        hotelling_df(model.exog, unequal.firm.to_numpy(), np.eye(3)[1:]),
    )
    wald = result.params[1:] @ np.linalg.solve(result.cov_params().iloc[1:, 1:], result.params[1:])
    expected = stats.f.sf(wald / 2 * (eta - 1) / eta, 2, eta - 1)
    compared = rk.compare(rk.OLS("y ~ 1", unequal).fit(**options), result)
    close([result.f_pvalue, result.f_test("x = z = 0").pvalue, compared.pvalue], expected)
    factor = rk.OLS("y ~ x + C(year)", unequal).fit(**options)
    close(factor.anova().loc["C(year)", "PR(>F)"], factor.f_test(np.eye(4)[2:]).pvalue)


def test_the_summary_survives_a_joint_test_that_is_refused(unequal, monkeypatch):
    monkeypatch.setattr("regkit.linalg.cluster_df.JOINT_WORK", 0)
    result = rk.OLS("y ~ x + z", unequal).fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    assert "too large" in " ".join(str(result.summary()).split())
    with pytest.warns(rk.RegkitWarning, match="too large"):
        assert np.isnan(result.fvalue)


@pytest.mark.filterwarnings("ignore:The clustered error")
@pytest.mark.parametrize("effects", [["year"], ["firm", "year"]])
def test_any_absorbed_effects_with_weights_equal_dummies(unequal, effects):
    absorbed, dummies = (
        rk.WLS(f"y ~ x + z {rest}", unequal, "w").fit(cov_type="CR2", cov_kwds={"groups": "firm"})
        for rest in ("| " + " + ".join(effects), "".join(f"+ C({e})" for e in effects))
    )
    close(absorbed.pvalues, dummies.pvalues[["x", "z"]], 1e-7)
    close(absorbed.f_pvalue, dummies.f_test("x = z = 0").pvalue, 1e-7)


@pytest.mark.parametrize(
    ("sizes", "treated", "words"),
    [
        ([10] * 12, 6, "only 12 clusters"),
        ([5] * 80, 3, "about 3 of the 80"),
        ([300, 300] + [3] * 58, 30, "of the 60 clusters"),
        ([5] * 80, 40, None),
    ],
)
def test_advice_is_given_when_it_matters_and_runs(sizes, treated, words, tmp_path):
    firm = np.arange(len(sizes)).repeat(sizes)
    data = pd.DataFrame(
        {"on it": firm < treated, "y": np.random.default_rng(0).normal(size=len(firm))}
    )
    result = rk.OLS("y ~ `on it`", data).fit(cov_type="cluster", cov_kwds={"groups": firm})
    found = [f for f in result.diagnose().findings if f.problem == "few_clusters"]
    text = " ".join(str(result.summary()).split())
    assert len(found) == ("wild_test" in text) == bool(words)
    for finding in found:
        assert words in finding.text and words in text
        cr2, wild = (eval(code, {"result": result}) for code in finding.remedies)
        assert cr2.cov_type == "CR2" and 0 < wild.pvalue <= 1
    result.save(tmp_path / "model.json")
    assert str(rk.load(tmp_path / "model.json").summary()) == str(result.summary())
