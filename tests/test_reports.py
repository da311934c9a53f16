"""Summaries, tables and plots."""

import re
import xml.etree.ElementTree as ET

import datasets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses
from wcwidth import wcswidth

import regkit as rk
from regkit.report.numbers import fixed, number, probability, share

HOSTILE = ["<b>x</b> & co", "a|b *c* [d](e) `f`", "$5% #1_{2}^~\\", "line\nbreak\x1b[31m"]


@pytest.fixture
def documents(sim):
    data = sim.assign(g=sim.g.map(dict(zip("abcd", HOSTILE))))
    full, small = (rk.OLS(formula, data).fit() for formula in ("y ~ 0 + g + x", "y ~ x"))
    return [
        full.summary(),
        rk.table([small, full], title=HOSTILE[0]),
        rk.compare(small, full),
        full.diagnose(),
        full.t_test(np.eye(5)),
    ]


@pytest.mark.parametrize("value", [1e-300, 4e-5, 0.00012345, 0.99996, -12.3456, 123456.7, 3e15])
def test_numbers_keep_their_significant_digits(value):
    close(float(number(value)), value, 5e-4)
    assert float(fixed(value)) != 0 and float(probability(abs(value))) != 0


def test_numbers_show_what_their_errors_support():
    assert number(1000.00123, error=0.0004) == "1000.00123" and float(share(0.9999996)) < 1


def test_the_summary_holds_the_results_numbers(wages):
    result = rk.OLS("wage ~ educ + exper + C(job)", wages).fit()
    summary = result.summary(alpha=0.1)
    cells = np.array(summary.tables[1].data)
    close(
        cells[1:, [1, 2, 5, 6]].astype(float),
        np.column_stack([result.params, result.bse, result.conf_int(0.1)]),
        5e-4,
    )
    close(float(cells[2, 7]), result.vif().loc["educ", "vif"], atol=0.005)
    assert repr(summary) == str(summary) == summary.as_text() and "<table" in summary._repr_html_()
    assert all(
        part in str(summary)
        for part in (f"{result.aic:.2f}", f"{result.rsquared:.4f}", "F(5, 520)", "95%")
    )


def test_text_fits_100_columns_and_aligns_chinese(sim):
    long = "a very long column name " * 5
    data = sim.rename(columns={"x": "工资水平", "z": long, "k": "很长的名字" * 12})
    summary = rk.OLS("y ~ .", data).fit().summary()
    assert max(map(wcswidth, str(summary).splitlines())) <= 100
    rows = [
        line
        for line in str(summary.tables[1]).splitlines()
        if line.startswith(("工资", "w ", "a very", "很长"))
    ]
    assert len(rows) == 4 and len({wcswidth(row) for row in rows}) == 1


def test_labels_stay_text(documents):
    for document in documents:
        assert "\x1b" not in document.as_text()
        assert not ET.fromstring(document.as_html()).findall(".//b")
        tables = re.findall(r"(?:^\|.*\n)+", document.as_markdown(), re.MULTILINE)
        assert all(
            len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
            for table in tables
        )
    summary = documents[0]
    assert f"g[{HOSTILE[0]}]" in "".join(ET.fromstring(summary.as_html()).itertext())
    assert r"a\|b \*c\* \[d\](e) \`f\`" in summary.as_markdown()
    assert (
        r"\$5\% \#1\_\{2\}\textasciicircum{}\textasciitilde{}\textbackslash{}" in summary.as_latex()
    )


