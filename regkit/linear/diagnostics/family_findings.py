"""From the tests of a generalised linear model to findings, each with code that deals with it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # it loads scipy.special on first use

from regkit.errors import RegkitError, listing
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.tails import chances, has_distribution
from regkit.formula.parsing import enclosed
from regkit.inference.collinearity import term_inflation
from regkit.inference.findings import LEVEL, Checks, Finding, Outcome, rows_as_code, tabulated
from regkit.linear.diagnostics.family_tests import FamilyTests
from regkit.linear.diagnostics.influence import largest

# What is large enough to matter: a share of the residual variance; a dispersion or a ratio of
# spreads, either way; a ratio of zeros, and their share of the rows; a gap between probabilities.
_SHARE, _DISPERSION, _ZEROS, _ZERO_ROWS, _GAP = 0.002, 1.2, 1.1, 0.01, 0.01
_COOK, _MOST_LISTED = 0.5, 1000
_OTHER_LINKS = {"binomial": ("logit", "cloglog", "loglog"), "gaussian": ("identity", "log")}


class _Examination:
    def __init__(self, fit: LikelihoodFit) -> None:
        self.fit, self.formula, self.tests = fit, fit.design.formula, FamilyTests(fit)
        if not self.tests.dispersion > 0:
            raise RegkitError(
                "The fit leaves no residuals to examine: it is perfect, or has no residual degrees "
                "of freedom. Use fewer terms."
            )
        self.found: dict[str, Outcome] = {}
        self.outliers: list[Any] = []
        self.influential: list[Any] = []
        self.robust, self.is_whole = fit.inference()[1].kind, has_distribution(fit)
        self.counts = fit.is_discrete and (fit.trials is not None or not fit.is_binary)
        self.spread_wrong = False  # and then no row can be judged by the family's tails

    def _errors(self, problem: str, text: str, others: list[str]) -> Finding:
        """A finding about the variance, which robust errors need not get right."""
        self.spread_wrong = True
        if self.robust != "nonrobust":
            return Finding(problem, f"{text} The {self.robust} errors allow for it.", others)
        return Finding(problem, text, ["result.get_robustcov_results('HC1')", *others])

    @property
    def _negative_binomial(self) -> list[str]:
        suits = self.fit.family.name == "poisson" and self.is_whole and not self.fit.estimates_alpha
        return ["result.with_family('negative_binomial')"] * (suits and not self.fit.absorbed)

    def dispersion(self) -> Iterator[Finding]:
        if not self.fit.is_discrete:
            test = self.found["variance"] = self.tests.variance()
            if test.pvalue < LEVEL and test.size > _DISPERSION:
                text = (
                    f"Beside what the {self.fit.family.name} family expects, residuals spread "
                    f"{test.size:.2g} times as widely at one end of the fit as at the other."
                )
                yield self._errors("unequal_variance", text, [])
        elif self.counts and self.is_whole and self.fit.family.name != "negative_binomial":
            test = self.found["overdispersion"] = self.tests.overdispersion()
            over = test.statistic > 0
            quasi = ["result.with_family(quasi=True)"] * (not self.fit.firth)
            if test.pvalue < LEVEL and test.size ** (1 if over else -1) > _DISPERSION:
                text = (
                    f"The variance is {test.size:.3g} times what the {self.fit.family.name} family "
                    f"allows, so classical errors are too {'small' if over else 'large'}."
                )
                others = [*self._negative_binomial * over, *quasi * (self.robust == "nonrobust")]
                yield self._errors("overdispersion" if over else "underdispersion", text, others)

    def zeros(self) -> Iterator[Finding]:
        if not (self.counts and self.is_whole):
            return
        test, observed, expected = self.tests.zeros()
        self.found["zeros"] = test
        matters = test.size > _ZEROS and observed - expected > _ZERO_ROWS * self.fit.nobs
        if test.pvalue < LEVEL and matters:
            self.spread_wrong, formula = True, self.formula
            some = f"I({enclosed(formula.expressions[0], '()')} > 0)"
            counts = self.fit.rows.reader.frequencies
            setting = f", frequencies={counts!r}" * (counts in self.fit.rows.table.names)
            hurdle = (
                f"rk.Logit({replace(formula, offsets=()).written(some)!r}, data{setting}).fit()"
            )
            few = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
            yield Finding(
                "excess_zeros",
                f"There are {observed:,.0f} zeros where the model expects {few}.",
                [*self._negative_binomial, f"{hurdle}  # what decides whether there are any"],
            )

    def mean(self) -> Iterator[Finding]:
        fit, link = self.fit, self.tests.link()
        square, name = self.tests.squares()
        self.found |= {"link": link, "squares": square}
        curve = []
        if square.pvalue < LEVEL and square.size > _SHARE:
            curve = [f"result.refit({self.formula.written(extra=f'I({name}**2)')!r})"]
            text = f"The square of {name} explains {square.size:.1%} of the residual variance."
            yield Finding("non_linearity", text, curve)
        links = [
            f"result.with_family(link={other!r})"
            for other in _OTHER_LINKS.get(fit.family.name, ("log",))
            if other != fit.link.name and not fit.firth and not self.formula.offsets
        ]
        remedies = [*curve, *links] or ["result.plot()  # look for a missing interaction"]
        if bends := link.pvalue < LEVEL and link.size > _SHARE:
            text = (
                f"Powers of the index explain {link.size:.1%} of the residual variance: the "
                f"{fit.link.name} link does not suit, or a curve or an interaction is missing."
            )
            yield Finding("link", text, remedies)
        if fit.is_binary and not fit.absorbed:
            test = self.found["calibration"] = self.tests.calibration()
            if test.pvalue < (LEVEL if bends else LEVEL / 2) and test.size > _GAP:
                text = (
                    "Among rows with like predictions, the share of events is on average "
                    f"{test.size:.3f} from the predicted probability."
                )
                yield Finding("calibration", text, remedies)

    def unusual_rows(self) -> Iterator[Finding]:
        influence = self.tests.influence
        if self.is_whole:
            found = chances(self.fit, self.tests.index)
            tails = np.minimum(found.up_to, found.onwards).clip(np.finfo(float).tiny, 0.5)
            worst = largest(np.log(tails), _MOST_LISTED)
            corrected = np.minimum(2 * tails[worst] * self.fit.nobs, 1.0)
            rare = worst[corrected < LEVEL]
            z = -float(scipy.special.ndtri(tails[worst[0]]))
            self.found["tails"] = Outcome(z, corrected[0], size=len(rare))
            if len(rare) and not self.spread_wrong:
                self.outliers = influence.index[rare].tolist()
                yield Finding(
                    "outliers",
                    f"Row {listing(self.outliers)}: less probable than chance explains, as if up "
                    f"to {z:.3g} standard errors from the fit.",
                    [f"result.without({rows_as_code(self.outliers, 'outliers')})"],
                )
        # A variance that is too small would make many rows look influential.
        distances = influence.distances
        if self.spread_wrong and self.fit.inference()[0].known:
            distances = distances / max(self.tests.dispersion, 1.0)
        moving = largest(distances, _MOST_LISTED)
        self.influential = influence.index[moving[distances[moving] > _COOK]].tolist()
        top = distances[moving[0]] if len(moving) else math.nan
        self.found["cooks_distance"] = Outcome(top, size=len(self.influential))
        if self.influential:
            yield Finding.influential(self.influential, top)


def examine(fit: LikelihoodFit) -> Checks:
    it = _Examination(fit)
    findings = [f for kind in (it.dispersion, it.zeros, it.mean, it.unusual_rows) for f in kind()]
    it.found["vif"], notes = Outcome.inflation(term_inflation(fit)["adjusted"] ** 2), []
    if not it.is_whole:
        notes.append("Only the mean and the variance are modelled, so no test judges the tails.")
    found = Checks(tabulated(it.found), findings, it.outliers, it.influential, notes=notes)
    return found.noting_undefined()
