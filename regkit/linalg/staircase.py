"""Products with a large matrix whose rows start with zeros, as those of a triangle do."""

import numpy as np
from scipy import sparse

from regkit.arrays import Array

_STEP = 384
# Smaller matrices are multiplied whole, and so is a meat with a larger share of entries.
_LARGE, _SPARSE = 3 * _STEP, 0.02


def _firsts(matrix: Array) -> Array:
    """Each row's first column that is not zero, or else the number of columns."""
    filled = matrix != 0
    firsts = filled.argmax(axis=1)
    return np.where(filled[np.arange(len(filled)), firsts], firsts, matrix.shape[1])


def sandwiched(basis: Array, meat: Array) -> Array:
    """``basis.T @ meat @ basis``, for a symmetric meat."""
    if min(basis.shape) < _LARGE:
        return basis.T @ meat @ basis
    firsts, size, filled = _firsts(basis), basis.shape[1], np.flatnonzero(meat != 0)
    order = np.argsort(firsts, kind="stable")
    if len(filled) < _SPARSE * meat.size:
        meat = sparse.csr_array((meat.take(filled), np.divmod(filled, len(meat))), meat.shape)
    half, inner = meat[order] @ basis, np.empty((size, size))
    for start in range(0, size, _STEP):
        own = slice(start, start + _STEP)
        rows = order[: np.count_nonzero(firsts < own.stop)]
        inner[own, start:] = part = basis[rows, own].T @ half[: len(rows), start:]
        inner[own.stop :, own] = part[:, _STEP:].T
    return inner


def quadratic_rows(rows: Array, inner: Array) -> Array:
    """``row @ inner @ row`` for each row, for a symmetric matrix."""
    if min(rows.shape) < _LARGE:
        return np.einsum("ij,ij->i", rows @ inner, rows)
    firsts, found = _firsts(rows), np.zeros(len(rows))
    for top in range(0, len(rows), _STEP):
        some, first = rows[top : top + _STEP], firsts[top : top + _STEP].min()
        for start in range(first, len(inner), _STEP):
            own = slice(start, start + _STEP)
            sided = 2 * (some[:, first:start] @ inner[first:start, own])
            sided += some[:, own] @ inner[own, own]
            found[top : top + _STEP] += np.einsum("ij,ij->i", sided, some[:, own])
    return found
