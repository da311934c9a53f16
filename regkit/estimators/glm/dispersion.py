"""The negative binomial's alpha, by maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.estimators.glm.families import (
    Family,
    NegativeBinomialFamily,
    PoissonFamily,
    mean_and_spread,
)
from regkit.estimators.glm.maximum import Maximum, maximise
from regkit.estimators.glm.problem import Problem, weighted_sums
from regkit.estimators.newton import NotConverged
from regkit.links import Link, LogLink
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

_MOST_ROUNDS, _MOST_MOVES = 100, 60
# A relative change in any variance: converged below the first, and rounding below the second.
_CONVERGED, _STALLED = 1e-11, 1e-7
_NO_EXCESS = 1e-9  # a variance this near the Poisson's is the Poisson's
_SUMMED = 2000  # counts up to this have their gamma functions as sums, which do not cancel


def distinct_responses(rows: Rows) -> tuple[Array, Array]:
    """The values that the response takes, and the weight of each."""
    codes, values = pd.factorize(rows.response)
    return values, np.bincount(codes, rows.weights)


def _frequencies(sample: Sample) -> pd.Series:
    return sample.reduce(
        lambda rows: pd.Series(*distinct_responses(rows)[::-1]),
        partial(pd.Series.add, fill_value=0),
    )


def _gamma_parts(counts: pd.Series, alpha: float) -> Array:
    """The first two derivatives in log(alpha) of the sum of log(1 / alpha + j) over j < y."""
    y, theta = counts.index.to_numpy(), 1 / alpha
    top = int(min(y.max(), _SUMMED))
    shares = np.arange(top) / (np.arange(top) + theta)
    sums = np.zeros((2, top + 1))
    np.cumsum([shares, shares * (1 - shares)], axis=1, out=sums[:, 1:])
    parts = sums[:, np.minimum(np.rint(y), top).astype(np.intp)]
    if (large := y > top).any():
        # The digamma and trigamma functions' series, in differences that do not cancel.
        gap, low, high = y[large] - top, 1 / (top + theta), 1 / (y[large] + theta)
        fall = gap * low * high
        first = theta * (np.log1p(gap * low) + fall * (1 / 2 + (low + high) / 12))
        second = -(theta**2) * fall * (1 + (low + high) / 2 + (low**2 + low * high + high**2) / 6)
        parts[:, large] += [-top - first, first + second]
    parts[0, ~large] -= y[~large]
    return parts @ counts.to_numpy()


def _log_means(
    link: Link, at: Predictor, ignored: Callable[[Batch], Array] | None, batch: Batch
) -> Array:
    logs = batch.index(at) if type(link) is LogLink else np.log(link.mean(batch.index(at)))
    return np.where(ignored(batch), -np.inf, logs) if ignored else logs


def _mean_parts(y: Array, log_mean: Array, alpha: float) -> tuple[Array, Array]:
    """The same derivatives for each row, of the part of the likelihood that has the means."""
    mean, spread = mean_and_spread(log_mean, alpha)
    share = alpha * mean / (1 + alpha * mean)
    first = (spread - share) / alpha
    rest = y / (1 + alpha * mean)
    return first + rest, share**2 / alpha - first - rest * share


def _summed_parts(log_means: Callable[[Batch], Array], alpha: float, batch: Batch) -> Array:
    return weighted_sums(batch, *_mean_parts(batch.response, log_means(batch), alpha))


def _move(slope: float, bend: float) -> float:
    """Newton's step for the logarithm of alpha, by a factor of e at most."""
    return max(-1.0, min(-slope / bend, 1.0)) if bend < 0 else math.copysign(1, slope)


def _excess(log_means: Callable[[Batch], Array], batch: Batch) -> Array:
    y, mean = batch.response, np.exp(log_means(batch))
    return weighted_sums(batch, np.square(y - mean) - y, np.square(mean))


def _best(found: Maximum, counts: pd.Series, alpha: float) -> float:
    """For fixed means, by Newton's method on the logarithm."""
    problem = found.problem
    log_means = partial(_log_means, problem.link, found.predictor, problem.ignored)
    for _ in range(_MOST_MOVES):
        parts = problem.sample.sum(partial(_summed_parts, log_means, alpha))
        alpha *= math.exp(move := _move(*parts + _gamma_parts(counts, alpha)))
        if abs(move) < 0.03 or alpha * problem.mean < _NO_EXCESS:  # the next round does the rest
            break
    return alpha


def with_best_alpha(problem: Problem) -> Maximum:
    """The Poisson fit, if the counts vary no more than that allows."""
    found = poisson = maximise(replace(problem, family=PoissonFamily()))
    sample, mean = found.problem.sample, problem.mean
    log_means = partial(_log_means, problem.link, found.predictor, found.problem.ignored)
    excess, squares = sample.sum(partial(_excess, log_means))
    counts = _frequencies(sample)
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


def constant_log_likelihood(sample: Sample) -> float:
    """At the best alpha for one mean. That is the counts' average, so their table is enough."""
    counts = _frequencies(sample)
    y, weights = counts.index.to_numpy(), counts.to_numpy()
    mean = float(y @ weights / weights.sum())
    alpha = float(np.square(y - mean) @ weights / weights.sum() - mean) / mean**2
    for _ in range(_MOST_MOVES if alpha * mean >= _NO_EXCESS else 0):
        parts = np.array(_mean_parts(y, np.log([mean]), alpha)) @ weights
        alpha *= math.exp(move := _move(*parts + _gamma_parts(counts, alpha)))
        if abs(move) < _STALLED:
            break
    family = NegativeBinomialFamily(alpha) if alpha * mean >= _NO_EXCESS else PoissonFamily()
    rows = family.saturated(y, 1.0) - family.deviance(y, np.full(len(y), mean)) / 2
    return float(rows @ weights)
