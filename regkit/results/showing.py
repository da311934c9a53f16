"""A result as a summary, as DataFrames and as a file."""

import os

import pandas as pd

from regkit.report import frames
from regkit.report.render import Document
from regkit.report.summary import short_formula, summary
from regkit.results.values import Values
from regkit.storage import files


class Showing(Values):
    def __repr__(self) -> str:
        return f"<{self._fit.method} result: {short_formula(self._fit, 60)}; {self.nobs:,} rows>"

    def summary(self, alpha: float = 0.05) -> Document:
        """The coefficients, the fit's statistics, and notes on what needs attention.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        Document
            Prints as text and shows as HTML in a notebook. It also has ``as_text``, ``as_html``,
            ``as_latex`` and ``as_markdown``.

        Examples
        --------
        >>> print(full.summary())
        OLS: wage ~ educ + exper + C(job)
        ...
        """
        return summary(self._fit, alpha)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient.

        Examples
        --------
        >>> full.tidy().columns.tolist()
        ['term', 'estimate', 'std_error', 'statistic', 'p_value', 'conf_low', 'conf_high']
        """
        return frames.tidy(self._fit, alpha)

    def glance(self) -> pd.DataFrame:
        """One row for the model.

        Examples
        --------
        >>> int(full.glance().loc[0, "nobs"])
        200
        """
        return frames.glance(self._fit)

    def augment(self) -> pd.DataFrame:
        """The rows used, with fitted values, residuals and influence beside them.

        Examples
        --------
        >>> full.augment().columns[-5:].tolist()
        ['.fitted', '.resid', '.hat', '.cooksd', '.std_resid']
        """
        return frames.augment(self._fit)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a JSON file, atomically and without its rows. See `regkit.load`.

        Examples
        --------
        >>> full.save(folder / "wage.json")
        """
        files.save(self._fit, path)
