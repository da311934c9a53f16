"""HAC meats against dense sums, and the level of their tests on simulated series."""

import numpy as np
import pytest
from scipy import linalg, signal, special

from regkit.errors import RegkitError
from regkit.linalg import long_run
from regkit.linalg.long_run import LongRunDf, bartlett_sum, long_run_variance


def series(random, rho, *shape, lag=1):
    noise = random.normal(size=(shape[0] + 200, *shape[1:]))
    return signal.lfilter([1], [1, *[0] * (lag - 1), -rho], noise, axis=0)[200:]


def fitted(x, y):
    q = np.linalg.qr(np.column_stack([np.ones(len(y)), x]))[0]
    return q, y - q @ (q.T @ y)


def rejections(design, repeats):
    """The share of 5% tests that reject that all slopes are zero."""
    random, pvalues = np.random.default_rng(0), []
    for _ in range(repeats):
        x, y = design(random)
        q, residuals = fitted(x, y)
        meat, reference = long_run_variance(q, residuals)
        z = (q.T @ y)[1:]
        scale, df = reference.joint(np.eye(len(z)))
        wald = z @ np.linalg.solve(meat[1:, 1:], z)
        pvalues.append(special.fdtrc(len(z), df, scale * wald / len(z)))
    return np.mean(np.array(pvalues) < 0.05)


MONTHS = np.eye(12)[np.arange(180) % 12, 1:]
DESIGNS = {
    "persistent": (lambda r: series(r, 0.85, 250, 2).T, 0.10),
    "independent": (lambda r: series(r, 0, 250, 2).T, 0.07),
    "short": (lambda r: series(r, 0.7, 30, 2).T, 0.10),
    "trend": (lambda r: (np.arange(120), series(r, 0.7, 120)), 0.10),
    "event": (lambda r: (abs(np.arange(120) - 50) < 3, series(r, 0.5, 120)), 0.10),
    "seasonal": (lambda r: (MONTHS, series(r, 0.5, 180, lag=12)), 0.10),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_level_holds(name):
    design, most = DESIGNS[name]
    assert 0.02 < rejections(design, 600) <= most


def test_an_effect_of_three_standard_errors_is_usually_found():
    def design(random):
        x, errors = random.normal(size=(2, 250))
        return x, 3 * x / np.sqrt(250) + errors

    assert rejections(design, 300) > 0.75  # 0.85 if the variance were known


@pytest.mark.parametrize(("runs", "error"), [(90, 1e-10), (40, 0.02)])
def test_the_expected_meat_matches_dense_matrices(runs, error):
    random = np.random.default_rng(1)
    q, residuals = fitted(series(random, 0.8, 90, 2), series(random, 0.6, 90))
    model = long_run._working_model(q, residuals)
    edges = np.append(0, np.cumsum([len(run) for run in np.array_split(q, runs)]))
    middles = (edges[1:] + edges[:-1]) / 2
    kernel = long_run._kernel(np.abs(middles - middles[:, None]) / 90, 8)
    run_of, rest = np.repeat(np.arange(runs), np.diff(edges)), np.eye(90) - q @ q.T
    errors = linalg.toeplitz(np.fft.irfft(model.spectrum)[:90])
    expected = q.T @ (kernel[np.ix_(run_of, run_of)] * (rest @ errors @ rest)) @ q
    np.testing.assert_allclose(model.variance, q.T @ errors @ q, atol=1e-10)
    found = long_run._expected_meat(q, edges, kernel, model)
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_exact_correlations_give_their_autoregression():
    polynomial = np.convolve([1, -0.5], [1, 0.3])
    covariances = np.fft.irfft(np.abs(np.fft.rfft(polynomial, 512)) ** -2)[:30]
    np.testing.assert_allclose(long_run._autoregression(covariances, 1000), polynomial)


@pytest.mark.parametrize("count", [4, 5, 40, 3000])
def test_the_basis_and_the_units_do_not_matter(count):
    random = np.random.default_rng(2)
    q, residuals = fitted(series(random, 0.8, count, 2), series(random, 0.8, count))
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    meat, reference = long_run_variance(q, residuals)
    turned, same = long_run_variance(q @ rotation, residuals * 1e-30)
    np.testing.assert_allclose(turned * 1e60, rotation.T @ meat @ rotation, atol=1e-9 * meat.max())
    assert same.common_df == reference.common_df <= count - 3
    assert np.linalg.eigvalsh(meat)[0] > 0


def test_a_long_series_finds_a_variance_that_the_working_model_misses():
    random = np.random.default_rng(3)
    x = random.normal(size=200_000)
    meat, reference = long_run_variance(*fitted(x, x * random.normal(size=len(x))))
    np.testing.assert_allclose(meat.diagonal(), [1, 3], rtol=3 * np.sqrt(2 / reference.common_df))


def test_more_restrictions_than_df_can_be_tested():
    random = np.random.default_rng(4)
    meat, reference = long_run_variance(
        *fitted(random.normal(size=(100, 49)), series(random, 0, 100))
    )
    assert reference.common_df < 49
    assert np.linalg.matrix_rank(meat) == 50
    assert min(reference.joint(np.eye(49))) > 0


def test_equal_weights_give_hotellings_distribution():
    reference = LongRunDf(np.full(12, 1 / 12))
    for count in (1, 2, 7, 12):
        np.testing.assert_allclose(reference.joint(np.eye(count)), [(13 - count) / 12, 13 - count])
    assert np.isnan(reference.joint(np.eye(13))).all()


def test_a_perfect_fit_has_no_variance_and_a_wide_one_is_refused():
    assert not long_run_variance(np.full((4, 1), 0.5), np.zeros(4))[0].any()
    with pytest.raises(RegkitError, match="maxlags"):
        long_run_variance(np.eye(1100, 1001), np.ones(1100))


@pytest.mark.parametrize("lags", [0, 1, 4, 500])
@pytest.mark.parametrize("layout", ["plain", "gaps", "panels"])
def test_the_bartlett_sum_matches_its_definition(layout, lags):
    random = np.random.default_rng(5)
    scores, times, panels = random.normal(size=(60, 3)), np.arange(60), np.zeros(60)
    if layout != "plain":
        times = random.integers(0, 7, 60).cumsum()
    if layout == "panels":
        times, panels = np.tile(times[:20], 3), np.arange(60) // 20
    weights = (1 - np.abs(times - times[:, None]) / (lags + 1)).clip(0)
    expected = scores.T @ (weights * (panels == panels[:, None])) @ scores
    given = {"plain": (), "gaps": (times,), "panels": (times, panels)}[layout]
    np.testing.assert_allclose(bartlett_sum(scores, lags, *given), expected, atol=1e-10)


def test_absorbed_effects_count_against_the_residuals():
    random, meats = np.random.default_rng(6), []
    for _ in range(300):
        values = random.normal(size=(2, 3, 50))  # three years of weeks
        x, y = (values - values.mean(axis=1, keepdims=True)).reshape(2, -1)
        q = x / np.linalg.norm(x)
        meats.append(long_run_variance(q[:, None], y - q * (q @ y), absorbed=50)[0])
    assert np.mean(meats) == pytest.approx(1, abs=0.1)
