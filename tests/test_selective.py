"""Inference after a search. All data here is simulated."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import regkit as rk
from regkit.inference.truncated import truncated_f_pvalue, truncated_interval, truncated_pvalue
from regkit.linalg.subspace import lost_directions
from regkit.linear.selection import lines
from regkit.linear.selection.stepwise import stepwise
from regkit.linear.selection.subsets import best_subset

LINE = np.array([[-np.inf, np.inf]])


def search(formula, data, method, criterion, keep=(), max_terms=None, weights=None):
    """The chosen fit and its `Selection`."""
    model = rk.OLS(formula, data) if weights is None else rk.WLS(formula, data, weights=weights)
    sample = model._read()
    keep = sample.design.formula.find(keep, "keep")
    if method == "subsets":
        fit = best_subset(sample, criterion, keep, max_terms)
    else:
        fit = stepwise(sample, method, criterion, keep, max_terms)
    return fit, fit.search.selection


def simulated(seed, rows=60, count=6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, count)) + rng.normal(size=(rows, 1))
    data = pd.DataFrame(x, columns=[f"x{i}" for i in range(count)])
    for name, levels in (("a", "pqr"), ("b", "st"), ("c", "uv"), ("firm", "ABCDE")):
        data[name] = rng.permutation(np.resize(list(levels), rows))
    data["w"], data["total"] = rng.uniform(0.3, 3, rows), data.x0 + data.x1
    data["is_p"] = (data.a == "p") * 1.0
    signal = 0.5 * data.x0 + 0.3 * data.x1 + data.is_p * (1 + data.x0 / 2) + (data.b == data.b[0])
    return data.assign(y=signal + (data.a == "q") * (data.c == "u") + rng.normal(size=rows))


PLAIN = "y ~ x0 + x1 + x2 + x3 + x4 + x5"
CASES = {
    "plain": (PLAIN, {}),
    "keep": (PLAIN, {"keep": "x3", "max_terms": 3}),
    "weights": ("y ~ x0 + x1 + x2 + a + b", {"weights": "w"}),
    "margins": ("y ~ x0 * C(a, contr.sum) + b * x1 + bs(x2, df=4)", {}),
    "few of margins": ("y ~ x0 * a * b + x1", {"max_terms": 3}),
    "absorbed": ("y ~ x0 + x1 + x2 + a + b | firm", {"weights": "w"}),
    "collinear": ("y ~ x0 + x1 + total + a + is_p + x2 + b", {}),
    "no intercept": ("y ~ 0 + a + b + x0 + x1", {"keep": ["a", "b"]}),
    "no margins": ("y ~ a:b + a:c + x0:a + x0:b + x1", {"keep": ["a:b", "a:c"]}),
}
SEARCHES = [
    ("both", "aic"), ("both", "bic"), ("forward", "aic"), ("backward", "bic"),
    ("subsets", "aic"), ("subsets", "bic"), ("subsets", "cp"), ("subsets", "adjr2"),
]  # fmt: skip


def returned(fit):
    return set(fit.search.trace.term) & set(fit.design.formula.labels)


def check_against_searches(formula, data, method, criterion, options, detours=False):
    fit, selection = search(formula, data, method, criterion, **options)
    triangle, rng = fit.root, np.random.default_rng(0)
    loadings = triangle.loadings[triangle.kept]
    loadings = np.array([loadings[0], loadings[-1], rng.normal(size=len(loadings)) @ loadings])
    found = pickle.loads(pickle.dumps(selection)).truncation(triangle, loadings)
    roots = np.sqrt(data[options["weights"]].to_numpy()) if "weights" in options else 1.0
    orthonormal = fit.rows.matrix() @ fit.to_basis
    for weights, spans in zip(loadings, found):
        assert ((spans[:, 0] < 0) & (spans[:, 1] > 0)).sum() == 1
        error = np.linalg.norm(weights) * fit.scale**0.5
        ends = spans[np.abs(spans) < 300 * error][:6]
        near = 1e-5 * error
        for move in [*(ends - near), *(ends + near), *(rng.normal(size=5) * 4 * error)]:
            shift = orthonormal @ weights * move / (weights @ weights) / roots
            moved = search(formula, data.assign(y=data.y + shift), method, criterion, **options)[0]
            same = moved.design.names == fit.design.names
            if detours:
                same &= returned(moved) == returned(fit)
            if method == "subsets":  # which of two sets with one span wins is down to rounding
                same = moved.df == fit.df and math.isclose(moved.ssr, fit.ssr, rel_tol=1e-10)
            assert same == ((spans[:, 0] < move) & (move < spans[:, 1])).any()


@pytest.mark.parametrize(("method", "criterion"), SEARCHES)
@pytest.mark.parametrize("case", CASES)
def test_truncation_is_where_the_search_chooses_the_same(case, method, criterion):
    formula, options = CASES[case]
    data = simulated(SEARCHES.index((method, criterion)))
    check_against_searches(formula, data, method, criterion, options)


@pytest.mark.parametrize(
    ("method", "count", "max_terms"),
    [("forward", 120, 4), ("forward", 30, None), ("subsets", 24, 3)],
)
def test_truncation_with_more_terms_than_rows(method, count, max_terms):
    formula = "y ~ " + " + ".join(f"x{i}" for i in range(count))
    check_against_searches(
        formula, simulated(1, 20, count), method, "bic", {"max_terms": max_terms}
    )


def test_a_large_search_also_holds_its_detours_fixed(monkeypatch):
    monkeypatch.setattr(lines, "_EVERY_DETOUR", 0)
    formula, detours = "y ~ " + " + ".join(f"x{i}" for i in range(20)), 0
    for seed in range(12):
        data = simulated(seed, 30, 20)
        if returned(search(formula, data, "both", "bic")[0]) or not seed:
            check_against_searches(formula, data, "both", "bic", {}, detours=True)
            detours += bool(seed)
    assert detours


def test_truncation_is_the_same_with_little_memory(monkeypatch):
    fit, selection = search(PLAIN, simulated(0), "both", "aic")
    whole = selection.truncation(fit.root, fit.root.loadings)
    monkeypatch.setattr(lines, "_GENERATION_BYTES", 0)
    for a, b in zip(whole, selection.truncation(fit.root, fit.root.loadings)):
        np.testing.assert_allclose(a, b, rtol=1e-9)


@pytest.mark.parametrize("method", ["both", "forward", "subsets"])
@pytest.mark.parametrize("kind", ["powers", "huge effect", "units"])
def test_truncation_of_awkward_numbers(kind, method):
    data, formula = simulated(3), PLAIN
    if kind == "powers":
        data["t"] = data.x0 + 50
        formula = "y ~ t + I(t**2) + I(t**3) + I(t**4) + x1 + x2"
    elif kind == "huge effect":
        data["y"] += 1e5 * data.x2
    else:
        data = data.assign(y=data.y * 1e-40, x0=data.x0 * 1e30, x1=data.x1 + 1e6)
    check_against_searches(formula, data, method, "aic", {})


@pytest.mark.parametrize("method", ["both", "subsets"])
def test_nothing_is_truncated_where_the_search_had_no_say(method):
    data = simulated(0)
    for formula, options in [("y ~ x0 + a", {"keep": ["x0", "a"]}), (PLAIN, {"max_terms": 0})]:
        fit, selection = search(formula, data, method, "aic", **options)
        for spans in selection.truncation(fit.root, fit.root.loadings):
            assert spans.tolist() == LINE.tolist()


def test_variance_is_that_of_all_candidates_or_else_of_the_clear_terms():
    data = simulated(0)
    for formula in (PLAIN, PLAIN + " | firm"):
        full, selection = rk.OLS(formula, data).fit(), search(formula, data, "both", "bic")[1]
        assert selection.variance == pytest.approx((full.scale, full.df_resid))
        assert selection.rank == 7
    formula, clear = "y ~ " + " + ".join(f"x{i}" for i in range(60)), []
    for seed in range(20):  # now and then a term of noise passes for a clear one
        data = simulated(seed, 30, 60)
        data["y"] = 5 * data.x7 + np.random.default_rng(100 + seed).normal(size=30)
        fit, selection = search(formula, data, "forward", "aic")
        assert fit.df_resid <= 2
        clear.append(selection.variance == pytest.approx((rk.OLS("y ~ x7", data).fit().scale, 28)))
    assert np.mean(clear) > 0.5


@pytest.mark.parametrize("df", [1, 3, 20, 500, 1e7, np.inf])
def test_the_whole_line_gives_the_ordinary_tests(df):
    for t in [0, 0.3, -2, 6, 30, 400]:
        expected = 2 * stats.t.sf(abs(t), df)
        found = truncated_pvalue(1 + 2 * t, 2, df, LINE, 9, null=1)
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-300)
    for alpha in (0.5, 0.05, 1e-6):
        expected = stats.t.interval(1 - alpha, df, 3, 2)
        assert truncated_interval(3, 2, df, LINE, 9, alpha) == pytest.approx(expected, rel=1e-8)
    for count in (1, 2, 5, 40):
        for f in (0.1, 2, 25):
            expected = stats.f.sf(f, count, df) if df < np.inf else stats.chi2.sf(f * count, count)
            found = truncated_f_pvalue(2 * (f * count) ** 0.5, 2, count, df, LINE, 50)
            assert found == pytest.approx(expected, rel=1e-7, abs=0)


def upper_share(density, spans, at):
    def mass(parts):
        return sum(integrate.quad(density, a, b, epsabs=0)[0] for a, b in parts if a < b)

    return mass(np.maximum(spans, at)) / mass(spans)


@pytest.mark.parametrize(
    ("t", "spans"),
    [
        (2.0, [[-np.inf, -1.4], [1.4, np.inf]]),
        (0.5, [[-3, -2], [0.2, 0.6], [1, 4]]),
        (-3.0, [[-3.01, -2.5]]),
        (300.0, [[299.9, 301]]),
        (-700.0, [[-701, -699.999], [699.995, 700.1]]),
    ],
)
def test_known_variance_against_quadrature(t, spans):
    spans, rank = np.array(spans), 10**6  # so many candidates that the cap is idle
    above = upper_share(lambda z: math.exp((t * t - z * z) / 2), spans, t)
    found = truncated_pvalue(t, 1, np.inf, spans - t, rank)
    assert found == pytest.approx(2 * min(above, 1 - above), rel=1e-7, abs=0)
    for end in truncated_interval(t, 1, np.inf, spans - t, rank, 0.1):
        assert truncated_pvalue(t, 1, np.inf, spans - t, rank, end) == pytest.approx(0.1)
    for count in (2, 7) if t > 0 else ():
        above = upper_share(
            lambda z, k=count: z ** (k - 1) * math.exp((t * t - z * z) / 2), np.maximum(spans, 0), t
        )
        found = truncated_f_pvalue(t, 1, count, np.inf, spans - t, rank)
        assert found == pytest.approx(above, rel=1e-7, abs=0)


@pytest.mark.parametrize("df", [4, 30, 1000])
def test_a_threshold_in_standard_errors_gives_the_truncated_t(df):
    for t in (2.1, 5, 200):
        spans = np.array([[-np.inf, -2], [2, np.inf]]) - t
        expected = stats.t.sf(t, df) / stats.t.sf(2, df)
        assert truncated_pvalue(t, 1, df, spans, 9) == pytest.approx(expected, rel=1e-8, abs=1e-300)


@pytest.mark.parametrize("width", [0.1, 1e-18])
def test_a_large_estimate_is_found_however_narrow_its_set(width):
    spans = np.array([[-width, width]])
    assert truncated_pvalue(2, 1, 140, spans, 20) > 0.5
    assert truncated_pvalue(-15, 1, 140, spans, 20) < 1e-10
    low, high = truncated_interval(15, 1, 140, spans, 20)
    assert 4 < low < 8 and 22 < high < 26


def test_an_undefined_estimate_gives_nan():
    for estimate, error, df in [(np.nan, 1, 9), (1, 0, 9), (1, np.nan, 9), (1, 1, 0)]:
        assert math.isnan(truncated_pvalue(estimate, error, df, LINE, 3))
        assert np.isnan(truncated_interval(estimate, error, df, LINE, 3)).all()


def corrected(fit, selection):
    """The arguments of a test of each slope."""
    (variance, df), loadings = selection.variance, fit.root.loadings[1:]
    errors = np.linalg.norm(loadings, axis=1) * variance**0.5
    sets = selection.truncation(fit.root, loadings)
    return [(b, e, df, s, selection.rank) for b, e, s in zip(fit.params[1:], errors, sets)]


@pytest.mark.parametrize("method", ["both", "subsets"])
def test_level_and_power(method):
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(9)]
    noise, ordinary, strong, covered, widths = [], [], [], [], []
    for _ in range(400):
        data = pd.DataFrame(rng.normal(size=(150, 10)), columns=[*names, "y"])
        data["y"] += 0.7 * data.x0
        first, *others = corrected(*search("y ~ " + " + ".join(names), data, method, "aic"))
        noise += [truncated_pvalue(*test) for test in others]
        ordinary += [2 * stats.t.sf(abs(b) / e, df) for b, e, df, *_ in others]
        low, high = truncated_interval(*first)
        strong.append(low > 0)
        covered.append(low < 0.7 < high)
        widths.append((high - low) / (2 * 1.977 * first[1]))
    assert np.mean(np.array(ordinary) < 0.05) > 0.25
    assert np.mean(np.array(noise) < 0.05) < 0.07 and stats.kstest(noise, "uniform").pvalue > 0.01
    assert np.mean(strong) > 0.98 and np.mean(covered) > 0.93 and np.median(widths) < 1.05


def test_level_of_the_joint_test_of_a_chosen_term():
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        data = pd.DataFrame(rng.integers(4, size=(80, 8)), columns=list("abcdefgh"))
        formula = "y ~ " + " + ".join(f"C({name})" for name in data)
        fit, selection = search(formula, data.assign(y=rng.normal(size=80)), "both", "aic")
        triangle, (variance, df) = fit.root, selection.variance
        for columns in fit.design.term_columns:
            basis = lost_directions(triangle, columns)
            part = basis @ (triangle.coordinates @ basis)
            length = np.linalg.norm(part)
            (spans,) = selection.truncation(triangle, part[None] / length)
            found.append(truncated_f_pvalue(length, variance**0.5, 3, df, spans, selection.rank))
    assert 0.025 < np.mean(np.array(found) < 0.05) < 0.075
