"""Orthonormal bases of small matrices whose rank is in doubt."""

import numpy as np
from scipy.linalg import lapack, qr

from regkit.arrays import Array
from regkit.linalg.factor import Triangle, invert_upper, solved, squared_norms

# Entries of a factor are good to rounding, so a smaller relative part of a column is none.
NEGLIGIBLE = 1e-11
# A singular value this far below the largest is the SVD's own rounding.
_NULL = 1e-13
# A collinear column can stand in for another if it has this share of its norm along that one.
_STANDS_IN, _EXCHANGES = 1e-8, 1e-6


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


def singular_triples(columns: Array) -> tuple[Array, Array, Array]:
    """The thin SVD without its null directions, whatever the columns' units."""
    norms = np.sqrt(squared_norms(columns.T))
    live = np.flatnonzero(norms)
    if not len(live):
        return np.zeros((len(columns), 0)), np.zeros(0), np.zeros((0, len(norms)))
    if norms.max() < 1e5 * norms[live].min():
        u, d, vt = np.linalg.svd(columns, full_matrices=False)
        rank = np.count_nonzero(d > _NULL * d[0])
        return u[:, :rank], d[:rank], vt[:rank]
    # Jacobi's method is slower, but as accurate for small values as for large ones.
    tall = len(columns) >= len(norms)
    d, u, v, scaling, _, _ = lapack.dgejsv(columns if tall else columns.T, joba=2, jobr=0, jobp=0)
    u, v = (u, v) if tall else (v, u)
    rank = np.linalg.matrix_rank(columns[:, live] / norms[live], _NULL)
    return u[:, :rank], d[:rank] * scaling[0] / scaling[1], v[:, :rank].T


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
    regained = span(directions.T @ spare, _STANDS_IN * np.sqrt(squared_norms(spare.T)))
    return directions @ complement(regained)


def exchanged(triangle: Triangle, unwanted: Array, groups: Array) -> Triangle:
    """The factor with unwanted columns left out, where one of their group can take their place."""
    matrix, kept, aliased = triangle.matrix[: triangle.rank], triangle.kept.copy(), triangle.aliased
    spare, norms = np.setdiff1d(aliased, unwanted), np.sqrt(squared_norms(matrix.T))
    spare = spare[norms[spare] > triangle.columns.noise[spare]]
    parts = triangle.dependence(spare) * norms[kept, None] / norms[spare]
    for place in np.flatnonzero(np.isin(kept, unwanted)):
        able = (np.abs(parts[place]) > _EXCHANGES) & (groups[spare] == groups[kept[place]])
        if able.any():
            chosen = able.argmax()
            parts -= np.outer(parts[:, chosen], parts[place] / parts[place, chosen])
            kept[place] = spare[chosen]
    if np.array_equal(kept, triangle.kept):
        return triangle
    kept.sort()
    turn, root = np.linalg.qr(matrix[:, kept])
    matrix = np.vstack([turn.T @ matrix, triangle.matrix[triangle.rank :]])
    matrix[: len(kept), kept] = root
    return solved(matrix, triangle.columns, kept, invert_upper(root))


def complement(columns: Array, floor: float | None = None) -> Array:
    """An orthonormal basis of all that is at right angles to the columns."""
    basis = span(columns, None if floor is None else np.full(columns.shape[1], floor))
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]
