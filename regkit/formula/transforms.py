"""The functions that a formula can call by name."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import Column
from regkit.errors import check_choice, check_count, counted, warn
from regkit.formula.adapter import CONTRASTS, CUBIC_SPLINES
from regkit.formula.facts import LEARN, PREDICT, Facts

Values: TypeAlias = Array | pd.Series

# The squared length at which what is left of a unit column is only rounding.
_NOTHING_LEFT = 1e-16


@dataclass(frozen=True)
class Basis:
    """Several columns from one call. If they `span` a constant, an intercept replaces the first."""

    columns: Sequence[Array]
    fields: tuple[str, ...]
    spans: bool = False


def _numbered(columns: Sequence[Array] | Array, first: int = 1, spans: bool = False) -> Basis:
    return Basis(list(columns), tuple(map(str, range(first, first + len(columns)))), spans)


def as_floats(x: Values) -> Array:
    """The argument of a transform, which must not hide an undefined value from the caller."""
    if isinstance(x, pd.Series):
        column = Column("the argument", x)
        if column.is_text:
            raise TypeError("it needs numbers, not text or categories")
        x = column.numbers
    values = np.asarray(x, dtype=complex if np.iscomplexobj(x) else float)  # complex for slopes
    if values.ndim != 1:
        raise TypeError("it takes one column")
    if not np.isfinite(values).all():
        raise FloatingPointError(int(np.argmin(np.isfinite(values))))
    return values


def _check_size(setting: str, value: int, least: int) -> None:
    check_count(setting, value, least)
    if value > limits.BASIS_COLUMNS:
        raise ValueError(
            f"{setting} is past the limit of {limits.BASIS_COLUMNS}; use a smaller one"
        )


def _check_cells(x: Values, columns: int) -> None:
    if len(x) * columns > limits.BASIS_CELLS:
        raise ValueError(
            f"{len(x):,} rows of {columns} columns are past the limit of {limits.BASIS_CELLS:,} "
            "cells; use fewer columns, or a Dask frame"
        )


def power(base: Any, exponent: Any) -> Any:
    """Whole powers of whole numbers by multiplying: numpy's vectorised pow can be a digit off."""
    if isinstance(base, int | float):
        return np.float64(base) ** exponent
    small = isinstance(exponent, int) and 2 < exponent <= 20
    if small and getattr(base, "dtype", None) == np.dtype(float) and (np.floor(base) == base).all():
        return math.prod([base] * exponent)
    return base**exponent


def scale(
    facts: Facts, x: Values, center: float = True, scale: float = True, ddof: float = 1
) -> Array:
    values = as_floats(x)
    count, mean, squares = facts.spread(values)
    middle = mean if center is True else float(center)
    if scale is True:
        scale = np.sqrt((squares + count * (mean - middle) ** 2) / max(count - ddof, 1))
    return (values - middle) / (scale or 1.0)  # a constant stays a column of zeros


def center(facts: Facts, x: Values) -> Array:
    return scale(facts, x, scale=False)


def standardize(
    facts: Facts, x: Values, center: bool = True, rescale: bool = True, ddof: float = 0
) -> Array:
    return scale(facts, x, center, rescale, ddof)


def winsorize(facts: Facts, x: Values, lower: float = 0.01, upper: float | None = None) -> Array:
    upper = 1 - lower if upper is None else upper
    if not 0 <= lower < upper <= 1:
        raise ValueError("it takes two increasing quantiles, as in winsorize(x, 0.05, 0.95)")
    values = as_floats(x)
    low, high = facts.quantiles(values, np.array([lower, upper]))
    return np.clip(values, low, high)


def poly(facts: Facts, x: Values, degree: int = 1, raw: bool = False) -> Basis:
    _check_size("degree", degree, 1)
    _check_cells(x, degree)
    if raw:
        return _numbered([power(as_floats(x), n) for n in range(1, degree + 1)], first=0)
    values = as_floats(x)
    count, mean, squares = facts.spread(values)
    z = (values - mean) / (np.sqrt(squares / count) or 1.0)
    before, column, middle, norm = np.zeros(len(z)), np.full(len(z), count**-0.5), 0.0, 0.0
    columns: list[Array] = []
    for _ in range(degree):  # the three-term recurrence of orthonormal polynomials
        new = (z - middle) * column - norm * before
        square, moment = facts.totals(lambda new=new: (new * new, z * new * new))  # type: ignore[misc]
        if square < _NOTHING_LEFT:
            raise ValueError(
                f"degree {degree} needs more than {counted(len(columns) + 1, 'distinct value')}; "
                "lower the degree"
            )
        middle, norm = moment / square, square**0.5
        before, column = column, new / norm
        columns.append(column)
    return _numbered(columns)


def _spline(
    facts: Facts, x: Array, inner: int | None, knots: Any, bounds: Sequence[Any], degree: int
) -> Any:
    from scipy.interpolate import BSpline

    if inner is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    _check_cells(x, degree + (inner or len(() if knots is None else knots)))
    if None in bounds:
        bounds = [seen if given is None else given for given, seen in zip(bounds, facts.range(x))]
    if knots is None:
        knots = facts.quantiles(x, np.linspace(0, 1, (inner or 0) + 2)[1:-1])
    low, high = bounds
    _check_size("the number of knots", len(knots), 0)
    if not low < high or not all(low <= knot < high for knot in knots):
        raise ValueError(
            f"its knots must lie between {low:g} and {high:g}, which needs enough distinct "
            "values; lower df or give other knots"
        )
    padded = np.array([low] * (degree + 1) + sorted(knots) + [high] * (degree + 1), dtype=float)
    return BSpline(padded, np.eye(len(padded) - degree - 1), degree)


