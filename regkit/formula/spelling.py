"""How a formula writes names and labels: quotes, stand-ins for parsers, statsmodels' spacing."""

import ast
import keyword
import re

STRING = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_NUMBER = r"(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?\w*"
_TOKEN = re.compile(
    rf"(?P<value>[rbuRBU]?{STRING}|{_NUMBER}|\w+)|\*\*|//|<<|>>|[<>=!]=|\S", re.DOTALL
)
_QUOTED_OR_WORD = re.compile(STRING + r"|`([^`]*)`|((?:\w|[^\x00-\x7f\s])+)|(\^)", re.DOTALL)
_MASK = re.compile(r"_rk(\d+)_")
_QUOTED_OR_MASK = re.compile(f"{STRING}|{_MASK.pattern}", re.DOTALL)

_BINARY = {*"+-*/%&|<>", "**", "//", "<<", ">>", "<=", ">=", "==", "!="}


def spaced(code: str) -> str:
    """Python code with the spacing that statsmodels gives it, whatever spacing it came with."""
    parts: list[str] = []
    brackets: list[str] = []
    last, after_value, gap = "", False, False
    for match in _TOKEN.finditer(code):
        token, is_value = match[0], match["value"] is not None
        if token in "([{":
            brackets.append(token)
        elif token in ")]}":
            del brackets[-1:]
        is_sign = token in "+-" and not (after_value or last == ")")
        is_binary = token in _BINARY and not is_sign
        parts.append(" " * (gap or is_binary or token == "~" or (is_value and after_value)) + token)
        gap = is_binary or token == "," or (token == ":" and brackets[-1:] != ["["])
        last, after_value = token, is_value
    return "".join(parts).strip()


class Masks:
    """Stand-in names for quoted and non-ASCII text, which no parser then gets to interpret."""

    def __init__(self) -> None:
        self.originals: list[str] = []

    def hide(self, text: str, strings: bool) -> str:
        def substitute(match: re.Match[str]) -> str:
            string, _, word, caret = match.groups()
            if caret:
                return caret if strings else "**"  # a power, as in R, and with its precedence
            if (string and not strings) or (word and word.isascii() and "_rk" not in word):
                return match[0]
            self.originals.append(match[0])
            return f"_rk{len(self.originals) - 1}_"

        return _QUOTED_OR_WORD.sub(substitute, text)

    def parse(self, source: str) -> ast.expr:
        return ast.parse(self.hide(source, strings=False).strip(), mode="eval").body

    def reveal(self, text: str) -> str:
        return _QUOTED_OR_MASK.sub(lambda m: m[1] or self.originals[int(m[2])], text)

    def name(self, identifier: str) -> str:
        return self.reveal(identifier).replace("`", "")

    def unmasked(self, code: str) -> str:
        """Code with its names as a formula must write them."""

        def name(match: re.Match[str]) -> str:
            is_name = _MASK.fullmatch(match[3] or "")
            return quoted(self.name(match[3])) if is_name else match[0]

        return _QUOTED_OR_WORD.sub(name, code)


def quoted(name: str) -> str:
    """A column's name as a formula must write it."""
    if name.isidentifier() and not keyword.iskeyword(name):
        return name
    return f"Q({name!r})" if "`" in name or not name else f"`{name}`"
