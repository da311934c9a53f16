"""Orthonormal bases of small matrices whose rank is in doubt."""

import numpy as np
from scipy.linalg import qr

from regkit.arrays import Array
from regkit.linalg.factor import Triangle, squared_norms

# Entries of a factor are good to rounding, so a smaller relative part of a column is none.
NEGLIGIBLE = 1e-11


def upper_factor(columns: Array) -> Array:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def span(columns: Array, floor: Array | None = None) -> Array:
    """An orthonormal basis, leaving out directions no longer than the columns' `floor`."""
    if floor is None:
        floor = NEGLIGIBLE * np.sqrt(squared_norms(columns.T))
    live = floor > 0
    if not live.any() or not len(columns):
        return np.zeros((len(columns), 0))
    basis, triangle, _ = qr(
        columns[:, live] / floor[live], mode="economic", pivoting=True, check_finite=False
    )
    return basis[:, np.abs(triangle.diagonal()) > 1]


def remove(basis: Array, columns: Array) -> Array:
    """What is left of the columns outside an orthonormal basis."""
    left = columns - basis @ (basis.T @ columns)
    return left - basis @ (basis.T @ left)  # the second round restores orthogonality


def lost_directions(triangle: Triangle, dropped: Array) -> Array:
    """An orthonormal basis of what the model can no longer reach without some columns."""
    directions = np.linalg.qr(triangle.basis[np.intersect1d(dropped, triangle.kept)].T)[0]
    spare = triangle.matrix[: triangle.rank, np.setdiff1d(triangle.aliased, dropped)]
    if not spare.size or not directions.size:
        return directions
    regained = span(directions.T @ spare, 1e-8 * np.sqrt(squared_norms(spare.T)))
    return directions @ np.linalg.qr(regained, mode="complete")[0][:, regained.shape[1] :]
