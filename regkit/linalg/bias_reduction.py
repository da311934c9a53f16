"""The bias-reduced cluster covariance, CR2 (Bell and McCaffrey, 2002).

A cluster's block of ``(I - H)(I - H)'`` is ``I + U C U'`` for a matrix U of few columns, so its
inverse square root comes from a small eigenproblem however large the cluster is. Weights are
treated as estimatr does: the working model is equal variance on the original scale.

Absorbed factors that cross the clusters add their levels to U. Those nested in the clusters drop
out, unless weights vary within their levels: then each cluster adds its own.
"""

from collections.abc import Iterator

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import gram
from regkit.linalg.cluster_df import ClusterTerms
from regkit.linalg.factor import invert_upper
from regkit.linalg.links import Links

# Rows times the levels of absorbed factors that cross the clusters, which are held as columns.
CROSSED_CELLS = 50_000_000
# Multiplications that absorbed levels may add: about a minute.
ABSORBED_WORK = 3e11
# Those of a symmetric eigenproblem, over the cube of its size, at the pace of a matrix product.
_EIGEN_WORK = 10
# A unit column of which other dummies leave less than this, squared, is in their span.
_SPANNED = 1e-11
# The entries of a batch of clusters: 32 MB.
_WORKSPACE = 4_000_000


def _by_level(codes: Array, size: int, values: Array) -> Array | None:
    """Each level's value, if all of its rows have the same."""
    found = np.empty(size, dtype=values.dtype)
    found[codes] = values
    return found if (found[codes] == values).all() else None


def nested_factors(absorption: Absorption, clusters: Array) -> list[int]:
    """The factors each of whose levels lies in one cluster."""
    pairs = enumerate(zip(absorption.codes, absorption.sizes))
    return [i for i, pair in pairs if _by_level(*pair, clusters) is not None]


def _dummy_basis(
    links: Links, roots: Array, rank: int | None = None, after: Absorption | None = None
) -> Array:
    """An orthonormal basis of weighted dummies, or of what other effects leave of them."""
    columns = links.solid()
    norms = np.sqrt(np.einsum("ij,ij,i->j", columns, columns, roots**2))
    columns /= np.where(norms > 0, norms, 1.0)
    if after is None:
        columns *= roots[:, None]
    else:
        after.sweep(columns)
    values, vectors = np.linalg.eigh(gram(columns))
    kept = np.flatnonzero(values > _SPANNED)[::-1][:rank]
    columns = columns @ (vectors[:, kept] / np.sqrt(values[kept]))
    return columns @ invert_upper(np.linalg.cholesky(gram(columns)).T)  # twice, for accuracy


def _check_size(sizes: Array, width: int, crossed: int, local: Array, weighted: bool) -> None:
    count, wide = int(sizes.sum()), (1 + weighted) * (width + crossed + local).astype(float)
    narrow = np.minimum(sizes, wide)
    work = (sizes * wide * narrow + narrow * wide**2 + _EIGEN_WORK * narrow**3).sum()
    work += count * crossed**2 + _EIGEN_WORK * crossed**3
    if count * crossed > CROSSED_CELLS or ((crossed or local.any()) and work > ABSORBED_WORK):
        cause = (
            f"{crossed:,} absorbed levels that cross the clusters"
            if crossed >= local.max()
            else f"weights that vary within up to {local.max():,} absorbed levels of a cluster"
        )
        raise RegkitError(
            f"CR2 is too large to compute for {count:,} rows with {cause}. Use "
            "cov_type='cluster', with wild_test if the clusters are few."
        )


def _split_effects(
    absorption: Absorption, clusters: Array, sizes: Array, width: int, weights: Array | None
) -> tuple[Array, Absorption | None]:
    """A basis of the effects that cross clusters, and the nested ones if they do not drop out."""
    inside = nested_factors(absorption, clusters)
    crossing = [i for i in range(len(absorption.sizes)) if i not in inside]
    pairs = [(absorption.codes[i], absorption.sizes[i]) for i in inside]
    uneven = weights is not None and any(_by_level(*pair, weights) is None for pair in pairs)
    local = np.zeros(len(sizes), dtype=int)
    for i, pair in zip(inside, pairs if uneven else ()):
        homes = np.asarray(_by_level(*pair, clusters))
        local += absorption.terms[i] * np.bincount(homes, minlength=len(sizes))
    crossed = sum(absorption.widths[i] for i in crossing)
    _check_size(sizes, width, crossed, local, weights is not None)
    if not crossing:
        return np.empty((len(clusters), 0)), absorption if uneven else None
    nested = None
    if pairs:
        nested = Absorption.of(absorption.links.only(inside), absorption.weights)
    rank, exact = absorption.rank
    rank -= nested.rank[0] if nested else 0
    roots = np.ones(len(clusters)) if absorption.weights is None else np.sqrt(absorption.weights)
    links = absorption.links.only(crossing)
    return _dummy_basis(links, roots, rank if exact else None, nested), nested if uneven else None


