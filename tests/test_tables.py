"""What the models rely on in tables and parsed formulas."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, same_fit

import regkit as rk
from regkit.data.dask_table import open_table
from regkit.formula.parsing import parse_formula, updated

NAMES = ("y", "x", "z", "w", "g", "a.b", "p . q")


@pytest.mark.parametrize(
    ("text", "dotted"),
    [("y ~ x", ()), ("y ~ . - z - `a.b` | g", ("x", "w", "p . q")), ("y ~ . + x", NAMES[2:])],
)
def test_the_columns_that_a_dot_brings_in(text, dotted):
    assert parse_formula(text, NAMES).dotted == dotted


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x | g", ". ~ . + z", "y ~ x + z | g"),
        ("y ~ x + z", "~ . - x", "y ~ x + z - x"),
        ("y ~ x + z", "log(.) ~ .", "log(y) ~ x + z"),
        ("{y - w} ~ x", "I(2 * .) ~ .", "I(2 * (y - w)) ~ x"),
        ("y ~ x + z - 1 + offset(w)", ".~.*g", "y ~ 0 + offset(w) + (x + z)*g"),
        ("y ~ x - 1", ". ~ z", "y ~ z"),
        ("y ~ x | g", ". ~ . | . + w", "y ~ x | g + w"),
        ("y ~ x | g", ". ~ . | w", "y ~ x | w"),
        ("y ~ x", ". ~ . | . + g", "y ~ x | g"),
        ("y ~ 1", ". ~ . + `p . q` + a.b", "y ~ 1 + `p . q` + a.b"),
        ("y ~ x | g", ". ~ . + I((z > .5) | (w > 1.))", "y ~ x + I((z > .5) | (w > 1.)) | g"),
        ("y ~ x", "y ~ .", "y ~ ."),
        ("y ~ x", "a.b ~ .", "a.b ~ ."),
    ],
)
def test_updating_a_formula(old, change, new):
    assert updated(parse_formula(old, NAMES), change) == new


FRAMES = {
    "pandas": lambda d: d,
    "dict": lambda d: dict(d.items()),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dask": lambda d: dd.from_pandas(d, 3),
    "dask, computed": lambda d: dd.from_pandas(d, 3).map_partitions(pd.DataFrame.abs),
    "dask, persisted": lambda d: dd.from_pandas(d, 3).persist(),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_a_narrowed_table_holds_nothing_else(frame):
    data = pd.DataFrame(np.random.default_rng(0).uniform(size=(90, 70))).add_prefix("x")
    table = open_table(FRAMES[frame](data))
    table.load(table.names)
    content = pickle.dumps(table.only(["x3", "x1", "nosuch"]))
    assert data.x2[5].tobytes() not in content and data.x1[5].tobytes() in content
    assert pickle.loads(content).names == ("x1", "x3")
    same_fit(rk.OLS("x1 ~ .", pickle.loads(content)).fit(), rk.OLS("x1 ~ x3", data).fit())


def test_an_index_of_dates_is_the_time(base):
    days = pd.date_range("1970-01-01", periods=12)
    arrow = pd.Index(days.date, dtype="date32[pyarrow]")
    for index in (days, days.to_period("D"), pd.Index(days.date), arrow):
        close(open_table(base.set_axis(index)).times.numbers, np.arange(12))
    for index in (base.index, days - days[0], days.astype(str), [days, days]):
        assert open_table(base.set_axis(index)).times is None


def test_index_levels_are_columns(sim):
    def fit(formula, data):
        model = rk.WLS(formula, data, weights="w")
        return model.fit(cov_type="cluster", cov_kwds={"groups": ["cl", "k"]})

    expected = fit("y ~ x + g", sim)
    forms = [sim.set_index(["g", "w", "cl"]), sim.set_axis(sim.z.rename("x"))]
    for data in [*forms, *(dd.from_pandas(sim.set_index(n), 3) for n in ("x", "g", "w", "cl"))]:
        same_fit(fit("y ~ x + g", data), expected)
    close(expected.predict(forms[0]), expected.fittedvalues)
    for data in (indexed := sim[["y", "x", "z"]].set_index("z"), dd.from_pandas(indexed, 2)):
        assert rk.OLS("y ~ .", data).exog_names == ["Intercept", "x"]
