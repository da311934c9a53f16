"""F-tests between nested models. Nesting is decided by the columns' span, not by their names."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, warn
from regkit.estimators.absorbed import look_up
from regkit.fit import Fit
from regkit.inference.projection import coordinates, outside, residuals, whitened_residuals
from regkit.inference.same_data import check_same_errors, equal, matching_order
from regkit.inference.wald import Joint, classical_test, covariance_of, joint_test
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import lost_directions
from regkit.sample.rows import Rows

_PURPOSE = "Comparing models"


def _labels(fit: Fit, terms: Sequence[Sequence[int]]) -> set[frozenset[str]]:
    return {frozenset(fit.design.formula.expressions[i].label for i in term) for term in terms}


def _same_effects(small: Fit, large: Fit) -> bool:
    return _labels(small, small.design.formula.absorbed) == _labels(
        large, large.design.formula.absorbed
    )


def _shares_columns(small: Fit, large: Fit) -> bool:
    """Whether the smaller model is the larger one with some columns deleted."""
    offsets = [_labels(fit, [fit.design.formula.offsets]) for fit in (small, large)]
    if not (set(small.design.names) <= set(large.design.names) and _same_effects(small, large)):
        return False
    if offsets[0] != offsets[1] or small.design.scope:
        return False
    a, b = small.source, large.source
    places = {
        (v.expression.label, v.expression.role): i for i, v in enumerate(large.design.variables)
    }
    for i, variable in enumerate(small.design.variables[1:], 1):
        j = places.get((variable.expression.label, variable.expression.role))
        if j is None or variable.levels != large.design.variables[j].levels:
            return False
        if isinstance(a, Rows) and isinstance(b, Rows):
            pairs = list(zip(a.values[i], b.values[j]))
            whole = a.table.index.equals(b.table.index) and all(equal(x, y) for x, y in pairs)
            if not (whole or all(equal(a.used(x), b.used(y)) for x, y in pairs)):
                return False
    return True


def _probes(small: Fit, mixes: Array, order: Array | None) -> Array:
    """The smaller model's residuals, then combinations of its columns and absorbed effects."""
    rows, combinations = small.rows, small.to_basis @ mixes
    columns = [
        residuals(small),
        rows.each(lambda _, b: b.times(combinations), mixes.shape[1], plain=True),
    ]
    if small.effects:
        random = np.random.default_rng(0)
        columns.append(
            look_up(small, rows, [random.normal(size=len(k)) for k in small.effects.keys])
        )
    return np.column_stack(columns)[slice(None) if order is None else order]


def _by_projection(small: Fit, large: Fit, order: Array | None, every_column: bool) -> Array:
    """The probes' coordinates in the larger model's basis, after checking that they lie in it."""
    rank = small.triangle.rank
    mixes = np.eye(rank) if every_column else np.random.default_rng(0).normal(size=(rank, 2))
    sample = small.sample(_PURPOSE)
    probes: Callable[[Fit], Array]
    if isinstance(sample, Rows):
        values = _probes(small, mixes, order)
        probes = lambda _: values  # noqa: E731
    else:
        read = partial(Rows.of_design, sample.reader, design=sample.design, shift=sample.shift)
        of_rows = small.for_partitions(lambda fit: _probes(fit, mixes, None))
        probes = lambda fit: of_rows(read(fit.rows.table))  # noqa: E731

    def sizes(found: Array, fit: Fit) -> Array:
        plain, rows = probes(fit), fit.rows
        whitened = rows.weigh(plain)
        left = outside(fit, whitened, found)
        left[:, 0] -= whitened_residuals(fit)
        if fit.effects:  # sweeping may leave nothing to measure against
            whitened = plain if rows.weights is None else plain * np.sqrt(rows.weights)[:, None]
        return np.array([squared_norms(left.T), squared_norms(whitened.T)])

    needs = sample.reader.needs
    found = large.reduce(
        _PURPOSE, lambda fit: coordinates(fit, fit.rows.weigh(probes(fit))), needs=needs
    )
    left, whole = np.sqrt(large.reduce(_PURPOSE, partial(sizes, found), needs=needs))
    rounding = sum(
        (f.triangle.columns.noise[:-1] @ np.abs(f.triangle.basis)).max(initial=0)
        for f in (small, large)
    )
    allowed = (1e-9 + rounding) * whole
    allowed[0] += (1e-9 + rounding) * large.tss**0.5 + large.triangle.columns.noise[-1]
    if (left > allowed).any():
        raise RegkitError(
            f"{small.design.formula.text!r} is not nested in {large.design.formula.text!r}: the "
            "larger model cannot reproduce all of the smaller one's fits. Compare each with a "
            "model that has the terms of both, or rank them with rk.rank."
        )
    return found


def nested_test(small: Fit, large: Fit, largest: Fit) -> Joint:
    """A classical test takes its variance from the `largest` model of the chain."""
    order = matching_order(small, large)
    check_same_errors(small, large, order)
    robust, count = covariance_of(large).inner is not None, int(large.df - small.df)
    if covariance_of(small).inner is not None and not robust:
        raise RegkitError(
            f"The smaller model has {covariance_of(small).kind} errors and the larger classical "
            "ones. The test follows the larger model, so give that the covariance you want."
        )
    if robust and not _same_effects(small, large):
        raise RegkitError(
            "A robust test cannot cover absorbed effects. Absorb the same effects in both models, "
            "or write those to be tested as C(...)."
        )
    shared = order is None and _shares_columns(small, large)
    found = None if shared else _by_projection(small, large, order, every_column=robust)
    if not count:
        raise RegkitError("The two models span the same columns, so there is nothing to test.")
    if not robust:
        return classical_test(largest, max(small.ssr - large.ssr, 0.0), count)
    if found is None:
        extra = np.flatnonzero(~large.design.index.isin(small.design.names))
        return joint_test(large, lost_directions(large.triangle, extra))
    inside = found[:, 1 : 1 + small.triangle.rank]
    directions = np.linalg.qr(inside, mode="complete")[0][:, inside.shape[1] :]
    return joint_test(large, directions, found[:, 0] @ directions)


def nested_tests(fits: Sequence[Fit]) -> tuple[pd.DataFrame, list[Joint], list[Fit]]:
    """A row for each model from the smallest up, each step's test, and the fits so ordered."""
    for fit in fits:
        fit.least_squares("F-test")
    fits = sorted(fits, key=lambda fit: fit.df)
    tests = [nested_test(small, large, fits[-1]) for small, large in itertools.pairwise(fits)]
    for problem in dict.fromkeys(test.problem for test in tests if test.problem):
        warn(f"The F-test is NaN: {problem}.")
    ssr, aic, bic = np.array([(fit.ssr, fit.aic, fit.bic) for fit in fits]).T
    steps = np.array([(np.nan,) * 3, *((t.df_num, t.statistic, t.pvalue) for t in tests)]).T
    columns = {
        "df_resid": [fit.df_resid for fit in fits], "ssr": ssr, "df_diff": steps[0],
        "ss_diff": -np.diff(ssr, prepend=np.nan), "F": steps[1], "Pr(>F)": steps[2],
        "aic_change": np.diff(aic, prepend=np.nan), "bic_change": np.diff(bic, prepend=np.nan),
    }  # fmt: skip
    return pd.DataFrame(columns, [fit.design.formula.text for fit in fits]), tests, fits
