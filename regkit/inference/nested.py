"""Tests between nested models. Nesting is decided by the columns' span, not by their names."""

import itertools
import math
import numbers
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, warn
from regkit.fit import Fit, OnTable
from regkit.inference.after_search import refuse_after_search
from regkit.inference.fixed_effects import effect_labels, look_up
from regkit.inference.outcomes import across_indexes
from regkit.inference.prediction import linear_predictor
from regkit.inference.projection import coordinates, outside
from regkit.inference.wald import Joint, classical_test, covariance_of, joint_test
from regkit.labelling import frame_of
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import complement, lost_directions
from regkit.sample.matching import beside, matching_order, read_alike, same_values, same_weights
from regkit.sample.rows import Rows

_PURPOSE = "Comparing models"
_OUTSIDE = 1e-9  # a column with less of its norm outside a span, beyond its rounding, lies in it


class SameSpan(RegkitError):
    """Each model is nested in the other."""


def _labels(fit: Fit, terms: Sequence[Sequence[int]]) -> set[frozenset[str]]:
    return {frozenset(fit.design.formula.expressions[i].key for i in term) for term in terms}


def _same_effects(small: Fit, large: Fit) -> bool:
    def effects(fit: Fit) -> set[tuple[frozenset[str], str]]:
        formula = fit.design.formula
        return {
            (frozenset(formula.label((i,)) for i in term), label.removeprefix(labels[0]))
            for term, labels in zip(formula.absorbed, effect_labels(formula))
            for label in labels
        }

    return effects(small) == effects(large)


def _shares_columns(small: Fit, large: Fit, alike: bool) -> bool:
    """Whether the smaller model is the larger one with some columns deleted."""
    offsets = [_labels(fit, [fit.design.formula.offsets]) for fit in (small, large)]
    if not (set(small.design.names) <= set(large.design.names) and _same_effects(small, large)):
        return False
    if offsets[0] != offsets[1] or small.design.scope:
        return False
    a, b = small.sample(_PURPOSE), large.sample(_PURPOSE)
    places = {
        (v.expression.key, v.expression.role): i for i, v in enumerate(large.design.variables)
    }
    for i, variable in enumerate(small.design.variables[1:], 1):
        j = places.get((variable.expression.key, variable.expression.role))
        if j is None or variable.levels != large.design.variables[j].levels:
            return False
        if not (alike or same_values(a, i, b, j)):
            return False
    return True


def _probes(mixes: Array, small: Fit, rows: Rows) -> Array:
    """The smaller model's index, then combinations of its columns and absorbed effects."""
    combinations = small.to_basis @ mixes
    columns = [
        linear_predictor(small, rows, quiet=True),
        rows.each(lambda _, b: b.times(combinations), mixes.shape[1], plain=True),
    ]
    if small.absorbed:
        random = np.random.default_rng(0)
        columns.append(
            look_up(small, rows, [random.normal(size=len(k)) for k in small.absorbed.values])
        )
    return np.column_stack(columns)


def _by_projection(small: Fit, large: Fit, order: Array | None, every_column: bool) -> Array:
    """The probes' coordinates in the larger model's basis, after checking that they lie in it.
    The first is then how far the larger model's index is from the smaller's."""
    rank, sample = small.root.rank, small.sample(_PURPOSE)
    mixes = np.eye(rank) if every_column else np.random.default_rng(0).normal(size=(rank, 2))
    of_rows = OnTable(small, partial(_probes, mixes))
    own_rows = beside(sample)
    needs = sample.reader.needs

    def probes(fit: Fit) -> Array:
        values = of_rows(own_rows(fit.rows))[slice(None) if order is None else order]
        own = linear_predictor(fit, fit.rows, quiet=True)
        finite = np.isfinite(own) & np.isfinite(values[:, 0])  # separated rows have no weight
        values[:, 0] = np.subtract(own, values[:, 0], out=np.zeros(len(own)), where=finite)
        return values

    def sizes(found: Array, fit: Fit) -> Array:
        plain, rows = probes(fit), fit.rows
        whitened = rows.weigh(plain)
        left = outside(fit, whitened, found)
        if fit.absorbed:  # absorbing may leave nothing to measure against
            whitened = plain / rows.unweighted(np.ones(rows.count))[:, None]
        return np.array([squared_norms(left.T), squared_norms(whitened.T)])

    found = large.reduce(
        _PURPOSE, lambda fit: coordinates(fit, fit.rows.weigh(probes(fit))), needs=needs
    )
    left, whole = np.sqrt(large.reduce(_PURPOSE, partial(sizes, found), needs=needs))
    rounding = sum(
        (f.root.columns.noise[:-1] @ np.abs(f.root.basis)).max(initial=0) for f in (small, large)
    )
    allowed = (_OUTSIDE + rounding) * whole
    allowed[0] += (_OUTSIDE + rounding) * np.linalg.norm(
        large.root.matrix[:, -1]
    ) + large.root.columns.noise[-1]
    if (left > allowed).any():
        raise RegkitError(
            f"{small.design.formula.text!r} is not nested in {large.design.formula.text!r}: the "
            "larger model cannot reproduce all of the smaller one's fits. Compare each with a "
            "model that has the terms of both, or rank them with rk.rank."
        )
    return found


