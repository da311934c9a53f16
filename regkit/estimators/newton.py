"""Newton's method for any loss of a linear index: iteratively reweighted least squares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Fit, Sampling
from regkit.links import Link
from regkit.runtime import progress
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import Solution, collinearity, solve

Loss = Callable[[Array, Array], tuple[Array, Array, Array]]

MOST_STEPS = 100
_MOST_HALVINGS = 40
# A step's gain, over the loss: converged below the first; below the second, if it stops falling.
_CONVERGED, _STALLED = 1e-18, 1e-11
# The square of the rounding in an index, and a rise in the loss that is only rounding.
_ROUNDING, _SLACK = 1e-28, 1e-11
# A row without curvature gets this much, so that its score can pass as a working residual.
_FLAT = 1e-100


@dataclass(frozen=True)
class Linearised:
    """A loss about some index, as least squares whose solution is Newton's step."""

    loss: Loss
    at: Predictor | Callable[[Array], Array]  # or each row's starting index, from its response

    def __call__(self, batch: Batch) -> Working:
        response, weights, at = batch.response, batch.weights, self.at
        index = batch.index(at) if isinstance(at, Predictor) else at(response)
        loss, score, curvature = self.loss(response, index)
        curvature = np.maximum(curvature, _FLAT)
        residual = score / curvature
        if not isinstance(at, Predictor):
            residual += index - batch.offset
        if weights is None:
            return Working(residual, curvature, float(loss.sum()))
        return Working(residual, curvature * weights, float(np.einsum("i,i", loss, weights)))


class Step(NamedTuple):
    at: Predictor
    loss: float
    solution: Solution  # of the working problem there


class NotConverged(RegkitError):
    def __init__(self, message: str, last: Step | None = None) -> None:
        super().__init__(message)
        self.last = last


def _tried(sample: Sample, loss: Loss, at: Predictor, ceiling: float) -> Step | None:
    """The step from a point, unless the loss there is undefined or above the ceiling."""
    working = sample.working(Linearised(loss, at))
    if not (value := working.loss) <= ceiling:
        return None
    return Step(at, value, solve(working))


def descend(
    sample: Sample, loss: Loss, start: Predictor, unit: float = 0.0, most: int = MOST_STEPS
) -> Step:
    """From `start` to the minimum. `unit` is a size below which an index need not be known."""
    step, gain = _tried(sample, loss, start, np.finfo(float).max), math.inf
    if step is None:
        raise NotConverged("The loss is not finite at the starting values. Check the response.")
    with progress("Fitting", None, "step") as advance:
        for _ in range(most):
            triangle, before, gain = step.solution.triangle, gain, step.solution.explained
            size = (
                np.square(triangle.matrix[:, :-1] @ step.at.shifted).sum() + unit * triangle.weight
            )
            floor = _ROUNDING * size
            stalled = before / 2 <= gain <= _STALLED * abs(step.loss) + 1e4 * floor
            if stalled or gain <= _CONVERGED * abs(step.loss) + floor:
                return step
            ceiling = (
                step.loss
                + _SLACK * (abs(step.loss) + math.sqrt(size * abs(step.loss)))
                + 1e14 * floor
            )
            for halvings in range(_MOST_HALVINGS):
                at = step.at.moved(step.solution.predictor, 0.5**halvings)
                if (tried := _tried(sample, loss, at, ceiling)) is not None:
                    break
            if tried is None:
                break
            step = tried
            advance(1)
    raise NotConverged(
        "The fit did not converge: the loss may have no minimum, as when some columns predict the "
        "response perfectly, or its score and curvature may not be its derivatives. Simplify the "
        "model.",
        step,
    )


def fit_at(step: Step, link: Link, dispersion: float | None) -> Fit:
    """The record of a minimum. Without a known `dispersion`, its errors are the sandwich."""
    solution = step.solution
    sample, triangle, design = solution.sample, solution.triangle, solution.sample.design
    predictor = step.at.moved(solution.predictor)
    if len(triangle.aliased):  # a column that is left out hands its part to the others
        shifted = np.zeros(len(triangle.params))
        shifted[triangle.kept] = predictor.shifted[triangle.kept]
        shifted[triangle.kept] += (
            triangle.dependence(triangle.aliased) @ predictor.shifted[triangle.aliased]
        )
        predictor = replace(predictor, shifted=shifted)
    params = predictor.unshifted(triangle.columns.shift[:-1], design.formula.intercept)
    params[triangle.aliased] = np.nan
    sampling = Sampling(
        triangle.centred_on(predictor.shifted, params),
        dispersion or 2 * abs(step.loss) / max(sample.count - solution.rank, 1),
        np.append(-triangle.shifted, 1.0),
        known=dispersion is not None,
        model_based=dispersion is not None,
    )
    warnings = collinearity(design.names, triangle, predictor.absorbed is not None)
    return Fit(
        sample, predictor, params, solution.rank, link, {"loss": step.loss}, sampling,
        warnings=tuple(warnings),
    )  # fmt: skip


def minimise(
    sample: Sample,
    loss: Loss,
    *,
    link: Link | None = None,
    start: Callable[[Array], Array] | None = None,
    dispersion: float | None = None,
) -> Fit:
    """Minimise a sum of losses over the coefficients, by Newton's method with step control.

    Parameters
    ----------
    sample : Sample
        What ``estimate`` was given. Its weights, offset and absorbed effects all apply.
    loss : callable
        From arrays of the response and the linear index to three arrays: each row's loss; its
        score, which is minus the loss's derivative in the index; and its curvature, the second
        derivative, from which the bread is made. To be pickled, it must not be a lambda.
    link : Link, optional
        From the index to the mean, for predictions and effects.
    start : callable, optional
        From the response to a first guess at each row's index; by default, the response.
    dispersion : float, optional
        1 if the loss is minus a log-likelihood. By default errors are the sandwich, HC1.

    Returns
    -------
    Fit

    Examples
    --------
    >>> def squares(response, index):
    ...     return (response - index) ** 2 / 2, response - index, np.ones(len(index))
    >>> class Squares(rk.Estimator):
    ...     def estimate(self, sample):
    ...         return rk.minimise(sample, squares)
    >>> np.allclose(Squares("wage ~ educ", data).fit().bse, small.HC1_se)
    True
    """
    link = link or Link()
    first = solve(sample.working(Linearised(loss, start or link.index))).predictor
    return fit_at(descend(sample, loss, first, unit=float(not link.is_linear)), link, dispersion)
