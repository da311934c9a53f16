"""The lower-case models, which take statsmodels' arguments and order terms as it does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.columns import NUMBER, kind_of
from regkit.data.table import Table
from regkit.errors import RegkitError, check_choice, checking_keywords, listing, shown, warn
from regkit.estimators.glm.families import BinomialFamily
from regkit.estimators.robust.losses import Huber
from regkit.fit import Fit
from regkit.formula.expression import STEPPED
from regkit.formula.random_terms import RandomTerm, joined
from regkit.models.base import Estimator, open_data
from regkit.models.classes import MNLogit
from regkit.models.glm import GLM, Logit, NegativeBinomial, Poisson, Probit
from regkit.models.least_squares import GLS, OLS, WLS
from regkit.models.mixed import MixedLM
from regkit.models.model_data import ModelData
from regkit.models.robust import RLM, QuantReg
from regkit.sample.protocol import Sample

# Settings of statsmodels' optimisers. A regkit fit converges or is refused, so they do nothing.
_TUNING = frozenset({
    "start_params", "method", "maxiter", "max_iter", "maxfun", "tol", "gtol", "p_tol", "atol",
    "rtol", "full_output", "warn_convergence", "max_start_irls", "conv",
})  # fmt: skip
_NESTED_FACTOR = re.compile(r"\s*~?\s*0\s*\+\s*C\(([^(),]+)\)\s*")
_TWO_COUNTS = re.compile(r"\s*(\w+)\s*\+\s*(\w+)\s*(~.*)", re.DOTALL)


def _context(eval_env: Any) -> Mapping[str, Any] | None:
    if not isinstance(eval_env, int):
        return getattr(eval_env, "namespace", eval_env)
    if eval_env > 1:
        raise RegkitError("eval_env cannot reach past the calling code. Give context={...}.")
    return {} if eval_env < 0 else None


class Ported(Estimator):
    """What the lower-case models share."""

    _ported = True

    def __init__(
        self,
        formula: str,
        data: Frame,
        subset: PerRow | None = None,
        drop_cols: Sequence[str] | None = None,
        *,
        eval_env: Any = None,
        missing: str | None = None,
        **options: Any,
    ) -> None:
        if eval_env is not None:
            options["context"] = _context(eval_env)
        missing = "raise" if missing == "none" else missing
        super().__init__(formula, data, subset=subset, missing=missing, **options)
        if drop_cols is not None and len(drop_cols):
            self._drop([drop_cols] if isinstance(drop_cols, str) else list(drop_cols))

    def _drop(self, names: list[str]) -> None:
        """Only a column that is a whole term, and no margin, leaves the others' coding alone."""
        formula, columns = self._reader.formula, self.exog_names
        free = {label for label, wider in zip(formula.labels, formula.containing) if not wider}
        if others := [name for name in names if name not in free or name not in columns]:
            raise RegkitError(
                f"drop_cols takes numeric terms that are in no interaction; got {listing(others)}. "
                "Write the formula without them: 0 + removes the intercept, and "
                "C(g, Treatment('b')) chooses the level that is left out."
            )
        kept = [term for term, label in zip(formula.terms, formula.labels) if label not in names]
        dropped = [formula.expressions[i] for t in formula.terms if t not in kept for i in t]
        needs = sorted({name for expression in dropped for name in expression.columns})
        model = self._where(Complete(needs), needs, "incomplete in drop_cols")
        vars(self).update(
            vars(model), _reader=replace(model._reader, formula=formula.with_terms(kept))
        )

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        disp: object = False,
        **options: Any,
    ) -> Any:
        """Fit the model. Settings of statsmodels' optimisers, such as ``maxiter``, do nothing.

        Examples
        --------
        >>> rk.logit("I(1 * (wage > 12)) ~ educ", data).fit(disp=0, method="bfgs").nobs
        200
        """
        own = {name: value for name, value in options.items() if name not in _TUNING}
        return super().fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t, **own)

    def fit_regularized(self, *arguments: object, **options: object) -> None:
        """Refused, with the way to do it in regkit.

        Examples
        --------
        >>> rk.Lasso("wage ~ educ + exper", data, alpha=0.1, standardize=False).fit().nobs
        200
        """
        raise RegkitError(
            "There is no fit_regularized. Use rk.Lasso, rk.Ridge or rk.ElasticNet, which take "
            "family= and do not penalise the intercept."
        )

    @property
    def data(self) -> ModelData:
        """The names, row labels and frame, as statsmodels keeps them."""
        return ModelData(self)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._read().nobs

    @property
    def k_constant(self) -> int:
        """1 if the columns span a constant."""
        return int(self._fit().spans_constant)

    @property
    def df_model(self) -> float:
        """As for the result."""
        return self._fit().df_model

    @property
    def df_resid(self) -> float:
        """As for the result."""
        return self._fit().df_resid


