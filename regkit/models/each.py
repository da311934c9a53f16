"""One estimator on several formulas and subgroups."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from regkit.data.arguments import Frame
from regkit.errors import RegkitError, collected, shown, warn
from regkit.models.base import open_data
from regkit.report.labels import Labels
from regkit.results.base import Result
from regkit.runtime import tracked
from regkit.sample.opening import subgroups


class Fits(dict[Any, Result]):
    """Results by formula or, with subgroups, by ``(formula, group)``.

    Then a formula alone gives a dict of its results by group.
    """

    def __missing__(self, formula: str) -> dict[Any, Result]:
        found = {
            key[1]: result
            for key, result in self.items()
            if isinstance(key, tuple) and key[0] == formula
        }
        if not found:
            raise KeyError(formula)
        return found

    def _models(self, labels: Labels) -> list[str]:
        """For each result, the shortest name that tells its formula from the others."""
        keys = [key[0] if isinstance(key, tuple) else key for key in self]
        own = {
            key: result._fit.design.formula.expressions[0]
            for key, result in zip(keys, self.values())
        }
        distinct = len({response.key for response in own.values()}) == len(own)
        short = {
            key: key if "~" not in key else labels.variable(response) if distinct else f"({n})"
            for n, (key, response) in enumerate(own.items(), 1)
        }
        return [short[key] for key in keys]

    def headings(self, labels: Labels) -> tuple[list[str], list[str] | None]:
        """A table's column headings, and those that span them."""
        if not isinstance(next(iter(self)), tuple):
            return self._models(labels), None
        return [str(group) for _, group in self], self._models(labels)


def fit_each(
    estimator: Callable[..., Any],
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Frame,
    *,
    by: str | Sequence[str] | None = None,
    **options: Any,
) -> Fits:
    """Fit several formulas, each on every subgroup.

    Parameters
    ----------
    estimator : callable
        Such as ``rk.OLS`` or ``rk.stepwise``.
    formulas : str, list of str or dict
        A dict names them.
    data : DataFrame
    by : str or list of str, optional
        The columns whose values make the subgroups. Rows that lack one are left out.
    **options
        For the estimator, or for its ``fit``, such as ``weights`` and ``cov_type``.

    Returns
    -------
    dict
        Results by formula, or by ``(formula, group)``, for `table` and `plot_coefficients`.

    Examples
    --------
    >>> fits = rk.fit_each(rk.OLS, ["wage ~ educ", "exper ~ educ"], data, by="job", cov_type="HC3")
    >>> list(fits)[:2]
    [('wage ~ educ', 'clerical'), ('wage ~ educ', 'prof')]
    """
    if not callable(estimator):
        raise RegkitError(
            f"fit_each takes an estimator such as rk.OLS first; got {shown(estimator)}."
        )
    listed = [formulas] if isinstance(formulas, str) else formulas
    named = listed if isinstance(listed, Mapping) else dict(zip(listed, listed))
    if not named:
        raise RegkitError("There is nothing to fit. Give at least one formula.")
    fit = getattr(estimator, "fit", None)
    keywords = [*inspect.signature(fit).parameters, "cov_type", "cov_kwds"] if fit else []
    to_fit = {name: options.pop(name) for name in keywords if name in options}
    table, groups = open_data(next(iter(named.values())), data), {None: options.get("subset")}
    if by is not None:
        table, groups = subgroups(
            table, [by] if isinstance(by, str) else list(by), options.get("subset")
        )
    found, tasks = Fits(), [(name, group) for name in named for group in groups]
    for name, group in tracked(tasks, "Fitting", len(tasks), "model"):
        where = f"For {name!r}" + ("" if by is None else f" in the group {shown(group)}")
        own = options if by is None else options | {"subset": groups[group]}
        try:
            with collected() as messages:
                model = estimator(named[name], table, **own)
                result = model if isinstance(model, Result) else model.fit(**to_fit)
        except RegkitError as error:
            raise RegkitError(f"{where}: {error}") from error
        for message in messages:
            warn(f"{where}: {message}")
        found[name if by is None else (name, group)] = result
    return found
