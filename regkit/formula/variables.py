"""Evaluating one variable on the rows in use: to float columns, or to integer codes."""

import copy
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import (
    CATEGORY,
    DATE,
    DURATION,
    FLAG,
    NUMBER,
    TEXT,
    Coded,
    Column,
    Labels,
    Level,
    narrowed,
    plain_level,
    plain_levels,
    spread_out,
    taken,
    tidied,
    used_levels,
)
from regkit.data.dtypes import as_typed, zone_name
from regkit.data.levels import disguise, too_many_levels
from regkit.data.table import Table
from regkit.errors import RegkitError, listing, shown
from regkit.formula.expression import CATEGORICAL, SMOOTH, STEPPED, Context, Expression
from regkit.formula.facts import APPLY, LEARN, SHARE, Unlearned
from regkit.formula.spelling import quoted
from regkit.formula.transforms import Basis
from regkit.formula.watching import Watched

Values = list[Array]  # a variable's columns, or its codes; as long as the table


# A function may round differently for a few rows than for many: by this much of a value, or of
# the largest value where it cancels.
_SAME_VALUE, _SAME_ZERO = 1e-9, 1e-12
_PROBE_ROWS = 9
_MANY_LEVELS = 1000
_EXACT_TEST = re.compile(r"[=!]=|%|\b(in|isin|map|eq|ne|mod)\b")
_ROWS_FOR_FRACTIONS = 1000  # a column that has fractions shows some by then


class Probe(NamedTuple):
    """What the caller's function gave for a few rows. It notices what `Watched` cannot see, such
    as a change to a file."""

    inputs: dict[str, pd.Series]
    facts: dict[str, Any]
    output: Column | Basis


@dataclass(slots=True)
class Variable:
    """What the training rows settled about an expression. Never changed once in a design."""

    expression: Expression
    facts: dict[str, Any] = field(default_factory=dict)
    levels: list[Level] | None = None
    fields: tuple[str, ...] | None = None  # names for the columns of a basis
    spans: bool = False  # whether the columns or the dummies add up to a constant
    from_text: bool = False  # categorical only because its values are text
    order: list[Level] | None = None  # the order of all possible levels, where it is not sorted
    single: bool = False  # stored as float32
    rounded: bool = False  # and with fractions, so that it lost digits
    # Of each date column, with "" for none.
    zones: dict[str, str | tzinfo] = field(default_factory=dict)
    probe: Probe | None = None

    @property
    def size(self) -> int:
        return len(self.levels or self.fields or (0,))


def c_options(
    expression: Expression, scope: Mapping[str, Any]
) -> tuple[object, list[Level] | None]:
    """The contrasts and levels given to ``C``."""

    def bind(contrasts: object = None, *, levels: Labels | None = None) -> tuple[object, Any]:
        return contrasts, None if levels is None else [plain_level(level) for level in levels]

    if expression.options is None or expression.role != CATEGORICAL:
        return None, None
    try:
        positional, named = expression.options(Context({}, scope, {}, APPLY))
        return bind(*positional, **named)
    except Exception as error:
        raise RegkitError(
            f"Could not read the options of {expression.label} ({error}). Write them as in "
            "C(job, Treatment('prof')), C(job, Sum), C(job, levels=['a', 'b']) or "
            "i(rel, ref=-1, bin=(-4, 5))."
        ) from error


