"""Some of a large sample's rows, copied together, on which an iterative fit can start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.table import Table
from regkit.sample.protocol import Sample
from regkit.sample.reader import Ledger, Reader
from regkit.sample.rows import Rows

# A start from this many rows, or this many for each column, leaves three or four full passes.
_FEW_ROWS, _ROWS_PER_COLUMN = 25_000, 150
# Of very many rows one in so many is taken, for a nearer start, up to so many values.
_SHARE, _MOST_VALUES = 30, 10_000_000
_RUN = 16  # neighbouring rows, which share cache lines

Thinned = tuple[list[list[Array]], Array | None]  # each variable's values, and the weights


def thinning_step(sample: Sample) -> int:
    """One row in so many is enough; 0 if the sample is too small to gain by that."""
    wanted = max(_FEW_ROWS, _ROWS_PER_COLUMN * sample.design.layout.width)
    if sample.count < 4 * wanted:
        return 0
    values = sum(1 if v.levels else v.size for v in sample.design.variables)
    return sample.count // max(wanted, min(sample.count // _SHARE, _MOST_VALUES // values))


def thinned(step: int, rows: Rows) -> list[Thinned]:
    places = (np.arange(0, rows.count, step * _RUN)[:, None] + np.arange(_RUN)).ravel()
    at = rows.at(places[places < rows.count])
    return [([[column[at] for column in values] for values in rows.values], rows.weights_at(at))]


def gathered(sample: Sample, found: Sequence[Thinned]) -> Rows:
    parts, weights = zip(*found)
    values = [[np.concatenate(c) for c in zip(*variable)] for variable in zip(*parts)]
    count, design = len(values[0][0]), sample.design
    table, reader = Table((), pd.RangeIndex(count)), Reader(design.formula, design.scope)
    if weights[0] is not None:
        table = table.with_column("w", np.concatenate(weights))
        reader = replace(reader, weights="w")
    rows = Rows(reader, table, design, values, None, Ledger(count, count))
    rows.shift = sample.shift
    return rows
