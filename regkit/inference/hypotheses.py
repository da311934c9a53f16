"""Linear hypotheses, written as equations or as matrices."""

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr, solve_triangular

from regkit.arrays import Array
from regkit.errors import RegkitError, listing, suggestion, warn
from regkit.fit import Fit
from regkit.inference.after_search import is_selected, refuse_after_search
from regkit.inference.truncated import truncated_f_pvalue
from regkit.inference.wald import Joint, combinations, covariance_of, joint_test
from regkit.linalg.factor import invert_upper

# Among balanced restrictions: what is only rounding, and how closely repeated ones must agree.
_ROUNDING, _CONSISTENT = 1e-12, 1e-9


@dataclass(frozen=True)
class Hypothesis:
    """``matrix @ coefficients = values``."""

    matrix: Array
    values: Array
    labels: list[str]


_TOKEN = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+*/()=,]")
_WORD = re.compile(r"[^\s+*/=,-]+")


def _as_python(text: str, names: Sequence[str], canonical: Sequence[str]) -> str:
    """The equations with each coefficient as ``b<position>``. Spacing in a name does not matter."""
    places = {"".join(n.split()): j for own in (canonical, names) for j, n in enumerate(own)}
    places.update({"".join(f"`{n.strip('`')}`".split()): j for j, n in enumerate(names)})
    places.update({name: j for j, name in enumerate(names)})
    lengths = sorted({len(name) for name in places}, reverse=True)
    parts, at = [], 0
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        solid = [i for i in range(at, min(len(text), at + 4 * lengths[0])) if not text[i].isspace()]
        squeezed = "".join(text[i] for i in solid)
        ends = [(at + n, text[at : at + n]) for n in lengths]
        ends += [(solid[n - 1] + 1, squeezed[:n]) for n in lengths if n <= len(solid)]
        whole = [
            (end, key)
            for end, key in ends
            if key in places and not re.match(r"[\w.\[]", text[end:])
        ]
        token = _TOKEN.match(text, at)
        if whole and not (token and token[0] == max(whole, key=lambda w: w[0])[1]):
            at, key = max(whole, key=lambda w: w[0])
            parts.append(f"b{places[key]}")
        elif token:
            at = token.end()
            parts.append(
                {"=": "=="}.get(token[0], token[0])
                if parts[-1:] != ["=="] or token[0] != "="
                else ""
            )
        else:
            word = _WORD.match(text, at)[0]  # type: ignore[index]
            raise RegkitError(f"The model has no coefficient {word!r}. {suggestion(word, names)}")
    return " ".join(parts)


