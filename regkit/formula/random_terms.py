"""Terms such as ``(1 + x | g)``, taken out of a formula before the rest is parsed."""

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from regkit.errors import RegkitError
from regkit.formula.spelling import Masks, quoted

_GROUP = re.compile(r"\s*(?:(\w[\w.]*)|(?:C|factor)\(\s*(\w[\w.]*)\s*\))\s*")


class RandomTerm(NamedTuple):
    effects: str  # what stands before the bar
    groups: tuple[str, ...]  # the columns whose combinations are the groups
    independent: bool = False  # written with a double bar

    def __str__(self) -> str:
        bar = "||" if self.independent else "|"
        return f"({self.effects} {bar} {':'.join(map(quoted, self.groups))})"


def _outside_brackets(text: str, marks: str, depth: int = 0) -> list[int]:
    depths = itertools.accumulate((c in "([{") - (c in ")]}") for c in text)
    return [i for i, found in enumerate(depths) if text[i] in marks and found == depth]


def _terms(masked: str, masks: Masks) -> list[RandomTerm]:
    """What one pair of brackets stands for."""
    bars, written = _outside_brackets(masked, "|", 1), masks.reveal(masked)
    effects = masks.reveal(masked[1 : bars[0]]).strip()
    nests = [
        [_GROUP.fullmatch(name) for name in nest.split(":")]
        for nest in masked[bars[-1] + 1 : -1].split("/")
    ]
    if not effects or bars[-1] - bars[0] > 1 or not all(itertools.chain(*nests)):
        raise RegkitError(
            f"{written} is not a random term. Write effects, a bar and a column, as in "
            "(1 + x | school); a:b for the combinations of two columns, and a/b for b within a. "
            "Give each crossed column its own term, and compute other groups as columns."
        )
    names = [tuple(masks.name(m[1] or m[2]) for m in nest if m) for nest in nests]
    return [
        RandomTerm(effects, tuple(dict.fromkeys(groups)), len(bars) > 1)
        for groups in itertools.accumulate(names)
    ]


@lru_cache(maxsize=256)
def split_random(text: str) -> tuple[str, tuple[RandomTerm, ...], tuple[RandomTerm, ...]]:
    """The formula of the fixed part, the random terms added, and those taken away."""
    masks = Masks()
    left, tilde, right = masks.hide(text, strings=True).partition("~")
    if _outside_brackets(right, "|"):
        raise RegkitError(
            "A mixed model has no absorbed effects, so a bar must stand within brackets, as in "
            "'y ~ x + (1 | school)'. Write a factor with fixed effects as C(year)."
        )
    edges, fixed = [0, *_outside_brackets(right, "+-"), len(right)], ""
    found: dict[bool, list[RandomTerm]] = {False: [], True: []}
    for start, stop in itertools.pairwise(edges):
        body = right[start:stop].lstrip("+-").strip()
        bars = _outside_brackets(body, "|", 1)
        openings = [body.rfind("(", 0, bar) for bar in bars]
        if bars and body[0] == "(" and _outside_brackets(body, ")") == [len(body) - 1]:
            found[right[start] == "-"] += _terms(body, masks)
        elif any(at >= 0 and not re.search(r"\w\s*$", body[:at]) for at in openings):
            raise RegkitError(
                f"A random term cannot be part of another, as it is in {masks.reveal(body)}. Join "
                "it to the rest with +, and put its slopes before the bar, as in (1 + x | school)."
            )
        else:
            fixed += right[start:stop]
    fixed = f"{left}~ {fixed.strip().lstrip('+ ') or 1}" if tilde else left
    return masks.reveal(fixed), tuple(found[False]), tuple(found[True])


def joined(fixed: str, terms: Iterable[RandomTerm]) -> str:
    return " + ".join([fixed, *map(str, terms)])
