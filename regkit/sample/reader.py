"""Which rows are used and why the others are not; then every variable's values on them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import FLAG, NUMBER, taken
from regkit.data.levels import disguise
from regkit.data.table import Table
from regkit.errors import RegkitError, counted, listing, shown
from regkit.formula.design import Design
from regkit.formula.expression import CATEGORICAL, Expression
from regkit.formula.facts import APPLY, LEARN, PREDICT, Unlearned
from regkit.formula.parsing import Formula
from regkit.formula.spelling import quoted
from regkit.formula.variables import Evaluator, Values, Variable
from regkit.records import Record

# With smaller shares of complete rows, a fit warns, and one of a dot is refused.
_FEW, _TOO_FEW = 0.5, 0.1
_GIVEN = {"(weights)": "weight", "(frequencies)": "frequency"}


@dataclass(frozen=True)
class Ledger(Record):
    """How many rows there were, how many are used, and how many each reason rules out."""

    rows: int = 0
    used: int = 0
    reasons: Mapping[str, int] = field(default_factory=dict)
    repeats: int = 0  # how many more observations the rows used stand for, by their frequencies

    @property
    def nobs(self) -> int:
        return self.used + self.repeats

    def __add__(self, other: "Ledger") -> "Ledger":
        reasons = Counter(self.reasons) + Counter(other.reasons)
        return Ledger(
            self.rows + other.rows,
            self.used + other.used,
            dict(reasons),
            self.repeats + other.repeats,
        )

    def __str__(self) -> str:
        ranked = sorted(self.reasons.items(), key=lambda item: -item[1])
        reasons = listing([f"{reason} ({count:,})" for reason, count in ranked], 6, quote=False)
        return f"{counted(self.rows - self.used, 'row')} of {self.rows:,} left out: {reasons}."

    @property
    def _incomplete(self) -> dict[str, int]:
        return {
            k.removeprefix("missing "): n
            for k, n in self.reasons.items()
            if k.startswith("missing ")
        }

    @property
    def _complete_share(self) -> float:
        """Of the rows that were not left out for some other reason."""
        others = sum(n for reason, n in self.reasons.items() if not reason.startswith("missing "))
        return self.used / max(self.rows - others, 1)

    def check_missing(self, missing: str | None, dotted: Sequence[str]) -> None:
        if missing == "raise" and self._incomplete:
            raise RegkitError(f"missing='raise' was given. {self} Fill them in, or use 'drop'.")
        sparse = sorted(
            self._incomplete.keys() & set(dotted), key=lambda name: -self._incomplete[name]
        )
        if missing is None and sparse and self._complete_share < _TOO_FEW:
            raise RegkitError(
                f"The . in the formula takes in {listing(sparse)}, which leaves only "
                f"{counted(self.used, 'row')}. {self} Remove such columns, as in 'y ~ . - "
                f"{quoted(sparse[0])}', or pass missing='drop' to fit on those rows."
            )

    @property
    def warnings(self) -> list[str]:
        if not self.reasons or self._complete_share >= _FEW:
            return []
        return [
            f"Over half of the rows are incomplete, so the fit may not speak for them all. {self}"
        ]

    def require_rows(self) -> None:
        if not self.rows:
            raise RegkitError("The data has no rows. Check the filter or the file that made it.")
        if not self.used:
            raise RegkitError(
                f"No rows are left to fit. {self} Fill in or leave out the columns responsible."
            )


class Pending(Exception):
    """One partition's share of the facts that variables, by position, still have to learn."""

    def __init__(self, shares: dict[int, Unlearned]) -> None:
        self.shares = shares


