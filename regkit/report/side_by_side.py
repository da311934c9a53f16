"""Several models in one table."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from regkit.errors import RegkitError, check_choice, check_count, shown, suggestion
from regkit.fit import Fit
from regkit.inference.after_search import is_selected
from regkit.inference.wald import coefficients, overall_test
from regkit.report.measures import MEASURES, shown_measure
from regkit.report.numbers import count, fixed, number
from regkit.report.render import Document, Table


def _statistic(fit: Fit, name: str) -> tuple[str, str]:
    if name == "nobs":
        return "Rows", count(fit.nobs)
    if name == "fvalue":
        return "F", fixed(overall_test(fit).statistic) if fit.covariance else ""
    label, text = shown_measure(name, fit.statistics.get(name, 0.0))
    return label, text if name in fit.statistics else ""


def _parts(name: str, labels: Sequence[str]) -> frozenset[str]:
    """A coefficient's name, cut where each of its term's variables begins."""
    parts: list[str] = []
    for label in reversed(labels[1:]):
        if (at := name.rfind(f":{label}")) > 0:
            name, parts = name[:at], [*parts, name[at + 1 :]]
    return frozenset([name, *parts])


class Coefficients:
    """The coefficients of several models. ``a:b`` and ``b:a`` are one, under its first spelling."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        spellings: dict[frozenset[str], str] = {}
        self.names: list[list[str]] = []  # of each model's, as they are shown
        self.groups: dict[str, dict[str, None]] = {}  # by the name of one, or of its term
        self.spelt: dict[str, str] = {}
        for fit in fits:
            formula, own = fit.design.formula, []
            for name, owner in zip(fit.names, fit.owners.tolist()):
                term = formula.terms[owner] if owner >= 0 else ()
                labels = [formula.expressions[i].label for i in term]
                own.append(first := spellings.setdefault(_parts(name, labels), name))
                self.spelt[name] = first
                for key in {name, ":".join(labels), ":".join(labels[::-1])} - {""}:
                    self.groups.setdefault(key, {})[first] = None
            self.names.append(own)

    def chosen(
        self, keep: str | Sequence[str] | None, drop: str | Sequence[str] | None
    ) -> list[str]:
        """In order. A term's name stands for all of its coefficients."""
        groups = self.groups
        compact = {"".join(name.split()): found for name, found in groups.items()} | groups

        def expand(names: str | Sequence[str]) -> dict[str, None]:
            found: dict[str, None] = {}
            for name in [names] if isinstance(names, str) else names:
                name = name if name in compact else str(name).strip("`")
                if name not in compact and "".join(str(name).split()) not in compact:
                    raise RegkitError(
                        f"No model has a term or coefficient {name!r}. "
                        + suggestion(str(name), groups)
                    )
                found |= compact.get(name) or compact["".join(name.split())]
            return found

        kept = {name: None for own in self.names for name in own} if keep is None else expand(keep)
        dropped = expand(() if drop is None else drop)
        return [name for name in kept if name not in dropped]


def slopes_by_default(rows: list[str], keep: object) -> list[str]:
    return rows if keep is not None else [name for name in rows if name != "Intercept"]


def _cells(fit: Fit, levels: Sequence[float], digits: int) -> list[tuple[str, str]]:
    if fit.covariance is None:
        return [(number(b, digits), "") for b in fit.params]
    found = coefficients(fit)
    stars = (found.pvalues[:, None] < np.array(levels)).sum(axis=1)
    return [
        (number(b, digits, se) + "*" * n, "" if math.isnan(b) else f"({number(se, digits)})")
        for b, se, n in zip(found.values, found.errors, stars)
    ]


def _undefined(cells: Sequence[tuple[str, str]]) -> list[str]:
    """What each kind of NaN among a model's cells means."""
    reasons = {
        "NaN marks a column that is collinear with others, or has no finite estimate": any(
            estimate == "NaN" for estimate, _ in cells
        ),
        "(NaN) marks an error that rests on too few rows or clusters, such as one": any(
            error == "(NaN)" for _, error in cells
        ),
    }
    return [reason for reason, applies in reasons.items() if applies]


