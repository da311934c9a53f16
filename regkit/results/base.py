"""What every result has."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.columns import spread_out
from regkit.data.table import snapshot
from regkit.errors import Unavailable, checking_keywords, suggestion, warn
from regkit.fit import Fit
from regkit.inference import prediction, validation
from regkit.inference.bootstrap import bootstrap
from regkit.inference.covariance import same_covariance
from regkit.inference.few_clusters import QUICK, with_effective_clusters
from regkit.inference.fixed_effects import recovered_effects
from regkit.report import frames
from regkit.report.checks import Deletion
from regkit.report.hypotheses import Comparison
from regkit.report.plots import estimates
from regkit.report.ported import retitled
from regkit.report.render import Document
from regkit.report.resampling import Bootstrap
from regkit.report.summary import all_warnings, short_formula, summary
from regkit.results import effects, import_all, ported, time
from regkit.results.members import Optional, measure, of_fit, only_if, part
from regkit.runtime import cached_property
from regkit.sample.opening import with_trimmed_table
from regkit.sample.protocol import Sample
from regkit.storage import files

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Served = type[Fit] | tuple[type[Fit], ...]
Holders = tuple[str, ...]
# What other libraries call some members.
_ELSEWHERE = {
    **dict.fromkeys(["coef", "coef_", "coefs", "coefficients", "fixef"], "params"),
    **dict.fromkeys(["se", "std_errors", "stderr"], "bse"),
    **dict.fromkeys(["r2", "r_squared"], "rsquared"),
    "residuals": "resid", "fitted": "fittedvalues", "vcov": "cov_params", "confint": "conf_int",
    "ranef": "random_effects", "rmse": "score", "emmeans": "adjusted_means",
}  # fmt: skip


def listed(labels: Any) -> list[Any]:
    is_one = isinstance(labels, tuple) or not pd.api.types.is_list_like(labels)
    return [labels] if is_one else list(labels)


def _labelled(function: Callable[[Any], Array], fit: Fit) -> pd.Series | pd.DataFrame:
    return prediction.by_outcome(fit, function(fit), fit.rows.index)


def _means(fit: Fit) -> Array:
    return prediction.means(fit, fit.rows)


def _check_keywords_of(kind: type) -> None:
    for name, member in list(vars(kind).items()):
        if not name.startswith("_") and inspect.isfunction(member):
            setattr(kind, name, checking_keywords(member))


class Result:
    """A fitted model, and the base of each kind's own class.

    It never changes. If the arrays behind its data are edited, what needs the rows is refused.
    Names follow statsmodels; docs/estimators.md lists them.

    Examples
    --------
    >>> result = rk.OLS("wage ~ educ + exper", data).fit()
    >>> result.params.index.tolist()
    ['Intercept', 'educ', 'exper']
    """

    _kinds: ClassVar[list[type["Result"]]] = []
    _record: ClassVar[Served] = Fit  # the kinds of fit that it serves
    _holders: ClassVar[Holders] = ()  # who has this class's members, for those that ask in vain
    _comparison: ClassVar[type[Comparison] | None] = None  # for a chain that has such a result

    def __init__(self, fit: Fit, model: Any = None) -> None:
        self._fit, self._model = fit, model

    def __init_subclass__(cls) -> None:
        _check_keywords_of(cls)
        Result._kinds.append(cls)

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        """Whether this class suits a fit. The most derived that does is chosen."""
        return isinstance(fit, cls._record)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # with its own reason for failing
        if holder := ported.holder(self, name):
            return getattr(holder, name)
        import_all()
        if kinds := [kind for kind in Result._kinds if name in vars(kind)]:
            if self._fit.sampling is None and all(hasattr(kind, "bse") for kind in kinds):
                raise self._fit.without_inference(name)
            holders = ", ".join(dict.fromkeys(each for kind in kinds for each in kind._holders))
            raise Unavailable(f"This {self._fit.method} fit has no {name}, which is for {holders}.")
        known = [name for name in dir(self) if not name.startswith("_")]
        meant = _ELSEWHERE[name] if _ELSEWHERE.get(name) in known else name
        raise AttributeError(f"A result has no {name!r}. {suggestion(meant, known)}")

    _results = property(ported.Unlabelled)  # where statsmodels' functions look for arrays

    def __dir__(self) -> list[str]:
        members = ((name, inspect.getattr_static(self, name)) for name in super().__dir__())
        return [n for n, m in members if not isinstance(m, Optional) or m.applies(self._fit)]

    def __reduce__(self) -> tuple[Any, ...]:
        fit = self._fit
        if self._model is not None:
            fit = replace(fit, source=with_trimmed_table(fit.sample("Pickling")))
        return type(self), (fit, self._model)

    def __repr__(self) -> str:
        return f"<{self._fit.method} result: {short_formula(self._fit, 60)}; {self.nobs:,} rows>"

    @property
    def _verified(self) -> Any:
        """The fit, for a call that reads its rows."""
        self._fit.source.verify()
        return self._fit

    @property
    def _reported(self) -> Fit:
        """The fit for tables, with any measures that are worked out on first use."""
        return self._fit

    def _announced(self, already: Sequence[str] = ()) -> Self:
        for message in all_warnings(self._fit):
            if message not in already:
                warn(message)
        return self

    @property
    def model(self) -> Any:
        """The estimator that made this result."""
        if self._model is None:
            raise Unavailable("A saved model has no estimator, which needs the rows. Fit it again.")
        return self._model

    @property
    def formula(self) -> str:
        """The formula; after a search, the chosen one."""
        return self._fit.design.formula.text

    nobs = of_fit("nobs", "The number of rows used.")
    df_model = of_fit("df_model", "The number of parameters, less one for a constant.")
    df_resid = of_fit("df_resid", "The residual degrees of freedom.")
    llf = measure("llf", "The log-likelihood.", "models with a likelihood do")
    aic = measure("aic", "Akaike's criterion.", "models with a likelihood do")
    bic = measure("bic", "Schwarz's criterion.", "models with a likelihood do")

    event_study, pretrend_test, plot_event_study = map(
        time.of_events, (time.event_study, time.pretrend_test, time.plot_event_study)
    )

    marginal_effects, adjusted_means = effects.marginal_effects, effects.adjusted_means
    plot_effect, plot_adjusted_means = effects.plot_effect, effects.plot_adjusted_means
    plot_marginal_effects = effects.plot_marginal_effects

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values.copy(), self._fit.index, copy=False)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's units; NaN for a collinear column."""
        return self._by_coefficient(self._fit.params)

    def _by_row(self, function: Callable[[Any], Array], purpose: str) -> Any:
        return self._verified.map(
            purpose, partial(_labelled, function), partial(prediction.no_rows, self._fit)
        )

    @cached_property
    def _resid(self) -> Any:
        return self._by_row(lambda fit: fit.rows.response - _means(fit), "Computing residuals")

    @cached_property
    def _mu(self) -> Any:
        return self._by_row(_means, "Computing fitted values")

    @property
    def resid(self) -> pd.Series:
        """The residuals of the rows used, on the data's index; lazy for a Dask frame."""
        return snapshot(self._resid)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted values of the rows used, on the data's index; lazy for a Dask frame."""
        return snapshot(self._mu)

    @part(lambda fit: fit.source.reader.weights, "a weighted fit does")
    def weights(self) -> pd.Series:
        """Each row's weight, on the data's whole index; NaN for rows left out."""
        rows = self._verified.source.in_memory("Listing weights")
        values = spread_out(rows.precisions, rows.positions, len(rows.table), np.nan)
        return pd.Series(values, rows.table.index, copy=True)

    @part(lambda fit: fit.absorbed, "a fit with absorbed effects does")
    def fixed_effects(self) -> dict[str, pd.Series]:
        """The absorbed effects by level. The first holds the constant; the others start at 0."""
        return recovered_effects(self._fit)

    def predict(self, exog: Frame | None = None) -> pd.Series:
        """Predict the mean of new rows.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.

        Returns
        -------
        Series
            A value for every row, on the same index; NaN where a predictor is missing.

        Examples
        --------
        >>> len(small.predict({"educ": [12, 16]}))
        2
        """
        return snapshot(self._mu) if exog is None else self._of_new_rows(exog, prediction.means)

    def _of_new_rows(
        self, data: Frame, function: Callable[..., Array], needs: Sequence[str] = ()
    ) -> Any:
        of_table = partial(prediction.for_each_row, function)
        like = partial(prediction.no_rows, self._fit)
        return prediction.on_new_data(self._fit, data, of_table, like, needs)

    def score(self, data: Frame, *, weights: PerRow | None = None) -> pd.Series:
        """The errors on test data: ``rmse``, ``mae``, ``r2``, and ``nobs``, the complete rows.

        Parameters
        ----------
        data : DataFrame
            Rows with the response, which is scored as the formula writes it.
        weights : str, Series or array, optional
            By default every row counts alike.

        Examples
        --------
        >>> bool(np.isclose(small.score(data)["r2"], small.rsquared))
        True
        """
        return validation.score(self._fit, data, weights)

    def refit(
        self, formula: str | None = None, *, drop: object = (), dummy: object = ()
    ) -> "Result":
        """Fit again with the same estimator, data and covariance, but with changes.

        Parameters
        ----------
        formula : str, optional
            Another formula. In ". ~ . + z", each dot stands for that side of this one.
        drop : list, optional
            Index labels of rows to leave out.
        dummy : list, optional
            Index labels of rows that each get a dummy, which is 0 in new data.

        Examples
        --------
        >>> small.refit("winsorize(wage) ~ educ", dummy=[7]).params.index.tolist()
        ['Intercept', 'educ', 'row 7']
        """
        drop, dummy = ([] if isinstance(x, tuple) and not x else listed(x) for x in (drop, dummy))
        self._verified.sample("Refitting")
        return self._refitted(self.model._changed(self._fit, formula, drop, dummy))

    def _refitted(self, model: Any) -> "Result":
        return result_of(same_covariance(model._fit(), self._fit), model)._announced()

    def _widened(self, terms: str | Sequence[str]) -> Sample:
        """The rows of the model with more terms."""
        self._verified.sample("add1")
        formula = self._fit.design.formula.written(extra=" + ".join(listed(terms)))
        return self.model._changed(self._fit, formula, [], [])._read()

    def bootstrap(
        self, reps: int = 999, seed: int | None = 0, groups: PerRow | None = None
    ) -> Bootstrap:
        """Refit on rows or clusters drawn with replacement, repeating any search or tuning.

        Parameters
        ----------
        reps : int
            The number of draws.
        seed : int or None
        groups : str, Series or array, optional
            The clusters to draw whole; by default those of the covariance, or else single rows.

        Examples
        --------
        >>> full.bootstrap(reps=99, groups="firm").conf_int().shape
        (5, 2)
        """
        table = self._verified.source.in_memory("The bootstrap").table
        model = self.model._replaced(_table=table)
        how = model._read(), model._estimated, model._is_least_squares
        return Bootstrap(self._fit, bootstrap(self._fit, *how, reps, seed, groups), seed)

    def without(self, rows: object) -> Deletion:
        """Refit without some rows, and show what moved.

        Parameters
        ----------
        rows : list
            Their index labels.

        Examples
        --------
        >>> full.without([3, 17]).table.columns.tolist()
        ['before', 'after', 'change', 'change_in_se']
        """
        after = self.refit(drop=listed(rows))
        return Deletion(self._fit, after._fit, after, listed(rows))

    @property
    def _standardised(self) -> Array:
        return np.zeros(0)

    @cached_property
    def _summarised(self) -> Fit:
        return with_effective_clusters(self._fit, QUICK)

    def summary(
        self,
        alpha: float = 0.05,
        *,
        exponentiate: bool = False,
        title: str | None = None,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        slim: bool = False,
    ) -> Document:
        """The coefficients, the fit's statistics, and notes on what needs attention.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        exponentiate : bool
            Show odds or rate ratios.
        title, yname, xname : optional
            A title, a name for the response, and a list of names for the coefficients.
        slim : bool
            Leave out the likelihood and the criteria.

        Returns
        -------
        Document
            Prints as text and shows as HTML in a notebook. It also has ``as_text``, ``as_html``,
            ``as_latex`` and ``as_markdown``.

        Examples
        --------
        >>> print(full.summary())
        OLS: wage ~ educ + exper + C(job)
        ...
        """
        standardised = self._standardised if self._fit.covariance is None else np.zeros(0)
        whole = summary(self._summarised, alpha, standardised, exponentiate)
        return retitled(whole, title, yname, xname, slim)

    def tidy(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each coefficient; with `exponentiate`, for each odds or rate ratio.

        Examples
        --------
        >>> full.tidy().columns.tolist()
        ['term', 'estimate', 'std_error', 'statistic', 'p_value', 'conf_low', 'conf_high']
        """
        return frames.tidy(self._fit, alpha, exponentiate)

    def glance(self) -> pd.DataFrame:
        """One row for the model.

        Examples
        --------
        >>> int(full.glance().loc[0, "nobs"])
        200
        """
        return frames.glance(self._reported)

    def _row_measures(self) -> dict[str, Array]:
        fitted = _means(self._fit)
        return {".fitted": fitted, ".resid": self._fit.rows.response - fitted}

    def augment(self) -> pd.DataFrame:
        """The rows used, with fitted values, residuals and influence beside them.

        Examples
        --------
        >>> full.augment().columns[-5:].tolist()
        ['.fitted', '.resid', '.hat', '.cooksd', '.std_resid']
        """
        self._verified.source.in_memory("augment")
        return frames.augment(self._fit, self._row_measures())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a JSON file, atomically and without its rows. See `regkit.load`.

        Examples
        --------
        >>> full.save(folder / "wage.json")
        """
        files.save(self._summarised, path)

    def plot_coefficients(
        self,
        *,
        keep: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        alpha: float = 0.05,
        exponentiate: bool = False,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The slopes with their intervals. `regkit.plot_coefficients` takes several models.

        Examples
        --------
        >>> len(full.plot_coefficients(drop="C(job)").get_yticks())
        2
        """
        return estimates.coefficients(
            [self._fit], [""], keep, drop, alpha, ax, labels, exponentiate
        )

    @part(lambda fit: fit.search and fit.search.kind == "steps", "the result of stepwise does")
    def steps(self) -> pd.DataFrame:
        """The moves of a stepwise search."""
        return self._trace()

    @part(lambda fit: fit.search and fit.search.kind == "subsets", "the result of best_subset does")
    def subsets(self) -> pd.DataFrame:
        """The best model of each size, from a best-subset search."""
        return self._trace()

    def _trace(self) -> pd.DataFrame:
        assert self._fit.search is not None
        return self._fit.search.trace.copy()

    @only_if(lambda fit: fit.search, "the result of stepwise or best_subset does")
    def plot_selection(self, ax: "Axes | None" = None) -> "Axes":
        """The criterion along a stepwise search, or for the best subset of each size.

        Examples
        --------
        >>> rk.best_subset("wage ~ educ + exper", data).plot_selection().get_ylabel()
        'BIC'
        """
        return estimates.search(self._fit, ax)


_check_keywords_of(Result)


def result_of(fit: Fit, model: Any = None) -> Any:
    """The result of the class that suits a fit."""
    suited = [kind for kind in Result._kinds if kind._serves(fit)]
    return max(suited, key=lambda kind: len(kind.__mro__), default=Result)(fit, model)
