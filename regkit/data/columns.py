"""One column of the user's data, whatever its dtype, as numbers or as codes."""

import datetime
import zlib
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.extensions import ExtensionArray

from regkit.arrays import Array
from regkit.data.dtypes import as_typed, standard, timestamps
from regkit.data.fingerprint import fingerprint, live_values
from regkit.errors import RegkitError
from regkit.runtime import cached_property

Level = str | int | float | bool
Labels: TypeAlias = pd.Index | ExtensionArray  # or an array, which pandas treats alike
Taken = TypeVar("Taken", Array, pd.Index, ExtensionArray)

NUMBER, FLAG, DATE, DURATION = "number", "true/false", "date", "duration"
TEXT, CATEGORY = "text", "category"

_OBJECT_KINDS = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal", "empty"], NUMBER),
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], DATE),
    **dict.fromkeys(["timedelta", "timedelta64"], DURATION),
    "boolean": FLAG,
    "interval": CATEGORY,
    "complex": "complex",
}
_DTYPE_KINDS = {**dict.fromkeys("fiu", NUMBER), "b": FLAG, "M": DATE, "m": DURATION, "c": "complex"}


@dataclass(frozen=True)
class Coded:
    """Each row's position among `levels`, or -1 where it is missing."""

    codes: Array
    levels: Labels
    ordered: bool = False  # whether the levels are already in the order to use


def plain_level(value: object) -> Level:
    """A level as text, a number or a bool, which compare and save the same everywhere."""
    if isinstance(value, datetime.date | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, np.generic):
        value = as_typed(np.array([value]))[0].item()
    if isinstance(value, Decimal):  # a long identifier would not survive as a float
        return int(value) if value == value.to_integral_value() else float(value)
    return value if type(value) in (str, int, float, bool) else str(value)  # type: ignore[return-value]


def plain_levels(levels: Labels) -> list[Level]:
    if levels.dtype.kind == "f":
        return as_typed(np.asarray(levels)).tolist()
    if levels.dtype.kind in "iub" or isinstance(levels.dtype, pd.StringDtype):
        return levels.tolist()
    return [plain_level(level) for level in levels]


def narrowed(codes: Array, size: int) -> Array:
    return codes.astype(np.int8 if size < 2**7 else np.int16 if size < 2**15 else np.int32)


def kind_of(series: pd.Series) -> str:
    dtype = series.dtype
    if dtype.kind in _DTYPE_KINDS:
        return _DTYPE_KINDS[dtype.kind]
    if isinstance(dtype, pd.StringDtype):
        return TEXT
    if isinstance(dtype, pd.CategoricalDtype):
        return CATEGORY
    if types.is_numeric_dtype(dtype):
        return NUMBER
    if dtype.kind == "U":
        return TEXT
    inferred = types.infer_dtype(series, skipna=True)
    if inferred.startswith("mixed"):  # None and pd.NA can hide among numbers
        present = series.dropna()
        if all(isinstance(v, int | float | Decimal | np.number) for v in present):
            return NUMBER
        inferred = types.infer_dtype(present)
    return _OBJECT_KINDS.get(inferred, TEXT)


