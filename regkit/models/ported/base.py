"""What the lower-case models share: statsmodels' arguments, and its members of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.arguments import Frame, PerRow
from regkit.data.table import Table
from regkit.errors import RegkitError, listing
from regkit.models.base import Estimator
from regkit.models.ported.model_data import ModelData

# Settings of statsmodels' optimisers. A regkit fit converges or is refused, so they do nothing.
_TUNING = frozenset({
    "start_params", "method", "maxiter", "max_iter", "maxfun", "tol", "gtol", "p_tol", "atol",
    "rtol", "full_output", "warn_convergence", "max_start_irls", "conv",
})  # fmt: skip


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
