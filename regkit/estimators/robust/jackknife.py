"""The bisquare's default errors: a sandwich that allows for each row's leverage.

A bad leverage point near the plane keeps some weight, and then decides a slope with a residual
that the other rows' scale says nothing of. Errors that assume one spread are far too small there.
"""

from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.fit import Covariance, Fit
from regkit.linalg.block import Block, gram
from regkit.linalg.factor import squared_norms
from regkit.linalg.reference import Reference
from regkit.linalg.subspace import span

# A row this near to leverage 1 has no residual, whatever its error.
_EXACT = 1e-6


@dataclass(frozen=True, eq=False)
class LeverageDf(Reference):
    """Satterthwaite's approximation from the rows' shares of a variance; for several directions,
    Hotelling's. No share exceeds the row's leverage, which bounds the df from below with no need
    to keep the rows."""

    total: Array  # the sum of the shares, as a quadratic form
    squares: Array  # and the bound on the sum of their squares

    def df(self, loadings: Array) -> Array:
        total, squares = (
            ((loadings @ m) * loadings).sum(axis=1) for m in (self.total, self.squares)
        )
        bound = squares * squared_norms(loadings)
        return np.divide(total**2, bound, out=np.ones(len(bound)), where=bound > 0).clip(1)

    def joint(self, directions: Array) -> tuple[float, float]:
        size = directions.shape[1]
        total, squares = (
            np.trace(directions.T @ m @ directions) for m in (self.total, self.squares)
        )
        # With less, the covariance would be singular, and then there is no test to refer.
        count = max(float((size + 1) / (2 * size) * total**2 / squares), size)
        return (count - size + 1) / count, count - size + 1


def _sums(fit: Fit) -> Array:
    counts = fit.rows.frequencies

    def sums(where: slice, block: Block) -> Array:
        q, repeats = block.times(fit.to_basis), 1.0 if counts is None else counts[where]
        leverage = squared_norms(q) / repeats
        exact = leverage > 1 - _EXACT
        left = np.where(exact, np.inf, 1 - leverage)
        scores = block.times(fit.to_residual) / left / np.sqrt(repeats)
        parts = (gram(q * each[:, None]) for each in (scores, left**-0.5, np.sqrt(leverage) / left))
        return np.array([*parts, gram(q[exact])])

    return fit.rows.total(sums)


def jackknife_meat(fit: Fit) -> Covariance:
    """Each score is divided by one less the leverage under the final weights, as in HC3."""
    meat, total, squares, exact = fit.reduce("The covariance", _sums)
    unmeasured = span(exact, np.full(len(exact), _EXACT))
    why = (
        "Some coefficients rest on a single row that the bisquare keeps, so the residuals say "
        "nothing of their variance. Errors and tests that depend on it are NaN. Merge small levels."
    )
    return Covariance(
        description="one-step jackknife, Satterthwaite df",
        inner=meat,
        unmeasured=unmeasured if unmeasured.size else None,
        reference=LeverageDf(total, squares),
        warnings=(why,) * bool(unmeasured.size),
    )
