"""Changes to the data that must not change a fit or its predictions, for every estimator."""

import io

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, refuses, warns

import regkit as rk

FORMULA = "y ~ x + k * g + I(k**2) + center(z) + C(cl)"
ESTIMATORS = {
    "ols": lambda f, d: rk.OLS(f, d).fit(cov_type="HC3"),
    "wls": lambda f, d: rk.WLS(f, d, weights="w").fit(
        cov_type="cluster", cov_kwds={"groups": "id"}
    ),
    "ar1": lambda f, d: rk.GLS(f, d, sigma=rk.AR1(0.4, time="t")).fit(),
    "absorbed": lambda f, d: rk.OLS(f + " | h", d).fit(),
    "ridge": lambda f, d: rk.Ridge(f, d, lam=3, weights="w").fit(),
    "lasso": lambda f, d: rk.Lasso(f, d, alpha=[1, 0.05, 1e-9], cv="h").fit(),
    "stepwise": lambda f, d: rk.stepwise(f, d),
}
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")


def with_incomplete_rows(data):
    extra = data.head(9).assign(z=99.0, g="unseen", t=lambda d: d.t + 1000)
    extra = extra.assign(
        x=extra.x.where(extra.index % 2 == 0), y=extra.y.where(extra.index % 2 == 1)
    )
    return pd.concat([extra, data])


def arrow_dictionary(column):
    levels = sorted(set(column))
    array = pa.DictionaryArray.from_arrays([levels.index(v) for v in column], levels)
    return pd.Series(array, dtype=pd.ArrowDtype(array.type))


CHANGES = {
    "row order": lambda d: d.sample(frac=1, random_state=1),
    "repeated labels": lambda d: d.set_axis(["a"] * len(d)),
    "multi-index": lambda d: d.set_index(["g", "k"], drop=False),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda d: d.assign(g=arrow_dictionary(d.g)),
    "objects": lambda d: d.astype(object),
    "small integers": lambda d: d.astype({"k": "int8", "cl": "uint8", "id": "int8"}),
    "unused levels": lambda d: d.assign(g=pd.Categorical(d.g, ["0", *"abcd", "e"])),
    "unused columns": lambda d: d.assign(junk=np.nan, lists=[[1]] * len(d), imaginary=1j),
    "incomplete rows": with_incomplete_rows,
    "incomplete nullable": lambda d: with_incomplete_rows(d).convert_dtypes(),
    "incomplete objects": lambda d: with_incomplete_rows(d).convert_dtypes().astype(object),
    "dict": lambda d: {**d.to_dict("list"), "unused": [object()]},
    "polars": lambda d: pl.from_pandas(with_incomplete_rows(d)),
    "polars with NaN": lambda d: pl.from_pandas(with_incomplete_rows(d), nan_to_null=False),
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"g": pl.Categorical, "h": pl.Enum(list("uvw"))}
    ),
    "arrow table": lambda d: pa.Table.from_pandas(with_incomplete_rows(d), preserve_index=False),
}


@pytest.fixture(params=[0, 1])
def data(request):
    return datasets.simulated(150, request.param).assign(t=np.arange(150), id=np.arange(150) % 50)


@each_estimator
@pytest.mark.parametrize("change", CHANGES)
def test_the_form_of_the_data_does_not_matter(data, estimator, change):
    expected, result = estimator(FORMULA, data), estimator(FORMULA, CHANGES[change](data))
    assert result.params.index.equals(expected.params.index)
    close(result.tidy().iloc[:, 1:3], expected.tidy().iloc[:, 1:3], 1e-7, 1e-11)
    close(result.predict(data), expected.fittedvalues)
    if "incomplete" not in change and "polars" not in change and change != "arrow table":
        close(np.sort(expected.predict(CHANGES[change](data))), np.sort(expected.fittedvalues))


@each_estimator
@pytest.mark.parametrize(
    ("unit", "offset"), [(1e-60, 0), (1e60, 0), (1, 2.0**40), (1 / 1024, -(2.0**30))]
)
def test_units_and_offsets(data, estimator, unit, offset):
    data = data.assign(x=(data.x * 256).round())
    expected, result = (
        estimator(FORMULA, data),
        estimator(FORMULA, data.assign(x=data.x * unit + offset)),
    )
    close(result.params["x"] * unit, expected.params["x"])
    close(result.fittedvalues, expected.fittedvalues)


@pytest.mark.parametrize("name", ["wls", "ridge"])
def test_rows_of_weight_zero(data, name):
    padded = pd.concat([data.head(20).assign(w=0, z=-50.0, g="unseen", id=99), data])
    expected, result = (ESTIMATORS[name](FORMULA, d) for d in (data, padded))
    close(result.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], 1e-7)
    close(result.aic, expected.aic)


def test_float32_is_computed_in_float64(data):
    small = data.astype({"x": "float32", "z": "float32", "y": "float32"})
    formula = "y ~ x:z + x + log(z) + z:g"
    close(
        rk.OLS(formula, small).fit().params,
        rk.OLS(formula, small.astype(dict.fromkeys("xzy", float))).fit().params,
        1e-12,
    )


