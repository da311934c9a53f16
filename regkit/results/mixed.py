"""The result of a mixed model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.errors import RegkitError, listing, suggestion
from regkit.estimators.mixed import variances
from regkit.estimators.mixed.groupings import Grouping
from regkit.estimators.mixed.record import MixedFit
from regkit.inference.wald import Estimates
from regkit.linear.mixed.anova import anova
from regkit.linear.mixed.findings import checks, standardised_residuals
from regkit.report.diagnosis import Diagnosis
from regkit.report.mixed import MixedComparison, boundary_notes, check_labels, mixed_summary
from regkit.report.plots import mixed as plots
from regkit.report.plots.residuals import against_of
from regkit.report.prediction import Prediction
from regkit.report.render import Document
from regkit.results.base import Result
from regkit.results.inference import InferenceResult
from regkit.results.members import measure, of_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MixedResult(InferenceResult):
    """A fitted mixed model. `params` and the tests concern its fixed part."""

    _fit: MixedFit
    _holders, _comparison = ("MixedLM",), MixedComparison
    _record = MixedFit

    scale = of_fit("dispersion", "The residual variance.")
    reml = of_fit("reml", "Whether the fit, and so `llf`, is by restricted maximum likelihood.")
    icc = measure("icc", "The random effects' share of the variance that the fixed part leaves.")
    rsquared_marginal = measure("rsquared_marginal", "The fixed part's share of the variance.")
    rsquared_conditional = measure("rsquared_conditional", "That of fixed and random together.")
    fe_params, bse_fe = InferenceResult.params, InferenceResult.bse
    converged = True  # a fit that does not converge is refused

    @property
    def singular(self) -> bool:
        """Whether a variance is estimated as zero, or some effects as perfectly correlated."""
        return any(boundary_notes(self._fit))

    @property
    def df(self) -> pd.Series:
        """Satterthwaite's degrees of freedom for each coefficient."""
        return self._by_coefficient(self._estimates.df + 0 * self._fit.params)

    def _names(self, grouping: Grouping) -> list[str]:
        intercept = grouping.name if self._fit.ported else "Intercept"
        return [intercept if name == "Intercept" else name for name in grouping.names]

    @property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of a group's effects. With several factors, labels start with theirs."""
        groupings = self._fit.groupings
        labels = [
            (g.name, name) if groupings[1:] else name for g in groupings for name in self._names(g)
        ]
        index = pd.Index(labels)
        return pd.DataFrame(block_diag(*(g.in_units for g in groupings)), index, index)

    def _by_group(self, covariances: bool) -> dict[Any, Any]:
        found, groupings = {}, self._fit.groupings
        for k, grouping in enumerate(groupings):
            names, labels = pd.Index(self._names(grouping)), grouping.index[grouping.order]
            for label, effects, covariance in zip(
                labels, *variances.predicted_effects(self._fit, k)
            ):
                found[(grouping.name, label) if groupings[1:] else label] = (
                    pd.DataFrame(covariance, names, names)
                    if covariances
                    else pd.Series(effects, names)
                )
        return found

    @property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each group's predicted effects, by its label; with several factors, by (factor, label).
        `group_effects` gives them as a table, with standard errors."""
        return self._by_group(covariances=False)

    @property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        """The conditional covariance of each of `random_effects`."""
        return self._by_group(covariances=True)

    def _factor(self, by: str | None) -> int:
        names = [grouping.name for grouping in self._fit.groupings]
        if by is None and len(names) > 1:
            raise RegkitError(f"Say which groups: by must be one of {listing(names)}.")
        if by is not None and by not in names:
            raise RegkitError(f"The model has no groups {by!r}. {suggestion(str(by), names)}")
        return 0 if by is None else names.index(by)

    def group_effects(self, by: str | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """The predicted random effects with their conditional standard errors, a row for each.

        Parameters
        ----------
        by : str, optional
            The grouping factor, if there are several; a nested one is named as "a:b".
        alpha : float
            One minus the level of the intervals.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit().group_effects().columns.tolist()
        ['job', 'effect', 'estimate', 'std_error', 'conf_low', 'conf_high']
        """
        grouping = self._fit.groupings[k := self._factor(by)]
        effects, covariances = variances.predicted_effects(self._fit, k)
        errors = np.sqrt(np.einsum("gii->ig", covariances).clip(0))
        found = Estimates(effects.T.ravel(), errors.ravel(), np.inf)
        labels = grouping.index[np.tile(grouping.order, len(errors))].to_frame(index=False)
        columns = ["effect", "estimate", "std_error", "conf_low", "conf_high"]
        values = np.repeat(self._names(grouping), len(effects)), found.values, found.errors
        table = pd.DataFrame(dict(zip(columns, (*values, *found.interval(alpha)))))
        return pd.concat([labels, table], axis=1)

    @property
    def variance_components(self) -> pd.DataFrame:
        """Each standard deviation and correlation, beside the variance or covariance."""
        return variances.components(self._fit)

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Profile-likelihood intervals for the standard deviations and correlations.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit().variance_intervals().index.tolist()
        [('job', 'sd(Intercept)'), ('Residual', 'sd')]
        """
        return variances.intervals(self._fit, alpha)

    def anova(self, type: int | str = 2) -> pd.DataFrame:
        """F-tests by term, with Satterthwaite's degrees of freedom.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all
            others, with sum-to-zero contrasts. lmerTest's default is 3.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit().anova().columns.tolist()
        ['df', 'df_denom', 'F', 'PR(>F)']
        """
        return anova(self._fit, type)

    def predict(self, exog: Frame | None = None, *, population: bool = False) -> pd.Series:
        """Predict the mean of new rows, with the effects of the groups that the fit has seen.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit. Without a factor's column, all its
            groups count as new.
        population : bool
            Leave out all random effects.

        Examples
        --------
        >>> result, row = rk.MixedLM("wage ~ educ + (1 | job)", data).fit(), {"educ": [12]}
        >>> result.predict(row | {"job": ["prof"]}).item() > result.predict(row).item()
        True
        """
        fixed_part = Result(replace(self._fit, population=True))
        return fixed_part.predict(exog) if population else super().predict(exog)

    def get_prediction(
        self, exog: Frame | None = None, *, weights: PerRow | None = None, population: bool = False
    ) -> Prediction:
        """Predict with intervals, for the mean of the row's groups and for a new observation.

        A new group adds the variance of its effects to both.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows, as for `predict`.
        weights : str, float, Series or array, optional
            The new rows' precision weights, unless they have the fit's column of weights.
        population : bool
            Give the mean over all groups, and an observation from a new one.

        Examples
        --------
        >>> result = rk.MixedLM("wage ~ educ + (1 | job)", data).fit()
        >>> known, new = result.get_prediction({"educ": [12, 12], "job": ["prof", "?"]}).se_mean
        >>> bool(known < new)
        True
        """
        fit = replace(self._fit, population=population, saved_errors=self._fit.effect_errors)
        return Prediction(fit, exog, weights)

    def summary(self, alpha: float = 0.05, **options: Any) -> Document:
        """The fit's statistics, the fixed effects, the variances, and notes.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit().summary().tables[2].data[0]
        ['Groups', 'Random effect', 'Variance', 'Std. dev.']
        """
        return mixed_summary(self._fit, super().summary(alpha, **options))

    def _row_measures(self) -> dict[str, Array]:
        scaled, leverage = standardised_residuals(fit := self._fit)
        fixed = {".fixed": fit.rows.linear_index(fit.predictor)}
        return super()._row_measures() | fixed | {".hat": leverage, ".std_resid": scaled}

    def diagnose(self) -> Diagnosis:
        """Check the rows' residuals and the groups' effects, and say what to do about each fault.

        Examples
        --------
        >>> result = rk.MixedLM("wage ~ educ + (1 | job)", data).fit()
        >>> "mundlak: job" in result.diagnose().tests.index
        True
        """
        found = checks(self._verified)
        found = replace(found, notes=[*found.notes, *boundary_notes(self._fit)])
        return Diagnosis(self._fit, found, check_labels(found.tests.index))

    def plot(self, ax: Any = None) -> Any:
        """Four panels: three of the rows' residuals, and one of the groups' effects.

        Examples
        --------
        >>> len(rk.MixedLM("wage ~ educ + (1 | job)", data).fit().plot().axes)
        4
        """
        return plots.panels(self._verified, ax)

    def plot_residuals(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit().plot_residuals("job").get_xlabel()
        'job'
        """
        return against_of(self._fit, plots.residuals(self._verified), against, ax)

    def plot_random_effects(
        self, by: str | None = None, *, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """A caterpillar plot: the groups in order, with a panel for each random effect.

        Parameters
        ----------
        by, alpha
            As for `group_effects`.
        ax : Axes or list of Axes, optional

        Examples
        --------
        >>> len(rk.MixedLM("wage ~ educ + (educ | firm)", data).fit().plot_random_effects().axes)
        2
        """
        grouping = self._fit.groupings[self._factor(by)]
        return plots.caterpillar(grouping, self.group_effects(by, alpha=alpha), ax)
