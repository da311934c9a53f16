"""statsmodels' marginal effects, which move each column of the design as if it were alone."""

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice, listing, warn
from regkit.fit import Fit
from regkit.inference.prediction import linear_predictor
from regkit.inference.wald import Estimates, combinations


def column_effects(fit: Fit, x: Array, at: str, dummy: bool) -> tuple[Estimates, pd.Index]:
    """`x` is the design matrix. With `dummy`, a column of 0 and 1 gets a difference."""
    check_choice("at", at, ("overall", "mean", "median"))
    b, rows, formula, link = fit.params, fit.rows, fit.design.formula, fit.link
    if np.isnan(b).any() or fit.absorbed or formula.offsets or rows.weights is not None:
        raise RegkitError(
            "get_margeff takes no weights, offsets, absorbed effects or collinear columns. Use "
            "marginal_effects()."
        )
    _warn_of_shared_columns(fit)
    binary = np.isin(x, (0, 1)).all(axis=0) & dummy
    index = linear_predictor(fit, rows)
    if at != "overall":
        x = (np.mean if at == "mean" else np.median)(x, axis=0, keepdims=True)
        index = x @ b
    slope, bend = link.slope(index).mean(), link.bend(index, np.ones_like(index)) @ x / len(x)
    values, gradients = slope * b, slope * np.eye(len(b)) + np.outer(b, bend)
    for j in np.flatnonzero(binary):
        low = index - x[:, j] * b[j]
        values[j] = np.mean(link.mean(low + b[j]) - link.mean(low))
        gradients[j] = (link.slope(low + b[j]) - link.slope(low)) @ x / len(x)
        gradients[j, j] = link.slope(low + b[j]).mean()
    own = fit.owners >= 0
    return combinations(fit, values[own], gradients[own] @ fit.root.loadings), fit.index[own]


def _warn_of_shared_columns(fit: Fit) -> None:
    formula = fit.design.formula
    used = list(map(formula.reads, formula.terms))
    if shared := [name for name in formula.predictors if sum(name in own for own in used) > 1]:
        warn(
            f"As in statsmodels, get_margeff moves each term alone, though {listing(shared)} is in "
            "several. For its whole effect, use marginal_effects()."
        )
