"""Projection onto the dummies of factors with many levels, without forming them.

The largest factor is eliminated exactly. The others solve its Schur complement, on the sparse
table of how often two levels meet, by preconditioned conjugate gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.block import Dummies, indicator_matrix
from regkit.linalg.factor import invert_upper, rounding
from regkit.runtime import cached_property, in_threads

TOLERANCE = 1e-11
MOST_ITERATIONS = 20_000
_QUICK_ITERATIONS = 30
_DIRECT_LEVELS = 200_000


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


class Absorption:
    """The dummies of several factors. Effects are stacked in the order of the factors."""

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> None:
        self.codes, self.sizes, self.weights = list(codes), list(sizes), weights
        self.count = len(codes[0])
        self.main = int(np.argmax(sizes))
        self.others = [i for i in range(len(sizes)) if i != self.main]
        self.totals = [np.bincount(c, weights, size).astype(float) for c, size in zip(codes, sizes)]
        self.roots = None if weights is None else np.sqrt(weights)
        self.log_det = 0.0 if weights is None else -float(np.log(weights).sum())
        self.starts = np.cumsum([0] + [sizes[i] for i in self.others])
        self.rest = int(self.starts[-1])

    def apply(self, matrix: Array) -> Array:
        """The columns less their effects, weighted."""
        return self.sweep(np.array(matrix, order="F"))[0]

    def norms(self, matrix: Array) -> Array:
        if self.weights is None:
            return np.sqrt(_dots(matrix, matrix))
        return np.sqrt(np.einsum("ij,ij,i->j", matrix, matrix, self.weights))

    def noise(self, matrix: Array, shift: Array) -> Array:
        return rounding(self.norms(matrix), shift, 1e3 * TOLERANCE if self.others else 1e-11)

    def conditional(self, whitened: Array) -> Array:
        return whitened

    def sweep(self, matrix: Array) -> tuple[Array, list[Array]]:
        """Take the effects out of the columns in place and weight them; give the effects too."""

        def sums_of(column: Array) -> list[Array]:
            return [table @ column for table in tables]

        def subtract(j: int) -> None:
            column = matrix[:, j]
            for codes, effect in zip(self.codes, effects):
                column -= np.ascontiguousarray(effect[:, j]).take(codes, mode="clip")
            if self.roots is not None:
                column *= self.roots

        tables = self._indicators
        sums = [np.column_stack(part) for part in zip(*self._each(sums_of, list(matrix.T)))]
        effects = self._solve(sums)
        self._each(subtract, range(matrix.shape[1]))
        return matrix, effects

    @cached_property
    def _indicators(self) -> list[Any]:
        return [
            indicator_matrix(Dummies(0, *pair, self.weights))
            for pair in zip(self.sizes, self.codes)
        ]

    def _each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(in_threads(function, items) if self.count > 100_000 else map(function, items))

    def _solve(self, sums: list[Array]) -> list[Array]:
        totals = self.totals[self.main][:, None]
        main = sums[self.main] / totals
        if not self.others:
            return [main]
        own = np.concatenate([sums[i] for i in self.others])
        size = np.sqrt(_dots(main, sums[self.main]) + _dots(own, own / self._diagonal))
        rest = self._conjugate_gradients(own - self._crosstab.T @ main, size)
        return self._in_order(main - self._crosstab @ rest / totals, rest)

    def _in_order(self, main: Array, rest: Array) -> list[Array]:
        effects = np.split(rest, self.starts[1:-1])
        effects.insert(self.main, main)
        return effects

    def _table(self, i: int, j: int) -> Any:
        weights = np.ones(self.count) if self.weights is None else self.weights
        rows, columns = self.codes[i], self.codes[j]
        if self.sizes[i] * self.sizes[j] <= 4 * self.count:
            cells = np.bincount(
                rows * self.sizes[j] + columns, weights, self.sizes[i] * self.sizes[j]
            )
            return sparse.csr_array(cells.reshape(self.sizes[i], self.sizes[j]))
        # A row per observation, transposed: a counting sort, where merging repeats would cost more.
        by_level = sparse.csr_array(
            (weights, rows.astype(np.int32), np.arange(self.count + 1, dtype=np.int32)),
            shape=(self.count, self.sizes[i]),
        ).tocsc()
        return sparse.csr_array(
            (by_level.data, columns.astype(np.int32)[by_level.indices], by_level.indptr),
            shape=(self.sizes[i], self.sizes[j]),
        )

    @cached_property
    def _crosstab(self) -> Any:
        tables = [self._table(self.main, i) for i in self.others]
        return tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")

    @cached_property
    def _among_others(self) -> Any:
        blocks = [
            [
                sparse.diags_array(self.totals[i]) if i == j else self._table(i, j)
                for j in self.others
            ]
            for i in self.others
        ]
        return sparse.block_array(blocks, format="csr")

    @cached_property
    def _diagonal(self) -> Array:
        return np.concatenate([self.totals[i] for i in self.others])[:, None]

    @cached_property
    def _shares(self) -> Any:
        """For each level of the largest factor, the share of its weight in each other level."""
        return sparse.diags_array(1 / self.totals[self.main]) @ self._crosstab

    @cached_property
    def _schur(self) -> Any:
        return (self._among_others - self._crosstab.T @ self._shares).tocsc()

    def _schur_times(self, vectors: Array) -> Array:
        def times(vector: Array) -> Array:
            return among @ vector - transposed @ (crosstab @ vector / self.totals[self.main])

        among, crosstab, transposed = self._among_others, self._crosstab, self._crosstab.T
        return np.column_stack(self._each(times, list(vectors.T.copy())))

    def _conjugate_gradients(self, right: Array, size: Array) -> Array:
        solution = np.zeros_like(right)

        def run(precondition: Callable[[Array], Array], iterations: int) -> bool:
            direction, previous = np.zeros_like(right), np.ones(len(size))
            for _ in range(iterations):
                live = _dots(right, right / self._diagonal) > (tolerance * size) ** 2
                if not live.any():
                    return True
                residual = right[:, live]
                guess = precondition(residual)
                current = _dots(residual, guess)
                step = guess + direction[:, live] * (current / previous[live])
                image = self._schur_times(step)
                length = current / _dots(step, image)
                solution[:, live] += step * length
                right[:, live] -= image * length
                direction[:, live], previous[live] = step, current
            return False

        tolerance = TOLERANCE
        if run(lambda residual: residual / self._diagonal, min(_QUICK_ITERATIONS, MOST_ITERATIONS)):
            return solution
        # Slow progress means weak links, across which a small residual is a larger error.
        tolerance = TOLERANCE / 100
        if run(self._strong_preconditioner, MOST_ITERATIONS) and np.isfinite(solution).all():
            return solution
        raise RegkitError(
            f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations: their "
            "levels are too weakly linked. Absorb fewer factors, or write the smallest as C(...)."
        )

    @cached_property
    def _strong_preconditioner(self) -> Callable[[Array], Array]:
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        met = np.minimum(np.diff(self._crosstab.indptr), self.rest).astype(float)
        if self.rest <= _DIRECT_LEVELS and met @ met <= 1e9:
            matrix = (self._schur + sparse.diags_array(1e-10 * self._diagonal[:, 0])).tocsc()
            order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
            banded = matrix[order][:, order].tocsr()
            widths = np.arange(self.rest) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
            # The envelope bounds the work of a direct solve; past this, iterating is cheaper.
            if np.square(widths, dtype=float).sum() <= 2e10:
                options = {"SymmetricMode": True}
                return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
        return lambda residual: residual / self._diagonal

    @cached_property
    def _dense_root(self) -> tuple[Array, Array]:
        """Independent levels outside the largest factor, and a root of their inverse."""
        scale = np.sqrt(self._diagonal)
        levelled = self._schur.toarray() / scale / scale.T
        root, order, rank, _ = lapack.dpstrf(levelled, tol=1e-10)
        rank = rank if levelled.diagonal().max() > 1e-10 else 0  # LAPACK trusts its first pivot
        kept = order[:rank] - 1
        return kept, invert_upper(np.triu(root[:rank, :rank])) / scale[kept]

    def _components(self, table: Any) -> int:
        """How many groups of levels no row connects."""
        from scipy.sparse.csgraph import connected_components

        # Linking each entry of a row to the next keeps the components and drops the first factor.
        follows = np.ones(len(table.indices), dtype=bool)
        follows[table.indptr[:-1]] = False
        size, after = table.shape[1], np.flatnonzero(follows)
        for links in (after[: 20 * size], after):  # a few links usually connect everything
            pairs = table.indices[links], table.indices[links - 1]
            graph = sparse.coo_array((np.ones(len(links)), pairs), shape=(size, size))
            found = connected_components(graph, directed=False)[0]
            if found == 1:
                break
        return int(found)

    @cached_property
    def rank(self) -> tuple[int, bool]:
        """The number of independent dummies, and whether that is exact or an upper bound."""
        size = self.sizes[self.main]
        if not self.others:
            return size, True
        if len(self.others) == 1:
            return size + self.rest - self._components(self._crosstab), True
        if self.rest <= limits.ABSORBED_DENSE:
            return size + len(self._dense_root[0]), True
        redundant = sum(
            max(self._components(self._table(i, j)) for i in [self.main, *self.others[:at]])
            for at, j in enumerate(self.others)
        )
        return size + self.rest - redundant, False

    @cached_property
    def null_effects(self) -> list[Array]:
        """Random effects that cancel in every row, and so in each row that the data identifies."""
        if not self.others:
            return [np.zeros(self.sizes[0])]
        probe = np.random.default_rng(0).normal(size=(self.rest, 1))
        size = np.sqrt(_dots(probe, probe * self._diagonal))
        rest = probe - self._conjugate_gradients(self._schur_times(probe), size)
        return [effect[:, 0] for effect in self._in_order(-(self._shares @ rest), rest)]

    @cached_property
    def singletons(self) -> Array:
        """Rows that an effect of their own fits exactly, and those left alone by removing them."""
        alone = np.zeros(self.count, dtype=bool)
        rows: Array | slice = slice(None)
        while True:
            before = np.count_nonzero(alone)
            for codes, size, totals in zip(self.codes, self.sizes, self.totals):
                whole = self.weights is None and not before
                single = (totals if whole else np.bincount(codes[rows], minlength=size)) == 1
                if single.any():
                    alone |= single[codes]
            if np.count_nonzero(alone) == before:
                return alone
            rows = np.flatnonzero(~alone)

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
            order, step = np.argsort(main), max(1, 4_000_000 // self.rest)
            firsts = range(0, self.sizes[self.main], step)
            for first, rows in zip(
                firsts, np.split(order, np.searchsorted(main[order], firsts[1:]))
            ):
                shares, at = self._shares[first : first + step], main[rows] - first
                mixed = shares @ inverse
                result[rows] += shares.multiply(mixed).sum(axis=1)[at]
                result[rows] -= 2 * sum(mixed[at, level[rows]] for level in levels)
        return result if self.weights is None else result * self.weights
