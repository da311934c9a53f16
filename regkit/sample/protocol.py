"""What every estimator and analysis may ask of the rows, wherever they live."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

import pandas as pd

from regkit.arrays import Array
from regkit.data.table import Table
from regkit.formula.design import Design
from regkit.linalg.equations import Equations
from regkit.linalg.moments import Moments
from regkit.linalg.trends import Trends
from regkit.sample.reader import Ledger, Reader
from regkit.sample.rows import Rows
from regkit.sample.scanning import Batch, Working

T = TypeVar("T")


class Sample(Protocol):
    """The rows that a model uses, in memory or on Dask: what ``estimate`` is given.

    A sample never changes. Its methods make a pass over the rows, or give another sample.

    Attributes
    ----------
    count, nobs : int
        The number of rows, and of the observations that they stand for by their frequencies.

    Examples
    --------
    >>> class Mean(rk.Estimator):
    ...     def estimate(self, sample: rk.Sample):
    ...         print(sample.sum(lambda batch: batch.response.sum()) == data["educ"].sum())
    ...         return rk.OLS.estimate(self, sample)
    >>> result = Mean("educ ~ 1", data).fit()
    True
    """

    reader: Reader
    design: Design
    table: Any  # a Table, or its counterpart on Dask

    # Set by `absorb`: the effects' equations; each factor's effects on each raw column; and the
    # response's weighted sum, with what the effects take of its square.
    @property
    def absorption(self) -> Equations | None: ...

    level_effects: Sequence[Array]
    response_sums: tuple[float, float]

    @property
    def absorbed_keys(self) -> Sequence[Array]:
        """For each absorbed factor, a number for each of its levels that occurs."""

    @property
    def trends(self) -> Trends | None:
        """How the variables of any absorbed slopes are scaled within each level."""

    @property
    def count(self) -> int: ...

    @property
    def nobs(self) -> int: ...

    @property
    def ledger(self) -> Ledger: ...

    @property
    def shift(self) -> Array:
        """What is taken from each raw column, to keep their cross-products well conditioned."""

    @property
    def moments(self) -> Moments:
        """The cross-products of the shifted, weighted raw columns."""

    @property
    def loss(self) -> float:
        """The sum of the losses that come with a working response; NaN if that is not finite."""

    @property
    def noise(self) -> Array | None:
        """The rounding that whitening or absorbing has left in each raw column."""

    @property
    def log_det(self) -> float:
        """The log-determinant of the errors' covariance, up to its scale."""

    @property
    def uses_threads(self) -> bool:
        """Whether passes may run side by side on regkit's threads."""

    def sum(self, function: Callable[[Batch], T]) -> T:
        """Add up a function's values over batches of rows."""

    def reduce(
        self, function: Callable[[Rows], T], merge: Any = operator.add, needs: Sequence[str] = ()
    ) -> T:
        """Merge a function's values over the parts, which also get the columns in `needs`."""

    def map(self, function: Callable[[Rows], Any], like: Callable[[], Any]) -> Any:
        """A function's labelled values for each row, shaped `like` that; lazy on Dask."""

    def reduce_and_keep(
        self, function: Callable[[Rows], tuple[T, Array]]
    ) -> tuple[T, pd.Series | None]:
        """The sum of a function's first values, and its second by position, if those fit."""

    def working(self, function: Callable[[Batch], Working]) -> Self:
        """These rows with another response and weights, made afresh for each batch."""

    def absorb(self) -> Self:
        """These rows less the formula's absorbed effects, which are held by level."""

    def where(
        self, keep: Callable[[Table], Array], needs: Sequence[str], reason: str, relearn: bool
    ) -> Self:
        """The rows that `keep` marks. With `relearn`, transforms learn from those alone."""

    def with_design(self, design: Design) -> Self:
        """The same rows under a design whose variables are among this one's."""

    def under(self, other: Any) -> Self:
        """These rows as the design and shift of another sample see them."""

    def attach(self, value: object, role: str) -> tuple[Self, str]:
        """These rows with a column for a per-row argument, and that column's name."""

    def shuffled(self, folds: int, seed: int) -> Callable[[Table], Array]:
        """What gives each row of the table a fold at random."""

    def in_memory(self, purpose: str) -> Rows:
        """All rows at once, or a refusal that names the `purpose`."""

    def verify(self) -> None:
        """Refuse if the data has been edited since it was read."""
