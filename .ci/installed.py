"""Checks an installed copy that has none of the extras."""

from pathlib import Path

import regkit as rk

assert "site-packages" in rk.__file__ and Path(rk.__file__).with_name("py.typed").exists()
result = rk.OLS("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}).fit()
assert abs(result.params["x"] - 0.8) < 1e-12 and "Estimate" in str(result.summary())
try:
    result.plot()
except rk.RegkitError as error:
    assert "pip install matplotlib" in str(error)
else:
    raise AssertionError("plot() worked without matplotlib")
print("The installed copy works.")
