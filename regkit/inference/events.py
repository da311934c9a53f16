"""Event studies: the coefficients of ``i(...)`` or ``sunab(...)``, averaged by period or cohort."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import Level, plain_level
from regkit.errors import RegkitError, check_choice, listing, shown
from regkit.fit import Fit, SavedRows
from regkit.formula.events import Staggered, tidy_level
from regkit.inference.delta import estimated
from regkit.inference.hypotheses import Hypothesis
from regkit.inference.wald import Estimates
from regkit.sample.events import event_totals


class EventStudy:
    """One term's coefficients, each with its period, its cohort and the weight of its rows."""

    def __init__(self, fit: Fit, term: str | None, start: Any = None) -> None:
        design, formula = fit.design, fit.design.formula
        found = [n for n in formula.events if term is None or n in formula.find(term, "term")]
        if len(found) != 1:
            labels = [formula.labels[n] for n in formula.events]
            raise RegkitError(f"Choose one event study with term=, from {listing(labels)}.")
        variable = design.variables[formula.terms[found[0]][0]]
        indicators, levels = design.indicators(variable), variable.levels or []
        assert indicators is not None
        self.fit, self.indicators, self._start = fit, indicators, start
        names = [design.names[j] for j in design.term_columns[found[0]]]
        self.columns = fit.index.get_indexer(names)
        if (self.columns < 0).any():
            raise RegkitError(
                f"A {fit.method} fit has several coefficients for each period. Read them in params."
            )
        chosen = list(indicators.contrast(variable.expression.label, levels).chosen)
        source = fit.source
        totals = source.event_totals if isinstance(source, SavedRows) else event_totals(source)
        self.weights = totals[formula.events.index(found[0])][chosen]
        self.references, self.cohorts = list(indicators.omitted(levels)), None
        self.periods: Sequence[Level]
        self.axis: list[Level] = levels  # every period in order, with the references
        if isinstance(indicators, Staggered):
            cells = indicators.cells(levels)
            self.periods, self.cohorts = ([cells[j][n] for j in chosen] for n in (0, 1))
            self.axis = sorted({since for since, _ in cells.values()})
        else:
            self.periods = [levels[j] for j in chosen]

    @property
    def _treated(self) -> Array:
        """Which coefficients are of treated periods."""
        start, places = self._start, {level: n for n, level in enumerate(self.axis)}
        if start is None and self.cohorts is not None:
            return np.array(self.periods) >= 0
        if start is None and not self.indicators.references:
            raise RegkitError("Say which period is the first treated one with start=, or use ref=.")
        if start is None:
            base = self.indicators.references[0]
            is_relative = not isinstance(base, str) and base < 0 and 0 in places
            first = places[0] if is_relative else places[base] + 1
        elif (first := places.get(plain_level(start), -1)) < 0:
            raise RegkitError(
                f"start must be one of the periods {listing(self.axis, 8)}; got {shown(start)}."
            )
        return np.array([places[period] >= first for period in self.periods])

    def _averages(self, by: str, among: Array | None) -> tuple[Array, pd.Index]:
        """Weights on the coefficients, in a row for each group of them."""
        groups = {"period": self.periods, "cohort": self.cohorts}.get(by, [by] * len(self.periods))
        if groups is None:
            raise RegkitError("Only sunab(cohort, year) has cohorts. Use by='period' or 'overall'.")
        own = np.arange(len(groups)) if among is None else np.flatnonzero(among)
        if not len(own):
            raise RegkitError("The fit has no such periods. Check ref=, or give start=.")
        codes, labels = pd.factorize(pd.Series(groups, dtype=object)[own], sort=by == "cohort")
        matrix = np.zeros((len(labels), len(self.fit.params)))
        # A period with no treated rows still has its column, and then no estimate.
        matrix[codes, self.columns[own]] = np.maximum(self.weights[own], np.finfo(float).tiny)
        name = self.indicators.name if by == "period" else by if by == "cohort" else None
        return matrix / matrix.sum(axis=1, keepdims=True), pd.Index(
            list(map(tidy_level, labels)), name=name
        )

    def _estimated(self, matrix: Array, index: pd.Index) -> Estimates:
        values = matrix @ np.nan_to_num(self.fit.params)
        values[matrix[:, np.isnan(self.fit.params)].any(axis=1)] = np.nan
        return estimated(self.fit, values, matrix, index)

    def table(self, by: str, alpha: float) -> pd.DataFrame:
        check_choice("by", by, ("period", "cohort", "overall"))
        matrix, index = self._averages(by, None if by == "period" else self._treated)
        return self._estimated(matrix, index).frame(alpha, index)

    def no_pretrend(self) -> Hypothesis:
        matrix, index = self._averages("period", ~self._treated)
        if (unknown := np.isnan(self._estimated(matrix, index).values)).any():
            raise RegkitError(
                f"The periods {listing(index[unknown])} have no estimate, so they cannot be "
                "tested. Give the term a reference with ref=, or bin its ends."
            )
        labels = [f"{index.name}[{self.indicators.shown(period)}] = 0" for period in index]
        return Hypothesis(matrix, np.zeros(len(matrix)), labels)
