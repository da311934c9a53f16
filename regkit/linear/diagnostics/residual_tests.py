"""Tests of a fit's assumptions. Each gives a statistic, a p-value and the size of the problem."""

import math

import numpy as np
import scipy  # it loads scipy.special on first use, which a bare fit never needs

from regkit.arrays import Array
from regkit.estimators.least_squares import with_response
from regkit.estimators.linear_fit import LinearFit
from regkit.formula.parsing import enclosed
from regkit.inference.distributions import f_pvalue
from regkit.inference.findings import Outcome
from regkit.inference.projection import coordinates, orthonormal_rows, outside
from regkit.linalg.block import Block, gram
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import span
from regkit.sample.reduction import triangle_of

# Past this many regressors, White's test uses the fitted values and their squares.
WHITE_COLUMNS = 10
# Shares that are only rounding: of an added column's norm; of a sum of squares; of the largest
# eigenvalue of White's products; and of the variance, for squared residuals that never vary.
NEW_COLUMN, _OF_SQUARES, _OF_EIGENVALUE, _NO_SPREAD = 1e-8, 1e-12, 1e-11, 1e-20
# Imhof's integral needs weights that differ by the first, and is good to the second.
_EQUAL_WEIGHTS, _IMHOF_ERROR = 1e-9, 1e-13
_POWER_TOLERANCE = 1e-4  # a Box-Cox power is read to two decimals


def _standardised(values: Array, centre: bool) -> Array:
    values = values - values.mean() if centre else values
    return values / (np.abs(values).max() or 1.0)


def added_columns(fit: LinearFit, residuals: Array, columns: Array) -> Outcome:
    """The F-test of more columns. Its size is the share of the residual variance they explain."""
    floor = NEW_COLUMN * np.sqrt(squared_norms(columns.T) * _gain(fit))
    basis = span(outside(fit, fit.rows.weigh(columns)), floor)
    count, explained = basis.shape[1], float(np.square(residuals @ basis).sum())
    df = fit.df_resid - count
    if not count or df < 1:
        return Outcome()
    statistic = explained / count / (max(fit.ssr - explained, np.finfo(float).eps * fit.ssr) / df)
    return Outcome(statistic, float(f_pvalue(statistic, count, df)), count, explained / fit.ssr)


def _gain(fit: LinearFit) -> float:
    """Roughly, how whitening scales a squared norm."""
    return math.exp(-fit.source.log_det / fit.nobs)


def reset(fit: LinearFit, residuals: Array, fitted: Array) -> Outcome:
    if not fit.df_model:
        return Outcome()
    z = _standardised(fitted - fit.rows.offset, fit.spans_constant)
    return added_columns(fit, residuals, np.array([z * z, z * z * z]).T)


def best_square(fit: LinearFit, residuals: Array) -> str | None:
    """The numeric term whose square explains most, if that is significant."""
    rows, found = fit.rows, {}
    singles = [term[0] for term in fit.design.formula.terms if len(term) == 1]
    for i in singles[:30]:
        variable = fit.design.variables[i]
        if variable.levels is None and variable.fields is None:
            z = _standardised(rows.used(rows.values[i][0]).astype(float), fit.spans_constant)
            outcome = added_columns(fit, residuals, (z * z)[:, None])
            if outcome.pvalue < 0.05:
                found[enclosed(variable.expression, "()")] = outcome.size
    return max(found, key=found.__getitem__, default=None)


