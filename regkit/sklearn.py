"""A formula model as a scikit-learn regressor. Needs the ``sklearn`` extra."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from regkit.arrays import Array
from regkit.data.columns import Column
from regkit.data.table import Table, as_table
from regkit.errors import RegkitError
from regkit.formula.parsing import response_of
from regkit.inference.prediction import logged_response
from regkit.models.least_squares import OLS, WLS
from regkit.results import Result

__all__ = ["FormulaRegressor"]


def _table(X: Any) -> Table:
    if isinstance(X, np.ndarray | list):
        X = pd.DataFrame(X).add_prefix("x")
    return as_table(X)


def _same_values(a: Column, b: Column) -> bool:
    return not (a.is_text or b.is_text) and np.array_equal(a.numbers, b.numbers, equal_nan=True)


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """A regkit model for ``Pipeline``, ``cross_val_score`` and ``GridSearchCV``.

    Parameters
    ----------
    formula : str
        The `y` given to `fit` becomes the column that the response names. A logged response is
        predicted on y's own scale. The columns of an array are ``x0``, ``x1`` and so on.
    estimator : callable, optional
        An estimator class, ``rk.stepwise`` or ``rk.best_subset``; by default least squares.
    alpha, l1_ratio : float, optional
        Passed on if given. They stand apart from `options` so that a grid can name them.
    options : dict, optional
        Other settings. Pass the formula's own functions as ``{"context": {...}}``.

    Attributes
    ----------
    result_ : Result

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> model = FormulaRegressor("wage ~ educ + C(job)", rk.Ridge)
    >>> GridSearchCV(model, {"alpha": [1, 1e6]}).fit(data, data["wage"]).best_params_
    {'alpha': 1}
    """

    def __init__(
        self,
        formula: str = "y ~ .",
        estimator: Any = None,
        *,
        alpha: float | None = None,
        l1_ratio: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.estimator = formula, estimator
        self.alpha, self.l1_ratio, self.options = alpha, l1_ratio, options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. As everywhere in scikit-learn, rows are matched by position."""
        table = _table(X)
        names = table.names
        if y is not None:
            response, y = response_of(self.formula), np.asarray(y)
            table, attached = table.attach(y[:, 0] if y.shape[1:] == (1,) else y, "y")
            if response in names and not _same_values(
                table.column(response), table.column(attached)
            ):
                raise RegkitError(
                    f"X has a column {response!r} that is not the target. Give the response "
                    "another name in the formula, as in 'target ~ .'."
                )
            table = table.with_named(response, table.column(attached).series)
        given: dict[str, Any] = {"alpha": self.alpha, "l1_ratio": self.l1_ratio}
        given["weights"] = None if sample_weight is None else np.asarray(sample_weight)
        given = {name: value for name, value in given.items() if value is not None}
        if twice := given.keys() & (self.options or {}).keys():
            raise RegkitError(
                f"{min(twice)} is given both in options and apart from it. Give it once."
            )
        settings = {"context": {}, **(self.options or {}), **given}
        estimator = self.estimator or OLS
        model = (WLS if estimator is OLS and "weights" in settings else estimator)(
            self.formula, table, **settings
        )
        result = model if isinstance(model, Result) else model.fit()
        transformed = result._fit.design.formula.expressions[0].direct is None
        if transformed and logged_response(result._fit) is None:
            raise RegkitError(
                f"Predictions of {result._fit.design.response} could not be scored against y. Use "
                "a plain or logged response, or scikit-learn's TransformedTargetRegressor."
            )
        self.result_, self._scale = result, "original" if transformed else "model"
        self.n_features_in_ = len(names)
        if not isinstance(X, np.ndarray | list):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def predict(self, X: Any) -> Array:
        """Predict on the scale of `y`."""
        check_is_fitted(self)
        table = _table(X)
        if isinstance(X, np.ndarray | list) and len(table.names) != self.n_features_in_:
            raise RegkitError(
                f"X has {len(table.names)} columns, but the model was fitted on "
                f"{self.n_features_in_}."
            )
        return self.result_.predict(table, scale=self._scale).to_numpy(copy=True)
