"""The Lasso and elastic-net path, by an active-set method with an updated Cholesky factor.

With the signs of the non-zero coefficients fixed, the problem is a linear system. A step solves
it, stops where a coefficient would cross zero, and brings in the columns that break the
optimality conditions. Zeros are therefore exact, and correlation costs no extra iterations.
"""

import itertools
import math

import numpy as np
from scipy.linalg import lapack

from regkit import limits
from regkit.arrays import TINY, Array
from regkit.linalg.factor import squared_norms
from regkit.runtime import Kernel

# For the gradient, relative to the norms of its column and of the response.
TOLERANCE = 1e-12
MOST_ITERATIONS = 2000
_HISTORY = 16
_DAMPING = 1e-11  # above the rounding of a sum of squares
_TIE = 1e-10  # a score within this share of its penalty does not enter
_GUESSES = _REFINEMENTS = 8
# A factor serves while its ridge is off by less than this share of its least squared pivot.
_STALE = 0.03
# Shares of a squared norm: under the first a column is dependent; the others are rounding.
_DEPENDENT, _ROUNDING, _JITTER = 1e-10, 1e-14, 1e-13
_LOWEST_APPROACH = 1e-6  # of the largest useful penalty


def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


def _subtract(target: Array, multiple: float, source: Array, count: int) -> None:
    for i in range(count):
        target[i] -= multiple * source[i]


def _forward(root: Array, vector: Array, size: int) -> None:
    first = 0
    while first < size and vector[first] == 0:  # as for all but the columns that have just entered
        first += 1
    for i in range(first, size):
        vector[i] = (vector[i] - _dot(root[i, first:], vector[first:], i - first)) / root[i, i]


def _remove(root: Array, place: int, size: int, turns: Array) -> None:
    """Delete a row and column from the factored matrix, by Givens rotations."""
    for i in range(place, size - 1):
        new, old = root[i], root[i + 1]
        for j in range(place):
            new[j] = old[j]
        carried = old[place]
        for j in range(place, i):
            new[j] = turns[0, j] * carried + turns[1, j] * old[j + 1]
            carried = turns[0, j] * old[j + 1] - turns[1, j] * carried
        new[i] = math.sqrt(carried * carried + old[i + 1] * old[i + 1])
        turns[0, i], turns[1, i] = carried / new[i], old[i + 1] / new[i]


