"""A formula's text, tied to a table's columns and to the caller's functions."""

from collections.abc import Mapping
from dataclasses import replace

from regkit.data.dask_table import DaskTable
from regkit.data.levels import lacks_header, may_be_a_variable, numbers_rows
from regkit.data.table import Table
from regkit.errors import RegkitError
from regkit.formula.parsing import Formula, parse_formula
from regkit.formula.scope import Scope, caller_names, capture

_ROWS_INSPECTED = 100_000  # enough to tell row numbers, and few enough to fetch from Dask


def bind(
    table: Table | DaskTable,
    text: str,
    context: Mapping[str, object] | None,
    model: object = None,
    ported: bool = False,
) -> tuple[Formula, Scope]:
    """Without a `context`, names come from the code that called regkit or made `model`."""
    formula = parse_formula(text, table.names, table.reserved, ported)
    if formula.named_like_indexes:
        formula = _without_row_numbers(formula, table, text)
    table.load(formula.columns)
    if not formula.computed:
        return formula, Scope()
    offered = caller_names(model) if context is None else context
    return formula, capture(
        formula, table.names, offered, len(table) if isinstance(table, Table) else -1
    )


def _without_row_numbers(formula: Formula, table: Table | DaskTable, text: str) -> Formula:
    names = formula.named_like_indexes
    found = tuple(name for name in names if numbers_rows(name, table.head(name, _ROWS_INSPECTED)))
    # A table of just X and Y means its X.
    if not found or (formula.predictors == found[:1] and not lacks_header(found[0])):
        return formula
    count = len(table) if isinstance(table, Table) else _ROWS_INSPECTED
    for name in found:
        if may_be_a_variable(name, table.head(name, count)):
            raise RegkitError(
                f"{name!r} may be a variable or the saved numbers of some rows, so the . is "
                f"unclear. Write '. + {name}' to use it, or '. - {name}' to leave it out."
            )
    formula = parse_formula(text, table.names, table.reserved + found, formula.ported)
    return replace(formula, row_numbers=found)