@dataclass
class Evaluator:
    """Evaluates expressions on the rows of `table` at `positions`, none of which is missing."""

    table: Table
    positions: Array | None
    scope: Mapping[str, Any]
    counts: Array | None = None  # their frequencies, for what is learned

    def __post_init__(self) -> None:
        self.count = len(self.table if self.positions is None else self.positions)

    def learn(
        self, expression: Expression, facts: dict[str, Any], mode: str, use: str = "term"
    ) -> tuple[Variable, Values]:
        """Evaluate on training rows. `use` is "term", "number" or "absorbed"."""
        variable, values = self._settle(expression, facts, mode, use)
        for name in expression.columns:
            if (column := self.table.column(name)).kind == DATE:
                zone = column.series.dt.tz
                reads_clock = variable.levels is not None or not expression.row_wise
                variable.zones[name] = (
                    (zone_name(zone) or zone if reads_clock else "UTC") if zone else ""
                )
        if self.scope and self._watched(expression):
            inputs = self._few_inputs(expression, self._spread(), facts)
            output = self._run(expression, copy.deepcopy(inputs), facts, APPLY)
            variable.probe = Probe(inputs, facts, output)
        return variable, values

    def _settle(
        self, expression: Expression, facts: dict[str, Any], mode: str, use: str
    ) -> tuple[Variable, Values]:
        found = self._evaluate(expression, facts, mode)
        if not isinstance(found, Column):
            if use == "number":
                raise RegkitError(f"{expression.label} must be one column, but gives several.")
            variable = Variable(expression, facts, fields=found.fields, spans=found.spans)
            return variable, self._basis(expression, found)
        if use == "number" or not (
            expression.role == CATEGORICAL or found.kind in (TEXT, CATEGORY, FLAG)
        ):
            values = self._numbers(expression, found)
            single = values[0].dtype == np.float32 or self._keeps_rounding(expression)
            rounded = single and self._has_rounded(expression)
            return Variable(expression, facts, single=single, rounded=rounded), values
        coded, positions = self._coded(expression, found)
        used = used_levels(coded, positions)
        if use == "absorbed" and expression.implied and coded.levels.dtype.kind in "fO":
            _check_whole(expression, found, coded.levels.take(used))
        if len(used) > limits.COLUMNS and use == "term":
            if expression.role is None and (problem := disguise(found.name, coded.levels[:500])):
                raise RegkitError(f"{problem}.")
            raise too_many_levels(expression.label, len(used), self.count)
        codes, levels = tidied(coded, used)
        order = c_options(expression, self.scope)[1]
        if order is not None:
            seen = set(levels)
            levels = [level for level in dict.fromkeys(order) if level in seen]
            codes = self._recoded(expression, coded, positions, levels, "is not among its levels=")
        elif (
            mode == SHARE
            and found.kind == CATEGORY
            and coded.ordered
            and (expression.direct or not expression.event)
        ):
            order = plain_levels(coded.levels)
        many_texts = found.kind == CATEGORY and len(levels) > 100 and isinstance(levels[0], str)
        from_text = (found.kind == TEXT or many_texts) and expression.role is None
        variable = Variable(expression, facts, levels, None, not expression.event, from_text, order)
        return variable, [self._full(expression, codes)]

    def apply(self, variable: Variable, mode: str, relearn: bool = False) -> Values:
        """Evaluate with the variable's levels and facts; with `relearn`, learn those facts."""
        expression = variable.expression
        for name, zone in variable.zones.items():
            self._to_zone(name, zone)
        found = self._evaluate(
            expression, variable.facts, LEARN if relearn else mode, variable.probe
        )
        if isinstance(found, Basis) != bool(variable.fields) or (
            isinstance(found, Basis) and found.fields != variable.fields
        ):
            raise RegkitError(
                f"{expression.label} gives other columns for these rows than it did in the fit. "
                "Make its columns the same for any rows, or compute them beforehand."
            )
        if isinstance(found, Basis):
            return self._basis(expression, found)
        if variable.levels is None:
            return self._numbers(expression, found)
        coded, positions = self._coded(expression, found)
        problem = "was not in the data that the model was fitted on"
        codes = self._recoded(expression, coded, positions, variable.levels, problem)
        return [self._full(expression, codes)]

    def _keeps_rounding(self, expression: Expression) -> bool:
        """Whether a computed variable can be a sum of others but for the rounding of float32."""
        if expression.direct is not None or expression.shape == SMOOTH:
            return False
        return self._has_rounded(expression)

    def _has_rounded(self, expression: Expression) -> bool:
        singles = [self.table.column(name).numbers for name in self._singles(expression)]
        return any((values[:_ROWS_FOR_FRACTIONS] % 1 > 0).any() for values in singles)

    def _singles(self, expression: Expression) -> list[str]:
        columns = map(self.table.column, expression.columns)
        return [c.name for c in columns if c.kind == NUMBER and c.numbers.dtype == np.float32]

    def _to_zone(self, name: str, zone: str | tzinfo) -> None:
        if (column := self.table.column(name)).kind != DATE:
            return
        if bool(zone) != (column.series.dt.tz is not None):
            had, way = ("a", "its zone") if zone else ("no", "None")
            raise RegkitError(
                f"{name!r} had {had} time zone in the fit, unlike here, so its times are unclear. "
                f"Use .dt.tz_localize({way}) on it."
            )
        if zone and zone_name(column.series.dt.tz) != zone:
            self.table = self.table.with_column(name, column.series.dt.tz_convert(zone))

    def _watched(self, expression: Expression) -> list[Watched]:
        supplied = map(self.scope.get, (*expression.calls, *expression.constants))
        return [value for value in supplied if isinstance(value, Watched)]

    def _label(self, row: int) -> str:
        return self.table.label(row if self.positions is None else self.positions[row])

    def _full(self, expression: Expression, values: Array) -> Array:
        if expression.direct is not None:
            return values
        return spread_out(values, self.positions, len(self.table))

    def _evaluate(
        self, expression: Expression, facts: dict[str, Any], mode: str, probe: Probe | None = None
    ) -> Column | Basis:
        if expression.direct is not None:
            return self.table.column(expression.direct)
        if not self.scope:
            return self._computed(expression, facts, mode)
        with ExitStack() as watches:
            for watched in self._watched(expression):
                watches.enter_context(watched.unchanged(expression.label))
            found = self._computed(expression, facts, mode)
            now = probe and self._run(expression, copy.deepcopy(probe.inputs), probe.facts, APPLY)
        if probe and now and not _agree(probe.output, slice(None), now):
            raise RegkitError(
                f"{expression.label} no longer gives what it gave in the fit: something that it "
                "reads has changed. Restore it, or make the model again."
            )
        return found

    def _computed(self, expression: Expression, facts: dict[str, Any], mode: str) -> Column | Basis:
        columns = [self.table.column(name) for name in expression.columns]
        names = (*expression.calls, *expression.constants)
        plain = expression.row_wise and not any(c.is_text for c in columns)
        plain &= all(isinstance(self.scope.get(name, 0), int | float) for name in names)
        if mode in (LEARN, SHARE) and not plain:
            for c in columns:  # the order of categories decides what a comparison means
                if getattr(c.series.dtype, "ordered", False):
                    facts[f"order {c.name}"] = plain_levels(c.series.dtype.categories)
        inputs = {c.name: self._input(expression, c, facts, plain, self.positions) for c in columns}
        found = self._run(expression, inputs, facts, mode)
        if not plain and mode in (LEARN, SHARE) and self.count > 1:
            self._check_row_wise(expression, facts, found)
        if expression.role == CATEGORICAL and isinstance(found, Column) and found.kind == NUMBER:
            values = found.numbers
            whole = all(c.series.dtype.kind in "iubM" for c in columns)
            if whole and found.finite and (np.abs(values) < 2**53).all() and not (values % 1).any():
                return Column(found.name, pd.Series(values.astype(np.int64)))
        return found

    def _input(
        self,
        expression: Expression,
        column: Column,
        facts: dict[str, Any],
        plain: bool,
        positions: Array | None,
    ) -> Any:
        """A copy of the column as expressions see it: numbers are float64, so none can wrap."""
        if column.is_text or (column.kind in (DATE, DURATION) and not plain):
            series = pd.Series(taken(column.series.array, positions), name=column.name, copy=True)
            if column.kind == TEXT and isinstance(series.dtype, pd.CategoricalDtype):
                series = series.astype(object)
            return _as_in_fit(series, facts)
        if (
            f"{quoted(column.name)}.astype(" in expression.source
            and column.series.dtype.kind in "iu"
        ):
            return pd.Series(taken(column.series.array, positions), name=column.name, copy=True)
        values = taken(column.numbers, positions)
        by_digits = expression.shape == STEPPED and column.series.dtype.kind in "iu"
        if by_digits and _EXACT_TEST.search(expression.source) and np.abs(values).max() >= 2**53:
            raise RegkitError(
                f"{column.name!r} has more digits than the arithmetic in {expression.label} keeps. "
                "Compute that term as a column, or convert the identifiers to text."
            )
        if expression.shape == STEPPED or expression.role == CATEGORICAL or not plain:
            values = as_typed(values)  # at a step, the last digit of a float32 decides the result
        values = values.astype(bool if column.kind == FLAG else float)
        return values if plain else pd.Series(values, name=column.name, copy=False)

    def _spread(self) -> Array:
        return np.unique(np.linspace(0, self.count - 1, _PROBE_ROWS).astype(np.intp))

    def _few_inputs(
        self, expression: Expression, rows: Array, facts: dict[str, Any]
    ) -> dict[str, Any]:
        positions = rows if self.positions is None else self.positions[rows]
        columns = map(self.table.column, expression.columns)
        return {c.name: self._input(expression, c, facts, False, positions) for c in columns}

    def _run(
        self, expression: Expression, inputs: dict[str, Any], facts: dict[str, Any], mode: str
    ) -> Column | Basis:
        assert expression.run is not None
        count = len(next(iter(inputs.values())))
        single = self._singles(expression)
        try:
            with np.errstate(all="ignore"):
                value = expression.run(
                    Context(inputs, self.scope, facts, mode, single, self.counts)
                )
            return _interpreted(expression.label, value, count)
        except (Unlearned, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, FloatingPointError) and isinstance(error.args[0], int):
                raise self._undefined(expression, error.args[0]) from None
            columns = [self.table.column(name) for name in expression.columns]
            hints = (disguise(c.name, c.coded.levels[:500]) for c in columns if c.kind == TEXT)
            reason = next(filter(None, hints), None) or str(error).rstrip(".")
            raise RegkitError(f"Could not compute {expression.label}: {reason}.") from error

    def _check_row_wise(
        self, expression: Expression, facts: dict[str, Any], whole: Column | Basis
    ) -> None:
        """Refuse a term whose value in a row changes with the company that the row keeps."""
        spread = self._spread()
        for rows in (spread[::-1], spread[:1], spread[-1:], spread[len(spread) // 2 :][:1]):
            inputs = self._few_inputs(expression, rows, facts)
            try:
                same = _agree(whole, rows, self._run(expression, inputs, facts, APPLY))
            except RegkitError:
                same = False
            if not same:
                raise RegkitError(
                    f"The value of {expression.label} in a row depends on the other rows, so new "
                    "rows could not be treated the same way. Use center, scale or winsorize, or "
                    "add it to the data as a column."
                )

    def _undefined(self, expression: Expression, row: int) -> RegkitError:
        position = row if self.positions is None else self.positions[row]
        inputs = [
            f"{name} is {shown(self.table.column(name).series.iloc[position])}"
            for name in expression.columns
        ]
        return RegkitError(
            f"{expression.label} has no finite value in row {self._label(row)}, where "
            f"{listing(inputs, quote=False)}. Correct or drop such rows, set them to NaN to leave "
            "them out, or use another transform."
        )

    def _numbers(self, expression: Expression, column: Column) -> Values:
        if column.is_text:
            levels = column.coded.levels[:500]
            raise RegkitError(
                disguise(column.name, levels)
                or f"{expression.label} must be numeric, but holds {column.kind} values such as "
                f"{listing(levels[:2])}. Convert it to numbers; for a yes-or-no outcome, write a "
                f"comparison such as I({expression.source} == {shown(levels[0])})."
            )
        direct = expression.direct is not None  # then NaN is missing, and those rows are out
        if not column.finite and (not direct or np.isinf(column.numbers).any()):
            finite = np.isfinite(taken(column.numbers, self.positions if direct else None))
            if not finite.all():
                raise self._undefined(expression, int(finite.argmin()))
        return [self._full(expression, column.numbers)]

    def _basis(self, expression: Expression, basis: Basis) -> Values:
        if expression.role == CATEGORICAL:
            raise RegkitError(f"{expression.label} must be given one column, not several.")
        for values in basis.columns:
            if not (finite := np.isfinite(values)).all():
                raise self._undefined(expression, int(finite.argmin()))
        return [self._full(expression, values) for values in basis.columns]

    def _coded(self, expression: Expression, column: Column) -> tuple[Coded, Array | None]:
        if not column.is_text:
            self._numbers(expression, column)
        if expression.direct is not None:
            return column.coded, self.positions
        if (missing := column.missing) is not None:
            raise self._undefined(expression, int(missing.argmax()))
        return column.coded, None

    def _recoded(
        self,
        expression: Expression,
        coded: Coded,
        positions: Array | None,
        levels: list[Level],
        problem: str,
    ) -> Array:
        lookup = narrowed(_places(coded.levels, levels), len(levels))
        codes = lookup[coded.codes]
        if lookup.min() < 0 and (unknown := taken(codes, positions) < 0).any():
            row = int(unknown.argmax())
            raise RegkitError(
                f"{expression.label} has the level "
                f"{shown(plain_levels(coded.levels)[taken(coded.codes, positions)[row]])} "
                f"in row {self._label(row)}, which {problem}. The levels are {listing(levels, 8)}. "
                "Recode such rows, or set them to NaN."
            )
        return codes


def _places(seen: Labels, levels: list[Level]) -> Array:
    """Where each label is among the levels, or -1."""
    # Each partition looks up its identifiers among perhaps a million, in each pass.
    if len(seen) > _MANY_LEVELS and seen.dtype == np.int64 and set(map(type, levels)) == {int}:
        return pd.Index(np.array(levels)).get_indexer(seen)
    places = dict(zip(levels, range(len(levels))))
    return np.array([places.get(level, -1) for level in plain_levels(seen)])


def _check_whole(expression: Expression, column: Column, levels: Labels) -> None:
    if column.kind == NUMBER and (fractional := np.asarray(levels, dtype=float) % 1 != 0).any():
        name = expression.direct or expression.source[2:-1]
        raise RegkitError(
            f"{name} stands after the | but has fractions, such as {levels[fractional][0]:g}, so "
            f"it does not look like a group. Put it before the | as a regressor, or write "
            f"C({quoted(name) if expression.direct else name}) to absorb each of its values."
        )


def _as_in_fit(series: pd.Series, facts: Mapping[str, Any]) -> pd.Series:
    order = facts.get(f"order {series.name}")
    dtype = series.dtype
    if order is None or (
        getattr(dtype, "ordered", False) and plain_levels(dtype.categories) == order
    ):
        return series
    codes = pd.Index(order).get_indexer(series.astype(object).map(plain_level))
    if (codes < 0).any():
        raise RegkitError(
            f"{series.name!r} has the level {shown(series[codes < 0].iloc[0])}, which is not among "
            f"those of the fit: {listing(order, 8)}. Recode such rows, or set them to NaN."
        )
    return pd.Series(pd.Categorical.from_codes(codes, order, ordered=True), name=series.name)


def _interpreted(label: str, value: Any, count: int) -> Column | Basis:
    """What a function returned, as one column or several."""
    value = getattr(value, "__wrapped__", value)  # formulaic wraps what its transforms return
    if isinstance(value, pd.DataFrame | Mapping):
        columns = [np.asarray(value[key], dtype=float) for key in value]
        value = Basis(columns, tuple(map(str, value)))
    elif not isinstance(value, Basis) and np.ndim(value) == 2:
        matrix = np.asarray(value, dtype=float)
        value = Basis(list(matrix.T.copy()), tuple(map(str, range(matrix.shape[1]))))
    shapes = [c.shape for c in value.columns] if isinstance(value, Basis) else [np.shape(value)]
    if set(shapes) != {(count,)}:
        raise ValueError("it must give one value for each row")
    if isinstance(value, Basis):
        return value
    if isinstance(value, pd.Series) and not value.index.equals(pd.RangeIndex(count)):
        raise ValueError("it must keep the rows in their order and with their index")
    return Column(label, pd.Series(value, copy=False))


def _agree(whole: Column | Basis, rows: Array | slice, part: Column | Basis) -> bool:
    def columns(found: Column | Basis, rows: Array | slice) -> list[Any]:
        if isinstance(found, Basis):
            return [values[rows] for values in found.columns]
        return [found.series.iloc[rows].astype(str) if found.is_text else found.numbers[rows]]

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, pd.Series) or isinstance(b, pd.Series):
            return list(map(str, a)) == list(map(str, b))
        size = np.abs(np.nan_to_num(a.astype(float))).max()
        return np.allclose(a, b, rtol=_SAME_VALUE, atol=_SAME_ZERO * size, equal_nan=True)

    expected, got = columns(whole, rows), columns(part, slice(None))
    return len(expected) == len(got) and all(map(same, expected, got))
