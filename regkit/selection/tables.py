"""Tables that compare models: one term more or less, or several fits by information criteria."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.design.partitions import Sample
from regkit.errors import RegkitError, check_choice, listing, warn
from regkit.estimators.least_squares import least_squares
from regkit.fit import Fit
from regkit.inference.anova import term_test
from regkit.inference.covariance import same_covariance
from regkit.inference.distributions import f_pvalue
from regkit.inference.same_data import matching_order
from regkit.inference.wald import covariance_of
from regkit.selection.space import Space, term_table


def _with_tests(
    fit: Fit, table: pd.DataFrame, space: Space, present: list[int], adding: bool
) -> pd.DataFrame:
    """F-tests under the fit's covariance, each in the larger of the two models."""
    count = table["df"].to_numpy(float)[1:]
    count[count == 0] = np.nan
    covariance = covariance_of(fit)
    if covariance.inner is None and covariance.use_t:
        df = fit.df_resid - count * adding
        ssr = table["ssr"].to_numpy()[1:] if adding else fit.ssr
        statistics = (
            table["sum_sq"].to_numpy()[1:] / count * df / np.where(ssr > space.least, ssr, np.nan)
        )
        pvalues = f_pvalue(statistics, count, df)
    else:
        tests = []
        for label in table.index[1:]:
            larger = fit
            if adding:
                design = space.sample.design.with_terms(
                    [*present, space.formula.labels.index(label)]
                )
                larger = same_covariance(
                    least_squares(space.sample.with_design(design), fit.method), fit
                )
            tests.append(term_test(larger, larger.design.formula.labels.index(label), [])[1])
        statistics, pvalues = np.array([(t.statistic, t.pvalue) for t in tests]).reshape(-1, 2).T
    if len(undefined := table.index[1:][np.isnan(statistics)]):
        warn(
            f"The F-test of {listing(undefined, quote=False)} is NaN: the term is collinear "
            "with the "
            "others, or the residuals cannot support the test."
        )
    table = table.assign(F=np.append(np.nan, statistics), **{"PR(>F)": np.append(np.nan, pvalues)})
    return table.rename_axis(
        columns=None if covariance.inner is None else f"{covariance.kind} Wald tests"
    )


def drop_table(fit: Fit) -> pd.DataFrame:
    fit.least_squares("F-tests")
    space, present = Space(fit.sample("drop1"), ()), list(range(len(fit.design.formula.terms)))
    return _with_tests(fit, term_table(space, present, adding=False), space, present, adding=False)


def add_table(fit: Fit, wider: Sample) -> pd.DataFrame:
    """`wider` is the fit's sample under its formula with the candidate terms added."""
    if wider.count < fit.nobs:
        raise RegkitError(
            f"The candidate terms are missing in some of the model's rows. {wider.ledger} Fit the "
            "model on the complete rows first."
        )
    if fit.log_variance is not None:  # the estimated weights or correlation stay as they are
        wider = wider.in_memory("add1").changed(reader=replace(wider.reader, weights=fit.weights))
    elif fit.correlated and fit.rows.whitening is not None:
        wider = wider.in_memory("add1").whiten(fit.rows.whitening)
    present = wider.design.formula.find(fit.design.formula.labels, "The model")
    space = Space(wider, ())
    return _with_tests(fit, term_table(space, present, adding=True), space, present, adding=True)


def ranking(fits: Sequence[Fit], names: Sequence[str], criterion: str) -> pd.DataFrame:
    check_choice("criterion", criterion, ("aic", "bic"))
    for fit in fits[1:]:
        matching_order(fits[0], fit)
    table = pd.DataFrame(
        [(fit.df, fit.llf, fit.aic, fit.bic) for fit in fits], names, ["df", "llf", "aic", "bic"]
    )
    if len(perfect := table.index[table["llf"].isna()]):
        raise RegkitError(
            f"{listing(perfect)} fits perfectly and so has no likelihood. Leave it out."
        )
    table = table.sort_values(criterion, kind="stable")
    delta = table[criterion] - table[criterion].iloc[0]
    return table.assign(delta=delta, weight=np.exp(-delta / 2) / np.exp(-delta / 2).sum())
