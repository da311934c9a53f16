"""What a diagnosis of any model is made of: tests, and findings with their remedies."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from regkit.errors import listing
from regkit.inference.distributions import chi2_pvalue
from regkit.labelling import frame_of

# Several tests are run, so a stricter level keeps false alarms to about one model in ten.
LEVEL = 0.01
_MOST_ROWS = 8


class Outcome(NamedTuple):
    statistic: float = math.nan
    pvalue: float = math.nan
    df: float = math.nan
    size: float = math.nan

    @classmethod
    def chi_square(cls, statistic: float, df: int, size: float) -> Self:
        return cls(statistic, float(chi2_pvalue(statistic, df)), df, size)

    @classmethod
    def inflation(cls, by_term: pd.Series) -> Self:
        return cls(most := by_term.max(), size=most**0.5)

    def best_of(self, tests: int) -> Self:
        """With Bonferroni's correction."""
        return self._replace(pvalue=min(self.pvalue * tests, 1.0))


class Finding(NamedTuple):
    problem: str
    text: str
    remedies: list[str]  # expressions in ``result``, ``data`` and ``rk``

    @classmethod
    def influential(cls, labels: list[Any], distance: float, *remedies: str) -> Self:
        text = f"Row {listing(labels)}: Cook's distance up to {distance:.2g}, enough to move "
        without = f"result.without({rows_as_code(labels, 'influential')})"
        return cls("influential_rows", f"{text}the coefficients.", [without, *remedies])


@dataclass(frozen=True)
class Checks:
    tests: pd.DataFrame  # from `tabulated`
    findings: list[Finding]
    outliers: list[Any] = field(default_factory=list)
    influential: list[Any] = field(default_factory=list)
    box_cox: float = math.nan
    notes: list[str] = field(default_factory=list)

    def noting_undefined(self) -> Self:
        undefined = np.isnan(self.tests.to_numpy()[:, 0])
        names = listing(itertools.compress(self.tests.index.tolist(), undefined), 10, False)
        text = f"Not defined for this model, or with so few rows: {names}."
        return replace(self, notes=[*self.notes, text]) if names else self


def tabulated(found: Mapping[str, Outcome]) -> pd.DataFrame:
    values = np.array(list(found.values()), dtype=float).reshape(-1, len(Outcome._fields))
    return frame_of(dict(zip(Outcome._fields, values.T)), found)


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