@dataclass(frozen=True)
class Reader:
    formula: Formula
    scope: Mapping[str, Any]
    weights: str | None = None  # a column
    variances: bool = False  # whether that column holds the weights' reciprocals
    filters: tuple[tuple[str, str], ...] = ()  # true/false columns, and why each excludes rows
    defaults: Mapping[str, float] = field(default_factory=dict)
    classes: bool = False  # whether the response is read as levels, and its values are their codes
    frequencies: str | None = None  # a column of how many observations each row stands for

    @property
    def columns(self) -> tuple[str, ...]:
        return self.formula.columns + tuple(filter(None, (self.weights, self.frequencies)))

    @property
    def needs(self) -> tuple[str, ...]:
        return self.columns + tuple(name for name, _ in self.filters)

    def filtered(self, column: str, reason: str) -> "Reader":
        return replace(self, filters=(*self.filters, (column, reason)))

    def select(self, table: Table) -> tuple[Array | None, Ledger]:
        """The positions of the rows to use (None for all), before any term is computed."""
        reasons: dict[str, int] = {}
        out = wanted = None

        def exclude(mask: Array | None, reason: str) -> None:
            nonlocal out
            if mask is not None and (
                count := np.count_nonzero(mask if wanted is None else mask & wanted)
            ):
                reasons[reason] = reasons.get(reason, 0) + int(count)
                out = mask if out is None else out | mask

        for name, reason in self.filters:
            if table.column(name).kind != FLAG and len(table):
                raise RegkitError(
                    f"subset must hold True and False, but {name!r} does not. Compare it first."
                )
            exclude(table.column(name).numbers != 1, reason)
            wanted = None if out is None else ~out
        if gaps := table.gaps(self.formula.shifts):
            for reason, mask in gaps.items():
                exclude(mask, reason)
            wanted = None if out is None else ~out
        for name, missing in table.missing(self.columns).items():
            exclude(missing, f"missing {_GIVEN.get(name, name)}")
        if self.weights is not None:
            exclude(self.checked_weights(table, out) == 0, "zero weight")
        if self.frequencies is not None:
            counts = self.checked_frequencies(table, out)
            exclude(counts == 0, "zero frequency")
        positions = None if out is None else np.flatnonzero(~out)
        used = len(table if positions is None else positions)
        nobs = used if self.frequencies is None else int(taken(counts, positions).sum(dtype=float))
        return positions, Ledger(len(table), used, reasons, nobs - used)

    def counts(self, table: Table, positions: Array | None) -> Array | None:
        if self.frequencies is None:
            return None
        return taken(table.column(self.frequencies).numbers, positions).astype(float, copy=False)

    def checked_frequencies(self, table: Table, out: Array | None) -> Array:
        values = replace(self, weights=self.frequencies, variances=False).checked_weights(
            table, out, "frequencies"
        )
        fractional = (
            np.floor(values) < values
            if values.dtype.kind == "f"
            else np.zeros(len(values), dtype=bool)
        )
        if (fractional := fractional if out is None else fractional & ~out).any():
            row = int(fractional.argmax())
            raise RegkitError(
                f"frequencies must be whole numbers, but row {table.label(row)} has "
                f"{shown(values[row])}. For sampling weights, use weights= with a robust "
                "covariance."
            )
        return values

    def checked_weights(self, table: Table, out: Array | None, what: str = "weights") -> Array:
        assert self.weights is not None
        column, what = table.column(self.weights), "sigma" if self.variances else what
        if column.kind not in (NUMBER, FLAG):
            hint = disguise(column.name, column.coded.levels[:500]) or "Give a numeric column"
            raise RegkitError(f"{what} must be numbers, not {column.kind} values. {hint}.")
        values = column.numbers
        bad = ((values <= 0) if self.variances else (values < 0)) | np.isinf(values)
        if (bad := bad if out is None else bad & ~out).any():
            row = int(bad.argmax())
            rule = "positive" if self.variances else "zero or positive"
            raise RegkitError(
                f"{what} must be finite and {rule}, but row {table.label(row)} has "
                f"{shown(values[row])}. Correct it, or leave the row out."
            )
        return values

    def learn(
        self,
        table: Table,
        positions: Array | None,
        facts: Sequence[Mapping[str, Any]] | None = None,
        mode: str = LEARN,
    ) -> tuple[Design, list[Values]]:
        """Settle levels and facts from these rows, and give each variable's values."""
        formula = self.formula
        evaluator = Evaluator(table, positions, self.scope, self.counts(table, positions))
        uses = dict.fromkeys([i for term in formula.absorbed for i in term], "absorbed")
        uses.update(dict.fromkeys(formula.numeric, "number"))
        variables, values, shares = [], [], {}
        for i, expression in enumerate(formula.expressions):
            try:
                known = dict(facts[i]) if facts else {}
                if self.classes and not i:
                    variable, found = _as_levels(evaluator, expression, known, mode)
                else:
                    variable, found = evaluator.learn(expression, known, mode, uses.get(i, "term"))
            except Unlearned as share:
                shares[i] = Unlearned(share.key, share.share, share.merge, share.finish)
                continue
            variables.append(variable)
            values.append(found)
        if shares:
            raise Pending(shares)
        kinds = {name: table.column(name).kind for name in formula.columns}
        design = Design(formula, self.scope, tuple(variables), kinds, self.defaults)
        return design.with_history(table, positions, self.filters), values

    def relearn(
        self, table: Table, positions: Array | None, design: Design
    ) -> tuple[Design, list[Values]]:
        """Learn the facts afresh from these rows, keeping the levels. The response keeps its own,
        so that errors on other rows stay on one scale."""
        variables = (
            design.variables[0],
            *(replace(v, facts={}) for v in design.variables[1:]),
        )
        evaluator = Evaluator(table, positions, self.scope, self.counts(table, positions))
        values = [evaluator.apply(v, APPLY, relearn=i > 0) for i, v in enumerate(variables)]
        return replace(design, variables=variables), values


