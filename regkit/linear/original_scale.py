"""Predictions of a logged response on its own scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.linear_fit import LinearFit, Unweighted
from regkit.estimators.smearing import Smearing
from regkit.estimators.variance_function import VarianceFunction
from regkit.formula.logged import logged_response
from regkit.inference.prediction import linear_predictor
from regkit.sample.rows import Rows


@dataclass(frozen=True)
class _Means:
    logged: tuple[float, float, float]
    smearing: Smearing
    variances: VarianceFunction | None
    unweighted: Unweighted | None
    weights: object

    def __call__(self, fit: LinearFit, rows: Rows) -> Array:
        base, slope, added = self.logged
        spread = replace(fit, saved_variances=self.variances).spread(rows, self.weights)
        factor = self.smearing.factor(spread)
        if self.unweighted and np.isnan(factor).any():
            spread = fit.unweighted_spread(self.unweighted.variances, rows)
            factor = np.where(np.isnan(factor), self.unweighted.smearing.factor(spread), factor)
        return (base ** linear_predictor(fit, rows) * factor - added) / slope


def original_means(fit: LinearFit, weights: object) -> Callable[[LinearFit, Rows], Array]:
    if (logged := logged_response(fit.design)) is None or (smearing := fit.smearing) is None:
        raise RegkitError(
            "scale='original' needs a logged response of one column, such as log(wage + 1); "
            f"this model's is {fit.design.response}."
        )
    return _Means(logged, smearing, fit.variances, fit.unweighted, weights)
