"""The workloads of instrumental variables, their peers and their targets. All data is simulated."""

import numpy as np
from harness import Peer, Workload
from linearmodels import IV2SLS
from simulated import numeric, terms, with_gaps

import regkit as rk


def instrumented(seed, rows, **levels):
    """Ten controls, one endogenous column d with two instruments, and 1,000 firms."""
    data = numeric(seed, rows, 12, signals=10, **levels).rename(columns={"x10": "z1", "x11": "z2"})
    random = np.random.default_rng([seed, 1])
    firm, shared = random.integers(0, 1000, rows), random.normal(size=rows)
    shared += random.normal(size=1000)[firm]
    d = 0.5 * (data["z1"] + data["z2"] + data["x0"]) + shared
    return data.assign(y=data["y"] + d + shared, d=d, firm=firm)


def clustered(name, data, controls):
    formula = f"{controls} + [d ~ z1 + z2]"

    def ours(d):
        return rk.IV(formula, d).fit(cov_type="cluster", cov_kwds={"groups": "firm"}).bse

    def linearmodels(d):
        d = d.dropna()
        model = IV2SLS.from_formula(formula.replace("~", "~ 1 +", 1), d)
        return model.fit(cov_type="clustered", clusters=d["firm"], debiased=True).std_errors

    fixest = f"se(feols({controls} | d ~ z1 + z2, d, cluster = ~firm))"
    peers = [Peer("fixest", fixest, 4, libraries="fixest"), Peer("linearmodels", linearmodels, 20)]
    return Workload(name, data, ours, peers)


def everything(rows=1_000_000):
    yield clustered("IV, clustered", lambda seed: instrumented(seed, rows), terms(10))
    yield clustered(
        "IV, clustered, with gaps and text",
        lambda seed: with_gaps(instrumented(seed, rows, g=8)),
        terms(10) + " + g",
    )
