"""Several models in one table."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from regkit.errors import RegkitError, check_choice, check_count, check_level, shown
from regkit.fit import Fit
from regkit.inference.after_search import is_selected
from regkit.inference.fixed_effects import effect_labels
from regkit.inference.wald import announced_overall, coefficients
from regkit.report.labels import Coefficients, Labels, Names, renaming
from regkit.report.measures import MEASURES, shown_measure
from regkit.report.numbers import count, fixed, number, percent, probability
from regkit.report.render import Document, Table

_OTHER_STATISTICS: dict[str, tuple[str, Callable[[Fit], str]]] = {
    "nobs": ("Rows", lambda fit: count(fit.nobs)),
    "fvalue": ("F", lambda fit: fixed(announced_overall(fit).statistic) if fit.covariance else ""),
    "mean": (
        "Mean of the response",
        lambda fit: "" if fit.link.outcomes else number(fit.response_mean),
    ),
    "clusters": (
        "Clusters",
        lambda fit: count(n) if (n := fit.covariance and fit.covariance.clusters) else "",
    ),
}


@dataclass(frozen=True)
class Cells:
    """How each estimate is shown."""

    stars: Sequence[float]
    digits: int
    under: str | None
    alpha: float
    exponentiate: bool

    def __post_init__(self) -> None:
        check_count("digits", self.digits, 1)
        check_level(self.alpha)
        if self.under is not None:
            check_choice("under", self.under, ("se", "t", "p", "ci"))
        if isinstance(self.stars, float) or not all(0 < level < 1 for level in self.stars):
            raise RegkitError(
                f"stars must list p-values, such as (0.05, 0.01), or be None; got "
                f"{shown(self.stars)}."
            )

    def of(self, fit: Fit) -> list[tuple[str, str]]:
        digits, values = self.digits, np.exp(fit.params) if self.exponentiate else fit.params
        if fit.covariance is None:
            return [(number(b, digits), "") for b in values]
        found = coefficients(fit)
        errors = found.errors * values if self.exponentiate else found.errors
        if self.under == "ci":
            ends = (
                np.exp(found.interval(self.alpha))
                if self.exponentiate
                else found.interval(self.alpha)
            )
            under = [
                f"[{number(a, digits, se)}, {number(b, digits, se)}]"
                for a, b, se in zip(ends[0], ends[1], errors)
            ]
        elif self.under == "se":
            under = [f"({number(se, digits)})" for se in errors]
        elif self.under == "t":
            under = [f"({fixed(t)})" for t in found.ratios]
        elif self.under == "p":
            under = [f"({probability(p)})" for p in found.pvalues]
        else:
            under = [""] * len(values)
        stars = (
            (found.pvalues[:, None] < np.array(self.stars)).sum(axis=1)
            if self.stars
            else [0] * len(values)
        )
        return [
            (number(b, digits, se) + "*" * n, "" if math.isnan(b) else text)
            for b, se, n, text in zip(values, errors, stars, under)
        ]

    @property
    def legend(self) -> str:
        what = {
            "se": "Standard errors in parentheses.",
            "t": "t or z ratios in parentheses.",
            "p": "p-values in parentheses.",
            "ci": f"{percent(1 - self.alpha)} intervals in brackets.",
            None: "",
        }[self.under]
        levels = enumerate(sorted(self.stars, reverse=True), 1)
        stars = ", ".join(f"{'*' * n} p < {level:g}" for n, level in levels)
        scale = "Exponentiated coefficients. " * self.exponentiate
        return f"{scale}{what} {stars}{'.' * bool(stars)}".strip()


def _statistic(fit: Fit, name: str) -> tuple[str, str]:
    if name in _OTHER_STATISTICS:
        return _OTHER_STATISTICS[name][0], _OTHER_STATISTICS[name][1](fit)
    label, text = shown_measure(name, fit.statistics.get(name, 0.0))
    return label, text if name in fit.statistics else ""


def _statistics(fits: Sequence[Fit], names: Names | None) -> list[list[str]]:
    """By default, each model shows those that suit its kind."""
    rows = []
    known = [*_OTHER_STATISTICS, *MEASURES, *(name for fit in fits for name in fit.measures)]
    suited = ["nobs", "clusters", *(name for fit in fits for name in fit.headline)]
    for name in dict.fromkeys(
        suited if names is None else [names] if isinstance(names, str) else names
    ):
        if names is not None:
            check_choice("Each of statistics", name, known)
        titles, values = zip(*(_statistic(fit, name) for fit in fits))
        if any(values):
            rows.append([titles[0], *values])
    return rows


def _effects(fit: Fit) -> set[str]:
    """The columns, or their combinations, that have an effect per level: absorbed or as dummies."""
    formula, variables = fit.design.formula, fit.design.variables
    return {label for labels in effect_labels(formula) for label in labels} | {
        ":".join(variables[i].expression.direct or variables[i].expression.label for i in term)
        for term in formula.terms
        if all(variables[i].levels for i in term)
    }


def _errors(fit: Fit) -> str:
    if fit.covariance is None:
        return "none"
    kind, groups = fit.covariance.kind, " and ".join(fit.covariance.groups)
    return {"nonrobust": "classical", "cluster": f"by {groups}", "CR2": f"CR2 by {groups}"}.get(
        kind, kind
    )


def _one_each(setting: str, values: object, models: int) -> list[str]:
    """A cell for each model, from one value or a list of them."""
    cells = list(values) if pd.api.types.is_list_like(values) else [values] * models  # type: ignore[call-overload]
    if len(cells) != models:
        raise RegkitError(f"{setting} must have one value, or one for each of the {models} models.")
    return [
        "" if c is None else ("no", "yes")[int(c)] if isinstance(c, bool | np.bool_) else str(c)
        for c in cells
    ]


def _spans(
    headers: Mapping[str, int] | Sequence[str | None] | None, models: int
) -> list[tuple[str, int]]:
    if headers is None:
        return []
    if isinstance(headers, Mapping):
        for width in headers.values():
            check_count("Each width in headers", width, 1)
        headers = [label for label, width in headers.items() for _ in range(width)]
    runs = itertools.groupby(_one_each("headers", headers, models))
    return [("", 1), *((label, len(list(run))) for label, run in runs)]


def _remarks(fit: Fit, cells: Sequence[tuple[str, str]]) -> list[str]:
    """What a reader of one model's column has to know."""
    untested = is_selected(fit) and fit.covariance and coefficients(fit).problem
    remarks = {
        "penalised, so without standard errors": fit.penalty,
        "terms were selected, which the stars account for": is_selected(fit) and not untested,
        "terms were selected, which no test can account for, so there are no stars": untested,
        "terms were selected, which the standard errors ignore": fit.search and fit.search.ignored,
        "R² is uncentred": "rsquared" in fit.statistics and not fit.spans_constant,
        "NaN marks a column that is collinear with others, or has no finite estimate": any(
            estimate == "NaN" for estimate, _ in cells
        ),
        "(NaN) marks an error that rests on too few rows or clusters, such as one": any(
            "NaN" in under for _, under in cells
        ),
    }
    return [remark for remark, applies in remarks.items() if applies]


