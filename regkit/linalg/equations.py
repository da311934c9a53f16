"""The normal equations of absorbed effects, which need sums by level and no rows.

The largest factor is eliminated exactly. The others solve its Schur complement, on the sparse
table of how often two levels meet: by conjugate gradients, or by a sparse factorisation where
those are slow. The complement is singular, and each method has to keep rounding out of its null
space, where it would grow.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.linalg.block import Dummies, indicator_matrix
from regkit.linalg.factor import invert_upper
from regkit.linalg.links import Links, components
from regkit.linalg.trends import block_inverses
from regkit.runtime import cached_property, in_threads

T = TypeVar("T")
U = TypeVar("U")

# The residual of the normal equations, relative to the effects: coefficients keep ten digits.
TOLERANCE = 1e-11
# Enough for a sum of squares, whose error is the square of that in the effects.
FOR_SQUARES = 1e-8
# Slow progress means weak links, across which a small residual is a larger error. The aim is
# then this much lower, and the tolerance is what must be met if rounding stops short of it.
_WEAK_LINKS = 1e-4
# The same where progress is quick, but perhaps few rows link the levels.
_FEW_LINKS = 1e-2
MOST_ITERATIONS = 20_000
# Pairs of levels that meet, where the table is added up from parts: 1.2 GB.
MOST_PAIRS = 100_000_000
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
# The table's entries times the rows whose variance takes a solve each: about a minute.
_SOLVED_ENTRIES = 2e9
# So many solves cost less than a dense inverse.
_FEW_ROWS = 30
# A table with more than this share of its cells filled multiplies faster as a dense one.
_FILLED = 0.2
# Forming the complement beats iterating on the table: up to so many products for each of its
# entries, or so many columns of a dense one.
_CHEAP, _NARROW = 6, 100
# So many columns share one reading of the table, instead of the threads.
_MANY = 10
# Fewer entries than this do not repay threads.
_THREADED = 100_000


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def each(function: Callable[[T], U], items: Sequence[T], entries: int) -> list[U]:
    return list(in_threads(function, items, entries > _THREADED))


class Equations:
    """Those of several factors, each with `terms` columns for a level, as `Links` orders them.

    A subclass gives `blocks` and `_tabulate`. `plain` is the same columns without weights, which
    holds all that depends on the codes alone.
    """

    def __init__(self, sizes: Sequence[int], terms: Sequence[int], plain: "Equations | None"):
        self.sizes, self.terms, self.plain = list(sizes), list(terms), plain
        self.widths = [size * count for size, count in zip(sizes, terms)]
        self.main = int(np.argmax(self.widths))
        self.others = [i for i in range(len(sizes)) if i != self.main]
        self.starts = np.cumsum([0] + [self.widths[i] for i in self.others])
        self.rest, self.weighted = int(self.starts[-1]), plain is not None
        order = [self.main, *self.others]
        self.pairs = [(i, j) for at, i in enumerate(order) for j in order[at + 1 :]]
        self._factorable: bool | None = None
        self._linked: dict[tuple[int, int], Array] = {}

    @cached_property
    def blocks(self) -> Sequence[Array]:
        """For each factor, the cross-products of each level's columns."""
        raise NotImplementedError

    def _tabulate(self, i: int, j: int) -> sparse.csr_array:
        raise NotImplementedError

    @cached_property
    def tables(self) -> dict[tuple[int, int], sparse.csr_array]:
        return {pair: self._tabulate(*pair) for pair in self.pairs}

    @cached_property
    def lone(self) -> Sequence[Array]:
        """For each factor, the levels that make their rows singletons: one for each such row."""
        assert self.plain is not None
        return self.plain.lone

    @property
    def totals(self) -> list[Array]:
        """For each factor, the weight of each level."""
        return [block[0, 0] for block in self.blocks]

    @cached_property
    def _inverses(self) -> Array:
        return block_inverses(self.blocks[self.main])[0]

    def _divided(self, sums: Array) -> Array:
        """The largest factor's effects, if it stood alone."""
        if self.terms[self.main] == 1:
            return (sums.T * self._inverses[0, 0]).T
        parts = np.ascontiguousarray(sums.T).reshape(-1, *self._inverses.shape[1:])
        return np.einsum("ijl,kjl->kil", self._inverses, parts).reshape(sums.T.shape).T

    def effects(self, level_sums: Sequence[Array], tolerance: float = TOLERANCE) -> list[Array]:
        """Each factor's effects on some columns, from its weighted sums of them by level."""
        return self.projected(level_sums, tolerance)[0]

    def projected(
        self, level_sums: Sequence[Array], tolerance: float = TOLERANCE, gram: Array | None = None
    ) -> tuple[list[Array], Array]:
        """The effects and, given the columns' cross-products, the part that they explain."""
        main = self._divided(level_sums[self.main])
        explained = main.T @ level_sums[self.main] if gram is not None else np.zeros(0)
        if not self.others:
            return [main], explained
        own = np.concatenate([level_sums[i] for i in self.others])
        size = np.sqrt(
            np.abs(_dots(main, level_sums[self.main])) + _dots(own, own / self._diagonal)
        )
        if gram is not None:  # sums that cancel keep the rounding of their parts
            size = np.sqrt(gram.diagonal())
        right = own - self._crosstab.T @ main
        rest = self._solve(right, size, tolerance)
        moved = self._crosstab @ rest
        back = self._divided(moved)
        if gram is not None:  # in the form whose error is the square of the solution's
            mixed = rest.T @ right
            explained += mixed + mixed.T - (rest.T @ (self._among_others @ rest) - moved.T @ back)
        main -= back
        return self._in_order(main, rest), (explained + explained.T) / 2

    def _in_order(self, main: Array, rest: Array) -> list[Array]:
        effects = np.split(rest, self.starts[1:-1])
        effects.insert(self.main, main)
        return effects

    @cached_property
    def _crosstab(self) -> sparse.csr_array:
        tables = [self.tables[self.main, i] for i in self.others]
        return tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")

    @cached_property
    def _among_others(self) -> sparse.csr_array:
        blocks = {(i, i): _by_level(self.blocks[i]) for i in self.others}
        if len(blocks) == 1:
            return blocks.popitem()[1]
        for at, i in enumerate(self.others):
            for j in self.others[:at]:
                blocks[j, i] = self.tables[j, i]
                blocks[i, j] = blocks[j, i].T
        rows = [[blocks[i, j] for j in self.others] for i in self.others]
        return sparse.block_array(rows, format="coo").tocsr()

    @cached_property
    def _diagonal(self) -> Array:
        found = np.concatenate([self.blocks[i].diagonal().T.ravel() for i in self.others])
        return np.where(found > 0, found, 1.0)[:, None]  # a column of zeros stays out by itself

    @cached_property
    def _shares(self) -> sparse.csr_array:
        """For each level of the largest factor, the share of its weight in each other level."""
        return _by_level(self._inverses) @ self._crosstab

    @cached_property
    def _schur(self) -> sparse.csc_array:
        if self._is_filled:
            table = self._crosstab.toarray()
            return sparse.csc_array(self._among_others - table.T @ self._divided(table))
        return (self._among_others - self._crosstab.T @ self._shares).tocsc()

    def _schur_times(self, vectors: Array) -> Array:
        def times(some: Array) -> Array:
            return among @ some - crosstab.T @ self._divided(crosstab @ some)

        if "_schur" in self.__dict__ and self._schur.nnz < self._crosstab.nnz:
            return self._schur @ vectors
        among, crosstab = self._among_others, self._crosstab
        if crosstab.nnz <= _THREADED or vectors.shape[1] > _MANY:
            return times(vectors)
        return np.column_stack(each(times, list(vectors.T.copy()), crosstab.nnz))

    def _components(self, i: int, j: int) -> Array:
        """For each level of factor j, its group among those that factor i does not connect."""
        linked = (self.plain or self)._linked
        if (i, j) not in linked:
            linked[i, j] = components(self.tables[i, j], self.sizes[i], self.sizes[j])
        return linked[i, j]

    @cached_property
    def _groups(self) -> Array:
        """Each other level's component. Shifting one, and the largest factor back, changes no row:
        with two factors and no slopes, that is the whole null space. Slopes are in group 0."""
        found, first = np.zeros(self.rest, dtype=np.intp), 1
        for start, i in zip(self.starts, self.others):
            labels = self._components(self.main, i)
            found[start : start + len(labels)] = first + labels
            first += int(labels.max()) + 1
        return found

    @cached_property
    def _group_means(self) -> sparse.csc_array:
        weights = self._diagonal[:, 0]
        totals = np.bincount(self._groups, weights)
        shares = weights / totals[self._groups] * (self._groups > 0)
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
            scaled = self._by_own_diagonal
            aim = _FEW_LINKS * enough if scaled else enough
            solution, left = self._conjugate_gradients(right, aim, enough, quick, scaled)
            if (left <= aim).all():
                return solution
        aim, remaining = _WEAK_LINKS * enough, MOST_ITERATIONS - quick
        if self._can_factor():
            solution, left = self._refine(right, aim, remaining)
        else:
            solution, left = self._conjugate_gradients(
                right, aim, enough, remaining, self._preconditioner
            )
        # Along a chain the effects outgrow the columns, and so does their rounding.
        size = np.maximum(size, self._lengths(solution * self._diagonal))
        if (left <= max(tolerance, TOLERANCE) * size).all():
            return solution
        raise RegkitError(
            f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations: their "
            "levels are too weakly linked. Absorb fewer factors, or write the smallest as C(...)."
        )

    def _conjugate_gradients(
        self,
        right: Array,
        aim: Array,
        enough: Array,
        iterations: int,
        precondition: Callable[[Array], Array] | None,
    ) -> tuple[Array, Array]:
        """The best solution met, and the length of its residual."""
        weak = precondition is not None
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
            guess = precondition(residual) if precondition else residual / self._diagonal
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
    def _by_own_diagonal(self) -> Callable[[Array], Array] | None:
        """Where the complement is quick to form, as when few workers move, its own diagonal: that
        leaves out the rows that link nothing."""
        narrow = self.rest <= _NARROW and self._is_filled
        if not narrow and self._products > _CHEAP * self._crosstab.nnz:
            return None
        own = np.abs(self._schur.diagonal()[:, None]) + _FOREST_RIDGE * self._diagonal
        return partial(np.multiply, 1 / own)

    @cached_property
    def _preconditioner(self) -> Callable[[Array], Array]:
        """The complement's diagonal, and a forest of its strongest links within each factor: that
        factors without fill, and holds the links that uneven weights make dominant."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        if not self._can_form or self.terms[self.main] > 1:  # slopes give links of either sign
            return partial(np.multiply, 1 / self._diagonal)
        upper = sparse.triu(self._schur, 1, format="coo")
        factor = np.repeat(self.others, np.diff(self.starts))
        constant = self._groups > 0
        alike = (factor[upper.row] == factor[upper.col]) & constant[upper.row] & constant[upper.col]
        upper.data[~alike] = 0.0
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
    def _products(self) -> float:
        """The multiplications that forming the complement takes."""
        met = np.diff(self._crosstab.indptr).astype(float)
        return float(np.einsum("i,i", met, met))

    @property
    def _can_form(self) -> bool:
        return self._products <= _DIRECT_PRODUCTS

    @property
    def _is_filled(self) -> bool:
        return self._crosstab.nnz > _FILLED * self.widths[self.main] * self.rest

    def _can_factor(self) -> bool:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        plain = self.plain or self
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
        least = _WEIGHTED_PIVOT if self.weighted else _PIVOT
        root, order, rank, _ = lapack.dpstrf(levelled, tol=least)
        rank = rank if levelled.diagonal().max() > least else 0  # LAPACK trusts its first pivot
        if self.weighted:
            rank = min(rank, self.rank[0] - int((self.plain or self)._live(self.main).sum()))
        kept = order[:rank] - 1
        return kept, invert_upper(np.triu(root[:rank, :rank])) / scale[kept]

    def _live(self, i: int) -> Array:
        return self.blocks[i].diagonal().T > 0

    @property
    def _is_graph(self) -> bool:
        """Whether connected components tell all that is redundant."""
        return len(self.others) == 1 and max(self.terms) == 1

    @cached_property
    def rank(self) -> tuple[int, bool]:
        """The number of independent columns, and whether that is exact or an upper bound."""
        if self.plain is not None and not self._is_graph:
            return self.plain.rank
        size = int((self.plain or self)._live(self.main).sum())
        if not self.others:
            return size, True
        if not self._is_graph and self.rest <= limits.ABSORBED_DENSE:
            return size + len(self._dense_root[0]), True
        groups = [
            [self._components(i, j).max() + 1 for i, k in self.pairs if k == j] for j in self.others
        ]
        slopes = sum(int(self._live(i)[1:].sum()) for i in self.others)
        levels = sum(self.sizes[i] for i in self.others)
        return size + levels + slopes - int(sum(map(max, groups))), self._is_graph

    @cached_property
    def null_effects(self) -> list[Array]:
        """Random effects that cancel in every row, and so in each row that the data identifies."""
        if self.plain is not None and not self._is_graph:
            return self.plain.null_effects
        if not self.others:
            return [np.zeros(self.widths[0])]
        rest = np.random.default_rng(0).normal(size=(self.rest + 1, 1))
        if self._is_graph:
            rest = rest[self._groups]
        else:
            rest = rest[1:]
            size = self._lengths(rest * self._diagonal)
            rest -= self._solve(self._schur_times(rest), size, TOLERANCE)
        return [part[:, 0] for part in self._in_order(-self._divided(self._crosstab @ rest), rest)]

    def variances(self, rows: Links, any_number: bool = False) -> Array:
        """For any rows that the data identifies, the variance of the sum of their effects, over
        the dispersion. Times its weight, that is the leverage of a fitted row."""
        entries = sum(table.nnz for table in self.tables.values())
        most = max(_FEW_ROWS, int(_SOLVED_ENTRIES / max(entries, 1)))
        if not self.others or "_inverse" in self.__dict__:
            return self._by_inverse(rows)
        if self.rest <= limits.ABSORBED_DENSE and rows.count > _FEW_ROWS:
            return self._by_inverse(rows)
        if rows.count > most and not any_number:
            raise RegkitError(
                f"With {self.rest:,} levels outside the largest absorbed factor (over "
                f"{limits.ABSORBED_DENSE:,}), each row's variance takes a solve, and the limit "
                f"here is {most:,} rows. Ask for fewer rows, or absorb fewer factors."
            )
        return self.by_solving(rows, FOR_SQUARES)

    def by_solving(self, rows: Links, tolerance: float = TOLERANCE) -> Array:
        """`variances`, by a solve for each row."""
        if not self.others:
            return self._by_inverse(rows)
        result, step = np.empty(rows.count), max(1, _WORKSPACE // sum(self.widths))
        for first in range(0, rows.count, step):
            some = slice(first, min(first + step, rows.count))
            sums = [np.zeros((width, some.stop - first)) for width in self.widths]
            for i, part in enumerate(sums):
                for own in rows.dummies(i, some):
                    part[own.start + own.codes, np.arange(part.shape[1])] = _values(own)
            result[some] = sum(map(_dots, sums, self.effects(sums, tolerance)))
        return result

    @cached_property
    def _inverse(self) -> Array:
        kept, root = self._dense_root
        inverse = np.zeros((self.rest, self.rest))
        inverse[np.ix_(kept, kept)] = root @ root.T
        return inverse

    def _by_inverse(self, rows: Links) -> Array:
        main, size = rows.dummies(self.main), self.sizes[self.main]
        codes, values = main[0].codes, [_values(own) for own in main]
        terms = [(s, t) for s in range(len(main)) for t in range(len(main))]
        result = np.zeros(rows.count)
        result += sum(self._inverses[s, t][codes] * values[s] * values[t] for s, t in terms)
        if not self.others:
            return result
        others = [
            (start + own.start + own.codes, _values(own))
            for start, i in zip(self.starts, self.others)
            for own in rows.dummies(i)
        ]
        result += sum(self._inverse[a, b] * u * v for a, u in others for b, v in others)
        levels, places = np.unique(codes, return_inverse=True)
        order, step = np.argsort(places), max(1, _WORKSPACE // (self.rest * len(main)))
        firsts = range(0, len(levels), step)
        for first, some in zip(firsts, np.split(order, places[order].searchsorted(firsts[1:]))):
            chosen, at = levels[first : first + step], places[some] - first
            shares = [self._shares[t * size + chosen] for t in range(len(main))]
            mixed = [part @ self._inverse for part in shares]
            for s, t in terms:
                both = values[s][some] * values[t][some]
                result[some] += shares[s].multiply(mixed[t]).sum(axis=1)[at] * both
            for part, own in zip(mixed, values):
                result[some] -= 2 * own[some] * sum(part[at, a[some]] * u[some] for a, u in others)
        return result


def _values(own: Dummies) -> Array:
    return np.broadcast_to(1.0, len(own.codes)) if own.values is None else own.values


def _by_level(blocks: Array) -> sparse.csr_array:
    """Each level's small matrix, as one matrix of a factor's columns."""
    terms, _, size = blocks.shape
    columns = np.tile((np.arange(size)[:, None] + size * np.arange(terms)).ravel(), terms)
    starts = np.arange(0, len(columns) + 1, terms)
    parts = blocks.transpose(0, 2, 1).ravel(), columns.astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(parts, shape=(terms * size,) * 2)


class Tabulated(Equations):
    """Equations given by their sums, which add up over any parts of the rows."""

    def __init__(
        self,
        blocks: Sequence[Array],
        tables: Mapping[tuple[int, int], sparse.csr_array],
        plain: Equations | None = None,
    ) -> None:
        super().__init__([b.shape[2] for b in blocks], [len(b) for b in blocks], plain)
        self.blocks, self.tables = blocks, dict(tables)

    @classmethod
    def of(cls, equations: Equations) -> "Tabulated":
        return cls(equations.blocks, equations.tables)

    def __add__(self, other: "Tabulated") -> "Tabulated":
        tables = {pair: table + other.tables[pair] for pair, table in self.tables.items()}
        if sum(table.nnz for table in tables.values()) > MOST_PAIRS:
            raise RegkitError(
                f"Over {MOST_PAIRS:,} pairs of absorbed levels meet in the rows, which is too "
                "many to hold. Absorb fewer factors, or write the smallest as C(...)."
            )
        return Tabulated([a + b for a, b in zip(self.blocks, other.blocks)], tables)
