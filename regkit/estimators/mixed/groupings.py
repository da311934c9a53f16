"""A grouping factor and the columns whose coefficients vary by it, for any rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from regkit.arrays import Array
from regkit.data.columns import Level, plain_levels, sort_order, spread_out
from regkit.data.table import Table
from regkit.errors import RegkitError, listing, shown
from regkit.formula.design import Design
from regkit.formula.facts import APPLY, PREDICT
from regkit.formula.parsing import Formula
from regkit.formula.random_terms import RandomTerm
from regkit.formula.scope import Scope
from regkit.records import Record
from regkit.runtime import cached_property
from regkit.sample.opening import read
from regkit.sample.protocol import Sample
from regkit.sample.reader import Ledger, Reader, evaluate
from regkit.sample.reduction import triangle_of
from regkit.sample.rows import Rows
from regkit.sample.solving import collinearity

Bound = tuple[Formula, Scope]


@dataclass(frozen=True)
class GroupedReader(Reader):
    """Rows must also be complete in what the random terms read."""

    # Each term, with the formula and scope of its columns unless that is an intercept alone.
    random: tuple[tuple[RandomTerm, Bound | None], ...] = ()
    whole: Reader | None = None  # the model's, which chooses the rows for a term's own reader

    @property
    def columns(self) -> tuple[str, ...]:
        if self.whole is not None:
            return self.whole.columns
        slopes = [name for _, bound in self.random if bound for name in bound[0].predictors]
        groups = [name for term, _ in self.random for name in term.groups]
        return tuple(dict.fromkeys([*super().columns, *slopes, *groups]))

    def select(self, table: Table) -> tuple[Array | None, Ledger]:
        return super().select(table) if self.whole is None else self.whole.select(table)


@dataclass(frozen=True, eq=False)
class RandomColumns(Record):
    """One term's columns, standardised so that no unit or origin matters to the search."""

    text: str
    names: tuple[str, ...]
    independent: bool
    basis: Array  # multiplies the shifted raw columns into the standardised ones
    loadings: Array  # multiplies their coefficients into those of the data's own columns
    design: Design | None = None
    shift: Array | None = None

    @classmethod
    def learn(cls, term: RandomTerm, bound: Bound | None, sample: Sample) -> Self:
        if bound is None:
            unit = np.array([[sample.moments.gram[0, 0] ** -0.5]])
            return cls(str(term), ("Intercept",), False, unit, unit)
        whole = sample.reader
        assert isinstance(whole, GroupedReader)
        own = read(replace(whole, formula=bound[0], scope=bound[1], whole=whole), sample.table)
        own.design.check(own.nobs, wide=False)
        design, triangle = own.design, triangle_of(own)
        if len(triangle.aliased):
            reason = collinearity(design.names, triangle, False)[0].rpartition(". ")[0]
            raise RegkitError(f"In {term}, {reason}, so it can have no variance. Take it out.")
        basis, loadings = triangle.basis, triangle.loadings
        if term.independent:  # each column may only be scaled
            basis = np.eye(len(basis))
            basis[0] += triangle.columns.shift[:-1]
            loadings = np.diag(1 / np.linalg.norm(triangle.matrix[:, :-1] @ basis, axis=0))
            basis = basis @ loadings
        basis = design.coding.to_raw(basis)
        return cls(str(term), design.names, term.independent, basis, loadings, design, own.shift)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.design.formula.predictors if self.design else ()

    def scaled(self, by: float) -> Self:
        return replace(self, basis=self.basis * by, loadings=self.loadings * by)

    def of(self, rows: Rows) -> Array:
        """The standardised columns, each as a row; NaN where new rows lack a value."""
        if self.design is None or self.shift is None:
            return np.broadcast_to(self.basis, (1, rows.count))
        table, positions, complete = rows.table, rows.positions, None
        fitted = isinstance(rows.reader, GroupedReader)
        if not fitted and (gaps := list(table.missing(self.reads).values())):
            complete = np.flatnonzero(~rows.used(np.logical_or.reduce(gaps)))
            positions = rows.places[complete]
        values = evaluate(self.design, table, positions, APPLY if fitted else PREDICT, False)
        count = rows.count if complete is None else len(complete)
        reader = Reader(self.design.formula, self.design.scope)
        own = Rows(reader, table, self.design, values, positions, Ledger(len(table), count))
        own.shift = self.shift
        found = own.each(lambda _, block: block.times(self.basis), len(self.names), plain=True)
        return spread_out(found, complete, rows.count, np.nan).T


