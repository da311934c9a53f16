"""The pairs bootstrap of any estimator, by row or by cluster.

A draw gives each row the number of times that it was picked as its frequency. Copies then share a
fold in any tuning, and a cluster's copies have the estimates that distinct absorbed effects would
give. Only random effects need the copies made and told apart.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import plain_levels, sort_order, spread_out
from regkit.data.frames import PandasTable
from regkit.errors import RegkitError, check_count, collected, counted, listing, warn
from regkit.fit import Fit
from regkit.formula.facts import APPLY
from regkit.formula.variables import Evaluator
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.projection import score_factors
from regkit.inference.wild import own_clusters
from regkit.linalg.bias_reduction import nested_factors
from regkit.linalg.block import Dummies, indicator_matrix
from regkit.linalg.factor import squared_norms
from regkit.runtime import progress
from regkit.sample.groups import Homes
from regkit.sample.labels import check_clusters, group_codes
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

PURPOSE = "The bootstrap"
_DRAWN = "(times drawn)"
# The entries of a batch of draws: 64 MB.
_WORKSPACE = 8_000_000
# Up to so many products of columns, over all rows or clusters, are made once and kept.
_KEPT_PRODUCTS = 30_000_000
# A draw that holds less than this of a direction does not identify it.
_LOST = 1e-10
# A coefficient with less than this share in such a direction does not depend on it.
_DEPENDS = 1e-6
# After so many failures in a row from the start, the rest would fail too.
_HOPELESS = 25
# Fewer failures than this share cannot move an interval by much, so only the summary counts them.
_FEW_FAILURES = 0.01


class Draws(NamedTuple):
    values: Array  # a row for each draw; NaN where it failed, or does not identify a coefficient
    by: str | None  # the column of clusters
    units: int  # clusters or observations
    failures: list[str]


@dataclass(frozen=True)
class _Units:
    """What is drawn: clusters, or the observations that the rows stand for."""

    rows: Rows
    codes: Array | None
    count: int

    def counts(self, random: np.random.Generator) -> Array:
        """How often each cluster or row is drawn."""
        size, repeats = self.count, self.rows.frequencies
        if self.codes is None and repeats is not None:
            return random.multinomial(size, repeats / size)
        return np.bincount(random.integers(size, size=size), minlength=size)

    def frequencies(self, counts: Array) -> Array:
        if self.codes is None:
            return counts
        repeats = self.rows.frequencies
        return counts[self.codes] * (1 if repeats is None else repeats)


def _sorted_codes(rows: Rows, name: str) -> tuple[Array, int]:
    """Clusters numbered in the order of their labels, so that the rows' order cannot matter."""
    codes, levels = group_codes(rows, name, "cluster label")
    return np.argsort(sort_order(plain_levels(levels)))[codes], len(levels)


def _clusters(fit: Fit, rows: Rows, groups: Any) -> tuple[Rows, str | None]:
    """The rows with their column of clusters, if those or the rows are exchangeable."""
    codes = {name: group_codes(rows, name, "group")[0] for name in fit.grouping}
    name: str | None
    if groups is not None:
        rows, name = rows.attach(groups, "bootstrap groups")
    else:
        name = own_clusters(fit) or min(codes, key=lambda n: codes[n].max(), default=None)
    kind = fit.covariance.kind if fit.covariance else None
    if fit.is_serial:
        raise RegkitError(
            "The model's errors are correlated, so its rows cannot be resampled. Use its own "
            "errors, cov_type='HAC', or OLS with bootstrap(groups=...) by whole series."
        )
    if name is None and (kind in ("HAC", "DK") or fit.design.formula.shifts):
        raise RegkitError(
            "Rows in time order are not exchangeable, so they cannot be resampled one by one. Give "
            "groups= to resample a panel's whole units, or use cov_type='HAC'."
        )
    if name is not None:
        if fit.design.formula.shifts:
            units = rows.table.units
            codes["the series"] = (
                np.zeros(rows.count, np.intp) if units is None else rows.used(units.coded.codes)
            )
        clusters = group_codes(rows, name, "cluster label")[0]
        homes = {n: Homes.of(own, int(own.max()) + 1, clusters, ()) for n, own in codes.items()}
        if crossing := [n for n, found in homes.items() if found.places is None]:
            raise RegkitError(
                f"The rows of {listing(crossing, quote=False)} depend on each other across the "
                f"clusters of {name!r}, so those cannot be resampled. Give groups= that hold them "
                "whole, or use the model's own errors."
            )
    return rows, name


def _by_frequency(rows: Rows, frequencies: Array) -> Rows:
    """The rows that were drawn, with every transform learned afresh, the response's too."""
    table = rows.table.with_column(_DRAWN, spread_out(frequencies, rows.positions, len(rows.table)))
    table = table.with_column(kept := "(drawn)", table.column(_DRAWN).numbers > 0)
    reader = replace(rows.reader, frequencies=_DRAWN).filtered(kept, "not drawn")
    (positions, ledger), design, values = reader.select(table), rows.design, rows.values
    if design.learns or design.variables[0].facts:
        design = replace(design, variables=tuple(replace(v, facts={}) for v in design.variables))
        evaluator = Evaluator(table, positions, reader.scope, reader.counts(table, positions))
        values = [evaluator.apply(v, APPLY, relearn=True) for v in design.variables]
    return Rows(reader, table, design, values, positions, ledger)


