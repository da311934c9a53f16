"""The brackets of ``y ~ x + [educ ~ z1 + z2]``, which are read before the ordinary parser."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regkit.data.columns import NUMBER
from regkit.errors import RegkitError, listing
from regkit.formula.design import Design
from regkit.formula.expression import Expression
from regkit.formula.parsing import Formula, enclosed, parse_formula, updated
from regkit.formula.spelling import Masks
from regkit.formula.terms import Expander, Term
from regkit.formula.variables import Variable

_EXAMPLE = "as in 'wage ~ exper + [educ ~ near2 + near4] | region'"
_Key = tuple[str, str | None, bool]


@dataclass(frozen=True)
class Brackets:
    """A formula's text in three parts."""

    text: str
    outside: str  # a formula by itself
    endogenous: str
    instruments: str

    @property
    def joint(self) -> str:
        """An ordinary formula that has every variable."""
        return _inserted(self.outside, f"({self.endogenous}) + ({self.instruments})")

    def refuse(self, problem: str) -> RegkitError:
        return Expander(self.text).refuse(problem)


def _outermost(masked: str, symbol: str) -> list[int]:
    """Where a symbol stands outside all brackets. An opening bracket is outside itself."""
    depth, found = 0, []
    for at, character in enumerate(masked):
        depth -= character in ")]}"
        if character == symbol and not depth:
            found.append(at)
        depth += character in "([{"
    return found


def _inserted(outside: str, term: str) -> str:
    masks = Masks()
    masked = masks.hide(outside, strings=True)
    bar = min(_outermost(masked, "|"), default=len(masked))
    head = re.sub(r"(~\s*)1$", r"\1", masked[:bar].rstrip()).rstrip()
    joiner = " " if head.endswith("~") else " + "
    return f"{masks.reveal(head)}{joiner}{term} {masks.reveal(masked[bar:])}".rstrip()


def find_brackets(text: str) -> Brackets | None:
    masks, refuse = Masks(), Expander(text).refuse
    masked = masks.hide(text, strings=True)
    found = [
        (start, start + 1 + tilde, end)
        for start, end in zip(_outermost(masked, "["), _outermost(masked, "]"))
        for tilde in _outermost(masked[start + 1 : end], "~")
        if not re.search(r"[\w)\]]$", masked[:start])  # which would be a subscript
    ]
    if not found:
        return None
    if found[1:]:
        raise refuse("use one pair of brackets with one ~, as in [educ + tenure ~ z1 + z2].")
    ((start, tilde, end),) = found
    before, after = masked[:start].rstrip(), masked[end + 1 :].lstrip()
    if (
        not _outermost(before, "~")
        or _outermost(before, "|")
        or before[-1] not in "~+"
        or after[:1] not in "+-|"
    ):
        raise refuse(
            f"add the brackets to the regressors with +, {_EXAMPLE}. Interactions go inside "
            "them, as in [educ + educ:black ~ z + z:black]."
        )
    sides = [
        masks.reveal(side).strip() for side in (masked[start + 1 : tilde], masked[tilde + 1 : end])
    ]
    if not all(sides) or _outermost(masked[start + 1 : end], "|"):
        raise refuse(f"the brackets take endogenous terms, a ~ and instruments, {_EXAMPLE}.")
    if before[-1] == "+":
        outside = f"{before[:-1].rstrip()} {after}"
    else:
        outside = f"{before} {after[1:].lstrip()}" if after[:1] == "+" else f"{before} 1 {after}"
    shown = " ".join(text.split()) if "\n" in text else text.strip()
    return Brackets(shown, masks.reveal(outside).strip(), *sides)


def read_brackets(text: str) -> Brackets:
    if (brackets := find_brackets(text)) is None:
        raise Expander(text).refuse(
            f"IV needs the endogenous terms and their instruments in square brackets, {_EXAMPLE}."
        )
    return brackets


def _key(expression: Expression) -> _Key:
    return expression.key, expression.role, expression.run is None


def in_order(formula: Formula, terms: Sequence[Term]) -> Formula:
    """The formula with these terms, which are not sorted by degree: the order sets the coding."""
    found = formula.with_terms(terms)
    places = dict(zip(sorted(range(len(terms)), key=lambda n: len(terms[n])), found.terms))
    found = replace(found, terms=tuple(places[n] for n in range(len(terms))))
    return replace(found, text=found.written())


@dataclass(frozen=True)
class Roles:
    """How many terms of a joint formula are instruments, and how many then endogenous. The
    exogenous terms come before both."""

    instruments: int
    endogenous: int

    def split(self, formula: Formula) -> tuple[tuple[Term, ...], ...]:
        last = len(formula.terms) - self.endogenous
        first = last - self.instruments
        return formula.terms[:first], formula.terms[first:last], formula.terms[last:]


