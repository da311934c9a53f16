"""Stacks of small matrices. The last axis counts the groups, so each step is an array operation."""

import numpy as np

from regkit.arrays import Array

# A pivot below this share of its column's square is rounding: the group lacks that direction.
_NO_PIVOT = 1e-13


def product(a: Array, b: Array) -> Array:
    return np.einsum("ij...,jk...->ik...", a, b)


def transposed(a: Array) -> Array:
    return a.swapaxes(0, 1)


def outer(a: Array, b: Array) -> Array:
    """Each group's ``a @ b.T``."""
    return np.einsum("ikg,jkg->ijg", a, b)


def pooled(a: Array, b: Array) -> Array:
    """The sum over the groups of ``a.T @ b``."""
    return (a @ b.swapaxes(1, 2)).sum(axis=0)


def paired(a: Array, b: Array) -> Array:
    """The sum over the groups of ``kron(a, b)``."""
    (rows, columns, count), size = a.shape, a.shape[0] * a.shape[1]
    sums = (a.reshape(size, count) @ b.reshape(size, count).T).reshape((rows, columns) * 2)
    return sums.swapaxes(1, 2).reshape(rows**2, columns**2)


def inverted(stack: Array) -> tuple[Array, float]:
    """The inverses of positive definite matrices, which are overwritten, and the sum of their
    log-determinants."""
    pivots = np.empty(stack.shape[1:])
    for j in range(len(stack)):
        pivots[j], column = stack[j, j], stack[:, j].copy()
        stack[:, j], stack[j, j] = 0.0, 1.0
        row = stack[j] / pivots[j]
        stack -= column[:, None] * row
        stack[j] = row
    return stack, float(np.log(pivots).sum())


def factored(rows: Array) -> tuple[Array, Array]:
    """From each group's ``Z'[Z W]``, the R and ``Q'W`` of ``Z = QR``. `rows` is overwritten."""
    size = len(rows)
    floors = _NO_PIVOT * np.einsum("iig->ig", rows[:, :size])
    for j in range(size):
        pivot = rows[j, j]
        rows[j] /= np.sqrt(np.where(pivot > np.abs(floors[j]), pivot, np.inf))
        rows[j, :j] = 0.0
        rows[j + 1 :] -= rows[j, j + 1 : size, None] * rows[j]
    return rows[:, :size], rows[:, size:]


def by_parent(stack: Array, parents: Array, count: int) -> Array:
    """The sums over the groups that share a parent."""
    flat = stack.reshape(-1, len(parents))
    sums = [np.bincount(parents, values, count) for values in flat]
    return np.reshape(sums, (*stack.shape[:2], count))
