"""Regression with instruments, against fixest, estimatr, sandwich and linearmodels."""

import json
import math
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import instruments as reference
from support import close, quietly, refuses, warns

import regkit as rk
from regkit.sample.scanning import Scanner

EXPECTED = json.loads(Path(reference.__file__).with_suffix(".json").read_text())
HEAD = "lwage ~ exper + black + south + "
ONE = HEAD + "[educ ~ nearc2 + nearc4]"
TWO = HEAD + "[educ + educ:black ~ nearc2 + nearc4 + nearc4:black]"
ABSORBED = "lwage ~ exper + black + [smsa ~ nearc2 + nearc4] | region + age"
both_weights = pytest.mark.parametrize("weights", [None, "w"])


def errors(kind):
    groups = {"cluster": "cl", "CR2": "cl", "twoway": ["cl", "other"]}
    options = (
        {"groups": groups[kind]} if kind in groups else {"maxlags": 3} if kind == "HAC" else {}
    )
    return {"cov_type": "cluster" if kind == "twoway" else kind, "cov_kwds": options}


def expected(source, name, weights):
    return EXPECTED[source][name + " weighted" * bool(weights)]


def agrees(found, named, rtol=1e-8):
    close(found.rename({"educ:black": "eb"})[list(named)], list(named.values()), rtol)
    assert len(found) == len(named)


def numbers(result):
    """All that is reported, in an order that does not depend on that of the terms."""
    test = result.anderson_rubin(0.1)
    tests = result.diagnose().tests.sort_index()
    return np.concatenate(
        [
            result.params.sort_index(), result.bse.sort_index(), tests.to_numpy().ravel(),
            [result.ssr, result.rsquared, result.df_resid, test.statistic, test.pvalue],
        ]
    )  # fmt: skip


@pytest.fixture(scope="module")
def card():
    return reference.card()


