"""A Dask frame as a sample: the same block code on each partition, then a tree reduction."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import narrowed, sort_order
from regkit.data.dask_table import DaskTable
from regkit.data.levels import too_many_levels
from regkit.data.table import Table
from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.formula.facts import SHARE
from regkit.formula.variables import Variable
from regkit.linalg.absorption import PartOfAbsorption
from regkit.linalg.equations import Equations, Tabulated
from regkit.linalg.links import lone_levels
from regkit.linalg.moments import Moments
from regkit.linalg.trends import Trends
from regkit.runtime import cached_property
from regkit.sample.absorbing import LevelSums, level_sums_of, pairwise, take_effects, trends_of
from regkit.sample.reader import Ledger, Pending, Reader
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch, Working

T = TypeVar("T")
# Wider designs wait for a pass of their own, in case the levels turn out to be too many.
_SUMMED_EARLY = 1000
# Two passes add up the same norm, of at most 4, in other orders.
_SUMS_AGREE = 1e-11


@dataclass(frozen=True)
class _Survey:
    """What one pass learns: facts still pending, or else the levels and the sums so far."""

    ledger: Ledger
    pending: Mapping[int, Any] | None = None
    design: Design | None = None
    moments: Moments | None = None
    log_det: float = 0.0

    def __add__(self, other: "_Survey") -> "_Survey":
        ledger = self.ledger + other.ledger
        if not (self.ledger.used and other.ledger.used):
            return replace(self if self.ledger.used else other, ledger=ledger)
        if self.pending and other.pending:
            shares = {
                i: replace(mine, share=mine.merge(mine.share, other.pending[i].share))
                for i, mine in self.pending.items()
            }
            return _Survey(ledger, shares)
        assert self.design and other.design
        pairs = zip(self.design.variables, other.design.variables)
        absorbed = {i for term in self.design.formula.absorbed for i in term}
        merged = (_union(a, b, ledger.used, i in absorbed) for i, (a, b) in enumerate(pairs))
        design = replace(self.design, variables=tuple(merged))
        design.check_width(ledger.used, wide=False)
        moments = None
        if self.moments and other.moments and design.layout.width <= _SUMMED_EARLY:
            moments = _within(self.moments, self.design, design)
            moments += _within(other.moments, other.design, design)
        return _Survey(ledger, None, design, moments, self.log_det + other.log_det)


def _within(moments: Moments, design: Design, wider: Design) -> Moments:
    if all(a.levels == b.levels for a, b in zip(design.variables, wider.variables)):
        return moments
    return moments.embedded(design.layout.within(wider.layout), wider.layout.width)


def _union(a: Variable, b: Variable, rows: int, absorbed: bool) -> Variable:
    if (a.levels is None) != (b.levels is None) or a.fields != b.fields:
        raise RegkitError(
            f"{a.expression.label} has different types in different partitions. Give its "
            "columns one type, with astype."
        )
    if a.levels is None or b.levels is None or (a.levels == b.levels and a.order == b.order):
        return a
    seen, order = dict.fromkeys(a.levels + b.levels), a.order if a.order == b.order else None
    if len(seen) > limits.COLUMNS and not absorbed:
        raise too_many_levels(a.expression.label, len(seen), rows)
    levels = [level for level in dict.fromkeys(order) if level in seen] if order else list(seen)
    if not order:  # one type sorts without a key, which matters for a million absorbed levels
        alike = len(set(map(type, levels))) == 1
        levels = sorted(levels) if alike else [levels[i] for i in sort_order(levels)]
    return replace(a, levels=levels, order=order)


def _survey(reader: Reader, facts: list[dict[str, Any]], table: Table) -> _Survey:
    positions, ledger = reader.select(table)
    if not ledger.used:
        return _Survey(ledger)
    try:
        design, values = reader.learn(table, positions, facts, SHARE)
    except Pending as pending:
        return _Survey(ledger, pending.shares)
    design.check_width(ledger.used, wide=False)
    rows = Rows(reader, table, design, values, positions, ledger)
    # The codes of classes are not settled until all partitions have shown theirs.
    moments = rows.moments if design.layout.width <= _SUMMED_EARLY and not reader.classes else None
    return _Survey(ledger, None, replace(design), moments, rows.log_det)


def _dense_keys(design: Design) -> list[Any]:
    """What identifies each dense raw column among designs that share their variables."""
    products = [*design.layout.dense, ((0, 0),)]
    return [tuple((id(design.variables[i]), j) for i, j in product) for product in products]


def _changed() -> RegkitError:
    return RegkitError(
        "The Dask frame gave other rows than it did in an earlier pass: its files were rewritten, "
        "or it is made at random. Fit the model again on data that stays as it is, such as "
        "data.persist()."
    )


@dataclass(frozen=True)
class _Checksum:
    """The squared norm of a random mix of the columns, which each later pass must reproduce."""

    reader: Reader
    design: Design
    shift: Array
    mix: Array
    expected: Array  # the rows used, and that norm

    @classmethod
    def of(cls, reader: Reader, design: Design, moments: Moments) -> "_Checksum":
        norms = np.where(moments.norms > 0, moments.norms, 1.0)
        mix = np.random.default_rng(0).uniform(1, 2, len(norms)) / norms / len(norms)
        expected = np.array([moments.count, mix @ moments.gram @ mix])
        return cls(reader, design, moments.shift, mix, expected)

    def found(self, rows: Rows) -> Array:
        if rows.reader is self.reader and rows.design is self.design:
            rows = rows.under(self)
        else:
            rows = Rows.of_design(self.reader, rows.table, self.design, self.shift)
        if not rows.count:
            return np.zeros(2)
        return np.array([rows.nobs, rows.total(lambda _, b: np.square(b.times(self.mix)).sum())])

    def check(self, found: Array) -> None:
        if not (np.abs(found - self.expected) <= _SUMS_AGREE).all():
            raise _changed()


@dataclass(frozen=True)
class _Levels:
    """What a partition is told of the absorbed effects, as far as they are known yet."""

    keys: Sequence[Array]
    trends: Trends | None = None
    effects: Sequence[Array] = ()
    lone: Sequence[Array] = ()
    null: Sequence[Array] = ()

    def place(self, rows: Rows) -> None:
        codes, unseen = rows.places_among(self.keys)
        if unseen.any():
            raise _changed()
        rows.absorbed_levels, rows.trends = (list(self.keys), codes), self.trends

    def absorb(self, rows: Rows) -> Rows:
        if self.effects:
            rows, links = rows.settled(), rows.dummies.links
            rows.absorption = PartOfAbsorption(links, rows.working_weights, self.lone, [*self.null])
            rows.level_effects = self.effects
        return rows


def _keys(rows: Rows) -> list[Array]:
    return [
        np.unique(rows.level_keys(term)).astype(np.intp) for term in rows.design.formula.absorbed
    ]


def _unweighted(rows: Rows) -> list[Any]:
    return [Tabulated.of(rows.dummies.reweighted(None)), *rows.dummies.links.company()]


def _by_level(with_unweighted: bool, rows: Rows) -> list[Any]:
    """The sums, any loss, any weighted tables, and perhaps what depends on the codes alone."""
    rows, weights = rows.settled(), rows.working_weights
    loss = rows.loss if rows.reweighting else 0.0
    tables = 0 if weights is None else Tabulated.of(rows.dummies.reweighted(weights))
    sums = level_sums_of(rows, rows.dummies.links, weights)
    return [sums, loss, tables, *(_unweighted(rows) if with_unweighted else ())]


@dataclass(frozen=True)
class _Pass:
    """A function of a partition's rows."""

    reader: Reader
    design: Design
    shift: Array
    reweighting: Callable[[Batch], Working] | None
    function: Callable[[Rows], Any]
    levels: _Levels | None = None

    def rows(self, table: Table) -> Rows:
        return Rows.of_design(self.reader, table, self.design, self.shift)

    def of(self, rows: Rows) -> Any:
        if self.levels:
            self.levels.place(rows)
        rows = rows.working(self.reweighting) if self.reweighting else rows
        return self.function(self.levels.absorb(rows) if self.levels else rows)

    def __call__(self, table: Table) -> Any:
        return self.of(self.rows(table))

    def checked(self, checksum: _Checksum | None, table: Table) -> tuple[Any, Array]:
        rows = self.rows(table)
        found = checksum.found(rows) if checksum else np.zeros(2)
        return self.of(rows) if rows.count else None, found