def bs(
    facts: Facts,
    x: Values,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "warn",
) -> Basis:
    check_choice("extrapolation", extrapolation, ("warn", "extend", "clip", "raise"))
    _check_size("degree", degree, 0)
    if df is not None:
        _check_size("df", df, max(degree + include_intercept, 1))
    values, inner = as_floats(x), None if df is None else df - degree - include_intercept
    spline = _spline(facts, values, inner, knots, (lower_bound, upper_bound), degree)
    low, high = spline.t[[0, -1]]
    if outside := int(np.count_nonzero((values < low) | (values > high))):
        problem = (
            f"The spline covers {low:g} to {high:g}, which leaves {counted(outside, 'row')} out"
        )
        if extrapolation == "raise":
            raise ValueError(problem)
        if extrapolation == "clip":
            values = np.clip(values, low, high)
        elif extrapolation == "warn" and facts.mode in (LEARN, PREDICT):
            warn(f"{problem}; bs extends its end pieces there. ns extrapolates more safely.")
    first = 0 if include_intercept else 1
    return _numbered(np.ascontiguousarray(spline(values).T[first:]), first, bool(include_intercept))


def ns(
    facts: Facts,
    x: Values,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Basis:
    if df is not None:
        _check_size("df", df, 1)
    values = as_floats(x)
    spline = _spline(facts, values, df and df - 1, knots, (lower_bound, upper_bound), 3)
    ends = spline.t[[0, -1]]
    if spline.t[4] == ends[0]:
        raise ValueError("a knot falls on the smallest value; lower df or give other knots")
    straight_ends = np.linalg.qr(spline(ends, 2)[:, 1:].T, mode="complete")[0][:, 2:]
    spline.c = np.ascontiguousarray(spline.c[:, 1:] @ straight_ends)
    inside = np.clip(values, *ends)
    columns, outside = spline(inside), np.flatnonzero(inside != values)
    columns[outside] += spline(inside[outside], 1) * (values - inside)[outside, None]
    return _numbered(np.ascontiguousarray(columns.T))


def stateful(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the state of one of formulaic's stateful transforms among the facts."""

    def call(facts: Facts, *arguments: Any, **keywords: Any) -> Any:
        state = facts.whole("This transform", dict)
        state = state if facts.mode == LEARN else copy.deepcopy(state)
        return function(*arguments, **keywords, _state=state)

    return call


def _cubic(name: str) -> Callable[..., Basis]:
    def call(
        facts: Facts,
        x: Values,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Array | str | None = None,
        **others: object,
    ) -> Basis:
        if df is not None:
            _check_size("df", df, 1)
        _check_cells(x, df or len(() if knots is None else knots))
        columns = stateful(CUBIC_SPLINES[name])(
            facts, as_floats(x), df, knots, lower_bound, upper_bound, constraints, **others
        )
        return _numbered(list(columns.values()), spans=constraints is None)

    return call


def log(x: Values, base: float | None = None) -> Any:
    natural = np.log(x * 1.0)  # a boolean would give float16
    return natural if base is None else natural / np.log(base)


def _extreme(of_rows: Callable[..., Any], of_pair: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b=None: of_rows(a) if b is None else of_pair(a, b)


LEARNING: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (center, scale, standardize, winsorize, poly, bs, ns)},
    **{name: _cubic(name) for name in CUBIC_SPLINES},
}

ROW_WISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            "abs", "sqrt", "cbrt", "square", "power", "exp", "exp2", "expm1", "log2", "log10",
            "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh",
            "arcsinh", "arccosh", "arctanh", "sign", "floor", "ceil", "round", "minimum",
            "maximum", "clip", "where",
        )
    },
    "I": lambda x: x,
    "log": log,
    "exp10": lambda x: 10.0**x,
}  # fmt: skip

OTHER: dict[str, Any] = {
    **CONTRASTS,
    **{f.__name__: f for f in (len, int, float, str, bool)},
    "np": np,
    "numpy": np,
    "pd": pd,
    "pandas": pd,
    "pi": np.pi,
    "mean": np.mean,
    "median": np.median,
    "min": _extreme(np.min, np.minimum),
    "max": _extreme(np.max, np.maximum),
}

# The attributes that a saved model may use, of numpy, pandas or a column. None reaches a file,
# a module or a way to call a function by its name.
SAFE_ATTRIBUTES = frozenset(ROW_WISE) | {
    "absolute", "reciprocal", "hypot", "arctan2", "trunc", "rint", "pow", "add", "subtract",
    "multiply", "divide", "mod", "logical_and", "logical_or", "logical_not", "deg2rad", "digitize",
    "pi", "e", "inf", "float64", "int64", "astype", "between", "isin", "map", "replace", "cut",
    "mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile", "array",
    "str", "lower", "upper", "strip", "contains", "startswith", "endswith", "len", "slice",
    "dt", "year", "quarter", "month", "day", "dayofweek",
    "day_of_week", "day_of_year", "weekday", "dayofyear", "hour", "minute",
    "days", "total_seconds", "day_name", "month_name", "Timestamp", "Timedelta",
    "to_datetime", "to_period", "select", "eq", "ne", "lt", "le", "gt", "ge",
    "treatment", "helmert", "diff", "poly", "SAS", "custom",
}  # fmt: skip
