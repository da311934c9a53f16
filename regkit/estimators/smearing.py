"""Duan's smearing: the mean of the response, from predictions of its logarithm."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from regkit.arrays import Array
from regkit.fit import SavedRows
from regkit.formula.logged import logged_response
from regkit.records import Record

_NODES = 80


@dataclass(frozen=True, eq=False)
class Smearing(Record):
    """The mean of ``exp(spread * z)`` over the standardised residuals z, at any row's spread.

    Its logarithm over the spread is kept as a Chebyshev series in ``(spread - unit) / (spread +
    unit)``, which needs no rows. Where all rows have a spread of 1, the series is a constant.
    """

    series: Array
    unit: float = 1.0

    def factor(self, spread: Array | float) -> Array:
        if len(self.series) == 1:
            return np.exp(self.series[0])
        return np.exp(
            spread * chebyshev.chebval((spread - self.unit) / (spread + self.unit), self.series)
        )


def smearing(fit: Any, spread: Callable[[Any], Array | float], varies: bool) -> Smearing | None:
    """None unless the response is logged. `spread` gives that of a part of the fit's own rows."""
    if isinstance(fit.source, SavedRows) or (logged := logged_response(fit.design)) is None:
        return None
    fit.source.verify()
    rate, unit, nodes, spreads = math.log(logged[0]), 1.0, np.zeros(1), np.ones(1)
    if varies and fit.ssr:
        unit, nodes = 1 / (rate * math.sqrt(fit.ssr / fit.nobs)), chebyshev.chebpts1(_NODES)
        spreads = unit * (1 + nodes) / (1 - nodes)

    def log_sums(part: Any) -> Array:
        z, counts = rate * part.residuals() / spread(part), part.rows.frequencies
        if not len(z):
            return np.full(len(spreads), -np.inf)
        top = z.max()
        z -= top
        totals = (
            np.exp(s * z).sum() if counts is None else np.exp(s * z) @ counts for s in spreads
        )
        return spreads * top + np.log(list(totals))

    logs = fit.reduce("Smearing", log_sums, np.logaddexp) - math.log(fit.nobs)
    return Smearing(chebyshev.chebfit(nodes, logs / spreads, len(nodes) - 1), unit)
