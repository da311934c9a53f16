"""The solutions of one penalised problem along a grid of penalties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linalg.active_set import sparse_path
from regkit.linalg.factor import Factor, squared_norms
from regkit.linalg.subspace import remove, singular_triples
from regkit.sample.folds import FoldRule

GRID_SIZE = 100
_NO_SINGULAR_VALUE = 1e-11  # of the largest
# Shares of the largest eigenvalue: rounding, and the least that keeps ten digits.
_NO_EIGENVALUE, _SAFE_EIGENVALUE = 1e-13, 1e-6


@dataclass(frozen=True)
class Settings:
    method: str
    l1_ratio: float | None  # None for Ridge, whose alpha is lam itself
    alphas: Array | None
    lams: Array | None
    standardize: bool
    unpenalized: tuple[int, ...]  # terms
    folds: FoldRule | None
    rule: str

    def lam_per_alpha(self, factor: Factor) -> float:
        return 1.0 if self.l1_ratio is None else 2 * factor.weight

    @property
    def objective(self) -> str:
        if self.l1_ratio is None:
            return "RSS + lam * sum(b^2); alpha = lam"
        if self.l1_ratio == 1:
            return "RSS + lam * sum(|b|); alpha = lam / 2n"
        shares = f"{self.l1_ratio:g} sum(|b|) + {(1 - self.l1_ratio) / 2:g} sum(b^2)"
        return f"RSS + lam * ({shares}); alpha = lam / 2n"


def sparse_grid(scores: Array, per_alpha: float, nobs: int) -> Array:
    """From the smallest penalty that zeroes everything, as glmnet does."""
    top = np.abs(scores).max(initial=0) / per_alpha or 1.0
    return top * np.geomspace(1, 1e-4 if nobs > len(scores) else 1e-2, GRID_SIZE)


class Path(NamedTuple):
    shifted: Array  # the shifted columns' coefficients, a row for each alpha
    converged: bool


class Problem:
    """The penalised columns of a factor, scaled, with the exempt ones projected out."""

    def __init__(self, factor: Factor, settings: Settings, exempt: Array) -> None:
        self.factor, self.settings, self.exempt = factor, settings, exempt
        self.penalised = ~exempt if exempt.any() else slice(None)
        self.scales = (factor.scales if settings.standardize else np.ones(len(exempt)))[
            self.penalised
        ]
        self.x, self.y = factor.x[:, self.penalised] / self.scales, factor.y
        # Slopes that make the exempt columns orthonormal, and those orthonormal columns.
        self.free, self.basis = np.zeros((0, 0)), np.zeros((len(self.y), 0))
        if exempt.any():
            scales = factor.scales[exempt]
            u, d, vt = np.linalg.svd(factor.x[:, exempt] / scales, full_matrices=False)
            live = d > _NO_SINGULAR_VALUE * d.max(initial=0)
            self.free, self.basis = (vt[live] / scales).T / d[live], u[:, live]
            before = squared_norms(self.x.T)
            self.x, self.y = remove(self.basis, self.x), remove(self.basis, self.y)
            self.x[:, squared_norms(self.x.T) <= _NO_SINGULAR_VALUE**2 * before] = 0.0

    def slopes(self, solutions: Array, response: float = 1.0) -> Array:
        """Slopes in the data's units, from solutions for the penalised columns alone."""
        if not self.exempt.any():
            return solutions / self.scales
        slopes = np.zeros((len(solutions), len(self.exempt)))
        slopes[:, self.penalised] = solutions / self.scales
        left = response * self.factor.y - slopes @ self.factor.x.T
        slopes[:, self.exempt] = left @ self.basis @ self.free.T
        return slopes

    def grid(self) -> Array:
        ratio, factor = self.settings.l1_ratio, self.factor
        if ratio:
            return sparse_grid(self.y @ self.x, factor.weight * ratio, factor.nobs)
        squares = squared_norms(self.x.T)
        squares = squares[squares > 0] if squares.any() else np.ones(1)
        top, bottom = (
            1e3 * squares.max() * max(1, len(squares) / factor.nobs),
            1e-3 * squares.min() / factor.nobs,
        )
        return np.geomspace(top, bottom, GRID_SIZE) / self._ridge_weights(np.ones(1))

    def _ridge_weights(self, alphas: Array) -> Array:
        ratio = self.settings.l1_ratio
        return alphas if ratio is None else alphas * self.factor.weight * (1 - ratio)

    def path(self, alphas: Array) -> Path:
        ratio, ridge = self.settings.l1_ratio, self._ridge_weights(alphas)
        if ratio:
            solutions, converged = sparse_path(
                self.x, self.y, alphas * self.factor.weight * ratio, ridge
            )
        else:
            squares, directions, fitted = self.spectrum(ridge.min())
            solutions, converged = fitted / (squares + ridge[:, None]) @ directions, True
        return Path(self.factor.with_intercept(self.slopes(solutions)), converged)

    def spectrum(self, least_ridge: float) -> tuple[Array, Array, Array]:
        """Squared singular values, right singular vectors in rows, and ``x.T @ y`` along those."""
        x = self.x
        if min(x.shape) > 50:  # an eigendecomposition is quicker, if no small value matters
            squares, vectors = np.linalg.eigh(x.T @ x if len(x) >= x.shape[1] else x @ x.T)
            live = squares > _NO_EIGENVALUE * squares[-1]
            if max(least_ridge, squares[0]) > _SAFE_EIGENVALUE * squares[-1] or self._has_gap(
                squares, live
            ):
                squares, vectors = squares[live], vectors[:, live].T
                if len(x) < x.shape[1]:
                    vectors = vectors @ x / np.sqrt(squares)[:, None]
                return squares, vectors, vectors @ (self.y @ x)
        u, d, vt = singular_triples(x)
        return d**2, vt, d * (self.y @ u)

    def _has_gap(self, squares: Array, live: Array) -> bool:
        """Whether the only small values are the zeros that centring and projecting left."""
        expected = self.factor.columns.intercept + self.basis.shape[1]
        few_rows = len(self.x) < self.x.shape[1]
        return (
            few_rows
            and (squares <= _SAFE_EIGENVALUE * squares[-1]).sum() == (~live).sum() <= expected
        )

    def df(self, alpha: float, slopes: Array) -> float:
        """The trace of the hat matrix, among the columns in use."""
        x = self.x[:, slopes[self.penalised] != 0] if self.settings.l1_ratio else self.x
        ridge = float(self._ridge_weights(np.array(alpha)))
        squares = self.spectrum(ridge)[0] if x is self.x else singular_triples(x)[1] ** 2
        return float((squares / (squares + ridge)).sum()) + self.basis.shape[1]
