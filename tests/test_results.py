"""The members of each kind of result, and what tables and calls make of small differences."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, quietly, refuses, warns

import regkit as rk

KINDS = {
    "ols": lambda d: rk.OLS("y ~ x + g", d).fit(),
    "absorbed": lambda d: rk.WLS("y ~ x | g", d, weights="w").fit(),
    "ar1": lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1()).fit(),
    "ridge": lambda d: rk.Ridge("y ~ x + g", d, lam=1).fit(),
    "lasso": lambda d: rk.Lasso("y ~ x + g + k", d).fit(),
    "logit": lambda d: rk.Logit("I(y > 11) ~ x + g", d).fit(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_listed_member_works(sim, kind):
    with quietly():
        result = KINDS[kind](sim)
        assert isinstance(result, rk.Result)
        assert all(hasattr(result, name) for name in dir(result))


def test_a_member_that_is_not_there_says_why(sim):
    ridge, ols = KINDS["ridge"](sim), KINDS["ols"](sim)
    assert not {"bse", "anova", "t_test", "rho"} & set(dir(ridge))
    assert not {"lam", "rho", "steps", "fixed_effects", "weights"} & set(dir(ols))
    with refuses("penalty biases the coefficients"):
        _ = ridge.bse
    with refuses("absorbed effects"):
        _ = ols.fixed_effects
    with refuses("OLS, WLS, GLS"):
        _ = KINDS["logit"](sim).rsquared
    with pytest.raises(AttributeError, match="Did you mean 'params'"):
        _ = ols.parms


def test_only_public_names_are_listed():
    assert {name for name in dir(rk) if not name.startswith("_")} == set(rk.__all__)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, d: r.anova(typ=2), r"^anova\(\) has no keyword 'typ'. Did you mean 'type'"),
        (lambda r, d: r.conf_int(alfa=0.1), r"^conf_int\(\).*'alpha'"),
        (lambda r, d: r.model.fit(covtype="HC3"), r"^fit\(\).*'cov_type'"),
        (lambda r, d: rk.Lasso("y ~ x", d, weigths="w"), r"^Lasso\(\).*'weights'"),
        (lambda r, d: rk.table([r], star=None), r"^table\(\).*'stars'"),
        (lambda r, d: rk.stepwise("y ~ x", d, criteria="bic"), r"'criterion'"),
        (lambda r, d: r.t_test(), r"^t_test\(\) missing"),
    ],
)
def test_a_wrong_keyword_names_the_call_and_the_nearest(base, call, message):
    with pytest.raises(TypeError, match=message):
        call(rk.OLS("y ~ x", base).fit(), base)


def test_an_interaction_is_one_row_however_it_is_ordered(sim):
    sim = sim.assign(g=sim.g + ":x")
    models = [rk.OLS(f"y ~ x + g + {term}", sim).fit() for term in ("x:g", "g:x")]
    rows = rk.table(models, keep="g:x", rename={"g[T.b:x]:x": "b"}).tables[0].data
    assert [row[0] for row in rows[1:7:2]] == ["b", "x:g[T.c:x]", "x:g[T.d:x]"]
    assert all(row[1] == row[2] != "" for row in rows[1:7])
    assert len(rk.plot_coefficients(models).get_yticks()) == 7


def test_a_table_explains_its_nan(sim):
    data = sim.assign(one=(sim.cl == 1) * sim.z, twin=2 * sim.x)
    with warns("clustered error of one is NaN"):
        result = rk.OLS("y ~ x + twin + one", data).fit(
            cov_type="cluster", cov_kwds={"groups": "cl"}
        )
    notes = " ".join(rk.table([result]).notes)
    assert "collinear" in notes and "too few rows or clusters" in notes


def test_aic_has_one_definition(sim):
    for model, more in (
        (rk.GLS("y ~ x + z", sim, sigma=rk.AR1()), 1),
        (rk.GLS("y ~ x + z", sim, sigma=rk.AR1(0.1)), 0),
        (rk.WLS("y ~ x + z", sim, weights="feasible"), 2),
    ):
        result = model.fit()
        expected = 2 * (3 + more) - 2 * result.llf
        tables = rk.rank([result]), result.drop1(), result.glance()
        close([result.aic, *(table["aic"].iloc[0] for table in tables)], expected)
        assert f"{expected:.2f}" in str(result.summary())


def test_refit_updates_as_r_does(panel):
    result = rk.OLS("lwage ~ union | nr + year", panel).fit()
    expected = rk.OLS("lwage ~ union + hours | nr + year", panel).fit()
    assert result.refit(". ~ . + hours").params.equals(expected.params)


def test_sparse_columns(sim):
    data = sim[["y", "x"]].assign(sparse=sim.z.where(sim.index < 12))
    for call in (lambda: rk.OLS("y ~ .", data).fit(), lambda: rk.stepwise("y ~ .", data)):
        with refuses("takes in 'sparse', which leaves only 12 rows"):
            call()
    for model in (rk.OLS("y ~ .", data, missing="drop"), rk.OLS("y ~ x + sparse", data)):
        with warns("Over half of the rows are incomplete"):
            assert model.fit().nobs == 12
    assert rk.OLS("y ~ .", data, subset=data.index < 15).fit().nobs == 12


def test_dask_folds_do_not_depend_on_the_partitions(sim, tmp_path):
    dd.from_pandas(sim.assign(**{f"pad{j}": 1.0 for j in range(20)}), 8).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    frames = lazy, lazy.persist(), dd.from_pandas(sim, 3)
    scores = [rk.cross_validate(rk.OLS("y ~ x", frame), cv=4, seed=1).folds for frame in frames]
    close(scores[1:], [scores[0]] * 2)
    assert scores[0]["nobs"].tolist() == [50] * 4
    other = rk.cross_validate(rk.OLS("y ~ x", lazy), cv=4, seed=2).folds
    assert not np.allclose(other["rmse"], scores[0]["rmse"])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_dummies_for_every_level_are_tested_against_their_mean(sim, cov_type):
    result = rk.OLS("y ~ 0 + g + x", sim).fit(cov_type=cov_type)
    expected = smf.ols("y ~ g + x", sim).fit(cov_type=cov_type, use_t=True)
    close([result.fvalue, result.f_pvalue], [expected.fvalue, expected.f_pvalue])


def test_a_robust_variance_of_zero_supports_no_joint_test():
    data = pd.DataFrame({"g": np.repeat([*"abc"], 4), "y": [1, 1, 1, 1, 2, 2, 2, 2, 3, 5, 4, 9]})
    data["y"] += np.resize([1e-7, -1e-7], 12)
    with warns("not positive definite"):
        assert np.isnan(rk.OLS("y ~ g", data).fit(cov_type="HC1").fvalue)


def test_as_many_restrictions_as_clusters_are_too_many(sim):
    data = sim.assign(three=sim.index % 3)
    for groups in ("three", ["three", "k"]):
        model = rk.OLS("y ~ x + z + w", data)
        with quietly():  # two-way clusters leave w a negative variance
            result = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        with warns("3 clusters are too few"):
            assert result.glance()["statistic"].isna().all()
        with warns("3 clusters are too few"):
            rk.table([result], statistics=["fvalue"])
        with warns("3 clusters are too few to test 3 restrictions"):
            assert np.isnan(result.fvalue)
    result = rk.OLS("y ~ x + z", data).fit(cov_type="cluster", cov_kwds={"groups": "three"})
    expected = smf.ols("y ~ x + z", data).fit(cov_type="cluster", cov_kwds={"groups": data.three})
    close(result.fvalue, expected.fvalue)
