"""The calls that differ between a table in memory and one on Dask. Nothing above asks which."""

import copy
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.dask_table import DaskTable, open_table
from regkit.data.table import Table, is_dask
from regkit.errors import RegkitError
from regkit.sample.partitions import Partitions
from regkit.sample.protocol import Sample
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows

T = TypeVar("T")
AnyTable = Table | DaskTable


def read(reader: Reader, table: AnyTable) -> Sample:
    if isinstance(table, DaskTable):
        return Partitions.read(reader, table)
    table.verify()
    return Rows.read(reader, table)


def whole_table(table: AnyTable, purpose: str) -> Table:
    return Partitions.in_memory(purpose) if isinstance(table, DaskTable) else table


def map_table(
    data: Any,
    function: Callable[[Table], Any],
    required: Sequence[str],
    optional: Sequence[str],
    like: Callable[[], Any],
) -> Any:
    """A function of new rows; for a Dask frame, lazily and shaped `like` that."""
    table = open_table(data.to_frame() if is_dask(data) and data.ndim == 1 else data)
    if isinstance(table, Table):
        return function(table)
    table.load(required)
    return table.map(function, [*required, *optional], like())


def reduce_table(table: AnyTable, function: Callable[[Table], T], needs: Sequence[str]) -> T:
    if isinstance(table, Table):
        return function(table)
    return table.reduce(function, operator.add, needs)


def attach_subset(table: AnyTable, subset: Any) -> tuple[AnyTable, str]:
    if isinstance(table, Table) and not isinstance(subset, str):
        labels = pd.Index(subset) if np.ndim(subset) == 1 else None
        if labels is None or pd.api.types.infer_dtype(pd.Series(subset)) != "boolean":
            if labels is None or not (labels.is_unique and labels.isin(table.index).all()):
                raise RegkitError(
                    "subset must be True or False for each row, or distinct labels of the data's "
                    "index."
                )
            subset = table.index.isin(labels)
    return table.attach(subset, "subset")


def attach_weights(
    table: AnyTable, weights: Any, role: str, reader: Reader
) -> tuple[AnyTable, str]:
    if isinstance(table, DaskTable):
        return table.attach(weights, role)
    if isinstance(weights, numbers.Real):
        weights = np.full(len(table), weights)
    # Weights made from an earlier fit cover only the rows that it used.
    used = reader.select(table)[0] if np.shape(weights) != (len(table),) else None
    return table.attach(weights, role, used)


def trimmed(table: AnyTable, reader: Reader) -> AnyTable:
    """Just the columns that have a role in the model, for a pickle."""
    if isinstance(table, Table):
        table.verify()
    return table.only([*reader.needs, *table.reserved, *table.attached])


def with_trimmed_table(sample: Sample) -> Sample:
    sample = copy.copy(sample)
    sample.table = trimmed(sample.table, sample.reader)
    return sample


def usable_by(readers: Sequence[Reader], table: Table) -> Array:
    """Which rows every reader would use."""
    counts = np.zeros(len(table), dtype=np.intp)
    for reader in readers:
        positions = reader.select(table)[0]
        counts[slice(None) if positions is None else positions] += 1
    return counts == len(readers)


def map_rows(function: Callable[[Any], Any], values: Any) -> Any:
    """A function that treats each row of a Series or frame by itself; lazy if that is."""
    return (
        values.map_partitions(function, meta=function(values._meta))
        if is_dask(values)
        else function(values)
    )
