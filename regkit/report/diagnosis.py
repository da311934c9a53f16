"""The report on a fit's assumptions, whatever the model."""

import math
from collections.abc import Callable, Mapping

from regkit.errors import counted
from regkit.fit import Fit
from regkit.inference.findings import Checks
from regkit.report.numbers import fixed, probability
from regkit.report.render import Code, Document, Renderable, Table
from regkit.report.summary import short_formula

# Each test's subject, its name, and its size in words.
Labels = Mapping[str, tuple[str, str, Callable[[float], str]]]
_TESTS: Labels = {
    "reset": ("Non-linearity", "RESET", "{:.1%} of residual variance".format),
    "breusch_pagan": ("Unequal variance", "Breusch-Pagan", "spread ratio {:.2f}".format),
    "white": ("", "White", "{:.1%} of squared residuals".format),
    "durbin_watson": ("Autocorrelation", "Durbin-Watson", "correlation {:.2f}".format),
    "breusch_godfrey": ("", "Breusch-Godfrey", "lag coefficient {:.2f}".format),
    "jarque_bera": ("Non-normality", "Jarque-Bera", "skewness {:.2f}".format),
    "outliers": ("Outliers", "Largest t, Bonferroni", lambda n: counted(int(n), "row")),
    "cooks_distance": (
        "Influential rows",
        "Largest Cook's distance",
        lambda n: f"{counted(int(n), 'row')} above 0.5",
    ),
    "vif": ("Collinearity", "Largest VIF per df", "errors {:.2f} times as large".format),
    "condition_number": ("", "Scaled condition number", str),
}


class Diagnosis(Renderable):
    """A report on a fit's assumptions.

    Attributes
    ----------
    tests : DataFrame
        A row for each test, with its ``statistic``, ``pvalue``, ``df`` and ``size``.
    findings : list
        Each has a ``problem``, a ``text`` and ``remedies``: lines of code that use the names
        ``result``, ``data`` and ``rk``.
    outliers, influential : list
        Index labels, the most extreme first.
    box_cox : float
        The best power of the response; NaN unless that is a positive column.

    Examples
    --------
    >>> full.diagnose().tests.index[:2].tolist()
    ['reset', 'breusch_pagan']
    """

    def __init__(self, fit: Fit, checks: Checks, labels: Labels | None = None) -> None:
        self._labels = {**_TESTS, **(labels or {})}  # a model names its own tests
        self.tests, self.findings, self.box_cox = checks.tests, checks.findings, checks.box_cox
        self.outliers, self.influential = checks.outliers, checks.influential
        self._title, self._notes = f"Diagnosis of {fit.method}: {short_formula(fit)}", checks.notes

    def document(self) -> Document:
        rows, shown = [], self.tests[["statistic", "pvalue", "size"]]
        for name, statistic, pvalue, size in shown.itertuples():
            subject, test, words = self._labels[name]
            p = "" if math.isnan(pvalue) else probability(pvalue)
            rows.append(
                [subject, test, fixed(statistic), p, "" if math.isnan(size) else words(size)]
            )
        notes = (
            []
            if self.findings
            else ["Nothing found that is both significant and large enough to matter."]
        )
        for problem, text, remedies in self.findings:
            subject = problem.replace("non_", "non-").replace("_", " ").capitalize()
            notes += [f"{subject}. {text}", *map(Code, remedies)]
        table = Table(["", "Test", "Statistic", "p-value", "Size"], rows, "ll.rl")
        return Document(self._title, (), [table], notes + self._notes)
