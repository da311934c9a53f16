"""Profile-likelihood limits: how far a function of the variances can go at a given deviance."""

import math
from collections.abc import Callable

import numpy as np

from regkit.arrays import Array
from regkit.linalg.mixed.likelihood import Likelihood
from regkit.linalg.mixed.maximum import Point

# From the flattened shares and the residual variance over its estimate: a value and its gradients.
Target = Callable[[Array, float], tuple[float, Array, float]]

# A limit's deviance may miss the one sought by this, a ten-thousandth of the interval's width.
_MISSED = 1e-3
_OUTSIDE = 1e10  # stands for the deviance where that cannot be computed


class Profile:
    """Searches over square roots of the shares, which have no bounds, and the log of the residual
    variance. Each is measured in roughly its standard error."""

    def __init__(self, point: Point) -> None:
        self.best, products = point.likelihood, point.products
        self.free = np.concatenate([places.ravel() for places in products.places])
        counts = [np.full(own.shape[0] ** 2, own.shape[2]) for own in products.own]
        self.units = np.append(np.concatenate(counts)[self.free], self.best.df) ** -0.5
        diagonal = np.concatenate([np.eye(len(own)).ravel() for own in products.own])[self.free]
        # A root of zero has no gradient, so the search starts a little way off.
        start = np.maximum(
            self.best.flat[self.free] ** 0.5, 0.3 * self.units[:-1] ** 0.5 * diagonal
        )
        self.start = np.append(start, 0.0) / self.units

    def _through(self, target: Target, x: Array) -> tuple[float, Array]:
        flat, squares = np.zeros(len(self.best.flat)), self.best.plan.products.squares
        flat[self.free], ratio = (x * self.units)[:-1], math.exp(min(x[-1] * self.units[-1], 99))
        roots = squares(flat)
        value, slope, by_ratio = target(np.concatenate([(r @ r.T).ravel() for r in roots]), ratio)
        slopes = [((s + s.T) @ r).ravel() for s, r in zip(squares(slope), roots)]
        return value, np.append(np.concatenate(slopes)[self.free], by_ratio * ratio) * self.units

    def _rise(self, shares: Array, ratio: float) -> tuple[float, Array, float]:
        best = self.best
        try:
            at = Likelihood(best.plan, best.reml, best.bases, shares)
        except np.linalg.LinAlgError:
            return _OUTSIDE, 0 * shares, 0.0
        fit = at.scale / best.scale / ratio
        rise = at.log_det - best.log_det + best.df * (math.log(ratio) + fit - 1)
        return rise, at.gradient + at.seen * (1 - fit), best.df * (1 - fit) / ratio

    def limits(self, target: Target, rise: float) -> tuple[float, float]:
        """The least and the most that the target can be; NaN where the search fails."""
        from scipy.optimize import minimize

        known: dict[bytes, tuple[float, Array]] = {}

        def deviance(x: Array) -> tuple[float, Array]:
            if (key := x.tobytes()) not in known:
                known[key] = self._through(self._rise, x)
            return known[key]

        room = {
            "type": "ineq",
            "fun": lambda x: 1 - deviance(x)[0] / rise,
            "jac": lambda x: -deviance(x)[1] / rise,
        }
        unit = float(np.linalg.norm(self._through(target, self.start)[1])) or 1.0

        def limit(sign: float) -> float:
            def objective(x: Array) -> tuple[float, Array]:
                value, slope = self._through(target, x)
                return value * sign / unit, slope * sign / unit

            found = minimize(
                objective, self.start, jac=True, method="SLSQP", constraints=room,
                options={"ftol": 1e-11, "maxiter": 500},
            )  # fmt: skip
            gap = deviance(found.x)[0] - rise
            reached = abs(gap) < _MISSED or (gap < 0 and found.success)
            return found.fun * sign * unit if reached else math.nan

        return limit(1.0), limit(-1.0)
