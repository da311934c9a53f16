"""Correct digits against exact rational arithmetic, on both sides of the choice of method."""

import math
import os
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, quietly, warns

import regkit as rk
from regkit.sample import reduction


def exact_fit(x, y, weights):
    """Coefficients and standard errors of the float64 data, by elimination on fractions."""

    def whole(column):
        exponent = int(np.frexp(column)[1].min()) - 53
        return np.array([int(math.ldexp(v, -exponent)) for v in column], object), Fraction(
            2
        ) ** exponent

    columns, (w, unit) = [whole(c) for c in np.column_stack([x, y]).T], whole(weights)
    gram = np.array([[(a * w).dot(b) * s * t * unit for b, t in columns] for a, s in columns])
    for j in range(x.shape[1]):  # the sweep operator
        pivot, row = gram[j, j], gram[j].copy()
        gram = gram - np.outer(row, row) / pivot
        gram[j] = gram[:, j] = row / pivot
        gram[j, j] = -1 / pivot
    variances = -gram.diagonal()[:-1] * gram[-1, -1] / (len(y) - x.shape[1])
    return gram[-1, :-1].astype(float), np.sqrt(variances.astype(float))


def digits(actual, expected):
    errors = np.abs(np.asarray(actual) - expected) / np.where(
        np.asarray(expected) == 0, 1, np.abs(expected)
    )
    return -math.log10(max(errors.max(), 1e-16))


@pytest.fixture
def careful(monkeypatch):
    """Records each use of the extended-precision method."""
    calls, original = [], reduction.careful_triangle
    monkeypatch.setattr(reduction, "careful_triangle", lambda *a: calls.append(1) or original(*a))
    return calls


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("rows", "gap", "noise", "is_careful", "least"),
    [
        (60, 1, 2, False, 13),
        (60, 0.05, 1, True, 14),
        (60, 1e-7, 1, True, 14),
        (60, 1, 1e-7, True, 14),
        (60, 1, 1e-10, True, 9),  # the data itself holds the residuals to six digits
        (3000, 0.05, 1, False, 11),
        (3000, 0.005, 1, True, 14),
        (150_000, 0.005, 1, False, 9),
        (150_000, 0.001, 1, True, 14),
        (150_000, 8e-5, 1, True, 14),
        (150_000, 3e-5, 1, True, 14),
        (150_000, 1, 1e-6, True, 13),
    ],
)
def test_digits(careful, rows, gap, noise, is_careful, least, weighted):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"a": random.normal(5, 1, rows), "g": np.resize(list("pqr"), rows)})
    data["b"], data["w"] = (
        data.a + gap * random.normal(size=rows),
        random.uniform(1, 2, rows) ** weighted,
    )
    data["y"] = (
        3
        + data.a
        + data.b
        + 2.0 * (data.g == "q")
        - (data.g == "r")
        + noise * random.normal(size=rows)
    )
    model = rk.WLS("y ~ a + b + g", data, weights="w" if weighted else None)
    result, (params, errors) = model.fit(), exact_fit(model.exog, model.endog, data.w.to_numpy())
    assert bool(careful) == is_careful
    assert min(digits(result.params, params), digits(result.bse, errors)) >= least


@pytest.mark.parametrize(
    "right", ["poly(a, 9, raw=True)", "t * g", "t * C(g, Helmert)", "0 + t + g"]
)
def test_ill_conditioned_designs(right):
    random = np.random.default_rng(1)
    data = pd.DataFrame({"a": random.uniform(3, 9, 90), "g": np.resize(list("pqr"), 90)})
    model = rk.OLS(
        f"y ~ {right}", data.assign(t=1e7 + data.a, y=np.sin(data.a) + random.normal(size=90))
    )
    result, (params, errors) = model.fit(), exact_fit(model.exog, model.endog, np.ones(90))
    assert min(digits(result.params, params), digits(result.bse, errors)) >= 11


@pytest.mark.parametrize("rows", [40, 400_000])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_collinear_up_to_rounding_is_collinear(rows, offset):
    random, group = np.random.default_rng(2), np.arange(rows) % 7
    a, b, y = random.normal(size=(3, rows))
    data = {
        "y": y,
        "a": a + offset,
        "b": b,
        "g": group,
        "w": 1.0 + group % 3,
        "a_alone": a,
        "mix": 0.1 * (a + offset) + 0.7 * b,
        "by_group": np.sqrt(group + 0.1),
        "flat": np.where(a > 0, 0.1 + 0.2, 0.3),
        "near": b + 1e-8 * random.normal(size=rows),
    }
    with warns("collinear"):
        params = (
            rk.WLS("y ~ a + b + C(g) + mix + a_alone + by_group + flat + near", data, weights="w")
            .fit()
            .params
        )
    assert params.index[params.isna()].tolist() == ["mix", "a_alone", "by_group", "flat"]


NIST = Path(os.environ.get("REGKIT_NIST", "not given"))
SETS = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Longley",
    "Filip",
    *(f"Wampler{n}" for n in range(1, 6)),
]


@pytest.mark.skipif(not NIST.is_dir(), reason="set REGKIT_NIST to a folder of the NIST StRD files")
@pytest.mark.parametrize("name", SETS)
def test_nist(name):
    lines = (NIST / f"{name}.dat").read_text().splitlines()
    certified = np.array(
        [line.split()[1:] for line in lines[:60] if re.match(r"\s*B\d+\s", line)], float
    )
    data = pd.DataFrame(np.loadtxt(lines[60:])).add_prefix("x").rename(columns={"x0": "y"})
    powers = " + ".join(f"I(x1**{n})" for n in range(1, len(certified)))
    with quietly():  # two of the sets are perfect fits
        result = rk.OLS("y ~ ." if name == "Longley" else f"y ~ {powers or '0 + x1'}", data).fit()
    close(result.params.isna().sum(), 0)
    found = digits(result.params, certified[:, 0]), digits(result.bse, certified[:, 1])
    print(f"{name}: {found[0]:.1f} / {found[1]:.1f}")
    assert found[0] >= (7 if name == "Filip" else 13) and found[1] >= (7 if name == "Filip" else 12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("terms", ["x + near + g", "x + near + g * t + I(t**2)"])
def test_many_rows_that_are_nearly_collinear(terms, weighted):
    """Repeating every row leaves the estimates as they are, and takes the route for many rows."""
    random, row = np.random.default_rng(3), np.arange(600)
    x = random.normal(size=600)
    few = pd.DataFrame({"x": x, "near": x + 1e-4 * random.normal(size=600), "t": 1990 + row % 31})
    few = few.assign(g=np.array(list("abcd"))[row % 4], w=1 + row % 7 * weighted / 3)
    few["y"] = few.x + np.sin(few.t) + random.normal(size=600)
    small, large = (
        rk.WLS(f"y ~ {terms}", rows, weights="w" if weighted else None).fit()
        for rows in (few, pd.concat([few] * 300))
    )
    close(large.params / small.bse, small.tvalues, 0, 1e-10)
    close(large.bse, small.bse * np.sqrt(small.df_resid / large.df_resid), 1e-10)
