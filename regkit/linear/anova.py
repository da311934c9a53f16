"""Sums of squares and tests by term, from the factor alone."""

from functools import partial

import numpy as np
import pandas as pd

from regkit.errors import check_choice
from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import same_covariance
from regkit.inference.terms import TYPES, left_out, term_test, warn_untested
from regkit.inference.wald import Joint, classical_test, wald_caption
from regkit.labelling import frame_of
from regkit.sample.sum_coding import sum_coded


def _sum_coded(fit: LinearFit) -> LinearFit:
    sample = partial(fit.sample, "Type III ANOVA with interactions")
    if (design := sum_coded(fit.design, sample)) is None:
        return fit
    return same_covariance(least_squares(sample().with_design(design), fit.method), fit)


def anova(fit: LinearFit, kind: int | str) -> pd.DataFrame:
    check_choice("type", kind, TYPES)
    refuse_after_search(fit, "An ANOVA table")
    covariance, number = fit.inference("ANOVA table")[1], TYPES[kind]
    tested = _sum_coded(fit) if number == 3 else fit
    formula, rows, tests = fit.design.formula, [], []
    for term in range(len(formula.terms)):
        if number == 1 and covariance.inner is None:
            squares, test = _sequential(fit, term)
        else:
            squares, test = term_test(tested, term, left_out(formula, number, term))
        rows.append((squares, test.df_num, test.statistic, test.pvalue))
        tests.append(test)
    if fit.ssr:
        warn_untested("F-test", formula.labels, tests)
    rows.append((fit.ssr, fit.df_resid, np.nan, np.nan))  # type: ignore[arg-type]
    columns = dict(zip(["sum_sq", "df", "F", "PR(>F)"], zip(*rows)))
    return frame_of(columns, [*formula.labels, "Residual"], caption=wald_caption(fit))


def _sequential(fit: LinearFit, term: int) -> tuple[float, Joint]:
    """The factor's rows are already in the order of the terms."""
    own = np.flatnonzero(fit.design.owners[fit.root.kept] == term)
    squares = float(np.square(fit.root.coordinates[own]).sum())
    return squares, classical_test(fit, squares, len(own))
