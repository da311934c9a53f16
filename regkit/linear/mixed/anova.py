"""F-tests by term, with the hypotheses that lmerTest takes from SAS."""

from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import check_choice, listing, warn
from regkit.estimators.mixed.record import MixedFit
from regkit.inference.hypotheses import Hypothesis, joint_hypothesis
from regkit.inference.terms import TYPES, recoded_restrictions
from regkit.linalg.subspace import lost_directions, upper_factor
from regkit.sample.sum_coding import sum_coded


def _before(fit: MixedFit, term: int, later: list[int]) -> Array:
    """The rows of the Doolittle factor for a term that comes after all but the `later` ones."""
    pooled = fit.pooled
    stages = np.where(fit.owners == term, 1, 2 * np.isin(fit.owners, later))[pooled.kept]
    order, own = pooled.kept[np.argsort(stages, kind="stable")], np.sort(stages) == 1
    upper = upper_factor(pooled.matrix[: pooled.rank, order])
    rows = np.zeros((np.count_nonzero(own), len(fit.params)))
    rows[:, order] = upper[own] / upper.diagonal()[own, None]
    return rows


def _last(fit: MixedFit, term: int, directions: Array) -> Array:
    """The restrictions that take a term's `directions`, in the orthonormal basis, away."""
    pooled = fit.pooled
    rows = np.zeros((directions.shape[1], len(fit.params)))
    rows[:, pooled.kept] = directions.T @ pooled.matrix[: pooled.rank, pooled.kept]
    own = rows[:, pooled.kept[fit.owners[pooled.kept] == term]]
    if own.size and len(own) == own.shape[1] == np.linalg.matrix_rank(own / np.abs(own).max(0)):
        return np.linalg.solve(own, rows)
    return rows


def _sum_coded(fit: MixedFit) -> list[Array] | None:
    """Each term's own directions under sum-to-zero contrasts."""
    sample = partial(fit.sample, "Type III ANOVA with interactions")
    if (design := sum_coded(fit.design, sample)) is None:
        return None
    return [
        np.linalg.qr((rows @ fit.pooled.basis).T)[0]
        for rows in recoded_restrictions(fit, sample().with_design(design))
    ]


def anova(fit: MixedFit, kind: int | str) -> pd.DataFrame:
    check_choice("type", kind, TYPES)
    formula, number, found, empty = fit.design.formula, TYPES[kind], [], []
    count = len(formula.terms)
    recoded = _sum_coded(fit) if number == 3 and count > 1 else None
    for term, label in enumerate(formula.labels):
        if number == 1 or count == 1:
            rows = _before(fit, term, list(range(term + 1, count)))
        elif number == 2 and formula.containing[term]:
            rows = _before(fit, term, formula.containing[term])
        elif recoded:
            rows = _last(fit, term, recoded[term])
        else:
            rows = _last(fit, term, lost_directions(fit.pooled, np.flatnonzero(fit.owners == term)))
        if len(rows):
            test = joint_hypothesis(fit, Hypothesis(rows, np.zeros(len(rows)), [label]))
            found.append((test.df_num, test.df_denom, test.statistic, test.pvalue))
        else:
            found.append((0, np.nan, np.nan, np.nan))
            empty.append(label)
    if empty:
        warn(f"The F-test of {listing(empty, quote=False)} is NaN: it adds nothing to the others.")
    names = pd.Index(["df", "df_denom", "F", "PR(>F)"], name=f"Type {'I' * number}")
    return pd.DataFrame(np.reshape(found, (-1, 4)), list(formula.labels), names)
