"""Plots of effects and influence draw the numbers of the tables. The data is simulated."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import close
from test_marginal_effects import DATA, MODELS

import regkit as rk


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def heights(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_color() != "#777777"]).T


@pytest.mark.parametrize("name", ["logit", "multinomial", "ordered", "iv"])
def test_plots_show_the_tables(name):
    result, at = MODELS[name](DATA).fit(), {"x": [1.5, 2, 3]}
    ax = result.plot_effect("x", at=at, labels={"x": "Dose"})
    close(heights(ax).ravel(), result.adjusted_means("x", at=at)["estimate"])
    assert ax.get_xlabel() == "Dose"
    close(heights(result.plot_adjusted_means("g")).ravel(), result.adjusted_means("g")["estimate"])
    for options in ({}, {"by": "side"}):
        lines = result.plot_marginal_effects(**options).lines[:-1]
        drawn = np.array([line.get_xdata() for line in lines]).T.ravel()
        close(drawn, result.marginal_effects(**options)["estimate"])
    ax = result.plot_marginal_effects("z", at=at)
    close(heights(ax).ravel(), result.marginal_effects("z", at=at)["estimate"])
    leverage = result.plot_influence().collections[0].get_offsets()[:, 0]
    close(leverage.sum(), {"logit": 9, "multinomial": 7, "ordered": 5, "iv": 7}[name])


def test_absorbed_effects_give_the_level_of_dummies():
    ours, theirs = (
        rk.OLS(f"y ~ x + g {ending}", DATA).fit().plot_effect("x", by="g")
        for ending in ("| firm", "+ C(firm)")
    )  # the firms are of one size, so their average is the rows'
    for a, b in zip(ours.collections, theirs.collections, strict=True):
        close(a.get_paths()[0].vertices, b.get_paths()[0].vertices)
    robust = rk.OLS("y ~ x | firm", DATA).fit(cov_type="HC1")
    assert "relative to" in robust.plot_effect("x").get_ylabel()


def test_the_original_scale():
    result = rk.OLS("log10(y + 1) ~ x", DATA).fit()
    logged, own = (result.plot_effect("x", scale=scale) for scale in ("model", "original"))
    for a, b in zip(logged.lines, own.lines, strict=True):
        close(10 ** np.asarray(a.get_ydata()) - 1, b.get_ydata())


def test_circles_are_cooks_distances():
    result = rk.OLS("y ~ x + z", DATA).fit()
    areas = np.sort(result.plot_influence().collections[-1].get_sizes())
    distances = np.sort(result.get_influence().cooks_distance[0])
    close(areas / areas.max(), distances / distances.max())
