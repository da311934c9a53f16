"""Choosing a covariance, and those that are robust to unequal variance."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice, listing
from regkit.estimators.absorbed import absorption_of
from regkit.fit import Covariance, Fit
from regkit.inference.clusters import clustered
from regkit.inference.cr2 import bell_mccaffrey
from regkit.inference.hac import newey_west
from regkit.inference.lone_clusters import with_lone_columns
from regkit.inference.projection import quadratic_form
from regkit.inference.scores import PURPOSE, Scores, informative_rows
from regkit.inference.wald import covariance_warnings
from regkit.linalg.moments import cross_products

_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["nonrobust", "HC0", "HC1", "HC2", "HC3"], ()),
    "cluster": ("groups", "use_correction"),
    "CR2": ("groups",),
    "HAC": ("maxlags", "time", "use_correction"),
}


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
    sample = fit.sample(PURPOSE)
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
        covariance = clustered(fit, **options)
    elif kind == "CR2":
        covariance = bell_mccaffrey(fit, options["groups"][0])
    elif kind == "HAC":
        covariance = newey_west(fit, **options)
    else:
        covariance = _heteroskedastic(fit, kind)
    if "groups" in options:
        covariance = with_lone_columns(fit, covariance, options["groups"])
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


def _row_meat(power: int, fit: Fit) -> tuple[Array, list[tuple[str, Array]]]:
    rows, scores = fit.rows, Scores(fit)
    leverage = quadratic_form(fit, rows.count) if power else None
    if power and fit.effects:
        _ = absorption_of(fit).leverage  # once, before the threads need it

    def meat(part: range) -> Array:
        blocks = (scores.of(*item, power, leverage) for item in rows.blocks(part))
        return cross_products(blocks, scores.width)

    return np.sum(list(rows.over_parts(meat)), axis=0), scores.exact_rows


def _heteroskedastic(fit: Fit, kind: str) -> Covariance:
    of_rows = partial(_row_meat, {"HC2": 1, "HC3": 2}.get(kind, 0))
    meat, exact = fit.reduce(PURPOSE, of_rows, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    if kind == "HC1" and fit.df_resid > 0:
        informative = informative_rows(fit)
        meat *= (fit.nobs if informative is None else len(informative)) / fit.df_resid
    return Scores(fit).covariance(f"{kind}, robust to unequal variance", meat, exact)
