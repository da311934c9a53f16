"""The algebra of terms. formulaic's own is quadratic in a long sum, and cannot count first."""

import itertools
import math
from collections.abc import Iterable

from regkit import limits
from regkit.errors import RegkitError
from regkit.formula.adapter import Node
from regkit.formula.expression import Expression

Term = tuple[int, ...]  # positions among the formula's expressions; () is the intercept
Terms = dict[frozenset[int], Term]


def distinct(terms: Iterable[Term]) -> Terms:
    found: Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return found


class Expander:
    """Expands a syntax tree in which v0, v1, ... are the `expressions`."""

    def __init__(self, text: str, ported: bool = False) -> None:
        self.text, self.ported = text, ported
        self.expressions: list[Expression] = []
        self.dot: Terms | None = None

    def refuse(self, problem: str) -> RegkitError:
        text = self.text if len(self.text) < 200 else self.text[:200] + " ..."
        return RegkitError(f"In the formula {text!r}: {problem}")

    def show(self, terms: Terms) -> str:
        return " + ".join(":".join(self.expressions[i].source for i in t) for t in terms.values())

    def expand(self, node: Node) -> Terms:
        steps = []
        while hasattr(node, "operator") and len(node.args) == 2:  # long sums would recurse deeply
            steps.append(node)
            node = node.args[0]
        terms = self.operand(node)
        for step in reversed(steps):
            symbol = step.operator.symbol
            if symbol in ("**", "^"):
                terms = self.power(terms, step.args[1], symbol)
            else:
                terms = self.combine(symbol, terms, self.expand(step.args[1]))
        return terms

    def operand(self, node: Node) -> Terms:
        if hasattr(node, "operator"):
            if not node.args:
                raise self.refuse("a . must stand alone as a term.")
            terms = self.expand(node.args[0])
            return terms if node.operator.symbol == "+" else {}
        if node.token == "dot":
            if self.dot is None:
                raise self.refuse("a . can stand only among the regressors.")
            return dict(self.dot)
        if node.token.startswith("v"):
            return distinct([(int(node.token[1:]),)])
        if node.token != "1":
            raise self.refuse(
                f"the number {node.token} means nothing here. Put arithmetic inside I(), "
                f"as in I(x / {node.token})."
            )
        return distinct([()])

    def combine(self, symbol: str, left: Terms, right: Terms) -> Terms:
        if symbol == "+":
            left.update({key: term for key, term in right.items() if key not in left})
        elif symbol == "-":
            removed = [left.pop(key) for key in right if key in left]
            # The dot may already have skipped a column that is then removed by name.
            by_name = all(
                len(t) == 1 and self.expressions[t[0]].run is None for t in right.values()
            )
            if not removed and any(right) and not (by_name and self.dot is not None):
                raise self.refuse(
                    f"- removes terms, and {self.show(right)} is not among them. For a "
                    f"difference, write I(a - {self.show(right)})."
                )
        elif symbol in ("/", "in"):
            left, right = (left, right) if symbol == "/" else (right, left)
            whole = tuple({i: None for term in left.values() for i in term})
            return self.combine("+", left, self.product(distinct([whole]), right))
        else:
            if len(left) == 1 and left.keys() == right.keys() and any(left):
                raise self.square_refusal(left, f"{symbol}{self.show(left)}", "2")
            product = self.product(left, right)
            if symbol == ":":
                return product
            return self.combine("+", self.combine("+", left, right), product)
        return left

    def product(self, left: Terms, right: Terms) -> Terms:
        self.check_size(len(left) * len(right), left)
        return distinct(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())

    def power(self, base: Terms, exponent: Node, symbol: str) -> Terms:
        text = getattr(exponent, "token", "")
        if len(base) < 2:
            raise self.square_refusal(base, symbol + text, text or "2")
        if not text.isdecimal() or len(text) > 9 or int(text) < 1:
            raise self.refuse(f"{symbol} takes a positive whole number, as in (a + b + c)**2.")
        degree, size = min(int(text), len(base)), 0
        for order in range(1, degree + 1):
            size += math.comb(len(base), order)
            self.check_size(size, base)
        terms, parts = base, list(base.values())
        for _ in range(degree - 1):
            pairs = (
                itertools.product(parts, terms.values())
                if self.ported
                else itertools.product(terms.values(), parts)
            )
            higher = [tuple(dict.fromkeys(a + b)) for a, b in pairs]
            terms = distinct([*terms.values(), *higher] if self.ported else higher)
        return terms

    def square_refusal(self, base: Terms, written: str, exponent: str) -> RegkitError:
        x = self.show(base) or "x"
        return self.refuse(
            f"{x}{written} is an interaction, which would mean just {x}. "
            f"For a power, write I({x}**{exponent})."
        )

    def check_size(self, size: int, terms: Terms) -> None:
        if size > limits.INTERACTIONS:
            start = self.show(dict(list(terms.items())[:4]))
            raise self.refuse(
                f"the interactions of {start} + ... come to more than {limits.INTERACTIONS:,} "
                "terms, the limit. Use a lower order, as in (a + b + c)**2, or fewer variables."
            )
