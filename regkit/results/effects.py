"""The members that every result has for its effects, and for plots of them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import pandas as pd

from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.inference import adjusted, margins
from regkit.inference.differences import differences
from regkit.report.labels import Labels
from regkit.report.plots import effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Fitted(Protocol):
    @property
    def _verified(self) -> Fit: ...


def marginal_effects(
    self: _Fitted,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, object] | None = None,
    between: Mapping[str, object] | None = None,
    method: str = "dydx",
    test: str | None = None,
    adjust: str = "holm",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The average effect of each column on the response as written, through all its terms.

    A number's effect is a slope per unit; a category's is a difference from its reference.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, those in `between`, or else every column that a regressor uses.
    by : str or list of str, optional
        Average within the groups of these columns, which need not be in the formula.
    at : dict, optional
        Set a column to a value in all rows. Each value, or combination, gets its own effects.
    between : dict, optional
        For a column, the differences of some values from the first, in place of its slope.
    method : {"dydx", "eyex", "eydx", "dyex"}
        Slopes; elasticities; or those proportional in just the response, or just the column.
    test : {"pairwise", "reference", "joint"}, optional
        Compare each effect's rows: all pairs, each with the first, or by one F-test that all are
        equal. Without `by` or `at`, compare the effects with each other.
    adjust : {"holm", "bonferroni", "sidak", "none"}
        For the p-values and intervals of such differences.
    alpha : float
        One minus the confidence level.

    Examples
    --------
    >>> curved = rk.OLS("wage ~ exper + I(exper**2)", data).fit()
    >>> curved.marginal_effects().index.tolist()
    ['exper']
    >>> curved.marginal_effects(at={"exper": [5, 20]}, test="pairwise").index.tolist()
    [('exper', '(exper=20) - (exper=5)')]
    """
    found = margins.marginal_effects(self._verified, columns, by, at, between, method)
    return found.frame(alpha) if test is None else differences(found, test, adjust, alpha)


def adjusted_means(
    self: _Fitted,
    by: str | Sequence[str],
    *,
    at: Mapping[str, object] | None = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The predicted mean at each level, with other numbers at their means and other categories
    weighted equally.

    Parameters
    ----------
    by : str or list of str
        The columns whose levels to show.
    at : dict, optional
        Values to use for some columns instead.
    alpha : float
        One minus the confidence level.

    Examples
    --------
    >>> full.adjusted_means("job", at={"educ": 12}).index.tolist()
    ['clerical', 'prof', 'service']
    """
    return adjusted.adjusted_means(self._verified, by, at, alpha)


def plot_effect(
    self: _Fitted,
    column: str,
    *,
    by: str | None = None,
    at: Mapping[str, object] | None = None,
    scale: str = "model",
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """The fitted response along one column, with bands; the rest is as in `adjusted_means`.

    Parameters
    ----------
    column : str
    by : str, optional
        A second column, with a curve for each level, or for three values of a number.
    at : dict, optional
        Values to use for some columns.
    scale : {"model", "original"}
        With "original", undo a logged response. That gives a geometric mean, or a quantile.
    labels : dict, optional
        Names to show for columns.
    alpha : float
        One minus the confidence level.
    ax : Axes, optional

    Examples
    --------
    >>> len(full.plot_effect("exper", by="job").lines)
    3
    """
    others = [] if by is None else [by]
    return effects.effect(self._verified, column, others, at, alpha, ax, Labels(labels), scale)


def plot_adjusted_means(
    self: _Fitted,
    by: str | Sequence[str],
    *,
    at: Mapping[str, object] | None = None,
    scale: str = "model",
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """`adjusted_means` along the first of `by`. The options are those of `plot_effect`.

    Examples
    --------
    >>> full.plot_adjusted_means("job", labels={"job": "Occupation"}).get_xlabel()
    'Occupation'
    """
    if not (names := [by] if isinstance(by, str) else list(by)):
        raise RegkitError("Name at least one column whose levels to show.")
    shown = alpha, ax, Labels(labels), scale, "Adjusted means by"
    return effects.effect(self._verified, names[0], names[1:], at, *shown)


def plot_marginal_effects(
    self: _Fitted,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, object] | None = None,
    between: Mapping[str, object] | None = None,
    method: str = "dydx",
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """`marginal_effects` as points; or as curves, if `at` gives a number three or more values.

    Examples
    --------
    >>> full.plot_marginal_effects("educ", at={"exper": range(20)}).get_xlabel()
    'exper'
    """
    chosen = columns, by, at, between, method
    return effects.margins(self._verified, *chosen, alpha, ax, Labels(labels))