def standardised(terms: Sequence[RandomColumns], rows: Rows) -> Array:
    return np.concatenate([term.of(rows) for term in terms])


@dataclass(frozen=True, eq=False)
class Grouping(Record):
    columns: tuple[str, ...]
    terms: tuple[RandomColumns, ...]
    levels: tuple[list[Level], ...]  # for each column, each group's label
    counts: Array  # each group's observations
    # Of the standardised columns, once fitted:
    covariance: Array
    effects: Array
    ranks: tuple[int, ...] = ()  # of the covariance of each block

    @property
    def name(self) -> str:
        return ":".join(self.columns).replace("(groups)", "Group")

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @cached_property
    def blocks(self) -> list[slice]:
        """The sets of columns whose effects may be correlated."""
        found, start = [], 0
        for term in self.terms:
            for size in [1] * len(term.names) if term.independent else [len(term.names)]:
                found.append(slice(start, start := start + size))
        return found

    @cached_property
    def loadings(self) -> Array:
        if len(self.terms) == 1:
            return self.terms[0].loadings
        return block_diag(*(term.loadings for term in self.terms))

    @cached_property
    def in_units(self) -> Array:
        """The covariance of the coefficients of the data's own columns."""
        matrix = self.loadings @ self.covariance @ self.loadings.T
        return (matrix + matrix.T) / 2

    @property
    def index(self) -> pd.Index:
        """Made anew each time, since its lookup table is not safe to build in two threads."""
        if len(self.columns) > 1:
            return pd.MultiIndex.from_arrays(self.levels, names=self.columns)
        return pd.Index(self.levels[0], name=self.name)

    @cached_property
    def order(self) -> Array:
        """Of the groups, by their labels."""
        ranks = []
        for labels in reversed(self.levels):
            codes, distinct = pd.factorize(pd.Index(labels))
            ranks.append(np.argsort(sort_order(distinct.tolist()))[codes])
        return np.lexsort(ranks)

    def standardised(self, rows: Rows) -> Array:
        return standardised(self.terms, rows)

    def codes(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's group, or -1 for a new one; and which rows lack a label. Without the
        columns, every group is new."""
        missing, labels = np.zeros(rows.count, dtype=bool), []
        if absent := [name for name in self.columns if name not in rows.table]:
            _check_spelling(absent, rows.table.names)
            return np.full(rows.count, -1), missing
        for name, known in zip(self.columns, self.levels):
            coded = rows.table.column(name).coded
            codes, levels = rows.used(coded.codes), plain_levels(coded.levels)
            _check_labels(name, known, levels)
            missing |= codes < 0
            labels.append((pd.Index(levels), codes))
        if len(labels) > 1:
            found = self.index.get_indexer(pd.MultiIndex(*zip(*labels)))
        else:
            found = np.append(self.index.get_indexer(labels[0][0]), -1)[labels[0][1]]
        return found, missing


def _check_spelling(absent: list[str], names: Sequence[str]) -> None:
    """A misspelt column would pass for one that was left out on purpose."""
    spelt = {name.strip().casefold(): name for name in names}
    for name in absent:
        if other := spelt.get(name.strip().casefold()):
            raise RegkitError(
                f"The groups are in the column {name!r}, but this data has {other!r}. Rename it; "
                "or drop it, to predict for new groups."
            )


def _check_labels(name: str, known: list[Level], new: list[Level]) -> None:
    """Labels of another type would pass for new groups."""
    kinds = {isinstance(label, str) for label in known}
    if odd := [label for label in new if isinstance(label, str) not in kinds]:
        # Beside labels of the right type, one of another may name a new group.
        spelt = set(map(str, known))
        if odd := odd if len(odd) == len(new) else [x for x in odd if str(x) in spelt]:
            raise RegkitError(
                f"The groups of {name!r} had labels such as {listing(known[:2])} in the fit, but "
                f"here one is {shown(odd[0])}. Convert the column to the same type."
            )