def test_models_side_by_side(sim):
    ols, absorbed = (
        rk.OLS("y ~ x + g", sim).fit(),
        rk.OLS("y ~ x | h", sim).fit(cov_type="cluster", cov_kwds={"groups": "cl"}),
    )
    models = {"A": ols, "B": absorbed, "C": rk.Lasso("y ~ x + z", sim, alpha=0.1).fit()}
    table = rk.table(
        models, keep=["g", "x"], rename={"x": "Size", "h": "Region"}, stars=[0.1, 1e-300], digits=4
    )
    cells = table.tables[0].data
    rows = {row[0]: row[1:] for row in cells}
    assert [row[0] for row in cells[:9]] == [
        "",
        "g[T.b]",
        "",
        "g[T.c]",
        "",
        "g[T.d]",
        "",
        "Size",
        "",
    ]
    close(float(rows["Size"][1].removesuffix("*")), absorbed.params["x"], 5e-4)
    close(float(cells[8][2].strip("()")), absorbed.bse["x"], 5e-4)
    assert rows["Region effects"] == ["no", "yes", "no"] and rows["Std. errors"] == [
        "classical",
        "by cl",
        "none",
    ]
    assert "* p < 0.1, ** p < 1e-300" in str(table) and "*" not in str(rk.table(models, stars=None))
    for options in ({"keep": "nosuch"}, {"rename": {"nosuch": "x"}}, {"statistics": ["nosuch"]}):
        with refuses("nosuch"):
            rk.table(models, **options)


@pytest.mark.parametrize("rows", [80, 20_000])
@pytest.mark.parametrize(
    "fit",
    [
        lambda f, d: rk.OLS(f, d).fit(),
        lambda f, d: rk.GLS(f, d, sigma=rk.AR1(0.3)).fit(),
        lambda f, d: rk.WLS(f + " | h", d, weights="w").fit(),
    ],
)
def test_plots_draw_the_fit(rows, fit):
    data = datasets.simulated(rows).assign(day=pd.date_range("2001-01-01", periods=rows))
    data = data.replace({"g": {"a": r"$\nosuch$"}})
    data.loc[17, "y"] += 40
    result = fit("y ~ x + I(x**2) + g", data)
    figure = result.plot()
    assert all("17" in [text.get_text() for text in ax.texts] for ax in figure.axes)
    figure.canvas.draw()
    for draw in (
        result.plot_residuals,
        result.plot_coefficients,
        lambda ax: result.plot_residuals("g", ax=ax),
        lambda ax: result.plot_residuals("day", ax=ax),
        lambda ax: result.plot_added_variable("x", ax=ax),
        lambda ax: result.plot_effect("g", ax=ax),
        lambda ax: result.plot_effect("x", by="g", ax=ax),
    ):
        given = plt.subplots()[1]
        assert draw(ax=given) is given and given.has_data()
        given.figure.canvas.draw()


def test_plots_show_the_right_numbers(sim):
    result = rk.OLS("y ~ x + z", sim).fit()
    partial = [rk.OLS(f"{name} ~ z", sim).fit().resid for name in "xy"]
    close(
        result.plot_added_variable("x").collections[0].get_offsets(),
        np.transpose(partial),
        atol=1e-10,
    )
    x, y = result.plot_effect("x").lines[0].get_data()
    close(y, result.predict({"x": x, "z": sim.z.mean()}))
    close(result.plot_coefficients().lines[0].get_xdata(), result.params.iloc[1:])
    with quietly():
        lasso = rk.Lasso("y ~ x + z + k", sim).fit()
    close(lasso.plot_cv().lines[0].get_ydata(), lasso.cv["mean_error"])
    close(lasso.plot_path().lines[0].get_ydata(), lasso.path["x"] * sim.x.std() / sim.y.std())
    chosen = rk.stepwise("y ~ .", sim)
    close(chosen.plot_selection().lines[0].get_xdata(), chosen.steps["aic"])
    assert len(lasso.plot().axes) == 4
    with refuses("for Ridge, Lasso"):
        result.plot_path()


def test_dummies_count_as_effects_and_odd_names_print_plainly(sim):
    data = sim.rename(columns={"x": "size (mm)"})
    models = [rk.OLS(f"y ~ `size (mm)` {rest}", data).fit() for rest in ("| cl", "+ C(cl)", "+ cl")]
    rows = {row[0]: row[1:] for row in rk.table(models, keep="`size (mm)`").tables[0].data}
    assert rows["cl effects"] == ["yes", "yes", "no"] and "size (mm)" in rows
    x, y = models[0].plot_effect("`size (mm)`").lines[0].get_data()
    close(y, sim.y.mean() + models[0].params.iloc[0] * (x - sim.x.mean()), atol=1e-9)
