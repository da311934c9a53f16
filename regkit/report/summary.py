"""The summary of one fit."""

import itertools
import math

import numpy as np

from regkit.arrays import Array
from regkit.errors import check_level, counted, listing
from regkit.fit import Fit, Penalty
from regkit.inference.after_search import search_note
from regkit.inference.collinearity import column_inflation
from regkit.inference.few_clusters import few_clusters
from regkit.inference.fixed_effects import effect_labels
from regkit.inference.wald import coefficients, joint_df, overall_problem, overall_test
from regkit.report.frames import exponentiated
from regkit.report.measures import shown_measure
from regkit.report.numbers import count, fixed, number, percent, probability
from regkit.report.render import Code, Document, Table

# A penalised fit with more coefficients lists only those that are not zero.
_ZEROS_LISTED = 40
_UNLISTED = ("ssr", "pearson_chi2", "llnull", "llr")  # other measures say the same


def short_formula(fit: Fit, most: int = 300) -> str:
    text = fit.design.formula.text
    return text if len(text) <= most else f"{text[: most - 4].rstrip('+ ')} ..."


def covariance_line(fit: Fit) -> str:
    covariance = fit.inference("standard errors")[1]
    line = f"Standard errors: {covariance.description}"
    if not covariance.use_t:
        return f"{line}; normal p-values"
    if covariance.reference.common_df if covariance.reference else covariance.clusters:
        return f"{line}; t with {count(joint_df(fit))} df"
    return line


def all_warnings(fit: Fit) -> list[str]:
    return [*fit.warnings, *(fit.covariance.warnings if fit.covariance else ())]


