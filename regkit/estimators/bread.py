"""Sandwiches whose bread is a weighted cross-product other than the one in the fit's root."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regkit.arrays import Array
from regkit.fit import Covariance, Fit, Sampling
from regkit.linalg.block import Block, add_square, gram
from regkit.linalg.factor import RAW_SUFFICES, Triangle

# Curvature below this share of the largest is rounding.
FLAT = 1e-10


@dataclass(frozen=True)
class Basis:
    """The way from raw columns to orthonormal ones."""

    matrix: Array
    raw: bool  # whether products may be summed first, and multiplied afterwards

    @classmethod
    def of(cls, to_raw: Callable[[Array], Array], triangle: Triangle) -> "Basis":
        return cls(to_raw(triangle.basis), triangle.inflation.max(initial=1) < RAW_SUFFICES)

    def square(self, block: Block, weights: Array) -> Array:
        """The cross-products of the orthonormal columns, under weights of either sign. The
        block is overwritten."""
        if len(negative := np.flatnonzero(weights < 0)):
            taken = self.square(block[negative], -weights[negative])
            return self.square(block, np.maximum(weights, 0.0)) - taken
        block = block.scale(np.sqrt(weights))
        if not self.raw:
            return gram(block.times(self.matrix))
        half = np.zeros((len(self.matrix),) * 2)
        add_square(half, block)
        return self.matrix.T @ (half + half.T) @ self.matrix


def between(curvature: Array, meat: Covariance, why: str) -> Covariance:
    """The sandwich. What depends on a direction without curvature is left unmeasured."""
    assert meat.inner is not None
    values, vectors = np.linalg.eigh(curvature)
    curved = values > FLAT * values.max(initial=0)
    bread = vectors[:, curved] / values[curved] @ vectors[:, curved].T
    unmeasured, warnings = vectors[:, ~curved], meat.warnings + (why,) * (not curved.all())
    if meat.unmeasured is not None:
        inside = bread @ meat.unmeasured
        sizes = np.linalg.norm(inside, axis=0)
        real = sizes * values.max(initial=0) > FLAT**0.5 * np.linalg.norm(meat.unmeasured, axis=0)
        unmeasured = np.column_stack([unmeasured, inside[:, real] / sizes[real]])
    return replace(
        meat,
        inner=bread @ meat.inner @ bread,
        unmeasured=unmeasured if unmeasured.size else None,
        warnings=warnings,
    )


@dataclass(frozen=True, eq=False)
class OwnBread(Sampling):
    """Subclasses give the `curvature`, in the root's orthonormal basis."""

    corrects_leverage = False

    def bread(self, fit: Fit) -> tuple[Array, str]:
        """The curvature, and what to say where it is flat."""
        raise NotImplementedError

    def sandwich(self, fit: Fit, meat: Covariance) -> Covariance:
        if not self.dispersion > 0:
            return meat
        curvature, why = self.bread(fit)
        return between(curvature, meat, why)
