"""Saved row numbers, narrow floats, look-alike levels, time zones and Dask Series."""

import datetime
import hashlib
import io
import json
import zoneinfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from support import close, refuses, same_fit, warns

import regkit as rk


def reread(data, times=1):
    for _ in range(times):
        data = pd.read_csv(io.StringIO(data.to_csv()))
    return data


def numbered(name):
    return lambda d: d.assign(**{name: d.index + 1})


SAVED = {
    "csv": reread,
    "twice": lambda d: reread(d, 2),
    "shuffled": lambda d: reread(d.sample(frac=1, random_state=0)),
    "filtered": lambda d: reread(d.set_axis(d.index * 37 + 5)),
    "stacked": lambda d: reread(d.set_axis(d.index % 100)),
    "reset": lambda d: d.reset_index().reset_index(),
    "stacked and reset": lambda d: d.set_axis(d.index % 100).reset_index(),
    "arrow": lambda d: pa.Table.from_pandas(d, preserve_index=True),
    "polars": lambda d: pl.read_csv(io.StringIO(d.to_csv())),
    "dask": lambda d: dd.from_pandas(reread(d), 3),
    **{f"R's {name}": numbered(name) for name in ("X", "X.1", "", "...1", "rownames")},
}


@pytest.mark.parametrize("how", SAVED)
def test_the_dot_leaves_saved_row_numbers_out(wages, how, tmp_path):
    data = wages[["wage", "educ"]].sort_values("wage", ignore_index=True)
    result = rk.OLS("wage ~ .", SAVED[how](data)).fit()
    close(result.params, np.polyfit(data.educ, data.wage, 1)[::-1], 1e-7)
    result.save(tmp_path / "model.json")
    for shown in (result, rk.load(tmp_path / "model.json")):
        assert "as saved row numbers" in " ".join(str(shown.summary()).split())


@pytest.mark.parametrize("name", ["X", "index"])
def test_distinct_whole_numbers_are_no_proof_of_row_numbers(sim, name):
    for values in (3 * sim.index + 1, sim.index + 1900):
        data = sim[["y", "x"]].assign(**{name: values})
        with refuses("may be a variable"):
            rk.OLS("y ~ .", data)
        assert rk.OLS(f"y ~ . + {name}", data).exog_names == ["Intercept", "x", name]
        assert rk.OLS(f"y ~ . - {name}", data).exog_names == ["Intercept", "x"]


def test_real_variables_are_not_taken_for_row_numbers(sim):
    data = sim[["y", "x"]]
    for name in ("X", "index"):
        for values in (sim.z, sim.k, sim.g, sim.index - 9):
            assert len(rk.OLS("y ~ .", data.assign(**{name: values})).exog_names) > 2
        assert name in rk.OLS(f"y ~ . + {name}", numbered(name)(data)).exog_names
        assert name in rk.OLS("y ~ .", numbered(name)(sim[["y"]])).exog_names
    assert "t" in rk.OLS("y ~ .", numbered("t")(data)).exog_names
    with warns("had no header"):
        assert len(rk.OLS("y ~ .", data.assign(**{"Unnamed: 2": sim.cl})).fit().params) == 3


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]", "float16"])
@pytest.mark.parametrize(
    "right",
    [
        "x + z + s",
        "x + z + I(s / 3)",
        "x + z + center(s)",
        "x:h + z:h + s:h",
        "x + I(x * (x > 3)) + I(x * (x <= 3))",
    ],
)
def test_sums_of_narrow_floats_are_collinear(sim, dtype, right):
    typed = sim.round({"x": 1, "z": 1}).assign(s=lambda d: (d.x + d.z).round(1))
    with warns("collinear"):
        expected = rk.OLS(f"y ~ {right}", typed).fit()
    with warns("collinear"):
        result = rk.OLS(f"y ~ {right}", typed.astype(dict.fromkeys("xzs", dtype))).fit()
    close(result.params, expected.params, 1e-5)


@pytest.mark.parametrize("narrow", ["x", "z", "s", "xz", "xs", "zs"])
@pytest.mark.parametrize("right", ["x + z + s", "s + z + I(x / 3)", "x:h + z:h + s:h"])
def test_sums_in_mixed_precision_are_collinear(sim, narrow, right):
    data = sim.assign(s=sim.x + sim.z)
    with warns("collinear"):
        expected = rk.OLS(f"y ~ {right}", data).fit()
    with warns("collinear"):
        result = rk.OLS(f"y ~ {right}", data.astype(dict.fromkeys(narrow, "float32"))).fit()
    close(result.params, expected.params, 1e-5)
    close(result.predict(data), expected.fittedvalues, 1e-4)


def test_powers_of_a_rounded_column_are_not_collinear(sim):
    data = sim.assign(t=(1990 + sim.x).astype("float32"))
    formula = "y ~ t + I(t**2) + I(t**3)"
    same_fit(*(rk.OLS(formula, d).fit() for d in (data, data.astype({"t": float}))))


