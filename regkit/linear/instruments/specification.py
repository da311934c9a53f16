"""Tests of the instruments. Each is a Wald test in a regression on the joint columns, so it
follows whichever covariance the fit has."""

import math

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.estimators.instrumental import Auxiliary, InstrumentalFit
from regkit.inference.covariance import same_covariance, with_covariance
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.wald import Joint, covariance_of, joint_test
from regkit.linalg.subspace import NEGLIGIBLE, complement

_COLUMNS = ["statistic", "pvalue", "df", "df_denom", "size"]


def regression(fit: InstrumentalFit, response: Array, directions: Array) -> Auxiliary:
    """Of a combination of the joint columns, on directions among the factor's leading rows."""
    factor, rows = fit.stages.factor, len(directions)
    left = factor.matrix @ response
    size, coordinates = np.linalg.norm(left[fit.stages.exogenous :]), left[:rows] @ directions
    left[:rows] -= directions @ coordinates
    residual = response - np.append(factor.basis[:, :rows] @ (directions @ coordinates), 0.0)
    ssr = float(left @ left) if np.linalg.norm(left) > NEGLIGIBLE * size else 0.0
    return same_covariance(fit.auxiliary(directions, coordinates, residual, ssr), fit)


def on_instruments(fit: InstrumentalFit, response: Array) -> tuple[Auxiliary, Array]:
    """The regression on all that is exogenous, and the directions that the instruments add."""
    every = np.eye(fit.stages.explained.stop)
    return regression(fit, response, every), every[:, fit.stages.explained]


def of_endogenous(fit: InstrumentalFit, weights: Array) -> Array:
    """A combination of the endogenous columns, as one of the joint columns."""
    combination = np.zeros(len(fit.stages.names) + 1)
    combination[fit.stages.endogenous] = weights
    return combination


def _row(test: Joint, size: float) -> list[float]:
    return [test.statistic, test.pvalue, test.df_num, test.df_denom, size]


def _first_stage(fit: InstrumentalFit, number: int) -> list[float]:
    """The F of Sanderson and Windmeijer: what the instruments explain of one column, apart from
    what they explain of the others. With no others it is the ordinary F."""
    count, columns = fit.stages.instruments, fit.stages.partialled[:, :-1]
    others = np.delete(columns[:count], number, axis=1)
    basis, triangle = np.linalg.qr(others)
    slopes = np.linalg.solve(triangle, columns[:count, number] @ basis)
    weights = np.insert(-slopes, number, 1.0)
    found, directions = on_instruments(fit, of_endogenous(fit, weights))
    test = joint_test(found, directions @ complement(others) if others.size else directions)
    if found.dispersion == 0:
        test = test._replace(statistic=math.inf)
    squares = np.square(columns @ weights)
    return _row(test, squares[:count].sum() / squares.sum())


def _wu_hausman(fit: InstrumentalFit) -> list[float]:
    """Whether the first stages' residuals add to a least-squares fit."""
    stages, (explained, own) = fit.stages, fit.directions.shape
    factor, extra = stages.factor, stages.factor.rank - explained
    directions = np.zeros((factor.rank, own + extra))
    directions[:explained, :own], directions[explained:, own:] = fit.directions, np.eye(extra)
    if not extra:
        return [math.nan, math.nan, 0, math.nan, math.nan]
    regressors = directions.T @ factor.matrix[: factor.rank, stages.regressors[fit.root.kept]]
    added = np.linalg.qr(regressors, mode="complete")[0][:, own:]
    found = regression(fit, fit.residual * bool(fit.ssr), directions)
    gain = float(np.square(found.root.coordinates @ added).sum())
    return _row(joint_test(found, added), gain / (gain + found.dispersion * found.df_resid or 1))


def _overidentification(fit: InstrumentalFit) -> list[float]:
    """Sargan's statistic or, under a robust covariance, Hansen's J of two-step GMM."""
    stages, covariance = fit.stages, covariance_of(fit)
    spare = np.linalg.qr(fit.directions, mode="complete")[0][:, fit.directions.shape[1] :]
    if not (count := spare.shape[1]) or not fit.ssr:
        return [math.nan, math.nan, count, math.nan, math.nan]
    errors = stages.factor.matrix[: len(spare)] @ fit.residual
    share, free = float(errors @ errors) / fit.ssr, fit.nobs - fit.absorbed_rank
    statistic = free * share
    if fit.is_robust:
        # The statistic is defined without small-sample corrections.
        kind, settings = covariance.kind, dict(covariance.settings)
        kind = "HC0" if kind.startswith("HC") else "cluster" if kind == "CR2" else kind
        if kind == "cluster" or "use_correction" in settings:
            settings["use_correction"] = False
        found = fit.auxiliary(spare, errors @ spare, fit.residual, fit.ssr)
        found = with_covariance(found, kind, settings, None)
        test = joint_test(found, np.eye(count))
        if covariance_of(found).reference:  # the chi-square would not hold its level
            return _row(test, share)
        statistic = count * test.statistic * (free / fit.nobs if kind == "HC0" else 1)
    return [statistic, float(chi2_pvalue(statistic, count)), count, math.nan, share]


def instrument_tests(fit: InstrumentalFit) -> pd.DataFrame:
    """With several endogenous columns, ``first_stage`` is the weakest, and each has a row too."""
    if fit.saved_tests is not None and fit.is_robust:
        return fit.saved_tests.rename_axis(None)
    names = fit.stages.endogenous_names
    each = {f"first_stage: {name}": _first_stage(fit, n) for n, name in enumerate(names)}
    weakest = list(each.values())[int(np.argmin([row[0] for row in each.values()]))]
    rows = {"first_stage": weakest, **(each if names[1:] else {})}
    rows |= {"wu_hausman": _wu_hausman(fit), "sargan": _overidentification(fit)}
    return pd.DataFrame(list(rows.values()), list(rows), _COLUMNS, dtype=float)
