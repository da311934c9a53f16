"""Predictions with their intervals."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.data.columns import spread_out
from regkit.data.table import Table
from regkit.errors import Unavailable, check_level, warn
from regkit.fit import Fit
from regkit.inference.distributions import t_critical
from regkit.inference.effect_scores import EffectScores
from regkit.inference.prediction import (
    for_intervals,
    new_rows,
    on_new_data,
    prediction_errors,
    with_doubt,
)
from regkit.inference.wald import joint_df, own_reference
from regkit.labelling import index_of
from regkit.links import Link
from regkit.sample.opening import map_rows
from regkit.sample.rows import Rows

_COLUMNS = "mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"
Parts = Callable[[Fit, Rows], Array]
Label = Callable[[Array, pd.Index], pd.DataFrame]


def _parts(fit: Fit, rows: Rows, weights: object, scores: EffectScores | None) -> Array:
    """The index and its errors, then any degrees of freedom that are each row's own."""
    values = prediction_errors(fit, rows, weights, scores)
    if (reference := own_reference(fit)) is None:
        return fit.with_group_errors(rows, values, weights)
    df = [rows.each(lambda _, block: reference.df(block.times(fit.to_basis)), plain=True)]
    if fit.predicts_observations:  # Satterthwaite's, for the sum of the two variances
        share = (values[:, 1] / np.where(values[:, 2] > 0, values[:, 2], np.nan)) ** 2
        df.append(1 / (share**2 / df[0] + (1 - share) ** 2 / fit.df_resid))
    return fit.with_group_errors(rows, np.column_stack([values, *df]), weights)


def _of_new_rows(parts: Parts, label: Label, fit: Fit, table: Table) -> pd.DataFrame:
    rows = new_rows(fit, table)
    return label(spread_out(parts(fit, rows), rows.positions, len(table), np.nan), table.index)


def _of_own_rows(parts: Parts, label: Label, fit: Fit) -> pd.DataFrame:
    return label(parts(fit, fit.rows), fit.rows.index)


def by_row(
    fit: Fit, data: Frame | None, parts: Parts, columns: Sequence[object], needs: Sequence[str] = ()
) -> pd.DataFrame:
    """A frame of the `parts` of new rows, or else of the fit's own; lazy for a Dask frame."""
    label = partial(pd.DataFrame, columns=columns, copy=False)
    like = partial(label, np.zeros((0, len(columns))), pd.RangeIndex(0))
    if data is not None:
        return on_new_data(fit, data, partial(_of_new_rows, parts, label), like, needs)
    fit.source.verify()
    return fit.map("Predicting without new data", partial(_of_own_rows, parts, label), like)


def _margin(
    parts: pd.DataFrame | dict[str, Array], name: str, alpha: float, df: float, doubt: float = 0.0
) -> Array:
    own = np.asarray(parts[f"{name}_df"]) if f"{name}_df" in parts else df
    return t_critical(alpha, with_doubt(own, doubt)) * np.asarray(parts[name])


def _intervals(
    link: Link, alpha: float, df: float, doubt: float, frame: pd.DataFrame
) -> pd.DataFrame:
    parts = dict(zip(frame.columns.tolist(), frame.to_numpy().T))
    index, error = parts["index"], parts["error"]
    mean, margin = link.mean(index), _margin(parts, "error", alpha, df)
    values = [
        mean,
        error * np.abs(link.slope(index)),
        *link.interval(index - margin, index + margin),
    ]
    if "observed" in parts:
        wide = _margin(parts, "observed", alpha, df, doubt)
        if (np.isnan(wide) & ~np.isnan(margin)).any():
            warn(
                "The interval for a new observation is NaN where its weight is not known. Pass "
                "weights= (1 / the relative error variance) to get_prediction."
            )
        values += [mean - wide, mean + wide]
    return pd.DataFrame(
        np.array(values).T, frame.index, index_of(_COLUMNS[: len(values)]), copy=False
    )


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

    def __init__(self, fit: Fit, data: Frame | None, weights: object) -> None:
        self._link, (fit, scores) = fit.link, for_intervals(fit)
        names = ["index", "error", "observed"][: 2 + fit.predicts_observations]
        if own_reference(fit):
            names += [f"{name}_df" for name in names[1:]]
        needs = [weights] if isinstance(weights, str) else []
        parts = partial(_parts, weights=weights, scores=scores)
        self._parts = by_row(fit, data, parts, index_of(names), needs)
        self._df, self._doubt = joint_df(fit), fit.variance_doubt

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions and their intervals, with statsmodels' column names."""
        check_level(alpha)
        return map_rows(partial(_intervals, self._link, alpha, self._df, self._doubt), self._parts)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """The interval of the mean or, with `obs`, of a new observation."""
        if obs:
            self._observed()
            return np.asarray(self.summary_frame(alpha)[["obs_ci_lower", "obs_ci_upper"]])
        index, margin = self._part("index"), _margin(self._parts, "error", alpha, self._df)
        return np.column_stack(self._link.interval(index - margin, index + margin))

    def _part(self, name: str) -> Array:
        return np.asarray(self._parts[name])

    def _observed(self) -> str:
        if "observed" not in self._parts.columns:
            raise Unavailable("This model gives intervals for the mean, not for a new observation.")
        return "observed"

    @property
    def predicted_mean(self) -> Array:
        return self._link.mean(self._part("index"))

    @property
    def se_mean(self) -> Array:
        return self._part("error") * np.abs(self._link.slope(self._part("index")))

    @property
    def se_obs(self) -> Array:
        return self._part(self._observed())

    predicted, se = predicted_mean, se_mean
