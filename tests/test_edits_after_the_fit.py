"""A result gives the fit's own values, or refuses, whatever the caller does afterwards."""

import io
import os
import pickle

import dask.dataframe as dd
import datasets
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, quietly, refuses

import regkit as rk

FRAMES = {
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "dict": dict,
}
EDITS = {
    "scaled": lambda a: np.multiply(a["y"], 10, out=a["y"]),
    "negated": lambda a: np.negative(a["x"], out=a["x"]),
    "one cell": lambda a: a["y"].put(7, 3.0),
    "swapped": lambda a: a["x"].put([1, 2], a["x"][[2, 1]]),
    "whole numbers": lambda a: a["k"].put([1, 2], a["k"][[2, 1]]),
    "gap": lambda a: a["z"].put(5, 1.5),
    "weights": lambda a: a["w"].put(3, 50.0),
    "reversed": lambda a: [np.copyto(v, v[::-1].copy()) for v in a.values()],
}
CALLS = {
    "resid": lambda r: r.resid,
    "wresid": lambda r: r.wresid,
    "weights": lambda r: r.weights,
    "predict": lambda r: r.predict(),
    "original": lambda r: r.predict(scale="original"),
    "intervals": lambda r: r.get_prediction().summary_frame(),
    "HC3": lambda r: r.HC3_se,
    "effects": lambda r: r.marginal_effects(),
    "means": lambda r: r.adjusted_means("x", at={"x": [1, 2]}),
    "influence": lambda r: r.get_influence().dfbetas,
    "diagnose": lambda r: r.diagnose().tests,
    "augment": lambda r: r.augment()[[".resid", ".hat"]],
    "refit": lambda r: r.refit().params,
    "again": lambda r: r.model.fit().params,
    "add1": lambda r: r.add1("I(x**2)"),
    "validate": lambda r: rk.cross_validate(r, cv=3).rmse,
    "pickle": lambda r: pickle.loads(pickle.dumps(r)).resid,
}


def arrays(rows):
    data = datasets.simulated(rows)
    data = data.assign(y=data.y + 20, z=data.z.where(data.index != 5))
    return {name: data[name].to_numpy(copy=True) for name in "yxzkw"}


def fitted(frame):
    return rk.WLS("log(y) ~ x * k + z", frame, weights="w").fit()


@pytest.mark.parametrize(
    ("frame", "edit", "rows"),
    [(frame, "scaled", 60) for frame in FRAMES]
    + [("pandas", edit, rows) for edit in EDITS for rows in (60, 9000)],
)
def test_edits_to_shared_arrays(frame, edit, rows):
    shared, untouched = arrays(rows), fitted(pd.DataFrame(arrays(rows)))
    result = fitted(FRAMES[frame](shared))
    EDITS[edit](shared)
    close(result.bse, untouched.bse)
    for call in CALLS.values():
        try:
            found = call(result)
        except rk.RegkitError as error:
            assert "have changed since" in str(error)
        else:
            close(found, call(untouched))


def test_edits_through_pandas_do_not_reach_the_result(sim):
    result, expected = rk.OLS("y ~ x", sim).fit(), rk.OLS("y ~ x", sim.copy()).fit()
    sim.loc[:, "y"] *= 10
    close(result.HC3_se, expected.HC3_se)


@pytest.mark.parametrize("change", [lambda d: d.y * 10, lambda d: d.y[::-1].to_numpy()])
def test_files_rewritten_between_passes(sim, tmp_path, change):
    sim.to_parquet(tmp_path / "part.parquet")
    frame = dd.from_map(pd.read_parquet, [tmp_path / "part.parquet"])
    result = rk.OLS("y ~ x + g", frame).fit()
    sim.assign(y=change(sim)).to_parquet(tmp_path / "part.parquet")
    for call in ("HC3", "resid", "effects"):
        with refuses("other rows than it did"):
            CALLS[call](result)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, lambda d: dd.from_pandas(d, 2)])
@pytest.mark.parametrize("model", [rk.OLS, rk.Ridge, rk.stepwise])
def test_a_pickle_holds_only_the_columns_read(sim, frame, model):
    secret = np.arange(200) + 0.123456789
    data = frame(sim.assign(secret=secret, name="confidential"))
    with quietly():
        made = model("y ~ x + g", data)
        result = made if isinstance(made, rk.Result) else made.fit()
    joblib.dump(result, buffer := io.BytesIO())
    for content in (pickle.dumps(result), pickle.dumps(result.model), buffer.getvalue()):
        assert b"confidential" not in content and secret[17].tobytes() not in content
    close(np.asarray(pickle.loads(pickle.dumps(result)).resid), np.asarray(result.resid))


def test_a_pickle_keeps_the_columns_that_have_a_role(sim):
    result = rk.WLS("y ~ x", sim, weights="w").fit(cov_type="cluster", cov_kwds={"groups": "cl"})
    close(pickle.loads(pickle.dumps(result)).refit().bse, result.bse)


@pytest.mark.skipif(os.name == "nt", reason="file modes")
def test_a_private_file_is_never_exposed(sim, tmp_path, monkeypatch):
    path, modes = tmp_path / "model.json", []
    path.touch(0o600)
    monkeypatch.setattr("os.fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    rk.OLS("y ~ x", sim).fit().save(path)
    assert modes == [0o600] == [path.stat().st_mode & 0o777]
