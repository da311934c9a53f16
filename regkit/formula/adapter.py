"""All that regkit asks of formulaic: syntax, the coding of factors, contrasts and cubic splines.

It sees only stand-in names and rows, since it mishandles missing values and odd headers.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token
from formulaic.transforms import TRANSFORMS, C, contrasts
from scipy import sparse

from regkit import limits
from regkit.arrays import Array
from regkit.data.columns import Level, plain_level
from regkit.errors import RegkitError

Node: TypeAlias = ASTNode | Token
SUM_TO_ZERO = contrasts.SumContrasts()
CONTRASTS = {n: TRANSFORMS[n] for n in ("Treatment", "Sum", "Helmert", "Diff", "Poly", "contr")}
CUBIC_SPLINES = {name: TRANSFORMS[name] for name in ("cr", "cs", "cc")}

_PARSER = DefaultFormulaParser(feature_flags=set())
_UNSET_BASE = contrasts.TreatmentContrasts().base
_MOST_LEVELS = {
    contrasts.PolyContrasts: limits.BASIS_COLUMNS + 1,
    contrasts.HelmertContrasts: limits.DENSE_CONTRASTS,
    contrasts.DiffContrasts: limits.DENSE_CONTRASTS,
}


def tokens(text: str) -> list[tuple[str, str]]:
    """The kind and text of each token, with ``~`` and ``|`` apart from other operators."""
    found: list[tuple[str, str]] = []
    try:
        for token in tokenize(text):
            kind = token.kind.value if token.kind else "value"
            parts = re.split("([~|])", token.token) if kind == "operator" else [token.token]
            found.extend((kind, part) for part in parts if part)
    except FormulaicError as error:
        raise SyntaxError("a bracket, quote or backtick is not closed. Close it.") from error
    return found


def syntax_tree(text: str) -> Node:
    """The tree of a right side whose variables are called v0, v1 and so on."""
    try:
        return _PARSER.get_ast(text)
    except (AttributeError, LookupError) as error:  # how formulaic meets "(a]"
        raise SyntaxError("its brackets do not match. Pair each ( with a ).") from error
    except FormulaicError as error:
        reason = re.sub(r" `?v\d+`?", "", str(error).splitlines()[0]).rstrip(".")
        raise SyntaxError(f"{reason}. Join terms with +, -, :, * or /, as in 'a + b'.") from error


@lru_cache(maxsize=1024)
def crossing(count: int, margins: tuple[tuple[int, ...], ...]) -> list[list[tuple[int, bool]]]:
    """The parts that code a product of factors after its margins; True marks contrasts."""
    terms = [
        Term([Factor(f"v{i}") for i in term] or [Factor("1", eval_method="literal")])
        for term in (*margins, range(count))
    ]
    row = {f"v{i}": C(np.zeros(1), levels=[0, 1]) for i in range(count)}
    matrix = Formula(terms, _ordering="none").get_model_matrix(
        pd.DataFrame(index=[0]), context=row, output="numpy"
    )
    return [
        [(int(scoped.factor.expr[1:]), scoped.reduced) for scoped in part.factors]
        for part in matrix.model_spec.structure[-1].scoped_terms
    ]


class Contrast(NamedTuple):
    names: list[str]
    chosen: Sequence[int]  # which levels or columns are used, or all of them if there is a matrix
    matrix: sparse.csr_array | None = None


def _as_contrasts(given: object) -> contrasts.Contrasts:
    if isinstance(given, type) and issubclass(given, contrasts.Contrasts):
        return given()
    if isinstance(given, contrasts.TreatmentContrasts) and given.base is not _UNSET_BASE:
        return replace(given, base=plain_level(given.base))
    return given if isinstance(given, contrasts.Contrasts) else contrasts.CustomContrasts(given)


def is_custom(given: object) -> bool:
    return given is not None and isinstance(_as_contrasts(given), contrasts.CustomContrasts)


def check_contrasts(given: object, label: str, levels: int) -> None:
    if levels > (
        most := _MOST_LEVELS.get(given if isinstance(given, type) else type(given), levels)
    ):
        raise RegkitError(
            f"{label} has {levels:,} levels, and the limit for these contrasts is {most:,}. Use "
            "Treatment or Sum, or a spline of the levels' numbers."
        )


def contrast(given: object, label: str, levels: list[Level], reduced: bool) -> Contrast:
    check_contrasts(given, label, len(levels))
    coding = _as_contrasts(given)
    fields = coding.get_coding_column_names(levels, reduced_rank=reduced)
    form = coding.get_factor_format(levels, reduced_rank=reduced)
    names = [form.format(name=label, field=name) for name in fields]
    if isinstance(coding, contrasts.TreatmentContrasts):
        place = dict(zip(levels, range(len(levels))))
        return Contrast(names, [place[level] for level in fields])
    if isinstance(coding, contrasts.PolyContrasts) and reduced:
        matrix = _polynomials(np.arange(len(levels)) if coding.scores is None else coding.scores)
    else:
        matrix = coding.get_coding_matrix(levels, reduced, sparse=True)
    if matrix.shape[0] != len(levels):
        raise ValueError("they need a row for each level")
    return Contrast(names, range(len(levels)), sparse.csr_array(matrix).astype(float))


def ported_contrast(given: object, label: str, levels: list[Level], reduced: bool) -> Contrast:
    """With statsmodels' names; its full coding is a constant and the contrasts, not indicators."""
    coding = _as_contrasts(given)
    base = getattr(coding, "base", None)
    if isinstance(base, int) and all(isinstance(level, str) for level in levels):  # a position
        given = replace(coding, base=levels[base])
    if (
        isinstance(coding, contrasts.TreatmentContrasts | contrasts.CustomContrasts)
        or not levels[1:]
    ):
        return contrast(given, label, levels, reduced)
    found = contrast(given, label, levels, reduced=True)
    assert found.matrix is not None
    if isinstance(coding, contrasts.PolyContrasts):
        powers = [".Constant", ".Linear", ".Quadratic", ".Cubic"]
        names = [label + (powers[n] if n < 4 else f"^{n}") for n in range(len(levels))]
    elif isinstance(coding, contrasts.DiffContrasts):
        names = [f"{label}[D.{level}]" for level in (levels[:1] * reduced + levels)[: len(levels)]]
    else:
        first = "mean" if isinstance(coding, contrasts.SumContrasts) else "H.intercept"
        names = [f"{label}[{first}]", *found.names]
    if reduced:
        return found._replace(names=names[1:])
    matrix = sparse.hstack([np.ones((len(levels), 1)), found.matrix], format="csr")
    return Contrast(names, found.chosen, sparse.csr_array(matrix))


def _polynomials(scores: Array) -> Array:
    """formulaic's own lose a digit for every four levels, as they are orthogonalised only once."""
    if len(set(scores)) < len(scores):
        raise ValueError("their scores must differ")
    centred, basis = scores - np.mean(scores), np.full((len(scores),) * 2, len(scores) ** -0.5)
    for degree in range(1, len(basis)):
        new = centred * basis[degree - 1]
        for _ in range(2):
            new -= basis[:degree] @ new @ basis[:degree]
        basis[degree] = new / np.linalg.norm(new)
    return basis[1:].T
