"""The factor: a small matrix that stands for the rows in every least-squares computation.

It comes from an ordinary Cholesky factorisation when that is shown to be accurate, and from one
in extended precision otherwise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from regkit.arrays import Array
from regkit.linalg import extended
from regkit.linalg.extended import Pair
from regkit.linalg.moments import Coding
from regkit.records import Record
from regkit.runtime import cached_property

# What storing a value may cost it, with room for a trip through a 15-digit text file.
ROUNDING = 16 * np.finfo(float).eps
_NO_VARIANCE = 1e-14  # of a mean square, from which the variance is a difference
_IN_NULL_SPACE = 1e-9  # the least rounding allowed along a null direction
# float32 blurs a column by this share of its norm, but never by more than this of its spread.
_SINGLE, _SINGLE_OF_SPREAD = 1e-6, 1e-4
_UNSEEN = 1e-2  # of the response's rounding
# Raw products square the condition number, which up to this inflation leaves eleven digits.
RAW_SUFFICES = 1e5


@dataclass(frozen=True)
class Columns(Record):
    """What is known of each model column, and last of the response, besides its products."""

    shift: Array  # subtracted from the column beforehand; zero unless a constant is fitted
    noise: Array  # the norm below which what is left of the column is rounding
    means: Array
    intercept: bool
    nobs: int
    weight: float  # the sum of the weights


@dataclass(frozen=True)
class Factor(Record):
    """A least-squares problem in compact form: what an estimator's ``solve`` is given.

    For any slopes ``b``, with the intercept (if any) at its best value, the weighted residual
    sum of squares over all rows equals ``sum((factor.y - factor.x @ b) ** 2)``.

    Attributes
    ----------
    x : ndarray
        A column for each coefficient but the intercept, and few rows.
    y : ndarray
        The response, to match.
    nobs : int
        The number of rows that the factor stands for.
    weight : float
        The sum of their weights; `nobs` without weights.
    scales : ndarray
        The population standard deviation of each column of `x`, or 1 where it is constant.

    Examples
    --------
    >>> class Plain(rk.Estimator):
    ...     def solve(self, factor: rk.Factor):
    ...         return np.linalg.lstsq(factor.x, factor.y, rcond=None)[0]
    >>> np.allclose(Plain("wage ~ educ", data).fit().params, small.params)
    True
    """

    matrix: Array  # the shifted model columns and the response; an intercept is column 0
    columns: Columns

    def __post_init__(self) -> None:
        self.matrix.flags.writeable = False

    @property
    def x(self) -> Array:
        first = int(self.columns.intercept)
        return self.matrix[first:, first:-1]

    @property
    def y(self) -> Array:
        return self.matrix[int(self.columns.intercept) :, -1]

    @property
    def nobs(self) -> int:
        return self.columns.nobs

    @property
    def weight(self) -> float:
        return self.columns.weight

    @cached_property
    def spreads(self) -> Array:
        """The population standard deviations of the columns of `x`, then of the response."""
        if self.columns.intercept:
            return np.sqrt(squared_norms(self.matrix[1:, 1:].T) / self.weight)
        squares = squared_norms(self.matrix.T) / self.weight
        variances = squares - self.columns.means**2
        return np.sqrt(np.where(variances > _NO_VARIANCE * squares, variances, 0.0))

    @property
    def scales(self) -> Array:
        return np.where(self.spreads > 0, self.spreads, 1.0)[:-1]

    def with_intercept(self, slopes: Array) -> Array:
        """Coefficients of the shifted columns, from one set of slopes or a row of them per set."""
        if not self.columns.intercept:
            return slopes
        top = self.matrix[0]
        constant = (top[-1] - slopes @ top[1:-1]) / top[0]
        return np.concatenate([constant[..., None], slopes], axis=-1)

    def unshifted(self, coefficients: Array) -> Array:
        """Coefficients of the shifted columns, as coefficients of the data's own."""
        shift, result = self.columns.shift, coefficients.copy()
        if self.columns.intercept:
            result[..., 0] += shift[-1] - coefficients @ shift[:-1]
        return result


