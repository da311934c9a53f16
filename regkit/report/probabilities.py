"""Predicted probabilities of classes, with their intervals."""

from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.fit import Fit
from regkit.inference.distributions import t_critical
from regkit.inference.outcomes import probabilities, probability_interval
from regkit.inference.wald import single_df
from regkit.report.prediction import by_row
from regkit.sample.opening import map_rows

_COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]


def _intervals(classes: pd.Index, critical: float, parts: pd.DataFrame) -> pd.DataFrame:
    chances, errors = np.hsplit(parts.to_numpy(), 2)
    values = np.hstack([chances, errors, *probability_interval(chances, critical * errors)])
    return pd.DataFrame(values, parts.index, pd.MultiIndex.from_product([_COLUMNS, classes]))


class Probabilities:
    """The probability of each class, with intervals made on the scale of its log-odds.

    Attributes
    ----------
    predicted_mean, se_mean : ndarray
        A column for each class.

    Examples
    --------
    >>> found = rk.MNLogit("job ~ wage", data).fit().get_prediction({"wage": [12.0]})
    >>> found.summary_frame()["mean_ci_lower"].columns.tolist()
    ['clerical', 'prof', 'service']
    """

    def __init__(self, fit: Fit, data: Frame | None) -> None:
        self._classes = pd.Index(fit.link.outcomes)
        self._df = float(np.fmin.reduce(np.ravel(single_df(fit))))
        self._parts = by_row(fit, data, probabilities, range(2 * len(self._classes)))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Under each of "mean", "mean_se", "mean_ci_lower" and "mean_ci_upper", every class."""
        critical = float(t_critical(alpha, self._df))
        return map_rows(partial(_intervals, self._classes, critical), self._parts)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """By row, class and end."""
        margin = t_critical(alpha, self._df) * self.se_mean
        return np.dstack(probability_interval(self.predicted_mean, margin))

    @property
    def predicted_mean(self) -> Array:
        return np.array(self._parts)[:, : len(self._classes)]

    @property
    def se_mean(self) -> Array:
        return np.array(self._parts)[:, len(self._classes) :]

    predicted, se = predicted_mean, se_mean
