"""The summary of a mixed model, and its comparisons."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.errors import counted, listing
from regkit.estimators.mixed.record import MixedFit
from regkit.estimators.mixed.variances import correlation
from regkit.fit import Fit, criteria
from regkit.linear.mixed.comparison import likelihood_ratios
from regkit.report.diagnosis import Labels
from regkit.report.hypotheses import Comparison
from regkit.report.numbers import count, fixed, number, probability
from regkit.report.render import Document, Table
from regkit.report.summary import short_formula

_CHECKS: Labels = {
    "normal_effects": ("Non-normal effects", "Jarque-Bera", "skewness {:.2f}".format),
    "outlying_groups": ("Outlying groups", "Bonferroni", lambda n: counted(int(n), "group")),
    "mundlak": ("Correlated effects", "Mundlak", "a shift of {:.1f} SE".format),
    "random_slope": ("Missing slope", "Score", "variance ratio {:.2f}".format),
}


def check_labels(names: Iterable[str]) -> Labels:
    """A check of the groups is named by its kind and its factor."""
    found = {}
    for name in names:
        kind, _, factor = name.partition(": ")
        if factor:
            subject, test, words = _CHECKS[kind]
            found[name] = subject, f"{test}, by {factor}", words
    return found


def _variances(fit: MixedFit) -> Table:
    widest = max(b.stop - b.start for grouping in fit.groupings for b in grouping.blocks) - 1
    rows = []

    def add(group: str, name: str, variance: float, correlations: list[str]) -> None:
        blanks = [""] * (widest - len(correlations))
        rows.append([group, name, number(variance), number(variance**0.5), *correlations, *blanks])

    for grouping in fit.groupings:
        for block in grouping.blocks:
            for j in range(block.start, block.stop):
                earlier = [fixed(correlation(grouping, i, j)) for i in range(block.start, j)]
                add("" if j else grouping.name, grouping.names[j], grouping.in_units[j, j], earlier)
    add("Residual", "", fit.dispersion, [])
    header = ["Groups", "Random effect", "Variance", "Std. dev.", "Corr.", *[""] * widest]
    return Table(header[: 4 + widest], rows, "ll.." + "." * widest)


def boundary_notes(fit: MixedFit) -> Iterator[str]:
    for grouping in fit.groupings:
        for block, rank in zip(grouping.blocks, grouping.ranks):
            names, by = listing(grouping.names[block], quote=False), f"by {grouping.name}"
            if not rank:
                what = f"The variance of {names} {by} is estimated as zero: the groups differ no "
                what += "more than chance would make them."
            elif rank == 1 and block.stop - block.start > 1:
                what = f"The effects of {names} {by} are estimated as perfectly correlated."
            elif rank < block.stop - block.start:
                what = (
                    f"The effects of {names} {by} are estimated to vary in just {rank} directions."
                )
            else:
                continue
            yield f"{what} This is the likelihood's maximum, on its boundary (a singular fit)."


def mixed_summary(fit: MixedFit, common: Document) -> Document:
    groups = [
        f"{g.name} ({len(g.counts):,}, of "
        f"{' to '.join(dict.fromkeys(map(count, (g.counts.min(), g.counts.max()))))} rows)"
        for g in fit.groupings
    ]
    details = [*common.details[:-1], f"Groups: {', '.join(groups)}", common.details[-1]]
    details[-1] += "; Satterthwaite's df" * fit.inference()[1].use_t
    tables, notes = [*common.tables, _variances(fit)], [*boundary_notes(fit), *common.notes]
    return replace(common, details=details, tables=tables, notes=notes)


class MixedComparison(Comparison):
    """Likelihood-ratio tests along a chain of nested mixed models. `reml` says whether they
    compare restricted likelihoods.

    Examples
    --------
    >>> rk.compare(small, rk.MixedLM("wage ~ educ + (1 | job)", data).fit()).reml
    True
    """

    def __init__(self, fits: Sequence[Fit]) -> None:
        fits, llf, steps, self.reml = likelihood_ratios(fits)
        sizes, last = np.array([fit.df + fit.nuisance_df for fit in fits]), steps[-1]
        self.statistic, self.pvalue, self.df_num = last.statistic, last.pvalue, last.df
        self.fvalue, self.df_denom = last.statistic / last.df, math.inf
        tests = np.array([(np.nan,) * 3, *((s.df, s.statistic, s.pvalue) for s in steps)]).T
        changes = criteria(np.array(llf), sizes, fits[0].nobs)
        self.table = pd.DataFrame(
            {"df": sizes, "llf": llf, **dict(zip(["df_diff", "chi2", "Pr(>chi2)"], tests))}
            | {
                f"{name}_change": np.diff(values, prepend=np.nan)
                for name, values in changes.items()
            },
            [fit.design.formula.text for fit in fits],
        )
        self._details = [f"({n}) {short_formula(fit)}" for n, fit in enumerate(fits, 1)]
        self._details.append(
            f"Likelihood ratios by {'REML' if self.reml else 'maximum likelihood'}"
        )
        refitted = not self.reml and any(isinstance(f, MixedFit) and f.reml for f in fits)
        self._notes = [
            "Refitted by maximum likelihood: REML likelihoods can be compared only with each "
            "other, and only where the fixed parts are the same."
        ] * refitted
        for n, step in enumerate(steps, 2):
            if step.boundary:
                self._notes.append(
                    f"({n}) tests a variance on its boundary at zero, so the p-value is from an "
                    f"equal mixture of chi2({step.df - 1}) and chi2({step.df})."
                    + " With several such variances, that errs on the safe side."
                    * (step.boundary > 1)
                )

    def document(self) -> Document:
        rows = []
        for n, (size, llf, df, chi2, p, aic, bic) in enumerate(self.table.to_numpy(), 1):
            changes = [count(df), fixed(chi2), probability(p), fixed(aic), fixed(bic)]
            rows.append([f"({n})", count(size), fixed(llf), *(changes if n > 1 else [""] * 5)])
        header = ["", "Parameters", "Log-likelihood", "df", "chi2", "p-value"]
        table = Table([*header, "AIC change", "BIC change"], rows, "lr.r.r..")
        return Document("Nested models", self._details, [table], self._notes)