def joint_formula(
    brackets: Brackets, names: tuple[str, ...], reserved: tuple[str, ...]
) -> tuple[Formula, Roles]:
    """All terms in one formula: the exogenous, the instruments, and the endogenous."""
    whole = parse_formula(brackets.joint, names, reserved)
    response = enclosed(whole.expressions[0])
    inside = [
        parse_formula(f"{response} ~ {side}", names, reserved)
        for side in (brackets.instruments, brackets.endogenous)
    ]
    if any(part.offsets or part.dotted or not part.terms for part in inside):
        raise brackets.refuse("name columns on both sides of the brackets' ~, with no . or offset.")
    named = tuple(name for part in inside for name in part.predictors)
    # An intercept keeps the parser from refusing a 0 that stands alone outside the brackets.
    outside = parse_formula(_inserted(brackets.outside, "1"), names, reserved + named)
    expressions = {_key(expression): expression for expression in outside.expressions}
    expressions = expressions | {
        _key(e): e for part in inside for e in part.expressions if _key(e) not in expressions
    }
    places = {key: place for place, key in enumerate(expressions)}
    instruments, endogenous = (
        [tuple(places[_key(part.expressions[i])] for i in term) for term in part.terms]
        for part in inside
    )
    included = set(map(frozenset, outside.terms))  # each of which is its own instrument anyway
    instruments = [term for term in instruments if frozenset(term) not in included]
    formula = replace(
        outside,
        text=brackets.text,
        intercept=whole.intercept,
        expressions=tuple(expressions.values()),
        terms=(*outside.terms, *instruments, *endogenous),
    )
    _check_endogenous(brackets, formula, [*outside.terms, *instruments], endogenous)
    return formula, Roles(len(instruments), len(endogenous))


def _check_endogenous(
    brackets: Brackets, formula: Formula, exogenous: Sequence[Term], endogenous: Sequence[Term]
) -> None:
    """Each endogenous term needs a column that nothing exogenous is made from."""
    exogenous = [*exogenous, *formula.absorbed, *formula.slopes]
    used = formula.reads(i for term in exogenous for i in term)
    for term in endogenous:
        if (own := formula.reads(term)) and own <= used:
            users = [formula.label(t) for t in exogenous if own & formula.reads(t)]
            raise brackets.refuse(
                f"{formula.label(term)} is endogenous, but {listing(users, quote=False)}, made "
                "from the same column, would be taken as exogenous. Put each such term before the "
                "brackets' ~ with its own instrument, as in [educ + educ:black ~ z + z:black]."
            )


def updated_brackets(formula: Formula, roles: Roles, text: str | None) -> Brackets:
    """A refit's formula. Dots outside the brackets stand for the exogenous terms, and those
    inside for that side of the old brackets, which stay if there are no new ones."""
    exogenous, instruments, endogenous = roles.split(formula)
    if text is None and not formula.dotted:
        return read_brackets(formula.text)
    text = text or ". ~ ."  # a dot might take in other columns by now
    new, outside = find_brackets(text), formula.with_terms(exogenous)
    given = text if new is None else new.outside
    if (changed := updated(outside, given)) == given:
        return read_brackets(text)  # a formula in full
    if not (exogenous or formula.intercept or formula.absorbed):
        changed = changed.replace(" + 1", "", 1)  # which stood for no terms, not for an intercept

    def side(written: str, terms: Sequence[Term]) -> str:
        plain = replace(
            formula, terms=tuple(terms), intercept=True, offsets=(), absorbed=(), slopes=()
        )
        return updated(plain, f"~ {written}").removeprefix(f"{enclosed(plain.expressions[0])} ~ ")

    sides = (
        side(new.endogenous if new else ".", endogenous),
        side(new.instruments if new else ".", instruments),
    )
    return read_brackets(_inserted(changed, f"[{' ~ '.join(sides)}]"))


def part_of(design: Design, terms: Sequence[Term], response: Variable | None = None) -> Design:
    """The design of some terms of a joint one, perhaps for another response."""
    formula, variables = design.formula, {id(v.expression): v for v in design.variables}
    if response is None:
        formula = replace(in_order(formula, terms), text=formula.text)
    else:
        variables[id(response.expression)] = response
        expressions = (response.expression, *formula.expressions[1:])
        formula = in_order(replace(formula, expressions=expressions, offsets=()), terms)
    return replace(
        design,
        formula=formula,
        variables=tuple(variables[id(expression)] for expression in formula.expressions),
        kinds={name: design.kinds.get(name, NUMBER) for name in formula.columns},
    )
