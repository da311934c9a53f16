"""Projection onto the dummies of factors with many levels, without forming them.

The largest factor is eliminated exactly. The others solve its Schur complement, on the sparse
table of how often two levels meet: by conjugate gradients, or by a sparse factorisation where
those are slow. The complement is singular, and each method has to keep rounding out of its null
space, where it would grow.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.block import Dummies, indicator_matrix, level_sums
from regkit.linalg.factor import invert_upper, rounding
from regkit.linalg.links import Links
from regkit.runtime import cached_property, in_threads

T = TypeVar("T")
U = TypeVar("U")

# The residual of the normal equations, relative to the effects: coefficients keep ten digits.
TOLERANCE = 1e-11
# Slow progress means weak links, across which a small residual is a larger error. The aim is
# then this much lower, and the tolerance is what must be met if rounding stops short of it.
_WEAK_LINKS = 1e-4
# What is left of a column that the effects explain, relative to it: one factor is exact but for
# the rounding of long sums, and several add the error of iterating.
_NOISE_OF_ONE, _NOISE_OF_SEVERAL = 1e-11, 1e3 * TOLERANCE
MOST_ITERATIONS = 20_000
# Well-linked levels converge in about ten.
_QUICK_ITERATIONS = 30
# A residual that met the tolerance, and has since grown this much, is following rounding.
_REBOUND = 100
# Added to the diagonal so that it factors: above its rounding, below any link that it can hold.
_RIDGE = 2e-14
# Conjugate gradients need a larger one, or they magnify rounding past the tolerance.
_FOREST_RIDGE = 1e-8
# Without weights, a pivot of the scaled complement is either rounding or far above the first of
# these. With weights the rank is known already, and the second only stops at rounding.
_PIVOT, _WEIGHTED_PIVOT = 1e-10, 1e-15
# Past these levels, or products to form the complement or to factor it, iterating is cheaper.
_DIRECT_LEVELS, _DIRECT_PRODUCTS, _DIRECT_WORK = 200_000, 1e9, 2e10
# The entries of a temporary matrix: 32 MB.
_WORKSPACE = 4_000_000
# Fewer entries than this do not repay threads.
_THREADED = 100_000


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _each(function: Callable[[T], U], items: Sequence[T], entries: int) -> list[U]:
    return list(in_threads(function, items) if entries > _THREADED else map(function, items))


class Absorption:
    """The dummies of several factors. Effects are stacked in the order of the factors.

    Every level occurs, and weights are positive. Neither codes nor weights are copied.
    """

    def __init__(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        _unweighted: "Absorption | None" = None,
    ) -> None:
        if weights is not None and _unweighted is None:
            _unweighted = Absorption(codes, sizes, None)
        self._unweighted = _unweighted  # holds all that depends on the codes alone
        self._links: Links = Links(codes, sizes) if _unweighted is None else _unweighted._links
        self.codes, self.sizes, self.weights = self._links.codes, self._links.sizes, weights
        self.count = len(codes[0])
        self.main = int(np.argmax(sizes))
        self.others = [i for i in range(len(sizes)) if i != self.main]
        self.starts = np.cumsum([0] + [self.sizes[i] for i in self.others])
        self.rest = int(self.starts[-1])
        self._factorable: bool | None = None

    def reweighted(self, weights: Array | None) -> "Absorption":
        """The same dummies under other weights, sharing all that depends on the codes alone."""
        plain = self._unweighted or self
        return plain if weights is None else Absorption(self.codes, self.sizes, weights, plain)

    @cached_property
    def totals(self) -> list[Array]:
        return self._links.totals(self.weights)

    @cached_property
    def log_det(self) -> float:
        return 0.0 if self.weights is None else -float(np.log(self.weights).sum())

    def apply(self, matrix: Array) -> Array:
        """The columns less their effects, weighted."""
        return self.sweep(np.array(matrix, dtype=float, order="F"))[0]

    def norms(self, matrix: Array) -> Array:
        if self.weights is None:
            return np.sqrt(_dots(matrix, matrix))
        return np.sqrt(np.einsum("ij,ij,i->j", matrix, matrix, self.weights))

    def noise(self, matrix: Array, shift: Array) -> Array:
        relative = _NOISE_OF_SEVERAL if self.others else _NOISE_OF_ONE
        return rounding(self.norms(matrix), shift, relative)

    def conditional(self, whitened: Array) -> Array:
        return whitened

    def sweep(self, matrix: Array, tolerance: float = TOLERANCE) -> tuple[Array, list[Array]]:
        """Take the effects out of the columns in place and weight them; give the effects too."""

        def subtract(run: slice) -> None:
            for codes, effect in zip(self.codes, by_column):
                levels = codes[run].astype(np.intp, copy=False)
                for column, values in zip(matrix[run].T, effect):
                    column -= values.take(levels, mode="clip")
            if self.weights is not None:
                matrix[run] *= np.sqrt(self.weights[run])[:, None]

        effects = self.effects(self.level_sums(matrix), tolerance)
        by_column = [np.ascontiguousarray(effect.T) for effect in effects]
        _each(subtract, self._links.runs, self.count)
        return matrix, effects

    def level_sums(self, matrix: Array) -> list[Array]:
        """For each factor, the weighted sums of the columns by level."""

        def sums_of(run: slice) -> list[Array]:
            weights = None if self.weights is None else self.weights[run]
            return [
                level_sums(Dummies(0, size, codes[run], weights), matrix[run])
                for codes, size in zip(self.codes, self.sizes)
            ]

        parts = in_threads(sums_of, self._links.runs)
        return reduce(lambda total, part: [a + b for a, b in zip(total, part)], parts)

    def effects(self, level_sums: Sequence[Array], tolerance: float = TOLERANCE) -> list[Array]:
        """Each factor's effects on some columns, from its weighted sums of them by level."""
        totals = self.totals[self.main][:, None]
        main = level_sums[self.main] / totals
        if not self.others:
            return [main]
        own = np.concatenate([level_sums[i] for i in self.others])
        size = np.sqrt(_dots(main, level_sums[self.main]) + _dots(own, own / self._diagonal))
        rest = self._solve(own - self._crosstab.T @ main, size, tolerance)
        main -= self._crosstab @ rest / totals
        return self._in_order(main, rest)

    def _in_order(self, main: Array, rest: Array) -> list[Array]:
        effects = np.split(rest, self.starts[1:-1])
        effects.insert(self.main, main)
        return effects

    @cached_property
    def _crosstab(self) -> sparse.csr_array:
        tables = [self._links.table(self.main, i, self.weights) for i in self.others]
        return tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")

    @cached_property
    def _among_others(self) -> sparse.csr_array:
        blocks = {(i, i): sparse.diags_array(self.totals[i]) for i in self.others}
        for at, i in enumerate(self.others):
            for j in self.others[:at]:
                blocks[j, i] = self._links.table(j, i, self.weights)
                blocks[i, j] = blocks[j, i].T
        rows = [[blocks[i, j] for j in self.others] for i in self.others]
        return sparse.block_array(rows, format="coo").tocsr()

    @cached_property
    def _diagonal(self) -> Array:
        return np.concatenate([self.totals[i] for i in self.others])[:, None]

    @cached_property
    def _shares(self) -> sparse.csr_array:
        """For each level of the largest factor, the share of its weight in each other level."""
        return sparse.diags_array(1 / self.totals[self.main]) @ self._crosstab

    @cached_property
    def _schur(self) -> sparse.csc_array:
        return (self._among_others - self._crosstab.T @ self._shares).tocsc()

    def _schur_times(self, vectors: Array) -> Array:
        def times(vector: Array) -> Array:
            return among @ vector - transposed @ (crosstab @ vector / totals)

        if "_schur" in self.__dict__ and self._schur.nnz < self._crosstab.nnz:
            return self._schur @ vectors
        among, crosstab, transposed = self._among_others, self._crosstab, self._crosstab.T
        totals = self.totals[self.main]
        if crosstab.nnz <= _THREADED:
            return among @ vectors - transposed @ (crosstab @ vectors / totals[:, None])
        return np.column_stack(_each(times, list(vectors.T.copy()), crosstab.nnz))

    @cached_property
    def _groups(self) -> Array:
        """Each other level's component. Shifting one, and the largest factor back, changes no row:
        with two factors, that is the whole null space."""
        labels = [self._links.components(self.main, i) for i in self.others]
        firsts = np.cumsum([0] + [part.max() + 1 for part in labels])
        return np.concatenate([first + part for first, part in zip(firsts, labels)])

    @cached_property
    def _group_means(self) -> sparse.csc_array:
        weights = self._diagonal[:, 0]
        totals = np.bincount(self._groups, weights)
        shares = weights / totals[self._groups]
        return indicator_matrix(Dummies(0, len(totals), self._groups, shares))

    def _centred(self, effects: Array) -> Array:
        return effects - (self._group_means @ effects)[self._groups]

    def _balanced(self, residual: Array) -> Array:
        """Without the sum in each component, which is rounding that no effect can remove."""
        return self._centred(residual / self._diagonal) * self._diagonal

    def _lengths(self, residual: Array) -> Array:
        return np.sqrt(_dots(residual, residual / self._diagonal))

    def _solve(self, right: Array, size: Array, tolerance: float) -> Array:
        enough, quick = tolerance * size, min(_QUICK_ITERATIONS, MOST_ITERATIONS)
        if "_factored" not in self.__dict__:
            solution, left = self._conjugate_gradients(right, enough, enough, quick, weak=False)
            if (left <= enough).all():
                return solution
        aim, remaining = _WEAK_LINKS * enough, MOST_ITERATIONS - quick
        if self._can_factor():
            solution, left = self._refine(right, aim, remaining)
        else:
            solution, left = self._conjugate_gradients(right, aim, enough, remaining, weak=True)
        # Along a chain the effects outgrow the columns, and so does their rounding.
        size = np.maximum(size, self._lengths(solution * self._diagonal))
        if (left <= max(tolerance, TOLERANCE) * size).all():
            return solution
        raise RegkitError(
            f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations: their "
            "levels are too weakly linked. Absorb fewer factors, or write the smallest as C(...)."
        )

    def _conjugate_gradients(
        self, right: Array, aim: Array, enough: Array, iterations: int, weak: bool
    ) -> tuple[Array, Array]:
        """The best solution met, and the length of its residual."""
        residual = self._balanced(right) if weak else right
        best, least = np.zeros_like(right), self._lengths(residual)
        solution, step, previous = np.zeros_like(right), np.zeros_like(right), np.ones(len(aim))
        live, going = np.arange(len(aim)), least > aim
        for _ in range(iterations):
            if not going.any():
                break
            if not going.all():
                live, previous = live[going], previous[going]
                residual, solution, step = residual[:, going], solution[:, going], step[:, going]
            guess = self._preconditioner(residual) if weak else residual / self._diagonal
            current = _dots(residual, guess)
            step = guess + step * (current / previous)
            image = self._schur_times(step)
            curvature = _dots(step, image)
            length = current / np.where(curvature > 0, curvature, np.inf)
            solution += step * length
            residual, previous = residual - image * length, current
            residual = self._balanced(residual) if weak else residual
            left = self._lengths(residual)
            better = left < least[live]
            best[:, live[better]], least[live[better]] = solution[:, better], left[better]
            rebounded = (least <= enough)[live] & (left > _REBOUND * least[live])
            going = (left > aim[live]) & (curvature > 0) & ~rebounded
        return self._centred(best) if weak else best, least

    @cached_property
    def _preconditioner(self) -> Callable[[Array], Array]:
        """The complement's diagonal, and a forest of its strongest links within each factor: that
        factors without fill, and holds the links that uneven weights make dominant."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        if not self._can_form:
            return partial(np.multiply, 1 / self._diagonal)
        upper = sparse.triu(self._schur, 1, format="coo")
        factor = np.repeat(self.others, np.diff(self.starts))
        upper.data[factor[upper.row] != factor[upper.col]] = 0.0
        upper.eliminate_zeros()
        forest = sparse.csc_array(minimum_spanning_tree(upper))  # links are negative
        diagonal = sparse.diags_array(self._schur.diagonal())
        return self._solver(forest + forest.T + diagonal, _FOREST_RIDGE)

    def _refine(self, right: Array, aim: Array, iterations: int) -> tuple[Array, Array]:
        """Whole steps by the factorisation, for as long as they help. Conjugate gradients would
        take their lengths from the rounding that the ridge magnifies."""
        solution, residual = np.zeros_like(right), self._balanced(right)
        left = self._lengths(residual)
        live = np.flatnonzero(left > aim)
        for _ in range(iterations):
            if not len(live):
                break
            trial = solution[:, live] + self._centred(self._factored(residual[:, live]))
            residual[:, live] = self._balanced(right[:, live] - self._schur_times(trial))
            before, after = left[live], self._lengths(residual[:, live])
            better = after < before
            solution[:, live[better]], left[live[better]] = trial[:, better], after[better]
            live = live[(after < before / 2) & (after > aim[live])]
        return solution, left

    @cached_property
    def _can_form(self) -> bool:
        met = np.diff(self._shares.indptr).astype(float)
        return bool(met @ met <= _DIRECT_PRODUCTS)

    def _can_factor(self) -> bool:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        plain = self._unweighted or self
        if plain._factorable is None:
            cheap = self.rest <= _DIRECT_LEVELS and self._can_form
            if cheap:  # the envelope bounds the work of factoring
                pattern = (abs(self._schur) + sparse.diags_array(np.ones(self.rest))).tocsr()
                order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
                banded = pattern[order][:, order]
                firsts = np.minimum.reduceat(banded.indices, banded.indptr[:-1])
                cheap = np.square(np.arange(self.rest) - firsts, dtype=float).sum() <= _DIRECT_WORK
            plain._factorable = bool(cheap)
        return plain._factorable

    def _solver(self, matrix: sparse.csc_array, ridge: float) -> Callable[[Array], Array]:
        from scipy.sparse.linalg import splu

        ridged = (matrix + sparse.diags_array(ridge * self._diagonal[:, 0])).tocsc()
        options = {"SymmetricMode": True}
        return splu(ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve

    @cached_property
    def _factored(self) -> Callable[[Array], Array]:
        return self._solver(self._schur, _RIDGE)

    def __getstate__(self) -> dict[str, object]:
        """A factorisation cannot be pickled, and is made again when needed."""
        return {name: value for name, value in self.__dict__.items() if not callable(value)}

    @cached_property
    def _dense_root(self) -> tuple[Array, Array]:
        """Independent levels outside the largest factor, and a root of their inverse."""
        scale = np.sqrt(self._diagonal)
        levelled = self._schur.toarray() / scale / scale.T
        least = _PIVOT if self.weights is None else _WEIGHTED_PIVOT
        root, order, rank, _ = lapack.dpstrf(levelled, tol=least)
        rank = rank if levelled.diagonal().max() > least else 0  # LAPACK trusts its first pivot
        if self.weights is not None:
            rank = min(rank, self.rank[0] - self.sizes[self.main])
        kept = order[:rank] - 1
        return kept, invert_upper(np.triu(root[:rank, :rank])) / scale[kept]

    @cached_property
    def rank(self) -> tuple[int, bool]:
        """The number of independent dummies, and whether that is exact or an upper bound."""
        if self._unweighted is not None:
            return self._unweighted.rank
        size = self.sizes[self.main]
        if len(self.others) > 1 and self.rest <= limits.ABSORBED_DENSE:
            return size + len(self._dense_root[0]), True
        redundant = sum(
            max(int(self._links.components(i, j).max()) + 1 for i in [self.main, *self.others[:at]])
            for at, j in enumerate(self.others)
        )
        return size + self.rest - redundant, len(self.others) <= 1

    @cached_property
    def null_effects(self) -> list[Array]:
        """Random effects that cancel in every row, and so in each row that the data identifies."""
        if self._unweighted is not None:
            return self._unweighted.null_effects
        if not self.others:
            return [np.zeros(self.sizes[0])]
        rest = np.random.default_rng(0).normal(size=(self.rest, 1))
        if len(self.others) == 1:
            rest = rest[self._groups]
        else:
            size = self._lengths(rest * self._diagonal)
            rest -= self._solve(self._schur_times(rest), size, TOLERANCE)
        main = np.empty((self.sizes[self.main], 1))
        for run in self._links.runs:
            others = (rest[at:][self.codes[i][run]] for at, i in zip(self.starts, self.others))
            main[self.codes[self.main][run]] = -sum(others)
        return [effect[:, 0] for effect in self._in_order(main, rest)]

    @property
    def singletons(self) -> Array:
        """Rows that an effect of their own fits exactly, and those left alone by removing them."""
        return self._links.singletons

    def leverage_of(self, rows: Array) -> Array:
        """The leverage of a few rows, by a solve for each that is not a singleton."""
        if "leverage" in self.__dict__:
            return self.leverage[rows]
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        if not self.others:
            return weights / self.totals[0][self.codes[0][rows]]
        result, linked = np.ones(len(rows)), np.flatnonzero(~self.singletons[rows])
        step = max(1, _WORKSPACE // sum(self.sizes))
        for first in range(0, len(linked), step):
            some = linked[first : first + step]
            cells = [(codes[rows[some]], np.arange(len(some))) for codes in self.codes]
            sums = [np.zeros((size, len(some))) for size in self.sizes]
            for part, at in zip(sums, cells):
                part[at] = weights[some]
            result[some] = sum(part[at] for part, at in zip(self.effects(sums), cells))
        return result

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the projection onto the dummies."""
        main = self.codes[self.main]
        result = 1 / self.totals[self.main][main]
        if self.rest > limits.ABSORBED_DENSE:
            raise RegkitError(
                f"Leverage needs a dense matrix of the {self.rest:,} levels outside the largest "
                f"absorbed factor; the limit is {limits.ABSORBED_DENSE:,}. For standard errors, "
                "use cov_type='HC1' or 'cluster'."
            )
        if self.others:
            kept, root = self._dense_root
            inverse = np.zeros((self.rest, self.rest))
            inverse[np.ix_(kept, kept)] = root @ root.T
            levels = [start + self.codes[i] for start, i in zip(self.starts, self.others)]
            result += sum(inverse[a, b] for a in levels for b in levels)
            order, step = np.argsort(main), max(1, _WORKSPACE // self.rest)
            firsts = range(0, self.sizes[self.main], step)
            for first, rows in zip(
                firsts, np.split(order, np.searchsorted(main[order], firsts[1:]))
            ):
                shares, at = self._shares[first : first + step], main[rows] - first
                mixed = shares @ inverse
                result[rows] += shares.multiply(mixed).sum(axis=1)[at]
                result[rows] -= 2 * sum(mixed[at, level[rows]] for level in levels)
        return result if self.weights is None else result * self.weights
