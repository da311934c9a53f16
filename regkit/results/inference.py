"""What a result has when its estimator supplies scores and bread."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.errors import check_choice
from regkit.fit import Fit
from regkit.inference import adjusted, terms, wald
from regkit.inference.after_search import refuse_after_search
from regkit.inference.collinearity import checked_inflation
from regkit.inference.covariance import with_covariance
from regkit.inference.hypotheses import read_hypothesis
from regkit.inference.nonlinear import nonlinear
from regkit.inference.projection import is_projection
from regkit.inference.wald import covariance_of
from regkit.inference.wild import wild_test
from regkit.linear.diagnostics.influence import Influence
from regkit.report.hypotheses import FTest, TTest
from regkit.report.plots import influence
from regkit.report.prediction import Prediction
from regkit.report.resampling import WildTest
from regkit.results.base import Holders, Result
from regkit.results.members import only_if
from regkit.results.ported import with_covariance_matrix
from regkit.runtime import cached_property

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class InferenceResult(Result):
    """A result with standard errors, tests and intervals."""

    _holders: ClassVar[Holders] = ("models with standard errors",)

    @classmethod
    def _serves(cls, fit: Fit) -> bool:
        return fit.sampling is not None and super()._serves(fit)

    @cached_property
    def _estimates(self) -> wald.Estimates:
        return wald.coefficients(self._fit)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_coefficient(wald.coefficient_errors(self._fit))

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self._by_coefficient(self._estimates.ratios)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values; after a search, conditional on the chosen model."""
        return self._by_coefficient(self._estimates.required().pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> small.conf_int(0.1).shape
        (2, 2)
        """
        return pd.DataFrame(
            np.column_stack(self._estimates.required().interval(alpha)), self._fit.index
        )

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients.

        Examples
        --------
        >>> np.allclose(np.diag(small.cov_params()), small.bse**2)
        True
        """
        return pd.DataFrame(
            wald.coefficient_covariance(self._fit), self._fit.index, self._fit.index
        )

    @property
    def cov_type(self) -> str:
        """The kind of standard errors."""
        return wald.covariance_of(self._fit).kind

    @property
    def use_t(self) -> bool:
        """Whether p-values come from t and F, not from the normal and the chi-square."""
        return wald.covariance_of(self._fit).use_t

    @cached_property
    def _overall(self) -> wald.Joint:
        refuse_after_search(self._fit, "The overall F-test")
        return wald.announced_overall(self._fit)

    @property
    def fvalue(self) -> float:
        """The F statistic of all slopes, under the fit's covariance."""
        return self._overall.statistic

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self._overall.pvalue

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **options: Any
    ) -> Self:
        """The same fit under another covariance, without refitting.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC", "DK"}
        use_t : bool, optional
            False gives normal p-values.
        **options
            What ``fit`` takes in `cov_kwds`.

        Examples
        --------
        >>> full.get_robustcov_results("cluster", groups="firm").cov_type
        'cluster'
        """
        fit = with_covariance(self._verified, cov_type, options, use_t)
        return type(self)(fit, self._model)._announced(self._fit.warnings)

    def t_test(self, r_matrix: Any) -> TTest:
        """Test linear restrictions one at a time.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            Equations in the coefficients' names, or R, or (R, q), for ``R @ params = q``.

        Examples
        --------
        >>> full.t_test("educ = 2*exper").effect.shape
        (1,)
        """
        return TTest(self._fit, read_hypothesis(self._fit, r_matrix))

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> FTest:
        """Test linear restrictions jointly. They are written as for `t_test`.

        `cov_p`, for code from statsmodels, may be one of ``cov_HC0`` to ``cov_HC3``.

        Examples
        --------
        >>> full.f_test("C(job)[T.prof] = C(job)[T.service] = 0").df_num
        2
        """
        fit = self._fit if cov_p is None else with_covariance_matrix(self, cov_p)._fit
        return FTest(fit, read_hypothesis(fit, r_matrix))

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True) -> FTest:
        """`f_test` under statsmodels' other name. Without `use_f`, the statistic is chi-square.

        `use_f` defaults to `use_t`. Results are always scalars, so `scalar` must be True.

        Examples
        --------
        >>> test = full.wald_test("educ = 0, exper = 0", use_f=False)
        >>> bool(np.isclose(test.statistic, 2 * test.fvalue))
        True
        """
        check_choice("scalar", scalar, (True,))
        use_f = self.use_t if use_f is None else use_f
        fit = replace(self._fit, covariance=replace(covariance_of(self._fit), use_t=use_f))
        return FTest(fit, read_hypothesis(fit, r_matrix), chi_square=not use_f)

    @only_if(is_projection, "least squares and GLMs do, and bootstrap serves any model")
    def wild_test(
        self,
        r_matrix: Any,
        *,
        groups: PerRow | None = None,
        reps: int = 9999,
        seed: int | None = 0,
        weights: str | None = None,
    ) -> WildTest:
        """Test linear restrictions by the restricted wild cluster bootstrap.

        Parameters
        ----------
        r_matrix
            As for `t_test`. Several restrictions are tested jointly.
        groups : str, Series or array, optional
            The clusters; by default, those of the fit's covariance.
        reps : int
            The number of draws.
        seed : int or None
        weights : {"rademacher", "webb"}, optional
            By default Webb's six points for fewer than 12 clusters, and otherwise signs.

        Examples
        --------
        >>> full.wild_test("educ = 0", groups="firm").pvalue < 0.05
        True
        """
        hypothesis = read_hypothesis(self._fit, r_matrix)
        return WildTest(
            hypothesis, wild_test(self._verified, hypothesis, groups, reps, seed, weights)
        )

    def get_prediction(
        self, exog: Frame | None = None, *, weights: PerRow | None = None
    ) -> Prediction:
        """Predict with intervals, for the mean and for a new observation.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The new rows; by default, those used in the fit.
        weights : str, float, Series or array, optional
            The new rows' precision weights, unless they have the fit's column of weights.

        Examples
        --------
        >>> frame = small.get_prediction({"educ": [12]}).summary_frame(alpha=0.05)
        >>> bool((frame["obs_ci_lower"] < frame["mean_ci_lower"]).all())
        True
        """
        return Prediction(self._fit, exog, weights)

    def anova(self, type: int | str = 2) -> pd.DataFrame:
        """Wald tests by term, under the fit's covariance.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all
            others, with sum-to-zero contrasts.

        Examples
        --------
        >>> rk.IV("wage ~ C(job) + [educ ~ exper]", data).fit().anova().columns.tolist()
        ['chi2', 'df', 'F', 'df_denom', 'PR(>F)']
        """
        return terms.anova(self._verified if type in (3, "III") else self._fit, type)

    def vif(self) -> pd.DataFrame:
        """Variance inflation by term.

        Returns
        -------
        DataFrame
            ``vif``, generalised for a term of several columns; ``df``; and ``adjusted``, which is
            ``vif ** (1 / (2 * df))`` and compares across terms.

        Examples
        --------
        >>> full.vif()["df"].tolist()
        [1, 1, 2]
        """
        return checked_inflation(self._fit)

    def nonlinear(
        self, function: Callable[[pd.Series], object], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Any smooth function of the coefficients, with its error by the delta method.

        Parameters
        ----------
        function : callable
            Takes the coefficients as a Series, named as in `tidy`. Gives a number, or a list or
            dict of them.
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> full.nonlinear(lambda b: {"ratio": b["educ"] / b["exper"]}).index.tolist()
        ['ratio']
        """
        return nonlinear(self._fit, function, alpha)

    def plot_influence(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each row's residual against its leverage, with Cook's distance if the model has it.

        Examples
        --------
        >>> full.plot_influence().get_xlabel()
        'Leverage'
        """
        return influence.plot(self._verified, self._influence(), ax)

    def _influence(self) -> Influence | None:
        """The model's own deletion measures, if it has any."""
        return None

    def _row_measures(self) -> dict[str, Array]:
        if (found := self._influence()) is None:
            return super()._row_measures()
        return super()._row_measures() | {
            ".hat": found.hat_matrix_diag,
            ".cooksd": found.distances,
            ".std_resid": found.resid_studentized_internal,
        }

    def pairwise(
        self,
        by: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        adjust: str = "tukey",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The differences between all pairs of `adjusted_means`.

        Parameters
        ----------
        by, at, alpha
            As for `adjusted_means`.
        adjust : {"tukey", "holm", "bonferroni", "sidak", "none"}
            For the p-values and intervals. Holm's method has Bonferroni's intervals.

        Examples
        --------
        >>> full.pairwise("job").index[0]
        'clerical - prof'
        """
        return adjusted.pairwise(self._verified, by, at, adjust, alpha)
