"""The immutable record of a fit, whatever the model. Every analysis is a function of it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NoReturn, Self, TypeVar, cast

import numpy as np
import pandas as pd

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, Unavailable
from regkit.formula.design import Design
from regkit.linalg.block import Block
from regkit.linalg.factor import Triangle
from regkit.linalg.reference import Reference
from regkit.links import Link
from regkit.records import Record
from regkit.runtime import cached_property
from regkit.sample.events import event_totals
from regkit.sample.predictor import EffectSums, FixedEffects, Predictor
from regkit.sample.protocol import Sample
from regkit.sample.reader import Ledger, Reader
from regkit.sample.rows import Rows

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Sampling(Record):
    """What every covariance is made from: the bread, the dispersion and the scores.

    Attributes
    ----------
    root : Triangle
        The factor of the loss's curvature, so the root of the inverse of the bread.
    dispersion : float
        The bread times this is the model's own covariance.
    residual : ndarray
        Weights on the columns and response of the fit's sample. A row's score is its columns
        times that combination. For other scores, subclass this and write `scores`.
    known : bool
        Whether the dispersion is known, which makes tests normal instead of t.
    model_based : bool
        Whether the model's own covariance holds. If not, the default is the sandwich, HC1.
    counts_df : bool
        Whether clustered errors have the factor (n - 1) / (n - k) of least squares.

    Examples
    --------
    >>> class Known(rk.Estimator):
    ...     def estimate(self, sample):
    ...         from dataclasses import replace
    ...         fit = rk.OLS.estimate(self, sample)
    ...         sampling = replace(fit.sampling, dispersion=4.0, known=True)
    ...         return replace(fit, sampling=sampling, covariance=None)
    >>> Known("wage ~ educ", data).fit().use_t
    False
    """

    root: Triangle
    dispersion: float
    residual: Array
    known: bool = False
    model_based: bool = True
    counts_df: bool = False

    has_leverage: ClassVar[bool] = True  # false where `scores` gives other columns than a block's
    corrects_leverage: ClassVar[bool] = True  # false where HC2, HC3 and CR2 have no theory
    no_sandwich: ClassVar[str] = ""  # why the model has no robust covariance, and the way out
    own: ClassVar[tuple[str, ...]] = ()  # the model's own kinds of covariance, the default first

    def classical(self) -> "Covariance":
        """The model's own covariance, with any reference distribution that it has."""
        return Covariance()

    def own_covariance(self, fit: "Fit", kind: str) -> "Covariance":
        """One of the kinds in `own`."""
        raise NotImplementedError

    def sandwich(self, fit: "Fit", meat: "Covariance") -> "Covariance":
        """From the scores' covariance to the estimates', for a bread that is not the root's."""
        return meat

    def scores(self, fit: "Fit", where: slice, block: Block) -> tuple[Block, Array]:
        """Columns and a multiplier for each row of a block, whose product is the row's score."""
        return block, block.times(fit.to_residual)

    def score_basis(self, fit: "Fit") -> Array:
        """Multiplies those columns into the orthonormal basis, where the bread is the identity."""
        return fit.to_basis


@dataclass(frozen=True, eq=False)
class Covariance(Record):
    """The covariance of the estimates' coordinates in the fit's orthonormal basis."""

    kind: str = "nonrobust"
    description: str = "classical"
    inner: Array | None = None  # None for the dispersion times the identity
    use_t: bool = True
    clusters: int | None = None  # the smallest number of them
    unmeasured: Array | None = None  # directions in which the scores say nothing of the variance
    reference: Reference | None = None  # by default, t and F on the residual df or the clusters
    effective: Array | None = None  # the number of clusters that each coefficient rests on
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def groups(self) -> Sequence[str]:
        """The columns that it clusters by."""
        return self.settings.get("groups", ())


@dataclass(frozen=True, eq=False)
class Penalty(Record):
    objective: str
    alpha: float
    lam: float
    choice: str  # how alpha was chosen
    standardize: bool
    alphas: Array
    path: Array  # a row of coefficients for each of the alphas
    errors: Array | None = None  # cross-validated, and its standard error, in two rows
    alpha_min: float | None = None
    alpha_1se: float | None = None
    converged: bool = True


class Conditioning(Record):
    """What lets tests account for the search that chose a model."""

    @property
    def variance(self) -> tuple[float, int]:
        """An error variance that the search has not shrunk, and its degrees of freedom."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        """The dimension that any candidate model's estimates lie in."""
        raise NotImplementedError

    def truncation(self, triangle: Triangle, loadings: Array) -> list[Array]:
        """For each combination, how far its estimate could move with the same terms chosen."""
        raise NotImplementedError

    def for_saving(self, fit: "Fit") -> "Conditioning | None":
        return self


