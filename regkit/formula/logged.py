"""Whether the response is a logarithm that can be undone."""

import ast
import math

import numpy as np

from regkit.formula.design import Design
from regkit.formula.expression import Context, parse_expression
from regkit.formula.facts import APPLY
from regkit.formula.spelling import Masks

_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


def logged_response(design: Design) -> tuple[float, float, float] | None:
    """If the response is ``log(a * y + b)`` for a column y: the logarithm's base, a and b."""
    response, masks = design.formula.expressions[0], Masks()
    if response.run is None or len(response.columns) != 1:
        return None
    call = masks.parse(response.source)
    if not isinstance(call, ast.Call) or len(call.args) != 1 or call.keywords:
        return None
    name = ast.unparse(call.func).removeprefix("np.").removeprefix("numpy.")
    inside = parse_expression(masks.reveal(ast.unparse(call.args[0])), response.columns)
    if name not in _LOG_BASES or name in design.scope or inside.calls or not inside.row_wise:
        return None
    assert inside.run is not None
    y = np.array([0.0, 2.0**60, 1.0, -3.0, 1e6])
    with np.errstate(all="ignore"):
        values = inside.run(Context({response.columns[0]: y}, design.scope, {}, APPLY))
        slope, added = (values[1] - values[0]) / y[1], values[0]
        if not (slope and np.allclose(values, slope * y + added)):
            return None
    return _LOG_BASES[name], float(slope), float(added) + (name == "log1p")
