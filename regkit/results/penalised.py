"""The results of Ridge, Lasso and the elastic net."""

from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from regkit.arrays import Array
from regkit.estimators.likelihood_path.fitting import PenalisedLikelihoodFit
from regkit.fit import Fit, Penalty
from regkit.linear.standardised import standardising
from regkit.report.plots import estimates
from regkit.results.base import Holders, Result
from regkit.results.linear import LinearResult
from regkit.results.members import measure, only_if

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _has_grid(fit: Fit) -> bool:
    return fit.penalty is not None and len(fit.penalty.alphas) > 1


_GRID = "a penalised fit over several penalties does"


class PenalisedResult(Result):
    """A result with a penalty, and its path."""

    _holders: ClassVar[Holders] = "Ridge", "Lasso", "ElasticNet"

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        return fit.penalty is not None and super()._serves(fit)

    @property
    def _penalty(self) -> Penalty:
        assert self._fit.penalty is not None
        return self._fit.penalty

    @property
    def _scales(self) -> Array:
        """What standardises each slope."""
        raise NotImplementedError

    @property
    def lam(self) -> float:
        """The penalty, on the scale of the residual sum of squares, or of the deviance."""
        return self._penalty.lam

    @property
    def alpha(self) -> float:
        """The penalty, on scikit-learn's scale or, with a family, on glmnet's."""
        return self._penalty.alpha

    @property
    def converged(self) -> bool:
        """Whether every solution on the penalty path meets the optimality conditions."""
        return self._penalty.converged

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each alpha, from the largest down."""
        penalty = self._penalty
        return pd.DataFrame(
            penalty.path, pd.Index(penalty.alphas, name="alpha"), self._fit.design.index, copy=True
        )

    @property
    def cv(self) -> pd.DataFrame | None:
        """The cross-validated ``mean_error`` and ``std_error`` of each ``alpha``, if computed."""
        penalty = self._penalty
        if penalty.errors is None:
            return None
        return pd.DataFrame(
            dict(zip(["alpha", "mean_error", "std_error"], [penalty.alphas, *penalty.errors]))
        )

    @only_if(_has_grid, _GRID)
    def plot_path(self, ax: "Axes | None" = None) -> "Axes":
        """The standardised coefficients of a penalised fit at each penalty.

        Examples
        --------
        >>> rk.Ridge("wage ~ educ + exper", data).fit().plot_path().get_xscale()
        'log'
        """
        return estimates.path(self._fit, self._scales, ax)

    @only_if(_has_grid, _GRID)
    def plot_cv(self, ax: "Axes | None" = None) -> "Axes":
        """The cross-validated error of a penalised fit at each penalty.

        Examples
        --------
        >>> rk.Ridge("wage ~ educ + exper", data).fit().plot_cv().get_xlabel()
        'alpha'
        """
        return estimates.validation_curve(self._fit, ax)


class PenalisedLinearResult(PenalisedResult, LinearResult):
    """The result of penalised least squares."""

    @property
    def _scales(self) -> Array:
        return standardising(self._fit)


class PenalisedLikelihoodResult(PenalisedResult):
    """The result of a penalised family."""

    _fit: PenalisedLikelihoodFit
    _record = PenalisedLikelihoodFit

    deviance = measure("deviance", "The deviance, without the penalty.")
    null_deviance = measure("null_deviance", "The deviance of the constant and any offset alone.")
    prsquared = measure("prsquared", "McFadden's pseudo-R².", "models of discrete responses do")

    @property
    def mu(self) -> pd.Series:
        """The fitted means of the rows used, on the data's index; lazy for a Dask frame."""
        return self.predict()

    @property
    def _scales(self) -> Array:
        return self._fit.spreads[int(self._fit.design.formula.intercept) :]

    @property
    def _standardised(self) -> Array:
        return self._fit.params[int(self._fit.design.formula.intercept) :] * self._scales
