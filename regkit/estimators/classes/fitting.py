"""Fitting classes by maximum likelihood."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy  # it loads scipy.special on first use

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, listing, shown
from regkit.estimators.classes.likelihood import Likelihood, Point
from regkit.estimators.classes.links import ClassLink
from regkit.estimators.classes.record import ClassFit, ClassSampling, JointRoot, signs_of
from regkit.estimators.classes.separation import Limit, limit_of, may_be_separated
from regkit.linalg.factor import invert_upper, squared_norms
from regkit.linalg.subspace import complement, remove, span
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.scanning import Batch
from regkit.sample.solving import collinearity, solve

# With more than this share of its length along a null direction, a quantity depends on it.
_DEPENDS = 1e-7
# The information is held whole, and a few times over while it is summed.
MOST_PARAMETERS = limits.COLUMNS // 2


def _class_sums(count: int, batch: Batch) -> Array:
    """The weight of each class, and last the weighted sum of the offset."""
    weights = np.ones(len(batch.columns)) if (given := batch.weights) is None else given
    sums = np.bincount(batch.response.astype(np.intp), weights, count)
    return np.append(sums, (weights * batch.offset).sum())


def _unconverged() -> RegkitError:
    return RegkitError(
        "The fit did not converge. The likely cause is a class or level with very few rows, or "
        "extreme values of a column or offset. Merge rare classes, or use fewer terms."
    )


def _converged(found: tuple[Point | None, bool]) -> Point:
    if found[0] is None or not found[1]:
        raise _unconverged()
    return found[0]


def _identified(likelihood: Likelihood, limit: Limit) -> Array:
    """An orthonormal basis of the directions left to estimate, with the constants' first."""
    constants = remove(limit.null, np.eye(likelihood.width, likelihood.link.indexes))
    first = span(constants, np.full(constants.shape[1], _DEPENDS))
    free = np.hstack([first, complement(np.hstack([limit.null, first]))])
    if not free.size:
        raise RegkitError(
            f"The columns predict every row's {likelihood.sample.design.response} perfectly "
            "(complete separation), so no coefficient has a finite estimate. Remove the terms that "
            "reveal the response, or model one class at a time with rk.Logit(..., firth=True) or "
            "rk.Ridge(..., family='binomial')."
        )
    return free


def _root(likelihood: Likelihood, point: Point, free: Array | None, null: Array) -> JointRoot:
    link, columns, places = likelihood.link, likelihood.columns, likelihood.places
    count, rank = len(columns.params), columns.rank
    positions, signs = link.positions(count), signs_of(link, count)
    # From the parameters to the coordinates; and back, for shifted columns and the data's own.
    forth = np.zeros((likelihood.width, positions.max() + 1))
    back, own = np.zeros((2, *forth.T.shape))
    for coordinates, parameters in zip(places.T, positions.T):
        forth[np.ix_(coordinates, parameters)] = columns.matrix[:rank, :-1] * signs
        back[np.ix_(parameters, coordinates)] = signs[:, None] * columns.basis
        own[np.ix_(parameters, coordinates)] = signs[:, None] * columns.loadings
    try:
        upper = np.linalg.cholesky(point.information).T
    except np.linalg.LinAlgError:
        raise _unconverged() from None
    inverse, at = invert_upper(upper), point.at + point.step
    if free is not None:
        upper, inverse = upper @ free.T, free @ inverse
        forth[:, squared_norms(forth.T @ free) < _DEPENDS**2 * squared_norms(forth.T)] = 0.0
    params = own @ at
    params[squared_norms(own @ null) > _DEPENDS**2 * squared_norms(own)] = np.nan
    params[positions[columns.aliased]] = np.nan
    mix = 1 + np.random.default_rng(0).random(null.shape[1] + link.indexes)
    unseen = back @ null
    unseen[squared_norms(unseen) < _DEPENDS**2 * squared_norms(back)] = 0.0
    direction = unseen @ mix[link.indexes :] * math.sqrt(columns.weight)
    if (collinear := columns.null_direction) is not None:
        shares = 1.0 if link.ordered else mix[: link.indexes]
        direction[positions] += (signs * collinear[0])[:, None] * shares
    kept, blank = np.flatnonzero(~np.isnan(params)), np.zeros(len(params) + 1)
    return JointRoot(
        upper @ np.column_stack([forth, at]),
        replace(columns.columns, shift=blank, noise=blank, means=blank, intercept=False),
        kept, back[kept] @ inverse, back @ at, params,
        shifted_loadings=back @ inverse, own_loadings=own @ inverse,
        null=direction if direction.any() else None,
    )  # fmt: skip


