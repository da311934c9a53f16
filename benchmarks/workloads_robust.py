"""The workloads of quantile and robust regression. All data is simulated."""

import numpy as np
import statsmodels.formula.api as smf
from harness import Peer, Workload
from simulated import numeric, terms, with_gaps

import regkit as rk


def _to_errors(result):
    return result.params + 0 * result.bse


def _workloads(name, data, formula, targets):
    def quantile(d):
        return _to_errors(rk.QuantReg(formula, d).fit(q=0.5)).filter(like="x")

    def iterated(d):
        return smf.quantreg(formula, d).fit(0.5).params.filter(like="x")

    # pfn is timed for the fit alone, and statsmodels only comes near the minimum. The slopes are
    # compared, since a level with an even number of rows has no one median.
    pfn = (
        f'b <- suppressWarnings(coef(rq({formula}, 0.5, d, method="pfn"))); b[grep("^x", names(b))]'
    )
    peers = [
        Peer("quantreg", pfn, targets[0], 1e-5, "quantreg"),
        Peer("statsmodels", iterated, targets[1], 2e-2),
    ]
    yield Workload(f"quantile{name}", data, quantile, peers)
    # Both peers are timed as they come, which is converged to fewer digits.
    peers = [
        Peer("MASS", f"coef(summary(rlm({formula}, d)))[, 1]", targets[2], 1e-3, "MASS"),
        Peer("statsmodels", lambda d: _to_errors(smf.rlm(formula, d).fit()), targets[3], 1e-3),
    ]
    yield Workload(f"Huber{name}", data, lambda d: _to_errors(rk.RLM(formula, d).fit()), peers)


def everything(rows=500_000):
    def skewed(seed):
        data = with_gaps(numeric(seed, rows, 8, correlation=0.9, g=3))
        errors = np.random.default_rng(seed + 1).lognormal(size=rows)
        return data.assign(y=data["y"] + errors * data["x0"].abs())

    targets = [2, 20, 4, 10]
    yield from _workloads("", lambda seed: numeric(seed, rows, 10), terms(10), targets)
    yield from _workloads(", skewed, with gaps and text", skewed, terms(8) + " + g", targets)
    yield from _workloads(", small", lambda seed: numeric(seed, 501, 3), terms(3), [None] * 4)
