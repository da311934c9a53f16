"""Combinations of the columns that one cluster alone identifies, such as its own dummy.

The fit makes the cluster's score along such a combination zero, whatever its errors were, so a
clustered variance that depends on it is far too small. The search is for directions in the
columns' span, so how the terms are coded does not matter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.errors import listing
from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.projection import quadratic_form
from regkit.inference.scores import PURPOSE
from regkit.inference.wald import coefficient_errors
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import Block, gram
from regkit.linalg.subspace import span, upper_factor
from regkit.sample.groups import group_sums
from regkit.sample.labels import group_codes

# A unit direction with less than this of its square outside a cluster has none there.
_NONE_OUTSIDE = 1e-9
_NONE_AFTER_ABSORBING = 1e-13
# So many rows usually show that every direction varies in two sets of clusters.
_TRIAL_ROWS = 8000


@dataclass(frozen=True)
class _Compressed:
    """One cluster's rows as a triangle, in the raw columns that are not zero there."""

    columns: Array
    triangle: Array

    def __add__(self, other: "_Compressed") -> "_Compressed":
        columns, parts = np.union1d(self.columns, other.columns), []
        for one in (self, other):
            parts.append(np.zeros((len(one.triangle), len(columns))))
            parts[-1][:, columns.searchsorted(one.columns)] = one.triangle
        return _Compressed(columns, upper_factor(np.vstack(parts)))


def _leverages(name: str, fit: Fit) -> Any:
    form = quadratic_form(fit, fit.rows.count, scores=True)
    return group_sums(fit.rows, [name], lambda _, block: Block(form(block)[:, None]))


def _compressed(name: str, wanted: set[Any], fit: Fit) -> dict[Any, _Compressed]:
    rows, found = fit.rows, {}
    codes, levels = group_codes(rows, name, "cluster label")
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    for label, own in zip(plain_levels(levels), members):
        if label in wanted:
            matrix = rows.prepared(own, None)[0].compact()
            columns = np.arange(matrix.shape[1])
            if sparse.issparse(matrix):
                columns = np.unique(matrix.indices)
                matrix = matrix[:, columns].toarray()
            found[label] = _Compressed(columns, upper_factor(matrix))
    return found


def _merged(a: dict[Any, _Compressed], b: dict[Any, _Compressed]) -> dict[Any, _Compressed]:
    return a | b | {label: a[label] + b[label] for label in a.keys() & b.keys()}


def _by_leverage(fit: Fit, name: str) -> Iterator[Array]:
    """Such a direction is one in which the cluster's block of the hat matrix is 1."""
    traces = fit.reduce(PURPOSE, partial(_leverages, name), needs=[name])
    if wanted := set(traces.labels[traces.sums[:, 0] > 1 - _NONE_OUTSIDE]):
        basis = fit.inference()[0].score_basis(fit)
        for cluster in fit.reduce(
            PURPOSE, partial(_compressed, name, wanted), _merged, [name]
        ).values():
            _, values, directions = np.linalg.svd(
                cluster.triangle @ basis[cluster.columns], full_matrices=False
            )
            yield directions[values**2 > 1 - _NONE_OUTSIDE].T


def _by_halving(fit: Fit, name: str) -> Iterator[Array]:
    """Under absorbed effects: the directions that those effects explain outside one cluster."""
    rows, absorption, basis = fit.rows, absorption_of(fit), fit.inference()[0].score_basis(fit)
    codes, levels = group_codes(rows, name, "cluster label")

    def unidentified(chosen: Array, directions: Array) -> Array:
        if not len(chosen):
            return directions
        coded = [pd.factorize(part[chosen]) for part in absorption.codes]
        weights = None if absorption.weights is None else absorption.weights[chosen]
        columns = rows.prepared(chosen, None)[0].times(basis @ directions)
        if weights is not None:
            columns /= np.sqrt(weights)[:, None]
        left = Absorption([c for c, _ in coded], [len(u) for _, u in coded], weights).apply(columns)
        values, vectors = np.linalg.eigh(gram(left))
        return directions @ vectors[:, values < _NONE_AFTER_ABSORBING]

    def search(inside: Array, directions: Array) -> Iterator[Array]:
        if len(inside) == 1:
            yield directions
        elif directions.size:
            for half in (inside[::2], inside[1::2]):
                outside = np.ones(len(levels), dtype=bool)
                outside[half] = False
                yield from search(half, unidentified(np.flatnonzero(outside[codes]), directions))

    largest = int(np.argmax(absorption.sizes))
    trial = np.flatnonzero(
        absorption.codes[largest]
        <= min(absorption.sizes[largest] * _TRIAL_ROWS // rows.count, absorption.sizes[largest] - 1)
    )
    trial, every = trial[:: len(trial) // (2 * _TRIAL_ROWS) + 1], np.eye(basis.shape[1])
    doubtful = [unidentified(trial[codes[trial] % 2 == side], every) for side in (0, 1)]
    return search(np.arange(len(levels)), span(np.hstack(doubtful)))


def _is_regular(inner: Array | None, dispersion: float) -> bool:
    """Without absorbed effects no cluster has a score along a lone direction, so a covariance of
    full rank rules them out."""
    try:
        return inner is not None and bool(
            np.linalg.cholesky(inner - _NONE_OUTSIDE * dispersion * np.eye(len(inner))).size
        )
    except np.linalg.LinAlgError:
        return False


def with_lone_clusters(
    fit: Fit, covariance: Covariance, inners: Mapping[str, Array | None]
) -> Covariance:
    """`inners` has each column of clusters, with its own covariance if that is at hand."""
    if not (fit.dispersion > 0 and fit.root.rank and fit.inference()[0].has_leverage):
        return covariance
    found = [np.zeros((fit.root.rank, 0))]
    for name, inner in inners.items():
        if fit.absorbed:
            found += _by_halving(fit, name)
        elif not _is_regular(inner, fit.dispersion):
            found += _by_leverage(fit, name)
    if not (lone := np.hstack(found)).size:
        return covariance
    errors = coefficient_errors(
        replace(
            fit, covariance=Covariance(inner=np.eye(len(lone)) * fit.dispersion, unmeasured=lone)
        )
    )
    names = [fit.names[j] for j in np.flatnonzero(np.isnan(errors) & ~np.isnan(fit.params))]
    warning = (
        f"The clustered error of {listing(names, quote=False)} is NaN: it rests on what sets one "
        "cluster only apart from the rest, which is too few to measure a variance. Tests that "
        "depend on it are NaN too; the others are unaffected. Cluster on a finer level or, for a "
        "dummy per cluster, absorb it, as in 'y ~ x | firm'."
    )
    before = [] if covariance.unmeasured is None else [covariance.unmeasured]
    return replace(
        covariance, unmeasured=np.hstack([*before, lone]), warnings=(*covariance.warnings, warning)
    )
