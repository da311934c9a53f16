"""From tests to findings: what is wrong, how much, and the code that deals with it.

A finding needs both a small p-value and a size that matters, since with enough rows every
assumption is rejected.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, listing
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.collinearity import condition_number, term_inflation
from regkit.inference.few_clusters import FEW, few_clusters, with_effective_clusters
from regkit.inference.findings import LEVEL, Checks, Finding, Outcome, rows_as_code, tabulated
from regkit.inference.fixed_effects import absorption_of
from regkit.linalg.whitening import AR1Whitening
from regkit.linear.diagnostics import residual_tests as tests
from regkit.linear.diagnostics.influence import Influence, largest
from regkit.sample.time import RepeatedTime, run_labels, timeline


def _pairs(fit: LinearFit, time: object, group: object) -> tuple[Array, Array]:
    """Each row that directly follows another, and that other row."""
    rows = fit.rows
    ordered = rows.table.times is not None or rows.table.panel is not None
    if time is not None or group is not None or (fit.rho is None and ordered):
        names = []
        for value, role in ((time, "time"), (group, "group")):
            rows, name = (rows, None) if value is None else rows.attach(value, role)
            names.append(name)
        try:
            order, gaps, _ = timeline(rows, *names)
        except RepeatedTime:
            if time is not None or group is not None:
                raise
            return np.zeros(0, np.intp), np.zeros(0, np.intp)  # the index is not one series
        follows = np.flatnonzero(gaps == 1)
        return order[follows], order[follows - 1]
    if isinstance(rows.whitening, AR1Whitening):
        follows = np.flatnonzero(rows.whitening.gaps)
        return follows, rows.whitening.previous[follows]
    return np.arange(1, rows.count), np.arange(rows.count - 1)


class _Examination:
    def __init__(self, fit: LinearFit, time: object, group: object) -> None:
        self.fit, self.formula, self.time, self.group = fit, fit.design.formula, time, group
        self.robust = fit.inference("diagnostic tests")[1].kind
        rows = fit.source.in_memory("diagnose")
        if not fit.ssr:
            raise RegkitError(
                "The fit leaves no residuals to examine: it is perfect, or has no residual degrees "
                "of freedom. Remove the terms that reproduce the response."
            )
        self.residuals = residuals = fit.whitened_residuals()
        unweighted = rows.weights is None and not fit.correlated
        fitted = rows.response - (residuals if unweighted else fit.residuals())
        pairs = _pairs(fit, time, group)
        self.links = len(pairs[0])
        self.found = {"reset": tests.reset(fit, residuals, fitted)}
        self.found["breusch_pagan"], self.found["white"] = tests.unequal_variance(
            fit, residuals, fitted
        )
        self.found["durbin_watson"] = tests.durbin_watson(fit, residuals, pairs)
        self.found["breusch_godfrey"] = tests.breusch_godfrey(fit, residuals, pairs)
        self.found["jarque_bera"], self.kurtosis = tests.jarque_bera(residuals, rows.frequencies)
        self.exact: list[Any] = []
        self.outliers, self.influential = self._rows()
        self.inflation = term_inflation(fit)["adjusted"] ** 2
        self.found["vif"] = Outcome.inflation(self.inflation)
        self.found["condition_number"] = Outcome(condition_number(fit, scaled=True))
        self.box_cox = tests.box_cox(fit)

    def _rows(self) -> tuple[list[Any], list[Any]]:
        self.found["outliers"] = self.found["cooks_distance"] = Outcome()
        if self.fit.absorbed and absorption_of(self.fit).rest > limits.ABSORBED_DENSE:
            return [], []
        influence = Influence(self.fit, quiet=True)
        studentised, distances = influence.resid_studentized_external, influence.distances
        worst, moving = largest(studentised, 1000), largest(distances, 1000)
        corrected = influence.outlier_pvalues(worst)[1]
        outliers, influential = worst[corrected < 0.05], moving[distances[moving] > 0.5]
        if len(sole := influence.sole_residuals):
            outliers = sole
            self.found["outliers"] = Outcome(pvalue=0.0, size=len(sole))
        elif len(worst):
            self.found["outliers"] = Outcome(
                studentised[worst[0]], corrected[0], size=len(outliers)
            )
        alone = absorption_of(self.fit).singletons if self.fit.absorbed else np.False_
        self.exact = influence.index[influence.exact & ~alone].tolist()
        if len(moving):
            self.found["cooks_distance"] = Outcome(distances[moving[0]], size=len(influential))
        return influence.index[outliers].tolist(), influence.index[influential].tolist()

    def _log_remedy(self) -> list[str]:
        if not abs(self.box_cox) < 0.4:
            return []
        formula = self.formula.written(f"log({self.formula.expressions[0].source})")
        return [f"result.refit({formula!r})  # the Box-Cox power is {self.box_cox:.2f}"]

    def _with_term(self, term: str) -> str:
        return f"result.refit({self.formula.written(extra=term)!r})"

    def _model(self, name: str, *settings: str) -> list[str]:
        """Another model of the same rows, if the data's own columns can state it."""
        reader, table = self.fit.rows.reader, self.fit.rows.table
        given = {"frequencies": reader.frequencies, "time": table.time, "panel": table.panel}
        if set(given.values()) - {None, *table.names}:
            return []
        settings += tuple(f"{role}={column!r}" for role, column in given.items() if column)
        if self.fit.search or reader.filters:  # the formula alone would take more rows
            settings += ("subset=result.resid.index",)
        return [f"rk.{name}({', '.join([repr(self.formula.text), 'data', *settings])}).fit()"]

    def _resistant(self, loss: str) -> list[str]:
        """RLM and QuantReg, where they can fit the same model."""
        fit = self.fit
        unnamed = fit.weights not in (None, *fit.rows.table.names)
        if fit.absorbed or fit.correlated or fit.rows.reader.variances or unnamed:
            return []
        weights = [f"weights={fit.weights!r}"] * bool(fit.weights)
        return self._model("RLM", f"loss={loss!r}", *weights) + self._model("QuantReg", *weights)

    def non_linearity(self) -> Iterator[Finding]:
        test = self.found["reset"]
        if test.pvalue < LEVEL and test.size > 0.005:
            square = tests.best_square(self.fit, self.residuals)
            remedies = [self._with_term(f"I({square}**2)")] if square else []
            text = f"Powers of the fitted values explain {test.size:.1%} of the residual variance."
            remedies += self._log_remedy()
            yield Finding(
                "non_linearity", text, remedies or ["result.plot()  # look for an interaction"]
            )

    def unequal_variance(self) -> Iterator[Finding]:
        pagan, white = self.found["breusch_pagan"], self.found["white"]
        if pagan.pvalue < LEVEL and pagan.size > 1.2:
            text = (
                f"The residuals spread {pagan.size:.2g} times as widely in some rows as in others."
            )
        elif white.pvalue < LEVEL and white.size > 0.01:
            text = f"Curves in the regressors explain {white.size:.1%} of the squared residuals."
        else:
            return
        if self.robust != "nonrobust":
            yield Finding("unequal_variance", f"{text} The {self.robust} errors allow for it.", [])
            return
        remedies = [f"result.get_robustcov_results({'HC1' if self.fit.absorbed else 'HC3'!r})"]
        if self.fit.weights is None and not self.fit.correlated:
            remedies += self._model("WLS", "weights='feasible'")
        yield Finding("unequal_variance", text, remedies + self._log_remedy())

    def autocorrelation(self) -> Iterator[Finding]:
        test = self.found["durbin_watson"]
        if not (min(test.pvalue, 1 - test.pvalue) < LEVEL / 2 and abs(test.size) > 0.1):
            return
        text = f"Successive residuals have a correlation of about {test.size:.2f}."
        named = {
            k: v for k, v in (("time", self.time), ("group", self.group)) if isinstance(v, str)
        }
        cluster = named.get("group")
        dated = self.time is not None or self.fit.rows.table.times is not None
        if self.group is None and not dated and (cluster := run_labels(self.fit.rows)):
            named["group"] = cluster
            text += f" The rows are sorted by {cluster}, so its rows may share their errors."
        elif not dated and self.fit.rho is None:
            text += " This matters only if the rows are in time order, or sorted by cluster."
        if self.robust in ("HAC", "DK", "cluster", "CR2"):
            yield Finding("autocorrelation", f"{text} The {self.robust} errors allow for it.", [])
            return
        if cluster is None and self.formula.absorbed and not dated:
            cluster = self.formula.expressions[self.formula.absorbed[0][0]].columns[0]
        time = f", time={named['time']!r}" if "time" in named else ""
        options = f"'cluster', groups={cluster!r}" if cluster else f"'HAC'{time}"
        if cluster and len(self.fit.rows.table.column(cluster).coded.levels) < FEW:
            options = options.replace("'cluster'", "'CR2'", 1)
        remedies = [f"result.get_robustcov_results({options})"]
        plain = self.fit.weights is None and self.fit.rows.frequencies is None
        if plain and not self.fit.correlated and not self.fit.absorbed:
            settings = ", ".join(f"{k}={v!r}" for k, v in named.items())
            remedies += self._model("GLS", f"sigma=rk.AR1({settings})")
        yield Finding("autocorrelation", text, remedies)

    def non_normality(self) -> Iterator[Finding]:
        test = self.found["jarque_bera"]
        if test.pvalue < LEVEL and (abs(test.size) > 0.5 or abs(self.kurtosis) > 1):
            text = (
                f"The residuals have skewness {test.size:.2f} and excess kurtosis "
                f"{self.kurtosis:.2f}. "
                "Intervals for new observations suffer; with many rows, tests hardly do."
            )
            remedies = self._log_remedy() + self._resistant("huber") * bool(self.kurtosis > 1)
            remedies = remedies or ["result.plot()"]
            in_order = self.fit.correlated or self.robust in ("HAC", "DK") or self.formula.shifts
            two_way = len(self.fit.inference()[1].groups) > 1
            if not (in_order or two_way):
                remedies.append("result.bootstrap()  # intervals that assume no shape")
            yield Finding("non_normality", text, remedies)

    def clusters(self) -> Iterator[Finding]:
        if finding := few_clusters(with_effective_clusters(self.fit)):
            yield finding

    def unusual_rows(self) -> Iterator[Finding]:
        if self.outliers:
            rows = rows_as_code(self.outliers, "outliers")
            response = self.formula.expressions[0].source
            size = abs(self.found["outliers"].statistic)
            text = f"Row {listing(self.outliers)}: " + (
                "without it, the fit would be perfect."
                if math.isnan(size)
                else f"up to {size:.3g} standard errors from the fit, more than chance explains."
            )
            winsorised = f"result.refit({self.formula.written(f'winsorize({response})')!r})"
            yield Finding(
                "outliers",
                text,
                [
                    f"result.without({rows})",
                    f"result.refit(dummy={rows})",
                    winsorised,
                    *self._resistant("huber"),
                ],
            )
        if self.influential:
            top = self.found["cooks_distance"].statistic
            yield Finding.influential(self.influential, top, *self._resistant("bisquare")[:1])

    def collinearity(self) -> Iterator[Finding]:
        if not self.found["vif"].statistic > 10:
            return
        # A variable overlaps with its own powers and interactions by design.
        columns = list(map(self.formula.reads, self.formula.terms))
        uses = Counter(name for names in columns for name in names)
        own = self.inflation[[all(uses[name] == 1 for name in names) for names in columns]]
        if len(high := own[own > 10].sort_values(ascending=False)):
            text = (
                f"{listing(high.index, quote=False)}: standard errors up to "
                f"{high.iloc[0] ** 0.5:.1f} "
                "times what unrelated regressors would give. Predictions are not harmed."
            )
            others = [
                t
                for t, label in zip(self.formula.terms, self.formula.labels)
                if label != high.index[0]
            ]
            remedies = [f"result.refit({self.formula.with_terms(others).text!r})"]
            if not (self.fit.absorbed or self.fit.correlated):
                weights = (
                    f"weights={self.fit.weights!r}"
                    if self.fit.weights in self.fit.rows.table.names
                    else "cv=5"
                )
                remedies += self._model("Ridge", weights)
            yield Finding("collinearity", text, remedies)


def examine(fit: LinearFit, time: object, group: object) -> Checks:
    it = _Examination(fit, time, group)
    kinds = (
        it.non_linearity,
        it.unequal_variance,
        it.autocorrelation,
        it.clusters,
        it.non_normality,
        it.unusual_rows,
        it.collinearity,
    )
    notes = []
    if fit.weights is not None or fit.correlated:
        notes.append("The tests use the residuals after weighting or whitening.")
    if not it.links and fit.rows.table.times is not None:
        notes.append("Times repeat, so to test for autocorrelation give group=.")
    if it.exact:
        notes.append(
            f"Row {listing(it.exact)} has leverage 1: it alone decides a coefficient, so no check "
            "can judge it. Look at its values, unless it has a dummy or level of its own."
        )
    findings = [finding for kind in kinds for finding in kind()]
    found = Checks(tabulated(it.found), findings, it.outliers, it.influential, it.box_cox, notes)
    return found.noting_undefined()
