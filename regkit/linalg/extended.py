"""Arithmetic with about 30 digits, from pairs of float64.

Matrix products use Ozaki's splitting: each column is cut into slices so short that BLAS
multiplies and sums them without any rounding.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from regkit.arrays import Array

Pair = tuple[Array, Array]  # a value, and what rounding it to float64 left over

_PANEL = 64
GRID = 2.0**-26
_COARSE = 1.5 / GRID  # adding this to a value below 1 rounds it to a multiple of that
_SETTLED = 1e-12  # after a step this small, the next would be below the pairs' last digit


def two_sum(a: Any, b: Any) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Any) -> Pair:
    spread = 134217729.0 * a  # 2**27 + 1
    high = spread - (spread - a)
    return high, a - high


def two_product(a: Any, b: Any) -> Pair:
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def total(terms: Iterable[Array]) -> Pair:
    first, *rest = terms
    high, low = first, 0.0 * first
    for term in rest:
        high, error = two_sum(high, term)
        low = low + error
    return two_sum(high, low)


def subtract(a: Pair, b: Pair) -> Pair:
    high, error = two_sum(a[0], -b[0])
    return two_sum(high, error + (a[1] - b[1]))


def power_above(norms: Any) -> Array:
    """For each norm, a power of two safely above it."""
    return np.ldexp(1.0, np.frexp(1.01 * np.asarray(norms))[1])


def leading(values: Array, unit: Any) -> Array:
    """The leading bits of columns of norm below `unit`, whose sums of products are exact."""
    first = values + unit * _COARSE
    first -= unit * _COARSE
    return first


def slices(high: Array, low: Any, unit: Any, length: int) -> tuple[Array, Array, Array]:
    """Cut columns of norm below `unit` in three; products of the first two slices are exact."""
    fine = unit * _COARSE * 2.0 ** ((max(length - 1, 1).bit_length() + 1) // 2 - 27)
    first = leading(high, unit)
    third = high - first
    second = third + fine
    second -= fine
    third -= second
    third += low
    return first, second, third


def _sliced_product(a: Sequence[Array] | Array, b: Sequence[Array] | Array) -> Pair:
    (a1, a2, a3), (b1, b2, b3) = a, b
    tail = (a1 + a2 + a3).T @ b3 + a3.T @ b1 + a3.T @ b2
    return total((a1.T @ b1, a1.T @ b2 + a2.T @ b1, a2.T @ b2, tail))


def cross(a: Pair, b: Pair) -> Pair:
    """``a.T @ b``, to about 30 digits of the product of the columns' norms."""
    cut = [
        slices(high, low, power_above(np.linalg.norm(high, axis=0)), len(high))
        for high, low in (a, b)
    ]
    return _sliced_product(*cut)


def cholesky(
    panel: Callable[[int, int], Pair],
    noise: Array,
    floors: Array,
    most: int,
    lost: Array,
    heirs: Array,
) -> tuple[Pair, list[int]]:
    """Factor a Gram matrix whose diagonal is below 1, skipping columns that add only noise.

    `panel(start, stop)` gives those rows of the matrix from column `start` on. A column is
    skipped if what is left of it is within its floor, or within the noise of those it is made
    from. The factor has a row for each kept column, at most `most`; those are returned too.
    For the columns that `heirs` marks, that noise includes what the others have `lost`.
    """
    width = len(noise)
    most = min(most, width)
    cut = np.zeros((3, most, width))
    high = np.zeros((most, width))
    loudest = np.maximum.accumulate(noise)
    kept: list[int] = []
    for start in range(0, width, _PANEL):
        stop, done = min(start + _PANEL, width), len(kept)
        if done == most:
            break
        rows = panel(start, stop)
        if done:
            rows = subtract(rows, _sliced_product(cut[:, :done, start:stop], cut[:, :done, start:]))
        for j in range(start, stop):
            rank, at = len(kept), j - start
            row = rows[0][at, at:], rows[1][at, at:]
            if rank > done:
                row = subtract(row, _sliced_product(cut[:, done:rank, j], cut[:, done:rank, j:]))
            pivot = float(np.sqrt(max(row[0][0], 0.0)))
            if rank == most or pivot <= floors[j]:
                continue
            if rank and pivot < 1e9 * loudest[j]:
                # The columns that this one nearly depends on bring their own rounding.
                weights = solve_triangular(high[:rank, kept], high[:rank, j], check_finite=False)
                if pivot <= noise[j] + np.abs(weights) @ (noise + heirs[j] * lost)[kept]:
                    continue
            high[rank, j:], low = _divide_by_root(row, pivot)
            cut[:, rank, j:] = slices(high[rank, j:], low, 1.0, most)
            kept.append(j)
    high, cut = high[: len(kept)], cut[:, : len(kept)]
    return (high, ((cut[0] - high) + cut[1]) + cut[2]), kept


def _divide_by_root(row: Pair, root: float) -> Pair:
    square, error = two_product(root, root)
    root_low = ((row[0][0] - square) - error + row[1][0]) / (2 * root)
    quotient = row[0] / root
    back, error = two_product(quotient, root)
    return two_sum(quotient, ((row[0] - back) - error + row[1] - quotient * root_low) / root)


def solve_upper(triangle: Pair, right: Pair) -> Pair:
    """Solve a triangular system, refining until the solution stops moving."""
    start = solve_triangular(triangle[0], right[0], check_finite=False)
    solution = start, np.zeros_like(start)
    for _ in range(5):
        residual = subtract(right, cross((triangle[0].T, triangle[1].T), solution))
        step = solve_triangular(triangle[0], residual[0], check_finite=False)
        solution = two_sum(solution[0], solution[1] + step)
        if np.abs(step).max() <= _SETTLED * np.abs(start).max():
            break
    return solution
