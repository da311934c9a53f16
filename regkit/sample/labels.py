"""Columns that label rows instead of entering the model: clusters, groups and folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import Column, used_levels
from regkit.errors import RegkitError
from regkit.sample.rows import Rows


def complete(rows: Rows, column: Column, role: str) -> Column:
    if (missing := column.missing) is not None and (missing := rows.used(missing)).any():
        raise RegkitError(
            f"The {role} {column.name!r} is missing in row {rows.label(missing.argmax())}. "
            "Fill it in, or drop such rows from the data."
        )
    return column


def group_codes(rows: Rows, name: str, role: str) -> tuple[Array, Any]:
    """Codes from 0 for the labels that the rows have, and those labels."""
    coded = complete(rows, rows.table.column(name), role).coded
    used = used_levels(coded, rows.positions)
    codes = rows.used(coded.codes)
    if len(used) == len(coded.levels):
        return codes, coded.levels
    lookup = np.zeros(len(coded.levels), dtype=np.intp)
    lookup[used] = np.arange(len(used))
    return lookup[codes], coded.levels.take(used)


def check_clusters(names: Sequence[str], counts: Sequence[int]) -> None:
    for name, count in zip(names, counts):
        if count < 2:
            raise RegkitError(
                f"{name!r} has one cluster, and clustered errors need at least two. Cluster on "
                "a finer level, or use cov_type='HC3'."
            )
