"""From a sample to the fit of a mixed model, or to the reason why it has none."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, listing
from regkit.estimators.least_squares import least_squares
from regkit.estimators.mixed.groupings import Grouping
from regkit.estimators.mixed.record import MixedFit, MixedSampling
from regkit.estimators.mixed.sums import cross_products
from regkit.linalg.factor import Triangle
from regkit.linalg.mixed.elimination import Elimination, nested_chain
from regkit.linalg.mixed.likelihood import Likelihood
from regkit.linalg.mixed.maximum import NoMaximum, maximum
from regkit.linalg.mixed.products import Products
from regkit.linalg.mixed.uncertainty import PendingSlopes
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample


def fit_mixed(sample: Sample, reml: bool) -> MixedFit:
    pooled = least_squares(sample)
    if not pooled.ssr:
        raise RegkitError(
            f"The fixed terms fit {sample.design.response} exactly, or it is constant, so there is "
            "no variance to divide among the groups. Use fewer terms, or another response."
        )
    to_tail = np.column_stack([pooled.to_basis, pooled.to_residual / math.sqrt(pooled.ssr)])
    groupings, products = cross_products(sample, to_tail)
    _check_sizes(groupings, products)
    _check_identified(groupings, products)
    fit = _maximised(sample, pooled.root, groupings, Elimination(products), reml)
    return replace(fit, warnings=pooled.warnings)


def _unrestricted(fit: MixedFit) -> MixedFit:
    sample, plan = fit.sample("Refitting"), fit.point.likelihood.plan
    return _maximised(sample, fit.pooled, fit.groupings, plan, reml=False)


def _check_sizes(groupings: Sequence[Grouping], products: Products) -> None:
    for grouping in groupings:
        if len(grouping.counts) < 2:
            raise RegkitError(
                f"{grouping.name} has one group, and a variance needs at least two. Take out "
                f"{grouping.terms[0].text}."
            )
        if len(grouping.counts) == products.nobs:
            raise RegkitError(
                f"{grouping.name} has one row in each group, so its variance cannot be told from "
                f"the residual's. Take out {grouping.terms[0].text}, or group at a coarser level."
            )
    chain = nested_chain(products)
    crossed = [grouping for k, grouping in enumerate(groupings) if k not in chain]
    if (count := sum(len(g.counts) * len(g.names) for g in crossed)) > limits.CROSSED:
        raise RegkitError(
            f"{listing((g.name for g in crossed), quote=False)}, crossed with {groupings[0].name}, "
            f"would need {count:,} random effects (groups times columns); the limit is "
            f"{limits.CROSSED:,}. Use fewer of its groups or slopes, or absorb the factors with "
            "rk.OLS, as in 'y ~ x | a + b'."
        )


def _check_identified(groupings: Sequence[Grouping], products: Products) -> None:
    if not (found := products.confounded()):
        return
    blocks = [(g, block) for g in groupings for block in g.blocks]
    names = [
        f"({' + '.join(g.names[block]).replace('Intercept', '1')} | {g.name})"
        for g, block in (blocks[i] for i in found if i < len(blocks))
    ]
    if found[-1] == len(blocks):
        why = "cannot be told from the residual variance: the groups have too few rows. Drop a "
        why += "random slope, or write || to drop its correlations."
    elif len(names) > 1:
        why = "cannot be told apart: they divide the rows in the same way. Keep one of them."
    elif len(blocks[found[0]][0].names[blocks[found[0]][1]]) > 1:
        why = (
            "cannot all be estimated: a slope's column must vary within the groups, and the fixed "
        )
        why += "terms must not already give each group its own. Take that effect out."
    else:
        why = "cannot be estimated: the fixed terms already fit each of its groups. Keep the "
        why += "factor as a fixed term or as a random one, not both."
    raise RegkitError(f"The variances of {listing(names, quote=False)} {why}")


def _root(pooled: Triangle, at: Likelihood, spans_constant: bool) -> Triangle:
    """The factor of generalised least squares, as a correction to that of the ordinary."""
    (step, inverse), first = at.fixed, at.plan.random
    step, upper = step * math.sqrt(pooled.ssr), at.root[first:-1, first:-1]
    matrix, shifted = upper @ pooled.matrix[: pooled.rank], pooled.shifted + pooled.basis @ step
    matrix[:, -1] = upper @ (pooled.coordinates + step)
    columns = pooled.columns
    if spans_constant and not columns.intercept:  # the means must be under the same weights
        constant = upper @ (columns.means[:-1] @ pooled.basis) * columns.weight
        columns = replace(columns, means=constant @ matrix / (constant @ constant))
    return Triangle(
        matrix, columns, pooled.kept, pooled.inverse @ inverse, shifted,
        pooled.params + pooled.loadings @ step,
        pooled.loadings[0] @ inverse if columns.intercept else None,
    )  # fmt: skip


def _shares(pooled: Triangle, shifted: Array, at: Likelihood) -> dict[str, float]:
    """Nakagawa and Schielzeth's R², with Johnson's mean variance over the rows for slopes."""
    products, columns = at.plan.products, pooled.columns
    fitted = pooled.matrix[int(columns.intercept) :, :-1] @ shifted
    mean = 0.0 if columns.intercept else float(columns.means[:-1] @ shifted)
    fixed = max(float(fitted @ fitted) - columns.weight * mean**2, 0.0) / (at.scale * pooled.ssr)
    fixed *= products.nobs / (products.nobs - 1)
    random = sum(
        float((at.covariance(k) * own[:, : len(own)].sum(axis=2)).sum())
        for k, own in enumerate(products.own)
    )
    total = fixed + random + products.nobs
    return {
        "icc": random / (random + products.nobs),
        "rsquared_marginal": fixed / total,
        "rsquared_conditional": (fixed + random) / total,
    }


def log_volume(pooled: Triangle) -> float:
    """What the units of the fixed columns take from the restricted log-likelihood."""
    return -float(np.log(np.abs(pooled.inverse.diagonal())).sum())


def _maximised(
    sample: Sample, pooled: Triangle, groupings: Sequence[Grouping], plan: Elimination, reml: bool
) -> MixedFit:
    try:
        point = maximum(plan, reml)
    except NoMaximum as error:
        raise RegkitError(
            f"The random terms leave {sample.design.response} no residual variance: within the "
            "groups it varies by under a millionth of what it does between them, or they have too "
            "few rows for their effects. Drop a random term, or fit the groups' means with rk.OLS."
            if error.args[0]
            else "The likelihood's maximum was not found: the data says too little about some "
            "variance. Drop a random slope, or write || to drop its correlations."
        ) from None
    at = point.likelihood
    root, scale = _root(pooled, at, sample.design.spans_constant), at.scale * pooled.ssr
    ranks = iter(int(np.count_nonzero(axes.values)) for axes in point.axes)
    fitted = tuple(
        replace(
            grouping, covariance=scale * at.covariance(k),
            effects=at.modes(k) * math.sqrt(pooled.ssr),
            ranks=tuple(next(ranks) for _ in grouping.blocks),
        )
        for k, grouping in enumerate(groupings)
    )  # fmt: skip
    deviance = at.deviance + at.df * math.log(pooled.ssr) + sample.log_det
    measures = {"sigma": math.sqrt(scale), "llf": -deviance / 2 - reml * log_volume(pooled)}
    sampling = MixedSampling(
        root, scale, np.append(-root.shifted, 1.0), reference=PendingSlopes(point, pooled.ssr)
    )
    return MixedFit(
        sample, Predictor(root.shifted, float(root.columns.shift[-1])), root.params, root.rank,
        measures=measures | _shares(pooled, root.shifted, at), sampling=sampling,
        covariance=sampling.classical(), method="MixedLM",
        nuisance_df=plan.products.moves.shape[1],
        details=(("Fitted by", "REML" if reml else "maximum likelihood"),),
        groupings=fitted, reml=reml, pooled=pooled, point=point, unrestricted=_unrestricted,
    )  # fmt: skip
