import pytest

import regkit as rk
from regkit.formula.parsing import parse_formula, updated

NAMES = ("y", "x", "z", "f", "t", "a", "a b")


@pytest.mark.parametrize(
    ("absorbed", "written"),
    [
        ("f[t] + t", "f[t] + t"),
        ("t + a:f[x, log(z)] + f:a", "t + a:f[x, log(z)]"),
        ("f[x] + f[z^2] + f", "f[x, z ** 2]"),
        ("C(t)[`a b`]", "C(t)[`a b`]"),
        ("f.str[0]", "C(f.str[0])"),
    ],
)
def test_slopes_survive_rewriting(absorbed, written):
    formula = parse_formula(f"y ~ x + a | {absorbed}", NAMES)
    assert formula.with_terms([]).text == f"y ~ 1 | {written}"
    assert updated(formula, ". ~ z") == f"y ~ z | {written}"
    assert bool(formula.slopes) == ("str" not in absorbed)


def test_a_column_is_both_a_slope_and_a_factor():
    formula = parse_formula("y ~ . | f[t] + t", NAMES)
    (slope,), none = formula.slopes
    assert none == () and formula.expressions[slope].role is None
    assert formula.expressions[formula.absorbed[1][0]].role == "C"
    assert "t" not in formula.labels


@pytest.mark.parametrize("absorbed", ["f[[x]]", "f[y]", "f[1]", "f[C(x)]", "(a + f)[x]", "f[q]"])
def test_bad_slopes_are_refused(absorbed):
    with pytest.raises(rk.RegkitError):
        parse_formula(f"y ~ x | {absorbed}", NAMES)