def _merge_checked(merge: Any, a: tuple[Any, Array], b: tuple[Any, Array]) -> tuple[Any, Array]:
    return b[0] if a[0] is None else a[0] if b[0] is None else merge(a[0], b[0]), a[1] + b[1]


def _shuffled(folds: int, seed: int, starts: dict[int, range], table: Table) -> Array:
    """Each run of `folds` rows has every fold once, so only a row's place in the frame counts."""
    places = starts.get(table.part, range(0))
    if len(places) != len(table):
        raise _changed()
    run, place = np.divmod(np.arange(places.start, places.stop), folds)
    salt = pd.util.hash_array(np.array([seed]))
    turns = pd.util.hash_array(run.astype(np.uint64) + salt) % np.uint64(folds)
    return narrowed((place + turns.astype(np.intp)) % folds, folds)


class Partitions:
    """The counterpart of `Rows` for a Dask frame. No method brings rows to the client."""

    uses_threads, response_sums = False, (0.0, 0.0)
    noise: Array | None = None
    absorption: Equations | None = None
    level_effects: Sequence[Array] = ()
    reweighting: Callable[[Batch], Working] | None = None
    checksum: _Checksum | None = None

    def __init__(self, reader: Reader, table: DaskTable, design: Design) -> None:
        self.reader, self.table, self.design = reader, table, design
        # What depends on the absorbed factors' codes alone, shared by all samples of these rows.
        self._coded: dict[str, Any] = {}

    @classmethod
    def read(cls, reader: Reader, table: DaskTable) -> "Partitions":
        """One pass finds the levels and the sums; each layer of learned transforms adds one."""
        facts: list[dict[str, Any]] = [{} for _ in reader.formula.expressions]
        while True:
            survey = table.reduce(partial(_survey, reader, facts), operator.add, reader.needs)
            survey.ledger.require_rows()
            if not survey.pending:
                break
            facts = [dict(known) for known in facts]
            for i, share in survey.pending.items():
                facts[i][share.key] = share.finish(share.share)
        sample = cls(reader, table, survey.design)
        sample.ledger, sample.log_det = survey.ledger, survey.log_det
        if survey.moments is not None:
            sample.moments, sample.shift = survey.moments, survey.moments.shift
            sample.checksum = _Checksum.of(reader, sample.design, survey.moments)
            if reader.formula.intercept or reader.formula.absorbed:  # partitions may be unalike
                sample._recentre()
        return sample

    def _recentre(self) -> None:
        dense, gram = self.design.layout.response + 1, self.moments.gram
        means = gram[0, 1:dense] / gram[0, 0]
        if (means**2 > 0.99 * gram.diagonal()[1:dense] / gram[0, 0]).any():
            self.shift = self.shift + np.pad(means, (1, len(gram) - dense))
            del self.moments

    @staticmethod
    def in_memory(purpose: str) -> NoReturn:
        raise RegkitError(
            f"{purpose} needs all rows in memory at once, which a Dask frame does not give. "
            "Fit on data.compute(), or on a sample of it."
        )

    @cached_property
    def ledger(self) -> Ledger:
        reader = self.reader
        return self.table.reduce(lambda table: reader.select(table)[1], operator.add, reader.needs)

    @property
    def count(self) -> int:
        return self.ledger.used

    @property
    def nobs(self) -> int:
        return self.ledger.nobs

    @cached_property
    def log_det(self) -> float:
        return self.reduce(operator.attrgetter("log_det"))

    @cached_property
    def shift(self) -> Array:
        # The mean of the partitions' own shifts, by their rows.
        def own(rows: Rows) -> Array:
            return np.append(rows.changed().shift, 1.0) * rows.count

        blank = copy.copy(self)
        blank.shift, blank._coded = np.zeros(0), {"levels": None}
        sums = blank.reduce(own)
        return sums[:-1] / sums[-1]

    @cached_property
    def moments(self) -> Moments:
        moments = self.reduce(operator.attrgetter("moments"))
        if moments.count != self.nobs:
            raise _changed()
        if self.checksum is None and self.reweighting is None and self.absorption is None:
            self.checksum = _Checksum.of(self.reader, self.design, moments)
        return moments

    @property
    def loss(self) -> float:
        return self._by_level[1] if self.design.formula.absorbed else self.moments.finite_loss

    def _levels(self) -> _Levels | None:
        """Each pass made in here sees just what is known by then."""
        formula, coded = self.design.formula, self._coded
        if formula.absorbed and not coded:
            bare = copy.copy(self)
            bare.reweighting, bare._coded = None, {"levels": None}
            if self.reader.filters or any(term[1:] for term in formula.absorbed):
                keys = bare.reduce(_keys, partial(pairwise, np.union1d))
            else:
                keys = [np.arange(self.design.variables[i].size) for (i,) in formula.absorbed]
            bare._coded["levels"] = _Levels(keys)
            coded["levels"] = _Levels(keys, trends_of(bare))
        if self.absorption is None:
            return coded.get("levels")
        lone, null = self.absorption.lone, self.absorption.null_effects
        return replace(coded["levels"], effects=self.level_effects, lone=lone, null=null)

    @property
    def absorbed_keys(self) -> Sequence[Array]:
        return self._coded["levels"].keys

    @property
    def trends(self) -> Trends | None:
        return self._coded["levels"].trends

    @cached_property
    def _by_level(self) -> tuple[LevelSums, float, Equations]:
        first = "plain" not in self._coded
        sums, loss, tables, *rest = self.reduce(
            partial(_by_level, first), partial(pairwise, operator.add)
        )
        if first:
            self._coded["plain"], rest[0].lone = rest[0], lone_levels(rest[1:])
        plain = self._coded["plain"]
        return sums, loss, Tabulated(tables.blocks, tables.tables, plain) if tables else plain

    def absorb(self) -> "Partitions":
        if self.absorption is not None:
            return self
        sums, loss, equations = self._by_level
        sample = copy.copy(self)
        take_effects(sample, equations, sums, loss)
        sample.absorption = equations
        if sample.checksum is None and self.reweighting is None:
            plain = Moments(sums.gram, self.shift, self.nobs)
            sample.checksum = _Checksum.of(self.reader, self.design, plain)
        return sample

    def _pass(self, function: Callable[[Rows], Any]) -> _Pass:
        return _Pass(
            self.reader, self.design, self.shift, self.reweighting, function, self._levels()
        )

    def reduce(
        self, function: Callable[[Rows], T], merge: Any = operator.add, needs: Sequence[str] = ()
    ) -> T:
        checksum = self.checksum
        needs = (*self.reader.needs, *needs, *(checksum.reader.needs if checksum else ()))
        task = partial(self._pass(function).checked, checksum)
        result, found = self.table.reduce(task, partial(_merge_checked, merge), needs)
        if checksum:
            checksum.check(found)
        return result

    def sum(self, function: Callable[[Batch], T]) -> T:
        return self.reduce(lambda rows: rows.sum(function))

    def map(self, function: Callable[[Rows], Any], like: Callable[[], Any]) -> Any:
        self.reduce(lambda rows: 0)  # no one partition could tell that the data has changed
        return self.table.map(self._pass(function), self.reader.needs, like())

    def reduce_and_keep(self, function: Callable[[Rows], tuple[T, Array]]) -> tuple[T, None]:
        return self.reduce(lambda rows: function(rows)[0]), None

    def verify(self) -> None:
        """Each pass checks for itself."""

    def shuffled(self, folds: int, seed: int) -> Callable[[Table], Array]:
        lengths = self.table.reduce(lambda t: {t.part: len(t)}, operator.or_, self.reader.needs)
        starts, done = {}, 0
        for part in sorted(lengths):
            starts[part] = range(done, done := done + lengths[part])
        # Folds within a fold must not repeat the outer shuffle.
        return partial(_shuffled, folds, seed * 64 + len(self.reader.filters), starts)

    def _derived(self, reader: Reader, table: DaskTable, design: Design) -> "Partitions":
        sample = Partitions(reader, table, design)
        sample.checksum = self.checksum
        if reader is self.reader and design is self.design:
            sample._coded = self._coded
        return sample

    def working(self, function: Callable[[Batch], Working]) -> "Partitions":
        sample = self._derived(self.reader, self.table, self.design)
        sample.reweighting, sample.ledger, sample.shift = function, self.ledger, self.shift.copy()
        sample.shift[self.design.layout.response] = 0.0
        return sample

    def with_design(self, design: Design) -> "Partitions":
        same = design.pieces == self.design.pieces and design.variables is self.design.variables
        if same and self.absorption is not None:  # so are the raw columns, and their effects
            sample = copy.copy(self)
            sample.design = design
            return sample
        sample = self._derived(self.reader, self.table, design)
        sample.ledger, sample.log_det = self.ledger, self.log_det
        if same:
            sample.shift, sample.moments = self.shift, self.moments
            sample.reweighting = self.reweighting
        else:
            known = dict(zip(_dense_keys(self.design), self.shift[1:]))
            sample.shift = np.zeros(design.layout.width)
            sample.shift[1 : design.layout.response + 1] = [
                known.get(k, 0.0) for k in _dense_keys(design)
            ]
            if self.absorption is not None and design.formula.absorbed:
                sample._coded = self._coded
                return (sample.working(self.reweighting) if self.reweighting else sample).absorb()
        return sample

    def where(
        self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str, relearn: bool
    ) -> "Partitions":
        name = f"({reason} {len(self.reader.filters)})"
        table, reader = self.table.derive(name, keep, needs), self.reader.filtered(name, reason)
        sample = self._derived(reader, table, self.design)
        if relearn and self.design.learns:
            learned = Partitions.read(reader, table).design.variables
            pairs = zip(self.design.variables[1:], learned[1:])
            variables = (
                self.design.variables[0],
                *(replace(old, facts=new.facts) for old, new in pairs),
            )
            sample.design = replace(self.design, variables=variables)
        else:
            sample.shift = self.shift
        return sample

    def uses_same_rows(self, other: "Partitions") -> bool:
        mine, theirs = self.reader, other.reader
        if mine.filters == theirs.filters and set(mine.columns) <= set(theirs.columns):
            return self.count == other.count  # the other's rows are among these

        def agree(table: Table) -> bool:
            return np.array_equal(mine.select(table)[0], theirs.select(table)[0])  # type: ignore[arg-type]

        return other.table.reduce(agree, operator.and_, mine.needs + theirs.needs)

    def under(self, other: Any) -> "Partitions":
        sample = self._derived(self.reader, self.table, other.design)
        sample.shift = other.shift
        return sample

    def attach(self, value: Any, role: str) -> tuple["Partitions", str]:
        sample = copy.copy(self)
        sample.table, name = self.table.attach(value, role)
        return sample, name
