"""Checks that two fits describe the same observations."""

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import taken
from regkit.errors import RegkitError, listing
from regkit.fit import Fit
from regkit.sample.partitions import Partitions
from regkit.sample.rows import Rows

_COMMON = "To refit them on the rows they share, pass common_rows=True."


def equal(a: Array, b: Array) -> bool:
    same_memory = a.__array_interface__ == b.__array_interface__
    return same_memory or np.array_equal(a, b)


def rows_differ(first: Fit, second: Fit) -> RegkitError:
    ledgers = [
        f"In {fit.design.formula.text[:60]!r}, {fit.source.ledger}"
        for fit in (first, second)
        if fit.source.ledger.reasons
    ]
    return RegkitError(
        f"The models were fitted on different rows ({first.nobs:,} and {second.nobs:,}). "
        + " ".join([*ledgers, _COMMON])
    )


def matching_order(first: Fit, second: Fit) -> Array | None:
    """Refuse unless rows and response agree. If the order differs, give the positions of the
    second fit's rows among the first's."""
    a, b = (fit.sample("Comparing models") for fit in (first, second))
    if first.nobs != second.nobs:
        raise rows_differ(first, second)
    if isinstance(a, Rows) and isinstance(b, Rows):
        same_table = a.table.index.equals(b.table.index)
        if same_table and not _same_positions(a, b):
            raise rows_differ(first, second)
        if equal(a.response, b.response):
            return None
        order = None
        if not a.index.equals(b.index):
            order = a.index.get_indexer(b.index) if a.index.is_unique else np.array([-1])
            if order.min() < 0:
                raise rows_differ(first, second)
        if np.allclose(taken(a.response, order), b.response, 1e-14, 0):
            return order
    elif isinstance(a, Partitions) and isinstance(b, Partitions) and a.shares_frame(b):
        if not a.uses_same_rows(b):
            raise rows_differ(first, second)
        if first.design.response == second.design.response:
            return None
    else:
        raise RegkitError("To be compared, models of Dask data must be fitted on the same frame.")
    responses = dict.fromkeys([first.design.response, second.design.response])
    what = (
        f"responses: {listing(responses)}"
        if len(responses) > 1
        else f"values of {listing(responses)}"
    )
    raise RegkitError(f"The models have different {what}. Fit both to the same response.")


def _same_positions(a: Rows, b: Rows) -> bool:
    return a.positions is b.positions or np.array_equal(a.positions, b.positions)  # type: ignore[arg-type]


def check_same_errors(first: Fit, second: Fit, order: Array | None) -> None:
    """Refuse unless both fits weight the rows alike."""
    a, b = first.source, second.source
    if not (isinstance(a, Rows) and isinstance(b, Rows)):
        same = (first.weights, first.variances) == (second.weights, second.variances)
    elif first.correlated or second.correlated:
        probe = np.random.default_rng(0).normal(size=(a.count, 2))
        norms = [
            np.square(x).sum(axis=0)
            for x in (a.weigh(probe), b.weigh(probe if order is None else probe[order]))
        ]
        same = np.allclose(norms[0], norms[1], rtol=1e-10, atol=0)
    elif a.weights is None or b.weights is None:
        same = all(weights is None or (weights == 1).all() for weights in (a.weights, b.weights))
    else:
        weights = taken(a.weights, order)
        same = equal(weights, b.weights) or np.allclose(weights, b.weights, 1e-14, 0)
    if not same:
        raise RegkitError(
            "The models have different weights or error covariances, so their residual sums of "
            "squares cannot be compared. Give both the same. Where they were estimated, reuse the "
            "larger model's: weights=full.weights, or sigma=rk.AR1(full.rho)."
        )
