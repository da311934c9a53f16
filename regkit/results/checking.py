"""A result's diagnostics, and the refits that act on them."""

from collections.abc import Sequence
from typing import Any, Self

import pandas as pd

from regkit.inference.covariance import same_covariance
from regkit.linear.diagnostics.collinearity import checked_inflation
from regkit.linear.diagnostics.findings import examine
from regkit.linear.diagnostics.influence import Influence
from regkit.linear.selection.tables import add_table, drop_table
from regkit.report.checks import Deletion, Diagnosis
from regkit.results.values import Values


def _listed(labels: Any) -> list[Any]:
    is_one = isinstance(labels, tuple) or not pd.api.types.is_list_like(labels)
    return [labels] if is_one else list(labels)


class Checking(Values):
    def vif(self) -> pd.DataFrame:
        """Variance inflation by term.

        Returns
        -------
        DataFrame
            ``vif``, generalised for a term of several columns; ``df``; and ``adjusted``, which is
            ``vif ** (1 / (2 * df))`` and compares across terms.

        Examples
        --------
        >>> full.vif()["df"].tolist()
        [1, 1, 2]
        """
        return checked_inflation(self._fit)

    def diagnose(self, *, time: Any = None, group: Any = None) -> Diagnosis:
        """Test the model's assumptions, and say what to do about those that fail.

        Parameters
        ----------
        time, group : str, Series or array, optional
            Which rows follow which, for autocorrelation. By default, the order of the rows.

        Examples
        --------
        >>> full.diagnose().tests.columns.tolist()
        ['statistic', 'pvalue', 'df', 'size']
        """
        return Diagnosis(self._fit, examine(self._fit, time, group))

    def get_influence(self) -> Influence:
        """Leverage, studentised residuals, Cook's distance, DFFITS and DFBETAS.

        Examples
        --------
        >>> full.get_influence().summary_frame().shape
        (200, 11)
        """
        return Influence(self._fit)

    def outlier_test(self) -> pd.DataFrame:
        """Each row's studentised residual, with its plain and Bonferroni p-values.

        Examples
        --------
        >>> full.outlier_test().columns.tolist()
        ['student_resid', 'unadj_p', 'bonf(p)']
        """
        influence = Influence(self._fit)
        columns = [influence.resid_studentized_external, *influence.outlier_pvalues()]
        return pd.DataFrame(
            dict(zip(["student_resid", "unadj_p", "bonf(p)"], columns)), influence.index
        )

    def refit(self, formula: str | None = None, *, drop: Any = (), dummy: Any = ()) -> Self:
        """Fit again with the same estimator, data and covariance, but with changes.

        Parameters
        ----------
        formula : str, optional
            Another formula.
        drop : list, optional
            Index labels of rows to leave out.
        dummy : list, optional
            Index labels of rows that each get a dummy, which is 0 in new data.

        Examples
        --------
        >>> small.refit("winsorize(wage) ~ educ", dummy=[7]).params.index.tolist()
        ['Intercept', 'educ', 'row 7']
        """
        drop, dummy = ([] if isinstance(x, tuple) and not x else _listed(x) for x in (drop, dummy))
        self._fit.sample("Refitting")
        return self._refitted(self.model._changed(self._fit, formula, drop, dummy))

    def _refitted(self, model: Any) -> Self:
        return type(self)(same_covariance(model._fit(), self._fit), model)._announced()

    def without(self, rows: Any) -> Deletion:
        """Refit without some rows, and show what moved.

        Parameters
        ----------
        rows : list
            Their index labels.

        Examples
        --------
        >>> full.without([3, 17]).table.columns.tolist()
        ['before', 'after', 'change', 'change_in_se']
        """
        after = self.refit(drop=_listed(rows))
        return Deletion(self._fit, after._fit, after, _listed(rows))

    def drop1(self) -> pd.DataFrame:
        """The fit without each term that no interaction contains, with F-tests.

        Examples
        --------
        >>> full.drop1().index.tolist()
        ['(none)', 'educ', 'exper', 'C(job)']
        """
        return drop_table(self._fit)

    def add1(self, terms: str | Sequence[str]) -> pd.DataFrame:
        """The fit with each of some terms added, with F-tests.

        Parameters
        ----------
        terms : str or list of str
            As on the right of a formula. An interaction waits until the model has those of its
            margins that are among the terms.

        Examples
        --------
        >>> small.add1("exper + C(job)").index.tolist()
        ['(none)', 'exper', 'C(job)']
        """
        self._fit.least_squares("F-tests")
        self._fit.sample("add1")
        formula = self._fit.design.formula.written(extra=" + ".join(_listed(terms)))
        return add_table(self._fit, self.model._changed(self._fit, formula, [], [])._read())
