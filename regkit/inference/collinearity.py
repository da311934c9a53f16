"""Variance inflation and the condition number, from the factor alone."""

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, listing, warn
from regkit.fit import Fit
from regkit.labelling import frame_of
from regkit.linalg.factor import Triangle, squared_norms
from regkit.linalg.subspace import remove, upper_factor

# A column with this share of the constant stands in for the intercept.
_PART_OF_CONSTANT = 1e-7
_SINGULAR_VALUE_TOLERANCE = 1e-6  # a condition number is read to a digit or two


def _centred(fit: Fit, triangle: Triangle) -> tuple[Array, Array]:
    """The factor's columns less their means, and which columns have no inflation to report."""
    columns, undefined = triangle.matrix[: triangle.rank, :-1], np.isnan(triangle.params)
    if triangle.columns.intercept:
        undefined[0] = True
        return columns[1:], undefined
    if fit.spans_constant and fit.absorbed is None:
        # The columns that stand in for the intercept are left out, as the intercept would be.
        constant = triangle.columns.means[:-1] @ triangle.basis
        constant /= np.linalg.norm(constant)
        shares = np.abs(triangle.basis @ constant) * np.sqrt(squared_norms(columns.T))
        return remove(constant[:, None], columns), undefined | (shares > _PART_OF_CONSTANT)
    return columns, undefined


def column_inflation(fit: Fit) -> Array:
    """The variance inflation factor of each coefficient; NaN where it has none."""
    if fit.one_index is not fit:
        return fit.by_parameter(column_inflation(fit.one_index))
    triangle = fit.curvature
    if triangle is None or (fit.covariance is None and len(triangle.aliased)):
        return np.full(len(fit.params), np.nan)
    columns, undefined = _centred(fit, triangle)
    return np.where(undefined, np.nan, squared_norms(columns.T) * squared_norms(triangle.basis))


def _log_volume(columns: Array) -> float:
    return float(np.log(np.abs(upper_factor(columns).diagonal())).sum())


def term_inflation(fit: Fit) -> pd.DataFrame:
    """The generalised variance inflation factor of Fox and Monette, for each term."""
    fit = fit.one_index
    triangle, design = fit.curvature, fit.design
    if triangle is None:
        raise RegkitError(
            "Variance inflation is not defined for this fit, as with more columns than rows. "
            "Look at a model with fewer terms."
        )
    columns, undefined = _centred(fit, triangle)
    singles = squared_norms(columns.T) * squared_norms(triangle.basis)
    values = np.full((len(design.term_columns), 3), np.nan)
    for row, own in zip(values, design.term_columns):
        own = own[~np.isnan(triangle.params[own])]
        row[1] = len(own)
        if len(own) and not undefined[own].any():
            log = np.log(singles[own[0]]) / 2
            if len(own) > 1:
                # A term and the rest inflate each other equally, so the narrower will do.
                others = ~undefined
                others[own] = False
                rest = others.nonzero()[0]
                whole = len(own) + len(rest) + triangle.columns.intercept == triangle.rank
                side = rest if whole and len(rest) < len(own) else own
                log = _log_volume(columns[:, side]) + _log_volume(triangle.basis[side].T)
            row[0], row[2] = np.exp(min(2 * log, 709)), np.exp(log / len(own))
    return frame_of(dict(zip(["vif", "df", "adjusted"], values.T)), design.formula.labels, ["df"])


def checked_inflation(fit: Fit) -> pd.DataFrame:
    table = term_inflation(fit)
    if (undefined := np.isnan(table["vif"].to_numpy())).any():
        warn(
            f"The VIF of {listing(table.index[undefined], quote=False)} is NaN: it is exactly "
            "collinear with earlier terms, or stands in for the intercept."
        )
    return table


def _largest_singular_value(matrix: Array) -> float:
    if len(matrix) < 300:
        return float(np.linalg.norm(matrix, 2))
    from scipy.sparse.linalg import svds

    return float(
        svds(
            matrix,
            1,
            tol=_SINGULAR_VALUE_TOLERANCE,
            v0=np.ones(len(matrix)),
            return_singular_vectors=False,
        )[0]
    )


def condition_number(fit: Fit, scaled: bool) -> float:
    """Of the weighted, uncentred columns that have estimates; `scaled` gives each unit length."""
    triangle = fit.root
    columns = triangle.matrix[: triangle.rank, triangle.kept]
    if triangle.columns.intercept:
        columns[0] += columns[0, 0] * triangle.columns.shift[triangle.kept]
    if not columns.size:
        return np.nan
    norms = np.sqrt(squared_norms(columns.T)) if scaled else np.ones(triangle.rank)
    # The two norms stay accurate where the smallest singular value would be lost in rounding.
    inverse = triangle.loadings[triangle.kept] * norms[:, None]
    return _largest_singular_value(columns / norms) * _largest_singular_value(inverse)
