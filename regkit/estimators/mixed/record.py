"""The record of a fitted mixed model, and what it adds to a prediction."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.estimators.linear_fit import new_precisions
from regkit.estimators.mixed.groupings import Grouping
from regkit.fit import Covariance, Fit, Sampling
from regkit.linalg.factor import Triangle
from regkit.linalg.mixed.maximum import Point
from regkit.linalg.mixed.uncertainty import EffectErrors, VarianceSlopes, effect_errors
from regkit.linalg.reference import Reference
from regkit.runtime import cached_property
from regkit.sample.rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSampling(Sampling):
    reference: Reference

    has_leverage = False
    no_sandwich = (
        "A mixed model has only its own standard errors, which already allow for its groups. For "
        "errors that do not rely on the random terms being right, fit rk.OLS with cov_type='CR2' "
        "and cov_kwds={'groups': ...}."
    )

    def classical(self) -> Covariance:
        return Covariance(description="model-based", reference=self.reference)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedFit(Fit):
    """`params` and the predictor are the fixed part."""

    groupings: tuple[Grouping, ...]
    reml: bool
    pooled: Triangle  # of least squares without the random terms
    point: Any = None  # the maximum, with the groups' cross-products; not saved
    unrestricted: Any = None  # what refits it by maximum likelihood; not saved
    saved_errors: EffectErrors | None = None
    ported: bool = False  # whether effects are named as statsmodels names them
    population: bool = False  # whether predictions leave the groups out

    predicts_observations, headline = True, ("rsquared_marginal", "rsquared_conditional", "icc")

    @property
    def for_ranking(self) -> Fit:
        """A restricted likelihood is that of other data for each fixed part."""
        return self.unrestricted(self) if self.reml else self

    def maximum(self, purpose: str) -> Point:
        self.sample(purpose)
        return self.point

    @cached_property
    def effect_errors(self) -> EffectErrors:
        return self.saved_errors or effect_errors(self.point.likelihood)

    @property
    def slopes(self) -> VarianceSlopes:
        assert isinstance(self.sampling, MixedSampling)
        slopes = self.sampling.reference.for_saving()
        assert isinstance(slopes, VarianceSlopes)
        return slopes

    def for_saving(self) -> Self:
        assert isinstance(self.sampling, MixedSampling)
        return replace(
            super().for_saving(), sampling=replace(self.sampling, reference=self.slopes),
            point=None, unrestricted=None, saved_errors=self.effect_errors,
        )  # fmt: skip

    @property
    def other_columns(self) -> tuple[str, ...]:
        slopes = [name for g in self.groupings for term in g.terms for name in term.reads]
        return (*slopes, *(name for grouping in self.groupings for name in grouping.columns))

    @property
    def grouping(self) -> tuple[str, ...]:
        """For each factor, a column whose groups hold its groups whole."""
        alone = {g.columns[0] for g in self.groupings if len(g.columns) == 1}
        outer = (min(g.columns, key=lambda name: name not in alone) for g in self.groupings)
        return tuple(dict.fromkeys(outer))

    def with_groups(self, rows: Rows, index: Array) -> Array:
        total = index.copy()
        for grouping in () if self.population else self.groupings:
            codes, missing = grouping.codes(rows)
            if (known := codes >= 0).any():
                z = grouping.standardised(rows)
                total += np.where(known, (z * grouping.effects[:, codes]).sum(axis=0), 0.0)
            total[missing] = np.nan
        return total

    def new_variance(self, rows: Rows, weights: object) -> Array | float:
        return self.dispersion / new_precisions(self, rows, weights)

    def effect_rows(self, rows: Rows) -> tuple[sparse.csr_array, list[Array]]:
        """Each row's weights on the estimated effects, in the order of `effect_errors`; and for
        each factor, the columns of the rows whose groups are new."""
        values, places, new, start = [], [], [], 0
        for grouping in self.groupings:
            (size, count), codes = grouping.effects.shape, grouping.codes(rows)[0]
            z, known = grouping.standardised(rows), (codes >= 0) & (not self.population)
            places.append(start + count * np.arange(size)[:, None] + codes * known)
            values.append(z * known)
            new.append(z * ~known)
            start += size * count
        to_columns, rank = self.design.coding.to_raw(self.pooled.basis), self.pooled.rank
        values.append(rows.each(lambda _, block: block.times(to_columns), rank, plain=True).T)
        places.append(np.broadcast_to(start + np.arange(rank)[:, None], values[-1].shape))
        starts = np.arange(rows.count + 1) * sum(map(len, values))
        parts = np.vstack(values).T.ravel(), np.vstack(places).T.ravel(), starts
        return sparse.csr_array(parts, (rows.count, start + rank)), new

    def with_group_errors(self, rows: Rows, parts: Array, weights: object) -> Array:
        """A new group's own mean is uncertain by its effect; the population's is not."""
        matrix, columns = self.effect_rows(rows)
        estimated = self.dispersion * self.effect_errors.variances(matrix)
        squares = np.vstack([(z[:, None] * z).reshape(len(z) ** 2, rows.count) for z in columns])
        new = np.concatenate([grouping.covariance.ravel() for grouping in self.groupings]) @ squares
        slopes = self.slopes.groups @ squares
        noise = np.zeros(rows.count) + self.new_variance(rows, weights)
        # The estimated effects' errors are taken to be as well known as the fixed part's.
        loadings = rows.each(lambda _, b: b.times(self.to_basis), self.root.rank, plain=True)
        own, mine = self.slopes.relative(loadings) * estimated, not self.population
        variances = np.array([estimated + new * mine, estimated + new + noise])
        changes = [own + slopes * mine, own + slopes + self.slopes.residual[:, None] * noise]
        variances[:, np.isnan(parts[:, 0])] = np.nan
        spread = np.square(changes).sum(axis=1)
        df = np.divide(2 * variances**2, spread, out=np.ones_like(spread), where=spread > 0)
        return np.vstack([parts[:, 0], np.sqrt(variances), df]).T[:, : parts.shape[1]]
