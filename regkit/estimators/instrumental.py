"""Two-stage least squares and LIML, from one factor of every column.

The joint factor has the exogenous columns, then the instruments, the endogenous columns and the
response. Its leading rows are thus what the instruments explain, and the rest what they leave.
"""

import math
from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, counted, listing
from regkit.estimators.least_squares import least_squares
from regkit.estimators.linear_fit import LinearFit, squares_measures
from regkit.fit import Covariance, Fit, Sampling, SavedRows, SpannedFit
from regkit.formula.design import Design
from regkit.formula.instruments import Roles, part_of
from regkit.linalg.factor import Columns, Triangle, invert_upper, solved, squared_norms
from regkit.linalg.subspace import upper_factor
from regkit.records import Record
from regkit.runtime import cached_property
from regkit.sample.narrowing import coded_pieces, narrowed, on_table
from regkit.sample.protocol import Sample
from regkit.sample.reduction import triangle_of
from regkit.sample.solving import absorbed

# A correlation with the instruments below this is what rounding leaves of none.
_UNRELATED = 1e-8


@dataclass(frozen=True, eq=False)
class Stages(Record):
    """The joint factor, and the part that each of its columns plays."""

    factor: Triangle
    names: tuple[str, ...]
    exogenous: int  # the rank of those columns
    instruments: int  # the rank that the instruments add
    regressors: Array  # the columns of the model itself
    endogenous: Array  # those of them that are instrumented and have estimates

    @property
    def explained(self) -> slice:
        """The rows of the factor that the instruments add."""
        return slice(self.exogenous, self.exogenous + self.instruments)

    @property
    def partialled(self) -> Array:
        """The endogenous columns and the response, less what the exogenous ones explain."""
        return self.factor.matrix[self.exogenous :, [*self.endogenous, -1]]

    @property
    def endogenous_names(self) -> list[str]:
        return [self.names[j] for j in self.endogenous]


@dataclass(frozen=True, eq=False)
class ReducedForm(Record):
    """The instruments' coefficients in a regression of ``y - b * x``, and their robust covariance,
    as polynomials in t, where ``b = estimate + t * unit``."""

    unit: float
    coefficients: Array
    covariance: Array  # scaled so that the Wald statistic is F
    df_denom: float
    problem: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Auxiliary(SpannedFit):
    """A regression on combinations of the joint columns, which exists for its covariance."""

    basis: Array  # multiplies the joint model columns into orthonormal regressors
    labels: tuple[str, ...]
    terms: Array
    has_constant: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels

    @property
    def owners(self) -> Array:
        return self.terms

    @cached_property
    def to_basis(self) -> Array:
        return self.design.coding.to_raw(self.basis)


