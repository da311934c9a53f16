"""Sums by the labels of one or two columns, which add up over the parts of a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.linalg.block import BATCH, Block, Dummies, indicator_matrix, level_sums
from regkit.linalg.links import Links
from regkit.sample.absorbing import summing_rows, working_block
from regkit.sample.labels import group_codes
from regkit.sample.rows import Rows
from regkit.sample.scanning import PART


@dataclass(frozen=True)
class GroupSums:
    sums: Any  # a row for each group, dense or sparse
    levels: Sequence[Any]  # for each column, each group's label; made plain only if need be

    @property
    def labels(self) -> pd.Index:
        return labels_of(self.levels)

    def __add__(self, other: "GroupSums") -> "GroupSums":
        codes, levels = _joined(self.levels, other.levels)
        join, mine = indicator_matrix(Dummies(0, len(levels[0]), codes)), self.sums.shape[0]
        return GroupSums(join[:, :mine] @ self.sums + join[:, mine:] @ other.sums, levels)


@dataclass(frozen=True)
class Homes:
    """The group of each level of some factor, or -1 if it has no row; None if one has several."""

    places: Array | None
    levels: Sequence[Any]

    @classmethod
    def of(cls, codes: Array, size: int, groups: Array, levels: Sequence[Any]) -> "Homes":
        places = np.full(size, -1, dtype=np.result_type(groups, np.int8))
        for part in (slice(10_000), slice(None)):  # a few rows usually show that one has several
            places[codes[part]] = groups[part]
            if not np.array_equal(places.take(codes[part]), groups[part]):
                return cls(None, ())
        return cls(places, levels)

    def __add__(self, other: "Homes") -> "Homes":
        if self.places is None or other.places is None:
            return Homes(None, ())
        codes, levels = _joined(self.levels, other.levels)
        mine, theirs = np.split(codes, [len(self.levels[0])])
        a, b = np.append(mine, -1)[self.places], np.append(theirs, -1)[other.places]
        if ((a != b) & (np.minimum(a, b) >= 0)).any():
            return Homes(None, ())
        return Homes(np.maximum(a, b), levels)


def labels_of(levels: Sequence[Any]) -> pd.Index:
    parts = [pd.Index(part if part.dtype == np.int64 else plain_levels(part)) for part in levels]
    return pd.MultiIndex.from_arrays(parts) if parts[1:] else parts[0]


def _joined(first: Sequence[Any], second: Sequence[Any]) -> tuple[Array, list[pd.Index]]:
    """The places of both sets of groups among those of either, and the labels of those."""
    codes, labels = labels_of(first).append(labels_of(second)).factorize()
    return codes, [labels.get_level_values(n) for n in range(labels.nlevels)]


def grouping(rows: Rows, names: Sequence[str]) -> tuple[Array, list[Any]]:
    """Each row's group, by one column or by the pairs of two, and each column's labels for them."""
    codes, *levels = group_codes(rows, names[0], "cluster label")
    if names[1:]:
        second, others = group_codes(rows, names[1], "cluster label")
        codes, pairs = pd.factorize(codes.astype(np.intp) * len(others) + second)
        levels = [levels[0].take(pairs // len(others)), others.take(pairs % len(others))]
    return codes, levels


def group_sums(
    rows: Rows, names: Sequence[str], values: Callable[[slice, Block], Block]
) -> GroupSums:
    """The sums of some values of each block, by one column or by the pairs of two."""
    return sums_by(rows, *grouping(rows, names), values)


def sums_by(
    rows: Rows, codes: Array, levels: Sequence[Any], values: Callable[[slice, Block], Block]
) -> GroupSums:
    size = len(levels[0])

    def sums(where: slice, block: Block) -> Any:
        found, groups = values(where, block), Dummies(0, size, codes[where].astype(np.intp))
        if found.dummies and found.is_narrow and size * found.width < 4 * len(found):
            return Links([groups.codes], [size]).sums(found, slice(None), None)[0]
        if found.dummies or found.dense.flags.c_contiguous:
            return indicator_matrix(groups) @ found.compact()
        return level_sums(groups, found.dense)

    return GroupSums(rows.total(sums, size=max(64 * BATCH, size, min(8 * size, PART))), levels)


def swept_residuals(rows: Rows, combination: Array) -> Array:
    """A weighted combination of the raw columns less their effects, without writing those out."""
    assert rows.absorption is not None
    links, effects = rows.absorption.links, [part @ combination for part in rows.level_effects]
    combination = np.append(0.0, combination[1:])  # the effects absorb the constant

    def values(where: slice, block: Block) -> Array:
        return working_block(rows, where, block).times(combination) - links.times(effects, where)

    found, weights = rows.each(values, plain=True), rows.working_weights
    return found if weights is None else found * np.sqrt(weights)


def swept_sums_by(rows: Rows, codes: Array, levels: Sequence[Any], by: Array) -> GroupSums:
    """`sums_by` for the blocks times a number for each row. The effects are taken from the sums
    and not from the rows, so that dummies stay codes."""
    assert rows.absorption is not None
    links, size, weights = rows.absorption.links, len(levels[0]), rows.working_weights
    by, groups = by if weights is None else by * np.sqrt(weights), Links([codes], [size])
    sums = rows.total(
        lambda where, block: groups.sums(working_block(rows, where, block), where, by[where])[0],
        summing_rows(rows, size),
        plain=True,
    )
    sums = np.ascontiguousarray(sums)
    for i, effects in enumerate(rows.level_effects):
        both = Links([codes, links.codes[i]], [size, links.sizes[i]], [[], links.slopes[i]])
        sums -= both.table(0, 1, by) @ effects
    sums[:, 0] = 0.0
    return GroupSums(sums, levels)


def add_each(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return [x + y for x, y in zip(a, b)]
