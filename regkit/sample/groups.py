"""Sums by the labels of one or two columns, which add up over the parts of a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import plain_levels
from regkit.linalg.block import BATCH, Block, Dummies, indicator_matrix, level_sums
from regkit.sample.labels import group_codes
from regkit.sample.rows import Rows
from regkit.sample.scanning import PART


@dataclass(frozen=True)
class GroupSums:
    sums: Any  # a row for each group, dense or sparse
    levels: Sequence[Any]  # for each column, each group's label; made plain only if need be

    @property
    def labels(self) -> pd.Index:
        parts = [pd.Index(plain_levels(part)) for part in self.levels]
        return pd.MultiIndex.from_arrays(parts) if parts[1:] else parts[0]

    def __add__(self, other: "GroupSums") -> "GroupSums":
        codes, labels = self.labels.append(other.labels).factorize()
        join, mine = indicator_matrix(Dummies(0, len(labels), codes)), self.sums.shape[0]
        levels = [labels.get_level_values(n) for n in range(labels.nlevels)]
        return GroupSums(join[:, :mine] @ self.sums + join[:, mine:] @ other.sums, levels)


def group_sums(
    rows: Rows, names: Sequence[str], values: Callable[[slice, Block], Block]
) -> GroupSums:
    """The sums of some values of each block, by one column or by the pairs of two."""
    codes, *levels = group_codes(rows, names[0], "cluster label")
    if names[1:]:
        second, others = group_codes(rows, names[1], "cluster label")
        codes, pairs = pd.factorize(codes.astype(np.intp) * len(others) + second)
        levels = [levels[0].take(pairs // len(others)), others.take(pairs % len(others))]
    size = len(levels[0])

    def sums(where: slice, block: Block) -> Any:
        found, groups = values(where, block), Dummies(0, size, codes[where].astype(np.intp))
        if found.dummies:
            return indicator_matrix(groups) @ found.compact()
        return level_sums(groups, found.dense)

    return GroupSums(rows.total(sums, size=max(64 * BATCH, size, min(8 * size, PART))), levels)


def add_each(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return [x + y for x, y in zip(a, b)]
