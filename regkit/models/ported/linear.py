"""The lower-case names of least squares."""

import numpy as np
from numpy.typing import ArrayLike

from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.errors import checking_keywords
from regkit.models.least_squares import GLS, OLS, WLS
from regkit.models.ported.base import Ported


class _Linear(Ported):
    @property
    def weights(self) -> Array:
        """The precision of each row used."""
        rows = self._rows
        return np.ones(rows.count) if rows.precisions is None else rows.precisions.copy()

    @property
    def wexog(self) -> Array:
        """`exog`, times the roots of the weights."""
        return self.exog * np.sqrt(self.weights)[:, None]

    @property
    def wendog(self) -> Array:
        """`endog`, times the roots of the weights."""
        return self.endog * np.sqrt(self.weights)

    @property
    def pinv_wexog(self) -> Array:
        """The pseudo-inverse of `wexog`."""
        return np.linalg.pinv(self.wexog)

    @checking_keywords
    def predict(self, params: ArrayLike, exog: Frame | None = None) -> Array:
        """A design matrix times coefficients. To predict from a frame, use the result's own.

        Examples
        --------
        >>> rk.ols("wage ~ educ", data).predict([1, 2], [[1, 3]]).tolist()
        [7]
        """
        return np.dot(self.exog if exog is None else exog, params)


class ols(_Linear, OLS):
    """`OLS` for code from statsmodels, with its arguments and its order of terms.

    Parameters
    ----------
    formula, data, subset
        As for `Estimator`.
    drop_cols : list of str, optional
        Numeric terms to leave out, though rows that lack them still go.
    eval_env : dict or int, optional
        The formula's ``context``; -1 for none.
    **options
        As for the model in capitals.

    Examples
    --------
    >>> rk.ols("wage ~ educ + C(job)", data).fit().params.index.tolist()
    ['Intercept', 'C(job)[T.prof]', 'C(job)[T.service]', 'educ']
    """


class wls(_Linear, WLS):
    """`WLS` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.wls("wage ~ exper", data, weights=1 / data["educ"]).fit().nobs
    200
    """


class gls(Ported, GLS):
    """`GLS` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.gls("wage ~ exper", data, sigma=data["educ"]).fit().nobs
    200
    """
