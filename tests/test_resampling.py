"""Both bootstraps, against refitting each draw by hand."""

import itertools
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support import close, refuses, warns

import regkit as rk
from regkit.estimators.linear_fit import LinearFit


@pytest.fixture
def firms():
    """Simulated: seven firms, whose labels are not in the order of the rows."""
    random = np.random.default_rng(8)
    firm = random.permutation(np.arange(7).repeat([6, 8, 9, 12, 12, 15, 28]))
    x, z, e = random.normal(size=(3, 90)) + random.normal(size=(3, 7))[:, firm]
    data = pd.DataFrame({"x": x, "z": z, "y": 0.4 * x + e, "firm": firm})
    return data.assign(year=data.index % 4, w=random.uniform(0.5, 2, 90), up=data.y > 0)


def every_sign(data, effects, tested, null=0.0):
    """The statistic and p-value from statsmodels' fits to each pattern of signs."""
    dummies = [pd.get_dummies(data[name], drop_first=True) for name in effects]
    x = np.column_stack([data.x, data.z, np.ones(len(data)), *dummies]).astype(float)
    y = data.y.to_numpy() - null * x[:, 0]
    restricted = sm.WLS(y, x[:, tested:], weights=data.w).fit()

    def wald(response):
        fit = sm.WLS(response, x, weights=data.w).fit(
            cov_type="cluster", cov_kwds={"groups": data.firm}
        )
        b, v = np.asarray(fit.params)[:tested], np.asarray(fit.cov_params())[:tested, :tested]
        return b @ np.linalg.solve(v, b)

    signs = (np.array([1, *s])[data.firm] for s in itertools.product([-1, 1], repeat=6))
    draws = np.array([wald(restricted.fittedvalues + restricted.resid * s) for s in signs])
    return wald(y), np.mean(draws >= wald(y) * (1 - 1e-9))


@pytest.mark.parametrize("effects", [[], ["firm"], ["firm", "year"]])
def test_the_wild_test_equals_refitting(firms, effects):
    formula = "y ~ x + z" + " | " * bool(effects) + " + ".join(effects)
    result = rk.WLS(formula, firms, "w").fit(cov_type="CR2", cov_kwds={"groups": "firm"})
    test = result.wild_test("-2*x = -0.2", weights="rademacher")
    wald, p = every_sign(firms, effects, 1, 0.1)
    close([test.pvalue, test.reps], [p, 128])
    if not effects:
        close(test.statistic, -np.sign(result.params["x"] - 0.1) * wald**0.5)
    close(
        result.wild_test("x = z = 0", weights="rademacher").pvalue, every_sign(firms, effects, 2)[1]
    )
    low, high = test.conf_int(0.1)[0] / -2
    for end, outward in ((low, 1e-6), (high, -1e-6)):
        inside, outside = (every_sign(firms, effects, 1, end + s * outward)[1] for s in (-1, 1))
        assert outside <= 0.1 < inside


@pytest.mark.parametrize("effects", ["", "| firm", "| firm[w] + year"])
def test_the_wild_test_ignores_order_and_partitions(firms, effects):
    data = firms.assign(firm="no. " + firms.firm.astype(str))
    tests = [
        rk.OLS("y ~ x + z" + effects, told)
        .fit()
        .wild_test("z = 0", groups="firm", reps=499, seed=3)
        for told in (data, data.iloc[::-1], dd.from_pandas(data, 5))
    ]
    assert len({str(test) for test in tests}) == 1 and tests[0].weights == "webb"
    assert f"{tests[0].pvalue:.4f}" in str(tests[0])


def test_what_the_wild_test_cannot_do(firms):
    result = rk.OLS("y ~ x + I(firm == 2)", firms).fit()
    with refuses("needs the clusters"):
        result.wild_test("x = 0")
    with refuses("at least 1"):
        result.wild_test("x = 0", groups="firm", reps=0)
    with warns("single row or cluster"):
        test = result.wild_test([0, 0, 1], groups="firm")
    assert np.isnan([test.pvalue, *test.conf_int()[0]]).all() and "NaN" in str(test)
    two_way = rk.OLS("y ~ x", firms).fit(cov_type="cluster", cov_kwds={"groups": ["firm", "year"]})
    for call in (lambda: two_way.wild_test("x = 0"), two_way.bootstrap):
        with refuses("one dimension"):
            call()


def by_hand(data, by, reps):
    """The data of each draw, with each copy of a firm under its own label."""
    random = np.random.default_rng(0)
    for _ in range(reps):
        if by is None:
            yield data.iloc[random.integers(len(data), size=len(data))]
        else:
            picks = enumerate(random.integers(7, size=7))
            yield pd.concat([data[data.firm == g].assign(firm=n) for n, g in picks])


