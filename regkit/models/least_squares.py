"""OLS, WLS and GLS."""

from dataclasses import replace
from typing import Any

import numpy as np

from regkit.data.arguments import Frame, PerRow
from regkit.errors import RegkitError
from regkit.estimators.error_structure import AR1, checked_sigma, fit_ar1, fit_dense, fit_feasible
from regkit.estimators.least_squares import least_squares, refuse_absorbed
from regkit.fit import Fit
from regkit.models.base import Estimator, open_data
from regkit.sample.opening import whole_table
from regkit.sample.protocol import Sample


class LeastSquares(Estimator):
    _feasible = False  # whether the weights are estimated

    def estimate(self, sample: Sample) -> Fit:
        return least_squares(sample)

    @property
    def _is_least_squares(self) -> bool:
        own = type(self).estimate in (OLS.estimate, WLS.estimate, GLS.estimate)
        return own and not self._feasible


class OLS(LeastSquares):
    """Ordinary least squares.

    Parameters
    ----------
    formula : str
        Such as ``"wage ~ educ + C(job)"``. Factors after a ``|`` are absorbed.
    data : DataFrame
    **options
        As for `Estimator`, without ``weights``.

    Examples
    --------
    >>> rk.OLS("wage ~ educ | firm", data).fit().params.index.tolist()
    ['educ']
    """

    def __init__(self, formula: str, data: Frame, **options: Any) -> None:
        if "weights" in options:
            raise TypeError("OLS() has no keyword 'weights'. Use rk.WLS.")
        super().__init__(formula, data, **options)


class WLS(LeastSquares):
    """Weighted least squares.

    Parameters
    ----------
    formula : str
    data : DataFrame
    weights : str, Series or array
        Proportional to one over each error's variance. "feasible" estimates them, from a
        regression of the log squared residuals on the regressors.
    **options
        As for `Estimator`.

    Examples
    --------
    >>> rk.WLS("wage ~ educ", data, weights="feasible").fit().nobs
    200
    """

    def __init__(
        self, formula: str, data: Frame, weights: PerRow | None = None, **options: Any
    ) -> None:
        table = open_data(formula, data)
        self._feasible = isinstance(weights, str) and weights == "feasible"
        if self._feasible and "feasible" in table.names:
            raise RegkitError(
                "weights='feasible' could mean the column of that name. Rename the column to "
                "estimate the weights, or pass data['feasible'] to use it."
            )
        super().__init__(formula, table, weights=None if self._feasible else weights, **options)

    def estimate(self, sample: Sample) -> Fit:
        if self._feasible:
            return fit_feasible(sample.in_memory("Estimating weights"))
        return least_squares(sample, "WLS")


class GLS(LeastSquares):
    """Generalised least squares.

    Parameters
    ----------
    formula : str
    data : DataFrame
    sigma : array, Series, str or AR1
        The errors' covariance up to a factor: a matrix with a row and column for each row of the
        data, its diagonal (which may be a column's name), or `AR1`.
    **options
        As for `Estimator`.

    Examples
    --------
    >>> abs(rk.GLS("wage ~ educ", data, sigma=rk.AR1()).fit().rho) < 1
    True
    """

    def __init__(self, formula: str, data: Frame, sigma: Any = None, **options: Any) -> None:
        table, diagonal = open_data(formula, data), None
        if isinstance(sigma, AR1):
            for role in ("time", "group"):
                if (value := getattr(sigma, role)) is not None:
                    table, name = table.attach(value, role)
                    named: dict[str, Any] = {role: name}
                    sigma = replace(sigma, **named)
        elif sigma is not None:
            if not isinstance(sigma, str) and np.ndim(sigma) != 1:
                sigma = checked_sigma(sigma, whole_table(table, "A dense sigma").index)
            if isinstance(sigma, str) or np.ndim(sigma) == 1:
                (table, diagonal), sigma = table.attach(sigma, "sigma"), None
        self._sigma = sigma
        super().__init__(formula, table, weights=diagonal, **options)
        self.__dict__["_reader"] = replace(self._reader, variances=diagonal is not None)

    def estimate(self, sample: Sample) -> Fit:
        if self._sigma is None:
            return least_squares(sample, "GLS")
        refuse_absorbed(sample, "Correlated errors")
        rows = sample.in_memory("GLS with correlated errors")
        return (
            fit_ar1(rows, self._sigma)
            if isinstance(self._sigma, AR1)
            else fit_dense(rows, self._sigma)
        )
