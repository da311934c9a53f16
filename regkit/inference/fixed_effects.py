"""Absorbed effects by level, and for any rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.fit import Fit
from regkit.linalg.absorption import Absorption
from regkit.sample.rows import Rows


def absorption_of(fit: Fit) -> Absorption:
    assert fit.rows.absorption is not None
    return fit.rows.absorption


def null_effects(fit: Fit) -> Sequence[Array]:
    assert fit.absorbed is not None
    return fit.absorbed.null or absorption_of(fit).null_effects


def look_up(fit: Fit, rows: Rows, tables: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' entries; NaN for a combination that was not seen."""
    assert fit.absorbed is not None
    total = np.zeros(rows.count)
    for term, known, table in zip(fit.design.formula.absorbed, fit.absorbed.keys, tables):
        keys = rows.level_keys(term)
        if len(term) == 1 and len(known) == fit.design.variables[term[0]].size:
            total += table[keys]
        else:
            places = np.searchsorted(known, keys).clip(max=len(known) - 1)
            total += np.where(known[places] == keys, table[places], np.nan)
    return total


def recovered_effects(fit: Fit) -> dict[str, pd.Series]:
    """Each effect by level. The first holds the constant; the others start from zero."""
    assert fit.absorbed is not None
    design, shift = fit.design, fit.design.coding.columns(fit.source.shift)
    values = [part - part[0] for part in fit.absorbed.values]
    values[0] += (
        sum(part[0] for part in fit.absorbed.values)
        + fit.predictor.origin
        - shift[:-1] @ fit.predictor.shifted
    )
    found = {}
    for term, keys, part in zip(design.formula.absorbed, fit.absorbed.keys, values):
        variables = [design.variables[i] for i in term]
        index = pd.MultiIndex(
            [v.levels for v in variables],
            np.unravel_index(keys, [v.size for v in variables]),
            names=[v.expression.label for v in variables],
        )
        label = design.formula.label(term)
        found[label] = pd.Series(part, index if term[1:] else index.get_level_values(0), name=label)
    return found
