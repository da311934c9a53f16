"""Functions of the coefficients, with their errors by the delta method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from regkit.arrays import TINY, Array
from regkit.data.columns import DATE, DURATION, FLAG, NUMBER, kind_of
from regkit.errors import RegkitError, listing, suggestion, warn
from regkit.fit import Fit
from regkit.inference.effect_scores import NEGLIGIBLE, WHY_UNMEASURED, EffectScores, effect_scores
from regkit.inference.fixed_effects import equations_of, solved_effects, variance_by_effects
from regkit.inference.prediction import at_limit, null_direction
from regkit.inference.wald import Estimates, combinations, covariance_of
from regkit.linalg.factor import squared_norms
from regkit.runtime import cached_property
from regkit.sample.profiles import regressor_columns

# Gradients of so many cells, with this share filled, are multiplied as a sparse matrix.
_LARGE, _SPARSE = 100_000, 0.02
# A numerical gradient's error, as a share of each entry and of the largest.
_OF_EACH, _OF_LARGEST = 1e-6, 1e-11


def estimated(fit: Fit, values: Array, gradients: Array, index: pd.Index) -> Estimates:
    """`gradients` has a row for each value, in the coefficients of the shifted columns."""
    unknown = np.isnan(values)
    if (null := null_direction(fit)) is not None:
        # Gradients are measured in units of their columns, so that no column's units matter.
        norms = np.sqrt(squared_norms(fit.root.matrix.T))[:-1]
        norms = np.where(norms > 0, norms, fit.nobs**0.5 / np.maximum(np.abs(null[0]), TINY))
        with np.errstate(invalid="ignore", over="ignore"):  # separated means can be infinite
            size = np.abs(gradients / norms).max(axis=1) * np.abs(null[0] * norms).max()
            rounding = _OF_EACH * np.abs(gradients) @ np.abs(null[0]) + _OF_LARGEST * size
            unknown |= np.abs(gradients @ null[0]) > rounding
    if unknown.any():
        warn(
            f"The data cannot identify {listing(index[unknown])}, because of collinear columns, "
            "empty cells or separation; the estimate is NaN."
        )
    if (limiting := np.isnan(gradients).any(axis=1) & ~unknown).any():
        warn(
            f"The standard error of {listing(index[limiting])} is NaN: separation puts a mean in "
            "it at its limit, which the data only bounds. Merge levels or, in a logit, use "
            "firth=True."
        )
    values = np.where(unknown, np.nan, values)
    if gradients.size > _LARGE and np.count_nonzero(gradients) < _SPARSE * gradients.size:
        gradients = sparse.csr_array(gradients)
    with np.errstate(invalid="ignore", over="ignore"):
        return combinations(fit, values, gradients @ fit.root.basis)


@dataclass(frozen=True)
class Quantities:
    """Values with their gradients: in the coefficients, while any absorbed effects move against
    those; and in the effects, while the coefficients are held."""

    fit: Fit
    values: Array
    gradients: Array
    index: pd.Index
    by_effects: Array | None = None

    @classmethod
    def of_raw(
        cls, fit: Fit, values: Array, raw: Array, index: pd.Index, by_effects: Array
    ) -> "Quantities":
        """From gradients in the raw columns of each index, while the effects are held."""
        width = fit.predictor.indexes
        if by_effects.size:
            raw = raw - by_effects @ np.concatenate(fit.sample("This").level_effects)
        gradients = fit.design.coding.columns(raw.reshape(len(raw) * width, -1))[:, :-1]
        gradients = fit.to_parameters(gradients.reshape(len(raw), width, gradients.shape[1]))
        counted = by_effects.size and fit.covariance
        return cls(fit, values, gradients, index, by_effects if counted else None)

    @cached_property
    def scores(self) -> EffectScores | None:
        return effect_scores(self.fit)

    @cached_property
    def on_effects(self) -> Array:
        """Which values move with the absorbed effects by more than rounding."""
        if self.by_effects is None:
            return np.zeros(len(self.values), dtype=bool)
        own = self.fit.dispersion * squared_norms(self.gradients @ self.fit.root.basis)
        return self._by_effects > NEGLIGIBLE * own

    @cached_property
    def _by_effects(self) -> Array:
        assert self.by_effects is not None
        return variance_by_effects(self.fit, self.by_effects).clip(0)

    def effect_covariance(self, rows: Array) -> Array | None:
        """What the absorbed effects add to the classical covariance of some of the values."""
        if self.by_effects is None or not self.on_effects[rows].any():
            return None
        own = self.by_effects[rows]
        return self.fit.dispersion * own @ solved_effects(equations_of(self.fit), own)

    def estimates(self) -> Estimates:
        found = estimated(self.fit, self.values, self.gradients, self.index)
        if self.by_effects is None:
            return found
        if covariance_of(self.fit).inner is None:
            return replace(found, errors=np.sqrt(found.errors**2 + self._by_effects))
        fit, errors = self.fit, found.errors.copy()
        rows = np.flatnonzero(self.on_effects & ~np.isnan(found.values))
        errors[rows] = np.nan
        if len(rows) and self.scores is not None:
            parts = self.gradients[rows] @ fit.root.basis, self.by_effects[rows]
            variances = self.scores.variances(fit, equations_of(fit), *parts, np.arange(len(rows)))
            errors[rows] = np.sqrt(variances)
        if len(lost := rows[np.isnan(errors[rows])]):
            warn(
                f"The standard error of {listing(self.index[lost])} is NaN: it rests on "
                f"{WHY_UNMEASURED} Under a log link they cancel from method='eydx'."
            )
        return replace(found, errors=errors)

    def frame(self, alpha: float) -> pd.DataFrame:
        if self.fit.covariance is None:
            return pd.DataFrame({"estimate": self.values}, self.index)
        return self.estimates().frame(alpha, self.index)


def through_link(fit: Fit, index: Array, columns: Array) -> tuple[Array, Array]:
    """The means at some indexes, outcome by outcome, and their gradients. `columns` has the
    shifted model columns that give each index."""
    count, width = len(index), fit.predictor.indexes
    slopes = fit.link.slope(index).reshape(count, -1, width)
    slopes = np.where(at_limit(fit, index)[:, :, None], np.nan, slopes)
    gradients = slopes[:, :, :, None] * columns[:, None, None, :]
    return fit.link.mean(index).ravel(), fit.to_parameters(
        gradients.reshape(-1, *gradients.shape[2:])
    )


def with_outcomes(fit: Fit, index: pd.Index) -> pd.Index:
    """Each label once for each outcome, if there are several."""
    outcomes = list(fit.link.outcomes)
    if not outcomes:
        return index
    frame = index.repeat(len(outcomes)).to_frame(index=False)
    return pd.MultiIndex.from_arrays(
        [*(frame[c] for c in frame), outcomes * len(index)], names=[*index.names, "outcome"]
    )


def absorbed_columns(fit: Fit) -> set[str]:
    formula = fit.design.formula
    terms = formula.absorbed + formula.slopes
    return {name for term in terms for i in term for name in formula.expressions[i].columns}


def check_columns(fit: Fit, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns whose effects are asked for."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    names = [name if name in known else str(name).strip("`") for name in names]
    for name in names:
        if name in absorbed_columns(fit):
            raise RegkitError(
                f"{name!r} is absorbed, so its effect has no standard error. Write it as a term, "
                "as in 'y ~ x * C(year) | firm'."
            )
        if name not in known:
            raise RegkitError(
                f"No regressor uses a column {name!r}. {suggestion(str(name), known)}"
            )
    return names


def _typed(name: str, kind: str, values: pd.Series) -> pd.Series:
    own = kind_of(values)
    try:
        if kind == DATE and own != NUMBER:
            return pd.to_datetime(values)
        if kind == DURATION:
            return pd.to_timedelta(values, unit="D" if own == NUMBER else None)
        if kind == FLAG and values.isin([0, 1, False, True]).all():
            return values.astype(bool)
        if kind not in (DATE, FLAG) and (kind != NUMBER or own in (NUMBER, FLAG)):
            return values
    except (TypeError, ValueError):
        pass
    raise RegkitError(f"{name!r} is a {kind} column, so it cannot be set to {listing(values)}.")


def given_values(fit: Fit, given: Mapping[str, object] | None, role: str) -> dict[str, pd.Series]:
    """The values that the user chose for some of the regressors' columns."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise RegkitError(f"{role} takes columns and their values, as in {{'educ': [12, 16]}}.")
    found, known = {}, list(regressor_columns(fit.design))
    for key, own in given.items():
        (name,) = check_columns(fit, [key], known)
        values = pd.Series(list(own) if pd.api.types.is_list_like(own) else [own])  # type: ignore[call-overload]
        if values.empty or values.isna().any():
            raise RegkitError(
                f"{role} must give {name!r} one or more values, none of them missing."
            )
        found[name] = _typed(name, fit.design.kinds[name], values)
    return found