class Complete:
    """Marks the rows that have a value in each of some columns."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def __call__(self, table: Table) -> Array:
        return ~np.logical_or.reduce(
            [np.zeros(len(table), bool), *table.missing(self.names).values()]
        )


class _Linear(Ported):
    @property
    def weights(self) -> Array:
        """The precision of each row used."""
        rows = self._rows
        return np.ones(rows.count) if rows.precisions is None else rows.precisions.copy()

    @property
    def wexog(self) -> Array:
        """`exog`, times the roots of the weights."""
        return self.exog * np.sqrt(self.weights)[:, None]

    @property
    def wendog(self) -> Array:
        """`endog`, times the roots of the weights."""
        return self.endog * np.sqrt(self.weights)

    @property
    def pinv_wexog(self) -> Array:
        """The pseudo-inverse of `wexog`."""
        return np.linalg.pinv(self.wexog)

    @checking_keywords
    def predict(self, params: ArrayLike, exog: Frame | None = None) -> Array:
        """A design matrix times coefficients. To predict from a frame, use the result's own.

        Examples
        --------
        >>> rk.ols("wage ~ educ", data).predict([1, 2], [[1, 3]]).tolist()
        [7]
        """
        return np.dot(self.exog if exog is None else exog, params)


class ols(_Linear, OLS):
    """`OLS` for code from statsmodels, with its arguments and its order of terms.

    Parameters
    ----------
    formula, data, subset
        As for `Estimator`.
    drop_cols : list of str, optional
        Numeric terms to leave out, though rows that lack them still go.
    eval_env : dict or int, optional
        The formula's ``context``; -1 for none.
    **options
        As for the model in capitals.

    Examples
    --------
    >>> rk.ols("wage ~ educ + C(job)", data).fit().params.index.tolist()
    ['Intercept', 'C(job)[T.prof]', 'C(job)[T.service]', 'educ']
    """


class wls(_Linear, WLS):
    """`WLS` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.wls("wage ~ exper", data, weights=1 / data["educ"]).fit().nobs
    200
    """


class gls(Ported, GLS):
    """`GLS` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.gls("wage ~ exper", data, sigma=data["educ"]).fit().nobs
    200
    """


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
            if kind_of(self._table.head(response.direct, 1)) == NUMBER:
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


class quantreg(Ported, QuantReg):
    """`QuantReg` with the arguments and order of `ols`.

    Examples
    --------
    >>> rk.quantreg("wage ~ educ + exper", data).fit(q=0.9, max_iter=5000).q
    0.9
    """

    def fit(
        self, q: float | Sequence[float] | None = None, *, use_t: bool | None = None, **options: Any
    ) -> Any:
        """Fit one quantile, or several, as `QuantReg.fit` does.

        Examples
        --------
        >>> rk.quantreg("wage ~ educ + exper", data).fit(0.25).q
        0.25
        """
        if given := options.keys() & {"vcov", "kernel", "bandwidth"}:
            raise RegkitError(f"There is no {min(given)}=. Choose cov_type='nid' or 'kernel'.")
        return super().fit(q=q, use_t=use_t, **options)


class rlm(Ported, RLM):
    """`RLM` with the arguments and order of `ols`. ``M`` may be statsmodels' ``HuberT()``.

    Examples
    --------
    >>> rk.rlm("wage ~ educ + job", data).fit().params.index[-1]
    'educ'
    """

    def __init__(self, *arguments: Any, M: object = None, **options: Any) -> None:
        if M is not None and (type(M).__name__, getattr(M, "t", None)) != ("HuberT", Huber().k):
            raise RegkitError(
                f"M can only be HuberT() as it comes; got {type(M).__name__}. For Tukey's biweight "
                "use loss='bisquare', which starts from an S-estimate and keeps its scale."
            )
        super().__init__(*arguments, **options)

    def fit(self, *, use_t: bool | None = None, **options: Any) -> Any:
        """Fit the model. ``scale_est`` and ``cov`` can only be statsmodels' defaults.

        Examples
        --------
        >>> rk.rlm("wage ~ educ", data).fit(scale_est="mad", cov="H1").nobs
        200
        """
        for name, default in (("scale_est", "mad"), ("cov", "H1")):
            check_choice(name, options.pop(name, default), (default,))
        return super().fit(use_t=use_t, **options)


class mixedlm(Ported, MixedLM):
    """`MixedLM` with statsmodels' arguments and order, and its name for the random intercept.

    Parameters
    ----------
    formula : str
        The fixed part.
    data : DataFrame
    re_formula : str, optional
        The effects that vary by group, such as ``"~x"``; by default, the intercept.
    vc_formula : dict, optional
        Factors nested in the groups, each as ``"0 + C(b)"``. With these, the groups have an
        intercept only if `re_formula` says so.
    subset : optional
    groups : str, Series or array
    **options
        As for `ols` and `MixedLM`.

    Examples
    --------
    >>> rk.mixedlm("wage ~ educ", data, groups="firm", re_formula="~educ").fit().cov_re.shape
    (2, 2)
    """

    def __init__(
        self,
        formula: str,
        data: Frame,
        re_formula: str | None = None,
        vc_formula: Mapping[str, str] | None = None,
        subset: PerRow | None = None,
        *,
        groups: PerRow | None = None,
        **options: Any,
    ) -> None:
        table, terms = open_data(formula, data), []
        if groups is not None:
            table, name = table.attach(groups, "groups")
            if re_formula is not None or not vc_formula:
                effects = (re_formula or "1").strip().removeprefix("~").strip()
                terms.append(RandomTerm(effects, (name,)))
            for text in (vc_formula or {}).values():
                if not (inner := _NESTED_FACTOR.fullmatch(text)):
                    raise RegkitError(
                        f"vc_formula takes factors, as in '0 + C(b)'; got {text!r}. Write other "
                        "terms for rk.MixedLM, as in 'y ~ x + (0 + x | g)'."
                    )
                terms.append(RandomTerm("1", (name, inner[1].strip().strip("`"))))
        elif re_formula is not None or vc_formula:
            raise RegkitError("Random effects need their groups, as in groups='school'.")
        super().__init__(joined(formula, terms), table, subset, **options)

    def fit(self, reml: bool = True, *, use_t: bool | None = None, **options: Any) -> Any:
        """Fit the model, as `MixedLM.fit` does.

        Examples
        --------
        >>> rk.mixedlm("wage ~ educ", data, groups="job").fit(reml=False, method="lbfgs").reml
        False
        """
        return super().fit(reml=reml, use_t=use_t, **options)
