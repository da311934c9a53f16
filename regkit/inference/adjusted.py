"""Adjusted means, and the differences between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice
from regkit.fit import Fit
from regkit.inference.averages import Sums
from regkit.inference.delta import Quantities, through_link, with_outcomes
from regkit.inference.distributions import range_critical, range_pvalue, t_critical
from regkit.inference.grid import Grid
from regkit.inference.outcomes import probability_interval

MOST_PAIRS = 200_000


def _with_average_effect(found: Quantities) -> Quantities:
    """Indexes with any absorbed effects at their average over the rows."""
    if (effects := found.fit.absorbed) is None:
        return found
    fit, count = found.fit, len(found.values)
    shares = fit.reduce("This", lambda part: Sums(part).absorbed_columns()) / fit.nobs
    values = found.values + shares @ np.concatenate(effects.values)
    raw = np.zeros((count, len(fit.source.shift)))
    average = Quantities.of_raw(fit, values, raw, found.index, np.tile(shares, (count, 1)))
    return replace(average, gradients=average.gradients + found.gradients)


def mean_frame(fit: Fit, grid: Grid, alpha: float) -> pd.DataFrame:
    """An interval is made on the scale of the index, if there is one index, and transformed."""
    link, index = fit.link, grid.linear_index
    if link.outcomes:
        labels = with_outcomes(fit, grid.index)
        table = Quantities(fit, *through_link(fit, index, grid.columns), labels).frame(alpha)
        if "std_error" in table:
            chance, high = table["estimate"].to_numpy(), table["conf_high"].to_numpy()
            table["conf_low"], table["conf_high"] = probability_interval(chance, high - chance)
    else:
        table = _with_average_effect(Quantities(fit, index, grid.columns, grid.index)).frame(alpha)
        if "std_error" in table:
            table["std_error"] *= np.abs(link.slope(index))
            table["conf_low"], table["conf_high"] = link.interval(
                table["conf_low"].to_numpy(), table["conf_high"].to_numpy()
            )
        table["estimate"] = link.mean(table["estimate"].to_numpy())
    return table.drop(columns=["statistic", "p_value"], errors="ignore")


def _refuse_absorbed(fit: Fit, way_out: str) -> None:
    if fit.absorbed:
        raise RegkitError(
            "Absorbed effects leave the level of the response without a standard error. Use "
            f"{way_out} for differences, or write the effects as C(...)."
        )


def adjusted_means(
    fit: Fit, by: str | Sequence[str], at: Mapping[str, object] | None, alpha: float
) -> pd.DataFrame:
    _refuse_absorbed(
        fit, "pairwise or marginal_effects" if fit.link.is_linear else "marginal_effects"
    )
    return mean_frame(fit, Grid(fit, by, at), alpha)


def pairwise(
    fit: Fit, by: str | Sequence[str], at: Mapping[str, object] | None, adjust: str, alpha: float
) -> pd.DataFrame:
    check_choice("adjust", adjust, ("tukey", "holm", "bonferroni", "sidak", "none"))
    if not fit.link.is_linear:
        _refuse_absorbed(fit, "marginal_effects")
    grid = Grid(fit, by, at)
    sets, outcomes = (
        math.prod(len(grid.values[name]) for name in grid.sets),
        max(len(fit.link.outcomes), 1),
    )
    means = len(grid.index) // sets
    pairs = math.comb(means, 2) * sets * outcomes
    if not 1 <= pairs <= min(MOST_PAIRS, limits.CELLS / 5 / len(fit.params)):
        raise RegkitError(
            f"{means:,} means make {pairs:,} pairs, which is too few or too many. Choose the "
            "levels with at={...}."
        )
    keys = grid.index[:means].droplevel(grid.sets) if grid.sets else grid.index
    names = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    first, second = np.triu_indices(means, 1)
    index = pd.Index([f"{names[a]} - {names[b]}" for a, b in zip(first, second)])
    if grid.sets:
        index = pd.MultiIndex.from_product(
            [*(grid.labels[name] for name in grid.sets), index], names=[*grid.sets, None]
        )
    index = with_outcomes(fit, index)
    values, gradients = through_link(fit, grid.linear_index, grid.columns)
    places = np.arange(len(values)).reshape(sets, means, outcomes)
    a, b = places[:, first].ravel(), places[:, second].ravel()
    found = Quantities(fit, values[a] - values[b], gradients[a] - gradients[b], index)
    return adjusted_frame(found, outcomes, (first, second), adjust, alpha)


def adjusted_frame(
    differences: Quantities, outcomes: int, pairs: tuple[Array, Array], adjust: str, alpha: float
) -> pd.DataFrame:
    """The differences come by set, pair and outcome. Each set and outcome is a family of tests."""
    found = differences.estimates()
    table = found.frame(alpha, differences.index)
    p, critical = table["p_value"].to_numpy(copy=True), np.empty(len(table))
    places, evidence = np.arange(len(table)).reshape(-1, len(pairs[0]), outcomes), found.evidence
    for family in places.transpose(0, 2, 1).reshape(-1, len(pairs[0])):
        df = found.df[family] if np.ndim(found.df) else found.df
        p[family], critical[family] = _adjusted(
            adjust, p[family], evidence[family], df, pairs, alpha
        )
    low, high = found.within(critical)
    table = table.assign(p_value=p, conf_low=low, conf_high=high)
    return table.rename_axis(columns=f"{adjust} adjusted" if adjust != "none" else None)


def _adjusted(
    adjust: str,
    p: Array,
    ratios: Array,
    df: Array | float,
    pairs: tuple[Array, Array],
    alpha: float,
) -> tuple[Array, Array | float]:
    """One family's p-values, and the critical value for its intervals."""
    tested = ~np.isnan(p)
    count = max(int(tested.sum()), 1)
    if adjust == "tukey":
        means = max(len({*pairs[0][tested], *pairs[1][tested]}), 2)
        return range_pvalue(np.abs(ratios) * 2**0.5, means, df), range_critical(
            alpha, means, df
        ) / 2**0.5
    if adjust == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-p)), t_critical(1 - (1 - alpha) ** (1 / count), df)
    if adjust == "none":
        return p, t_critical(alpha, df)
    order = np.argsort(p)
    stepped = np.maximum.accumulate(p[order] * (count - np.arange(len(p))))[np.argsort(order)]
    return np.minimum(stepped if adjust == "holm" else p * count, 1.0), t_critical(
        alpha / count, df
    )