MODELS = {
    "weighted": lambda d: rk.WLS("y ~ x + z", d, "w").fit(),
    "nested effects": lambda d: rk.OLS("y ~ x + z | firm", d).fit(),
    "crossed effects": lambda d: rk.OLS("y ~ x + z | firm + year", d).fit(),
    "learned": lambda d: rk.OLS("winsorize(y) ~ scale(x) + poly(z, 2)", d).fit(),
    "subset": lambda d: rk.OLS("y ~ x", d, subset=(d.year > 0).to_numpy()).fit(),
    "feasible": lambda d: rk.WLS("y ~ x", d, "feasible").fit(),
    "ridge": lambda d: rk.Ridge("y ~ x + z", d, alpha=0.5).fit(),
    "logit": lambda d: rk.Logit("up ~ x", d).fit(),
    "search": lambda d: rk.stepwise("y ~ x + z + w + year", d),
}


@pytest.mark.parametrize("by", [None, "firm"])
@pytest.mark.parametrize("name", MODELS)
def test_the_bootstrap_equals_refitting(firms, name, by):
    result = MODELS[name](firms)
    draws = by_hand(firms.loc[result.resid.index], by, 5)
    expected = [MODELS[name](d).params.reindex(result.params.index, fill_value=0) for d in draws]
    found = result.bootstrap(5, groups=by)
    close(found.draws, expected, 1e-6, 1e-9)
    close(found.bse, np.std(expected, axis=0, ddof=1), 1e-5)


@pytest.mark.filterwarnings("ignore:Cross-validation chose")
def test_copies_share_a_fold():
    """Were copies split, the tuning would see its test rows and choose hardly any penalty."""
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 41))).add_prefix("x")
    found = rk.Lasso("x0 ~ .", noise, cv=5, alpha=[1, 0.01]).fit().bootstrap(12)
    assert (found.draws.iloc[:, 1:] == 0).mean(axis=None) > 0.9 and "Zero in" in str(found)


def test_random_effects_get_distinct_labels(firms):
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Grouped(LinearFit):
        grouping = ("firm",)

    class Counting(rk.Estimator):
        def estimate(self, sample):
            seen.append(sample.table.column("firm").series.nunique())
            return Grouped(**vars(rk.OLS.estimate(self, sample)))

    seen = []
    found = Counting("y ~ x | firm", firms).fit().bootstrap(4)
    close(found.draws, [rk.OLS("y ~ x | firm", d).fit().params for d in by_hand(firms, "firm", 4)])
    assert seen == [7] * 5


def test_the_bootstrap_follows_the_covariance_and_the_frequencies(firms):
    result = rk.OLS("y ~ x", firms).fit(cov_type="cluster", cov_kwds={"groups": firms.firm})
    reversed_rows = rk.OLS("y ~ x", firms.iloc[::-1]).fit()
    close(result.bootstrap(50).draws, reversed_rows.bootstrap(50, groups="firm").draws)
    counted = rk.OLS("y ~ x", firms.assign(n=9), frequencies="n").fit(cov_type="HC0")
    found = counted.bootstrap(3000)
    close(found.bse, counted.bse, 0.05)
    close(found.conf_int(), counted.conf_int(), atol=0.2 * counted.bse.max())


@pytest.mark.parametrize("formula", ["y ~ x + rare", "y ~ scale(x) + rare"])
def test_a_draw_without_the_reference_level_is_counted(firms, formula):
    data = firms.assign(rare=np.where(firms.index < 2, "a", "b"))
    with warns("gave no estimate of"):
        found = rk.OLS(formula, data).fit().bootstrap(40)
    lost = [not (d.rare == "a").any() for d in by_hand(data, None, 40)]
    assert found.draws.isna().to_numpy().T.tolist() == [lost, [False] * 40, lost]
    assert found.failed == sum(lost) > 0 and "lacked" in str(found)


def test_rows_that_are_not_exchangeable_are_refused(firms, tmp_path):
    data = firms.assign(t=firms.groupby("firm").cumcount())
    lagged = rk.OLS("y ~ lag(x)", data, time="t", panel="firm").fit()
    rk.OLS("y ~ x", data).fit().save(tmp_path / "model.json")
    for result, message in [
        (rk.GLS("y ~ x", data, sigma=rk.AR1()).fit(), "correlated"),
        (rk.OLS("y ~ x", data).fit(cov_type="HAC"), "time order"),
        (lagged, "time order"),
        (rk.load(tmp_path / "model.json"), "saved model"),
    ]:
        with refuses(message):
            result.bootstrap()
    with refuses("across the clusters"):
        lagged.bootstrap(groups="year")
    refits = (
        rk.OLS("y ~ lag(x)", d, time="t", panel="firm").fit() for d in by_hand(data, "firm", 3)
    )
    close(lagged.bootstrap(3, groups="firm").draws, [refit.params for refit in refits])
