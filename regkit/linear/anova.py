"""Sums of squares and tests by term, from the factor alone."""

from functools import partial

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import check_choice, listing, warn
from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import same_covariance
from regkit.inference.wald import Joint, classical_test, covariance_of, joint_test, wald_caption
from regkit.linalg.subspace import lost_directions, remove, span
from regkit.sample.sum_coding import sum_coded

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def _sum_coded(fit: LinearFit) -> LinearFit:
    sample = partial(fit.sample, "Type III ANOVA with interactions")
    if (design := sum_coded(fit.design, sample)) is None:
        return fit
    return same_covariance(least_squares(sample().with_design(design), fit.method), fit)


def term_test(fit: LinearFit, term: int, after: list[int]) -> tuple[float, Joint]:
    """The sum of squares and test of a term, in the model without the terms that come `after`."""
    triangle, columns, inner = fit.root, fit.design.term_columns, covariance_of(fit).inner
    ignored: Array = np.concatenate([np.zeros(0, np.intp), *(columns[t] for t in after)])
    if inner is None and not after and len(columns[term]) > max(100, triangle.rank / 2):
        # For a very wide term, the few columns that stay are the shorter way.
        rest = span(np.delete(triangle.matrix[: triangle.rank, :-1], columns[term], axis=1))
        squares = float(np.square(remove(rest, triangle.coordinates)).sum())
        return squares, classical_test(fit, squares, triangle.rank - rest.shape[1])
    directions = lost_directions(triangle, np.append(ignored, columns[term]))
    if not len(ignored):
        return float(np.square(triangle.coordinates @ directions).sum()), joint_test(
            fit, directions
        )
    later = lost_directions(triangle, ignored)
    own = span(remove(later, directions), np.full(directions.shape[1], 1e-6))
    squares = float(np.square(triangle.coordinates @ own).sum())
    if inner is not None and own.size and later.size and fit.ssr:
        # As in car: the part of the term's estimates that is uncorrelated with the later ones.
        both = joint_test(fit, directions)
        if both.problem:
            return squares, both._replace(df_num=own.shape[1])
        own = np.linalg.qr(
            own - later @ np.linalg.solve(later.T @ inner @ later, later.T @ inner @ own)
        )[0]
    return squares, joint_test(fit, own)


def anova(fit: LinearFit, kind: int | str) -> pd.DataFrame:
    check_choice("type", kind, _TYPES)
    refuse_after_search(fit, "An ANOVA table")
    covariance, number = fit.inference("ANOVA table")[1], _TYPES[kind]
    tested = _sum_coded(fit) if number == 3 else fit
    formula, rows, problems = fit.design.formula, [], {}  # type: ignore[var-annotated]
    for term, label in enumerate(formula.labels):
        if number == 1 and covariance.inner is None:
            squares, test = _sequential(fit, term)
        else:
            after = {
                1: list(range(term + 1, len(formula.terms))),
                2: formula.containing[term],
                3: [],
            }[number]
            squares, test = term_test(tested, term, after)
        rows.append((squares, test.df_num, test.statistic, test.pvalue))
        if test.problem and fit.ssr:
            reason = test.problem if test.df_num else "it adds nothing to the other terms"
            problems.setdefault(reason, []).append(label)
    for reason, labels in problems.items():
        warn(f"The F-test of {listing(labels, quote=False)} is NaN: {reason}.")
    rows.append((fit.ssr, fit.df_resid, np.nan, np.nan))  # type: ignore[arg-type]
    names = pd.Index(["sum_sq", "df", "F", "PR(>F)"])
    names.name = wald_caption(fit)
    return pd.DataFrame(np.array(rows, dtype=float), [*formula.labels, "Residual"], names)


def _sequential(fit: LinearFit, term: int) -> tuple[float, Joint]:
    """The factor's rows are already in the order of the terms."""
    own = np.flatnonzero(fit.design.owners[fit.root.kept] == term)
    squares = float(np.square(fit.root.coordinates[own]).sum())
    return squares, classical_test(fit, squares, len(own))
