"""Tests of the differences between marginal effects."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice, warn
from regkit.inference.adjusted import MOST_PAIRS, adjusted_frame
from regkit.inference.delta import Quantities, with_outcomes
from regkit.inference.fixed_effects import equations_of
from regkit.inference.wald import Joint, classical_test, covariance_of, joint_test

# Averages that agree to this share differ only by how their sums were rounded.
_ROUNDING = 1e-10
# A direction with this share of the largest spread follows from the others.
_IMPLIED = 1e-8


def _less(values: Array, a: Array, b: Array) -> Array:
    gaps = values[a] - values[b]
    return np.where(np.abs(gaps) <= _ROUNDING * np.abs(values[a]), 0.0, gaps)


def _joint(found: Quantities, rows: Array, unknown: Array) -> Joint:
    fit = found.fit
    if unknown[rows].any():
        return Joint(math.nan, len(rows), math.nan, "some effects have no estimate or no error")
    loadings = found.gradients[rows] @ fit.root.basis
    if (further := found.effect_covariance(rows)) is not None:
        spreads, axes = np.linalg.eigh(further / fit.dispersion)
        loadings = np.hstack([loadings, axes * np.sqrt(spreads.clip(0))])
    sizes = np.linalg.norm(loadings, axis=1)
    sizes[sizes == 0] = 1.0
    left, spreads, right = np.linalg.svd(loadings / sizes[:, None], full_matrices=False)
    # The effects' part comes from squares, and so has half the digits.
    free = spreads > _IMPLIED * (1 if further is None else 100) * spreads[0]
    distances = (found.values[rows] / sizes) @ left[:, free] / spreads[free]
    if further is None and free.any():
        return joint_test(fit, right[free].T, distances)
    if further is None or (covariance := covariance_of(fit)).inner is None:
        return classical_test(fit, float(distances @ distances), len(distances))
    assert found.scores is not None and found.by_effects is not None
    turn = (left[:, free] / spreads[free]).T / sizes
    parts = turn @ loadings[:, : fit.root.rank], turn @ found.by_effects[rows]
    inner = found.scores.covariance(equations_of(fit), *parts)
    own = replace(fit, covariance=replace(covariance, inner=inner, unmeasured=None))
    return joint_test(own, np.eye(len(inner)), distances)


def differences(effects: Quantities, test: str, adjust: str, alpha: float) -> pd.DataFrame:
    """Within each effect, across its groups and values; without those, across the effects."""
    check_choice("test", test, ("pairwise", "reference", "joint"))
    check_choice("adjust", adjust, ("holm", "bonferroni", "sidak", "none"))
    fit = effects.fit
    fit.inference("tests")
    outcomes = max(len(fit.link.outcomes), 1)
    keys = effects.index[::outcomes].droplevel(-1) if fit.link.outcomes else effects.index
    terms = keys.get_level_values(0).unique() if keys.nlevels > 1 else pd.Index(["all"])
    count = len(keys) // max(len(terms), 1)
    pairs = (math.comb(count, 2) if test == "pairwise" else count - 1) * len(terms) * outcomes
    width = len(fit.params) + (0 if effects.by_effects is None else effects.by_effects.shape[1])
    if not 1 <= pairs <= min(MOST_PAIRS, limits.CELLS / 5 / width):
        raise RegkitError(
            f"There are {max(pairs, 0):,} differences to test, which is too few or too many. "
            "Choose the rows to compare with by= or at=."
        )
    second, first = np.triu_indices(count, 1) if test == "pairwise" else ([0], range(1, count))
    first, second = np.broadcast_arrays(np.array(first), np.array(second))
    names = [
        ", ".join(f"{n}={v}" for n, v in zip(keys.names[1:], key[1:])) if keys.nlevels > 1 else key
        for key in keys[:count]
    ]
    labels = [f"({names[a]}) - ({names[b]})" for a, b in zip(first, second)]
    index = pd.MultiIndex.from_product([terms, labels]) if keys.nlevels > 1 else pd.Index(labels)
    places = np.arange(len(effects.values)).reshape(len(terms), count, outcomes)
    a, b = places[:, first].ravel(), places[:, second].ravel()
    found = replace(
        effects,
        values=_less(effects.values, a, b),
        gradients=_less(effects.gradients, a, b),
        index=with_outcomes(fit, index),
        by_effects=None if effects.by_effects is None else _less(effects.by_effects, a, b),
    )
    if test != "joint":
        return adjusted_frame(found, outcomes, (first, second), adjust, alpha)
    estimates = found.estimates()
    unknown = np.isnan(estimates.values) | np.isnan(found.gradients).any(axis=1)
    unknown |= found.on_effects & np.isnan(estimates.errors)
    tests = [_joint(found, rows, unknown) for rows in np.arange(len(a)).reshape(len(terms), -1)]
    for term, own in zip(terms, tests):
        if own.problem:
            warn(f"The test of {term} is NaN: {own.problem}.")
    rows = [(own.statistic, own.df_num, own.df_denom, own.pvalue) for own in tests]
    return pd.DataFrame(rows, terms, ["F", "df", "df_denom", "p_value"])
