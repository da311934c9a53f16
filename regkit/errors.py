"""Refusals and warnings, and the helpers that word them."""

import difflib
import numbers
import sys
import warnings
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any


class RegkitError(ValueError):
    """The root of every refusal. The message names the cause and the way out.

    Examples
    --------
    >>> try:
    ...     rk.OLS("wage ~ edcu", data)
    ... except rk.RegkitError as error:
    ...     print(error)
    The data has no column 'edcu'. Did you mean 'educ'?
    """


class Unavailable(RegkitError, AttributeError):
    """For what this kind of fit does not have, so that ``hasattr`` says so too."""


class RegkitWarning(UserWarning):
    """The root of every warning.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=rk.RegkitWarning):
    ...     result = rk.OLS("wage ~ educ + I(2 * educ)", data).fit()
    """


def is_internal(frame: FrameType) -> bool:
    """Whether a stack frame belongs to regkit rather than to its caller."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "regkit"


def warn(message: str) -> None:
    """Warn, pointing at the line that called regkit."""
    frame, level = sys._getframe(), 1
    while is_internal(frame) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RegkitWarning, stacklevel=level)


def listing(items: Iterable[Any], most: int = 5, quote: bool = True) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    text = ", ".join(shown(item) if quote else str(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def shown(value: Any) -> str:
    """A value as a message shows it: text in quotes, anything else as it prints."""
    return repr(str(value)) if isinstance(value, str) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    folded = {other.strip().casefold(): other for other in known}
    near = difflib.get_close_matches(name.strip().casefold(), folded, n=1)
    return f"Did you mean {folded[near[0]]!r}?" if near else f"There are: {listing(known, 8)}."


def check_choice(setting: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | numbers.Integral) or value not in choices:
        raise RegkitError(f"{setting} must be one of {listing(choices, 20)}; got {shown(value)}.")


def check_count(setting: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise RegkitError(
            f"{setting} must be a whole number of at least {least}; got {shown(value)}."
        )


def check_level(alpha: Any) -> None:
    if not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < 1:
        raise RegkitError(
            f"alpha must lie between 0 and 1, such as 0.05 for a 95% interval; got {shown(alpha)}."
        )
