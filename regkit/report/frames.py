"""A fit as plain DataFrames: by coefficient, as one row, and by observation."""

import numpy as np
import pandas as pd

from regkit.errors import RegkitError, listing
from regkit.fit import Fit
from regkit.inference.projection import residuals
from regkit.inference.wald import coefficient_errors, estimate_table, overall_test, single_df
from regkit.linear.diagnostics.influence import Influence


def tidy(fit: Fit, alpha: float) -> pd.DataFrame:
    index = fit.design.index.rename("term")
    if fit.covariance is None:
        return pd.DataFrame({"estimate": fit.params}, index).reset_index()
    return estimate_table(
        fit.params, coefficient_errors(fit), single_df(fit), alpha, index
    ).reset_index()


def glance(fit: Fit) -> pd.DataFrame:
    test = overall_test(fit) if fit.covariance else None
    row = {
        "nobs": fit.nobs, "df_model": fit.df_model, "df_resid": fit.df_resid,
        "r_squared": fit.rsquared, "adj_r_squared": fit.rsquared_adj, "sigma": fit.scale**0.5,
        "statistic": test.statistic if test else np.nan, "p_value": test.pvalue if test else np.nan,
        "log_lik": fit.llf, "aic": fit.aic, "bic": fit.bic, "ssr": fit.ssr,
    }  # fmt: skip
    return pd.DataFrame([row])


def augment(fit: Fit) -> pd.DataFrame:
    rows = fit.source.in_memory("augment")
    errors = residuals(fit)
    added = {".fitted": rows.response - errors, ".resid": errors}
    if fit.covariance is not None:
        influence = Influence(fit)
        added[".hat"], added[".cooksd"] = influence.hat_matrix_diag, influence.distances
        added[".std_resid"] = influence.resid_studentized_internal
    if taken := [name for name in added if name in rows.table.names]:
        raise RegkitError(
            f"augment would overwrite the data's {listing(taken)}. Rename or drop them."
        )
    frame = rows.table.frame()
    return (frame if rows.positions is None else frame.take(rows.positions)).assign(**added)
