"""Generalised linear models."""

from collections.abc import Mapping
from typing import Any, ClassVar

from regkit.data.arguments import Frame
from regkit.errors import RegkitError, check_choice, checking_keywords
from regkit.estimators.glm.estimate import Settings, glm
from regkit.estimators.glm.families import TweedieFamily
from regkit.fit import Fit
from regkit.links import LogitLink
from regkit.models.families import WithFamily, family_and_link
from regkit.results.glm import GLMResult
from regkit.sample.protocol import Sample


class GLM(WithFamily):
    """A generalised linear model, by maximum likelihood.

    What has no finite estimate is NaN, with a warning that names it. A fit that does not converge
    is refused.

    Parameters
    ----------
    formula, data, weights, frequencies, subset, missing, context
        As for `Estimator`.
    family : str or statsmodels family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial" or
        "tweedie".
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "loglog", "cauchit", "inverse",
        "inverse_squared" or "sqrt". By default the family's usual one, as in R.
    event : optional
        Which of a binary response's two values is modelled; by default 1, True or the later level.
    trials : str, Series or array, optional
        For a binomial response that is a number of successes, or their share.
    exposure, offset : str, Series or array, optional
        What a rate is multiplied by, and what is added to the index.
    quasi : bool
        Estimate the dispersion of a binomial or Poisson model, instead of taking it to be 1.
    firth : bool
        Penalise a logit as Firth does, which removes most bias and keeps every estimate finite.
    power : float, optional
        Of the mean in the Tweedie family's variance, between 1 and 2.
    dispersion : float, optional
        The negative binomial's alpha, if it is not to be estimated.

    Examples
    --------
    >>> result = rk.GLM("wage ~ educ + exper", data, family="gamma", link="log").fit()
    >>> result.tidy(exponentiate=True)["estimate"].round(1).tolist()[1:]
    [1.1, 1.0]
    """

    _observed: ClassVar[bool] = False  # information, for the errors
    _fits_index: ClassVar[bool] = False

    def __init__(
        self,
        formula: str,
        data: Frame,
        *,
        family: object = "gaussian",
        firth: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(formula, data, family=family, **options)
        check_choice("firth", firth, (False, True))
        if firth and (not isinstance(self._link, LogitLink) or self._quasi):
            raise RegkitError("firth=True is for the logit, without quasi. Use rk.Logit.")
        self._firth = bool(firth)

    def estimate(self, sample: Sample) -> Fit:
        settings = Settings(
            self._family, self._link, self._trials, self._quasi, self._firth,
            self._estimates_alpha, self._observed and not self._quasi, self._fits_index,
            {role: name for role, _, name in self._offsets},
        )  # fmt: skip
        return glm(sample, settings)

    def _with_family(
        self,
        family: object,
        *,
        link: object = None,
        quasi: bool = False,
        power: float | None = None,
        dispersion: float | None = None,
    ) -> "GLM":
        own = self._family
        if family is None:
            family = own.name
            power = power or (own.power if isinstance(own, TweedieFamily) else None)
            given = None if self._estimates_alpha else own.alpha or None
            dispersion, quasi = dispersion or given, quasi or self._quasi
        link = self._link.name if link is None and isinstance(family, str) else link
        found, chosen, estimates = family_and_link(family, link, power, dispersion)
        reads_events = self._trials is not None or self._event is not None
        if (
            self._firth
            or (quasi and estimates)
            or (reads_events and found.name != own.name)
            or ("exposure" in self._columns and chosen != self._link)
        ):
            raise RegkitError("The model's other settings do not suit that. Make a new rk.GLM.")
        return self._recast(
            GLM, _family=found, _link=chosen, _estimates_alpha=estimates, _quasi=bool(quasi)
        )

    @checking_keywords
    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        disp: object = False,
    ) -> GLMResult:
        """Fit the model.

        Parameters
        ----------
        cov_type, cov_kwds
            As for `Estimator.fit`.
        use_t : bool, optional
            By default tests are normal if the dispersion is known, and t if it is estimated.
        disp : bool
            For code from statsmodels. Nothing is printed either way.

        Examples
        --------
        >>> rk.Logit("I(wage > 12) ~ educ", data).fit(cov_type="HC1").use_t
        False
        """
        return super().fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)


class _Named(GLM):
    """One family and link, with the conventions of statsmodels' discrete models."""

    _observed = _fits_index = True
    _names: ClassVar[tuple[str, str]]

    def __init__(self, formula: str, data: Frame, **options: Any) -> None:
        if given := options.keys() & {"family", "link"}:
            raise TypeError(f"{type(self).__name__} has no keyword {min(given)!r}. Use rk.GLM.")
        super().__init__(formula, data, family=self._names[0], link=self._names[1], **options)


class Logit(_Named):
    """Logistic regression of a binary response, or of successes in `trials`. See `GLM`.

    Examples
    --------
    >>> rk.Logit("I(wage > 12) ~ educ", data).fit().predict({"educ": [0, 30]}).round().tolist()
    [0.0, 1.0]
    """

    _names = "binomial", "logit"


class Probit(_Named):
    """Probit regression, with errors from the observed information. See `GLM`.

    Examples
    --------
    >>> rk.Probit("I(wage > 12) ~ educ", data).fit().marginal_effects().index.tolist()
    ['educ']
    """

    _names = "binomial", "probit"


class Poisson(_Named):
    """Poisson regression of counts or, with robust errors, of any amounts. See `GLM`.

    Examples
    --------
    >>> rk.Poisson("wage ~ educ | firm", data).fit().cov_type
    'HC1'
    """

    _names = "poisson", "log"


class NegativeBinomial(_Named):
    """Counts whose variance is ``mean + dispersion * mean ** 2``. See `GLM`.

    The errors hold the dispersion at its estimate.

    Examples
    --------
    >>> 0 < rk.NegativeBinomial("round(wage ** 2) ~ educ", data).fit().dispersion < 1
    True
    """

    _names = "negative_binomial", "log"
    _observed = False
