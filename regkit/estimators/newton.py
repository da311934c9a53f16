"""Newton's method for any loss of a linear index: iteratively reweighted least squares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.step_control import MOST_STEPS, settle
from regkit.fit import Fit, Sampling
from regkit.links import Link
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.scanning import Batch, Working
from regkit.sample.solving import Solution, collinearity, solve

Loss = Callable[[Array, Array], tuple[Array, Array, Array]]

# A row without curvature gets this much, so that its score can pass as a working residual.
_FLAT = 1e-100
_FINITE = float(np.finfo(float).max)


class Tally(float):
    """The loss of some rows, which brings the least of their curvatures through any sum."""

    least = math.inf

    @classmethod
    def of(cls, loss: float, least: float) -> "Tally":
        tally = cls(loss)
        tally.least = least
        return tally

    def __add__(self, other: float) -> "Tally":
        return Tally.of(
            float(self) + float(other), min(self.least, getattr(other, "least", math.inf))
        )

    def __mul__(self, factor: float) -> "Tally":
        return Tally.of(float(self) * factor, self.least)

    __radd__ = __add__


@dataclass(frozen=True)
class Linearised:
    """A loss about some index, as least squares whose solution is Newton's step."""

    loss: Loss
    at: Predictor | Callable[[Array], Array]  # or each row's starting index, from its response
    ignored: Callable[[Batch], Array] | None = None  # marks rows that count for nothing

    def __call__(self, batch: Batch) -> Working:
        response, weights, at = batch.response, batch.weights, self.at
        index = batch.index(at) if isinstance(at, Predictor) else at(response)
        loss, score, curvature = self.loss(response, index)
        if self.ignored is not None:
            out = self.ignored(batch)
            loss, score = np.where(out, 0.0, loss), np.where(out, 0.0, score)
            curvature = np.where(out, np.inf, curvature)
        if (least := curvature.min()) < _FLAT:
            least, curvature = _FLAT, np.maximum(curvature, _FLAT)
        residual = score / curvature
        if not isinstance(at, Predictor):
            residual += index - batch.offset
        if weights is not None:
            loss, curvature = np.einsum("i,i", loss, weights), curvature * weights
            least = curvature.min()
        if self.ignored is not None:
            curvature[out] = 0.0
        return Working(residual, curvature, Tally.of(loss.sum(), least))


class Step(NamedTuple):
    at: Predictor
    loss: float
    solution: Solution  # of the working problem there
    unit: float = 0.0  # a size below which an index need not be known

    @property
    def gain(self) -> float:
        return self.solution.explained

    @property
    def size(self) -> float:
        triangle = self.solution.triangle
        squares = np.square(triangle.matrix[:, :-1] @ self.at.shifted).sum()
        return float(squares + self.unit * self.weight)

    @property
    def weight(self) -> float:
        """The sum of the rows' curvatures."""
        if (absorption := self.solution.sample.absorption) is None:
            return self.solution.triangle.weight
        return float(absorption.totals[0].sum())

    @property
    def reach(self) -> float:
        """A bound on how far the step moves any row's index, since no row gains more than all."""
        return (
            math.sqrt(abs(self.gain) / self.loss.least)
            if isinstance(self.loss, Tally)
            else math.inf
        )


class NotConverged(RegkitError):
    def __init__(self, message: str, last: Step | None = None) -> None:
        super().__init__(message)
        self.last = last


@dataclass(frozen=True)
class Newton:
    """A loss on a sample. `unit` is a size below which an index need not be known."""

    sample: Sample
    loss: Loss
    unit: float = 0.0
    ignored: Callable[[Batch], Array] | None = None

    def guess(self, start: Callable[[Array], Array]) -> Predictor:
        """The step from an index that each row has by its response alone."""
        return solve(self.sample.working(Linearised(self.loss, start, self.ignored))).predictor

    def step(self, at: Predictor, ceiling: float = _FINITE) -> Step | None:
        """The step from a point, unless the loss there is undefined or above the ceiling."""
        working = self.sample.working(Linearised(self.loss, at, self.ignored))
        if not (value := working.loss) <= ceiling:
            return None
        return Step(at, value, solve(working), self.unit)

    def follow(self, step: Step, share: float, ceiling: float) -> Step | None:
        return self.step(step.at.moved(step.solution.predictor, share), ceiling)


def descend(
    sample: Sample, loss: Loss, start: Predictor, unit: float = 0.0, most: int = MOST_STEPS
) -> Step:
    """From `start` to the minimum."""
    newton = Newton(sample, loss, unit)
    if (step := newton.step(start)) is None:
        raise NotConverged("The loss is not finite at the starting values. Check the response.")
    step, converged = settle(step, newton.follow, most)
    if converged:
        return step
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
        effects, handed = predictor.absorbed, design.coding.to_raw(predictor.shifted - shifted)
        if effects is not None:
            pairs = zip(effects.values, sample.level_effects)
            effects = replace(effects, values=[own + part @ handed for own, part in pairs])
        predictor = replace(predictor, shifted=shifted, absorbed=effects)
    params = predictor.unshifted(triangle.columns.shift[:-1], design.formula.intercept)
    params[triangle.aliased] = np.nan
    sampling = Sampling(
        triangle.centred_on(predictor.shifted, params),
        dispersion or 2 * abs(step.loss) / max(sample.nobs - solution.rank, 1),
        np.append(-triangle.shifted, 1.0),
        known=dispersion is not None,
        model_based=dispersion is not None,
    )
    warnings = collinearity(design.names, triangle, predictor.absorbed is not None)
    return Fit(
        sample, predictor, params, solution.rank, link, {"loss": float(step.loss)}, sampling,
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
    first = Newton(sample, loss).guess(start or link.index)
    return fit_at(descend(sample, loss, first, unit=float(not link.is_linear)), link, dispersion)