def simulated(seed, strength, direct=0.0, rows=200):
    random = np.random.default_rng(seed)
    z1, z2, x, u, v = random.normal(size=(5, rows))
    d = strength * (z1 + z2) + x + 0.8 * u + 0.6 * v
    y = d + x + direct * (z1 - z2) + u * (1 + np.abs(z1)) / 2
    place = np.arange(rows)
    return pd.DataFrame(
        {"y": y, "d": d, "x": x, "z1": z1, "z2": z2, "cl": place // 5, "other": place % 9}
    )


@both_weights
@pytest.mark.parametrize(("name", "formula"), [("one", ONE), ("two", TWO), ("absorbed", ABSORBED)])
def test_fixest(card, name, formula, weights):
    model, wanted = rk.IV(formula, card, weights=weights), expected("fixest", name, weights)
    result = model.fit()
    agrees(result.params, wanted["params"], 1e-7)
    close(result.fittedvalues[:6], wanted["fitted"], 1e-7)
    close(result.predict(card[:6].drop(columns=["nearc2", "nearc4"])), wanted["fitted"], 1e-7)
    close(result.resid[:6], card["lwage"][:6] - wanted["fitted"], 1e-6)
    close(result.diagnose().tests.at["wu_hausman", "statistic"], wanted["wu_hausman"], 1e-6)
    for kind in ("nonrobust", "HC1", "cluster", "twoway"):
        agrees(model.fit(**errors(kind)).bse, wanted[kind], 1e-6)


@both_weights
@pytest.mark.parametrize("kind", ["HC2", "HC3", "CR2"])
def test_leverage_is_that_of_the_second_stage(card, kind, weights):
    result = rk.IV(ONE, card, weights=weights).fit(**errors(kind))
    agrees(result.bse, expected("estimatr", kind, weights)["bse"])


@both_weights
@pytest.mark.parametrize("name", ["one", "two"])
def test_linearmodels(card, name, weights):
    formula = ONE if name == "one" else HEAD + "[educ + smsa ~ nearc2 + nearc4 + momdad14]"
    wanted = expected("linearmodels", name, weights)
    liml, plain = (rk.IV(formula, card, weights=weights, method=m) for m in ("liml", "2sls"))
    agrees(liml.fit().params, wanted["params"], 1e-6)
    close(liml.fit().kappa, wanted["kappa"])
    agrees(plain.fit(**errors("HAC")).bse, wanted["HAC"], 1e-7)
    for kind, statistic in wanted["sargan"].items():
        agrees(liml.fit(**errors(kind)).bse, wanted[kind], 1e-6)
        close(plain.fit(**errors(kind)).diagnose().tests.at["sargan", "statistic"], statistic, 1e-6)


@both_weights
@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC3", "cluster"])
def test_tests_follow_the_covariance(card, kind, weights):
    wanted, options = expected("sandwich", kind, weights), errors(kind)
    first = rk.IV(ONE, card, weights=weights).fit(cov_type="HC0")
    first.summary()
    result = first.get_robustcov_results(kind, **options["cov_kwds"])
    tests = result.diagnose().tests["statistic"]
    close(tests[:2], [wanted["first_stage"], wanted["wu_hausman"]], 1e-8)
    assert f"{wanted['first_stage']:.2f}" == result.summary().tables[2].data[1][2]
    close(result.first_stage["educ"].f_test("nearc2 = nearc4 = 0").fvalue, tests.iloc[0])
    close(result.anderson_rubin(0.1).statistic, wanted["anderson_rubin"], 1e-8)
    close(result.anderson_rubin().conf_set, [wanted["ends"]], 1e-8)
    several = rk.IV(TWO, card, weights=weights).fit(**options)
    test = several.anderson_rubin({"educ:black": 0.02, "educ": 0.1})
    close(test.statistic, wanted["joint"], 1e-8)


@both_weights
def test_conditional_f(card, weights):
    tests = rk.IV(TWO, card, weights=weights).fit().diagnose().tests
    close(
        tests.loc["first_stage: educ"][["statistic", "df"]],
        [expected("conditional", "two", weights), 2],
    )


def test_columns_that_share_one_signal_are_weak_together():
    data = simulated(0, 0.0, rows=2000)
    data = data.assign(a=data["d"] + data["z1"], b=data["z1"] + np.sin(data.index))
    for kind in ("nonrobust", "cluster"):
        result = rk.IV("y ~ x + [a + b ~ z1 + z2]", data).fit(**errors(kind))
        assert min(s.f_test("z1 = z2 = 0").fvalue for s in result.first_stage.values()) > 100
        assert result.diagnose().tests.at["first_stage", "statistic"] < 5
        assert "weak for a" in str(result.summary())
        for remedy in result.diagnose().findings[0].remedies:
            assert "Anderson" in str(eval(remedy))


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC3", "cluster", "twoway", "CR2", "HAC"])
def test_the_set_is_what_the_test_does_not_reject(kind):
    shapes = set()
    for seed, strength, direct in [(0, 1, 0), (1, 1, 1), *((s, 0.05, s % 2 / 3) for s in range(6))]:
        data = simulated(seed, strength, direct)
        with quietly():
            result = rk.IV("y ~ x + [d ~ z1 + z2]", data).fit(**errors(kind))
            found = result.anderson_rubin(alpha=0.1).conf_set
            ends = [end for pair in found for end in pair if math.isfinite(end)]
            for value in [-1e4, 1.0, 1e4, *(end + step for end in ends for step in (-1e-7, 1e-7))]:
                moved = data.assign(y=data["y"] - value * data["d"])
                test = rk.OLS("y ~ x + z1 + z2", moved).fit(**errors(kind)).f_test("z1 = z2 = 0")
                assert any(a <= value <= b for a, b in found) == (not test.pvalue < 0.1)
                close(result.anderson_rubin(value).pvalue, test.pvalue, 1e-6, 1e-300)
        shapes.add((len(found), len(ends)))
    assert shapes >= {(0, 0), (1, 2), (1, 0), (2, 2)}  # empty, bounded, everything, two rays


def test_one_column_among_several_is_tested_at_the_others_best_values(card):
    from scipy.optimize import minimize_scalar

    result = rk.IV(TWO, card).fit()
    test = result.anderson_rubin(0.1, column="educ")
    least = minimize_scalar(lambda b: result.anderson_rubin([0.1, b]).statistic, (0, 0.1)).fun
    close([test.statistic, test.df_num], [least * 3 / 2, 2])
    close([result.anderson_rubin(b, column="educ").pvalue for b in test.conf_set[0]], 0.05)
    with refuses("Name one coefficient"):
        _ = result.anderson_rubin().conf_set
    with refuses("only with classical"):
        result.get_robustcov_results("HC1").anderson_rubin(column="educ")
    for value in ([1, 2, 3], {"educ": 1}, "a", np.nan):
        with refuses("value must be"):
            result.anderson_rubin(value)


def test_the_summary_gives_the_set_only_for_weak_instruments():
    weak, strong = (rk.IV("y ~ x + [d ~ z1 + z2]", simulated(1, s)).fit() for s in (0.01, 1))
    assert "Anderson-Rubin set for d" in str(weak.summary()) and "inf)" in str(weak.summary())
    assert "Anderson" not in str(strong.summary()) and not strong.diagnose().findings
    result = rk.IV("y ~ x + [d ~ z1 + z2]", simulated(0, 1, direct=1)).fit()
    (finding,) = result.diagnose().findings
    assert finding.problem == "overidentification" and "z2" in str(eval(finding.remedies[0]))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("lwage ~ [educ + smsa ~ nearc4]", r"2 endogenous columns \(educ, smsa\) but 1 instrument"),
        ("lwage ~ [educ + smsa ~ nearc4 + I(2 * nearc4)]", r"Left out of the instruments: I\(2"),
        ("lwage ~ nearc4 + [educ ~ nearc4]", "but 0 instruments"),
        ("lwage ~ [educ ~ south] | south", "not identified.*absorbed"),
        ("lwage ~ [region ~ nearc2 + nearc4]", "Add 6 more instruments"),
        ("lwage ~ age + exper + [educ ~ nearc4]", "Nothing is left to instrument"),
        ("lwage ~ educ:black + [educ ~ nearc4]", "educ is endogenous, but educ:black"),
        ("lwage ~ I(educ**2) + [log(educ) ~ nearc4]", r"log\(educ\) is endogenous"),
        ("lwage ~ educ + [educ ~ nearc4]", "educ is endogenous"),
        ("lwage ~ [educ ~ nearc4:educ]", "educ is endogenous"),
        ("lwage ~ [educ ~ nearc4] | educ", "educ is endogenous"),
        ("lwage ~ [educ ~ nearc4] | region[educ]", "educ is endogenous"),
        ("lwage ~ [educ ~ lwage]", "computed from the response"),
        ("lwage ~ 0 + [C(smsa) ~ region]", "both span the constant"),
        ("lwage ~ educ", "square brackets"),
        ("lwage ~ black * [educ ~ nearc4]", "Interactions go inside"),
        ("lwage ~ [educ ~ nearc4]:black", "Interactions go inside"),
        ("lwage ~ black | [educ ~ nearc4]", "add the brackets"),
        ("lwage ~ [educ ~ nearc4] + [smsa ~ nearc2]", "one pair"),
        ("lwage ~ [educ ~ ]", "the brackets take"),
        ("lwage ~ [educ ~ 1]", "name columns"),
        ("lwage ~ [educ ~ .]", "name columns"),
        ("lwage ~ [educ ~ nearc5]", "nearc4"),
    ],
)
def test_refusals(card, formula, message):
    with refuses(message):
        rk.IV(formula, card).fit()


