"""Robust errors of what depends on absorbed effects, as a model with dummies would give them.

The columns are free of the effects, so the bread has a block for each. A quantity's influence is
its loadings times the columns' scores, plus its solved gradient times the dummies' scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Covariance, Fit, SavedRows
from regkit.inference.fixed_effects import absorption_of, equations_of, solved_effects
from regkit.inference.projection import leverage_rounding, quadratic_form
from regkit.inference.scores import LEVERAGE_POWERS, PURPOSE, Scores, dimensions_of
from regkit.inference.wald import covariance_of, screened
from regkit.linalg.block import Block, Dummies, gram, indicator_matrix
from regkit.linalg.equations import Equations
from regkit.linalg.factor import squared_norms
from regkit.linalg.links import Links
from regkit.sample.groups import GroupSums, add_each, grouping

# A share of the classical variance below this is the rounding of a solve.
NEGLIGIBLE = 1e-14
# Cells that a batch of solves may fill; and all solves, which then take about a minute.
_WORKSPACE, _MOST_WORK = 4_000_000, 2e9

WHY_UNMEASURED = (
    "absorbed effects whose variance these errors cannot measure. That takes HC0 to HC3 or "
    "'cluster', the fitted rows, and levels that each have several rows and span several clusters. "
    "Use other errors, or ask for what the effects cancel from, as in the coefficients."
)


def _columns(links: Links) -> sparse.csr_array:
    parts = [indicator_matrix(own).T for i in range(len(links.sizes)) for own in links.dummies(i)]
    return sparse.hstack(parts, format="csr")


def _times_rows(values: Array, matrix: Any) -> Any:
    return indicator_matrix(Dummies(0, len(values), np.arange(len(values)), values)) @ matrix


class _WithResiduals(Scores):
    """Scores in the orthonormal basis, and then the residual that they were made with."""

    def _scaled(self, block: Block, residuals: Array) -> Block:
        columns = np.column_stack([block.times(self.basis), np.ones(len(block))])
        return Block(columns * residuals[:, None])


def _sums(kind: str, dimensions: Sequence[Sequence[str]], fit: Fit) -> list[Any]:
    """The rows without a residual; then the scores' products, or their sums by cluster."""
    rows, absorption, scores = fit.rows, absorption_of(fit), _WithResiduals(fit, raw=False)
    of_block: Any = scores.of
    if not dimensions:
        leverage = quadratic_form(fit, rows.count, scores=True)
        of_block = partial(scores.independent, power=LEVERAGE_POWERS[kind], leverage=leverage)
        _ = LEVERAGE_POWERS[kind] and absorption.leverage  # once, before the threads need it
    rows.check_cells(scores.width + 1)
    found = rows.each(lambda *item: of_block(*item).dense, scores.width + 1)
    weights = np.ones(rows.count) if absorption.weights is None else absorption.weights
    dummies = _times_rows(np.sqrt(weights), _columns(absorption.links))
    own, effects = found[:, :-1], _times_rows(found[:, -1], dummies)
    still = scores.vanishing(found[:, -1])
    still = still[~absorption.singletons[still]]
    still = still if rows.frequencies is None else still[rows.frequencies[still] == 1]
    suspects = [(rows.prepared(still, None)[0].times(scores.basis), dummies[still])]
    if not dimensions:
        return [suspects, gram(own), effects.T @ own, effects.T @ effects]
    sums: list[Any] = [suspects]
    for names in dimensions:
        codes, levels = grouping(rows, names)
        members = indicator_matrix(Dummies(0, len(levels[0]), codes.astype(np.intp)))
        sums += [GroupSums(members @ part, levels) for part in (own, effects, abs(dummies))]
    return sums


