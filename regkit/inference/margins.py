"""Average marginal effects: slopes and contrasts of the mean, averaged over the rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import CATEGORY, Level, plain_levels, sort_order
from regkit.errors import RegkitError, check_choice, listing, warn
from regkit.fit import Fit
from regkit.formula.logged import logged_response
from regkit.inference.averages import Sums
from regkit.inference.delta import (
    Quantities,
    absorbed_columns,
    check_columns,
    given_values,
    with_outcomes,
)
from regkit.inference.effect_plans import Effect, constant_column, contrast, effects_of
from regkit.inference.prediction import is_separated
from regkit.sample.groups import GroupSums
from regkit.sample.labels import group_codes
from regkit.sample.profiles import regressor_columns
from regkit.sample.rows import Rows

Names = str | Sequence[str] | None
Settings = Mapping[str, object] | None
# With a smaller share of its rows within the limits of separation, an average has no error.
_LEAST_FREE = 0.5


@dataclass(frozen=True)
class _Part:
    """What some rows add: a line for each group, of its size, the part of that within the limits
    of separation for each outcome, and then the effects' sums."""

    sums: GroupSums
    orders: Sequence[Sequence[Level]]  # of the grouping columns that have their own
    failed: Mapping[str, RegkitError]

    def __add__(self, other: "_Part") -> "_Part":
        a, b = self.sums, other.sums
        sums = a + b if a.levels else GroupSums(a.sums + b.sums, ())
        pairs = zip(self.orders, other.orders)
        return _Part(sums, [x if x == y else [] for x, y in pairs], {**self.failed, **other.failed})