def _details(fit: Fit) -> list[str]:
    lines, formula = [f"{label}: {text}" for label, text in fit.details], fit.design.formula
    if (reader := fit.source.reader).weights is not None and "Weights" not in dict(fit.details):
        name = "given" if reader.weights == "(weights)" else reader.weights
        lines.append(f"{'Error variances' if reader.variances else 'Precision weights'}: {name}")
    if reader.frequencies is not None:
        name = "given" if reader.frequencies == "(frequencies)" else reader.frequencies
        lines.append(f"Frequencies: {name}, for {counted(fit.source.ledger.used, 'distinct row')}")
    if fit.absorbed:
        sizes = [
            f"{label} ({len(keys):,})"
            for labels, keys in zip(effect_labels(formula), fit.absorbed.keys)
            for label in labels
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


def _validation(penalty: Penalty, loss: str) -> list[tuple[str, str]]:
    if penalty.errors is None or penalty.alpha_min is None or penalty.alpha_1se is None:
        return []
    mean, error = penalty.errors[:, np.argmax(penalty.alphas == penalty.alpha)]
    pairs = [
        (f"CV mean {'sq. error' if loss == 'ssr' else loss}", number(mean)),
        ("Its std. error", number(error)),
    ]
    if len(penalty.alphas) > 1:
        pairs += [
            ("alpha at minimum", number(penalty.alpha_min)),
            ("alpha by 1-SE rule", number(penalty.alpha_1se)),
        ]
    return pairs


def _statistics(fit: Fit) -> Table:
    shown = {k: shown_measure(k, v) for k, v in fit.statistics.items() if k not in _UNLISTED}
    if "rsquared" in shown and not fit.spans_constant:
        shown["rsquared"] = "R² (uncentred)", shown["rsquared"][1]
    sizes = [("Rows", count(fit.nobs)), ("Residual df", count(fit.df_resid))]
    sizes += [shown.pop(name) for name in ("sigma", "scale", "dispersion", "loss") if name in shown]
    likelihood = [shown.pop(name) for name in ("llf", "aic", "bic") if name in shown]
    if fit.covariance is None:
        sizes[1] = ("Effective df", count(fit.df))
        shown.pop("rsquared_adj", None)
        checked = _validation(fit.penalty, fit.deviance_name) if fit.penalty else []
        fits, likelihood = [*shown.values(), *checked[:3]], likelihood + checked[3:]
    else:
        if fit.is_robust or fit.search:  # a likelihood ratio follows neither
            shown.pop("llr_pvalue", None)
        fits = list(shown.values())
        if "llr_pvalue" not in shown and (test := overall_test(fit)).df_num:
            name = f"F({test.df_num}, {count(test.df_denom).replace(',', '')})"
            statistic = test.statistic
            if fit.inference()[0].known and test.df_denom == math.inf:
                name, statistic = f"Wald chi2({test.df_num})", statistic * test.df_num
            fits.append((name + ", in part" * bool(test.untested), fixed(statistic)))
            fits.append(
                (f"p-value of {name.partition('(')[0].split()[-1]}", probability(test.pvalue))
            )
    rows = itertools.zip_longest(sizes, fits, likelihood, fillvalue=("", ""))
    return Table((), [[*a, f"  {b[0]}", b[1], f"  {c[0]}", c[1]] for a, b, c in rows], "lrlrlr")


def _inflation(values: Array) -> list[str]:
    return ["" if math.isnan(v) else fixed(v) if v < 1e4 else f"{v:.1e}" for v in values.tolist()]


def estimate_cells(b: float, se: float, t: float, p: float, low: float, high: float) -> list[str]:
    interval = number(low, 4, se), number(high, 4, se)
    return [number(b, 4, se), number(se), fixed(t), probability(p), *interval]


def _coefficients(fit: Fit, alpha: float, inflation: Array, ratios: str | None) -> Table:
    found = coefficients(fit)
    df, table = found.df, found.table(alpha)
    values = (exponentiated(table) if ratios else table).tolist()
    rows = [
        [name, *estimate_cells(*row), vif]
        for name, row, vif in zip(fit.names, values, _inflation(inflation))
    ]
    letter = "z" if joint_df(fit) == math.inf else "t"
    header = [
        "",
        ratios or "Estimate",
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


def _estimates(
    fit: Fit, inflation: Array, standardised: Array, ratios: str | None
) -> tuple[Table, list[str]]:
    """The table and notes of a fit without standard errors."""
    first, names = int(fit.design.formula.intercept), fit.names
    scaled = [""] * (len(names) - len(standardised)) + list(map(number, standardised.tolist()))
    values = np.exp(fit.params) if ratios else fit.params
    rows = list(zip(names, map(number, values.tolist()), scaled, _inflation(inflation)))
    zeros, notes = [name for name, b in zip(names[first:], fit.params[first:]) if b == 0], []
    if zeros:
        hidden = len(rows) > _ZEROS_LISTED
        rows = [row for row, b in zip(rows, fit.params) if not (hidden and b == 0)]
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
    header = ["", ratios or "Estimate", "Standardised", "VIF"]
    filled = [j for j in range(4) if j < 2 or any(row[j] for row in rows)]
    cells = [[row[j] for j in filled] for row in (header, *rows)]
    return Table(cells[0], cells[1:], "l..."[: len(filled)]), notes


def summary(fit: Fit, alpha: float, standardised: Array, exponentiate: bool = False) -> Document:
    """Without standard errors, any `standardised` slopes are shown in their place."""
    check_level(alpha)
    inflation, ledger = column_inflation(fit), fit.source.ledger
    notes = [str(ledger)] if ledger.reasons else []
    ratios = (fit.ratios or "exp(Estimate)") if exponentiate else None
    if fit.covariance is None:
        table, own = _estimates(fit, inflation, standardised, ratios)
    else:
        table, own = _coefficients(fit, alpha, inflation, ratios), []
    if fit.search:
        own.append(search_note(fit, coefficients(fit).problem if fit.covariance else None))
    if fit.absorbed and not fit.absorbed.exact_rank:
        own.append(
            "The absorbed effects' degrees of freedom are an upper bound, so tests err on "
            "the safe side."
        )
    if fit.covariance and (fit.is_robust or fit.covariance.reference):
        problem = overall_problem(fit)
        own += [problem] if problem and problem not in all_warnings(fit) else []
    if advice := few_clusters(fit):
        own += [advice.text, *map(Code, advice.remedies)]
    notes += [*all_warnings(fit), *fit.design.notes, *own]
    if (
        fit.covariance
        and fit.covariance.unmeasured is not None
        and (test := overall_test(fit)).untested
    ):
        notes.append(
            f"The overall test covers the {counted(test.df_num, 'restriction')} that these errors "
            f"can test, and leaves out {test.untested:,}."
        )
    if {"sigma", "aic"} <= fit.statistics.keys():
        what = "effective df" if fit.covariance is None else "coefficient" + "s" * (fit.df != 1)
        more = f" and {counted(fit.nuisance_df, 'further parameter')}" * bool(fit.nuisance_df)
        notes.append(f"AIC and BIC count {count(fit.df)} {what}{more}, and not the error variance.")
    return Document(
        f"{fit.method}: {short_formula(fit)}", _details(fit), [_statistics(fit), table], notes
    )
