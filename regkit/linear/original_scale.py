"""Predictions of a logged response on its own scale."""

from collections.abc import Callable
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.linear_fit import LinearFit
from regkit.estimators.smearing import Smearing
from regkit.formula.logged import logged_response
from regkit.inference.prediction import linear_predictor
from regkit.sample.rows import Rows


def _means(
    logged: tuple[float, float, float],
    smearing: Smearing,
    weights: object,
    fit: LinearFit,
    rows: Rows,
) -> Array:
    base, slope, added = logged
    factor = smearing.factor(fit.new_weights(rows, weights) ** -0.5)
    if np.isnan(factor).any() and np.isnan(factor).all():
        raise RegkitError(
            "The mean of a logged response depends on each row's variance. Give the new rows the "
            "fit's column of weights, or pass weights= (1 / the relative error variance)."
        )
    return (base ** linear_predictor(fit, rows) * factor - added) / slope


def original_means(fit: LinearFit, weights: object) -> Callable[[LinearFit, Rows], Array]:
    if (logged := logged_response(fit.design)) is None or (smearing := fit.smearing) is None:
        raise RegkitError(
            "scale='original' needs a logged response of one column, such as log(wage + 1); "
            f"this model's is {fit.design.response}."
        )
    return partial(_means, logged, smearing, weights)
