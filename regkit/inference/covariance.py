"""Robust covariances. In the fit's orthonormal basis the bread is the identity, so each is a
sum of outer products of scores: by row, by cluster, or by moving window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.design.columns import plain_levels
from regkit.design.labels import check_clusters, crossed, group_codes, is_nested, series_order
from regkit.design.rows import Rows
from regkit.errors import RegkitError, check_choice, check_count, listing
from regkit.estimators.absorbed import absorption_of
from regkit.fit import Covariance, Fit
from regkit.inference.cr2 import bell_mccaffrey
from regkit.inference.projection import quadratic_form, raw_products_suffice
from regkit.inference.wald import covariance_warnings
from regkit.linalg.absorption import Absorption
from regkit.linalg.block import BATCH, Block, Strand, gram, strand_sums
from regkit.linalg.factor import squared_norms
from regkit.linalg.moments import cross_products
from regkit.runtime import cached_property

_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["nonrobust", "HC0", "HC1", "HC2", "HC3"], ()),
    "cluster": ("groups", "use_correction"),
    "CR2": ("groups",),
    "HAC": ("maxlags", "time", "use_correction"),
}
_PURPOSE = "A robust covariance"


@dataclass(frozen=True)
class _Scores:
    """Rows times their residuals: in raw columns if that is accurate, else orthonormal ones."""

    fit: Fit

    @cached_property
    def raw(self) -> bool:
        return raw_products_suffice(self.fit, self.fit.nobs)

    @property
    def width(self) -> int:
        return self.fit.to_basis.shape[0 if self.raw else 1]

    def residuals(self, block: Block) -> Array:
        return block.times(self.fit.to_residual)

    def of(self, block: Block, residuals: Array | None = None) -> Block:
        residuals = self.residuals(block) if residuals is None else residuals
        return (block if self.raw else Block(block.times(self.fit.to_basis))).scale(residuals)

    def inner(self, meat: Array) -> Array:
        return self.fit.to_basis.T @ meat @ self.fit.to_basis if self.raw else meat


def with_covariance(
    fit: Fit, cov_type: str, options: Mapping[str, Any] | None, use_t: bool | None
) -> Fit:
    """The same fit under another covariance."""
    kind = next((k for k in _OPTIONS if k.lower() == str(cov_type).lower()), cov_type)
    check_choice("cov_type", kind, _OPTIONS)
    options, use_t = dict(options or {}), use_t is None or bool(use_t)
    if unknown := [name for name in options if name not in _OPTIONS[kind]]:
        takes = f"takes {listing(_OPTIONS[kind])}" if _OPTIONS[kind] else "takes no options"
        raise TypeError(f"cov_type {kind!r} {takes}; got {listing(unknown)}.")
    fit.least_squares("standard errors, robust or not")
    if kind == "nonrobust":
        return replace(fit, covariance=Covariance(use_t=use_t))
    sample = fit.sample(_PURPOSE)
    if "groups" in _OPTIONS[kind]:
        names = []
        for number, groups in enumerate(_dimensions(options.get("groups"), kind, sample.table), 1):
            sample, name = sample.attach(groups, "groups" if number == 1 else "second groups")
            names.append(name)
        options["groups"] = names
    if options.get("time") is not None:
        sample, options["time"] = sample.attach(options["time"], "time")
    fit = replace(fit, source=sample, covariance=Covariance())
    if kind == "cluster":
        covariance = _clustered(fit, **options)
    elif kind == "CR2":
        covariance = bell_mccaffrey(fit, options["groups"][0])
    elif kind == "HAC":
        covariance = _newey_west(fit, **options)
    else:
        covariance = _heteroskedastic(fit, kind)
    if not fit.ssr and covariance.inner is not None:  # the residuals are only rounding
        covariance = replace(covariance, inner=np.full_like(covariance.inner, fit.scale))
    covariance = replace(covariance, kind=kind, use_t=use_t, settings=options)
    warnings = covariance.warnings + covariance_warnings(replace(fit, covariance=covariance))
    return replace(fit, covariance=replace(covariance, warnings=warnings))


def same_covariance(fit: Fit, like: Fit) -> Fit:
    """`fit` under the covariance that `like` has. They share their table's columns."""
    covariance = like.covariance
    if covariance is None or fit.covariance is None:
        return fit
    return with_covariance(fit, covariance.kind, covariance.settings, covariance.use_t)


def _dimensions(groups: Any, kind: str, table: Any) -> list[Any]:
    if groups is None:
        raise RegkitError(f"cov_type {kind!r} needs the clusters: cov_kwds={{'groups': 'firm'}}.")
    found = [groups]
    if isinstance(groups, pd.DataFrame):
        found = [column for _, column in groups.items()]
    elif isinstance(groups, np.ndarray) and groups.ndim == 2:
        found = list(groups.T)
    elif isinstance(groups, list | tuple) and (
        len(groups) <= 2
        or all(np.ndim(part) or (part in table.names and len(groups) < 5) for part in groups)
    ):
        found = list(groups)
    if not 1 <= len(found) <= (2 if kind == "cluster" else 1):
        raise RegkitError(
            f"groups has {len(found)} dimensions; 'cluster' takes one or two, and 'CR2' one."
        )
    return found


