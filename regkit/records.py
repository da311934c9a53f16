"""The base of the frozen records that a model file may hold."""

from typing import ClassVar


class Record:
    """A dataclass that is saved by its name and its fields' names, so both are part of the format.

    Only regkit's own are known, since a file must not choose what code is run.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.partition(".")[0] == "regkit":
            Record.kinds[cls.__name__] = cls
