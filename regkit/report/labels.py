"""The names of several models' coefficients, and the user's labels for them."""

import re
from collections.abc import Collection, Mapping, Sequence

from regkit.errors import RegkitError, suggestion
from regkit.fit import Fit
from regkit.formula.expression import Expression

Names = str | Sequence[str]
_NAME = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'|((?<![\w.])[^\W\d]\w*(?![\w(=]))""")
_POWER = re.compile(r"I\(`?([^`*]+?)`? ?(?:\*\*|\^) ?([23])\)")


def _squeezed(name: object) -> str:
    return "".join(str(name).split()).strip("`")


def _parts(name: str, variables: Sequence[Expression]) -> list[str]:
    """A coefficient's name, cut where each of its term's variables begins."""
    parts: list[str] = []
    for variable in reversed(variables[1:]):
        if (at := name.rfind(f":{variable.label}")) > 0:
            name, parts = name[:at], [name[at + 1 :], *parts]
    return [name, *parts]


class Labels:
    """Labels for columns and variables, which carry into all that is made from them."""

    def __init__(self, given: Mapping[str, str] | None) -> None:
        self._given = {_squeezed(name): str(label) for name, label in (given or {}).items()}

    def get(self, name: str) -> str:
        return self._given.get(_squeezed(name), name)

    def variable(self, variable: Expression) -> str:
        for name in (variable.label, variable.key, variable.direct):
            if name is not None and _squeezed(name) in self._given:
                return self.get(name)
        if (power := _POWER.fullmatch(variable.key)) and _squeezed(power[1]) in self._given:
            return self.get(power[1]) + "²³"[int(power[2]) - 2]

        def column(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return (
                self._given.get(_squeezed(name), match[0]) if name in variable.columns else match[0]
            )

        text = _NAME.sub(column, variable.label)
        return text[2:-1] if text != variable.label and text.startswith("I(") else text

    def coefficient(self, name: str, variables: Sequence[Expression]) -> str:
        parts = _parts(name, variables)
        if _squeezed(name) in self._given or len(parts) != len(variables):
            return self.get(name)
        shown = list(map(self._part, parts, variables))
        return name if shown == parts else " × ".join(shown)

    def _part(self, part: str, variable: Expression) -> str:
        before, found, level = part.partition(variable.label)
        if (
            _squeezed(part) in self._given
            or not found
            or (label := self.variable(variable)) == found
        ):
            return self.get(part)
        level = level[1:-1].removeprefix("T.")
        return before + (f"{label}: {level}" if level and level != "True" else label)


class Coefficients:
    """The coefficients of several models. ``a:b`` and ``b:a`` are one, under its first spelling."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        spellings: dict[frozenset[str], str] = {}
        self.names: list[list[str]] = []  # of each model's, as they are shown
        self.groups: dict[str, dict[str, None]] = {}  # by the name of one, or of its term
        self.spelt: dict[str, str] = {}
        self.variables: dict[str, list[Expression]] = {}
        self.constants = {n for fit in fits for n, term in zip(fit.names, fit.owners) if term < 0}
        for fit in fits:
            formula, own = fit.design.formula, []
            for name, owner in zip(fit.names, fit.owners.tolist()):
                variables = [
                    formula.expressions[i] for i in (formula.terms[owner] if owner >= 0 else ())
                ]
                parts = frozenset(formula.canonical(p, owner) for p in _parts(name, variables))
                own.append(first := spellings.setdefault(parts, name))
                names = name, formula.canonical(name, owner)
                self.spelt |= dict.fromkeys(names, first)
                terms = [v.label for v in variables], [v.key for v in variables]
                self.variables.setdefault(first, variables)
                for key in {*names, *(":".join(t[::s]) for t in terms for s in (1, -1))} - {""}:
                    self.groups.setdefault(key, {})[first] = None
            self.names.append(own)

    def labelled(
        self, names: Sequence[str], labels: Labels, rename: Mapping[str, str]
    ) -> list[str]:
        renamed = {self.spelt.get(name, name): label for name, label in rename.items()}
        return [
            renamed.get(name) or labels.coefficient(name, self.variables[name]) for name in names
        ]

    def chosen(self, keep: Names | None, drop: Names | None, order: Names = ()) -> list[str]:
        """In order. A term's name stands for all of its coefficients."""
        groups = self.groups
        compact = {"".join(name.split()): found for name, found in groups.items()} | groups

        def expand(names: Names) -> dict[str, None]:
            found: dict[str, None] = {}
            for name in [names] if isinstance(names, str) else names:
                name = name if name in compact else str(name).strip("`")
                if name not in compact and "".join(str(name).split()) not in compact:
                    raise RegkitError(
                        f"No model has a term or coefficient {name!r}. "
                        + suggestion(str(name), groups)
                    )
                found |= compact.get(name) or compact["".join(name.split())]
            return found

        kept = {name: None for own in self.names for name in own} if keep is None else expand(keep)
        kept = {name: None for name in expand(order) if name in kept} | kept
        dropped = expand(() if drop is None else drop)
        return [name for name in kept if name not in dropped]

    def plotted(self, keep: Names | None, drop: Names | None, most: int) -> list[str]:
        """The chosen ones, with an intercept only if `keep` names it."""
        rows = [n for n in self.chosen(keep, drop) if keep is not None or n not in self.constants]
        if not 0 < len(rows) <= most:
            raise RegkitError(
                f"The plot can show 1 to {most} coefficients, not {len(rows):,}. Choose them with "
                "keep= or drop=."
            )
        return rows


def renaming(rename: Mapping[str, str] | None, known: Collection[str]) -> dict[str, str]:
    """The user's new names, keyed by the models' own however they were spaced."""
    compact = {_squeezed(name): name for name in known}
    for name in rename or {}:
        if name not in known and _squeezed(name) not in compact:
            raise RegkitError(
                f"rename has {name!r}, which no model has. {suggestion(str(name), known)}"
            )
    return {
        name if name in known else compact[_squeezed(name)]: str(new)
        for name, new in (rename or {}).items()
    }