def test_powers_of_float32_years_are_not_collinear(sim):
    data, formula = sim.assign(t=1990 + sim.cl), "y ~ t + I(t**2) + I(t**3)"
    same_fit(*(rk.OLS(formula, d).fit() for d in (data, data.astype({"t": "float32"}))))


def test_a_bound_taken_from_a_float32_column(sim):
    data = sim.assign(v=(sim.cl / 10).astype("float32"))
    for bound in (np.float32(0.2), float(np.float32(0.2)), 0.2):
        close(rk.OLS("y ~ I(v >= b)", data, context={"b": bound}).exog[:, 1], sim.cl >= 2)


@pytest.mark.parametrize(
    "pair",
    [
        ("caf\u00e9", "cafe\u0301"),
        ("AB", "ＡＢ"),
        ("Inc", "Inc."),
        ("ab", "a\u200bb"),
        ("是", "是。"),
    ],
)
def test_levels_that_look_alike(base, pair):
    with warns("kept apart"):
        assert len(rk.OLS("y ~ g", base.assign(g=pair * 6)).fit().params) == 2


@pytest.mark.parametrize(
    "form", ["₩{}", "{},5 zł", "（{}）", "−{}", "{}-", "{}/3/24", "{} March 2024", "2024年3月{}日"]
)
def test_more_numbers_and_dates_stored_as_text(sim, form):
    with refuses("stored as text"):
        rk.OLS("y ~ k", sim.assign(k=(sim.k % 27 + 1).map(form.format))).fit()


@pytest.mark.parametrize("form", ["{}-24", "Q{}", "site {}", "{} to 30 years", "May {}", "A{}-1-2"])
def test_names_with_digits_are_levels(sim, form):
    assert len(rk.OLS("y ~ k", sim.assign(k=(sim.k % 9 + 1).map(form.format))).fit().params) == 9


ZONES = [
    zoneinfo.ZoneInfo("America/New_York"),
    tz.gettz("America/New_York"),
    tz.tzoffset(None, -19800),
    datetime.timezone(datetime.timedelta(hours=5, minutes=45), "Nepal"),
    tz.tzutc(),
]


@pytest.mark.parametrize("zone", ZONES, ids=str)
@pytest.mark.parametrize("term", ["t", "center(t)", "C(t)", "C(t.dt.hour)"])
def test_time_zones(sim, zone, term, tmp_path):
    times = pd.Timestamp("2020-03-06", tz="UTC") + sim.cl * pd.Timedelta("7h")
    zoned, naive = sim.assign(t=times.dt.tz_convert(zone)), sim.assign(t=times.dt.tz_convert(None))
    result, plain = (rk.OLS(f"y ~ {term}", d).fit() for d in (zoned, naive))
    close(rk.OLS(f"y ~ {term}", zoned.astype({"t": object})).fit().params, result.params)
    for fitted, wrong in ((plain, zoned), (result, naive)):
        fitted.save(tmp_path / "model.json")
        for model in (fitted, loaded := rk.load(tmp_path / "model.json")):
            with refuses("time zone in the fit"):
                model.predict(wrong)
    for model in (result, loaded):
        close(model.predict(sim.assign(t=times.dt.tz_convert("Asia/Tokyo"))), result.fittedvalues)
    with refuses("with a time zone and without"):
        rk.OLS("y ~ t", sim.assign(t=[*zoned.t[:9], *naive.t[9:]]))


def test_absorbing_fractions(sim):
    data = sim.assign(v=sim.cl / 2, whole=sim.cl * 1.0)
    for absorbed in ("v", "g + v", "g:v", "log(cl + 1)"):
        with refuses("has fractions"):
            rk.OLS(f"y ~ x | {absorbed}", data).fit()
    for absorbed in ("C(v)", "whole", "I(v * 2)"):
        same_fit(rk.OLS(f"y ~ x | {absorbed}", data).fit(), rk.OLS("y ~ x | cl", data).fit())


