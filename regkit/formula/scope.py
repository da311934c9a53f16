"""The caller's own functions and constants, captured when a model is made."""

import copy
import importlib
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.table import unknown_column
from regkit.errors import RegkitError, is_internal, suggestion
from regkit.formula.parsing import Formula
from regkit.formula.transforms import LEARNING, OTHER, ROW_WISE

BUILT_IN = {**LEARNING, **ROW_WISE, **OTHER}
# An import of log or scale from one of these is not meant to replace the formula's own.
_LIBRARIES = {"builtins", "math", "numpy", "scipy", "sklearn", "patsy", "formulaic", "statistics"}


class Scope(dict[str, Any]):
    """Names to objects. Modules are pickled by name."""

    def __reduce__(self) -> tuple[Any, ...]:
        modules = {k: v.__name__ for k, v in self.items() if isinstance(v, ModuleType)}
        return _restore, ({k: v for k, v in self.items() if k not in modules}, modules)


def _restore(objects: dict[str, Any], modules: dict[str, str]) -> Scope:
    return Scope(objects, **{k: importlib.import_module(v) for k, v in modules.items()})


def caller_names(model: object = None) -> Mapping[str, Any]:
    """The variables of the code that called regkit, or that made `model`."""
    frame: FrameType = sys._getframe()
    while frame.f_back and (
        is_internal(frame)
        or (frame.f_code.co_name == "__init__" and frame.f_locals.get("self", frame) is model)
    ):
        frame = frame.f_back
    layers, module = [frame.f_locals], frame.f_globals
    # A comprehension or inner function sees only the outer variables that its own code names.
    while frame.f_back and any(frame.f_code is code for code in frame.f_back.f_code.co_consts):
        frame = frame.f_back
        layers.append(frame.f_locals)
    return ChainMap(*layers, module)


def _replaces_built_in(value: Any) -> bool:
    home = getattr(value, "__module__", None) or type(value).__module__
    return callable(value) and home.partition(".")[0] not in _LIBRARIES


def capture(formula: Formula, names: Sequence[str], offered: Mapping[str, Any], rows: int) -> Scope:
    """What the formula needs of the `offered` names, given the data's column `names`."""
    scope = Scope()
    for expression in formula.computed:
        for name in expression.calls:
            value = offered.get(name)
            if _replaces_built_in(value) or (callable(value) and name not in BUILT_IN):
                scope[name] = value
            elif name not in BUILT_IN:
                raise RegkitError(
                    f"In {expression.label}: there is no function {name!r}. Define it before "
                    f"making the model. {suggestion(name, [*BUILT_IN, 'C', 'offset'])}"
                )
        for name in expression.constants:
            if name in OTHER and (name not in offered or not np.isscalar(offered[name])):
                continue
            value = offered.get(name)
            sized = isinstance(value, pd.Series | np.ndarray | list | tuple) and np.ndim(value)
            one_per_row = sized and len(value) == rows  # type: ignore[arg-type]
            if name not in offered or not expression.columns:
                raise unknown_column(name, names)
            if one_per_row or isinstance(value, pd.DataFrame):
                raise RegkitError(
                    f"In {expression.label}: {name!r} is a variable of the calling code, not a "
                    "column, so its rows cannot be matched to the data's. Add it as a column."
                )
            scope[name] = copy.deepcopy(value) if pd.api.types.is_list_like(value) else value
        if not expression.columns:
            raise RegkitError(f"{expression.label} uses no column of the data. Remove it.")
    return scope
