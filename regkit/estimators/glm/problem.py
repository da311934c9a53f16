"""A family's loss on a sample, and where to start on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.glm.families import Family, PoissonFamily
from regkit.estimators.glm.scaling import scaled_start
from regkit.estimators.newton import Newton, Step
from regkit.estimators.step_control import settle
from regkit.links import InverseLink, InverseSquaredLink, Link, LogLink, SqrtLink
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch

# A gain of this share of one row's loss is far below sampling error; a diverging level gains more.
_ROUGH_STEPS, _ROUGH = 7, 0.02


@dataclass(frozen=True)
class Problem:
    sample: Sample
    family: Family
    link: Link
    mean: float  # of the response
    ignored: Callable[[Batch], Array] | None = None
    few: Rows | None = None  # some of many rows, to start on

    @property
    def is_concave(self) -> bool:
        return self.link.name in self.family.concave

    def newton(self, observed: bool | None = None) -> Newton:
        """By default on the observed information if that is sure to be positive."""
        observed = self.is_concave if observed is None else observed
        loss = partial(self.family.loss, self.link, observed=observed)
        has_units = self.link.is_linear or isinstance(
            self.link, InverseLink | InverseSquaredLink | SqrtLink
        )
        return Newton(self.sample, loss, float(not has_units), self.ignored)

    def first_step(self, start: Predictor | None = None) -> Step:
        """From the first of several starts at which every row has a possible mean."""
        newton = self.newton()
        quick = self._from_scaling if self.sample.design.formula.absorbed else self._from_few_rows
        for find in (lambda: start, quick, self._from_responses, self._from_mean):
            if (at := find()) is not None and (step := newton.step(at)) is not None:
                return step
        raise RegkitError(
            f"No start was found at which the {self.link.name} link gives every row a mean that "
            f"the {self.family.name} family can have. Use another link, such as the log, and give "
            "the model an intercept."
        )

    def _from_responses(self) -> Predictor | None:
        with np.errstate(all="ignore"):
            if not np.isfinite(self.link.index(np.array([self.mean]))[0]):
                return None
        start = partial(_start, self.family, self.link, self.mean)
        return self.newton(observed=False).guess(start)

    def _from_mean(self) -> Predictor:
        """The nearest to a constant mean, which is possible if any is."""
        with np.errstate(all="ignore"):
            index = np.nan_to_num(self.link.index(np.array([self.mean]))[0], posinf=0, neginf=0)
        return Newton(self.sample, _stay, 0.0, self.ignored).guess(partial(_constant, index))

    def _from_scaling(self) -> Predictor | None:
        sample = self.sample
        poisson = (self.family, self.link) == (PoissonFamily(), LogLink())
        if not poisson or any(sample.design.formula.slopes):
            return None
        return next(iter(sample.reduce(partial(scaled_start, sample.count))), None)

    def _from_few_rows(self) -> Predictor | None:
        """The estimates on some rows, unless those may have none."""
        if self.few is None or self.ignored:
            return None
        few = replace(self, sample=self.few, few=None)
        at, newton = few._from_responses(), few.newton()
        step = None if at is None else newton.step(at)
        for _ in range(_ROUGH_STEPS):
            if step is None:
                break
            if step.gain < _ROUGH * step.loss / self.few.count:
                return step.at.moved(step.solution.predictor)
            step = settle(step, newton.follow, 1)[0]
        return None


def weighted_sums(batch: Batch, *values: Array) -> Array:
    weights = batch.weights
    return np.array([v.sum() if weights is None else np.einsum("i,i", v, weights) for v in values])


def _start(family: Family, link: Link, mean: float, response: Array) -> Array:
    return link.index(family.start(response, mean))


def _constant(index: float, response: Array) -> Array:
    return np.full(len(response), index)


def _stay(response: Array, index: Array) -> tuple[Array, Array, Array]:
    return 0 * index, 0 * index, np.ones(len(index))
