"""Tests of whole terms, for any model: by Wald's statistic, or by refitting without them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, check_choice, listing, warn
from regkit.fit import Fit
from regkit.formula.design import Design
from regkit.formula.parsing import Formula
from regkit.inference.after_search import refuse_after_search
from regkit.inference.covariance import same_covariance
from regkit.inference.wald import Joint, classical_test, covariance_of, joint_test, wald_caption
from regkit.labelling import frame_of
from regkit.linalg.moments import Coding
from regkit.linalg.subspace import lost_directions, remove, span
from regkit.runtime import cached_property, tracked
from regkit.sample.protocol import Sample
from regkit.sample.solving import solve
from regkit.sample.sum_coding import sum_coded

Refit = Callable[[Sample], Fit]


class Refitting(NamedTuple):
    """A fit's model. It may read more rows than the fit kept, which smaller models need."""

    read: Callable[[], Sample]
    estimate: Refit


TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}
# A unit direction with less than this outside the later terms' is one of theirs.
_OWN = 1e-6


def left_out(formula: Formula, kind: int, term: int) -> list[int]:
    """The terms that a test of this type takes to be absent."""
    after = list(range(term + 1, len(formula.terms)))
    return {1: after, 2: formula.containing[term], 3: []}[kind]


def term_test(fit: Fit, term: int, after: list[int]) -> tuple[float, Joint]:
    """The sum of squares and test of a term, in the model without the terms that come `after`."""
    triangle, inner = fit.root, covariance_of(fit).inner
    columns = np.flatnonzero(fit.owners == term)
    ignored = np.flatnonzero(np.isin(fit.owners, after))
    plain = inner is None and not covariance_of(fit).reference
    if plain and not after and len(columns) > max(100, triangle.rank / 2):
        # For a very wide term, the few columns that stay are the shorter way.
        rest = span(np.delete(triangle.matrix[: triangle.rank, :-1], columns, axis=1))
        squares = float(np.square(remove(rest, triangle.coordinates)).sum())
        return squares, classical_test(fit, squares, triangle.rank - rest.shape[1])
    directions = lost_directions(triangle, np.append(ignored, columns))
    if not len(ignored):
        squares = float(np.square(triangle.coordinates @ directions).sum())
        return squares, joint_test(fit, directions)
    later = lost_directions(triangle, ignored)
    own = span(remove(later, directions), np.full(directions.shape[1], _OWN))
    squares = float(np.square(triangle.coordinates @ own).sum())
    if inner is not None and own.size and later.size and fit.dispersion > 0:
        # As in car: the part of the term's estimates that is uncorrelated with the later ones.
        both = joint_test(fit, directions)
        if both.problem:
            return squares, both._replace(df_num=own.shape[1])
        own = np.linalg.qr(
            own - later @ np.linalg.solve(later.T @ inner @ later, later.T @ inner @ own)
        )[0]
    return squares, joint_test(fit, own)


def _if_finite(fit: Fit, term: int, test: Joint) -> Joint:
    involved = np.isin(fit.owners, [term, *fit.design.formula.containing[term]])
    if fit.diverges and np.isnan(fit.params[involved]).any():
        problem = "a Wald test needs finite estimates; classical errors give a likelihood ratio"
        return Joint(math.nan, int(np.count_nonzero(fit.owners == term)), test.df_denom, problem)
    return test


def _wald(fit: Fit, term: int, after: list[int]) -> Joint:
    return _if_finite(fit, term, term_test(fit, term, after)[1])


def recoded_restrictions(fit: Fit, recoded: Sample) -> list[Array]:
    """What takes out each term of another coding of the same columns, in the fit's coding."""
    solution, design = solve(recoded), recoded.design
    products = fit.design.coding.columns(solution.sample.moments.gram)[:, :-1]
    coordinates = design.coding.to_raw(solution.triangle.basis).T @ products
    return [lost_directions(solution.triangle, own).T @ coordinates for own in design.term_columns]


def _recoded_tests(fit: Fit, recoded: Sample) -> list[Joint]:
    """Wald tests of the terms of another coding, which need no refit."""
    tests = []
    for term, restrictions in enumerate(recoded_restrictions(fit, recoded)):
        count = fit.predictor.indexes
        each = np.kron(np.eye(count), restrictions).reshape(-1, count, restrictions.shape[1])
        loadings = (fit.to_parameters(each) @ fit.root.basis).T
        directions = span(loadings, _OWN * np.linalg.norm(loadings, axis=0))
        tests.append(_if_finite(fit, term, joint_test(fit, directions)))
    return tests


@dataclass(frozen=True, eq=False)
class _Narrowed(Design):
    """A design less the columns of some terms, with the others coded as they were."""

    whole: Design | None = None
    dropped: tuple[int, ...] = ()

    @cached_property
    def _columns(self) -> tuple[tuple[str, ...], Array, Coding]:
        assert self.whole is not None
        kept, coding = np.flatnonzero(~np.isin(self.whole.owners, self.dropped)), self.whole.coding
        places = np.append(kept, len(self.whole.owners))
        coding = replace(
            coding,
            selection=None if coding.selection is None else coding.selection[places],
            matrix=None if coding.matrix is None else coding.matrix[:, places],
            single=tuple(np.flatnonzero(np.isin(kept, coding.single)).tolist()),
        )
        return tuple(self.whole.names[j] for j in kept), self.whole.owners[kept], coding


def _refits(
    fit: Fit, sample: Sample, design: Design, refit: Refit
) -> Callable[[tuple[int, ...]], Fit]:
    """What gives the fit without some terms' columns."""
    parts = {f.name: getattr(design, f.name) for f in fields(Design)}

    @cache
    def without(terms: tuple[int, ...]) -> Fit:
        if not terms:
            return fit
        return refit(sample.with_design(_Narrowed(**parts, whole=design, dropped=terms)))

    return without


