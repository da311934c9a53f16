"""Links: from a linear index to the mean of the response, and back."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from regkit.arrays import Array
from regkit.records import Record


@dataclass(frozen=True)
class Link(Record):
    """The identity, and the base of the other links.

    A link of several indexes gives a mean for each of its `outcomes`, and then `slope` and `bend`
    give a matrix for each row, of outcomes by indexes.

    Examples
    --------
    >>> rk.Link().mean(np.array([2.0]))
    array([2.])
    """

    name: ClassVar[str] = "identity"

    @property
    def is_linear(self) -> bool:
        return type(self) is Link

    @property
    def outcomes(self) -> tuple[str, ...]:
        return ()

    def index(self, mean: Array) -> Array:
        return mean

    def mean(self, index: Array) -> Array:
        return index

    def interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The means between two indexes."""
        return self.mean(low), self.mean(high)

    def slope(self, index: Array) -> Array:
        """The mean's derivative."""
        return np.ones_like(index)

    def bend(self, index: Array, move: Array) -> Array:
        """The slope's derivative along a `move` of the index."""
        return np.zeros_like(index)


class LogitLink(Link):
    name = "logit"

    def index(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def mean(self, index: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-index))

    def slope(self, index: Array) -> Array:
        return self.mean(index) * self.mean(-index)

    def bend(self, index: Array, move: Array) -> Array:
        return self.slope(index) * -np.tanh(index / 2) * move
