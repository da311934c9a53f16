"""How much data stands behind each of an event study's indicators."""

import numpy as np

from regkit.arrays import Array
from regkit.sample.groups import add_each
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows


def _totals(rows: Rows) -> list[Array]:
    found, formula = [], rows.design.formula
    for number in formula.events:
        first, *multiplier = formula.terms[number]
        weights = rows.weights
        for i in multiplier:
            weights = (rows.used(rows.values[i][0]) != 0) * (1.0 if weights is None else weights)
        codes, size = rows.used(rows.values[first][0]), rows.design.variables[first].size
        found.append(np.bincount(codes.astype(np.intp), weights, size).astype(float))
    return found


def event_totals(sample: Sample) -> tuple[Array, ...]:
    """For each of the formula's events, the weight of the rows at each level."""
    return tuple(sample.reduce(_totals, add_each)) if sample.design.formula.events else ()