def _groups(rows: Rows, by: Sequence[str]) -> tuple[Array | None, list[pd.Index]]:
    codes, levels = None, list[pd.Index]()
    for name in by:
        own, labels = group_codes(rows, name, "by column")
        if codes is None:
            codes, levels = own.astype(np.intp), [labels]
        else:
            codes, pairs = pd.factorize(codes * len(labels) + own)
            earlier = [part.take(pairs // len(labels)) for part in levels]
            levels = [*earlier, labels.take(pairs % len(labels))]
        _check_groups(by, len(levels[0]))
    return codes, levels


def _check_groups(by: Sequence[str], count: int) -> None:
    if count > limits.SUBGROUPS:
        raise RegkitError(
            f"{listing(by)} makes more than {limits.SUBGROUPS:,} groups, the limit. Bin it with "
            "pd.cut, or choose values with at={...}."
        )


def _summed(
    effects: Mapping[str, Sequence[Effect]],
    by: Sequence[str],
    at: Mapping[str, pd.Series],
    logged: bool,
    fit: Fit,
) -> _Part:
    (codes, levels), failed = _groups(fit.rows, by), {}
    labels = {name: sum(len(effect.labels) for effect in own) for name, own in effects.items()}
    settings = list(itertools.product(*(range(len(values)) for values in at.values())))
    for number, picks in enumerate(settings):
        fixed = [constant_column(fit, name, at[name].iloc[[n]]) for name, n in zip(at, picks)]
        sums = Sums(fit, codes, logged, fixed)
        if not number:
            shape = (
                len(sums.counts),
                len(settings),
                sum(labels.values()),
                sums.outcomes,
                sums.length,
            )
            if math.prod(shape) > limits.CELLS / 2:
                raise RegkitError(
                    f"{math.prod(shape[:-1]):,} effects are too many for a model of this size. "
                    "Name fewer columns, groups or values."
                )
            first = 1 + sums.outcomes
            lines = np.zeros((shape[0], first + math.prod(shape[1:])))
            lines[:, :first], cells = sums.counts[:, None], lines[:, first:].reshape(shape)
            if is_separated(fit):
                lines[:, 1:first] = sums.within_limits()
        for name, start in zip(effects, itertools.accumulate(labels.values(), initial=0)):
            try:
                for effect in effects[name]:
                    with np.errstate(invalid="ignore", over="ignore"):  # as under separation
                        found = effect.summed(sums)
                    cells[:, number, start : (start := start + found.shape[1])] = found
            except RegkitError as error:
                failed[name] = error
    columns = map(fit.rows.table.column, by)
    orders = [plain_levels(c.coded.levels) if c.kind == CATEGORY else [] for c in columns]
    return _Part(GroupSums(lines, levels), orders, failed)


def _in_order(part: _Part) -> tuple[Array, list[tuple[Level, ...]]]:
    """The groups' lines and labels, sorted."""
    if not part.sums.levels:
        return part.sums.sums, [()]
    labels, ranks = part.sums.labels, []
    columns = [labels.get_level_values(n).tolist() for n in range(labels.nlevels)]
    for column, order in zip(columns, part.orders):
        places = {v: n for n, v in enumerate(order or [column[i] for i in sort_order(column)])}
        ranks.append([places[level] for level in column])
    sorter = np.lexsort(ranks[::-1])
    return part.sums.sums[sorter], [tuple(column[i] for column in columns) for i in sorter]


def _check_method(fit: Fit, method: str) -> None:
    check_choice("method", method, ("dydx", "eyex", "eydx", "dyex"))
    if method.startswith("ey") and logged_response(fit.design):
        raise RegkitError(
            f"{fit.design.response} is a logarithm already, so its changes are proportional. Use "
            f"method='d{method[1:]}'."
        )


def marginal_effects(
    fit: Fit,
    names: Names = None,
    by: Names = None,
    at: Settings = None,
    between: Settings = None,
    method: str = "dydx",
) -> Quantities:
    """In the order of effect, values of `at`, group and outcome."""
    sample, users = fit.sample("Computing marginal effects"), regressor_columns(fit.design)
    _check_method(fit, method)
    if not isinstance(by, str | list | tuple | None):
        raise RegkitError(
            "by takes the names of columns. Add the groups to the data, and fit again."
        )
    groups = [by] if isinstance(by, str) else list(dict.fromkeys(map(str, by or ())))
    fixed, ends = given_values(fit, at, "at"), given_values(fit, between, "between")
    if both := [name for name in (*groups, *ends) if name in fixed]:
        raise RegkitError(f"at fixes {listing(both)}, so it cannot be in by or between as well.")
    if any(values.nunique() < max(len(values), 2) for values in ends.values()):
        raise RegkitError("between needs two or more different values, as in {'educ': [12, 16]}.")
    if names is None and not ends:
        absorbed = absorbed_columns(fit)
        chosen, asked = [name for name in users if name not in absorbed], False
    else:
        named = [] if names is None else check_columns(fit, names, list(users))
        chosen, asked = list(dict.fromkeys([*named, *ends])), True
    effects, failed = dict[str, list[Effect]](), dict[str, RegkitError]()
    for name in chosen:
        try:
            effects[name] = (
                [contrast(name, users[name], ends[name])]
                if name in ends
                else list(effects_of(fit, name, users[name], method.endswith("ex")))
            )
        except RegkitError as error:
            failed[name] = error
    part = fit.reduce(
        "This", partial(_summed, effects, groups, fixed, method[0] == "e"), needs=groups
    )
    failed |= part.failed
    for name, problem in failed.items():
        if asked or len(part.failed) == len(chosen) > 1:
            raise problem
        warn(f"{name!r} is left out. {problem}")
    lines, keys = _in_order(part)
    _check_groups(groups, len(keys))
    owned = [(n, label) for n, own in effects.items() for effect in own for label in effect.labels]
    kept = [i for i, (name, _) in enumerate(owned) if name not in failed]
    labels = [owned[i][1] for i in kept]
    settings = list(itertools.product(*(values.tolist() for values in fixed.values())))
    if fixed or groups:
        index = pd.MultiIndex.from_tuples(
            [(a, *b, *c) for a, b, c in itertools.product(labels, settings, keys)],
            names=[None, *fixed, *groups],
        )
    else:
        index = pd.Index(labels)
    index = with_outcomes(fit, index)
    if not kept:
        return Quantities(fit, np.zeros(0), np.zeros((0, len(fit.params))), index)
    lines[:, 1:] /= lines[:, :1].copy()
    outcomes = max(len(fit.link.outcomes), 1)
    cells = lines[:, 1 + outcomes :].reshape(len(keys), len(settings), len(owned), outcomes, -1)
    limiting, outcome = np.nonzero(lines[:, 1 : 1 + outcomes] < _LEAST_FREE)
    cells[limiting, :, :, outcome, 1:] = np.nan
    cells = cells.swapaxes(0, 2)
    means = (cells[kept] if part.failed else cells).reshape(len(index), -1)
    raw = len(sample.shift) * fit.predictor.indexes
    return Quantities.of_raw(fit, means[:, 0], means[:, 1 : 1 + raw], index, means[:, 1 + raw :])
