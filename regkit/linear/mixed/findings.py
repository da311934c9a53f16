"""Checks of a mixed model's rows and of its groups. A finding needs a size that matters."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.errors import counted, listing
from regkit.estimators.mixed.groupings import Grouping
from regkit.estimators.mixed.record import MixedFit
from regkit.formula.random_terms import split_random
from regkit.formula.spelling import quoted
from regkit.inference.distributions import t_pvalue
from regkit.inference.findings import LEVEL, Checks, Finding, Outcome, rows_as_code, tabulated
from regkit.inference.prediction import linear_predictor
from regkit.linalg.block import Dummies, indicator_matrix
from regkit.linear.diagnostics.residual_tests import jarque_bera

# A column that keeps less than this share of its square beside the model's adds nothing to them.
_ROUNDING = 1e-9
# What matters: a share of the residual variance; a ratio of spreads or of variances; a skewness
# or excess kurtosis; and a move of a coefficient, in its standard errors.
_SHARE, _RATIO, _SKEWNESS, _KURTOSIS, _MOVE = 0.005, 1.2, 0.5, 1.0, 0.5
_MOST_SLOPES = 20


def standardised_residuals(fit: MixedFit) -> tuple[Array, Array]:
    """Each row's residual from its groups' own fit over its standard error, and its leverage."""
    rows = fit.source.in_memory("Standardising residuals")
    precisions = 1.0 if rows.precisions is None else rows.precisions
    leverage = precisions * fit.effect_errors.variances(fit.effect_rows(rows)[0])
    left = np.where(leverage < 1 - _ROUNDING, 1 - leverage, np.nan)
    errors = rows.response - linear_predictor(fit, rows)
    return errors * np.sqrt(precisions / fit.dispersion / left), leverage


def standardised_effects(fit: MixedFit, k: int) -> Array:
    """Each predicted effect over its own standard deviation, which undoes the shrinkage; NaN for
    an effect with no variance."""
    at, loadings = fit.point.likelihood, fit.groupings[k].loadings
    (precision, scores), pull = at.effects[k], loadings @ at.bases[k] @ at.shares[k]
    variances = np.einsum("ia,abg,ib->ig", pull, precision, pull)
    floor = _ROUNDING * variances.max(axis=1, keepdims=True)
    return pull @ scores / np.sqrt(np.where(variances > floor, variances, np.nan))


class _Scores:
    """Score tests of what the model leaves out, at its estimated variances."""

    def __init__(self, fit: MixedFit) -> None:
        self.fit, self.rows = fit, fit.source.in_memory("diagnose")
        rows, self.fitted = self.rows, linear_predictor(fit, self.rows)
        self.weights = np.ones(rows.count) if rows.weights is None else rows.weights
        self.errors = (rows.response - self.fitted) / fit.dispersion**0.5
        self.effects = fit.effect_rows(rows)[0]

    def columns(self, combinations: Array) -> Array:
        raw = self.fit.design.coding.to_raw(combinations)
        self.rows.check_cells(raw.shape[1])
        return self.rows.each(lambda _, block: block.times(raw), raw.shape[1], plain=True)

    def added(self, columns: Array) -> tuple[Outcome, float]:
        """The test of more fixed columns, and the most that they move a coefficient."""
        fit, weighted = self.fit, columns * self.weights[:, None]
        coefficients = np.zeros((len(fit.params), self.effects.shape[1]))
        coefficients[:, self.effects.shape[1] - fit.pooled.rank :] = fit.pooled.loadings
        rows = np.vstack([weighted.T @ self.effects, coefficients[fit.owners >= 0]])
        joint, count = fit.effect_errors.covariance(sparse.csr_array(rows)), columns.shape[1]
        squares = columns.T @ weighted
        values, vectors = np.linalg.eigh(squares - joint[:count, :count])
        kept = values > _ROUNDING * squares.diagonal().max(initial=1.0)
        if not kept.any():
            return Outcome(), math.nan
        basis = vectors[:, kept] / np.sqrt(values[kept])
        z, errors = self.errors @ weighted @ basis, np.sqrt(joint.diagonal()[count:])
        moves = np.abs(joint[count:, :count] @ basis @ z)[errors > 0] / errors[errors > 0]
        statistic = float(z @ z)
        test = Outcome.chi_square(statistic, len(z), statistic / fit.nobs)
        return test, float(moves.max(initial=0.0))

    def reset(self) -> Outcome:
        index = self.columns(self.fit.predictor.shifted[:, None])[:, 0]
        index = index - np.average(index, weights=self.weights)
        index /= np.abs(index).max() or 1.0
        powers = np.column_stack([index**2, index**3])
        return self.added(powers)[0] if self.fit.df_model else Outcome()

    def group_means(self, codes: Array, columns: Array) -> Array:
        sums = indicator_matrix(Dummies(0, int(codes.max()) + 1, codes, self.weights))
        return (sums @ columns / sums.sum(axis=1)[:, None])[codes]

    def mundlak(self, codes: Array) -> Outcome:
        """Whether the groups' means of the regressors add anything."""
        test, move = self.added(self.group_means(codes, self.columns(self.fit.pooled.basis)))
        return test._replace(size=move)

    def slope(self, codes: Array, column: int) -> Outcome:
        """Whether the groups' own slopes on a column vary more than the model allows."""
        x = self.columns(np.eye(len(self.fit.params))[:, [column]])
        floor, x = _ROUNDING * np.square(x).mean(), (x - self.group_means(codes, x))[:, 0]
        sums = indicator_matrix(Dummies(0, int(codes.max()) + 1, codes, self.weights * x))
        squares = sums @ x
        variances = squares - self.fit.effect_errors.variances((sums @ self.effects).tocsr())
        kept = variances > _ROUNDING * squares + floor * self.weights.mean()
        if (count := int(kept.sum())) < 2:
            return Outcome()
        statistic = float(((sums @ self.errors)[kept] ** 2 / variances[kept]).sum())
        return Outcome.chi_square(statistic, count, statistic / count)