@dataclass(frozen=True, eq=False)
class Search(Record):
    kind: str  # the result's attribute that gives the trace
    criterion: str
    description: str
    trace: pd.DataFrame
    selection: Conditioning | None = None  # without it, p-values and intervals are refused
    ignored: bool = False  # by the tests, as in files of format 1


@dataclass(frozen=True, eq=False)
class SavedRows(Record):
    """What a model file keeps in place of the rows."""

    design: Design
    ledger: Ledger
    log_det: float
    shift: Array
    weights: str | None
    variances: bool
    frequencies: str | None = None
    event_totals: tuple[Array, ...] = ()

    @property
    def reader(self) -> Reader:
        return Reader(
            self.design.formula,
            self.design.scope,
            self.weights,
            self.variances,
            frequencies=self.frequencies,
        )

    def verify(self) -> None:
        """There are no rows to have changed."""

    def in_memory(self, purpose: str) -> NoReturn:
        raise Unavailable(
            f"{purpose} needs the rows that the model was fitted on, which a saved model does "
            "not hold. Fit it again on the data, or keep the result with pickle."
        )


@dataclass(frozen=True, eq=False)
class Fit(Record):
    """What an estimator's ``estimate`` returns. `minimise` makes one.

    Attributes
    ----------
    source : Sample
        The rows, as the scores need them.
    predictor : Predictor
        What gives each row's linear index.
    params : ndarray
        The coefficients, in the data's units.
    df : float
        The number of parameters, real or effective.
    link : Link
        From the index to the mean.
    measures : dict
        Numbers for the summary, by name. With "llf" there are AIC and BIC, and with "deviance"
        nested models are compared by its change.
    sampling : Sampling or None
        Without it there are no standard errors.

    Examples
    --------
    >>> from dataclasses import replace
    >>> class Noted(rk.Estimator):
    ...     def estimate(self, sample) -> rk.Fit:
    ...         return replace(rk.OLS.estimate(self, sample), details=(("Source", "simulated"),))
    >>> "Source: simulated" in str(Noted("wage ~ educ", data).fit().summary())
    True
    """

    source: Sample | SavedRows
    predictor: Predictor
    params: Array
    df: float
    link: Link = field(default_factory=Link)
    measures: Mapping[str, float] = field(default_factory=dict)
    sampling: Sampling | None = None
    covariance: Covariance | None = None
    method: str = ""
    nuisance_df: int = 0  # further parameters that AIC and BIC count, such as rho
    details: tuple[tuple[str, str], ...] = ()  # lines for the head of the summary
    warnings: tuple[str, ...] = ()
    penalty: Penalty | None = None
    search: Search | None = None
    saved_mean: float | None = None
    nobs: int = 0  # of the whole sample, even where `source` is one part of it

    deviance_name: ClassVar[str] = "deviance"
    headline: ClassVar[tuple[str, ...]] = ("rsquared", "rsquared_within", "prsquared")  # for tables
    has_family: ClassVar[bool] = False  # and so residuals and a deviance for each row
    predicts_observations: ClassVar[bool] = False  # with intervals, from `new_variance`

    def __post_init__(self) -> None:
        if not self.nobs:
            object.__setattr__(self, "nobs", self.source.ledger.nobs)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Where an analysis keeps what several calls ask of this very record."""
        return {}

    @property
    def design(self) -> Design:
        return self.source.design

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @property
    def owners(self) -> Array:
        """The term of each parameter; -1 for an intercept."""
        return self.design.owners

    @property
    def index(self) -> pd.Index:
        return self.design.index

    @property
    def one_index(self) -> "Fit":
        """The fit as a model of a single index, for what concerns the model's columns alone."""
        return self

    def by_parameter(self, values: Array) -> Array:
        """Values for the parameters of `one_index`, as values for this fit's."""
        return values

    @property
    def rivals(self) -> Sequence[Predictor]:
        """Estimates that suit the rows as well. Where their means differ, none is identified."""
        return ()

    @property
    def absorbed(self) -> FixedEffects | None:
        return self.predictor.absorbed

    @property
    def absorbed_rank(self) -> int:
        return self.absorbed.rank if self.absorbed else 0

    def sample(self, purpose: str) -> Sample:
        if isinstance(self.source, SavedRows):
            self.source.in_memory(purpose)
        return self.source

    @property
    def rows(self) -> Rows:
        return self.source.in_memory("This")

    def without_inference(self, purpose: str) -> Unavailable:
        why = (
            "the penalty biases the coefficients, so the usual theory does not hold"
            if self.penalty
            else "the estimator does not provide their sampling distribution"
        )
        return Unavailable(
            f"A {self.method} fit has no {purpose}: {why}. Use an unpenalised model such as OLS "
            "for inference, and cross_validate or score to judge this one."
        )

    def inference(
        self, purpose: str = "standard errors, tests or intervals"
    ) -> tuple[Sampling, Covariance]:
        if self.sampling is None or self.covariance is None:
            raise self.without_inference(purpose)
        return self.sampling, self.covariance

    @property
    def is_robust(self) -> bool:
        """Whether the covariance is other than the dispersion times the bread."""
        return self.covariance is not None and self.covariance.inner is not None

    @property
    def root(self) -> Triangle:
        return self.inference()[0].root

    @property
    def diverges(self) -> bool:
        """Whether it counts parameters that have no finite estimate."""
        return self.df > self.root.rank + self.absorbed_rank

    @property
    def curvature(self) -> Triangle | None:
        """The factor of the weighted columns, if there is one."""
        return self.sampling.root if self.sampling else None

    @property
    def dispersion(self) -> float:
        return self.inference()[0].dispersion

    @property
    def df_resid(self) -> float:
        return self.nobs - self.df

    @property
    def spans_constant(self) -> bool:
        return self.design.spans_constant

    @property
    def df_model(self) -> float:
        return self.df - self.spans_constant

    @property
    def statistics(self) -> dict[str, float]:
        """The measures of fit, with those that follow from them."""
        found = dict(self.measures)
        if "llf" in found:
            found |= criteria(found["llf"], self.df + self.nuisance_df, self.nobs)
        return found

    @property
    def comparable(self) -> dict[str, float]:
        """At least those of the `statistics` by which models are compared."""
        return self.statistics

    @cached_property
    def response_mean(self) -> float:
        """Over the observations used, without weights."""
        if isinstance(self.source, SavedRows):
            return math.nan if self.saved_mean is None else self.saved_mean
        self.source.verify()
        return self.source.reduce(_response_sum) / self.nobs

    @property
    def deviance(self) -> float:
        return self.statistics.get(self.deviance_name, math.nan)

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns whose levels share a random effect."""
        return ()

    @property
    def is_serial(self) -> bool:
        """Whether the model ties each row's error to those of rows in other places."""
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether the likelihood is a probability, and not a density."""
        return False

    @property
    def kind(self) -> object:
        """Equal for fits of one loss, which can be nested in one another."""
        return self.method, self.link

    def check_comparable(self, other: "Fit") -> None:
        if self.kind != other.kind and self.method == other.method:
            raise RegkitError(
                f"The {self.method} models are of different kinds: they differ in a setting such "
                "as the family, link, loss or quantile, so neither is nested in the other. Fit "
                "both alike, or set them side by side with rk.table."
            )
        if self.kind != other.kind:
            raise RegkitError(
                f"The models are of different kinds ({self.method} and {other.method}), or have "
                "different settings, so neither is nested in the other. Fit both alike, or rank "
                "them with rk.rank."
            )

    @cached_property
    def to_residual(self) -> Array:
        """Multiplies the sample's raw columns into the residual."""
        assert self.sampling is not None
        return self.design.coding.to_raw(self.sampling.residual[:-1], self.sampling.residual[-1])

    @cached_property
    def to_basis(self) -> Array:
        """Multiplies weighted raw columns into orthonormal ones."""
        assert self.sampling is not None
        return self.design.coding.to_raw(self.sampling.root.basis)

    @property
    def to_coordinates(self) -> Array:
        """Multiplies a column's products with the raw ones into its coordinates in that basis."""
        return self.to_basis

    @property
    def scored(self) -> "Fit":
        """The fit whose rows give the scores: another, if those need columns that this lacks."""
        return self

    def from_scored(self, covariance: Covariance) -> Covariance:
        """A covariance of `scored`, in this fit's basis."""
        return covariance

    def to_parameters(self, gradients: Array) -> Array:
        """Gradients by index and model column, in rows, as gradients in the root's columns."""
        return gradients[:, 0]

    @property
    def common_variance(self) -> float | None:
        """The variance of any new observation, if that is the same for all."""
        return None

    def for_new_rows(self) -> Self:
        """The same, with what `new_variance` would otherwise work out from all of the rows."""
        return self

    def new_variance(self, rows: Rows, weights: object) -> Array | float:
        """The variance of a new observation about its mean."""
        return math.nan

    @property
    def variance_doubt(self) -> float:
        """The mean squared error of its logarithm, where it is estimated row by row."""
        return 0.0

    def at_limits(self, rows: Rows, index: Array) -> Array:
        """The rows' index, with infinity in place of NaN where a diverging estimate decides it."""
        return index

    def losses(self, response: Array, index: Array) -> dict[str, Array]:
        """Each row's part of the measures, by name, that judge this model's predictions."""
        return {}

    @property
    def is_binary(self) -> bool:
        """Whether the response is an event, or the share of events in some `trials`."""
        return False

    @property
    def trials(self) -> str | None:
        """The column of how many outcomes each response is the mean of."""
        return None

    @property
    def ratios(self) -> str | None:
        """What the exponential of a coefficient is, such as "Odds ratio", if it has a name."""
        return None

    @property
    def other_columns(self) -> tuple[str, ...]:
        """What predictions read, if new rows have it, besides the design's columns."""
        return ()

    def with_groups(self, rows: Rows, index: Array) -> Array:
        """The rows' index, with any effects that were predicted for their groups."""
        return index

    def with_group_errors(self, rows: Rows, parts: Array, weights: object) -> Array:
        """Each row's index, errors and any degrees of freedom, allowing for those effects."""
        return parts

    @property
    def for_ranking(self) -> "Fit":
        """The fit whose likelihood can be set beside that of a model with other terms."""
        return self

    def without_rows(self) -> Self:
        """The fit with all that predictions need, and nothing that holds rows."""
        source, effects = self.source, self.absorbed
        if isinstance(source, SavedRows):
            return self
        if effects is not None:
            assert source.absorption is not None
            effects = replace(effects, null=source.absorption.null_effects)
        reader = source.reader
        return replace(
            self,
            source=SavedRows(
                source.design,
                source.ledger,
                source.log_det,
                source.shift,
                reader.weights,
                reader.variances,
                reader.frequencies,
            ),
            predictor=replace(self.predictor, absorbed=effects),
        )

    def for_saving(self) -> Self:
        """The same, with what would otherwise be worked out from the rows on first use."""
        covariance, search = self.covariance, self.search
        if covariance and covariance.reference:
            covariance = replace(covariance, reference=covariance.reference.for_saving())
        if search and search.selection:
            search = replace(search, selection=search.selection.for_saving(self))
        fit, classical = self, covariance is not None and not self.is_robust
        if self.absorbed and classical and not isinstance(self.source, SavedRows):
            fit = self.with_effect_sums(limits.SAVED_EFFECT_SUMS)
        fit = fit.without_rows()
        if not isinstance(self.source, SavedRows) and (totals := event_totals(self.source)):
            fit = replace(fit, source=replace(cast(SavedRows, fit.source), event_totals=totals))
        return replace(fit, covariance=covariance, search=search, saved_mean=self.response_mean)

    def with_effect_sums(self, most: float = math.inf) -> Self:
        """With what the variance of absorbed effects is made from, if that is at `most` so long."""
        sample = self.sample("An interval under these absorbed effects")
        effects, equations = self.absorbed, sample.absorption
        assert effects is not None and equations is not None
        pairs = sum(table.nnz for table in equations.tables.values())
        if pairs + sum(equations.widths) * (self.root.rank + 1) > most:
            return self
        sums = EffectSums.of(equations, [part @ self.to_basis for part in sample.level_effects])
        return replace(
            self, predictor=replace(self.predictor, absorbed=replace(effects, sums=sums))
        )

    def reduce(
        self,
        purpose: str,
        function: Callable[[Self], T],
        merge: Any = operator.add,
        needs: Sequence[str] = (),
    ) -> T:
        """Merge a function's results over the fit as each part of the rows sees it."""
        return self.sample(purpose).reduce(OnTable(self, partial(_on_part, function)), merge, needs)

    def map(self, purpose: str, function: Callable[[Self], Any], like: Any) -> Any:
        return self.sample(purpose).map(OnTable(self, partial(_on_part, function)), like)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpannedFit(Fit):
    """A fit that has found whether its columns span a constant, whatever the formula says."""

    has_constant: bool

    @property
    def spans_constant(self) -> bool:
        return self.has_constant


@dataclass(frozen=True)
class OnTable:
    """A function of a fit and of something else. A worker is sent the fit without its sample."""

    fit: Fit
    function: Callable[[Any, Any], Any]

    def __call__(self, other: object) -> Any:
        return self.function(self.fit, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnTable, (self.fit.without_rows(), self.function)


def _response_sum(rows: Rows) -> float:
    return rows.nobs * float(np.average(rows.response, weights=rows.frequencies))


def _on_part(function: Callable[[Any], T], fit: Fit, rows: Rows) -> T:
    return function(fit if rows is fit.source else replace(fit, source=rows))


def criteria(llf: Any, parameters: Any, nobs: int) -> dict[str, Any]:
    return {"aic": 2 * parameters - 2 * llf, "bic": math.log(nobs) * parameters - 2 * llf}
