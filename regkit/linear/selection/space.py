"""The terms that a search may choose among, as columns of one factor."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import qr

from regkit.arrays import TINY, Array
from regkit.errors import RegkitError
from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit, log_likelihood
from regkit.fit import Search, criteria
from regkit.linalg.factor import invert_upper, squared_norms
from regkit.linalg.subspace import NEGLIGIBLE, remove, span
from regkit.sample.protocol import Sample
from regkit.sample.reduction import factor_of

NAMES = {"aic": "AIC", "bic": "BIC", "adjr2": "adjusted R²", "cp": "Cp"}
_TANGLED = 1e-3  # the share of a column's own part that another column must repeat
_CANCELLED = 1e-8  # a smaller share of a sum of squares has lost its digits


def scoring_of(criterion: str, df: Array, nobs: int, variance: float) -> Array:
    """The criterion as an increasing function of ``ssr * row 0 + row 1``, for each df."""
    scoring, left = np.array([np.ones(len(df)), np.zeros(len(df))]), np.maximum(nobs - df, 1)
    if criterion == "cp":
        scoring[1] = 2 * variance * df
    elif criterion == "adjr2":
        scoring[0] = 1 / left
    else:
        scoring[0] = np.exp(
            (2 if criterion == "aic" else math.log(nobs)) * np.minimum(df, nobs) / nobs
        )
    scoring[1, df >= nobs] = np.inf
    return scoring


class Space:
    def __init__(self, sample: Sample, keep: Collection[int]) -> None:
        self.sample, self.formula = sample, sample.design.formula
        self.base = int(self.formula.intercept)  # parameters that every model has
        if self.formula.absorbed:
            full = least_squares(sample, "OLS")
            sample, self.base = full.sample("A search"), int(full.df) - full.root.rank
        self.design = design = replace(sample.design, alone=True)
        factor = factor_of(sample.with_design(design))
        first = int(self.formula.intercept)
        norms = np.sqrt(squared_norms(factor.x.T))
        noise, self.nobs = factor.columns.noise, factor.nobs
        # Columns are scaled so that a part shorter than 1 is rounding.
        self.units = np.maximum(np.maximum(NEGLIGIBLE * norms, noise[first:-1]), TINY)
        self.x, self.y = factor.x / self.units, factor.y
        self.least = max(noise[-1], NEGLIGIBLE * float(np.linalg.norm(self.y))) ** 2
        self.columns = [own - first for own in design.term_columns]
        self.containing, self.margins = self.formula.containing, self.formula.margins
        self.keep = self.formula.with_margins(keep)

    def most_terms(self, max_terms: int | None) -> int:
        if max_terms is not None and max_terms < len(self.keep):
            raise RegkitError(
                f"max_terms is {max_terms}, but keep and its margins are {len(self.keep)} terms. "
                "Raise it, or keep fewer."
            )
        return len(self.columns) if max_terms is None else min(max_terms, len(self.columns))

    def columns_of(self, terms: Iterable[int]) -> Array:
        return np.concatenate([np.zeros(0, np.intp), *(self.columns[t] for t in terms)])

    def basis(self, columns: Array) -> Array:
        return span(columns, np.ones(columns.shape[1]))

    def criterion(self, name: str, ssr: Any, df: Any) -> Any:
        """AIC or BIC as a result reports it. Perfect fits tie on the likelihood."""
        llf = log_likelihood(np.maximum(ssr, self.least), self.nobs, self.sample.log_det)
        return criteria(llf, df, self.nobs)[name]

    def result(self, terms: Iterable[int], search: Search) -> LinearFit:
        terms = sorted(terms)
        if not terms and not self.base:
            raise RegkitError("The search kept no term, and the formula has no intercept. Add one.")
        sample = self.sample.with_design(self.sample.design.with_terms(terms))
        fit = least_squares(sample)
        return replace(fit, search=search)


class Model:
    """One set of terms, and what adding or dropping each term would do to it."""

    def __init__(self, space: Space, terms: Iterable[int]) -> None:
        self.space, self.terms = space, sorted(terms)
        columns = space.columns_of(self.terms)
        basis, root, order = np.zeros((len(space.y), 0)), np.zeros((0, 0)), columns
        if len(columns) and len(space.y):
            basis, root, order = qr(
                space.x[:, columns], mode="economic", pivoting=True, check_finite=False
            )
        rank = int(np.count_nonzero(np.abs(root.diagonal()) > 1))
        self._basis = basis[:, :rank]
        self._root = root[:rank]
        self._order = columns[order[: root.shape[1]]]
        self.residual = remove(self._basis, space.y)
        self.ssr, self.df = float(self.residual @ self.residual), space.base + rank

    def droppable(self) -> list[int]:
        present, space = set(self.terms), self.space
        return [
            t for t in self.terms if t not in space.keep and present.isdisjoint(space.containing[t])
        ]

    def addable(self) -> list[int]:
        present = set(self.terms)
        return [
            t for t, margins in enumerate(self.space.margins)
            if t not in present and present.issuperset(margins)
        ]  # fmt: skip

    def after_dropping(self, terms: list[int]) -> tuple[Array, Array]:
        """The residual sum of squares and the number of parameters without each term."""
        rank, space = len(self._root), self.space
        inverse, effects = invert_upper(self._root[:, :rank]), space.y @ self._basis
        singles = (inverse @ effects) ** 2 / squared_norms(inverse)
        # Where a spare column can stand in for a dropped one, the shortcut does not hold.
        tangled = np.ones(space.x.shape[1], dtype=bool)
        own_part = np.abs(inverse @ self._root[:, rank:]).max(axis=1, initial=0) / np.sqrt(
            squared_norms(inverse)
        )
        tangled[self._order[:rank]] = own_part > _TANGLED
        place = np.zeros(space.x.shape[1], dtype=np.intp)
        place[self._order[:rank]] = np.arange(rank)
        ssr, df = np.empty(len(terms)), np.empty(len(terms), dtype=int)
        for i, term in enumerate(terms):
            own = space.columns[term]
            if tangled[own].any():
                smaller = Model(space, set(self.terms) - {term})
                ssr[i], df[i] = smaller.ssr, smaller.df
                continue
            rows = place[own]
            lost = (
                singles[rows[0]]
                if len(own) == 1
                else np.square(effects @ np.linalg.qr(inverse[rows].T)[0]).sum()
            )
            ssr[i], df[i] = self.ssr + lost, self.df - len(own)
        return ssr, df

    def after_adding(self, terms: list[int]) -> tuple[Array, Array]:
        space = self.space
        left = remove(self._basis, space.x[:, space.columns_of(terms)])
        widths = np.array([len(space.columns[t]) for t in terms], dtype=int)
        starts, squares = widths.cumsum() - widths, squared_norms(left.T)
        gained = np.where(squares > 1, (self.residual @ left) ** 2 / np.maximum(squares, 1), 0.0)[
            starts
        ]
        added = (squares > 1)[starts].astype(int)
        for i in np.flatnonzero(widths > 1):
            basis = space.basis(left[:, starts[i] : starts[i] + widths[i]])
            gained[i], added[i] = np.square(self.residual @ basis).sum(), basis.shape[1]
        ssr = self.ssr - gained
        for i in np.flatnonzero(ssr < _CANCELLED * self.ssr):
            ssr[i] = Model(space, [*self.terms, terms[i]]).ssr
        return ssr, self.df + added
