"""The least-squares solution of a sample, with any effects absorbed: each model's basic step."""

from dataclasses import dataclass, replace

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import plain_level
from regkit.errors import listing
from regkit.formula.design import Design
from regkit.formula.variables import c_options
from regkit.linalg.factor import Triangle, squared_norms
from regkit.linalg.subspace import exchanged
from regkit.sample.predictor import FixedEffects, Predictor
from regkit.sample.protocol import Sample
from regkit.sample.reduction import triangle_of

# A column that is this share of another's norm is part of what that one is made from.
_INVOLVED = 1e-7


@dataclass(frozen=True, eq=False)
class Solution:
    sample: Sample  # less its absorbed effects
    triangle: Triangle
    predictor: Predictor
    explained: float  # the fitted values' sum of squares

    @property
    def rank(self) -> int:
        absorbed = self.predictor.absorbed
        return self.triangle.rank + (absorbed.rank if absorbed else 0)


def absorbed(sample: Sample) -> Sample:
    sample.design.check_width(sample.count, wide=False)
    return sample.absorb() if sample.design.formula.absorbed else sample


def solve(sample: Sample) -> Solution:
    sample = absorbed(sample)
    triangle, design, effects = triangle_of(sample), sample.design, None
    explained = float(triangle.coordinates @ triangle.coordinates)
    if len(triangle.aliased):
        triangle = triangle if sample.absorption is None else _without_rounding(triangle)
        triangle = exchanged(triangle, _reference_columns(design), design.owners)
    if sample.absorption is not None:
        null = triangle.null_direction

        def of_columns(shifted: Array, response: float) -> list[Array]:
            return [part @ design.coding.to_raw(shifted, response) for part in sample.level_effects]

        explained += sample.response_sums[1]
        effects = FixedEffects(
            sample.absorbed_keys,
            of_columns(-triangle.shifted, 1.0),
            *sample.absorption.rank,
            null and of_columns(null[0], 0.0),
            trends=sample.trends,
        )
    origin = float(triangle.columns.shift[-1])
    return Solution(sample, triangle, Predictor(triangle.shifted, origin, effects), explained)


def _without_rounding(triangle: Triangle) -> Triangle:
    """What effects leave of a column that they explain would seem to depend on the others."""
    gone = np.sqrt(squared_norms(triangle.matrix.T)) <= triangle.columns.noise
    gone[triangle.kept] = gone[-1] = False
    return replace(triangle, matrix=np.where(gone, 0.0, triangle.matrix))


def reference_level(design: Design, i: int) -> int | None:
    """The position of the level that the formula names as a variable's reference."""
    variable = design.variables[i]
    if not variable.levels:
        return None
    base = getattr(c_options(variable.expression, design.scope)[0], "base", None)
    return (
        variable.levels.index(level)
        if (level := plain_level(base)) in variable.levels and base is not None
        else None
    )


def _reference_columns(design: Design) -> Array:
    """The columns of levels that were named as the reference, but coded with all the others."""
    marked, sizes = np.zeros(design.layout.width), [range(v.size) for v in design.variables]
    for number, piece in enumerate(design.pieces):
        for i, reduced in zip(piece.factors, piece.reduced):
            if not reduced and (level := reference_level(design, i)) is not None:
                chosen = [[level] if j == i else sizes[j] for j in piece.factors]
                marked[design.layout.places(number, chosen)] = 1.0
    return np.flatnonzero(design.coding.bound(marked)[:-1])


def collinearity(names: tuple[str, ...], triangle: Triangle, absorbed: bool) -> list[str]:
    """The warning about columns that have no estimate, if there are any."""
    if triangle.rank == len(names):
        return []
    aliased, noise = triangle.aliased, triangle.columns.noise
    norms = np.sqrt(squared_norms(triangle.matrix.T))
    parts = np.abs(triangle.dependence(aliased[:5])) * norms[triangle.kept, None]
    reasons = []
    for j, part in zip(aliased, parts.T):
        causes = triangle.kept[part > max(_INVOLVED * norms[j], noise[j])]
        others = [names[i] for i in causes if i or not triangle.columns.intercept]
        if others:
            reason = f"is collinear with {listing(others, quote=False)}"
            reason += " and the absorbed effects" * absorbed
        elif absorbed:
            reason = "does not vary within the absorbed effects"
        else:
            reason = "is constant" if triangle.columns.means[j] else "is zero in every row"
        reasons.append(f"{names[j]} {reason}")
    if len(aliased) > len(reasons):
        reasons.append(f"and {len(aliased) - len(reasons):,} more columns depend on earlier ones")
    ending = "Its coefficient is" if len(aliased) == 1 else "Their coefficients are"
    return [f"{'; '.join(reasons)}. {ending} NaN, and the rest of the fit is unaffected."]
