"""Passes over the rows that many analyses share: leverage and projections."""

from collections.abc import Callable
from functools import cache

import numpy as np

from regkit.arrays import Array
from regkit.fit import Fit
from regkit.linalg.block import Block
from regkit.linalg.factor import RAW_SUFFICES, squared_norms

# The rounding of a leverage: after absorbing by iteration; at least; and per root of inflation.
_ABSORBED, _LEAST, _PER_CONDITION = 1e-9, 1e-12, 1e-14


def raw_products_suffice(fit: Fit, count: int) -> bool:
    """Whether to sum over raw columns and change basis afterwards, which saves work on many rows
    but squares the condition number."""
    width = fit.design.layout.width
    return count > max(width, 1e5 / width) and fit.root.inflation.max(initial=1) < RAW_SUFFICES


def leverage_rounding(fit: Fit) -> float:
    """A leverage closer than this to 1 cannot be told from it."""
    inflation = fit.root.inflation.max(initial=1)
    return _ABSORBED if fit.absorbed else max(_LEAST, _PER_CONDITION * float(inflation) ** 0.5)


def _where_filled(fit: Fit, left: Array, right: Array) -> Array:
    """The symmetric ``left @ right.T``, in those pairs of raw columns that a row can fill. No row
    has two levels of the largest factor."""
    start, size = max((cells[:2] for cells in fit.design.layout.cells), key=lambda own: own[1])
    if 2 * size < len(left) or len(left) != fit.design.layout.width:
        return left @ right.T
    levels, others = np.arange(start, start + size), np.r_[:start, start + size : len(left)]
    matrix = np.zeros((len(left),) * 2)
    matrix[others] = left[others] @ right.T
    matrix[:, others] = matrix[others].T
    matrix[levels, levels] = np.einsum("ij,ij->i", left, right)[levels]
    return matrix


def quadratic_form(
    fit: Fit, count: int, inner: Array | None = None, scores: bool = False
) -> Callable[[Block], Array]:
    """``q @ inner @ q`` for each of `count` rows, with q the row in the orthonormal basis."""
    basis = fit.inference()[0].score_basis(fit) if scores else fit.to_basis
    if (
        fit.design.layout.width > 30
        and fit.design.layout.cells
        and raw_products_suffice(fit, count)
    ):
        right = basis if inner is None else basis @ inner
        # Absorbing or whitening spreads a row over all levels, and leaves its block no codes.
        filled = cache(lambda: _where_filled(fit, basis, right))
        whole = cache(lambda: basis @ right.T)
        return lambda block: block.quadratic(filled() if block.dummies else whole())

    def form(block: Block) -> Array:
        q = block.times(basis)
        return squared_norms(q) if inner is None else np.einsum("ij,ij->i", q @ inner, q)

    return form


def orthonormal_rows(fit: Fit) -> Array:
    fit.rows.check_cells(fit.root.rank)
    basis = fit.inference()[0].score_basis(fit)
    return fit.rows.each(lambda _, block: block.times(basis), basis.shape[1])


def is_projection(fit: Fit) -> bool:
    """Whether the scores are the fit's own orthonormal columns times a residual."""
    own = fit.sampling
    return bool(own and own.has_leverage and own.corrects_leverage and fit.scored is fit)


def score_factors(fit: Fit) -> tuple[Array, Array]:
    """All rows in the orthonormal basis, and the multipliers that make them scores."""
    sampling = fit.inference()[0]
    basis = sampling.score_basis(fit)
    fit.rows.check_cells(basis.shape[1])

    def both(where: slice, block: Block) -> Array:
        columns, multipliers = sampling.scores(fit, where, block)
        return np.column_stack([columns.times(basis), multipliers])

    found = fit.rows.each(both, basis.shape[1] + 1)
    return found[:, :-1], found[:, -1]


def coordinates(fit: Fit, whitened: Array) -> Array:
    """Whitened columns in the fit's orthonormal basis."""
    return fit.to_coordinates.T @ fit.rows.total(lambda rows, block: block.cross(whitened[rows]))


def outside(fit: Fit, whitened: Array, found: Array | None = None) -> Array:
    """What is left of whitened columns after regressing them on the model's."""
    combinations = fit.to_basis @ (coordinates(fit, whitened) if found is None else found)
    return fit.rows.each(
        lambda rows, block: whitened[rows] - block.times(combinations), whitened.shape[1]
    )
