"""Ordinary inputs that other libraries get wrong. The numbers come from R 4.5, on base.csv."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import close, refuses, same_fit, warns

import regkit as rk

C = 1.0  # a caller's variable that must not get in the way


def near(actual, expected):
    close(actual, expected, 5e-7)  # R printed seven digits


def fit(data, formula="y ~ x", **options):
    return rk.OLS(formula, data).fit(**options)


def without(data, column, row):
    return data.assign(**{column: data[column].where(np.arange(len(data)) != row)})


def test_unchanged(base):
    result = fit(base)
    near(result.params, [1.739394, 1.504196])
    close([result.aic, result.bic], [50.3613, 51.3312], atol=5e-5)


def test_missing_values(base):
    data = without(base, "x", 2)
    result = fit(data.set_axis([*range(6), *range(6)]))
    assert result.nobs == 11 and "1 row of 12 left out: missing x" in str(result.summary())
    near(result.params, [1.404488, 1.538008])
    near(fit(data, "y ~ center(x)").params, [11.89091, 1.538008])
    for groups in ("cl", base.cl, base.cl.drop(2), base.cl.drop(2).to_numpy()):
        near(
            fit(data, cov_type="cluster", cov_kwds={"groups": groups}).bse, [0.3712087, 0.05256396]
        )
    sigma = 0.5 ** np.abs(np.subtract.outer(range(12), range(12)))
    near(rk.GLS("y ~ x", data, sigma=sigma).fit().params, [1.115389, 1.600084])
    assert fit(without(base, "z", 2), "y ~ I(z > 4)").nobs == 11
    assert fit(without(base, "g", 2), "y ~ I(g == 'a')").nobs == 11
    with refuses("missing x"):
        rk.OLS("y ~ x", data, missing="raise").fit()


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("log(y) ~ x", {"y": 0}, r"log\(y\) has no finite value in row 0, where y is 0"),
        ("y ~ log(x)", {"x": -1}, "row 0"),
        ("y ~ center(log(x))", {"x": -1}, "row 0"),
        ("y ~ I(log(x) > 1)", {"x": -1}, "row 0"),
        ("y ~ x", {"x": np.inf}, "x is inf"),
        ("y ~ x:z", {"x": 1e200}, "Change its units"),
    ],
)
def test_undefined_values_are_refused(base, formula, change, message):
    data = base.astype({"x": float})
    data.loc[0, list(change)] = list(change.values())
    with refuses(message):
        fit(data, formula)


def test_missing_labels_and_rows(base):
    with refuses("'cl' is missing in row 3"):
        fit(without(base, "cl", 3), cov_type="cluster", cov_kwds={"groups": "cl"})
    with refuses("row 0 has -1"):
        rk.WLS("y ~ x", base, weights=base.w - 2).fit()
    with refuses("No rows are left.*missing x"):
        fit(base.assign(x=np.nan))
    with refuses("no rows"):
        fit(base.iloc[:0])


def test_types(base):
    result = fit(without(base, "z", 2).convert_dtypes(), "y ~ x + z + g")
    assert result.nobs == 11
    near(result.params["x"], 1.345055)
    near(
        fit(base.assign(x=(base.x * 10000).astype("int32")), "y ~ x + I(x**2)").params.iloc[2],
        2.267732e-10,
    )
    near(fit(base.assign(y=base.z > 4)).params, [0.3636364, 0.02097902])
    for x in (base.x.astype(float).astype(object), base.x.map(Decimal)):
        same_fit(fit(base.assign(x=x)), fit(base))
    with refuses("complex"):
        fit(base.assign(x=base.x + 1j))


def test_dates(base):
    days = pd.Series(pd.date_range("2020-01-01", periods=12))
    forms = [
        days,
        days.dt.date,
        days.dt.tz_localize("UTC"),
        days.dt.to_period("D"),
        days.astype("timestamp[s][pyarrow]"),
    ]
    for x in [*forms, days.astype("datetime64[s]"), days.dt.date.astype("date32[pyarrow]")]:
        result = fit(base.assign(x=x))
        near(result.params["x"], 1.504196)
        assert "days since 1970-01-01" in str(result.summary())
        close(
            result.predict({"x": x if str(x.dtype).endswith("UTC]") else days}), result.fittedvalues
        )
    near(fit(base.assign(x=days - days[0])).params["x"], 1.504196)
    same_fit(fit(base.assign(x=days), "y ~ I(x.dt.day)"), fit(base))
    same_fit(fit(base.assign(x=days), "y ~ I(x > '2020-01-06')"), fit(base, "y ~ I(x > 6)"))
    with refuses("held date values"):
        result.predict(base)


@pytest.mark.parametrize("odd", ["1,5", "1 200", "12%", "n.a.", "$4", "1\xa0200"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ log(x)", "x ~ y", "y ~ ."])
def test_numbers_stored_as_text_are_refused(base, odd, formula):
    data = base.assign(x=[odd, *map(str, range(2, 13))])
    with refuses("numbers stored as text") as caught:
        fit(data, formula)
    assert repr(odd) in str(caught.value)


def test_c_asks_for_dummies(base):
    assert len(fit(base.assign(cl=base.cl.astype(str)), "y ~ C(cl)").params) == 4


def test_levels(base):
    with warns("'A', 'a', 'a '"):
        assert len(fit(base.assign(g=["a", "a ", "A"] * 4), "y ~ g").params) == 3
    data = base.astype({"g": "category"}).query("g != 'a'")
    result = fit(data, "y ~ g")
    near([result.params["g[T.c]"], result.pvalues["g[T.c]"]], [2.95, 0.5099786])
    with warns(r"g\[a\] is constant"):
        assert np.isnan(fit(base.query("g == 'a'"), "y ~ x + g").params["g[a]"])


@pytest.mark.parametrize(
    "name",
    ["工资", "hourly wage", "C", "log", "Intercept", "np", "I", "class", "µ", "मूल्य", "a.b", "1"],
)
def test_any_column_name(base, name):
    expected = fit(base, "y ~ x + np.log(x) + I(log(x) * z) + C(g)")
    result = fit(
        base.rename(columns={"x": name}),
        f"y ~ `{name}` + np.log(`{name}`) + I(log(`{name}`) * z) + C(g)",
    )
    same_fit(result, expected)
    assert result.params.index.is_unique


def test_a_misspelt_column(base):
    with refuses("Did you mean 'cl'"):
        fit(base, "y ~ x + log(cll)")


def test_formulas(base):
    for formula in ("y ~ x + x**2", "y ~ x + x^2", "y ~ x * x"):
        with refuses(r"I\(x\*\*2\)"):
            fit(base, formula)
    same_fit(fit(base, "y ~ x + I(x^2 + 1)"), fit(base, "y ~ x + I(x**2 + 1)"))
    for formula in ("y - z ~ x", "y ~ y + x", "y ~", "g ~ x", "y ~ x - nosuch"):
        with pytest.raises(rk.RegkitError):
            fit(base, formula)
    assert "y" not in fit(base.drop(columns="cl"), "scale(y) ~ .").params
    near(fit(base, "y ~ g - 1").rsquared, 0.2449372)


def test_weights(base):
    near(rk.WLS("y ~ x", base.sort_values("z"), weights=base.w).fit().params["x"], 1.563394)
    result = rk.WLS("y ~ x", base, weights=base.w * (base.index > 2)).fit()
    assert (result.nobs, result.df_resid) == (9, 7) and "zero weight (3)" in str(result.summary())
    near([result.bse["x"], result.aic], [0.2496136, 41.27333])
    last = rk.WLS("y ~ x", base, weights="w").fit().get_influence().summary_frame().iloc[-1]
    near(last[["cooks_d", "hat_diag"]], [0.9458767, 0.4451264])
    with pytest.raises(TypeError):
        fit(base, covtype="HC3")
    with pytest.raises(TypeError):
        rk.OLS("y ~ x", base, weights="w")


def test_rank_and_scale(base):
    near(fit(base.assign(t=1.7e9 + 60 * base.x), "y ~ t").params["t"], 0.02506993)
    with warns("x2 is collinear with x"):
        near(fit(base.assign(x2=2 * base.x), "y ~ x + x2").params, [1.739394, 1.504196, np.nan])
    with warns("y is constant"):
        result = fit(base.assign(y=0.1))
    assert np.isnan([result.rsquared, result.fvalue, result.aic]).all()
    with warns("perfect"):
        result = fit(base.assign(y=base.x * 0.1))
    assert (
        result.params["Intercept"] == 0 and result.tvalues.isna().all() and not result.resid.any()
    )


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
def test_a_dummy_for_one_row(base, kind):
    with warns("row 4 exactly"):
        result = fit(base.assign(d=1.0 * (base.index == 4)), "y ~ x + d", cov_type=kind)
    close(result.bse, [*fit(base.drop(4), cov_type=kind).bse, np.nan])


def test_prediction(base):
    new = without(base, "x", 2).set_axis(list("abcdefghijkl"))
    predicted = fit(base).predict(new)
    assert predicted.index.equals(new.index) and predicted.isna().sum() == 1
    assert fit(base).predict({"x": [None]}).isna().all() and fit(base).predict(base.iloc[:0]).empty
    for level in ("new", 5):
        with refuses("not in the data that the model was fitted on"):
            fit(base, "y ~ x + g").predict(base.assign(g=level))
    with refuses("held number values"):
        fit(base).predict(base.assign(x="1"))
    for formula in ("y ~ I(x - x.mean())", "y ~ I(x / np.std(x))", "y ~ I(x - min(x))"):
        near(fit(base, formula).predict(base.iloc[:1]), [3.24359])
    near(fit(base).predict(base.iloc[0]), [3.24359])


def test_the_frame_and_the_fit_are_independent(base):
    def vandal(x):
        x *= 2
        return x

    data = base.astype({"x": float})
    original, weights = data.copy(), data.w.to_numpy(float, copy=True)
    result = rk.WLS("y ~ x + vandal(x):z + g", data, weights=weights).fit()
    expected = rk.WLS("y ~ x + I(2 * x):z + g", original, weights="w").fit()
    assert data.equals(original)
    data.loc[:, ["x", "y"]], weights[:] = 0.0, 1
    data.iloc[0, 3] = "c"
    close(result.resid, expected.resid)
    close(result.HC3_se, expected.HC3_se)
    close(result.augment()["x"], original["x"])


def test_comparing(base):
    small, large = fit(base), fit(base, "y ~ x + z")
    for pair in ((small, large), (large, small)):
        near([rk.compare(*pair).statistic, rk.compare(*pair).pvalue], [0.506389, 0.4947364])
    pair = fit(without(base, "z", 9)), fit(without(base, "z", 9), "y ~ x + z")
    with refuses("common_rows=True"):
        rk.compare(*pair)
    close(rk.compare(*pair, common_rows=True).pvalue, 0.9968, atol=5e-5)
    for other, message in (
        (fit(base, "y ~ z + w"), "not nested"),
        (fit(base, "log(y) ~ x + z"), "different responses"),
        (rk.WLS("y ~ x + z", base, weights="w").fit(), "different weights"),
        (rk.Ridge("y ~ x + z", base, lam=1).fit(), "penalty"),
    ):
        with refuses(message):
            rk.compare(small, other)
    near(fit(base, "y ~ x + g").anova(1)["sum_sq"].iloc[:2], [323.5525, 27.65482])


def test_penalties_and_output(base):
    for added in (0, 100):
        lasso = rk.Lasso("y ~ x + z", base.assign(y=base.y + added), alpha=0.5, standardize=False)
        near(lasso.fit().params, [2.265769 + added, 1.470534, -0.06590819])
    row = fit(base.assign(x=base.x * 10000)).summary().tables[1].data[2]
    assert row[1] == "0.0001504" and all(len(cell.lstrip("0.")) >= 4 for cell in row[5:7])
