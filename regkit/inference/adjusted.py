"""Adjusted means: predictions with other numbers at their means and other levels averaged."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import DATE, DURATION
from regkit.data.table import DictTable
from regkit.errors import RegkitError, check_choice
from regkit.fit import Fit
from regkit.inference.distributions import range_critical, range_pvalue, t_critical
from regkit.inference.margins import (
    check_columns,
    combination_table,
    example_rows,
    level_rows,
    regressor_columns,
)
from regkit.sample.rows import Rows

_MOST_PAIRS = 200_000


def _derived_levels(rows: Rows, users: Sequence[int]) -> tuple[list[Any], Array] | None:
    """For a number that enters only as categories, as in ``I(x > 0)``: a row with each."""
    variable = rows.design.variables[users[0]]
    if len(users) > 1 or variable.levels is None or len(variable.expression.columns) > 1:
        return None
    return variable.levels, example_rows(rows, rows.values[users[0]][0], variable.size)


def column_mean(rows: Rows, name: str) -> Any:
    column = rows.table.column(name)
    if column.kind in (DATE, DURATION):
        return rows.used(column.series).mean()
    return rows.used(column.numbers).mean(dtype=float)


class Grid:
    """Combinations of the `by` columns' values, as weights on the model's coefficients."""

    def __init__(self, fit: Fit, by: str | Sequence[str], at: Mapping[str, Any] | None) -> None:
        self.fit, rows = fit, fit.source.in_memory("Computing adjusted means")
        users, at = regressor_columns(rows), dict(at or {})
        self.by = check_columns(fit, by, list(users))
        if not self.by:
            raise RegkitError("Name at least one column whose levels to show.")
        check_columns(fit, [name for name in at if name not in users], list(users))
        self.values: dict[str, pd.Series] = {}
        labels = {}
        for name in fit.design.formula.predictors:
            column, found = rows.table.column(name), level_rows(rows, name, users.get(name, ()))
            if found is None and name in users and name not in at:
                found = _derived_levels(rows, users[name])
            if name in at:
                values = pd.Series(
                    list(at[name]) if pd.api.types.is_list_like(at[name]) else [at[name]]
                )
                values = pd.to_datetime(values) if column.kind == DATE else values
            elif name not in users:  # an absorbed effect, which no contrast depends on
                values = column.series.iloc[rows.places[:1]]
            elif found is not None:
                values = column.series.iloc[found[1]]
            elif name in self.by:
                raise RegkitError(
                    f"{name!r} is numeric, so give its values, as in at={{{name!r}: [1, 2]}}."
                )
            else:
                values = pd.Series([column_mean(rows, name)])
            if values.empty or values.isna().any():
                raise RegkitError(
                    f"at must give {name!r} one or more values, none of them missing."
                )
            self.values[name] = values
            labels[name] = values.tolist() if name in at or found is None else found[0]
        index = pd.MultiIndex.from_product([labels[name] for name in self.by], names=self.by)
        self.index = index if len(self.by) > 1 else index.get_level_values(0)
        self.gradients, self.known = self._averages()

    def _averages(self) -> tuple[Array, Array]:
        """Each term is averaged over its own columns alone, so the full grid is never built."""
        fit, formula = self.fit, self.fit.design.formula
        gradients = np.zeros((len(self.index), len(fit.params)))
        gradients[:, : formula.intercept] = 1.0
        groups: dict[tuple[str, ...], list[Array]] = {}
        for term, columns in zip(formula.terms, fit.design.term_columns):
            groups.setdefault(self._varying(term), []).append(columns)
        for others, parts in groups.items():
            columns, (rows, averaging) = np.concatenate(parts), self._rows(others)
            raw = averaging @ rows.block(slice(None), rows.shift).compact()
            raw = raw if isinstance(raw, np.ndarray) else raw.toarray()
            gradients[:, columns] = fit.design.coding.columns(raw)[:, columns]
        rows, averaging = self._rows(self._varying(formula.offsets))
        offsets = averaging @ (np.zeros(rows.count) + rows.offset)
        return gradients, offsets + fit.factor.columns.shift[-1]

    def _varying(self, variables: Sequence[int]) -> tuple[str, ...]:
        names = {name for i in variables for name in self.fit.design.formula.expressions[i].columns}
        return tuple(sorted(n for n in names if n not in self.by and len(self.values[n]) > 1))

    def _rows(self, others: Sequence[str]) -> tuple[Rows, Any]:
        names = [*self.by, *others]
        sizes = [len(self.values[name]) for name in names]
        count = math.prod(sizes)
        if (
            count * (len(self.values) + 1) > limits.CELLS / 10
            or len(self.index) * len(self.fit.params) > limits.CELLS / 5
        ):
            raise RegkitError(
                f"Adjusted means need {count:,} combinations of {', '.join(names)}, which is too "
                "many. Choose some levels with at={...}."
            )
        picks = dict(zip(names, np.unravel_index(np.arange(count), sizes)))
        first = np.zeros(count, dtype=np.intp)
        table = DictTable({n: v.array.take(picks.get(n, first)) for n, v in self.values.items()})
        each = count // len(self.index)
        averaging = sparse.kron(
            sparse.eye_array(len(self.index)), np.full((1, each), 1 / each), "csr"
        )
        return Rows.new(self.fit.design, table, self.fit.source.shift), averaging


def adjusted_means(fit: Fit, by: Any, at: Mapping[str, Any] | None, alpha: float) -> pd.DataFrame:
    if fit.effects:
        raise RegkitError(
            "Absorbed effects leave the level of the response without a standard error. Use "
            "pairwise or marginal_effects for differences, or write the effects as C(...)."
        )
    grid = Grid(fit, by, at)
    table = combination_table(fit, grid.gradients, grid.known, alpha, grid.index)[0]
    return table.drop(columns=["statistic", "p_value"], errors="ignore")


def pairwise(
    fit: Fit, by: Any, at: Mapping[str, Any] | None, adjust: str, alpha: float
) -> pd.DataFrame:
    check_choice("adjust", adjust, ("tukey", "holm", "bonferroni", "sidak", "none"))
    fit.least_squares("pairwise tests")
    grid = Grid(fit, by, at)
    means = len(grid.index)
    if not 1 <= math.comb(means, 2) <= min(_MOST_PAIRS, limits.CELLS / 5 / len(fit.params)):
        raise RegkitError(
            f"{means:,} means make {math.comb(means, 2):,} pairs, which is too few or too many. "
            "Choose the levels with at={...}."
        )
    first, second = np.triu_indices(means, 1)
    names = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in grid.index]
    index = pd.Index([f"{names[a]} - {names[b]}" for a, b in zip(first, second)])
    gradients, known = (part[first] - part[second] for part in (grid.gradients, grid.known))
    table, df = combination_table(fit, gradients, known, alpha, index)
    p, tested = table["p_value"].to_numpy(), table["p_value"].notna().to_numpy()
    count = max(int(tested.sum()), 1)
    if adjust == "tukey":
        family = max(len({*first[tested], *second[tested]}), 2)
        p = range_pvalue(np.abs(table["statistic"].to_numpy()) * 2**0.5, family, df)
        critical = range_critical(alpha, family, df) / 2**0.5
    elif adjust == "sidak":
        with np.errstate(divide="ignore"):
            p, critical = (
                -np.expm1(count * np.log1p(-p)),
                t_critical(1 - (1 - alpha) ** (1 / count), df),
            )
    elif adjust == "none":
        critical = t_critical(alpha, df)
    else:
        order, critical = np.argsort(p), t_critical(alpha / count, df)
        stepped = np.maximum.accumulate(p[order] * (count - np.arange(len(p))))[np.argsort(order)]
        p = np.minimum(stepped if adjust == "holm" else p * count, 1.0)
    margin = critical * table["std_error"]
    table = table.assign(
        p_value=p, conf_low=table["estimate"] - margin, conf_high=table["estimate"] + margin
    )
    return table.rename_axis(columns=f"{adjust} adjusted" if adjust != "none" else None)