class Column:
    """A column that is converted only as far as it is used."""

    def __init__(self, name: str, series: pd.Series, kind: str | None = None) -> None:
        series = standard(name, series)
        self.name, self.kind = name, kind or kind_of(series)
        if self.kind == "complex":
            raise RegkitError(
                f"{name!r} holds complex numbers. Use their real part or their magnitude."
            )
        if self.kind in (DATE, DURATION) and series.dtype.kind == "O":
            series = timestamps(name, series) if self.kind == DATE else pd.to_timedelta(series)
        self._series = series

    @property
    def series(self) -> pd.Series:
        return self._series

    def copy(self) -> "Column":
        return Column(self.name, pd.Series(self.series.array.copy(), copy=False), self.kind)

    @property
    def is_text(self) -> bool:
        return self.kind in (TEXT, CATEGORY)

    @cached_property
    def numbers(self) -> Array:
        """The values in a real dtype, with NaN for missing; dates and durations in days."""
        series = self.series
        if self.kind in (DATE, DURATION):
            if self.kind == DATE:
                series = series.dt.tz_convert(None) if series.dt.tz else series
                series = series - np.datetime64(0, "s")
            return (series / np.timedelta64(1, "D")).to_numpy(np.float64, na_value=np.nan)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            return series.to_numpy()
        if series.dtype.kind == "O":
            return series.astype(object).where(series.notna(), np.nan).to_numpy(np.float64)
        return series.to_numpy(float, na_value=np.nan)

    def _fingerprint(self) -> tuple[int, bool]:
        values = live_values(self.series)
        return (0, False) if values is None else fingerprint(values)

    @cached_property
    def first_read(self) -> tuple[int, bool]:
        return self._fingerprint()

    @property
    def was_edited(self) -> bool:
        return "first_read" in vars(self) and self._fingerprint()[0] != self.first_read[0]

    def was_read_as(self, other: "Column") -> bool:
        """Whether both were sure to hold the same values when read, without reading them again."""
        if "first_read" not in vars(self).keys() & vars(other).keys() or self.kind != other.kind:
            return False
        if self.is_text:
            mine, theirs = self.coded, other.coded
            same = self.first_read == other.first_read and np.array_equal(mine.codes, theirs.codes)
            return same and mine.levels.tolist() == theirs.levels.tolist()
        same_memory = self.numbers.__array_interface__ == other.numbers.__array_interface__
        return same_memory and self.first_read == other.first_read

    @cached_property
    def finite(self) -> bool:
        shown, values = self.first_read[1] and self.kind == NUMBER, self.numbers
        return values.dtype.kind != "f" or shown or bool(np.isfinite(values).all())

    @property
    def missing(self) -> Array | None:
        if self.is_text:
            codes, _ = self.coded.codes, self.first_read
            return codes < 0 if len(codes) and codes.min() < 0 else None
        mask = None if self.finite else np.isnan(self.numbers)
        return mask if mask is not None and mask.any() else None

    @cached_property
    def coded(self) -> Coded:
        series = self.series
        if isinstance(series.dtype, pd.CategoricalDtype):
            return Coded(series.array.codes, series.array.categories, ordered=True)
        if self.kind == FLAG:
            codes = np.where(np.isnan(self.numbers), -1, self.numbers).astype(np.int8)
            return Coded(codes, np.array([False, True]), ordered=True)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu" and len(series):
            values = self.numbers
            low, high = int(values.min()), int(values.max())
            if high - low <= 2 * len(values) and high < 2**62:  # counting beats hashing
                offsets = np.subtract(values, low, dtype=np.intp, casting="unsafe")
                return Coded(narrowed(offsets, high - low), np.arange(low, high + 1), ordered=True)
        try:
            codes, levels = series.array.factorize()
        except TypeError as error:
            raise RegkitError(
                f"{self.name!r} holds lists or other containers. Give each row a single value."
            ) from error
        if self.kind == NUMBER and not self.finite:  # Arrow keeps NaN apart from null
            codes = np.where(np.isnan(self.numbers), -1, codes)
        return Coded(narrowed(codes, len(levels)), levels)


class FloatColumn(Column):
    """A float64 column cut from a matrix, which spares thousands of them a Series each."""

    def __init__(self, name: str, values: Array, finite: bool, owner: object) -> None:
        self.name, self.kind, self.numbers = name, NUMBER, values
        self._owner = owner  # pandas copies on write only while a frame refers to the data
        if finite:
            self.finite, _ = True, self.first_read

    def _fingerprint(self) -> tuple[int, bool]:
        return zlib.crc32(self.numbers.data), False  # these columns are short and contiguous

    @property
    def series(self) -> pd.Series:
        return pd.Series(self.numbers, copy=False)


class CodedColumn(Column):
    """Text or categories that come as codes, which nothing else can edit."""

    def __init__(self, name: str, coded: Coded, kind: str, ordered: bool) -> None:
        self.name, self.kind, self.coded, self._ordered = name, kind, coded, ordered

    def _fingerprint(self) -> tuple[int, bool]:
        return 0, False

    @cached_property
    def series(self) -> pd.Series:
        levels = self.coded.levels.tolist()
        return pd.Series(pd.Categorical.from_codes(self.coded.codes, levels, self._ordered))


def taken(values: Taken, positions: Array | None) -> Taken:
    return values if positions is None else values.take(positions)


def spread_out(values: Array, positions: Array | None, length: int, fill: float = 0) -> Array:
    """The reverse of `taken`: values at their positions among `length` rows."""
    if positions is None:
        return values
    full = np.full((length, *values.shape[1:]), fill, dtype=values.dtype)
    full[positions] = values
    return full


def used_levels(coded: Coded, positions: Array | None) -> Array:
    """Which levels occur in the given rows, none of which is missing."""
    if positions is None and not coded.ordered:
        return np.arange(len(coded.levels))
    return np.bincount(taken(coded.codes, positions), minlength=len(coded.levels)).nonzero()[0]


def sort_order(levels: list[Level]) -> list[int]:
    """Numbers in order, then text in order."""
    return sorted(range(len(levels)), key=lambda i: (isinstance(levels[i], str), levels[i]))


def tidied(coded: Coded, used: Array) -> tuple[Array, list[Level]]:
    """Codes for the `used` levels alone, in order, and those levels."""
    size = len(coded.levels)
    chosen = coded.levels if len(used) == size else coded.levels.take(used)
    if not coded.ordered and (size > 100 or chosen.dtype.kind == "m") and chosen.dtype.kind != "O":
        order = np.asarray(chosen.argsort())
        used, levels = used[order], plain_levels(chosen.take(order))
    else:
        levels = plain_levels(chosen)
        if not coded.ordered:
            places = sort_order(levels)
            used, levels = used[places], [levels[i] for i in places]
    if len(used) == size and (coded.ordered or size == 1):
        return coded.codes, levels
    lookup = np.zeros(size, dtype=coded.codes.dtype)
    lookup[used] = np.arange(len(used))
    return lookup[coded.codes], levels
