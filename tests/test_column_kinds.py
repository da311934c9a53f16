"""However a column is stored or spelt, and wherever it is read, the answer is the same."""

import datetime
import pickle
import random
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest
from dateutil import tz
from support import close, quietly, refuses

import regkit as rk
from regkit.data.frames import as_table
from regkit.formula.parsing import parse_formula, updated

ROWS = 72


def arrow(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def as_arrow(kind):
    return lambda s: arrow(pa.array(s, from_pandas=True).cast(kind))


def dtypes(*names):
    return {str(name): lambda s, name=name: s.astype(name) for name in names}


def objects(make):
    return lambda s: pd.Series([None if pd.isna(v) else make(v) for v in s], dtype=object)


def dictionary(s):
    """Two chunks, each with its own dictionary, which holds any null."""
    halves = (pa.array(half, from_pandas=True) for half in (s[:30], s[30:]))
    return arrow(pa.chunked_array([h.dictionary_encode(null_encoding="encode") for h in halves]))


NULLABLE = {
    **dtypes("float32", "float16", "longdouble", ">f8", ">f4", "Float32", "Float64", object),
    **dtypes("float[pyarrow]", "double[pyarrow]", pd.SparseDtype(float), pd.SparseDtype("f4", 0)),
    "arrow half": lambda s: arrow(pa.array(s.to_numpy("f2"), from_pandas=True)),
    "arrow NaN": lambda s: arrow(pa.array(s.to_numpy(float), from_pandas=False)),
    "arrow decimal": lambda s: arrow(pa.array(objects(lambda v: Decimal(str(v)))(s))),
    "run lengths": lambda s: arrow(pa.compute.run_end_encode(pa.array(s, from_pandas=True))),
    "Decimal": objects(lambda v: Decimal(str(v))),
    "numpy scalars": objects(np.float64),
}
WHOLE = dtypes("int8", "uint8", "int16", "uint32", "uint64", ">i4", ">u2", pd.SparseDtype(int))
WHOLE_NULLABLE = dtypes("Int8", "UInt16", "Int64", "int8[pyarrow]", "uint64[pyarrow]")
TEXT = {
    **dtypes(object, "string", "string[pyarrow]", "category", pd.SparseDtype(object)),
    **{str(t): as_arrow(t) for t in (pa.string(), pa.large_string())},
    "string_view": lambda s: arrow(pa.array(objects(str)(s).tolist(), pa.string_view())),
    "dictionary": dictionary,
    "ordered": lambda s: s.astype(pd.CategoricalDtype(["0", *"abcdef", "z"], ordered=True)),
    "numpy text": objects(np.str_),
}
DAYS = {
    **dtypes("M8[s]", "M8[ms]", "M8[ns]", "timestamp[us][pyarrow]", object),
    "big-endian": lambda s: pd.Series(s.to_numpy().astype(">M8[s]")),
    "date32": as_arrow(pa.date32()),
    "date64": as_arrow(pa.date64()),
    "dates": objects(pd.Timestamp.date),
    "datetimes": objects(pd.Timestamp.to_pydatetime),
    "periods": lambda s: s.dt.to_period("D"),
    "period objects": lambda s: s.dt.to_period("D").astype(object),
    "arrow periods": lambda s: arrow(pa.array(s.dt.to_period("D"))),
    "sparse": lambda s: s.astype(pd.SparseDtype("M8[ns]")),
    "UTC": lambda s: s.dt.tz_localize("UTC"),
    "dateutil objects": lambda s: s.dt.tz_localize(tz.tzutc()).astype(object),
    "arrow UTC": lambda s: arrow(pa.array(s.dt.tz_localize("UTC"))),
}
SPANS = {
    **dtypes("m8[s]", "m8[ns]", "duration[ms][pyarrow]", object),
    "timedeltas": objects(pd.Timedelta.to_pytimedelta),
}
FLAGS = dtypes("boolean", "bool[pyarrow]", object)
# Each of these keeps only the grouping and the order of the whole numbers that it is given.
LABELS = {
    "categories": lambda s: s.astype("category"),
    "intervals": lambda s: pd.Series(pd.arrays.IntervalArray.from_arrays(s, s + 1)),
    "cut": lambda s: pd.cut(s, np.arange(-0.5, 9)),
    "arrow intervals": lambda s: arrow(pa.array(pd.arrays.IntervalArray.from_arrays(s, s + 1))),
    "tuples": objects(lambda v: ("k", int(v))),
    "bytes": objects(lambda v: b"k%d" % int(v)),
    "binary_view": lambda s: arrow(pa.array(LABELS["bytes"](s).tolist(), pa.binary_view())),
    "times of day": objects(lambda v: datetime.time(int(v))),
    "arrow times": lambda s: arrow(pa.array(LABELS["times of day"](s))),
    "long Decimals": objects(lambda v: Decimal(10**20 + int(v))),
    "long integers": objects(lambda v: 10**20 + int(v)),
    "dictionary": dictionary,
    "months": objects(lambda v: pd.Period(year=2020, month=int(v) + 1, freq="M")),
    "zoned": lambda s: pd.to_datetime(s, unit="h", utc=True).dt.tz_convert(tz.gettz("Asia/Tokyo")),
}


def ols(formula, **options):
    return lambda d: rk.OLS(formula, d).fit(**options)


AS_LABELS = [
    ols("y ~ C(v)"),
    ols("y ~ x:C(v, Sum)"),
    ols("y ~ x | v"),
    ols("y ~ x", cov_type="cluster", cov_kwds={"groups": "v"}),
    lambda d: rk.Ridge("y ~ x", d, lam=[0.1, 9, 900], cv="v").fit(),
    lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1(0.3, group="v", time="row")).fit(),
]
AS_AMOUNTS = [ols(f"y ~ {term}") for term in ("v", "x * v", "center(v)", "poly(v, 2)", "ns(v, 2)")]
AS_NUMBERS = [
    *AS_AMOUNTS,
    *map(ols, ["v ~ x", "y ~ x + offset(v)", "y ~ log(v + 1)", "y ~ I(v * v * 200)"]),
    *map(ols, ["y ~ I(v > 0.2) + I(v >= 3)", "y ~ v.between(0.3, 3)", "y ~ I(v in [0.1, 0.3, 2])"]),
    *map(ols, ["y ~ v.isin([0.2, 3])", "y ~ pd.cut(v, [-1, 0.1, 0.3, 3, 9])", "y ~ floor(v * 10)"]),
    *map(ols, ["y ~ I(v * 1 <= 0.2) + I(v // 0.1)", "y ~ np.digitize(v, [0.2, 0.7, 3])"]),
    lambda d: rk.WLS("y ~ x", d, weights="v").fit(),
]
AS_TEXT = [ols("y ~ v * x"), ols("y ~ I(v == 'b')"), ols("y ~ v.str.upper()"), ols("y ~ .")]
AS_TEXT += [ols("y ~ v.isin(['a', 'c'])"), ols("y ~ C(v, Treatment('c'))")]
AS_TIME = [lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1(0.3, time="v", group="unit")).fit()]
AS_FLAGS = [*map(ols, ["y ~ v", "v ~ x", "y ~ I(v + v)", "y ~ I(~v)", "y ~ x | v"])]
AS_FLAGS += [lambda d: rk.OLS("y ~ x", d, subset="v").fit()]
AS_DAYS = [ols("y ~ C(v.dt.day)"), ols("y ~ I(v > '1970-01-03')")]