def _follow(
    x: Array,
    y: Array,
    norms: Array,
    heights: Array,
    penalties: Array,
    ridge: float,
    factored: float,
    active: Array,
    size: int,
    root: Array,
    beta: Array,
    slope: Array,
    out: Array,
    iterations: int,
) -> tuple[int, bool]:
    """Solve for each penalty in turn, from `beta`, the `slope` of its `active` columns there, and
    their factor. That may have been `factored` under a slightly different ridge.

    Row `j` of `x` is a column of the problem, and is zero from `heights[j]` on.
    """
    width, length = x.shape
    room, tolerance = len(active), TOLERANCE * math.sqrt(_dot(y, y, length))
    signs, gradient, excess = np.zeros(width), np.zeros(width), np.zeros(width)
    step, turns = np.zeros(room), np.zeros((2, room))
    # A gradient from an earlier residual bounds the present one, which spares most products.
    past, bounds = np.zeros((_HISTORY, length)), np.zeros((2, _HISTORY))
    seen, candidates = np.zeros(width, np.int64), np.zeros(width, np.int64)
    clock, converged, before = _HISTORY, True, penalties[0]
    for a in range(size):
        signs[active[a]] = 1.0 if beta[active[a]] > 0 else -1.0
    for row in range(len(penalties)):
        penalty, settled = penalties[row], False
        for a in range(size):
            slope[a] += (before - penalty) * signs[active[a]]
        before = penalty
        for attempt in range(iterations):
            refinements = _REFINEMENTS if attempt else 0  # columns usually enter after the first
            while size:
                for a in range(size):
                    step[a] = slope[a]
                _forward(root, step, size)
                for a in range(size - 1, -1, -1):
                    step[a] /= root[a, a]
                    _subtract(step, step[a], root[a], a)
                share, blocker = 1.0, -1
                for a in range(size):
                    if step[a] * signs[active[a]] < 0 and -beta[active[a]] / step[a] <= share:
                        share, blocker = -beta[active[a]] / step[a], a
                rough = False
                for a in range(size):
                    beta[active[a]] += share * step[a]
                    slope[a] = (1 - share) * slope[a] + share * (factored - ridge) * step[a]
                    rough = rough or abs(slope[a]) > 50 * tolerance * norms[active[a]]
                if blocker < 0 and rough and refinements:
                    refinements -= 1
                    continue
                if blocker < 0:
                    break
                beta[active[blocker]] = signs[active[blocker]] = 0.0
                _remove(root, blocker, size, turns)
                size -= 1
                for a in range(blocker, size):
                    active[a], slope[a] = active[a + 1], slope[a + 1]

            clock += 1
            residual = past[clock % _HISTORY]
            for i in range(length):
                residual[i] = y[i]
            for a in range(size):
                _subtract(residual, beta[active[a]], x[active[a]], heights[active[a]])
            square = _dot(residual, residual, length)
            for h in range(_HISTORY if width > 4 * _HISTORY else 0):
                mixed = _dot(residual, past[h], length)
                multiple = mixed / max(_dot(past[h], past[h], length), TINY)
                bounds[0, h] = abs(multiple)
                bounds[1, h] = math.sqrt(max(square - multiple * mixed, 0.0) + _ROUNDING * square)
            found = 0
            for j in range(width):
                if signs[j] != 0:
                    continue
                h = seen[j] % _HISTORY
                recent = width > 4 * _HISTORY and clock - seen[j] < _HISTORY
                if recent and bounds[0, h] * abs(gradient[j]) + bounds[1, h] * norms[j] <= penalty:
                    continue
                gradient[j], seen[j] = _dot(x[j], residual, heights[j]), clock
                if abs(gradient[j]) - penalty > tolerance * norms[j]:
                    candidates[found], excess[found] = j, (abs(gradient[j]) - penalty) / norms[j]
                    found += 1

            if not found:
                settled = True
                for a in range(size):
                    j = active[a]
                    slope[a] = (
                        _dot(x[j], residual, heights[j]) - penalty * signs[j] - ridge * beta[j]
                    )
                    settled = settled and abs(slope[a]) <= 100 * tolerance * norms[j]
                if settled:
                    break
            for turn in range(min(found, 8 + size // 4, room - size)):
                worst = 0
                for c in range(found):
                    worst = c if excess[c] > excess[worst] else worst
                j, excess[worst], new = candidates[worst], -1.0, root[size]
                for a in range(size):
                    new[a] = _dot(x[j], x[active[a]], min(heights[j], heights[active[a]]))
                _forward(root, new, size)
                pivot = norms[j] ** 2 + factored - _dot(new, new, size)
                dependent = pivot < _DEPENDENT * norms[j] ** 2
                if dependent and turn:
                    continue
                # A dependent column enters alone, with a tiny pivot: the next step then runs
                # along the null direction until it has replaced another column.
                new[size] = math.sqrt(max(pivot, _ROUNDING * norms[j] ** 2))
                signs[j] = 1.0 if gradient[j] > 0 else -1.0
                active[size], slope[size] = j, gradient[j] - penalty * signs[j]
                size += 1
                if dependent:
                    break
        converged = converged and settled
        for a in range(size):
            out[row, active[a]] = beta[active[a]]
    return size, converged


_KERNEL = Kernel(_follow, _dot, _subtract, _forward, _remove)


def sparse_path(x: Array, y: Array, l1: Array, l2: Array) -> tuple[Array, bool]:
    """Minimise ``|y - x b|^2 / 2 + l1 |b|_1 + l2 |b|^2 / 2`` for each pair, in falling order."""
    length, width = x.shape
    if not x.size:
        return np.zeros((len(l1), width)), True
    columns, y, asked = np.ascontiguousarray(x.T), np.array(y), len(l1)
    norms = np.sqrt(squared_norms(columns))
    heights = np.full(width, length)
    if length >= width:  # a triangle, most likely
        heights -= (columns[:, ::-1] != 0).argmax(axis=1)
    if length > 64:  # whole vector registers spare each product a slow scalar tail
        columns, y = np.pad(columns, [(0, 0), (0, -length % 16)]), np.pad(y, (0, -length % 16))
        heights += -heights % 16
    top = np.abs(np.einsum("ji,i->j", columns, y)).max()
    if width > length and l1[0] < top / 2:  # approaching gradually keeps the active set small
        approach = np.geomspace(top, max(l1[0], _LOWEST_APPROACH * top), 20, endpoint=False)
        l1, l2 = np.append(approach, l1), np.append(np.full(20, l2[0]), l2)
    room = min(width, limits.COLUMNS if l2.any() else length + 1)
    active, root = np.zeros(room, np.int64), np.empty((room, room))
    beta, slope, out = np.zeros(width), np.zeros(room), np.zeros((len(l1), width))
    size, converged, small = 0, True, x.size * (len(l1) + width) <= 40_000
    edges = [0, *(np.flatnonzero(np.diff(l2)) + 1), len(l1)]
    gram = columns @ columns.T if len(edges) > 2 and width <= length else None

    def refactor(ridge: float) -> None:
        chosen = active[:size]
        if gram is None:
            rows = columns[chosen]
            square = rows @ rows.T
        else:
            square = gram.take(chosen, axis=0).take(chosen, axis=1)
        square.flat[:: size + 1] += ridge + _JITTER * norms[chosen] ** 2
        root[:size, :size] = np.linalg.cholesky(square.T)

    factored = l2[0]
    for start, stop in itertools.pairwise(edges):
        ridge, now = l2[start], beta[active[:size]]
        slope[:size] += (l1[start - 1] - l1[start]) * np.sign(now) + (l2[start - 1] - ridge) * now
        # A factor with nearly the right ridge part costs only a few more iterations.
        # With about as many columns as rows, what those leave of the slope would be magnified.
        roomy = size > 100 and (width <= length or 2 * size < length)
        leeway = _STALE * root.diagonal()[:size].min() ** 2 if roomy else 0.0
        for iterations in (20, MOST_ITERATIONS) if leeway else (MOST_ITERATIONS,):
            if iterations == MOST_ITERATIONS:
                refactor(factored := ridge)
            elif factored - ridge > leeway:  # for the penalties to come, too
                refactor(factored := max(ridge - leeway, 0.75 * ridge))
            out[start:stop] = 0.0
            size, settled = _KERNEL(
                columns, y, norms, heights, l1[start:stop], float(ridge), float(factored), active,
                size, root, beta, slope, out[start:stop], iterations, small=small,
            )  # fmt: skip
            if settled:
                break
        converged &= settled
    return out[-asked:], converged


class Quadratic:
    """A loss's quadratic model with the penalty ``l1 @ |b| + l2 @ b**2 / 2``, for steps from points
    near its minimum. The signs there are nearly right, so one factor serves step after step.

    Columns that are not `live` stay at zero.
    """

    def __init__(self, information: Array, l1: Array, l2: Array, live: Array) -> None:
        self.matrix, diagonal = information.copy(), information.diagonal()
        # A step is damped a little, which lets collinear columns in and moves no minimum.
        self.matrix.flat[:: len(l1) + 1] += l2 + _DAMPING * diagonal + (diagonal == 0)
        self.l1, self.l2, self.live = l1, l2, live
        self.free, self.shrunk = live & (l1 == 0), l1 > 0
        self.entry = np.where(live & self.shrunk, l1 * (1 + _TIE), np.inf)
        self._factored, self._root = b"", self.matrix

    def _solve(self, active: Array, target: Array) -> Array:
        if active.tobytes() != self._factored:
            square = self.matrix.take(active, axis=0).take(active, axis=1)
            self._factored, self._root = active.tobytes(), np.linalg.cholesky(square).T
        return lapack.dpotrs(self._root, target[active])[0] if len(active) else target[:0]

    def step(self, at: Array, score: Array) -> tuple[Array, float]:
        """The step to the minimum, given the loss's score at a point; and its squared length."""
        score, signs = score - self.l2 * at, np.sign(at) * self.shrunk
        for _ in range(_GUESSES):
            used = self.free | (signs != 0)
            step, active = np.where(used, 0.0, -at), used.nonzero()[0]
            step[active] = self._solve(active, score - self.l1 * signs - self.matrix @ step)
            left = score - (pushed := self.matrix @ step)
            leaving, entering = (at + step) * signs < 0, ~used & (np.abs(left) > self.entry)
            if not (leaving | entering).any():
                return step, float(step @ pushed)
            new = entering.nonzero()[0]
            new = new[np.argsort(self.l1[new] / np.abs(left[new]))[: 8 + len(active) // 4]]
            signs[leaving], signs[new] = 0.0, np.sign(left[new])
        step = self._afresh(score + self.matrix @ at) - at
        return step, float(step @ self.matrix @ step)

    def _afresh(self, target: Array) -> Array:
        """Where guesses at the signs do not settle: as least squares, by the method that must."""
        free, shrunk = np.flatnonzero(self.free), np.flatnonzero(self.live & self.shrunk)
        order, first, found = np.append(free, shrunk), len(free), np.zeros(len(target))
        root = np.linalg.cholesky(self.matrix[np.ix_(order, order)]).T
        y = lapack.dtrtrs(root, target[order], trans=1)[0]
        path = sparse_path(
            root[first:, first:] / self.l1[shrunk], y[first:], np.ones(1), np.zeros(1)
        )
        found[shrunk] = path[0][0] / self.l1[shrunk]
        found[free] = self._solve(free, target - self.matrix @ found)
        return found
