"""Functions of one or more models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.errors import RegkitError
from regkit.estimators.folds import Folds, fold_rule
from regkit.inference.validation import validate
from regkit.linear.selection.tables import ranking
from regkit.models.base import Estimator
from regkit.report.checks import Validation
from regkit.report.hypotheses import Comparison
from regkit.report.plots import estimates
from regkit.report.render import Document
from regkit.report.side_by_side import chosen_rows, side_by_side, slopes_by_default
from regkit.results import Result
from regkit.sample.rows import Rows
from regkit.storage import files

Results = Result | Sequence[Result] | Mapping[str, Result]


def _named(
    results: Any, names: Sequence[str] | None, least: int = 1
) -> tuple[list[Result], list[str]]:
    if isinstance(results, Mapping):
        if names is not None:
            raise RegkitError("The dict already names the models. Leave names out.")
        results, names = list(results.values()), list(results)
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


def _on_common_rows(results: list[Result]) -> list[Result]:
    samples = [result._fit.sample("Refitting") for result in results]
    refitted = []
    for result, sample in zip(results, samples):
        model, reason = result.model._settled(result._fit), "not in every model"
        if isinstance(sample, Rows):
            shared = np.logical_and.reduce(
                [other.in_memory("Refitting").among(sample.table) for other in samples]
            )
            model = model._replaced(
                _table=sample.table.with_column("(common)", shared),
                _reader=model._reader.filtered("(common)", reason),
            )
        else:
            model = model._within([other.reader for other in samples], reason)
        refitted.append(result._refitted(model))
    return refitted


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
    return Comparison([r._fit for r in (_on_common_rows(models) if common_rows else models)])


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
    return ranking(
        [r._fit for r in (_on_common_rows(models) if common_rows else models)], names, criterion
    )


def cross_validate(
    model: Estimator | Result,
    cv: Any = 10,
    *,
    seed: int | None = None,
    groups: Any = None,
    time: Any = None,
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
        Keep each group within one fold, or train only on earlier times.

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
    return Validation(title, folds.description, *validate(folds, estimator._estimate))


def table(
    results: Results,
    *,
    names: Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    stars: Sequence[float] | None = (0.05, 0.01, 0.001),
    statistics: Sequence[str] = ("nobs", "rsquared", "rsquared_within"),
    digits: int = 3,
    title: str = "",
) -> Document:
    """Models side by side, for reading or publishing.

    Parameters
    ----------
    results : list or dict of Result
    names : list of str, optional
        The columns' headings.
    keep, drop : str or list of str, optional
        Coefficients or whole terms to show, in that order, or to hide.
    rename : dict, optional
        New labels for coefficients, responses and absorbed effects.
    stars : list of float or None
        A star for each of these that the p-value is below.
    statistics : list of str
        From "nobs", "rsquared", "rsquared_adj", "rsquared_within", "sigma", "fvalue", "llf",
        "aic" and "bic".
    digits : int
        Significant digits.
    title : str

    Returns
    -------
    Document
        Prints as text, and has ``as_html``, ``as_latex`` and ``as_markdown``.

    Examples
    --------
    >>> rk.table([small, full], keep="educ", rename={"educ": "Schooling"}).tables[0].data[1][0]
    'Schooling'
    """
    models, names = _named(results, names)
    fits = [result._fit for result in models]
    return side_by_side(
        fits,
        names,
        chosen_rows(fits, keep, drop),
        rename or {},
        stars or (),
        statistics,
        digits,
        title,
    )


def plot_coefficients(
    results: Results,
    *,
    names: Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """The slopes of several models, with their intervals.

    Parameters
    ----------
    results, names, keep, drop
        As for `table`. The intercept is shown only if `keep` names it.
    alpha : float
        One minus the confidence level.
    ax : Axes, optional

    Examples
    --------
    >>> len(rk.plot_coefficients([small, full]).get_yticks())
    4
    """
    models, names = _named(results, names)
    fits = [result._fit for result in models]
    return estimates.coefficients(
        fits, names, slopes_by_default(chosen_rows(fits, keep, drop), keep), alpha, ax
    )


def load(path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None) -> Result:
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
    return Result(files.load(path, functions or {}))