def _measures(loss: float, null_loss: float, df: float) -> dict[str, float]:
    ratio = 2 * max(null_loss - loss, 0.0)
    return {
        "llf": -loss,
        "deviance": 2 * loss,
        "null_deviance": 2 * null_loss,
        "llnull": -null_loss,
        "llr": ratio,
        "prsquared": ratio / 2 / null_loss,
        "llr_pvalue": float(scipy.special.chdtrc(df, ratio)) if df > 0 else math.nan,
    }


def _check_size(sample: Sample, link: ClassLink) -> None:
    design = sample.design
    if not design.names:
        raise RegkitError("The formula has no columns. Keep the intercept, or add a term.")
    if (count := link.places(len(design.names)).max() + 1) > MOST_PARAMETERS:
        raise RegkitError(
            f"{len(link.classes)} classes and {len(design.names):,} columns make {count:,} "
            f"coefficients; the limit is {MOST_PARAMETERS:,}. Merge classes, or use fewer terms."
        )


def fit_classes(sample: Sample, link: ClassLink, method: str) -> ClassFit:
    _check_size(sample, link)
    design, sums = sample.design, sample.sum(partial(_class_sums, len(link.classes)))
    totals, weight = sums[:-1], sums[:-1].sum()
    if not totals.all():
        raise RegkitError(
            f"None of these rows has the class {shown(link.classes[totals.argmin()])} of "
            f"{design.response}. Merge rare classes, or choose folds that split them."
        )
    columns = solve(sample).triangle
    if not columns.rank:
        raise RegkitError("Every column is zero. Keep the intercept, or add a term.")
    likelihood = Likelihood(sample, link, columns)
    start, null_loss = np.zeros(likelihood.width), weight * math.log(len(totals))
    if design.spans_constant:
        null_loss = -float(totals @ np.log(totals / weight))
    if design.formula.intercept:
        constants = link.start(totals / weight) - sums[-1] / weight
        start[: link.indexes] = constants / likelihood.constant
    if design.formula.offsets:
        alone = _converged(likelihood.maximum(start, np.eye(likelihood.width, link.indexes)))
        start, null_loss = alone.at, alone.loss
    found, limit, free = likelihood.maximum(start), None, None
    if found[0] is not None and may_be_separated(likelihood, found[0]):
        limit = limit_of(likelihood, found[0].at)
    if limit is not None:
        found = likelihood.maximum(limit.at, free := _identified(likelihood, limit))
    point, places = _converged(found), likelihood.places
    root = _root(likelihood, point, free, limit.null if limit else np.zeros((len(start), 0)))
    fit = ClassFit(
        sample, Predictor(columns.basis @ (point.at + point.step)[places]), root.params,
        likelihood.width, link=link, columns=columns, method=method,
        sampling=ClassSampling(root, 1.0, np.zeros(0), known=True),
        edges=None if limit is None else columns.basis @ limit.edges.T[:, places],
    )  # fmt: skip
    warnings = collinearity(design.names, columns, False)
    if limit is not None:
        infinite = np.isnan(fit.params) & ~np.isnan(fit.by_parameter(columns.params))
        warnings.append(
            f"Separation: the columns rule out some classes of {design.response} in some rows, so "
            f"there is no finite estimate of {listing(fit.index[infinite], 8, quote=False)}. Those "
            "coefficients are NaN, those probabilities are 0, and the rest of the fit is right. To "
            "estimate them all, merge rare classes or levels, or drop the terms responsible."
            + " If the reference class is the one set apart, put another first in levels=."
            * (not link.ordered)
        )
    labels = list(map(str, link.classes))
    order = " < ".join(labels) if link.ordered else ", ".join(labels) + f"; against {labels[0]}"
    return replace(
        fit,
        measures=_measures(float(point.loss), float(null_loss), fit.df_model),
        details=(("Classes", order),),
        warnings=tuple(warnings),
    )
