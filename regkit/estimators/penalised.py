"""Ridge, Lasso and the elastic net: the choice of a penalty, and the record of the fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.errors import collected
from regkit.estimators.least_squares import from_slopes, refuse_absorbed
from regkit.estimators.leave_one_out import has_shortcut, left_one_out
from regkit.estimators.linear_fit import LinearFit
from regkit.estimators.penalty_path import Path, Problem, Settings
from regkit.estimators.splits import Split, splitter
from regkit.fit import Penalty
from regkit.linalg.factor import Factor
from regkit.runtime import in_threads, serial_blas, tracked
from regkit.sample.folds import Folds, summarised
from regkit.sample.protocol import Sample
from regkit.sample.reduction import factor_of


def _cross_validated(
    folds: Folds, split: Callable[[int], Split], solve: Callable[[Factor], Path], threads: bool
) -> tuple[Array, bool, list[str]]:
    """Each penalty's mean error and its standard error; whether all converged; any warnings."""

    def held_out(fold: int) -> tuple[Array, float, bool, list[str]]:
        with collected() as warnings:
            factor, errors = split(fold)
        path = solve(factor)
        return *errors(path.shifted), path.converged, warnings

    each: Any = in_threads if threads else map
    with serial_blas(threads):
        found = list(
            tracked(each(held_out, folds.held_out), "Cross-validating", folds.count, "fold")
        )
    *parts, warnings = zip(*found)
    squares, weights, converged = map(np.array, parts)
    mean = squares.sum(axis=0) / weights.sum()
    spread = weights @ (squares / weights[:, None] - mean) ** 2 / weights.sum()
    return (
        np.array([mean, np.sqrt(spread / (folds.count - 1))]),
        bool(converged.all()),
        summarised(warnings),
    )


def fit_penalised(sample: Sample, settings: Settings) -> LinearFit:
    refuse_absorbed(sample, settings.method)
    design, rule = sample.design, settings.folds
    exempt = np.isin(design.owners[design.owners >= 0], settings.unpenalized)
    exact_loo = has_shortcut(sample, settings)
    folds = None if rule is None or exact_loo else Folds(sample, rule)
    # Folds go to threads if each is worth the handing over, and several fit in memory.
    cells = len(exempt) * min(len(exempt), sample.count)
    threads = folds is not None and sample.uses_threads and 2500 < cells < 2e7
    with serial_blas(threads and sample.count * cells < 2e9):
        factor, split = (factor_of(sample), None) if folds is None else splitter(folds)
        problem, per_alpha = Problem(factor, settings, exempt), settings.lam_per_alpha(factor)
        alphas = settings.alphas if settings.lams is None else settings.lams / per_alpha
        alphas = problem.grid() if alphas is None else alphas
        path = problem.path(alphas)
    errors, converged, choice, chosen = None, path.converged, "given", 0
    warnings: list[str] = []
    if exact_loo:
        errors = left_one_out(sample, problem, alphas, path)
    elif folds is not None and split is not None:
        errors, settled, warnings = _cross_validated(
            folds, split, lambda part: Problem(part, settings, exempt).path(alphas), threads
        )
        converged &= settled
    best = sparing = None
    if errors is not None:
        least = int(np.argmin(errors[0]))
        within = int(np.argmax(errors[0] <= errors[0, least] + errors[1, least]))
        best, sparing = float(alphas[least]), float(alphas[within])
        chosen = least if settings.rule == "min" else within
        how = "leave-one-out" if folds is None else folds.description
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
        path.shifted[chosen, int(factor.columns.intercept) :],
    )
    fit = from_slopes(sample, settings.method, factor, slopes, problem.df(alpha, slopes))
    penalty = Penalty(
        settings.objective, alpha, alpha * per_alpha, choice, settings.standardize, alphas,
        factor.unshifted(path.shifted), errors, best, sparing, converged,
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