@dataclass(frozen=True)
class Triangle(Factor):
    """A factor with a row for each independent column, and the least-squares solution."""

    kept: Array  # the model columns that do not depend on earlier ones
    inverse: Array  # of the triangle that those columns form
    shifted: Array  # the coefficients of the shifted columns, with zero for those not kept
    params: Array  # of the data's own columns, with NaN for those not kept
    intercept_loadings: Array | None = None  # where they took extended precision

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def coordinates(self) -> Array:
        """The response in the orthonormal basis of the kept columns."""
        return self.matrix[: self.rank, -1]

    @property
    def ssr(self) -> float:
        return float(self.matrix[-1, -1] ** 2) if len(self.matrix) > self.rank else 0.0

    @cached_property
    def aliased(self) -> Array:
        return np.flatnonzero(np.isnan(self.params))

    @cached_property
    def basis(self) -> Array:
        """Multiplies shifted model columns into orthonormal ones."""
        if self.rank == len(self.params):
            return self.inverse
        basis = np.zeros((len(self.params), self.rank))
        basis[self.kept] = self.inverse
        return basis

    @cached_property
    def loadings(self) -> Array:
        """Each coefficient of the data's own columns as a combination of the `coordinates`."""
        if not self.columns.intercept:
            return self.basis
        loadings = self.basis.copy()
        loadings[0] -= self.columns.shift[:-1] @ self.basis
        if self.intercept_loadings is not None:
            loadings[0] = self.intercept_loadings
        return loadings

    @cached_property
    def inflation(self) -> Array:
        """For each kept column, its squared norm over that of its part outside the others."""
        return squared_norms(self.matrix.T)[self.kept] * squared_norms(self.inverse)

    @cached_property
    def null_direction(self) -> tuple[Array, float] | None:
        """Coefficients that vanish on just the rows that the data identifies, and the rounding
        to allow in that. None if no column is collinear."""
        if not len(self.aliased):
            return None
        columns, aliased = self.columns, self.aliased
        rows = math.sqrt(columns.weight or columns.nobs)
        norms = np.sqrt(squared_norms(self.matrix.T))[aliased]
        sizes = np.where(
            norms > columns.noise[aliased], norms / rows, np.abs(columns.shift[aliased])
        )
        direction = np.zeros(len(self.params))
        # Fixed numbers with no simple relation, so that no row cancels them by chance.
        mix = 1 + np.log(np.arange(len(aliased)) + np.pi) * 1e3 % 1
        direction[aliased] = mix / np.where(sizes > 0, sizes, 1)
        direction[self.kept] = -self.dependence(aliased) @ direction[aliased]
        return direction, _IN_NULL_SPACE + 100 * float(
            np.abs(direction) @ columns.noise[:-1]
        ) / rows

    def centred_on(self, shifted: Array, params: Array) -> "Triangle":
        """This curvature, about other estimates: a loss's quadratic approximation there."""
        matrix = self.matrix[: self.rank].copy()
        matrix[:, -1] = matrix[:, :-1] @ shifted
        return replace(self, matrix=matrix, shifted=shifted, params=params)

    def dependence(self, columns: Array) -> Array:
        """How the given columns are made from the kept ones."""
        return self.inverse @ self.matrix[: self.rank, columns]


