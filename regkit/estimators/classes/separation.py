"""Directions in which the likelihood of classes rises for ever, and the limit along them.

A row takes part in contests: its class against each other one, or against the classes on either
side. The data is separated if some direction helps a contest and harms none. In the limit those
contests are won outright, and the others decide what remains to be estimated.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.spatial on first use

from regkit.arrays import Array
from regkit.estimators.classes.likelihood import Likelihood, Piece, Point
from regkit.estimators.classes.links import ClassLink
from regkit.linalg.cones import edges_of, in_cone, separating, unit_rows
from regkit.linalg.factor import squared_norms
from regkit.linalg.moments import cross_products
from regkit.linalg.subspace import complement

# Newton's method leaves almost no information along a separating direction.
_INFORMED = 1e-7
# A contest with more than this left to win, once Newton's method has run, is not being won.
_OPEN = 0.05
# An eigenvalue of the open contests' products, and a share of a contest's length, that are zero.
_NULL, _NEGLIGIBLE = 1e-10, 1e-8
# A lead at which the loser's probability is exactly zero in floats.
_DECISIVE = 800.0
# A rival goes this many times as far along its own direction as the limit goes along all.
_FURTHER = 100.0
# Past these, no edges are sought, and new rows that any null direction moves get no prediction.
_MOST_PRUNED, _MOST_EDGES = 500, 1000
_MOST_IN_HULL = {3: 200_000, 4: 50_000, 5: 5000, 6: 1000, 7: 300}  # contests, by dimension


class Limit(NamedTuple):
    at: Array  # so far along a separating direction that its contests are won
    null: Array  # orthonormal directions on which the other contests do not depend
    edges: Array  # in columns: every separating direction is a positive mix of these


def may_be_separated(likelihood: Likelihood, point: Point) -> bool:
    least = max(_INFORMED, 100 * point.gain / likelihood.row_weight)
    try:
        np.linalg.cholesky(point.information - least * np.eye(likelihood.width))
    except np.linalg.LinAlgError:
        return True
    return False


def _open_products(link: ClassLink, width: int, piece: Piece) -> Array:
    roots = np.sqrt(piece.weights)
    blocks = (
        link.working(piece.block, contest * (roots * (left > _OPEN))[:, None])
        for contest, left in link.contests(piece.codes, piece.indexes)
    )
    return cross_products(blocks, width)


def _distinct(units: Array) -> Array:
    return units[np.unique(units.round(7) + 0.0, axis=0, return_index=True)[1]]


def _along(link: ClassLink, basis: Array, directions: Array, piece: Piece) -> list[Array]:
    """What each contest gains along some directions, for those that any of them moves."""
    lengths, found = squared_norms(piece.block.times(basis)), []
    for contest, _ in link.contests(piece.codes, piece.indexes):
        gains = link.working(piece.block, contest).times(directions)
        found.append(gains[squared_norms(gains) > _NEGLIGIBLE**2 * lengths])
    return found


def _units(link: ClassLink, basis: Array, directions: Array, piece: Piece) -> list[Array]:
    return [_distinct(unit_rows(np.vstack(_along(link, basis, directions, piece))))]


def _extremes(link: ClassLink, basis: Array, unit: Array, piece: Piece) -> list[tuple[float, ...]]:
    """The least gain along a separating direction, and the largest index."""
    gains = np.vstack(_along(link, basis, unit[:, None], piece))
    return [(gains[gains > 0].min(initial=np.inf), np.abs(piece.indexes).max())]


def _simple_edges(contests: Array, direction: Array) -> Array | None:
    """The edges of the cone that loses no contest, if there is just one for each dimension."""
    if len(contests) > _MOST_PRUNED and len(direction) > 2:
        return None
    contests = edges_of(contests, direction, _NEGLIGIBLE)
    for n in reversed(range(len(contests))):
        others = np.delete(contests, n, axis=0)
        if len(others) >= len(direction) and in_cone(others, contests[[n]], _NEGLIGIBLE)[0]:
            contests = others
    return np.linalg.inv(contests) if len(contests) == len(direction) else None


def _edges(contests: Array, direction: Array) -> Array | None:
    """Any such cone's, if they are few: one for each face of the contests' cross-section."""
    if (simple := _simple_edges(contests, direction)) is not None:
        return simple
    if len(contests) > _MOST_IN_HULL.get(len(direction), 0):
        return None
    across = complement(direction[:, None])
    try:
        faces = scipy.spatial.ConvexHull(contests @ across / (contests @ direction)[:, None])
    except scipy.spatial.QhullError:  # too flat to be sure of
        return None
    edges = _distinct(unit_rows(-faces.equations @ np.vstack([across.T, direction])))
    return edges.T if len(edges) <= _MOST_EDGES else None


def limit_of(likelihood: Likelihood, at: Array) -> Limit | None:
    """None if the estimates are finite. `at` is where Newton's method stopped."""
    link, basis, to_working = likelihood.link, likelihood.basis, likelihood.to_working
    products = likelihood.sum(partial(_open_products, link, len(to_working)), at)
    values, vectors = np.linalg.eigh(to_working.T @ products @ to_working)
    if not (null := vectors[:, values < _NULL]).size:
        return None
    found = likelihood.sum(partial(_units, link, basis, to_working @ null), at)
    contests = _distinct(np.vstack(found))
    won, direction = separating(contests, _NEGLIGIBLE)
    if not won.any():
        return None
    inside = complement(contests[~won].T, 100 * _NEGLIGIBLE)
    null, direction = null @ inside, direction @ inside
    edges = _edges(contests[won] @ inside, direction)
    direction = null @ (direction if edges is None else edges.sum(axis=1))
    direction /= np.linalg.norm(direction)
    finite = at - null @ (at @ null)
    gains, sizes = zip(
        *likelihood.sum(partial(_extremes, link, basis, to_working @ direction), finite)
    )
    distance = (_DECISIVE + 2 * max(sizes)) / min(gains)
    edges = np.hstack([null, -null]) if edges is None else null @ edges
    edges *= _FURTHER * distance / np.linalg.norm(edges, axis=0)
    return Limit(finite + distance * direction, null, edges)