def test_a_sum_rounded_to_float32_is_collinear(data):
    small = data.astype({"x": "float32", "z": "float32"})
    with warns("total is collinear with x, z"):
        result = rk.OLS("y ~ x + z + total", small.assign(total=small.x + small.z)).fit()
    close(result.params.iloc[:3], rk.OLS("y ~ x + z", small).fit().params)


def test_other_frames_convert_only_the_columns_used(data):
    frame = pl.from_pandas(data).with_columns(
        pl.Series("objects", [object()] * 150, dtype=pl.Object)
    )
    assert list(rk.OLS("y ~ x", frame).fit().augment().columns[:3]) == ["x", "y", ".fitted"]
    with refuses("collect"):
        rk.OLS("y ~ x", frame.lazy())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lambda d: d.to_csv(index=False, sep=";"), {}, "sep=';'"),
        (lambda d: d.to_csv(index=False, sep=";", decimal=","), {}, "sep=';'"),
        (lambda d: d.to_csv(index=False, sep="\t"), {}, r"sep='\\t'"),
        (lambda d: d.to_csv(index=False, sep=";", decimal=","), {"sep": ";"}, "decimal="),
        (
            lambda d: d.assign(x=(d.x * 900).map("{:,}".format)).to_csv(index=False),
            {},
            "thousands=",
        ),
        (
            lambda d: d.assign(x=[f"{n}/03/2024" for n in d.x]).to_csv(index=False),
            {},
            "pd.to_datetime",
        ),
        (lambda d: d.rename(columns={"x": " x "}).to_csv(index=False), {}, "padding"),
        (lambda d: d.rename(columns={"x": "X"}).to_csv(index=False), {}, "Did you mean 'X'"),
        (lambda d: "Survey,,,,,\n" + d.to_csv(index=False), {}, "skiprows"),
        (lambda d: "Survey\n" + d.to_csv(index=False), {}, "skiprows"),
        (lambda d: d.to_csv(index=False) * 2, {}, "numbers stored as text"),
    ],
)
def test_misread_files_get_the_cause(base, text, options, message):
    with refuses(message):
        rk.OLS("y ~ x + g", pd.read_csv(io.StringIO(text(base)), **options)).fit()


def test_spreadsheets(base, tmp_path):
    path, expected = tmp_path / "data.xlsx", rk.OLS("y ~ x + g", base).fit()
    base.reindex([*range(6), 99, *range(6, 12)]).to_excel(path, index=False)
    close(rk.OLS("y ~ x + g", pd.read_excel(path)).fit().params, expected.params)
    base.to_excel(path, index=False, startrow=2)
    with refuses("skiprows"):
        rk.OLS("y ~ x + g", pd.read_excel(path))
    base.astype({"x": object}).replace({"x": {3: "-"}}).to_excel(path)
    with refuses("such as '-'"):
        rk.OLS("y ~ x + g", pd.read_excel(path)).fit()
    assert "Unnamed: 0" not in rk.OLS("y ~ . - x", pd.read_excel(path)).fit().params


def test_numbers_with_units_never_become_dummies(data):
    with refuses("numbers stored as text"):
        rk.OLS("y ~ k", pd.concat([data] * 9).assign(k=lambda d: d.k.astype(str) + " kg")).fit()


@pytest.mark.parametrize("form", ["USD {}", "{}:30", "1{:03}-01", "category"])
def test_other_disguised_numbers_never_become_dummies(form):
    data = datasets.simulated(3000).assign(k=lambda d: d.index % 300)
    text = data.k.map("{},5".format).astype(form) if form == "category" else data.k.map(form.format)
    with refuses("stored as text"):
        rk.OLS("y ~ k", data.assign(k=text)).fit()


def test_a_dict_is_read_as_a_frame_would_be(data):
    data = data.sample(frac=1, random_state=0)
    result = rk.OLS("y ~ x", {"y": data.y.to_numpy(), "x": data.x}).fit()
    close(result.params, rk.OLS("y ~ x", data).fit().params)
    with refuses("one length"):
        rk.OLS("y ~ x", {"y": data.y[:100], "x": data.x})


def test_ordered_categories_keep_their_order_in_other_frames(data):
    data = data.assign(g=pd.Categorical(data.g, list("dacb"), ordered=True))
    formula, arrow = (
        "y ~ C(g, Poly) + cl + I(g > 'a'):x",
        pa.Table.from_pandas(data.astype({"cl": "category"})),
    )
    expected = rk.OLS(formula, data.astype({"cl": "category"})).fit()
    close(rk.OLS(formula, arrow).fit().params, expected.params)
    close(expected.predict(arrow), expected.fittedvalues)
    enum = pl.from_pandas(data.astype({"g": str})).cast({"g": pl.Enum(list("dacb"))})
    close(rk.OLS(formula, enum).fit().params, rk.OLS(formula, data).fit().params)


def test_weights_may_cover_just_the_rows_used(data):
    data.loc[4, "x"] = np.nan
    weights = rk.OLS("y ~ x", data).fit().fittedvalues ** -2
    expected = rk.WLS("y ~ x", data.dropna(), weights=weights).fit().params
    for given in (weights, weights.to_numpy()):
        close(rk.WLS("y ~ x", data, weights=given).fit().params, expected)
