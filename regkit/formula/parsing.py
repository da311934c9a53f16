"""From a formula's text to its terms, refusing what would silently mean something else."""

import ast
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from regkit import limits
from regkit.data.levels import named_like_an_index
from regkit.data.panel import Shifted
from regkit.data.table import unknown_column
from regkit.errors import RegkitError, suggestion
from regkit.formula import adapter
from regkit.formula.expression import (
    CATEGORICAL,
    MULTIPLIER,
    OFFSET,
    Expression,
    by_order,
    lookup,
    parse_expression,
)
from regkit.formula.spelling import Masks
from regkit.formula.terms import Expander, Term, Terms, distinct
from regkit.runtime import cached_property

_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")
_EXAMPLE = "as in 'wage ~ educ + C(job)'"


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. Expression 0 is the response."""

    text: str
    expressions: tuple[Expression, ...]
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[int, ...] = ()
    absorbed: tuple[Term, ...] = ()
    dotted: tuple[str, ...] = ()  # the columns in use that only ``.`` names
    row_numbers: tuple[str, ...] = ()  # the columns that ``.`` left out as a saved index
    # For each absorbed term, the variables on which each level has a slope; () if none has any.
    slopes: tuple[Term, ...] = ()
    ported: bool = False  # its terms stay as written, until `grouped` orders them

    @cached_property
    def numeric(self) -> tuple[int, ...]:
        """The variables that must each be one column of numbers."""
        multipliers = (i for i, e in enumerate(self.expressions) if e.role == MULTIPLIER)
        return (0, *self.offsets, *itertools.chain(*self.slopes), *multipliers)

    @cached_property
    def shifts(self) -> tuple[Shifted, ...]:
        """The lags and leads among the columns."""
        return tuple(name for name in self.columns if isinstance(name, Shifted))

    @cached_property
    def events(self) -> tuple[int, ...]:
        """The terms that are just an ``i(...)`` or a ``sunab(...)``."""
        shown = enumerate(map(self._shown, self.terms))
        return tuple(n for n, parts in shown if len(parts) == 1 and parts[0].event)

    def _shown(self, term: Term) -> list[Expression]:
        """Without any multiplier, which its ``i(...)`` already names."""
        return [e for i in term if (e := self.expressions[i]).role != MULTIPLIER]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple({name: None for e in self.expressions for name in e.columns})

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return tuple({name: None for e in self.expressions[1:] for name in e.columns})

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(self.label, self.terms))

    @cached_property
    def computed(self) -> tuple[Expression, ...]:
        return tuple(e for e in self.expressions if e.run is not None)

    @cached_property
    def named_like_indexes(self) -> tuple[str, ...]:
        return tuple(filter(named_like_an_index, self.dotted))

    @cached_property
    def containing(self) -> list[list[int]]:
        """For each term, the terms of which it is a margin."""
        having: dict[int, set[int]] = {}
        for number, term in enumerate(self.terms):
            for i in term:
                having.setdefault(i, set()).add(number)
        return [
            sorted(set.intersection(*(having[i] for i in term)) - {number})
            for number, term in enumerate(self.terms)
        ]

    @cached_property
    def margins(self) -> list[list[int]]:
        """For each term, those that it contains."""
        found: list[list[int]] = [[] for _ in self.terms]
        for term, larger in enumerate(self.containing):
            for other in larger:
                found[other].append(term)
        return found

    def with_margins(self, terms: Collection[int]) -> set[int]:
        return {*terms, *(margin for term in terms for margin in self.margins[term])}

    def reads(self, variables: Iterable[int]) -> set[str]:
        """The columns that some variables, such as a term's, are made from."""
        return {name for i in variables for name in self.expressions[i].columns}

    def label(self, term: Term) -> str:
        return ":".join(e.label for e in self._shown(term))

    def grouped(self, categorical: frozenset[int]) -> "Formula":
        """In statsmodels' order: terms of categories alone, then those of each product of numbers
        as it first appears, and within each group by degree."""
        if categorical not in self._groupings:
            groups: dict[frozenset[int], list[Term]] = {frozenset(): []}
            for term in self.terms:
                groups.setdefault(frozenset(term) - categorical, []).append(term)
            terms = tuple(term for group in groups.values() for term in sorted(group, key=len))
            self._groupings[categorical] = replace(self, terms=terms)
        return self._groupings[categorical]

    @cached_property
    def _groupings(self) -> dict[frozenset[int], "Formula"]:
        return {}

    def canonical(self, name: str, term: int) -> str:
        """The name of a term's coefficient, however its variables are written."""
        for i in self.terms[term] if term >= 0 else ():
            name = name.replace(self.expressions[i].label, self.expressions[i].key, 1)
        return name

    def find(self, names: str | Iterable[str], setting: str) -> list[int]:
        """The positions of terms that the user names, however they are spaced or ordered."""
        if not names:
            return []
        found = []
        places = {
            frozenset(self.expressions[i].key for i in t): n for n, t in enumerate(self.terms)
        }
        for name in [names] if isinstance(names, str) else names:
            if name in self.labels:
                found.append(self.labels.index(name))
                continue
            try:
                parser = _Parser(str(name), [n for e in self.expressions for n in e.sources])
                keys = [parser.labels(t) for t in parser.terms(parser.tokens()).values() if t]
                found.extend([places[key] for key in keys or [frozenset()]])
            except (RegkitError, KeyError):
                raise RegkitError(
                    f"{setting} names {name!r}, which is not a term of the formula. "
                    + suggestion(str(name), self.labels)
                ) from None
        return found

    def with_terms(self, terms: Sequence[Term], extra: Sequence[Expression] = ()) -> "Formula":
        """The formula with other terms, which may refer to `extra` expressions after its own."""
        terms = terms if self.ported else sorted(terms, key=len)
        formula = _compacted(
            replace(self, expressions=(*self.expressions, *extra), terms=(*terms,))
        )
        return replace(formula, text=formula.written())

    def spelt(self, terms: Iterable[Term]) -> list[str]:
        return [":".join(map(enclosed, self._shown(term))) for term in terms]

    def spelt_absorbed(self) -> list[str]:
        return [
            term + f"[{', '.join(self.expressions[i].source for i in slopes)}]" * bool(slopes)
            for term, slopes in zip(self.spelt(self.absorbed), self.slopes or itertools.repeat(()))
        ]

    def written(self, response: str | None = None, extra: str | None = None) -> str:
        """The formula as text, perhaps with another response or one more term."""
        right = self.spelt([*self.terms, *((i,) for i in self.offsets)]) + (
            [extra] if extra else []
        )
        if not self.absorbed:
            right = right or ["1"] if self.intercept else ["0", *right]
        absorbed = f" | {' + '.join(self.spelt_absorbed())}" if self.absorbed else ""
        return f"{response or enclosed(self.expressions[0])} ~ {' + '.join(right) or 1}{absorbed}"


