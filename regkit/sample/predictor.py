"""The linear predictor: what turns a row into its index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regkit.arrays import Array
from regkit.records import Record


@dataclass(frozen=True, eq=False)
class FixedEffects(Record):
    """Absorbed effects. Each has a key per level, made from its variables' codes."""

    keys: Sequence[Array]
    values: Sequence[Array]  # beside the shifted columns
    rank: int
    exact_rank: bool
    # What the effects absorb of the random mix of collinear columns that predictions check.
    of_null_direction: Sequence[Array] | None = None
    null: Sequence[Array] | None = None  # set when saved; otherwise found when first needed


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
