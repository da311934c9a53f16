"""A model that gains or loses a term in one pass, for a response that moves along a line.

`data` has a candidate column in each row, then the response and the line's direction, scaled so
that a part of a column shorter than 1 is rounding. `vectors` has, for a column in the model's
basis, the vector that picks out its coefficient, and for any other row, its residual. A residual
sum of squares is a quadratic in the distance moved, held as its three coefficients, highest first.
These are loops for `runtime.Kernel`.
"""

import math

import numpy as np
from scipy.linalg import qr

from regkit.arrays import Array
from regkit.linalg.factor import invert_upper
from regkit.linalg.subspace import remove

# The state of a column. A spare one is in the model, but depends on those in the basis.
OUT, BASIC, SPARE = range(3)
# A sum of squares that falls to this share of itself is summed again, not found by subtraction.
_CANCELLED = 1e-3


def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def _subtract(a: Array, b: Array, times: float) -> None:
    for i in range(len(a)):
        a[i] -= times * b[i]


def _pivot(data: Array, vectors: Array, states: Array, column: int) -> None:
    """Move a column into the basis or out of it."""
    own, leaving = vectors[column], states[column] == BASIC
    inverse = 1 / _dot(own, own)
    for k in range(len(vectors)):
        if k == column:
            continue
        if (states[k] == BASIC) == leaving:
            times = _dot(own, vectors[k])
        else:
            times = -_dot(own, data[k]) if leaving else _dot(vectors[k], data[column])
        _subtract(vectors[k], own, times * inverse)
    for i in range(len(own)):
        own[i] *= inverse
    states[column] = OUT if leaving else BASIC


def toggle(data: Array, vectors: Array, states: Array, first: int, stop: int) -> None:
    """Add the columns of a term, or drop them if they are in."""
    for c in range(first, stop):
        if states[c] == BASIC:
            _pivot(data, vectors, states, c)
        else:
            states[c] = SPARE if states[c] == OUT else OUT
    for c in range(len(states)):
        if states[c] == SPARE and _dot(vectors[c], vectors[c]) > 1:
            _pivot(data, vectors, states, c)


def rank_of(states: Array) -> int:
    rank = 0
    for state in states:
        rank += state == BASIC
    return rank


def squares(response: Array, direction: Array, out: Array) -> None:
    out[0], out[1] = _dot(direction, direction), 2 * _dot(direction, response)
    out[2] = _dot(response, response)


def _extend(basis: Array, count: int, floor: float) -> int:
    """Make row `count` orthonormal to those before, and count it unless it is rounding."""
    row = basis[count]
    for j in range(count):
        _subtract(row, basis[j], _dot(row, basis[j]))
    square = _dot(row, row)
    if square <= floor:
        return count
    scale = 1 / math.sqrt(square)
    for i in range(len(row)):
        row[i] *= scale
    return count + 1


def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


def _without(basis: Array, count: int, column: Array) -> int:
    """Rotate a column's part in a basis into the last row, and count the rows that it misses."""
    part = 0.0
    for j in range(count):
        a, b = part, _dot(basis[j], column)
        part = math.hypot(a, b) if j else b
        if j and part > 0:
            for i in range(len(column)):
                upper, lower = basis[j - 1, i] / part, basis[j, i] / part
                basis[j - 1, i], basis[j, i] = b * upper - a * lower, a * upper + b * lower
    return count - 1 if abs(part) > 1 else count


def after_toggling(
    data: Array, vectors: Array, states: Array, first: int, stop: int, work: Array, ssr: Array
) -> int:
    """Change `ssr` as `toggle` would, and return the change in rank.

    `work` needs two rows more than the term has columns.
    """
    adding, count, before, steep = states[first] == OUT, 0, ssr[2], ssr[0]
    for c in range(first, stop):
        if states[c] != SPARE:
            _copy(vectors[c], work[count])
            count = _extend(work, count, 1.0 if adding else 0.0)
    for c in range(0 if adding else len(states)):
        if states[c] == SPARE and not first <= c < stop:  # it may stand in for a lost direction
            count = _without(work, count, data[c])
    source, sign = (vectors, -1) if adding else (data, 1)
    for j in range(count):
        level, slope = _dot(work[j], source[-2]), _dot(work[j], source[-1])
        ssr[0] += sign * slope * slope
        ssr[1] += sign * 2 * slope * level
        ssr[2] += sign * level * level
    if ssr[2] < _CANCELLED * before or ssr[0] < _CANCELLED * steep:
        for k in range(-2, 0):
            _copy(vectors[k], work[k])
            for j in range(count):
                _subtract(work[k], work[j], _dot(work[k], work[j]))
        squares(work[-2], work[-1], ssr)
    return -sign * count


def falls_at(a: float, b: float, c: float) -> float:
    """Where a quadratic goes from positive to negative; infinity if it never does."""
    discriminant = b * b - 4 * a * c
    if not discriminant > 0:
        return math.inf
    if b < 0:
        return 2 * c / (math.sqrt(discriminant) - b)
    return -(b + math.sqrt(discriminant)) / (2 * a) if a else math.inf


HELPERS = (
    _dot,
    _subtract,
    _pivot,
    toggle,
    rank_of,
    squares,
    _extend,
    _copy,
    _without,
    after_toggling,
    falls_at,
)


def tableau_of(data: Array, inside: Array) -> tuple[Array, Array]:
    """The vectors and states of the model with the columns marked `inside`."""
    vectors, states = data.copy(), np.full(len(data), OUT, np.int8)
    if (columns := np.flatnonzero(inside)).size:
        basis, root, order = qr(data[columns].T, mode="economic", pivoting=True)
        rank = np.count_nonzero(np.abs(root.diagonal()) > 1)
        basis, basic = basis[:, :rank], columns[order[:rank]]
        vectors = np.ascontiguousarray(remove(basis, data.T).T)
        vectors[basic] = invert_upper(root[:rank, :rank]) @ basis.T
        states[columns], states[basic] = SPARE, BASIC
    return vectors, states
