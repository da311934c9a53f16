"""From a sample's sums by level to its absorbed effects, wherever its rows live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.limits import LARGEST, SMALLEST
from regkit.linalg.block import Block, add_square
from regkit.linalg.equations import TOLERANCE, Equations
from regkit.linalg.factor import invert_upper, rounding, squared_norms
from regkit.linalg.links import Links
from regkit.linalg.moments import Moments
from regkit.linalg.trends import Trends, anchors_of, orthonormalised
from regkit.sample.scanning import PART, Batch, Scanner

_BLOCK_CELLS = 4_000_000
# The share of a column that absorbing may leave of it when the effects explain it all.
_LEFT_BY_AVERAGING, _LEFT_BY_ITERATING = 1e-11, 1e3 * TOLERANCE
# Subtracting what the effects explain from the plain cross-products saves a pass, and loses as
# many digits as a column's square over its own part has. That is for many rows, and few digits.
_MANY_ROWS, _MOST_INFLATION = 20_000, 1e3


@dataclass(frozen=True)
class LevelSums:
    """The raw columns' weighted sums by level, but for the constant; and their cross-products."""

    by_level: Sequence[Array]
    gram: Array

    def __add__(self, other: "LevelSums") -> "LevelSums":
        by_level = [a + b for a, b in zip(self.by_level, other.by_level)]
        return LevelSums(by_level, self.gram + other.gram)


def working_block(rows: Scanner, where: slice, block: Block) -> Block:
    """A plain block, with any working response in place of its own."""
    if rows.reweighting is not None:
        block.dense[:, -1] = rows.reweighting(Batch(rows, where, block)).response
    return block


def summing_rows(rows: Scanner, levels: int) -> int:
    """The rows in a block to sum by level: each also costs a pass over its table of sums."""
    dense, width = rows.design.layout.response + 1, rows.design.layout.width
    return max(min(max(PART, levels * (width - dense)), _BLOCK_CELLS // dense), levels)


def level_sums_of(rows: Scanner, links: Links, weights: Array | None) -> LevelSums:
    def sums(where: slice, block: Block) -> LevelSums:
        block = working_block(rows, where, block)
        own, half = None if weights is None else weights[where], np.zeros((block.width,) * 2)
        with np.errstate(all="ignore"):
            by_level = links.sums(Block(block.dense[:, 1:], block.dummies), where, own)
            add_square(half, block if own is None else block.scale(np.sqrt(own)))
        return LevelSums(by_level, half + half.T)

    return rows.total(sums, summing_rows(rows, max(links.sizes)), plain=True)


def take_effects(sample: Any, equations: Equations, sums: LevelSums, loss: float) -> None:
    """Give a new sample the effects on its columns, and the cross-products if those follow."""
    design, plain = sample.design, sums.gram
    design.check_range(plain)
    effects, explained = equations.projected(sums.by_level, gram=plain[1:, 1:])
    sample.level_effects = []
    for part in effects:
        padded = np.zeros((len(part), len(plain)), order="C" if design.layout.cells else "F")
        padded[:, 1:] = part
        sample.level_effects.append(padded)
    relative = _LEFT_BY_ITERATING if effects[1:] else _LEFT_BY_AVERAGING
    sample.noise = rounding(np.sqrt(plain.diagonal()), sample.shift, relative)
    response = design.layout.response
    sample.response_sums = plain[0, response], explained[response - 1, response - 1]
    sample.__dict__.pop("moments", None)
    within = np.pad(plain[1:, 1:] - explained, (1, 0))
    if sample.count > _MANY_ROWS and _is_accurate(design, plain, within):
        sample.moments = Moments(within, sample.shift, sample.nobs, loss)


def _is_accurate(design: Design, plain: Array, within: Array) -> bool:
    if not (plain.diagonal() <= _MOST_INFLATION * within.diagonal())[1:].all():
        return False
    squares = design.coding.bound(np.sqrt(plain.diagonal())) ** 2
    live = np.flatnonzero(squares)
    try:
        root = np.linalg.cholesky(design.coding.square(within)[np.ix_(live, live)]).T
    except np.linalg.LinAlgError:
        return False
    return bool((squares[live] * squared_norms(invert_upper(root)) <= _MOST_INFLATION).all())


def _anchors(rows: Scanner) -> list[Array]:
    formula, variables = rows.design.formula, rows.slope_variables()
    for i, values in zip(chain(*formula.slopes), chain(*variables)):
        if (size := max(values.max(), -values.min())) and not SMALLEST <= size <= LARGEST:
            raise RegkitError(
                f"{formula.label((i,))} is too large or too small for an absorbed slope: keep its "
                f"size between {SMALLEST:g} and {LARGEST:g}. Change its units."
            )
    parts = zip(*rows.absorbed_levels, variables)
    return [anchors_of(codes, len(keys), variables) for keys, codes, variables in parts]


def _products(trends: Trends, rows: Scanner) -> list[Array]:
    return rows.links(*rows.absorbed_levels, trends).blocks(None)


def pairwise(merge: Callable[[Any, Any], Any], a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return list(map(merge, a, b))


def trends_of(sample: Any) -> Trends | None:
    if not sample.design.formula.slopes:
        return None
    return orthonormalised(
        sample.reduce(_anchors, partial(pairwise, np.fmax)),
        lambda trends: sample.reduce(partial(_products, trends), partial(pairwise, np.add)),
    )
