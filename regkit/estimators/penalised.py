"""Ridge, Lasso and the elastic net: the choice of a penalty, and the record of the fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import collected
from regkit.estimators.least_squares import from_slopes, refuse_absorbed
from regkit.estimators.leave_one_out import has_shortcut, left_one_out
from regkit.estimators.linear_fit import LinearFit
from regkit.estimators.penalty_path import Path, Problem, Settings
from regkit.estimators.splits import Split, splitter
from regkit.fit import Penalty
from regkit.formula.design import Design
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

    with serial_blas(threads):
        each = in_threads(held_out, folds.held_out, threads)
        found = list(tracked(each, "Cross-validating", folds.count, "fold"))
    *parts, warnings = zip(*found)
    squares, weights, converged = map(np.array, parts)
    return pooled_errors(squares, weights), bool(converged.all()), summarised(warnings)


def pooled_errors(losses: Array, weights: Array) -> Array:
    """Each penalty's mean loss and its standard error, from each fold's sums and weight."""
    mean = losses.sum(axis=0) / weights.sum()
    with np.errstate(invalid="ignore", over="ignore"):  # a held-out loss may be infinite
        spread = weights @ (losses / weights[:, None] - mean) ** 2 / weights.sum()
    return np.array([mean, np.sqrt(spread / (len(weights) - 1))])


def chosen_penalty(
    settings: Settings, alphas: Array, per_alpha: float, path: Array, errors: Array | None, how: str
) -> tuple[Penalty, int, list[str]]:
    """The record of the penalty, its place in the grid, and any warning. `how` names the folds."""
    best = sparing = None
    choice, chosen, warnings = "given", 0, []
    if errors is not None:
        least = int(np.argmin(errors[0]))
        within = int(np.argmax(errors[0] <= errors[0, least] + errors[1, least]))
        best, sparing = float(alphas[least]), float(alphas[within])
        chosen = least if settings.rule == "min" else within
        name = "smallest error" if settings.rule == "min" else "one-standard-error rule"
        choice = f"{name} over {len(alphas)} values; {how}" if alphas[1:].size else f"given; {how}"
        if len(alphas) > 1 and chosen in (0, len(alphas) - 1):
            warnings.append(_edge_warning(alphas[chosen], chosen == 0))
    alpha = float(alphas[chosen])
    penalty = Penalty(
        settings.objective, alpha, alpha * per_alpha, choice, settings.standardize, alphas, path,
        errors, best, sparing,
    )  # fmt: skip
    return penalty, chosen, warnings


def exemptions(design: Design, settings: Settings) -> tuple[tuple[str, str], ...]:
    exempted = ", ".join(design.formula.labels[t] for t in settings.unpenalized)
    return (("Not penalised", exempted),) if exempted else ()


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
    errors, converged = None, path.converged
    warnings: list[str] = []
    if exact_loo:
        errors = left_one_out(sample, problem, alphas, path)
    elif folds is not None and split is not None:
        errors, settled, warnings = _cross_validated(
            folds, split, lambda part: Problem(part, settings, exempt).path(alphas), threads
        )
        converged &= settled
    how = "leave-one-out" if folds is None else folds.description
    params = factor.unshifted(path.shifted)
    penalty, chosen, edge = chosen_penalty(settings, alphas, per_alpha, params, errors, how)
    warnings += edge
    if not converged:
        warnings.append(
            "The solver did not converge: the optimality conditions do not hold to tolerance at "
            "some penalty. Standardise, remove nearly collinear columns, or use a larger penalty."
        )
    slopes = path.shifted[chosen, int(factor.columns.intercept) :]
    fit = from_slopes(sample, settings.method, factor, slopes, problem.df(penalty.alpha, slopes))
    penalty, details = replace(penalty, converged=converged), exemptions(design, settings)
    return replace(fit, penalty=penalty, details=details, warnings=(*fit.warnings, *warnings))


def _edge_warning(alpha: float, largest: bool) -> str:
    meaning = (
        "The predictors may add nothing; to try larger penalties, pass a grid as alpha."
        if largest
        else "Less penalty may predict better: pass a grid of smaller values as alpha, or use none."
    )
    return (
        f"Cross-validation chose alpha = {alpha:.4g}, the {'largest' if largest else 'smallest'} "
        f"value, at the edge of the grid. {meaning}"
    )
