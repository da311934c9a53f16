"""The members of results that concern time: event studies, forecasts and autocorrelation."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from regkit.data.arguments import Frame, PerRow
from regkit.data.dask_table import open_table
from regkit.data.table import Table
from regkit.inference import forecast as forecasting
from regkit.inference.events import EventStudy
from regkit.linear.diagnostics.serial import Serial
from regkit.report.hypotheses import FTest
from regkit.report.plots import time as plots
from regkit.results.members import only_if
from regkit.sample.opening import whole_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

of_events = only_if(
    lambda fit: fit.sampling and fit.design.formula.events,
    "a fit with standard errors, and i(...) or sunab(...) in its formula, does",
)


def event_study(
    self: Any,
    by: str = "period",
    *,
    term: str | None = None,
    start: object = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The effects in an event study, on the scale of the coefficients.

    An average weights each coefficient by its rows, as fixest does, and takes those as fixed.

    Parameters
    ----------
    by : {"period", "cohort", "overall"}
        Each period's effect; or the average over the treated periods, for each cohort of
        ``sunab`` or for all.
    term : str, optional
        Which ``i(...)`` or ``sunab(...)``, if the formula has several.
    start : optional
        The first treated period. By default 0 if the reference is negative, and else the period
        after the reference.
    alpha : float
        One minus the confidence level.

    Examples
    --------
    >>> study = rk.OLS("wage ~ i(educ, ref=12, bin=(10, 14))", data).fit()
    >>> study.event_study().index.tolist()
    [10, 11, 13, 14]
    """
    return EventStudy(self._verified, term, start).table(by, alpha)


def pretrend_test(self: Any, *, term: str | None = None, start: object = None) -> FTest:
    """The joint test that the effects before treatment are zero, under the fit's covariance.

    Parameters
    ----------
    term, start
        As for `event_study`.

    Examples
    --------
    >>> rk.OLS("wage ~ i(educ, ref=12)", data).fit().pretrend_test().df_num
    4
    """
    return FTest(self._fit, EventStudy(self._verified, term, start).no_pretrend())


def plot_event_study(
    self: Any, *, term: str | None = None, alpha: float = 0.05, ax: "Axes | None" = None
) -> "Axes":
    """Each period's effect with its interval, and the reference period at zero.

    Examples
    --------
    >>> rk.OLS("wage ~ i(educ, ref=12)", data).fit().plot_event_study().get_xlabel()
    'educ'
    """
    return plots.event_study(EventStudy(self._verified, term), alpha, ax)


def _new(data: Frame) -> Table:
    return whole_table(open_table(data), "A forecast")


def forecast(
    self: Any, new: Frame, *, alpha: float = 0.05, weights: PerRow | None = None
) -> pd.DataFrame:
    """Forecast the periods after the fit, carrying lagged responses and AR(1) errors forward.

    A differenced response is summed up: ``diff(log(y))`` gives forecasts of ``log(y)``.

    Parameters
    ----------
    new : DataFrame or dict
        A row for each period to come, with its time, its unit and the other regressors. Values
        of the response in it are not used.
    alpha : float
        One minus the confidence level.
    weights : str, float, Series or array, optional
        As for `get_prediction`.

    Returns
    -------
    DataFrame
        The columns of ``get_prediction().summary_frame()``, and ``obs_se``. The ``obs`` interval
        allows for the shocks to come and for the error of the estimates.

    Examples
    --------
    >>> dynamic = rk.OLS("wage ~ lag(wage)", data.assign(t=range(200)), time="t").fit()
    >>> ahead = dynamic.forecast({"t": [200, 201]})
    >>> bool(ahead["obs_se"][1] > ahead["obs_se"][0])
    True
    """
    return forecasting.forecast(self._fit, _new(new), self._fit.rho, weights, alpha)


def plot_forecast(
    self: Any,
    new: Frame,
    *,
    unit: object = None,
    alpha: float = 0.05,
    weights: PerRow | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The `forecast` and its interval, after the last observations unless the model was saved.

    Parameters
    ----------
    new, alpha, weights
        As for `forecast`.
    unit : optional
        Which series of a panel to show.
    ax : Axes, optional

    Examples
    --------
    >>> dynamic = rk.OLS("diff(wage) ~ 1", data.assign(t=range(200)), time="t").fit()
    >>> dynamic.plot_forecast({"t": [200, 201]}).get_ylabel()
    'wage'
    """
    table = self.forecast(new := _new(new), alpha=alpha, weights=weights)
    return plots.forecast(self._verified, new, table, unit, alpha, ax)


def acf(self: Any, lags: int | None = None) -> pd.DataFrame:
    """The residuals' autocorrelations and partial autocorrelations, after any whitening.

    Rows are paired by the model's time and panel; without a time, by their order.

    Parameters
    ----------
    lags : int, optional
        By default, 10 log10(n).

    Examples
    --------
    >>> full.acf(3).columns.tolist()
    ['acf', 'pacf', 'std_error', 'pairs']
    """
    return Serial(self._verified, lags).correlations()


def plot_acf(self: Any, lags: int | None = None, *, alpha: float = 0.05, ax: Any = None) -> Any:
    """Two panels of `acf`. `ax` holds two axes; the figure is returned.

    Examples
    --------
    >>> len(full.plot_acf().axes)
    2
    """
    return plots.correlogram(Serial(self._verified, lags), alpha, ax)


def breusch_godfrey(self: Any, lags: int = 1) -> pd.Series:
    """The test for autocorrelation up to some order, which holds with lagged responses too.

    A residual that a gap or the start of a series leaves unknown counts as zero, as in lmtest.

    Examples
    --------
    >>> full.breusch_godfrey(4).index.tolist()
    ['statistic', 'pvalue', 'df', 'fvalue', 'f_pvalue']
    """
    return Serial(self._verified, lags).breusch_godfrey()


def ljung_box(self: Any, lags: int | None = None, *, model_df: int | None = None) -> pd.Series:
    """The portmanteau test of the residuals' autocorrelations.

    Parameters
    ----------
    lags : int, optional
        By default, 10 log10(n).
    model_df : int, optional
        Taken off the degrees of freedom. By default, the lags of the response among the
        regressors, and one for an estimated rho.

    Examples
    --------
    >>> int(full.ljung_box(10)["df"])
    10
    """
    return Serial(self._verified, lags).ljung_box(model_df)
