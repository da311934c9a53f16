"""Predictions with their intervals."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.table import Table, is_dask
from regkit.errors import RegkitError, check_level, warn
from regkit.fit import Fit
from regkit.inference.distributions import t_critical
from regkit.inference.prediction import new_rows, on_new_data, prediction_errors
from regkit.inference.wald import single_df
from regkit.sample.rows import Rows

_PARTS = pd.Index(["mean", "mean_se", "obs_se"])
_COLUMNS = pd.Index(
    ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
)


def _of_new_rows(weights: Any, fit: Fit, table: Table) -> pd.DataFrame:
    rows = new_rows(fit, table)
    values = spread_out(prediction_errors(fit, rows, weights), rows.positions, len(table), np.nan)
    return pd.DataFrame(values, table.index, _PARTS, copy=False)


def _of_own_rows(weights: Any, fit: Fit) -> pd.DataFrame:
    return pd.DataFrame(
        prediction_errors(fit, fit.rows, weights), fit.rows.index, _PARTS, copy=False
    )


def _intervals(parts: pd.DataFrame, critical: float) -> pd.DataFrame:
    mean, error, observed = parts.to_numpy().T
    if (np.isnan(observed) & ~np.isnan(error)).any():
        warn(
            "The interval for a new observation is NaN where its weight is not known. Pass "
            "weights= (1 / the relative error variance) to get_prediction."
        )
    narrow, wide = critical * error, critical * observed
    values = np.array([mean, error, mean - narrow, mean + narrow, mean - wide, mean + wide])
    return pd.DataFrame(values.T, parts.index, _COLUMNS.view(), copy=False)


class Prediction:
    """Predicted means, with intervals for them and for new observations.

    Attributes
    ----------
    predicted_mean, se_mean, se_obs : ndarray
        The predictions, their standard errors, and those of new observations.

    Examples
    --------
    >>> full.get_prediction(data.head(3)).summary_frame().shape
    (3, 6)
    """

    def __init__(self, fit: Fit, data: Any, weights: Any) -> None:
        fit.least_squares("prediction intervals")
        if fit.effects:
            raise RegkitError(
                "Absorbed effects have no standard errors, so predictions have no intervals. Use "
                "predict, or write the effects as terms, as in 'y ~ x + C(firm)'."
            )
        like = (
            None
            if data is not None and not is_dask(data)
            else pd.DataFrame(np.zeros((0, 3)), columns=_PARTS)
        )
        if data is not None:
            needs = [weights] if isinstance(weights, str) else []
            self._parts = on_new_data(fit, data, partial(_of_new_rows, weights), like, needs)
        elif isinstance(sample := fit.sample("Predicting without new data"), Rows):
            self._parts = _of_own_rows(weights, fit)
        else:
            self._parts = sample.collect(fit.for_partitions(partial(_of_own_rows, weights)), like)
        # Under CR2 each row has its own df; the coefficients' smallest is a safe stand-in.
        self._df = float(np.fmin.reduce(np.ravel(single_df(fit))))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions and both intervals, with statsmodels' column names."""
        check_level(alpha)
        critical = float(t_critical(alpha, self._df))
        if isinstance(self._parts, pd.DataFrame):
            return _intervals(self._parts, critical)
        return self._parts.map_partitions(
            _intervals, critical, meta=_intervals(self._parts._meta, 0)
        )

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """The interval of the mean or, with `obs`, of a new observation."""
        if obs:
            return np.asarray(self.summary_frame(alpha)[["obs_ci_lower", "obs_ci_upper"]])
        margin = t_critical(alpha, self._df) * self.se_mean
        return np.column_stack([self.predicted_mean - margin, self.predicted_mean + margin])

    @property
    def predicted_mean(self) -> Array:
        return np.asarray(self._parts["mean"])

    @property
    def se_mean(self) -> Array:
        return np.asarray(self._parts["mean_se"])

    @property
    def se_obs(self) -> Array:
        return np.asarray(self._parts["obs_se"])

    predicted, se = predicted_mean, se_mean
