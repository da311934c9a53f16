"""How the error variance changes from row to row, for predictions of new observations."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from regkit.arrays import Array
from regkit.data.columns import DATE, NUMBER
from regkit.formula.design import Design
from regkit.linalg.factor import squared_norms
from regkit.linalg.log_variance import broken_line, fit_log_variance, whitening
from regkit.records import Record
from regkit.sample.rows import Rows

# So many distinct rows pin the function down; from more, that many are picked by their values.
_MOST_ROWS = 20_000
# A wider model's variance follows its fitted value alone; likewise with more numeric columns.
_MOST_COLUMNS, _MOST_NUMBERS = 300, 40
# Large enough to scatter rows evenly, and small enough that rounding hardly reorders them.
_SCATTER = 997.0, 613.0
# Copies of a row have keys this close, whatever order the products were summed in.
_SAME_KEY = 1e-11
# A row with less than this of its variance left in its residual says nothing of it.
_LEAST_LEFT = 1e-6
# A curve that changes the variance by less than this share is left out.
_FLAT = 1e-9
_FITTED, _WEIGHT = "(fitted value)", "(log weight)"


@dataclass(frozen=True, eq=False)
class VarianceFunction(Record):
    """The log of a row's variance times its weight: linear in the raw columns, plus broken lines
    in some numbers, and never beyond the range that the fitted rows have."""

    constant: float
    linear: Array
    names: tuple[str, ...]
    curves: tuple[Array, ...]  # for each name, a row of knots and one of values
    bounds: tuple[float, float]
    doubt: float = 0.0  # the mean squared error of the logarithm

    def __call__(self, fit: Any, rows: Rows, weights: Array | float) -> Array:
        logs = self.constant + rows.each(lambda _, block: block.times(self.linear), plain=True)
        for name, curve in zip(self.names, self.curves):
            logs += np.interp(_number(name, fit, rows, weights), *curve)
        return np.exp(logs.clip(*self.bounds)) / weights


def _numbers(design: Design) -> list[str]:
    """The data's columns that enter as numbers, in whatever form."""
    numeric = {c for v in design.variables[1:] if v.levels is None for c in v.expression.columns}
    names = sorted(name for name in numeric if design.kinds[name] in (NUMBER, DATE))
    return [_FITTED, _WEIGHT, *(names if len(names) <= _MOST_NUMBERS else ())]


def _number(name: str, fit: Any, rows: Rows, weights: Array | float) -> Array:
    if name == _FITTED:
        raw = fit.design.coding.to_raw(fit.predictor.shifted)
        return rows.each(lambda _, block: block.times(raw), plain=True)
    if name == _WEIGHT:
        return np.broadcast_to(np.log(weights), rows.count)
    return rows.used(rows.table.column(name).numbers)


def _lowest(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The rows to keep, and their counts. Rows with one key are copies, and count as one row."""
    if len(keys) <= _MOST_ROWS:
        return np.arange(len(keys)), counts
    reach = _MOST_ROWS
    while True:
        reach = min(4 * reach, len(keys))
        low = np.argpartition(keys, reach - 1)[:reach]
        low = low[np.argsort(keys[low])]
        firsts = np.flatnonzero(np.diff(keys[low], prepend=-1) > _SAME_KEY)
        if len(firsts) > _MOST_ROWS or reach == len(keys):
            return low[firsts[:_MOST_ROWS]], np.add.reduceat(counts[low], firsts)[:_MOST_ROWS]


def _merged(a: Array, b: Array) -> Array:
    both = np.vstack([a, b])
    kept, counts = _lowest(both[:, 0], both[:, 1])
    both = both[kept]
    both[:, 1] = counts
    return both


def _picked(basis: Array, weighted: bool, fit: Any) -> Array:
    """For some rows: a key, a count, the square, one less the leverage, numbers and columns."""
    rows = fit.rows
    if not rows.count:
        return np.zeros((0, 4 + len(_numbers(fit.design)) + basis.shape[1]))
    weights, residuals = fit.new_weights(rows, None) if weighted else 1.0, fit.residuals()
    numbers = [_number(name, fit, rows, weights) for name in _numbers(fit.design)]
    known, unit, fitted = fit.factor.columns, math.sqrt(fit.ssr / fit.nobs), 0.0
    if not fit.absorbed:  # which leaves no means or total weight
        unit = math.sqrt(fit.ssr / known.weight)
        fitted = numbers[0] - (known.means - known.shift)[:-1] @ fit.predictor.shifted
    keys = (_SCATTER[0] * residuals + _SCATTER[1] * fitted) / unit % 1
    repeats = np.ones(rows.count) if rows.frequencies is None else rows.frequencies
    kept, counts = _lowest(keys, repeats)
    left = np.ones(len(kept))
    if fit.sampling is not None and basis.size:
        left -= squared_norms(rows.prepared(kept, None)[0].times(basis)) / repeats[kept]
    columns = rows.block(rows.at(kept), rows.shift).times(basis)
    squares = (residuals**2 * weights)[kept]
    return np.column_stack(
        [keys[kept], counts, squares, left, *(n[kept] for n in numbers), columns]
    )


def variance_function(fit: Any, weighted: bool) -> VarianceFunction | None:
    """Given the rows' weights, or without them. None if the residuals say nothing."""
    if not fit.ssr or fit.df_resid <= 0:
        return None
    fit.source.verify()
    width = len(fit.params) if len(fit.params) <= _MOST_COLUMNS else 0
    to_raw, names = fit.design.coding.to_raw, _numbers(fit.design)
    basis = fit.to_basis if fit.sampling and width else to_raw(np.eye(len(fit.params), width))
    found = fit.reduce("The variance of a new row", partial(_picked, basis, weighted), _merged)
    found = found[found[:, 3] > _LEAST_LEFT]
    counts, squares, numbers = found[:, 1], found[:, 2] / found[:, 3], found[:, 4:].T
    if not squares.any():
        return None
    # Parameters whose leverage is not known row by row, such as absorbed effects, share it evenly.
    squares *= (fit.nobs - basis.shape[1] * bool(fit.sampling)) / fit.df_resid
    columns, lines = numbers[len(names) :].T, {}
    turn = whitening(columns, counts)
    blocks = [columns @ turn / math.sqrt(max(turn.shape[1], 1))]
    for name, values in zip(names, numbers):
        if line := broken_line(values, counts):
            lines[name] = line
            blocks.append(np.column_stack([np.interp(values, line[0], w) for w in line[1].T]))
    constant, slopes, doubt = fit_log_variance(blocks, squares, counts)
    logs = constant + sum(block @ own for block, own in zip(blocks, slopes))
    curves = {
        name: np.array([knots, waves @ own])
        for (name, (knots, waves)), own in zip(lines.items(), slopes[1:])
        if np.abs(own).max() > _FLAT
    }
    linear = basis @ (turn @ slopes[0]) / math.sqrt(max(turn.shape[1], 1))
    bounds = float(np.min(logs)), float(np.max(logs))
    return VarianceFunction(constant, linear, tuple(curves), tuple(curves.values()), bounds, doubt)