def enclosed(expression: Expression, brackets: str = "{}") -> str:
    """Source that was written in braces needs them back."""
    source = expression.source
    if expression.run is None or len(adapter.tokens(Masks().hide(source, strings=True))) == 1:
        return source
    return brackets[0] + source + brackets[1]


def _compacted(formula: Formula) -> Formula:
    """Without the expressions that no term uses."""
    used = {0: None, **{i: None for term in (*formula.terms, *formula.absorbed) for i in term}}
    used.update(dict.fromkeys(itertools.chain(formula.offsets, *formula.slopes)))
    new = {old: place for place, old in enumerate(used)}
    columns = formula.reads(used)
    return replace(
        formula,
        expressions=tuple(formula.expressions[i] for i in used),
        terms=tuple(tuple([new[i] for i in term]) for term in formula.terms),
        offsets=tuple(new[i] for i in formula.offsets),
        absorbed=tuple(tuple(new[i] for i in term) for term in formula.absorbed),
        slopes=tuple(tuple(new[i] for i in term) for term in formula.slopes),
        dotted=tuple(name for name in formula.dotted if name in columns),
    )


class _Parser(Expander):
    """Checks the text and names its variables; formulaic then reads the syntax."""

    def __init__(self, text: str, names: Sequence[str], ported: bool = False) -> None:
        super().__init__(text, ported)
        self.names, self.known, self.masks = names, frozenset(names), Masks()
        self.places: dict[tuple[str, str | None, bool], int] = {}
        self.named: set[str] = set()  # the columns that the text itself names

    def tokens(self) -> list[tuple[str, str]]:
        try:
            return adapter.tokens(self.masks.hide(self.text, strings=True))
        except SyntaxError as error:
            raise self.refuse(error.msg) from error

    def add(self, expression: Expression) -> int:
        is_lag = isinstance(expression.direct, Shifted) and expression.role is None
        name = str(expression.direct) if is_lag else expression.key  # lag(x, 1) is lag(x)
        key = name, expression.role, expression.run is None
        if key not in self.places:
            self.places[key] = len(self.expressions)
            self.expressions.append(expression)
        return self.places[key]

    def labels(self, term: Term) -> frozenset[str]:
        return frozenset(self.expressions[i].key for i in term)

    def variable(self, kind: str, masked: str) -> Expression:
        source = self.masks.reveal(masked)
        if kind == "python":
            return parse_expression(source, self.known)
        name = self.masks.name(masked)
        if name not in self.known:
            if source[0] in "'\"":
                raise self.refuse(f"put a column's name in backticks, not quotes: `{name[1:-1]}`.")
            if whole := [
                n for n in self.names if name in n and n in self.text and n.strip() != name
            ]:
                raise self.refuse(f"put backticks round the column's name: `{whole[0]}`.")
            raise unknown_column(name, self.names)
        return lookup(name)

    def stand_in(self, kind: str, masked: str) -> str:
        """A variable as formulaic sees it; one that lists several orders is a sum."""
        if kind == "python" and (sources := by_order(self.masks.reveal(masked))):
            each = [adapter.tokens(self.masks.hide(source, strings=True)) for source in sources]
            kinds = [
                "name" if found[0][0] == "name" and len(found) == 1 else kind for found in each
            ]
            hidden = (self.masks.hide(source, strings=True) for source in sources)
            return f"( {' + '.join(map(self.stand_in, kinds, hidden))} )"
        expressions = [self.variable(kind, masked)]
        if expressions[0].role == MULTIPLIER:
            raise self.refuse(f"there is no function {MULTIPLIER!r}.")
        if expressions[0].multiplier:
            expressions.append(parse_expression(expressions[0].multiplier, self.known))
        self.named.update(name for e in expressions for name in e.columns)
        names = [f"v{self.add(expression)}" for expression in expressions]
        return f"( {' : '.join(names)} )" if names[1:] else names[0]

    def terms(self, tokens: Sequence[tuple[str, str]]) -> Terms:
        parts, previous = [], "operator"
        for kind, text in tokens:
            if kind == "value" and text == ".":
                parts.append("dot")
            elif kind in ("name", "python"):
                parts.append(self.stand_in(kind, text))
            elif kind == "value" and not text.replace(".", "", 1).isdigit():
                raise self.refuse(f"{self.masks.reveal(text)} is neither a number nor a column.")
            elif kind == "operator" and not re.fullmatch(r"in|[-+*/:^]+", text):
                raise self.refuse(
                    f"{self.masks.reveal(text)} is not an operator of formulas. Put arithmetic and "
                    "comparisons inside I(), as in I(x > 4)."
                )
            else:
                parts.append("%in%" if text == "in" else text)
            if previous not in ("operator", "context") and kind not in ("operator", "context"):
                raise self.refuse(
                    f"an operator such as + is missing before {self.masks.reveal(text)}."
                )
            previous = kind
        if parts and parts[-1] in ("+", "-"):
            raise self.refuse(f"a term is missing after the last {parts[-1]}.")
        for at, part in enumerate(parts):  # formulaic would ignore these
            removes_intercept = part == "0" or (part == "1" and parts[at - 1].endswith("-"))
            if removes_intercept and parts[:at].count("(") > parts[:at].count(")"):
                raise self.refuse(
                    "write 0 or - 1 outside the brackets to remove the intercept, or I(x - 1) to "
                    "subtract."
                )
        try:
            return self.expand(adapter.syntax_tree(" ".join(parts)))
        except SyntaxError as error:
            raise self.refuse(error.msg) from error

    def split(self) -> tuple[Expression, list[tuple[str, str]], list[tuple[str, str]] | None]:
        tokens = self.tokens()
        tildes = [i for i, token in enumerate(tokens) if token == ("operator", "~")]
        if tildes[1:] and {("context", "["), ("operator", "|")} & set(tokens[: tildes[1]]):
            raise self.refuse("instruments need rk.IV, as in rk.IV('y ~ x + [educ ~ z]', data).")
        if len(tildes) != 1:
            raise self.refuse(f"it needs one ~ between the response and the terms, {_EXAMPLE}.")
        left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
        variables = [self.variable(*token) for token in left if token[0] in ("name", "python")]
        while left[:1] == [("context", "(")] and left[-1] == ("context", ")"):
            left = left[1:-1]
        if left == [("value", ".")]:
            raise self.refuse("a . cannot stand for an earlier formula. Write the formula in full.")
        if len(left) != 1 or not variables or variables[0].role:
            raise self.refuse(
                "the left side must be one numeric response. Put arithmetic inside I(), as in "
                "I(y - z) ~ x."
            )
        bars = [i for i, token in enumerate(right) if token == ("operator", "|")]
        if bars and right[: bars[0]].count(("context", "(")) > right[: bars[0]].count(
            ("context", ")")
        ):
            raise self.refuse(
                "random effects need rk.MixedLM, which is linear. In any other model, absorb g, "
                "as in 'y ~ x | g', or cluster by it."
            )
        parts = [right[a + 1 : b] for a, b in zip([-1, *bars], [*bars, len(right)])]
        if len(parts) > 2 or not all(parts):
            raise self.refuse(
                "write terms after ~ (1 for the intercept alone), and absorbed effects, if any, "
                "after one |, as in 'y ~ x | firm + year'."
            )
        return variables[0], parts[0], parts[1] if bars else None

    def with_slopes(self, kind: str, masked: str) -> tuple[tuple[str, str], list[Expression]]:
        """``firm[year]`` as the token of ``firm``, and the variables in its brackets."""
        if kind != "python" or not masked.endswith("]"):
            return (kind, masked), []
        try:
            tree = ast.parse(masked.strip().replace("^", "**"), mode="eval").body
        except SyntaxError as error:
            raise self.refuse("write absorbed slopes as in firm[year] or firm[x, z].") from error
        if not isinstance(tree, ast.Subscript) or getattr(tree.value, "attr", "") == "str":
            return (kind, masked), []
        if isinstance(tree.slice, ast.List):
            raise self.refuse("absorbed slopes come with intercepts. Write them as firm[year].")

        def token(node: ast.expr) -> tuple[str, str]:
            return "name" if isinstance(node, ast.Name) else "python", ast.unparse(node)

        items = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
        slopes = [self.variable(*token(item)) for item in items]
        if not slopes or any(e.role or not e.columns for e in slopes):
            raise self.refuse("an absorbed slope is on a numeric column, as in firm[year].")
        return token(tree.value), slopes

    def absorbed(self, tokens: list[tuple[str, str]]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
        """The terms after the bar, and their slopes."""
        if any(kind in ("operator", "value") and text not in "+:" for kind, text in tokens):
            raise self.refuse("join absorbed effects with +, and combine two as firm:year.")

        def as_levels(expression: Expression) -> int:
            if expression.event:
                raise self.refuse(f"{expression.label} must stand before the |.")
            if expression.role is None and expression.run is None:
                return self.add(lookup(expression.columns[0], CATEGORICAL))
            if expression.role is None:
                expression = parse_expression(f"C({expression.source})", self.known)
                expression = replace(expression, implied=True)
            return self.add(expression)

        found: dict[frozenset[int], tuple[Term, list[int]]] = {}
        parts = [self.with_slopes(*token) for token in tokens]
        if any(slopes for _, slopes in parts) and ("context", "(") in tokens:
            raise self.refuse("write absorbed slopes without round brackets, as in a:b[x] + c[x].")
        terms = self.terms([token for token, _ in parts]).values()
        for term in (tuple(as_levels(self.expressions[i]) for i in t) for t in terms if t):
            found.setdefault(frozenset(term), (term, []))
        for _, run in itertools.groupby(parts, lambda part: part[0] == ("operator", "+")):
            factors, brackets = zip(*run)
            if slopes := list(itertools.chain(*brackets)):
                (term,) = filter(None, self.terms(factors).values())
                self.named.update(name for e in slopes for name in e.columns)
                key = frozenset(as_levels(self.expressions[i]) for i in term)
                found[key][1].extend(map(self.add, slopes))
        each = tuple(tuple(dict.fromkeys(slopes)) for _, slopes in found.values())
        for term in each:
            self.check_term(term, self.expressions[0])
        return tuple(term for term, _ in found.values()), each if any(each) else ()

    def formula(self, reserved: Collection[str]) -> Formula:
        response, right, after_bar = self.split()
        self.add(response)
        absorbed, slopes = ((), ()) if after_bar is None else self.absorbed(after_bar)
        free = []
        if ("value", ".") in right:
            offsets = [self.variable(*t) for t in right if t[0] == "python" and "offset" in t[1]]
            taken = [e for e in offsets if e.role == OFFSET] + self.expressions
            reserved = {*reserved, *(name for e in taken for name in e.columns)}
            free = [name for name in self.names if name not in reserved]
            if len(free) > limits.TERMS:
                raise self.refuse(
                    f". stands for more than {limits.TERMS:,} terms. Use fewer columns."
                )
            self.dot = distinct((self.add(lookup(name)),) for name in free)
        found = self.terms(right)
        terms: list[Term] = []
        offset_terms: list[Term] = []
        written = list(filter(None, found.values()))
        for term in written if self.ported else sorted(written, key=len):
            self.check_term(term, response)
            (offset_terms if self.expressions[term[0]].role == OFFSET else terms).append(term)
        intercept = frozenset() in found and not absorbed
        if not (terms or intercept or absorbed):
            raise self.refuse("nothing is left to estimate. Add a term, or 1 for the intercept.")
        return _compacted(
            Formula(
                " ".join(self.text.split()) if "\n" in self.text else self.text.strip(),
                tuple(self.expressions), intercept, tuple(terms),
                tuple(term[0] for term in offset_terms), absorbed,
                tuple(name for name in free if name not in self.named), slopes=slopes,
                ported=self.ported,
            )
        )  # fmt: skip

    def check_term(self, term: Term, response: Expression) -> None:
        for i in term:
            expression = self.expressions[i]
            if expression.role == OFFSET and len(term) > 1:
                raise self.refuse(f"{expression.label} cannot be part of an interaction.")
            if response.columns and all(name in expression.columns for name in response.columns):
                raise self.refuse(
                    f"{expression.label} is computed from the response, {response.label}. "
                    "Take it off the right side."
                )


@lru_cache(maxsize=256)
def parse_formula(
    text: str, names: tuple[str, ...], reserved: tuple[str, ...] = (), ported: bool = False
) -> Formula:
    """Parse a formula over columns with these names, of which ``.`` skips the `reserved`."""
    parser = _Parser(text, names, ported)
    try:
        return parser.formula(reserved)
    except (RecursionError, MemoryError) as error:
        raise parser.refuse("it is nested too deeply. Compute a part as a column.") from error


def updated(formula: Formula, text: str) -> str:
    """R's ``update``: where the left side is empty or has a dot, dots stand for the old parts."""
    masks = Masks()
    left, tilde, right = masks.hide(text, strings=True).partition("~")
    if not tilde or (left.strip() and not _DOT.search(left)):
        return text

    def filled(part: str, old: str) -> str:
        return old.join(map(masks.reveal, _DOT.split(part.strip())))

    def with_terms(part: str, terms: Sequence[str]) -> str:
        old = " + ".join(terms) or "1"
        leads = re.fullmatch(r"\s*\.\s*([-+].*)?", part, re.DOTALL) and len(_DOT.findall(part)) == 1
        return filled(part, old if leads or len(terms) < 2 else f"({old})")

    depths = itertools.accumulate((c in "([{") - (c in ")]}") for c in right)
    bar = next((i for i, depth in enumerate(depths) if right[i] == "|" and not depth), None)
    regressors, absorbed = (right, ".") if bar is None else (right[:bar], right[bar + 1 :])
    parts = [with_terms(regressors, formula.spelt(formula.terms))]
    if _DOT.search(regressors):  # these stay outside any product with the dot
        no_intercept = not (formula.intercept or formula.absorbed)
        parts[:0] = ["0"] * no_intercept + formula.spelt((i,) for i in formula.offsets)
    right = " + ".join(parts)
    if not formula.absorbed:
        absorbed = re.sub(r"^\s*\.\s*(\+|$)", "", absorbed)
    if absorbed:
        right += f" | {with_terms(absorbed, formula.spelt_absorbed())}"
    response = enclosed(formula.expressions[0], "{}" if left.strip() in ("", ".") else "()")
    return f"{filled(left.strip() or '.', response)} ~ {right}"


def response_of(text: str) -> str:
    """The one column that the left side uses, found without the data."""
    parser = _Parser(text, ())
    left = itertools.takewhile(lambda token: token[1] != "~", parser.tokens())
    names = []
    for kind, masked in left:
        if kind == "python":
            expression = parser.variable(kind, masked)
            names += [*expression.sources, *expression.constants]
        elif kind == "name":
            names.append(parser.masks.name(masked))
    if len(names) != 1 or "~" not in text:
        raise parser.refuse(f"the left side must name the response and nothing else, {_EXAMPLE}.")
    return names[0]
