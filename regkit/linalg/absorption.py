"""Projection onto the dummies of factors with many levels, without forming them."""

from collections.abc import Sequence
from functools import reduce
from typing import NoReturn

import numpy as np
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.block import Block
from regkit.linalg.equations import TOLERANCE, Equations, each
from regkit.linalg.links import Links, lone_levels
from regkit.runtime import cached_property, in_threads


class Absorption(Equations):
    """The effects of several factors, with their rows. Weights are positive, and nothing is copied.

    Effects are a matrix for each factor, with a row for each of its columns in `links`.
    """

    def __init__(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        links: Links | None = None,
        plain: "Absorption | None" = None,
    ) -> None:
        self.links = links = links or Links(codes, sizes)
        if weights is not None and plain is None:
            plain = Absorption.of(links, None)
        super().__init__(links.sizes, links.terms, plain)
        self.codes, self.count, self.weights = links.codes, links.count, weights
        self._unweighted: Absorption | None = plain

    @classmethod
    def of(cls, links: Links, weights: Array | None) -> "Absorption":
        return cls(links.codes, links.sizes, weights, links)

    def reweighted(self, weights: Array | None) -> "Absorption":
        """The same dummies under other weights, sharing all that depends on the codes alone."""
        plain = self._unweighted or self
        if weights is None:
            return plain
        return Absorption(self.codes, self.sizes, weights, self.links, plain)

    @cached_property
    def blocks(self) -> Sequence[Array]:
        return self.links.blocks(self.weights)

    def _tabulate(self, i: int, j: int) -> sparse.csr_array:
        return self.links.table(i, j, self.weights)

    def apply(self, matrix: Array) -> Array:
        """The columns less their effects, weighted."""
        return self.sweep(np.array(matrix, dtype=float, order="F"))[0]

    def sweep(self, matrix: Array, tolerance: float = TOLERANCE) -> tuple[Array, list[Array]]:
        """Take the effects out of the columns in place and weight them; give the effects too."""

        def subtract(run: slice) -> None:
            self.links.subtract(by_column, matrix[run], run)
            if self.weights is not None:
                matrix[run] *= np.sqrt(self.weights[run])[:, None]

        effects = self.effects(self.level_sums(matrix), tolerance)
        by_column = list(map(np.asfortranarray, effects))
        each(subtract, self.links.runs, self.count)
        return matrix, effects

    def level_sums(self, matrix: Array) -> list[Array]:
        """For each factor, the weighted sums of the columns by level."""

        def sums_of(run: slice) -> list[Array]:
            weights = None if self.weights is None else self.weights[run]
            return self.links.sums(Block(matrix[run]), run, weights)

        parts = in_threads(sums_of, self.links.runs)
        return reduce(lambda total, part: [a + b for a, b in zip(total, part)], parts)

    @cached_property
    def lone(self) -> Sequence[Array]:
        """For each factor, the levels that make their rows `singletons`."""
        if self._unweighted is not None:
            return self._unweighted.lone
        single = [total == 1 for total in self.totals]
        return lone_levels(self.links.company()) if any(map(np.any, single)) else single

    @cached_property
    def singletons(self) -> Array:
        """Rows alone in a level, and those left alone by removing them."""
        return self._unweighted.singletons if self._unweighted else self.links.within(self.lone)

    def leverage_of(self, rows: Array) -> Array:
        """The leverage of a few rows, by a solve for each that is not a singleton."""
        if "leverage" in self.__dict__:
            return self.leverage[rows]
        result, linked = np.ones(len(rows)), ~self.singletons[rows]
        result[linked] = self.by_solving(self.links.at(rows[linked]))
        if self.weights is not None:
            result[linked] *= self.weights[rows[linked]]
        return result

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the projection onto the dummies."""
        if self.rest > limits.ABSORBED_DENSE:
            raise RegkitError(
                f"Leverage needs a dense matrix of the {self.rest:,} levels outside the largest "
                f"absorbed factor; the limit is {limits.ABSORBED_DENSE:,}. For standard errors, "
                "use cov_type='HC1' or 'cluster'."
            )
        result = self._by_inverse(self.links)
        return result if self.weights is None else result * self.weights


class PartOfAbsorption(Absorption):
    """Some of the rows. They can lose effects that were found from all, but solve for none."""

    def __init__(
        self, links: Links, weights: Array | None, lone: Sequence[Array], null: list[Array]
    ) -> None:
        super().__init__(links.codes, links.sizes, weights, links)
        self.lone, self.null_effects, self._unweighted = lone, null, None

    def _tabulate(self, *_: int) -> NoReturn:
        raise RegkitError(
            "With absorbed effects this needs all rows in memory at once, which a Dask frame does "
            "not give. Fit on data.compute(), or on a sample of it. For standard errors, "
            "cov_type='HC1' and 'cluster' work as they are."
        )

    @cached_property
    def blocks(self) -> Sequence[Array]:
        self._tabulate()
