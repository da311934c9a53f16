"""The Anderson-Rubin test, which holds its level however weak the instruments are, and the set of
values that it does not reject."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from regkit.arrays import Array
from regkit.estimators.instrumental import InstrumentalFit, ReducedForm, least_share
from regkit.inference.wald import Joint, covariance_of, joint_test
from regkit.linear.instruments.specification import of_endogenous, on_instruments

Intervals = list[tuple[float, float]]


def estimates(fit: InstrumentalFit) -> Array:
    return -fit.residual[fit.stages.endogenous]


def joint(fit: InstrumentalFit, values: Array) -> Joint:
    """That the instruments explain nothing of the response, less these effects."""
    response = fit.residual + of_endogenous(fit, estimates(fit) - values)
    return joint_test(*on_instruments(fit, response))


def _critical(alpha: float, count: int, df: float) -> float:
    if df == math.inf:
        return float(scipy.special.chdtri(count, alpha)) / count
    return float(scipy.special.fdtri(count, df, 1 - alpha))


def _at(polynomial: Array, t: float) -> Array:
    return np.asarray(np.polynomial.polynomial.polyval(t, polynomial))


def _singular_points(polynomial: Array) -> Array:
    """Points that include every real t at which a quadratic of matrices is singular."""
    constant, linear, square = polynomial / (np.abs(polynomial).max() or 1.0)
    one, zero = np.eye(len(constant)), 0 * constant
    roots = scipy.linalg.eigvals(
        np.block([[zero, one], [-constant, -linear]]), np.block([[one, zero], [zero, square]])
    )
    return roots.real[np.isfinite(roots)]


def _not_above(excess: Callable[[float], float], polynomials: Sequence[Array]) -> Intervals:
    """Where a function is at most 0, given that it changes sign only where a polynomial is
    singular. One trial between each pair of such points is enough."""
    points = np.unique(np.concatenate([[0.0], *map(_singular_points, polynomials)]))
    trials = [2 * points[0] - 1, *(points[1:] + points[:-1]) / 2, 2 * points[-1] + 1]
    inside = [excess(t) <= 0 for t in trials]
    ends = [
        scipy.optimize.brentq(excess, trials[n], trials[n + 1], xtol=1e-16, maxiter=2000)
        for n in np.flatnonzero(np.diff(inside))
    ]
    ends = [-math.inf] * int(inside[0]) + ends + [math.inf] * int(inside[-1])
    return list(zip(ends[::2], ends[1::2]))


def _centred(fit: InstrumentalFit) -> tuple[Array, Array]:
    """The partialled endogenous columns and the residuals at unit length, and the change in each
    coefficient that a unit then stands for."""
    columns = fit.stages.partialled.copy()
    columns[:, -1] -= columns[:, :-1] @ estimates(fit)
    norms = np.linalg.norm(columns, axis=0)
    norms[-1] = norms[-1] or 1.0
    return columns / norms, norms[-1] / norms[:-1]


def classical(
    fit: InstrumentalFit, number: int, value: float, alpha: float
) -> tuple[Joint, Intervals]:
    """For one column, with any others at their least favourable values: the subset test."""
    (columns, units), rows, centre = _centred(fit), fit.stages.instruments, estimates(fit)[number]
    count = rows - len(units) + 1
    left = fit.nobs - fit.absorbed_rank - fit.stages.explained.stop
    df = float(left) if covariance_of(fit).use_t else math.inf
    if left <= 0 or not fit.ssr:
        return Joint(math.nan, count, df, "the fit leaves no residual variance"), []
    others, own = np.delete(np.arange(len(units)), number), np.array([number, -1])
    errors = columns[:, own] @ [(centre - value) / units[number], 1.0]
    share = least_share(np.column_stack([columns[:, others], errors]), rows)
    test = Joint(share / (1 - share) * left / count if share < 1 else math.inf, count, df)
    ratio = _critical(alpha, count, df) * count / left
    form = columns[:rows].T @ columns[:rows] - ratio * columns[rows:].T @ columns[rows:]
    inner, mixed = form[np.ix_(others, others)], form[np.ix_(others, own)]
    if (np.linalg.eigvalsh(inner) <= 0).any():  # the others can make any value fit
        return test, [(-math.inf, math.inf)]
    (a, b), (_, c) = form[np.ix_(own, own)] - mixed.T @ np.linalg.solve(inner, mixed)
    quadratic = np.array([c, -2 * b, a])
    found = _not_above(lambda t: float(_at(quadratic, t)), [quadratic[:, None, None]])
    return test, _in_units(found, centre, units[number])


def _in_units(found: Intervals, centre: float, unit: float) -> Intervals:
    return [(float(centre + unit * low), float(centre + unit * high)) for low, high in found]


def reduced_form(fit: InstrumentalFit) -> ReducedForm:
    """A robust covariance is quadratic in the residuals, so three of them give it at every t."""
    if fit.saved_reduced_form is not None:
        return fit.saved_reduced_form
    unit, rows = _centred(fit)[1][0], fit.stages.explained
    step = of_endogenous(fit, np.array([-unit]))
    found = [on_instruments(fit, c) for c in (fit.residual, step, fit.residual + step)]
    at_zero, far, at_one = (np.asarray(covariance_of(f).inner)[rows, rows] for f, _ in found)
    coefficients = np.array([f.root.coordinates[rows] for f, _ in found[:2]])
    # The shared test settles the degrees of freedom, and any factor that goes with them.
    test, z = joint_test(*found[2]), coefficients.sum(axis=0)
    problem = test.problem if fit.ssr else "the fit leaves no residual variance"
    scale = math.nan if problem else z @ np.linalg.solve(at_one, z) / test.statistic
    mixed = (at_one - at_zero - far) * far.any()  # else it is rounding, which a large t magnifies
    covariance = scale * np.array([at_zero, mixed, far])
    return ReducedForm(float(unit), coefficients, covariance, test.df_denom, problem)


def robust(form: ReducedForm, centre: float, value: float, alpha: float) -> tuple[Joint, Intervals]:
    """For the one endogenous column, whose estimate is `centre`."""
    count = form.coefficients.shape[1]
    if form.problem:
        return Joint(math.nan, count, form.df_denom, form.problem), []

    def statistic(t: float) -> float:
        try:
            root = np.linalg.cholesky(_at(form.covariance, t))
        except np.linalg.LinAlgError:  # as two-way clustering allows; nothing is rejected there
            return math.nan
        return float(np.square(np.linalg.solve(root, _at(form.coefficients, t))).sum())

    critical, (a, b) = _critical(alpha, count, form.df_denom), form.coefficients
    squares = np.array([np.outer(a, a), np.outer(a, b) + np.outer(b, a), np.outer(b, b)])
    found = _not_above(
        lambda t: float(np.nan_to_num(statistic(t))) - critical,
        [critical * form.covariance - squares, form.covariance],
    )
    test = Joint(statistic((value - centre) / form.unit), count, form.df_denom)
    return test, _in_units(found, centre, form.unit)
