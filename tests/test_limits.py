"""Input past a stated limit is refused before memory is spent on it."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pandas as pd, regkit as rk

row = np.arange(200_000)
data = pd.DataFrame({{"y": np.sin(row), "x": np.cos(row), "id": row}})
data["a"], data["b"] = row % 3000, row % 2999
data["name"] = "n" + data["id"].astype(str)
wide = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 301))).add_prefix("x")
long = dict.fromkeys("xy", np.arange(1_500_000.0))
names = list(wide.columns[1:])
rk.OLS("y ~ x", data).fit()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, -1))
for call in {calls!r}:
    try:
        eval(call)
        print("not refused")
    except rk.RegkitError as error:
        print(error)
"""
CASES = {
    "rk.OLS('x0 ~ (.)**4', wide)": "interactions of x1 + x2",
    "rk.OLS('x0 ~ ' + '*'.join(names), wide)": "lower order",
    "rk.OLS('x0 ~ ' + '(' * 5000 + 'x1' + ' + x2)' * 5000 + '+ nosuch', wide)": "nosuch",
    "rk.OLS('y ~ C(id)', data).fit()": "C(id) has 200,000 levels",
    "rk.Lasso('y ~ name', data).fit()": "can absorb it",
    "rk.OLS('y ~ C(id)', data.head(2000)).fit()": "leave it out",
    "rk.OLS('y ~ C(a):C(b)', data).fit()": "for C(a):C(b)",
    "rk.OLS('y ~ poly(x, 10000000)', data).fit()": "poly(x, 10000000)",
    **{
        f"rk.OLS('y ~ {term}', long).fit()": "1,500,000 rows of 49"
        for term in ("bs(x, df=490)", "ns(x, df=490)", "cr(x, df=490)", "poly(x, 490)")
    },
    **{
        f"rk.OLS('y ~ C(id % 9000, {kind})', data).fit()": "limit for these contrasts"
        for kind in ("Poly", "Helmert", "contr.diff()")
    },
    "rk.GLS('y ~ x', data, sigma=np.broadcast_to(1.0, (200_000, 200_000)))": "rk.AR1()",
    "rk.best_subset('x0 ~ .', wide)": "stepwise or Lasso",
    "rk.best_subset('x0 ~ .', wide.iloc[:30, :50])": "stepwise or Lasso",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_refusals_under_a_memory_cap():
    script = SCRIPT.format(calls=list(CASES))
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    for message, expected in zip(run.stdout.splitlines(), CASES.values(), strict=True):
        assert expected in message