def _copied(rows: Rows, times: Array, grouping: tuple[str, ...]) -> Rows:
    """Each row so many times, with each copy of a group under a label of its own."""
    picks = np.arange(rows.count).repeat(times)
    copies = np.arange(len(picks)) - (times.cumsum() - times)[picks]
    columns = {
        n: rows.table.column(n).series.array.take(rows.places[picks]) for n in rows.reader.needs
    }
    for name in grouping:
        columns[name] = group_codes(rows, name, "group")[0][picks] * (copies.max() + 1) + copies
    return Rows.read(rows.reader, PandasTable(pd.DataFrame(columns)))


def _aligned(fit: Fit, draw: Fit) -> Array:
    """A draw's estimates of the fit's coefficients: 0 for one that a search left out, and NaN for
    one whose meaning a lost column has changed, as when a reference level was not drawn."""
    values, root = draw.params.copy(), draw.sampling.root if draw.sampling else None
    if root is not None and root.matrix.shape[1] == len(values) + 1 and len(root.aliased):
        known = fit.index[np.isnan(fit.params)]
        lost = root.aliased[~draw.index[root.aliased].isin(known)]
        sizes = np.sqrt(squared_norms(root.matrix.T))
        parts = np.abs(root.inverse @ root.matrix[: root.rank, lost]) * sizes[root.kept, None]
        values[root.kept[(parts > _DEPENDS * sizes[lost]).any(axis=1)]] = np.nan
    if draw.names == fit.names:
        return values
    if fit.search is None:
        raise RegkitError("A level of a factor was not drawn.")
    return pd.Series(values, draw.index).reindex(fit.index, fill_value=0.0).to_numpy()


def _refits(
    fit: Fit, units: _Units, train: Callable[[Sample], Fit], failures: list[str], batch: list[Array]
) -> Iterator[Array]:
    for counts in batch:
        try:
            with collected():
                if fit.grouping:
                    rows = _copied(units.rows, counts[units.codes], fit.grouping)
                else:
                    rows = _by_frequency(units.rows, units.frequencies(counts))
                values = _aligned(fit, train(rows))
        except RegkitError as error:
            failures.append(str(error))
            values = np.full(len(fit.params), np.nan)
        yield values


def _from_products(fit: Fit, units: _Units) -> Callable[[list[Array]], Array] | None:
    """Least squares for a batch of draws at once, where a draw only reweights the same columns."""
    codes, rank, rows = units.codes, fit.root.rank, units.rows
    if fit.design.learns or fit.design.variables[0].facts or not rank:
        return None
    if fit.absorbed and (
        codes is None or len(nested_factors(absorption_of(fit), codes)) < len(fit.absorbed.keys)
    ):
        return None
    first, second = np.triu_indices(rank + 1)
    if len(first) * (rows.count if codes is None else units.count) > _KEPT_PRODUCTS:
        return None
    both = np.asfortranarray(np.column_stack(score_factors(fit)))
    if codes is None:
        both = rows.per_observation(both)
        products = both[:, first] * both[:, second]
    else:
        members = indicator_matrix(Dummies(0, units.count, codes))
        products = np.hstack([members @ (both[:, j:] * both[:, [j]]) for j in range(rank + 1)])
    loadings = fit.root.loadings

    def solve(batch: list[Array]) -> Array:
        sums = np.empty((len(batch), rank + 1, rank + 1))
        sums[:, first, second] = sums[:, second, first] = np.array(batch, dtype=float) @ products
        values, vectors = np.linalg.eigh(sums[:, :-1, :-1])
        turned, lost = loadings @ vectors, values < _LOST
        steps = np.einsum("bij,bi->bj", vectors, sums[:, :-1, -1]) / np.where(lost, np.inf, values)
        unknown = np.einsum("bkj,bj->bk", turned**2, lost) > _DEPENDS**2 * squared_norms(loadings)
        return np.where(unknown, np.nan, fit.params + np.einsum("bkj,bj->bk", turned, steps))

    return solve


def bootstrap(
    fit: Fit,
    sample: Sample,
    train: Callable[[Sample], Fit],
    least_squares: bool,
    reps: int,
    seed: int | None,
    groups: Any,
) -> Draws:
    """`train` made the fit from `sample`, by nothing but `least_squares` if that is true."""
    check_count("reps", reps, 2)
    if seed is not None:
        check_count("seed", seed, 0)
    rows, name = _clusters(fit, sample.in_memory(PURPOSE), groups)
    units = (
        _Units(rows, None, rows.nobs) if name is None else _Units(rows, *_sorted_codes(rows, name))
    )
    if name is not None:
        check_clusters([name], [units.count])
    failures: list[str] = []
    random, found = np.random.default_rng(seed), list[Array]()
    solve = _from_products(fit, units) if least_squares else None
    length = rows.count if name is None else units.count
    size = max(1, _WORKSPACE // (length + 4 * len(fit.params) ** 2)) if solve else 1
    estimate = solve or partial(_refits, fit, units, train, failures)
    with progress("Bootstrapping", reps, "draw") as advance:
        while len(found) < reps:
            batch = [units.counts(random) for _ in range(min(size, reps - len(found)))]
            found.extend(estimate(batch))
            advance(len(batch))
            if len(failures) == len(found) == min(reps, _HOPELESS):
                raise RegkitError(f"The model cannot be fitted to the draws. {failures[0]}")
    values = np.where(np.isnan(fit.params), np.nan, found)
    missing = np.isnan(values).sum(axis=0) * ~np.isnan(fit.params)
    if missing.max(initial=0) > _FEW_FAILURES * reps:
        often = listing(fit.index[missing > _FEW_FAILURES * reps], quote=False)
        cause = failures[0] if failures else "Too few rows or clusters bear on it."
        warn(
            f"Up to {counted(int(missing.max()), 'draw')} of {reps:,} gave no estimate of {often}, "
            f"so the others may understate the uncertainty. {cause}"
        )
    return Draws(values, name, units.count, failures)
