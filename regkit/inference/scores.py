"""Scores: each row times its residual. In the fit's orthonormal basis the bread of a sandwich is
the identity, so every robust covariance is a sum of outer products of these."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import listing
from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of, equations_of
from regkit.inference.projection import leverage_rounding, raw_products_suffice
from regkit.linalg.block import Block
from regkit.linalg.factor import squared_norms
from regkit.linalg.links import Links
from regkit.linalg.staircase import sandwiched

PURPOSE = "A robust covariance"
# Each divides a squared residual by this power of one less the leverage.
LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# A residual this small beside the others, or a leverage this near 1, gets a closer look.
_SUSPECT = 1e-6
# No slope depends on a row whose leverage from the columns is below this.
_SILENT = 1e-9


class ExactRow(NamedTuple):
    """A row without a residual. With absorbed `effects`, its leverage is still to be found."""

    label: str
    q: Array
    effects: Links | None
    weight: float


class Scores:
    """In raw columns if that is accurate, else in orthonormal ones.

    A row with leverage 1 has no residual whatever its variance. Those met are noted in `exact`.
    """

    def __init__(self, fit: Fit, raw: bool = True) -> None:
        self.fit, self.sampling = fit, fit.inference(PURPOSE)[0]
        self.basis = self.sampling.score_basis(fit)
        self.raw = raw and raw_products_suffice(fit, fit.nobs)
        self.width = self.basis.shape[0 if self.raw else 1]
        self.exact: dict[int, Array] = {}

    def of(self, where: slice, block: Block) -> Block:
        """Each row's score, which is the sum of its observations' own."""
        block, residuals = self.sampling.scores(self.fit, where, block)
        if len(suspects := self.vanishing(residuals)):
            self.note(where.start + suspects, block[suspects].times(self.basis))
        return self._scaled(block, residuals)

    def independent(self, where: slice, block: Block, power: int, leverage: Any) -> Block:
        """Scores whose squares add up to those of the observations, with each residual divided by
        ``(1 - leverage(block)) ** (power / 2)``."""
        fit, counts = self.fit, self.fit.rows.frequencies
        if not power:
            return (
                self.of(where, block)
                if counts is None
                else self.of(where, block).scale(counts[where] ** -0.5)
            )
        block, residuals = self.sampling.scores(fit, where, block)
        own = (
            leverage(block) + absorption_of(fit).leverage[where]
            if fit.absorbed
            else leverage(block)
        )
        left = 1 - (own if counts is None else own / counts[where])
        if len(suspects := np.flatnonzero(left < _SUSPECT)):
            left[suspects] = self._left(where.start + suspects, block[suspects].times(self.basis))
        residuals /= left if power == 2 else np.sqrt(left)
        return self._scaled(
            block, residuals if counts is None else residuals / np.sqrt(counts[where])
        )

    def _scaled(self, block: Block, residuals: Array) -> Block:
        return (block if self.raw else Block(block.times(self.basis))).scale(residuals)

    def vanishing(self, residuals: Array) -> Array:
        return np.flatnonzero(np.abs(residuals) < _SUSPECT * math.sqrt(self.fit.dispersion))

    def note_exact(self, q: Array, residuals: Array) -> None:
        """Fill `exact` from all rows in the orthonormal basis, for a caller that has them."""
        suspects = self.vanishing(residuals)
        self.note(suspects, q[suspects])

    def note(self, rows: Array, q: Array) -> None:
        """Absorbed effects' leverage needs the whole sample, so `covariance` has the last word."""
        if self.fit.absorbed:
            telling = squared_norms(q) > _SILENT
            self.exact.update(zip(rows[telling].tolist(), q[telling]))
        else:
            self._left(rows, q)

    def _left(self, rows: Array, q: Array) -> Array:
        """One less the leverage of some rows; infinite for those that the model fits exactly."""
        fit, own = self.fit, squared_norms(q)
        left, telling = 1 - own, own > _SILENT
        if fit.absorbed:
            left[telling] -= absorption_of(fit).leverage_of(rows[telling])
            left[~telling] = 0.0  # the effects alone fit these, and no slope depends on them
        if (counts := fit.rows.frequencies) is not None:
            left = 1 - (1 - left) / counts[rows]
        exact = left < leverage_rounding(fit)
        self.exact.update(zip(rows[exact & telling].tolist(), q[exact & telling]))
        return np.where(exact, np.inf, left)

    @property
    def exact_rows(self) -> list[ExactRow]:
        rows, found = self.fit.rows, []
        for row in sorted(self.exact):
            effects, weight = None, 1.0
            if (absorption := rows.absorption) is not None:
                if rows.frequencies is not None and rows.frequencies[row] > 1:
                    continue
                effects = absorption.links.at(np.array([row]))
                weight = 1.0 if absorption.weights is None else absorption.weights[row]
            found.append(ExactRow(rows.label(row), self.exact[row], effects, weight))
        return found

    def _confirmed(self, rows: list[ExactRow]) -> list[ExactRow]:
        if not (effects := [row.effects for row in rows if row.effects is not None]):
            return rows
        variances = equations_of(self.fit).variances(Links.stacked(effects), any_number=True)
        least = 1 - leverage_rounding(self.fit)
        return [r for r, v in zip(rows, variances) if r.q @ r.q + r.weight * v > least]

    def matrix(self) -> Array:
        """All rows' scores at once."""
        self.fit.rows.check_cells(self.width)
        return self.fit.rows.each(lambda *item: self.of(*item).solid(), self.width)

    def in_basis(self, meat: Array) -> Array:
        return sandwiched(self.basis, meat) if self.raw else meat

    def covariance(
        self, description: str, meat: Array, exact: list[ExactRow], **others: Any
    ) -> Covariance:
        inner = self.in_basis(meat)
        if exact := self._confirmed(exact):
            labels, directions, *_ = zip(*exact)
            others["unmeasured"] = np.array(directions).T
            others["warnings"] = (
                f"The model fits row {listing(labels, quote=False)} exactly (leverage 1), so the "
                "residuals say nothing of the variance there. Robust errors and tests that depend "
                "on it are NaN.",
            )
        return Covariance(description=description, inner=inner, **others)


def dimensions_of(names: Sequence[str]) -> list[Sequence[str]]:
    """The groupings that clustered errors sum over: each name alone and, of two, both together."""
    return [[name] for name in names] + [names] * (len(names) - 1)