def _verify(*fits: Fit) -> None:
    for fit in fits:
        fit.source.verify()


def nested_test(small: Fit, large: Fit, largest: Fit) -> Joint:
    """A classical test takes its variance from the `largest` model of the chain."""
    for fit in (small, large):
        refuse_after_search(fit, "A comparison of models")
    samples = small.sample(_PURPOSE), large.sample(_PURPOSE)
    if not (alike := read_alike(*samples)):
        _verify(small, large)
    order = None if alike else matching_order(*samples)
    small.check_comparable(large)
    if not (alike or same_weights(*samples, order)):
        raise RegkitError(
            "The models have different weights or error covariances, so their residual sums of "
            "squares cannot be compared. Give both the same. Where they were estimated, reuse the "
            "larger model's: weights=full.weights, or sigma=rk.AR1(full.rho)."
        )
    count = int(large.df - small.df)
    robust = large.is_robust or math.isnan(large.deviance)
    if small.is_robust and not robust:
        raise RegkitError(
            f"The smaller model has {covariance_of(small).kind} errors and the larger classical "
            "ones. The test follows the larger model, so give that the covariance you want."
        )
    if robust and not _same_effects(small, large):
        raise RegkitError(
            "A robust test cannot cover absorbed effects. Absorb the same effects in both models, "
            "or write those to be tested as C(...)."
        )
    shared = order is None and _shares_columns(small, large, alike)
    if alike and not shared:
        _verify(small, large)
    found = None if shared else _by_projection(small.one_index, large.one_index, order, robust)
    if not count:
        raise SameSpan("The two models span the same columns, so there is nothing to test.")
    if not robust:
        return classical_test(largest, max(small.deviance - large.deviance, 0.0), count)
    if found is None:
        extra = np.flatnonzero(~large.index.isin(small.names))
        return joint_test(large, lost_directions(large.root, extra))
    inside = found[:, 1 : 1 + small.one_index.root.rank]
    directions = complement(inside)
    if large.one_index is large:
        return joint_test(large, directions, found[:, 0] @ directions)
    if len({frozenset(_labels(f, [f.design.formula.offsets])) for f in (small, large)}) > 1:
        raise RegkitError("The offsets differ. Test the coefficient's value with t_test instead.")
    return joint_test(large, across_indexes(large, directions))


def nested_tests(fits: Sequence[Fit]) -> tuple[pd.DataFrame, list[Joint], list[Fit]]:
    """A row for each model from the smallest up, each step's test, and the fits so ordered."""
    for fit in fits:
        fit.inference("F-test")
    fits = sorted(fits, key=lambda fit: fit.df)
    tests = [nested_test(small, large, fits[-1]) for small, large in itertools.pairwise(fits)]
    for problem in dict.fromkeys(test.problem for test in tests if test.problem):
        warn(f"The F-test is NaN: {problem}.")
    measures = np.array(
        [(f.deviance, *(f.comparable.get(n, np.nan) for n in ("aic", "bic"))) for f in fits]
    ).T
    changes = np.diff(measures, prepend=np.nan)
    steps = np.array([(np.nan,) * 3, *((t.df_num, t.statistic, t.pvalue) for t in tests)]).T
    name, statistic = fits[0].deviance_name, "chi2" if fits[-1].inference()[0].known else "F"
    columns = {
        "df_resid": [fit.df_resid for fit in fits], name: measures[0], "df_diff": steps[0],
        "ss_diff" if name == "ssr" else f"{name}_diff": -changes[0],
        statistic: steps[1] * (steps[0] if statistic == "chi2" else 1),
        f"Pr(>{statistic})": steps[2],
        "aic_change": changes[1], "bic_change": changes[2],
    }  # fmt: skip
    whole = ["df_resid"] * all(isinstance(fit.df_resid, numbers.Integral) for fit in fits)
    return frame_of(columns, [fit.design.formula.text for fit in fits], whole), tests, fits
