"""Ways to declare a result's members."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from regkit.errors import Unavailable

Member = TypeVar("Member")


@dataclass
class Optional:
    """A member that a result has only if its fit has some part, such as absorbed effects."""

    member: Any
    applies: Callable[[Any], object]
    holders: str
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: Any, owner: type | None = None) -> Any:
        if result is not None and not self.applies(result._fit):
            raise Unavailable(f"This {result._fit.method} fit has no {self.name}; {self.holders}.")
        return self.member.__get__(result, owner)


def only_if(applies: Callable[[Any], object], holders: str) -> Callable[[Member], Member]:
    """For a method that only some fits of a kind have."""
    return cast(Any, partial(Optional, applies=applies, holders=holders))


def part(
    applies: Callable[[Any], object], holders: str
) -> Callable[[Callable[[Any], Member]], Member]:
    """The same, for a property."""
    return cast(Any, lambda getter: Optional(property(getter), applies, holders))


def of_fit(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self._fit, name), doc=doc)


def measure(name: str, doc: str, holders: str = "some other models do") -> Any:
    member = property(lambda self: self._fit.statistics[name], doc=doc)
    return Optional(member, lambda fit: name in fit.statistics, holders)
