"""The summary of one fit."""

import itertools
import math

import numpy as np

from regkit.arrays import Array
from regkit.errors import check_level, listing
from regkit.fit import Fit, Penalty
from regkit.inference.distributions import t_critical, t_pvalue
from regkit.inference.margins import standardising
from regkit.inference.wald import coefficient_errors, joint_df, overall_test, single_df, t_ratios
from regkit.linear.diagnostics.collinearity import column_inflation
from regkit.report.numbers import count, fixed, number, percent, probability, share
from regkit.report.render import Document, Table

# A penalised fit with more coefficients lists only those that are not zero.
_ZEROS_LISTED = 40


def short_formula(fit: Fit, most: int = 300) -> str:
    text = fit.design.formula.text
    return text if len(text) <= most else f"{text[: most - 4].rstrip('+ ')} ..."


def covariance_line(fit: Fit) -> str:
    covariance = fit.least_squares("standard errors")[1]
    line = f"Standard errors: {covariance.description}"
    if not covariance.use_t:
        return f"{line}; normal p-values"
    if covariance.clusters and covariance.coefficient_df is None:
        return f"{line}; t with {count(joint_df(fit))} df"
    return line


def all_warnings(fit: Fit) -> list[str]:
    return [*fit.warnings, *(fit.covariance.warnings if fit.covariance else ())]


def _details(fit: Fit) -> list[str]:
    lines, formula = [f"{label}: {text}" for label, text in fit.details], fit.design.formula
    if fit.weights is not None and fit.log_variance is None:
        name = "given" if fit.weights == "(weights)" else fit.weights
        lines.append(f"Error variances: {name}" if fit.variances else f"Precision weights: {name}")
    if fit.effects:
        sizes = [
            f"{formula.label(t)} ({len(k):,})" for t, k in zip(formula.absorbed, fit.effects.keys)
        ]
        lines.append(f"Absorbed effects: {', '.join(sizes)}")
    if fit.search:
        lines.append(f"Selected: {fit.search.description}")
    if penalty := fit.penalty:
        scale = "standardised columns" if penalty.standardize else "columns in the data's units"
        lines.append(f"Minimises: {penalty.objective}; {scale}")
        lines.append(
            f"Penalty: lam = {number(penalty.lam)}, alpha = {number(penalty.alpha)} "
            f"({penalty.choice})"
        )
    return [*lines, covariance_line(fit)] if fit.covariance else lines


def _validation(penalty: Penalty) -> list[tuple[str, str]]:
    if penalty.errors is None or penalty.alpha_min is None or penalty.alpha_1se is None:
        return []
    mean, error = penalty.errors[:, np.argmax(penalty.alphas == penalty.alpha)]
    pairs = [("CV mean sq. error", number(mean)), ("Its std. error", number(error))]
    if len(penalty.alphas) > 1:
        pairs += [
            ("alpha at minimum", number(penalty.alpha_min)),
            ("alpha by 1-SE rule", number(penalty.alpha_1se)),
        ]
    return pairs


def _statistics(fit: Fit) -> Table:
    centring = "" if fit.spans_constant else " (uncentred)"
    sizes = [
        ("Rows", count(fit.nobs)),
        ("Residual df", count(fit.df_resid)),
        ("Residual SE", number(fit.scale**0.5)),
    ]
    fits = [(f"R²{centring}", share(fit.rsquared)), ("Adjusted R²", share(fit.rsquared_adj))]
    likelihood = [
        ("Log-likelihood", fixed(fit.llf)),
        ("AIC", fixed(fit.aic)),
        ("BIC", fixed(fit.bic)),
    ]
    if fit.effects:
        fits.append(("Within R²", share(fit.rsquared_within)))
    if fit.covariance is None:
        sizes[1] = ("Effective df", count(fit.df))
        checked = _validation(fit.penalty) if fit.penalty else []
        fits, likelihood = fits[:1] + checked[:2], likelihood + checked[3:]
        fits += checked[2:3]
    elif (test := overall_test(fit)).df_num:
        denominator = "inf" if test.df_denom == math.inf else int(test.df_denom)
        fits.append((f"F({test.df_num}, {denominator})", fixed(test.statistic)))
        fits.append(("p-value of F", probability(test.pvalue)))
    rows = itertools.zip_longest(sizes, fits, likelihood, fillvalue=("", ""))
    return Table((), [[*a, f"  {b[0]}", b[1], f"  {c[0]}", c[1]] for a, b, c in rows], "lrlrlr")