def _unequal_variance(fitted: Array, scaled: Array, counts: Array | None) -> Outcome:
    """Koenker's test along the fitted values. Its size compares their upper and lower halves."""
    if not np.ptp(fitted) > _ROUNDING * np.abs(fitted).max():
        return Outcome()
    counts = np.ones(len(scaled)) if counts is None else counts
    matrix = np.cov(fitted, scaled**2, aweights=counts)
    upper = fitted > np.average(fitted, weights=counts)
    statistic = float(counts.sum() * matrix[0, 1] ** 2 / (matrix[0, 0] * matrix[1, 1] or math.nan))
    halves = [np.average(scaled[half] ** 2, weights=counts[half]) for half in (upper, ~upper)]
    ratio = math.sqrt(max(halves) / (min(halves) or math.nan))
    return Outcome.chi_square(statistic, 1, ratio)


def _extremes(values: Array, tests: float) -> tuple[Outcome, Array]:
    """Bonferroni's test of the largest, and the places of all that are significant."""
    size = np.nan_to_num(np.abs(values))
    ranked = np.flatnonzero(size > 2)
    ranked = ranked[np.argsort(-size[ranked], kind="stable")]
    found = ranked[t_pvalue(size[ranked], np.inf) * tests < LEVEL]
    pvalue = min(float(t_pvalue(size.max(), np.inf)) * tests, 1.0)
    return Outcome(float(size.max()), pvalue, size=len(found)), found


def _is_far_from_normal(test: Outcome, kurtosis: float) -> bool:
    return test.pvalue < LEVEL and (abs(test.size) > _SKEWNESS or kurtosis > _KURTOSIS)


def _of_rows(scores: _Scores, tests: dict[str, Outcome]) -> tuple[list[Finding], list[object]]:
    fit, rows, found = scores.fit, scores.rows, []
    scaled = standardised_residuals(fit)[0]
    known = ~np.isnan(scaled)
    counts = None if rows.frequencies is None else rows.frequencies[known]
    positive = fit.design.formula.expressions[0].direct is not None and rows.response.min() > 0
    widens = np.dot(scores.fitted[known] - scores.fitted[known].mean(), scaled[known] ** 2) > 0
    logs = ["result.refit('log(.) ~ .')"] if positive and widens else []
    tests["reset"] = test = scores.reset()
    if test.pvalue < LEVEL and test.size > _SHARE:
        text = f"Powers of the fixed part explain {test.size:.1%} of the residual variance. Look "
        found.append(Finding("non_linearity", f"{text}for a curve.", ["result.plot()", *logs]))
    tests["breusch_pagan"] = test = _unequal_variance(scores.fitted[known], scaled[known], counts)
    if test.pvalue < LEVEL and test.size > _RATIO:
        text = f"The residuals' spread changes {test.size:.1f}-fold along the fitted values. "
        found.append(
            Finding("unequal_variance", f"{text}Transform the response, or give weights.", logs)
        )
    weighted = scaled[known] if counts is None else scaled[known] * np.sqrt(counts)
    tests["jarque_bera"], kurtosis = jarque_bera(weighted, counts)
    if _is_far_from_normal(test := tests["jarque_bera"], kurtosis):
        text = f"The residuals have skewness {test.size:.1f} and excess kurtosis {kurtosis:.1f}, "
        text += "which misleads the intervals for variances and for new observations."
        found.append(Finding("non_normality", text, logs * (test.size > 0)))
    tests["outliers"], places = _extremes(scaled, fit.nobs)
    if outliers := rows.index[places].tolist():
        text = f"{counted(len(outliers), 'row')} far from the group's fit: {listing(outliers)}."
        remedy = f"result.without({rows_as_code(outliers, 'outliers')})"
        found.append(Finding("outliers", text, [remedy] * rows.table.index.is_unique))
    return found, outliers