def _linear(node: ast.expr, width: int) -> Array:
    """An expression as weights on the coefficients, followed by a constant."""
    result = np.zeros(width + 1)
    if isinstance(node, ast.Constant):
        result[-1] = ast.literal_eval(node)
        if not np.isfinite(result[-1]):
            raise OverflowError
        return result
    if isinstance(node, ast.Name):
        result[int(node.id[1:])] = 1.0
        return result
    if isinstance(node, ast.UnaryOp):
        return _linear(node.operand, width) * (-1 if isinstance(node.op, ast.USub) else 1)
    if isinstance(node, ast.BinOp):
        left, right = _linear(node.left, width), _linear(node.right, width)
        if isinstance(node.op, ast.Add | ast.Sub):
            return left + right if isinstance(node.op, ast.Add) else left - right
        if isinstance(node.op, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
            return left * right[-1] if left[:-1].any() else right * left[-1]
        if isinstance(node.op, ast.Div) and not right[:-1].any() and right[-1]:
            return left / right[-1]
    raise SyntaxError


def _equations(text: str, names: Sequence[str], canonical: Sequence[str]) -> list[Array]:
    try:
        tree = ast.parse(_as_python(text, names, canonical), mode="eval").body
        rows: list[Array] = []
        for node in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
            parts = (
                [node.left, *node.comparators]
                if isinstance(node, ast.Compare)
                else [node, ast.Constant(0)]
            )
            sides = [_linear(part, len(names)) for part in parts]
            rows.extend(a - b for a, b in itertools.pairwise(sides))
    except (SyntaxError, RecursionError, OverflowError):
        raise RegkitError(
            f"Could not read {text!r} as linear equations in the coefficients. Write them as in "
            "'educ = 2*exper' or 'educ = 0, exper = 0'."
        ) from None
    return rows


def _label(row: Array, value: float, names: Sequence[str]) -> str:
    terms = [
        f"{'-' if row[j] < 0 else '+'} {'' if abs(row[j]) == 1 else f'{abs(row[j]):g}*'}{names[j]}"
        for j in np.flatnonzero(row).tolist()
    ]
    return f"{' '.join(terms).removeprefix('+ ')} = {value + 0.0:g}"


def read_hypothesis(fit: Fit, given: Any) -> Hypothesis:
    """From text, a list of texts, a matrix, or a pair of a matrix and its values."""
    names, aliased = fit.names, np.flatnonzero(np.isnan(fit.params))
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        canonical = list(map(fit.design.formula.canonical, names, fit.owners.tolist()))
        rows = np.array(
            [row for text in texts for row in _equations(text, names, canonical)]
        ).reshape(-1, len(names) + 1)
        matrix, values = rows[:, :-1], -rows[:, -1]
    else:
        is_pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
        matrix, values = given if is_pair else (given, np.zeros(1))
        if isinstance(matrix, pd.DataFrame | pd.Series):
            matrix = _by_name(matrix, names)
        try:
            matrix = np.array(matrix, dtype=float, ndmin=2)
            values = np.broadcast_to(np.ravel(values).astype(float), len(matrix))
        except (TypeError, ValueError):
            matrix = np.zeros(0)
        if matrix.shape[1:] != (len(names),):
            raise RegkitError(
                f"A hypothesis is text, or a matrix with a column for each of the {len(names)} "
                f"coefficients ({listing(names)}), or a pair of that and a value for each row."
            )
    if not (len(matrix) and matrix.any(axis=1).all() and np.isfinite(matrix.sum() + values.sum())):
        raise RegkitError("Each restriction must involve a coefficient, with finite numbers.")
    if involved := [names[j] for j in aliased if matrix[:, j].any()]:
        raise RegkitError(
            f"{listing(involved)} is collinear with other columns or separates the response, and "
            "has no estimate to test. Leave it out of the hypothesis."
        )
    return Hypothesis(matrix, values, [_label(*pair, names) for pair in zip(matrix, values)])


def check_coefficient(name: object, names: Sequence[str]) -> None:
    if name not in names:
        raise RegkitError(f"The model has no coefficient {name!r}. {suggestion(str(name), names)}")


def _by_name(matrix: Any, names: Sequence[str]) -> Any:
    frame = matrix.to_frame().T if isinstance(matrix, pd.Series) else matrix
    if isinstance(frame.columns, pd.RangeIndex):
        return frame
    for name in frame.columns:
        check_coefficient(name, names)
    return frame.reindex(columns=names, fill_value=0)


def _independent(hypothesis: Hypothesis) -> tuple[Array, Array]:
    """The restrictions that do not follow from the others."""
    if np.count_nonzero(hypothesis.matrix, axis=0).max() == 1:  # no two share a coefficient
        return hypothesis.matrix, hypothesis.values
    size = np.abs(hypothesis.matrix).max(axis=1)
    matrix, values = hypothesis.matrix / size[:, None], hypothesis.values / size
    balance = np.abs(matrix).max(axis=0)
    balanced = matrix[:, balance > 0] / balance[balance > 0]
    triangle, order = qr(balanced.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _ROUNDING)
    independent = order[:rank]
    implied = values[independent] @ solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    if not np.allclose(
        implied, values[order[rank:]], _CONSISTENT, _ROUNDING * np.abs(values).max()
    ):
        raise RegkitError(
            "The restrictions contradict each other. Remove one of those in conflict."
        )
    return hypothesis.matrix[independent], hypothesis.values[independent]


def restrictions(fit: Fit, hypothesis: Hypothesis) -> tuple[Array, Array]:
    """Orthonormal directions, and how far the estimates lie along them from the hypothesis."""
    matrix, values = _independent(hypothesis)
    directions, root = np.linalg.qr((matrix @ fit.root.loadings).T)
    gaps = matrix @ np.nan_to_num(fit.params) - values
    # Satterthwaite's df go by the principal axes of the restrictions' estimates, as in lmerTest.
    axes = np.linalg.svd(root)[0]
    return directions @ axes, gaps @ invert_upper(root) @ axes


def _given_search(fit: Fit, matrix: Array, values: Array, gap: Array) -> float:
    """The p-value of one restriction, or of all of one term's coefficients. `gap` leads from the
    null hypothesis to the estimates, in the orthonormal basis."""
    if len(matrix) == 1:
        estimate, loadings = matrix @ np.nan_to_num(fit.params), matrix @ fit.root.loadings
        return float(combinations(fit, estimate, loadings, values).required().pvalues[0])
    owners = np.unique(fit.owners[matrix.any(axis=0)])
    width = int(np.count_nonzero((fit.owners == owners[0]) & ~np.isnan(fit.params)))
    selection, covariance = fit.search.selection if fit.search else None, covariance_of(fit)
    if covariance.inner is not None:
        refuse_after_search(fit, "A joint test under a robust covariance")
    if selection is None or len(owners) > 1 or len(matrix) < width or values.any():
        refuse_after_search(fit, "A joint test, other than that one whole term is zero,")
    assert selection is not None
    if not (length := float(np.linalg.norm(gap))):
        return 1.0
    (spans,) = selection.truncation(fit.root, gap[None] / length)
    (variance, df) = selection.variance
    return truncated_f_pvalue(
        length, variance**0.5, width, df if covariance.use_t else np.inf, spans, selection.rank
    )


def joint_hypothesis(fit: Fit, hypothesis: Hypothesis) -> Joint:
    """The F-test. Restrictions that follow from the others are not counted."""
    directions, distances = restrictions(fit, hypothesis)
    test = joint_test(replace(fit, search=None) if fit.search else fit, directions, distances)
    if is_selected(fit) and not test.problem:
        own = _independent(hypothesis)
        test = test._replace(conditional=_given_search(fit, *own, directions @ distances))
    if test.problem:
        warn(f"The test is NaN: {test.problem}.")
    return test
