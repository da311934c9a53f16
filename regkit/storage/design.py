"""The design in a model file, where it may use only functions that are safe."""

import copy
from collections.abc import Mapping
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

import pandas as pd

from regkit import limits
from regkit.data import columns
from regkit.errors import RegkitError, listing
from regkit.formula.adapter import CUBIC_SPLINES
from regkit.formula.design import Design
from regkit.formula.expression import CATEGORICAL, Expression, compile_expression, lookup
from regkit.formula.layout import term_widths
from regkit.formula.parsing import Formula
from regkit.formula.scope import BUILT_IN, Scope, held
from regkit.formula.transforms import LEARNING
from regkit.formula.variables import Variable
from regkit.formula.watching import Watched
from regkit.storage.history import loaded_history, saved_history
from regkit.storage.values import decode, decoded, encode, fields

_Terms = tuple[tuple[int, ...], ...]
_FORMULA = {
    "text": str, "intercept": bool, "terms": _Terms, "offsets": tuple[int, ...], "absorbed": _Terms,
    "row_numbers": tuple[str, ...], "slopes": _Terms, "ported": bool,
}  # fmt: skip
_OPTIONAL = dict.fromkeys(("row_numbers", "slopes"), encode(())) | {"ported": False}
_VARIABLE = {
    "facts": dict[str, object], "levels": list[columns.Level] | None,
    "fields": tuple[str, ...] | None, "spans": bool, "zones": dict[str, str],
}  # fmt: skip
_CODE = {"code": str, "columns": list[str]}
_COLUMN = {"column": str, "role": str | None}
_REST = {
    "variables": list[dict[str, object]], "constants": dict[str, object], "functions": list[str],
    "kinds": dict[str, str], "defaults": dict[str, float], "names": list[str],
}  # fmt: skip
_KINDS = {
    columns.NUMBER, columns.FLAG, columns.DATE, columns.DURATION, columns.TEXT, columns.CATEGORY
}  # fmt: skip


def _is_a(value: Any, kind: object) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_a(value, option) for option in get_args(kind))
    if isinstance(kind, GenericAlias):
        if not isinstance(value, dict | list | tuple) or not isinstance(value, get_origin(kind)):
            return False
        if isinstance(value, dict):
            return all(type(k) is str and _is_a(v, get_args(kind)[1]) for k, v in value.items())
        return all(_is_a(item, get_args(kind)[0]) for item in value)
    return kind is object or type(value) is kind


def _checked(values: Mapping[str, Any], kinds: Mapping[str, object]) -> dict[str, Any]:
    for name, kind in kinds.items():
        if name not in values or not _is_a(values[name], kind):
            raise TypeError(f"its {name!r} is missing or has the wrong type")
    return {name: values[name] for name in kinds}


def _check_safe(expression: Expression) -> None:
    if expression.unsafe is not None:
        raise RegkitError(
            f"A model file cannot hold {expression.label}: .{expression.unsafe} is not on the list "
            "of functions that a file may call. Wrap it in a function of your own, and pass that "
            "to load in functions=."
        )


def saved_design(design: Design) -> dict[str, Any]:
    variables, constants, supplied = [], {}, []
    for variable in design.variables:
        expression = variable.expression
        _check_safe(expression)
        if expression.run is None:
            written = {"column": expression.direct, "role": expression.role}
        else:
            written = {"code": expression.source, "columns": expression.sources}  # type: ignore[dict-item]
        if expression.label != expression.key:  # version 1 has only canonical labels
            written["as_written"] = True  # type: ignore[assignment]
        variables.append(written | fields(variable, [*_VARIABLE]))
    for name, value in copy.copy(design.scope).items():  # a copy has only the keys in use
        try:
            constants[name] = encode(value.value if isinstance(value, Watched) else value)
        except TypeError:
            supplied.append(name)
    given = [name for name in _FORMULA if name not in _OPTIONAL or getattr(design.formula, name)]
    return fields(design.formula, given) | {
        "variables": variables, "constants": constants, "functions": supplied,
        "kinds": dict(design.kinds), "defaults": dict(design.defaults), "names": design.names,
    } | ({"history": saved_history(design.history)} if design.history else {})  # fmt: skip


