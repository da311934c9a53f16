"""Cones of vectors, which decide whether a likelihood has a maximum.

Each row of a model asks that a direction of the coefficients does not worsen it: ``row @ d >= 0``.
A direction that improves some rows and worsens none separates them. By Stiemke's theorem there is
none just if a strictly positive combination of the rows is zero, which is non-negative least
squares: exact to rounding, where a linear programme would have a tolerance of its own.
"""

import numpy as np

from regkit.arrays import TINY, Array
from regkit.linalg.factor import squared_norms

# The cosine below which a row is taken to lie in a plane: above the rounding of a null space.
ANGLE = 1e-9
_FINER = 1e-3  # the search resolves this share of that angle


def unit_rows(rows: Array) -> Array:
    return rows / np.sqrt(squared_norms(rows))[:, None]


def _nearest(rows: Array, target: Array, angle: float) -> tuple[Array, Array]:
    """The rows in the non-negative combination that is nearest to a target, and what is left of
    the target; zero if that is only rounding. By the method of Lawson and Hanson."""
    chosen, weights, left = np.zeros(0, np.intp), np.zeros(0), target
    size = np.linalg.norm(target)
    while (length := np.linalg.norm(left)) > _FINER * angle * (size + weights.sum()):
        pulls = rows @ left
        pulls[chosen] = 0.0
        if not len(rows) or pulls.max() <= _FINER * angle * length:
            return chosen, left
        trying, mix = np.append(chosen, pulls.argmax()), np.append(weights, 0.0)
        while True:
            basis, root = np.linalg.qr(rows[trying].T)
            best = np.linalg.lstsq(root, basis.T @ target, rcond=None)[0]
            if (best > 0).all():
                break
            shares = np.where(best > 0, np.inf, mix / np.maximum(mix - best, TINY))
            mix += shares.min() * (best - mix)
            trying, mix = np.delete(trying, shares.argmin()), np.delete(mix, shares.argmin())
        after = target - basis @ (basis.T @ target)
        after -= basis @ (basis.T @ after)  # twice, to be square to those rows however short it is
        if np.linalg.norm(after) >= length:
            return chosen, left
        chosen, weights, left = trying, best, after
    return chosen, 0 * target


def separating(rows: Array, angle: float = ANGLE) -> tuple[Array, Array]:
    """Which rows some direction separates, and one that separates all of those and leaves the
    rest at zero. No row is zero, and the columns should have like scales."""
    rows, direction = unit_rows(rows), np.zeros(rows.shape[1])
    found = np.zeros(len(rows), dtype=bool)
    while len(rest := rows[~found]):
        step = -_nearest(rest, -rest.sum(axis=0), angle)[1]
        margins = rows @ (step := step / (np.linalg.norm(step) or 1.0))
        if not (new := ~found & (margins > angle)).any():
            break
        # The earlier direction must outweigh whatever this one takes from its rows.
        lead = (-2 * margins[found] / (rows[found] @ direction)).max(initial=1.0)
        direction, found = lead * direction + step, found | new
        direction /= np.linalg.norm(direction)
    return found, direction


def _spanned(edges: Array, rows: Array, angle: float) -> Array:
    """Which rows are non-negative combinations of some independent edges."""
    weights = np.linalg.lstsq(edges.T, rows.T, rcond=None)[0].T
    return (weights >= -angle).all(axis=1) & (squared_norms(rows - weights @ edges) <= angle**2)


def in_cone(edges: Array, rows: Array, angle: float = ANGLE) -> Array:
    """Which rows are non-negative combinations of the edges. Each answer settles many rows."""
    rows, inside, waiting = unit_rows(rows), np.zeros(len(rows), dtype=bool), np.arange(len(rows))
    while len(waiting):
        chosen, left = _nearest(edges, rows[waiting[0]], angle)
        if (length := np.linalg.norm(left)) > angle:
            settled = rows[waiting] @ left > angle * length
        else:
            settled = _spanned(edges[chosen], rows[waiting], angle)
            inside[waiting[settled]] = inside[waiting[0]] = True
        waiting = waiting[1:][~settled[1:]]
    return inside


def edges_of(rows: Array, direction: Array, angle: float = ANGLE) -> Array:
    """Few of the rows that span the cone of all, given a direction that separates them all."""
    rows = unit_rows(rows)
    edges, heights = rows[:0], rows @ direction
    while len(rows):
        chosen, left = _nearest(edges, rows[0], angle)
        if np.linalg.norm(left) > angle:  # the row that lies furthest this way is an edge
            best = int((rows @ left / heights).argmax())
            edges, done = np.vstack([edges, rows[best]]), (rows == rows[best]).all(axis=1)
        else:
            done = _spanned(edges[chosen], rows, angle)
            done[0] = True
        rows, heights = rows[~done], heights[~done]
    return edges
