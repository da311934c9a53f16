"""Model files, and pickles, in this process and in a new one."""

import hashlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import datasets
import joblib
import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses

import regkit as rk

KNOTS = [3, 6]
MODELS = {
    "transforms": lambda d: rk.OLS(
        "log(y) ~ poly(x, 2) + bs(z, knots=KNOTS) + C(g, Sum) * scale(k) + offset(0.01 * w)", d
    ).fit(),
    "methods": lambda d: rk.OLS(
        "y ~ I(x - x.mean()) + g.isin(['a']) + cr(z, df=3, constraints='center') + day"
        " + C(day.dt.quarter) + pd.cut(k, [-1, 50, 99]) + np.where(w > 1, w, 0)",
        d,
    ).fit(),
    "collinear": lambda d: rk.OLS("y ~ x + I(2 * x) + I(k == k.max())", d).fit(cov_type="HC3"),
    "cluster": lambda d: rk.WLS("y ~ x + g", d, weights="w").fit(
        cov_type="cluster", cov_kwds={"groups": d.cl}
    ),
    "cr2": lambda d: rk.OLS("y ~ x", d).fit(cov_type="CR2", cov_kwds={"groups": "cl"}),
    "feasible": lambda d: rk.WLS("y ~ 0 + x + z", d, weights="feasible").fit(),
    "ar1": lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1()).fit(
        cov_type="HAC", cov_kwds={"maxlags": 4}
    ),
    "absorbed": lambda d: rk.OLS("y ~ x + sqrt(cl) | cl + g:h", d).fit(),
    "ridge": lambda d: rk.Ridge("y ~ x + z + g", d).fit(),
    "wide lasso": lambda d: rk.Lasso("y ~ x + g:C(k % 40)", d.head(100), alpha=0.2).fit(),
    "stepwise": lambda d: rk.stepwise("y ~ x * z + g + k", d),
    "subsets": lambda d: rk.best_subset("y ~ x * z + g + k", d),
}


def dated():
    data = datasets.simulated().assign(day=pd.date_range("2020-01-01", periods=200))
    return data.assign(x=data.x.where(data.index != 150))


def outputs(result, new):
    """All that a saved model must reproduce."""
    with quietly():
        found = {
            "summary": str(result.summary()),
            "table": str(rk.table(result)),
            "predict": result.predict(new).tolist(),
        }
        if "log(y)" in result.formula:
            found["original"] = result.predict(new, scale="original").tolist()
        if not hasattr(result, "lam") and "|" not in result.formula:
            found["intervals"] = result.get_prediction(new).summary_frame().to_numpy().tolist()
            found["vif"] = result.vif().to_numpy().tolist()
        if getattr(result, "rho", None):
            found["anova"] = result.anova().to_numpy().tolist()
        for name in ("path", "cv", "steps", "subsets"):
            if getattr(result, name, None) is not None:
                found[name] = getattr(result, name).to_csv()
    return found


def same_outputs(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, str):
            assert actual[name] == value
        else:
            close(actual[name], value, 1e-10)


def test_files_and_pickles_open_in_a_new_process(tmp_path):
    data, expected = dated(), {}
    for name, model in MODELS.items():
        with quietly():
            result = model(data)
        result.save(tmp_path / f"{name}.json")
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(result))
        joblib.dump(result, tmp_path / f"{name}.joblib")
        expected[name] = outputs(result, data.head(9))
    script = f"""
import json, pickle, joblib, pathlib, regkit as rk, test_saving as t
readers = {{"json": rk.load, "joblib": joblib.load}}
readers["pickle"] = lambda p: pickle.loads(p.read_bytes())
paths = pathlib.Path({str(tmp_path)!r}).iterdir()
print(json.dumps([(p.stem, t.outputs(readers[p.suffix[1:]](p), t.dated().head(9))) for p in paths]))
"""
    found = json.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    )
    assert len(found) == 3 * len(MODELS)
    for name, actual in found:
        same_outputs(actual, expected[name])


def test_a_saved_log_model_predicts_as_r(base, tmp_path):
    rk.OLS("y ~ log(x)", base).fit().save(tmp_path / "model.json")
    close(rk.load(tmp_path / "model.json").predict({"x": [5]}), [11.13744], 5e-7)


@pytest.mark.parametrize("name", MODELS)
def test_files_of_version_1_still_open(name):
    """Never regenerate these files: they stand for what users have saved."""
    with quietly():
        fresh = outputs(MODELS[name](dated()), dated().head(9))
    loaded = outputs(
        rk.load(Path(__file__).with_name("version_1") / f"{name.replace(' ', '_')}.json"),
        dated().head(9),
    )
    assert loaded.keys() == fresh.keys()
    if name in ("cr2", "cluster", "collinear", "ar1"):  # these have no row's own df or variance
        for found in (loaded, fresh):
            found["intervals"] = np.array(found["intervals"])[:, : 2 if name == "cr2" else 4]
    for key in {"predict", "original", "intervals"} & fresh.keys():
        close(loaded[key], fresh[key], 1e-6)