def _inflation(values: Array) -> list[str]:
    return ["" if math.isnan(v) else fixed(v) if v < 1e4 else f"{v:.1e}" for v in values.tolist()]


def estimate_cells(b: float, se: float, t: float, p: float, low: float, high: float) -> list[str]:
    interval = number(low, 4, se), number(high, 4, se)
    return [number(b, 4, se), number(se), fixed(t), probability(p), *interval]


def _coefficients(fit: Fit, alpha: float, inflation: Array) -> Table:
    errors, df = coefficient_errors(fit), single_df(fit)
    ratios, margins = t_ratios(fit.params, errors), t_critical(alpha, df) * errors
    values = np.array([fit.params, errors, ratios, t_pvalue(ratios, df), margins]).T.tolist()
    rows = [
        [name, *estimate_cells(b, se, t, p, b - m, b + m), vif]
        for name, (b, se, t, p, m), vif in zip(fit.design.names, values, _inflation(inflation))
    ]
    letter = "z" if joint_df(fit) == math.inf else "t"
    header = [
        "",
        "Estimate",
        "Std. error",
        letter,
        "p-value",
        percent(alpha / 2),
        percent(1 - alpha / 2),
        "VIF",
    ]
    if np.ndim(df):
        header.insert(4, "df")
        for row, value in zip(rows, df):
            row.insert(4, fixed(value, 1))
    return Table(header, rows, "l...r...." if np.ndim(df) else "l...r...")


def _estimates(fit: Fit, inflation: Array) -> tuple[Table, list[str]]:
    """The table and notes of a fit without standard errors."""
    first, names = int(fit.factor.columns.intercept), fit.design.names
    scaled = [""] * first + [
        number(value) for value in (fit.params[first:] * standardising(fit)).tolist()
    ]
    rows = list(zip(names, map(number, fit.params.tolist()), scaled, _inflation(inflation)))
    zeros, notes = [name for name, b in zip(names[first:], fit.params[first:]) if b == 0], []
    if zeros:
        hidden = len(rows) > _ZEROS_LISTED
        rows = [row for row in rows if not (hidden and row[1] == "0")]
        notes.append(
            f"Exactly zero{', and not listed' * hidden}: {len(zeros):,} of {len(names) - first:,} "
            f"slopes ({listing(zeros, 8, quote=False)})."
        )
    notes.append(
        "No standard errors, t or p-values: a penalty biases the coefficients, so the usual "
        "ones would mislead."
        if fit.penalty
        else "No standard errors, t or p-values: this estimator does not provide them."
    )
    width = 3 if np.isnan(inflation).all() else 4
    header = ["", "Estimate", "Standardised", "VIF"]
    return Table(header[:width], [row[:width] for row in rows], "l..."[:width]), notes


def summary(fit: Fit, alpha: float) -> Document:
    check_level(alpha)
    inflation, ledger = column_inflation(fit), fit.source.ledger
    notes = [str(ledger)] if ledger.reasons else []
    if fit.covariance is None:
        table, own = _estimates(fit, inflation)
    else:
        table, own = _coefficients(fit, alpha, inflation), []
    if fit.search:
        own.append(
            "The p-values and intervals ignore the selection, and so overstate the evidence."
        )
    if fit.effects and not fit.effects.exact_rank:
        own.append(
            "The absorbed effects' degrees of freedom are an upper bound, so tests err on "
            "the safe side."
        )
    notes += [*all_warnings(fit), *fit.design.notes, *own]
    counted = "effective df" if fit.covariance is None else "coefficients"
    notes.append(f"AIC and BIC count {count(fit.df)} {counted}, and not the error variance.")
    return Document(
        f"{fit.method}: {short_formula(fit)}", _details(fit), [_statistics(fit), table], notes
    )
