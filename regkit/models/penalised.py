"""Ridge, Lasso and ElasticNet."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import regkit.results.penalised  # noqa: F401
from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.errors import RegkitError, check_choice, shown
from regkit.estimators.glm import estimate
from regkit.estimators.likelihood_path.fitting import fit_penalised_likelihood
from regkit.estimators.penalised import fit_penalised
from regkit.estimators.penalty_path import Settings
from regkit.fit import Fit
from regkit.models.base import open_data
from regkit.models.families import WithFamily
from regkit.sample.folds import fold_rule
from regkit.sample.protocol import Sample


def _penalties(name: str, given: ArrayLike | None) -> Array | None:
    if given is None:
        return None
    values = np.ravel(given)
    if (
        values.dtype.kind not in "fiu"
        or not len(values)
        or not ((values >= 0) & (values < np.inf)).all()
    ):
        raise RegkitError(
            f"{name} must be a finite number that is not negative, or a list of them; got "
            f"{shown(given)}. Leave it out to have cross-validation choose."
        )
    return np.unique(values.astype(float))[::-1]


class Penalised(WithFamily):
    _method: str
    _l1_ratio: float | None

    def __init__(
        self,
        formula: str,
        data: Frame,
        *,
        family: object = "gaussian",
        lam: ArrayLike | None = None,
        alpha: ArrayLike | None = None,
        standardize: bool = True,
        unpenalized: str | Sequence[str] = (),
        cv: int | PerRow | None = None,
        seed: int | None = None,
        groups: PerRow | None = None,
        time: PerRow | None = None,
        rule: str = "min",
        **options: Any,
    ) -> None:
        if lam is not None and alpha is not None:
            raise RegkitError("lam and alpha are two scales of the same penalty. Give only one.")
        check_choice("rule", rule, ("min", "1se"))
        check_choice(
            "standardize",
            bool(standardize) if isinstance(standardize, np.bool_) else standardize,
            (True, False),
        )
        lams, alphas = _penalties("lam", lam), _penalties("alpha", alpha)
        table = open_data(formula, data).in_order(time, None)
        folds, grid = None, alphas if lams is None else lams
        about_folds = any(setting is not None for setting in (cv, seed, groups))
        if grid is None or len(grid) > 1 or about_folds or rule != "min":
            table, folds = fold_rule(table, 10 if cv is None else cv, seed, groups, None)
        super().__init__(formula, table, family=family, **options)
        self._is_linear = self._family.name == "gaussian" and self._link.is_linear
        if self._estimates_alpha:
            raise RegkitError(
                "A penalised negative binomial needs its dispersion. Give dispersion=, as from "
                "rk.NegativeBinomial on a smaller model, or use family='poisson'."
            )
        if not self._is_linear and grid is not None and not grid.all():
            raise RegkitError("With a family the penalty must be positive. For none, use rk.GLM.")
        self._unpenalized = unpenalized if isinstance(unpenalized, str) else tuple(unpenalized)
        self._reader.formula.find(self._unpenalized, "unpenalized")
        self._settings = Settings(
            self._method, self._l1_ratio, alphas, lams, bool(standardize), (), folds, rule
        )

    def estimate(self, sample: Sample) -> Fit:
        exempt = sample.design.formula.find(self._unpenalized, "unpenalized")
        settings = replace(self._settings, unpenalized=tuple(exempt))
        if self._is_linear:
            return fit_penalised(sample, settings)
        model = estimate.Settings(self._family, self._link, self._trials, self._quasi)
        return fit_penalised_likelihood(sample, settings, model)


class Ridge(Penalised):
    """Least squares with the penalty ``lam * sum(b**2)`` on the slopes.

    Parameters
    ----------
    formula : str
    data : DataFrame
    family : str, optional
        Any of `GLM`'s, with its ``link``, ``event``, ``trials``, ``exposure`` and ``offset``. The
        deviance then replaces the sum of squares, in the fit and in cross-validation, and `alpha`
        is glmnet's lambda.
    lam, alpha : float or list of float, optional
        The penalty under either name, or a grid to choose from by cross-validation. By default
        the grid is made from the data.
    standardize : bool
        Penalise the slopes of standardised columns. They are reported in the data's units.
    unpenalized : str or list of str
        Terms to exempt. The intercept always is.
    cv : int, str, Series or array, optional
        The number of folds (10), each row's fold, or "loo" to leave one row out at a time.
    seed : int, optional
        For shuffling rows into folds; 0 by default.
    groups, time : str, Series or array, optional
        Keep each group within one fold. Or give the model's time: folds then train only on
        earlier times, unless `groups`, `seed` or labels in `cv` ask for others.
    rule : {"min", "1se"}
        Choose the smallest error, or the largest penalty within a standard error of it.
    **options
        ``weights``, ``subset``, ``missing`` and ``context``, as for `Estimator`.

    Examples
    --------
    >>> rk.Ridge("wage ~ educ + exper + C(job)", data, cv="loo").fit().cv.shape
    (100, 3)
    """

    _method, _l1_ratio = "Ridge", None


class Lasso(Penalised):
    """Least squares with the penalty ``lam * sum(abs(b))`` on the slopes, which zeroes some.

    Parameters
    ----------
    formula : str
    data : DataFrame
    lam, alpha : float or list of float, optional
        ``alpha = lam / (2 * n)`` is the scale of scikit-learn and glmnet, where n is the sum of
        the weights.
    **options
        As for `Ridge`.

    Examples
    --------
    >>> float(rk.Lasso("wage ~ educ + exper", data, alpha=100).fit().params["educ"])
    0.0
    >>> chances = rk.Lasso("I(wage > 12) ~ educ + exper", data, family="binomial", alpha=0.01).fit()
    >>> bool(chances.predict().between(0, 1).all())
    True
    """

    _method, _l1_ratio = "Lasso", 1.0


class ElasticNet(Penalised):
    """A mix of the Lasso and Ridge penalties, on scikit-learn's scale.

    Parameters
    ----------
    formula : str
    data : DataFrame
    l1_ratio : float
        The Lasso's share: the penalty is
        ``lam * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``.
    **options
        As for `Lasso`.

    Examples
    --------
    >>> rk.ElasticNet("wage ~ educ + exper", data, l1_ratio=0.5, alpha=0.1).fit().lam
    40.0
    """

    _method = "ElasticNet"

    def __init__(self, formula: str, data: Frame, *, l1_ratio: float = 0.5, **options: Any) -> None:
        if not isinstance(l1_ratio, numbers.Real) or not 0 <= float(l1_ratio) <= 1:
            raise RegkitError(f"l1_ratio must be a number from 0 to 1; got {shown(l1_ratio)}.")
        self._l1_ratio = float(l1_ratio)
        super().__init__(formula, data, **options)
