"""Model files: versioned JSON with no rows and nothing that runs. See docs/saving.md."""

import datetime
import hashlib
import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from regkit import limits
from regkit.design.expression import Expression, compile_expression, lookup
from regkit.design.formula import Formula
from regkit.design.layout import term_widths
from regkit.design.plan import Design
from regkit.design.reader import Ledger
from regkit.design.scope import BUILT_IN, Scope
from regkit.design.variables import Variable
from regkit.errors import RegkitError, listing
from regkit.fit import Covariance, Effects, Fit, Penalty, SavedRows, Search
from regkit.inference.prediction import smearing, without_rows
from regkit.linalg.factor import Columns, Factor, Triangle, invert_upper, squared_norms

FORMAT, VERSION = "regkit model", 1

# The file's keys are spelt out, so that renaming a field cannot change the format unnoticed.
_FIELDS: dict[type, tuple[str, ...]] = {
    Fit: (
        "method", "coefficients", "params", "ssr", "centered_tss", "uncentered_tss",
        "spans_constant", "df", "weights", "variances", "correlated", "details", "warnings", "rho",
        "log_variance",
    ),
    Formula: ("text", "intercept", "terms", "offsets", "absorbed"),
    Variable: ("facts", "levels", "fields", "spans"),
    Ledger: ("rows", "used", "reasons"),
    SavedRows: ("log_det", "shift", "smearing"),
    Columns: ("shift", "noise", "means", "intercept", "nobs", "weight"),
    Covariance: (
        "kind", "description", "inner", "use_t", "clusters", "blind", "coefficient_df", "settings",
        "warnings",
    ),
    Penalty: (
        "objective", "alpha", "lam", "choice", "standardize", "alphas", "path", "errors",
        "alpha_min", "alpha_1se", "converged",
    ),
    Effects: ("keys", "values", "rank", "exact_rank", "of_null_direction", "null"),
    Search: ("kind", "criterion", "description", "trace"),
}  # fmt: skip
_PARTS = {"covariance": Covariance, "penalty": Penalty, "effects": Effects, "search": Search}


