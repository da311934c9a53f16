"""A table for each kind of frame that is held in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.columns import CATEGORY, TEXT, Coded, CodedColumn, Column, FloatColumn, narrowed
from regkit.data.dtypes import standard
from regkit.data.table import COPIES_ON_WRITE, Table, snapshot
from regkit.errors import RegkitError

# Rows, below which fixed costs count for most: of a polars column, and of many from pandas.
_SHORT, _CUT_TOGETHER = 3_000, 5_000


class PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame.copy(deep=False)
        self._labels = frame.columns.tolist()
        super().__init__(tuple(map(str, self._labels)), self._frame.index)

    def _fetch(self, name: str, place: int) -> Column:
        series = self._frame[self._labels[place]]
        return Column(name, series if COPIES_ON_WRITE else series.copy())

    def load(self, names: Sequence[str]) -> None:
        if len(names) > 50 and len(self) <= _CUT_TOGETHER:
            floats = (self._frame.dtypes.to_numpy() == np.dtype(float)).tolist()
            floats += [False] * (len(self.levels) + 1)
            places = [p for name in names if floats[p := self._places.get(name, -1)]]
            part = self._frame.iloc[:, places]
            matrix = np.asfortranarray(part.to_numpy(copy=not COPIES_ON_WRITE)).T
            for place, values, finite in zip(places, matrix, np.isfinite(matrix).all(1).tolist()):
                name = self.names[place]
                self._columns[name] = FloatColumn(name, values, finite, part)
        super().load(names)

    def frame(self) -> pd.DataFrame:
        frame = snapshot(self._frame)
        if not COPIES_ON_WRITE:  # the columns that were read are the ones safe from edits
            for name, column in self._columns.items():
                if name not in self.levels:
                    frame.isetitem(self._places[name], column.series.array.copy())
        for place, dtype in enumerate(frame.dtypes):
            if not getattr(dtype, "isnative", True):  # pandas cannot pick rows of these
                frame.isetitem(place, standard("", frame.iloc[:, place]).array)
        return frame


class DictTable(Table):
    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._values = list(columns.values())
        series = [v for v in self._values if isinstance(v, pd.Series)]
        first = next((v for v in self._values if pd.api.types.is_list_like(v)), [0])
        index = series[0].index if series else pd.RangeIndex(len(first))
        super().__init__(tuple(map(str, columns)), index)

    def _fetch(self, name: str, place: int) -> Column:
        value = self._values[place]
        if not pd.api.types.is_list_like(value):
            value = [value] * len(self)
        if len(value) != len(self):
            raise RegkitError(
                f"Column {name!r} has {len(value):,} values, but others have {len(self):,}. Give "
                "them all one length, or join them into a DataFrame."
            )
        return Column(name, self.aligned(value, f"Column {name!r}"))


def _coded_text(name: str, series: Any) -> Column:
    import narwhals as nw

    ordered = series.dtype == nw.Enum
    if not ordered and len(series) <= _SHORT:  # each step in polars has a fixed cost
        codes, levels = pd.factorize(series.to_numpy().astype(object, copy=False), sort=True)
    else:
        text = series.cast(nw.String)
        known = series.dtype.categories if ordered else text.unique().drop_nulls().sort().to_list()
        numbered = text.cast(nw.Enum(known)).to_native().to_physical()
        codes = np.nan_to_num(numbered.to_numpy(), nan=-1)
        levels = np.array(known, dtype=object)
    kind = TEXT if series.dtype == nw.String else CATEGORY
    return CodedColumn(name, Coded(narrowed(codes, len(levels)), levels, True), kind, ordered)


class NarwhalsTable(Table):
    """A polars frame or an Arrow table."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame.clone()
        super().__init__(tuple(frame.columns), pd.RangeIndex(len(frame)))

    def _fetch(self, name: str, place: int) -> Column:
        import narwhals as nw

        series = self._frame.get_column(name)
        dtype = series.dtype
        if series.implementation.is_pyarrow():
            return Column(name, pd.Series(pd.arrays.ArrowExtensionArray(series.to_native())))
        if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
            raise RegkitError(f"{name!r} has the type {dtype}. Cast it to plain numbers or text.")
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            return _coded_text(name, series)
        if dtype == nw.Float64 and len(self) <= _SHORT:
            values = np.ascontiguousarray(series.to_numpy())
            return FloatColumn(name, values, bool(np.isfinite(values).all()), None)
        if dtype.is_integer() and series.null_count():
            filled = series.fill_null(0).to_numpy()
            return Column(
                name, pd.Series(pd.arrays.IntegerArray(filled, series.is_null().to_numpy()))
            )
        values = pd.Series(series.to_numpy(), copy=False)
        if zone := getattr(dtype, "time_zone", None):
            values = pd.to_datetime(values, utc=True).dt.tz_convert(zone)
        return Column(name, values)


def as_table(data: object) -> Table:
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return DictTable(data)
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if frame.implementation.is_pandas_like():
            return PandasTable(frame.to_pandas())
        return NarwhalsTable(frame)
    advice = " Call .collect() on it first." if isinstance(frame, nw.LazyFrame) else ""
    raise RegkitError(
        "The data must be a pandas, polars or Dask DataFrame, an Arrow table or a dict of "
        f"columns; got {type(data).__name__}.{advice}"
    )
