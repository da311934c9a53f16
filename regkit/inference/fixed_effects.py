"""Absorbed effects by level, and for any rows."""

from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import warn
from regkit.fit import Fit
from regkit.formula.parsing import Formula
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import Block
from regkit.linalg.equations import Equations
from regkit.linalg.factor import squared_norms
from regkit.linalg.links import Links
from regkit.sample.rows import Rows

# Effects of size 1 that cancel in the fitted rows do so this nearly in a row that those identify.
_CANCELLED = 1e-5


def absorption_of(fit: Fit) -> Absorption:
    assert fit.rows.absorption is not None
    return fit.rows.absorption


def equations_of(fit: Fit) -> Equations:
    """What is known of the effects by level, wherever the rows live."""
    found = fit.sample("This").absorption
    assert found is not None
    return found


def singleton_count(fit: Fit) -> int:
    """The rows that an effect of their own fits exactly, unless that is all of them."""
    count = sum(map(np.count_nonzero, equations_of(fit).lone)) if fit.absorbed else 0
    return int(count) if count < fit.nobs else 0


def null_effects(fit: Fit) -> Sequence[Array]:
    assert fit.absorbed is not None
    return fit.absorbed.null or equations_of(fit).null_effects


def look_up(fit: Fit, rows: Rows, tables: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' entries; NaN for a combination that was not seen."""
    assert fit.absorbed is not None
    return rows.look_up(fit.absorbed, tables)


def unidentified_effects(fit: Fit, rows: Rows) -> Array:
    """Rows that need what the data leaves open: a gap between groups of levels that never meet,
    or a slope in a level that never varies."""
    effects, unknown = fit.absorbed, np.zeros(rows.count, dtype=bool)
    if effects is not None and effects.keys[1:]:
        unknown |= np.abs(look_up(fit, rows, null_effects(fit))) > _CANCELLED
    if effects is not None and effects.trends is not None:
        for i, pair in enumerate(zip(rows.places_among(effects.keys)[0], rows.slope_variables())):
            unknown |= effects.trends.unidentified(i, *pair)
    return unknown


def with_effect_sums(fit: Fit) -> Fit:
    """The fit with what `index_variance` needs, or with a warning of why that will be NaN."""
    if fit.absorbed is None:
        return fit
    if fit.inference()[1].inner is not None:
        warn(
            "These intervals are NaN: each rests on absorbed effects, whose robust variance only "
            "get_prediction measures, from the fitted rows and under HC0 to HC3 or 'cluster'. Use "
            "cov_type='nonrobust' or, for levels that span many clusters, write them as C(...)."
        )
        return fit
    return fit if fit.absorbed.sums else fit.with_effect_sums()


def index_parts(
    fit: Fit, rows: Rows, known: Array
) -> tuple[Array, Callable[[slice, Block], Array]]:
    """The classical variance of the `known` rows' effects over the dispersion; and what gives a
    block's loadings on the slopes, from what the effects leave of its columns."""
    effects, variance = fit.absorbed, np.full(rows.count, np.nan)
    assert effects is not None
    if effects.sums is None or fit.inference()[1].inner is not None:
        return variance, lambda _, block: block.times(fit.to_basis)
    links, equations, of_slopes = index_terms(fit, rows)
    variance[known] = equations.variances(links.at(known))
    return variance, of_slopes


def index_terms(fit: Fit, rows: Rows) -> tuple[Links, Equations, Callable[[slice, Block], Array]]:
    """The rows' levels, the equations of their effects, and what gives a block's loadings."""
    effects = fit.absorbed
    assert effects is not None and effects.sums is not None
    sums = effects.sums
    links = rows.links(effects.keys, rows.places_among(effects.keys)[0], effects.trends)

    def of_slopes(where: slice, block: Block) -> Array:
        return block.times(fit.to_basis) - links.times(sums.of_columns, where)

    return links, sums.equations((effects.rank, effects.exact_rank)), of_slopes


def index_variance(fit: Fit, rows: Rows, known: Array) -> Array:
    """The classical variance of the `known` rows' index over the dispersion, as with dummies."""
    variance, of_slopes = index_parts(fit, rows, known)
    return variance + rows.each(lambda *item: squared_norms(of_slopes(*item)), plain=True)


def solved_effects(equations: Equations, gradients: Array) -> Array:
    """A column of effects for each row of gradients."""
    by_factor = np.split(gradients.T, np.cumsum(equations.widths)[:-1])
    return np.concatenate(equations.effects(by_factor))


def variance_by_effects(fit: Fit, gradients: Array) -> Array:
    """The classical variance that the effects add to quantities with these gradients in them, a row
    for each, while the slopes are held."""
    solved = solved_effects(equations_of(fit), np.nan_to_num(gradients))
    return fit.dispersion * np.einsum("ij,ji->i", gradients, solved)


def recovered_effects(fit: Fit) -> dict[str, pd.Series]:
    """Each effect by level, and each slope. The first holds the constant; the others start at 0."""
    effects, design = fit.absorbed, fit.design
    assert effects is not None
    values = [
        part[None].copy() if effects.trends is None else effects.trends.in_own_units(i, part)
        for i, part in enumerate(effects.values)
    ]
    shift = design.coding.columns(fit.source.shift)
    values[0][0] += fit.predictor.origin - shift[:-1] @ fit.predictor.shifted
    for part in values[1:]:
        first = part[0, np.isfinite(part[0]).argmax()]
        values[0][0] += first
        part[0] -= first
    found = {}
    for term, labels, keys, part in zip(
        design.formula.absorbed, effect_labels(design.formula), effects.keys, values
    ):
        variables = [design.variables[i] for i in term]
        index = pd.MultiIndex(
            [v.levels for v in variables],
            np.unravel_index(keys, [v.size for v in variables]),
            names=[v.expression.label for v in variables],
        )
        for label, own in zip(labels, part):
            found[label] = pd.Series(
                own, index if term[1:] else index.get_level_values(0), name=label
            )
    return found


def effect_labels(formula: Formula) -> list[list[str]]:
    """For each absorbed factor, its label and then those of its slopes, such as firm[year]."""
    return [
        [label, *(f"{label}[{formula.label((i,))}]" for i in slopes)]
        for label, slopes in zip(map(formula.label, formula.absorbed), formula.slopes or repeat(()))
    ]
