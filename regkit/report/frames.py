"""A fit as plain DataFrames: by coefficient, as one row, and by observation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, listing
from regkit.fit import Fit
from regkit.inference.wald import announced_overall, coefficients

# broom's names for the measures of fit, in its order.
_BROOM = {"rsquared": "r_squared", "rsquared_adj": "adj_r_squared", "sigma": "sigma"}


def exponentiated(table: Array) -> Array:
    """A table of estimates as ratios. Errors follow by the delta method; tests are unchanged."""
    table = table.copy()
    with np.errstate(over="ignore"):
        table[:, [0, 4, 5]] = np.exp(table[:, [0, 4, 5]])
    table[:, 1] *= table[:, 0]
    return table


def tidy(fit: Fit, alpha: float, exponentiate: bool = False) -> pd.DataFrame:
    index = fit.index.rename("term")
    if fit.covariance is None:
        values = np.exp(fit.params) if exponentiate else fit.params
        return pd.DataFrame({"estimate": values}, index).reset_index()
    frame = coefficients(fit).frame(alpha, index)
    if exponentiate:
        frame = pd.DataFrame(exponentiated(frame.to_numpy()), index, frame.columns)
    return frame.reset_index()


def glance(fit: Fit) -> pd.DataFrame:
    test, rest = announced_overall(fit) if fit.covariance else None, dict(fit.statistics)
    rest.pop("rsquared_within", None)
    row = {"nobs": fit.nobs, "df_model": fit.df_model, "df_resid": fit.df_resid}
    row |= {column: rest.pop(name) for name, column in _BROOM.items() if name in rest}
    row |= {
        "statistic": test.statistic if test else np.nan,
        "p_value": test.pvalue if test else np.nan,
    }
    row |= {
        "log_lik" if name == "llf" else name: rest.pop(name)
        for name in ("llf", "aic", "bic")
        if name in rest
    }
    return pd.DataFrame([row | rest])


def augment(fit: Fit, added: Mapping[str, Array]) -> pd.DataFrame:
    rows = fit.rows
    if taken := [name for name in added if name in rows.table.names]:
        raise RegkitError(
            f"augment would overwrite the data's {listing(taken)}. Rename or drop them."
        )
    frame = rows.table.frame()
    return (frame if rows.positions is None else frame.take(rows.positions)).assign(**added)