def test_unrelated_instruments_are_refused():
    data = {"y": [1.0, 2, 4, 3] * 2, "d": [1, 1, 2, 2] * 2, "z": [0, 1, 0, 1] * 2}
    with refuses("unrelated to d"):
        rk.IV("y ~ [d ~ z]", data).fit()


def test_other_models_point_to_iv(card):
    for formula in (ONE, "lwage ~ exper | region | educ ~ nearc4"):
        with refuses("rk.IV"):
            rk.OLS(formula, card)


def test_brackets_beside_quoted_names_levels_and_subscripts(card):
    data = card.rename(columns={"educ": "a[b ~ c]", "nearc4": "z ~ ]|"})
    result = rk.IV(
        "lwage ~ [`a[b ~ c]` ~ Q('z ~ ]|') + C(nearc2, levels=[1, 0])] + C(black, levels=[0, 1])\n"
        "+ exper + I(south * scale[0])",
        data,
        context={"scale": [1.0]},
    ).fit()
    close(result.params["a[b ~ c]"], EXPECTED["fixest"]["one"]["params"]["educ"])
    close(
        result.refit(". ~ . + smsa").params["a[b ~ c]"],
        rk.IV(ONE + " + smsa", card).fit().params["educ"],
    )
    dotted = card[["lwage", "exper", "black", "south", "educ", "nearc2", "nearc4", "w"]]
    result = rk.IV("lwage ~ . + [I(educ) ~ nearc2 + nearc4]", dotted, weights="w").fit()
    close(result.params, rk.IV(ONE, card, weights="w").fit().params)


