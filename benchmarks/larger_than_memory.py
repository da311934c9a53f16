"""Fit simulated Parquet data on a local two-worker cluster, beside the time to read it.

python benchmarks/larger_than_memory.py [millions of rows ...]   (default: 10 100; 6 GB of disk)

The logit takes a pass for each Newton step. The last model absorbs 1,000,000 workers, whose rows
lie in any file, and their firms. Peaks of memory are those so far.
"""

import itertools
import re
import resource
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from harness import machine, seconds

import regkit as rk
from regkit.data.dask_table import DaskTable

SLOPES = {"x0": 1.0, "x1": -2.0, "x2": 0.5, "x3": 3.0}
WORKERS, FIRMS, MOVING = 1_000_000, 20_000, 0.04
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "worker"}}
MODELS = {  # the estimator, its response, what follows the slopes, and the options of the fit
    "20 dummies": (rk.OLS, "y", "+ g", {}),
    "Logit": (rk.Logit, "event", "", {}),
    "Workers and firms, clustered": (rk.OLS, "y", "| worker + firm", CLUSTERED),
}


def write_part(folder, number, rows=1_000_000):
    random = np.random.default_rng(number)
    part = pd.DataFrame({name: random.normal(3, 1, rows) for name in [*SLOPES, "unused"]})
    codes = random.integers(0, 20, rows)
    part["g"] = pd.Series([f"region {n:02d}" for n in range(20)]).take(codes).array
    part["y"] = part[list(SLOPES)] @ list(SLOPES.values()) + codes + random.normal(size=rows)
    worker, away = random.integers(0, WORKERS, rows), random.integers(0, FIRMS, rows)
    part["worker"], part["firm"] = (
        worker,
        np.where(random.random(rows) < MOVING, away, worker % FIRMS),
    )
    part["y"] += np.sin(worker) + np.cos(part["firm"])
    part["event"] = part[list(SLOPES)] @ list(SLOPES.values()) + random.logistic(size=rows) > 7.5
    part.to_parquet(Path(folder, f"{number:04d}.parquet"), index=False)


def read(frame):
    """The token keeps the cluster from answering with what it still holds of the last call."""
    return frame.map_partitions(lambda part, _: pd.Series([part.size]), uuid.uuid4().hex).compute()


def fitted(model, formula, frame, options):
    """The result, and the number of passes that it took."""
    with mock.patch.object(DaskTable, "reduce", autospec=True, side_effect=DaskTable.reduce) as spy:
        return model(formula, frame).fit(**options), spy.call_count


def best_time(function):
    times = []
    while len(times) < 3 and sum(times) < 15:
        start = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - start)
    return answer, min(times)


def peak_megabytes():
    """Of this process. Linux gives a child its parent's peak, so the parent has to stay small."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def main(sizes):
    print(machine(), end="\n\n")
    print(
        "| Model | Rows | Reading the columns | Fit | Passes | Ratio for each "
        "| Peak memory of a worker | Of the client |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    # As the manual advises.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        client.gather([client.submit(write_part, folder, number) for number in range(max(sizes))])
        client.restart()  # so that writing does not count in the workers' memory
        for name, size in itertools.product(MODELS, sizes):
            model, response, terms, options = MODELS[name]
            formula = f"{response} ~ {' + '.join(SLOPES)} {terms}"
            frame = dd.read_parquet(sorted(Path(folder).iterdir())[:size])
            reading = best_time(partial(read, frame[re.findall(r"\w+", formula)]))[1]
            (result, passes), fitting = best_time(partial(fitted, model, formula, frame, options))
            errors = (result.params[list(SLOPES)] - pd.Series(SLOPES)) / result.bse[list(SLOPES)]
            assert result.nobs == size * 1_000_000 and errors.abs().max() < 5
            peak = max(client.run(peak_megabytes).values())
            print(
                f"| {name} | {result.nobs:,} | {seconds(reading)} | {seconds(fitting)} | "
                f"{passes} | {fitting / reading / passes:.2f} | "
                f"{peak:.0f} MB | {peak_megabytes():.0f} MB |"
            )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [10, 100])
