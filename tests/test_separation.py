"""What has no finite estimate is found and named, and all else is as without those rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from support import close, quietly, refuses, warns

import regkit as rk
from regkit.estimators.glm import maximum
from regkit.linalg import cones


@pytest.fixture
def cases(base):
    return base.assign(
        e=[0, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1], k=[0, 1, 3, 0, 2, 5, 0, 4, 6, 0, 3, 9]
    )


def by_linear_programme(x, sides):
    """The rows that some direction takes outward, while it moves none inward and holds the rest."""
    count, width = x.shape
    free = sides != 0
    found = linprog(
        np.append(np.zeros(width), -1.0 * free),
        np.column_stack([-x * sides[:, None], np.eye(count)]),
        np.zeros(count),
        np.column_stack([x, np.zeros((count, count))])[~free],
        np.zeros(np.count_nonzero(~free)),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    return found.x[width:] > 0.5


def test_cones_against_linear_programmes():
    random, kinds = np.random.default_rng(0), set()
    for _ in range(150):
        rows = random.integers(-1, 3, (random.integers(2, 12), random.integers(1, 6))).astype(float)
        rows = rows[rows.any(axis=1)]
        if not len(rows):
            continue
        found, direction = cones.separating(rows)
        assert (found == by_linear_programme(rows, np.ones(len(rows)))).all()
        assert (rows[found] @ direction > 1e-6).all()
        close(rows[~found] @ direction, 0, atol=1e-12)
        kinds.add((found.any(), found.all()))
        if found.all():
            others = np.vstack([rows, random.integers(-1, 4, (8, rows.shape[1])) + 0.5])
            expected = [linprog(0 * rows[:, 0], A_eq=rows.T, b_eq=row).success for row in others]
            assert cones.in_cone(cones.edges_of(rows, direction), others).tolist() == expected
    assert len(kinds) == 3


@pytest.mark.parametrize("kind", ["Logit", "Probit", "Poisson", "absorbed"])
def test_small_samples_against_linear_programmes(kind):
    random, seen = np.random.default_rng(1), set()
    for _ in range(30):
        count = random.integers(10, 30)
        data = pd.DataFrame(random.integers(0, 3, (count, 4)), columns=list("xzgh"))
        data["y"] = (random.random(count) < (0.1 + 0.3 * data["x"]) * 0.8).astype(int)
        binary = kind in ("Logit", "Probit")
        model = getattr(rk, kind, rk.Poisson)("y ~ x + z + C(g) + C(h)", data)
        separated = by_linear_programme(model.exog, (data["y"] * (1 + binary) - 1.0).to_numpy())
        if separated.all():
            with refuses("complete separation|in every row"):
                model.fit()
            continue
        seen.add(separated.any())
        with quietly():
            if kind == "absorbed":
                result = rk.Poisson("y ~ x + z | g + h", data).fit()
                assert result.mu.index.tolist() == data.index[~separated].tolist()
            else:
                result = model.fit()
                assert (
                    (result.mu == data["y"]) & np.isinf(result.fittedvalues)
                ).tolist() == separated.tolist()
            rest = type(model)(model.formula, data[~separated]).fit()
        close(result.mu[data.index[~separated]], rest.mu, 1e-8)
        close(result.llf, rest.llf)
        x = model.exog
        for name in ("x", "z"):
            unit = np.eye(x.shape[1])[model.exog_names.index(name)]
            ranks = [
                np.linalg.matrix_rank(m) for m in (x[~separated], np.vstack([x[~separated], unit]))
            ]
            expected = (
                (rest.params[name], rest.bse[name]) if ranks[0] == ranks[1] else (np.nan,) * 2
            )
            close((result.params[name], result.bse[name]), expected, 1e-8, 1e-10)
    assert seen == {False, True}


def test_a_level_of_events(cases, tmp_path):
    with warns(r"g\[T.c\] has no finite estimate.*firth=True"):
        result = rk.Logit("e ~ x + g", cases).fit()
    rest = rk.Logit("e ~ x + g", cases[cases["g"] != "c"]).fit()
    close(result.params, [-2.654556, 0.2515693, 1.019356, np.nan], 1e-6)
    close(result.bse, [*rest.bse, np.nan])
    close(result.get_robustcov_results("HC0").bse, [*rest.get_robustcov_results("HC0").bse, np.nan])
    assert (result.nobs, result.df_resid) == (12, 8)
    close([result.llf, result.pearson_chi2], [rest.llf, rest.pearson_chi2])
    for small in ("e ~ x", "e ~ I(2 * x)"):
        test = rk.compare(small := rk.Logit(small, cases).fit(), result)
        close([test.statistic, test.df_num], [2 * (rest.llf - small.llf), 2])
    close(result.anova().loc["g", ["chi2", "df"]], [test.statistic, 2])
    with warns("needs finite estimates"):
        assert result.get_robustcov_results().anova()["chi2"].isna().tolist() == [False, True]
    with refuses("no estimate to test"):
        result.t_test("g[T.c] = 0")
    with warns("standard error of 'g: c - a' is NaN"):
        effects = result.marginal_effects()["estimate"]
    close(effects["x"], rest.marginal_effects("x")["estimate"].item() * 8 / 12)
    close(effects["g: c - a"], 1 - rest.predict(cases.assign(g="a")).mean())
    result.save(tmp_path / "m.json")
    new = {"x": [3, -500], "g": ["a", "c"]}
    for each in (result, rk.load(tmp_path / "m.json")):
        close(each.predict(new), [rest.predict({"x": [3], "g": ["a"]}).item(), 1])
        assert each.get_prediction(new).summary_frame()["mean_se"].isna().tolist() == [False, True]
    with warns("loss is infinite"):
        assert result.score(cases.assign(e=1 - cases["e"]))["log_loss"] == np.inf


@pytest.mark.parametrize("kind", [rk.Poisson, rk.NegativeBinomial])
def test_a_reference_level_of_zeros(cases, kind):
    with warns(r"Intercept, g\[T.b\], g\[T.c\] have no finite"):
        result = kind("k ~ x + g", cases).fit()
    close(result.params, [np.nan, 0.1125774, np.nan, np.nan], 1e-6)
    close(result.bse, [np.nan, 0.05441581, np.nan, np.nan], 1e-6)
    close(result.mu.groupby(cases["g"]).sum(), cases.groupby("g")["k"].sum())


def simulated(count=400):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(0, 4, (count, 4)), columns=list("abgh"))
    return data.assign(x=random.normal(size=count), e=random.random(count) < 0.5)


@pytest.mark.parametrize("unit", [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e9)])
def test_a_combination_of_columns(unit):
    data = simulated()
    data["e"] = data["e"].where(data["a"] == data["b"], data["a"] > data["b"])
    rest = rk.Logit("e ~ x + a", data[data["a"] == data["b"]]).fit()
    data["b"] = data["b"] * unit[0] + unit[1]
    for frame in (data, dd.from_pandas(data, 3)):
        with warns("a, b have no finite estimate"):
            result = rk.Logit("e ~ x + a + b", frame).fit()
        close(
            [result.params["x"], result.bse["x"], result.llf],
            [rest.params["x"], rest.bse["x"], rest.llf],
            1e-7,
        )
        assert np.isnan(result.params["Intercept"]) == bool(unit[1])


def test_limits_that_conflict_are_not_predicted():
    data = simulated().query("g != 3 or h != 3")
    data = data.assign(e=(data["e"] | (data["g"] == 3)) & (data["h"] != 3), twice=2 * data["x"])
    with warns("twice is collinear with x"):
        result = rk.Logit("e ~ x + twice + C(g) + C(h)", data).fit()
    new = {"g": [3, 0, 3, 3], "h": [0, 3, 3, 0], "x": 1, "twice": [2, 2, 2, 5]}
    with warns("cannot identify the prediction for 2 rows"):
        close(result.predict(new), [1, 0, np.nan, np.nan])
    with quietly():
        effects = result.marginal_effects("g")["estimate"]
    assert np.isnan(effects["g: 3 - 0"]) and np.isfinite(effects["g: 1 - 0"])


def test_complete_separation_is_refused():
    data = simulated(5000)
    for formula in ("e ~ x + a", "e ~ x + a | g"):
        with refuses("complete separation"):
            rk.Logit(formula, data.assign(e=data["x"] + data["a"] > 1)).fit()
    with refuses("firth=True.*penalty"):
        rk.Probit("e ~ C(g)", data.assign(e=data["g"] > 1)).fit()
    with refuses("absorbed effects predict"):
        rk.Logit("e ~ x | g", data.assign(e=data["g"] > 1)).fit()


def test_firth_under_complete_separation():
    data = simulated().eval("e = x > 0.2")
    result = rk.Logit("e ~ x + a", data, firth=True).fit()
    x, p = result.model.exog, result.mu.to_numpy()
    root = x * np.sqrt(p * (1 - p))[:, None]
    leverage = np.square(np.linalg.qr(root)[0]).sum(axis=1)
    close(x.T @ (data["e"] - p + leverage * (0.5 - p)), np.zeros(3), atol=1e-8)


def test_no_false_alarm():
    x = np.linspace(-1, 1, 2001)
    overlap = pd.DataFrame({"x": x, "e": (x > 0) ^ np.isin(np.arange(2001), [1000, 1001])})
    result = rk.Logit("e ~ x", overlap).fit()
    assert result.params["x"] > 1000
    close(result.model.exog.T @ result.resid, [0, 0], atol=1e-9)
    cells = pd.DataFrame({"g": list("abc"), "k": [1, 40, 10**12]})
    close(rk.Poisson("k ~ g", cells).fit().mu, cells["k"])
    close(
        rk.Logit("k ~ g", cells.assign(n=10**12 + 1), trials="n").fit().mu, cells["k"] / (1e12 + 1)
    )


def test_rows_too_light_to_delay_convergence_are_found():
    data = simulated().assign(far=lambda d: d.index < 3)
    data = data.assign(k=data["a"] * ~data["far"], w=1e-22 ** data["far"].astype(float))
    with warns(r"far\[T.True\] has no finite"):
        rk.Poisson("k ~ x + far", data, weights="w").fit()


def test_a_clean_fit_does_not_search(monkeypatch):
    monkeypatch.delattr(maximum, "_without_separated")
    assert rk.Logit("e ~ x + C(g)", simulated()).fit().params.notna().all()


def test_a_term_that_separates_among_absorbed_effects():
    data = simulated().assign(k=lambda d: d["b"] * (d["a"] > 0), none=lambda d: d["a"] == 0)
    with quietly():
        absorbed, dummies = (rk.Poisson(f"k ~ x + none {g}", data).fit() for g in ("| g", "+ C(g)"))
        assert "none" in rk.stepwise(absorbed.formula, data, family="poisson").formula
    close(absorbed.anova(), dummies.anova()[:2], 1e-7)
    close(absorbed.aic, dummies.aic)


def with_separated_level():
    """Level 3 has only zeros, and never the last of three classes."""
    data = simulated()
    grade = np.random.default_rng(1).integers(0, 3, len(data))
    free = data["g"] != 3
    return data.assign(e=data["e"] * free * 1, grade=np.where(free, grade, grade % 2))


@pytest.mark.parametrize("kind", [rk.Logit, rk.Probit, rk.Poisson])
@pytest.mark.parametrize("lazy", [False, True])
def test_effects_at_a_separated_level_have_no_error(kind, lazy):
    data, formula = with_separated_level(), "e ~ x + C(g)"
    rest = kind(formula, data[data["g"] != 3]).fit()
    with quietly():
        result = kind(formula, dd.from_pandas(data.sort_values("g"), 5) if lazy else data).fit()
    with warns("standard error of 'g: 3 - 0' is NaN: separation"):
        effects = result.marginal_effects()
    assert effects["std_error"].isna().tolist() == [False, False, False, True]
    assert effects["estimate"].notna().all()
    close(effects.loc["x"][:2], rest.marginal_effects("x").iloc[0, :2] * rest.nobs / 400, 1e-6)
    with quietly():
        by = result.marginal_effects("x", by="g")["std_error"]
        close(by, [*rest.marginal_effects("x", by="g")["std_error"], np.nan], 1e-6)
        at = result.marginal_effects("x", at={"g": [0, 3]})["std_error"]
        assert at.isna().tolist() == [False, True]
        assert result.marginal_effects("x", by="g", test="joint")["p_value"].isna().all()
        for table in (result.pairwise("g"), result.adjusted_means("g")):
            assert table["std_error"].isna().tolist() == ["3" in str(n) for n in table.index]


def test_a_class_that_is_ruled_out_has_no_error():
    with quietly():
        result = rk.MNLogit("grade ~ x + C(g)", with_separated_level()).fit()
        means = result.adjusted_means("g")["std_error"]
        effects = result.marginal_effects()["std_error"]
        predicted = result.get_prediction({"x": 0, "g": [0, 3]}).se_mean
    assert means.index[means.isna()].tolist() == [(3, 2)]
    assert effects.index[effects.isna()].tolist() == [("g: 3 - 0", 2)]
    assert np.isnan(np.asarray(predicted)).tolist() == [[False] * 3, [False, False, True]]
