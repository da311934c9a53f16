"""The results of quantile and robust regression."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.errors import checking_keywords
from regkit.estimators.least_squares import least_squares
from regkit.estimators.quantile import QuantileFit
from regkit.estimators.robust.fitting import RobustFit
from regkit.inference.covariance import same_covariance, with_covariance
from regkit.report.labels import Labels
from regkit.report.plots import quantiles, residuals
from regkit.report.render import Document
from regkit.report.side_by_side import Cells, side_by_side
from regkit.report.summary import short_formula
from regkit.results.base import Holders, Served
from regkit.results.inference import InferenceResult
from regkit.results.members import measure, of_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ResistantResult(InferenceResult):
    """A result whose residuals are in the response's units, but are not those of least squares."""

    _holders: ClassVar[Holders] = "QuantReg", "RLM"
    _record: ClassVar[Served] = QuantileFit, RobustFit

    def _plotted(self) -> residuals.Residuals:
        fit = self._verified
        rows = fit.source.in_memory("A plot of residuals")
        fitted, own = rows.linear_index(fit.predictor), fit.statistics.get("scale")
        return residuals.weighted(rows, fitted, lambda e: own or residuals.robust_scale(e))

    def plot(self, ax: Any = None) -> Any:
        """Four panels of residuals, scaled robustly. `ax` holds four axes; the figure is returned.

        Examples
        --------
        >>> len(rk.RLM("wage ~ educ", data).fit().plot().axes)
        4
        """
        return residuals.panels_of(self._fit, self._plotted(), ax)

    def plot_residuals(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> rk.RLM("wage ~ educ", data).fit().plot_residuals("job").get_xlabel()
        'job'
        """
        return residuals.against_of(self._fit, self._plotted(), against, ax)


class QuantileResult(ResistantResult):
    """The result of `QuantReg` at one quantile."""

    _holders = ("QuantReg",)
    _record = QuantileFit

    q = of_fit("q", "The quantile.")
    unique = of_fit("unique", "Whether no other coefficients fit as well.")
    prsquared = measure("prsquared", "One less the check loss over that of a constant.")


class RobustResult(ResistantResult):
    """The result of `RLM`."""

    _fit: RobustFit
    _holders = ("RLM",)
    _record = RobustFit

    scale = of_fit("scale", "The robust scale of the errors: a standard deviation, not its square.")

    @property
    def weights(self) -> pd.Series:
        """Each row's final weight, from 1 down to 0, apart from any weights that were given.

        It is on the index of the rows used, and lazy for a Dask frame.
        """
        return self._by_row(RobustFit.robust_weights, "Listing weights")

    def _row_measures(self) -> dict[str, Array]:
        return super()._row_measures() | {".weight": self._fit.robust_weights()}


class Quantiles(dict[float, QuantileResult]):
    """The results of `QuantReg` by quantile. `regkit.table` takes it as it is.

    Examples
    --------
    >>> fits = rk.QuantReg("wage ~ educ + exper", data).fit(q=[0.1, 0.9])
    >>> fits[0.9].q
    0.9
    """

    def _by_quantile(self, parts: Sequence[pd.Series]) -> pd.DataFrame:
        columns = pd.Index(list(self), name="q")
        return pd.DataFrame(np.column_stack(parts), parts[0].index, columns)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each quantile."""
        return self._by_quantile([result.params for result in self.values()])

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors, with a column for each quantile."""
        return self._by_quantile([result.bse for result in self.values()])

    @checking_keywords
    def predict(self, exog: Frame | None = None) -> pd.DataFrame:
        """Each quantile of new rows. They are fitted apart, so they can cross far from the data.

        Examples
        --------
        >>> rk.QuantReg("wage ~ educ + exper", data).fit([0.1, 0.9]).predict(data[:3]).shape
        (3, 2)
        """
        return self._by_quantile([result.predict(exog) for result in self.values()])

    @checking_keywords
    def summary(self, alpha: float = 0.05) -> Document:
        """The coefficients and their intervals, with a column for each quantile.

        Examples
        --------
        >>> print(rk.QuantReg("wage ~ educ", data).fit([0.1, 0.9]).summary())
        QuantReg: wage ~ educ
        ...
        """
        fits = [result._reported for result in self.values()]
        return side_by_side(
            fits, [f"q = {q:g}" for q in self], keep=None, drop=None, order=(), rename=None,
            labels=Labels(None), cells=Cells((), 3, "ci", alpha, False), statistics=None, extra={},
            headers=None, notes=(), title=f"QuantReg: {short_formula(fits[0])}",
        )  # fmt: skip

    @checking_keywords
    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each quantile and coefficient.

        Examples
        --------
        >>> rk.QuantReg("wage ~ educ + exper", data).fit([0.1, 0.9]).tidy().columns[:3].tolist()
        ['q', 'term', 'estimate']
        """
        tables = {q: result.tidy(alpha) for q, result in self.items()}
        return pd.concat(tables, names=["q"]).reset_index("q").reset_index(drop=True)

    @checking_keywords
    def plot(
        self,
        *,
        keep: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Each slope across the quantiles with its band, beside OLS. The figure is returned.

        Parameters
        ----------
        keep, drop
            As for `regkit.table`. The intercept is shown only if `keep` names it.
        alpha : float
            One minus the confidence level.
        ax : Axes or array of them, optional
            One for each coefficient.

        Examples
        --------
        >>> len(rk.QuantReg("wage ~ educ + exper", data).fit([0.1, 0.9]).plot().axes)
        2
        """
        fits = {q: self[q]._verified for q in sorted(self)}
        first = next(iter(fits.values()))
        mean = least_squares(first.sample("This plot"))
        if first.covariance.kind in first.sampling.own:  # both allow for unequal spread
            mean = with_covariance(mean, "HC1", None, None)
        else:
            mean = same_covariance(mean, first)
        return quantiles.across(fits, mean, keep, drop, alpha, ax)
