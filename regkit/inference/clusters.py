"""One- and two-way clustered covariances."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.estimators.absorbed import absorption_of
from regkit.fit import Covariance, Fit
from regkit.inference.scores import PURPOSE, Scores, informative_rows
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import BATCH, Block, Dummies, gram, indicator_matrix, level_sums
from regkit.sample.labels import check_clusters, crossed, group_codes, is_nested
from regkit.sample.rows import Rows


def _cluster_sums(
    names: Sequence[str], labelled: bool, fit: Fit
) -> tuple[list[tuple[pd.Index | None, Any]], list[Any]]:
    """For each dimension and for their intersection: the clusters, and their summed scores.
    Then the rows that the model fits exactly."""
    rows, scores, found = fit.rows, Scores(fit), []
    dimensions = [group_codes(rows, name, "cluster label") for name in names]
    codes = [part for part, _ in dimensions]
    codes += [crossed(*codes)] if len(codes) == 2 else []
    for own, which in zip(codes, [[0], [1], [0, 1]]):
        size = int(own.max()) + 1

        def sums(where: slice, block: Block, own: Array = own, size: int = size) -> Any:
            scored = scores.of(where, block)
            if scored.dummies:
                return indicator_matrix(Dummies(0, size, own[where])) @ scored.compact()
            return level_sums(Dummies(0, size, own[where]), scored.dense)

        labels = None
        if labelled:  # other partitions may have the same clusters
            first = np.unique(own, return_index=True)[1]
            levels = [pd.Index(plain_levels(dimensions[d][1]))[codes[d][first]] for d in which]
            labels = pd.MultiIndex.from_arrays(levels) if which[1:] else levels[0]
        found.append(
            (labels, rows.total(sums, size=max(64 * BATCH, size, min(8 * size, 512 * BATCH))))
        )
    return found, scores.exact_rows


def _merge_sums(first: Any, second: Any) -> tuple[list[Any], list[Any]]:
    merged = []
    for (a, a_sums), (b, b_sums) in zip(first[0], second[0]):
        codes, labels = a.append(b).factorize()
        join = indicator_matrix(Dummies(0, len(labels), codes))
        merged.append((labels, join[:, : len(a)] @ a_sums + join[:, len(a) :] @ b_sums))
    return merged, first[1] + second[1]


def clustered(fit: Fit, groups: Sequence[str], use_correction: bool = True) -> Covariance:
    scores = Scores(fit)
    of_rows = partial(_cluster_sums, groups, not isinstance(fit.source, Rows))
    labelled, exact = fit.reduce(PURPOSE, of_rows, _merge_sums, groups)
    sums = [part for _, part in labelled]
    counts, nobs, df = [part.shape[0] for part in sums], fit.nobs, fit.df
    if fit.effects:
        counts, nobs, df = _absorbed_counts(fit, groups, counts)
    check_clusters(groups, counts)
    meat = np.zeros((scores.width, scores.width))
    for part, count, sign in zip(sums, counts, (1, 1, -1)):
        square = (part.T @ part).toarray() if sparse.issparse(part) else gram(part)
        meat += sign * (count / (count - 1) if use_correction else 1) * square
    if use_correction and nobs > df:
        meat *= (nobs - 1) / (nobs - df)
    by = " and ".join(f"{name} ({count:,})" for name, count in zip(groups, counts))
    return scores.covariance(f"clustered by {by}", meat, exact, clusters=min(counts))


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
