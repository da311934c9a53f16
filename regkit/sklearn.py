"""A formula model as a scikit-learn regressor. Needs the ``sklearn`` extra."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import Column
from regkit.data.frames import as_table
from regkit.data.table import Table
from regkit.errors import RegkitError
from regkit.formula.logged import logged_response
from regkit.formula.parsing import response_of
from regkit.models.least_squares import OLS, WLS
from regkit.models.penalised import ElasticNet, Ridge
from regkit.models.ported.linear import ols, wls
from regkit.results.base import Result

__all__ = ["FormulaRegressor"]


def _is_frame(X: object) -> bool:
    is_mapping = isinstance(X, Mapping) and not sparse.issparse(X)
    return is_mapping or hasattr(X, "columns")


def _columns(X: Any) -> list[Array]:
    """The columns of an array. Those of objects may each have a type of their own."""
    mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
    X = check_array(np.array(X, object) if mixed else X, "csc", dtype=None, ensure_all_finite=False)
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > limits.CELLS:
            raise RegkitError(
                f"A sparse X is made dense, and {X.shape[0]:,} rows of {X.shape[1]:,} columns are "
                f"past the limit of {limits.CELLS:,} cells. Pass the categories themselves."
            )
        X = X.toarray()
    return list(X.T)


def _features(table: Table) -> tuple[str, ...]:
    return table.names[: len(table.names) - len(table.levels)]


def _same_values(a: Column, b: Column) -> bool:
    return not (a.is_text or b.is_text) and np.array_equal(a.numbers, b.numbers, equal_nan=True)


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """A regkit model for ``Pipeline``, ``cross_val_score`` and ``GridSearchCV``.

    Parameters
    ----------
    formula : str
        The `y` given to `fit` becomes the column that the response names. A logged response is
        predicted on y's own scale. The columns of an array are ``x0``, ``x1`` and so on, or
        after a fit on a frame, those of that frame in order.
    estimator : callable, optional
        An estimator class, ``rk.stepwise`` or ``rk.best_subset``. By default least squares, with
        a ridge penalty if `alpha` is given, and an elastic net if `l1_ratio` is.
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
        estimator: Callable[..., Any] | None = None,
        *,
        alpha: float | None = None,
        l1_ratio: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.estimator = formula, estimator
        self.alpha, self.l1_ratio, self.options = alpha, l1_ratio, options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(
        self, X: object, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. As everywhere in scikit-learn, rows are matched by position."""
        table = as_table(X if _is_frame(X) else {f"x{i}": c for i, c in enumerate(_columns(X))})
        names, response = _features(table), None
        if y is None:
            with suppress(RegkitError):
                response = response_of(self.formula)
            if response is not None and response not in table:
                raise RegkitError(
                    "FormulaRegressor requires y to be passed, but the target y is None, and X has "
                    f"no column {response!r}."
                )
        else:
            response = response_of(self.formula)
            table, attached = table.attach(column_or_1d(y, warn=True), "y")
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
        default = ElasticNet if "l1_ratio" in given else Ridge if "alpha" in given else OLS
        estimator = self.estimator or default
        if estimator in (OLS, ols) and "weights" in settings:
            estimator = WLS if estimator is OLS else wls
        model = estimator(self.formula, table, **settings)
        result: Any = model if isinstance(model, Result) else model.fit()
        transformed = result._fit.design.formula.expressions[0].direct is None
        if transformed and logged_response(result._fit.design) is None:
            raise RegkitError(
                f"Predictions of {result._fit.design.response} could not be scored against y. Use "
                "a plain or logged response, or scikit-learn's TransformedTargetRegressor."
            )
        self.result_, self._scale = result, "original" if transformed else "model"
        self._names, self.n_features_in_ = names, len(names)
        self.__dict__.pop("feature_names_in_", None)
        if _is_frame(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def predict(self, X: object) -> Array:
        """Predict on the scale of `y`. Columns are matched by name if both sides have names."""
        check_is_fitted(self)
        if not (_is_frame(X) and hasattr(self, "feature_names_in_")):
            table = as_table(X) if _is_frame(X) else None
            columns = (
                _columns(X)
                if table is None
                else [table.column(n).series.array for n in _features(table)]
            )
            if len(columns) != self.n_features_in_:
                raise RegkitError(
                    f"X has {len(columns)} features, but FormulaRegressor is expecting "
                    f"{self.n_features_in_} features as input."
                )
            if table is None or set(_features(table)) != set(self._names):
                X = dict(zip(self._names, columns))
        return self.result_.predict(as_table(X), scale=self._scale).to_numpy(copy=True)
