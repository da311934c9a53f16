"""The workloads of event studies and lags, their peers and their targets. All data is simulated."""

import numpy as np
from harness import Peer, Workload
from simulated import numeric, with_gaps

import regkit as rk

CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}


def panel(seed, rows, years):
    """Shuffled rows of firms and years, with one in fifty of the pairs absent."""
    random, data = np.random.default_rng([seed, 1]), numeric(seed, rows, 3)
    firm, year = np.divmod(random.permutation(rows + rows // 50)[:rows], years)
    starts = random.choice([years // 4, years // 2, 3 * years // 4, 8000], firm.max() + 1)[firm]
    y = data["y"] + random.normal(size=firm.max() + 1)[firm] + (year >= starts)
    return data.assign(
        y=y, firm=firm, year=2000 + year, cohort=2000 + starts, treated=1 * (starts < years)
    )


def everything(rows=1_000_000):
    def workload(name, data, ours, theirs):
        return Workload(name, data, ours, [Peer("fixest", theirs, 2, 1e-5, "fixest")])

    def fitted(formula, **order):
        return lambda d: rk.OLS(formula, d, **order).fit(**CLUSTERS)

    lags = fitted(
        "y ~ lag(y) + lag(x0, [0, 1, 2]) + diff(x1) | firm + year", time="year", panel="firm"
    )
    events = "y ~ x0 + i(year, treated, ref=2004) | firm + year"
    staggered = "y ~ x1 + sunab(cohort, year) | firm + year"
    for suffix, data in (
        ("", lambda seed: panel(seed, rows, 20)),
        (", short and with gaps", lambda seed: with_gaps(panel(seed, rows, 10))),
    ):
        yield workload(
            f"Lags{suffix}",
            data,
            lambda d: lags(d).bse,
            "se(feols(y ~ l(y) + l(x0, 0:2) + d(x1) | firm + year, d, panel.id = ~firm + year, "
            "cluster = ~firm))",
        )
        yield workload(
            f"Event study{suffix}",
            data,
            lambda d: fitted(events)(d).bse,
            f"se(feols({events}, d, cluster = ~firm))",
        )
        yield workload(
            f"Sun and Abraham{suffix}",
            data,
            lambda d: fitted(staggered)(d).event_study()["std_error"],
            f"se(feols({staggered}, d, cluster = ~firm))[-1]",
        )