@pytest.mark.parametrize(
    ("outside", "endogenous", "instruments"),
    [
        ("0", "educ", "nearc4"),
        ("exper - 1", "educ", "nearc4 + nearc2"),
        ("0 + region", "C(smsa)", "nearc4 + nearc2"),
        ("1", "C(smsa, Sum) + log(educ)", "region"),
        ("C(black) * exper + offset(south)", "educ + educ:C(black)", "region * C(black)"),
        ("south", "poly(educ, 2)", "bs(age, df=4) + region"),
    ],
)
def test_any_terms_in_the_brackets(card, outside, endogenous, instruments):
    result = rk.IV(f"lwage ~ {outside} + [{endogenous} ~ {instruments}]", card).fit(cov_type="HC1")
    plain = rk.OLS(f"lwage ~ {outside} + {endogenous}", card)
    x = pd.DataFrame(plain.exog, columns=plain.exog_names)[result.params.index]
    z = rk.OLS(f"lwage ~ {outside} + {instruments}", card).exog
    projected = pd.DataFrame(z @ np.linalg.lstsq(z, x, rcond=None)[0], columns=x.columns)
    y = card["lwage"] - card["south"] * ("offset" in outside)
    close(result.params, np.linalg.lstsq(projected, y, rcond=None)[0], 1e-7)
    close(result.model.exog, x)
    for name, stage in result.first_stage.items():
        close(stage.fittedvalues, projected[name], 1e-7, 1e-9)
        close(stage.resid, x[name] - projected[name], 1e-7, 1e-9)
        close(stage.ssr, np.square(x[name] - projected[name]).sum())
        assert stage.cov_type == "HC1"
        with quietly():  # one row may be alone in its cell
            close(stage.refit(". ~ .").ssr, stage.ssr)


def test_endogenous_columns_that_add_up_to_an_instrument(card):
    """Experience is age less schooling, so the first stages' residuals are collinear."""
    result = rk.IV("lwage ~ black + [educ + exper ~ nearc4 + age]", card).fit()
    same = rk.IV("lwage ~ black + age + [educ ~ nearc4]", card).fit()
    close(result.params["educ"] - result.params["exper"], same.params["educ"])
    close(*(r.diagnose().tests.loc["wu_hausman"] for r in (result, same)), 1e-7)


def test_collinear_columns_change_nothing(card):
    data = card.assign(
        again=card["exper"], near=card["nearc2"] + card["black"], twice=2 * card["educ"]
    )
    with warns("Left out of the instruments: near"):
        result = rk.IV(
            HEAD + "again + [educ + twice ~ nearc2 + near + nearc4]", data, method="liml"
        )
        result = result.fit(**errors("cluster"))
    assert result.params[["again", "twice"]].isna().all()
    wanted = numbers(rk.IV(ONE, card, method="liml").fit(**errors("cluster")))
    close(*(values[~np.isnan(values)] for values in (numbers(result), wanted)), 1e-8)


@pytest.mark.parametrize("kind", ["nonrobust", "HC1"])
@pytest.mark.parametrize("method", ["2sls", "liml"])
def test_degenerate_fits(kind, method):
    data, formula = simulated(0, 1), "y ~ x + [d ~ z1 + z2]"
    with warns("reproduce d exactly"):
        result = rk.IV(formula, data.assign(z1=data["d"]), method=method).fit(cov_type=kind)
    close(result.bse, rk.OLS("y ~ x + d", data).fit(cov_type=kind).bse)
    assert result.diagnose().tests.at["first_stage", "statistic"] == np.inf
    ((low, high),) = result.anderson_rubin(alpha=1e-12).conf_set
    assert low < result.params["d"] < high
    with warns("perfect"):
        result = rk.IV(formula, data.assign(y=2 * data["d"]), method=method).fit(cov_type=kind)
    close(result.params, [0, 0, 2], atol=1e-12)
    assert not result.bse.any() and "Not defined" in str(result.summary())
    for rows in (3, 4, 5):
        with quietly():
            result = rk.IV(formula, data[:rows], method=method).fit(cov_type=kind)
        assert "First-stage" in str(result.summary()) + str(result.diagnose())
        assert "p-value" in str(result.anderson_rubin())


