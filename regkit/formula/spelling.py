"""A variable's label: the user's own quotes, brackets and numbers, spaced as in statsmodels."""

import re

STRING = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_NUMBER = r"(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?\w*"
_TOKEN = re.compile(
    rf"(?P<value>[rbuRBU]?{STRING}|{_NUMBER}|\w+)|\*\*|//|<<|>>|[<>=!]=|\S", re.DOTALL
)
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
