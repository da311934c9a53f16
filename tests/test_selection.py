"""Searches against R's step and leaps, and against trying every subset."""

import itertools

import datasets
import numpy as np
import pytest
from sklearn.model_selection import KFold
from support import R, both_kinds, close, quietly, refuses, same_fit, warns, weighted

import regkit as rk

FULL = "wage ~ (educ + exper + sex + married)**2 + job + region + tenure + numdep + smsa"


@both_kinds
@pytest.mark.parametrize("search", R["plain"]["step"])
def test_stepwise_makes_the_moves_of_step(wages, kind, search):
    direction, criterion = search.split()
    weights = "w" if kind == "weighted" else None
    result = rk.stepwise(FULL, wages, direction=direction, criterion=criterion, weights=weights)
    expected = R[kind]["step"][search]
    moves = [
        ("+" if action == "add" else "-", set(term.split(":")))
        for action, term in result.steps[["action", "term"]].to_numpy()[1:]
    ]
    assert moves == [(move[0], set(move[2:].split(":"))) for move in expected["moves"]]
    close(
        [result.ssr, result.steps[criterion].iloc[-1]],
        [expected["ssr"], getattr(result, criterion)],
    )
    same_fit(result, weighted(kind, result.formula, wages).fit())


def test_best_subsets_are_those_of_leaps():
    data, expected = datasets.crime(), R["leaps"]
    for criterion, best in (("bic", np.argmin), ("cp", np.argmin), ("adjr2", np.argmax)):
        result = rk.best_subset("lcrmrte ~ .", data, criterion=criterion)
        assert result.subsets["terms"].tolist()[1:] == expected["terms"]
        assert result.formula == f"lcrmrte ~ {expected['terms'][best(expected[criterion])]}"
    for name in ("ssr", "cp", "adjr2"):
        close(result.subsets[name].iloc[1:], expected[name])


def is_hierarchical(terms, candidates):
    return all(
        m in terms for t in terms for m in candidates if set(m.split(":")) < set(t.split(":"))
    )


def small_problem(seed):
    random = np.random.default_rng(seed)
    data = datasets.simulated([25, 70, 12][seed % 3], seed).assign(
        twin=lambda d: 2 * d.x, mix=lambda d: d.x - d.z, one=1.0
    )
    data["y"] += random.normal(size=len(data)) * 3 + data.x * (data.h == "u") * (seed % 2)
    pool = [
        "x",
        "z",
        "k",
        "g",
        "h",
        "twin",
        "mix",
        "one",
        "poly(w, 2)",
        "x:z",
        "x:h",
        "g:h",
        "twin:k",
        "z:h",
    ]
    terms = sorted(random.choice(pool, 7, replace=False).tolist(), key=lambda term: term.count(":"))
    return data, terms, "0" if seed % 5 == 4 else "1"


@pytest.mark.parametrize("seed", range(24))
def test_best_subset_equals_trying_every_subset(seed):
    data, terms, start = small_problem(seed)
    keep, criterion = terms[:1] * (seed % 4 == 0), ["aic", "bic"][seed % 2]
    best = {}
    with quietly():
        result = rk.best_subset(
            f"y ~ {' + '.join([start, *terms])}", data, criterion=criterion, keep=keep, weights="w"
        )
        for size in range(start == "0", 8):
            for subset in itertools.combinations(terms, size):
                if is_hierarchical(subset, terms) and set(keep) <= set(subset):
                    fit = rk.WLS(f"y ~ {' + '.join([start, *subset])}", data, weights="w").fit()
                    if fit.df_resid:
                        best[size] = min(best.get(size, np.inf), getattr(fit, criterion))
    close(result.subsets.loc[list(best), criterion], list(best.values()), 1e-8)
    close(getattr(result, criterion), min(best.values()), 1e-8)


@pytest.mark.parametrize("seed", [seed for seed in range(24) if seed % 3 == 1])
def test_stepwise_ends_where_no_move_helps(seed):
    data, terms, start = small_problem(seed)
    with quietly():
        result = rk.stepwise(f"y ~ {' + '.join([start, *terms])}", data)
        chosen = set(result.refit().anova(1).index[:-1])
        assert is_hierarchical(chosen, terms)
        for neighbour in (chosen ^ {term} for term in terms):
            if neighbour and is_hierarchical(neighbour, terms):
                assert (
                    rk.OLS(f"y ~ {' + '.join([start, *sorted(neighbour)])}", data).fit().aic
                    >= result.aic - 1e-6
                )


