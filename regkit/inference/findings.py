"""What a diagnosis of any model is made of: tests, and findings with their remedies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regkit.errors import listing
from regkit.inference.distributions import chi2_pvalue

# Several tests are run, so a stricter level keeps false alarms to about one model in ten.
LEVEL = 0.01
_MOST_ROWS = 8


class Outcome(NamedTuple):
    statistic: float = math.nan
    pvalue: float = math.nan
    df: float = math.nan
    size: float = math.nan

    def best_of(self, tests: int) -> "Outcome":
        """With Bonferroni's correction."""
        return self._replace(pvalue=min(self.pvalue * tests, 1.0))


class Finding(NamedTuple):
    problem: str
    text: str
    remedies: list[str]  # expressions in ``result``, ``data`` and ``rk``


@dataclass(frozen=True)
class Checks:
    tests: pd.DataFrame  # from `tabulated`
    findings: list[Finding]
    outliers: list[Any] = field(default_factory=list)
    influential: list[Any] = field(default_factory=list)
    box_cox: float = math.nan
    notes: list[str] = field(default_factory=list)


def tabulated(found: Mapping[str, Outcome]) -> pd.DataFrame:
    values = np.array(list(found.values()), dtype=float).reshape(-1, len(Outcome._fields))
    return pd.DataFrame(values, list(found), list(Outcome._fields))


def rows_as_code(labels: list[Any], attribute: str) -> str:
    """Index labels as Python that needs no imports, or where to get them if they are many."""
    if len(labels) > _MOST_ROWS:
        return f"result.diagnose().{attribute}"

    def plain(label: Any) -> Any:
        if isinstance(label, tuple):
            return tuple(map(plain, label))
        label = label.item() if isinstance(label, np.number) else label
        return label if isinstance(label, str | int | float) else str(label)

    return repr([plain(label) for label in dict.fromkeys(labels)])


def chi_square(statistic: float, df: int, size: float) -> Outcome:
    return Outcome(statistic, float(chi2_pvalue(statistic, df)), df, size)


def largest_inflation(by_term: pd.Series) -> Outcome:
    return Outcome(most := by_term.max(), size=most**0.5)


def influential_rows(labels: list[Any], distance: float, *remedies: str) -> Finding:
    text = f"Row {listing(labels)}: Cook's distance up to {distance:.2g}, enough to move "
    without = f"result.without({rows_as_code(labels, 'influential')})"
    return Finding("influential_rows", f"{text}the coefficients.", [without, *remedies])


def undefined_notes(found: Mapping[str, Outcome]) -> list[str]:
    names = [name for name, outcome in found.items() if math.isnan(outcome.statistic)]
    text = f"Not defined for this model, or with so few rows: {listing(names, 10, False)}."
    return [text] if names else []
