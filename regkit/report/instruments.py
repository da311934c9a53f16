"""What an IV fit reports of its instruments."""

import math
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from regkit.errors import RegkitError, counted, listing
from regkit.estimators.instrumental import InstrumentalFit
from regkit.inference.findings import LEVEL, Checks, Finding
from regkit.inference.wald import Joint
from regkit.linear.instruments.anderson_rubin import Intervals
from regkit.report.diagnosis import Diagnosis, Labels
from regkit.report.numbers import count, fixed, number, percent, probability
from regkit.report.render import Document, Renderable, Table
from regkit.report.summary import covariance_line

# The rule of thumb for the first-stage F, below which intervals from standard errors mislead.
WEAK = 10.0


def written(found: Intervals) -> str:
    def one(low: float, high: float) -> str:
        left, right = "(" if math.isinf(low) else "[", ")" if math.isinf(high) else "]"
        return f"{left}{number(low, 4, high - low)}, {number(high, 4, high - low)}{right}"

    return " and ".join(one(*ends) for ends in found) or "empty"


def _meaning(found: Intervals) -> list[str]:
    if not found:
        return ["Every value is rejected, so the instruments disagree with one another."]
    unbounded = math.isinf(found[0][0]) or math.isinf(found[-1][1])
    return ["The instruments are too weak to bound the effect."] * unbounded


def _distribution(df: float, df_denom: float) -> str:
    if math.isnan(df_denom):
        return f"chi2({count(df)})"
    return f"F({count(df)}, {count(df_denom).replace(',', '')})"


class AndersonRubin(Renderable):
    """The Anderson-Rubin test, and the values that it does not reject.

    Attributes
    ----------
    statistic, pvalue, df_num, df_denom : float
        Of the F-test.
    conf_set : list of (float, float)
        Intervals in order. Their ends may be infinite, and there may be none.
    """

    def __init__(
        self,
        fit: InstrumentalFit,
        null: dict[str, float],
        test: Joint,
        found: Intervals | None,
        alpha: float,
    ) -> None:
        self.statistic, self.pvalue = float(test.statistic), test.pvalue
        self.df_num, self.df_denom = test.df_num, test.df_denom
        self._null, self._found, self._alpha = null, found, alpha
        self._problem, self._errors = test.problem, covariance_line(fit)

    @property
    def conf_set(self) -> Intervals:
        if self._problem:
            raise RegkitError(
                f"There is no Anderson-Rubin set: {self._problem}. Use fewer instruments, or "
                "another covariance."
            )
        if self._found is None:
            raise RegkitError(
                "A joint test has a region, and not a set of intervals. Name one coefficient, as "
                f"in anderson_rubin(column={next(iter(self._null))!r})."
            )
        return list(self._found)

    def document(self) -> Document:
        null = ", ".join(f"{name} = {value:g}" for name, value in self._null.items())
        rows = [
            [_distribution(self.df_num, self.df_denom), fixed(self.statistic)],
            ["p-value", probability(self.pvalue)],
        ]
        notes = [f"The test is NaN: {self._problem}."] * bool(self._problem)
        if self._found is not None and not self._problem:
            rows.append([f"{percent(1 - self._alpha)} confidence set", written(self._found)])
            notes = _meaning(self._found)
        return Document(
            f"Anderson-Rubin test of {null}", [self._errors], [Table((), rows, "lr")], notes
        )


def _first_stages(fit: InstrumentalFit) -> dict[str, str]:
    """Each endogenous column's row among the tests."""
    names = fit.stages.endogenous_names
    return {name: f"first_stage: {name}" if names[1:] else "first_stage" for name in names}


