"""The many ways to store a value, reduced to the few that the rest of regkit reads."""

import datetime
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError

if TYPE_CHECKING:
    import pyarrow as pa  # type: ignore[import-untyped]


def as_typed(values: Array) -> Array:
    """Narrow floats as the shortest decimals that they stand for: 0.2, not 0.20000000298."""
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    typed, fewest = values.astype(float), np.finfo(values.dtype).precision
    left = np.flatnonzero(np.isfinite(typed) & (typed != 0))
    for digits in range(fewest, fewest + 4):
        places = digits - 1 - np.floor(np.log10(np.abs(part := typed[left])))
        up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
        rounded = np.rint(part * up / down) * down / up
        with np.errstate(over="ignore"):
            same = rounded.astype(values.dtype) == values[left]
        typed[left[same]], left = rounded[same], left[~same]
    return typed


def standard(name: str, series: pd.Series) -> pd.Series:
    """The column dense, in native byte order, and with any floats as float32 or float64."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind == "f" and dtype.itemsize not in (4, 8):
            return pd.Series(as_typed(series.to_numpy()).astype(float))
        if dtype.kind in "SU":
            return series.astype(object)
        return series if dtype.isnative else series.astype(dtype.newbyteorder("="))
    if isinstance(dtype, pd.SparseDtype):
        return standard(name, pd.Series(np.asarray(series)))
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(name, series)
    if isinstance(dtype, pd.Float32Dtype):
        return pd.Series(series.to_numpy(np.float32, na_value=np.nan))
    return series


def _from_arrow(name: str, series: pd.Series) -> pd.Series:
    import pyarrow as pa
    import pyarrow.compute  # type: ignore[import-untyped]

    arrow = series.array.__arrow_array__()
    if pa.types.is_run_end_encoded(arrow.type):
        arrow = pyarrow.compute.run_end_decode(arrow)
    kind = arrow.type
    if pa.types.is_dictionary(kind):
        return _from_dictionary(name, arrow)
    if pa.types.is_nested(kind):
        raise RegkitError(f"{name!r} holds lists or other containers. Give each row one value.")
    if str(kind) in ("string_view", "binary_view"):
        arrow = arrow.cast(f"large_{kind}".removesuffix("_view"))
    elif pa.types.is_temporal(kind) or pa.types.is_floating(kind) or pa.types.is_null(kind):
        return standard(name, arrow.to_pandas(date_as_object=False))
    elif isinstance(kind, pa.BaseExtensionType):  # pandas keeps periods and intervals so
        return arrow.to_pandas()
    return pd.Series(pd.arrays.ArrowExtensionArray(arrow))


def _from_dictionary(name: str, arrow: "pa.ChunkedArray") -> pd.Series:
    import pyarrow as pa

    # Each chunk has a dictionary of its own, which may hold nulls and repeats.
    entries = pa.chunked_array([c.dictionary for c in arrow.chunks], arrow.type.value_type)
    entries = _from_arrow(name, pd.Series(pd.arrays.ArrowExtensionArray(entries)))
    # Unless the type says otherwise, its order is just that of first appearance.
    lookup, levels = entries.factorize(sort=not arrow.type.ordered)
    codes, start = [np.zeros(0, dtype=np.intp)], 0
    for chunk in arrow.chunks:
        own, start = lookup[start : start + len(chunk.dictionary)], start + len(chunk.dictionary)
        codes.append(np.append(own, -1)[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
    levels = pd.Index(levels.to_numpy() if isinstance(levels.dtype, pd.ArrowDtype) else levels)
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), levels, arrow.type.ordered))


def timestamps(name: str, series: pd.Series) -> pd.Series:
    """Periods, or dates held as objects, as a column of one time zone or of none."""
    present = series.dropna()
    if isinstance(present.iloc[0] if len(present) else None, pd.Period):
        return pd.Series(pd.PeriodIndex(series).to_timestamp())
    held = {id(zone): zone for value in present for zone in [getattr(value, "tzinfo", None)]}
    zones = {zone and (zone_name(zone) or repr(zone)): zone for zone in held.values()}
    if None in zones and len(zones) > 1:
        raise RegkitError(f"{name!r} has times with a time zone and without. Give them all one.")
    times = pd.to_datetime(series, utc=None not in zones and bool(zones))
    return times.dt.tz_convert(*zones.values()) if len(zones) == 1 and any(zones) else times


def zone_name(zone: datetime.tzinfo) -> str | None:
    """A name that pandas reads back as this zone, whichever library made it."""
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    path = getattr(zone, "key", None) or getattr(zone, "zone", getattr(zone, "_filename", None))
    return path and path.rpartition("zoneinfo/")[2]
