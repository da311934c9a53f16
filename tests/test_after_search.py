"""What a result reports after a search."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import close, refuses, warns

import regkit as rk
from regkit.results.base import result_of

FORMULA = "y ~ a + b + c + d + g"


@pytest.fixture
def weak():
    """Simulated: one strong effect, and weak ones that barely pass."""
    random = np.random.default_rng(11)
    data = pd.DataFrame(random.normal(size=(120, 4)), columns=list("abcd"))
    data["g"] = random.choice(list("pqr"), 120)
    columns = np.column_stack([np.ones(120), data.iloc[:, :4], pd.get_dummies(data.g)])
    noise = random.normal(size=120)
    noise -= columns @ np.linalg.lstsq(columns, noise, rcond=None)[0]
    return data.assign(y=data.a + 0.26 * data.b + 0.62 * (data.g == "q") + noise)


@pytest.mark.parametrize("search", [rk.stepwise, rk.best_subset])
def test_one_candidate_gives_the_truncated_normal(search):
    """AIC keeps a lone term when |z| exceeds root 2, so many rows give a closed form."""
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    noise -= np.polyval(np.polyfit(x, noise, 1), x)
    result = search("y ~ x", {"x": x, "y": noise + 0.01 * x}, criterion="aic")
    z, error = result.tvalues["x"], result.bse["x"]

    def above(mean):
        return stats.norm.sf(z - mean) / (
            stats.norm.sf(2**0.5 - mean) + stats.norm.sf(2**0.5 + mean)
        )

    close(result.pvalues["x"], 2 * above(0), 1e-3)
    ends = [optimize.brentq(lambda m, p=p: above(m) - p, -3, 8) for p in (0.025, 0.975)]
    close(result.conf_int().loc["x"] / error, ends, atol=1e-3)


def test_every_report_gives_the_same_conditional_numbers(weak):
    result = rk.stepwise(FORMULA, weak)
    plain, p, interval = result.refit(), result.pvalues, result.conf_int()
    close(plain.pvalues, rk.OLS(result.formula, weak).fit().pvalues)
    close(result.bse, plain.bse)
    assert p["a"] < 1e-10 and plain.pvalues["b"] < 0.05 < p["b"]
    numbers = ["p_value", "conf_low", "conf_high"]
    expected = pd.concat([p, interval], axis=1)
    close(result.tidy()[numbers], expected)
    close(result.marginal_effects("b")[numbers], expected.loc[["b"]], 1e-6)
    close([result.t_test("-2*b = 0").pvalue, result.f_test("b = 0").pvalue], p["b"], 1e-7)
    close(result.t_test(f"b = {interval.loc['b', 1]}").pvalue, 0.05, 1e-6)
    pair = result.pairwise("g", adjust="none").loc["p - q", numbers]
    close(pair, expected.loc["g[T.q]"].to_numpy()[[0, 2, 1]] * [1, -1, -1], 1e-6)
    tukey, bonferroni = (
        result.pairwise("g", adjust=a).loc["p - q"] for a in ("tukey", "bonferroni")
    )
    assert pair.p_value < tukey.p_value < bonferroni.p_value
    assert bonferroni.conf_low < tukey.conf_low < pair.conf_low
    text = str(result.summary())
    assert f"{p['b']:.4f}" in text and "truncated t" in text and "p-value of F" not in text
    row = next(
        r for r in str(rk.table([result, plain], stars=[0.05])).splitlines() if r[:2] == "b "
    )
    assert [cell.count("*") for cell in row.split()[1:]] == [0, 1]


def test_a_whole_terms_test_is_conditional(weak):
    result, hypothesis = rk.stepwise(FORMULA, weak), "g[T.q] = g[T.r] = 0"
    test, plain = result.f_test(hypothesis), result.refit().f_test(hypothesis)
    close(test.fvalue, plain.fvalue)
    # AIC keeps two columns if their chi-square exceeds 4, which has probability exp(-2).
    close(test.pvalue, plain.pvalue * np.exp(2), 0.15)


def test_what_cannot_be_corrected_is_refused(weak):
    result, small = rk.stepwise(FORMULA, weak), rk.OLS("y ~ a", weak).fit()
    for call in (
        result.anova,
        result.drop1,
        lambda: result.add1("c"),
        lambda: result.fvalue,
        lambda: result.f_pvalue,
        lambda: result.f_test("a = b = 0"),
        lambda: result.get_robustcov_results("HC3").f_test("g[T.q] = g[T.r] = 0"),
        lambda: result.wild_test("a = 0", groups="g"),
        lambda: rk.compare(small, result),
        lambda: rk.compare(result, rk.OLS(FORMULA, weak).fit()),
    ):
        with refuses(r"refit\(\)"):
            call()
    assert result.glance()[["statistic", "p_value"]].isna().all(axis=None)


def test_a_search_with_no_correction_gives_no_p_values(weak):
    fit = rk.stepwise(FORMULA, weak)._fit
    result = result_of(replace(fit, search=replace(fit.search, selection=None)))
    for call in (lambda: result.pvalues, result.conf_int, lambda: result.t_test("a = 0")):
        with refuses("cannot account"):
            call()
    with warns("cannot account"):
        assert result.tidy().p_value.isna().all()
    assert "cannot account" in str(result.summary())


def test_saving_keeps_the_sets_and_not_the_rows(weak, tmp_path):
    result = rk.stepwise(FORMULA, weak).get_robustcov_results("HC3")
    result.save(tmp_path / "model.json")
    loaded = rk.load(tmp_path / "model.json")
    for other in (loaded, pickle.loads(pickle.dumps(result))):
        close(other.conf_int(0.2), result.conf_int(0.2))
        close(other.t_test("-3*b = 0.1").pvalue, result.t_test("-3*b = 0.1").pvalue, 1e-7)
    with refuses("single coefficients"):
        loaded.t_test("a = b")
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 300))).add_prefix("x")
    rk.stepwise("x0 ~ .", wide, direction="forward", max_terms=2).save(tmp_path / "wide.json")
    assert (tmp_path / "wide.json").stat().st_size < 40 * 300


def test_an_old_file_says_that_it_ignores_the_search():
    loaded = rk.load(Path(__file__).with_name("version_1") / "stepwise.json")
    close(loaded.pvalues, 2 * stats.t.sf(abs(loaded.tvalues), loaded.df_resid))
    assert "ignore the selection" in str(loaded.summary())


def test_order_units_and_frequencies_change_nothing(weak):
    data = weak.assign(n=1 + weak.index % 2)
    repeated = data.loc[data.index.repeat(data.n)].iloc[::-1]
    other = rk.stepwise(FORMULA, repeated.assign(b=1e9 * repeated.b, y=1e-9 * repeated.y))
    close(rk.stepwise(FORMULA, data, frequencies="n").pvalues, other.pvalues, 1e-5)


def test_the_level_after_a_search():
    random, found = np.random.default_rng(1), []
    for _ in range(150):
        data = dict(zip("yabcdefghi", random.normal(size=(10, 150))))
        found += rk.stepwise("y ~ .", data).pvalues.tolist()[1:]
    assert len(found) > 150 and 0.015 < np.mean(np.array(found) < 0.05) < 0.09