FAMILIES = {
    "fractions": (lambda k: k / 10, NULLABLE, AS_NUMBERS + AS_LABELS[:2] + AS_LABELS[3:]),
    "whole": (lambda k: k, WHOLE | WHOLE_NULLABLE | NULLABLE, AS_NUMBERS + AS_LABELS + AS_TIME),
    "text": (lambda k: k.map(dict(enumerate("abcdef", 1))), TEXT, AS_TEXT + AS_LABELS),
    "days": (
        lambda k: pd.to_datetime(k, unit="D"),
        DAYS,
        AS_AMOUNTS + AS_DAYS + AS_LABELS + AS_TIME,
    ),
    "spans": (lambda k: pd.to_timedelta(k, unit="D"), SPANS, AS_AMOUNTS + AS_LABELS + AS_TIME),
    "flags": (lambda k: (k > 3).astype("boolean").mask(k.isna()), FLAGS, AS_FLAGS),
    "labels": (lambda k: k, LABELS, AS_LABELS),
}


def sample(seed, gaps):
    rng = np.random.default_rng(seed)
    order = rng.permutation(ROWS)
    data = pd.DataFrame({"v": order % 6 + 1, "unit": order // 6, "row": np.arange(ROWS)})
    data = data.assign(x=rng.normal(size=ROWS), y=rng.normal(size=ROWS) + data.v)
    return data.assign(v=data.v.mask(data.row % 17 == 3)) if gaps else data


def outcome(fit, data, new=None):
    """What a fit gives, in terms that do not depend on the names of levels; or None if refused."""
    try:
        with quietly():
            result = fit(data)
            predicted = result.predict(data if new is None else new)
            return np.array([result.nobs, result.ssr, *result.tidy().iloc[-1, 1:3], *predicted])
    except rk.RegkitError as error:
        assert "is missing in row" in str(error)
        return None


def same_outcome(actual, expected):
    assert (actual is None) == (expected is None)
    if expected is not None:
        close(actual, expected, 1e-5, 1e-6)  # float32 holds seven digits


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("family", "kind"), [(family, kind) for family in FAMILIES for kind in FAMILIES[family][1]]
)
def test_every_kind_of_column_in_every_role(family, kind, gaps):
    plain, kinds, fits = FAMILIES[family]
    data = sample(len(kind), gaps and kind not in WHOLE)
    data["v"] = plain(data.v)
    stored = data.assign(v=kinds[kind](data.v.copy()))
    comparable = family != "labels" and "UTC" not in kind and "dateutil" not in kind
    for fit in fits:
        expected = outcome(fit, data)
        same_outcome(outcome(fit, stored), expected)
        if comparable:
            same_outcome(outcome(fit, data, stored), expected)


FRAMES = {
    "dict": lambda d: {name: column.to_numpy() for name, column in d.items()},
    "lists": lambda d: {name: list(column.array) for name, column in d.items()},
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "index level": lambda d: d.set_index(["v", "x"]),
    "narrowed": lambda d: pickle.loads(pickle.dumps(as_table(d).only(d))),
}


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("family", [*FAMILIES][:-1])
def test_every_kind_of_frame(family, frame, gaps):
    plain, _, fits = FAMILIES[family]
    data = sample(1, gaps)
    data["v"] = plain(data.v).astype("float32") if family == "fractions" else plain(data.v)
    for fit in fits:
        if not (frame == "index level" and fit is AS_TEXT[3]):
            same_outcome(outcome(fit, FRAMES[frame](data)), outcome(fit, data))


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *(("fractions", k) for k in (pl.Float32, pl.Decimal(9, 1))),
        *(("whole", k) for k in (pl.Int8, pl.UInt64, pl.Decimal(9, 0))),
        *(("text", k) for k in (pl.Categorical, pl.Enum(list("abcdefz")))),
        *(("days", k) for k in (pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "UTC"))),
        ("spans", pl.Duration("ms")),
    ],
)
def test_polars_types(family, kind):
    plain, _, fits = FAMILIES[family]
    data = sample(2, True)
    data["v"] = plain(data.v)
    for fit in fits:
        same_outcome(outcome(fit, pl.from_pandas(data).cast({"v": kind})), outcome(fit, data))


