"""Absorption against dense dummies, on simulated panels."""

import pickle
import time

import numpy as np
import pytest
from scipy import linalg

from regkit.linalg import equations
from regkit.linalg.absorption import Absorption


def workers(seed, count=150, firms=30, moving=0.04, factors=2):
    """Few movers, so several components. The fourth factor is the first's cohort plus the third."""
    random = np.random.default_rng(seed)
    worker = np.repeat(np.arange(count), 5)
    moves = random.random(len(worker)) < moving
    home = random.integers(0, firms, count)[worker]
    firm = np.where(moves, random.integers(0, firms, len(worker)), home)
    year = np.tile(np.arange(5), count)
    age = random.integers(0, 6, count)[worker] + year
    parts = [worker, firm, year, age, firm // 3][:factors]
    codes = [np.unique(part, return_inverse=True)[1] for part in parts]
    return codes, [int(c.max()) + 1 for c in codes], random


def dummies(codes):
    return np.hstack([np.eye(c.max() + 1)[c] for c in codes])


def dense_basis(codes, weights):
    """The rank comes from the plain dummies, and heavy rows go first to keep the QR accurate."""
    plain = dummies(codes)
    triangle, pivots = linalg.qr(plain, mode="r", pivoting=True)
    kept = pivots[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-8)]
    order = np.argsort(-weights)
    scaled = (plain[:, kept] * np.sqrt(weights)[:, None])[order]
    return linalg.qr(scaled, mode="economic", pivoting=True)[0][np.argsort(order)]


def sweep_error(seed, factors, decades, **shape):
    codes, sizes, random = workers(seed, factors=factors, **shape)
    count = len(codes[0])
    weights = 10 ** random.uniform(-decades / 2, decades / 2, count)
    absorbed = Absorption(codes, sizes, weights if decades else None)
    columns = random.normal(size=(count, 2))
    whitened, basis = columns * np.sqrt(weights)[:, None], dense_basis(codes, weights)
    assert absorbed.rank == (basis.shape[1], True)
    null = absorbed.null_effects
    assert np.abs(sum(part[c] for part, c in zip(null, codes))).max() < 1e-8
    assert np.abs(null[0]).max() > 1e-3
    expected = whitened - basis @ (basis.T @ whitened)
    return np.linalg.norm(absorbed.apply(columns) - expected) / np.linalg.norm(whitened)


@pytest.mark.parametrize("factoring", [True, False])
@pytest.mark.parametrize(("decades", "error"), [(0, 1e-9), (6, 1e-8), (12, 1e-6)])
@pytest.mark.parametrize("factors", [2, 3, 5])
def test_panels_with_several_components(monkeypatch, factors, decades, error, factoring):
    if not factoring:
        monkeypatch.setattr(equations, "_DIRECT_LEVELS", 0)
    assert max(sweep_error(seed, factors, decades) for seed in range(4)) < error


@pytest.mark.parametrize("seed", range(12))
def test_larger_panels_meet_the_normal_equations(seed):
    codes, sizes, random = workers(seed, 2000, 200, 0.03)
    columns = random.normal(size=(10_000, 2))
    swept, effects = Absorption(codes, sizes, None).sweep(columns.copy())
    assert max(np.abs(np.bincount(c, swept[:, 0])).max() for c in codes) < 1e-10
    np.testing.assert_allclose(swept + sum(e[c] for e, c in zip(effects, codes)), columns)


@pytest.mark.parametrize("factors", [2, 4])
def test_null_effects_tell_which_combinations_are_identified(factors):
    codes, sizes, random = workers(3, factors=factors)
    null = np.concatenate(Absorption(codes, sizes, None).null_effects)
    plain = dummies(codes)
    new = plain[random.integers(0, len(plain), 300)]
    new[:, : sizes[0]] = np.roll(new[:, : sizes[0]], 1, axis=0)
    unknown = np.abs(new @ linalg.null_space(plain)).max(axis=1) > 1e-8
    assert 0 < unknown.sum() < 300
    np.testing.assert_array_equal(np.abs(new @ null) > 1e-5, unknown)


