"""Average marginal effects: slopes and contrasts of the mean, averaged over the rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import Column, plain_levels
from regkit.errors import RegkitError, warn
from regkit.fit import Fit
from regkit.formula.design import Design
from regkit.inference.averages import Sums, raw_columns
from regkit.inference.delta import absorbed_columns, check_columns, estimate_frame, with_outcomes
from regkit.sample.derivatives import derivatives, evaluated_with, is_analytic
from regkit.sample.profiles import Profile, is_categorical, profiles, regressor_columns
from regkit.sample.rows import Rows
from regkit.sample.solving import reference_level

# A step function with more values than this is not shown as contrasts.
_MOST_STEPS = 12


def _stands_alone(design: Design, users: Sequence[int]) -> bool:
    """Whether the users are one variable that is a term of its own and in no other."""
    return len(users) == 1 and [t for t in design.formula.terms if users[0] in t] == [(users[0],)]


Quantity = Callable[[Sums], Array]


@dataclass(frozen=True)
class _Effect:
    """A slope, or the mean at each level to be set against that at the `reference`."""

    label: str
    quantities: Sequence[Quantity]
    levels: Sequence[Any] = ()
    reference: int = 0
    sloping: Sequence[int] = ()  # the variables that must turn out to have a slope


def _column_at(name: str, value: pd.Series, users: Sequence[int], sums: Sums) -> Array:
    everyone = value.iloc[np.zeros(len(sums.rows.table), dtype=np.intp)]
    return sums.mean(
        evaluated_with(sums.rows, Column(name, everyone, sums.fit.design.kinds[name]), users)
    )


def _variable_at(i: int, value: float, sums: Sums) -> Array:
    return sums.mean({i: [np.full(len(sums.rows.table), value)]})


def _coded(fit: Fit, label: str, i: int) -> _Effect:
    levels, quantities = fit.design.variables[i].levels or [], list[Quantity]()
    if fit.link.is_linear and _stands_alone(fit.design, [i]):
        quantities += [partial(Sums.column, place=place) for place in raw_columns(fit.design, i)]
    else:
        quantities += [partial(_variable_at, i, code) for code in range(len(levels))]
    return _Effect(label, quantities, levels, reference_level(fit.design, i) or 0)


def _step_values(name: str, i: int, rows: Rows) -> set[float]:
    """The values of a variable that is flat between a few of them; else just infinity."""
    values = rows.used(rows.values[i][0])
    for part in (values[:1000], values):
        if len(found := np.unique(part)) > _MOST_STEPS:
            return {np.inf}
    return {np.inf} if rows.used(derivatives(rows, name, [i])[i][0]).any() else set(found.tolist())


def _effects_of(
    fit: Fit, name: str, users: Sequence[int], profile: Callable[[], Profile]
) -> Iterator[_Effect]:
    design, variables = fit.design, fit.design.variables
    direct = [i for i in users if variables[i].expression.direct]
    if direct == users and len(users) == 1 and variables[users[0]].levels:
        yield _coded(fit, name, users[0])
        return
    numeric = [i for i in users if variables[i].levels is None]
    rough = [i for i in numeric if i not in direct and not is_analytic(design, variables[i])]
    categorical = is_categorical(design, name)
    if categorical or (rough and profile().two_valued):
        ends = profile().examples if categorical else profile().ends
        levels, values = (
            profile().levels(design, name) if categorical else (plain_levels(ends.array), ends)
        )
        named = (reference_level(design, i) for i in direct)
        quantities = [
            partial(_column_at, name, values.iloc[[n]], users) for n in range(len(levels))
        ]
        yield _Effect(name, quantities, levels, next(filter(None, named), 0))
        return
    steps = {}
    for i in rough:
        if variables[i].fields is None:
            found = fit.sample("This").reduce(partial(_step_values, name, i), set.union)
            if np.inf not in found and 1 < len(found) <= _MOST_STEPS:
                steps[i] = sorted(found)
    if (smooth := [i for i in numeric if i not in steps]) == direct and _stands_alone(
        design, smooth
    ):
        yield _Effect(name, [partial(Sums.column, place=raw_columns(design, smooth[0])[0])])
    elif smooth:
        yield _Effect(name, [partial(Sums.slope, name=name, users=smooth)], sloping=smooth)
    for i in users:  # categories made from a number, such as I(x > 4)
        label = variables[i].expression.label
        if variables[i].levels:
            yield _coded(fit, label, i)
        elif i in steps:
            quantities = [partial(_variable_at, i, value) for value in steps[i]]
            yield _Effect(label, quantities, [f"{value:g}" for value in steps[i]])


def _summed(effects: dict[str, list[_Effect]], fit: Fit) -> dict[str, list[Array] | RegkitError]:
    sums, found = Sums(fit, fit.rows), dict[str, list[Array] | RegkitError]()
    for name, own in effects.items():
        try:
            found[name] = [
                np.array([quantity(sums) for quantity in effect.quantities]) for effect in own
            ]
        except RegkitError as error:
            found[name] = error
    return found


def _added(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    def add(x: Any, y: Any) -> Any:
        failed = [part for part in (x, y) if isinstance(part, RegkitError)]
        return failed[0] if failed else list(map(np.add, x, y))

    return {name: add(a[name], b[name]) for name in a}


def _rows_of(fit: Fit, name: str, effect: _Effect, sums: Array) -> dict[str, Array]:
    if effect.levels:
        base = effect.reference
        return {
            f"{effect.label}: {level} - {effect.levels[base]}": sums[n] - sums[base]
            for n, level in enumerate(effect.levels)
            if n != base
        }
    for i, count in zip(effect.sloping, sums[0, -1]):
        variable = fit.design.variables[i]
        if not (count or variable.expression.direct or is_analytic(fit.design, variable)):
            raise RegkitError(
                f"{variable.expression.label} is a step in {name!r}, and a step has no slope. "
                "Compare predictions at chosen values, as with pairwise(at=...)."
            )
    return {effect.label: sums[0, :-1] if effect.sloping else sums[0]}


def marginal_effects(fit: Fit, names: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    sample, users = fit.sample("Computing marginal effects"), regressor_columns(fit.design)
    everything = [name for name in users if name not in absorbed_columns(fit)]
    effects, rows = {}, dict[str, Array]()

    @contextmanager
    def or_left_out(name: str) -> Iterator[None]:
        try:
            yield
        except RegkitError as error:
            if names is not None:
                raise
            warn(f"{name!r} is left out. {error}")

    for name in everything if names is None else check_columns(fit, names, list(users)):
        with or_left_out(name):
            profile = cache(lambda name=name: profiles(sample, [name])[name])
            effects[name] = list(_effects_of(fit, name, users[name], profile))
    for name, found in fit.reduce("This", partial(_summed, effects), _added).items():
        with or_left_out(name):
            if isinstance(found, RegkitError):
                raise found
            for each in [_rows_of(fit, name, *pair) for pair in zip(effects[name], found)]:
                rows |= each
    raw, width = len(sample.shift), fit.predictor.indexes
    means = np.reshape(list(rows.values()), (-1, 1 + width * raw)) / fit.nobs
    gradients = fit.design.coding.columns(means[:, 1:].reshape(-1, raw))[:, :-1]
    gradients = fit.to_parameters(gradients.reshape(len(means), width, gradients.shape[1]))
    return estimate_frame(
        fit, means[:, 0], gradients, with_outcomes(fit, pd.Index(list(rows))), alpha
    )
