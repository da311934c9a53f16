"""The results of fits whose loss is a sum of squares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.errors import RegkitError, check_choice
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.collinearity import condition_number
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.nested import nested_tests
from regkit.linear.anova import anova
from regkit.linear.diagnostics.findings import examine
from regkit.linear.diagnostics.influence import Influence
from regkit.linear.original_scale import original_means
from regkit.linear.selection.tables import add_table, drop_table
from regkit.linear.standardised import standardised, standardising
from regkit.report.diagnosis import Diagnosis
from regkit.report.plots import residuals
from regkit.results import time
from regkit.results.base import Holders, Result
from regkit.results.inference import InferenceResult
from regkit.results.members import measure, of_fit, only_if
from regkit.results.ported import outlier_table
from regkit.runtime import cached_property

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _fitted(fit: LinearFit) -> Array:
    return fit.rows.response - fit.residuals()


def _weighted_residuals(fit: LinearFit) -> Array:
    return fit.rows.per_observation(fit.whitened_residuals())


def _errors_under(kind: str) -> Any:
    doc = f"The standard errors under the {kind} covariance."
    return property(lambda self: self.get_robustcov_results(kind).bse, doc=doc)


class LinearResult(Result):
    """A result with sums of squares."""

    _fit: LinearFit
    _holders: ClassVar[Holders] = "OLS", "WLS", "GLS", "Ridge", "Lasso", "ElasticNet"
    _record = LinearFit

    rsquared = measure("rsquared", "R², centred if the columns span a constant.")
    rsquared_adj = measure("rsquared_adj", "R², adjusted for the number of parameters.")
    rsquared_within = measure(
        "rsquared_within",
        "R² of what the absorbed effects leave.",
        "a fit with absorbed effects does",
    )
    ssr = of_fit("ssr", "The weighted sum of squared residuals.")
    centered_tss = of_fit("centered_tss", "The response's sum of squares about its mean.")
    uncentered_tss = of_fit("uncentered_tss", "The response's sum of squares about zero.")
    scale = mse_resid = of_fit("scale", "The residual variance.")

    @property
    def ess(self) -> float:
        """The explained sum of squares."""
        return self._fit.tss - self.ssr

    @property
    def mse_model(self) -> float:
        """The explained sum of squares per degree of freedom."""
        return self.ess / (self.df_model or np.nan)

    @property
    def mse_total(self) -> float:
        """The total sum of squares per degree of freedom."""
        return self._fit.tss / (self.df_resid + self.df_model or np.nan)

    @cached_property
    def _resid(self) -> Any:
        return self._by_row(LinearFit.residuals, "Computing residuals")

    @cached_property
    def _mu(self) -> Any:
        return self._by_row(_fitted, "Computing fitted values")

    @property
    def wresid(self) -> pd.Series:
        """The residuals after weighting or whitening."""
        return self._by_row(_weighted_residuals, "Computing residuals")

    @property
    def resid_pearson(self) -> pd.Series:
        """`wresid` over the residual standard error."""
        return self.wresid / (self.scale**0.5 or np.nan)

    def predict(
        self, exog: Frame | None = None, *, scale: str = "model", weights: PerRow | None = None
    ) -> pd.Series:
        """Predict for new rows.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.
        scale : {"model", "original"}
            With "original", undo a logged response, by Duan's smearing estimate of its mean.
        weights : str, float, Series or array, optional
            For that, the new rows' precision weights, unless they have the fit's column of them.

        Returns
        -------
        Series
            A value for every row, on the same index; NaN where a predictor is missing.

        Examples
        --------
        >>> len(small.predict({"educ": [12, 16]}))
        2
        """
        check_choice("scale", scale, ("model", "original"))
        if scale == "model":
            return super().predict(exog)
        function = original_means(self._fit, weights)
        if exog is None:
            return self._by_row(lambda fit: function(fit, fit.rows), "Computing fitted values")
        return self._of_new_rows(exog, function, [weights] if isinstance(weights, str) else [])

    @property
    def _standardised(self) -> Array:
        return self._fit.params[int(self._fit.factor.columns.intercept) :] * standardising(
            self._fit
        )

    def _row_measures(self) -> dict[str, Array]:
        errors = self._fit.residuals()
        return {".fitted": self._fit.rows.response - errors, ".resid": errors}

    def standardized(self, alpha: float = 0.05) -> pd.DataFrame:
        """The slopes in standard deviations of the response per standard deviation of each column.

        Examples
        --------
        >>> slope = small.standardized()["estimate"].iloc[0]
        >>> bool(np.isclose(slope, data["wage"].corr(data["educ"])))
        True
        """
        return standardised(self._verified, alpha)

    vif = only_if(lambda fit: fit.curvature, "a fit with fewer columns than rows does")(
        InferenceResult.vif
    )

    def plot(self, ax: Any = None) -> Any:
        """The four classic residual panels. `ax` holds four axes; the figure is returned.

        Examples
        --------
        >>> len(full.plot().axes)
        4
        """
        return residuals.panels(self._verified, ax)

    def plot_residuals(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> full.plot_residuals("job").get_xlabel()
        'job'
        """
        return residuals.against_of(
            self._fit, residuals.of_least_squares(self._verified), against, ax
        )


