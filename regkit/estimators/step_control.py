"""When Newton's method has converged, and how far to follow a step that overshoots."""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from regkit.runtime import progress

MOST_STEPS = 100
_MOST_HALVINGS = 40
# A step's gain, over the loss: converged below the first; below the second, if it stops falling.
_CONVERGED, _STALLED = 1e-20, 1e-11
# The square of the rounding in an index, and a rise in the loss that is only rounding.
_ROUNDING, _SLACK = 1e-28, 1e-11


class Trial(Protocol):
    """A point, with Newton's step from it."""

    @property
    def loss(self) -> float: ...

    @property
    def gain(self) -> float:
        """Twice the fall in the loss that the step promises."""

    @property
    def size(self) -> float:
        """The sum of the squared indexes, weighted by the curvature, which sets their rounding."""


T = TypeVar("T", bound=Trial)


def settle(
    step: T, follow: Callable[[T, float, float], T | None], most: int = MOST_STEPS
) -> tuple[T, bool]:
    """The last point reached, and whether it is the minimum.

    `follow` goes some share of the way along a step, and gives None if the loss there is
    undefined or above a ceiling.
    """
    gain = math.inf
    with progress("Fitting", None, "step") as advance:
        for _ in range(most):
            before, gain, size, loss = gain, step.gain, step.size, abs(step.loss)
            floor = _ROUNDING * size
            stalled = 0.9 * before <= gain <= _STALLED * loss + 1e4 * floor
            if stalled or gain <= _CONVERGED * loss + floor:
                return step, True
            ceiling = step.loss + _SLACK * (loss + math.sqrt(size * loss)) + 1e14 * floor
            tries = (follow(step, 0.5**halvings, ceiling) for halvings in range(_MOST_HALVINGS))
            if (tried := next((t for t in tries if t is not None), None)) is None:
                break
            step = tried
            advance(1)
    return step, False
