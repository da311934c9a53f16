"""ANOVA tables in the shapes that statsmodels gives them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from regkit.errors import RegkitError, check_choice, warn
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import with_covariance
from regkit.inference.distributions import f_pvalue
from regkit.inference.hypotheses import Hypothesis, joint_hypothesis
from regkit.inference.nested import nested_tests
from regkit.inference.terms import TYPES
from regkit.linear.anova import anova


def by_term(fit: LinearFit, typ: int | str, robust: str | None) -> pd.DataFrame:
    check_choice("typ", typ, TYPES)
    if robust is not None:
        check_choice("robust", str(robust).lower(), ("hc0", "hc1", "hc2", "hc3"))
    if TYPES[typ] == 1:
        if robust or fit.is_robust:
            warn(
                "As in statsmodels, a table of type 1 assumes classical errors. For one that "
                "follows a robust covariance, use the result's anova(1)."
            )
        table = anova(with_covariance(fit, "nonrobust", None, True), 1)
        table = table.assign(mean_sq=table["sum_sq"] / table["df"])
        return table[["df", "sum_sq", "mean_sq", "F", "PR(>F)"]].rename_axis(columns=None)
    fit = with_covariance(fit, robust and robust.upper(), None, True) if robust else fit
    if TYPES[typ] == 3:
        return _as_coded(fit)
    table = anova(fit, 2)
    if fit.is_robust:  # statsmodels works these back from F
        table["sum_sq"] = (table["F"] * table["df"] * fit.scale).mask(
            np.arange(len(table)) == len(table) - 1, fit.ssr
        )
    return table.rename_axis(columns=None)


def _as_coded(fit: LinearFit) -> pd.DataFrame:
    """Each term's coefficients against zero, under the formula's own contrasts."""
    refuse_after_search(fit, "An ANOVA table")
    formula = fit.design.formula
    labels = {-1: "Intercept"} if formula.intercept else {}
    labels |= enumerate(formula.labels)
    unit, rows = np.eye(len(fit.params)), []
    for term, label in labels.items():
        if np.isnan(fit.params[fit.owners == term]).any():
            raise RegkitError(
                f"{label} has collinear columns or empty cells, so type 3 would depend on the "
                "order of the terms. Use typ=2."
            )
        matrix = unit[fit.owners == term]
        test = joint_hypothesis(fit, Hypothesis(matrix, np.zeros(len(matrix)), [label]))
        rows.append(
            (test.statistic * test.df_num * fit.scale, test.df_num, test.statistic, test.pvalue)
        )
    values = np.array([*rows, (fit.ssr, fit.df_resid, np.nan, np.nan)], dtype=float)
    return pd.DataFrame(values, [*labels.values(), "Residual"], ["sum_sq", "df", "F", "PR(>F)"])


def by_model(fits: Sequence[LinearFit], scale: float | None) -> pd.DataFrame:
    if any(small.df > large.df for small, large in pairwise(fits)):
        raise RegkitError("Give the models from the smallest to the largest, or use rk.compare.")
    if any(fit.is_robust for fit in fits):
        warn(
            "As in statsmodels, this table assumes classical errors. For a test that follows a "
            "robust covariance, use rk.compare."
        )
    # Its refusals: other rows, another response, or models that are not nested.
    nested_tests([with_covariance(fit, "nonrobust", None, True) for fit in fits])
    table = pd.DataFrame(
        [(f.df_resid, f.ssr) for f in fits], columns=["df_resid", "ssr"], dtype=float
    )
    df, squares = (0 - table["df_resid"].diff()).fillna(0), -table["ssr"].diff()
    ratio = squares / df / (scale or fits[-1].scale)
    pvalues = f_pvalue(ratio.to_numpy(), df.to_numpy(), table["df_resid"].to_numpy())
    return table.assign(df_diff=df, ss_diff=squares, F=ratio, **{"Pr(>F)": pvalues})
