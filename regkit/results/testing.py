"""A result's tests and effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from regkit.errors import RegkitError, check_choice
from regkit.inference import adjusted, margins
from regkit.inference.covariance import with_covariance
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.hypotheses import read_hypothesis
from regkit.inference.wald import covariance_of
from regkit.linear.anova import anova
from regkit.linear.nested import nested_tests
from regkit.report.hypotheses import FTest, TTest
from regkit.results.values import Values


def _errors_under(kind: str) -> Any:
    doc = f"The standard errors under the {kind} covariance."
    return property(lambda self: self.get_robustcov_results(kind).bse, doc=doc)


class Testing(Values):
    HC0_se, HC1_se, HC2_se, HC3_se = map(_errors_under, ("HC0", "HC1", "HC2", "HC3"))

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **options: Any
    ) -> Self:
        """The same fit under another covariance, without refitting.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC"}
        use_t : bool, optional
            False gives normal p-values.
        **options
            What ``fit`` takes in `cov_kwds`.

        Examples
        --------
        >>> full.get_robustcov_results("cluster", groups="firm").cov_type
        'cluster'
        """
        return self._with(with_covariance(self._fit, cov_type, options, use_t))._announced(
            self._fit.warnings
        )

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

    def f_test(self, r_matrix: Any) -> FTest:
        """Test linear restrictions jointly. They are written as for `t_test`.

        Examples
        --------
        >>> full.f_test("C(job)[T.prof] = C(job)[T.service] = 0").df_num
        2
        """
        return FTest(self._fit, read_hypothesis(self._fit, r_matrix))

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

    def compare_f_test(self, restricted: Values) -> tuple[float, float, float]:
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

    def compare_lr_test(self, restricted: Values) -> tuple[float, float, float]:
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
        return anova(self._fit, type)

    def marginal_effects(
        self, columns: str | Sequence[str] | None = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The average effect of each column on the response as written, through all its terms.

        A number's effect is a slope per unit; a category's is a difference from its first level.

        Parameters
        ----------
        columns : str or list of str, optional
            By default, every column that a regressor uses.
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> curved = rk.OLS("wage ~ exper + I(exper**2)", data).fit()
        >>> curved.marginal_effects().index.tolist()
        ['exper']
        """
        return margins.marginal_effects(self._fit, columns, alpha)

    def adjusted_means(
        self, by: str | Sequence[str], *, at: Mapping[str, Any] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The predicted mean at each level, with other numbers at their means and other
        categories weighted equally.

        Parameters
        ----------
        by : str or list of str
            The columns whose levels to show.
        at : dict, optional
            Values to use for some columns instead.
        alpha : float
            One minus the confidence level.

        Examples
        --------
        >>> full.adjusted_means("job", at={"educ": 12}).index.tolist()
        ['clerical', 'prof', 'service']
        """
        return adjusted.adjusted_means(self._fit, by, at, alpha)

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
        return adjusted.pairwise(self._fit, by, at, adjust, alpha)

    def standardized(self, alpha: float = 0.05) -> pd.DataFrame:
        """The slopes in standard deviations of the response per standard deviation of each column.

        Examples
        --------
        >>> slope = small.standardized()["estimate"].iloc[0]
        >>> bool(np.isclose(slope, data["wage"].corr(data["educ"])))
        True
        """
        return margins.standardised(self._fit, alpha)
