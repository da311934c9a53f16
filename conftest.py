"""The names that docstring examples use, and a clean slate for plots."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import regkit as rk

os.environ.setdefault("MPLBACKEND", "Agg")


def simulated_wages():
    random = np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "educ": random.integers(8, 19, 200),
            "exper": random.integers(0, 40, 200),
            "job": random.choice(["clerical", "prof", "service"], 200),
            "firm": np.arange(200) % 20,
        }
    )
    mean = 2 + 0.6 * data["educ"] + 0.1 * data["exper"] + 3 * (data["job"] == "prof")
    return data.assign(wage=mean + random.normal(0, 2, 200))


@pytest.fixture(autouse=True)
def example_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        data = simulated_wages()
        full = rk.OLS("wage ~ educ + exper + C(job)", data).fit()
        small = rk.OLS("wage ~ educ", data).fit()
        folder = request.getfixturevalue("tmp_path")
        doctest_namespace.update(rk=rk, np=np, data=data, full=full, small=small, folder=folder)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
