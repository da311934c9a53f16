"""Writing a model file safely, and refusing one that is damaged."""

import hashlib
import json
import os
import stat
import uuid
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.storage.design import loaded_design, saved_design
from regkit.storage.records import Reading, Writing
from regkit.storage.version_1 import migrated

FORMAT, VERSION = "regkit model", 2


def _text(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    fit = fit.for_saving()
    try:
        model = {"design": saved_design(fit.design), **Writing(fit.design).record(fit)}
    except TypeError as error:
        raise RegkitError(
            f"A model file cannot hold what the formula learned from the data ({error}). Compute "
            "that term as a column, or keep the result with pickle."
        ) from error
    text = _text(model)  # which may be long, so it is made once and set into the document
    head = _text({"format": FORMAT, "version": VERSION, "sha256": _digest(text)})
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        # The mode is that of the file to be replaced from the start, so nothing is ever exposed.
        mode = stat.S_IMODE(target.stat().st_mode) if target.is_file() else None
        opener = partial(os.open, mode=0o666 if mode is None else mode)
        with open(temporary, "xb", opener=opener) as file:
            file.writelines([head.removesuffix(b"}"), b',"model":', text, b"}"])
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            temporary.chmod(mode)  # the umask may have taken some away
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _check_shapes(fit: Fit) -> None:
    """So that a file whose parts do not fit together is refused now, and not on first use."""
    width, effects, covariance = len(fit.names), fit.absorbed, fit.covariance
    shapes: list[tuple[Array, tuple[int, ...]]] = [
        (fit.params, (width,)),
        (fit.source.shift, (fit.design.layout.width,)),
    ]
    shapes.append(
        (fit.predictor.shifted.T, (*fit.predictor.shifted.shape[:0:-1], len(fit.design.names)))
    )
    if (root := fit.curvature) is not None:
        shapes += [
            (root.matrix[: root.rank, root.kept], root.inverse.shape),
            (root.params, (width,)),
        ]
        shapes += [
            (part, (width + 1,))
            for part in (root.columns.shift, root.columns.noise, root.columns.means)
        ]
        if covariance is not None and covariance.inner is not None:
            shapes.append((covariance.inner, root.inverse.shape))
    if effects is not None:
        terms = [1 + len(part) for part in fit.design.formula.slopes] or [1] * len(effects.keys)
        parts = zip(effects.values, effects.keys, terms, strict=True)
        shapes += [(values, (count * len(keys),)) for values, keys, count in parts]
        if effects.sums is not None:
            effects.sums.equations((effects.rank, effects.exact_rank))
    if fit.penalty is not None:
        shapes.append((fit.penalty.path, (len(fit.penalty.alphas), width)))
    if bool(effects) != bool(fit.design.formula.absorbed) or any(
        a.shape != shape for a, shape in shapes
    ):
        raise ValueError("its arrays differ in length")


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
        if document["version"] not in (1, VERSION) or document["sha256"] != _digest(_text(model)):
            raise ValueError("its content does not match its checksum")
        model = migrated(model) if document["version"] == 1 else model
        fit = Reading(loaded_design(model.pop("design"), functions), functions).value(model)
        _check_shapes(fit)
        return fit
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
