"""The record of a fit to classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.estimators.classes.links import ClassLink
from regkit.fit import Covariance, Fit, Sampling
from regkit.labelling import index_of
from regkit.linalg.block import Block
from regkit.linalg.factor import Triangle, squared_norms
from regkit.runtime import cached_property
from regkit.sample.predictor import Predictor
from regkit.sample.scanning import Batch


@dataclass(frozen=True, kw_only=True)
class JointRoot(Triangle):
    """The root of the information about all indexes, with a column for each parameter.

    Its rows are the directions that the data identifies, with those of the constants first.
    """

    shifted_loadings: Array
    own_loadings: Array
    null: Array | None = None  # a mix of the directions that it does not identify

    @property
    def rank(self) -> int:
        return len(self.matrix)

    @cached_property
    def basis(self) -> Array:
        return self.shifted_loadings

    @cached_property
    def loadings(self) -> Array:
        return self.own_loadings

    @cached_property
    def null_direction(self) -> tuple[Array, float] | None:
        return None if self.null is None else (self.null, 0.0)


class ClassSampling(Sampling):
    has_leverage: ClassVar[bool] = False

    def scores(self, fit: Fit, where: slice, block: Block) -> tuple[Block, Array]:
        rows, link = fit.rows, fit.link
        assert isinstance(link, ClassLink)
        batch = Batch(rows, where, rows.block(rows.at(where), rows.shift))
        scores = link.scores(batch.response.astype(np.intp), batch.index(fit.predictor))
        if (weights := batch.weights) is not None:
            scores = scores * weights[:, None]
        return link.working(batch.columns, scores), np.ones(len(block))

    def score_basis(self, fit: Fit) -> Array:
        assert isinstance(fit, ClassFit)
        link, design, count = fit.link, fit.design, len(fit.design.names)
        raw = design.coding.to_raw(np.eye(count))
        moves = np.empty_like(self.root.basis)
        moves[link.places(count)] = self.root.basis[fit.positions] * fit.signs[:, None, None]
        return link.to_working(raw, design.layout.response + 1, 1.0) @ moves


def signs_of(link: ClassLink, columns: int) -> Array:
    return np.append(link.constant_sign, np.ones(columns - 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassFit(Fit):
    link: ClassLink
    columns: Triangle  # of the design alone
    edges: Array | None = None  # under separation, what each rival adds to the coefficients
    numbered: bool = False  # whether the indexes are labelled from 0, as in statsmodels

    @cached_property
    def positions(self) -> Array:
        """The parameter of each model column in each index."""
        return self.link.positions(len(self.design.names))

    @property
    def signs(self) -> Array:
        return signs_of(self.link, len(self.design.names))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.link.names(self.design.names)

    @property
    def owners(self) -> Array:
        return self.by_parameter(self.design.owners)

    @property
    def index(self) -> pd.Index:
        return index_of(self.names)

    @cached_property
    def one_index(self) -> Fit:
        columns = self.columns
        sampling = Sampling(columns, 1.0, np.append(-columns.shifted, 1.0), known=True)
        return Fit(
            self.source, Predictor(columns.shifted), columns.params, columns.rank,
            sampling=sampling, covariance=Covariance(), nobs=self.nobs,
        )  # fmt: skip

    def by_parameter(self, values: Array) -> Array:
        spread = np.empty(len(self.params), dtype=values.dtype)
        spread[self.positions] = values[:, None]
        return spread

    @property
    def rivals(self) -> Sequence[Predictor]:
        edges = () if self.edges is None else self.edges
        return [Predictor(self.predictor.shifted + edge) for edge in edges]

    @property
    def df_model(self) -> float:
        return self.df - self.link.indexes * self.spans_constant

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def ratios(self) -> str | None:
        names = {"cumulative logit": "Odds ratio", "multinomial logit": "Relative risk ratio"}
        return names.get(self.link.name)

    def losses(self, response: Array, index: Array) -> dict[str, Array]:
        chances, codes = self.link.mean(index), response.astype(np.intp)
        own = chances[np.arange(len(codes)), codes]
        with np.errstate(divide="ignore"):
            return {
                "log_loss": -np.log(own),
                "brier": squared_norms(chances) - 2 * own + 1,
                "accuracy": (chances.argmax(axis=1) == codes).astype(float),
            }

    def to_parameters(self, gradients: Array) -> Array:
        found = np.zeros((len(gradients), len(self.params)))
        for k, own in enumerate(self.positions.T):
            found[:, own] += gradients[:, k] * self.signs
        return found