@pytest.mark.parametrize("search", [rk.stepwise, rk.best_subset])
def test_rows_are_fixed_before_the_search(sim, search):
    sim.loc[:19, "k"] = np.nan
    result = search("y ~ center(x) + z + k + offset(0.1 * z)", sim, criterion="bic")
    assert "k" not in result.params and "account for the search" in str(result.summary())
    same_fit(result, rk.OLS(result.formula, sim.dropna()).fit())
    close(result.predict(sim[["x", "z"]]).iloc[20:], result.fittedvalues)
    same_fit(result.refit(drop=[50]), rk.OLS(result.formula, sim.dropna().drop(50)).fit())


@pytest.mark.parametrize("search", [rk.stepwise, rk.best_subset])
def test_keep_max_terms_and_absorbed_effects(sim, search):
    assert (
        search("y ~ x + z + k * w", sim, keep="w:k", max_terms=4).formula == "y ~ x + k + w + k:w"
    )
    absorbed, dummies = search("y ~ x + z + k | g", sim), search("y ~ x + z + k + g", sim, keep="g")
    close(absorbed.aic, dummies.aic)


def test_forward_search_with_more_terms_than_rows():
    data = datasets.matrix_frame(60, 300, correlation=0, signals=2)
    assert rk.stepwise("y ~ .", data, direction="forward", max_terms=2).formula == "y ~ x0 + x1"
    with warns("rows were used up"):
        rk.stepwise("y ~ .", data, direction="forward")
    with refuses("direction='forward'"):
        rk.stepwise("y ~ .", data)


def test_cross_validation_repeats_the_search():
    data = datasets.matrix_frame(60, 10, signals=1)
    errors = [
        data.y.iloc[test] - rk.stepwise("y ~ .", data.iloc[train]).predict(data.iloc[test])
        for train, test in KFold(5, shuffle=True, random_state=0).split(data)
    ]
    close(
        rk.cross_validate(rk.stepwise("y ~ .", data), cv=5).mse,
        np.mean(np.concatenate(errors) ** 2),
    )


@both_kinds
def test_single_term_tables_match_r(wages, kind):
    result = weighted(kind, "wage ~ educ + exper + job", wages).fit()
    for table, name in (
        (result.drop1(), "drop1"),
        (result.add1(["tenure", "region", "educ:job"]), "add1"),
    ):
        expected = np.array(R[kind][name], dtype=float)
        close(
            table[["df", "sum_sq", "ssr", "F", "PR(>F)"]].iloc[1:],
            expected[1:, [0, 1, 2, 4, 5]],
            1e-8,
        )
        close(table["aic"] - result.aic, expected[:, 3] - expected[0, 3], atol=1e-8)


def test_single_term_tables_follow_the_errors(sim):
    small, large = (rk.OLS(f, sim).fit(cov_type="HC3") for f in ("y ~ x", "y ~ x + g"))
    close(
        [small.add1("g").loc["g", "F"], large.drop1().loc["g", "F"]],
        rk.compare(small, large).statistic,
    )
    small = rk.GLS("y ~ x", sim, sigma=rk.AR1()).fit()
    large = rk.GLS("y ~ x + g", sim, sigma=rk.AR1(small.rho)).fit()
    close(
        [small.add1("g").loc["g", "F"], large.drop1().loc["g", "F"]],
        rk.compare(small, large).statistic,
    )


def test_ranking(sim):
    results = {f: rk.OLS(f, sim).fit() for f in ("y ~ x + z", "y ~ x + log(z)", "y ~ g")}
    likelihoods = np.array([np.exp(-result.bic / 2) for result in results.values()])
    close(
        rk.rank(results, criterion="bic").loc[list(results), "weight"],
        likelihoods / likelihoods.sum(),
    )
    for other, message in (
        (rk.OLS("log(y) ~ x", sim), "responses"),
        (rk.OLS("y ~ x", sim.iloc[1:]), "rows"),
    ):
        with refuses(f"different {message}"):
            rk.rank([*results.values(), other.fit()])


def test_single_term_tables_start_from_the_fit_itself(sim):
    result = rk.OLS("y ~ x:g", sim).fit()
    with warns("x is NaN"):
        table = result.add1("z + x")
    close(table["ssr"], [result.ssr, result.refit("y ~ x:g + z").ssr, result.ssr])
    with refuses("only terms"):
        result.add1("z - 1")
    robust = rk.OLS("y ~ 0 + g + h", sim).fit(cov_type="HC1")
    close(robust.drop1()[["sum_sq", "df", "F"]].iloc[1:], robust.anova().iloc[:2, :3])


def test_ranking_counts_an_estimated_rho(sim):
    gls = rk.GLS("y ~ x", sim, sigma=rk.AR1()).fit()
    close(rk.rank({"gls": gls, "ols": rk.OLS("y ~ x", sim).fit()}).loc["gls", "aic"], gls.aic)
    close(gls.aic, 2 * 3 - 2 * gls.llf)
