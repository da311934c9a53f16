"""Average marginal effects and standardised coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import FLAG, Column, tidied, used_levels
from regkit.errors import RegkitError, listing, suggestion, warn
from regkit.fit import Fit
from regkit.formula.variables import Values
from regkit.inference.prediction import null_direction
from regkit.inference.wald import coefficient_errors, estimate_table, single_df, standard_errors
from regkit.linalg.factor import squared_norms
from regkit.sample.derivatives import derivatives, evaluated_with
from regkit.sample.reduction import factor_of
from regkit.sample.rows import Rows

Effect = tuple[str, Array, float]  # a label, weights on the raw columns, and the offset's part


def combination_table(
    fit: Fit, gradients: Array, known: Any, alpha: float, index: pd.Index
) -> tuple[pd.DataFrame, Any]:
    """``gradients @ coefficients + known`` with its errors, and the degrees of freedom."""
    estimates = gradients @ fit.coefficients + known
    if fit.covariance is None:
        return pd.DataFrame({"estimate": estimates}, index), np.nan
    if (null := null_direction(fit)) is not None:
        # Gradients are measured in units of their columns, so that no column's units matter.
        norms = np.sqrt(squared_norms(fit.factor.matrix.T))[:-1]
        norms = np.where(norms > 0, norms, fit.nobs**0.5 / np.maximum(np.abs(null[0]), 1e-300))
        size = np.abs(gradients / norms).max(axis=1) * np.abs(null[0] * norms).max()
        rounding = 1e-6 * np.abs(gradients) @ np.abs(null[0]) + 1e-11 * size
        unknown = np.abs(gradients @ null[0]) > rounding
        estimates[unknown] = np.nan
        if unknown.any():
            warn(
                f"The data cannot identify {listing(index[unknown])}, because of collinear columns "
                "or empty cells; the estimate is NaN."
            )
    loadings = gradients @ fit.triangle.basis
    errors = np.where(np.isnan(estimates), np.nan, standard_errors(fit, loadings))
    df = single_df(fit, loadings)
    return estimate_table(estimates, errors, df, alpha, index), df


def regressor_variables(rows: Rows) -> list[int]:
    formula = rows.design.formula
    return sorted({*formula.offsets, *(i for term in formula.terms for i in term)})


def regressor_columns(rows: Rows) -> dict[str, list[int]]:
    """Each column that the regressors read, and the variables that read it."""
    found: dict[str, list[int]] = {}
    for i in regressor_variables(rows):
        for name in rows.design.variables[i].expression.columns:
            found.setdefault(name, []).append(i)
    return found


def level_rows(rows: Rows, name: str, users: Sequence[int]) -> tuple[list[Any], Array] | None:
    """If a column is categorical, its levels and the position of a row that has each."""
    column, variables = rows.table.column(name), rows.design.variables
    direct = [i for i in users if variables[i].levels and variables[i].expression.direct]
    if direct:
        levels, codes = variables[direct[0]].levels or [], rows.values[direct[0]][0]
    elif column.is_text or column.kind == FLAG:
        codes, levels = tidied(column.coded, used_levels(column.coded, rows.positions))
    else:
        return None
    return levels, example_rows(rows, codes, len(levels))


def example_rows(rows: Rows, codes: Array, count: int) -> Array:
    examples = np.zeros(count, dtype=np.intp)
    examples[rows.used(codes)] = rows.places
    return examples


def _means(rows: Rows, changes: dict[int, Values]) -> tuple[Array, float]:
    """The mean of each raw column and of the offset, with some variables' values replaced."""
    changed = rows.changed(values=[changes.get(i, values) for i, values in enumerate(rows.values)])
    changed.shift = np.zeros(len(rows.shift))
    sums = changed.total(lambda _, block: block.cross(block.dense[:, :1]), plain=True)
    return sums[:, 0] / rows.count, float(np.mean(changed.offset))


def _raw_columns(rows: Rows, variable: int) -> list[int]:
    layout, sizes = rows.design.layout, [range(v.size) for v in rows.design.variables]
    return [
        place
        for number, piece in enumerate(layout.pieces)
        if variable in piece.factors
        for place in layout.places(number, [sizes[i] for i in piece.factors])
    ]


def _stands_alone(rows: Rows, users: Sequence[int]) -> bool:
    """Whether the users are one variable that is a term of its own and in no other."""
    return len(users) == 1 and [t for t in rows.design.formula.terms if users[0] in t] == [
        (users[0],)
    ]


