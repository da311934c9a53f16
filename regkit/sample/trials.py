"""The weights of a response that is a mean over some trials."""

from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.data.table import Table
from regkit.sample.opening import AnyTable


def _product(names: tuple[str, str], table: Table) -> Array:
    weights, trials = (table.column(name).numbers for name in names)
    return np.multiply(weights, trials, dtype=float)


def weighted_by(table: AnyTable, weights: str | None, trials: str) -> tuple[AnyTable, str]:
    """The table with a column of the trials times any weights, and its name."""
    if weights is None:
        return table, trials
    name, both = f"{weights.strip('()')} times {trials.strip('()')}", (weights, trials)
    return table.derive(name, partial(_product, both), both), name
