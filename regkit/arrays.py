"""The array type that every layer shares."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]

# Stands in for zero under a division or a logarithm.
TINY = 1e-300