def test_an_instrument_that_is_one_cluster_has_no_clustered_f():
    data = simulated(0, 1).assign(z1=lambda d: d["cl"] == 0)
    result = rk.IV("y ~ x + [d ~ z1 + z2]", data).fit(**errors("cluster"))
    assert "Not defined: First-stage F" in " ".join(result.summary().notes)
    with refuses("no Anderson-Rubin set"):
        _ = result.anderson_rubin().conf_set


@pytest.mark.parametrize("formula", [ONE, TWO, ABSORBED])
@pytest.mark.parametrize("kind", ["nonrobust", "HC3", "cluster"])
def test_invariance(card, formula, kind):
    def fitted(data, **options):
        return rk.IV(formula, data, method="liml", weights="w", **options).fit(**errors(kind))

    result = fitted(card)
    shuffled = card.sample(frac=1, random_state=0).iloc[:, ::-1].astype({"educ": "Int64"})
    close(numbers(fitted(shuffled)), numbers(result), 1e-7)
    close(numbers(fitted(pl.from_pandas(card))), numbers(result), 1e-7)
    counts = card.index.to_numpy() % 3
    repeated = card.loc[card.index.repeat(counts)]
    close(numbers(fitted(card, frequencies=counts)), numbers(fitted(repeated)), 1e-7)
    for scale, origin in ((1e-9, 0), (1e9, 0), (1, 1e9)):
        moved = fitted(card.assign(**{n: card[n] * scale + origin for n in ("exper", "nearc2")}))
        close(moved.tvalues.iloc[1:], result.tvalues.iloc[1:], 1e-6)
        close(moved.diagnose().tests, result.diagnose().tests, 1e-6)


@pytest.mark.parametrize("kind", ["nonrobust", "HC1"])
def test_units_of_the_endogenous_column(card, kind):
    wanted = np.array([EXPECTED["sandwich"][kind]["ends"]])
    for scale, origin in ((1e-9, 0), (1e9, 0), (1, 1e9)):
        result = rk.IV(ONE, card.assign(educ=card["educ"] * scale + origin)).fit(cov_type=kind)
        close(result.anderson_rubin().conf_set, wanted / scale, 1e-7)


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC2", "cluster", "CR2"])
def test_dummies_against_absorbed_effects(card, kind):
    a, b = (rk.IV(ONE + end, card).fit(**errors(kind)) for end in (" | region", " + region"))
    close(a.bse, b.bse[a.bse.index])
    close(a.diagnose().tests[:2], b.diagnose().tests[:2], 1e-7)
    close(a.anderson_rubin().conf_set, b.anderson_rubin().conf_set, 1e-7)
    close(a.first_stage["educ"].rsquared, b.first_stage["educ"].rsquared)
    if kind in ("nonrobust", "HC1"):  # the effects' rows do not count towards it
        statistics = [r.diagnose().tests.at["sargan", "statistic"] for r in (a, b)]
        close(statistics[0], statistics[1] * (len(card) - 9) / len(card))


@pytest.mark.parametrize("formula", [ONE + " + region", TWO, TWO + " | region + other"])
def test_dask(card, formula):
    data = card.assign(nearc2=card["nearc2"].where(card.index % 11 > 0))
    a, b = (
        rk.IV(formula, frame, weights="w").fit(**errors("cluster"))
        for frame in (data, dd.from_pandas(data, 3))
    )
    close(numbers(b), numbers(a), 1e-7)
    close(b.resid.compute(), a.resid, 1e-7)
    for name, stage in b.first_stage.items():
        close(stage.bse, a.first_stage[name].bse)


@pytest.mark.parametrize("formula", [HEAD + "[educ ~ nearc2]", TWO, ABSORBED])
@pytest.mark.parametrize("kind", ["nonrobust", "cluster", "CR2"])
def test_saving_and_pickling(card, formula, kind, tmp_path):
    data = card.assign(secret="not for the file")
    result = rk.IV(formula, data, method="liml").fit(**errors(kind))
    result.save(tmp_path / "model.json")
    loaded, pickled = rk.load(tmp_path / "model.json"), pickle.dumps(result)
    assert b"not for the file" not in pickled
    loaded.save(tmp_path / "again.json")
    for copy in (loaded, rk.load(tmp_path / "again.json"), pickle.loads(pickled)):
        assert str(copy.summary()) == str(result.summary())
        pd.testing.assert_frame_equal(copy.diagnose().tests, result.diagnose().tests)
        close(copy.predict(card[:5]), result.predict(card[:5]))
        if formula != TWO or kind == "nonrobust":
            assert str(copy.anderson_rubin(0.3, alpha=0.2)) == str(
                result.anderson_rubin(0.3, alpha=0.2)
            )
    close(numbers(loaded.get_robustcov_results("nonrobust")), numbers(result.model.fit()))
    with refuses("needs the rows"):
        _ = loaded.first_stage


