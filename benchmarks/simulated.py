"""Simulated data for the workloads."""

import numpy as np
import pandas as pd


def numeric(seed, rows, columns, signals=None, correlation=0.3, **levels):
    """Columns x0, x1, ... with neighbours correlated, text factors, and a response y."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(columns, rows))
    for j in range(1, columns):
        x[j] = correlation * x[j - 1] + (1 - correlation**2) ** 0.5 * x[j]
    slopes = random.normal(size=columns) * (np.arange(columns) < (signals or columns))
    y = slopes @ x + 2 * random.normal(size=rows)
    data = {f"x{j}": x[j] + 3 for j in range(columns)}
    for name, count in levels.items():
        codes = random.integers(0, count, rows)
        y += random.normal(size=count)[codes]
        data[name] = np.array([f"level {n:04d}" for n in range(count)], dtype=object)[codes]
    return pd.DataFrame({"y": y, **data})


def terms(columns):
    return "y ~ " + " + ".join(f"x{j}" for j in range(columns))


def with_gaps(data):
    return data.assign(x1=data["x1"].where(data.index % 50 != 7))
