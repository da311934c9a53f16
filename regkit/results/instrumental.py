"""The result of a regression with instruments."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from regkit.errors import RegkitError, check_choice, check_level, listing, shown
from regkit.estimators.instrumental import InstrumentalFit, ReducedForm
from regkit.fit import Fit
from regkit.linear.instruments import anderson_rubin
from regkit.linear.instruments.specification import instrument_tests
from regkit.report.diagnosis import Diagnosis
from regkit.report.instruments import AndersonRubin, diagnosis, with_instruments
from regkit.report.plots.residuals import Residuals, against_of
from regkit.report.render import Document
from regkit.results.base import Result
from regkit.results.inference import InferenceResult
from regkit.results.members import measure, of_fit
from regkit.runtime import cached_property
from regkit.sample.opening import with_trimmed_table
from regkit.storage import files

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _hypothesis(value: Any, names: list[str]) -> dict[str, float]:
    try:
        if isinstance(value, Mapping | pd.Series):
            value = [value[name] for name in names] if len(value) == len(names) else []
        values = np.array(value, dtype=float)
        values = np.full(len(names), values) if not values.ndim else values
    except (KeyError, TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise RegkitError(
            f"value must be a finite number, or one for each of {listing(names)}; "
            f"got {shown(value)}."
        )
    return dict(zip(names, values.tolist()))


class IVResult(InferenceResult):
    """The result of two-stage least squares or LIML."""

    _fit: InstrumentalFit
    _holders = ("IV",)
    _record = InstrumentalFit

    rsquared = measure("rsquared", "R², from the actual regressors; it can be negative.")
    rsquared_adj = measure("rsquared_adj", "R², adjusted for the number of parameters.")
    ssr = of_fit("ssr", "The weighted sum of squared residuals.")
    scale = of_fit("dispersion", "The residual variance.")
    kappa = of_fit("kappa", "The k of the k-class: 1 for two-stage least squares.")

    def __reduce__(self) -> tuple[Any, ...]:
        fit, *rest = super().__reduce__()[1]
        return type(self), (replace(fit, joint=fit.joint and with_trimmed_table(fit.joint)), *rest)

    @property
    def _scorable(self) -> InstrumentalFit:
        """Only a robust covariance reads the rows."""
        return self._verified if self._fit.is_robust else self._fit

    @cached_property
    def _tests(self) -> pd.DataFrame:
        return instrument_tests(self._scorable)

    @cached_property
    def _reduced_form(self) -> ReducedForm | None:
        needed = self._fit.is_robust and len(self._fit.stages.endogenous) == 1
        return anderson_rubin.reduced_form(self._verified) if needed else None

    @property
    def _reported(self) -> Fit:
        strength = float(self._tests.at["first_stage", "statistic"])
        return replace(self._fit, measures={"first_stage_f": strength})

    @cached_property
    def _first_stage(self) -> dict[str, Result]:
        fit, stages = self._verified, self._fit.stages
        fit.sample("first_stage")
        return {stages.names[j]: self.model._first_stage(fit, j) for j in stages.endogenous}

    @property
    def first_stage(self) -> dict[str, Result]:
        """Each endogenous column's least-squares fit, under the same covariance."""
        return dict(self._first_stage)

    def anderson_rubin(
        self,
        value: float | Sequence[float] | Mapping[str, float] = 0.0,
        *,
        column: str | None = None,
        alpha: float = 0.05,
    ) -> AndersonRubin:
        """The test and confidence set that hold however weak the instruments are.

        Parameters
        ----------
        value : float, list or dict
            The endogenous coefficients under the null hypothesis.
        column : str, optional
            Of several endogenous columns, the one to test and give the set for. This needs
            classical errors; without it, all are tested jointly.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        AndersonRubin
            Prints a table, and has ``statistic``, ``pvalue`` and ``conf_set``, a list of intervals.

        Examples
        --------
        >>> near = data.assign(near=data["educ"] + np.sin(data.index))
        >>> len(rk.IV("wage ~ [educ ~ near]", near).fit().anderson_rubin().conf_set)
        1
        """
        check_level(alpha)
        fit, names = self._fit, self._fit.stages.endogenous_names
        if column is not None:
            check_choice("column", column, names)
        null = _hypothesis(value, names if column is None else [column])
        (name, first), *others = null.items()
        if others:
            test = anderson_rubin.joint(self._scorable, np.array(list(null.values())))
            return AndersonRubin(fit, null, test, None, alpha)
        if not fit.is_robust:
            test, found = anderson_rubin.classical(fit, names.index(name), first, alpha)
        elif self._reduced_form is None:
            raise RegkitError(
                "The test of one endogenous column among several holds only with classical "
                "errors. Leave column out to test them jointly, or use "
                "get_robustcov_results('nonrobust')."
            )
        else:
            centre = anderson_rubin.estimates(fit)[0]
            test, found = anderson_rubin.robust(self._reduced_form, centre, first, alpha)
        return AndersonRubin(fit, null, test, found, alpha)

    def summary(self, alpha: float = 0.05, **options: Any) -> Document:
        """The coefficients, then the tests of the instruments; if those are weak, the
        Anderson-Rubin set.

        Examples
        --------
        >>> near = data.assign(near=data["educ"] + np.sin(data.index))
        >>> rk.IV("wage ~ [educ ~ near]", near).fit().summary().tables[2].data[1][0]
        'First-stage F, educ'
        """
        return with_instruments(
            super().summary(alpha, **options),
            self._fit,
            self._tests,
            alpha,
            lambda name: self.anderson_rubin(column=name, alpha=alpha).conf_set,
        )

    def diagnose(self) -> Diagnosis:
        """Test the instruments' strength, the need for them, and their agreement.

        Examples
        --------
        >>> near = data.assign(near=data["educ"] + np.sin(data.index))
        >>> rk.IV("wage ~ [educ ~ near]", near).fit().diagnose().tests.index.tolist()
        ['first_stage', 'wu_hausman', 'sargan']
        """
        return diagnosis(self._fit, self._tests)

    def plot_residuals(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Residuals against any column of the data or, by default, the order of the rows.

        Examples
        --------
        >>> near = data.assign(near=data["educ"] + np.sin(data.index))
        >>> rk.IV("wage ~ [educ ~ near]", near).fit().plot_residuals("near").get_xlabel()
        'near'
        """
        fit = self._verified
        fit.source.in_memory("A plot of residuals")
        found = Residuals(self._mu.to_numpy(), self._resid.to_numpy(), "Residual", self.scale**0.5)
        return against_of(fit, found, against, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its instruments' tests to a JSON file. See `regkit.load`.

        Examples
        --------
        >>> near = data.assign(near=data["educ"] + np.sin(data.index))
        >>> rk.IV("wage ~ [educ ~ near]", near).fit().save(folder / "iv.json")
        """
        fit = self._fit
        if fit.is_robust:
            fit = replace(fit, saved_tests=self._tests, saved_reduced_form=self._reduced_form)
        files.save(fit, path)
