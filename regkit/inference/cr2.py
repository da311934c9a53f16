"""The Bell-McCaffrey cluster covariance, with Satterthwaite degrees of freedom.

A cluster's block of ``(I - H)(I - H)'`` is ``I + U C U'`` for a matrix U of few columns, so its
inverse square root comes from a small eigenproblem however large the cluster is. Weights are
treated as estimatr does: the working model is equal variance on the original scale.
"""

from dataclasses import dataclass

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.lone_clusters import with_lone_clusters
from regkit.inference.projection import leverage_rounding, orthonormal_rows
from regkit.inference.scores import Scores
from regkit.linalg.block import gram
from regkit.sample.labels import check_clusters, group_codes, is_nested


@dataclass(frozen=True)
class _Satterthwaite:
    batches: list[tuple[Array, Array]]  # of clusters: U and the adjusted regressors, compressed
    core: Array

    def __call__(self, loadings: Array) -> Array:
        return np.array([self._df(row) for row in loadings])

    def _df(self, loading: Array) -> float:
        parts = [(factors, adjusted @ loading) for factors, adjusted in self.batches]
        own = np.concatenate([np.square(p).sum(axis=1) for _, p in parts])
        spread = np.concatenate([np.einsum("gr,grk->gk", p, factors) for factors, p in parts])
        turned = spread @ self.core
        diagonal, mixed = np.einsum("gk,gk->g", turned, spread), turned.T @ spread
        square = own @ own + 2 * own @ diagonal + np.einsum("ij,ji", mixed, mixed)
        return (own + diagonal).sum() ** 2 / square if square > 0 else np.nan


def bell_mccaffrey(fit: Fit, name: str) -> Covariance:
    rows = fit.sample("CR2").in_memory("CR2")
    codes, levels = group_codes(rows, name, "cluster label")
    sizes = np.bincount(codes)
    if fit.absorbed:
        absorption = absorption_of(fit)
        if rows.weights is not None or not all(is_nested(c, codes) for c in absorption.codes):
            raise RegkitError(
                "CR2 can absorb only effects that are nested in the clusters, without weights. "
                "Write the others as terms, as in 'y ~ x + C(year) | firm'."
            )
    clusters = len(np.unique(codes[~absorption.singletons])) if fit.absorbed else len(levels)
    check_clusters([name], [clusters])
    q, residuals, rank = (
        orthonormal_rows(fit),
        rows.each(lambda _, b: b.times(fit.to_residual)),
        fit.root.rank,
    )
    scoring = Scores(fit, raw=False)
    scoring.note_exact(q, residuals)
    core = -np.eye(rank)
    if rows.weights is not None:
        size = np.sqrt(rows.weights.mean())  # both halves of U then have the same scale
        roots = np.sqrt(rows.weights)[:, None] / size
        q, residuals = np.hstack([q / roots, q * roots]), residuals / roots[:, 0]
        core = np.block([[gram(q[:, rank:]), core], [core, 0 * core]])
    order, starts = np.argsort(codes, kind="stable"), sizes.cumsum() - sizes
    stacked, batches, scores = np.column_stack([q, residuals]), [], []
    for size in np.unique(sizes):
        members = stacked[order[starts[sizes == size][:, None] + np.arange(size)]]
        if size > stacked.shape[1]:
            members = np.linalg.qr(members, mode="r")
        factors = members[:, :, :-1]
        values, vectors = np.linalg.eigh(factors @ core @ factors.transpose(0, 2, 1))
        scale = np.where(values + 1 > leverage_rounding(fit), values + 1, np.inf) ** -0.5
        adjusted = (
            vectors
            * scale[:, None]
            @ (vectors.transpose(0, 2, 1) @ factors[:, :, len(core) - rank :])
        )
        scores.append(np.einsum("gr,grk->gk", members[:, :, -1], adjusted))
        batches.append((factors, adjusted))
    satterthwaite = _Satterthwaite(batches, core)
    covariance = scoring.covariance(
        f"CR2 by {name} ({clusters:,}), Satterthwaite df",
        gram(np.concatenate(scores)),
        scoring.exact_rows,
        clusters=clusters,
        coefficient_df=satterthwaite(fit.root.loadings),
        satterthwaite=satterthwaite,
    )
    return with_lone_clusters(fit, covariance, {name: None})