def side_by_side(
    fits: Sequence[Fit],
    names: Sequence[str],
    *,
    keep: Names | None,
    drop: Names | None,
    order: Names,
    rename: Mapping[str, str] | None,
    labels: Labels,
    cells: Cells,
    statistics: Names | None,
    extra: Mapping[str, object],
    headers: Mapping[str, int] | Sequence[str | None] | None,
    notes: Names,
    title: str,
) -> Document:
    listed, rows = Coefficients(fits), []
    chosen, formulas = listed.chosen(keep, drop, order), [fit.design.formula for fit in fits]
    responses = {f.expressions[0].label: labels.variable(f.expressions[0]) for f in formulas}
    effects = {
        f.label(term): " × ".join(parts)
        if (parts := [labels.variable(f.expressions[i]) for i in term])
        != [f.expressions[i].label for i in term]
        else f.label(term)
        for f in formulas
        for term in f.absorbed
    }
    for label, *slopes in itertools.chain(*map(effect_labels, formulas)):
        effects |= {slope: effects[label] + slope.removeprefix(label) for slope in slopes}
    renamed = renaming(rename, [*responses, *effects, *listed.spelt])
    # Beside models that have ratios, one that has none keeps its coefficients.
    with_ratios = [bool(fit.ratios) for fit in fits]
    plain = replace(cells, exponentiate=cells.exponentiate and not any(with_ratios))
    by_name = [
        dict(zip(own, (cells if ratios else plain).of(fit)))
        for fit, own, ratios in zip(fits, listed.names, with_ratios)
    ]
    for name, label in zip(chosen, listed.labelled(chosen, labels, renamed)):
        estimates, under = zip(*(part.get(name, ("", "")) for part in by_name))
        rows += [[label, *estimates]] + [["", *under]] * any(under)
    rule, shown_as = len(rows), responses | effects | renamed
    rows.append(["Response", *(shown_as[fit.design.response] for fit in fits)])
    rows.append(["Estimator", *(fit.method for fit in fits)])
    rows += [
        [str(label), *_one_each(f"extra[{label!r}]", values, len(fits))]
        for label, values in extra.items()
    ]
    for name in effects:
        rows.append(
            [
                f"{shown_as[name]} effects",
                *("yes" if name in _effects(fit) else "no" for fit in fits),
            ]
        )
    if any(fit.penalty for fit in fits):
        rows.append(
            [
                "alpha",
                *(number(fit.penalty.alpha, cells.digits) if fit.penalty else "" for fit in fits),
            ]
        )
    rows += [["Std. errors", *map(_errors, fits)], *_statistics(fits, statistics)]
    remarks: dict[str, list[str]] = {}
    for name, fit, part in zip(names, fits, by_name):
        for remark in _remarks(fit, [part[row] for row in chosen if row in part]):
            remarks.setdefault(remark, []).append(name)
        if plain != cells and not fit.ratios:
            remarks.setdefault("not exponentiated, having no ratios", []).append(name)
    below = [cells.legend] if cells.legend and any(fit.covariance for fit in fits) else []
    below += [f"{', '.join(which)}: {remark}." for remark, which in remarks.items()]
    below += [notes] if isinstance(notes, str) else map(str, notes)
    table = Table(["", *names], rows, "l" + "c" * len(fits), rule, _spans(headers, len(fits)))
    return Document(title, (), [table], below)
