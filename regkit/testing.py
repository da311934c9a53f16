"""The conformance check for estimators."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regkit.api import cross_validate, load, table
from regkit.arrays import Array
from regkit.errors import RegkitError, RegkitWarning
from regkit.inference.scores import Scores
from regkit.models.base import Estimator

Response = Callable[[Array, np.random.Generator], Array]

_FORMULA = "y ~ a + b + g"
# Sandwich errors on this many rows are within this factor of the estimates' spread over so many
# samples, unless the scores or the bread are wrong.
_ROWS, _FACTOR, _SAMPLES = 400, 1.3, 150


def _simulated(rows: int, seed: int, response: Response) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(5, 2, rows)})
    data["g"], data["fold"] = np.resize(["p", "q", "r"], rows), np.arange(rows) % 4
    y = 1 + 2 * data["a"] + 0.5 * data["b"] + (data["g"] == "q") + random.normal(size=rows)
    return data.assign(y=response(y.to_numpy(), random))


def _numbers(y: Array, random: np.random.Generator) -> Array:
    return y


def _zeros_and_ones(y: Array, random: np.random.Generator) -> Array:
    return (y + 2 * random.logistic(size=len(y)) > 3.8).astype(float)


def _positive_counts(y: Array, random: np.random.Generator) -> Array:
    return 1.0 + random.poisson(np.exp(y / 4))


def _close(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-5, atol=1e-7)


class _Checks:
    """Each check returns whether the rule in its docstring holds."""

    def __init__(self, estimator: type[Estimator], settings: dict[str, Any]) -> None:
        self.estimator, self.settings = estimator, settings
        for self.response in (_numbers, _zeros_and_ones, _positive_counts, _numbers):
            self.data = _simulated(80, 0, self.response)
            with contextlib.suppress(Exception):  # the first kind of response that it accepts
                self.fit()
                break

    def fit(self, data: pd.DataFrame | None = None, formula: str = _FORMULA) -> Any:
        return self.estimator(formula, self.data if data is None else data, **self.settings).fit()

    def check_labels(self) -> bool:
        """There is one finite coefficient for each column of the design."""
        params = self.fit().params
        return (
            sorted(params.index) == ["Intercept", "a", "b", "g[T.q]", "g[T.r]"]
            and params.notna().all()
        )

    def check_repeats(self) -> bool:
        """Fitting changes neither the model nor the data, and gives the same result each time."""
        data = self.data.copy()
        model = self.estimator(_FORMULA, data, **self.settings)
        before = set(vars(model))
        same = model.fit().params.equals(model.fit().params)
        return same and data.equals(self.data) and set(vars(model)) == before

    def check_factor_only(self) -> bool:
        """The fit does not depend on the order of the rows, or on incomplete rows."""
        padded = pd.concat([self.data, self.data.head(5).assign(a=np.nan)])
        result = self.fit()
        order_matters = getattr(result, "cv", None) is not None or hasattr(result, "rho")
        shuffled = self.data if order_matters else self.data.sample(frac=1, random_state=0)
        return all(_close(self.fit(other).params, result.params) for other in (padded, shuffled))

    def check_intercept(self) -> bool:
        """Adding a constant to the response moves only the intercept, if there is no link."""
        if not self.fit()._fit.link.is_linear:
            return True
        moved = self.fit(self.data.assign(y=self.data["y"] + 100)).params - self.fit().params
        return _close(moved, [100, 0, 0, 0, 0])

    def check_predictions(self) -> bool:
        """Predictions for the fitted rows equal the fitted values."""
        result = self.fit()
        return _close(result.predict(self.data), result.predict())

    def check_awkward_columns(self) -> bool:
        """Constant and repeated columns, and more columns than rows, give finite fitted values."""
        data = self.data.assign(constant=3.0, twin=self.data["a"])
        extra = pd.DataFrame(np.random.default_rng(1).normal(size=(80, 120))).add_prefix("x")
        results = [self.fit(data, f"{_FORMULA} + constant + twin"), self.fit(data, "y ~ 0 + a + b")]
        with contextlib.suppress(RegkitError):  # a clear refusal is an answer too
            results.append(self.fit(extra.assign(y=data["y"]), "y ~ ."))
        return all(np.isfinite(result.predict()).all() for result in results)

    def check_reports(self) -> bool:
        """summary, table and cross_validate work."""
        result = self.fit()
        shown = "g[T.q]" in str(result.summary()) and "g[T.q]" in str(table([result]))
        return shown and np.isfinite(cross_validate(result, cv="fold").rmse)

    def check_saving(self) -> bool:
        """A saved model gives the same summary and predictions."""
        result, new = self.fit(), _simulated(9, 1, self.response)
        with tempfile.TemporaryDirectory() as folder:
            result.save(Path(folder, "model.json"))
            loaded = load(Path(folder, "model.json"))
        return str(loaded.summary()) == str(result.summary()) and _close(
            loaded.predict(new), result.predict(new)
        )

    def check_scores(self) -> bool:
        """The scores add up to zero at the estimates."""
        fit = self.fit()._fit
        if fit.sampling is None or fit.search is not None:
            return True
        scores = Scores(fit, raw=False).matrix()
        # A loss with corners, such as the absolute error, leaves a few rows' worth.
        return bool(
            (np.abs(scores.sum(axis=0)) <= np.abs(scores).max() * scores.shape[1] / 2).all()
        )

    def check_errors(self) -> bool:
        """Standard errors from the scores and bread match the estimates' spread over samples."""
        if not hasattr(self.fit(), "bse"):
            return True
        results = [self.fit(_simulated(_ROWS, seed, self.response)) for seed in range(_SAMPLES)]
        spread = np.std([result.params for result in results], axis=0)
        errors = [[r.bse, r.get_robustcov_results("HC0").bse] for r in results[:20]]
        return bool((np.abs(np.log(np.mean(errors, axis=0) / spread)) < np.log(_FACTOR)).all())

    def check_keywords(self) -> bool:
        """An unknown keyword is a TypeError."""
        try:
            self.estimator(_FORMULA, self.data, **{**self.settings, "no_such_setting": 1})
        except TypeError:
            return True
        return False


def check_estimator(estimator: type[Estimator], **settings: Any) -> None:
    """Check on simulated data that an estimator keeps the contract of `Estimator`.

    The response is numeric or, if the estimator refuses that, 0 and 1, or counts.

    Parameters
    ----------
    estimator : type
        A subclass of `Estimator`.
    **settings
        Passed to its constructor.

    Raises
    ------
    RegkitError
        Lists each rule that is broken.

    Examples
    --------
    >>> rk.check_estimator(rk.Ridge, lam=2)
    """
    if not (isinstance(estimator, type) and issubclass(estimator, Estimator)):
        raise RegkitError("check_estimator takes a subclass of rk.Estimator, not an instance.")
    with warnings.catch_warnings(action="ignore", category=RegkitWarning):
        checks, broken = _Checks(estimator, settings), []
    for name, check in vars(_Checks).items():
        if name.startswith("check_"):
            try:
                with warnings.catch_warnings(action="ignore", category=RegkitWarning):
                    if not check(checks):
                        broken.append(check.__doc__)
            except Exception as error:
                broken.append(f"{check.__doc__} ({type(error).__name__}: {error})")
    if broken:
        raise RegkitError("\n- ".join([f"{estimator.__name__} breaks these rules:", *broken]))