def test_a_long_chain_is_peeled_and_fitted_exactly():
    i = np.arange(200_000)
    block = np.arange(36)
    codes = [np.append(block // 6, 6 + i // 2), np.append(block % 6, 5 + (i + 1) // 2)]
    absorbed = Absorption(codes, [c.max() + 1 for c in codes], None)
    start = time.process_time()
    np.testing.assert_array_equal(absorbed.singletons, np.arange(absorbed.count) >= 36)
    assert absorbed.rank == (11 + len(i), True)
    assert time.process_time() - start < 10  # a pass for each link takes minutes
    swept = absorbed.apply(np.random.default_rng(0).normal(size=(absorbed.count, 1)))
    assert np.abs(swept[36:]).max() < 1e-8


@pytest.mark.parametrize("seed", range(10))
def test_singletons_match_repeated_removal(seed):
    random = np.random.default_rng(seed)
    codes = [np.unique(random.integers(0, s, 150), return_inverse=True)[1] for s in (70, 50, 9)]
    alone = np.zeros(150, dtype=bool)
    for _ in range(150):
        for c in codes:
            alone |= np.bincount(c, ~alone)[c] == 1
    found = Absorption(codes, [c.max() + 1 for c in codes], random.random(150)).singletons
    np.testing.assert_array_equal(found, alone)


@pytest.mark.parametrize("factors", [1, 2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_leverage_of_a_few_rows(factors, weighted):
    codes, sizes, random = workers(1, factors=factors)
    weights = random.lognormal(size=750) if weighted else np.ones(750)
    expected = np.square(dense_basis(codes, weights)).sum(axis=1)
    rows = np.append(np.argsort(-expected)[:8], [5, 5, 700])
    absorbed = Absorption(codes, sizes, weights if weighted else None)
    np.testing.assert_allclose(absorbed.leverage_of(rows), expected[rows], atol=1e-10)
    assert "_dense_root" not in vars(absorbed)
    np.testing.assert_allclose(absorbed.leverage, expected, atol=1e-10)


def test_reweighting_shares_the_structure_and_not_the_weights():
    codes, sizes, random = workers(2, factors=3)
    first, columns = Absorption(codes, sizes, None), random.normal(size=(750, 2))
    plain, weights = first.apply(columns), random.lognormal(size=750)
    second = first.reweighted(random.lognormal(size=750)).reweighted(weights)
    whitened, basis = columns * np.sqrt(weights)[:, None], dense_basis(codes, weights)
    expected = whitened - basis @ (basis.T @ whitened)
    np.testing.assert_allclose(second.apply(columns), expected, atol=1e-9)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(second)).apply(columns), expected, 0, 1e-9)
    np.testing.assert_allclose(second.reweighted(None).apply(columns), plain, atol=1e-9)
    assert second.singletons is first.singletons
    assert second.null_effects is first.null_effects


@pytest.mark.parametrize("sizes", [(120, 100), (30_000, 100)])
def test_effects_from_sums_with_narrow_codes(sizes):
    random = np.random.default_rng(0)
    count = 300_000
    codes = [random.permutation(count) % size for size in sizes]
    narrow = [c.astype(np.int8 if size < 128 else np.int16) for c, size in zip(codes, sizes)]
    weights = random.lognormal(size=count)
    column = sum(random.normal(size=size)[c] for c, size in zip(codes, sizes))
    sums = [np.bincount(c, weights * column)[:, None] for c in codes]
    absorbed = Absorption(narrow, sizes, weights)

    def error(**options):
        effects = absorbed.effects(sums, **options)
        return np.abs(sum(e[c, 0] for e, c in zip(effects, codes)) - column).max()

    assert error() < 1e-9 < error(tolerance=1e-3) < 0.1
    assert np.abs(absorbed.apply(np.column_stack([column] * 3))).max() < 1e-8
    assert all(kept is given for kept, given in zip(absorbed.codes, narrow))
