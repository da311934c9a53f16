"""The settings that every model with a family shares, and how they change what is read."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.columns import FLAG, NUMBER
from regkit.data.table import Table
from regkit.errors import RegkitError, check_choice, shown
from regkit.estimators.glm.families import (
    FAMILIES,
    BinomialFamily,
    Family,
    NegativeBinomialFamily,
    TweedieFamily,
)
from regkit.estimators.glm.response import with_event
from regkit.formula.expression import compile_expression
from regkit.formula.parsing import Formula, enclosed
from regkit.formula.spelling import quoted
from regkit.links import LINKS, Link, LogLink
from regkit.models.base import Estimator, open_data
from regkit.sample.opening import AnyTable, reduce_table
from regkit.sample.protocol import Sample
from regkit.sample.trials import weighted_by

_POWERS = {1: "identity", -1: "inverse", -2: "inverse_squared", 0.5: "sqrt"}


def _known(name: object, known: Mapping[str, object]) -> object:
    """A name however it is spaced or capitalised; an object goes by its class."""
    text = name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)
    folded = {key.replace("_", ""): key for key in known}
    return folded.get("".join(filter(str.isalnum, text)).lower(), text)


def family_and_link(
    family: object, link: object, power: float | None = None, alpha: float | None = None
) -> tuple[Family, Link, bool]:
    """From names or statsmodels' objects; and whether a negative binomial's alpha is open."""
    check_choice("family", name := _known(family, FAMILIES), FAMILIES)
    if not isinstance(family, str | type):
        link = getattr(family, "link", None) if link is None else link
        power = getattr(family, "var_power", None) if power is None else power
        # statsmodels puts 1 where none was given, which is no estimate.
        if alpha is None and getattr(family, "alpha", 1.0) != 1.0:
            alpha = family.alpha  # type: ignore[attr-defined]
    found = FAMILIES[str(name)]()
    for setting, value, kind in (
        ("power", power, TweedieFamily),
        ("dispersion", alpha, NegativeBinomialFamily),
    ):
        if value is not None and not isinstance(found, kind):
            raise RegkitError(f"{setting} is a setting of the {kind.name} family. Leave it out.")
    if isinstance(found, TweedieFamily):
        if not isinstance(power, int | float | np.number) or not 1 < power < 2:
            raise RegkitError(
                f"The Tweedie family needs a power between 1 and 2, such as power=1.5; got "
                f"{shown(power)}. Those ends are the Poisson and gamma families."
            )
        found = TweedieFamily(float(power))
    if alpha is not None:
        if not isinstance(alpha, int | float | np.number) or not 0 < alpha < np.inf:
            raise RegkitError(f"dispersion must be positive, or left out; got {shown(alpha)}.")
        found = NegativeBinomialFamily(float(alpha))
    if link is None:
        link = found.links[0]
    elif hasattr(link, "power"):
        link = _POWERS.get(link.power, f"power {link.power}")
    link = {"cauchy": "cauchit", "Cauchy": "cauchit"}.get(
        chosen := str(_known(link, LINKS)), chosen
    )
    check_choice(f"The link of the {name} family", link, found.links)
    return found, LINKS[link], isinstance(found, NegativeBinomialFamily) and alpha is None


def named_column(table: Any, value: object, role: str) -> tuple[AnyTable, str]:
    """A per-row argument as a column that a formula can name, and that a ``.`` leaves out."""
    table, name = table.attach(value, role)
    if name not in table.names:
        table = table.with_named(name, table.column(name))
    return table.attach(name, role)


def _kinds_of_shares(name: str, table: Table) -> Array:
    """How many values lie strictly between 0 and 1, and how many above."""
    column = table.column(name)
    values = np.zeros(0) if column.is_text else column.numbers
    return np.array([np.count_nonzero((values > 0) & (values < 1)), np.count_nonzero(values > 1)])


def _with_offset(formula: Formula, source: str, name: str) -> Formula:
    offset = compile_expression(source, (name,))
    if any(formula.expressions[i].key == offset.key for i in formula.offsets):
        return formula
    return replace(
        formula,
        expressions=(*formula.expressions, offset),
        offsets=(*formula.offsets, len(formula.expressions)),
    )


class WithFamily(Estimator):
    """A model whose response has a family. `GLM` describes the settings."""

    def __init__(
        self,
        formula: str,
        data: Frame,
        *,
        family: object,
        link: object = None,
        event: object = None,
        trials: PerRow | None = None,
        exposure: PerRow | None = None,
        offset: PerRow | None = None,
        power: float | None = None,
        dispersion: float | None = None,
        quasi: bool = False,
        **options: Any,
    ) -> None:
        self._family, self._link, self._estimates_alpha = family_and_link(
            family, link, power, dispersion
        )
        check_choice("quasi", quasi, (False, True))
        binomial = isinstance(self._family, BinomialFamily)
        if not binomial and (event is not None or trials is not None):
            raise RegkitError(
                "event and trials are settings of the binomial family. Leave them out."
            )
        if event is not None and trials is not None:
            raise RegkitError("With trials the response counts the events, so leave event out.")
        if exposure is not None and self._link.name not in (LogLink.name, "cloglog"):
            raise RegkitError("exposure multiplies a rate, which needs the log link. Use offset=.")
        if quasi and self._estimates_alpha:
            raise RegkitError("The negative binomial has its own dispersion. Leave quasi out.")
        table, columns = open_data(formula, data), {}
        for role, value in {"trials": trials, "exposure": exposure, "offset": offset}.items():
            if value is not None:
                table, columns[role] = named_column(table, value, role)
        super().__init__(formula, table, **options)
        self._columns, self._event, self._quasi = columns, event, bool(quasi)
        for role, source, name in self._offsets:
            if (own := self._reader.formula) is _with_offset(own, source, name):
                raise RegkitError(f"The formula already has {source}. Leave {role}= out.")

    @property
    def _trials(self) -> str | None:
        return self._columns.get("trials")

    @property
    def _offsets(self) -> list[tuple[str, str, str]]:
        forms = {"exposure": "offset(log({}))", "offset": "offset({})"}
        given = ((role, name) for role, name in self._columns.items() if role in forms)
        return [(role, forms[role].format(quoted(name)), name) for role, name in given]

    def _reads_levels(self) -> bool:
        """Whether the response may be other than numbers to be taken as they are."""
        if self._event is not None or not isinstance(self._family, BinomialFamily) or self._trials:
            return self._event is not None
        if (name := self._reader.formula.expressions[0].direct) is None:
            return not self._quasi
        return self._table.kind(name) not in (NUMBER, FLAG)

    def _with_trials(self, trials: str) -> Estimator:
        """The share of successes as the response, with the trials among the weights."""
        table, reader = self._table, self._reader
        response, formula = reader.formula.expressions[0], reader.formula
        is_share = trials in response.columns and "/" in response.source
        if response.direct is not None:
            count = partial(_kinds_of_shares, response.direct)
            between, above = reduce_table(table, count, [response.direct])
            is_share = between and not above
        if not is_share:
            columns = tuple(dict.fromkeys([*response.columns, trials]))
            share = compile_expression(f"I({enclosed(response, '()')} / {quoted(trials)})", columns)
            formula = replace(formula, expressions=(share, *formula.expressions[1:]))
        table, weights = weighted_by(table, reader.weights, trials)
        return self._replaced(
            _table=table, _reader=replace(reader, formula=formula, weights=weights)
        )

    def _read(self) -> Sample:
        model = self._with_trials(self._trials) if self._trials else self
        reader, classes = model._reader, self._reads_levels()
        for _, source, name in self._offsets:
            reader = replace(reader, formula=_with_offset(reader.formula, source, name))
        reader = replace(reader, classes=True) if classes else reader
        sample = Estimator._read(model._replaced(_reader=reader))
        return with_event(sample, self._event) if classes else sample
