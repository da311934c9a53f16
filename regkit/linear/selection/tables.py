"""Tables of a least-squares fit with one term more or less."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit, log_likelihood
from regkit.fit import criteria
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import same_covariance
from regkit.inference.nested import nested_test
from regkit.inference.terms import candidates, term_test, warn_untested
from regkit.inference.wald import Joint, wald_caption
from regkit.labelling import frame_of
from regkit.sample.protocol import Sample

_Change = tuple[str, float, Joint]  # a term, the change in the sum of squares, and its test
_ROUNDING = 1e-14  # of a difference of sums of squares


def _table(fit: LinearFit, changes: Sequence[_Change], sign: int) -> pd.DataFrame:
    """The fit, then each change. `sign` is 1 where terms are added and -1 where dropped."""
    rows = [(0, 0.0, np.nan, np.nan)]
    rows += [(test.df_num, squares, test.statistic, test.pvalue) for _, squares, test in changes]
    df, squares, statistics, pvalues = np.array(rows).T
    ssr = fit.ssr - sign * squares
    ssr[ssr <= _ROUNDING * fit.ssr] = 0.0
    llf = log_likelihood(ssr, fit.nobs, fit.source.log_det)
    for label, _, test in changes if fit.ssr else ():
        warn_untested("F-test", [label], [test])
    columns = {"df": df, "sum_sq": squares, "ssr": ssr}
    columns |= criteria(llf, fit.df + fit.nuisance_df + sign * df, fit.nobs)
    columns |= {"F": statistics, "PR(>F)": pvalues}
    labels = ["(none)", *(label for label, _, _ in changes)]
    return frame_of(columns, labels, ["df"], wald_caption(fit))


def drop_table(fit: LinearFit) -> pd.DataFrame:
    refuse_after_search(fit, "drop1")
    formula = fit.design.formula
    terms = [term for term, larger in enumerate(formula.containing) if not larger]
    return _table(fit, [(formula.labels[t], *term_test(fit, t, [])) for t in terms], -1)


def add_table(fit: LinearFit, wider: Sample) -> pd.DataFrame:
    """`wider` is the fit's sample under its formula with the candidate terms added."""
    refuse_after_search(fit, "add1")
    changes, designs = [], candidates(fit, wider, fit.sample("add1").count)
    if fit.log_variance is not None:  # the estimated weights or correlation stay as they are
        wider = wider.in_memory("add1").changed(reader=replace(wider.reader, weights=fit.weights))
    elif fit.correlated and fit.rows.whitening is not None:
        wider = wider.in_memory("add1").whiten(fit.rows.whitening)
    for label, design in designs:
        larger = least_squares(wider.with_design(design), fit.method)
        if larger.df == fit.df:
            changes.append((label, 0.0, Joint(np.nan, 0, np.nan, "it restricts nothing")))
            continue
        larger = same_covariance(larger, fit)
        changes.append((label, fit.ssr - larger.ssr, nested_test(fit, larger, larger)))
    return _table(fit, changes, 1)
