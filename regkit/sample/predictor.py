"""The linear predictor: what turns a row into its index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy import sparse

from regkit.arrays import Array
from regkit.linalg.equations import Equations, Tabulated
from regkit.linalg.trends import Trends
from regkit.records import Record


@dataclass(frozen=True, eq=False)
class EffectSums(Record):
    """What the variance of absorbed effects is made from: what a fit with dummies would keep."""

    of_columns: Sequence[Array]  # each factor's effects on the columns of the orthonormal basis
    blocks: Sequence[Array]
    tables: Sequence[tuple[Array, Array, Array]]  # compressed by row, for each pair of factors

    @classmethod
    def of(cls, equations: Equations, of_columns: Sequence[Array]) -> "EffectSums":
        tables = [equations.tables[pair].copy() for pair in equations.pairs]
        for table in tables:
            table.sum_duplicates()  # which also forgets the order of the rows
        return cls(of_columns, equations.blocks, [(t.data, t.indices, t.indptr) for t in tables])

    def equations(self, rank: tuple[int, bool]) -> Equations:
        found = Tabulated(self.blocks, {})
        found.rank, found.weighted = rank, True
        for (i, j), parts in zip(found.pairs, self.tables, strict=True):
            found.tables[i, j] = sparse.csr_array(parts, shape=(found.widths[i], found.widths[j]))
            found.tables[i, j].check_format()
        return found


@dataclass(frozen=True, eq=False)
class FixedEffects(Record):
    """Absorbed effects. Each has a key per level, made from its variables' codes."""

    keys: Sequence[Array]
    # Beside the shifted columns: each level's constant, then as many again for each slope.
    values: Sequence[Array]
    rank: int
    exact_rank: bool
    # What the effects absorb of the random mix of collinear columns that predictions check.
    of_null_direction: Sequence[Array] | None = None
    null: Sequence[Array] | None = None  # set when saved; otherwise found when first needed
    trends: Trends | None = None
    sums: EffectSums | None = None  # set for intervals, and when saved unless they are too large


@dataclass(frozen=True, eq=False)
class Predictor(Record):
    """``shifted columns @ shifted + origin + absorbed effects + offset``."""

    shifted: Array  # zero for a column left out; a column of them for each index, if several
    origin: float = 0.0
    absorbed: FixedEffects | None = None

    @property
    def indexes(self) -> int:
        return math.prod(self.shifted.shape[1:])

    def moved(self, step: "Predictor", share: float = 1.0) -> "Predictor":
        absorbed = step.absorbed
        if absorbed is not None:
            before = self.absorbed.values if self.absorbed else [0 * a for a in absorbed.values]
            absorbed = replace(
                absorbed, values=[a + share * b for a, b in zip(before, absorbed.values)]
            )
        return Predictor(
            self.shifted + share * step.shifted, self.origin + share * step.origin, absorbed
        )

    def unshifted(self, shift: Array, intercept: bool) -> Array:
        """The coefficients of the data's own columns, given the model columns' `shift`."""
        params = self.shifted.copy()
        if intercept:
            params[0] += self.origin - shift @ self.shifted
        return params