def _effects(fit: Fit) -> set[str]:
    """The columns, or their combinations, that have an effect per level: absorbed or as dummies."""
    formula, variables = fit.design.formula, fit.design.variables
    return {formula.label(term) for term in formula.absorbed} | {
        ":".join(variables[i].expression.direct or variables[i].expression.label for i in term)
        for term in formula.terms
        if all(variables[i].levels for i in term)
    }


def _errors(fit: Fit) -> str:
    if fit.covariance is None:
        return "none"
    kind, groups = fit.covariance.kind, " and ".join(fit.covariance.settings.get("groups", ()))
    return {"nonrobust": "classical", "cluster": f"by {groups}", "CR2": f"CR2 by {groups}"}.get(
        kind, kind
    )


def side_by_side(
    fits: Sequence[Fit],
    names: Sequence[str],
    keep: str | Sequence[str] | None,
    drop: str | Sequence[str] | None,
    rename: Mapping[str, str],
    stars: Sequence[float],
    statistics: Sequence[str],
    digits: int,
    title: str,
) -> Document:
    check_count("digits", digits, 1)
    if isinstance(stars, float) or not all(0 < level < 1 for level in stars):
        raise RegkitError(
            f"stars must list p-values, such as (0.05, 0.01), or be None; got {shown(stars)}."
        )
    levels, rows, listed = sorted(stars, reverse=True), [], Coefficients(fits)
    shown_rows = listed.chosen(keep, drop)
    effects = [[fit.design.formula.label(t) for t in fit.design.formula.absorbed] for fit in fits]
    responses = [fit.design.response for fit in fits]
    known = {
        *responses,
        *(name for part in effects for name in part),
        *listed.spelt,
    }
    compact = {"".join(name.split()): name for name in known} | {name: name for name in known}
    for name in rename:
        if name not in compact:
            raise RegkitError(
                f"rename has {name!r}, which no model has. {suggestion(str(name), known)}"
            )
    labels = {name: name for name in known} | {
        listed.spelt.get(compact[k], compact[k]): str(v) for k, v in rename.items()
    }
    cells = [dict(zip(own, _cells(fit, levels, digits))) for fit, own in zip(fits, listed.names)]
    for name in shown_rows:
        estimates, errors = zip(*(part.get(name, ("", "")) for part in cells))
        rows += [[labels[name], *estimates]] + [["", *errors]] * any(errors)
    rule = len(rows)
    rows.append(["Response", *(labels[name] for name in responses)])
    rows.append(["Estimator", *(fit.method for fit in fits)])
    for name in dict.fromkeys(name for part in effects for name in part):
        rows.append(
            [f"{labels[name]} effects", *("yes" if name in _effects(fit) else "no" for fit in fits)]
        )
    if any(fit.penalty for fit in fits):
        rows.append(
            ["alpha", *(number(fit.penalty.alpha, digits) if fit.penalty else "" for fit in fits)]
        )
    rows.append(["Std. errors", *map(_errors, fits)])
    for name in statistics:
        check_choice(
            "Each of statistics",
            name,
            ["nobs", "fvalue", *MEASURES, *(n for fit in fits for n in fit.measures)],
        )
        titles, values = zip(*(_statistic(fit, name) for fit in fits))
        if any(values):
            rows.append([titles[0], *values])
    legend = "".join(
        f" {'*' * n} p < {level:g}" + ("," if n < len(levels) else ".")
        for n, level in enumerate(levels, 1)
    )
    notes = [f"Standard errors in parentheses.{legend}"] * any(fit.covariance for fit in fits)
    for note, applies in (
        ("penalised, so without standard errors", lambda fit: fit.penalty),
        ("terms were selected, which the stars account for", is_selected),
        (
            "terms were selected, which the standard errors ignore",
            lambda fit: fit.search and fit.search.ignored,
        ),
        ("R² is uncentred", lambda fit: "rsquared" in fit.statistics and not fit.spans_constant),
    ):
        if which := [name for name, fit in zip(names, fits) if applies(fit)]:
            notes.append(f"{', '.join(which)}: {note}.")
    undefined: dict[str, list[str]] = {}
    for name, part in zip(names, cells):
        for reason in _undefined([part[row] for row in shown_rows if row in part]):
            undefined.setdefault(reason, []).append(name)
    notes += [f"{', '.join(which)}: {reason}." for reason, which in undefined.items()]
    return Document(title, (), [Table(["", *names], rows, "l" + "c" * len(fits), rule)], notes)