def _informative_rows(fit: Fit) -> Array | None:
    """The rows that are not singletons of absorbed effects, or None if that is all of them."""
    alone = absorption_of(fit).singletons if fit.effects else None
    return np.flatnonzero(~alone) if alone is not None and alone.any() else None


def _row_meat(power: int, fit: Fit) -> tuple[Array, list[tuple[str, Array]]]:
    """The meat with residuals divided by ``(1 - leverage) ** (power / 2)``, and the label and
    direction of each row that the model fits exactly."""
    rows, scores = fit.rows, _Scores(fit)
    absorbed = None
    if fit.effects and power:
        absorbed = absorption_of(fit).leverage
    leverage = quadratic_form(fit, rows.count if power else 0)
    tiny = 1e-7 * math.sqrt(fit.ssr / fit.nobs)

    def part_meat(part: range) -> tuple[Array, list[tuple[str, Array]]]:
        exact: list[tuple[str, Array]] = []

        def scaled(where: slice, block: Block) -> Block:
            residuals = scores.residuals(block)
            suspects = np.flatnonzero(np.abs(residuals) < tiny)
            if len(suspects):
                q = block[suspects].times(fit.to_basis)
                own = squared_norms(q)
                total = own + _absorbed_leverage(
                    fit, where.start + suspects[own > 1e-9], own > 1e-9
                )
                for at in np.flatnonzero((total > 1 - 1e-9) & (own > 1e-9)):
                    exact.append((rows.label(where.start + suspects[at]), q[at]))
            if power:
                left = 1 - leverage(block) - (0 if absorbed is None else absorbed[where])
                left[left < 1e-9] = np.inf
                residuals /= left if power == 2 else np.sqrt(left)
            return scores.of(block, residuals)

        return cross_products((scaled(*item) for item in rows.blocks(part)), scores.width), exact

    meats, exact = zip(*rows.over_parts(part_meat))
    return np.sum(meats, axis=0), [row for part in exact for row in part]


def _absorbed_leverage(fit: Fit, rows: Array, where: Array) -> Array:
    leverage = np.zeros(len(where))
    if fit.effects and len(rows) and absorption_of(fit).rest <= limits.ABSORBED_DENSE:
        leverage[where] = absorption_of(fit).leverage[rows]
    return leverage


def _heteroskedastic(fit: Fit, kind: str) -> Covariance:
    power = {"HC2": 1, "HC3": 2}.get(kind, 0)
    meat, exact = fit.reduce(
        _PURPOSE, partial(_row_meat, power), lambda a, b: (a[0] + b[0], a[1] + b[1])
    )
    inner, informative = _Scores(fit).inner(meat), _informative_rows(fit)
    if kind == "HC1" and fit.df_resid > 0:
        inner *= (fit.nobs if informative is None else len(informative)) / fit.df_resid
    covariance = Covariance(description=f"{kind}, robust to unequal variance", inner=inner)
    if not exact:
        return covariance
    labels, directions = zip(*exact)
    warning = (
        f"The model fits row {listing(labels, quote=False)} exactly (leverage 1), so the residuals "
        f"say nothing of the variance there. {kind} errors that depend on it are NaN."
    )
    return replace(covariance, blind=np.array(directions).T, warnings=(warning,))


