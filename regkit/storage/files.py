"""Model files: versioned JSON with no rows and nothing that runs. See docs/saving.md."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from regkit.errors import RegkitError
from regkit.fit import Covariance, Effects, Fit, Penalty, SavedRows, Search
from regkit.inference.prediction import smearing, without_rows
from regkit.linalg.factor import Columns, Factor, Triangle, invert_upper, squared_norms
from regkit.sample.reader import Ledger
from regkit.storage.design import loaded_design, saved_design
from regkit.storage.values import decode, encode

FORMAT, VERSION = "regkit model", 1

# The file's keys are spelt out, so that renaming a field cannot change the format unnoticed.
_FIELDS: dict[type, tuple[str, ...]] = {
    Fit: (
        "method", "coefficients", "params", "ssr", "centered_tss", "uncentered_tss",
        "spans_constant", "df", "weights", "variances", "correlated", "details", "warnings", "rho",
        "log_variance",
    ),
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
_RENAMED = {"blind": "unmeasured"}
_PARTS = {"covariance": Covariance, "penalty": Penalty, "effects": Effects, "search": Search}


def _fields(record: Any) -> dict[str, Any]:
    return {
        name: encode(getattr(record, _RENAMED.get(name, name))) for name in _FIELDS[type(record)]
    }


def _record(kind: type, saved: Mapping[str, Any], **others: Any) -> Any:
    return kind(
        **{_RENAMED.get(name, name): decode(saved[name]) for name in _FIELDS[kind]}, **others
    )


def _saved_factor(factor: Factor) -> dict[str, Any]:
    matrix, kept = factor.matrix, factor.kept if isinstance(factor, Triangle) else None
    if kept is None:  # this factor is the rows themselves, so only the columns' norms are kept
        first = int(factor.columns.intercept)
        matrix = np.vstack([matrix[:first], np.sqrt(squared_norms(matrix[first:].T))])
    return _fields(factor.columns) | {"matrix": encode(matrix), "kept": encode(kept)}


def _loaded_factor(saved: Mapping[str, Any], fit: Mapping[str, Any]) -> Factor:
    matrix, kept, columns = (
        decode(saved["matrix"]),
        decode(saved["kept"]),
        _record(Columns, saved),
    )
    coefficients, params = decode(fit["coefficients"]), decode(fit["params"])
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
            "design": saved_design(fit.design),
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
        design, rows = loaded_design(model["design"], functions), model["rows"]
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
