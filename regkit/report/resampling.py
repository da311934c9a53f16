"""What the bootstraps return: the numbers, and a table of them."""

import math

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, check_level, counted
from regkit.fit import Fit
from regkit.inference.bootstrap import Draws
from regkit.inference.distributions import t_critical, t_pvalue
from regkit.inference.hypotheses import Hypothesis
from regkit.inference.wild import Wild
from regkit.report.numbers import count, fixed, number, percent, probability
from regkit.report.render import Document, Renderable, Table
from regkit.report.summary import short_formula


class WildTest(Renderable):
    """The restricted wild cluster bootstrap of linear restrictions.

    Attributes
    ----------
    statistic : float
        Under the usual clustered covariance: t for one restriction, and F for several.
    pvalue : float
        The share of the draws whose statistic is at least as far from zero.
    reps : int
        The number of draws: fewer than asked for, if that is every possible one.
    weights : {"rademacher", "webb"}

    Examples
    --------
    >>> full.wild_test("educ = 0", groups="firm").conf_int().shape
    (1, 2)
    """

    def __init__(self, hypothesis: Hypothesis, found: Wild) -> None:
        fit, self._draws, self._labels = found.fit, found.draws, hypothesis.labels
        self.pvalue = found.draws.pvalue
        self.reps = found.draws.draws
        self.weights = found.draws.weights
        self.statistic, self.df_num = found.wald.statistic, found.wald.df_num
        self._effect = hypothesis.matrix @ np.nan_to_num(fit.params)
        self._scale = hypothesis.matrix @ fit.root.loadings @ found.directions
        if self.df_num == 1:
            gap = self._effect[0] - hypothesis.values[0]
            self.statistic = math.copysign(self.statistic**0.5, gap)
        self._errors, self._problem = fit.inference()[1].description, found.wald.problem

    def conf_int(self, alpha: float = 0.05) -> Array:
        """For one restriction, the values of its left side that the same draws do not reject."""
        check_level(alpha)
        if self.df_num > 1:
            raise RegkitError("An interval needs a single restriction. Test them one at a time.")
        return np.sort(self._effect[:, None] + self._scale * self._draws.interval(alpha))

    def summary(self) -> Document:
        """The printed table."""
        return self.document()

    def document(self) -> Document:
        draws = f"all {self.reps:,} possible" if self._draws.enumerated else f"{self.reps:,}"
        details = [
            f"Hypothesis: {', '.join(self._labels)}",
            f"Standard errors: {self._errors}",
            f"Draws: {draws}, with {self.weights.capitalize()} weights, under the hypothesis",
        ]
        test = [fixed(self.statistic), probability(self.pvalue)]
        if self.df_num > 1:
            table = Table(["df", "F", "p-value"], [[count(self.df_num), *test]], "rrr")
        else:
            row = [number(self._effect[0]), *test, *map(number, self.conf_int()[0])]
            table = Table(["Estimate", "t", "p-value", "2.5%", "97.5%"], [row], "rrrrr")
        notes = [f"The test is NaN: {self._problem}."] if self._problem else []
        return Document("Wild cluster bootstrap", details, [table], notes)


class Bootstrap(Renderable):
    """A fit's coefficients, estimated again on rows or clusters drawn with replacement.

    Attributes
    ----------
    params : Series
        The fit's own.
    draws : DataFrame
        A row for each draw. A coefficient is 0 where a search left it out, and NaN where the draw
        failed or does not identify it.
    bse : Series
        The draws' standard deviations.
    failed : int
        The number of draws that lack an estimate of some coefficient.

    Examples
    --------
    >>> small.bootstrap(reps=99).draws.shape
    (99, 2)
    """

    def __init__(self, fit: Fit, found: Draws, seed: int | None) -> None:
        self.params = pd.Series(fit.params, fit.index, copy=True)
        self.draws = pd.DataFrame(found.values, columns=fit.index).rename_axis("draw")
        self.bse = self.draws.std()
        self.failed = int(np.isnan(found.values[:, ~np.isnan(fit.params)]).any(axis=1).sum())
        self._units = found.units
        self._df = found.units - 1 if found.by else max(fit.df_resid, 1)
        what = f"{found.units:,} " + (f"clusters of {found.by}" if found.by else "rows")
        self._title = f"Bootstrap of {fit.method}: {short_formula(fit)}"
        self._details = [f"Draws: {len(self.draws):,} of {what}, seed {seed}"]
        self._sparse = bool(fit.search or fit.penalty)
        self._notes = ["Intervals are percentiles of the draws, widened as t widens the normal."]
        if self._sparse:
            self._notes.append(
                "Each draw repeats any search or tuning. The intervals show how the estimates "
                "vary; they are not tests, since selection and penalties bias the estimates."
            )
        if self.failed:
            cause = f" The first failure: {found.failures[0]}" if found.failures else ""
            self._notes.append(f"{counted(self.failed, 'draw')} lacked some estimate.{cause}")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Hesterberg's expanded percentile intervals, in columns 0 and 1."""
        wider = t_critical(alpha, self._df) * math.sqrt(self._units / self._df)
        tail = float(t_pvalue(wider, math.inf)) / 2
        return self.draws.quantile([tail, 1 - tail]).T.set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the draws."""
        return self.draws.cov()

    def summary(self, alpha: float = 0.05) -> Document:
        """The printed table."""
        header = ["", "Estimate", "Std. error", percent(alpha / 2), percent(1 - alpha / 2)]
        columns = self.params.index, self.params, self.bse, *self.conf_int(alpha).to_numpy().T
        rows = [
            [name, number(b, 4, se), number(se), number(low, 4, se), number(high, 4, se)]
            for name, b, se, low, high in zip(*columns)
        ]
        if self._sparse and (zeros := (self.draws == 0).mean()).any():
            header.append("Zero in")
            rows = [[*row, f"{share:.0%}"] for row, share in zip(rows, zeros)]
        table = Table(header, rows, "l....r"[: len(header)])
        return Document(self._title, self._details, [table], self._notes)

    def document(self) -> Document:
        return self.summary()
