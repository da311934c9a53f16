"""Tests after a search of a generalised linear model, from its least-squares approximation.

Near the fit of all candidates, the likelihood is a weighted sum of squares of the working
response. If the same search on that chooses the same terms, what it conditions on serves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from regkit.errors import RegkitError
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.newton import Linearised
from regkit.fit import Fit
from regkit.linear.diagnostics.working import at_estimates
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.scanning import Batch, Working


@dataclass(frozen=True)
class _WorkingResponse:
    residuals: Linearised
    at: Predictor

    def __call__(self, batch: Batch) -> Working:
        residuals, weights, _ = self.residuals(batch)
        return Working(residuals + batch.index(self.at) - batch.offset, weights)


def conditioned(chosen: Fit, whole: Callable[[], Fit], search: Callable[[Sample], Fit]) -> Fit:
    """The chosen fit with what its tests need; or as it is, and then they are refused."""
    assert chosen.search is not None
    try:
        chosen.source.in_memory("This")
        full = whole()
        assert isinstance(full, LikelihoodFit)
        if full.limit or full.nobs != chosen.nobs:  # separated rows have no working response
            return chosen
        rows, residuals = at_estimates(full)
        linear = search(rows.working(_WorkingResponse(residuals, full.predictor)))
    except RegkitError:
        return chosen
    if linear.search is None or linear.names != chosen.names:
        return chosen
    return replace(chosen, search=replace(chosen.search, selection=linear.search.selection))
