"""The design: the frozen plan that turns any rows into the model's columns."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION
from regkit.data.levels import check_levels, lacks_header, lookalikes
from regkit.data.panel import History
from regkit.data.table import Table
from regkit.errors import RegkitError, listing, shown
from regkit.formula import adapter
from regkit.formula.adapter import Contrast
from regkit.formula.events import Indicators, Staggered
from regkit.formula.expression import SMOOTH
from regkit.formula.layout import Layout, Piece, pieces_of, term_widths
from regkit.formula.parsing import Formula
from regkit.formula.scope import Scope
from regkit.formula.variables import Variable, c_options
from regkit.labelling import index_of
from regkit.linalg.moments import Coding
from regkit.runtime import cached_property


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    scope: Mapping[str, object]
    variables: tuple[Variable, ...]
    kinds: Mapping[str, str]  # of each column that the formula reads
    defaults: Mapping[str, float] = field(default_factory=dict)  # for columns new rows may lack
    alone: bool = False  # code each term after its margins only, so that any term can be dropped
    sum_to_zero: bool = False  # ignore the contrasts that the formula gives
    history: History | None = None  # for lags and forecasts

    def __post_init__(self) -> None:
        if self.formula.ported:  # only now is it known which variables are categories
            categorical = frozenset(i for i, v in enumerate(self.variables) if v.levels is not None)
            object.__setattr__(self, "formula", self.formula.grouped(categorical))
        if self.scope and isinstance(self.scope, Scope):
            self.scope.note_keys(self.formula, [variable.facts for variable in self.variables])

    def with_history(
        self, table: Table, used: Array | None, filters: Sequence[tuple[str, str]]
    ) -> "Design":
        """With what the lags of later rows will need from these."""
        if not (shifts := self.formula.shifts):
            return self
        masks = [table.column(name).numbers == 1 for name, _ in filters]
        history = table.located.tail(
            used,
            np.logical_and.reduce(masks) if masks else None,
            max(0, *(name.periods for name in shifts)),
            [table.column(n) for n in dict.fromkeys(s.source for s in shifts if s.periods > 0)],
        )
        return replace(self, history=replace(history, indexed=table.time is None))

    def indicators(self, variable: Variable) -> Indicators | None:
        """The options of a variable that is ``i(...)`` or ``sunab(...)``."""
        found = variable.expression.event and c_options(variable.expression, self.scope)[0]
        return found if isinstance(found, Indicators) else None

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        return pieces_of(self.formula, self.variables, self.alone)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.pieces, self.variables)

    @property
    def response(self) -> str:
        return self.formula.expressions[0].label

    @property
    def learns(self) -> bool:
        """Whether any regressor is computed with something learned from the rows."""
        return any(variable.facts for variable in self.variables[1:])

    @property
    def names(self) -> tuple[str, ...]:
        return self._columns[0]

    @property
    def index(self) -> pd.Index:
        return index_of(self.names)

    @property
    def owners(self) -> Array:
        """The term of each model column; -1 for the intercept."""
        return self._columns[1]

    @property
    def coding(self) -> Coding:
        """From raw columns to the model's, followed by the response."""
        return self._columns[2]

    @cached_property
    def term_columns(self) -> list[Array]:
        edges = np.searchsorted(self.owners, np.arange(len(self.formula.terms) + 1))
        return [np.arange(a, b) for a, b in itertools.pairwise(edges)]

    @property
    def spans_constant(self) -> bool:
        """Whether the formula itself makes the columns span a constant."""
        return bool(self.formula.intercept or self.formula.absorbed) or any(
            all(self.variables[i].spans for i in piece.factors)
            and not any(piece.reduced)
            and not any(
                adapter.is_custom(self._contrasts(self.variables[i])) for i in piece.factors
            )
            for piece in self.pieces
        )

    def _contrasts(self, variable: Variable) -> object:
        if self.sum_to_zero:
            return adapter.SUM_TO_ZERO
        return c_options(variable.expression, self.scope)[0]

    def _contrast(self, variable: Variable, reduced: bool) -> Contrast:
        label, levels = variable.expression.label, variable.levels
        if levels is None:
            if variable.fields is None:
                return Contrast([label], [0])
            chosen = range(int(reduced), variable.size)
            counts = self.formula.ported and all(map(str.isdecimal, variable.fields))
            fields = range(variable.size) if counts else variable.fields  # statsmodels starts at 0
            return Contrast([f"{label}[{fields[j]}]" for j in chosen], chosen)
        if indicators := self.indicators(variable):
            return indicators.contrast(label, levels)
        # A lone level keeps its column, which is then reported as collinear instead of vanishing.
        reduced &= len(levels) > 1
        try:
            contrasts = self._contrasts(variable)
            if contrasts is None:
                mark, chosen = "T." * reduced, range(int(reduced), len(levels))
                return Contrast([f"{label}[{mark}{levels[j]}]" for j in chosen], chosen)
            coded = adapter.ported_contrast if self.formula.ported else adapter.contrast
            return coded(contrasts, label, levels, reduced)
        except RegkitError:
            raise
        except Exception as error:
            raise RegkitError(
                f"The contrasts of {label} do not fit its levels, which in the rows used are "
                f"{listing(levels, 8)}. Choose a reference or contrasts for those. ({error})"
            ) from error

    @cached_property
    def _columns(self) -> tuple[tuple[str, ...], Array, Coding]:
        layout, first = self.layout, int(self.formula.intercept)
        names, owners, places = ["Intercept"] * first, [-1] * first, [0] * first
        of_one: dict[int, Variable] = {}  # the columns that have one numeric variable
        matrices = []  # with where each starts among the places
        for number, piece in enumerate(self.pieces):
            variable = self.variables[piece.factors[0]]
            if len(piece.factors) == 1 and variable.levels is None and variable.fields is None:
                of_one[len(names)] = variable
                names.append(variable.expression.label)
                owners.append(piece.term)
                places.append(layout.starts[number])
                continue
            parts = [self._contrast(self.variables[i], r) for i, r in zip(*piece[1:])]
            labels = reduce(
                lambda a, b: [f"{x}:{y}" for y in b for x in a], [p.names for p in parts]
            )
            numeric = [self.variables[i] for i in piece.factors if not self.variables[i].levels]
            if len(numeric) == 1:
                of_one |= dict.fromkeys(range(len(names), len(names) + len(labels)), numeric[0])
            names.extend(labels)
            owners.extend([piece.term] * len(labels))
            if any(part.matrix is not None for part in parts):
                each = [
                    sparse.eye_array(len(p.names)) if p.matrix is None else p.matrix for p in parts
                ]
                matrices.append((len(places), reduce(lambda a, b: sparse.kron(b, a), each)))
            places.extend(layout.places(number, [part.chosen for part in parts]))
        places.append(layout.response)
        return (
            _distinct(names),
            np.array(owners, dtype=np.intp),
            _with_precision(_coding(layout.width, places, matrices), of_one),
        )

    def check(self, rows: int, wide: bool) -> None:
        """Refuse a design that is too large, or whose dummies cannot have been meant."""
        absorbed = {i for term in self.formula.absorbed for i in term}
        for i, variable in enumerate(self.variables[1:], 1):
            if variable.levels is not None and i not in absorbed:
                check_levels(
                    variable.expression.label,
                    variable.expression.source,
                    variable.levels,
                    rows,
                    not variable.from_text,
                )
                if variable.expression.options is not None:
                    given = self._contrasts(variable)
                    adapter.check_contrasts(given, variable.expression.label, variable.size)
        self.check_width(rows, wide)

    def check_width(self, rows: int, wide: bool) -> None:
        """With `wide`, few rows may have any number of columns that fit in memory."""
        widths = term_widths(self.pieces, self.variables)
        total = sum(widths.values())
        if total <= limits.COLUMNS or (
            wide
            and rows <= limits.COLUMNS
            and total <= limits.TERMS
            and rows * total <= limits.CELLS
        ):
            return
        largest = max(widths, key=widths.__getitem__)
        share = f", {widths[largest]:,} of them for {self.formula.labels[largest]}"
        raise RegkitError(
            f"The formula makes {total:,} columns{share * (widths[largest] > 1)}; the limit is "
            f"{limits.COLUMNS:,}. Use fewer terms, or absorb a factor with many levels, as in "
            "'y ~ x | firm:year'. Ridge, Lasso and forward stepwise take more columns on up to "
            f"{limits.COLUMNS:,} rows."
        )

    def check_range(self, gram: Array) -> None:
        if not (in_range := gram.diagonal() < limits.LARGEST**2).all():
            raise self.out_of_range(~in_range)

    def out_of_range(self, raw: Array) -> RegkitError:
        """The refusal for the first of the raw columns marked."""
        flags = np.pad(raw, (0, self.layout.width - len(raw))).astype(float)
        name = (*self.names, self.response)[self.coding.bound(flags).argmax()]
        return RegkitError(
            f"{name} has values too large or too small to square (the limits are "
            f"{limits.SMALLEST:g} and {limits.LARGEST:g}). Change its units."
        )

    @property
    def warnings(self) -> list[str]:
        found = [lookalikes(v.expression.label, v.levels) for v in self.variables if v.levels]
        if unnamed := [n for n in self.formula.named_like_indexes if n and lacks_header(n)]:
            found.append(
                f"The . in the formula takes in {listing(unnamed)}, which had no header and may be "
                "a saved index. If so, read the file with index_col=0 or drop the column."
            )
        if self.formula.ported and "scale" not in self.scope:
            found += [
                f"{e.label} divides by the sample SD, as in R. For statsmodels' numbers, write "
                "standardize() in its place."
                for e in self.formula.expressions
                if "scale" in e.calls and "ddof" not in e.source
            ]
        return [text for text in found if text]

    @property
    def notes(self) -> list[str]:
        """What a reader of the coefficients has to know."""
        counted = {
            name: None
            for variable in self.variables
            if variable.levels is None and variable.expression.row_wise
            for name in variable.expression.columns
        }
        notes = [
            f"{listing(names, quote=False)}: measured in {unit}."
            for kind, unit in ((DATE, "days since 1970-01-01"), (DURATION, "days"))
            if (names := [name for name in counted if self.kinds[name] == kind])
        ]
        if constants := [f"{k} = {shown(v)}" for k, v in self.scope.items() if np.isscalar(v)]:
            notes.append(f"From the calling code, not the data: {listing(constants, quote=False)}.")
        for variable in self.variables:
            if isinstance(events := self.indicators(variable), Staggered):
                cohorts = sorted({c for _, c in events.cells(variable.levels or []).values()})
                notes.append(
                    f"The treated cohorts are {listing(cohorts, 12)}. Units with any other value, "
                    "or none, are the controls. event_study() averages the coefficients."
                )
        formula, panel = self.formula, self.history and self.history.panel
        own = formula.expressions[0].sources
        if any(
            name.source in own and name in formula.predictors for name in formula.shifts
        ) and any(
            formula.label(term) in (panel, f"C({panel})")
            for term in (*formula.absorbed, *formula.terms)
        ):
            notes.append(
                f"With effects for {panel}, the lagged response's coefficient is biased, by about "
                "(1 + it) / T in T periods (Nickell). For a short panel, use differences in rk.IV."
            )
        if skipped := self.formula.row_numbers:
            notes.append(
                f"The . leaves out {listing(skipped)} as saved row numbers. To use such a column, "
                "name it in the formula."
            )
        return notes

    def with_terms(self, terms: Iterable[int]) -> "Design":
        """The design of a formula with only some of the terms, coded as that formula would be."""
        formula = self.formula.with_terms([self.formula.terms[t] for t in sorted(terms)])
        variables = {id(variable.expression): variable for variable in self.variables}
        if (history := self.history) is not None:
            lagged = {name.source for name in formula.shifts}
            columns = {name: own for name, own in history.columns.items() if name in lagged}
            history = replace(history, columns=columns) if lagged or history.last else None
        return Design(
            formula,
            self.scope,
            tuple(variables[id(expression)] for expression in formula.expressions),
            {name: self.kinds[name] for name in formula.columns},
            self.defaults,
            history=history,
        )


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Levels such as 1 and "1" print alike; a repeated name is marked to keep labels unique."""
    if len(set(names)) == len(names):
        return tuple(names)
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "'"
        seen[name] = None
    return tuple(seen)


def _with_precision(coding: Coding, variables: Mapping[int, Variable]) -> Coding:
    """A smooth function of a rounded column is exact in that column, so it inherits nothing."""
    single = tuple(j for j, v in variables.items() if v.single)
    if not (rounded := tuple(j for j in single if variables[j].rounded)):
        return replace(coding, single=single) if single else coding
    stored = (j for j, v in variables.items() if v.expression.shape != SMOOTH and not v.fields)
    return replace(coding, single=single, rounded=rounded, stored=tuple(stored))


def _coding(
    width: int,
    places: list[int],
    matrices: list[tuple[int, sparse.csr_array]],
) -> Coding:
    if not matrices:
        return Coding(width, np.array(places))
    blocks, done = [], 0
    for start, matrix in [*matrices, (len(places), None)]:
        if start > done:
            blocks.append(sparse.eye_array(start - done))
        if matrix is not None:
            blocks.append(matrix)
            done = start + matrix.shape[0]
    chosen = sparse.eye_array(width, format="csc")[:, places]
    return Coding(width, None, sparse.csr_array(chosen @ sparse.block_diag(blocks)))
