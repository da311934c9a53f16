"""What the results of models with a deviance share."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from regkit.errors import RegkitError
from regkit.estimators.classes.record import ClassFit
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.inference.column_effects import column_effects
from regkit.inference.terms import Refitting, add_table, anova, drop_table
from regkit.report.margins import Margins
from regkit.results.base import Holders, Served
from regkit.results.inference import InferenceResult


class LikelihoodTests(InferenceResult):
    """A result whose terms are tested by refitting without them."""

    _holders: ClassVar[Holders] = "GLMs", "the ordinal models", "MNLogit"
    _record: ClassVar[Served] = LikelihoodFit, ClassFit

    @property
    def _refitting(self) -> Refitting:
        def model() -> Any:
            self._fit.sample("Refitting")
            return self.model._settled(self._fit)

        return Refitting(lambda: model()._read(), lambda sample: model()._estimated(sample))

    def anova(self, type: int | str = 2) -> pd.DataFrame:
        """Tests by term: likelihood ratios, or Wald tests under a robust covariance.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all
            others, with sum-to-zero contrasts.

        Returns
        -------
        DataFrame
            ``chi2``, ``df`` and the p-value; from ``F`` if the dispersion is estimated.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ + C(job)", data).fit().anova()["df"].tolist()
        [1, 2]
        """
        return anova(self._verified, type, self._refitting)

    def drop1(self) -> pd.DataFrame:
        """The fit without each term that no interaction contains, with tests as in `anova`.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ * exper", data).fit().drop1().index.tolist()
        ['(none)', 'educ:exper']
        """
        return drop_table(self._verified, self._refitting)

    def add1(self, terms: str | Sequence[str]) -> pd.DataFrame:
        """The fit with each of some terms added, with tests as in `anova`.

        Parameters
        ----------
        terms : str or list of str
            As on the right of a formula. An interaction waits for its margins.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ", data).fit().add1("exper + C(job)").index.tolist()
        ['(none)', 'exper', 'C(job)']
        """
        return add_table(self._fit, self._widened(terms), self._refitting)

    def get_margeff(
        self, at: str = "overall", method: str = "dydx", dummy: bool | None = None
    ) -> Margins:
        """`marginal_effects` under statsmodels' name: one for each column of the data.

        Parameters
        ----------
        at, method, dummy
            Only "overall", with any `method`. A category's effect is always a difference. But the
            lower-case models follow statsmodels: an effect for each coefficient, `at` "overall",
            "mean" or "median", and differences only with `dummy`.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ", data).fit().get_margeff().margeff.shape
        (1,)
        """
        if self._fit.design.formula.ported and method == "dydx" and not self._fit.link.outcomes:
            found, index = column_effects(self._verified, self.model.exog, at, bool(dummy))
            title = "Average marginal effects" if at == "overall" else f"Effects at the {at}"
            return Margins(self._fit, lambda alpha=0.05: found.frame(alpha, index), title)
        if at != "overall":
            raise RegkitError(
                "get_margeff gives average effects only (at='overall'). For those at chosen "
                "values, use marginal_effects(at=...)."
            )
        if method != "dydx" and self._fit.design.formula.ported:
            raise RegkitError(
                f"Use marginal_effects(method={method!r}), which gives one effect for each column "
                "of the data, where statsmodels gives one for each coefficient."
            )
        return Margins(self._fit, partial(self.marginal_effects, method=method), method=method)
