"""Each variable's derivative in one column, row by row."""

import ast
from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import CATEGORY, DATE, DURATION, TEXT, Column, spread_out
from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.formula.expression import Context
from regkit.formula.facts import APPLY, PREDICT
from regkit.formula.spelling import Masks
from regkit.formula.transforms import Basis
from regkit.formula.variables import Evaluator, Values, Variable
from regkit.sample.profiles import regressor_columns
from regkit.sample.rows import Rows

# Functions that extend smoothly to complex numbers.
_ANALYTIC = {
    "I", "Q", "offset", "center", "scale", "standardize", "poly", "sqrt", "square", "power", "exp",
    "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arctan",
    "sinh", "cosh", "tanh", "arcsinh", "lag", "lead", "diff",
}  # fmt: skip
# Successive differences of a smooth function agree to far better than this share.
_SMOOTH = 0.01
# Where both sides of a spline agree to this share in all rows, no row is at a kink.
_SPLINES, _NO_KINK = {"bs", "ns", "cr", "cc"}, 2e-4
_ARITHMETIC = (
    ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd,
    ast.Name, ast.Constant, ast.Load, ast.keyword, ast.Attribute,
)  # fmt: skip
# Steps over a column's size: a complex one has no rounding; a real one balances it against bends.
_COMPLEX_STEP, _REAL_STEP = 1e-40, 1e-5
# A finite slope is the same, to these relative and absolute shares, at a far shorter complex step.
_SHORTER, _AGREE, _AGREE_AT_ZERO = 1e-10, 1e-6, 1e-12


def evaluated_with(
    rows: Rows, column: Column, users: Sequence[int], mode: str = PREDICT
) -> dict[int, Values]:
    """Some variables' values, with one column replaced."""
    table = rows.table.with_column(column.name, column)
    evaluator = Evaluator(table, rows.positions, rows.design.scope)
    return {i: evaluator.apply(rows.design.variables[i], mode) for i in users}


def with_columns(rows: Rows, columns: Sequence[Column]) -> Rows:
    """The rows with some of the regressors' columns replaced."""
    table, users, values = rows.table, regressor_columns(rows.design), list(rows.values)
    for column in columns:
        table = table.with_column(column.name, column)
    evaluator = Evaluator(table, rows.positions, rows.design.scope)
    for i in {i for column in columns for i in users[column.name]}:
        values[i] = evaluator.apply(rows.design.variables[i], PREDICT)
    changed = rows.changed(table=table, values=values)
    changed.shift = rows.shift
    if rows.design.formula.absorbed:
        changed.absorbed_levels = rows.absorbed_levels
    return changed


def is_analytic(design: Design, variable: Variable) -> bool:
    expression = variable.expression
    if not expression.row_wise or any(name in design.scope for name in expression.calls):
        return False
    if any(design.kinds[name] in (TEXT, CATEGORY) for name in expression.columns):
        return False
    tree = Masks().parse(expression.source)
    return all(
        ast.unparse(node.func).rpartition(".")[2] in _ANALYTIC
        if isinstance(node, ast.Call)
        else isinstance(node, _ARITHMETIC)
        for node in ast.walk(tree)
    )


def _by_complex_step(rows: Rows, name: str, variable: Variable) -> list[Array]:
    """Exact to rounding: nothing is subtracted, so the step can be vanishingly small."""
    expression = variable.expression
    inputs = {n: rows.used(rows.table.column(n).numbers).astype(float) for n in expression.columns}

    def slopes(step: float) -> list[Array]:
        assert expression.run is not None
        moved = {**inputs, name: inputs[name] + 1j * step}
        with np.errstate(all="ignore"):
            value = expression.run(Context(moved, rows.design.scope, variable.facts, APPLY))
        return [
            part.imag / step for part in (value.columns if isinstance(value, Basis) else [value])
        ]

    step = _COMPLEX_STEP * (np.abs(inputs[name]).max() or 1.0)
    found = slopes(step)
    for a, b in zip(found, slopes(step * _SHORTER)):
        if not np.allclose(a, b, _AGREE, _AGREE_AT_ZERO * np.abs(a).mean()):
            raise RegkitError(f"The slope of {expression.label} is infinite.")
    return found


def _by_differences(rows: Rows, name: str, i: int, usual: Rows) -> list[Array]:
    column, variable = rows.table.column(name), rows.design.variables[i]
    if column.kind in (DATE, DURATION) and not variable.expression.row_wise:
        raise RegkitError("It is used as a calendar date.")
    x = rows.used(column.numbers).astype(float)
    size, spread = np.abs(x), usual.used(usual.table.column(name).numbers).std(dtype=float) or 1.0
    step = (
        _REAL_STEP * spread * np.cbrt(np.maximum(size / spread, 1))
    )  # rounding grows with the values
    if (x >= 0).all():  # logarithms and roots bend sharply near zero
        nearest = min(size[size > 0].min(initial=spread), 1.0)
        step = np.minimum(step, _REAL_STEP * np.maximum(size, nearest))

    def at(steps: int) -> list[Array]:
        moved = spread_out(x + steps * step, rows.positions, len(rows.table))
        return list(
            map(rows.used, evaluated_with(rows, Column(name, pd.Series(moved)), [i], APPLY)[i])
        )

    ahead, behind, found = (x + step) - x, x - (x - step), []
    before, here, after = at(-1), list(map(rows.used, rows.values[i])), at(1)
    calls = {call.rpartition(".")[2] for call in variable.expression.calls}
    if calls - _ANALYTIC <= _SPLINES and calls & _SPLINES:
        for low, middle, high in zip(before, here, after):
            size = np.abs(high - low)
            if (np.abs(high + low - 2 * middle) > _NO_KINK * (size + size.mean())).any():
                break
            found.append((high - low) / (ahead + behind))
        else:
            return found
    found = []
    for values in zip(at(-2), before, here, after, at(2)):
        far_fall, fall, rise, far_rise = np.diff(np.array(values, dtype=float), axis=0)
        # A side is smooth if its two steps agree. At a jump, the slope is that of the side that
        # the row belongs to; where it belongs to neither, as in x == 2, that of its surroundings.
        right, left = (
            np.abs(near - far) <= _SMOOTH * np.abs(near + far)
            for near, far in ((rise, far_rise), (fall, far_fall))
        )
        sides = [(rise + fall) / (ahead + behind), rise / ahead, fall / behind]
        outer = np.where(
            np.abs(far_rise - far_fall) > np.abs(far_rise + far_fall) / 2, 0.0, far_rise + far_fall
        ) / (ahead + behind)
        found.append(np.select([right & left, right, left], sides, outer))
    return found


def derivatives(
    rows: Rows, name: str, users: Sequence[int], usual: Rows | None = None
) -> dict[int, Values]:
    """The column's spread in the `usual` rows sets the size of any steps."""
    found = {}
    for i in users:
        variable = rows.design.variables[i]
        try:
            if variable.expression.direct is not None:
                slopes = [np.ones(rows.count)]
            elif is_analytic(rows.design, variable):
                slopes = _by_complex_step(rows, name, variable)
            else:
                slopes = _by_differences(rows, name, i, usual or rows)
        except RegkitError as error:
            raise RegkitError(
                f"The model has no derivative in {name!r} at some rows, so it has no average "
                f"marginal effect. Compare predictions instead. ({error})"
            ) from error
        found[i] = [spread_out(slope, rows.positions, len(rows.table)) for slope in slopes]
    return found
