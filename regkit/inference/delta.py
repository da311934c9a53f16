"""Functions of the coefficients, with their errors by the delta method."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, listing, suggestion, warn
from regkit.fit import Fit
from regkit.inference.prediction import null_direction
from regkit.inference.wald import Estimates, combinations
from regkit.linalg.factor import squared_norms


def estimated(fit: Fit, values: Array, gradients: Array, index: pd.Index) -> Estimates:
    """`gradients` has a row for each value, in the coefficients of the shifted columns."""
    unknown = np.isnan(values)
    if (null := null_direction(fit)) is not None:
        # Gradients are measured in units of their columns, so that no column's units matter.
        norms = np.sqrt(squared_norms(fit.root.matrix.T))[:-1]
        norms = np.where(norms > 0, norms, fit.nobs**0.5 / np.maximum(np.abs(null[0]), 1e-300))
        size = np.abs(gradients / norms).max(axis=1) * np.abs(null[0] * norms).max()
        rounding = 1e-6 * np.abs(gradients) @ np.abs(null[0]) + 1e-11 * size
        unknown |= np.abs(gradients @ null[0]) > rounding
    if unknown.any():
        warn(
            f"The data cannot identify {listing(index[unknown])}, because of collinear columns, "
            "empty cells or separation; the estimate is NaN."
        )
    values = np.where(unknown, np.nan, values)
    return combinations(fit, values, gradients @ fit.root.basis)


def estimate_frame(
    fit: Fit, values: Array, gradients: Array, index: pd.Index, alpha: float
) -> pd.DataFrame:
    if fit.covariance is None:
        return pd.DataFrame({"estimate": values}, index)
    return estimated(fit, values, gradients, index).frame(alpha, index)


def through_link(fit: Fit, index: Array, columns: Array) -> tuple[Array, Array]:
    """The means at some indexes, outcome by outcome, and their gradients. `columns` has the
    shifted model columns that give each index."""
    count, width = len(index), fit.predictor.indexes
    slopes = fit.link.slope(index).reshape(count, -1, width)
    gradients = slopes[:, :, :, None] * columns[:, None, None, :]
    return fit.link.mean(index).ravel(), fit.to_parameters(
        gradients.reshape(-1, *gradients.shape[2:])
    )


def with_outcomes(fit: Fit, index: pd.Index) -> pd.Index:
    """Each label once for each outcome, if there are several."""
    outcomes = list(fit.link.outcomes)
    if not outcomes:
        return index
    frame = index.repeat(len(outcomes)).to_frame(index=False)
    return pd.MultiIndex.from_arrays(
        [*(frame[c] for c in frame), outcomes * len(index)], names=[*index.names, "outcome"]
    )


def absorbed_columns(fit: Fit) -> set[str]:
    formula = fit.design.formula
    terms = formula.absorbed + formula.slopes
    return {name for term in terms for i in term for name in formula.expressions[i].columns}


def check_columns(fit: Fit, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns whose effects are asked for."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    names = [name if name in known else str(name).strip("`") for name in names]
    for name in names:
        if name in absorbed_columns(fit):
            raise RegkitError(
                f"{name!r} is absorbed, so its effect has no standard error. Write it as a term, "
                "as in 'y ~ x * C(year) | firm'."
            )
        if name not in known:
            raise RegkitError(
                f"No regressor uses a column {name!r}. {suggestion(str(name), known)}"
            )
    return names
