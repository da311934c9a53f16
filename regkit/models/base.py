"""The estimator contract: settings and data in, one hook, a result out."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import spread_out
from regkit.data.dask_table import open_table
from regkit.data.table import Table
from regkit.errors import RegkitError, check_choice
from regkit.estimators.least_squares import from_slopes, plain_factor
from regkit.fit import Fit
from regkit.formula.binding import bind
from regkit.formula.expression import lookup
from regkit.formula.scope import caller_names
from regkit.linalg.factor import Factor
from regkit.results import Result
from regkit.sample.partitions import Sample, read
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


class Estimator:
    """The base of every model. Subclass it and write `solve` to add your own.

    Parameters
    ----------
    formula : str
        Such as ``"wage ~ educ + C(job)"``. A formula is code: never take one from a stranger.
    data : DataFrame
        From pandas, polars or Dask; or an Arrow table, or a dict of columns.
    weights : str, Series or array, optional
        Precision weights. Rows of weight zero are left out.
    subset : str, Series or array, optional
        True for the rows to use, or their index labels.
    missing : {"drop", "raise"}
        What to do about rows with a missing value.
    context : dict, optional
        Functions and constants for the formula; by default, the caller's variables.

    Examples
    --------
    >>> from scipy.optimize import nnls
    >>> class NonNegative(rk.Estimator):
    ...     def solve(self, factor):
    ...         return nnls(factor.x, factor.y)[0]
    >>> float(NonNegative("wage ~ I(-educ)", data).fit().params.iloc[1])
    0.0
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
        context: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("missing", missing, ("drop", "raise"))
        table, filters = open_data(formula, data), []
        if isinstance(weights, str):
            table = table.attach(weights, "weights")[0]
        if subset is not None:
            table, name = table.attach(_subset_mask(table, subset), "subset")
            filters.append((name, "outside the subset"))
        reader = Reader(*bind(table, formula, context, self), filters=tuple(filters))
        if weights is not None and not isinstance(weights, str):
            # Weights made from an earlier fit cover only the rows that it used.
            partial_cover = isinstance(table, Table) and np.shape(weights) != (len(table),)
            used = reader.select(table)[0] if partial_cover else None
            table, weights = table.attach(weights, "weights", used)
        self._table, self._strict = table, missing == "raise"
        self._reader = replace(reader, weights=weights)

    def __init_subclass__(cls) -> None:
        if "solve" in vars(cls) and cls._estimate is not Estimator._estimate:
            raise TypeError(f"{cls.__name__}.solve would never be called. Subclass rk.Estimator.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(
                f"A model's settings are frozen. Make a new model to change {name}."
            )
        super().__setattr__(name, value)

    def _replaced(self, **parts: Any) -> Self:
        model = copy.copy(self)
        model.__dict__.update(parts)
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.formula!r})"

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._reader.formula.text

    def solve(self, factor: Factor) -> Array:
        """The hook: the slopes, one for each column of ``factor.x``, in the data's units.

        The intercept, if the formula has one, is fitted for you.
        """
        raise NotImplementedError(f"{type(self).__name__} must define solve(self, factor).")

    def effective_df(self, factor: Factor, slopes: Array) -> float:
        """How many parameters the slopes count for in AIC and BIC: by default, the rank of the
        columns whose slopes are not zero."""
        used = (factor.x / factor.scales)[:, slopes != 0]
        return int(np.linalg.matrix_rank(used)) if used.size else 0

    def fit(self) -> Result:
        """Fit the model.

        Examples
        --------
        >>> rk.Ridge("wage ~ educ", data, lam=25).fit().lam
        25.0
        """
        return Result(self._fit(), self)._announced()

    def _read(self) -> Sample:
        sample = read(self._reader, self._table)
        if self._strict and any(reason.startswith("missing") for reason in sample.ledger.reasons):
            raise RegkitError(
                f"missing='raise' was given. {sample.ledger} Fill them in, or use 'drop'."
            )
        sample.design.check(sample.count, wide=True)
        return sample

    def _fit(self) -> Fit:
        sample = self._read()
        fit, warnings = self._estimate(sample), sample.design.warnings
        return replace(fit, warnings=(*warnings, *fit.warnings)) if warnings else fit

    def _estimate(self, sample: Sample) -> Fit:
        name = type(self).__name__
        factor = plain_factor(sample, name)
        count = factor.x.shape[1]
        slopes = np.array(self.solve(factor), dtype=float) if factor.x.size else np.zeros(count)
        if slopes.shape != (count,) or not np.isfinite(slopes).all():
            raise RegkitError(
                f"{name}.solve must return {count} finite slopes, one for each column of factor.x; "
                f"got shape {slopes.shape}, with {np.count_nonzero(~np.isfinite(slopes))} not "
                "finite."
            )
        return from_slopes(sample, name, factor, slopes, self.effective_df(factor, slopes))

    def _settled(self, fit: Fit) -> "Estimator":
        """A model that gives this fit directly, with the columns attached since."""
        return self._replaced(_table=fit.sample("Refitting").table)

    def _changed(
        self, fit: Fit, text: str | None, drop: Sequence[Any], dummy: Sequence[Any]
    ) -> "Estimator":
        model = self._settled(fit)
        reader, table = model._reader, model._table
        if text is not None:
            formula, scope = bind(table, text, {**caller_names(), **reader.scope})
            reader = replace(reader, formula=formula, scope=scope)
        if drop:
            rows, name = fit.source.in_memory("Naming rows"), f"(kept {len(reader.filters)})"
            table = table.with_column(name, ~rows.labelled(drop))
            reader = reader.filtered(name, "dropped by name")
        for label in dict.fromkeys(dummy):
            rows, name, formula = (
                fit.source.in_memory("Naming rows"),
                f"row {label}",
                reader.formula,
            )
            if name in table.names:
                raise RegkitError(f"The data already has a column {name!r}. Rename it.")
            table = table.with_named(name, rows.labelled([label]).astype(float))
            formula = formula.with_terms(
                [*formula.terms, (len(formula.expressions),)], [lookup(name)]
            )
            reader = replace(reader, formula=formula, defaults={**reader.defaults, name: 0.0})
        return model._replaced(_table=table, _reader=reader)

    def _within(self, readers: Sequence[Reader], reason: str) -> Self:
        """The model on just the rows that other formulas could use too."""
        name, needs = f"({reason})", [column for reader in readers for column in reader.columns]
        self._table.load(needs)
        table = self._table.derive(name, partial(_usable, readers), needs)
        return self._replaced(_table=table, _reader=self._reader.filtered(name, reason))

    @property
    def _rows(self) -> Rows:
        return self._read().in_memory("The design matrix")

    @property
    def exog_names(self) -> list[str]:
        """The names of the design's columns."""
        return list(self._read().design.names)

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._reader.formula.expressions[0].label

    @property
    def exog(self) -> Array:
        """The design matrix of the rows used, built on request; a fit never needs it."""
        rows = self._rows
        rows.shift = np.zeros(rows.design.layout.width)
        return rows.design.coding.columns(rows.matrix(plain=True))[:, :-1]

    @property
    def endog(self) -> Array:
        """The response in the rows used."""
        return self._rows.response.copy()


def open_data(formula: Any, data: Any) -> Any:
    if not isinstance(formula, str):
        raise RegkitError(
            "The first argument must be a formula, such as 'wage ~ educ + C(job)', and the second "
            f"the data; got {type(formula).__name__}."
        )
    return open_table(data)


def _usable(readers: Sequence[Reader], table: Table) -> Array:
    usable = np.ones(len(table), dtype=bool)
    for reader in readers:
        positions, ledger = reader.select(table)
        usable &= spread_out(np.ones(ledger.used, dtype=bool), positions, len(table))
    return usable


def _subset_mask(table: Any, subset: Any) -> Any:
    if not isinstance(table, Table) or isinstance(subset, str):
        return subset
    if np.ndim(subset) == 1:
        if pd.api.types.infer_dtype(pd.Series(subset)) == "boolean":
            return subset
        if (labels := pd.Index(subset)).is_unique and labels.isin(table.index).all():
            return table.index.isin(labels)
    raise RegkitError(
        "subset must be True or False for each row, or distinct labels of the data's index."
    )
