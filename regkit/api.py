"""Functions of one or more models."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from regkit.data.arguments import PerRow
from regkit.errors import RegkitError, check_choice, checking_keywords, warn
from regkit.fit import Fit
from regkit.inference.ranking import ranking
from regkit.inference.validation import validate
from regkit.linear import ported_anova
from regkit.models.base import Estimator
from regkit.models.each import Fits
from regkit.report.checks import Validation
from regkit.report.hypotheses import Comparison
from regkit.report.labels import Labels
from regkit.report.plots import estimates
from regkit.report.render import Document
from regkit.report.side_by_side import Cells, side_by_side
from regkit.results import import_all
from regkit.results.base import Result, result_of
from regkit.results.linear import LeastSquaresResult
from regkit.sample.folds import Folds, fold_rule
from regkit.sample.matching import shared_rows
from regkit.storage import files

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Results = Result | Sequence[Result] | Mapping[str, Result]


def _named(
    results: Any, names: Sequence[str] | None, least: int = 1
) -> tuple[list[Result], list[str]]:
    if isinstance(results, Mapping):
        if names is not None:
            raise RegkitError("The dict already names the models. Leave names out.")
        results, names = (
            list(results.values()),
            [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in results],
        )
    results = [results] if isinstance(results, Result | Estimator) else list(results)
    for result in results:
        if not isinstance(result, Result):
            advice = " Call .fit() on it first." if isinstance(result, Estimator) else ""
            raise RegkitError(
                f"Expected fitted regkit results; got {type(result).__name__}.{advice}"
            )
    if len(results) < least:
        raise RegkitError(f"This needs at least {least} fitted models; got {len(results)}.")
    if names is not None and (isinstance(names, str) or len(names) != len(results)):
        raise RegkitError(f"names must have one name for each of the {len(results)} models.")
    return results, [f"({n})" for n in range(1, len(results) + 1)] if names is None else list(
        map(str, names)
    )


def _columns(
    results: Results, names: Sequence[str] | None, labels: Mapping[str, str] | None
) -> tuple[list[Result], list[str], list[str] | None]:
    """The models, their headings, and any headings that span those."""
    if not isinstance(results, Fits):
        return *_named(results, names), None
    own, above = results.headings(Labels(labels))
    return *_named(list(results.values()), names or own), above


def _fits(results: list[Result], common_rows: bool) -> list[Fit]:
    fits = [result._verified for result in results]
    if not common_rows:
        return fits
    keep, needs = shared_rows([fit.sample("Refitting") for fit in fits])
    models = (r.model._settled(r._fit)._where(keep, needs, "not in every model") for r in results)
    return [result._refitted(model)._fit for result, model in zip(results, models)]


@checking_keywords
def compare(*results: Result, common_rows: bool = False) -> Comparison:
    """F-tests between nested models, given in any order.

    The models must share their rows, response and weights, and each must lie in the span of the
    next. The test follows the larger model's covariance.

    Parameters
    ----------
    *results : Result
        Two or more least-squares fits.
    common_rows : bool
        Refit the models on the rows that they all use.

    Returns
    -------
    Comparison
        Prints a table, and has ``statistic``, ``pvalue``, ``df_num`` and ``df_denom``.

    Examples
    --------
    >>> rk.compare(small, full).pvalue < 0.001
    True
    """
    models = _named(results[0] if len(results) == 1 else results, None, 2)[0]
    compared = next((r._comparison for r in models if r._comparison), Comparison)
    if compared is Comparison and not common_rows:  # it verifies the rows only if it reads them
        return compared([result._fit for result in models])
    return compared(_fits(models, common_rows))


@checking_keywords
def rank(results: Results, *, criterion: str = "aic", common_rows: bool = False) -> pd.DataFrame:
    """Order models of the same rows and response by AIC or BIC. They need not be nested.

    Parameters
    ----------
    results : list or dict of Result
    criterion : {"aic", "bic"}
    common_rows : bool
        Refit the models on the rows that they all use.

    Returns
    -------
    DataFrame
        The best first, with each model's distance from it (``delta``) and Akaike ``weight``.

    Examples
    --------
    >>> rk.rank({"small": small, "full": full}).index[0]
    'full'
    """
    models, names = _named(results, None)
    if not isinstance(results, Mapping):
        names = [f"{r._fit.method}: {r.formula}" for r in models]
    return ranking(_fits(models, common_rows), names, criterion)


@checking_keywords
def cross_validate(
    model: Estimator | Result,
    cv: int | PerRow = 10,
    *,
    seed: int | None = None,
    groups: PerRow | None = None,
    time: PerRow | None = None,
) -> Validation:
    """Estimate the error on new rows. All that the model learns, it learns again in each fold:
    transforms, the penalty, the choice of terms.

    Parameters
    ----------
    model : Estimator or Result
    cv : int, str, Series or array
        The number of folds, each row's fold, or "loo" to leave one row out at a time.
    seed : int, optional
        For shuffling rows into folds; 0 by default.
    groups, time : str, Series or array, optional
        Keep each group within one fold, or train only on earlier times. The latter is the
        default for a model that has ``time=`` or an index of times, unless there is a `seed`.

    Returns
    -------
    Validation
        Prints a table, and has ``rmse``, ``mae``, ``r2``, ``folds`` and ``predictions``.

    Examples
    --------
    >>> rk.cross_validate(full.model).rmse < rk.cross_validate(small.model).rmse
    True
    """
    estimator = model.model if isinstance(model, Result) else model
    if not isinstance(estimator, Estimator):
        raise RegkitError(f"Expected a regkit model or result; got {type(model).__name__}.")
    table, rule = fold_rule(estimator._table, cv, seed, groups, time, prefix="outer ")
    folds = Folds(estimator._replaced(_table=table)._read(), rule)
    title = f"Cross-validation of {type(estimator).__name__}: {estimator.formula[:300]}"
    found = validate(folds, estimator._estimated)
    for message in found.warnings:
        warn(message)
    return Validation(title, folds.description, found)


@checking_keywords
def table(
    results: Results,
    *,
    names: Sequence[str] | None = None,
    headers: Mapping[str, int] | Sequence[str | None] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    order: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    under: str | None = "se",
    alpha: float = 0.05,
    exponentiate: bool = False,
    stars: Sequence[float] | None = (0.05, 0.01, 0.001),
    statistics: Sequence[str] | None = None,
    extra: Mapping[str, object] | None = None,
    digits: int = 3,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Document:
    """Models side by side, for reading or publishing.

    Parameters
    ----------
    results : list or dict of Result
    names : list of str, optional
        The columns' headings.
    headers : dict or list, optional
        Headings above those: each with how many models it spans, or one for each model.
    keep, drop : str or list of str, optional
        Coefficients or whole terms to show, in that order, or to hide.
    order : str or list of str
        Those to put first.
    labels : dict, optional
        Labels for columns of the data, which carry into their levels, powers and interactions.
    rename : dict, optional
        New names for single coefficients, responses and absorbed effects.
    under : {"se", "t", "p", "ci", None}
        What stands under each estimate.
    alpha : float
        One minus the level of the intervals.
    exponentiate : bool
        Show odds or rate ratios.
    stars : list of float or None
        A star for each of these that the p-value is below.
    statistics : list of str, optional
        Such as "nobs", "clusters", "mean" (of the response), "rsquared", "rsquared_adj", "sigma",
        "fvalue", "llf", "aic" and "bic". By default, those that suit each model.
    extra : dict, optional
        Further rows, each with one value or one for each model.
    digits : int
        Significant digits.
    title : str
    notes : str or list of str

    Returns
    -------
    Document
        Prints as text, and has ``as_html``, ``as_latex``, ``as_markdown``, ``to_word`` and
        ``to_excel``.

    Examples
    --------
    >>> rk.table([small, full], keep="educ", rename={"educ": "Schooling"}).tables[0].data[1][0]
    'Schooling'
    """
    models, names, above = _columns(results, names, labels)
    headers = above if headers is None else headers
    return side_by_side(
        [r._reported for r in models], names, keep=keep, drop=drop, order=order, rename=rename,
        labels=Labels(labels), cells=Cells(stars or (), digits, under, alpha, exponentiate),
        statistics=statistics, extra=extra or {}, headers=headers, notes=notes, title=title,
    )  # fmt: skip


@checking_keywords
def plot_coefficients(
    results: Results,
    *,
    names: Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    exponentiate: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """The slopes of several models, with their intervals.

    Parameters
    ----------
    results, names, keep, drop, labels
        As for `table`. The intercept is shown only if `keep` names it.
    alpha : float
        One minus the confidence level.
    exponentiate : bool
        Show odds or rate ratios, on a log scale.
    ax : Axes, optional

    Examples
    --------
    >>> len(rk.plot_coefficients([small, full]).get_yticks())
    4
    """
    models, legend, above = _columns(results, names, labels)
    if not names and above and len(set(above)) > 1:
        legend = [f"{model}, {group}" for model, group in zip(above, legend)]
    fits = [result._fit for result in models]
    return estimates.coefficients(fits, legend, keep, drop, alpha, ax, labels, exponentiate)


@checking_keywords
def load(path: str | os.PathLike[str], *, functions: Mapping[str, object] | None = None) -> Result:
    """Open a model written by ``result.save``. A file cannot run code, whoever made it.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, by name.

    Returns
    -------
    Result
        With the same summary, predictions and intervals, but without the rows.

    Examples
    --------
    >>> full.save(folder / "wage.json")
    >>> rk.load(folder / "wage.json").params.equals(full.params)
    True
    """
    import_all()
    return result_of(files.load(path, functions or {}))


def anova_lm(
    *results: Result,
    typ: int | str = 1,
    robust: str | None = None,
    test: str = "F",
    scale: float | None = None,
) -> pd.DataFrame:
    """statsmodels' ANOVA table, of one least-squares result by term or of several nested ones.

    Parameters
    ----------
    *results : Result
        If several, from the smallest model to the largest.
    typ : {1, 2, 3}
        Unlike ``result.anova(3)``, type 3 keeps the formula's contrasts and tests the intercept.
        With interactions, it tests average effects only under ``C(g, Sum)``.
    robust : {"hc0", "hc1", "hc2", "hc3"}, optional
        For types 2 and 3, which otherwise follow the fit's covariance.
    test : {"F"}
    scale : float, optional
        For several results, the error variance; by default the last one's.

    Examples
    --------
    >>> rk.anova_lm(rk.ols("wage ~ educ + job", data).fit()).index.tolist()
    ['job', 'educ', 'Residual']
    >>> rk.anova_lm(small, full)["df_diff"].tolist()
    [0.0, 3.0]
    """
    check_choice("test", test, ("F",))
    if not results or not all(isinstance(result, LeastSquaresResult) for result in results):
        raise RegkitError(
            "anova_lm takes results of OLS, WLS or GLS. For others, use anova() or rk.compare."
        )
    fits = [result._verified for result in results]
    if len(fits) == 1:
        return ported_anova.by_term(fits[0], typ, robust)
    if typ not in (1, "I") or robust:
        raise RegkitError("typ and robust are for one result. Leave them out, or use rk.compare.")
    if scale is not None and not 0 < scale < float("inf"):
        raise RegkitError(f"scale is an error variance, so it must be positive; got {scale}.")
    return ported_anova.by_model(fits, scale)
