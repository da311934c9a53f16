"""The record of a generalised linear model, and the measures that are worked out on first use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import scipy

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.glm.dispersion import (
    constant_log_likelihood,
    distinct_responses,
    log_likelihood,
    with_best_alpha,
)
from regkit.estimators.glm.families import (
    BinomialFamily,
    Family,
    GaussianFamily,
    NegativeBinomialFamily,
)
from regkit.estimators.glm.maximum import maximise
from regkit.estimators.glm.problem import Problem, weighted_sums
from regkit.estimators.glm.separation import Limit
from regkit.fit import Fit, criteria
from regkit.links import LogLink
from regkit.runtime import cached_property
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch


@dataclass(frozen=True, eq=False)
class LikelihoodFit(Fit):
    """Its `source` has the working response and weights of the last step."""

    family: Family = field(default_factory=GaussianFamily)
    weighted_mean: float = math.nan
    trials_column: str | None = None
    offset_columns: Mapping[str, str] = field(default_factory=dict)  # by the setting that gave it
    quasi: bool = False  # whether only the mean and the variance are modelled
    firth: bool = False
    estimates_alpha: bool = False  # of the negative binomial, which may have come out as Poisson
    fits_index: bool = False  # whether ``fittedvalues`` is the index
    limit: Limit | None = None
    one_sided: Sequence[Array] = ()  # for each absorbed factor, keys over the sides of their limits

    has_family: ClassVar[bool] = True

    @property
    def is_discrete(self) -> bool:
        return self.family.is_discrete

    @property
    def is_binary(self) -> bool:
        return isinstance(self.family, BinomialFamily)

    @property
    def trials(self) -> str | None:
        return self.trials_column

    @property
    def ratios(self) -> str | None:
        if isinstance(self.link, LogLink):
            return "Risk ratio" if self.is_binary else "Rate ratio" if self.is_discrete else "Ratio"
        names = {"logit": "Odds ratio", "cloglog": "Hazard ratio"}
        return names.get(self.link.name)

    @property
    def kind(self) -> object:
        family = NegativeBinomialFamily if self.estimates_alpha else self.family
        return family, self.link, self.sampling and self.sampling.known, self.firth

    @property
    def deviance(self) -> float:
        """What nested models are compared by. Where it is NaN, they get Wald tests."""
        if self.firth:  # the penalties of two models are not comparable
            return math.nan
        return -2 * self.comparable["llf"] if self.estimates_alpha else self.measures["deviance"]

    @property
    def finite(self) -> Predictor:
        """The estimates of the rows that are not separated."""
        if self.limit is None or self.sampling is None:
            return self.predictor
        return Predictor(self.sampling.root.shifted)

    @property
    def rivals(self) -> Sequence[Predictor]:
        return self.limit.rivals(self.finite.shifted) if self.limit else ()

    def at_limits(self, rows: Rows, index: Array) -> Array:
        if self.limit is not None and rows.count:
            index, (outside, limits) = rows.linear_index(self.finite), self.limit.signs(rows)
            index[outside] = limits
        if any(own.size for own in self.one_sided) and np.isnan(index).any():
            up, down = np.zeros((2, rows.count), dtype=bool)
            for term, (keys, sides) in zip(self.design.formula.absorbed, self.one_sided):
                up |= np.isin(rows.level_keys(term), keys[sides > 0])
                down |= np.isin(rows.level_keys(term), keys[sides < 0])
            index[up & ~down], index[down & ~up] = np.inf, -np.inf
        return index

    def row_deviances(self, response: Array, index: Array) -> Array:
        """Unweighted. An infinite index costs nothing on its own side, and all on the other."""
        with np.errstate(all="ignore"):
            values = 2 * np.maximum(self.family.loss(self.link, response, index)[0], 0.0)
        if (ends := np.isinf(index)).any():
            right = self.family.sides(self.link, response[ends]) == np.sign(index[ends])
            values[ends] = np.where(right, 0.0, np.inf)
        return values

    def row_pearson(self, response: Array, index: Array) -> Array:
        """The unweighted Pearson residuals."""
        mean = self.link.mean(index)
        with np.errstate(all="ignore"):
            if self.is_binary:
                rest = self.link.rest(index)
                gaps, variances = response * rest - (1 - response) * mean, mean * rest
            else:
                gaps, variances = response - mean, self.family.variance(mean)
            return np.where(gaps == 0, 0.0, gaps / np.sqrt(variances))

    def losses(self, response: Array, index: Array) -> dict[str, Array]:
        if (impossible := self.family.impossible(response)).any():
            raise RegkitError(
                f"{self.design.response} must be {self.family.support} to be scored, but has "
                f"{response[impossible][0]:g}. Code it as in the fit."
            )
        deviances = self.row_deviances(response, index)
        if not self.is_binary:
            return {"deviance": deviances}
        entropy = scipy.special.entr(response) + scipy.special.entr(1 - response)
        return {"log_loss": deviances / 2 + entropy, "deviance": deviances}

    @property
    def has_likelihood(self) -> bool:
        return not self.quasi and type(self.family).saturated is not Family.saturated

    @cached_property
    def statistics(self) -> dict[str, float]:
        found = dict(self.measures)
        if "null_deviance" not in found:
            self.source.verify()
            found = _measures(self)
        if self.search:  # which the test would ignore
            found.pop("llr_pvalue", None)
        if "llf" in found:
            found |= criteria(found["llf"], self.df + self.nuisance_df, self.nobs)
        return found

    @cached_property
    def comparable(self) -> dict[str, float]:
        """The fit found the deviance already, and these need no null model."""
        deviance = self.measures.get("deviance", math.nan)
        if "statistics" in vars(self) or "null_deviance" in self.measures or math.isnan(deviance):
            return self.statistics
        if not self.has_likelihood:
            return {"deviance": deviance}
        self.source.verify()
        llf = float(_log_likelihoods(self, np.array([deviance]))[0])
        return {"deviance": deviance, "llf": llf} | criteria(
            llf, self.df + self.nuisance_df, self.nobs
        )

    def for_saving(self) -> Self:
        kept = {k: v for k, v in self.statistics.items() if k not in ("aic", "bic")}
        return replace(super().for_saving(), measures=kept)


def _own_sums(fit: LikelihoodFit, batch: Batch) -> Array:
    """The deviance, Pearson's statistic, and the deviance of a constant mean or of the offset."""
    y, index = batch.response, batch.index(fit.finite)
    if fit.limit is not None:
        index = np.where(
            fit.limit(batch), np.copysign(np.inf, fit.family.sides(fit.link, y)), index
        )
    null = np.zeros(len(y)) + batch.offset
    if fit.spans_constant:
        null += fit.link.index(np.array([fit.weighted_mean]))
    values = fit.row_deviances(y, index), np.square(fit.row_pearson(y, index))
    return weighted_sums(batch, *values, fit.row_deviances(y, null))


