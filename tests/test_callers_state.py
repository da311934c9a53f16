"""A model never follows a later change to the caller's functions and objects."""

import copy
import dataclasses
import functools
import os
import pickle
from types import ModuleType, SimpleNamespace

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import interp1d
from support import close, refuses, same_fit

import regkit as rk

# Each clips at 50, and then at 60. No row of the fit comes near either.
SOURCES = {
    "global": ("top = 50\ndef f(x): return x.clip(upper=top)", "top = 60"),
    "helper": ("top = 50\ndef g(): return top\ndef f(x): return x.clip(upper=g())", "top = 60"),
    "new helper": ("def g(): return 50\ndef f(x): return x.clip(upper=g())", "def g(): return 60"),
    "inner code": ("top = 50\ndef f(x): return x.map(lambda v: min(v, top))", "top = 60"),
    "closure": ("def m(t): return lambda x: x.clip(upper=t[0])\nt = [50]; f = m(t)", "t[0] = 60"),
    "default": ("t = {'a': 50}\ndef f(x, *, t=t): return x.clip(upper=t['a'])", "t['a'] = 60"),
    "array": ("t = np.array([50])\ndef f(x): return x.clip(upper=t[0])", "t += 10"),
    "frame": ("t = pd.DataFrame({'a': [50]})\nf = lambda x: x.clip(upper=t.a[0])", "t['a'] = 60"),
    "namespace": ("c = Space(a=Space(b=50))\nf = lambda x: x.clip(upper=c.a.b)", "c.a.b = 60"),
    "module": ("c = Module('c'); c.a = 50\nf = lambda x: x.clip(upper=c.a)", "c.a = 60"),
    "class": ("class c: a = 50\nf = lambda x: x.clip(upper=getattr(c, 'a'))", "c.a = 60"),
    "method": (
        "class K:\n def m(s, x): return x.clip(upper=s.a)\nk = K(); k.a = 50; f = k.m", "k.a = 60",
    ),
    "slots": (
        "class K:\n __slots__ = 'a'\n def __call__(s, x): return x.clip(0, s.a)\nf = K(); f.a = 50",
        "f.a = 60",
    ),
    "property": (
        "top = 50\nclass K: a = property(lambda s: top)\nk = K(); f = lambda x: x.clip(upper=k.a)",
        "top = 60",
    ),
    "partial": ("t = [50]; f = tools.partial(lambda t, x: x.clip(upper=t[0]), t)", "t[0] = 60"),
    "vectorised": ("top = 50; f = np.vectorize(lambda v: min(v, top))", "top = 60"),
    "library object": (
        "t = interp([0, 1], [50, 50], copy=False)\nf = lambda x: x.clip(upper=+t(0))", "t.y += 10",
    ),
}  # fmt: skip


def defined(source):
    names = {"np": np, "pd": pd, "Space": SimpleNamespace, "Module": ModuleType, "tools": functools}
    names |= {"interp": interp1d, "__name__": "__main__"}
    exec(source, names)
    return names


@pytest.mark.parametrize("kind", SOURCES)
def test_a_change_that_no_fitted_row_shows(sim, kind):
    names = defined(SOURCES[kind][0])
    unfitted = rk.OLS("y ~ f(x) + center(z)", sim, context=names)
    result, new = unfitted.fit(), {"x": [55.0], "z": [1.0]}
    close(result.predict(new), result.predict(new | {"x": [50.0]}))
    exec(SOURCES[kind][1], names)
    uses = [lambda: rk.cross_validate(result), unfitted.fit, lambda: result.refit("y ~ f(x)")]
    for use in [*uses, lambda: result.predict(new)]:
        with refuses("no longer gives"):
            use()


@dataclasses.dataclass
class Settings:
    k: float
    title: str = ""


def test_an_attribute_in_the_formula(sim):
    cfg = Settings(2)
    result = rk.OLS("y ~ I(x * cfg.k)", sim).fit()
    lazy = rk.OLS("y ~ I(x * cfg.k)", dd.from_pandas(sim, 3)).fit().fittedvalues
    kept = pickle.dumps(result)
    cfg.title = "Nothing reads this."
    close(result.predict(sim), lazy.compute())
    cfg.k = 3
    close(pickle.loads(kept).predict(sim), rk.OLS("y ~ x", sim).fit().fittedvalues)
    for use in (
        lambda: result.predict(sim),
        lambda: copy.deepcopy(result).predict(sim),
        lazy.compute,
    ):
        with refuses("since k has changed"):
            use()


def test_counters_and_caches_are_no_change(sim):
    source = """
calls, cache = [], {}
def f(x):
    calls.append(len(x))
    return x.map(lambda v: cache.setdefault(v, v / 2))
"""
    names = defined(source)
    frames = sim, sim, dd.from_pandas(sim, 5)
    for model in (rk.OLS("y ~ f(x)", data, context=names) for data in frames):
        same_fit(result := model.fit(), expected := rk.OLS("y ~ I(x / 2)", sim).fit())
        for new in ({"x": [77.0]}, {"x": [78.0]}):
            close(result.predict(new), expected.predict(new))


@pytest.mark.parametrize("kind", [kind for kind in SOURCES if kind != "module"])
def test_sending_a_function_to_another_process_is_no_change(sim, kind):
    result = rk.OLS("y ~ f(x)", sim, context=defined(SOURCES[kind][0])).fit()
    close(pickle.loads(cloudpickle.dumps(result)).predict(sim), result.fittedvalues)


def test_a_change_outside_python(sim, monkeypatch):
    monkeypatch.setenv("REGKIT_TEST_SCALE", "2")
    context = {"f": lambda x: x * float(os.getenv("REGKIT_TEST_SCALE"))}
    result = rk.OLS("y ~ f(x)", sim, context=context).fit()
    monkeypatch.setenv("REGKIT_TEST_SCALE", "3")
    with refuses("no longer gives"):
        result.predict(sim)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("form", [dict, pd.Series])
def test_only_the_keys_in_use_leave_the_process(sim, tmp_path, form, lazy):
    table = form({key: key**2 / 7 for key in range(150)} | {999: 123456.789})
    data = dd.from_pandas(sim.sort_values("cl", ignore_index=True), 4) if lazy else sim
    result = rk.OLS("y ~ I(cl.map(table) > 9):x + cl.map(table)", data).fit()
    assert np.isfinite(result.predict({"cl": [999], "x": [1]})).all()
    result.save(path := tmp_path / "model.json")
    content = pickle.dumps(result)
    assert "123456.789" not in path.read_text()
    assert not any(np.array(123456.789, kind).tobytes() in content for kind in ("<f8", ">f8"))
    for restored in (rk.load(path), pickle.loads(content)):
        close(restored.predict(sim), result.predict(sim))
        with refuses("table has no entry for 999"):
            restored.predict({"cl": [999], "x": [1]})
    whole = rk.OLS("y ~ cl.map(table) + k.replace(table)", sim).fit()
    whole.save(path)
    close(rk.load(path).predict(new := {"cl": [1], "k": [999]}), whole.predict(new))
    assert len(table) == 151
