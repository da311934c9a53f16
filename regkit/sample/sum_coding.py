"""The coding of type III tests."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import reduce

import numpy as np
from scipy import sparse

from regkit.arrays import Array
from regkit.formula.design import Design
from regkit.formula.layout import Piece
from regkit.linalg.moments import Coding
from regkit.runtime import cached_property
from regkit.sample.protocol import Sample


@dataclass(frozen=True, eq=False)
class _SumCoded(Design):
    """Sum-to-zero contrasts that, within each level of a nest, span just the levels found there."""

    counts: Array | None = None  # not zero for the raw columns that some row fills

    @cached_property
    def coding(self) -> Coding:
        plain = super().coding
        nested = [(n, p) for n, p in enumerate(self.pieces) if self._nests(p)]
        if self.counts is None or not nested:
            return plain
        matrix = sparse.lil_array(plain.matrix)
        for number, piece in nested:
            sizes = [self.variables[i].size for i in piece.factors]
            places = np.reshape(
                self.layout.places(number, list(map(range, sizes))), sizes, order="F"
            )
            columns = np.unique(plain.matrix[places.ravel()].indices)
            columns = columns.reshape(np.subtract(sizes, piece.reduced), order="F")
            for nest in np.ndindex(*(1 if r else size for size, r in zip(sizes, piece.reduced))):
                at = tuple(slice(None) if r else n for n, r in zip(nest, piece.reduced))
                found = self.counts[places[at]] > 0
                parts = [
                    _sum_contrasts(found.any(axis=tuple(set(range(found.ndim)) - {axis})))
                    for axis in range(found.ndim)
                ]
                matrix[np.ix_(places[at].ravel(), columns[at].ravel())] = reduce(np.kron, parts)
        return replace(plain, matrix=matrix.tocsr())

    def _nests(self, piece: Piece) -> bool:
        """Whether the piece has contrasts within the levels of another factor, as A/B has."""
        coded = [r for i, r in zip(piece.factors, piece.reduced) if self.variables[i].levels]
        bases = any(
            r and not self.variables[i].levels for i, r in zip(piece.factors, piece.reduced)
        )
        lone = any(r and self.variables[i].size < 2 for i, r in zip(piece.factors, piece.reduced))
        return any(coded) and not (all(coded) or bases or lone)


def _sum_contrasts(found: Array) -> Array:
    matrix = np.eye(len(found))[:, :-1] * found[:-1]
    if found.any():
        matrix[np.flatnonzero(found)[-1]] -= found[:-1]
    return matrix


def sum_coded(design: Design, sample: Callable[[], Sample]) -> Design | None:
    """The design with sum-to-zero contrasts, where the coding could change a type III test."""
    terms, variables = design.formula.terms, design.variables
    if design.formula.intercept and not any(
        t[1:] and any(variables[i].spans for i in t) for t in terms
    ):
        return None
    parts = {f.name: getattr(design, f.name) for f in fields(Design)}
    parts["sum_to_zero"] = True
    rows = sample().under(sample()) if design.formula.absorbed else sample()
    return _SumCoded(**parts, counts=rows.moments.gram.diagonal())
