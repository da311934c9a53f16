"""The last rows of each series in a model file, for lags and forecasts."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from regkit.data.calendar import Calendar
from regkit.data.columns import DATE, DURATION, Column, plain_levels
from regkit.data.panel import History
from regkit.storage.values import decode, decoded, encode, fields

_PLAIN = ("time", "panel", "labels", "ends", "units", "periods", "indexed")
_TABLES = ("columns", "last")


def _saved_column(series: pd.Series) -> dict[str, Any]:
    column = Column("", series)
    if series.dtype.kind == "f":
        return {"kind": column.kind, "values": encode(column.numbers.astype(float))}
    levels = np.array([*plain_levels(column.coded.levels), None], dtype=object)
    return {"kind": column.kind, "values": encode(levels[column.coded.codes].tolist())}


def _loaded_column(kind: str, values: object) -> pd.Series:
    found = decode(values)
    series = pd.Series(found) if isinstance(found, np.ndarray) else pd.Series(pd.array(found))
    if kind == DATE:
        return pd.Series([pd.Timestamp(value) for value in found])
    return pd.to_timedelta(series) if kind == DURATION else series


def saved_history(history: History) -> dict[str, Any]:
    return fields(history, _PLAIN) | {
        "calendar": encode(asdict(history.calendar)),
        **{
            part: {name: _saved_column(series) for name, series in getattr(history, part).items()}
            for part in _TABLES
        },
    }


def loaded_history(saved: Mapping[str, Any]) -> History:
    tables: dict[str, Any] = {
        part: {name: _loaded_column(**column) for name, column in saved[part].items()}
        for part in _TABLES
    }
    history = History(
        **decoded(saved, _PLAIN),
        calendar=Calendar(**decode(saved["calendar"])),
        **tables,
    )
    lengths = set(map(len, (history.units, history.periods, *history.columns.values())))
    units = {len(history.labels), len(history.ends), *map(len, history.last.values())}
    if len(lengths) > 1 or len(units) > 1:
        raise ValueError("its last rows differ in length")
    return history
