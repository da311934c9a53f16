"""The lower-case names of the models with a likelihood."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.columns import NUMBER
from regkit.errors import check_choice, shown, warn
from regkit.estimators.glm.families import BinomialFamily
from regkit.fit import Fit
from regkit.formula.expression import STEPPED
from regkit.models.base import Estimator
from regkit.models.classes import MNLogit
from regkit.models.glm import GLM, Logit, NegativeBinomial, Poisson, Probit
from regkit.models.ported.base import Ported
from regkit.sample.protocol import Sample

_TWO_COUNTS = re.compile(r"\s*(\w+)\s*\+\s*(\w+)\s*(~.*)", re.DOTALL)


class glm(Ported, GLM):
    """`GLM` with the arguments and order of `ols`, and ``freq_weights`` and ``var_weights``.

    As in statsmodels, a binomial response may be ``successes + failures``, and of two labels the
    first is modelled; a negative binomial family keeps its alpha; and ``fit(scale="X2")``
    estimates the dispersion.

    Examples
    --------
    >>> rk.glm("wage ~ educ", data, family="poisson").fit(scale="X2").use_t
    True
    """

    def __init__(
        self,
        formula: str,
        data: Frame,
        subset: PerRow | None = None,
        drop_cols: Sequence[str] | None = None,
        *,
        family: object = None,
        freq_weights: PerRow | None = None,
        var_weights: PerRow | None = None,
        **options: Any,
    ) -> None:
        given = {"frequencies": freq_weights, "weights": var_weights}
        if not isinstance(family, type):
            given["dispersion"] = (
                None if "dispersion" in options else getattr(family, "alpha", None)
            )
        counts = isinstance(data, pd.DataFrame) and _TWO_COUNTS.fullmatch(str(formula))
        if counts and {counts[1], counts[2]} <= set(data.columns):
            formula = f"{counts[1]} {counts[3]}"
            given["trials"] = data[counts[1]].astype(float) + data[counts[2]]
        given = {name: value for name, value in given.items() if value is not None}
        family = "gaussian" if family is None else family
        super().__init__(formula, data, subset, drop_cols, family=family, **given, **options)

    def _first_label(self) -> object:
        """Of a binary response that is not numbers."""
        response = self._reader.formula.expressions[0]
        if not isinstance(self._family, BinomialFamily) or self._trials or self._event is not None:
            return None
        if response.direct is not None and response.role is None:
            if self._table.kind(response.direct) == NUMBER:
                return None
        elif response.shape != STEPPED:
            return None
        labelled = self._replaced(_reader=replace(self._reader, classes=True))
        first = next(iter(Estimator._read(labelled).design.variables[0].levels or ()), None)
        return first if response.direct or isinstance(first, str | bool) else None

    def _read(self) -> Sample:
        event = self._first_label()
        return GLM._read(self if event is None else self._replaced(_event=event))

    def fit(self, *, use_t: bool | None = None, scale: str | None = None, **options: Any) -> Any:
        """Fit the model; with ``scale="X2"``, as under ``quasi=True``.

        Examples
        --------
        >>> rk.glm("wage ~ educ", data).fit(maxiter=50).nobs
        200
        """
        if scale is not None:
            check_choice("scale", scale, ("X2", "x2"))
        if (event := self._first_label()) is not None:
            warn(
                f"As in statsmodels, glm models the chance that {self.endog_names} is "
                f"{shown(event)}, the first of its values. Choose with event=."
            )
        model = self if scale is None else self._replaced(_quasi=True)
        return Ported.fit(model, use_t=use_t, **options)


class _Binary(Ported, GLM):
    def cdf(self, index: ArrayLike) -> Array:
        """The probability at a linear index."""
        return self._link.mean(np.asarray(index, dtype=float))

    def pdf(self, index: ArrayLike) -> Array:
        """The slope of `cdf`."""
        return self._link.slope(np.asarray(index, dtype=float))


class logit(_Binary, Logit):
    """`Logit` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.logit("I(wage > 12) ~ educ + job", data).fit(disp=0).params.index[-1]
    'educ'
    """


class probit(_Binary, Probit):
    """`Probit` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.probit("I(wage > 12) ~ educ + job", data).fit(disp=0).params.index[-1]
    'educ'
    """


class poisson(Ported, Poisson):
    """`Poisson` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.poisson("round(wage) ~ educ + job", data).fit(disp=0).params.index[-1]
    'educ'
    """


class negativebinomial(Ported, NegativeBinomial):
    """`NegativeBinomial` with the arguments and order of `ols`. Alpha is in ``dispersion``.

    Examples
    --------
    >>> rk.negativebinomial("round(wage ** 2) ~ educ + job", data).fit().params.index[-1]
    'educ'
    """

    def __init__(self, *arguments: Any, loglike_method: str = "nb2", **options: Any) -> None:
        check_choice("loglike_method", loglike_method, ("nb2",))
        super().__init__(*arguments, **options)


class mnlogit(Ported, MNLogit):
    """`MNLogit` with the arguments and order of `ols`; the columns of ``params`` count from 0.

    Examples
    --------
    >>> rk.mnlogit("job ~ wage", data).fit().params.columns.tolist()
    [0, 1]
    """

    def estimate(self, sample: Sample) -> Fit:
        return replace(super().estimate(sample), numbered=True)  # type: ignore[call-arg]