def _indicator(codes: Array, size: int) -> Any:
    return sparse.csc_array(
        (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (size, len(codes))
    )


def _cluster_sums(
    names: Sequence[str], labelled: bool, fit: Fit
) -> list[tuple[pd.Index | None, Any]]:
    """For each dimension and for their intersection: the clusters, and their summed scores."""
    rows, scores, found = fit.rows, _Scores(fit), []
    dimensions = [group_codes(rows, name, "cluster label") for name in names]
    codes = [part for part, _ in dimensions]
    codes += [crossed(*codes)] if len(codes) == 2 else []
    for own, which in zip(codes, [[0], [1], [0, 1]]):
        size = int(own.max()) + 1

        def sums(where: slice, block: Block, own: Array = own, size: int = size) -> Any:
            scored = scores.of(block)
            if scored.strands:
                return _indicator(own[where], size) @ scored.compact()
            return strand_sums(Strand(0, size, own[where]), scored.dense)

        labels = None
        if labelled:  # other partitions may have the same clusters
            first = np.unique(own, return_index=True)[1]
            levels = [pd.Index(plain_levels(dimensions[d][1]))[codes[d][first]] for d in which]
            labels = pd.MultiIndex.from_arrays(levels) if which[1:] else levels[0]
        found.append(
            (labels, rows.total(sums, size=max(64 * BATCH, size, min(8 * size, 512 * BATCH))))
        )
    return found


def _merge_sums(first: list[Any], second: list[Any]) -> list[Any]:
    merged = []
    for (a, a_sums), (b, b_sums) in zip(first, second):
        codes, labels = a.append(b).factorize()
        join = _indicator(codes, len(labels))
        merged.append((labels, join[:, : len(a)] @ a_sums + join[:, len(a) :] @ b_sums))
    return merged


def _clustered(fit: Fit, groups: Sequence[str], use_correction: bool = True) -> Covariance:
    scores = _Scores(fit)
    of_rows = partial(_cluster_sums, groups, not isinstance(fit.source, Rows))
    sums = [part for _, part in fit.reduce(_PURPOSE, of_rows, _merge_sums, groups)]
    counts, nobs, df = [part.shape[0] for part in sums], fit.nobs, fit.df
    if fit.effects:
        counts, nobs, df = _absorbed_counts(fit, groups, counts)
    check_clusters(groups, counts)
    meat = np.zeros((scores.width, scores.width))
    for part, count, sign in zip(sums, counts, (1, 1, -1)):
        square = (part.T @ part).toarray() if sparse.issparse(part) else gram(part)
        meat += sign * (count / (count - 1) if use_correction else 1) * square
    if use_correction and nobs > df:
        meat *= (nobs - 1) / (nobs - df)
    by = " and ".join(f"{name} ({count:,})" for name, count in zip(groups, counts))
    return Covariance(
        description=f"clustered by {by}", inner=scores.inner(meat), clusters=min(counts)
    )


def _absorbed_counts(
    fit: Fit, groups: Sequence[str], counts: list[int]
) -> tuple[list[int], int, float]:
    """Clusters, rows and parameters, without singletons or effects nested in the clusters."""
    absorption, informative = absorption_of(fit), _informative_rows(fit)
    clusters = [group_codes(fit.rows, name, "cluster label")[0] for name in groups]
    effects, nobs = absorption.codes, fit.nobs
    if informative is not None and len(informative):
        clusters, effects = (
            [pd.factorize(c[informative])[0] for c in part] for part in (clusters, effects)
        )
        every = [*clusters, crossed(*clusters)] if clusters[1:] else clusters
        counts, nobs = [int(c.max()) + 1 for c in every], len(informative)
    nested = [codes for codes in effects if any(is_nested(codes, outer) for outer in clusters)]
    df = fit.df - (fit.nobs - nobs)
    if nested:
        sizes = [int(codes.max()) + 1 for codes in nested]
        df -= (Absorption(nested, sizes, None).rank[0] if nested[1:] else sizes[0]) - 1
    return counts, nobs, df


def _newey_west(
    fit: Fit, maxlags: int | None = None, time: str | None = None, use_correction: bool = False
) -> Covariance:
    rows: Rows = fit.sample(_PURPOSE).in_memory("HAC")
    lags = math.floor(4 * (rows.count / 100) ** (2 / 9)) if maxlags is None else maxlags
    check_count("maxlags", lags, 0)
    rows.check_cells(fit.triangle.rank)
    combinations = np.column_stack([fit.to_basis, fit.to_residual])

    def scored(_: slice, block: Block) -> Array:
        both = block.times(combinations)
        return both[:, :-1] * both[:, -1:]

    scores, times = rows.each(scored, fit.triangle.rank).T, np.arange(rows.count)
    if time is not None:
        order, gaps = series_order(rows, time, None)
        scores, times = scores.take(order, axis=1), gaps.cumsum()
    if lags > times[-1]:
        raise RegkitError(
            f"maxlags is {lags}, but the series spans {times[-1] + 1} periods. Use fewer."
        )
    # Bartlett weights count the windows of lags + 1 periods that hold both rows, so the meat is
    # the mean square of the window sums, which change only where a row enters or leaves.
    changes = np.sort(np.concatenate([times, times + lags + 1]), kind="stable")
    lasts = np.diff(changes)
    changes, lasts = changes[:-1][lasts > 0], lasts[lasts > 0]
    entered = np.searchsorted(times, changes, "right")
    left = np.searchsorted(times, changes - lags - 1, "right")
    windows, running, roots = (
        np.empty((len(scores), len(changes))),
        np.zeros(rows.count + 1),
        np.sqrt(lasts),
    )
    for column, window in zip(scores, windows):
        np.cumsum(column, out=running[1:])
        np.multiply(running[entered] - running[left], roots, out=window)
    inner = gram(windows.T) / (lags + 1)
    if use_correction and fit.df_resid > 0:
        inner *= fit.nobs / fit.df_resid
    by = f", by {time}" if time else ""
    return Covariance(description=f"HAC (Newey-West, {lags} lags{by})", inner=inner)
