"""Values as JSON."""

import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray


def encode(value: Any) -> Any:
    """Plain JSON where that is exact, and otherwise an object whose one key names the type."""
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