def _batches(clusters: Array, sizes: Array, width: int, singly: bool) -> Iterator[Array]:
    """The rows of clusters of one size, a cluster in each line, from small clusters to large."""
    order, starts = np.argsort(clusters, kind="stable"), sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        firsts, step = starts[sizes == size], 1 if singly else max(1, _WORKSPACE // (size * width))
        for at in range(0, len(firsts), step):
            yield order[firsts[at : at + step, None] + np.arange(size)]


def _core(products: Array) -> Array:
    """C for ``U = [a, b]``, where ``H = a b'`` and `products` is ``b'b``."""
    identity = np.eye(len(products))
    return np.block([[products, -identity], [-identity, 0 * identity]])


def cr2(
    q: Array,
    residuals: Array,
    clusters: Array,
    weights: Array | None = None,
    absorption: Absorption | None = None,
    rounding: float = 1e-9,
) -> tuple[Array, ClusterTerms]:
    """The meat, and what gives its degrees of freedom.

    `q` and `residuals` are weighted, and free of any absorbed effects. `clusters` are codes from
    zero. A cluster's leverage within `rounding` of 1 counts as 1, and that direction is left out.
    `weights` leave out any frequencies, which the other arguments include.
    """
    width, sizes, basis, nested = q.shape[1], np.bincount(clusters), q, None
    if not width:
        return np.empty((0, 0)), ClusterTerms(np.empty(0, int), q[:0], q[:0], np.empty(0))
    if absorption is not None:
        crossed, nested = _split_effects(absorption, clusters, sizes, width, weights)
        basis = np.hstack([q, crossed])
    if weights is None:
        core, tested = -np.eye(basis.shape[1]), slice(width)
        stacked = np.column_stack([basis, residuals])
    else:
        roots = np.sqrt(weights / weights.mean())[:, None]  # both halves of U have one scale
        right = basis * roots
        core = _core(gram(right))
        parts = [basis / roots, right, residuals[:, None] / roots]
        tested = slice(basis.shape[1], basis.shape[1] + width)
        if nested is not None:  # this folds the nested effects' products with U into U
            repeats = np.sqrt(nested.weights / weights)[:, None]
            parts[1] = nested.apply(right / repeats) / np.sqrt(weights)[:, None]
            parts.insert(2, right[:, :width])
            tested = slice(len(core), len(core) + width)
        stacked = np.hstack(parts)
    values, vectors = np.linalg.eigh(core)
    root, outcome = vectors * np.sqrt(np.abs(values)), stacked.shape[1] - 1
    meat, terms = np.zeros((width, width)), []
    for rows in _batches(clusters, sizes, outcome + 1, singly=nested is not None):
        members = stacked[rows]
        if nested is not None:
            part = roots[rows[0]]
            local = _dummy_basis(nested.links.at(rows[0]), (part * repeats[rows[0]])[:, 0])
            members = np.hstack([members[0], local / part, local * part])[None]
            local_core = _core(gram(local * part))
        if members.shape[1] > members.shape[2]:
            members = np.asarray(np.linalg.qr(members, mode="r"))
        factors, extra = members[:, :, : len(core)], members[:, :, outcome + 1 :]
        block = np.eye(members.shape[1]) + factors @ core @ factors.swapaxes(1, 2)
        if nested is not None:
            block += extra @ local_core @ extra.swapaxes(1, 2)
        variances, axes = np.linalg.eigh(block)
        turned = axes.swapaxes(1, 2) @ members[:, :, : outcome + 1]
        scale = np.where(variances > rounding, variances, np.inf)[:, :, None] ** -0.5
        own = turned[:, :, tested] * (scale > 0)
        meat += gram(np.einsum("gr,grk->gk", turned[:, :, outcome] * scale[:, :, 0], own))
        spread = turned[:, :, : len(core)] @ root * scale
        if own.shape[1] > width:
            rotation, own = np.linalg.qr(own)
            spread = rotation.swapaxes(1, 2) @ spread
        terms.append((own, spread))
    return meat, ClusterTerms(
        np.concatenate([np.full(len(own), own.shape[1]) for own, _ in terms]),
        np.concatenate([own.reshape(-1, width) for own, _ in terms]),
        np.concatenate([spread.reshape(-1, len(core)) for _, spread in terms]),
        np.sign(values),
    )
