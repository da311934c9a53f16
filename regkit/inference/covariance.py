"""Choosing a covariance, and those that are robust to unequal variance."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice, listing
from regkit.fit import Covariance, Fit
from regkit.inference.clusters import clustered
from regkit.inference.cr2 import bell_mccaffrey
from regkit.inference.fixed_effects import absorption_of, singleton_count
from regkit.inference.hac import driscoll_kraay, newey_west
from regkit.inference.projection import quadratic_form
from regkit.inference.scores import LEVERAGE_POWERS, PURPOSE, ExactRow, Scores
from regkit.inference.wald import covariance_warnings
from regkit.linalg.moments import cross_products
from regkit.sample.groups import add_each

AnyFit = TypeVar("AnyFit", bound=Fit)

_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["nonrobust", "HC0", "HC1", "HC2", "HC3"], ()),
    "cluster": ("groups", "use_correction"),
    "CR2": ("groups",),
    "HAC": ("maxlags", "time", "group", "use_correction"),
    "DK": ("maxlags", "time", "use_correction"),
}


def with_covariance(
    fit: AnyFit, cov_type: str | None, options: Mapping[str, Any] | None, use_t: bool | None
) -> AnyFit:
    """The same fit under another covariance; with no `cov_type`, under the model's default."""
    if (sampling := fit.sampling) is None:
        raise fit.without_inference("standard errors, robust or not")
    cov_type = cov_type or (*sampling.own, "nonrobust" if sampling.model_based else "HC1")[0]
    kinds = dict.fromkeys(sampling.own, ()) | _OPTIONS
    kind = next((k for k in kinds if k.lower() == str(cov_type).lower()), cov_type)
    check_choice("cov_type", kind, kinds)
    if sampling.no_sandwich and kind != "nonrobust":
        raise RegkitError(sampling.no_sandwich)
    options = dict(options or {})
    if unknown := [name for name in options if name not in kinds[kind]]:
        takes = f"takes {listing(kinds[kind])}" if kinds[kind] else "takes no options"
        raise TypeError(f"cov_type {kind!r} {takes}; got {listing(unknown)}.")
    if kind in ("HC2", "HC3", "CR2") and not (sampling.has_leverage and sampling.corrects_leverage):
        raise RegkitError(
            f"{fit.method} has no leverage, which {kind} needs. Use 'HC1' or 'cluster'."
        )
    if kind == "nonrobust":
        if not sampling.model_based:
            raise RegkitError(
                f"{fit.method} has only sandwich errors. Use 'HC1', or leave cov_type out."
            )
        use_t = not sampling.known if use_t is None else bool(use_t)
        return replace(fit, covariance=replace(sampling.classical(), use_t=use_t))
    sample = fit.sample(PURPOSE)
    if "groups" in kinds[kind]:
        names = []
        for number, groups in enumerate(_dimensions(options.get("groups"), kind, sample.table), 1):
            sample, name = sample.attach(groups, "groups" if number == 1 else "second groups")
            names.append(name)
        options["groups"] = names
    for role in ("time", "group"):
        if options.get(role) is not None:
            sample, options[role] = sample.attach(options[role], role)
    fit = replace(fit, source=sample, covariance=Covariance())
    if (scored := fit.scored) is not fit:
        found = with_covariance(scored, kind, options, use_t).inference()[1]
        return replace(fit, covariance=fit.from_scored(found))
    if kind in sampling.own:
        covariance = sampling.own_covariance(fit, kind)
    elif kind == "cluster":
        covariance = clustered(fit, **options)
    elif kind == "CR2":
        covariance = bell_mccaffrey(fit, options["groups"][0])
    elif kind == "HAC":
        covariance = newey_west(fit, **options)
    elif kind == "DK":
        covariance = driscoll_kraay(fit, **options)
    else:
        covariance = _heteroskedastic(fit, kind)
    if kind not in sampling.own:
        covariance = sampling.sandwich(fit, covariance)
    if not fit.dispersion > 0 and covariance.inner is not None:  # the residuals are only rounding
        covariance = replace(covariance, inner=np.full_like(covariance.inner, fit.dispersion))
    if use_t is None:  # a covariance with its own reference needs it to hold the level
        use_t = not sampling.known or covariance.reference is not None
    covariance = replace(covariance, kind=kind, use_t=bool(use_t), settings=options)
    if more := covariance_warnings(fit := replace(fit, covariance=covariance)):
        return replace(fit, covariance=replace(covariance, warnings=covariance.warnings + more))
    return fit


def same_covariance(fit: AnyFit, like: Fit) -> AnyFit:
    """`fit` under the covariance that `like` has. They share their table's columns."""
    covariance = like.covariance
    if covariance is None or fit.sampling is None:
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


def _row_meat(power: int, fit: Fit) -> tuple[Array, list[ExactRow]]:
    rows, scores = fit.rows, Scores(fit)
    leverage = quadratic_form(fit, rows.count, scores=True) if power else None
    if power and fit.absorbed:
        _ = absorption_of(fit).leverage  # once, before the threads need it

    def meat(part: range) -> Array:
        blocks = (scores.independent(*item, power, leverage) for item in rows.blocks(part))
        return cross_products(blocks, scores.width)

    return reduce(operator.add, rows.over_parts(meat)), scores.exact_rows


def _heteroskedastic(fit: Fit, kind: str) -> Covariance:
    of_rows = partial(_row_meat, LEVERAGE_POWERS[kind])
    meat, exact = fit.reduce(PURPOSE, of_rows, add_each)
    if kind == "HC1" and fit.df_resid > 0:
        meat *= (fit.nobs - singleton_count(fit)) / fit.df_resid
    return Scores(fit).covariance(f"{kind}, robust to unequal variance", meat, exact)
