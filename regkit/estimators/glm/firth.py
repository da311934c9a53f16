"""Firth's penalised likelihood for the logit, whose estimates are always finite."""

from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.estimators.glm.maximum import Maximum
from regkit.estimators.glm.problem import Problem
from regkit.estimators.newton import Linearised, NotConverged, Step
from regkit.estimators.step_control import settle
from regkit.linalg.factor import ROUNDING, squared_norms
from regkit.sample.predictor import Predictor
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import solve

_MOST_STEPS = 2000  # the penalty's curvature is only approximated, so convergence is linear


@dataclass(frozen=True)
class _Augmented:
    """Each row with half its leverage added as a success, and half as a failure."""

    plain: Linearised
    basis: Array  # from the raw columns to orthonormal ones

    def __call__(self, batch: Batch) -> Working:
        residual, weights, _ = self.plain(batch)
        assert isinstance(self.plain.at, Predictor)
        index = batch.index(self.plain.at)
        odds = np.exp(-np.abs(index))
        spread = squared_norms(batch.columns.times(self.basis))  # the leverage over the weight
        added = spread * odds / np.square(1 + odds)
        return Working(
            (residual - spread * np.tanh(index / 2) / 2) / (1 + added), weights * (1 + added)
        )


def firth(problem: Problem) -> Maximum:
    sample, newton = problem.sample, problem.newton()
    first = problem.first_step()
    rank = first.solution.rank

    def penalised(step: Step | None, ceiling: float) -> Step | None:
        if step is None or step.solution.rank < rank:
            return None
        triangle = step.solution.triangle
        loss = float(step.loss) + float(np.log(np.abs(triangle.inverse.diagonal())).sum())
        # Nearly collinear columns blur the determinant by more than the last steps change it.
        if not loss <= ceiling + ROUNDING * np.sqrt(np.nansum(triangle.inflation)):
            return None
        basis = sample.design.coding.to_raw(triangle.basis)
        working = sample.working(_Augmented(Linearised(newton.loss, step.at), basis))
        return Step(step.at, loss, solve(working), 1.0)

    def follow(step: Step, share: float, ceiling: float) -> Step | None:
        return penalised(newton.step(step.at.moved(step.solution.predictor, share)), ceiling)

    start = penalised(first, np.inf)
    assert start is not None
    step, converged = settle(start, follow, _MOST_STEPS)
    if not converged:
        raise NotConverged("Firth's fit did not converge. Look for outliers, or use fewer terms.")
    return Maximum(problem, step)
