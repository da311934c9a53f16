"""The types of what users pass as data."""

from collections.abc import Mapping
from typing import Protocol

import pandas as pd
from numpy.typing import ArrayLike


class _OtherFrame(Protocol):
    """A frame of polars, Arrow or Dask."""

    @property
    def columns(self) -> object: ...


Frame = pd.DataFrame | _OtherFrame | Mapping[str, ArrayLike]
# A column's name, a Series matched by index, or an array matched by position.
PerRow = str | pd.Series | ArrayLike
