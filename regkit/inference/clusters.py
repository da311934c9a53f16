"""One- and two-way clustered covariances."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.lone_clusters import with_lone_clusters
from regkit.inference.scores import PURPOSE, Scores, informative_rows
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import gram
from regkit.sample.groups import add_each, group_sums
from regkit.sample.labels import check_clusters, crossed, group_codes, is_nested


def _cluster_sums(names: Sequence[str], fit: Fit) -> list[Any]:
    """The summed scores of each dimension and of their intersection; then the rows that the
    model fits exactly."""
    scores, dimensions = Scores(fit), [[name] for name in names] + [list(names)] * (len(names) - 1)
    return [*(group_sums(fit.rows, some, scores.of) for some in dimensions), scores.exact_rows]


def clustered(fit: Fit, groups: Sequence[str], use_correction: bool = True) -> Covariance:
    scores = Scores(fit)
    *grouped, exact = fit.reduce(PURPOSE, partial(_cluster_sums, groups), add_each, groups)
    sums = [part.sums for part in grouped]
    counts, nobs, df = [part.shape[0] for part in sums], fit.nobs, fit.df
    if fit.absorbed:
        counts, nobs, df = _absorbed_counts(fit, groups, counts)
    check_clusters(groups, counts)
    squares = [(part.T @ part).toarray() if sparse.issparse(part) else gram(part) for part in sums]
    meat = np.zeros((scores.width, scores.width))
    for square, count, sign in zip(squares, counts, (1, 1, -1)):
        meat += sign * (count / (count - 1) if use_correction else 1) * square
    if use_correction and scores.sampling.counts_df and nobs > df:
        meat *= (nobs - 1) / (nobs - df)
    by = " and ".join(f"{name} ({count:,})" for name, count in zip(groups, counts))
    covariance = scores.covariance(f"clustered by {by}", meat, exact, clusters=min(counts))
    inners = list(map(scores.in_basis, squares[:2])) if groups[1:] else [covariance.inner]
    return with_lone_clusters(fit, covariance, dict(zip(groups, inners)))


def _absorbed_counts(
    fit: Fit, groups: Sequence[str], counts: list[int]
) -> tuple[list[int], int, float]:
    """Clusters, rows and parameters, without singletons or effects nested in the clusters."""
    absorption, informative = absorption_of(fit), informative_rows(fit)
    clusters = [group_codes(fit.rows, name, "cluster label")[0] for name in groups]
    effects, nobs = absorption.codes, fit.nobs
    if informative is not None and len(informative):
        clusters, effects = (
            [pd.factorize(c[informative])[0] for c in part] for part in (clusters, effects)
        )
        every = [*clusters, crossed(*clusters)] if clusters[1:] else clusters
        counts, nobs = [int(c.max()) + 1 for c in every], len(informative)
    nested = [codes for codes in effects if any(is_nested(codes, outer) for outer in clusters)]
    df = fit.df - (fit.nobs - nobs)
    if nested:
        sizes = [int(codes.max()) + 1 for codes in nested]
        df -= (Absorption(nested, sizes, None).rank[0] if nested[1:] else sizes[0]) - 1
    return counts, nobs, df
