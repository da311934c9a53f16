"""Ridge, Lasso and the elastic net: one path over penalties, and the choice among them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.design.partitions import Sample
from regkit.design.reduction import factor_of
from regkit.design.rows import Rows
from regkit.errors import RegkitError
from regkit.estimators.folds import FoldRule, Folds, Split, splitter
from regkit.estimators.least_squares import from_slopes, refuse_absorbed
from regkit.fit import Fit, Penalty
from regkit.linalg.active_set import sparse_path
from regkit.linalg.block import Block
from regkit.linalg.factor import Factor, squared_norms
from regkit.linalg.subspace import remove
from regkit.runtime import in_threads, tracked

GRID_SIZE = 100
_FOLDS_AT_ONCE = 10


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


class Path(NamedTuple):
    coefficients: Array  # of the shifted columns, a row for each alpha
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
            live = d > 1e-11 * d.max(initial=0)
            self.free, self.basis = (vt[live] / scales).T / d[live], u[:, live]
            before = squared_norms(self.x.T)
            self.x, self.y = remove(self.basis, self.x), remove(self.basis, self.y)
            self.x[:, squared_norms(self.x.T) <= 1e-22 * before] = 0.0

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
        if ratio:  # from the smallest penalty that zeroes everything, as glmnet does
            top = np.abs(self.y @ self.x).max(initial=0) / (factor.weight * ratio) or 1.0
            return top * np.geomspace(1, 1e-4 if factor.nobs > self.x.shape[1] else 1e-2, GRID_SIZE)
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
            live = squares > 1e-13 * squares[-1]
            if max(least_ridge, squares[0]) > 1e-6 * squares[-1] or self._has_gap(squares, live):
                squares, vectors = squares[live], vectors[:, live].T
                if len(x) < x.shape[1]:
                    vectors = vectors @ x / np.sqrt(squares)[:, None]
                return squares, vectors, vectors @ (self.y @ x)
        u, d, vt = np.linalg.svd(x, full_matrices=False)
        live = d > 1e-14 * d.max(initial=0)
        return d[live] ** 2, vt[live], d[live] * (self.y @ u[:, live])

    def _has_gap(self, squares: Array, live: Array) -> bool:
        """Whether the only small values are the zeros that centring and projecting left."""
        expected = self.factor.columns.intercept + self.basis.shape[1]
        few_rows = len(self.x) < self.x.shape[1]
        return few_rows and (squares <= 1e-6 * squares[-1]).sum() == (~live).sum() <= expected

    def df(self, alpha: float, slopes: Array) -> float:
        """The trace of the hat matrix, among the columns in use."""
        x = self.x[:, slopes[self.penalised] != 0] if self.settings.l1_ratio else self.x
        ridge = self._ridge_weights(np.array(alpha))
        if not ridge:  # only the rank matters, and that does not depend on units
            x = x[:, x.any(axis=0)]
            x = x / np.sqrt(squared_norms(x.T))
        squares = np.linalg.svd(x, compute_uv=False) ** 2 if x.size else np.zeros(0)
        squares = squares[squares > 1e-24 * squares.max(initial=0)]
        return float((squares / (squares + ridge)).sum()) + self.basis.shape[1]


def _cross_validated(
    folds: Folds, split: Callable[[int], Split], solve: Callable[[Factor], Path], threads: bool
) -> tuple[Array, bool]:
    """The mean error of each penalty and its standard error, and whether all fits converged."""

    def each_fold() -> Iterator[tuple[Array, float, bool]]:
        # BLAS has threads of its own, so its work is kept apart from that of the solver's threads.
        step = _FOLDS_AT_ONCE if threads else 1
        for start in folds.held_out[::step]:
            splits = [split(fold) for fold in folds.held_out[start - folds.held_out[0] :][:step]]
            paths = list(in_threads(solve, [factor for factor, _ in splits]))
            for (_, errors), path in zip(splits, paths):
                yield *errors(path.coefficients), path.converged

    found = tracked(each_fold(), "Cross-validating", folds.count, "fold")
    squares, weights, converged = map(np.array, zip(*found))
    mean = squares.sum(axis=0) / weights.sum()
    spread = weights @ (squares / weights[:, None] - mean) ** 2 / weights.sum()
    return np.array([mean, np.sqrt(spread / (folds.count - 1))]), bool(converged.all())


def _left_one_out(sample: Sample, problem: Problem, alphas: Array, path: Path) -> Array:
    """Ridge's leave-one-out errors, from each row's leverage under each penalty."""
    factor, to_raw = problem.factor, sample.design.coding.to_raw
    squares, directions, _ = problem.spectrum(alphas.min())
    free = np.zeros((problem.free.shape[1], len(problem.exempt)))
    free[:, problem.exempt] = problem.free.T
    slopes = np.vstack([problem.slopes(directions, response=0.0), free])
    axes = factor.with_intercept(slopes)
    if factor.columns.intercept:
        axes[:, 0] -= factor.matrix[0, -1] / factor.matrix[0, 0]  # centred, not fitted to y
        axes = np.vstack([axes, np.eye(1, axes.shape[1]) / factor.matrix[0, 0]])
    shares = np.ones((len(axes), len(alphas)))
    shares[: len(squares)] = 1 / (squares[:, None] + alphas)
    to_axes = to_raw(np.vstack([axes.T, np.zeros(len(axes))]))
    to_errors = to_raw(np.vstack([-path.coefficients.T, np.ones(len(alphas))]))

    def block_sums(_: slice, block: Block) -> Array:
        left = 1 - np.square(block.times(to_axes)) @ shares
        left[left < 1e-12] = np.nan
        errors = np.square(block.times(to_errors) / left)
        return np.array([errors.sum(axis=0), block.dense[:, 0] ** -2 @ np.square(errors)])

    def sums(rows: Rows) -> Array:
        return rows.total(block_sums, size=2048)

    mean, second = sample.reduce(sums) / factor.weight
    if np.isnan(mean).all():
        raise RegkitError(
            "A row is fitted exactly by unpenalised columns, so it cannot be left out. Use a "
            "number of folds."
        )
    return np.array([mean, np.sqrt((second - mean**2).clip(0) / (factor.nobs - 1))])


def fit_penalised(sample: Sample, settings: Settings) -> Fit:
    refuse_absorbed(sample, settings.method)
    design, rule = sample.design, settings.folds
    exempt = np.isin(design.owners[design.owners >= 0], settings.unpenalized)
    exact_loo = rule is not None and not rule.cv and settings.l1_ratio is None and not design.learns
    folds = None if rule is None or exact_loo else Folds(sample, rule)
    factor, split = (factor_of(sample), None) if folds is None else splitter(folds)
    problem, per_alpha = Problem(factor, settings, exempt), settings.lam_per_alpha(factor)
    alphas = settings.alphas if settings.lams is None else settings.lams / per_alpha
    alphas = problem.grid() if alphas is None else alphas
    path = problem.path(alphas)
    errors, converged, choice, chosen, warnings = None, path.converged, "given", 0, []
    if exact_loo:
        errors = _left_one_out(sample, problem, alphas, path)
    elif folds is not None and split is not None:
        threads = settings.l1_ratio == 1 and len(exempt) > 50 and factor.matrix.size < 5e6
        errors, settled = _cross_validated(
            folds, split, lambda part: Problem(part, settings, exempt).path(alphas), threads
        )
        converged &= settled
    best = sparing = None
    if errors is not None:
        least = int(np.nanargmin(errors[0]))
        within = int(np.argmax(errors[0] <= errors[0, least] + errors[1, least]))
        best, sparing = float(alphas[least]), float(alphas[within])
        chosen = least if settings.rule == "min" else within
        how = "exact leave-one-out" if folds is None else folds.description
        name = "smallest error" if settings.rule == "min" else "one-standard-error rule"
        choice = f"{name} over {len(alphas)} values; {how}" if alphas[1:].size else f"given; {how}"
        if len(alphas) > 1 and chosen in (0, len(alphas) - 1):
            warnings.append(_edge_warning(alphas[chosen], chosen == 0))
    if not converged:
        warnings.append(
            "The solver did not converge: the optimality conditions do not hold to tolerance at "
            "some penalty. Standardise, remove nearly collinear columns, or use a larger penalty."
        )
    alpha, slopes = (
        float(alphas[chosen]),
        path.coefficients[chosen, int(factor.columns.intercept) :],
    )
    fit = from_slopes(sample, settings.method, factor, slopes, problem.df(alpha, slopes))
    penalty = Penalty(
        settings.objective, alpha, alpha * per_alpha, choice, settings.standardize, alphas,
        factor.unshifted(path.coefficients), errors, best, sparing, converged,
    )  # fmt: skip
    exempted = ", ".join(design.formula.labels[t] for t in settings.unpenalized)
    details = (("Not penalised", exempted),) if exempted else ()
    return replace(fit, penalty=penalty, details=details, warnings=(*fit.warnings, *warnings))


def _edge_warning(alpha: float, largest: bool) -> str:
    meaning = (
        "The predictors may add nothing; to try larger penalties, pass a grid as alpha."
        if largest
        else "Less penalty may predict better: pass a grid of smaller values as alpha, or use OLS."
    )
    return (
        f"Cross-validation chose alpha = {alpha:.4g}, the {'largest' if largest else 'smallest'} "
        f"value, at the edge of the grid. {meaning}"
    )