@dataclass(frozen=True)
class EffectScores:
    """The meat of the columns and the dummies together. The dummies' own is ``left.T @ right``."""

    inner: Array
    cross: Array
    left: sparse.csr_array
    right: sparse.csr_array
    confined: Array  # 1 over the weight of a dummy that lies in one row or cluster; otherwise 0
    exact: tuple[Array, sparse.csr_array]  # the columns and dummies of other rows with leverage 1

    def check_size(self, count: int) -> None:
        most = int(_MOST_WORK / (self.right.nnz + len(self.cross)))
        if count > most:
            raise RegkitError(
                "Under robust errors each combination of absorbed levels takes a solve, and the "
                f"limit here is {most:,}, not {count:,}. Ask for fewer rows, or use predict."
            )

    def covariance(self, equations: Equations, loadings: Array, gradients: Array) -> Array:
        solved = solved_effects(equations, gradients)
        mixed = loadings @ self.cross.T @ solved
        own = (self.left @ solved).T @ (self.right @ solved)
        return loadings @ self.inner @ loadings.T + mixed + mixed.T + own

    def variances(
        self, fit: Fit, equations: Equations, loadings: Array, gradients: Any, which: Array
    ) -> Array:
        """For each row of `loadings`, with that row of `gradients` in the effects which `which`
        gives. NaN where it rests on a row or cluster that the model fits exactly."""
        found, classical = np.full(len(which), np.nan), squared_norms(loadings)
        gradients = sparse.csr_array(gradients)
        lone = gradients.power(2) @ self.confined
        # What plainly rests on a confined dummy needs no solve.
        open_rows = np.flatnonzero(lone[which] <= NEGLIGIBLE**0.5 * (classical + lone[which]))
        needed, places = np.unique(which[open_rows], return_inverse=True)
        self.check_size(len(needed))
        order = np.argsort(places)
        step = max(_WORKSPACE // max(self.left.shape), 1)
        firsts = range(0, len(needed), step)
        for first, some in zip(firsts, np.split(order, places[order].searchsorted(firsts[1:]))):
            dense = gradients[needed[first : first + step]].toarray()
            solved, at, rows = (
                solved_effects(equations, dense),
                places[some] - first,
                open_rows[some],
            )
            own = np.einsum("ij,ij->j", self.left @ solved, self.right @ solved)[at]
            mixed = loadings[rows] @ self.inner + 2 * (solved.T @ self.cross)[at]
            classical[rows] += np.einsum("ij,ji->i", dense, solved)[at].clip(0)
            on_exact = loadings[rows] @ self.exact[0].T + (self.exact[1] @ solved).T[at]
            rests = lone[which[rows]] + squared_norms(on_exact) > NEGLIGIBLE * classical[rows]
            found[rows] = np.where(rests, np.nan, own + (mixed * loadings[rows]).sum(axis=1))
        unmeasured = covariance_of(fit).unmeasured
        along = None if unmeasured is None else loadings @ unmeasured
        return screened(fit, found, classical, along)

    def of_rows(self, fit: Fit, equations: Equations, loadings: Array, links: Links) -> Array:
        """The variance of each row's index."""
        told = np.column_stack([*links.codes, *(v for part in links.slopes for v in part)])
        _, firsts, which = np.unique(told, axis=0, return_index=True, return_inverse=True)
        return self.variances(fit, equations, loadings, _columns(links.at(firsts)), which.ravel())


def _exact_rows(fit: Fit, suspects: Sequence[tuple[Array, Any]]) -> tuple[Array, Any]:
    """Those of the rows without a residual that have leverage 1."""
    own = np.vstack([q for q, _ in suspects])
    dummies = sparse.vstack([part for _, part in suspects], format="csr")
    leverage, step = squared_norms(own), max(_WORKSPACE // dummies.shape[1], 1)
    for first in range(0, len(own), step):
        dense = dummies[first : first + step].toarray()
        solved = solved_effects(equations_of(fit), dense)
        leverage[first : first + step] += np.einsum("ij,ji->i", dense, solved)
    exact = np.flatnonzero(leverage > 1 - leverage_rounding(fit))
    return own[exact], dummies[exact]


def effect_scores(fit: Fit) -> EffectScores | None:
    """None for a saved model, and under covariances that have no such form."""
    kind, settings = covariance_of(fit).kind, covariance_of(fit).settings
    if isinstance(fit.source, SavedRows) or kind not in (*LEVERAGE_POWERS, "cluster"):
        return None
    scored = replace(fit.scored, covariance=Covariance())
    equations, names = equations_of(fit), settings.get("groups", [])
    dimensions = dimensions_of(names)
    suspects, *sums = scored.reduce(PURPOSE, partial(_sums, kind, dimensions), add_each, names)
    confined = np.concatenate([np.tile(*pair) for pair in zip(equations.lone, equations.terms)])
    if dimensions:
        own, effects, sizes = ([part.sums for part in sums[n::3]] for n in range(3))
        for part in sizes[: len(names)]:
            confined |= np.bincount(part.nonzero()[1], minlength=len(confined)) == 1
        factors = np.array([1.0, 1.0, -1.0][: len(own)])
        if settings.get("use_correction", True):
            factors *= [len(part) / (len(part) - 1) for part in own]
            if scored.inference()[0].counts_df and fit.df_resid > 0:
                factors *= (fit.nobs - 1) / fit.df_resid
        inner = sum(f * gram(a) for f, a in zip(factors, own))
        cross = sum(f * (b.T @ a) for f, a, b in zip(factors, own, effects))
        left = sparse.vstack(effects, format="csr")
        right = sparse.vstack([part * f for f, part in zip(factors, effects)], format="csr")
    else:
        factor = fit.nobs / fit.df_resid if kind == "HC1" and fit.df_resid > 0 else 1.0
        inner, cross, right = (part * factor for part in sums)
        left = sparse.eye_array(len(cross), format="csr")
    weights = np.concatenate([block.diagonal().T.ravel() for block in equations.blocks])
    confined = np.divide(confined, weights, out=np.zeros(len(weights)), where=weights > 0)
    columns, dummies = _exact_rows(fit, suspects)
    same = np.eye(fit.root.rank)  # directions show how the scored fit's basis maps to this one's
    turn = np.asarray(fit.from_scored(Covariance(inner=same, unmeasured=same)).unmeasured)
    return EffectScores(
        turn @ inner @ turn.T, cross @ turn.T, left, right, confined, (columns @ turn.T, dummies)
    )
