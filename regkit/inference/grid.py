"""The reference grid: other numbers at their means, and other levels averaged."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import plain_level
from regkit.data.frames import DictTable
from regkit.errors import RegkitError
from regkit.fit import Fit
from regkit.inference.delta import check_columns, given_values
from regkit.inference.prediction import disputed
from regkit.sample.predictor import Predictor
from regkit.sample.profiles import is_categorical, observed_pairs, profiles, regressor_columns
from regkit.sample.rows import Rows


class Grid:
    """Combinations of the `by` columns' values, as weights on the model's coefficients.

    A column that `at` gives several values is kept apart too, ahead of those.
    """

    def __init__(self, fit: Fit, by: str | Sequence[str], at: Mapping[str, object] | None) -> None:
        self.fit, design, sample = fit, fit.design, fit.sample("Computing adjusted means")
        users = regressor_columns(design)
        by = check_columns(fit, by, list(users))
        if not by:
            raise RegkitError("Name at least one column whose levels to show.")
        given = given_values(fit, at, "at")
        self.sets = [name for name in given if name not in by and len(given[name]) > 1]
        self.by, self.profiles = [*self.sets, *by], profiles(sample, design.formula.predictors)
        self.values: dict[str, pd.Series] = {}
        self.labels: dict[str, Sequence[object]] = {}
        for name, profile in self.profiles.items():
            labels = None
            if name in given:
                values = given[name]
            elif name not in users:  # an absorbed effect, which no contrast depends on
                values = profile.examples.iloc[:1]
            elif is_categorical(design, name):
                labels, values = profile.levels(design, name)
            elif profile.by_level is not None:
                labels, values = design.variables[users[name][0]].levels, profile.by_level
            elif name in by:
                raise RegkitError(
                    f"{name!r} is numeric, so give its values, as in at={{{name!r}: [1, 2]}}."
                )
            else:
                values = pd.Series([profile.centre(design.kinds[name])])
            self.values[name], self.labels[name] = values, labels or values.tolist()
        index = pd.MultiIndex.from_product([self.labels[name] for name in self.by], names=self.by)
        self.index = index if len(self.by) > 1 else index.get_level_values(0)
        self.nests = self._nests([name for name in users if is_categorical(design, name)])
        self.columns, self.known = self._averages()

    @property
    def linear_index(self) -> Array:
        def index_of(predictor: Predictor) -> Array:
            return ((self.columns @ predictor.shifted).T + self.known).T

        index = index_of(self.fit.predictor)
        index[disputed(self.fit, index_of)] = np.nan
        return index

    def _nests(self, names: list[str]) -> dict[tuple[str, str], Array]:
        """For each factor and one that it is nested in: which of their values occur together.

        It is nested if each of its levels has one level of the other, or if the formula has it
        only beside the other. Either way some combinations are missing, so columns are collinear.
        """
        fit, formula, found = self.fit, self.fit.design.formula, {}
        if fit.sampling is not None and not np.isnan(fit.one_index.params).any():
            return {}
        terms = list(map(formula.reads, formula.terms))
        for (outer, inner), seen in observed_pairs(
            fit.sample("This"), list(itertools.permutations(names, 2))
        ).items():
            outers, inners = map(set, zip(*seen))
            by_data = len(seen) == len(inners) > len(outers)
            by_formula = all(outer in term for term in terms if inner in term) and any(
                outer in term and inner not in term for term in terms
            )
            if (by_data or by_formula) and len(seen) < len(outers) * len(inners):
                a, b = (
                    [plain_level(level) for level in self.labels[name]] for name in (outer, inner)
                )
                found[outer, inner] = np.array([[(x, y) in seen for y in b] for x in a])
        return found

    def _averages(self) -> tuple[Array, Array]:
        """Each term is averaged over its own columns alone, so the full grid is never built."""
        fit, design, formula = self.fit, self.fit.design, self.fit.design.formula
        columns = np.zeros((len(self.index), len(design.names)))
        columns[:, : formula.intercept] = 1.0
        groups: dict[tuple[str, ...], list[Array]] = {}
        for term, own in zip(formula.terms, design.term_columns):
            groups.setdefault(self._varying(term), []).append(own)
        for others, parts in groups.items():
            own, (rows, averaging) = np.concatenate(parts), self._rows(others)
            raw = averaging @ rows.block(slice(None), rows.shift).compact()
            raw = raw if isinstance(raw, np.ndarray) else raw.toarray()
            columns[:, own] = design.coding.columns(raw)[:, own]
        rows, averaging = self._rows(self._varying(formula.offsets))
        return columns, averaging @ (np.zeros(rows.count) + rows.offset) + fit.predictor.origin

    def _varying(self, variables: Sequence[int]) -> tuple[str, ...]:
        names = self.fit.design.formula.reads(variables)
        while (
            linked := {name for pair in self.nests if names.intersection(pair) for name in pair}
            - names
        ):
            names |= linked
        return tuple(sorted(n for n in names if n not in self.by and len(self.values[n]) > 1))

    def _rows(self, others: Sequence[str]) -> tuple[Rows, sparse.csr_array]:
        names = [*self.by, *others]
        sizes = [len(self.values[name]) for name in names]
        count = math.prod(sizes)
        if (
            count * (len(self.values) + 1) > limits.CELLS / 10
            or len(self.index) * len(self.fit.params) > limits.CELLS / 5
        ):
            raise RegkitError(
                f"Adjusted means need {count:,} combinations of {', '.join(names)}, which is too "
                "many. Choose one level of some with at={...}."
            )
        picks = dict(zip(names, np.unravel_index(np.arange(count), sizes)))
        first = np.zeros(count, dtype=np.intp)
        table = DictTable({n: v.array.take(picks.get(n, first)) for n, v in self.values.items()})
        shares = self._shares(names, sizes).reshape(len(self.index), -1)
        shares[~shares.any(axis=1)] = 1.0  # a cell that cannot occur, whose mean is then NaN
        shares /= shares.sum(axis=1, keepdims=True)
        averaging = sparse.csr_array(
            (shares.ravel(), np.arange(count), np.arange(0, count + 1, shares.shape[1]))
        )
        return Rows.new(self.fit.design, table, self.fit.source.shift), averaging

    def _shares(self, names: list[str], sizes: list[int]) -> Array:
        """Equal weights for the levels of a nested factor, within each level of its nest."""
        shares, picks = np.ones(sizes), dict(zip(names, np.indices(sizes, sparse=True)))
        for axis, name in enumerate(names):
            occurs = np.ones([size if n == axis else 1 for n, size in enumerate(sizes)], dtype=bool)
            for (outer, inner), seen in self.nests.items():
                if inner == name and (outer in names or len(seen) == 1):
                    occurs = occurs & seen[picks.get(outer, 0), picks[name]]
                elif outer == name and seen.shape[1] == 1:
                    occurs = occurs & seen[picks[name], 0]
            shares = shares * occurs / np.maximum(occurs.sum(axis=axis, keepdims=True), 1)
        return shares
