"""Exact best-subset search over whole terms."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from regkit import limits
from regkit.errors import RegkitError
from regkit.fit import Fit, Search
from regkit.linalg.subspace import remove
from regkit.linear.selection.branch_and_bound import best_of_each_size
from regkit.linear.selection.selective import Selection
from regkit.linear.selection.space import NAMES, Model, Space, scoring_of
from regkit.runtime import progress
from regkit.sample.protocol import Sample

_WAY_OUT = "Use stepwise or Lasso, or a smaller max_terms."
_TIE = 1e-12


def check_terms(count: int, max_terms: int | None) -> None:
    small = max_terms is not None and max_terms <= limits.SMALL_SUBSET
    if count > (limits.SUBSET_TERMS_IF_SMALL if small else limits.SUBSET_TERMS):
        raise RegkitError(
            f"An exact search among {count:,} terms is past the limit of {limits.SUBSET_TERMS}, or "
            f"{limits.SUBSET_TERMS_IF_SMALL} with max_terms up to {limits.SMALL_SUBSET}. {_WAY_OUT}"
        )


def _search_order(space: Space, full: Model, free: list[int]) -> list[int]:
    """Collinear terms first, with their margins: bounds work only once those are settled."""
    lost = full.df - full.after_dropping(free)[1]
    first = {term for term, df in zip(free, lost) if df < len(space.columns[term])}
    first.update([margin for term in first for margin in space.margins[term]])
    return sorted(free, key=lambda term: term not in first)


def best_subset(
    sample: Sample, criterion: str, keep: Collection[int], max_terms: int | None
) -> Fit:
    if sample.design.layout.width > limits.SUBSET_COLUMNS:
        raise RegkitError(
            f"An exact search over {sample.design.layout.width:,} columns is past the limit of "
            f"{limits.SUBSET_COLUMNS}. Absorb factors with many levels, or use stepwise or Lasso."
        )
    space = Space(sample, keep)
    nobs, most = space.nobs, space.most_terms(max_terms) - len(space.keep)
    full, least = Model(space, range(len(space.columns))), Model(space, space.keep)
    free = _search_order(space, full, [t for t in full.terms if t not in space.keep])
    variance = (
        full.ssr / (nobs - full.df) if full.df < nobs and full.ssr > space.least else math.nan
    )
    if criterion == "cp" and math.isnan(variance):
        raise RegkitError("Cp needs residual variance in the full model. Use criterion='bic'.")
    tries = sum(math.comb(len(free), size) for size in range(min(most, nobs) + 1))
    if least.df >= nobs or (full.df >= nobs and tries > limits.SUBSETS_UNBOUNDED):
        raise RegkitError(
            f"With only {nobs:,} rows every large subset fits perfectly, so all {tries:.2g} would "
            f"have to be tried; the limit is {limits.SUBSETS_UNBOUNDED:.0g}. {_WAY_OUT}"
        )
    models = [least]
    if free:
        fixed = space.basis(space.x[:, space.columns_of(space.keep)])
        matrix = remove(fixed, np.column_stack([space.x[:, space.columns_of(free)], space.y]))
        widths = np.array([len(space.columns[term]) for term in free])
        needs = np.array([[b in space.margins[a] for b in free] for a in free])
        scoring = scoring_of(criterion, least.df + np.arange(widths.sum() + 1), nobs, variance)
        with progress("Searching", None, "branch") as advance:
            found = best_of_each_size(matrix, widths, needs, scoring, space.least, most, advance)
        models = [
            Model(space, [*space.keep, *(free[i] for i in row)]) for row in found if row is not None
        ]
    table = _table(space, models, variance)
    ssr, df = np.maximum(table["ssr"].to_numpy(), space.least), table["df"].to_numpy()
    scoring = scoring_of(criterion, df, nobs, variance)
    scores = ssr * scoring[0] + scoring[1]
    best = int(np.argmax(scores <= scores.min() * (1 + _TIE)))  # ties go to the fewest terms
    table["chosen"] = np.arange(len(table)) == best
    search = Search("subsets", criterion, f"best subset by {NAMES[criterion]}", table)
    terms = models[best].terms
    fit = space.result(terms, search)
    selection = Selection.of(space, terms, fit.design, "subsets", criterion, max_terms, variance)
    return selection.given_to(fit)


def _table(space: Space, models: list[Model], variance: float) -> pd.DataFrame:
    ssr, df = np.array([m.ssr for m in models]), np.array([m.df for m in models])
    nobs, defined = space.nobs, np.where(ssr > space.least, 1.0, np.nan)
    total = float(space.y @ space.y) / (nobs - space.base) or math.nan
    columns = {
        "terms": [" + ".join(space.formula.labels[t] for t in m.terms) or "1" for m in models],
        "df": df,
        "ssr": ssr,
        **{name: space.criterion(name, ssr, df) * defined for name in ("aic", "bic")},
        "adjr2": 1 - ssr / (nobs - df) / total,
        "cp": ssr / variance - nobs + 2 * df,
    }
    return pd.DataFrame(columns, pd.Index([len(m.terms) for m in models], name="size"))