@pytest.mark.parametrize("role", ["weights", "subset", "groups"])
def test_a_dask_series_is_matched_or_refused(sim, tmp_path, role):
    def fit(data, values):
        if role == "groups":
            return rk.OLS("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": values})
        return rk.Ridge("y ~ x", data, lam=1, **{role: values}).fit()

    def measure(result):
        return result.bse if role == "groups" else result.params

    data = sim.assign(v=sim.k > 30 if role == "subset" else sim.cl + 1)
    for number, rows in enumerate(np.array_split(np.arange(200), 16)):
        data.iloc[rows].to_parquet(tmp_path / f"{number:02}.parquet", index=False)
    frame, expected = dd.read_parquet(tmp_path), measure(fit(data, "v"))
    persisted, repeated = frame.persist(), dd.from_pandas(data.set_axis(data.index // 9), 4)
    for whole in (frame, persisted, repeated):
        close(measure(fit(whole, whole.v)), expected)
        close(measure(fit(whole, whole.v.where(whole.z > 0, whole.v))), expected)
        others = [whole.v.persist(), whole.v.repartition(npartitions=2), whole.v[whole.z > 3]]
        for values in [*others, dd.from_pandas(data.v, 3)]:
            try:
                close(measure(fit(whole, values)), expected)
            except rk.RegkitError as error:
                assert role in str(error)


def test_a_dask_array_is_refused_as_weights(sim):
    with refuses("Dask Series; got Array"):
        rk.WLS("y ~ x", frame := dd.from_pandas(sim, 2), weights=frame.w.values)


def test_long_identifiers_are_never_rounded(sim):
    data = sim.assign(v=2**60 + sim.cl)
    same_fit(rk.OLS("y ~ C(v)", data).fit(), rk.OLS("y ~ C(cl)", data).fit())
    for term in (f"I(v == {2**60 + 1})", "C(v % 10)"):
        with refuses("more digits"):
            rk.OLS(f"y ~ {term}", data).fit()


def test_an_unused_big_endian_column(sim):
    data = sim.assign(x=sim.x.where(sim.k > 5)).astype({"cl": ">i8"})
    close(rk.OLS("y ~ x", data).fit().augment().dropna().cl, sim.cl[sim.k > 5])


def test_long_sums():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1001))).add_prefix("x")
    total = " + ".join(data.columns[1:])
    model = rk.OLS(
        f"x0 ~ I({total}) + I({' | '.join(f'({x} > 3)' for x in data.columns[1:])})", data
    )
    assert model.exog_names[1] == f"I({total})"
    rest = data.iloc[:, 1:]
    close(model.exog[:, 1:], np.column_stack([rest.sum(axis=1), (rest > 3).any(axis=1)]))
    mixed = rk.OLS("x0 ~ I(x1 - (x2 - x3) - x4 / x5 / (x6 * x7) * 2)", data)
    assert mixed.exog_names[1] == "I(x1 - (x2 - x3) - x4 / x5 / (x6 * x7) * 2)"
    close(mixed.exog[:, 1], data.eval(mixed.exog_names[1][1:]))


def test_a_spline_constraint_by_position(sim):
    terms = "cr(z, 4, None, None, None, 'center')", "cr(z, df=4, constraints='center')"
    same_fit(*(rk.OLS(f"y ~ {term}", sim).fit() for term in terms))


def test_polynomial_contrasts_of_many_levels():
    data = pd.DataFrame({"g": np.arange(160) % 80, "y": np.arange(160.0)})
    columns = rk.OLS("y ~ C(g, Poly)", data).exog[:80, 1:]
    close(columns.T @ columns, np.eye(79), atol=1e-12)
    # Multiplying by the score links each orthogonal polynomial to its neighbours alone.
    close(np.triu(columns.T * np.arange(80) @ columns, 2), 0, atol=1e-10)


def test_an_intercept_is_not_removed_inside_brackets(sim):
    for right in ("(x - 1)", "z + (0 + x)"):
        with refuses("outside the brackets"):
            rk.OLS(f"y ~ {right}", sim)


def damaged(value):
    """Copies of a JSON value, each with one part replaced."""
    yield from (other for other in (None, 7, -1, 1.5, "x", [], [7], {}, True) if other != value)
    if isinstance(value, dict):
        yield from (value | {key: new} for key in value for new in damaged(value[key]))
    elif isinstance(value, list):
        yield from (
            [*value[:i], new, *value[i + 1 :]]
            for i in range(len(value))[:4]
            for new in damaged(value[i])
        )


@pytest.mark.filterwarnings("ignore::regkit.RegkitWarning")
def test_a_signed_file_with_a_wrong_type_in_its_design(sim, tmp_path):
    path, k = tmp_path / "model.json", 2  # noqa: F841
    data = sim.assign(t=pd.to_datetime(sim.k, unit="D", utc=True))
    rk.OLS("y ~ g + bs(z, df=4):I(x * k) + t", data).fit().save(path)
    document = json.loads(path.read_text())
    refused = 0
    for design in damaged(document["model"]["design"]):
        model = document["model"] | {"design": design}
        digest = hashlib.sha256(json.dumps(model, separators=(",", ":")).encode()).hexdigest()
        path.write_text(json.dumps(document | {"model": model, "sha256": digest}))
        try:
            loaded = rk.load(path)
        except rk.RegkitError:
            refused += 1
            continue
        str(loaded.summary())
        try:
            loaded.predict(data.head(3))
        except rk.RegkitError as error:  # a wrong number, name or length has the right type
            assert "has no attribute" not in str(error), design
    assert refused > 500
