"""What deleting each row would change, without refitting."""

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import listing, warn
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.distributions import small_f_pvalues, t_pvalue
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.projection import (
    leverage_rounding,
    orthonormal_rows,
    outside,
    quadratic_form,
)
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import remove
from regkit.runtime import cached_property

# Shares of a sum of squares: left by a subtraction that lost its digits, and by rounding alone.
_CANCELLED, _ROUNDING = 1e-6, 1e-27


class Influence:
    """Leverage and deletion diagnostics, with statsmodels' names.

    Arrays have a value for each row used in the fit. Under WLS and GLS they describe deleting
    the row from that fit, with the weights or the covariance held fixed. With frequencies, they
    describe deleting one of the row's observations.

    Attributes
    ----------
    hat_matrix_diag : ndarray
        Leverage.
    resid_studentized_internal, resid_studentized_external : ndarray
        Residuals over their standard errors, estimated with and without the row.
    cooks_distance : tuple of ndarray
        The distances, and their tail areas in the F distribution.
    dffits : tuple
        The scaled changes in the fitted values, and the usual threshold.
    dfbetas : ndarray
        The scaled change in each coefficient.

    Examples
    --------
    >>> round(float(full.get_influence().hat_matrix_diag.sum()), 6)
    5.0
    """

    def __init__(self, fit: LinearFit, quiet: bool = False) -> None:
        self._fit, rows = fit, fit.source.in_memory("Measuring influence")
        self.index, self._residuals = rows.index, rows.per_observation(fit.whitened_residuals())
        if rows.whitening is not None:
            self._residuals = rows.whitening.conditional(self._residuals[:, None])[:, 0]
            leverage = squared_norms(self._rows)
        else:
            form = quadratic_form(fit, rows.count)
            leverage = rows.each(lambda _, block: form(block))
        if fit.absorbed:
            leverage += absorption_of(fit).leverage
        if rows.frequencies is not None:
            leverage /= rows.frequencies
        self.exact = exact = leverage > 1 - leverage_rounding(fit)
        self.hat_matrix_diag = np.where(exact, 1.0, leverage)
        self._left = np.where(exact, np.nan, 1 - leverage)
        self._scale = fit.scale or np.nan
        if exact.any() and not quiet and fit.ssr:
            warn(
                f"The model fits row {listing(self.index[exact][:6].tolist())} exactly (leverage "
                "1), so the deletion measures there are NaN."
            )

    @cached_property
    def _rows(self) -> Array:
        self._fit.source.verify()
        q, whitening = orthonormal_rows(self._fit), self._fit.rows.whitening
        return self._fit.rows.per_observation(q) if whitening is None else whitening.conditional(q)

    @cached_property
    def resid_studentized_internal(self) -> Array:
        return self._residuals / np.sqrt(self._scale * self._left)

    @cached_property
    def _deleted_scale(self) -> Array:
        fit = self._fit
        left = fit.ssr - self._residuals**2 / self._left
        for row in np.flatnonzero(left < _CANCELLED * fit.ssr)[:10]:
            fit.source.verify()
            # The row holds nearly all of the sum of squares, so the difference has lost its digits.
            dummy = outside(fit, fit.rows.weigh(np.eye(1, fit.rows.count, row).T))
            rest = remove(dummy / np.linalg.norm(dummy), fit.whitened_residuals())
            left[row] = rest @ rest
        rounding = _ROUNDING * fit.uncentered_tss
        return np.where(left > rounding, left, np.nan) / (fit.df_resid - 1 or np.nan)

    @property
    def sole_residuals(self) -> Array:
        """Rows without which the fit would be perfect, so that no variance is left to judge by."""
        undefined = np.isnan(self._deleted_scale) & ~self.exact
        return np.flatnonzero(undefined & (self._fit.df_resid > 1) & (self._fit.ssr > 0))

    @cached_property
    def resid_studentized_external(self) -> Array:
        return self._residuals / np.sqrt(self._deleted_scale * self._left)

    @cached_property
    def distances(self) -> Array:
        """Cook's distances alone."""
        return (
            self.resid_studentized_internal**2
            * self.hat_matrix_diag
            / self._left
            / (self._fit.df or np.nan)
        )

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        return self.distances, small_f_pvalues(self.distances, self._fit.df, self._fit.df_resid)

    @property
    def dffits(self) -> tuple[Array, float]:
        values = self.resid_studentized_external * np.sqrt(self.hat_matrix_diag / self._left)
        return values, 2 * (self._fit.df / self._fit.nobs) ** 0.5

    @property
    def dfbetas(self) -> Array:
        loadings = self._fit.root.loadings
        norms = np.sqrt(squared_norms(loadings))
        changes = (loadings / np.where(norms > 0, norms, np.nan)[:, None]) @ self._rows.T
        changes *= self._residuals / self._left / np.sqrt(self._deleted_scale)
        return changes.T

    @property
    def dfbeta(self) -> Array:
        """The change in each coefficient, in its own units."""
        norms = np.sqrt(squared_norms(self._fit.root.loadings))
        return self.dfbetas * np.outer(np.sqrt(self._deleted_scale), norms)

    @property
    def resid_press(self) -> Array:
        """Each row's residual from the fit without it."""
        return self._residuals / self._left

    @property
    def cov_ratio(self) -> Array:
        """The determinant of the coefficients' covariance without each row, over that with it."""
        return (self._deleted_scale / self._scale) ** self._fit.df / self._left

    @property
    def dffits_internal(self) -> tuple[Array, float]:
        values = self.resid_studentized_internal * np.sqrt(self.hat_matrix_diag / self._left)
        return values, self.dffits[1]

    # statsmodels' other names.
    resid = property(lambda self: self._residuals.copy())
    resid_studentized = property(lambda self: self.resid_studentized_internal)
    sigma2_not_obsi = property(lambda self: self._deleted_scale.copy())
    ess_press = property(lambda self: float(self.resid_press @ self.resid_press))
    hat_diag_factor = property(lambda self: self.hat_matrix_diag / self._left)
    influence = property(lambda self: self._residuals * self.hat_diag_factor)
    resid_var = property(lambda self: self._scale * self._left)
    resid_std = property(lambda self: np.sqrt(self.resid_var))
    params_not_obsi = property(lambda self: self._fit.params - self.dfbeta)

    def summary_table(self) -> pd.DataFrame:
        """The measures that statsmodels prints under this name, as a frame."""
        response = self._fit.rows.response
        table = self.summary_frame().iloc[:, -6:]
        table.insert(0, "fitted", response - self._fit.residuals())
        table.insert(0, "endog", response)
        return table

    def summary_frame(self) -> pd.DataFrame:
        """All measures, on the data's index."""
        internal = self.resid_studentized_internal
        names = [f"dfb_{name}" for name in self._fit.design.names]
        return pd.DataFrame(self.dfbetas, self.index, names, copy=False).assign(
            cooks_d=self.distances,
            standard_resid=internal,
            hat_diag=self.hat_matrix_diag,
            dffits_internal=self.dffits_internal[0],
            student_resid=self.resid_studentized_external,
            dffits=self.dffits[0],
        )

    def outlier_pvalues(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The p-values of the studentised residuals, plain and with Bonferroni's correction."""
        studentised = self.resid_studentized_external
        plain = t_pvalue(studentised[rows], self._fit.df_resid - 1)
        return plain, np.minimum(plain * (self._fit.nobs - np.isnan(studentised).sum()), 1.0)


def largest(values: Array, count: int) -> Array:
    """The positions of the values furthest from zero, furthest first."""
    size = np.nan_to_num(np.abs(values), nan=-1.0)
    top = np.argpartition(size, -count)[-count:] if len(size) > count else np.arange(len(size))
    top = top[size[top] >= 0]
    return top[np.argsort(-size[top], kind="stable")]