class LeastSquaresResult(InferenceResult, LinearResult):
    """The result of OLS, WLS, GLS or a search."""

    _holders = "OLS", "WLS", "GLS"

    forecast, plot_forecast = time.forecast, time.plot_forecast
    acf, plot_acf = time.acf, time.plot_acf
    breusch_godfrey, ljung_box = time.breusch_godfrey, time.ljung_box
    HC0_se, HC1_se, HC2_se, HC3_se = map(_errors_under, ("HC0", "HC1", "HC2", "HC3"))
    rho = only_if(lambda fit: fit.rho is not None, "GLS with sigma=rk.AR1() does")(
        of_fit("rho", "The correlation of successive errors, under AR(1).")
    )

    @property
    def condition_number(self) -> float:
        """Of the design in the data's units, as in statsmodels. `diagnose` gives the scaled one."""
        return condition_number(self._fit, scaled=False)

    def compare_f_test(self, restricted: Result) -> tuple[float, float, float]:
        """F, its p-value and the number of restrictions, against a model nested in this one.

        Examples
        --------
        >>> full.compare_f_test(small)[2]
        3.0
        """
        if restricted._fit.df > self._fit.df:
            raise RegkitError("The restricted model has more coefficients. Swap the two models.")
        test = nested_tests([restricted._fit, self._fit])[1][0]
        return test.statistic, test.pvalue, float(test.df_num)

    def compare_lr_test(self, restricted: Result) -> tuple[float, float, float]:
        """The likelihood-ratio statistic, its p-value and df, which assume classical errors.

        Examples
        --------
        >>> bool(np.isclose(full.compare_lr_test(small)[0], 2 * (full.llf - small.llf)))
        True
        """
        if self.cov_type != "nonrobust":
            raise RegkitError("A likelihood ratio cannot follow a robust covariance. Use compare.")
        df, statistic = self.compare_f_test(restricted)[2], 2 * (self.llf - restricted.llf)
        return statistic, float(chi2_pvalue(statistic, df)), df

    def anova(self, type: int | str = 2) -> pd.DataFrame:
        """Sums of squares and F-tests by term, under the fit's covariance.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all
            others, with sum-to-zero contrasts.

        Examples
        --------
        >>> full.anova().index.tolist()
        ['educ', 'exper', 'C(job)', 'Residual']
        """
        return anova(self._verified if type in (3, "III") else self._fit, type)

    def drop1(self) -> pd.DataFrame:
        """The fit without each term that no interaction contains, with F-tests.

        Examples
        --------
        >>> full.drop1().index.tolist()
        ['(none)', 'educ', 'exper', 'C(job)']
        """
        return drop_table(self._fit)

    def add1(self, terms: str | Sequence[str]) -> pd.DataFrame:
        """The fit with each of some terms added, with F-tests.

        Parameters
        ----------
        terms : str or list of str
            As on the right of a formula. An interaction waits until the model has those of its
            margins that are among the terms.

        Examples
        --------
        >>> small.add1("exper + C(job)").index.tolist()
        ['(none)', 'exper', 'C(job)']
        """
        return add_table(self._fit, self._widened(terms))

    def diagnose(self, *, time: PerRow | None = None, group: PerRow | None = None) -> Diagnosis:
        """Test the model's assumptions, and say what to do about those that fail.

        Parameters
        ----------
        time, group : str, Series or array, optional
            Which rows follow which, for autocorrelation. By default, a date or period index, or
            else the order of the rows.

        Examples
        --------
        >>> full.diagnose().tests.columns.tolist()
        ['statistic', 'pvalue', 'df', 'size']
        """
        return Diagnosis(self._fit, examine(self._verified, time, group))

    def get_influence(self) -> Influence:
        """Leverage, studentised residuals, Cook's distance, DFFITS and DFBETAS.

        Examples
        --------
        >>> full.get_influence().summary_frame().shape
        (200, 11)
        """
        return Influence(self._verified)

    def _influence(self) -> Influence:
        return Influence(self._fit)

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        *,
        order: bool = False,
        cutoff: float | None = None,
    ) -> pd.DataFrame:
        """Each row's studentised residual, with its plain and Bonferroni p-values.

        Parameters
        ----------
        method : {"bonf", "sidak", "holm", "holm-sidak", "fdr_bh", "fdr_by"}
        alpha : float
            For code from statsmodels. It changes nothing there either.
        order : bool
            Put the largest residuals first.
        cutoff : float, optional
            Keep only the rows whose corrected p-value is below this.

        Examples
        --------
        >>> full.outlier_test().columns.tolist()
        ['student_resid', 'unadj_p', 'bonf(p)']
        """
        influence = Influence(self._verified)
        columns = [influence.resid_studentized_external, *influence.outlier_pvalues()]
        table = pd.DataFrame(
            dict(zip(["student_resid", "unadj_p", "bonf(p)"], columns)), influence.index
        )
        return outlier_table(table, method, alpha, order, cutoff)

    def plot_added_variable(self, coefficient: str, *, ax: "Axes | None" = None) -> "Axes":
        """The response against one column, both less what the other columns explain.

        Examples
        --------
        >>> full.plot_added_variable("educ").get_xlabel()
        'educ | others'
        """
        return residuals.added_variable(self._verified, coefficient, ax)
