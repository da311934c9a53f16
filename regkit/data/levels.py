"""Checks on the levels of a categorical variable, for text that is not what it seems."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from regkit import limits
from regkit.data.columns import NUMBER, Column, Labels, Level
from regkit.errors import RegkitError, listing

# "12 kg", "USD 3" and "12:30" could be names, so they count only among more levels than this.
_FEW = 20
_MEASURE = re.compile(r"[-+]?[\d.]+\D{1,10}|[A-Z]{3}\d+|\D{1,4}\d+\.[\d.]+|\d+(:\d\d)+|\d{4}-\d\d")
_MARKS = str.maketrans(",−–年月", ".----", "%‰'’\"_()*=~日")
_NO_HEADER = re.compile(
    r"Unnamed: \d+(\.\d+|_[xy])*|__index_level_\d+__|\.\.\.\d+|_duplicated_\d+|"
)
_INDEX_HEADER = re.compile(r"X(\.\d+)?|(index|level_\d+)(_[xy])?|row\.?names|__null_dask_index__")


def disguise(name: str, levels: Sequence[Level] | Labels) -> str | None:
    """Why text looks like numbers or dates that were read wrongly, if it does."""
    step = len(levels) // 500 + 1
    return _disguise(
        name, tuple(map(str, levels[::step])) + tuple(map(str, levels[-1:][: step - 1]))
    )


@lru_cache(maxsize=256)
def _disguise(name: str, texts: tuple[str, ...]) -> str | None:
    # Without currency signs, spaces and the like. This only ever refuses; it converts nothing.
    bare = {
        text: "".join(c for c in text[:40] if unicodedata.category(c) not in ("Sc", "Zs", "Cc"))
        for text in texts
        if re.search(r"\d", text)
    }
    if not bare or 2 * len(bare) < len(texts):
        return None
    dates = [text for text in bare if len(re.findall(r"\d+|[a-zA-Z]{3,}", text)) > 2]
    read = [text.translate(_MARKS) if "年" in text else text for text in dates]
    with warnings.catch_warnings(action="ignore"):  # about time zones that it does not know
        parsed = pd.to_datetime(read, format="mixed", errors="coerce", utc=True).notna()
    if 2 * parsed.sum() >= len(texts):
        return (
            f"{name!r} holds dates stored as text, such as {dates[parsed.argmax()]!r}. Convert "
            "them with pd.to_datetime, giving their format"
        )
    figures = [unicodedata.normalize("NFKC", text).translate(_MARKS) for text in bare.values()]
    numbers = pd.notna(pd.to_numeric([f.replace(".", "").rstrip("-") for f in figures], "coerce"))
    if len(texts) > _FEW:
        numbers |= [bool(_MEASURE.fullmatch(figure)) for figure in figures]
    if 2 * numbers.sum() >= len(texts):
        odd = [t for t, n in zip(texts, pd.to_numeric(list(texts), "coerce")) if n != n]
        return (
            f"{name!r} holds numbers stored as text, such as {listing((odd or texts)[:3])}. "
            "Convert them with pd.to_numeric, or read the file with decimal=, thousands= or "
            "na_values="
        )
    return None


def lacks_header(name: str) -> bool:
    """Whether a reader of files made this name up."""
    return bool(_NO_HEADER.fullmatch(name))


def named_like_an_index(name: str) -> bool:
    return lacks_header(name) or bool(_INDEX_HEADER.fullmatch(name))


def numbers_rows(name: str, values: pd.Series) -> bool:
    """Whether values can be row numbers, perhaps since shuffled, filtered or stacked."""
    if (column := Column(name, values)).kind != NUMBER:
        return False
    numbers, counts = np.unique(column.numbers[np.isfinite(column.numbers)], return_counts=True)
    if len(numbers) < 2 or numbers[0] < 0 or (numbers % 1).any():
        return False
    stacked = numbers[-1] <= len(numbers) > counts[0] and (np.diff(counts) <= 0).all()
    if lacks_header(name):  # rows may also have been drawn or matched more than once
        return bool(stacked or 2 * len(numbers) > counts.sum())
    return bool(counts.max() == 1 or (stacked and name[0] != "X"))


def may_be_a_variable(name: str, values: pd.Series) -> bool:
    """Whether values that can be row numbers lack the proof that these common names call for:
    that they count from 0 or 1 and skip nothing."""
    if name not in ("X", "index"):
        return False
    numbers = pd.unique(Column(name, values.dropna()).numbers)
    return bool(numbers.min() > 1 or numbers.max() - numbers.min() >= len(numbers))


def too_many_levels(label: str, levels: int, rows: int) -> RegkitError:
    return RegkitError(
        f"{label} has {levels:,} levels in {rows:,} rows, too many for dummies (the limit is "
        f"{limits.COLUMNS:,}, and 90% of the rows under C(), or half without). If it "
        "identifies rows, leave it out; if "
        "it is a number, make it numeric; if it is a group, OLS can absorb it, as in 'y ~ x "
        "| firm'."
    )


def check_levels(
    label: str, source: str, levels: Sequence[Level], rows: int, asked_for: bool
) -> None:
    """Refuse dummies that the user cannot have meant. `asked_for` is true under ``C()``."""
    if not asked_for and (problem := disguise(label, levels)):
        raise RegkitError(f"{problem}; or write C({source}) to ask for a dummy per value.")
    if len(levels) > max(50, (0.9 if asked_for else 0.5) * rows):
        raise too_many_levels(label, len(levels), rows)


def lookalikes(label: str, levels: Sequence[Level]) -> str | None:
    """A warning about levels that look alike."""
    if not isinstance(levels[-1], str) or len(levels) > limits.COLUMNS:
        return None
    groups = defaultdict(list)
    for level in levels:
        text = str(level)
        if not text.isascii():  # Cf is what prints as nothing
            text = unicodedata.normalize("NFKC", text)
            text = "".join(c for c in text if unicodedata.category(c) != "Cf")
        text = " ".join(text.casefold().split())
        groups[text.rstrip(".。 ") or text].append(level)
    alike = [level for group in groups.values() if len(group) > 1 for level in group]
    if alike:
        return (
            f"{label} has levels that differ only in case, spacing, Unicode form or a full stop, "
            f"and are kept apart: {listing(alike, 8)}. To merge them, use "
            ".str.normalize('NFKC').str.strip(' .').str.lower() on the column."
        )
    if "" in groups:
        return (
            f"{label} has a blank level, which counts as a category. If it means missing, "
            "replace it with NaN."
        )
    return None
