"""The array type that every layer shares."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]
