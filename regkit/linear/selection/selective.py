"""What a search leaves behind so that tests of its model can account for it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import RegkitError, Unavailable
from regkit.fit import Conditioning, Fit
from regkit.formula.design import Design
from regkit.linalg.factor import Triangle
from regkit.linalg.reference import multiples
from regkit.linalg.subspace import NEGLIGIBLE, remove, span
from regkit.linear.selection.lines import Advance, Rules, stepwise_spans, subset_spans
from regkit.linear.selection.recoding import chosen_columns
from regkit.linear.selection.space import Space, scoring_of
from regkit.runtime import cached_property, progress

# With fewer residual degrees of freedom, the model of all candidates says too little of the noise.
_SPARE_DF = 5
# A line is followed for this many residual standard deviations beyond the response's own length,
# and taken not to change further out, where rounding would decide.
_REACH = 1e4


@dataclass(frozen=True, eq=False)
class SavedSelection(Conditioning):
    """What a model file keeps of a search: enough to test each coefficient."""

    sets: tuple[Array, ...]
    noise: tuple[float, int]
    dimension: int

    @property
    def variance(self) -> tuple[float, int]:
        return self.noise

    @property
    def rank(self) -> int:
        return self.dimension

    def truncation(self, triangle: Triangle, loadings: Array) -> list[Array]:
        places, factors = multiples(loadings, triangle.loadings)
        if (places < 0).any():
            raise Unavailable(
                "A saved model can account for its search only in tests of single coefficients. "
                "Run the search again, or keep the result with pickle."
            )
        scaled = (self.sets[j] * (factor or 1.0) for j, factor in zip(places, factors))
        return [np.sort(spans, axis=None).reshape(-1, 2) for spans in scaled]


@dataclass(frozen=True, eq=False)
class Selection(Conditioning):
    """A search's factor and rules, and what it chose.

    With more columns than rows the factor is the centred rows, so a model file should keep what
    the methods return, and not this.
    """

    method: str  # the direction of a stepwise search, or "subsets"
    x: Array  # as in `Space`
    y: Array
    columns: Array  # the chosen formula's, in the same coordinates
    base: int  # parameters that every model has
    least: float  # a smaller sum of squares is a perfect fit
    rules: Rules

    @classmethod
    def of(
        cls,
        space: Space,
        terms: Iterable[int],
        design: Design,
        method: str,
        criterion: str,
        max_terms: int | None,
        variance: float = math.nan,
        moved: Iterable[int] = (),
    ) -> "Selection":
        """`design` is that of the chosen terms' fit, `variance` the one in Cp, and `moved` the
        terms that a stepwise search added or dropped on its way."""
        terms, every = sorted(terms), np.arange(len(space.columns))
        pairs = [(term, margin) for term, own in enumerate(space.margins) for margin in own]
        df = space.base + np.arange(min(space.x.shape) + 2)
        rules = Rules(
            np.cumsum([0, *map(len, space.columns)]),
            np.array(pairs, np.intp).reshape(-1, 2),
            np.isin(every, list(space.keep)),
            np.isin(every, terms),
            np.isin(every, list(moved)),
            scoring_of(criterion, df, space.nobs, variance),
            space.most_terms(max_terms),
            space.nobs,
        )
        columns = chosen_columns(space, terms, design)
        return cls(method, space.x, space.y, columns, space.base, space.least, rules)

    def _span(self, terms: Array) -> Array:
        columns = self.x[:, terms.repeat(np.diff(self.rules.edges))]
        return span(columns, np.ones(columns.shape[1]))

    def _left(self, basis: Array) -> tuple[float, int]:
        ssr = float(np.square(remove(basis, self.y)).sum())
        return ssr, self.rules.nobs - self.base - basis.shape[1]

    @cached_property
    def _chosen(self) -> Array:
        return self._span(self.rules.chosen)

    @cached_property
    def _full(self) -> tuple[float, int]:
        return self._left(self._span(np.ones_like(self.rules.keep)))

    @property
    def rank(self) -> int:
        """The dimension that any model's estimates lie in: the candidates', and a constant."""
        return self.rules.nobs - self._full[1] - self.base + min(self.base, 1)

    @cached_property
    def variance(self) -> tuple[float, int]:
        """An error variance that the search has not shrunk, and its degrees of freedom.

        It is that of all the candidates. Where they leave too few rows, it is that of as many of
        the chosen terms, strongest first, as gain more than the best of that much noise would.
        """
        ssr, df = self._full
        if df >= _SPARE_DF and ssr > self.least:
            return ssr / df, df
        basis, edges = self._span(self.rules.keep), self.rules.edges
        terms = np.flatnonzero(self.rules.chosen & ~self.rules.keep)
        parts = [self.x[:, edges[t] : edges[t + 1]] for t in terms]
        best = ssr, df = self._left(basis)
        penalty, lead = 2 * math.log(max(len(edges) - 1, 1)), 0.0
        while parts:
            gains = [span(remove(basis, part), np.ones(part.shape[1])) for part in parts]
            i = int(np.argmax([np.square(self.y @ g).sum() / max(g.shape[1], 1) for g in gains]))
            basis, before = np.hstack([basis, gains[i]]), ssr
            parts.pop(i)
            ssr, df = self._left(basis)
            if ssr <= self.least:
                return 0.0, df
            lead += df * math.log(before / ssr) - penalty * gains[i].shape[1]
            if lead > 0:
                best, lead = (ssr, df), 0.0
        return best[0] / best[1], best[1]

    def truncation(self, triangle: Triangle, loadings: Array) -> list[Array]:
        """For each combination, how far its estimate could move with the same terms chosen.

        Parameters
        ----------
        triangle : Triangle
            Of the chosen fit.
        loadings : ndarray
            A row for each combination: its weights on ``triangle.coordinates``.

        Returns
        -------
        list of ndarray
            Ordered rows of lower and upper ends, as differences from the estimate.
        """
        if np.isnan(self.columns).any():
            raise RegkitError(
                "The search and the chosen formula code an interaction differently, so tests "
                "cannot account for the search. Add its margins to the formula, or use refit()."
            )
        known, keys = self._known, [move.tobytes() for move in loadings]
        wanted = {key: move for key, move in zip(keys, loadings) if key not in known}
        with progress("Accounting for the search", len(wanted), "estimate") as advance:
            for key, move in wanted.items():
                direction = self._chosen @ (self.columns @ (triangle.basis @ move) @ self._chosen)
                length, size = float(np.linalg.norm(direction)), float(move @ move)
                if length > NEGLIGIBLE * math.sqrt(size):
                    known[key] = self._along(direction / length, advance) * (size / length)
                else:  # only the constant moves
                    known[key] = np.array([[-np.inf, np.inf]])
                advance(1)
        return [known[key] for key in keys]

    @cached_property
    def _known(self) -> dict[bytes, Array]:
        return {}

    def for_saving(self, fit: Fit) -> SavedSelection | None:
        if np.isnan(self.columns).any():
            return None
        sets, (variance, df) = self.truncation(fit.root, fit.root.loadings), self.variance
        return SavedSelection(tuple(sets), (float(variance), int(df)), int(self.rank))

    def given_to(self, fit: Fit) -> Fit:
        assert fit.search is not None
        return replace(fit, search=replace(fit.search, selection=self))

    def _along(self, direction: Array, advance: Advance) -> Array:
        ssr, df = self._left(self._chosen)
        if ssr <= self.least or self.rules.keep.all():
            return np.array([[-np.inf, np.inf]])
        unit = math.sqrt(ssr / df)
        data = np.ascontiguousarray(np.vstack([self.x.T, self.y, unit * direction]))
        reach = (_REACH * self.variance[0] ** 0.5 + 2 * float(np.linalg.norm(self.y))) / unit
        if self.method == "subsets":
            spans = subset_spans(data, self.rules, reach, advance)
        else:
            spans = stepwise_spans(data, self.rules, self.method, reach, advance)
        return np.where(np.abs(spans) < reach, spans, np.copysign(np.inf, spans)) * unit