def test_refit(card):
    data = card.assign(nearc2=card["nearc2"].where(card.index % 11 > 0))
    result = rk.IV(ONE + " | region", data).fit(**errors("cluster"))
    for change, formula in {
        ". ~ . + smsa": ONE + " + smsa | region",
        ". ~ . - south | . + other": ONE.replace(" + south", "") + " | region + other",
        ". ~ . + nearc2": HEAD + "nearc2 + [educ ~ nearc4] | region",
        ". ~ . + [. + smsa ~ . - nearc2 + w]": HEAD + "[educ + smsa ~ nearc4 + w] | region",
        "exp(.) ~ black": "exp(lwage) ~ black + [educ ~ nearc2 + nearc4] | region",
        TWO: TWO,
    }.items():
        refitted, wanted = result.refit(change), rk.IV(formula, data).fit(**errors("cluster"))
        close(numbers(refitted), numbers(wanted))
        close(rk.IV(refitted.formula, data).fit().params, refitted.params)
    plain = rk.IV(ONE, data).fit()
    dropped = rk.IV(ONE, data.drop([3, 4])).fit().params
    close(plain.without([3, 4]).result.params, dropped)
    close(plain.refit(dummy=3).refit(dummy=4).params[dropped.index], dropped)
    assert result.first_stage["educ"].refit(". ~ . - nearc2").nobs == result.nobs


def test_shared_analyses(card):
    result = rk.IV(TWO, card).fit(cov_type="HC1")
    b = result.params
    close(
        result.marginal_effects("educ")["estimate"],
        [b["educ"] + b["educ:black"] * card["black"].mean()],
    )
    assert "nearc4" not in result.marginal_effects().index
    row = result.model.exog[:1]
    frame = result.get_prediction(card[:1].drop(columns="nearc4")).summary_frame()
    close(frame["mean_se"], np.sqrt(row @ result.cov_params().to_numpy() @ row.T)[0])
    for small, hypothesis in (
        (ONE, "educ:black = 0"),
        ("lwage ~ exper + black + [I(educ + south) ~ nearc4]", "educ = south, educ:black = 0"),
    ):
        test = rk.compare(rk.IV(small, card).fit(), result)
        close(test.statistic, result.f_test(hypothesis).fvalue, 1e-8)
    assert "2SLS" in str(rk.table([rk.OLS("lwage ~ educ", card).fit(), result]))
    held_out = rk.cross_validate(result, cv=card["cl"] % 3).predictions
    for fold, rows in card.groupby(card["cl"] % 3):
        others = rk.IV(TWO, card[card["cl"] % 3 != fold]).fit()
        close(held_out[rows.index], others.predict(rows))


@pytest.mark.parametrize(("ending", "passes"), [("", 1), (" | other", 2)])
def test_passes_over_the_rows(monkeypatch, ending, passes):
    rows, block, read = 100_000, Scanner.block, []

    def counted(*arguments, **options):
        found = block(*arguments, **options)
        read.append(len(found))
        return found

    monkeypatch.setattr(Scanner, "block", counted)
    model = rk.IV("y ~ x + [d ~ z1 + z2]" + ending, simulated(0, 1, rows=rows))
    result = model.fit()
    assert "Sargan" in str(result.summary()) and result.anderson_rubin().conf_set
    assert ending or result.first_stage["d"].bse.all()
    assert sum(read) // rows <= passes
    read.clear()
    assert model.fit(**errors("cluster")).bse.all()
    assert sum(read) // rows <= passes + 1


def test_lags_are_columns_of_their_own():
    data = simulated(0, 1).assign(t=lambda d: d.index % 5)
    earlier = data.groupby("cl")[["y", "d"]].shift().add_suffix("_before")
    by_hand = rk.IV("y ~ y_before + [d ~ d_before + z1] | t", data.join(earlier)).fit()
    result = rk.IV("y ~ lag(y) + [d ~ lag(d) + z1] | t", data[::-1], time="t", panel="cl").fit()
    close(result.bse, by_hand.bse)
    close(result.first_stage["d"].bse, by_hand.first_stage["d"].bse)
    close(result.refit(". ~ . + x").bse, by_hand.refit(". ~ . + x").bse)
    by_time = result.get_robustcov_results("DK", maxlags=1)
    test = by_time.first_stage["d"].f_test(np.eye(3)[1:])
    close(by_time.diagnose().tests.iloc[0, :2], [test.fvalue, test.pvalue])