def _as_levels(
    evaluator: Evaluator, expression: Expression, facts: dict[str, Any], mode: str
) -> tuple[Variable, Values]:
    """A variable as if it stood inside ``C()``, with any number of levels."""
    coded = replace(expression, role=CATEGORICAL, implied=False)
    variable, values = evaluator.learn(coded, facts, mode, "absorbed")
    return replace(variable, expression=expression), values


def evaluate(
    design: Design, table: Table, positions: Array | None, mode: str = APPLY, response: bool = True
) -> list[Values]:
    """The values of a settled design's variables on any rows."""
    evaluator = Evaluator(table, positions, design.scope)
    if not evaluator.count:
        return [[np.zeros(0)] * variable.size for variable in design.variables]
    variables = design.variables[0 if response else 1 :]
    for variable in variables:
        _check_kinds(variable, design.kinds, table)
    values = [evaluator.apply(variable, mode) for variable in variables]
    return values if response else [[], *values]


def with_defaults(design: Design, table: Table) -> Table:
    table = table.continuing(design.history)
    for name, value in design.defaults.items():
        if name not in table:
            table = table.with_column(name, np.full(len(table), value))
    return table


def read_new(design: Design, table: Table) -> tuple[Table, Array | None, list[Values]]:
    """Rows to predict for: the table with defaults filled in, its complete rows and values."""
    table, names = with_defaults(design, table), design.formula.predictors
    table.load(names)
    masks = list(table.missing(names).values())
    positions = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else None
    return table, positions, evaluate(design, table, positions, PREDICT, response=False)


def unseen_levels(design: Design, table: Table, positions: Array | None) -> Array:
    """Which rows of the table have a level that the design does not."""
    evaluator, unseen = Evaluator(table, positions, design.scope), np.zeros(len(table), dtype=bool)
    for variable in design.variables:
        if variable.levels is not None:
            _check_kinds(variable, design.kinds, table)
            own, (codes,) = _as_levels(evaluator, variable.expression, dict(variable.facts), APPLY)
            known = set(variable.levels)
            unseen |= np.array([level not in known for level in own.levels or [""]]).take(
                codes.astype(np.intp), mode="clip"
            )
    return unseen


_FAMILIES = {FLAG: NUMBER, "category": "text"}


def _check_kinds(variable: Variable, kinds: Mapping[str, str], table: Table) -> None:
    if variable.levels is not None and variable.expression.direct is not None:
        return  # its values are looked up among the levels
    for name in variable.expression.columns:
        column, kind = table.column(name), kinds[name]
        if _FAMILIES.get(column.kind, column.kind) != _FAMILIES.get(kind, kind):
            example = listing(column.series.dropna().iloc[:1])
            raise RegkitError(
                f"{name!r} held {kind} values in the fit, but holds {column.kind} values here, "
                f"such as {example}. Convert it to the same type."
            )
