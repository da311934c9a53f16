"""A few bytes that change when a column's values do, so that edits are noticed without a copy."""

import zlib

import numpy as np
import pandas as pd

from regkit.arrays import Array

# A dot product is the quickest full read, in pieces too short to wake BLAS's threads.
_PIECE = 8192
_MIX = np.random.default_rng(0).uniform(1, 2, _PIECE)


def live_values(series: pd.Series) -> Array | None:
    """The numbers behind a column as they are now; None for text, which is coded when read."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return None if dtype.kind == "O" else series.values
    if isinstance(dtype, pd.CategoricalDtype):
        return series.array.codes
    if isinstance(dtype, pd.DatetimeTZDtype):
        return series.array.asi8
    return series.to_numpy(float, na_value=np.nan) if dtype.kind in "fiub" else None


def fingerprint(values: Array) -> tuple[int, bool]:
    """A checksum, and whether it has shown that all values are finite."""
    whole, sums, finite = len(values) - len(values) % _PIECE, b"", values.dtype.kind != "f"
    if whole and values.dtype == np.float64:
        pieces = values[:whole].reshape(-1, 1, _PIECE)
        with np.errstate(over="ignore", invalid="ignore"):
            mixed = pieces @ _MIX
        finite = bool(np.isfinite(mixed).all() and np.isfinite(values[whole:]).all())
        sums = mixed.tobytes() if finite else b""
    if whole and not sums:  # whole numbers wrap, so nothing is lost to NaN or to rounding
        bits = np.ascontiguousarray(values[:whole]).view(np.uint64).reshape(-1, _PIECE // 8)
        sums = np.einsum(
            "ij,j->i", bits, _MIX.view(np.uint64)[: _PIECE // 8] | np.uint64(1)
        ).tobytes()
        sums += bits.view(np.uint32).sum(axis=0, dtype=np.uint32).tobytes()
    return zlib.crc32(values[whole:].tobytes(), zlib.crc32(sums)), finite
