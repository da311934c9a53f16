"""The calls that differ between a table in memory and one on Dask. Nothing above asks which."""

import copy
import numbers
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.data.dask_table import DaskTable, open_table
from regkit.data.table import Table, is_dask
from regkit.errors import RegkitError, listing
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
    if isinstance(subset, str) and subset not in table.names and set(subset) & set("<>="):
        raise RegkitError(
            f"As text, subset is a column's name. For a condition, pass data.eval({subset!r})."
        )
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


def _group_numbers(
    by: Sequence[str], subset: str | None, table: Table
) -> tuple[Array, list[tuple[Any, ...]]]:
    """Each row's place among the combinations of labels that occur; -1 if it is left out."""
    columns = [table.column(name).coded for name in by]
    wanted = np.logical_and.reduce([coded.codes >= 0 for coded in columns])
    if subset is not None:
        wanted &= table.column(subset).numbers == 1
    numbers = np.full(len(table), -1)
    found = pd.MultiIndex.from_arrays([c.codes[wanted] for c in columns])
    numbers[wanted], found = found.factorize()
    labels = [plain_levels(c.levels.take(found.get_level_values(n))) for n, c in enumerate(columns)]
    return numbers, list(zip(*labels))


def _in_group(
    by: Sequence[str], subset: str | None, group: tuple[Any, ...], table: Table
) -> pd.Series:
    numbers, found = _group_numbers(by, subset, table)
    return pd.Series(numbers == (found.index(group) if group in found else len(found)), table.index)


def subgroups(table: AnyTable, by: Sequence[str], subset: Any) -> tuple[AnyTable, dict[Any, Any]]:
    """The table, on which a dot skips the columns `by`; and each subgroup's ``subset``."""
    name, ranks = None, []
    if subset is not None:
        table, name = attach_subset(table, subset)
    for column in by:
        table = table.attach(column, "by")[0]
        head = table.head(column, 1).dtype
        order = plain_levels(head.categories) if isinstance(head, pd.CategoricalDtype) else []
        ranks.append(dict(zip(order, range(len(order)))))
    needs = [*by, name or ""]
    if isinstance(table, Table):
        numbers, found = _group_numbers(by, name, table)
        masks: dict[Any, Any] = (
            {group: numbers == n for n, group in enumerate(found)}
            if len(found) <= limits.SUBGROUPS
            else {}
        )
    else:
        found = list(
            dict.fromkeys(
                reduce_table(table, lambda part: _group_numbers(by, name, part)[1], needs)
            )
        )
        masks = {
            group: table.map(
                partial(_in_group, by, name, group),
                needs,
                pd.Series(dtype=bool),
            )
            for group in found[: limits.SUBGROUPS]
        }
    if not 0 < len(found) <= limits.SUBGROUPS:
        raise RegkitError(
            f"{listing(by)} makes {len(found):,} subgroups; there must be 1 to "
            f"{limits.SUBGROUPS:,}. Group by a column with fewer values, or use an interaction."
        )
    found.sort(
        key=lambda group: [(r.get(v, 0), isinstance(v, str), v) for r, v in zip(ranks, group)]
    )
    return table, {group if by[1:] else group[0]: masks[group] for group in found}
