"""A result's plots. Each draws on `ax` if one is given."""

from collections.abc import Mapping, Sequence
from typing import Any

from regkit.report.plots import estimates, residuals
from regkit.report.side_by_side import chosen_rows, slopes_by_default
from regkit.results.values import Values


class Plotting(Values):
    def plot(self, ax: Any = None) -> Any:
        """The four classic residual panels. `ax` holds four axes; the figure is returned.

        Examples
        --------
        >>> len(full.plot().axes)
        4
        """
        return residuals.panels(self._fit, ax)

    def plot_residuals(self, against: str | None = None, *, ax: Any = None) -> Any:
        """Residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> full.plot_residuals("job").get_xlabel()
        'job'
        """
        return residuals.against(self._fit, against, ax)

    def plot_added_variable(self, coefficient: str, *, ax: Any = None) -> Any:
        """The response against one column, both less what the other columns explain.

        Examples
        --------
        >>> full.plot_added_variable("educ").get_xlabel()
        'educ | others'
        """
        return residuals.added_variable(self._fit, coefficient, ax)

    def plot_coefficients(
        self,
        *,
        keep: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """The slopes with their intervals. `regkit.plot_coefficients` takes several models.

        Examples
        --------
        >>> len(full.plot_coefficients(drop="C(job)").get_yticks())
        2
        """
        rows = slopes_by_default(chosen_rows([self._fit], keep, drop), keep)
        return estimates.coefficients([self._fit], [""], rows, alpha, ax)

    def plot_effect(
        self,
        column: str,
        *,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """The fitted response along one column, with bands; the rest is as in `adjusted_means`.

        Parameters
        ----------
        column : str
        by : str, optional
            A second column, with a curve for each level, or for three values of a number.
        at : dict, optional
            Values to use for some columns.
        alpha : float
            One minus the confidence level.
        ax : Axes, optional

        Examples
        --------
        >>> len(full.plot_effect("exper", by="job").lines)
        3
        """
        return estimates.effect(self._fit, column, by, at, alpha, ax)

    def plot_path(self, ax: Any = None) -> Any:
        """The standardised coefficients of a penalised fit at each penalty.

        Examples
        --------
        >>> rk.Ridge("wage ~ educ + exper", data).fit().plot_path().get_xscale()
        'log'
        """
        return estimates.path(self._fit, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """The cross-validated error of a penalised fit at each penalty.

        Examples
        --------
        >>> rk.Ridge("wage ~ educ + exper", data).fit().plot_cv().get_xlabel()
        'alpha'
        """
        return estimates.validation_curve(self._fit, ax)

    def plot_selection(self, ax: Any = None) -> Any:
        """The criterion along a stepwise search, or for the best subset of each size.

        Examples
        --------
        >>> rk.best_subset("wage ~ educ + exper", data).plot_selection().get_ylabel()
        'BIC'
        """
        return estimates.search(self._fit, ax)
