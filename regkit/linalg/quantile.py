"""Exact quantile regression on many rows, after Portnoy and Koenker (1997).

Rows that a first guess puts far above or below the fit enter only through their sum. The solution
is kept once every row is seen to lie on the side where it was counted.
"""

import math
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.simplex import Programme, Vertex, descend

# With fewer rows than this, setting some aside saves nothing.
_FEW = 4_000
# The band holds rows within this many standard errors of the guess.
_MARGIN = 2.2
# Solving for a vertex magnifies the rounding of its corners by up to this.
_SLACK = 1e3
_MOST_ROUNDS = 60


class Minimum(NamedTuple):
    vertex: Vertex
    residuals: Array


def _thinned(values: Array) -> Array:
    return values[:: len(values) // 20_000 | 1]


def _subsample_size(count: int, width: int) -> int:
    return int(0.7 * count ** (2 / 3) * width**0.5)


def _band(count: int, width: int, q: float) -> int:
    error = math.sqrt(q * (1 - q) * width / _subsample_size(count, width))
    return int(2 * _MARGIN * error * count) + 30 * width


def _nearest(distances: Array, count: int) -> Array:
    thinned = _thinned(distances)
    rank = count * len(thinned) // len(distances)
    return distances <= (np.partition(thinned, rank)[rank] if rank < len(thinned) else np.inf)


def _from(
    rows: Programme, q: float, lean: Array, start: Vertex, guess: Array, whole: bool = True
) -> Minimum:
    """The minimum, given a `guess` at its residuals. Unless `whole`, rows may lack a column."""
    count, width = len(rows), len(lean)
    size = count if count < _FEW else _band(count, width, q)
    above, inside, distances = guess > 0, np.ones(count, dtype=bool), guess
    if 2 * size < count:
        distances = np.abs(guess) / rows.norms
        inside = _nearest(distances, size)
    for attempt in range(_MOST_ROUNDS):
        inside[start.corners[start.corners >= 0]] = True
        places, some, pull = inside.nonzero()[0], rows, np.zeros(width)
        if len(places) < count:
            slopes = (above + (q - 1)) * rows.weights
            slopes[places] = 0.0
            some, pull = rows[places], rows.cross(slopes)
        corners = np.where(start.corners < 0, -1, places.searchsorted(start.corners))
        found = descend(some, q, pull, lean, start._replace(corners=corners))
        if found is None:
            break
        found = found._replace(corners=np.where(found.corners < 0, -1, places[found.corners]))
        residuals = rows.response - rows.times(found.coordinates)
        if found.ray is not None:
            if len(places) == count and not whole:
                return Minimum(found, residuals)
            size *= 2
            speeds = np.where(above, 1.0, -1.0) * rows.times(found.ray)
            inside |= _nearest(distances, size)
            inside[np.argpartition(speeds, -width)[-width:]] = True
            continue
        counted = above.copy()
        counted[places] = found.above
        wrong = ((residuals > 0) != counted).nonzero()[0]
        slack = _SLACK * rows[wrong].tolerance(found.coordinates)
        wrong = wrong[np.abs(residuals[wrong]) > slack]
        wrong = wrong[~np.isin(wrong, found.corners)]
        if not len(wrong):
            return Minimum(found, residuals)
        if few := len(wrong) <= size:
            inside[wrong], start = True, found
        if not few or attempt > 2:  # the band is too narrow to hold the fit
            size *= 2
            inside |= _nearest(distances, size)
    raise RegkitError(
        "The quantile fit did not reach a minimum that rounding lets it confirm. Remove columns "
        "that are nearly collinear, or weights that differ by many orders of magnitude."
    )


def minimum(rows: Programme, q: float, lean: Array, whole: bool = True) -> Minimum:
    """The vertex that minimises the check loss and, among several that do, ``lean @ b``."""
    count, width, start = len(rows), len(lean), np.zeros(len(lean))
    if count >= _FEW and 2 * (size := _subsample_size(count, width)) < count:
        chosen = np.sort(np.random.default_rng(0).choice(count, size, replace=False, shuffle=False))
        start = minimum(rows[chosen], q, lean, whole=False).vertex.coordinates
    return _from(rows, q, lean, Vertex.start(start), rows.response - rows.times(start), whole)


def neighbour(rows: Programme, q: float, lean: Array, known: Minimum, gap: float) -> Minimum:
    """The minimum at `q`, from the one that is `known` at ``q - gap``."""
    thinned = _thinned(known.residuals)
    share = min(max(np.mean(thinned < 0) / 2 + np.mean(thinned <= 0) / 2 + gap, 0.0), 1.0)
    rank = int(share * (len(thinned) - 1))
    guess = known.residuals - np.partition(thinned, rank)[rank]
    return _from(rows, q, lean, Vertex.start(known.vertex.coordinates), guess)


def other_minimum(rows: Programme, q: float, lean: Array, known: Minimum) -> Array | None:
    """The far end of the set of minima, if that is more than a point."""
    if not known.vertex.flat:
        return None
    other = _from(rows, q, -lean, known.vertex, known.residuals)
    slack = _SLACK * rows.tolerance(known.vertex.coordinates)
    return (
        other.vertex.coordinates
        if (np.abs(other.residuals - known.residuals) > slack).any()
        else None
    )
