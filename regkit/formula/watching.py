"""Noticing when a function or object of the caller's has changed since the model was made.

A copy would not do, since functions share their globals and objects their classes. Instead, all
that the code can reach by the names in it is digested, and compared whenever the code is run.
"""

import hashlib
import importlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType

import numpy as np
import pandas as pd

from regkit.errors import RegkitError

Path = tuple[str, ...]

# Where methods, properties, partials and decorators keep what they call.
_LINKS = (
    "__call__", "__getitem__", "__getattr__", "__missing__", "__self__", "__func__", "__wrapped__",
    "__defaults__", "__kwdefaults__", "fget", "func", "args", "keywords", "pyfunc",
)  # fmt: skip
_DATA = (np.ndarray, pd.Series, pd.Index, pd.DataFrame)
_DEEPEST = 30  # links from the formula; a linked list could otherwise go on and on


def _is_library(module: str | None) -> bool:
    if module == "__main__":  # its file may be that of a runner, such as a Dask worker
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    in_standard = file.startswith(sysconfig.get_path("stdlib")) or not file
    standard = in_standard and (module or "").partition(".")[0] in sys.stdlib_module_names
    return standard or "site-packages" in file or "dist-packages" in file


def _digest(content: object) -> bytes:
    if isinstance(content, _DATA):
        if isinstance(content, np.ndarray) and content.dtype.kind != "O":
            return hashlib.sha256(content.tobytes()).digest()
        with suppress(TypeError):  # cells that cannot be hashed
            rows = pd.Series(content.ravel()) if isinstance(content, np.ndarray) else content
            return _digest(pd.util.hash_pandas_object(rows).to_numpy())
    return hashlib.sha256(repr(content).encode()).digest()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if isinstance(inner, CodeType) else ()


def _is_plain(value: object) -> bool:
    return value is None or pd.api.types.is_scalar(value) or isinstance(value, range)


class _Walk:
    """Digests, by path, of what can be reached through globals and attributes with `names`."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names, self.seen = set(names), dict[int, object]()
        self.found: dict[Path, bytes] = {}

    def visit(self, value: object, path: Path) -> None:
        if isinstance(value, pd.DataFrame):  # other columns may come and go
            value = value[[name for name in value if name in self.names] or value.columns]
        if _is_plain(value) or isinstance(value, _DATA):
            self.found[path] = _digest(value)
        elif id(value) not in self.seen and len(path) < _DEEPEST:
            self.seen[id(value)], self.found[path] = value, _digest(type(value).__name__)
            for name, part in self.parts(value):
                self.visit(part, (*path, name))

    def parts(self, value: object) -> Iterator[tuple[str, object]]:
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
            items = [(0, v) for v in sorted(map(repr, value))] if isinstance(value, Set) else items
            yield "", repr([(k, v if _is_plain(v) else None) for k, v in items])
            yield from ((str(k), v) for k, v in items if not _is_plain(v))
        if isinstance(value, FunctionType):
            yield from self.function_parts(value)
        if isinstance(value, ModuleType | type):
            if _is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                return
        elif _is_library(type(value).__module__):  # its code is not read, but its settings are
            own = list(getattr(value, "__dict__", {}).items())
            yield from ((k, v) for k, v in own if k[0] != "_" and isinstance(v, (float, *_DATA)))
        for name in sorted({*self.names, *_LINKS}):
            part = inspect.getattr_static(value, name, None)  # runs no property
            if inspect.ismemberdescriptor(part) or inspect.isgetsetdescriptor(part):
                part = getattr(value, name, None)
            if part is not None:
                yield name, part

    def function_parts(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        yield "name", function.__name__
        if not _is_library(function.__globals__.get("__name__")):
            codes = list(_codes(function.__code__))
            names = [name for code in codes for name in code.co_names]
            constants = [c for code in codes for c in code.co_consts if _is_plain(c)]
            self.names.update(names, (c for c in constants if isinstance(c, str)))
            yield sys.version, repr([names, constants, [code.co_code for code in codes]])
            yield from ((n, function.__globals__[n]) for n in names if n in function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # not assigned yet
                yield name, cell.cell_contents


class Watched:
    """An object of the caller's, with digests of its state. A module is pickled by name."""

    def __init__(self, name: str, value: object, attributes: Iterable[str]) -> None:
        self.name, self.value, self.names = name, value, set(attributes)
        while (walk := self._walk()).names != self.names:
            self.names = walk.names
        self.state = walk.found

    def _walk(self) -> _Walk:
        walk = _Walk(self.names)
        walk.visit(self.value, (self.name,))
        return walk

    def __getstate__(self) -> dict[str, object]:
        value = self.value
        return vars(self) | {"value": _Import(value) if isinstance(value, ModuleType) else value}

    @contextmanager
    def unchanged(self, label: str) -> Iterator[None]:
        """Refuse any change but those that the code makes as it runs, to a cache or a counter."""
        before = self._walk().found
        yield
        after = self._walk().found
        self.state = {p: d for p, d in self.state.items() if before.get(p) == after.get(p)}
        for path, digest in self.state.items():
            if before.get(path, digest) != digest:
                name = next(part for part in reversed(path) if part.isidentifier())
                raise RegkitError(
                    f"{label} no longer gives what it gave when the model was made, since {name} "
                    "has changed. Restore it, or make the model again. A number or array that the "
                    "formula itself names, as in f(x, k), is kept with the model."
                )


class _Import:
    def __init__(self, module: ModuleType) -> None:
        self.name = module.__name__

    def __reduce__(self) -> tuple[object, ...]:
        return importlib.import_module, (self.name,)
