"""From a sample and a family to the record of a fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.errors import counted, listing
from regkit.estimators.glm.dispersion import with_best_alpha
from regkit.estimators.glm.families import BinomialFamily, Family, PoissonFamily
from regkit.estimators.glm.firth import firth
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.maximum import Maximum, complete_separation, maximise
from regkit.estimators.glm.problem import Problem
from regkit.estimators.glm.response import event_of, surveyed
from regkit.estimators.glm.separation import Limit, involved, null_basis, unweighted
from regkit.estimators.glm.uninformative import NO_INFORMATION, SEPARATED, without_one_sided_levels
from regkit.estimators.least_squares import degeneracy, refuse_absorbed
from regkit.estimators.newton import Step, fit_at
from regkit.fit import Covariance, Fit
from regkit.links import Link
from regkit.sample.protocol import Sample
from regkit.sample.solving import collinearity
from regkit.sample.thinning import gathered, thinning_step

_CANONICAL = {
    "gaussian": "identity", "binomial": "logit", "poisson": "log", "gamma": "inverse",
    "inverse_gaussian": "inverse_squared",
}  # fmt: skip
# The bias of a binary model's slopes is about one part in the rows for each absorbed effect.
_SHORT_PANEL = 20
_PERFECT = 1e-26  # Pearson's statistic over the squared indexes, where it is only their rounding


@dataclass(frozen=True)
class Settings:
    family: Family
    link: Link
    trials: str | None = None
    quasi: bool = False
    firth: bool = False
    estimates_alpha: bool = False
    observed: bool = False  # whether errors come from the observed information
    fits_index: bool = False
    offset_columns: Mapping[str, str] = field(default_factory=dict)


def _maximum(problem: Problem, settings: Settings) -> Maximum:
    if settings.firth:
        refuse_absorbed(problem.sample, "firth=True")
        return firth(problem)
    found = with_best_alpha(problem) if settings.estimates_alpha else maximise(problem)
    problem = found.problem
    canonical = _CANONICAL.get(problem.family.name) == problem.link.name
    if canonical or (settings.observed and problem.is_concave):
        return found
    return replace(found, step=problem.newton(observed=False).step(found.predictor) or found.step)


def _dispersion(step: Step, df_resid: float) -> float:
    """Pearson's statistic is the working problem's sum of squares."""
    pearson = step.solution.triangle.ssr + step.gain
    return math.nan if df_resid <= 0 else pearson / df_resid * (pearson > _PERFECT * step.size)


def glm(sample: Sample, settings: Settings) -> LikelihoodFit:
    family, link, design = settings.family, settings.link, sample.design
    every = 0 if design.formula.absorbed else thinning_step(sample)
    survey = surveyed(sample, family, settings.trials, settings.quasi, every)
    few = gathered(sample, survey.thinned) if every else None
    problem, one_sided = Problem(sample, family, link, survey.mean, few=few), list[Array]()
    if design.formula.absorbed and not settings.firth:
        informative, one_sided = without_one_sided_levels(problem)
        if informative is None:
            raise complete_separation(problem)
        problem = replace(problem, sample=informative)
    found = _maximum(problem, settings)
    used, step, limit = found.problem.sample, found.step, found.problem.ignored
    assert limit is None or isinstance(limit, Limit)
    fit = fit_at(step, link, 1.0)
    fit = _with_separation(fit, limit, problem.sample, isinstance(family, BinomialFamily))
    assert fit.sampling is not None
    sampling, warnings = fit.sampling, list(fit.warnings)
    if settings.quasi or not family.is_discrete:
        dispersion = _dispersion(step, fit.df_resid)
        sampling = replace(sampling, dispersion=dispersion, known=False)
        warnings += degeneracy(design.response, dispersion, (1.0, 1.0, True), fit.df_resid)
    elif survey.fraction:  # amounts have units, so a variance equal to the mean means nothing
        sampling = replace(sampling, model_based=False)
    if design.formula.absorbed:
        warnings += _incidental(fit, settings)
    if settings.estimates_alpha and isinstance(found.problem.family, PoissonFamily):
        warnings.append(
            "The counts vary no more than the Poisson allows, so the dispersion is 0 and this is "
            "the Poisson fit."
        )
    parts: dict[str, Any] = {f.name: getattr(fit, f.name) for f in fields(Fit)} | {
        "measures": {"deviance": math.nan if settings.firth else max(2 * float(step.loss), 0.0)},
        "sampling": sampling,
        "covariance": Covariance(use_t=not sampling.known) if sampling.model_based else None,
        "nuisance_df": fit.nuisance_df + settings.estimates_alpha,
        "details": details(used, settings, sampling.model_based),
        "warnings": tuple(warnings),
    }
    mean = survey.mean if used is sample else surveyed(used, family, settings.trials, True).mean
    return LikelihoodFit(
        **parts, family=found.problem.family, weighted_mean=mean, trials_column=settings.trials,
        quasi=settings.quasi, firth=settings.firth, estimates_alpha=settings.estimates_alpha,
        fits_index=settings.fits_index, limit=limit, one_sided=one_sided,
        offset_columns=settings.offset_columns,
    )  # fmt: skip


def _with_separation(fit: Fit, limit: Limit | None, before: Sample, binary: bool) -> Fit:
    """With NaN for what has no finite estimate. `before` has any separated rows that it lacks."""
    count = limit.count if limit else before.count - fit.sample("This").count
    if not count:
        return fit
    assert fit.sampling is not None
    root, solution, params = fit.sampling.root, unweighted(before), fit.params.copy()
    whole = solution.triangle
    if limit is None:  # criteria and tests count the parameters that went with the rows
        fit = replace(fit, nuisance_df=solution.rank - int(fit.df))
        undefined = involved(null_basis(root, np.setdiff1d(root.aliased, whole.aliased)), whole)
    else:
        undefined, fit = (
            limit.undefined,
            replace(fit, predictor=limit.far(root.shifted), df=limit.rank),
        )
    params[undefined] = np.nan
    names = listing([fit.names[j] for j in undefined], 8, quote=False)
    text = f"{fit.design.response} is predicted perfectly in {counted(count, 'row')} (separation)"
    if not len(undefined):
        text += ", by the absorbed effects together. The estimates are as without those rows."
    else:
        has, it = ("has", "It is") if len(undefined) == 1 else ("have", "They are")
        way = "use firth=True" if binary and limit and fit.link.name == "logit" else "use a penalty"
        text += (
            f", so {names} {has} no finite estimate. {it} NaN, and the others are as without "
            f"those rows. For finite estimates, merge levels or {way if limit else 'drop terms'}."
        )
    collinear = collinearity(fit.names, whole, fit.absorbed is not None)
    return replace(fit, params=params, warnings=(*collinear, text))


def _incidental(fit: Fit, settings: Settings) -> list[str]:
    assert fit.absorbed is not None
    rows = fit.nobs / max(fit.absorbed.rank, 1)
    if settings.estimates_alpha and rows < _SHORT_PANEL:
        return [
            f"With {rows:.1f} rows for each absorbed effect the dispersion is too small (the "
            "incidental-parameter problem), and so are the errors. Use rk.Poisson, with clustered "
            "errors."
        ]
    if not isinstance(settings.family, BinomialFamily) or not len(fit.params):
        return []
    if settings.trials:
        rows *= fit.sample("This").sum(lambda batch: batch.weights.sum()) / fit.nobs  # type: ignore[union-attr]
    return [
        f"With {rows:.1f} outcomes for each absorbed effect the slopes are biased away from zero, "
        f"by roughly {1 / max(rows - 1, 1):.0%} (the incidental-parameter problem), however many "
        "levels there are. A linear model of the same formula has no such bias."
    ] * bool(rows < _SHORT_PANEL)


def details(sample: Sample, settings: Settings, counts: bool = True) -> tuple[tuple[str, str], ...]:
    family = settings.family
    name = f"{'quasi-' * (settings.quasi and family.is_discrete)}{family.name.replace('_', ' ')}"
    if family.name == "tweedie":
        name += f" of power {family.power:g}"  # type: ignore[attr-defined]
    lines = [
        (
            "Family",
            f"{name}, {settings.link.name} link{', with the penalty of Firth' * settings.firth}",
        )
    ]
    if settings.trials:
        lines.append(("Trials", settings.trials.strip("()")))
    elif isinstance(family, BinomialFamily) and not settings.quasi:
        lines.append(("Event", f"{sample.design.response} = {event_of(sample)}"))
    if not counts:
        lines.append(("Response", "not whole counts, so errors are robust"))
    reasons = sample.ledger.reasons
    if lost := reasons.get(NO_INFORMATION, 0) + reasons.get(SEPARATED, 0):
        lines.append(("No information", f"{counted(lost, 'row')}, which are fitted perfectly"))
    return tuple(lines)
