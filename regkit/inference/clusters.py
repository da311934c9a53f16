"""One- and two-way clustered covariances."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.fit import Covariance, Fit, Sampling
from regkit.inference.fixed_effects import absorption_of, singleton_count
from regkit.inference.lone_clusters import with_lone_clusters
from regkit.inference.scores import PURPOSE, Scores, dimensions_of
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import gram
from regkit.linalg.equations import Tabulated
from regkit.sample.groups import (
    GroupSums,
    Homes,
    add_each,
    grouping,
    sums_by,
    swept_residuals,
    swept_sums_by,
)
from regkit.sample.labels import check_clusters

# So many rows are written out at once.
_RUN = 16_384


def _informative(fit: Fit, singletons: int) -> slice | Array:
    return np.flatnonzero(~absorption_of(fit).singletons) if singletons else slice(None)


def _summed_scores(scores: Scores, groupings: Sequence[tuple[Array, Any]]) -> list[GroupSums]:
    fit, rows = scores.fit, scores.fit.rows
    own_columns = scores.raw and type(scores.sampling).scores is Sampling.scores
    if not (fit.absorbed and fit.design.layout.cells and own_columns):
        return [sums_by(rows, *one, scores.of) for one in groupings]
    residuals = swept_residuals(rows, fit.to_residual)
    suspects = scores.vanishing(residuals)
    for some in np.array_split(suspects, len(suspects) // _RUN + 1):
        scores.note(some, rows.prepared(some, None)[0].times(scores.basis))
    return [swept_sums_by(rows, *one, residuals) for one in groupings]


def _cluster_sums(names: Sequence[str], singletons: int, fit: Fit) -> list[Any]:
    """The rows that the model may fit exactly, and the summed scores of each dimension and of their
    intersection. Then, without any `singletons`, each one's rows, and where absorbed levels lie."""
    scores, kept = Scores(fit), _informative(fit, singletons)
    groupings = [grouping(fit.rows, some) for some in dimensions_of(names)]
    sums, homes = _summed_scores(scores, groupings), list[Homes]()
    if singletons:
        for groups, levels in groupings:
            sums.append(GroupSums(np.bincount(groups[kept], minlength=len(levels[0])), levels))
    for groups, levels in groupings[: len(names)] if fit.absorbed else ():
        factors = zip(absorption_of(fit).codes, absorption_of(fit).sizes)
        homes += [Homes.of(codes[kept], size, groups[kept], levels) for codes, size in factors]
    return [scores.exact_rows, *sums, *homes]


def clustered(fit: Fit, groups: Sequence[str], use_correction: bool = True) -> Covariance:
    scores, singletons, ways = Scores(fit), singleton_count(fit), len(dimensions_of(groups))
    exact, *parts = fit.reduce(
        PURPOSE, partial(_cluster_sums, groups, singletons), add_each, groups
    )
    sums = [part.sums for part in parts[:ways]]
    counts = [part.shape[0] for part in sums]
    if singletons:
        counts = [int(np.count_nonzero(part.sums)) for part in parts[ways : 2 * ways]]
    homes = [part for part in parts if isinstance(part, Homes)]
    nobs, df = fit.nobs - singletons, fit.df - singletons - _nested_rank(fit, homes, singletons)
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
    return with_lone_clusters(fit, covariance, dict(zip(groups, inners)), parts)


def _nested_tables(factors: Sequence[int], singletons: int, fit: Fit) -> Tabulated:
    absorption, kept = absorption_of(fit), _informative(fit, singletons)
    codes = [absorption.codes[i][kept] for i in factors]
    return Tabulated.of(Absorption(codes, [absorption.sizes[i] for i in factors], None))


def _nested_rank(fit: Fit, homes: Sequence[Homes], singletons: int) -> int:
    """The parameters that the correction leaves out, as fixest does: constants of levels that lie
    within clusters, but for one. Their slopes count."""
    factors = len(fit.design.formula.absorbed)
    nested = {n % factors: home.places for n, home in enumerate(homes) if home.places is not None}
    if len(nested) > 1:
        return fit.reduce(PURPOSE, partial(_nested_tables, list(nested), singletons)).rank[0] - 1
    return sum(int(np.count_nonzero(places >= 0)) - 1 for places in nested.values())
