"""A generalised linear model as the weighted least squares that it solves at its estimates."""

import numpy as np

from regkit.arrays import Array
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.problem import Problem
from regkit.estimators.least_squares import least_squares
from regkit.estimators.newton import Linearised
from regkit.inference.prediction import linear_predictor
from regkit.linear.diagnostics.influence import Influence
from regkit.runtime import cached_property
from regkit.sample.rows import Rows


def at_estimates(fit: LikelihoodFit) -> tuple[Rows, Linearised]:
    """The rows as they were read, and their working residuals. The weights are the expected
    information, as in R, whatever the fit's errors use."""
    rows = fit.source.in_memory("Measuring influence")
    plain = rows.under(rows)
    loss = Problem(plain, fit.family, fit.link, fit.weighted_mean).newton(observed=False).loss
    return plain, Linearised(loss, fit.finite, fit.limit)


class GLMInfluence(Influence):
    """What one step of Newton's method makes of deleting each row, with statsmodels' names.

    Residuals are Pearson's, and the dispersion is held at the fit's.

    Attributes
    ----------
    hat_matrix_diag : ndarray
        Leverage; zero in a separated row.
    resid_studentized : ndarray
        The residuals over their standard errors.
    cooks_distance, dffits, dfbetas
        As for least squares.
    """

    def __init__(self, fit: LikelihoodFit, quiet: bool = False) -> None:
        plain, residuals = at_estimates(fit)
        self.working = least_squares(plain.working(residuals))
        super().__init__(self.working, quiet)
        rows, self._undefined = fit.rows, np.isnan(fit.params)
        self.linear_index = linear_predictor(fit, rows, quiet=True)
        self._residuals = rows.by_precision(fit.row_pearson(rows.response, self.linear_index))
        self.resid_pearson, self._scale = self._residuals, fit.dispersion or np.nan

    @cached_property
    def _deleted_scale(self) -> Array:
        return np.full(len(self.index), self._scale)

    @property
    def dfbetas(self) -> Array:
        return np.where(self._undefined, np.nan, super().dfbetas)
