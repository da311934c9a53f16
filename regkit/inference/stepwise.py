"""Stepwise search by refitting, for any model with a likelihood. Its choices are R's ``step``'s."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

import pandas as pd

from regkit.errors import RegkitError
from regkit.fit import Fit, Search
from regkit.inference.terms import Refit
from regkit.runtime import progress
from regkit.sample.protocol import Sample

# A move must gain more than the rounding of two fits that are the same.
_LEAST_GAIN = 1e-7


def stepwise(
    sample: Sample,
    refit: Refit,
    direction: str,
    criterion: str,
    keep: Collection[int],
    max_terms: int | None,
) -> Fit:
    formula = sample.design.formula
    every, containing = range(len(formula.terms)), formula.containing
    kept = frozenset(formula.with_margins(keep))
    most = len(every) if max_terms is None else max_terms
    if len(kept) > most:
        raise RegkitError(f"keep and its margins are {len(kept)} terms, more than max_terms.")

    def fitted(terms: frozenset[int]) -> Fit:
        return refit(sample.with_design(sample.design.with_terms(terms)))

    @cache
    def judged(terms: frozenset[int]) -> tuple[float, float, float, float]:
        fit = fitted(terms)
        found = fit.statistics
        if "llf" not in found or not (fit.sampling and fit.sampling.model_based):
            raise RegkitError(
                f"This model has no likelihood for this response, and so no {criterion.upper()} to "
                "search by. Use anova or drop1, or another family."
            )
        return found[criterion], fit.df + fit.nuisance_df, fit.df_resid, found["deviance"]

    terms = kept if direction == "forward" else frozenset(every)
    trace = [("start", "", 0.0, *judged(terms))]
    with progress("Searching", None, "step") as advance:
        while True:
            now, df = judged(terms)[:2]
            drops = [t for t in sorted(terms - kept) if terms.isdisjoint(containing[t])]
            drops = [t for t in drops if terms != {t} or formula.intercept or formula.absorbed]
            adds = [t for t in every if t not in terms and terms.issuperset(formula.margins[t])]
            moves = drops * (direction != "forward")
            useless = [t for t in moves if judged(terms - {t})[1] == df]
            moves += adds * (direction != "backward" and len(terms) < most)
            scores = {t: judged(terms ^ {t})[0] for t in moves if judged(terms ^ {t})[1] != df}
            best = useless[-1] if useless else min(scores, key=scores.__getitem__, default=None)
            if best is None or not (
                useless or len(terms) > most or scores[best] < now - _LEAST_GAIN
            ):
                break
            action, terms = "drop" if best in terms else "add", terms ^ {best}
            trace.append((action, formula.labels[best], abs(judged(terms)[1] - df), *judged(terms)))
            advance(1)
    names = ["action", "term", "df", criterion, "rank", "df_resid", "deviance"]
    steps = pd.DataFrame(trace, columns=names).rename_axis("step").astype({"df": int})
    steps = steps[["action", "term", "df", "df_resid", "deviance", criterion]]
    description = f"stepwise ({direction}) by {criterion.upper()}"
    return replace(fitted(terms), search=Search("steps", criterion, description, steps))