def _of_effects(fit: MixedFit, k: int, tests: dict[str, Outcome]) -> Iterator[Finding]:
    grouping, effects = fit.groupings[k], standardised_effects(fit, k)
    name, shown = grouping.name, [f"result.plot_random_effects({grouping.name!r})"]
    if not (each := [jarque_bera(z[~np.isnan(z)]) for z in effects if np.isfinite(z).sum() > 2]):
        return
    test, kurtosis = min(each, key=lambda pair: pair[0].pvalue)
    tests[f"normal_effects: {name}"] = test = test.best_of(len(each))
    if _is_far_from_normal(test, kurtosis):
        text = f"The effects by {name} have skewness {test.size:.1f} and excess kurtosis "
        text += f"{kurtosis:.1f}. A regressor that describes the groups may be missing."
        yield Finding("non_normal_effects", text, shown)
    largest = np.nan_to_num(np.abs(effects)).max(axis=0)
    tests[f"outlying_groups: {name}"], places = _extremes(largest, np.isfinite(effects).sum())
    if len(places):
        text = f"Far from the other groups of {name}: {listing(grouping.index[places].tolist())}."
        yield Finding("outlying_groups", text, shown)


def _of_groups(scores: _Scores, grouping: Grouping, tests: dict[str, Outcome]) -> Iterator[Finding]:
    fit, name, codes = scores.fit, grouping.name, grouping.codes(scores.rows)[0]
    formula, written = fit.design.formula, ":".join(map(quoted, grouping.columns))
    tests[f"mundlak: {name}"] = test = scores.mundlak(codes)
    if test.pvalue < LEVEL and test.size > _MOVE:
        text = (
            f"The regressors have other slopes between the groups of {name} than within them, "
            f"which moves a coefficient by {test.size:.1f} standard errors. Add their group "
            "means as columns, or absorb the groups."
        )
        absorbed = f"{formula.written().replace('~ 0 + ', '~ ')} | {written}"
        in_data = "(groups)" not in grouping.columns
        yield Finding("correlated_effects", text, [f"rk.OLS({absorbed!r}, data).fit()"] * in_data)
    spelt = zip(formula.spelt(formula.terms), fit.design.term_columns)
    slopes = [(t, c[0]) for t, c in spelt if len(c) == 1 and fit.names[c[0]] not in grouping.names]
    found = {term: scores.slope(codes, column) for term, column in slopes[:_MOST_SLOPES]}
    if not (found := {term: test for term, test in found.items() if test.df > 0}):
        return
    term = min(found, key=lambda term: (found[term].pvalue, -found[term].size))
    tests[f"random_slope: {name}"] = test = found[term].best_of(len(found))
    if test.pvalue < LEVEL and test.size > _RATIO:
        (old,) = split_random(f"~ {grouping.terms[0].text}")[1]
        new = old._replace(effects=f"{old.effects} + {term}")
        text = (
            f"The slope on {term} varies by {name} {test.size:.1f} times as much as the model "
            "allows, so its standard error is too small."
        )
        yield Finding("missing_random_slope", text, [f"result.refit({f'. ~ . - {old} + {new}'!r})"])


def checks(fit: MixedFit) -> Checks:
    scores, tests = _Scores(fit), dict[str, Outcome]()
    findings, outliers = _of_rows(scores, tests)
    for k, grouping in enumerate(fit.groupings):
        findings += [*_of_effects(fit, k, tests), *_of_groups(scores, grouping, tests)]
    made = {name: test for name, test in tests.items() if not math.isnan(test.statistic)}
    return Checks(tabulated(made), findings, outliers)
