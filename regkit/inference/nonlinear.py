"""Any function of the coefficients, with its error by the delta method."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, suggestion, warn
from regkit.fit import Fit
from regkit.inference.wald import combinations
from regkit.linalg.factor import squared_norms

# A step is this share of a coefficient, or of its error if that is smaller. Two steps cancel the
# square of it; the least step keeps the rounding of a precise coefficient out.
_STEP, _LEAST_STEP = 1e-3, 1e-7


def _values(function: Callable[[pd.Series], object], fit: Fit, params: Array) -> pd.Series:
    try:
        with np.errstate(all="ignore"):
            found = function(pd.Series(params.copy(), fit.index))
    except KeyError as error:
        name = str(error.args[0])
        raise RegkitError(
            f"The model has no coefficient {name!r}. {suggestion(name, fit.names)}"
        ) from error
    try:
        return pd.Series(
            found if isinstance(found, pd.Series | Mapping) else np.ravel(np.array(found)),
            dtype=float,
        )
    except (TypeError, ValueError) as error:
        raise RegkitError(
            f"The function must give a number, or a list or dict of them; got "
            f"{type(found).__name__}."
        ) from error


def nonlinear(fit: Fit, function: Callable[[pd.Series], object], alpha: float) -> pd.DataFrame:
    if not callable(function):
        raise RegkitError(
            "nonlinear takes a function of the coefficients, as in lambda b: b['x'] / b['z']."
        )
    params, loadings = fit.params, fit.root.loadings
    values = _values(function, fit, params)
    errors = np.sqrt(squared_norms(loadings) * fit.dispersion)
    sizes = np.abs(params)
    steps = np.maximum(
        _STEP * np.where(sizes > _LEAST_STEP * errors, np.fmin(sizes, errors), errors),
        _LEAST_STEP * sizes,
    )
    gradients, unit = np.zeros((len(values), len(params))), np.eye(1, len(params))[0]

    def slope(j: int, step: float) -> Array:
        up, down = (params + sign * step * np.roll(unit, j) for sign in (1, -1))
        return (_values(function, fit, up) - _values(function, fit, down)).to_numpy() / (
            up[j] - down[j]
        )

    for j in np.flatnonzero(steps > 0).tolist():
        if (wide := slope(j, steps[j])).any():
            gradients[:, j] = (4 * slope(j, steps[j] / 2) - wide) / 3
    found = combinations(fit, values.to_numpy(), gradients @ loadings)
    if not (found.errors > 0).all():
        warn(
            "The delta method gives no test for some values: the function is undefined or flat at "
            "the estimates, or uses a coefficient that has no error. Try bootstrap."
        )
    return found.frame(alpha, values.index)