class InstrumentedSampling(Sampling):
    """The scores need the instruments, and so come from `InstrumentalFit.scored`."""

    def score_basis(self, fit: Fit) -> NoReturn:
        raise RegkitError(
            "This takes the regressors as exogenous, so it does not hold for an IV fit. Use "
            "anderson_rubin or bootstrap."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class InstrumentalFit(SpannedFit):
    """Its design has no instruments, so predictions and effects are those of any linear model."""

    stages: Stages
    projected: Triangle  # the factor of the second stage
    directions: Array  # of that factor's rows, among the joint factor's
    kappa: float
    ssr: float
    tss: float
    joint: Sample | None = None
    # Set for saving, where a robust covariance would need the rows.
    saved_tests: pd.DataFrame | None = None
    saved_reduced_form: ReducedForm | None = None

    headline = ("first_stage_f",)  # R² says little of a fit that does not minimise it

    @property
    def statistics(self) -> dict[str, float]:
        return squares_measures(self, self.ssr, self.tss, self.dispersion) | dict(self.measures)

    @property
    def residual(self) -> Array:
        """The combination of the joint columns and the response that gives the residuals."""
        weights = np.eye(1, len(self.stages.names) + 1, len(self.stages.names))[0]
        weights[self.stages.regressors] = -self.predictor.shifted
        return weights

    @cached_property
    def to_coordinates(self) -> Array:
        """The basis makes the projected columns orthonormal, and not the actual ones."""
        actual = self.stages.factor.matrix[:, self.stages.regressors] @ self.root.basis
        inverse = invert_upper(upper_factor(actual))
        return self.to_basis @ inverse @ inverse.T

    def joint_sample(self, purpose: str) -> Sample:
        table = self.sample(purpose).table
        assert self.joint is not None
        return on_table(self.joint, table)

    @property
    def _joint_source(self) -> Sample | SavedRows:
        """A loaded fit has no rows, and then only what needs none can be asked of this."""
        return self.source if self.joint is None else self.joint_sample("This")

    def auxiliary(
        self, directions: Array, coordinates: Array, residual: Array, ssr: float
    ) -> Auxiliary:
        """A regression on orthonormal directions among the joint factor's leading rows."""
        factor, size = self.stages.factor, directions.shape[1]
        df, blank = self.absorbed_rank + size, np.zeros(size + 1)
        root = solved(
            np.column_stack([np.eye(size), coordinates]),
            Columns(blank, blank, blank, False, factor.nobs, factor.weight),
            np.arange(size),
            np.eye(size),
        )
        dispersion = ssr / (self.nobs - df) if self.nobs > df else math.nan
        return Auxiliary(
            self._joint_source, self.predictor, coordinates, df,
            sampling=Sampling(self._conditioned(root), dispersion, residual, counts_df=True),
            method=self.method, basis=factor.basis[:, : len(directions)] @ directions,
            labels=("",) * size, terms=np.arange(size),
        )  # fmt: skip

    def _conditioned(self, root: Triangle) -> Triangle:
        """Sums over the raw columns are as accurate as the joint columns allow."""
        root = replace(root)
        vars(root)["inflation"] = np.append(root.inflation, self.stages.factor.inflation)
        return root

    @property
    def scored(self) -> Fit:
        basis = self.stages.factor.basis[:, : len(self.directions)] @ self.directions
        root = self._conditioned(self.projected)
        return Auxiliary(
            self._joint_source, self.predictor, self.params, self.df,
            sampling=Sampling(root, self.dispersion, self.residual, counts_df=True),
            method=self.method, basis=basis, labels=self.names, terms=self.owners,
            has_constant=self.has_constant,
        )  # fmt: skip

    def from_scored(self, covariance: Covariance) -> Covariance:
        if self.kappa == 1:
            return covariance
        projected, unmeasured = self.projected, covariance.unmeasured
        turn = (projected.matrix[:, projected.kept] @ self.root.inverse).T
        return replace(
            covariance,
            inner=turn @ covariance.inner @ turn.T,
            unmeasured=None if unmeasured is None else turn @ unmeasured,
        )

    def without_rows(self) -> Self:
        return replace(super().without_rows(), joint=None)


def least_share(columns: Array, rows: int) -> float:
    """The least share of its square that any combination of columns has in the first rows."""
    if rows < columns.shape[1]:
        return 0.0
    return float(np.linalg.svd(np.linalg.qr(columns)[0][:rows], compute_uv=False)[-1] ** 2)


def _structural(design: Design, roles: Roles) -> Design:
    exogenous, instruments, endogenous = roles.split(design.formula)
    structural = part_of(design, [*exogenous, *endogenous])
    if not set(coded_pieces(structural)) <= set(coded_pieces(design)):
        raise RegkitError(
            f"{listing(map(design.formula.label, endogenous), quote=False)} and the instruments "
            f"({listing(map(design.formula.label, instruments), quote=False)}) both span the "
            "constant or the same margin, which is thus exogenous. Write it outside the brackets."
        )
    return structural


def _stages(joint: Sample, roles: Roles, kept: Array) -> tuple[Stages, list[str]]:
    """The stages, given the model's own columns that have estimates; and warnings."""
    design, factor = joint.design, triangle_of(joint)
    exogenous, instruments, _ = map(len, roles.split(design.formula))
    role = np.searchsorted([exogenous, exogenous + instruments], design.owners, side="right")
    regressors, ranks = np.flatnonzero(role != 1), np.bincount(role[factor.kept], minlength=3)
    endogenous = np.intersect1d(regressors[kept], np.flatnonzero(role == 2))
    stages = Stages(factor, design.names, int(ranks[0]), int(ranks[1]), regressors, endogenous)

    def named(columns: Array) -> str:
        return listing([design.names[j] for j in columns], quote=False)

    others = "the exogenous terms" + " and the absorbed effects" * bool(design.formula.absorbed)
    if not len(endogenous):
        raise RegkitError(
            f"Nothing is left to instrument: {named(np.flatnonzero(role == 2))} is constant, or "
            f"collinear with {others}. Remove what it depends on."
        )
    warnings = []
    if len(idle := factor.aliased[role[factor.aliased] == 1]):
        warnings.append(
            f"Left out of the instruments: {named(idle)}, which adds nothing to {others}, or to "
            "earlier instruments."
        )
    if stages.instruments < len(endogenous):
        raise RegkitError(
            f"The model is not identified: it has {counted(len(endogenous), 'endogenous column')} "
            f"({named(endogenous)}) but {counted(stages.instruments, 'instrument')} apart from "
            f"{others}. {''.join(f'{text} ' for text in warnings)}Add "
            f"{counted(len(endogenous) - stages.instruments, 'more instrument')}."
        )
    columns = stages.partialled[:, :-1]
    if least_share(columns, stages.instruments) < _UNRELATED**2:
        what = "one combination of " * (len(endogenous) > 1) + named(endogenous)
        raise RegkitError(
            f"The model is not identified: given {others}, the instruments are unrelated to "
            f"{what}. Add an instrument that moves it."
        )
    left = squared_norms(columns[stages.instruments :].T)
    if len(exact := endogenous[left <= _UNRELATED**2 * squared_norms(columns.T)]):
        warnings.append(
            f"The instruments reproduce {named(exact)} exactly, so it is taken as exogenous, as "
            "in OLS. Check that no instrument is made from it."
        )
    return stages, warnings


def _second_stage(stages: Stages, plain: Triangle) -> tuple[Triangle, Array]:
    explained = stages.factor.matrix[: stages.explained.stop, [*stages.regressors, -1]]
    directions, root = np.linalg.qr(explained[:, plain.kept])
    matrix = directions.T @ explained
    matrix[:, plain.kept] = root
    return solved(matrix, plain.columns, plain.kept, invert_upper(root)), directions


def _k_class(stages: Stages, projected: Triangle, kappa: float) -> Triangle:
    """The factor of ``X'(I - kappa M)X``, where M takes away what the instruments explain."""
    rest = stages.factor.matrix[stages.explained.stop :]
    left = rest[:, stages.regressors] @ projected.basis
    try:
        turn = np.linalg.cholesky(np.eye(projected.rank) - (kappa - 1) * left.T @ left).T
    except np.linalg.LinAlgError:
        raise RegkitError(
            "LIML has no finite estimate with instruments this weak. Use method='2sls', and "
            "report the set from anderson_rubin."
        ) from None
    matrix, back = turn @ projected.matrix, invert_upper(turn)
    matrix[:, -1] = (projected.coordinates - (kappa - 1) * rest[:, -1] @ left) @ back
    return solved(matrix, projected.columns, projected.kept, projected.inverse @ back)


def _kappa(stages: Stages, plain: LinearFit) -> float:
    share = least_share(stages.partialled, stages.instruments) if plain.ssr else 0.0
    return 1 / (1 - share) if share < 1 - _UNRELATED else 1.0


def instrumental(sample: Sample, roles: Roles, liml: bool) -> InstrumentalFit:
    design, joint = _structural(sample.design, roles), absorbed(sample)
    own = narrowed(joint, design)
    plain = least_squares(own)  # for what no estimator changes
    stages, warnings = _stages(joint, roles, plain.root.kept)
    projected, directions = _second_stage(stages, plain.root)
    kappa = _kappa(stages, plain) if liml else 1.0
    root = projected if kappa == 1 else _k_class(stages, projected, kappa)
    residual, effects = np.append(-root.shifted, 1.0), plain.absorbed
    ssr = plain.ssr and float(np.square(plain.root.matrix @ residual).sum())
    if effects is not None:
        raw = design.coding.to_raw(residual[:-1], 1.0)
        effects = replace(effects, values=[part @ raw for part in own.level_effects])
    instruments = map(sample.design.formula.label, roles.split(sample.design.formula)[1])
    details = (
        ("Endogenous", listing(stages.endogenous_names, 10, quote=False)),
        ("Instruments", listing(instruments, 10, quote=False)),
        *[("Kappa", f"{kappa:.8g}")] * liml,
    )
    return InstrumentalFit(
        plain.source, replace(plain.predictor, shifted=root.shifted, absorbed=effects),
        root.params, plain.df,
        sampling=InstrumentedSampling(
            root, ssr / plain.df_resid if plain.df_resid > 0 else math.nan, residual, counts_df=True
        ),
        covariance=plain.covariance,
        method="LIML" if liml else "2SLS", details=details, warnings=(*plain.warnings, *warnings),
        stages=stages, projected=projected, directions=directions, kappa=kappa, ssr=ssr,
        tss=plain.tss, has_constant=plain.has_constant, joint=joint,
    )  # fmt: skip
