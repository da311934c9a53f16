"""The lower-case names of quantile and robust regression."""

from collections.abc import Sequence
from typing import Any

from regkit.errors import RegkitError, check_choice
from regkit.estimators.robust.losses import Huber
from regkit.models.ported.base import Ported
from regkit.models.robust import RLM, QuantReg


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
