"""The distributions that tests are referred to, where the residual df will not do."""

import math
from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.errors import Unavailable
from regkit.records import Record

# A unit row with less than this left after taking out another is a multiple of it.
_PARALLEL = 1e-9


class Reference(Record):
    """Loadings and directions are in the fit's orthonormal basis. Subclass it as a dataclass."""

    @property
    def common_df(self) -> float | None:
        """The degrees of freedom, if every combination has the same."""
        return None

    def df(self, loadings: Array) -> Array:
        """For the t distribution of each row's combination."""
        return np.full(len(loadings), self.common_df)

    def joint(self, directions: Array) -> tuple[float, float]:
        """The scale and df with which ``scale * Wald / m`` is F(m, df), for m orthonormal columns.

        Both are NaN if the data cannot support so many. A RegkitError says why else it cannot.
        """
        raise NotImplementedError

    def for_saving(self) -> "Reference":
        return self


@dataclass(frozen=True, eq=False)
class FixedDf(Reference):
    value: float

    @property
    def common_df(self) -> float:
        return self.value

    def joint(self, directions: Array) -> tuple[float, float]:
        return (1.0, self.value) if directions.shape[1] <= self.value else (math.nan, math.nan)


@dataclass(frozen=True, eq=False)
class CoefficientDf(Reference):
    """What a file of format 1 has of CR2. Other combinations get the smallest of these."""

    loadings: Array
    values: Array

    def df(self, loadings: Array) -> Array:
        places = multiples(loadings, self.loadings)[0]
        return np.where(places < 0, np.fmin.reduce(self.values), self.values[places])

    def joint(self, directions: Array) -> tuple[float, float]:
        raise Unavailable("This file is too old to hold CR2's joint tests. Fit the model again.")


def multiples(rows: Array, known: Array) -> tuple[Array, Array]:
    """Which known row each row is a multiple of, or -1, and by what factor."""
    squares = np.square(known).sum(axis=1)
    squares[squares == 0] = np.inf
    products = rows @ known.T
    places = np.argmax(products**2 / squares, axis=1)
    factors = products[np.arange(len(rows)), places] / squares[places]
    left = np.linalg.norm(rows - factors[:, None] * known[places], axis=1)
    return np.where(left <= _PARALLEL * np.linalg.norm(rows, axis=1), places, -1), factors
