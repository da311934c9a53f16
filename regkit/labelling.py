"""Small labelled tables, without the time that pandas spends on inferring the same labels again."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@lru_cache(maxsize=256)
def _index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, dtype=None if names else object)


def index_of(names: Iterable[str], name: str | None = None) -> pd.Index:
    index = _index(tuple(names))
    index = index.copy(deep=True) if index.dtype == object else index.view()  # if it can be edited
    index.name = name
    return index


def frame_of(
    columns: Mapping[str, ArrayLike],
    rows: Iterable[str],
    whole: Collection[str] = (),
    caption: str | None = None,
) -> pd.DataFrame:
    """Columns of floats, but for the `whole` numbers. The `caption` stands in the corner."""
    values = np.array(list(columns.values()), dtype=float)
    frame = pd.DataFrame(values.T, index_of(rows), index_of(columns, caption), copy=False)
    for place in map(list(columns).index, whole):
        frame.isetitem(place, values[place].astype(int))
    return frame
