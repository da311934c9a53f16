"""OrderedLogit, OrderedProbit and MNLogit."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar

import pandas as pd

import regkit.results.classes  # noqa: F401
from regkit.data.arguments import Frame
from regkit.data.columns import Level, plain_level, plain_levels
from regkit.errors import RegkitError, listing, shown, warn
from regkit.estimators.classes.fitting import fit_classes
from regkit.estimators.classes.links import (
    ClassLink,
    CumulativeLogit,
    CumulativeProbit,
    Multinomial,
)
from regkit.fit import Fit
from regkit.models.base import Estimator
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

# Effects and intervals cost the square of this for each row.
MOST_CLASSES = 50


def _declared_orders(rows: Rows) -> set[tuple[Level, ...] | None]:
    """The order of the response's categories, or None if it has none."""
    name = rows.design.formula.expressions[0].direct
    dtype = None if name is None else rows.table.column(name).series.dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return {tuple(plain_levels(dtype.categories))}
    return {None}


class ClassModel(Estimator):
    _link: ClassVar[type[ClassLink]]
    _method: ClassVar[str]

    def __init__(
        self, formula: str, data: Frame, *, levels: Sequence[Any] | None = None, **options: Any
    ) -> None:
        super().__init__(formula, data, **options)
        if levels is not None and (
            not pd.api.types.is_list_like(levels, allow_sets=False)
            or len(set(levels := [plain_level(level) for level in levels])) < len(levels)
        ):
            raise RegkitError(
                f"levels must list the response's classes in order, each once; got {shown(levels)}."
            )
        self._levels = levels

    def _read(self) -> Sample:
        reader, formula = self._reader, self._reader.formula
        if formula.absorbed:
            raise RegkitError(
                f"{self._method} cannot absorb effects. Write them as terms, as in 'y ~ x + "
                "C(firm)', which is sound if each level has many rows. With few rows for each, "
                "every slope would be biased: leave the effects out, and cluster the errors."
            )
        if formula.offsets and not self._link.ordered:
            raise RegkitError(
                f"{self._method} has an index for each class, so one offset has no meaning. Write "
                "it as a term."
            )
        if self._link.ordered and not formula.intercept:  # the thresholds are the constant
            formula = replace(formula, intercept=True)
        model = self._replaced(_reader=replace(reader, formula=formula, classes=True))
        sample = Estimator._read(model)
        design, (response, *others) = sample.design, sample.design.variables
        if (order := self._order(sample, response.levels or [])) == response.levels:
            return sample
        design = replace(design, variables=(replace(response, levels=order), *others))
        return sample.under(SimpleNamespace(design=design, shift=sample.shift))

    def _order(self, sample: Sample, seen: list[Level]) -> list[Level]:
        name, given = sample.design.response, self._levels
        if not 2 <= len(seen) <= MOST_CLASSES:
            advice = (
                "Merge classes, or use OLS for a number." if seen[1:] else "Check the rows used."
            )
            raise RegkitError(
                f"{self._method} takes 2 to {MOST_CLASSES} classes, but {name} has {len(seen):,} "
                f"({listing(seen, 3)}). {advice}"
            )
        if given is not None:
            if missing := [level for level in seen if level not in given]:
                raise RegkitError(
                    f"{name} has the class {listing(missing)}, which is not among levels="
                    f"{shown(given)}. List every class, or set such rows to NaN."
                )
            if unused := [level for level in given if level not in seen]:
                warn(f"No row in use has the class {listing(unused)} of {name}, so it is left out.")
            return sorted(seen, key=given.index)
        if not self._link.ordered:
            return seen
        first, *others = sample.reduce(_declared_orders, operator.or_)
        if first is not None and not others:
            return sorted(seen, key=first.index)
        if first is None and not others and not any(isinstance(level, str) for level in seen):
            return sorted(seen)
        raise RegkitError(
            f"{name} holds {listing(seen)} with no order, and the alphabet's would mislead. Give "
            "levels=[...] from lowest to highest, or make it an ordered categorical."
        )

    def estimate(self, sample: Sample) -> Fit:
        classes = tuple(sample.design.variables[0].levels or ())
        return fit_classes(sample, self._link(classes), self._method)


class OrderedLogit(ClassModel):
    """The proportional-odds model: ``P(y <= k) = logistic(threshold[k] - x @ b - offset)``.

    The parameters are the slopes and then the thresholds, which are named as in "low|mid" and
    take the intercept's place.

    Parameters
    ----------
    formula : str
        Its response is a number or an ordered categorical, or anything with `levels`.
    data : DataFrame
    levels : list, optional
        The classes, from lowest to highest.
    **options
        As for `Estimator`. A weight multiplies its row's log-likelihood.

    Examples
    --------
    >>> order = ["service", "clerical", "prof"]
    >>> rk.OrderedLogit("job ~ wage", data, levels=order).fit().params.index.tolist()
    ['wage', 'service|clerical', 'clerical|prof']
    """

    _link, _method = CumulativeLogit, "OrderedLogit"


class OrderedProbit(ClassModel):
    """`OrderedLogit` with the normal distribution in place of the logistic.

    Examples
    --------
    >>> rk.OrderedProbit("I(educ // 4) ~ wage", data).fit().predict().shape
    (200, 3)
    """

    _link, _method = CumulativeProbit, "OrderedProbit"


class MNLogit(ClassModel):
    """Multinomial logit: an equation for the log-odds of each class against the first.

    ``params``, ``bse``, ``tvalues`` and ``pvalues`` have a column for each equation. In tests and
    tables a coefficient is named by its class and column, as in "prof:wage".

    Parameters
    ----------
    formula : str
    data : DataFrame
    levels : list, optional
        The classes, with the reference first. By default they are sorted, or in the order of a
        categorical.
    **options
        As for `Estimator`. A weight multiplies its row's log-likelihood.

    Examples
    --------
    >>> rk.MNLogit("job ~ wage + educ", data).fit().params.columns.tolist()
    ['prof', 'service']
    """

    _link, _method = Multinomial, "MNLogit"
