"""Linear mixed models."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import regkit.results.mixed  # noqa: F401
from regkit.data.arguments import Frame
from regkit.errors import RegkitError, check_choice, checking_keywords
from regkit.estimators.mixed.estimation import fit_mixed
from regkit.estimators.mixed.groupings import GroupedReader
from regkit.estimators.mixed.record import MixedFit
from regkit.fit import Fit
from regkit.formula.binding import bind
from regkit.formula.parsing import Formula, enclosed, updated
from regkit.formula.random_terms import RandomTerm, joined, split_random
from regkit.formula.scope import caller_names
from regkit.models.base import Estimator, open_data
from regkit.sample.protocol import Sample
from regkit.sample.reader import Reader


class MixedLM(Estimator):
    """A linear model with random effects.

    Parameters
    ----------
    formula : str
        With lme4's terms: ``(1 | g)``, ``(1 + x | g)``, ``(x || g)`` for uncorrelated effects,
        ``(1 | a/b)`` for b within a, and one term for each crossed factor.
    data : DataFrame
    **options
        ``weights``, ``frequencies``, ``subset`` and the rest, as for `Estimator`.

    Examples
    --------
    >>> result = rk.MixedLM("wage ~ educ + (1 | job)", data).fit()
    >>> result.cov_re.shape, len(result.random_effects)
    ((1, 1), 3)
    """

    _reader: GroupedReader
    _reml = True

    def __init__(self, formula: str, data: Frame, **options: Any) -> None:
        table = open_data(formula, data)
        fixed, terms, removed = split_random(formula)
        if removed:
            raise RegkitError(f"Join {removed[0]} to the formula with +, or leave it out.")
        for name in dict.fromkeys(name for term in terms for name in term.groups):
            table = table.attach(name, "groups")[0]  # which keeps it out of a dot
        super().__init__(fixed, table, **options)
        reader = GroupedReader(**{f.name: getattr(self._reader, f.name) for f in fields(Reader)})
        self.__dict__["_reader"] = self._with_terms(reader, terms, options.get("context"))

    def _with_terms(
        self, reader: GroupedReader, terms: Sequence[RandomTerm], context: Mapping[str, Any] | None
    ) -> GroupedReader:
        if not terms:
            raise RegkitError(
                "A mixed model needs a random term in brackets, as in 'y ~ x + (1 | school)'. "
                "Without one, use rk.OLS."
            )
        response, random = enclosed(reader.formula.expressions[0]), []
        for term in terms:
            self._table.load(term.groups)
            bound = None
            if term.effects != "1":
                bound = bind(
                    self._table, f"{response} ~ {term.effects}", context, self, self._ported
                )
                if bound[0].offsets or bound[0].shifts:
                    raise RegkitError(
                        f"{term} cannot hold an offset, a lag or a lead. Move an offset to the "
                        "fixed part, and compute the others as columns."
                    )
            random.append((term, bound))
        formula = replace(reader.formula, text=joined(reader.formula.text, terms))
        return replace(reader, formula=formula, random=tuple(random))

    def _changed(
        self, fit: Fit, text: str | None, drop: Sequence[object], dummy: Sequence[object]
    ) -> Estimator:
        """A dot on the right side stands for the random terms too."""
        terms = [term for term, _ in self._reader.random]
        if text is not None:
            text, added, removed = split_random(text)
            terms = terms if _extends(fit.design.formula, text) else []
            for term in removed:
                if not (same := [t for t in terms if _compact(t) == _compact(term)]):
                    raise RegkitError(f"The model has no term {term}. Write it as the model does.")
                terms.remove(same[0])
            terms += added
        model = super()._changed(fit, text, drop, dummy)
        assert isinstance(model, MixedLM)
        formula, scope = model._reader.formula, caller_names()
        for _, bound in self._reader.random:
            scope = {**scope, **(bound[1] if bound else {})}
        reader = replace(
            model._reader, formula=replace(formula, text=split_random(formula.text)[0])
        )
        return model._replaced(_reader=model._with_terms(reader, terms, scope))

    def estimate(self, sample: Sample) -> MixedFit:
        return replace(fit_mixed(sample, self._reml), ported=self._ported)

    @checking_keywords
    def fit(
        self,
        reml: bool = True,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        method: object = None,
        maxiter: object = None,
    ) -> Any:
        """Fit the model.

        Parameters
        ----------
        reml : bool
            False gives maximum likelihood.
        cov_type, cov_kwds : optional
            Only the model's own covariance is offered.
        use_t : bool, optional
            False gives normal p-values in place of Satterthwaite's t.
        method, maxiter : optional
            For statsmodels' code. They change nothing, as the search needs no tuning.

        Examples
        --------
        >>> rk.MixedLM("wage ~ educ + (1 | job)", data).fit(reml=False).reml
        False
        """
        check_choice("reml", reml, (True, False))
        model = self._replaced(_reml=bool(reml))
        return Estimator.fit(model, cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)


def _extends(formula: Formula, text: str) -> bool:
    """Whether a dot on the right side stands for the old terms."""
    return len({updated(replace(formula, terms=terms), text) for terms in ((), ((0,),))}) > 1


def _compact(term: RandomTerm) -> str:
    return "".join(str(term).split())
