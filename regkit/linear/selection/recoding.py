"""The chosen formula's columns, in the coordinates of the search that chose it."""

from collections.abc import Sequence

import numpy as np

from regkit.arrays import Array
from regkit.formula.design import Design
from regkit.formula.variables import Variable
from regkit.linear.selection.space import Space

# Contrasts are of order 1, so a larger misfit means that two codings differ in their span.
_MISFIT = 1e-8


def chosen_columns(space: Space, terms: Sequence[int], design: Design) -> Array:
    """A column for each of the design's. A constant, which the search never sees, counts as zero.

    The search codes a term after its margins only, and a formula after all earlier terms.
    """
    searched, found = space.design, np.zeros((len(space.y), len(design.names)))
    for place, (term, own) in enumerate(zip(terms, design.term_columns)):
        if [design.names[j] for j in own] == [
            searched.names[j] for j in searched.term_columns[term]
        ]:
            found[:, own] = space.x[:, space.columns[term]] * space.units[space.columns[term]]
            continue
        factors = set(space.formula.terms[term])
        numeric = {i for i in factors if not searched.variables[i].spans}
        grid = [searched.variables[i] for i in factors]
        sources = [t for t in (*space.margins[term], term) if numeric <= {*space.formula.terms[t]}]
        parts = [_on_cells(searched, t, grid) for t in sources]
        constant = np.full((len(parts[0]), 1), float(space.base > 0 and not numeric))
        known, wanted = np.hstack([*parts, constant]), _on_cells(design, place, grid)
        weights, columns = np.linalg.lstsq(known, wanted, rcond=None)[0], space.columns_of(sources)
        found[:, own] = space.x[:, columns] * space.units[columns] @ weights[:-1]
        if np.abs(known @ weights - wanted).max() > _MISFIT:
            found[:, own] = np.nan
    return found


def _on_cells(design: Design, term: int, grid: Sequence[Variable]) -> Array:
    """A term's columns, with a row for each combination of the variables' levels or columns."""
    own = design.term_columns[term]
    picked = np.zeros((len(design.names), len(own)))
    picked[own, np.arange(len(own))] = 1
    raw, cells = design.coding.to_raw(picked), np.indices([v.size for v in grid])
    codes = {id(variable): code.ravel() for variable, code in zip(grid, cells)}
    values = np.zeros((cells[0].size, len(own)))
    for number, piece in enumerate(design.pieces):
        if piece.term == term:
            variables = [design.variables[i] for i in piece.factors]
            places = np.array(design.layout.places(number, [range(v.size) for v in variables]))
            places = places.reshape([v.size for v in variables], order="F")
            values += raw[places[tuple(codes[id(v)] for v in variables)]]
    return values
