"""Records as JSON objects: the record's name, and its fields."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regkit.errors import RegkitError
from regkit.formula.design import Design
from regkit.links import Link
from regkit.records import Record
from regkit.storage.design import loaded_design, saved_design
from regkit.storage.values import decode, encode


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    """Each field's type, with a subclass's own fields first."""
    hints, own = typing.get_type_hints(kind), vars(kind).get("__annotations__", {})
    names = sorted(
        (field.name for field in dataclasses.fields(kind)), key=lambda name: name not in own
    )
    return {name: hints[name] for name in names}


def _conforms(value: object, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any:
        return True
    if kind in (typing.Union, types.UnionType):
        return any(_conforms(value, part) for part in parts)
    if not isinstance(kind, type):  # an alias, as newer numpy makes its array type
        return isinstance(value, np.ndarray)
    if getattr(kind, "_is_protocol", False):
        return False
    if not isinstance(value, (int, float) if kind is float else kind) or (
        kind is Sequence and isinstance(value, str)
    ):
        return False
    if isinstance(value, Mapping):
        return all(_conforms(k, parts[0]) and _conforms(v, parts[1]) for k, v in value.items())
    if isinstance(value, list | tuple) and kind is tuple and ... not in parts:
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return not isinstance(value, list | tuple) or all(_conforms(item, parts[0]) for item in value)


class Writing:
    """A record that is met twice is written once, and then named by its place in the order."""

    def __init__(self, design: Design) -> None:
        self._design = design  # the model's own, which the file holds once
        self._places: dict[int, int] = {}

    def record(self, record: Record) -> dict[str, Any]:
        if id(record) in self._places:
            return {"record": self._places[id(record)]}
        # A plug-in's own class is saved as regkit's nearest, unless predictions depend on it.
        kind: Any = next(
            kind for kind in type(record).__mro__ if Record.kinds.get(kind.__name__) is kind
        )
        if isinstance(record, Link) and kind is not type(record):
            raise RegkitError(
                f"A model file cannot hold the link {type(record).__name__}. "
                "Keep the result with pickle."
            )
        empty = (f for f in dataclasses.fields(kind) if f.default in (None, ()))
        absent = {f.name for f in empty if getattr(record, f.name) is f.default}
        values = {name: getattr(record, name) for name in _fields(kind) if name not in absent}
        written = {name: self._value(v) for name, v in values.items() if v is not self._design}
        self._places[id(record)] = len(self._places)
        return {"record": kind.__name__, **written}

    def _value(self, value: object) -> Any:
        if isinstance(value, Design):
            return {"design": saved_design(value)}
        if isinstance(value, tuple):
            return {"tuple": [self._value(item) for item in value]}
        return self.record(value) if isinstance(value, Record) else encode(value)


class Reading:
    def __init__(self, design: Design, functions: Mapping[str, object] | None = None) -> None:
        self._design, self._records, self._functions = design, list[Record](), functions or {}

    def value(self, saved: Any) -> Any:
        if isinstance(saved, dict) and saved.keys() == {"design"}:
            return loaded_design(saved["design"], self._functions)
        if isinstance(saved, dict) and saved.keys() == {"tuple"}:
            return tuple(map(self.value, saved["tuple"]))
        if not (isinstance(saved, dict) and "record" in saved):
            return decode(saved)
        if isinstance(saved["record"], int):
            return self._records[saved["record"]]
        kind: Any = Record.kinds[saved["record"]]
        values = {name: self.value(part) for name, part in saved.items() if name != "record"}
        values = {n: self._design for n, hint in _fields(kind).items() if hint is Design} | values
        for name, value in values.items():
            if not _conforms(value, _fields(kind)[name]):
                raise TypeError(f"its {name} has the wrong type")
        self._records.append(record := kind(**values))
        return record
