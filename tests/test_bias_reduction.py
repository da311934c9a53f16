"""CR2 against estimatr, and against Pustejovsky and Tipton's formulas in dense matrices."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, special

from regkit.errors import RegkitError
from regkit.linalg import cluster_df
from regkit.linalg.absorption import Absorption
from regkit.linalg.bias_reduction import cr2
from regkit.linalg.cluster_df import MeatMoments

REFERENCE = json.loads((Path(__file__).parent / "reference/bias_reduction.json").read_text())
DATA = {name: np.array(values) for name, values in REFERENCE["data"].items()}


def fitted(x, y, clusters, weights, effects):
    """The coefficients' loadings, the meat and its terms."""
    absorption, both = None, np.column_stack([x, y])
    if effects:
        absorption = Absorption(effects, [c.max() + 1 for c in effects], weights)
        both = absorption.apply(both)
    elif weights is not None:
        both = both * np.sqrt(weights)[:, None]
    q, triangle = np.linalg.qr(both[:, :-1])
    residuals = both[:, -1] - q @ (q.T @ both[:, -1])
    return np.linalg.inv(triangle), *cr2(q, residuals, clusters, weights, absorption)


def dense(x, y, clusters, weights, effects, contrasts):
    """The covariance of some contrasts, and the df of the Wishart distribution that matches it."""
    design = np.hstack([x, *(np.eye(c.max() + 1)[c] for c in effects)])
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    solver = np.linalg.pinv(design * roots[:, None], 1e-10) * roots
    annihilator, estimator = np.eye(len(y)) - design @ solver, contrasts @ solver[: x.shape[1]]
    p = []
    for g in np.unique(clusters):
        rows = annihilator[clusters == g]
        values, vectors = np.linalg.eigh(rows @ rows.T)
        root = vectors[:, values > 1e-9] * values[values > 1e-9] ** -0.25
        p.append(estimator[:, clusters == g] @ root @ root.T @ rows)
    scores = np.array(p) @ y
    p = linalg.inv(linalg.sqrtm(np.einsum("gsn,gtn->st", p, p))) @ np.array(p)
    inner = np.einsum("gsn,htn->stgh", p, p)
    variance = np.einsum("stgh,tsgh", inner, inner) + np.einsum("ssgh,ttgh", inner, inner)
    return scores.T @ scores, len(contrasts) * (len(contrasts) + 1) / variance


@pytest.mark.parametrize("case", REFERENCE["fits"], ids=lambda c: f"{c['effects']}{c['weighted']}")
def test_errors_and_df_match_estimatr(case):
    effects = [DATA[name] for name in case["effects"]]
    x = np.column_stack([DATA["x"], DATA["z"], np.ones(120)][: 2 if effects else 3])
    weights = DATA["w"] if case["weighted"] else None
    loadings, meat, terms = fitted(x, DATA["y"], DATA["cluster"], weights, effects)
    np.testing.assert_allclose(np.diag(loadings @ meat @ loadings.T)[:2] ** 0.5, case["se"], 1e-8)
    np.testing.assert_allclose(terms.df(loadings[:2]), case["df"], 1e-8)


@pytest.mark.parametrize("weighting", ["none", "row", "unit"])
@pytest.mark.parametrize("effects", ["", "u", "t", "ut", "utsv", "c", "ct", "cr"])
@pytest.mark.parametrize("count", [5, 30])
def test_every_form_matches_the_dense_formulas(monkeypatch, count, effects, weighting):
    monkeypatch.setattr(cluster_df, "_WORKSPACE", 200)
    random = np.random.default_rng(count)
    unit = random.integers(0, 45, 150)
    clusters = np.unique(unit**2 * count // 45**2, return_inverse=True)[1]
    factors = {"u": unit, "c": clusters, "v": 2 * clusters + random.integers(0, 2, 150)}
    factors |= {"t": random.integers(0, 6, 150), "s": random.integers(0, 3, 150)}
    factors["r"] = clusters // 2
    effects = [np.unique(factors[name], return_inverse=True)[1] for name in effects]
    weights = random.lognormal(size=150)
    weights = {"none": None, "row": weights, "unit": weights[unit]}[weighting]
    x, y = random.normal(size=(150, 4)) ** 3, random.normal(size=150)
    loadings, meat, terms = fitted(x, y, clusters, weights, effects)
    assert isinstance(terms.compact, MeatMoments)
    for restrictions in (1, 2, 3):
        contrasts = random.normal(size=(restrictions, 4))
        covariance, wishart = dense(x, y, clusters, weights, effects, contrasts)
        along, df = contrasts @ loadings, wishart - restrictions + 1
        np.testing.assert_allclose(along @ meat @ along.T, covariance, 1e-7)
        for form in (terms, terms.compact):
            expected = (df / wishart, df) if df > 0 else (np.nan, np.nan)
            np.testing.assert_allclose(form.joint(along.T), expected, 1e-7)
            if restrictions == 1:
                np.testing.assert_allclose(form.df(along), df, 1e-7)


def test_many_loadings_get_the_df_that_each_would():
    random = np.random.default_rng(0)
    x, y, clusters = random.normal(size=(4000, 3)), random.normal(size=4000), np.arange(4000) // 2
    terms, loadings = fitted(x, y, clusters, None, [])[2], random.normal(size=(50_000, 3))
    together = terms.df(loadings)
    np.testing.assert_allclose(together[-5:], terms.df(loadings[-5:]), 1e-10)
    assert sum(part.size for part in vars(terms.compact).values()) == 3 * 3 + 6 * 6


def test_a_direction_inside_one_cluster_has_no_df():
    clusters = np.arange(60) // 6
    x = np.column_stack([clusters == 0, clusters > 0]) * 1.0
    loadings, _, terms = fitted(x, np.sin(np.arange(60)), clusters, None, [])
    np.testing.assert_allclose(terms.df(loadings), [np.nan, 8])
    assert np.isnan(terms.joint(np.eye(2))).all()


def test_a_joint_test_on_nine_unequal_clusters_holds_its_level():
    random = np.random.default_rng(0)
    clusters, rejected = np.repeat(np.arange(9), [5, 5, 8, 10, 12, 15, 25, 40, 80]), []
    for _ in range(600):
        values = random.normal(size=(200, 4)) + random.normal(size=(9, 4))[clusters]
        q, y = np.linalg.qr(np.column_stack([np.ones(200), values[:, :3]]))[0], values[:, 3]
        z = q.T @ y
        meat, terms = cr2(q, y - q @ z, clusters)
        scale, df = terms.joint(np.eye(4)[:, 1:])
        wald = z[1:] @ np.linalg.solve(meat[1:, 1:], z[1:])
        rejected.append(special.fdtrc(3, [df, 8], [scale * wald / 3, wald / 3]) < 0.05)
    hotelling, by_clusters = np.mean(rejected, axis=0)
    assert 0 < hotelling <= 0.07 < by_clusters


def test_too_many_crossing_levels_are_refused():
    rows = np.arange(100_000)
    absorption = Absorption([rows // 10], [10_000], None)
    with pytest.raises(RegkitError, match="10,000 absorbed levels that cross"):
        cr2(np.ones((len(rows), 1)), np.ones(len(rows)), rows % 10, None, absorption)


def test_effects_alone_leave_nothing_to_estimate():
    clusters = np.arange(20) // 4
    meat, terms = cr2(
        np.empty((20, 0)), np.ones(20), clusters, None, Absorption([clusters], [5], None)
    )
    assert meat.shape == (0, 0)
    assert terms.compact.df(np.empty((0, 0))).shape == (0,)
