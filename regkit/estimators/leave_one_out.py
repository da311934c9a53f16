"""Ridge's exact leave-one-out errors, without a fit for each row."""

from collections.abc import Callable

import numpy as np

from regkit.arrays import TINY, Array
from regkit.errors import RegkitError
from regkit.estimators.penalty_path import Path, Problem, Settings
from regkit.linalg.block import Block
from regkit.linalg.factor import squared_norms
from regkit.runtime import progress
from regkit.sample.folds import refuse_frequencies
from regkit.sample.protocol import Sample
from regkit.sample.reduction import factor_of, wide_rows
from regkit.sample.rows import Rows

# With less than this left of a row's variance, or a column's, the shortcut loses its digits.
_LEFT = 1e-7
_NULL = 1e-12  # an eigenvalue over the largest that is only rounding


def has_shortcut(sample: Sample, settings: Settings) -> bool:
    """Whether the settings ask for leave-one-out errors that this module can give."""
    if settings.folds is None or settings.folds.cv or settings.l1_ratio is not None:
        return False
    return not sample.design.learns and not (settings.standardize and wide_rows(sample))


def _centred(problem: Problem, slopes: Array) -> Array:
    """Coefficients that give these slopes' combinations about their means."""
    top = problem.factor.matrix[0]
    if not problem.factor.columns.intercept:
        return slopes
    return np.column_stack([slopes @ top[1:-1] / -top[0], slopes])


def _unpenalised_axes(problem: Problem) -> Array:
    """Coefficients of an orthonormal basis of the intercept and the exempt columns."""
    free = np.zeros((problem.free.shape[1], len(problem.exempt)))
    free[:, problem.exempt] = problem.free.T
    axes = _centred(problem, free)
    if problem.factor.columns.intercept:
        return np.vstack([axes, np.eye(1, axes.shape[1]) / problem.factor.matrix[0, 0]])
    return axes


def _by_leverage(
    sample: Sample, problem: Problem, alphas: Array, path: Path
) -> Callable[[Block], Array]:
    """Without standardising, a row's error is its residual over one less its leverage."""
    squares, directions, _ = problem.spectrum(alphas.min())
    slopes = problem.slopes(directions, response=0.0)
    axes = np.vstack([_centred(problem, slopes), _unpenalised_axes(problem)])
    shares = np.ones((len(axes), len(alphas)))
    shares[: len(squares)] = 1 / (squares[:, None] + alphas)
    to_raw = sample.design.coding.to_raw
    to_axes, to_residuals = to_raw(axes.T), to_raw(-path.shifted.T, 1.0)

    def errors(block: Block) -> Array:
        left = 1 - np.square(block.times(to_axes)) @ shares
        return block.times(to_residuals) / np.where(left > _LEFT, left, np.nan)

    return errors


def _by_downdating(sample: Sample, problem: Problem, alphas: Array) -> Callable[[Block], Array]:
    """Each row changes the columns' scales, so each needs a spectrum of its own."""
    factor, count = problem.factor, problem.x.shape[1]
    columns = _centred(problem, problem.slopes(np.eye(count), response=0.0))
    unpenalised = factor.with_intercept(problem.slopes(np.zeros((1, count))))
    to_raw = sample.design.coding.to_raw
    to_x, to_y = to_raw(columns.T), to_raw(-unpenalised[0], 1.0)
    to_free = to_raw(_unpenalised_axes(problem).T)
    own = np.arange(len(problem.exempt))[problem.penalised] + factor.columns.intercept
    to_deviations = to_raw(np.eye(columns.shape[1])[:, own])
    to_deviations[0] -= (factor.columns.means - factor.columns.shift)[own]
    varies = (factor.spreads[:-1] > 0)[problem.penalised]
    to_deviations *= varies / problem.scales
    gram, products = problem.x.T @ problem.x, problem.y @ problem.x

    def errors(block: Block) -> Array:
        x, y, left = block.times(to_x), block.times(to_y), 1 - squared_norms(block.times(to_free))
        weight = factor.weight - block.dense[:, :1] ** 2
        variances = 1 - block.times(to_deviations) ** 2 / weight.clip(TINY)
        sound = (left > _LEFT) & (variances > _LEFT).all(axis=1)
        result = np.full((len(block), len(alphas)), np.nan)
        scales = np.where(varies, np.sqrt(variances[sound] * factor.weight / weight[sound]), 1.0)
        x, y, left = x[sound] / scales, y[sound, None], left[sound, None]
        without = gram / scales[:, None] / scales[:, :, None] - (x / left)[:, None] * x[:, :, None]
        squares, axes = np.linalg.eigh(without)
        along = np.stack([x, products / scales - x * y / left], axis=1) @ axes
        sums = squares[:, :, None] + alphas
        shares = 1 / np.where(sums > _NULL * squares[:, -1:, None], sums, np.inf)
        result[sound] = (y - np.einsum("ik,ika->ia", along.prod(axis=1), shares)) / left
        return result

    return errors


def left_one_out(sample: Sample, problem: Problem, alphas: Array, path: Path) -> Array:
    """The mean error of each penalty, and its standard error."""
    refuse_frequencies(sample)
    if sample.count < 2:
        raise RegkitError("Leaving one row out needs at least 2 rows.")
    if problem.settings.standardize:
        sample.in_memory("Leaving one row out at a time, with standardising,")
        errors = _by_downdating(sample, problem, alphas)
        size = 2_000_000 // (problem.x.shape[1] + 1) // (problem.x.shape[1] + len(alphas)) + 1
    else:
        errors, size = _by_leverage(sample, problem, alphas, path), 2048

    def refitted(row: int, block: Block) -> Array:
        """For the few rows that dominate a column, whose shortcut would lose its digits."""
        whole = sample.in_memory("Leaving out a row that dominates a column")
        places = whole.places
        rest = whole.at_positions(np.delete(places, row)).changed()
        coefficients = Problem(factor_of(rest), problem.settings, problem.exempt).path(alphas)[0]
        alone = whole.block(places[[row]], rest.shift)
        return alone.times(sample.design.coding.to_raw(-coefficients.T, 1.0))[0] * block.dense[0, 0]

    def sums(rows: Rows) -> Array:
        found = np.zeros((2, len(alphas)))
        with progress("Leaving rows out", rows.count, "row") as advance:
            for where, block in rows.blocks(size=size):
                squares = errors(block) ** 2
                for at in np.flatnonzero(np.isnan(squares[:, -1])).tolist():
                    squares[at] = refitted(where.start + at, block[at : at + 1]) ** 2
                found += [squares.sum(axis=0), block.dense[:, 0] ** -2 @ squares**2]
                advance(len(block))
        return found

    mean, second = sample.reduce(sums) / problem.factor.weight
    return np.array([mean, np.sqrt((second - mean**2).clip(0) / (sample.count - 1))])