def unequal_variance(fit: LinearFit, residuals: Array, fitted: Array) -> tuple[Outcome, Outcome]:
    """The studentised Breusch-Pagan test, and White's.

    The first's size is the ratio of the residuals' spread in the fifths of the rows with the
    highest and lowest predicted variance; the second's is the share of squares explained.
    """
    squares, counts = fit.rows.per_observation(residuals) ** 2 / fit.scale, fit.rows.frequencies
    rows = with_response(fit.rows, squares)
    triangle, count = triangle_of(rows), rows.nobs
    explained, slopes = float(np.square(triangle.coordinates[1:]).sum()), triangle.rank - 1
    total = explained + triangle.ssr
    if not slopes or not total > _NO_SPREAD * count:
        return Outcome(), Outcome()
    to_basis = rows.design.coding.to_raw(triangle.basis)
    to_predicted = to_basis @ triangle.coordinates
    predicted = rows.each(lambda _, block: block.times(to_predicted), plain=True)
    order = np.argsort(predicted) if counts is not None else None
    if counts is None or order is None:
        low, high = np.quantile(predicted[:: count // 50_000 + 1], [0.2, 0.8])
    else:
        low, high = predicted[
            order[counts[order].cumsum().searchsorted(np.array([0.2, 0.8]) * count)]
        ]
    most, least = (
        np.average(squares[some], weights=None if counts is None else counts[some])
        for some in (predicted >= high, predicted <= low)
    )
    ratio = math.sqrt(most / max(least, _OF_SQUARES))
    statistic = count * explained / total
    pagan = Outcome.chi_square(statistic, slopes, ratio)
    z, centred = _standardised(fitted, True), squares - np.average(squares, weights=counts)

    def products(where: slice, block: Block) -> Array:
        if slopes > WHITE_COLUMNS:
            base = np.array([np.ones(len(block)), z[where]])
        else:
            base = block.times(to_basis).T * count**0.5
        pairs = [(i, j) for i in range(len(base)) for j in range(i + 1)]
        columns = np.empty((len(pairs) + 1, len(block)))
        for out, (i, j) in zip(columns, pairs):
            np.multiply(base[i], base[j], out=out)
        columns[-1] = centred[where]
        return gram((columns if counts is None else columns * np.sqrt(counts[where])).T)

    sums = rows.total(products, size=4096, plain=True)
    values, vectors = np.linalg.eigh(sums[:-1, :-1])
    live = values > _OF_EIGENVALUE * values[-1]
    share = np.square(sums[-1, :-1] @ vectors[:, live]) @ (1 / values[live]) / total
    df = live.sum() - 1
    if not 0 < df < count - 1:
        return pagan, Outcome()
    return pagan, Outcome.chi_square(count * share, int(df), share)


def _differences(matrix: Array, pairs: tuple[Array, Array]) -> Array:
    return matrix[pairs[0]] - matrix[pairs[1]]


def _spread_back(changes: Array, pairs: tuple[Array, Array], count: int) -> Array:
    """The transpose of `_differences`."""
    result = np.zeros((count, changes.shape[1]))
    result[pairs[0]] = changes
    result[pairs[1]] -= changes
    return result


def _outside_all(fit: LinearFit, columns: Array) -> Array:
    """Like `outside`, for whitened columns that absorbed effects have not been taken from."""
    return outside(fit, fit.rows.weigh(fit.rows.unweighted(columns)) if fit.absorbed else columns)


def durbin_watson(fit: LinearFit, residuals: Array, pairs: tuple[Array, Array]) -> Outcome:
    """The p-value is against positive correlation; the size is the correlation implied.

    `pairs` gives each row that follows another, and that other row.
    """
    count, df, links = fit.nobs, fit.df_resid, len(pairs[0])
    if links < 2 or df < 2 or count > len(residuals):  # frequencies leave no order
        return Outcome()
    statistic = float(np.square(_differences(residuals, pairs)).sum() / fit.ssr)
    if count < 100:
        changes = _differences(_outside_all(fit, np.eye(count)), pairs)
        values = np.linalg.eigvalsh(changes.T @ changes)[-int(df) :]
        mean, pvalue = values.mean(), _below_zero(values - statistic)
    else:
        if fit.absorbed is None and count * fit.df <= 5e6:
            inside = orthonormal_rows(fit)
        else:  # random vectors estimate the same traces, which are small corrections here
            probes = (
                np.random.default_rng(0)
                .choice([-1.0, 1.0], (min(2 + 1_000_000 // count, 200), count))
                .T
            )
            inside = (probes - _outside_all(fit, probes)) / math.sqrt(probes.shape[1])
        changes = _differences(inside, pairs)
        turned = _spread_back(changes, pairs, count)
        inner = 2 * links + 2 * int(np.isin(pairs[0], pairs[1]).sum()) + 2 * links
        first = 2 * links - np.square(changes).sum()
        second = inner - np.square(turned).sum() - np.square(_outside_all(fit, turned)).sum()
        mean = first / df
        variance = 2 * (second - first * mean) / (df * (df + 2))
        pvalue = (
            scipy.special.ndtr((statistic - mean) / math.sqrt(variance))
            if variance > 0
            else math.nan
        )
    size = float(np.clip((mean - statistic) / 2 * count / links, -1, 1))
    return Outcome(statistic, float(pvalue), math.nan, size)


def _below_zero(weights: Array) -> float:
    """The chance that a weighted sum of squared normals is negative, by Imhof's integral."""
    if np.ptp(weights) < _EQUAL_WEIGHTS:
        return math.nan
    scaled = np.outer(np.exp(np.arange(-33, 33, 0.06)), weights / np.abs(weights).max())
    heights = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(
        -np.log1p(scaled**2).sum(axis=1) / 4
    )
    return float(np.clip(0.5 - 0.06 * heights.sum() / np.pi, _IMHOF_ERROR, 1 - _IMHOF_ERROR))


def breusch_godfrey(fit: LinearFit, residuals: Array, pairs: tuple[Array, Array]) -> Outcome:
    """Of order one; its size is the coefficient of the previous residual.

    Absorbed effects correlate the residuals by themselves, so it is not defined with them.
    """
    if fit.nobs > len(residuals):
        return Outcome()
    lagged = np.zeros((fit.nobs, 1))
    lagged[pairs[0], 0] = residuals[pairs[1]]
    own = float(np.square(lagged).sum() - np.square(coordinates(fit, lagged)).sum())
    if fit.absorbed or fit.df_resid < 2 or own < _OF_SQUARES * fit.ssr:
        return Outcome()
    slope = float(residuals @ lagged[:, 0]) / own
    statistic = fit.nobs * slope**2 * own / fit.ssr
    return Outcome.chi_square(statistic, 1, slope)


def jarque_bera(residuals: Array, counts: Array | None = None) -> tuple[Outcome, float]:
    """The test, whose size is the skewness, and the excess kurtosis. Weighted residuals of rows
    that stand for several observations come with those `counts`."""
    z = residuals if counts is None else residuals / np.sqrt(counts)
    z = z - np.average(z, weights=counts)
    squares = z * z
    second, third, fourth = (
        float(np.average(v, weights=counts)) for v in (squares, squares * z, squares * squares)
    )
    skewness, kurtosis = third / (second or math.nan) ** 1.5, fourth / (second or math.nan) ** 2 - 3
    statistic = (len(z) if counts is None else counts.sum()) / 6 * (skewness**2 + kurtosis**2 / 4)
    return Outcome.chi_square(statistic, 2, skewness), kurtosis


def box_cox(fit: LinearFit) -> float:
    """The power of a positive, untransformed response that maximises the likelihood."""
    from scipy.optimize import minimize_scalar

    formula, rows = fit.design.formula, fit.rows
    if formula.expressions[0].direct is None or formula.offsets or rows.response.min() <= 0:
        return math.nan
    if not fit.spans_constant:
        return math.nan
    logs = np.log(rows.response)
    logs -= np.average(
        logs, weights=rows.frequencies
    )  # dividing by the geometric mean cancels the Jacobian

    def squares(power: float) -> float:
        z = rows.weigh((np.expm1(power * logs) / power if power else logs)[:, None])
        return float(np.square(z).sum() - np.square(coordinates(fit, z)).sum())

    with np.errstate(over="ignore", invalid="ignore"):
        return float(
            minimize_scalar(squares, bounds=(-3, 3), options={"xatol": _POWER_TOLERANCE}).x
        )