@pytest.mark.parametrize(
    ("family", "kind", "formula"),
    [
        *(("fractions", k, "I(v > 0.2) + C(v):x") for k in ("Float32", "float16", "arrow NaN")),
        *(("whole", k, "x:C(v) + center(v)") for k in ("Int8", "uint64[pyarrow]")),
        *(("text", k, "v * x") for k in ("string", "category", "ordered", "large_string")),
        *(("days", k, "v + x:C(v)") for k in ("periods", "UTC", "date32")),
        ("flags", "boolean", "v * x"),
    ],
)
def test_dask_partitions(family, kind, formula):
    data = sample(3, True).sort_values("v", ignore_index=True)
    data["v"] = FAMILIES[family][0](data.v)
    frame = dd.from_pandas(data.assign(v=FAMILIES[family][1][kind](data.v)), 7)
    close(*(rk.OLS(f"y ~ {formula}", d).fit().params for d in (frame, data)), 1e-6)


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.struct([("a", pa.int8())]), None])
def test_containers_are_refused(kind):
    rows = [{"a": 1} if kind and pa.types.is_struct(kind) else [1]] * ROWS
    data = sample(0, False).assign(v=arrow(pa.array(rows, kind)) if kind else rows)
    for fit in AS_LABELS:
        with refuses("containers"):
            fit(data)


SIGNS = [
    *" .,:;+-*/^~|()[]{}<>=!?#%&$\\'\"`\t\n\xa0",
    "é",
    "e\u0301",
    "工",
    "🙂",
    "_rk0_",
    "T.",
    "1",
]


@pytest.mark.parametrize("seed", range(40))
def test_the_spelling_of_names_and_levels(seed, tmp_path):
    pick = random.Random(seed)

    def spelt(stem):
        return "".join([*pick.choices(SIGNS, k=2), stem, *pick.choices(SIGNS, k=2)])

    data = sample(seed, False).assign(v=lambda d: d.v.map(dict(enumerate("abcdef", 1))))
    names, levels = {n: spelt(n) for n in data}, {v: spelt(v * 11) for v in "abcdef"}
    odd = data.assign(v=data.v.map(levels)).rename(columns=names)
    x, v, y, unit = (f"Q({names[n]!r})" for n in ("x", "v", "y", "unit"))
    for plain, formula in [
        ("y ~ x * v", f"{y} ~ {x} * C({v}, Treatment({levels['c']!r}))"),
        ("y ~ exp(x) + I(v == 'b') | unit", f"{y} ~ exp({x}) + I({v} == {levels['b']!r}) | {unit}"),
        ("y ~ .", f"{y} ~ ."),
    ]:
        result, expected = rk.OLS(formula, odd).fit(), rk.OLS(plain, data).fit().fittedvalues
        result.save(tmp_path / "model.json")
        close(rk.load(tmp_path / "model.json").predict(odd), expected)
        again = updated(parse_formula(formula, tuple(odd)), ". ~ .")
        close(rk.OLS(again, odd).fit().fittedvalues, expected)
