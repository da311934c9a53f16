"""The variances and correlations of a mixed model, and their intervals."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import scipy

from regkit.arrays import Array
from regkit.errors import check_level, warn
from regkit.estimators.mixed.groupings import Grouping
from regkit.estimators.mixed.record import MixedFit
from regkit.linalg.mixed.profile import Profile

# A lower limit below this share of the upper one is zero, to the search's precision.
_ZERO = 1e-8


def entries(grouping: Grouping) -> Iterator[tuple[int, int]]:
    """Each variance, then each covariance that the model has."""
    yield from ((j, j) for j in range(len(grouping.names)))
    for block in grouping.blocks:
        yield from itertools.combinations(range(block.start, block.stop), 2)


def correlation(grouping: Grouping, i: int, j: int) -> float:
    matrix = grouping.in_units
    if not (spread := math.sqrt(matrix[i, i]) * math.sqrt(matrix[j, j])):
        return math.nan
    rank = next(r for r, block in zip(grouping.ranks, grouping.blocks) if i < block.stop)
    return float(np.sign(matrix[i, j]) if rank == 1 else np.clip(matrix[i, j] / spread, -1, 1))


def components(fit: MixedFit) -> pd.DataFrame:
    labels, values = [], []
    for grouping in fit.groupings:
        names, matrix = grouping.names, grouping.in_units
        for i, j in entries(grouping):
            label = f"sd({names[i]})" if i == j else f"cor({names[i]}, {names[j]})"
            labels.append((grouping.name, label))
            estimate = math.sqrt(matrix[i, i]) if i == j else correlation(grouping, i, j)
            values.append((matrix[i, j], estimate))
    index = pd.MultiIndex.from_tuples([*labels, ("Residual", "sd")], names=["group", "term"])
    values.append((fit.dispersion, math.sqrt(fit.dispersion)))
    return pd.DataFrame(values, index, ["variance", "estimate"])


def _variance(weights: Array, shares: Array, ratio: float) -> tuple[float, Array, float]:
    return float(weights @ shares) * ratio, weights * ratio, float(weights @ shares)


def _correlation(weights: Array, shares: Array, ratio: float) -> tuple[float, Array, float]:
    cross, first, second = weights @ shares
    spread = math.sqrt(first * second)
    slope = weights[0] - cross / 2 * (weights[1] / first + weights[2] / second)
    return cross / spread, slope / spread, 0.0


def intervals(fit: MixedFit, alpha: float) -> pd.DataFrame:
    check_level(alpha)
    point, found = fit.maximum("Profiling the likelihood"), []
    limits = partial(Profile(point).limits, rise=float(scipy.special.chdtri(1, alpha)))
    for grouping, basis, span in zip(fit.groupings, point.likelihood.bases, point.products.spans):
        rows, lowest = grouping.loadings @ basis, {}
        weights = np.zeros((len(rows), len(rows), len(point.likelihood.flat)))
        weights[:, :, span] = np.kron(rows, rows).reshape(len(rows), len(rows), -1)
        for i, j in entries(grouping):
            if i == j:
                low, high = limits(partial(_variance, weights[i, i]))
                lowest[i] = 0.0 if low < _ZERO * high else low
                found.append(np.sqrt(np.array([lowest[i], high]) * fit.dispersion))
            elif lowest[i] and lowest[j]:
                ends = np.array(limits(partial(_correlation, weights[[i, i, j], [j, i, j]])))
                found.append(np.where(np.abs(ends) > 1 - _ZERO, np.sign(ends), ends))
            else:  # beside a variance near zero, any correlation fits as well
                found.append(np.array([-1.0, 1.0]))
    residual = limits(lambda shares, ratio: (ratio, 0 * shares, 1.0))
    low, high = np.array([*found, np.sqrt(np.array(residual) * fit.dispersion)]).T
    if np.isnan([low, high]).any():
        warn("A limit is NaN: the likelihood is too flat for it to be found. Use fewer slopes.")
    return components(fit)[["estimate"]].assign(conf_low=low, conf_high=high)


def predicted_effects(fit: MixedFit, k: int) -> tuple[Array, Array]:
    """Each group's effects and their conditional covariance, in the order of the labels."""
    grouping = fit.groupings[k]
    loadings, conditional = grouping.loadings, fit.effect_errors.conditional[k]
    covariances = fit.dispersion * (loadings @ conditional.T @ loadings.T)
    return (loadings @ grouping.effects).T[grouping.order], covariances[grouping.order]
