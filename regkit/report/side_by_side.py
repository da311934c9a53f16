"""Several models in one table."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from regkit.errors import RegkitError, check_choice, check_count, shown, suggestion
from regkit.fit import Fit
from regkit.inference.distributions import t_pvalue
from regkit.inference.wald import coefficient_errors, overall_test, single_df, t_ratios
from regkit.report.numbers import count, fixed, number, share
from regkit.report.render import Document, Table

STATISTICS: dict[str, tuple[str, Callable[[Fit], str]]] = {
    "nobs": ("Rows", lambda fit: count(fit.nobs)),
    "rsquared": ("R²", lambda fit: share(fit.rsquared)),
    "rsquared_adj": ("Adjusted R²", lambda fit: share(fit.rsquared_adj)),
    "rsquared_within": ("Within R²", lambda fit: share(fit.rsquared_within) if fit.effects else ""),
    "sigma": ("Residual SE", lambda fit: number(fit.scale**0.5)),
    "fvalue": ("F", lambda fit: fixed(overall_test(fit).statistic) if fit.covariance else ""),
    "llf": ("Log-likelihood", lambda fit: fixed(fit.llf)),
    "aic": ("AIC", lambda fit: fixed(fit.aic)),
    "bic": ("BIC", lambda fit: fixed(fit.bic)),
}


def chosen_rows(
    fits: Sequence[Fit], keep: str | Sequence[str] | None, drop: str | Sequence[str] | None
) -> list[str]:
    """Coefficients in order. A term's name stands for all of its coefficients."""
    groups: dict[str, dict[str, None]] = {}
    for fit in fits:
        design = fit.design
        for name, owner in zip(design.names, design.owners):
            groups.setdefault(name, {})[name] = None
            if owner >= 0:
                groups.setdefault(design.formula.labels[owner], {})[name] = None
    compact = {"".join(name.split()): found for name, found in groups.items()} | groups

    def expand(names: str | Sequence[str]) -> dict[str, None]:
        found: dict[str, None] = {}
        for name in [names] if isinstance(names, str) else names:
            name = name if name in compact else str(name).strip("`")
            if name not in compact and "".join(str(name).split()) not in compact:
                raise RegkitError(
                    f"No model has a term or coefficient {name!r}. {suggestion(str(name), groups)}"
                )
            found |= compact.get(name) or compact["".join(name.split())]
        return found

    kept = (
        {name: None for fit in fits for name in fit.design.names} if keep is None else expand(keep)
    )
    dropped = expand(() if drop is None else drop)
    return [name for name in kept if name not in dropped]


def slopes_by_default(rows: list[str], keep: object) -> list[str]:
    return rows if keep is not None else [name for name in rows if name != "Intercept"]


def _cells(fit: Fit, levels: Sequence[float], digits: int) -> dict[str, tuple[str, str]]:
    if fit.covariance is None:
        return {name: (number(b, digits), "") for name, b in zip(fit.design.names, fit.params)}
    errors = coefficient_errors(fit)
    stars = (
        t_pvalue(t_ratios(fit.params, errors), single_df(fit))[:, None] < np.array(levels)
    ).sum(axis=1)
    return {
        name: (number(b, digits, se) + "*" * n, "" if math.isnan(b) else f"({number(se, digits)})")
        for name, b, se, n in zip(fit.design.names, fit.params, errors, stars)
    }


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
    shown_rows: Sequence[str],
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
    levels, rows = sorted(stars, reverse=True), []
    effects = [[fit.design.formula.label(t) for t in fit.design.formula.absorbed] for fit in fits]
    responses = [fit.design.response for fit in fits]
    known = {
        *responses,
        *(name for part in effects for name in part),
        *chosen_rows(fits, None, None),
    }
    compact = {"".join(name.split()): name for name in known} | {name: name for name in known}
    for name in rename:
        if name not in compact:
            raise RegkitError(
                f"rename has {name!r}, which no model has. {suggestion(str(name), known)}"
            )
    labels = {name: name for name in known} | {compact[k]: str(v) for k, v in rename.items()}
    cells = [_cells(fit, levels, digits) for fit in fits]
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
        check_choice("Each of statistics", name, STATISTICS)
        label, value = STATISTICS[name]
        if any(values := [value(fit) for fit in fits]):
            rows.append([label, *values])
    legend = "".join(
        f" {'*' * n} p < {level:g}" + ("," if n < len(levels) else ".")
        for n, level in enumerate(levels, 1)
    )
    notes = [f"Standard errors in parentheses.{legend}"] * any(fit.covariance for fit in fits)
    for note, applies in (
        ("penalised, so without standard errors", lambda fit: fit.penalty),
        ("terms were selected, which the standard errors ignore", lambda fit: fit.search),
        ("R² is uncentred", lambda fit: not fit.spans_constant),
    ):
        if which := [name for name, fit in zip(names, fits) if applies(fit)]:
            notes.append(f"{', '.join(which)}: {note}.")
    return Document(title, (), [Table(["", *names], rows, "l" + "c" * len(fits), rule)], notes)
