"""Regression that wild responses cannot pull far: quantiles, and bounded losses."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regkit.data.arguments import Frame
from regkit.errors import RegkitError, check_choice, checking_keywords, shown
from regkit.estimators.quantile import Problem
from regkit.estimators.robust.fitting import robust_regression
from regkit.estimators.robust.losses import Bisquare, Huber, Loss
from regkit.fit import Fit
from regkit.models.base import Estimator
from regkit.results.robust import Quantiles
from regkit.sample.protocol import Sample

_LOSSES: dict[str, Loss] = {"huber": Huber(), "bisquare": Bisquare()}


def _quantile(q: object) -> float:
    if not isinstance(q, numbers.Real) or not 0 < float(q) < 1:
        raise RegkitError(
            f"q must lie strictly between 0 and 1, such as 0.9 for the 90th percentile; got "
            f"{shown(q)}."
        )
    return float(f"{float(q):.15g}")  # 0.1 + 0.2 is then found under 0.3


class QuantReg(Estimator):
    """Quantile regression: the exact minimum of the check loss. The rows must be in memory.

    Parameters
    ----------
    formula, data
        As for `OLS`, but without absorbed effects.
    **options
        As for `Estimator`. `weights` multiply each row's loss.

    Examples
    --------
    >>> result = rk.QuantReg("wage ~ educ + exper", data).fit(q=0.9)
    >>> int((result.resid > 1e-9).sum()) <= 0.1 * len(data)
    True
    """

    _q = 0.5

    def estimate(self, sample: Sample) -> Fit:
        return Problem.of(sample).fit(self._q)

    @checking_keywords
    def fit(
        self,
        q: float | Sequence[float] | None = None,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
    ) -> Any:
        """Fit one quantile, or several.

        Parameters
        ----------
        q : float or list of float, optional
            By default the median; for a result's ``model``, that result's quantile.
        cov_type : {"nid", "kernel", "HC0", "HC1", "cluster", "HAC", "DK"}, optional
            "kernel" takes the density from the residuals. "nid", the default, and the others take
            each row's density from fits on either side of `q`.
        cov_kwds, use_t
            As for `OLS`.

        Returns
        -------
        Result, or Quantiles
            For a list, a dict of results by quantile, which `regkit.table` takes.

        Examples
        --------
        >>> rk.QuantReg("wage ~ educ + exper", data).fit([0.25, 0.75]).params.shape
        (3, 2)
        """

        def at(q: float) -> Any:
            model = self._replaced(_q=q)
            return Estimator.fit(model, cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)

        if not np.iterable(q) or isinstance(q, str):
            return at(self._q if q is None else _quantile(q))
        if not (quantiles := list(dict.fromkeys(map(_quantile, q)))):
            raise RegkitError("q is empty. Give at least one quantile, such as q=[0.25, 0.75].")
        return Quantiles({q: at(q) for q in quantiles})


class RLM(Estimator):
    """Robust regression, in which rows far from the fit get less weight.

    Parameters
    ----------
    formula, data
        As for `OLS`, but without absorbed effects.
    loss : {"huber", "bisquare"}
        Huber's loss bounds the pull of wild responses. The bisquare gives them none, and starts
        from an S-estimate, so it also withstands rows whose predictors are wild. Its default
        errors, ``cov_type="jackknife"``, allow for such rows that lie too near to be rejected.
    **options
        As for `Estimator`. `weights` are precisions: they scale the residuals before the loss.

    Examples
    --------
    >>> spoiled = data.assign(wage=data["wage"].mask(data.index < 10, 999))
    >>> result = rk.RLM("wage ~ educ + exper", spoiled, loss="bisquare").fit()
    >>> int((result.weights == 0).sum())
    10
    """

    def __init__(self, formula: str, data: Frame, *, loss: str = "huber", **options: Any) -> None:
        check_choice("loss", loss, _LOSSES)
        super().__init__(formula, data, **options)
        self.loss = loss

    def estimate(self, sample: Sample) -> Fit:
        return robust_regression(sample, _LOSSES[self.loss])
