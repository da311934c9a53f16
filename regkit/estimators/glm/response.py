"""What a family asks of its response: which values it may have, and which of two is the event."""

import copy
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import CATEGORY, NUMBER, Level, plain_level
from regkit.errors import RegkitError, listing, shown
from regkit.estimators.glm.families import (
    BinomialFamily,
    Family,
    NegativeBinomialFamily,
    is_fraction,
)
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.thinning import Thinned, thinned

_ROUNDED = 5.001e-4  # what three decimals lose


def with_event(sample: Sample, event: object) -> Sample:
    """A response that was read as levels, with the event as the second."""
    design = sample.design
    name, variable = design.response, design.variables[0]
    levels: list[Level] = variable.levels or []
    numeric = not any(isinstance(level, str) for level in levels)
    if numeric and design.kinds.get(variable.expression.direct or "") == CATEGORY:
        numeric = set(levels) <= {0, 1}
    if event is None and numeric and (odd := [v for v in levels if v not in (0, 1)]):
        raise _not_binary(name, shown(odd[0]), 0 < float(odd[0]) < 1)
    if len(levels) > 2:
        raise RegkitError(
            f"{name} must have two values, but has {len(levels):,}: {listing(levels)}. Write a "
            f"comparison such as I({variable.expression.source} == {shown(levels[-1])}), or use "
            "rk.MNLogit or rk.OrderedLogit."
        )
    if len(levels) < 2:
        raise _constant(name, shown(levels[0]))
    event = plain_level(event) if event is not None else 1 if numeric else levels[1]
    if event not in levels:
        raise RegkitError(f"event is {shown(event)}, but {name} has only {listing(levels)}.")
    if event == levels[1]:
        return sample
    turned = copy.copy(sample)
    turned.design = replace(
        design, variables=(replace(variable, levels=levels[::-1]), *design.variables[1:])
    )
    return sample.under(turned)


def event_of(sample: Sample) -> str:
    variable = sample.design.variables[0]
    if variable.levels:
        return shown(variable.levels[1])
    return "1" if sample.design.kinds.get(variable.expression.direct or "") == NUMBER else "True"


def _not_binary(name: str, value: str, is_share: bool) -> RegkitError:
    way = (
        "For proportions give trials=, the number behind each; or, without one, quasi=True."
        if is_share
        else "If it has two values, say which is the event with event=; for numbers of "
        "successes give trials=; or else write a comparison, as in I(y > 0)."
    )
    return RegkitError(f"{name} must be 0 or 1, but has {value}. {way}")


def _constant(name: str, value: str) -> RegkitError:
    return RegkitError(
        f"{name} is {value} in every row used, so no coefficient has a finite estimate. Check "
        "the response and the subset."
    )


@dataclass(frozen=True)
class Survey:
    total: float
    weight: float
    low: float
    high: float
    impossible: str = ""  # such a value, with its row
    fraction: str = ""  # one that is not a whole count
    thinned: Sequence[Thinned] = ()  # taken in the same pass, if they were asked for

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.total + other.total, self.weight + other.weight, min(self.low, other.low),
            max(self.high, other.high), self.impossible or other.impossible,
            self.fraction or other.fraction, [*self.thinned, *other.thinned],
        )  # fmt: skip

    @property
    def mean(self) -> float:
        return self.total / self.weight


def _survey(family: Family, trials: str | None, step: int, rows: Rows) -> Survey:
    y, weights = rows.response, rows.weights
    low, high = float(y.min()), float(y.max())

    def first(marked: Array) -> str:
        row = int(marked.argmax())
        return f"{y[row]:.10g} in row {rows.label(row)}" if marked[row] else ""

    impossible = (
        first(family.impossible(y)) if family.impossible(np.array([low, high])).any() else ""
    )
    fraction = ""
    if family.is_discrete and trials:
        sizes = rows.used(rows.table.column(trials).numbers)
        if (odd := is_fraction(sizes)).any():
            raise RegkitError(
                f"trials must be whole numbers, but row {rows.label(odd.argmax())} has "
                f"{shown(sizes[odd.argmax()])}. For other weights, use weights= with quasi=True."
            )
        # Proportions are often stored rounded.
        fraction = first(np.abs(y * sizes - np.rint(y * sizes)) > _ROUNDED * sizes)
    elif family.is_discrete and rows.values[0][0].dtype.kind == "f" and (y != np.rint(y)).any():
        fraction = first(is_fraction(y))
    sums = (y.sum(), len(y)) if weights is None else (np.einsum("i,i", y, weights), weights.sum())
    some = thinned(step, rows) if step else ()
    return Survey(float(sums[0]), sums[1], low, high, impossible, fraction, some)


def surveyed(
    sample: Sample, family: Family, trials: str | None = None, quasi: bool = False, step: int = 0
) -> Survey:
    """The response's mean, after refusing values that the family cannot have."""
    of_rows = partial(_survey, family, trials, step)
    found = sample.reduce(of_rows, operator.add, [trials] if trials else ())
    name, binomial = sample.design.response, isinstance(family, BinomialFamily)
    if binomial and not (trials or quasi) and (value := found.impossible or found.fraction):
        raise _not_binary(name, value, not found.impossible)
    if found.impossible:
        way = (
            "The successes must lie between 0 and the trials."
            if trials
            else "Correct it, or use another family."
        )
        raise RegkitError(
            f"{name} must be {family.support} in the {family.name} family, but has "
            f"{found.impossible}. {way}"
        )
    if found.fraction and not quasi and (binomial or isinstance(family, NegativeBinomialFamily)):
        raise RegkitError(
            f"{name} has {found.fraction}, which is not a whole number of "
            + ("successes in its trials. Check both columns, or use quasi=True." if binomial else
               "events. For amounts use rk.Poisson, or the Tweedie family.")
        )  # fmt: skip
    if found.low == found.high and found.low in family.edges:
        levels = sample.design.variables[0].levels
        raise _constant(name, shown(levels[int(found.low)]) if levels else f"{found.low:g}")
    return found
