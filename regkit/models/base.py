"""The estimator contract: settings and data in, one hook, a result out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

import regkit.results.linear  # noqa: F401
from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.dask_table import open_table
from regkit.data.table import Table
from regkit.errors import RegkitError, check_choice, checking_keywords, unknown_keyword
from regkit.estimators.least_squares import from_slopes, plain_factor
from regkit.fit import Fit
from regkit.formula.binding import bind
from regkit.formula.expression import lookup
from regkit.formula.parsing import updated
from regkit.formula.scope import caller_names
from regkit.inference.covariance import with_covariance
from regkit.linalg.factor import Factor
from regkit.results.base import result_of
from regkit.results.inference import InferenceResult
from regkit.sample.opening import AnyTable, attach_subset, attach_weights, read, trimmed
from regkit.sample.protocol import Sample
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows

Model = TypeVar("Model", bound="Estimator")


class Estimator:
    """The base of every model. Subclass it and write `estimate`, or `solve` if the loss is a
    function of the sum of squares.

    Parameters
    ----------
    formula : str
        Such as ``"wage ~ educ + C(job)"``. A formula is code: never take one from a stranger.
    data : DataFrame
        From pandas, polars or Dask; or an Arrow table, or a dict of columns.
    weights : str, Series or array, optional
        Precision weights. Rows of weight zero are left out.
    frequencies : str, Series or array, optional
        How many observations each row stands for. The fit is that of the repeated rows.
    subset : str, Series or array, optional
        True for the rows to use, or their index labels.
    time, panel : str, Series or array, optional
        Each row's period and unit, for lags, HAC, AR(1), diagnostics and folds in time order. By
        default, a date or period index, or the levels of a (unit, time) index.
    missing : {"drop", "raise"}, optional
        What to do about rows with a missing value. By default they are left out, unless the
        columns of a ``.`` would leave under a tenth of them.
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

    _ported: ClassVar[bool] = False  # whether terms are ordered and named as in statsmodels

    def __init__(
        self,
        formula: str,
        data: Frame,
        *,
        weights: PerRow | None = None,
        frequencies: PerRow | None = None,
        subset: PerRow | None = None,
        time: PerRow | None = None,
        panel: PerRow | None = None,
        missing: str | None = None,
        context: Mapping[str, Any] | None = None,
        **unknown: object,
    ) -> None:
        self._refuse_keywords(unknown)
        if missing is not None:
            check_choice("missing", missing, ("drop", "raise"))
        table, filters = open_data(formula, data).in_order(time, panel), []
        given: dict[str, Any] = {"weights": weights, "frequencies": frequencies}
        for role, value in given.items():
            if isinstance(value, str):
                table = table.attach(value, role)[0]
        if subset is not None:
            table, name = attach_subset(table, subset)
            filters.append((name, "outside the subset"))
        reader = Reader(
            *bind(table, formula, context, self, self._ported),
            filters=tuple(filters),
        )
        for role, value in given.items():
            if value is not None and not isinstance(value, str):
                table, given[role] = attach_weights(table, value, role, reader)
        self._table, self._missing = table, missing
        self._reader = replace(reader, **given) if any(given.values()) else reader

    def _refuse_keywords(self, unknown: Mapping[str, object]) -> None:
        for name in unknown:
            if name in inspect.signature(self.fit).parameters:
                raise TypeError(f"{name} is a keyword of fit, as in .fit({name}=...).")
            if name in ("groups", "re_formula"):
                raise TypeError(
                    f"{type(self).__name__}() has no keyword {name!r}. Random effects go in the "
                    "formula of rk.MixedLM, as (1 | g); clusters go to fit, in cov_kwds."
                )
            signatures = [
                inspect.signature(vars(kind)["__init__"])
                for kind in type(self).__mro__[:-1]
                if "__init__" in vars(kind)
            ]
            known = {
                p.name
                for s in signatures
                for p in s.parameters.values()
                if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            }
            raise unknown_keyword(type(self).__name__, name, sorted(known - {"self", name}))

    def __init_subclass__(cls) -> None:
        if "solve" in vars(cls) and cls.estimate is not Estimator.estimate:
            raise TypeError(f"{cls.__name__}.solve would never be called. Subclass rk.Estimator.")

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_table": trimmed(self._table, self._reader)}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if not name.startswith("_") and hasattr(InferenceResult, name):
                raise AttributeError(f"{name} belongs to a model's result. Call .fit() first.")
            return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise AttributeError(
                f"A model's settings are frozen. Make a new model to change {name}."
            )
        super().__setattr__(name, value)

    def _replaced(self, **parts: object) -> Self:
        return self._recast(type(self), **parts)

    def _recast(self, kind: type[Model], **parts: object) -> Model:
        """A model of that class with this one's settings, but for some."""
        model = object.__new__(kind)
        model.__dict__.update(self.__dict__, **parts)
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.formula!r})"

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._reader.formula.text

    def solve(self, factor: Factor) -> Array:
        """The short hook: the slopes, one for each column of ``factor.x``, in the data's units.

        The intercept, if the formula has one, is fitted for you.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define estimate(self, sample) or solve(self, factor)."
        )

    def effective_df(self, factor: Factor, slopes: Array) -> float:
        """How many parameters the slopes count for in AIC and BIC: by default, the rank of the
        columns whose slopes are not zero."""
        used = (factor.x / factor.scales)[:, slopes != 0]
        return int(np.linalg.matrix_rank(used)) if used.size else 0

    @checking_keywords
    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
    ) -> Any:
        """Fit the model.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC", "DK"}
            By default, the model's own.
        cov_kwds : dict, optional
            ``groups`` for "cluster" (one or two columns) and "CR2"; ``maxlags``, ``time`` and
            ``group`` for "HAC", and the first two for "DK"; ``use_correction`` for "cluster",
            and with ``maxlags``.
        use_t : bool, optional
            False gives normal p-values; the default is t and F.

        Examples
        --------
        >>> model = rk.OLS("wage ~ educ", data)
        >>> model.fit(cov_type="cluster", cov_kwds={"groups": "firm"}).cov_type
        'cluster'
        """
        fit = self._fit()
        if (cov_type, cov_kwds, use_t) != (None, None, None) or (
            fit.sampling and not fit.covariance
        ):
            fit = with_covariance(fit, cov_type, cov_kwds, use_t)
        return result_of(fit, self)._announced()

    def _read(self) -> Sample:
        sample = read(self._reader, self._table)
        if sample.ledger.reasons:
            sample.ledger.check_missing(self._missing, self._reader.formula.dotted)
        sample.design.check(sample.nobs, wide=True)
        return sample

    def _fit(self) -> Fit:
        sample = self._read()
        fit, warnings = self._estimated(sample), [*sample.ledger.warnings, *sample.design.warnings]
        return replace(fit, warnings=(*warnings, *fit.warnings)) if warnings else fit

    def _estimated(self, sample: Sample) -> Fit:
        fit, name = self.estimate(sample), type(self).__name__
        if not isinstance(fit, Fit):
            raise RegkitError(
                f"{name}.estimate must return an rk.Fit, as rk.minimise does; "
                f"got {type(fit).__name__}."
            )
        return fit if fit.method else replace(fit, method=name)

    def estimate(self, sample: Sample) -> Fit:
        """The hook: from the rows in use to the record of a fit. By default it calls `solve`."""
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

    @property
    def _is_least_squares(self) -> bool:
        """Whether `estimate` is nothing but least squares under given weights."""
        return False

    def _settled(self, fit: Fit) -> "Estimator":
        """A model that gives this fit directly, with the columns attached since."""
        return self._replaced(_table=fit.sample("Refitting").table)

    def _changed(
        self, fit: Fit, text: str | None, drop: Sequence[object], dummy: Sequence[object]
    ) -> "Estimator":
        model = self._settled(fit)
        reader: Reader = model._reader
        table: Any = model._table
        if text is not None:
            formula, scope = bind(
                table,
                updated(fit.design.formula, text),
                {**caller_names(), **reader.scope},
                ported=self._ported,
            )
            reader = replace(reader, formula=formula, scope=scope)
        if drop:
            rows, name = fit.source.in_memory("Naming rows"), f"(kept {len(reader.filters)})"
            table = table.with_column(name, ~rows.labelled(drop))
            reader = reader.filtered(name, "dropped by name")
        for label in dict.fromkeys(dummy):
            rows = fit.source.in_memory("Naming rows")
            name = f"row {label}"
            formula = reader.formula
            if name in table.names:
                raise RegkitError(f"The data already has a column {name!r}. Rename it.")
            table = table.with_named(name, rows.labelled([label]).astype(float))
            formula = formula.with_terms(
                [*formula.terms, (len(formula.expressions),)], [lookup(name)]
            )
            reader = replace(reader, formula=formula, defaults={**reader.defaults, name: 0.0})
        return model._replaced(_table=table, _reader=reader)

    def _where(self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str) -> Self:
        """The model on just the rows that `keep` marks."""
        self._table.load(needs)
        table = self._table.derive(name := f"({reason})", keep, needs)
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


def open_data(formula: object, data: Frame) -> AnyTable:
    if not isinstance(formula, str):
        raise RegkitError(
            "The first argument must be a formula, such as 'wage ~ educ + C(job)', and the second "
            f"the data; got {type(formula).__name__}."
        )
    return open_table(data)
