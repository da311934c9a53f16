"""The raw columns: every product of numbers, and every indicator before contrasts apply."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError
from regkit.formula.adapter import crossing
from regkit.formula.parsing import Formula
from regkit.formula.terms import Term
from regkit.formula.variables import Variable


class Piece(NamedTuple):
    """A product of variables within a term, each with all its columns or with contrasts."""

    term: int
    factors: Term
    reduced: tuple[bool, ...]


def pieces_of(formula: Formula, variables: Sequence[Variable], alone: bool) -> tuple[Piece, ...]:
    """How each term is coded: after the terms before it or, if `alone`, after its margins only."""
    spanning = frozenset(i for i, variable in enumerate(variables) if variable.spans)
    for term in formula.terms if len(spanning) > limits.CATEGORICALS_IN_TERM else ():
        if len(spanning.intersection(term)) > limits.CATEGORICALS_IN_TERM:
            raise RegkitError(
                f"{formula.label(term)} crosses more than {limits.CATEGORICALS_IN_TERM} "
                "categorical variables, the limit. Combine them into one column."
            )
    return _pieces(formula.terms, formula.intercept or bool(formula.absorbed), spanning, alone)


@lru_cache(maxsize=256)
def _pieces(
    terms: tuple[Term, ...], intercept: bool, spanning: frozenset[int], alone: bool
) -> tuple[Piece, ...]:
    # Each product of numeric variables, with the sets of factors already crossed with it.
    covered: set[tuple[frozenset[int], frozenset[int]]] = set()
    if intercept:
        covered.add((frozenset(), frozenset()))
    pieces = []
    for number, term in enumerate(terms):
        numeric, own = frozenset(term) - spanning, [i for i in term if i in spanning]
        subsets = {
            places: (numeric, frozenset([own[n] for n in places]))
            for size in range(len(own) + 1)
            for places in itertools.combinations(range(len(own)), size)
        }
        margins = tuple([places for places, key in subsets.items() if key in covered])
        if alone:
            margins = tuple([m for m in margins if len(m) < len(own)])
        covered.update([(numeric, frozenset(own))] if alone else subsets.values())
        parts = crossing(len(own), margins) if own[1:] else [[(0, bool(margins))] * len(own)]
        for part in parts:
            reduced = {own[n]: flag for n, flag in part}
            factors = tuple([i for i in term if i in reduced or i not in spanning])
            pieces.append(Piece(number, factors, tuple([reduced.get(i, False) for i in factors])))
    return tuple(pieces)


Product = tuple[tuple[int, int], ...]  # (variable, which of its columns), to be multiplied


class Cells(NamedTuple):
    """The indicators of some crossed factors, once for each product that multiplies them."""

    start: int
    size: int
    strides: tuple[tuple[int, int], ...]  # (variable, what its code counts for)
    products: list[Product]


class Layout:
    """Raw columns in order: the constant, dense products, the response, then indicators."""

    def __init__(self, pieces: Sequence[Piece], variables: Sequence[Variable]) -> None:
        self.pieces, self.variables = pieces, variables
        self.dense: list[Product] = []
        self.starts = [0] * len(pieces)
        crossed = []
        for number, piece in enumerate(pieces):
            if any(variables[i].levels is not None for i in piece.factors):
                crossed.append(number)
            else:
                self.starts[number] = len(self.dense) + 1
                self.dense.extend(self._products(piece))
        self.response = len(self.dense) + 1
        self.width = self.response + 1
        self.cells: list[Cells] = []
        for number in crossed:
            size, strides = 1, []
            for i in pieces[number].factors:
                if variables[i].levels is not None:
                    strides.append((i, size))
                    size *= variables[i].size
            self.cells.append(
                Cells(self.width, size, tuple(strides), self._products(pieces[number]))
            )
            self.starts[number] = self.width
            self.width += size * len(self.cells[-1].products)

    def _products(self, piece: Piece) -> list[Product]:
        numeric = [i for i in piece.factors if self.variables[i].levels is None]
        if len(numeric) == 1 and self.variables[numeric[0]].fields is None:
            return [((numeric[0], 0),)]
        choices = [[(i, j) for j in range(self.variables[i].size)] for i in reversed(numeric)]
        return [product[::-1] for product in itertools.product(*choices)]

    def places(self, number: int, chosen: Sequence[Sequence[int]]) -> list[int]:
        """The raw columns of a piece for chosen levels or columns, the first factor fastest."""
        factors = self.pieces[number].factors
        stride, strides = 1, {}
        for i in sorted(factors, key=lambda i: self.variables[i].levels is None):
            strides[i] = stride
            stride *= self.variables[i].size
        places = [self.starts[number]]
        for i, choice in zip(factors, chosen):
            places = [place + strides[i] * j for j in choice for place in places]
        return places

    def within(self, wider: "Layout") -> Array:
        """Where each raw column lies in a layout that has more levels."""
        places = np.arange(self.width)
        for number, piece in enumerate(self.pieces):
            own, other = [], []
            for i in piece.factors:
                levels, all_levels = self.variables[i].levels, wider.variables[i].levels
                own.append(range(self.variables[i].size))
                place = {level: n for n, level in enumerate(all_levels or ())}
                other.append([place[level] for level in levels] if levels else list(own[-1]))
            places[self.places(number, own)] = wider.places(number, other)
        return places


def term_widths(pieces: Sequence[Piece], variables: Sequence[Variable]) -> dict[int, int]:
    """The raw columns of each term, counted before any is made."""
    widths: dict[int, int] = {}
    for piece in pieces:
        size = math.prod([variables[i].size for i in piece.factors])
        widths[piece.term] = widths.get(piece.term, 0) + size
    return widths
