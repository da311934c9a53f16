"""Values as JSON."""

import base64
import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from regkit.arrays import Array

# Longer arrays are written as bytes, which is many times quicker than as digits.
_MOST_LISTED = 1000


def _packed(array: Array) -> dict[str, Any]:
    """Which entries are not zero, as bits, and those entries."""
    filled = array != 0
    parts = np.packbits(filled), array[filled].astype("<f8", copy=False)
    bits, values = (base64.b64encode(part.data).decode() for part in parts)
    return {"shape": array.shape, "bits": bits, "values": values}


def _unpacked(shape: list[int], bits: str, values: str) -> Array:
    filled = np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8)).view(bool)
    filled = filled[: math.prod(shape)].reshape(shape)
    array = np.zeros(shape)
    array[filled] = np.frombuffer(base64.b64decode(values), "<f8")
    return array


def encode(value: Any) -> Any:
    """Plain JSON where that is exact, and otherwise an object whose one key names the type."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > _MOST_LISTED:
        return {"packed": _packed(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        flat = value.ravel().tolist()
        flat = (
            flat if np.isfinite(value).all() else [x if math.isfinite(x) else str(x) for x in flat]
        )
        return {"array": {"kind": value.dtype.kind, "shape": value.shape, "values": flat}}
    if isinstance(value, np.number | np.bool_ | np.str_):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pd.Series):
        return {"series": encode(value.to_dict())}
    if isinstance(value, list | tuple | range | set | np.ndarray | pd.Index | ExtensionArray):
        items = [encode(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, datetime.date | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, pd.DataFrame):
        return {"frame": encode(value.reset_index().to_dict("list"))}
    raise TypeError(f"a value of type {type(value).__name__}")


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        dtype = {"f": float, "i": np.int64, "u": np.uint64, "b": bool}[content["kind"]]
        return np.array(content["values"], dtype=dtype).reshape(content["shape"])
    if tag == "packed":
        return _unpacked(**content)
    if tag == "frame":
        frame = pd.DataFrame(decode(content))
        return frame.set_index(frame.columns[0])
    decoders: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "dict": dict,
        "time": pd.Timestamp,
        "series": pd.Series,
    }
    return decoders[tag](decode(content))


def fields(record: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: encode(getattr(record, name)) for name in names}


def decoded(saved: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: decode(saved[name]) for name in names}