def _fact_kind(expression: Expression, key: str) -> object:
    if not key[0].isdecimal():
        return list[columns.Level]
    function = expression.sites[int(key.partition(".")[0]) - 1]
    if function in LEARNING:
        return dict[str, object] if function in CUBIC_SPLINES else list[float]
    return object if function else columns.Level | pd.Timestamp | None


def _is_zone(name: str) -> bool:
    try:  # pandas would open any path that follows "dateutil/"
        return not name.startswith("dateutil") and bool(pd.Timestamp(0, tz=name).tz)
    except LookupError:
        return False


def _loaded_variable(item: Mapping[str, Any]) -> Variable:
    if "code" in item:
        code, names = _checked(item, _CODE).values()
        expression = compile_expression(code, tuple(names), item.get("as_written") is True)
    else:
        expression = lookup(*_checked(item, _COLUMN).values())
        if expression.role not in (None, CATEGORICAL):
            raise ValueError("a column has an unknown role")
    _check_safe(expression)
    parts = _checked(decoded({"zones": encode({})} | dict(item), [*_VARIABLE]), _VARIABLE)
    for key, fact in parts["facts"].items():
        if key.startswith("zone "):  # where version 1 keeps it
            parts["zones"][key.removeprefix("zone ")] = fact
        elif not _is_a(fact, _fact_kind(expression, key)):
            raise TypeError(f"its fact {key!r} has the wrong type")
    if not all(zone == "" or _is_zone(zone) for zone in parts["zones"].values()):
        raise ValueError("it names an unknown time zone")
    if parts["levels"] == [] or parts["fields"] == () or (parts["levels"] and parts["fields"]):
        raise ValueError("a variable has no columns")
    return Variable(expression, **parts)


def loaded_design(saved: Mapping[str, Any], functions: Mapping[str, object]) -> Design:
    _checked(saved, _REST)
    variables = [_loaded_variable(item) for item in saved["variables"]]
    scope = Scope({name: decode(value) for name, value in saved["constants"].items()})
    expressions = tuple(variable.expression for variable in variables)
    used = {name for e in expressions for name in (*e.calls, *e.constants)}
    needed = sorted({*saved["functions"], *(used - BUILT_IN.keys() - scope.keys())})
    if missing := [name for name in needed if name not in functions]:
        raise RegkitError(
            f"The model's formula calls {listing(missing)}, which a file cannot hold. If that is "
            f"your own function, pass it: rk.load(path, functions={{{missing[0]!r}: ...}})."
        )
    parts = _checked(decoded(_OPTIONAL | dict(saved), [*_FORMULA]), _FORMULA)
    formula = Formula(expressions=expressions, **parts)
    places = {i for term in (*formula.terms, *formula.absorbed, formula.numeric[1:]) for i in term}
    if places != set(range(1, len(variables))) or not all((*formula.terms, *formula.absorbed)):
        raise ValueError("its terms do not match its variables")
    if len(formula.slopes) not in (0, len(formula.absorbed)):
        raise ValueError("its slopes do not match its absorbed effects")
    if not all(saved["kinds"].get(name) in _KINDS for name in formula.columns):
        raise ValueError("it lacks the kind of a column")
    scope.update({name: held(name, functions[name], formula) for name in needed})
    history = loaded_history(saved["history"]) if "history" in saved or formula.shifts else None
    design = Design(
        formula, scope, tuple(variables), saved["kinds"], saved["defaults"], history=history
    )
    if sum(term_widths(design.pieces, variables).values()) > limits.TERMS:
        raise ValueError("it has too many columns")
    if list(design.names) != saved["names"]:
        raise ValueError("its formula does not give its coefficients")
    return design