def _saturated(family: Family, trials: str | None, dispersions: Array, rows: Rows) -> Array:
    """The log-likelihood of a perfect fit, under each dispersion."""
    y, precisions = rows.response, 1.0 if rows.precisions is None else rows.precisions
    if not family.is_discrete:
        values = [family.saturated(y, precisions / each) for each in dispersions]
        weights = rows.frequencies
    elif trials is None:
        counts, weights = distinct_responses(rows)
        values = [family.saturated(counts, 1.0)] * len(dispersions)
    else:
        size = rows.used(rows.table.column(trials).numbers) * 1.0
        values = [family.saturated(y, size) / size] * len(dispersions)
        weights = rows.weights
    return np.sum(values, axis=1) if weights is None else np.array(values) @ weights


def _log_likelihoods(fit: LikelihoodFit, deviances: Array) -> Array:
    """Of fits to these rows that have those deviances."""
    if fit.sampling and not fit.sampling.dispersion > 0:
        return deviances * math.nan
    source, scales = fit.sample("This"), deviances**0 if fit.is_discrete else deviances / fit.nobs
    of_rows, needs = partial(_saturated, fit.family, fit.trials, scales), filter(None, [fit.trials])
    return source.under(source).reduce(of_rows, needs=list(needs)) - deviances / scales / 2


def _null_problem(fit: LikelihoodFit, sample: Sample) -> Problem:
    design = sample.design
    formula = replace(design.formula, intercept=True, absorbed=(), slopes=())
    null = sample.with_design(replace(design, formula=formula).with_terms([]))
    return Problem(null, fit.family, fit.link, fit.weighted_mean)


def _measures(fit: LikelihoodFit) -> dict[str, float]:
    source, family, sampling = fit.sample("This"), fit.family, fit.sampling
    sample, bare = source.under(source), fit.without_rows()
    deviance, pearson, null = map(float, sample.sum(partial(_own_sums, bare)))
    if fit.spans_constant and fit.design.formula.offsets:
        null = 2 * float(maximise(_null_problem(fit, sample)).step.loss)
    found = {"deviance": deviance, "null_deviance": null, "pearson_chi2": pearson}
    if family.alpha or fit.estimates_alpha:
        found["dispersion"] = family.alpha
    elif fit.trials or not (fit.is_binary and (sampling is None or sampling.known)):
        found["dispersion"] = pearson / fit.df_resid if fit.df_resid > 0 else math.nan
    if fit.has_likelihood and sampling and not sampling.dispersion > 0:
        found["llf"] = math.nan
    elif fit.has_likelihood:
        llf, llnull = _log_likelihoods(fit, np.array([deviance, null]))
        if fit.estimates_alpha and fit.spans_constant and fit.design.formula.offsets:
            llnull = log_likelihood(with_best_alpha(_null_problem(fit, sample)))
        elif fit.estimates_alpha and fit.spans_constant:
            llnull = constant_log_likelihood(sample)
        found |= {"llf": float(llf), "llnull": float(llnull)}
        if fit.is_discrete:
            found["prsquared"] = float(1 - llf / llnull)
        if fit.is_discrete and not (fit.firth or fit.absorbed or fit.penalty):
            found["llr"] = ratio = max(2 * float(llf - llnull), 0.0)
            if fit.df_model:
                found["llr_pvalue"] = float(scipy.special.chdtrc(fit.df_model, ratio))
    return found
