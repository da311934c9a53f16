"""A formula's text, tied to a table's columns and to the caller's functions."""

from collections.abc import Mapping

from regkit.data.dask_table import DaskTable
from regkit.data.table import Table
from regkit.formula.parsing import Formula, parse_formula
from regkit.formula.scope import Scope, caller_names, capture


def bind(
    table: Table | DaskTable, text: str, context: Mapping[str, object] | None, model: object = None
) -> tuple[Formula, Scope]:
    """Without a `context`, names come from the code that called regkit or made `model`."""
    formula = parse_formula(text, table.names, table.reserved)
    table.load(formula.columns)
    if not formula.computed:
        return formula, Scope()
    offered = caller_names(model) if context is None else context
    return formula, capture(
        formula, table.names, offered, len(table) if isinstance(table, Table) else -1
    )
