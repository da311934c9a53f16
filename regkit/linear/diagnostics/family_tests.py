"""Tests of a generalised linear model's assumptions, by scores at its estimates."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.special on first use

from regkit.arrays import TINY, Array
from regkit.estimators.glm.fit import LikelihoodFit
from regkit.estimators.glm.tails import count_tails, trials_of
from regkit.fit import Fit
from regkit.formula.parsing import enclosed
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.findings import Outcome
from regkit.inference.projection import outside
from regkit.linalg.block import Dummies, gram, level_sums
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import span
from regkit.linear.diagnostics.working import GLMInfluence
from regkit.runtime import cached_property
from regkit.sample.labels import group_codes
from regkit.sample.predictor import Predictor

BINS = 10
_MOST_SQUARES = 30
_NEW = 1e-6  # a column with less than this share outside the model's adds nothing
_LEAST_VARIANCE = 3.0  # of a count, for it to be roughly normal


class Calibration(NamedTuple):
    """Groups of rows with like predictions."""

    codes: Array
    predicted: Array
    observed: Array
    sizes: Array


def cluster_sums(fit: Fit, scores: Array) -> Array | None:
    """The rows' scores summed within the fit's first kind of cluster, if it has any."""
    if not (groups := fit.inference()[1].groups):
        return None
    codes, levels = group_codes(fit.rows, groups[0], "cluster label")
    return level_sums(Dummies(0, len(levels), codes), scores)


class FamilyTests:
    """Separated rows are fitted exactly, and have no say."""

    def __init__(self, fit: LikelihoodFit) -> None:
        self.fit, self.influence = fit, GLMInfluence(fit, quiet=True)
        self.rows, self.working = fit.rows, self.influence.working
        self.index, self.y = self.influence.linear_index, fit.rows.response
        self.live, self.mean = np.isfinite(self.index), fit.link.mean(self.index)
        self.counts = self.live * (1.0 if self.rows.frequencies is None else self.rows.frequencies)
        self.trials, self.pearson = trials_of(fit), self.influence.resid_pearson
        left = self.counts.sum() - self.working.df
        self.dispersion = float(self.counts @ self.pearson**2 / left) if left > 0 else math.nan

    @cached_property
    def _slopes_part(self) -> Array:
        """The index from the columns alone: absorbed effects lean towards each row's response."""
        index = self.rows.linear_index(Predictor(self.fit.finite.shifted)) - self.rows.offset
        return self._standardised(index)

    def _standardised(self, values: Array) -> Array:
        centred = (values - np.average(values, weights=self.counts)) * self.live
        return centred / (math.sqrt(np.average(centred**2, weights=self.counts)) or 1.0)

    def _added(self, columns: Array) -> Outcome:
        """The score test of more columns, with their share of the residual variance. It must
        hold both under the family's variance and under any, or neither says much of the mean."""
        whitened = self.working.rows.weigh(columns)
        sizes = np.sqrt(squared_norms(whitened.T))
        if self.fit.absorbed:
            sizes = np.sqrt(self.working.rows.working_weights @ columns**2)
        basis = span(outside(self.working, whitened), _NEW * sizes)
        if not (count := basis.shape[1]) or not self.dispersion > 0:
            return Outcome()
        scores = basis * self.pearson[:, None]
        total = np.sqrt(self.counts) @ scores
        binary = self.fit.is_binary and self.fit.trials is None and self.rows.precisions is None
        statistic = float(total @ total) / (1.0 if binary else self.dispersion)
        sums = cluster_sums(self.fit, scores * np.sqrt(self.counts)[:, None])
        robust = total @ np.linalg.pinv(gram(scores if sums is None else sums)) @ total
        statistic, share = min(statistic, robust), total @ total / (self.counts @ self.pearson**2)
        return Outcome.chi_square(statistic, count, share)

    def link(self) -> Outcome:
        return self._added(np.column_stack([self._slopes_part**2, self._slopes_part**3]))

    def squares(self) -> tuple[Outcome, str]:
        """The strongest of the numeric terms' squares, with Bonferroni's correction."""
        design, found = self.fit.design, {}
        alone = [term[0] for term in design.formula.terms if len(term) == 1]
        for i in [i for i in alone if design.variables[i].size == 1][:_MOST_SQUARES]:
            if (variable := design.variables[i]).levels is None:
                values = self._standardised(self.rows.used(self.rows.values[i][0]).astype(float))
                if not math.isnan((test := self._added(values[:, None] ** 2)).statistic):
                    found[enclosed(variable.expression, "()")] = test
        if not found:
            return Outcome(), ""
        best = max(found, key=lambda name: found[name].statistic)
        return found[best].best_of(len(found)), best

    def calibration(self) -> Outcome:
        """Tsiatis's form of Hosmer and Lemeshow's test; the size is the mean gap."""
        groups = calibration(self.fit, self.mean)
        test = self._added(np.eye(len(groups.sizes))[groups.codes])
        gap = np.average(np.abs(groups.observed - groups.predicted), weights=groups.sizes)
        return test if math.isnan(test.statistic) else test._replace(size=float(gap))

    def overdispersion(self) -> Outcome:
        """Dean and Lawless's test, by a moment that the estimates' errors do not move."""
        n, mean, binary = self.trials, self.mean, self.fit.is_binary
        gaps, variances = n * (self.y - mean), n * self.fit.family.variance(mean)
        excess = gaps**2 - variances * (1 - self.influence.hat_matrix_diag)
        excess -= (1 - 2 * mean * binary) * gaps
        spread, weights = 2 * variances**2 * (1 - binary / n), 1 / (1 + variances)
        variance = float(self.counts @ (spread * weights**2))
        if not (variance > _LEAST_VARIANCE and self.dispersion >= 0):
            return Outcome(size=self.dispersion)
        z = float(self.counts @ (excess * weights)) / math.sqrt(variance)
        return Outcome(z, float(chi2_pvalue(z**2, 1)), size=self.dispersion)

    def zeros(self) -> tuple[Outcome, float, float]:
        """The test of too many, and how many are observed and expected."""
        zero = np.zeros(len(self.y))
        chance = count_tails(self.fit, zero, self.index)[0]
        observed, expected = float(self.counts @ (self.y == 0)), float(self.counts @ chance)
        variance = float(self.counts @ (chance * (1 - chance)))
        if self.rows.reader.weights == self.fit.trials:  # the estimates absorb a part of it
            pull = (
                chance * self.fit.row_pearson(zero, self.index) * np.sqrt(self.trials * self.counts)
            )
            roots = np.sqrt(np.asarray(self.working.rows.working_weights))
            left = self.working.rows.weigh((pull / np.where(roots > 0, roots, 1.0))[:, None])
            variance -= float(pull @ pull - np.square(outside(self.working, left)).sum())
        if not variance > _LEAST_VARIANCE:
            # So few are far from normal. Poisson's tail is a little longer than theirs.
            tail = float(scipy.special.pdtrc(observed - 1, expected)) if observed else 1.0
            z = -float(scipy.special.ndtri(min(max(tail, TINY), 0.5)))
            return Outcome(z, tail, size=observed / max(expected, TINY)), observed, expected
        z = (observed - expected) / math.sqrt(variance)
        return (
            Outcome(z, float(scipy.special.ndtr(-z)), size=observed / expected),
            observed,
            expected,
        )

    def variance(self) -> Outcome:
        """Whether squared residuals trend along the index; the size is a ratio of spreads."""
        x, left = self._slopes_part, 1 - self.influence.hat_matrix_diag
        squares = self.pearson**2 / np.where(left > 0, left, np.inf)
        level = np.average(squares, weights=self.counts)
        parts = x * (squares - level)
        if not (variance := float(self.counts @ parts**2)) > 0:
            return Outcome()
        statistic = float(self.counts @ parts) ** 2 / variance
        halves = [np.average(squares, weights=self.counts * side) for side in (x < 0, x >= 0)]
        ratio = math.sqrt(max(halves) / (min(halves) or math.nan))
        return Outcome.chi_square(statistic, 1, ratio)


def calibration(fit: LikelihoodFit, mean: Array) -> Calibration:
    """Tenths of the observations, with equal predictions kept together."""
    weights = np.ones(len(mean)) if fit.rows.weights is None else fit.rows.weights
    values, places = np.unique(mean.astype(np.float32), return_inverse=True)
    totals = np.bincount(places, weights, len(values))
    tenths = (BINS * (totals.cumsum() - totals / 2) / totals.sum()).astype(np.intp)
    codes = np.unique(tenths, return_inverse=True)[1][places]
    sizes = np.bincount(codes, weights)
    averages = (np.bincount(codes, weights * v) / sizes for v in (mean, fit.rows.response))
    return Calibration(codes, next(averages), next(averages), sizes)