def _labels(fit: InstrumentalFit) -> Labels:
    rows, explained = _first_stages(fit), "partial R² {:.3g}".format
    name = "Conditional F" if len(rows) > 1 else "First-stage F"
    share = "{:.1%} of residual variance".format
    return {
        "first_stage": ("Weak instruments", "Least conditional F", explained),
        **{
            row: ("" if len(rows) > 1 else "Weak instruments", f"{name}, {column}", explained)
            for column, row in rows.items()
        },
        "wu_hausman": ("Endogeneity", "Wu-Hausman", share),
        "sargan": ("Overidentification", "Hansen J" if fit.is_robust else "Sargan", share),
    }


def _weak(fit: InstrumentalFit, tests: pd.DataFrame) -> list[str]:
    return [name for name, row in _first_stages(fit).items() if tests.at[row, "statistic"] < WEAK]


def _weakness(weak: list[str]) -> str:
    return (
        f"The instruments are weak for {listing(weak, quote=False)} (F is below {WEAK:g}), so the "
        "estimates lean towards OLS, and their errors, tests and intervals may mislead."
    )


def _undefined(fit: InstrumentalFit, tests: pd.DataFrame) -> list[str]:
    names = [
        _labels(fit)[row][1]
        for row in (*_first_stages(fit).values(), "wu_hausman", "sargan")
        if math.isnan(tests.at[row, "statistic"]) and tests.at[row, "df"]
    ]
    text = (
        f"Not defined: {'; '.join(names)}. Too few rows or clusters bear on the instruments, or "
        "the fit is perfect."
    )
    return [text] * bool(names)


def with_instruments(
    summary: Document,
    fit: InstrumentalFit,
    tests: pd.DataFrame,
    alpha: float,
    conf_set: Callable[[str], Intervals],
) -> Document:
    labels, notes = _labels(fit), _undefined(fit, tests)
    shown = tests.drop("first_stage") if len(fit.stages.endogenous) > 1 else tests
    rows = [
        [labels[name][1], _distribution(df, df_denom), fixed(statistic), probability(pvalue)]
        for name, statistic, pvalue, df, df_denom, _ in shown.itertuples()
        if df
    ]
    if weak := _weak(fit, tests):
        notes.append(_weakness(weak))
        if fit.is_robust and len(fit.stages.endogenous) > 1:
            notes.append("anderson_rubin tests joint values however weak the instruments are.")
        else:
            for name in fit.stages.endogenous_names:
                try:
                    found = conf_set(name)
                except RegkitError as error:
                    notes.append(str(error))
                    continue
                line = (
                    f"The {percent(1 - alpha)} Anderson-Rubin set for {name}, which holds however "
                    f"weak they are, is {written(found)}."
                )
                notes.append(" ".join([line, *_meaning(found)]))
    table = Table(["Instruments", "", "Statistic", "p-value"], rows, "ll.r")
    return replace(summary, tables=[*summary.tables, table], notes=[*notes, *summary.notes])


def diagnosis(fit: InstrumentalFit, tests: pd.DataFrame) -> Diagnosis:
    findings, notes = [], _undefined(fit, tests)
    names, spare = fit.stages.endogenous_names, int(tests.at["sargan", "df"])
    if weak := _weak(fit, tests):
        alone = names[1:] and not fit.is_robust
        remedies = [f"result.anderson_rubin(column={name!r})" for name in weak if alone]
        findings.append(
            Finding("weak_instruments", _weakness(weak), remedies or ["result.anderson_rubin()"])
        )
    if tests.at["sargan", "pvalue"] < LEVEL:
        text = (
            f"The data rejects the {counted(spare, 'overidentifying restriction')}: the "
            "instruments give different estimates. Some affect the response directly, or the "
            "effect differs between the rows that they move. Refit with each in turn."
        )
        remedy = f"result.first_stage[{names[0]!r}].summary()"
        findings.append(Finding("overidentification", text, [remedy]))
    if not spare:
        notes.append("The model is exactly identified, so the instruments' validity has no test.")
    notes.append("A small Wu-Hausman p-value says that OLS differs, which is the case for IV.")
    checks = Checks(tests.drop(columns="df_denom"), findings, notes=notes)
    return Diagnosis(fit, checks, _labels(fit))
