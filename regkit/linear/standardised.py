"""Slopes in standard deviations."""

from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.wald import coefficients
from regkit.linalg.factor import squared_norms
from regkit.sample.reduction import factor_of


def standardising(fit: LinearFit) -> Array:
    """What turns each slope into standard deviations of the response per standard deviation."""
    factor = fit.factor
    spreads = np.sqrt(squared_norms(factor.matrix.T)) if fit.absorbed else factor.spreads
    return spreads[:-1] / (spreads[-1] or np.nan)


def _as_recorded(fit: LinearFit) -> LinearFit:
    """With a factor of the columns before whitening, and of the response with its offset."""
    design = fit.design
    if fit.absorbed or not (fit.correlated or design.formula.offsets):
        return fit
    plain = replace(design, formula=replace(design.formula, offsets=()))
    return replace(
        fit, factor=factor_of(fit.source.in_memory("Standardising").changed(design=plain))
    )


def standardised(fit: LinearFit, alpha: float) -> pd.DataFrame:
    first, scale = int(fit.factor.columns.intercept), standardising(_as_recorded(fit))
    estimates, index = fit.params[first:] * scale, fit.design.index[first:]
    if fit.covariance is None:
        return pd.DataFrame({"estimate": estimates}, index)
    table = coefficients(fit).frame(alpha, fit.index).iloc[first:]
    return table.assign(
        **{name: table[name] * scale for name in ("estimate", "std_error", "conf_low", "conf_high")}
    )
