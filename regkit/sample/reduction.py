"""From a sample to its factor, by the quickest way that is accurate."""

import operator
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.formula.design import Design
from regkit.linalg import extended
from regkit.linalg.extended import Pair
from regkit.linalg.factor import (
    Columns,
    Factor,
    Triangle,
    careful_triangle,
    quick_triangle,
    rounding,
    row_factor,
    squared_norms,
)
from regkit.linalg.moments import Coding, Moments, exact_gram
from regkit.sample.protocol import Sample
from regkit.sample.rows import Rows

ExactGram = Callable[[], Pair]
# The rounding of exact sums over a norm: a fixed part, and one for each root of a row.
_OF_SUMS, _OF_ROWS = 1e-13, 2e-15
_FINE_INFLATION = 1e9
_MANY = 10_000  # rows, below which exact sums take no time worth saving


def _noise(norms: Array, shift: Array, count: int) -> Array:
    """For each raw column, the larger of its own rounding and that of the exact sums."""
    return rounding(norms, shift, _OF_SUMS + _OF_ROWS * count**0.5)


def _columns(
    coding: Coding, sums: Array, shift: Array, noise: Array, intercept: bool, count: int
) -> Columns:
    """From the raw columns' weighted sums, shifts and noise."""
    weight, shift = float(sums[0]), coding.columns(shift)
    means = coding.columns(sums) / (weight or 1.0) + shift
    return Columns(shift, coding.bound(noise), means, intercept, count, weight)


def triangulate(
    moments: Moments,
    coding: Coding,
    intercept: bool,
    exact: ExactGram,
    whole: Moments,
    noise: Array | None = None,
    fine: ExactGram | None = None,
) -> Triangle:
    """Factor the coded columns. `exact` is asked for raw cross-products only if need be.

    `whole` is the sample that the moments are all or part of, which sets the noise of its sums.
    `fine` sums serve in place of the exact ones if plain sums lose at most nine digits.
    """
    if noise is None:
        noise = _noise(whole.norms, whole.shift, whole.count)
    columns = _columns(coding, moments.gram[0], moments.shift, noise, intercept, moments.count)
    triangle = quick_triangle(square := coding.square(moments.gram), columns)
    if triangle is not None:
        return triangle
    if fine and quick_triangle(square, columns, _FINE_INFLATION):
        exact = fine
    del square  # which may be large
    high, low = coding.exact_square(exact())
    norms = np.sqrt(np.abs(high.diagonal()))
    return careful_triangle(lambda a, b: (high[a:b, a:], low[a:b, a:]), norms, columns, coding)


def _extended(sample: Sample, fine: bool = False) -> Pair:
    return exact_gram(sample.reduce(operator.methodcaller("exact_sums", sample.moments, fine)))


def exact_of(sample: Sample) -> ExactGram:
    return cache(partial(_extended, sample))


def wide_rows(sample: Sample) -> Rows | None:
    """The rows, if they are a smaller summary than their cross-products."""
    wide = isinstance(sample, Rows) and sample.design.layout.width > max(sample.count, 100)
    return sample.in_memory("This") if wide else None


def _coded_rows(rows: Rows, raw: Array, coding: Coding, intercept: bool) -> tuple[Array, Columns]:
    noise = rows.noise
    if noise is None:
        noise = _noise(np.sqrt(squared_norms(raw.T)), rows.shift, len(raw))
    sums = np.einsum("i,ij->j", raw[:, 0], raw)
    return coding.columns(raw), _columns(
        coding, sums, rows.shift, noise, intercept, round(len(raw) * rows.nobs / rows.count)
    )


def factor_of_rows(rows: Rows, raw: Array) -> Factor:
    """The factor of some of the rows of ``rows.matrix()``."""
    design = rows.design
    return row_factor(*_coded_rows(rows, raw, design.coding, design.formula.intercept))


def triangle_of(
    sample: Sample, coding: Coding | None = None, exact: ExactGram | None = None
) -> Triangle:
    """The triangle of the design's columns, or of those that another `coding` picks."""
    intercept = coding is None and sample.design.formula.intercept
    coding = coding or sample.design.coding
    if (rows := wide_rows(sample)) is None:
        exact, whole = exact or partial(_extended, sample), sample.moments
        fine = partial(_extended, sample, True) if sample.count > _MANY else None
        return triangulate(whole, coding, intercept, exact, whole, sample.noise, fine)
    matrix, columns = _coded_rows(rows, rows.matrix(), coding, intercept)
    zeros = np.zeros_like(matrix)

    def panel(a: int, b: int) -> Pair:
        return extended.cross((matrix[:, a:b], zeros[:, a:b]), (matrix[:, a:], zeros[:, a:]))

    return careful_triangle(panel, np.sqrt(squared_norms(matrix.T)), columns, coding)


def factor_of(sample: Sample) -> Factor:
    """The smallest factor: a triangle, or the rows where there are more columns."""
    rows = wide_rows(sample)
    return triangle_of(sample) if rows is None else factor_of_rows(rows, rows.matrix())


def totals(sample: Sample, factor: Factor) -> tuple[float, float, bool]:
    """The response's sums of squares about its mean and about zero, and whether the model's
    columns span a constant."""
    design, response = sample.design, factor.matrix[:, -1]
    if design.formula.absorbed:
        place = design.layout.response
        assert sample.absorption is not None and sample.noise is not None
        (total, squares), weight = sample.response_sums, float(sample.absorption.totals[0].sum())
        centred = sample.moments.gram[place, place] + squares - total**2 / weight
        centred = centred if centred > sample.noise[place] ** 2 else 0.0
        return centred, centred + weight * (total / weight + sample.shift[place]) ** 2, True
    if design.formula.intercept:
        centred = float(response[1:] @ response[1:])
        return centred, centred + factor.weight * float(factor.columns.means[-1]) ** 2, True
    exact, layout = exact_of(sample), design.layout
    mean_only = Coding(layout.width, np.array([0, layout.response]))
    centred = triangle_of(sample, mean_only, exact).ssr
    spans = design.spans_constant or (
        layout.width <= limits.COLUMNS and triangle_of(sample, _to_constant(design), exact).ssr == 0
    )
    return centred, float(response @ response), spans


def _to_constant(design: Design) -> Coding:
    """The model's columns, with the constant in place of the response."""
    coding = design.coding
    if coding.selection is not None:
        return Coding(coding.raw_width, np.append(coding.selection[:-1], 0))
    matrix = coding.matrix.tolil()
    matrix[design.layout.response, -1], matrix[0, -1] = 0.0, 1.0
    return Coding(coding.raw_width, matrix=matrix.tocsr())
