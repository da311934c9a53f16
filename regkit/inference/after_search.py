"""What a search does to the tests of the model that it chose."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError, Unavailable
from regkit.fit import Fit
from regkit.inference.truncated import truncated_interval, truncated_pvalue
from regkit.runtime import cached_property

WAY_OUT = (
    "refit() gives the ordinary fit of the chosen formula, whose tests overstate the evidence; "
    "or fit that formula on new data."
)


def is_selected(fit: Fit) -> bool:
    """Whether tests must account for a search."""
    return fit.search is not None and not fit.search.ignored


def refuse_after_search(fit: Fit, what: str) -> None:
    if is_selected(fit):
        raise Unavailable(f"{what} cannot account for the search that chose the terms. {WAY_OUT}")


@dataclass(frozen=True)
class Selected:
    """Estimates as reported only because the search chose this model. Computed on first use."""

    fit: Fit
    values: Array
    errors: Array
    df: Array
    loadings: Array

    @cached_property
    def _sets(self) -> list[Array] | str:
        assert self.fit.search is not None
        if (selection := self.fit.search.selection) is None:
            return f"This model's p-values and intervals cannot account for its search. {WAY_OUT}"
        try:
            return selection.truncation(self.fit.root, self.loadings)
        except RegkitError as error:
            return str(error)

    @property
    def problem(self) -> str | None:
        """Why the p-values and intervals are NaN."""
        return self._sets if isinstance(self._sets, str) else None

    def _each(self, function: Callable[..., object], last: Array | float, width: int) -> Array:
        fit, sets = self.fit, self._sets
        if isinstance(sets, str):
            return np.full((len(self.values), width), np.nan)
        assert fit.search is not None and fit.search.selection is not None
        selection, covariance = fit.search.selection, fit.inference()[1]
        variance, df = selection.variance
        errors = self.errors * (variance / fit.dispersion) ** 0.5
        own = np.minimum(self.df, df) if covariance.use_t else self.df
        rows = zip(self.values, errors, own, sets, np.broadcast_to(last, len(sets)))
        found = [function(b, se, v, spans, selection.rank, x) for b, se, v, spans, x in rows]
        return np.reshape(np.array(found), (-1, width))

    def pvalues(self, null: Array | float) -> Array:
        return self._each(truncated_pvalue, null, 1)[:, 0]

    def interval(self, alpha: Array | float) -> tuple[Array, Array]:
        low, high = self._each(truncated_interval, alpha, 2).T
        return low, high


def search_note(fit: Fit, problem: str | None) -> str:
    if not is_selected(fit):
        return "The p-values and intervals ignore the selection, and so overstate the evidence."
    return problem or (
        "The p-values and intervals account for the search: they are conditional on the chosen "
        "model (truncated t). Estimates and standard errors are the ordinary ones, as in refit()."
    )
