"""Columns that are non-zero in one cluster only, such as that cluster's own dummy.

The fit makes the cluster's score along such a column zero, whatever its errors were, so a
clustered variance that depends on the column is far too small.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.fit import Covariance, Fit
from regkit.inference.scores import PURPOSE
from regkit.linalg.factor import squared_norms
from regkit.sample.labels import group_codes
from regkit.sample.rows import Rows

_NONE = np.iinfo(np.int64).max


def _extremes(name: str, hashed: bool, rows: Rows) -> Array:
    """For each raw column, the least cluster code where it is non-zero, and minus the greatest."""
    codes, levels = group_codes(rows, name, "cluster label")
    if hashed:  # so that partitions agree on the codes
        texts = np.array(list(map(str, plain_levels(levels))), dtype=object)
        codes = (pd.util.hash_array(texts) >> np.uint64(2)).astype(np.int64)[codes]
    found, shift = np.full((2, len(rows.shift)), _NONE), rows.shift
    for where, block in rows.blocks(plain=True):
        here, undecided = codes[where], found[0] >= -found[1]
        if not undecided.any():
            break
        for j in np.flatnonzero(undecided[: block.dense.shape[1]]):
            seen = here[block.dense[:, j] != -shift[j]]
            found[:, j] = np.minimum(found[:, j], [s.min(initial=_NONE) for s in (seen, -seen)])
        for coded in block.dummies:
            live = slice(None) if coded.values is None else coded.values != 0
            for side, values in zip(found, (here, -here)):
                np.minimum.at(side[coded.span], coded.codes[live], values[live])
    return found


def with_lone_columns(fit: Fit, covariance: Covariance, names: list[str]) -> Covariance:
    """The covariance, unmeasured along the model's columns that lie within one cluster."""
    sample, lone = fit.sample(PURPOSE), np.zeros(fit.design.layout.width, dtype=bool)
    for name in names:
        of_rows = partial(_extremes, name, not isinstance(sample, Rows))
        low, high = sample.reduce(of_rows, np.minimum, [name])
        lone |= low == -high
    lone[fit.design.layout.response] = False
    if not lone.any() or not fit.ssr:
        return covariance
    gram, shift = sample.moments.gram, sample.shift[lone]
    products = gram[:, lone] + gram[:, :1] * shift
    squares = products[lone].diagonal() + shift * products[0]
    directions = fit.to_basis.T @ products
    floor = 0.0 if sample.noise is None else sample.noise[lone] ** 2  # absorbed columns vanish
    in_model = (squares > floor) & (squared_norms(directions.T) > (1 - 1e-8) * squares)
    if not in_model.any():
        return covariance
    unmeasured = directions[:, in_model] / np.sqrt(squares[in_model])
    warning = (
        "Some columns are non-zero in one cluster only, which is too few to measure their "
        "variance. Clustered errors and tests that depend on them are NaN; the others are "
        "unaffected. To hide a dummy per cluster, absorb it, as in 'y ~ x | firm'."
    )
    return replace(
        covariance,
        unmeasured=unmeasured
        if covariance.unmeasured is None
        else np.hstack([covariance.unmeasured, unmeasured]),
        warnings=(*covariance.warnings, warning),
    )
