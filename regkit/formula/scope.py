"""The caller's own functions and constants, captured when a model is made."""

import copy
import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import compress
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import Level, plain_level
from regkit.data.dtypes import as_typed
from regkit.data.table import unknown_column
from regkit.errors import RegkitError, is_internal, suggestion
from regkit.formula.expression import KEYS
from regkit.formula.parsing import Formula
from regkit.formula.transforms import LEARNING, OTHER, ROW_WISE
from regkit.formula.watching import Watched

BUILT_IN = {**LEARNING, **ROW_WISE, **OTHER}
# An import of log or scale from one of these is not meant to replace the formula's own.
_LIBRARIES = {"builtins", "math", "numpy", "scipy", "sklearn", "patsy", "formulaic", "statistics"}

_SYNTAX = re.compile(r"(?<![\w.])(lead|diff|i|sunab)\s*\(")


class Scope(dict[str, object]):
    """Names to objects. A lookup table leaves the process with only the keys that a fit used."""

    used_keys: Mapping[str, set[Level]] = {}

    def note_keys(self, formula: Formula, facts: Sequence[Mapping[str, Any]]) -> None:
        whole = {name for e in formula.computed for name in e.constants if name not in e.lookups}
        used = dict(self.used_keys)
        for key, keys in (item for known in facts for item in known.items()):
            if key.startswith(KEYS) and (name := key.split()[1]) not in whole:
                used[name] = {*used.get(name, ()), *keys}
        self.used_keys = used

    def trimmed(self) -> dict[str, object]:
        scope: dict[str, Any] = dict(self)
        for name in self.used_keys.keys() & scope.keys():
            kept = [plain_level(key) in self.used_keys[name] for key, _ in scope[name].items()]
            is_series = isinstance(scope[name], pd.Series)
            scope[name] = (
                scope[name][kept] if is_series else dict(compress(scope[name].items(), kept))
            )
        return scope

    def __reduce__(self) -> tuple[object, ...]:
        return Scope, (self.trimmed(),)


def held(name: str, value: object, formula: Formula) -> object:
    """A value as a model keeps it: data is copied, and anything else is watched."""
    if isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f":
        return as_typed(np.array(value).ravel()).reshape(value.shape)[()]
    if isinstance(value, Watched) or value is None or pd.api.types.is_scalar(value):
        return value
    if pd.api.types.is_list_like(value) and not callable(value):
        value = copy.deepcopy(value)
        if _is_data(value):
            return value
    return Watched(name, value, re.findall(r"\w+", " ".join(e.source for e in formula.computed)))


def _is_data(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        return all(pd.api.types.is_scalar(item) or _is_data(item) for item in items)
    return hasattr(value, "dtype") or isinstance(value, range)


def caller_names(model: object = None) -> Mapping[str, object]:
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


def _replaces_built_in(value: object) -> bool:
    home = getattr(value, "__module__", None) or type(value).__module__
    return callable(value) and home.partition(".")[0] not in _LIBRARIES


def capture(
    formula: Formula, names: Sequence[str], offered: Mapping[str, object], rows: int
) -> Scope:
    """What the formula needs of the `offered` names, given the data's column `names`."""
    scope = Scope()
    for expression in formula.computed:
        for name in _SYNTAX.findall(expression.source):
            if getattr(value := offered.get(name), "__name__", "") == name and _replaces_built_in(
                value
            ):
                raise RegkitError(
                    f"In {expression.label}: {name} is a word of formulas, and also a function of "
                    "yours. Rename yours, or pass context={} to hide it."
                )
        for name in expression.calls:
            value = offered.get(name)
            own = _replaces_built_in(value) or (callable(value) and name not in BUILT_IN)
            if own or isinstance(value, Watched):
                scope[name] = held(name, value, formula)
            elif name not in BUILT_IN:
                near = suggestion(name, [*BUILT_IN, "C", "offset"])
                way = f"Define it before making the model. {near}"
                if name == "cbind":
                    way = "Give the successes as the response, and their number as trials=."
                raise RegkitError(f"In {expression.label}: there is no function {name!r}. {way}")
        for name in expression.constants:
            if name in OTHER and (name not in offered or not np.isscalar(offered[name])):
                continue
            value = offered.get(name)
            sized = (
                name not in expression.lookups
                and isinstance(value, pd.Series | np.ndarray | list | tuple)
                and getattr(value, "ndim", True)
            )
            one_per_row = sized and len(value) == rows  # type: ignore[arg-type]
            if name not in offered or not expression.columns:
                raise unknown_column(name, names)
            if one_per_row or isinstance(value, pd.DataFrame):
                raise RegkitError(
                    f"In {expression.label}: {name!r} is a variable of the calling code, not a "
                    "column, so its rows cannot be matched to the data's. Add it as a column."
                )
            scope[name] = held(name, value, formula)
        if not expression.columns:
            raise RegkitError(f"{expression.label} uses no column of the data. Remove it.")
    return scope
