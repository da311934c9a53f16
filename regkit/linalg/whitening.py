"""Transformations that make correlated errors uncorrelated."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular

from regkit.arrays import Array
from regkit.linalg.factor import invert_upper, rounding, squared_norms

_ROUNDING = 1e-12  # of a whitened column, over its norm


class Whitening(Protocol):
    """A linear map ``W`` of whole columns, with ``W.T @ W`` the errors' precision matrix."""

    @property
    def log_det(self) -> float:
        """The log-determinant of the errors' covariance, up to its scale."""

    @property
    def variances(self) -> Array | float:
        """The diagonal of that covariance."""

    def apply(self, matrix: Array) -> Array: ...

    def noise(self, matrix: Array, shift: Array) -> Array:
        """For each shifted column, the norm of the rounding error in its whitened form."""

    def conditional(self, whitened: Array) -> Array:
        """Whitened columns as each row would be if it came last: what deleting it removes."""


@dataclass(frozen=True)
class DenseWhitening:
    lower: Array  # the Cholesky factor of the covariance

    @property
    def log_det(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    @property
    def variances(self) -> Array:
        return squared_norms(self.lower)

    def apply(self, matrix: Array) -> Array:
        return solve_triangular(self.lower, matrix, lower=True, check_finite=False)

    def noise(self, matrix: Array, shift: Array) -> Array:
        gain = np.sqrt(np.mean(self.lower.diagonal() ** -2))
        return rounding(gain * np.sqrt(squared_norms(matrix.T)), shift, _ROUNDING)

    def conditional(self, whitened: Array) -> Array:
        transposed = invert_upper(self.lower.T)
        return transposed @ whitened / np.sqrt(squared_norms(transposed))[:, None]


def carried(rho: float, gaps: Array) -> tuple[Array, Array]:
    """How much of an AR(1) error lasts over each gap, and the spread of what is new.

    A gap of zero marks the start of a series, into which nothing is carried.
    """
    carry = np.where(gaps == 1, rho, 0.0)
    longer = gaps > 1
    carry[longer] = rho ** gaps[longer]
    return carry, np.sqrt((1 - carry) * (1 + carry))


class AR1Whitening:
    """The Prais-Winsten transformation, for rows in any order."""

    variances = 1.0

    def __init__(self, rho: float, previous: Array, gaps: Array) -> None:
        self.rho, self.previous, self.gaps = rho, previous, gaps
        self.carry, self.spread = carried(rho, gaps)
        self.log_det = 2 * float(np.log(self.spread).sum())

    def apply(self, matrix: Array) -> Array:
        result = np.empty(matrix.shape, order="F")
        for column, out in zip(matrix.T, result.T):
            np.divide(column - self.carry * column[self.previous], self.spread, out=out)
        return result

    def noise(self, matrix: Array, shift: Array) -> Array:
        return rounding(np.sqrt(squared_norms(matrix.T)) / self.spread.min(), shift, _ROUNDING)

    def conditional(self, whitened: Array) -> Array:
        count, passed = len(whitened), self.carry / self.spread
        precision = self.spread**-2 + np.bincount(self.previous, passed**2, count)
        columns = [
            column / self.spread - np.bincount(self.previous, passed * column, count)
            for column in whitened.T
        ]
        return (np.reshape(columns, (-1, count)) / np.sqrt(precision)).T
