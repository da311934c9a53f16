"""The maximum of a family's likelihood, or its limit where some estimates diverge."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.glm.problem import Problem
from regkit.estimators.glm.separation import (
    STILL,
    Limit,
    Suspects,
    find_limit,
    is_complete,
    rests_on,
)
from regkit.estimators.glm.uninformative import SEPARATED, separated_rows
from regkit.estimators.newton import Loss, Newton, NotConverged, Step
from regkit.estimators.step_control import settle
from regkit.links import Link
from regkit.sample.predictor import Predictor
from regkit.sample.scanning import Batch

# Estimates that exist are reached within one round as a rule. After each, separation is sought.
_STEPS, _ROUNDS = 11, 25
_SCORING_ROUNDS = 3  # on the expected information, where the observed may be negative
_LEAST_CURVATURE = 0.1  # of the expected, after that
# An index this near the end of its range, relative to the typical index, has run into it.
_AT_END = 1e-7
# A curvature this small beside the mean one is that of a mean that has run off to zero.
_VANISHED = 1e-18


def complete_separation(problem: Problem) -> RegkitError:
    design = problem.sample.design
    cause, ways = "The columns", "a penalty, as in rk.Ridge(..., family=...)"
    if design.formula.absorbed:
        cause, ways = "The columns and absorbed effects", "fewer absorbed effects"
    elif problem.family.name == "binomial":
        ways = f"rk.Logit with firth=True, {ways}"
    return RegkitError(
        f"{cause} predict {design.response} perfectly in every row (complete separation), so no "
        f"coefficient has a finite estimate. Use {ways}, or fewer terms."
    )


@dataclass(frozen=True)
class Maximum:
    problem: Problem  # less any separated rows, which it ignores or its sample lacks
    step: Step

    @property
    def predictor(self) -> Predictor:
        return self.step.at.moved(self.step.solution.predictor)


def _floored(expected: Loss, observed: Loss, y: Array, index: Array) -> tuple[Array, Array, Array]:
    """A curvature that is never below the true one, so that no step overshoots."""
    loss, score, curvature = observed(y, index)
    return loss, score, np.maximum(curvature, _LEAST_CURVATURE * expected(y, index)[2])


def _cautious(problem: Problem) -> Newton:
    expected, observed = problem.newton(False), problem.newton(True)
    return replace(expected, loss=partial(_floored, expected.loss, observed.loss))


def _without_separated(problem: Problem, step: Step) -> Maximum | None:
    """The problem less rows that are newly found to be separated, and a step on it."""
    sample, suspects = problem.sample, Suspects.at_step(problem, step)
    if len(problem.family.edges) > 1 and is_complete(sample, suspects):
        raise complete_separation(problem)
    if sample.design.formula.absorbed:
        if (separated := separated_rows(sample, suspects)) is None:
            return None
        if separated.all():
            raise complete_separation(problem)
        keep = sample.in_memory("This").as_column(~separated)
        problem = replace(problem, sample=sample.where(keep, (), SEPARATED, relearn=False))
        return Maximum(problem, problem.first_step())
    limit = find_limit(sample, suspects)
    if limit is None or (
        isinstance(problem.ignored, Limit) and limit.count <= problem.ignored.count
    ):
        return None
    if limit.count == sample.count:
        raise complete_separation(problem)
    problem = replace(problem, ignored=limit)
    return Maximum(problem, problem.first_step(step.at))


def maximise(problem: Problem, start: Predictor | None = None) -> Maximum:
    step, newton = problem.first_step(start), problem.newton()
    can_separate = problem.family.sides(problem.link, np.array(problem.family.edges)).any()
    for number in range(_ROUNDS):
        if number >= _SCORING_ROUNDS and not problem.is_concave:
            newton = _cautious(problem)
            step = newton.step(step.at) or step
        before, (step, converged) = step, settle(step, newton.follow, _STEPS)
        certain = converged and step.reach < STILL
        if can_separate and not certain and (less := _without_separated(problem, step)):
            problem, step, newton = less.problem, less.step, less.problem.newton()
        elif converged or step is before:
            break
    if not converged or _is_at_an_end(problem, step):
        raise NotConverged(_cause(problem))
    return Maximum(problem, step)


def _ends(problem: Problem) -> Array:
    """The finite indexes past which the link gives a mean that the family cannot have."""
    with np.errstate(all="ignore"):
        ends = problem.link.index(np.array(problem.family.edges))
    return ends[np.isfinite(ends)]


def _near(at: Predictor, ends: Array, gap: float, batch: Batch) -> int:
    return int(np.count_nonzero(np.abs(batch.index(at)[:, None] - ends) < gap))


def _is_at_an_end(problem: Problem, step: Step) -> bool:
    """Whether the likelihood was still rising when some means reached the end of their range."""
    if len(ends := _ends(problem)):
        gap = _AT_END * np.abs(problem.link.index(np.array([problem.mean])) - ends).min()
        return bool(problem.sample.sum(partial(_near, step.at, ends, gap)))
    if problem.family.edges or type(problem.link) is Link:
        return False
    sample, least = problem.sample, _VANISHED * step.weight / problem.sample.count
    if getattr(step.loss, "least", 0.0) > least:
        return False
    return rests_on(sample, replace(Suspects.at_step(problem, step), negligible=least).faint)


def _cause(problem: Problem) -> str:
    family, link = problem.family.name, problem.link.name
    if problem.is_concave and not len(_ends(problem)):
        return (
            "The fit did not converge, most likely because a few extreme rows or nearly collinear "
            "columns leave the likelihood almost flat. Look for outliers, or use fewer terms."
        )
    other = {"binomial": "link='logit'", "gaussian": "rk.Poisson, or link='identity'"}
    return (
        f"The fit did not converge, most likely because the best {family} fit takes some means to "
        f"the end of what the {link} link allows, where standard errors do not hold. Use "
        f"{other.get(family, 'fewer terms' if link == 'log' else 'the log link')}."
    )
