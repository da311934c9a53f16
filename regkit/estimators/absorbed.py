"""Absorbed fixed effects: sweep them out of the columns, then recover them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Effects, Fit
from regkit.formula.parsing import Term
from regkit.linalg.absorption import Absorption
from regkit.linalg.factor import Triangle
from regkit.sample.reduction import triangle_of
from regkit.sample.rows import Rows


def level_keys(rows: Rows, term: Term) -> Array:
    """One number per row for its combination of the term's levels."""
    variables = rows.design.variables
    if math.prod(variables[i].size for i in term) >= 2**62:
        raise RegkitError(
            f"{rows.design.formula.label(term)} has too many possible combinations. Combine its "
            "columns into one, with groupby(...).ngroup()."
        )
    keys = rows.used(rows.values[term[0]][0]).astype(np.intp)
    for i in term[1:]:
        keys = keys * variables[i].size + rows.used(rows.values[i][0])
    return keys


def absorb(rows: Rows) -> tuple[Rows, Triangle, Effects, tuple[float, float, bool]]:
    """The swept rows, their factor, the effects, and the response's total sums of squares."""
    keys, codes = [], []
    for term in rows.design.formula.absorbed:
        found = level_keys(rows, term)
        if len(term) > 1 or rows.reader.filters:  # some combinations or levels may not occur
            present, found = np.unique(found, return_inverse=True)
        else:
            present = np.arange(rows.design.variables[term[0]].size)
        keys.append(present)
        codes.append(found)
    absorption = Absorption(codes, [len(k) for k in keys], rows.weights)
    matrix, response = rows.matrix(plain=True), rows.design.layout.response
    noise, y = absorption.noise(matrix, rows.shift), matrix[:, response]
    weight, mean = float(absorption.totals[0].sum()), float(np.average(y, weights=rows.weights))
    centred = float(absorption.norms((y - mean)[:, None])[0]) ** 2
    centred = centred if centred > noise[response] ** 2 else 0.0
    matrix[:, 0] = 0.0  # the effects absorb the constant
    parts = absorption.sweep(matrix[:, 1:])[1]
    swept = rows.whiten(absorption, matrix, noise)
    triangle = triangle_of(swept)

    def of_columns(coefficients: Array, response: float) -> list[Array]:
        combination = rows.design.coding.to_raw(coefficients, response)[1:]
        return [part @ combination for part in parts]

    null = triangle.null_direction
    effects = Effects(
        keys,
        of_columns(-triangle.coefficients, 1.0),
        *absorption.rank,
        null and of_columns(null[0], 0.0),
    )
    uncentred = centred + weight * (mean + rows.shift[response]) ** 2
    return swept, triangle, effects, (centred, uncentred, True)


def absorption_of(fit: Fit) -> Absorption:
    whitening = fit.rows.whitening
    assert isinstance(whitening, Absorption)
    return whitening


def null_effects(fit: Fit) -> Sequence[Array]:
    assert fit.effects is not None
    return fit.effects.null or absorption_of(fit).null_effects


def look_up(fit: Fit, rows: Rows, tables: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' entries; NaN for a combination that was not seen."""
    assert fit.effects is not None
    total = np.zeros(rows.count)
    for term, known, table in zip(fit.design.formula.absorbed, fit.effects.keys, tables):
        keys = level_keys(rows, term)
        if len(term) == 1 and len(known) == fit.design.variables[term[0]].size:
            total += table[keys]
        else:
            places = np.searchsorted(known, keys).clip(max=len(known) - 1)
            total += np.where(known[places] == keys, table[places], np.nan)
    return total


def recovered_effects(fit: Fit) -> dict[str, pd.Series]:
    """Each effect by level. The first holds the constant; the others start from zero."""
    assert fit.effects is not None
    design, shift = fit.design, fit.factor.columns.shift
    values = [part - part[0] for part in fit.effects.values]
    values[0] += (
        sum(part[0] for part in fit.effects.values) + shift[-1] - shift[:-1] @ fit.coefficients
    )
    found = {}
    for term, keys, part in zip(design.formula.absorbed, fit.effects.keys, values):
        variables = [design.variables[i] for i in term]
        index = pd.MultiIndex(
            [v.levels for v in variables],
            np.unravel_index(keys, [v.size for v in variables]),
            names=[v.expression.label for v in variables],
        )
        label = design.formula.label(term)
        found[label] = pd.Series(part, index if term[1:] else index.get_level_values(0), name=label)
    return found
