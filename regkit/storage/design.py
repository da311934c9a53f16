"""The design in a model file, where it may use only functions that are safe."""

from collections.abc import Mapping
from typing import Any

from regkit import limits
from regkit.errors import RegkitError, listing
from regkit.formula.design import Design
from regkit.formula.expression import Expression, compile_expression, lookup
from regkit.formula.layout import term_widths
from regkit.formula.parsing import Formula
from regkit.formula.scope import BUILT_IN, Scope
from regkit.formula.variables import Variable
from regkit.storage.values import decode, decoded, encode, fields

_FORMULA = ("text", "intercept", "terms", "offsets", "absorbed")
_VARIABLE = ("facts", "levels", "fields", "spans")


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
            written = {"code": expression.source, "columns": expression.columns}  # type: ignore[dict-item]
        variables.append(written | fields(variable, _VARIABLE))
    for name, value in design.scope.items():
        try:
            constants[name] = encode(value)
        except TypeError:
            supplied.append(name)
    return fields(design.formula, _FORMULA) | {
        "variables": variables, "constants": constants, "functions": supplied,
        "kinds": dict(design.kinds), "defaults": dict(design.defaults), "names": design.names,
    }  # fmt: skip


def loaded_design(saved: Mapping[str, Any], functions: Mapping[str, Any]) -> Design:
    variables = []
    scope = Scope({name: decode(value) for name, value in saved["constants"].items()})
    for item in saved["variables"]:
        if "code" in item:
            expression = compile_expression(item["code"], tuple(item["columns"]))
        else:
            expression = lookup(item["column"], item["role"])
        _check_safe(expression)
        variables.append(Variable(expression, **decoded(item, _VARIABLE)))
    expressions = tuple(variable.expression for variable in variables)
    used = {name for e in expressions for name in (*e.calls, *e.constants)}
    needed = sorted({*saved["functions"], *(used - BUILT_IN.keys() - scope.keys())})
    if missing := [name for name in needed if name not in functions]:
        raise RegkitError(
            f"The model's formula calls {listing(missing)}, which a file cannot hold. If that is "
            f"your own function, pass it: rk.load(path, functions={{{missing[0]!r}: ...}})."
        )
    scope.update({name: functions[name] for name in needed})
    formula = Formula(expressions=expressions, **decoded(saved, _FORMULA))
    design = Design(formula, scope, tuple(variables), saved["kinds"], saved["defaults"])
    if sum(term_widths(design.pieces, variables).values()) > limits.TERMS:
        raise ValueError("it has too many columns")
    if list(design.names) != saved["names"]:
        raise ValueError("its formula does not give its coefficients")
    return design