def _contrasts(
    rows: Rows, label: str, levels: Sequence[Any], users: Sequence[int], set_to: Any
) -> Iterator[Effect]:
    """Each level against the first, with every row set to one and then the other."""
    variable, means = rows.design.variables[users[0]], []
    if _stands_alone(rows, users) and variable.levels == levels:
        for place in _raw_columns(rows, users[0]):
            means.append((np.eye(1, len(rows.shift), place)[0], 0.0))
    else:
        means = [_means(rows, set_to(code)) for code in range(len(levels))]
    for level, (mean, offset) in zip(levels[1:], means[1:]):
        yield f"{label}: {level} - {levels[0]}", mean - means[0][0], offset - means[0][1]


def _slope(rows: Rows, name: str, users: Sequence[int]) -> Effect:
    gradient, known = np.zeros(len(rows.shift)), 0.0
    if _stands_alone(rows, users) and rows.design.variables[users[0]].expression.direct:
        gradient[_raw_columns(rows, users[0])] = 1.0
        return name, gradient, known
    for i, derivative in derivatives(rows, name, users).items():  # the product rule
        if i in rows.design.formula.offsets:
            known += rows.used(derivative[0]).mean()
        else:
            places = _raw_columns(rows, i)
            gradient[places] += _means(rows, {i: derivative})[0][places]
    return name, gradient, known


def _effects_of(rows: Rows, name: str, users: Sequence[int]) -> Iterator[Effect]:
    variables, length = rows.design.variables, len(rows.table)
    if (found := level_rows(rows, name, users)) is not None:
        column, examples = rows.table.column(name), found[1]

        def everyone_at(code: int) -> dict[int, Values]:
            values = column.series.iloc[np.full(length, examples[code])]
            return evaluated_with(rows, Column(name, values, column.kind), users)

        yield from _contrasts(rows, name, found[0], users, everyone_at)
        return
    if numeric := [i for i in users if variables[i].levels is None]:
        yield _slope(rows, name, numeric)
    for i in users:  # categories made from a number, such as I(x > 4)
        if levels := variables[i].levels:
            label = variables[i].expression.label
            yield from _contrasts(
                rows, label, levels, [i], lambda code, i=i: {i: [np.full(length, code)]}
            )


def absorbed_columns(fit: Fit) -> set[str]:
    formula = fit.design.formula
    return {
        name for term in formula.absorbed for i in term for name in formula.expressions[i].columns
    }


def check_columns(fit: Fit, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns whose effects are asked for."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    names = [name if name in known else str(name).strip("`") for name in names]
    for name in names:
        if name in absorbed_columns(fit):
            raise RegkitError(
                f"{name!r} is absorbed, so its effect has no standard error. Write it as a term, "
                "as in 'y ~ x * C(year) | firm'."
            )
        if name not in known:
            raise RegkitError(
                f"No regressor uses a column {name!r}. {suggestion(str(name), known)}"
            )
    return names


def marginal_effects(fit: Fit, names: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    rows = fit.source.in_memory("Computing marginal effects")
    users = regressor_columns(rows)
    everything = [name for name in users if name not in absorbed_columns(fit)]
    effects: dict[str, tuple[Array, float]] = {}
    for name in everything if names is None else check_columns(fit, names, list(users)):
        try:
            effects |= {effect[0]: effect[1:] for effect in _effects_of(rows, name, users[name])}
        except RegkitError as error:
            if names is not None:
                raise
            warn(f"{name!r} is left out. {error}")
    raw = np.array([gradient for gradient, _ in effects.values()]).reshape(-1, len(rows.shift))
    known = np.array([part for _, part in effects.values()])
    gradients = fit.design.coding.columns(raw)[:, :-1]
    return combination_table(fit, gradients, known, alpha, pd.Index(list(effects)))[0]


def standardising(fit: Fit) -> Array:
    """What turns each slope into standard deviations of the response per standard deviation."""
    factor = fit.factor
    spreads = np.sqrt(squared_norms(factor.matrix.T)) if fit.effects else factor.spreads
    return spreads[:-1] / (spreads[-1] or np.nan)


def _as_recorded(fit: Fit) -> Fit:
    """With a factor of the columns before whitening, and of the response with its offset."""
    design = fit.design
    if fit.effects or not (fit.correlated or design.formula.offsets):
        return fit
    plain = replace(design, formula=replace(design.formula, offsets=()))
    return replace(
        fit, factor=factor_of(fit.source.in_memory("Standardising").changed(design=plain))
    )


def standardised(fit: Fit, alpha: float) -> pd.DataFrame:
    first, scale = int(fit.factor.columns.intercept), standardising(_as_recorded(fit))
    estimates, index = fit.params[first:] * scale, fit.design.index[first:]
    if fit.covariance is None:
        return pd.DataFrame({"estimate": estimates}, index)
    df = np.broadcast_to(single_df(fit), len(fit.params))[first:]
    return estimate_table(estimates, coefficient_errors(fit)[first:] * scale, df, alpha, index)
