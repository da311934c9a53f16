"""The choice of a penalty by the held-out deviance, and the record of the fit."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError, collected, listing
from regkit.estimators.glm import estimate
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.maximum import maximise
from regkit.estimators.glm.problem import Problem
from regkit.estimators.glm.response import surveyed
from regkit.estimators.least_squares import refuse_absorbed
from regkit.estimators.likelihood_path.passes import Loss, Passes, column_sums
from regkit.estimators.likelihood_path.solver import ALL, Solver
from regkit.estimators.penalised import chosen_penalty, exemptions, pooled_errors
from regkit.estimators.penalty_path import Settings
from regkit.fit import Fit
from regkit.runtime import serial_blas, tracked
from regkit.sample.folds import Folds, summarised
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample

# Folds share their passes if they are few, resemble the whole, and fit in memory together.
_MOST_SHARED, _ROWS_PER_COLUMN, _MOST_COLUMNS = 30, 8, 400
_NO_FOLDS = np.zeros((0, 1), dtype=bool)


@dataclass(frozen=True, eq=False)
class PenalisedLikelihoodFit(LikelihoodFit):
    spreads: Array = field(default_factory=partial(np.zeros, 0))  # of each model column


def _refuse_separation(problem: Problem, settings: Settings, where: str) -> None:
    """No penalty holds back the terms that are exempt from it."""
    design = problem.sample.design.with_terms(settings.unpenalized)
    if maximise(replace(problem, sample=problem.sample.with_design(design))).problem.ignored:
        raise RegkitError(
            f"The unpenalized terms ({listing(design.formula.labels, quote=False)}) predict "
            f"{design.response} perfectly in some rows{where} (separation), so they have no "
            "finite estimate. Penalise them too, or merge levels."
        )


def _shared(folds: Folds, loss: Loss, settings: Settings) -> Solver | None:
    """A solver for all folds at once, if they allow one."""
    sample, width = folds.sample, len(folds.sample.design.names)
    too_wide = width > min(_MOST_COLUMNS, sample.count / _ROWS_PER_COLUMN)
    if sample.design.learns or folds.count > _MOST_SHARED or too_wide:
        return None
    ids, passes = np.arange(folds.held_out.stop), Passes(sample, folds.held_out.stop)
    trains = np.array([folds.is_training(ids, fold) for fold in folds.held_out])
    if not passes.sums(column_sums)[:, 0, 0].all():
        raise RegkitError("A fold has no rows. Use fewer folds, or give them as a column.")
    solver = Solver(passes, loss, settings, trains)
    return None if solver.is_drowned else solver


def _held_out(passes: Passes, loss: Loss, paths: Array) -> tuple[Array, Array]:
    """Each fold's deviances under its own path, and its weight."""
    deviances = 2 * passes.sums(partial(loss.values, paths))
    return np.where(np.isnan(deviances), np.inf, deviances), passes.sums(column_sums)[:, 0, 0]


def _one_by_one(
    folds: Folds, loss: Loss, settings: Settings, alphas: Array
) -> tuple[Array, list[str]]:
    found, warnings = [], []
    for fold in tracked(folds.held_out, "Cross-validating", folds.count, "fold"):
        with collected() as messages:
            test = folds.test(fold, train := folds.train(fold))
        warnings.append([*messages, *folds.warnings(test)])
        solver = Solver(Passes(train), loss, settings, _NO_FOLDS)
        paths = solver.unrotated(solver.paths(alphas, solver.null()))
        found.append(_held_out(Passes(test), loss, paths))
    return pooled_errors(*map(np.concatenate, zip(*found))), summarised(warnings)


def _objective(ratio: float | None) -> str:
    if ratio is None:
        return "-log L / n + alpha * sum(b^2) / 2; lam = n alpha"
    mixed = f"({ratio:g} sum(|b|) + {(1 - ratio) / 2:g} sum(b^2))"
    return f"-log L / n + alpha * {'sum(|b|)' if ratio == 1 else mixed}; lam = 2n alpha"


def fit_penalised_likelihood(sample: Sample, settings: Settings, model: estimate.Settings) -> Fit:
    refuse_absorbed(sample, settings.method)
    design, loss = sample.design, Loss(model.family, model.link)
    if not design.names:
        raise RegkitError("The formula has no columns. Keep the intercept, or add a term.")
    survey = surveyed(sample, model.family, model.trials, model.quasi)
    folds = None if settings.folds is None else Folds(sample, settings.folds)
    if settings.unpenalized:
        problem = Problem(sample, model.family, model.link, survey.mean)
        _refuse_separation(problem, settings, "")
        for part in () if folds is None else map(folds.train, folds.held_out):
            _refuse_separation(replace(problem, sample=part), settings, " of a training set")
    shared = None if folds is None else _shared(folds, loss, settings)
    solver = shared or Solver(Passes(sample), loss, settings, _NO_FOLDS)
    per_alpha = float(solver.weights[ALL]) * (1 if settings.l1_ratio is None else 2)
    errors, warnings = None, list[str]()
    with serial_blas(solver.passes.threads):
        null = solver.null()
        alphas = settings.alphas if settings.lams is None else settings.lams / per_alpha
        alphas = solver.grid(null) if alphas is None else alphas
        paths = solver.paths(alphas, null)
    if folds is not None and shared is not None:
        first = folds.held_out.start  # in time order, the first fold is never held out
        sums = _held_out(shared.passes, loss, np.roll(paths, first, axis=0))
        errors = pooled_errors(*(part[first:] for part in sums))
    elif folds is not None:
        errors, warnings = _one_by_one(folds, loss, settings, alphas)
    path = solver.unrotated(paths[ALL])
    shift, intercept = design.coding.columns(sample.shift)[:-1], design.formula.intercept
    params = Predictor(path.T).unshifted(shift, intercept).T
    how = "" if folds is None else folds.description
    penalty, chosen, edge = chosen_penalty(settings, alphas, per_alpha, params, errors, how)
    df = solver.df(alphas[chosen], paths[ALL, chosen])
    return PenalisedLikelihoodFit(
        sample, Predictor(path[chosen]), params[chosen], df,
        model.link, method=settings.method, warnings=(*warnings, *edge),
        details=(*estimate.details(sample, model), *exemptions(design, settings)),
        penalty=replace(penalty, objective=_objective(settings.l1_ratio)),
        family=model.family, weighted_mean=survey.mean, trials_column=model.trials,
        quasi=model.quasi or bool(survey.fraction), spreads=solver.spreads,
    )  # fmt: skip
