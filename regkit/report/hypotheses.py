"""What hypothesis tests return: the numbers, and a table of them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import warn
from regkit.fit import Fit
from regkit.inference.after_search import is_selected, search_note
from regkit.inference.hypotheses import Hypothesis, joint_hypothesis
from regkit.inference.nested import nested_tests
from regkit.inference.wald import Joint, combinations
from regkit.report.numbers import count, fixed, number, probability
from regkit.report.render import Document, Renderable, Table
from regkit.report.summary import covariance_line, estimate_cells, short_formula


class TTest(Renderable):
    """t-tests of linear restrictions, one for each.

    Attributes
    ----------
    effect, sd, tvalue : ndarray
        The estimate of each left side, its standard error and t.
    pvalue : ndarray or float
        Two-sided; as in statsmodels, a number if there is one restriction.
    df_denom : float or ndarray
        The degrees of freedom.

    Examples
    --------
    >>> bool(np.isclose(full.t_test("educ = 0").tvalue[0], full.tvalues["educ"]))
    True
    """

    def __init__(self, fit: Fit, hypothesis: Hypothesis) -> None:
        loadings = hypothesis.matrix @ fit.root.loadings
        self._hypothesis, self._covariance = hypothesis, covariance_line(fit)
        self.effect = hypothesis.matrix @ np.nan_to_num(fit.params)
        self._found = found = combinations(fit, self.effect, loadings, hypothesis.values).required()
        self._notes = [search_note(fit, None)] if fit.search else []
        self.sd, self.df_denom, pvalues = found.errors, found.df, found.pvalues
        self.tvalue = self.statistic = found.ratios
        self.pvalue = pvalues if len(pvalues) > 1 else pvalues[0]
        if fit.dispersion > 0 and np.isnan(self.sd).any():
            warn(
                "A t-test is NaN: the robust covariance has too few clusters or rows to support it."
            )

    def _table(self, alpha: float) -> pd.DataFrame:
        return self._found.frame(alpha, pd.Index(self._hypothesis.labels))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """The interval of each left side."""
        return self._table(alpha)[["conf_low", "conf_high"]].to_numpy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The tests, with statsmodels' column names."""
        names = ["coef", "std err", "t", "P>|t|", "Conf. Int. Low", "Conf. Int. Upp."]
        return self._table(alpha).set_axis(names, axis=1)

    def summary(self) -> Document:
        """The printed table."""
        return self.document()

    def document(self) -> Document:
        rows = [[label, *estimate_cells(*row)] for label, *row in self._table(0.05).itertuples()]
        letter = "z" if np.all(self.df_denom == math.inf) else "t"
        header = ["Hypothesis", "Estimate", "Std. error", letter, "p-value", "2.5%", "97.5%"]
        return Document(
            f"{letter}-tests", [self._covariance], [Table(header, rows, "l...r..")], self._notes
        )


class _JointNumbers(Renderable):
    def __init__(self, test: Joint) -> None:
        self.statistic = self.fvalue = test.statistic
        self.pvalue, self.df_num, self.df_denom = test.pvalue, test.df_num, test.df_denom


class FTest(_JointNumbers):
    """The joint test of linear restrictions.

    Attributes
    ----------
    statistic, fvalue : float
        The F statistic; from ``wald_test``, the former may be chi-square.
    pvalue : float
    df_num, df_denom : float
        With ``use_t=False`` the latter is infinite, which makes this the chi-square test.

    Examples
    --------
    >>> full.f_test("educ = 0, exper = 0").df_num
    2
    """

    def __init__(self, fit: Fit, hypothesis: Hypothesis, chi_square: bool = False) -> None:
        super().__init__(joint_hypothesis(fit, hypothesis))
        self.statistic *= self.df_num if chi_square else 1
        self._details = [f"Hypothesis: {', '.join(hypothesis.labels)}", covariance_line(fit)]
        if is_selected(fit):
            self._details.append("The p-value is conditional on the model that the search chose.")

    def document(self) -> Document:
        row = [
            fixed(self.fvalue),
            count(self.df_num),
            count(self.df_denom),
            probability(self.pvalue),
        ]
        return Document(
            "F-test",
            self._details,
            [Table(["F", "df", "Denominator df", "p-value"], [row], "rrrr")],
        )


# The columns of a comparison that are left out where the models have no value for them.
_NEEDS_LIKELIHOOD = np.array([0, 1, 0, 1, 0, 0, 1, 1], dtype=bool)


class Comparison(_JointNumbers):
    """F-tests along a chain of nested models.

    Attributes
    ----------
    statistic, pvalue, df_num, df_denom : float
        The test of the last step.
    table : DataFrame
        A row for each model, from the smallest to the largest.

    Examples
    --------
    >>> rk.compare(small, full).df_num
    3
    """

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.table, tests, ordered = nested_tests(fits)
        super().__init__(tests[-1])
        self.statistic = float(self.table.iat[-1, 4])
        self._details = [f"({n}) {short_formula(fit)}" for n, fit in enumerate(ordered, 1)]
        lines = dict.fromkeys(covariance_line(fit) for fit in ordered[1:])
        if any(fit.is_robust for fit in ordered):
            self._details += [f"Wald tests. {line}" for line in lines]
        self._notes = [f"F is NaN: {p}." for p in dict.fromkeys(t.problem for t in tests) if p]

    def document(self) -> Document:
        rows, squares = [], "ssr" in self.table
        for n, (df, ssr, step, gain, f, p, aic, bic) in enumerate(self.table.to_numpy(), 1):
            changes = [count(step), number(gain), fixed(f), probability(p), fixed(aic), fixed(bic)]
            rows.append([f"({n})", count(df), number(ssr, 6), *(changes if n > 1 else [""] * 6)])
        header = [
            "",
            "Residual df",
            "RSS" if squares else "Deviance",
            "df",
            "Sum of sq." if squares else "Change",
            self.table.columns[4],
            "p-value",
            "AIC change",
            "BIC change",
        ]
        shown = [0, *(1 + np.flatnonzero(self.table.notna().any() | ~_NEEDS_LIKELIHOOD))]
        header, *rows = ([row[j] for j in shown] for row in (header, *rows))
        table = Table(header, rows, "".join("lr.r..r.."[j] for j in shown))
        return Document("Nested models", self._details, [table], self._notes)
