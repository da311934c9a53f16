"""What users hold after a fit: a class for each kind of model, with the members that it has.

Importing a class makes it known, and each model imports its own.
"""

import importlib


def import_all() -> None:
    """Make every kind of result known, and with those every record that a file can hold."""
    for name in ("linear", "penalised", "glm", "classes", "instrumental", "robust", "mixed"):
        importlib.import_module(f"{__name__}.{name}")
    importlib.import_module("regkit.linear.selection.selective")
