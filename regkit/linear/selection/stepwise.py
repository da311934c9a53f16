"""Stepwise search, making the same choices as R's ``step``."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from regkit.errors import RegkitError
from regkit.fit import Fit, Search
from regkit.linear.selection.lines import LEAST_GAIN, TIE
from regkit.linear.selection.selective import Selection
from regkit.linear.selection.space import NAMES, Model, Space
from regkit.runtime import progress
from regkit.sample.protocol import Sample


def _best_move(model: Model, direction: str, criterion: str, most: int) -> int | None:
    """The term to add or drop next, if any improves the criterion."""
    space, drops = model.space, [] if direction == "forward" else model.droppable()
    ssr, df = model.after_dropping(drops) if drops else (np.zeros(0), np.zeros(0))
    if len(useless := np.flatnonzero(df == model.df)):
        return drops[useless[-1]]
    adds = [] if direction == "backward" or len(model.terms) >= most else model.addable()
    if adds:
        ssr, df = (np.append(*pair) for pair in zip((ssr, df), model.after_adding(adds)))
    scores = np.where(
        (df != model.df) & (df < space.nobs), space.criterion(criterion, ssr, df), np.inf
    )
    now = np.inf if len(model.terms) > most else space.criterion(criterion, model.ssr, model.df)
    if not len(scores) or not scores.min() < now - LEAST_GAIN:
        return None
    return [*drops, *adds][int(np.argmax(scores <= scores.min() + TIE))]  # ties go to the first


def stepwise(
    sample: Sample, direction: str, criterion: str, keep: Collection[int], max_terms: int | None
) -> Fit:
    forward = direction == "forward"
    sample.design.check_width(sample.count, wide=forward)
    space = Space(sample, keep)
    most = space.most_terms(max_terms)
    model = Model(space, space.keep if forward else range(len(space.columns)))
    if model.df >= space.nobs:
        raise RegkitError(
            f"The starting model has as many coefficients as the {space.nobs:,} rows, so its "
            f"{NAMES[criterion]} is not defined. Use direction='forward' and keep fewer "
            "terms, or Lasso."
        )
    trace = [("start", "", 0, model.df, model.ssr)]
    moved = set()
    with progress("Searching", None, "step") as advance:
        while (term := _best_move(model, direction, criterion, most)) is not None:
            action, before = "drop" if term in model.terms else "add", model.df
            model = Model(space, set(model.terms) ^ {term})
            trace.append(
                (action, space.formula.labels[term], abs(model.df - before), model.df, model.ssr)
            )
            moved.add(term)
            advance(1)
    actions, terms, changes, df, ssr = map(np.array, zip(*trace))
    columns = {
        "action": actions,
        "term": terms,
        "df": changes,
        "df_resid": space.nobs - df,
        "ssr": ssr,
    }
    columns[criterion] = np.where(ssr > space.least, space.criterion(criterion, ssr, df), np.nan)
    steps = pd.DataFrame(columns).rename_axis("step")
    description = f"stepwise ({direction}) by {NAMES[criterion]}"
    fit = space.result(model.terms, Search("steps", criterion, description, steps))
    if forward and fit.df_resid <= 2 and fit.ssr and len(model.terms) < len(space.columns):
        warning = (
            "The search ran until the rows were used up: with more terms than rows, "
            f"{NAMES[criterion]} "
            "keeps falling on noise. Set max_terms, or use Lasso."
        )
        fit = replace(fit, warnings=(*fit.warnings, warning))
    return Selection.of(
        space, model.terms, fit.design, direction, criterion, max_terms, moved=moved
    ).given_to(fit)
