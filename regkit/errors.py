"""Refusals and warnings, and the helpers that word them."""

import difflib
import functools
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar, cast

Call = TypeVar("Call", bound=Callable[..., object])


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


_COLLECTOR: ContextVar[list[str]] = ContextVar("collector")


@contextmanager
def collected() -> Iterator[list[str]]:
    """Gather this thread's warnings, for a fold or a worker to hand to its caller."""
    messages: list[str] = []
    token = _COLLECTOR.set(messages)
    try:
        yield messages
    finally:
        _COLLECTOR.reset(token)


def warn(message: str) -> None:
    """Warn, pointing at the line that called regkit."""
    if (messages := _COLLECTOR.get(None)) is not None:
        messages.append(message)
        return
    frame, level = sys._getframe(), 1
    while is_internal(frame) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RegkitWarning, stacklevel=level)


def listing(items: Iterable[object], most: int = 5, quote: bool = True) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    text = ", ".join(shown(item) if quote else str(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def shown(value: object) -> str:
    """A value as a message shows it: text in quotes, anything else as it prints."""
    return repr(str(value)) if isinstance(value, str) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    folded = {other.strip().casefold(): other for other in known}
    near = difflib.get_close_matches(name.strip().casefold(), folded, n=1)
    return f"Did you mean {folded[near[0]]!r}?" if near else f"There are: {listing(known, 8)}."


def unknown_keyword(call: str, name: str, known: Collection[str]) -> TypeError:
    advice = suggestion(name, known) if known else "It takes none."
    if name in ("cluster", "clusters", "groups", "vcov") and "cov_kwds" in known:
        advice = "To cluster, write cov_type='cluster', cov_kwds={'groups': 'firm'}."
    return TypeError(f"{call}() has no keyword {name!r}. {advice}")


def checking_keywords(function: Call) -> Call:
    """Let a wrong keyword's TypeError name the call as users know it, and the nearest keyword."""

    @functools.wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise  # it came from within the call
            known = [name for name in inspect.signature(function).parameters if name != "self"]
            if wrong := [name for name in keywords if name not in known]:
                raise unknown_keyword(function.__name__, wrong[0], known) from None
            text = str(error).replace(function.__qualname__, function.__name__)
            if "multiple values for argument 'by'" in text:
                text += ". For several columns give one list; to hold one at a value, use at=."
            raise TypeError(text) from None

    return cast(Call, checked)


def check_choice(setting: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | numbers.Integral) or value not in choices:
        raise RegkitError(f"{setting} must be one of {listing(choices, 20)}; got {shown(value)}.")


def check_count(setting: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise RegkitError(
            f"{setting} must be a whole number of at least {least}; got {shown(value)}."
        )


def check_level(alpha: object) -> None:
    if not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < 1:
        raise RegkitError(
            f"alpha must lie between 0 and 1, such as 0.05 for a 95% interval; got {shown(alpha)}."
        )