def _ratio(small: Fit, large: Fit, fit: Fit) -> Joint:
    count = round(large.df + large.nuisance_df - small.df - small.nuisance_df)
    return classical_test(fit, max(small.deviance - large.deviance, 0.0), count)


def _by_ratio(fit: Fit) -> bool:
    return covariance_of(fit).inner is None and not math.isnan(fit.deviance)


def warn_untested(name: str, labels: Sequence[str], tests: Sequence[Joint]) -> None:
    problems: dict[str, list[str]] = {}
    for label, test in zip(labels, tests):
        if test.problem:
            reason = test.problem if test.df_num else "it adds nothing to the other terms"
            problems.setdefault(reason, []).append(label)
    for reason, named in problems.items():
        warn(f"The {name} of {listing(named, quote=False)} is NaN: {reason}.")


def _table(
    fit: Fit, labels: Sequence[str], tests: Sequence[Joint], wald: bool, **first: Sequence[float]
) -> pd.DataFrame:
    """The tests, after any columns that are to come `first`."""
    warn_untested("test", labels, tests)
    rows = [(t.statistic * t.df_num, t.df_num, t.statistic, t.df_denom, t.pvalue) for t in tests]
    chi2, df, statistics, df_denom, pvalues = np.reshape(rows, (-1, 5)).T
    columns = first | {"chi2": chi2, "df": df}
    if covariance_of(fit).use_t:
        columns |= {"F": statistics, "df_denom": df_denom, "PR(>F)": pvalues}
    else:
        columns["PR(>chi2)"] = pvalues
    caption = (wald_caption(fit) or "Wald tests") if wald else "Likelihood-ratio tests"
    return frame_of(columns, labels, ["df"], caption)


def anova(fit: Fit, kind: int | str, model: Refitting | None = None) -> pd.DataFrame:
    """Given the `model`, likelihood ratios wherever the covariance is the model's own."""
    check_choice("type", kind, TYPES)
    refuse_after_search(fit, "An ANOVA table")
    number, formula = TYPES[kind], fit.design.formula
    absent = [(term, left_out(formula, number, term)) for term in range(len(formula.terms))]
    if model and _by_ratio(fit):
        sample = model.read()
        recoded = sum_coded(sample.design, lambda: sample) if number == 3 else None
        without = _refits(fit, sample, recoded or sample.design, model.estimate)
        tests = [
            _ratio(without(tuple(sorted([term, *after]))), without(tuple(after)), fit)
            for term, after in tracked(absent, "Refitting", len(absent), "term")
        ]
        return _table(fit, formula.labels, tests, wald=False)

    @cache
    def rows() -> Sample:
        source = fit.sample("Type III ANOVA with interactions")
        return source.under(source)

    if number == 3 and (recoded := sum_coded(fit.design, rows)):
        tests = _recoded_tests(fit, rows().with_design(recoded))
    else:
        tests = [_wald(fit, *pair) for pair in absent]
    return _table(fit, formula.labels, tests, wald=True)


def _changes(fit: Fit, changes: Iterable[tuple[str, Fit, Joint]]) -> pd.DataFrame:
    """The fit, then each other one with the test between them."""
    labels, fits, tests = zip(("(none)", fit, Joint(math.nan, 0, math.nan)), *changes)
    names = "deviance", "aic", "bic"
    measures = {name: [each.comparable.get(name, math.nan) for each in fits] for name in names}
    return _table(fit, labels, tests, not _by_ratio(fit), df=[], **measures)


def drop_table(fit: Fit, model: Refitting) -> pd.DataFrame:
    refuse_after_search(fit, "drop1")
    formula, sample, changes = fit.design.formula, model.read(), []
    without = _refits(fit, sample, sample.design, model.estimate)
    terms = [term for term, larger in enumerate(formula.containing) if not larger]
    for term in tracked(terms, "Refitting", len(terms), "term"):
        small = without((term,))
        test = _ratio(small, fit, fit) if _by_ratio(fit) else _wald(fit, term, [])
        changes.append((formula.labels[term], small, test))
    return _changes(fit, changes)


def candidates(fit: Fit, wider: Sample, count: int) -> list[tuple[str, Design]]:
    """Each term that can be added, with the design that has it. `wider` has them all, and must
    have the `count` rows that the model read."""
    old, new = fit.design.formula, wider.design.formula
    if len({(f.intercept, len(f.offsets), len(f.absorbed)) for f in (old, new)}) > 1:
        raise RegkitError("add1 takes only terms, without an offset, a | or a change of intercept.")
    if wider.count < count:
        raise RegkitError(
            f"The candidate terms are missing in some of the model's rows. {wider.ledger} Fit the "
            "model on the complete rows first."
        )
    present = set(new.find(old.labels, "The model"))
    waiting = {t for term, each in enumerate(new.containing) if term not in present for t in each}
    return [
        (new.labels[term], wider.design.with_terms([*present, term]))
        for term in sorted(set(range(len(new.terms))) - present - waiting)
    ]


def add_table(fit: Fit, wider: Sample, model: Refitting) -> pd.DataFrame:
    refuse_after_search(fit, "add1")
    changes = []
    for label, design in candidates(fit, wider, model.read().count):
        large = same_covariance(model.estimate(wider.with_design(design)), fit)
        term = design.formula.labels.index(label)
        test = _ratio(fit, large, large) if _by_ratio(fit) else _wald(large, term, [])
        changes.append((label, large, test))
    return _changes(fit, changes)