def squared_norms(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def rounding(norms: Array, shift: Array, relative: float) -> Array:
    """The noise in shifted columns of these norms, of which the first is the constant."""
    return np.maximum(ROUNDING * np.abs(shift) * norms[0], relative * norms)


def invert_upper(triangle: Array) -> Array:
    """Large work goes to numpy's BLAS: scipy ships its own, and their threads fight for cores."""
    size = len(triangle)
    if size <= 64:
        return lapack.dtrtri(triangle.T, lower=1)[0].T if size else triangle
    half, inverse = size // 2, np.zeros((size, size))
    top = inverse[:half, :half] = invert_upper(triangle[:half, :half])
    bottom = inverse[half:, half:] = invert_upper(triangle[half:, half:])
    inverse[:half, half:] = top @ -triangle[:half, half:] @ bottom
    return inverse


def quick_triangle(gram: Array, columns: Columns, allowance: float = 0.0) -> Triangle | None:
    """The factor by plain Cholesky, or None unless that is accurate.

    Cross-products lose as many digits as the largest variance inflation of ``[X y]`` has. The
    default allowance grows with the rows, as the cost of the careful way does: two digits for small
    samples, up to five.
    """
    squares, width = gram.diagonal(), len(gram)
    live = squares.nonzero()[0]
    if not squares[-1] > 0 or len(live) > columns.nobs:
        return None
    if len(live) < width:
        gram, squares = gram[np.ix_(live, live)], squares[live]
    try:
        root = np.linalg.cholesky(gram.T).T
    except np.linalg.LinAlgError:
        return None
    inverse = invert_upper(root)
    allowance = allowance or min(max(2.0 * columns.nobs, 1e2), 1e5)
    if not (squares * squared_norms(inverse)).max() <= allowance:
        return None
    if not (columns.noise[live] @ np.abs(inverse)).max() < 1:
        return None
    kept, matrix = live[:-1], root
    if len(live) < width:
        matrix = np.zeros((len(live), width))
        matrix[:, live] = root
    return solved(matrix, columns, kept, inverse[:-1, :-1])


def solved(matrix: Array, columns: Columns, kept: Array, inverse: Array) -> Triangle:
    """A factor with its solution, given the inverse of the triangle of the `kept` columns."""
    width = matrix.shape[1] - 1
    shifted, params = np.zeros(width), np.full(width, np.nan)
    shifted[kept] = params[kept] = inverse @ matrix[: len(kept), -1]
    if columns.intercept:
        params[0] += columns.shift[-1] - shifted @ columns.shift[:-1]
    return Triangle(matrix, columns, kept, inverse, shifted, params)


def careful_triangle(
    panel: Callable[[int, int], Pair], norms: Array, columns: Columns, coding: Coding
) -> Triangle:
    """The factor in extended precision, from rows of the Gram matrix as `panel` gives them.

    More of what is left is rounding in a column stored as float32, or made from such a one.
    """
    unit, width = extended.power_above(norms), len(norms)

    def levelled(start: int, stop: int) -> Pair:
        high, low = panel(start, stop)
        scale = np.outer(unit[start:stop], unit[start:])
        return high / scale, low / scale

    floors, whole = columns.noise.copy(), norms + np.abs(columns.shift) * columns.weight**0.5
    narrow, lost = np.minimum(_SINGLE * whole, _SINGLE_OF_SPREAD * norms), np.zeros(width)
    single, rounded, heirs = list(coding.single), list(coding.rounded), np.zeros(width, dtype=bool)
    floors[single] = np.maximum(floors, narrow)[single]
    lost[rounded], heirs[list(coding.stored)] = np.finfo(np.float32).eps * whole[rounded], True
    (high, low), live = extended.cholesky(
        levelled, columns.noise / unit, floors / unit, columns.nobs, lost / unit, heirs
    )
    floors[heirs] = np.maximum(floors, narrow)[heirs]
    kept = np.array([j for j in live if j < width - 1], dtype=np.intp)
    floors[kept] = columns.noise[kept]
    columns, rank = replace(columns, noise=floors), len(kept)
    root, shift = (high[:rank, kept], low[:rank, kept]), columns.shift[kept]
    inverse, loadings = invert_upper(root[0]), None
    if np.abs(inverse).max(initial=0) > 100:
        refined = extended.solve_upper(root, (np.eye(rank), np.zeros((rank, rank))))
        inverse = refined[0]
        if columns.intercept:
            unshift = np.append(1.0, -shift[1:]) / unit[kept]
            loadings = extended.cross(refined, (unshift, 0 * unshift))[0]
    coefficients, params = np.zeros(width - 1), np.full(width - 1, np.nan)
    if rank:
        solution = extended.solve_upper(root, (high[:rank, -1], low[:rank, -1]))
        value, rest = (part * (unit[-1] / unit[kept]) for part in solution)
        coefficients[kept] = params[kept] = value
        if columns.intercept:
            parts = [value[:1], rest[:1], columns.shift[-1:], -rest * shift]
            params[0] = math.fsum(np.concatenate([*parts, *extended.two_product(value, -shift)]))
    matrix = high * unit
    if len(live) == rank:  # in a perfect fit, a coefficient that moves nothing is zero
        params[np.abs(params) * whole[:-1] <= _UNSEEN * columns.noise[-1]] = 0.0
    _flatten_constants(matrix, columns)
    inverse = inverse / unit[kept, None]
    return Triangle(matrix, columns, kept, inverse, coefficients, params, loadings)


def _flatten_constants(matrix: Array, columns: Columns) -> None:
    """Standardising would blow up the rounding that is left of a constant column."""
    if columns.intercept:
        matrix[1:, np.sqrt(squared_norms(matrix[1:].T)) <= columns.noise] = 0.0


def row_factor(rows: Array, columns: Columns) -> Factor:
    """The factor of more columns than rows: the weighted rows themselves, centred."""
    if not columns.intercept:
        return Factor(rows, columns)
    constant = rows[:, 0] / np.linalg.norm(rows[:, 0])
    matrix = np.empty((len(rows) + 1, rows.shape[1]), order="F")
    matrix[0] = np.einsum("i,ij->j", constant, rows)
    np.multiply(constant[:, None], -matrix[0], out=matrix[1:])
    matrix[1:] += rows
    _flatten_constants(matrix, columns)
    return Factor(matrix, columns)
