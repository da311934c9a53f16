"""How probable a fit makes a response below each row's, at it, and above it."""

from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.special on first use

from regkit.arrays import Array
from regkit.errors import Unavailable, check_count
from regkit.estimators.glm.families import is_fraction
from regkit.estimators.glm.fit import LikelihoodFit


class Chances(NamedTuple):
    """Each keeps its digits where it is small."""

    below: Array
    above: Array
    up_to: Array  # below, or at the response
    onwards: Array


def trials_of(fit: LikelihoodFit) -> Array:
    rows = fit.rows
    return (
        np.ones(rows.count)
        if fit.trials is None
        else rows.used(rows.table.column(fit.trials).numbers) * 1.0
    )


def has_distribution(fit: LikelihoodFit) -> bool:
    """Whether the fit says more of the response than its mean and variance."""
    if not fit.is_discrete:
        return not fit.quasi and fit.dispersion > 0
    return not (fit.quasi or is_fraction(fit.rows.response * trials_of(fit)).any())


def count_tails(fit: LikelihoodFit, y: Array, index: Array) -> tuple[Array, Array]:
    """The chances of a count of at most `y`, and of more. Under `trials`, it is of successes."""
    special, mean, after = scipy.special, fit.link.mean(index), np.maximum(y + 1, 1)
    if fit.is_binary:
        rest = trials_of(fit) - y
        some = np.maximum(rest, 1)
        low = np.where(rest > 0, special.betainc(some, after, fit.link.rest(index)), 1.0)
        high = special.betainc(after, some, mean) * (rest > 0)
    elif alpha := fit.family.alpha:
        share = 1 / (1 + alpha * mean)
        low = special.betainc(1 / alpha, after, share)
        high = special.betainc(after, 1 / alpha, alpha * mean * share)
    else:
        low, high = special.gammaincc(after, mean), special.gammainc(after, mean)
    return low * (y >= 0), np.where(y < 0, 1.0, high)


def chances(fit: LikelihoodFit, index: Array) -> Chances:
    y = fit.rows.response
    if fit.is_discrete:
        y = np.rint(y * trials_of(fit))
        (below, onwards), (up_to, above) = (count_tails(fit, y - n, index) for n in (1, 0))
        return Chances(below, above, up_to, onwards)
    precisions = np.ones(len(y)) if fit.rows.precisions is None else fit.rows.precisions
    low, high = fit.family.tails(y, fit.link.mean(index), fit.dispersion / precisions)
    atom = np.isin(y, fit.family.edges)
    return Chances(
        np.where(atom, 0.0, low), high, np.nan_to_num(low, nan=1.0), np.where(atom, 1.0, high)
    )


def quantile_residuals(fit: LikelihoodFit, index: Array, seed: int) -> Array:
    """Dunn and Smyth's: standard normal if the model is right, whatever the family."""
    check_count("seed", seed, 0)
    if not has_distribution(fit):
        raise Unavailable(
            "Quantile residuals need the response's distribution, which this fit does not give: "
            "it is a quasi-likelihood, or perfect, or its counts are not whole. Use resid_pearson."
        )
    # Its own stream, or data simulated from the same seed would share the draws.
    found, draws = chances(fit, index), np.random.default_rng([seed, 1]).random(len(index))
    below = found.below + draws * (found.up_to - found.below)
    above = found.onwards + draws * (found.above - found.onwards)
    z = scipy.special.ndtri(np.maximum(np.minimum(below, above), np.finfo(float).tiny))
    return np.where(below < above, z, -z)
