"""When the usual clustered errors reject too often, and what to use then."""

from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.inference.findings import Finding
from regkit.inference.projection import is_projection
from regkit.inference.wald import coefficient_errors
from regkit.linalg.block import Block
from regkit.sample.groups import group_sums

AnyFit = TypeVar("AnyFit", bound=Fit)

# With fewer clusters than these, real or effective, a 5% test commonly rejects 7% or more.
FEW, _FEW_EFFECTIVE, _FEW_OF_TWO = 30, 20, 50
# Of a cluster's errors, in counting the effective clusters. Any at all lets a large one dominate.
_CORRELATION = 0.1
# The multiplications that a summary may spend on counting: a few hundredths of a second.
QUICK = 5e7


def _effective(fit: Fit, name: str) -> Array:
    """For each coefficient, how many equal clusters would share its variance as evenly as these
    do, were their rows mildly correlated (Carter, Schnepel and Steigerwald, 2017)."""
    sampling = fit.inference()[0]
    influence = sampling.score_basis(fit) @ fit.root.loadings.T

    size, repeats = np.linalg.norm(fit.root.loadings, axis=1), fit.rows.frequencies
    influence /= np.where(size, size, 1)

    def both(where: slice, block: Block) -> Block:
        values = sampling.scores(fit, where, block)[0].times(influence)
        plain = values if repeats is None else values * np.sqrt(repeats[where, None])
        return Block(np.hstack([values**2, plain]))

    squares, sums = np.hsplit(group_sums(fit.rows, [name], both).sums, 2)
    shares = (1 - _CORRELATION) * squares + _CORRELATION * sums**2
    return shares.sum(axis=0) ** 2 / np.where(size, np.square(shares).sum(axis=0), np.nan)


def with_effective_clusters(fit: AnyFit, work: float = np.inf) -> AnyFit:
    """The fit with that count, if its rows are at hand and it takes no more `work`."""
    covariance = fit.covariance
    if covariance is None or covariance.kind != "cluster" or not is_projection(fit):
        return fit
    groups = covariance.groups
    with suppress(RegkitError):  # saved, on Dask or since edited: the plain count has to do
        if len(groups) == 1 and fit.source.in_memory("").count * len(fit.params) ** 2 <= work:
            fit.source.verify()
            return replace(fit, covariance=replace(covariance, effective=_effective(fit, *groups)))
    return fit


def few_clusters(fit: Fit) -> Finding | None:
    covariance = fit.covariance
    if covariance is None or covariance.kind != "cluster" or not covariance.clusters:
        return None
    count, groups = covariance.clusters, covariance.groups
    slopes = np.flatnonzero((fit.owners >= 0) & (coefficient_errors(fit) > 0))
    if not len(slopes):
        return None
    if len(groups) != 1:
        text = f"With {count} clusters in one dimension, two-way errors tend to be too small."
        return Finding("few_clusters", text, []) if count < _FEW_OF_TWO else None
    effective = (
        np.full(len(fit.params), count) if covariance.effective is None else covariance.effective
    )
    worst = slopes[np.argmin(effective[slopes].round(6))]
    if effective[worst] < min(_FEW_EFFECTIVE, count / 2):
        text = (
            f"{fit.names[worst]} rests on about {effective[worst]:.0f} of the {count:,} clusters, "
            "which are unequal or have few treated, so its test rejects too often."
        )
    elif count < FEW:
        text = f"With only {count} clusters, these errors tend to be too small."
    else:
        return None
    sampling, wild = fit.inference()[0], is_projection(fit) and not fit.search
    remedies = [
        f"result.wild_test({fit.names[worst] + ' = 0'!r})" if wild else "result.bootstrap()"
    ]
    if sampling.has_leverage and sampling.corrects_leverage:
        remedies.insert(0, f"result.get_robustcov_results('CR2', groups={groups[0]!r})")
    return Finding("few_clusters", text, remedies)
