"""Quantile regression on a sample, and its covariances as R's quantreg defines them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from regkit import limits
from regkit.arrays import Array
from regkit.errors import listing
from regkit.estimators.bread import Basis, OwnBread, between
from regkit.estimators.least_squares import refuse_absorbed
from regkit.fit import Covariance, Fit, SpannedFit
from regkit.linalg import quantile
from regkit.linalg.block import Block
from regkit.linalg.factor import Triangle, squared_norms
from regkit.linalg.reference import FixedDf
from regkit.linalg.simplex import ROUNDING, Programme, Vertex
from regkit.runtime import cached_property
from regkit.sample.medians import median, quantiles
from regkit.sample.predictor import Predictor
from regkit.sample.protocol import Sample
from regkit.sample.reduction import totals
from regkit.sample.rows import Rows
from regkit.sample.solving import collinearity, solve

# Two fits of a row this many roundings apart are the same.
_SAME = 1e3
# A coefficient with less than this share of a move between two minima takes no part in it.
_MOVES = 1e-7
# In the tails, estimates are near normal only with this many rows beyond for each coefficient.
_EXTREME, _ROWS_BEYOND = 0.099, 5
_NORMAL_975 = 1.959963984540054


def check_loss(residuals: Array, weights: Array | None, q: float) -> float:
    losses = residuals * (q - (residuals < 0))
    return float(losses.sum() if weights is None else losses @ weights)


def _lowest_quantile(values: Array, weights: Array | None, q: float) -> float:
    if weights is None:
        rank = max(math.ceil(q * len(values)) - 1, 0)
        return float(np.partition(values, rank)[rank])
    order = values.argsort()
    below = weights[order].cumsum()
    return float(values[order[below.searchsorted(q * below[-1])]])


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1.0)


class Problem:
    """A sample as a linear programme, which the fits of any quantiles share."""

    def __init__(self, rows: Rows, triangle: Triangle) -> None:
        self.rows, self.triangle = rows, triangle
        self.basis = basis = Basis.of(rows.design.coding.to_raw, triangle)
        rows.check_cells(rows.design.layout.response + 1 if basis.raw else triangle.rank)
        response = rows.response - rows.offset if rows.design.formula.offsets else rows.response
        # A mean would carry one wild response into the rounding of all the others.
        thinned = response[:: rows.count // 1000 + 1]
        self.origin = _lowest_quantile(thinned, None, 0.5) * triangle.columns.intercept
        matrix = None
        if basis.raw and rows.design.layout.cells and triangle.rank > 20:
            block, matrix = rows.block(rows.at(slice(0, rows.count)), rows.shift), basis.matrix
            square = matrix @ matrix.T
            norms = rows.each(lambda _, some: some.quadratic(square), plain=True)
        else:
            rows.check_cells(triangle.rank)
            block = Block(rows.each(lambda _, b: b.times(basis.matrix), triangle.rank, plain=True))
            norms = squared_norms(block.dense)
        weights = np.ones(rows.count) if rows.weights is None else rows.weights
        condition = math.sqrt(triangle.inflation.max(initial=1))
        noise = math.sqrt(triangle.weight) * (1 + condition / math.sqrt(rows.count))
        self.programme = Programme(
            block, matrix, response - self.origin, weights, np.sqrt(norms.clip(limits.SMALLEST)),
            ROUNDING * condition, ROUNDING * noise,
        )  # fmt: skip

    @classmethod
    def of(cls, sample: Sample) -> Self:
        refuse_absorbed(sample, "Quantile regression")
        rows = sample.in_memory("Quantile regression")
        return cls(rows, solve(rows).triangle)

    @cached_property
    def lean(self) -> Array:
        """What chooses among several minima: the lowest fitted values on average; then those most
        like the response; then fixed numbers. None depends on the rows' order or the units."""
        triangle = self.triangle
        level = _unit(triangle.columns.means[:-1] @ triangle.basis)
        if triangle.columns.intercept:
            level = np.eye(1, triangle.rank)[0]
        like = triangle.coordinates - level * (level @ triangle.coordinates)
        like = _unit(like) * (np.linalg.norm(like) > _SAME * triangle.columns.noise[-1])
        return level - 1e-3 * like + 1e-6 * np.sin(np.arange(1.0, triangle.rank + 1))

    def minimum(self, q: float) -> quantile.Minimum:
        if not self.triangle.rank:
            return quantile.Minimum(Vertex.start(np.zeros(0)), self.programme.response)
        return quantile.minimum(self.programme, q, self.lean)

    def square(self, weights: Array) -> Array:
        """The cross-products of the orthonormal columns under other weights."""
        return self.rows.total(lambda at, block: self.basis.square(block, weights[at]), plain=True)

    def fit(self, q: float) -> "QuantileFit":
        rows, triangle, programme, design = (
            self.rows,
            self.triangle,
            self.programme,
            self.rows.design,
        )
        found = self.minimum(q)
        coordinates, residuals = found.vertex.coordinates, found.residuals
        residuals[np.abs(residuals) <= programme.tolerance(coordinates)] = 0.0
        residuals[found.vertex.corners] = 0.0
        predictor = Predictor(triangle.basis @ coordinates, self.origin)
        params = predictor.unshifted(triangle.columns.shift[:-1], triangle.columns.intercept)
        reach = np.sqrt(squared_norms(triangle.loadings))
        params[np.abs(params) < programme.rounding * reach * np.linalg.norm(coordinates)] = 0.0
        params[triangle.aliased] = np.nan
        warnings = collinearity(design.names, triangle, False)
        other = quantile.other_minimum(programme, q, self.lean, found)
        if other is not None:
            move = other - coordinates
            moved = np.abs(triangle.loadings @ move) > _MOVES * reach * np.linalg.norm(move)
            names = listing([design.names[j] for j in np.flatnonzero(moved)], quote=False)
            warnings.append(
                f"The solution at q = {q:g} is not unique: ties let other values of {names} fit "
                "equally well. This is the one with the lowest fitted values."
            )
        loss, y, constant = check_loss(residuals, rows.weights, q), programme.response, True
        if not triangle.columns.intercept:
            constant = totals(rows, triangle)[2]
        null = check_loss(y - constant * _lowest_quantile(y, rows.weights, q), rows.weights, q)
        if not loss:
            warnings.append(
                f"The fit is perfect: {design.response} is an exact combination of the columns, "
                "so standard errors and tests are NaN."
            )
        tail = min(q, 1 - q)
        if tail < _EXTREME and tail * rows.nobs < _ROWS_BEYOND * triangle.rank:
            warnings.append(
                f"Only about {tail * rows.nobs:.2g} rows lie beyond q = {q:g}, too few for "
                "standard errors and tests to be trusted. Use a quantile nearer the middle."
            )
        sizes = np.abs(residuals[:: rows.count // 20_000 + 1])
        typical = median(sizes[sizes > 0], None) if sizes.any() else loss / triangle.weight
        sampling = QuantileSampling(
            triangle.centred_on(predictor.shifted, params),
            q * (1 - q) * typical**2 * triangle.weight / rows.nobs or math.nan,
            np.append(-predictor.shifted, 1.0),
            model_based=False,
        )
        sampling.kept["solved"] = Solved(self, found)
        return QuantileFit(
            rows, predictor, params, triangle.rank,
            measures={"loss": loss, "prsquared": 1 - loss / null if null else math.nan},
            sampling=sampling, method="QuantReg", details=(("Quantile", f"{q:g}"),),
            warnings=tuple(warnings), q=q, unique=other is None, has_constant=constant,
        )  # fmt: skip


class Solved(NamedTuple):
    problem: Problem
    minimum: quantile.Minimum


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileFit(SpannedFit):
    q: float
    unique: bool

    @property
    def kind(self) -> object:
        return self.method, self.q

    def losses(self, response: Array, index: Array) -> dict[str, Array]:
        return {"check_loss": (response - index) * (self.q - (response < index))}


def hall_sheather(q: float, count: int) -> float:
    """The bandwidth, as a share of the distribution; halved until it fits on both sides of q."""
    z = float(scipy.special.ndtri(q))
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    width = (_NORMAL_975**2 * 1.5 * density**2 / (2 * z * z + 1) / count) ** (1 / 3)
    while not width < min(q, 1 - q):
        width /= 2
    return width


def clustered_df(q: float, count: int, clusters: int) -> float:
    """Satterthwaite's, for the product of two estimates. The meat rests on the clusters that are
    expected to have a row beyond the quantile. The sparsity is a spacing of the ``2 h n`` rows
    between the two fits, so its square has ``h n`` degrees of freedom."""
    beyond = clusters * (1 - max(q, 1 - q) ** (count / clusters))
    return max(1 / (1 / max(beyond - 1, 1) + 1 / (hall_sheather(q, count) * count)), 1.0)


def _local_densities(solved: Solved, q: float) -> Array:
    """Each row's density at the quantile, from how far apart the fits on either side of it are.
    It is zero where they meet or cross."""
    problem, width = solved.problem, hall_sheather(q, solved.problem.rows.nobs)
    low, high = (
        quantile.neighbour(problem.programme, q + gap, problem.lean, solved.minimum, gap)
        for gap in (-width, width)
    )
    programme, ends = problem.programme, (low.vertex.coordinates, high.vertex.coordinates)
    gaps = programme.times(ends[1] - ends[0])
    rounding = _SAME * programme.rounding * np.linalg.norm(ends) * programme.norms
    return 2 * width / np.where(gaps > rounding, gaps, np.inf)


def _kernel_densities(solved: Solved, q: float) -> Array:
    """Powell's estimate, with a normal kernel over the weighted residuals."""
    rows, residuals = solved.problem.rows, solved.minimum.residuals
    weights = 1.0 if rows.precisions is None else rows.precisions
    residuals, counts, width = residuals * weights, rows.frequencies, hall_sheather(q, rows.nobs)
    centred = residuals - np.average(residuals, weights=counts)
    spread = math.sqrt(np.average(centred**2, weights=counts) * rows.nobs / max(rows.nobs - 1, 1))
    spread = min(spread, np.ptp(quantiles(residuals, counts, np.array([0.25, 0.75]))) / 1.34)
    width = np.ptp(scipy.special.ndtri([q - width, q + width])) * spread
    if not width:
        return np.zeros(rows.count)
    return np.exp(-0.5 * (residuals / width) ** 2) * (weights / width / math.sqrt(2 * math.pi))


def _slopes(solved: Solved, q: float) -> Array:
    """The loss's slope in each residual. Rows on the fit share what makes the scores sum to 0."""
    programme, residuals = solved.problem.programme, solved.minimum.residuals
    slopes, tied = q - (residuals < 0), np.flatnonzero(residuals == 0)
    slopes[tied] = 0.0
    weights = np.where(residuals == 0, programme.weights, 0.0)
    total = programme.cross(slopes * programme.weights)
    slopes[tied] = programme[tied].times(np.linalg.solve(solved.problem.square(weights), -total))
    return slopes


class _Kept(dict):
    """Work that covariances share, which is done again rather than pickled."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Kept, ()


@dataclass(frozen=True, eq=False)
class QuantileSampling(OwnBread):
    """The root is that of least squares, and `dispersion` gives only the errors' rough size."""

    own = ("nid", "kernel")

    @cached_property
    def kept(self) -> _Kept:
        return _Kept()

    def _solved(self, fit: Fit) -> tuple[Solved, float]:
        assert isinstance(fit, QuantileFit)
        if "solved" not in self.kept:
            again = Problem.of(fit.rows).fit(fit.q).sampling
            assert isinstance(again, QuantileSampling)
            self.kept.update(again.kept)
        return self.kept["solved"], fit.q

    @property
    def _size(self) -> float:
        """Puts scores and curvature in the units that the dispersion has."""
        root = self.root
        return math.sqrt(self.dispersion * root.nobs / root.weight) if self.dispersion > 0 else 0.0

    def scores(self, fit: Fit, where: slice, block: Block) -> tuple[Block, Array]:
        if "slopes" not in self.kept:
            weights = fit.rows.weights
            sizes = self._size if weights is None else self._size * np.sqrt(weights)
            self.kept["slopes"] = _slopes(*self._solved(fit)) * sizes
        return block, self.kept["slopes"][where].copy()

    def _curvature(self, fit: Fit, kind: str) -> tuple[Array, str]:
        solved, q = self._solved(fit)
        densities = (_local_densities if kind == "nid" else _kernel_densities)(solved, q)
        curvature = solved.problem.square(densities * solved.problem.programme.weights)
        way_out = "cov_type='kernel' or " * (kind == "nid")
        why = (
            f"The density of {fit.design.response} at q = {q:g} cannot be estimated for some or "
            "all coefficients: its values are tied there, or too few rows lie near. Errors and "
            f"tests that depend on it are NaN. Try {way_out}result.bootstrap()."
        )
        self.kept.pop("solved", None)  # it is as large as the data
        return curvature * self._size, why

    def bread(self, fit: Fit) -> tuple[Array, str]:
        return self._curvature(fit, "nid")  # quantreg's kernel is too wide for small samples

    def sandwich(self, fit: Fit, meat: Covariance) -> Covariance:
        assert isinstance(fit, QuantileFit)
        found = super().sandwich(fit, meat)
        found = replace(found, description=f"{found.description}; local sparsity")
        if meat.clusters is None:
            return found
        return replace(found, reference=FixedDf(clustered_df(fit.q, fit.nobs, meat.clusters)))

    def own_covariance(self, fit: Fit, kind: str) -> Covariance:
        (solved, q), rows, rank = self._solved(fit), fit.rows, self.root.rank
        squares = np.eye(rank)
        if rows.precisions is not None:
            squares = solved.problem.square(rows.precisions * rows.weights)
        name = "local sparsity (nid)" if kind == "nid" else "kernel density"
        meat = Covariance(
            description=f"{name}, Hall-Sheather bandwidth",
            inner=q * (1 - q) * self._size**2 * squares,
        )
        if not (rank and self.dispersion > 0):
            return meat
        curvature, why = self._curvature(fit, kind)
        return between(curvature, _with_exact_rows(solved, meat), why)


def _with_exact_rows(solved: Solved, meat: Covariance) -> Covariance:
    """A row with leverage 1 is on every quantile, and so says nothing of the density."""
    programme, rows, corners = (
        solved.problem.programme,
        solved.problem.rows,
        solved.minimum.vertex.corners,
    )
    leverage = programme.norms[corners] ** 2 * (
        1 if rows.precisions is None else rows.precisions[corners]
    )
    if not len(exact := np.sort(corners[leverage > 1 - _SAME * programme.rounding])):
        return meat
    why = (
        f"The model fits row {listing(map(rows.label, exact), quote=False)} exactly (leverage 1), "
        "whatever the quantile. Errors and tests that depend on it are NaN."
    )
    return replace(meat, unmeasured=programme.rows(exact).T, warnings=(why,))
