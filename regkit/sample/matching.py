"""Whether two samples are the same observations, and which of their columns agree."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import taken
from regkit.data.table import Table
from regkit.errors import RegkitError, listing
from regkit.sample.opening import usable_by
from regkit.sample.partitions import Partitions
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

# Two ways of computing the same value may differ in the last digits.
_SAME = 1e-14
# Equal whitenings of a random column agree to this, whatever the order of their sums.
_SAME_NORM = 1e-10


def _equal(a: Array, b: Array) -> bool:
    same_memory = a.__array_interface__ == b.__array_interface__
    return same_memory or np.array_equal(a, b)


def _rows_differ(a: Sample, b: Sample) -> RegkitError:
    ledgers = [
        f"In {s.design.formula.text[:60]!r}, {s.ledger} " for s in (a, b) if s.ledger.reasons
    ]
    return RegkitError(
        f"The models were fitted on different rows ({a.nobs:,} and {b.nobs:,}). "
        f"{''.join(ledgers)}To refit them on the rows they share, pass common_rows=True."
    )


def read_alike(a: Sample, b: Sample) -> bool:
    """Whether the second read all the first's columns as it did, for the same rows, response and
    weights. False says nothing: the values then have to be compared."""
    if not (isinstance(a, Rows) and isinstance(b, Rows)):
        return False
    if a.design.scope or b.design.scope or a.whitening or b.whitening or a.nobs != b.nobs:
        return False
    roles = [
        (y.expression.key, y.levels, reader.weights, reader.variances, reader.frequencies)
        for y, reader in ((s.design.variables[0], s.reader) for s in (a, b))
    ]
    return (
        roles[0] == roles[1]
        and set(a.reader.columns) <= set(b.reader.columns)
        and all(a.table.column(n).was_read_as(b.table.column(n)) for n in a.reader.columns)
        and (a.positions is b.positions or np.array_equal(a.places, b.places))
    )


def matching_order(a: Sample, b: Sample) -> Array | None:
    """Refuse unless rows and response agree. If the order differs, give the positions of the
    second sample's rows among the first's."""
    if (a.count, a.nobs) != (b.count, b.nobs):
        raise _rows_differ(a, b)
    if isinstance(a, Rows) and isinstance(b, Rows):
        same_places = a.positions is b.positions or np.array_equal(a.places, b.places)
        if a.table.index.equals(b.table.index) and not same_places:
            raise _rows_differ(a, b)
        if _equal(a.response, b.response):
            return None
        order = None
        if not a.index.equals(b.index):
            order = a.index.get_indexer(b.index) if a.index.is_unique else np.array([-1])
            if order.min() < 0:
                raise _rows_differ(a, b)
        if np.allclose(taken(a.response, order), b.response, _SAME, 0):
            return order
    elif (
        isinstance(a, Partitions) and isinstance(b, Partitions) and a.table.origin == b.table.origin
    ):
        if not a.uses_same_rows(b):
            raise _rows_differ(a, b)
        if a.design.formula.expressions[0].key == b.design.formula.expressions[0].key:
            return None
    else:
        raise RegkitError("To be compared, models of Dask data must be fitted on the same frame.")
    responses = dict.fromkeys([a.design.response, b.design.response])
    what = "responses:" if len(responses) > 1 else "values of"
    raise RegkitError(
        f"The models have different {what} {listing(responses)}. Fit both to the same response."
    )


def same_weights(a: Sample, b: Sample, order: Array | None) -> bool:
    """Whether both weight or whiten their rows alike."""
    if not (isinstance(a, Rows) and isinstance(b, Rows)):
        return all(
            getattr(a.reader, n) == getattr(b.reader, n)
            for n in ("weights", "variances", "frequencies")
        )
    if a.whitening or b.whitening:
        probe = np.random.default_rng(0).normal(size=(a.count, 2))
        pair = a.weigh(probe), b.weigh(probe if order is None else probe[order])
        first, second = (np.square(x).sum(axis=0) for x in pair)
        return np.allclose(first, second, rtol=_SAME_NORM, atol=0)
    if a.weights is None or b.weights is None:
        return all(weights is None or (weights == 1).all() for weights in (a.weights, b.weights))
    weights = taken(a.weights, order)
    return _equal(weights, b.weights) or np.allclose(weights, b.weights, _SAME, 0)


def same_values(a: Sample, i: int, b: Sample, j: int) -> bool:
    """Whether variables of the same label and levels have the same values in matching rows."""
    if not (isinstance(a, Rows) and isinstance(b, Rows)):
        return True  # they read one frame
    pairs = list(zip(a.values[i], b.values[j]))
    whole = a.table.index.equals(b.table.index) and all(_equal(x, y) for x, y in pairs)
    return whole or all(_equal(a.used(x), b.used(y)) for x, y in pairs)


def beside(sample: Sample) -> Callable[[Rows], Rows]:
    """From a part of a matching sample to this one's rows of that part."""
    if isinstance(sample, Rows):
        return lambda _: sample
    read = partial(Rows.of_design, sample.reader, design=sample.design, shift=sample.shift)
    return lambda rows: read(rows.table)


def shared_rows(samples: Sequence[Sample]) -> tuple[Callable[[Table], Array], list[str]]:
    """What marks a table's rows that all the samples use, and the columns that it needs."""
    if not any(isinstance(sample, Rows) for sample in samples):
        readers = [sample.reader for sample in samples]
        return partial(usable_by, readers), [name for r in readers for name in r.columns]
    whole = [sample.in_memory("Refitting") for sample in samples]
    return lambda table: np.logical_and.reduce([rows.among(table) for rows in whole]), []
