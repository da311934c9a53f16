"""How a generalised linear model is checked."""

from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from regkit.errors import counted
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.tails import quantile_residuals
from regkit.inference.prediction import linear_predictor
from regkit.linear.diagnostics.family_findings import examine
from regkit.linear.diagnostics.working import GLMInfluence
from regkit.report.diagnosis import Diagnosis, Labels
from regkit.report.plots import families, residuals
from regkit.results.base import Holders, Result, Served
from regkit.results.inference import InferenceResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARE = "{:.1%} of residual variance".format
_TESTS: Labels = {
    "overdispersion": ("Dispersion", "Dean-Lawless z", "variance ratio {:.2f}".format),
    "zeros": ("Excess zeros", "Score z", "{:.2f} times as many".format),
    "variance": ("Unequal variance", "Trend in squares", "spread ratio {:.2f}".format),
    "link": ("Link", "Powers of the index", _SHARE),
    "squares": ("Non-linearity", "Squares, Bonferroni", _SHARE),
    "calibration": ("Calibration", "Score over tenths", "mean gap {:.3f}".format),
    "tails": ("Outliers", "Largest z, Bonferroni", lambda n: counted(int(n), "row")),
}


class FamilyChecks(InferenceResult):
    """The checks of a result whose fit has a family."""

    _holders: ClassVar[Holders] = ("GLMs",)
    _fit: LikelihoodFit
    _record: ClassVar[Served] = LikelihoodFit

    def diagnose(self) -> Diagnosis:
        """Check the dispersion, zeros, link, calibration and unusual rows, as the family needs.

        Each finding comes with code that deals with it.

        Examples
        --------
        >>> rk.Poisson("round(wage ** 2) ~ educ", data).fit().diagnose().findings[0].problem
        'overdispersion'
        """
        return Diagnosis(self._fit, examine(self._verified), _TESTS)

    def with_family(self, family: Any = None, **settings: Any) -> Result:
        """Fit again as a `GLM` with another family, link or dispersion, and all else the same.

        Parameters
        ----------
        family : str, optional
            By default this fit's. The link stays too, unless another is given.
        **settings
            ``link``, ``quasi``, ``power`` and ``dispersion``, as for `GLM`.

        Examples
        --------
        >>> counts = rk.Poisson("round(wage ** 2) ~ educ", data).fit()
        >>> counts.with_family("negative_binomial").aic < counts.aic
        True
        """
        self._verified.sample("Refitting")
        model = self.model._settled(self._fit)._with_family(family, **settings)
        return model.fit() if self.cov_type == "nonrobust" else self._refitted(model)

    def get_influence(self) -> GLMInfluence:
        """Leverage, standardised Pearson residuals, Cook's distance, DFFITS and DFBETAS.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ", data).fit().get_influence().summary_frame().shape
        (200, 8)
        """
        return GLMInfluence(self._verified)

    def _influence(self) -> GLMInfluence:
        return GLMInfluence(self._fit)

    def quantile_residuals(self, seed: int = 0) -> pd.Series:
        """Residuals that are standard normal if the model is right, even for a binary response.

        Parameters
        ----------
        seed : int
            A discrete response leaves a range of quantiles, from which one is drawn.

        Examples
        --------
        >>> round(float(rk.Logit("I(wage > 12) ~ educ", data).fit().quantile_residuals().std()))
        1
        """
        fit = self._verified
        rows = fit.source.in_memory("Drawing quantile residuals")
        return pd.Series(quantile_residuals(fit, linear_predictor(fit, rows), seed), rows.index)

    def plot(self, ax: Any = None, *, seed: int = 0) -> Any:
        """Four panels: quantile residuals against the fit and against the normal; calibration,
        counts or spread; and leverage. `ax` holds four axes; the figure is returned.

        Examples
        --------
        >>> len(rk.Logit("I(wage > 12) ~ educ", data).fit().plot().axes)
        4
        """
        return families.panels(self._verified, seed, ax)

    def plot_residuals(
        self, against: str | None = None, *, ax: "Axes | None" = None, seed: int = 0
    ) -> "Axes":
        """Quantile residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ", data).fit().plot_residuals("job").get_ylabel()
        'Quantile residual'
        """
        fit = self._verified
        return residuals.against_of(fit, families.normal_residuals(fit, seed), against, ax)
