"""The wild cluster bootstrap of a fit: from its rows to sums by cluster, and then the test."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.data.columns import sort_order
from regkit.errors import RegkitError, check_choice, check_count, listing
from regkit.fit import Fit
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import with_covariance
from regkit.inference.fixed_effects import absorption_of, equations_of
from regkit.inference.hypotheses import Hypothesis, joint_hypothesis, restrictions
from regkit.inference.projection import score_factors
from regkit.inference.wald import Joint, covariance_of
from regkit.linalg import wild
from regkit.linalg.block import BATCH, Block
from regkit.sample.groups import GroupSums
from regkit.sample.labels import group_codes

PURPOSE = "The wild bootstrap"


class Wild(NamedTuple):
    fit: Fit  # under the clustered covariance
    wald: Joint
    draws: wild.WildTest
    directions: Array


def own_clusters(fit: Fit) -> str | None:
    """The column that the covariance clusters by."""
    groups = fit.covariance.groups if fit.covariance else ()
    if len(groups) > 1:
        raise RegkitError(
            f"The errors are clustered by {listing(groups)}, and a bootstrap resamples one "
            "dimension. Name it with groups=, if the errors are independent across its clusters."
        )
    return groups[0] if groups else None


def _sums(name: str, directions: Array, fit: Fit) -> GroupSums:
    (codes, levels), sampling = group_codes(fit.rows, name, "cluster label"), fit.inference()[0]
    basis = sampling.score_basis(fit)

    def sums(where: slice, block: Block) -> Array:
        columns, residuals = sampling.scores(fit, where, block)
        clusters = codes[where].astype(np.intp)
        found = wild.cluster_sums(
            columns.times(basis), residuals, directions, clusters, len(levels)
        )
        return np.dstack(found).reshape(len(levels), -1)

    return GroupSums(fit.rows.total(sums, size=max(16 * BATCH, len(levels))), [levels])


def _effect_sums(name: str, directions: Array, fit: Fit) -> GroupSums:
    (codes, levels) = group_codes(fit.rows, name, "cluster label")
    (q, residuals) = score_factors(fit)
    sums = wild.effect_sums(absorption_of(fit), q @ directions, residuals, codes, len(levels))
    return GroupSums(sums, [levels])


def _in_order(found: GroupSums) -> Any:
    """By the clusters' labels, so that the order of the rows cannot change the draws."""
    sums = sparse.csr_array(found.sums) if sparse.issparse(found.sums) else found.sums
    return sums[sort_order(found.labels.tolist())]


def wild_test(
    fit: Fit,
    hypothesis: Hypothesis,
    groups: object,
    reps: int,
    seed: int | None,
    weights: Any,
) -> Wild:
    refuse_after_search(fit, "wild_test")
    check_count("reps", reps, 1)
    if seed is not None:
        check_count("seed", seed, 0)
    if weights is not None:
        check_choice("weights", weights, ("rademacher", "webb"))
    fit.sample(PURPOSE)
    if groups is not None or covariance_of(fit).kind != "cluster":
        if groups is None and (groups := own_clusters(fit)) is None:
            raise RegkitError("wild_test needs the clusters: wild_test(..., groups='firm').")
        fit = with_covariance(fit, "cluster", {"groups": groups}, None)
    name = own_clusters(fit)
    assert name is not None
    fit = replace(fit, covariance=replace(covariance_of(fit), use_t=True))
    wald, (directions, distances) = joint_hypothesis(fit, hypothesis), restrictions(fit, hypothesis)
    found = fit.reduce(PURPOSE, partial(_sums, name, directions), needs=[name])
    sums = _in_order(found).reshape(-1, len(directions), 1 + len(distances))
    scores, crossed = sums[:, :, 0], None
    if wald.problem:  # with no scores, the test is NaN as well
        scores = 0 * scores
    elif fit.absorbed:
        by_level = fit.reduce(PURPOSE, partial(_effect_sums, name, directions), needs=[name])
        crossed = wild.crossed_effects(equations_of(fit), _in_order(by_level))
    draws = wild.wild_test(
        scores, sums[:, :, 1:], directions, distances, reps, seed, weights, crossed
    )
    return Wild(fit, wald, draws, directions)