@pytest.mark.parametrize("kind", ["nonrobust", "cluster"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + I(2 * x) + g + offset(z2) + [d ~ z1]",
        "y ~ 0 + x + g + [d + d:g ~ z1:g]",
        "y ~ x + g + [d ~ z1 + z2] | other",
    ],
)
def test_every_member_works(formula, kind):
    data = simulated(0, 1).assign(
        g=lambda d: np.where(d.index % 4, "a", "b"), w=lambda d: d.index % 7
    )
    with quietly():
        result = rk.IV(formula, data.assign(z1=data["z1"][1:]), weights="w").fit(**errors(kind))
        assert all(hasattr(result, name) for name in dir(result))
        close(result.augment()[".resid"], result.resid)
        close(result.ssr, (result.weights * result.resid**2).sum())
        close(result.score(data[1:], weights="w")["rmse"] ** 2, result.ssr / result.weights.sum())
        close(result.glance()["statistic"], [result.fvalue])
        close(result.tidy()["std_error"], result.bse)
        means = [result.predict(data.assign(g=level)) for level in "ab"]
        if "d:g" not in formula:
            close(result.pairwise("g")["estimate"], [(means[0] - means[1]).mean()])
        assert result.vif().index[0] == "x" and result.plot_effect("d").lines
        assert "First" in result.summary().as_latex() or "Conditional" in result.summary().as_html()
    with refuses("likelihood"):
        rk.rank([result])


def test_edits_after_the_fit():
    arrays = {name: column.to_numpy(copy=True) for name, column in simulated(0, 1).items()}
    model = rk.IV("y ~ x + [d ~ z1 + z2]", arrays)
    plain, robust, wanted = model.fit(), model.fit(cov_type="HC1"), str(model.fit().summary())
    arrays["z1"][3] = 50.0
    assert str(plain.summary()) == wanted
    for call in (robust.summary, robust.anderson_rubin, lambda: plain.first_stage):
        try:
            found = call()
        except rk.RegkitError as error:
            assert "changed" in str(error)
        else:  # the model took a copy
            fresh = rk.IV("y ~ x + [d ~ z1 + z2]", simulated(0, 1)).fit(cov_type="HC1")
            assert found and str(robust.summary()) == str(fresh.summary())


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("[d ~ z1]", "Intercept d"),
        ("1 + [d ~ z1]", "Intercept d"),
        ("0 + [d ~ z1]", "d"),
        ("[d ~ z1] - 1", "d"),
        ("-1 + [d~z1] + x", "x d"),
        ("[d ~ z1] | cl[x]", "d"),
        (". - y2 - z2 + [d ~ z1]", "Intercept x cl other d"),
    ],
)
def test_a_refit_keeps_the_terms(right, names):
    data = simulated(0, 1).assign(y2=1.0)
    result = rk.IV(f"y ~ {right}", data).fit(**errors("cluster"))
    assert list(result.params.index) == list(result.refit(drop=[0]).params.index) == names.split()
    assert set(result.refit(". ~ . + z2").params.index) == {"z2", *names.split()}


def test_absorbed_slopes(card):
    a, b = (rk.IV(TWO + end, card).fit(cov_type="HC1") for end in (" | region[w]", " + region * w"))
    close(a.bse, b.bse[a.bse.index])
    close(a.diagnose().tests[:-1], b.diagnose().tests[:-1], 1e-7)
    close(a.predict(card[:9]), b.predict(card[:9]))
    close(a.first_stage["educ:black"].resid, b.first_stage["educ:black"].resid, atol=1e-9)


def test_the_bootstrap_refits_both_stages():
    result = rk.IV("y ~ x + [d ~ z1 + z2]", simulated(0, 1)).fit(**errors("cluster"))
    draws = result.bootstrap(reps=300, seed=0)
    close(draws.bse, result.bse, 0.15)  # three times the simulation's error
    low, high = draws.conf_int().loc["d"]
    assert low < result.params["d"] < high < rk.OLS("y ~ x + d", simulated(0, 1)).fit().params["d"]
    with refuses("no wild_test"):
        result.wild_test("d = 1")
