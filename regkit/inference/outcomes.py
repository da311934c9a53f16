"""What a model with a probability for each of several outcomes needs beyond a single index."""

import numpy as np

from regkit.arrays import Array
from regkit.fit import Fit
from regkit.inference.prediction import at_limit, linear_predictor
from regkit.inference.wald import standard_errors
from regkit.linalg.block import Block
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import span
from regkit.sample.rows import Rows

_CELLS = 1_000_000  # of gradients at a time
# A probability whose gradient has this share outside what the data identifies has no error.
_DEPENDS = 1e-7


def probability_interval(chance: Array, margin: Array) -> tuple[Array, Array]:
    """Made on the scale of the log-odds, so that it stays between 0 and 1."""
    with np.errstate(all="ignore"):
        factor = np.exp(np.where(margin == 0, 0.0, margin / (chance * (1 - chance))).clip(0, 700))
        return chance / (chance + (1 - chance) * factor), chance / (chance + (1 - chance) / factor)


def index_loadings(fit: Fit, gradients: Array) -> Array:
    """For each index, the loadings of some combinations of its coefficients, given in rows."""
    units = np.eye(fit.predictor.indexes)[:, None, :, None]
    return np.array([fit.to_parameters(u * gradients[:, None]) @ fit.root.basis for u in units])


def across_indexes(fit: Fit, directions: Array) -> Array:
    """Directions in the orthonormal basis of `one_index`, as all that they are in the fit's own."""
    columns = fit.one_index.root
    loadings = np.concatenate(
        index_loadings(fit, directions.T @ columns.matrix[: columns.rank, :-1])
    )
    floor = _DEPENDS * np.sqrt(squared_norms(loadings)).max(initial=0)
    return span(loadings.T, np.full(len(loadings), floor))


def probabilities(fit: Fit, rows: Rows) -> Array:
    """For each row: the probability of every outcome, then their standard errors."""
    index, link, rank = linear_predictor(fit, rows), fit.link, fit.root.rank
    loadings = index_loadings(fit, np.eye(len(fit.design.names))).transpose(1, 0, 2)
    raw = fit.design.coding.to_raw(loadings.reshape(len(loadings), -1))
    count = len(link.outcomes)
    errors = np.empty((rows.count, count))

    def fill(where: slice, block: Block) -> int:
        moves = block.times(raw).reshape(len(block), -1, rank)
        gradients = (link.slope(index[where]) @ moves).reshape(-1, rank)
        errors[where] = standard_errors(fit, gradients).reshape(-1, count)
        return 0

    if rows.count:
        rows.total(fill, _CELLS // (count * rank) + 1, plain=True)
    errors[at_limit(fit, index)] = np.nan
    return np.hstack([link.mean(index), errors])
