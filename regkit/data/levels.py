"""Checks on the levels of a categorical variable, for text that is not what it seems."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from regkit import limits
from regkit.errors import RegkitError, listing

_DIGITS = r"[.,]?\d[\d.,'’_\s]*"
_PLAIN = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_NUMBER = re.compile(rf"[\s(=~'\"$€£¥₹+−–-]*{_DIGITS}([eE][-+]?\d+)?[\s%‰$€£¥₹)*\"-]*")
# "12 kg", "USD 3" and "12:30" could be names, so these count only when there are many.
_MEASURE = re.compile(
    rf"[\s$€£¥+−-]*{_DIGITS}[^\d]{{1,10}}|\D{{1,4}}\d+[.,]\d[\d.,]*\s*"
    rf"|[A-Z]{{3}} {_DIGITS}|\d+:\d\d(:\d\d)?|\d{{4}}-\d\d"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\s*(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}\b|\d{{4}}-\d\d-\d\dT|\d{{4}}年"
    rf"|\d{{1,2}}[-. ]+{_MONTH}[-., ]+\d{{2,4}}|([a-z]+, )?{_MONTH}\.? \d{{1,2}},? \d{{4}})",
    re.IGNORECASE,
)


def disguise(name: str, levels: Sequence[Any]) -> str | None:
    """Why text looks like numbers or dates that were read wrongly, if it does."""
    step = len(levels) // 500 + 1
    return _disguise(
        name, tuple(map(str, levels[::step])) + tuple(map(str, levels[-1:][: step - 1]))
    )


@lru_cache(maxsize=256)
def _disguise(name: str, texts: tuple[str, ...]) -> str | None:
    dates = [text for text in texts if _DATE.match(text)]
    if dates and 2 * len(dates) >= len(texts):
        return (
            f"{name!r} holds dates stored as text, such as {dates[0]!r}. Convert them with "
            "pd.to_datetime, giving their format"
        )
    patterns = [_NUMBER, _MEASURE] if len(texts) > 20 else [_NUMBER]
    numbers = sum(any(pattern.fullmatch(text[:40]) for pattern in patterns) for text in texts)
    if numbers and 2 * numbers >= len(texts):
        odd = [text for text in texts if not _PLAIN.fullmatch(text[:40])]
        return (
            f"{name!r} holds numbers stored as text, such as {listing((odd or texts)[:3])}. "
            "Convert them with pd.to_numeric, or read the file with decimal=, thousands= or "
            "na_values="
        )
    return None


def too_many_levels(label: str, levels: int, rows: int) -> RegkitError:
    return RegkitError(
        f"{label} has {levels:,} levels in {rows:,} rows, too many for dummies (the limit is "
        f"{limits.COLUMNS:,}, and 90% of the rows under C(), or half without). If it "
        "identifies rows, leave it out; if "
        "it is a number, make it numeric; if it is a group, OLS can absorb it, as in 'y ~ x "
        "| firm'."
    )


def check_levels(
    label: str, source: str, levels: Sequence[Any], rows: int, asked_for: bool
) -> None:
    """Refuse dummies that the user cannot have meant. `asked_for` is true under ``C()``."""
    if not asked_for and (problem := disguise(label, levels)):
        raise RegkitError(f"{problem}; or write C({source}) to ask for a dummy per value.")
    if len(levels) > max(50, (0.9 if asked_for else 0.5) * rows):
        raise too_many_levels(label, len(levels), rows)


def lookalikes(label: str, levels: Sequence[Any]) -> str | None:
    """A warning about levels that differ only in case, spacing or type."""
    if not isinstance(levels[-1], str) or len(levels) > limits.COLUMNS:
        return None
    groups = defaultdict(list)
    for level in levels:
        groups[" ".join(str(level).casefold().split())].append(level)
    alike = [level for group in groups.values() if len(group) > 1 for level in group]
    if alike:
        return (
            f"{label} has levels that differ only in case or spacing and are kept apart: "
            f"{listing(alike, 8)}. To merge them, use .str.strip().str.lower() on the column."
        )
    if "" in groups:
        return (
            f"{label} has a blank level, which counts as a category. If it means missing, "
            "replace it with NaN."
        )
    return None
