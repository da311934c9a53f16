"""A sample under a design of fewer columns, with the sums that it already has."""

import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.table import Table
from regkit.formula.design import Design
from regkit.sample.protocol import Sample
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


def coded_pieces(design: Design) -> list[tuple[tuple[int, ...], tuple[bool, ...]]]:
    """What identifies each piece among designs that share their variables."""
    return [(tuple(id(design.variables[i]) for i in p.factors), p.reduced) for p in design.pieces]


def _raw_places(part: Design, whole: Design, response: int) -> Array:
    places = np.zeros(part.layout.width, dtype=np.intp)
    numbers = {key: number for number, key in enumerate(coded_pieces(whole))}
    for number, (piece, key) in enumerate(zip(part.pieces, coded_pieces(part))):
        every = [range(part.variables[i].size) for i in piece.factors]
        places[part.layout.places(number, every)] = whole.layout.places(numbers[key], every)
    places[part.layout.response] = response
    return places


def _carry_sums(sample: Sample, part: Any, places: Array) -> None:
    moments = sample.moments
    part.shift = sample.shift[places]
    part.moments = replace(
        moments, gram=moments.gram[np.ix_(places, places)], shift=moments.shift[places]
    )


def narrowed(sample: Sample, design: Design) -> Sample:
    """The sample under a design that has its response and some of its pieces."""
    places = _raw_places(design, sample.design, sample.design.layout.response)
    part: Any = copy.copy(sample)
    part.design = design
    if isinstance(sample, Rows):
        values = dict(zip(map(id, sample.design.variables), sample.values))
        part.values = [values[id(variable)] for variable in design.variables]
    if sample.absorption is not None:  # the effects on each column do not depend on the others
        part.level_effects = [effects[:, places] for effects in sample.level_effects]
        part.noise = part.noise[places]
    _carry_sums(sample, part, places)
    return part


def explaining(sample: Sample, design: Design, column: int) -> Sample:
    """The sample under a design whose response is one of its model columns."""
    whole = sample.design
    if any(design.variables[0] is variable for variable in whole.variables):
        part = sample.with_design(design)
    else:
        places = _raw_places(design, whole, 0)
        part = sample.under(SimpleNamespace(design=design, shift=sample.shift[places]))
    if whole.coding.selection is not None and not design.formula.absorbed:
        _carry_sums(sample, part, _raw_places(design, whole, whole.coding.selection[column]))
    return part


def _model_column(reader: Reader, design: Design, column: int, table: Table) -> Array:
    """One of a design's columns, for every row of a table; NaN in those that are not used."""
    rows = Rows.of_design(reader, table, design, np.zeros(design.layout.width))
    raw = design.coding.to_raw(np.eye(1, len(design.names), column)[0])
    values = rows.each(lambda _, block: block.times(raw), plain=True)
    return spread_out(values, rows.positions, len(table), np.nan)


def with_model_column(sample: Sample, column: int) -> Sample:
    """The sample with one of its model columns in its table, under that column's name."""
    reader, name = sample.reader, sample.design.names[column]
    make = partial(_model_column, reader, sample.design, column)
    if isinstance(sample.table, Table):  # so that a refit's formula can name it
        return on_table(sample, sample.table.with_named(name, make(sample.table)))
    return on_table(sample, sample.table.derive(name, make, reader.needs))


def on_table(sample: Sample, table: Any) -> Sample:
    """The sample on its own table with more columns attached, or with only those it needs."""
    sample = copy.copy(sample)
    sample.table = table
    return sample
