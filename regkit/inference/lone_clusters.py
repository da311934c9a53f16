"""Combinations of the columns that one cluster alone identifies, such as its own dummy.

The fit makes the cluster's score along such a combination zero, whatever its errors were, so a
clustered variance that depends on it is far too small. The search is for directions in the
columns' span, so how the terms are coded does not matter.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.errors import listing
from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of, equations_of
from regkit.inference.outcomes import across_indexes
from regkit.inference.projection import quadratic_form
from regkit.inference.scores import PURPOSE
from regkit.inference.wald import coefficient_errors
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import Block, gram
from regkit.linalg.equations import FOR_SQUARES, Tabulated
from regkit.linalg.links import Links
from regkit.linalg.subspace import complement, span, upper_factor
from regkit.sample.absorbing import LevelSums
from regkit.sample.groups import GroupSums, add_each, group_sums, grouping, labels_of
from regkit.sample.labels import group_codes

# A unit direction with less than this of its square outside a cluster has none there.
_NONE_OUTSIDE = 1e-9
# So many rows usually show that every direction varies in two sets of clusters.
_TRIAL_ROWS = 8000
_RUN = 16_384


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


class _Trial(NamedTuple):
    """Every `step`-th row among the first levels of one factor."""

    factor: int
    levels: int
    step: int


def _within_cells(links: Links, columns: Array, weights: Array | None) -> Array:
    """The cross-products of weighted columns among rows that share all their levels. That takes no
    iterating, and is less than the effects leave."""
    cells = np.zeros(links.count, dtype=np.intp)
    for codes, size in zip(links.codes, links.sizes):
        cells = pd.factorize(cells * size + codes)[0]
    if max(links.terms) > 1 or not links.count:
        return np.zeros((columns.shape[1],) * 2)
    plain = columns if weights is None else columns / np.sqrt(weights)[:, None]
    return gram(Absorption([cells], [cells.max() + 1], weights).apply(plain))


def _sums_outside(
    name: str,
    labels: Array,
    searches: Sequence[tuple[Array, Array]],
    trial: _Trial | None,
    fit: Fit,
) -> list[Any]:
    """For each set of clusters and directions, what it takes to absorb the effects from those
    directions in the other clusters' rows alone."""
    rows, absorption = fit.rows, absorption_of(fit)
    sizes, basis = list(absorption.sizes), fit.inference()[0].score_basis(fit)
    if trial is None:
        candidates = np.arange(rows.count)
    else:
        candidates = np.flatnonzero(absorption.codes[trial.factor] < trial.levels)[:: trial.step]
        sizes[trial.factor] = trial.levels
    coded, found = rows.table.column(name).coded, list[Any]()
    which, present = pd.factorize(coded.codes[rows.at(candidates)])
    # Each partition makes its own Index, whose lookup table is not safe to build in two threads.
    places = pd.Index(labels).get_indexer(labels_of([coded.levels.take(present)]))[which]
    for inside, directions in searches:
        chosen, raw = candidates[~np.isin(places, inside)], basis @ directions
        columns = np.empty((len(chosen), raw.shape[1]), order="F")
        for first in range(0, len(chosen), _RUN):
            run = slice(first, first + _RUN)
            columns[run] = rows.prepared(chosen[run], None)[0].times(raw)
        some = absorption.links.at(chosen)
        links = Links(some.codes, sizes, some.slopes)
        weights = None if absorption.weights is None else absorption.weights[chosen]
        roots = None if weights is None else np.sqrt(weights)
        found += [
            Tabulated.of(Absorption.of(links, weights)),
            LevelSums(links.sums(Block(columns), slice(None), roots), gram(columns)),
            _within_cells(links, columns, weights) if trial else 0,
        ]
    return found


def _by_halving(fit: Fit, name: str, labels: pd.Index) -> Iterator[Array]:
    """Under absorbed effects: the directions that those effects explain outside one cluster. Each
    pass halves the sets of clusters that may hold one."""

    def halved(searches: Sequence[tuple[Array, Array]], trial: _Trial | None) -> list[Any]:
        halves = [(inside[n::2], directions) for inside, directions in searches for n in (0, 1)]
        outside = partial(_sums_outside, name, labels.to_numpy(), halves, trial)
        found, left = fit.reduce(PURPOSE, outside, add_each, [name]), []
        for n, (half, directions) in enumerate(halves):
            equations, sums, least = found[3 * n : 3 * n + 3]
            if not (trial and np.linalg.eigvalsh(least)[0] > _NONE_OUTSIDE):
                least = sums.gram - equations.projected(sums.by_level, FOR_SQUARES, sums.gram)[1]
            values, vectors = np.linalg.eigh(least)
            left.append((half, directions @ vectors[:, values < _NONE_OUTSIDE]))
        return left

    equations, count, everyone = equations_of(fit), fit.source.ledger.used, np.arange(len(labels))
    size, wanted = equations.sizes[equations.main], max(_TRIAL_ROWS, 8 * equations.rest)
    levels = min(size * wanted // count + 1, size)
    trial = _Trial(equations.main, levels, count * levels // (2 * wanted * size) + 1)
    doubtful = [part for _, part in halved([(everyone, np.eye(fit.root.rank))], trial)]
    searches = [(everyone, span(np.hstack(doubtful)))]
    while searches := [pair for pair in searches if pair[1].size]:
        yield from (directions for inside, directions in searches if len(inside) == 1)
        searches = [pair for pair in searches if len(pair[0]) > 1]
        searches = searches and halved(searches, None)


def _clusters(name: str, fit: Fit) -> GroupSums:
    levels = grouping(fit.rows, [name])[1]
    return GroupSums(np.zeros(len(levels[0])), levels)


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
    fit: Fit,
    covariance: Covariance,
    inners: Mapping[str, Array | None],
    sums: Sequence[GroupSums] = (),
) -> Covariance:
    """`inners` has each column of clusters, with its own covariance if that is at hand. So are
    any `sums` by those columns, which tell their labels."""
    if not (fit.dispersion > 0 and fit.root.rank and fit.one_index.inference()[0].has_leverage):
        return covariance
    found = [np.zeros((fit.one_index.root.rank, 0))]
    for n, (name, inner) in enumerate(inners.items()):
        if fit.absorbed:
            own = sums[n] if sums else fit.reduce(PURPOSE, partial(_clusters, name), needs=[name])
            found += _by_halving(fit, name, own.labels)
        elif not _is_regular(inner, fit.dispersion):
            found += _by_leverage(fit.one_index, name)
    if not (lone := np.hstack(found)).size:
        return covariance
    if fit.one_index is not fit:
        lone = complement(across_indexes(fit, complement(lone)))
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
