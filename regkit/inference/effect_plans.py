"""What a column's effect is: a slope, or contrasts between levels, steps or given values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import DATE, Column, plain_levels
from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.formula.events import Staggered
from regkit.inference.averages import Sums, raw_columns, stands_alone
from regkit.sample.derivatives import derivatives, evaluated_with, is_analytic
from regkit.sample.profiles import is_categorical, profiles
from regkit.sample.rows import Rows
from regkit.sample.solving import reference_level

# A step function with more values than this is not shown as contrasts.
_MOST_STEPS = 12
# So many rows usually show that a variable is no step.
_FEW_ROWS = 1000


@dataclass(frozen=True)
class Effect:
    """A slope, or the mean at each level to be set against that at the `reference`."""

    label: str
    quantity: Callable[[Sums], Array]
    levels: Sequence[object] = ()
    reference: int = 0

    @property
    def labels(self) -> list[str]:
        if not self.levels:
            return [self.label]
        base = self.levels[self.reference]
        others = (level for n, level in enumerate(self.levels) if n != self.reference)
        return [f"{self.label}: {level} - {base}" for level in others]

    def summed(self, sums: Sums) -> Array:
        """By group, label and outcome."""
        found = self.quantity(sums)
        if not self.levels:
            return found[:, None]
        others = np.delete(found, self.reference, axis=0)
        others -= found[self.reference]
        return others.swapaxes(0, 1)


def constant_column(fit: Fit, name: str, value: pd.Series) -> Column:
    everyone = value.array.take(np.zeros(len(fit.rows.table), dtype=np.intp))
    return Column(name, pd.Series(everyone, copy=False), fit.design.kinds[name])


def _column_at(name: str, values: pd.Series, users: Sequence[int], sums: Sums) -> Array:
    columns = (constant_column(sums.fit, name, values.iloc[[n]]) for n in range(len(values)))
    return np.array([sums.mean(evaluated_with(sums.rows, column, users)) for column in columns])


def _variable_at(i: int, values: Sequence[float], sums: Sums) -> Array:
    return np.array([sums.mean({i: [np.full(len(sums.rows.table), value)]}) for value in values])


def _coded(fit: Fit, label: str, i: int) -> Effect:
    levels = fit.design.variables[i].levels or []
    return Effect(label, partial(Sums.levels, i=i), levels, reference_level(fit.design, i) or 0)


def _step_values(name: str, i: int, rows: Rows) -> set[float]:
    """The values of a variable that is flat between them, as far as they are few; or just
    infinity, if it has a slope."""
    few = [rows.at_positions(rows.places[:_FEW_ROWS])] if rows.count > 10 * _FEW_ROWS else []
    for part in (*few, rows):
        if any(part.used(slopes).any() for slopes in derivatives(part, name, [i], rows)[i]):
            return {np.inf}
    return set(np.unique(rows.used(rows.values[i][0]))[: _MOST_STEPS + 1].tolist())


def _steps(fit: Fit, name: str, rough: Sequence[int]) -> dict[int, list[float]]:
    steps = {}
    for i in rough:
        found = fit.sample("This").reduce(partial(_step_values, name, i), set.union)
        if np.inf in found:
            continue
        if (variable := fit.design.variables[i]).fields or not 1 < len(found) <= _MOST_STEPS:
            raise RegkitError(
                f"{variable.expression.label} is a step in {name!r}, and a step has no slope. "
                f"Compare chosen values, as with between={{{name!r}: [1, 2]}}."
            )
        steps[i] = sorted(found)
    return steps


def contrast(name: str, users: Sequence[int], values: pd.Series) -> Effect:
    """Each of some values of a column against the first."""
    return Effect(name, partial(_column_at, name, values, users), plain_levels(values.array))


def effects_of(fit: Fit, name: str, users: Sequence[int], proportional: bool) -> Iterator[Effect]:
    design, variables = fit.design, fit.design.variables
    if any(isinstance(design.indicators(variables[i]), Staggered) for i in users):
        raise RegkitError("The effects of sunab(...) come from event_study().")
    direct = [i for i in users if variables[i].expression.direct]
    if direct == users and len(users) == 1 and variables[users[0]].levels:
        yield _coded(fit, name, users[0])
        return
    numeric = [i for i in users if variables[i].levels is None]
    rough = [i for i in numeric if i not in direct and not is_analytic(design, variables[i])]
    categorical = is_categorical(design, name)
    if categorical or rough:
        profile = profiles(fit.sample("This"), [name])[name]
        if categorical or profile.two_valued:
            ends = profile.ends if not categorical else profile.examples
            levels, values = (
                profile.levels(design, name) if categorical else (plain_levels(ends.array), ends)
            )
            named = next(filter(None, (reference_level(design, i) for i in direct)), 0)
            yield Effect(name, partial(_column_at, name, values, users), levels, named)
            return
    steps = _steps(fit, name, rough)
    smooth = [i for i in numeric if i not in steps]
    if smooth and proportional and design.kinds[name] == DATE:
        raise RegkitError("A date has no proportional change. Use method='dydx' or 'eydx'.")
    if smooth == direct and stands_alone(design, smooth) and not proportional:
        yield Effect(name, partial(Sums.column, place=raw_columns(design, smooth[0])[0]))
    elif smooth:
        yield Effect(name, partial(Sums.slope, name=name, users=smooth, proportional=proportional))
    for i in users:  # categories made from a number, such as I(x > 4)
        label = variables[i].expression.label
        if variables[i].levels:
            yield _coded(fit, label, i)
        elif i in steps:
            yield Effect(label, partial(_variable_at, i, steps[i]), [f"{v:g}" for v in steps[i]])
