"""Logistic regression, through the public hook."""

from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.newton import minimise
from regkit.fit import Fit
from regkit.links import LogitLink
from regkit.models.base import Estimator
from regkit.sample.protocol import Sample


def _loss(y: Array, index: Array) -> tuple[Array, Array, Array]:
    p, q = LogitLink().mean(index), LogitLink().mean(-index)
    return np.logaddexp(0, np.where(y == 1, -index, index)), y * q - (1 - y) * p, p * q


class Logit(Estimator):
    """Logistic regression of a 0/1 response.

    Examples
    --------
    >>> rk.Logit("I(wage > 12) ~ educ", data).fit().use_t
    False
    """

    def estimate(self, sample: Sample) -> Fit:
        if sample.sum(lambda batch: np.count_nonzero(batch.response * (1 - batch.response))):
            raise RegkitError(f"{sample.design.response} must be 0 or 1. Write a comparison.")
        fit = minimise(sample, _loss, link=LogitLink(), start=lambda y: 2 * y - 1, dispersion=1)
        loss = fit.measures["loss"]
        return replace(fit, measures={"llf": -loss, "deviance": 2 * loss})
