"""Model selection as estimators, so that cross-validation can repeat the search in each fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from regkit.data.arguments import Frame
from regkit.errors import RegkitError, check_choice, check_count
from regkit.fit import Fit
from regkit.inference.stepwise import stepwise as by_refits
from regkit.linear.selection import stepwise as stepwise_search
from regkit.linear.selection import subsets
from regkit.linear.selection.working import conditioned
from regkit.models.base import Estimator
from regkit.models.glm import GLM
from regkit.models.least_squares import LeastSquares
from regkit.results.linear import LeastSquaresResult
from regkit.sample.opening import usable_by
from regkit.sample.protocol import Sample


class Searching(Estimator):
    _plain: ClassVar[type[Estimator]] = LeastSquares  # the model without the search

    def __init__(
        self,
        formula: str,
        data: Frame,
        criterion: str,
        keep: str | Sequence[str],
        max_terms: int | None,
        **options: Any,
    ) -> None:
        if max_terms is not None:
            check_count("max_terms", max_terms, 0)
        super().__init__(formula, data, **options)
        self._criterion, self._max_terms = criterion, max_terms
        self._keep = self._reader.formula.find(keep, "keep")

    def _settled(self, fit: Fit) -> Estimator:
        """The plain model on the chosen formula, and on the rows of the search."""
        searched = (
            super()
            ._settled(fit)
            ._where(
                partial(usable_by, [self._reader]),
                self._reader.columns,
                "incomplete for the search",
            )
        )
        reader = replace(searched._reader, formula=fit.design.formula)
        return searched._recast(self._plain, _reader=reader)


class Stepwise(Searching, LeastSquares):
    def __init__(self, direction: str, *arguments: Any, **options: Any) -> None:
        self._direction = direction
        super().__init__(*arguments, **options)

    def estimate(self, sample: Sample) -> Fit:
        return stepwise_search.stepwise(
            sample, self._direction, self._criterion, self._keep, self._max_terms
        )


class FamilyStepwise(Searching, GLM):
    _plain = GLM

    def __init__(self, direction: str, *arguments: Any, **options: Any) -> None:
        self._direction = direction
        super().__init__(*arguments, **options)
        if self._firth:
            raise RegkitError("Firth's penalty differs between models, so it cannot be searched.")

    def estimate(self, sample: Sample) -> Fit:
        settings = self._direction, self._criterion, self._keep, self._max_terms
        fit = replace(by_refits(sample, super().estimate, *settings), method="GLM")
        return conditioned(
            fit,
            partial(super().estimate, sample),
            lambda working: stepwise_search.stepwise(working, *settings),
        )


class BestSubset(Searching, LeastSquares):
    def estimate(self, sample: Sample) -> Fit:
        return subsets.best_subset(sample, self._criterion, self._keep, self._max_terms)

    def _read(self) -> Sample:
        subsets.check_terms(len(self._reader.formula.terms) - len(set(self._keep)), self._max_terms)
        return super()._read()


def stepwise(
    formula: str,
    data: Frame,
    *,
    direction: str = "both",
    criterion: str = "aic",
    keep: str | Sequence[str] = (),
    max_terms: int | None = None,
    **options: Any,
) -> Any:
    """Add or drop whole terms one at a time, while that improves a criterion.

    An interaction is never in without its margins, and the rows are those complete for the
    whole formula.

    Parameters
    ----------
    formula : str
        All candidate terms.
    data : DataFrame
    direction : {"both", "backward", "forward"}
        "forward" starts from the intercept and `keep`; the others start from all terms.
    criterion : {"aic", "bic"}
    keep : str or list of str
        Terms that must stay in.
    max_terms : int, optional
        The most terms that the result may have.
    **options
        As for `Estimator`. With ``family=``, as for `GLM`: each candidate is then refitted.

    Returns
    -------
    Result
        The fit of the chosen formula, with the trace in ``steps``. Its p-values and intervals
        account for the search; ``refit()`` gives the ordinary ones.

    Examples
    --------
    >>> rk.stepwise("wage ~ educ * exper + C(job)", data, criterion="bic").formula
    'wage ~ educ + exper + C(job)'
    """
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    kind = FamilyStepwise if "family" in options else Stepwise
    return kind(direction, formula, data, criterion, keep, max_terms, **options).fit()


def best_subset(
    formula: str,
    data: Frame,
    *,
    criterion: str = "bic",
    keep: str | Sequence[str] = (),
    max_terms: int | None = None,
    **options: Any,
) -> LeastSquaresResult:
    """Find the exact best set of whole terms, under the same rules as `stepwise`.

    Parameters
    ----------
    formula : str
        All candidate terms.
    data : DataFrame
    criterion : {"bic", "aic", "adjr2", "cp"}
    keep, max_terms, **options
        As for `stepwise`.

    Returns
    -------
    Result
        The fit of the chosen formula, with the best model of each size in ``subsets``.

    Examples
    --------
    >>> rk.best_subset("wage ~ educ + exper + C(job)", data).subsets.index.tolist()
    [0, 1, 2, 3]
    """
    check_choice("criterion", criterion, ("bic", "aic", "adjr2", "cp"))
    return BestSubset(formula, data, criterion, keep, max_terms, **options).fit()