def test_a_file_holds_no_rows(tmp_path):
    sizes = []
    for rows in (200, 20_000):
        MODELS["cr2"](datasets.simulated(rows)).save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert max(sizes) < 4000
    wide = datasets.matrix_frame(30, 200)
    rk.Ridge("y ~ .", wide, lam=1).fit().save(tmp_path / "wide.json")
    assert (
        json.loads((tmp_path / "wide.json").read_text())["model"]["factor"]["matrix"]["array"][
            "shape"
        ][0]
        == 2
    )


def test_what_needs_the_rows_says_so(sim, tmp_path):
    result = rk.OLS("y ~ x + g", sim).fit()
    result.save(tmp_path / "model.json")
    loaded = rk.load(tmp_path / "model.json")
    for call in (
        lambda: loaded.resid,
        loaded.predict,
        loaded.diagnose,
        loaded.get_influence,
        loaded.plot,
        loaded.augment,
        loaded.get_robustcov_results,
        loaded.marginal_effects,
        loaded.refit,
        lambda: rk.compare(loaded, result),
        lambda: rk.cross_validate(loaded),
    ):
        with refuses("needs the rows"):
            call()


def test_the_users_own_function_is_passed_by_name(sim, tmp_path):
    def log(x):
        return np.log(x + 100)

    result = rk.OLS("y ~ log(x)", sim).fit()
    result.save(tmp_path / "model.json")
    with refuses("functions={'log'"):
        rk.load(tmp_path / "model.json")
    close(
        rk.load(tmp_path / "model.json", functions={"log": log}).predict(sim), result.fittedvalues
    )
    with refuses("function of your own"):
        rk.OLS("y ~ np.sinc(x)", sim).fit().save(tmp_path / "model.json")


def rewritten(path, change):
    document = json.loads(path.read_text())
    change(document["model"])
    text = json.dumps(document["model"], separators=(",", ":"))
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(text.encode()).hexdigest()}))


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "__import__('os').mkdir({path!r})",
        "x.to_csv({path!r})",
        "np.save({path!r}, x)",
        "x.agg('to_csv', 0, {path!r})",
        "pd.eval('x')",
        "log.__globals__",
        "[open({path!r}, 'w') for _ in x]",
        "C(x, open({path!r}, 'w'))",
        "x.map(lambda v: v)",
        "eval('x')",
        'f"{{x.to_csv({path!r})}}"',
    ],
)
def test_a_file_cannot_run_code(sim, tmp_path, code):
    path, marker = tmp_path / "model.json", tmp_path / "ran.npy"
    rk.OLS("y ~ log(z)", sim).fit().save(path)

    def plant(model):
        source = code.format(path=str(marker))
        model["design"]["variables"][1] |= {"code": source, "columns": ["x"]}
        model["design"]["names"][1] = source

    rewritten(path, plant)
    with refuses("may call|cannot hold|cannot be used"):
        rk.load(path).predict(sim)
    assert not marker.exists()


def test_damaged_and_newer_files(sim, tmp_path):
    path = tmp_path / "model.json"
    rk.OLS("y ~ x", sim).fit().save(path)
    text = path.read_text()
    for content, message in [
        (text[:300], "damaged"),
        ("", "damaged"),
        ("[" * 100_000, "damaged"),
        ("[1]", "not a regkit model"),
        (text.replace('"nobs":200', '"nobs":201'), "checksum"),
        (text.replace('"version":2', '"version":3'), "Upgrade regkit"),
    ]:
        path.write_text(content)
        with refuses(message):
            rk.load(path)
    path.write_text(text)
    rewritten(path, lambda model: model.pop("factor"))
    with refuses("damaged"):
        rk.load(path)


def test_a_failed_save_leaves_the_old_file(sim, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.json"
    path.write_text("before")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="model.json"):
        rk.OLS("y ~ x", sim).fit().save(path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["before"]


def test_the_callers_plain_data_is_saved(sim, tmp_path):
    context = {"levels": sim.g.unique(), "some": {"u"}, "means": sim.groupby("cl").z.mean()}
    formula = "y ~ C(g, levels=levels) + h.isin(some) + cl.map(means)"
    result = rk.OLS(formula, sim, context=context).fit()
    result.save(tmp_path / "model.json")
    close(rk.load(tmp_path / "model.json").predict(sim), result.fittedvalues)