def _encode(value: Any) -> Any:
    """Plain JSON where that is exact, and otherwise an object whose one key names the type."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        flat = value.ravel().tolist()
        flat = (
            flat if np.isfinite(value).all() else [x if math.isfinite(x) else str(x) for x in flat]
        )
        return {"array": {"kind": value.dtype.kind, "shape": value.shape, "values": flat}}
    if isinstance(value, np.number | np.bool_ | np.str_):
        return _encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pd.Series):
        return {"series": _encode(value.to_dict())}
    if isinstance(value, list | tuple | range | set | np.ndarray | pd.Index | ExtensionArray):
        items = [_encode(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, datetime.date | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, pd.DataFrame):
        return {"frame": _encode(value.reset_index().to_dict("list"))}
    raise TypeError(f"a value of type {type(value).__name__}")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        dtype = {"f": float, "i": np.int64, "u": np.uint64, "b": bool}[content["kind"]]
        return np.array(content["values"], dtype=dtype).reshape(content["shape"])
    if tag == "frame":
        frame = pd.DataFrame(_decode(content))
        return frame.set_index(frame.columns[0])
    decoders: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "dict": dict,
        "time": pd.Timestamp,
        "series": pd.Series,
    }
    return decoders[tag](_decode(content))


def _fields(record: Any) -> dict[str, Any]:
    return {name: _encode(getattr(record, name)) for name in _FIELDS[type(record)]}


def _record(kind: type, saved: Mapping[str, Any], **others: Any) -> Any:
    return kind(**{name: _decode(saved[name]) for name in _FIELDS[kind]}, **others)


def _check_safe(expression: Expression) -> None:
    if expression.unsafe is not None:
        raise RegkitError(
            f"A model file cannot hold {expression.label}: .{expression.unsafe} is not on the list "
            "of functions that a file may call. Wrap it in a function of your own, and pass that "
            "to load in functions=."
        )


def _saved_design(design: Design) -> dict[str, Any]:
    variables, constants, supplied = [], {}, []
    for variable in design.variables:
        expression = variable.expression
        _check_safe(expression)
        if expression.run is None:
            written = {"column": expression.direct, "role": expression.role}
        else:
            written = {"code": expression.source, "columns": expression.columns}  # type: ignore[dict-item]
        variables.append(written | _fields(variable))
    for name, value in design.scope.items():
        try:
            constants[name] = _encode(value)
        except TypeError:
            supplied.append(name)
    return _fields(design.formula) | {
        "variables": variables, "constants": constants, "functions": supplied,
        "kinds": dict(design.kinds), "defaults": dict(design.defaults), "names": design.names,
    }  # fmt: skip


def _loaded_design(saved: Mapping[str, Any], functions: Mapping[str, Any]) -> Design:
    variables = []
    scope = Scope({name: _decode(value) for name, value in saved["constants"].items()})
    for item in saved["variables"]:
        if "code" in item:
            expression = compile_expression(item["code"], tuple(item["columns"]))
        else:
            expression = lookup(item["column"], item["role"])
        _check_safe(expression)
        variables.append(_record(Variable, item, expression=expression))
    expressions = tuple(variable.expression for variable in variables)
    used = {name for e in expressions for name in (*e.calls, *e.constants)}
    needed = sorted({*saved["functions"], *(used - BUILT_IN.keys() - scope.keys())})
    if missing := [name for name in needed if name not in functions]:
        raise RegkitError(
            f"The model's formula calls {listing(missing)}, which a file cannot hold. If that is "
            f"your own function, pass it: rk.load(path, functions={{{missing[0]!r}: ...}})."
        )
    scope.update({name: functions[name] for name in needed})
    formula = _record(Formula, saved, expressions=expressions)
    design = Design(formula, scope, tuple(variables), saved["kinds"], saved["defaults"])
    if sum(term_widths(design.pieces, variables).values()) > limits.TERMS:
        raise ValueError("it has too many columns")
    if list(design.names) != saved["names"]:
        raise ValueError("its formula does not give its coefficients")
    return design


def _saved_factor(factor: Factor) -> dict[str, Any]:
    matrix, kept = factor.matrix, factor.kept if isinstance(factor, Triangle) else None
    if kept is None:  # this factor is the rows themselves, so only the columns' norms are kept
        first = int(factor.columns.intercept)
        matrix = np.vstack([matrix[:first], np.sqrt(squared_norms(matrix[first:].T))])
    return _fields(factor.columns) | {"matrix": _encode(matrix), "kept": _encode(kept)}


def _loaded_factor(saved: Mapping[str, Any], fit: Mapping[str, Any]) -> Factor:
    matrix, kept, columns = (
        _decode(saved["matrix"]),
        _decode(saved["kept"]),
        _record(Columns, saved),
    )
    coefficients, params = _decode(fit["coefficients"]), _decode(fit["params"])
    if not matrix.shape[1] - 1 == len(coefficients) == len(params) == len(fit["design"]["names"]):
        raise ValueError("its arrays differ in length")
    if kept is None:
        return Factor(matrix, columns)
    params = np.where(np.isin(np.arange(len(params)), kept), params, np.nan)
    return Triangle(
        matrix, columns, kept, invert_upper(matrix[: len(kept), kept]), coefficients, params
    )


def _digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, separators=(",", ":")).encode()).hexdigest()


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    fit = without_rows(fit, smearing(fit))
    try:
        model = _fields(fit) | {
            "design": _saved_design(fit.design),
            "rows": _fields(fit.source) | _fields(fit.source.ledger),
            "factor": _saved_factor(fit.factor),
            **{name: part and _fields(part) for name in _PARTS for part in [getattr(fit, name)]},
        }
    except TypeError as error:
        raise RegkitError(
            f"A model file cannot hold what the formula learned from the data ({error}). Compute "
            "that term as a column, or keep the result with pickle."
        ) from error
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(model), "model": model}
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            file.write(json.dumps(document, separators=(",", ":"), allow_nan=False))
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], functions: Mapping[str, Any]) -> Fit:
    content = Path(path).read_bytes()
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise RegkitError(f"{path} is not a regkit model file. Load one made by result.save.")
        if document["version"] > VERSION:
            raise RegkitError(
                f"{path} has format version {document['version']}, which is newer than the "
                f"version {VERSION} that this regkit reads. Upgrade regkit."
            )
        model = document["model"]
        if document["version"] != VERSION or document["sha256"] != _digest(model):
            raise ValueError("its content does not match its checksum")
        design, rows = _loaded_design(model["design"], functions), model["rows"]
        return _record(
            Fit,
            model,
            source=_record(SavedRows, rows, design=design, ledger=_record(Ledger, rows)),
            factor=_loaded_factor(model["factor"], model),
            **{name: model[name] and _record(kind, model[name]) for name, kind in _PARTS.items()},
        )
    except RegkitError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise RegkitError(
            f"{path} is damaged or is not a regkit model file ({error}). Restore it from a copy, "
            "or fit and save the model again."
        ) from error
