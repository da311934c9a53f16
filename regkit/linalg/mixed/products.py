"""The cross-products that stand for the rows, and what they say before any variance is fitted."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linalg.mixed.stacks import outer, paired
from regkit.runtime import cached_property

# Information is a sum of squares, so this is a share of 1e-5 of a variance's effect on the rows.
_NO_INFORMATION = 1e-10


class Cells(NamedTuple):
    """The pairs of two factors' groups that share rows, sorted, and their cross-products."""

    first: Array
    second: Array
    values: Array


@dataclass(frozen=True)
class Products:
    """The fixed columns X are orthonormal, and y is the unit vector of their residuals.

    Factors come in falling order of their numbers of groups. Each term's columns Z are scaled so
    that an average group's ``Z'Z`` is the identity.
    """

    own: Sequence[Array]  # for each factor, each group's Z'[Z X y]
    cells: Mapping[tuple[int, int], Cells]  # for each pair of factors
    terms: Sequence[tuple[int, slice]]  # each term's factor, and its columns there
    nobs: int

    @property
    def rank(self) -> int:
        return self.own[0].shape[1] - len(self.own[0]) - 1

    @cached_property
    def spans(self) -> list[slice]:
        """Where each factor's square matrix lies, when all are flattened into one vector."""
        edges = [0, *itertools.accumulate(len(own) ** 2 for own in self.own)]
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def squares(self, flat: Array) -> list[Array]:
        return [flat[span].reshape(len(own), -1) for span, own in zip(self.spans, self.own)]

    @cached_property
    def places(self) -> list[Array]:
        """Each term's square of positions in that vector."""
        squares = self.squares(np.arange(self.spans[-1].stop))
        return [squares[factor][columns, columns] for factor, columns in self.terms]

    @cached_property
    def moves(self) -> Array:
        """In columns, a positive semidefinite change of the covariances for each parameter."""
        moves = []
        for places in self.places:
            for pair in itertools.combinations_with_replacement(range(len(places)), 2):
                moves.append(np.zeros(self.spans[-1].stop))
                moves[-1][places[list(pair)][:, list(pair)]] = 1.0
        return np.array(moves).T

    def _overlap(self, k: int, m: int) -> Array:
        """The sum of ``kron(A, A)`` over pairs of groups, with A their ``Z'Z`` beyond X."""
        left, right = (self.own[j][:, len(self.own[j]) : -1] for j in (k, m))
        if k == m:
            values, explained = self.own[k][:, : len(left)], outer(left, left)
        else:
            first, second, values = self.cells[k, m]
            explained = np.zeros_like(values)
            for j in range(self.rank):
                explained += left[:, None, j].take(first, -1) * right[:, j].take(second, -1)
        squares = [
            (side[:, None] @ side.swapaxes(1, 2)).reshape(len(side) ** 2, -1)
            for side in (left, right)
        ]
        rest = values - explained
        return paired(rest, rest) - paired(explained, explained) + squares[0] @ squares[1].T

    @cached_property
    def _equations(self) -> tuple[Array, Array, Array]:
        """Rao's MINQUE(0) equations for the parameters and then the residual variance, scaled by
        their sizes without X; and those sizes."""
        width, moves = len(self.moves), self.moves
        matrix, traces, seen, whole = np.zeros((width, width)), [], [], np.zeros((width, width))
        for k, m in itertools.combinations_with_replacement(range(len(self.own)), 2):
            matrix[self.spans[k], self.spans[m]] = block = self._overlap(k, m)
            matrix[self.spans[m], self.spans[k]] = block.T
        for own, span in zip(self.own, self.spans):
            square, fixed = own[:, : len(own)], own[:, len(own) : -1]
            traces.append((square - outer(fixed, fixed)).sum(axis=2).ravel())
            seen.append((own[:, -1] @ own[:, -1].T).ravel())
            whole[span, span] = paired(square, square)
        full = np.full((moves.shape[1] + 1,) * 2, float(self.nobs - self.rank))
        full[:-1, :-1] = moves.T @ matrix @ moves
        full[-1, :-1] = full[:-1, -1] = np.concatenate(traces) @ moves
        sizes = np.sqrt(np.append((moves * (whole @ moves)).sum(axis=0), self.nobs))
        right = np.append(np.concatenate(seen) @ moves, 1.0)
        return full / sizes / sizes[:, None], right / sizes, sizes

    def confounded(self) -> list[int]:
        """The terms in one set whose variances can change without changing the likelihood; the
        residual is numbered after the last term."""
        counts = [len(places) * (len(places) + 1) // 2 for places in self.places]
        owners, matrix = np.repeat(np.arange(len(counts) + 1), [*counts, 1]), self._equations[0]
        if np.linalg.eigvalsh(matrix)[0] > _NO_INFORMATION:
            return []
        for end in np.cumsum([*counts, 1]):
            values, vectors = np.linalg.eigh(matrix[:end, :end])
            if values[0] <= _NO_INFORMATION:
                break
        return np.unique(owners[:end][np.abs(vectors[:, 0]) > _NO_INFORMATION**0.5]).tolist()

    def moment_estimates(self) -> tuple[Array, float]:
        """Unbiased covariances, flattened, and residual variance. Either may be negative."""
        matrix, right, sizes = self._equations
        found = np.linalg.solve(matrix, right) / sizes
        return self.moves @ found[:-1], float(found[-1])
