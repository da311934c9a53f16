"""The one pass over the rows: each group's cross-products."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import plain_levels
from regkit.errors import RegkitError
from regkit.estimators.mixed.groupings import GroupedReader, Grouping, RandomColumns, standardised
from regkit.linalg.block import BATCH, Block, Dummies, indicator_matrix, level_sums
from regkit.linalg.mixed.products import Cells, Products
from regkit.sample.groups import GroupSums
from regkit.sample.labels import group_codes
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

Terms = Sequence[RandomColumns]


def _codes(rows: Rows, names: Sequence[str]) -> tuple[Array, list[pd.Index]]:
    """Codes for the combinations that occur, and each one's label in each column."""
    each = [group_codes(rows, name, "group") for name in names]
    codes = each[0][0].astype(np.intp)
    if len(each) == 1:
        return codes, [each[0][1]]
    for other, levels in each[1:]:
        codes = pd.factorize(codes * len(levels) + other)[0]
    example = np.empty(codes.max() + 1, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    return codes, [levels.take(own[example]) for own, levels in each]


def _check_cells(name: str, groups: int, size: int, width: int) -> None:
    if groups * size * (size + width) > limits.GROUP_CELLS:
        raise RegkitError(
            f"The {groups:,} groups of {name}, with {size:,} random and {width:,} fixed columns, "
            f"need more than {limits.GROUP_CELLS:,} sums, the limit. Use fewer columns: a factor "
            "with many levels can be a random term, as in (1 | year)."
        )


def _by_group(
    rows: Rows, to_tail: Array, codes: Array, levels: list[pd.Index], z: Array
) -> GroupSums:
    """Each group's count, then its Z'[Z X y], flattened."""
    count, weighted = len(levels[0]), z if rows.weights is None else z * rows.weights

    def sums(where: slice, block: Block) -> Array:
        compact, found = block.compact() if block.dummies else None, []
        for column in weighted[:, where]:
            groups = Dummies(0, count, codes[where], column)
            if compact is None:
                raw = level_sums(groups, block.dense)
            else:
                raw = indicator_matrix(groups) @ compact
            found += [level_sums(groups, z[:, where].T), raw @ to_tail]
        return np.hstack(found)

    total = rows.total(sums, max(256 * BATCH, 8 * count), plain=True)
    return GroupSums(np.column_stack([np.bincount(codes, rows.frequencies, count), total]), levels)


def _of_part(names: Sequence[str], terms: Terms, to_tail: Array, rows: Rows) -> GroupSums:
    (codes, levels), z = _codes(rows, names), standardised(terms, rows)
    _check_cells(":".join(names), len(levels[0]), len(z), to_tail.shape[1])
    return _by_group(rows, to_tail, codes, levels, z)


def _cells(codes: Sequence[Array], z: Sequence[Array], weights: Array | None) -> Cells:
    size = int(codes[1].max()) + 1
    keys, places = np.unique(codes[0] * size + codes[1], return_inverse=True)
    left = z[0] if weights is None else z[0] * weights
    values = [[np.bincount(places, a * b) for b in z[1]] for a in left]
    return Cells(keys // size, keys % size, np.array(values))


def _grouping(names: tuple[str, ...], terms: Terms, found: GroupSums) -> tuple[Grouping, Array]:
    """With its columns scaled to the average group, and its cross-products to match."""
    count, size = len(found.sums), sum(len(term.names) for term in terms)
    own = np.ascontiguousarray(found.sums[:, 1:].T).reshape(size, -1, count) * math.sqrt(count)
    own[:, :size] *= math.sqrt(count)
    terms = tuple(term.scaled(math.sqrt(count)) for term in terms)
    levels, blank = tuple(map(plain_levels, found.levels)), np.zeros((size, 0))
    return Grouping(names, terms, levels, found.sums[:, 0].copy(), blank, blank), own


def cross_products(sample: Sample, to_tail: Array) -> tuple[list[Grouping], Products]:
    """`to_tail` multiplies the raw columns into orthonormal ones and the unit residual."""
    assert isinstance(sample.reader, GroupedReader)
    factors: dict[frozenset[str], tuple[tuple[str, ...], list[RandomColumns]]] = {}
    for term, bound in sample.reader.random:
        terms = factors.setdefault(frozenset(term.groups), (term.groups, []))[1]
        terms.append(RandomColumns.learn(term, bound, sample))
    if (count := sum(len(t.names) for _, ts in factors.values() for t in ts)) > limits.RANDOM:
        raise RegkitError(
            f"The random terms have {count:,} columns; the limit is {limits.RANDOM}. For a factor "
            "b with many levels, write (1 | g/b) in place of (b | g)."
        )
    cells = {}
    if len(factors) == 1:
        ((names, terms),) = factors.values()
        found = [_grouping(names, terms, sample.reduce(partial(_of_part, names, terms, to_tail)))]
    else:
        rows, found, columns = sample.in_memory("More than one grouping factor"), [], []
        coded = [(names, terms, *_codes(rows, names)) for names, terms in factors.values()]
        for names, terms, codes, levels in sorted(coded, key=lambda item: -len(item[3][0])):
            z = standardised(terms, rows)
            _check_cells(":".join(names), len(levels[0]), len(z), to_tail.shape[1])
            found.append(_grouping(names, terms, _by_group(rows, to_tail, codes, levels, z)))
            columns.append((codes, z * math.sqrt(len(levels[0]))))
        for (k, (a, x)), (m, (b, z)) in itertools.combinations(enumerate(columns), 2):
            cells[k, m] = _cells((a, b), (x, z), rows.weights)
    groupings = [grouping for grouping, _ in found]
    blocks = [(k, block) for k, grouping in enumerate(groupings) for block in grouping.blocks]
    return groupings, Products([own for _, own in found], cells, blocks, sample.nobs)
