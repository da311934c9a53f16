"""Likelihood-ratio tests between mixed models, or against least squares on the same rows."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit
from regkit.estimators.mixed.estimation import log_volume
from regkit.estimators.mixed.record import MixedFit
from regkit.fit import Fit
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.nested import SameSpan, nested_test
from regkit.sample.matching import beside, matching_order
from regkit.sample.rows import Rows

_PURPOSE = "Comparing models"
# A smaller share of a standardised column is rounding; a smaller statistic is zero.
_ROUNDING = 1e-7


class Step(NamedTuple):
    statistic: float
    df: int
    boundary: int  # how many variances the smaller model sets to zero

    @property
    def pvalue(self) -> float:
        """With one variance on the boundary, the equal mixture of Self and Liang. With more, that
        mixture is an upper bound."""
        if self.statistic < _ROUNDING:
            return 1.0
        whole = float(chi2_pvalue(self.statistic, self.df))
        fewer = float(chi2_pvalue(self.statistic, self.df - 1)) if self.df > 1 else 0.0
        return (whole + fewer) / 2 if self.boundary else whole


def _fixed_part(fit: Fit) -> Fit:
    if isinstance(fit, MixedFit):
        return least_squares(fit.sample(_PURPOSE))
    plain = isinstance(fit, LinearFit) and not (fit.absorbed or fit.correlated or fit.nuisance_df)
    if not plain or fit.covariance is None or fit.is_robust:
        raise RegkitError(
            f"A mixed model cannot be compared with this {fit.method} fit. Compare it with another "
            "mixed model, or with OLS or WLS that has classical errors and no absorbed effects."
        )
    return fit


def _blocks(fit: Fit) -> list[tuple[int, slice]]:
    groupings = fit.groupings if isinstance(fit, MixedFit) else ()
    return [(k, block) for k, grouping in enumerate(groupings) for block in grouping.blocks]


def _containing(small: MixedFit, large: MixedFit) -> list[bool]:
    """Whether each block of the smaller model is within one of the larger: with the same groups,
    and with columns that the other's can reproduce."""
    samples = small.sample(_PURPOSE), large.sample(_PURPOSE)
    order, own_rows = matching_order(*samples), beside(samples[0])
    mine, theirs = small.groupings, large.groupings
    inner, outer = _blocks(small), _blocks(large)

    def sums(rows: Rows) -> Array:
        """The cross-products of all random columns."""
        here = slice(None) if order is None else order
        first = [g.standardised(own_rows(rows))[:, here] for g in mine]
        z = np.vstack([*first, *(g.standardised(rows) for g in theirs)])
        return z @ z.T

    def links(rows: Rows) -> list[set[int]]:
        here = slice(None) if order is None else order
        codes = [g.codes(own_rows(rows))[0][here] for g in mine], [g.codes(rows)[0] for g in theirs]
        return [set(np.unique(a << 32 | b).tolist()) for a, b in itertools.product(*codes)]

    needs = samples[0].reader.needs
    gram = samples[1].reduce(sums, needs=needs)
    pairs = samples[1].reduce(links, lambda a, b: list(map(set.union, a, b)), needs)
    starts = [0, *itertools.accumulate(len(g.names) for g in (*mine, *theirs))]

    def within(k: int, block: slice, m: int, other: slice) -> bool:
        if not len(pairs[k * len(theirs) + m]) == len(mine[k].counts) == len(theirs[m].counts):
            return False
        a, b = starts[k] + np.r_[block], starts[len(mine) + m] + np.r_[other]
        cross, squares = gram[np.ix_(b, a)], gram[a, a]
        explained = (cross * np.linalg.solve(gram[np.ix_(b, b)], cross)).sum(axis=0)
        return bool((squares - explained < _ROUNDING**1.5 * squares).all())

    return [any(within(*a, *b) for b in outer) for a in inner]


def _size(fit: Fit) -> int:
    return int(fit.df) + fit.nuisance_df


def _check_nested(small: Fit, large: Fit) -> bool:
    """Whether the fixed parts are the same, after refusing models that are not nested."""
    parts, same = (_fixed_part(small), _fixed_part(large)), True
    nested = small.df <= large.df if isinstance(large, MixedFit) else not _blocks(small)
    if nested:
        with contextlib.suppress(SameSpan):
            same = not nested_test(*parts, parts[1]).df_num
    if nested and isinstance(small, MixedFit) and isinstance(large, MixedFit):
        nested = all(_containing(small, large))
    if not nested:
        raise RegkitError(
            f"{small.design.formula.text!r} is not nested in {large.design.formula.text!r}: the "
            "larger model lacks some of its fixed or random terms. Compare each with a model that "
            "has the terms of both, or rank them with rk.rank."
        )
    if _size(small) == _size(large):
        raise RegkitError("The two models have the same terms, so there is nothing to test.")
    return same


def _restricted(fit: Fit, like: MixedFit) -> float:
    """The restricted log-likelihood, with the fixed part coded as in another fit."""
    if isinstance(fit, MixedFit):
        return fit.measures["llf"] + log_volume(fit.pooled) - log_volume(like.pooled)
    deviance = fit.df_resid * (math.log(2 * math.pi * fit.dispersion) + 1) + fit.source.log_det
    return -deviance / 2 - log_volume(like.pooled)


def likelihood_ratios(fits: Sequence[Fit]) -> tuple[list[Fit], list[float], list[Step], bool]:
    """The fits from the smallest up, their log-likelihoods, each step's test, and whether those
    are by REML."""
    fits = sorted(fits, key=_size)
    same = [_check_nested(small, large) for small, large in itertools.pairwise(fits)]
    largest = fits[-1]
    assert isinstance(largest, MixedFit)
    reml = all(same) and all(fit.reml for fit in fits if isinstance(fit, MixedFit))
    llf = [_restricted(f, largest) if reml else f.for_ranking.statistics["llf"] for f in fits]
    widths = [sum(block.stop - block.start for _, block in _blocks(fit)) for fit in fits]
    steps = [
        Step(max(2 * float(gain), 0.0), int(df), int(added))
        for gain, df, added in zip(np.diff(llf), np.diff(list(map(_size, fits))), np.diff(widths))
    ]
    return fits, llf, steps, reml
