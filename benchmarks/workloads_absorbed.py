"""Absorbed effects beside fixest: few movers, and varying slopes."""

import numpy as np
from harness import Peer, Workload
from simulated import numeric, terms

import regkit as rk


def panel(seed, rows, years=10, moving=0.04):
    """Workers seen each year, each at one of a fiftieth as many firms unless moving."""
    random, workers = np.random.default_rng([seed, 2]), rows // years
    worker, year = np.divmod(np.arange(workers * years), years)
    home, away = (random.integers(0, workers // 50, size) for size in (workers, len(worker)))
    firm = np.where(random.random(len(worker)) < moving, away, home[worker])
    frame = numeric(seed, len(worker), 5).assign(worker=worker, firm=firm, year=2000 + year)
    return frame.assign(y=frame["y"] + np.sin(worker) * (1 + year / 5) + np.cos(firm))


def clustered(name, effects, rows, target, tolerance=1e-5):
    formula = f"{terms(5)} | {effects}"

    def ours(d):
        return rk.OLS(formula, d).fit(cov_type="cluster", cov_kwds={"groups": "worker"}).bse

    code = f"se(feols({formula}, d, cluster = ~worker))"
    peer = Peer("fixest", code, target, tolerance, "fixest")
    return Workload(name, lambda seed: panel(seed, rows), ours, [peer])


def everything(rows=1_000_000):
    # fixest counts one parameter too many for each further component, or trend that overlaps.
    yield clustered("absorbed, 4% movers", "worker + firm", rows, 5, 10 / rows + 1e-5)
    yield clustered("absorbed slopes", "worker[year]", rows, 2)
    yield clustered("absorbed slopes and years", "worker[year] + year", rows, 2, 1 / rows + 1e-5)
