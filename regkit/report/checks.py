"""What the checks of a model return: the numbers, and a report of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from regkit.errors import listing
from regkit.fit import Fit
from regkit.inference.validation import HeldOut
from regkit.inference.wald import Estimates, coefficient_errors
from regkit.report.measures import shown_measure
from regkit.report.numbers import count, fixed, number, share
from regkit.report.render import Document, Renderable, Table
from regkit.report.summary import short_formula

_LABELS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC", "deviance": "Mean deviance"}
_SHARES = ("r2", "auc", "accuracy")


class Deletion(Renderable):
    """A fit without some rows, beside the fit with them.

    Attributes
    ----------
    result : Result
        The new fit.
    table : DataFrame
        Each coefficient ``before`` and ``after``, the ``change``, and that change in the first
        fit's standard errors (``change_in_se``).

    Examples
    --------
    >>> full.without([0, 1]).result.nobs
    198
    """

    def __init__(self, before: Fit, after: Fit, result: Any, labels: Sequence[Any]) -> None:
        self.result, self._fits, self._labels = result, (before, after), labels
        old = pd.Series(before.params, before.index)
        new = pd.Series(after.params, after.index).reindex(old.index)
        self.table = pd.DataFrame({"before": old, "after": new, "change": new - old})
        if before.covariance is not None:
            self.table["change_in_se"] = Estimates(
                (new - old).to_numpy(), coefficient_errors(before), None
            ).ratios

    def document(self) -> Document:
        rows = [
            [name, *map(number, values[:3]), *map(fixed, values[3:])]
            for name, *values in self.table.itertuples()
        ]
        width, rule = len(self.table.columns) + 1, len(rows)
        rows.append(["Rows", *(count(fit.nobs) for fit in self._fits), "", ""][:width])
        for name in ("rsquared", "prsquared", "sigma"):
            if name in self._fits[0].statistics:
                labels, values = zip(
                    *(shown_measure(name, fit.statistics[name]) for fit in self._fits)
                )
                rows.append([labels[0], *values, "", ""][:width])
        header = ["", "With", "Without", "Change", "In std. errors"][:width]
        title = f"{self._fits[0].method} without row {listing(self._labels, 10)}"
        return Document(
            title, [short_formula(self._fits[0])], [Table(header, rows, "l...."[:width], rule)]
        )


class Validation(Renderable):
    """Cross-validated errors.

    Attributes
    ----------
    rmse, mse, mae, r2 : float
        Over all held-out rows together, weighted as the model is.
    deviance, log_loss, auc : float
        The same, for the models that have them. The first two are means over the rows.
    folds : DataFrame
        Those measures and ``nobs``, for each fold.
    predictions : Series or None
        Each row's prediction from the folds without it; None for a Dask frame.
    unscored : int
        The rows left out, because the other folds lack their level or combination of values.
    warnings : list of str
        Those of the folds.

    Examples
    --------
    >>> len(rk.cross_validate(full.model, cv=5).folds)
    5
    """

    rmse: float

    def __init__(self, title: str, how: str, found: HeldOut) -> None:
        errors, self.folds, self.predictions, self.warnings = found
        self._title, self._how, self.unscored = title, how, errors.unscored
        self._scores = errors.scores
        vars(self).update(self._scores)
        if "mse" in errors.sums:
            self.mse = errors.sums["mse"] / errors.weight

    def document(self) -> Document:
        names = [name for name in self._scores if name != "nobs"]

        def row(label: object, scores: Mapping[str, float]) -> list[str]:
            cells = [(share if name in _SHARES else number)(scores[name]) for name in names]
            return [str(label), count(scores["nobs"]), *cells]

        rows = [row(*fold) for fold in self.folds.iterrows()] if len(self.folds) <= 20 else []
        rows.append(row("All", self._scores))
        header = [
            "Fold",
            "Rows",
            *(_LABELS.get(n, n.replace("_", " ").capitalize()) for n in names),
        ]
        table = Table(header, rows, "lr" + "." * len(names), len(rows) - 1 or None)
        return Document(self._title, [self._how], [table], self.warnings)
