"""The results of the ordinal and multinomial models."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.data.table import snapshot
from regkit.estimators.classes.record import ClassFit
from regkit.fit import Fit
from regkit.inference.prediction import linear_predictor, means
from regkit.linear.diagnostics.parallel import examine
from regkit.report.diagnosis import Diagnosis
from regkit.report.probabilities import Probabilities
from regkit.results.base import Holders
from regkit.results.likelihood import LikelihoodTests
from regkit.results.members import measure
from regkit.runtime import cached_property

_MOVED = 1e-3  # on the index, where separation moves rows by whole units


def _misses(fit: Fit) -> Array:
    return (fit.rows.response[:, None] == np.arange(len(fit.link.outcomes))) - means(fit, fit.rows)


def _confusion(fit: Fit) -> Array:
    rows, count = fit.rows, len(fit.link.outcomes)
    cells = rows.response.astype(np.intp) * count + means(fit, rows).argmax(axis=1)
    return np.bincount(cells, rows.frequencies, count**2).reshape(count, count)


def _log_odds(labels: pd.Index, fit: Fit) -> pd.DataFrame:
    return pd.DataFrame(_finite_index(fit), fit.rows.index, labels)


def _finite_index(fit: Fit) -> Array:
    index = linear_predictor(fit, fit.rows)
    for rival in fit.rivals:  # an index that separation moves has no estimate
        index[np.abs(fit.rows.linear_index(rival) - index) > _MOVED] = np.nan
    return index


def _latent(fit: ClassFit) -> pd.Series:
    first = fit.params[fit.positions[0, 0]]
    return pd.Series(_finite_index(fit)[:, 0] + first, fit.rows.index)


class ClassResult(LikelihoodTests):
    """A result with a probability for each class. Its predictions have a column for each, and
    its effects and adjusted means a row."""

    _holders: ClassVar[Holders] = "the ordinal models", "MNLogit"
    _fit: ClassFit
    _record = ClassFit

    deviance = measure("deviance", "Minus twice the log-likelihood.")
    null_deviance = measure("null_deviance", "The deviance with no slopes.")
    llnull = measure("llnull", "The log-likelihood with no slopes.")
    llr = measure("llr", "The likelihood-ratio statistic of all slopes.")
    llr_pvalue = measure("llr_pvalue", "The p-value of `llr`, which assumes classical errors.")
    prsquared = measure("prsquared", "McFadden's pseudo-R².")

    @property
    def classes(self) -> list[Any]:
        """The classes, from the lowest or the reference on."""
        return list(self._fit.link.classes)

    @property
    def mu(self) -> pd.DataFrame:
        """The probabilities in the rows used."""
        return snapshot(self._mu)

    @cached_property
    def _resid(self) -> Any:
        return self._by_row(_misses, "Computing residuals")

    def get_prediction(self, exog: Frame | None = None) -> Probabilities:  # type: ignore[override]
        """The probability of each class, with its standard error and interval.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.

        Examples
        --------
        >>> rk.MNLogit("job ~ wage", data).fit().get_prediction().conf_int().shape
        (200, 3, 2)
        """
        return Probabilities(self._fit, exog)

    def pred_table(self) -> pd.DataFrame:
        """How many observations of each class (the rows) have each as their likeliest.

        Examples
        --------
        >>> int(rk.MNLogit("job ~ wage", data).fit().pred_table().sum().sum())
        200
        """
        counts = self._verified.reduce("Counting predictions", _confusion).astype(np.int64)
        return pd.DataFrame(
            counts, *(pd.Index(self.classes, name=n) for n in ("observed", "predicted"))
        )

    def _row_measures(self) -> dict[str, Array]:
        chances = means(fit := self._fit, fit.rows)
        likeliest = pd.Categorical.from_codes(
            chances.argmax(axis=1), self.classes, fit.link.ordered
        )
        return {".fitted": likeliest} | {
            f".prob_{label}": column for label, column in zip(self.classes, chances.T)
        }


class OrderedResult(ClassResult):
    """The result of OrderedLogit or OrderedProbit."""

    _holders = ("the ordinal models",)

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        return isinstance(fit, ClassFit) and fit.link.ordered

    def diagnose(self) -> Diagnosis:
        """Check that the slopes are the same at every threshold, in all and term by term. For the
        logit, that is the assumption of proportional odds.

        Examples
        --------
        >>> rk.OrderedLogit("I(educ // 4) ~ wage", data).fit().diagnose().tests.index[0]
        'parallel_slopes'
        """
        size = "indexes up to {:.2f} apart".format
        labels = {f"parallel {term}": ("", term, size) for term in self._fit.design.formula.labels}
        labels["parallel_slopes"] = "Parallel slopes", "All terms", size
        return Diagnosis(self._fit, examine(self._verified), labels)

    @property
    def thresholds(self) -> pd.Series:
        """The last of `params`: where the latent index passes from one class to the next."""
        return self.params.iloc[-self._fit.link.indexes :]

    @property
    def fittedvalues(self) -> pd.Series:
        """The latent index of the rows used, on the scale of the thresholds."""
        return self._verified.map(
            "Computing fitted values", _latent, partial(pd.Series, dtype=float)
        )


class MultinomialResult(ClassResult):
    """The result of MNLogit, whose coefficients come with a column for each equation."""

    _holders = ("MNLogit",)

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        return isinstance(fit, ClassFit) and not fit.link.ordered

    @property
    def _equations(self) -> pd.Index:
        labels = self.classes[1:]
        return pd.RangeIndex(len(labels)) if self._fit.numbered else pd.Index(labels)

    @property
    def _pairs(self) -> pd.MultiIndex:
        design = self._fit.design
        levels = pd.Index(self.classes[1:]), design.index
        codes = np.divmod(np.arange(len(self._fit.params)), len(design.names))
        return pd.MultiIndex(levels, codes, names=[design.response, None], verify_integrity=False)

    def _by_coefficient(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values[self._fit.positions], self._fit.design.index, self._equations)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1, by class and then coefficient.

        Examples
        --------
        >>> rk.MNLogit("job ~ wage", data).fit().conf_int().loc["prof"].shape
        (2, 2)
        """
        return super().conf_int(alpha).set_axis(self._pairs)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients, by class and then coefficient.

        Examples
        --------
        >>> rk.MNLogit("job ~ wage", data).fit().cov_params().shape
        (4, 4)
        """
        return super().cov_params().set_axis(self._pairs).set_axis(self._pairs, axis=1)

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The log-odds of each class against the first, in the rows used."""
        like = partial(pd.DataFrame, columns=self._equations, dtype=float)
        return self._verified.map(
            "Computing fitted values", partial(_log_odds, self._equations), like
        )
