"""The negative binomial's alpha, by maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy

from regkit.arrays import Array
from regkit.estimators.glm.families import Family, NegativeBinomialFamily, PoissonFamily
from regkit.estimators.glm.maximum import Maximum, maximise
from regkit.estimators.glm.problem import Problem, weighted_sums
from regkit.estimators.newton import NotConverged
from regkit.links import Link
from regkit.sample.predictor import Predictor
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

_MOST_ROUNDS, _MOST_MOVES = 100, 60
# A relative change in any variance: converged below the first, and rounding below the second.
_CONVERGED, _STALLED = 1e-11, 1e-7
_NO_EXCESS = 1e-9  # a variance this near the Poisson's is the Poisson's
_SUMMED = 2000  # counts up to this have their gamma functions as sums, which do not cancel


def _frequencies(rows: Rows) -> pd.Series:
    codes, counts = pd.factorize(rows.response)
    return pd.Series(np.bincount(codes, rows.weights), counts)


def _gamma_parts(counts: pd.Series, alpha: float) -> Array:
    """The first two derivatives in log(alpha) of the sum of log(1 + alpha j) over j < y."""
    y, theta = counts.index.to_numpy(), 1 / alpha
    top = int(min(y.max(), _SUMMED))
    shares = np.arange(top) / (np.arange(top) + theta)
    sums = np.pad(np.cumsum([shares, shares * (1 - shares)], axis=1), [(0, 0), (1, 0)])
    parts = sums[:, np.minimum(np.rint(y), top).astype(np.intp)]
    if (large := y > top).any():
        ends = np.append(y[large], top) + theta
        first, second = theta * scipy.special.psi(ends), theta**2 * scipy.special.zeta(2, ends)
        first, second = first[:-1] - first[-1], second[:-1] - second[-1]
        parts[:, large] += [y[large] - top - first, first + second]
    return parts @ counts.to_numpy()


def _means(
    link: Link, at: Predictor, ignored: Callable[[Batch], Array] | None, batch: Batch
) -> Array:
    means = link.mean(batch.index(at))
    return np.where(ignored(batch), 0.0, means) if ignored else means


def _mean_parts(means: Callable[[Batch], Array], alpha: float, batch: Batch) -> Array:
    """The same derivatives, of the part of the likelihood that has the means."""
    y, mean = batch.response, means(batch)
    share = alpha * mean / (1 + alpha * mean)
    first = (np.log1p(alpha * mean) - share) / alpha
    return weighted_sums(
        batch, first - y * share, share**2 / alpha - first - y * share * (1 - share)
    )


def _excess(means: Callable[[Batch], Array], batch: Batch) -> Array:
    y, mean = batch.response, means(batch)
    return weighted_sums(batch, np.square(y - mean) - y, np.square(mean))


def _best(found: Maximum, counts: pd.Series, alpha: float) -> float:
    """For fixed means, by Newton's method on the logarithm."""
    problem = found.problem
    means = partial(_means, problem.link, found.predictor, problem.ignored)
    for _ in range(_MOST_MOVES):
        parts = problem.sample.sum(partial(_mean_parts, means, alpha))
        slope, bend = parts + _gamma_parts(counts, alpha)
        move = float(np.clip(-slope / bend, -1, 1)) if bend < 0 else math.copysign(1, slope)
        alpha *= math.exp(move)
        if abs(move) < 0.03 or alpha * problem.mean < _NO_EXCESS:  # the next round does the rest
            break
    return alpha


def with_best_alpha(problem: Problem) -> Maximum:
    """The Poisson fit, if the counts vary no more than that allows."""
    found = poisson = maximise(replace(problem, family=PoissonFamily()))
    sample, mean = found.problem.sample, problem.mean
    means = partial(_means, problem.link, found.predictor, found.problem.ignored)
    excess, squares = sample.sum(partial(_excess, means))
    counts = sample.reduce(_frequencies, partial(pd.Series.add, fill_value=0))
    # A few large counts that are fitted closely can hide the spread of the others from the score.
    alpha, change = _best(found, counts, excess / squares if excess > 0 else 1.0), math.inf
    for _ in range(_MOST_ROUNDS):
        if alpha * mean < _NO_EXCESS:
            return poisson
        family = NegativeBinomialFamily(float(alpha))
        found = maximise(replace(found.problem, family=family), found.predictor)
        last, alpha = alpha, _best(found, counts, alpha)
        before, change = change, abs(alpha - last) * mean / (1 + alpha * mean)
        if change < _CONVERGED or before <= change < _STALLED:
            return found if excess > 0 else max(poisson, found, key=log_likelihood)
    raise NotConverged(
        "The negative binomial's dispersion did not converge: the counts say too little about it. "
        "Use rk.Poisson with quasi=True or a robust covariance."
    )


def _saturated(family: Family, batch: Batch) -> Array:
    return weighted_sums(batch, family.saturated(batch.response, 1.0))


def log_likelihood(found: Maximum) -> float:
    problem = found.problem
    return float(problem.sample.sum(partial(_saturated, problem.family))[0] - found.step.loss)
