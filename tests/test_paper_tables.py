"""Tables as a paper needs them, and fits of several formulas and subgroups."""

import dask.dataframe as dd
import docx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from support import close, refuses, warns

import regkit as rk

FORMULA = "log(wage) ~ educ * C(sex) + exper + I(exper**2) + I(tenure > 5)"
LABELS = {
    "educ": "Schooling",
    "sex": "Sex",
    "exper": "Experience",
    "wage": "Wage",
    "tenure": "Tenure",
}


@pytest.fixture(scope="module")
def models(wages):
    return [
        rk.OLS("log(wage) ~ educ", wages).fit(),
        rk.OLS(FORMULA + " | job", wages).fit(cov_type="cluster", cov_kwds={"groups": "cl"}),
        rk.Logit("married ~ educ", wages).fit(),
    ]


def rows_of(table):
    return {row[0]: row[1:] for row in table.tables[0].data}


def test_labels_carry_into_what_is_made_from_a_column(models):
    table = rk.table(models, labels=LABELS | {"job": "Job"}, order="C(sex)", under=None)
    assert [row[0] for row in table.tables[0].data[1:8]] == [
        "Sex: m", "Intercept", "Schooling", "Experience", "Experience²", "Tenure > 5",
        "Schooling × Sex: m",
    ]  # fmt: skip
    assert rows_of(table)["Response"] == ["log(Wage)", "log(Wage)", "married"]
    assert rows_of(table)["Job effects"] == ["no", "yes", "no"]
    ticks = rk.plot_coefficients(models[:2], labels=LABELS, keep="educ").get_yticklabels()
    assert ticks[0].get_text() == "Schooling"


def test_what_stands_under_an_estimate(wages):
    ours, peer = (library.ols("wage ~ numdep", wages).fit() for library in (rk, smf))
    low, high = peer.conf_int(0.1).loc["numdep"]
    for under, text in {
        "se": f"({peer.bse['numdep']:.3f})",
        "t": f"({peer.tvalues['numdep']:.2f})",
        "p": f"({peer.pvalues['numdep']:.4f})",
        "ci": f"[{low:.3f}, {high:.4f}]",
    }.items():
        assert rk.table(ours, keep="numdep", under=under, alpha=0.1).tables[0].data[2][1] == text


def test_odds_ratios(wages, models):
    peer = smf.logit("married ~ educ", wages).fit(disp=0)
    data = rk.table(models[2], keep="educ", exponentiate=True, digits=6, stars=None).tables[0].data
    ratio = np.exp(peer.params["educ"])
    close([float(data[1][1]), float(data[2][1][1:-1])], [ratio, ratio * peer.bse["educ"]], 1e-5)


def test_statistics_suit_each_model(wages, models, tmp_path):
    rows = rows_of(rk.table(models))
    assert rows["Clusters"] == ["", str(wages.cl.nunique()), ""]
    assert rows["R²"][2] == "" != rows["R²"][0]
    models[0].save(tmp_path / "model.json")
    rows = rows_of(rk.table([rk.load(tmp_path / "model.json"), models[2]], statistics=["mean"]))
    means = np.log(wages.wage).mean(), wages.married.mean()
    assert rows["Mean of the response"] == [f"{mean:.4g}" for mean in means]


@pytest.fixture
def table(models):
    return rk.table(
        models,
        headers={"=Wages & pay": 2, "": 1},
        labels={"educ": "=1+1"},
        extra={"Controls": [False, True, None], "Sample": "All"},
        notes="5% of rows.",
        title="Returns",
    )


def test_headers_rows_and_notes(table):
    assert rows_of(table)["Controls"] == ["no", "yes", ""] and table.notes[-1] == "5% of rows."
    heading, rule, header = str(table).splitlines()[2:5]
    assert rule.index("-") <= heading.index("=") and rule.index("-") <= header.index("(1)")
    assert header.index("(2)") + 3 <= len(rule) < header.index("(3)")
    assert '<th colspan="2"' in table.as_html() and "&amp; pay" in table.as_html()
    assert "pay: (2)" in table.as_markdown()
    latex = table.as_latex(booktabs=True, label="tab:returns")
    for part in (r"\toprule", r"\cmidrule(lr){2-3}", r"\caption{Returns}", r"\label{tab:returns}"):
        assert part in latex
    assert r"\multicolumn{2}{c}{=Wages \& pay}" in latex and r"\hline" not in latex
    with refuses("LaTeX label"):
        table.as_latex(label="a}b")


def test_word_and_excel(table, tmp_path):
    table.to_word(tmp_path / "table.docx")
    table.to_excel(tmp_path / "table.xlsx")
    data = table.tables[0].data
    word = docx.Document(tmp_path / "table.docx")
    assert [[cell.text for cell in row.cells] for row in word.tables[0].rows][1:] == data
    assert word.paragraphs[-1].text == "5% of rows."
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    assert [[v or "" for v in row] for row in sheet.values][2 : 2 + len(data)] == data
    assert {cell.data_type for row in sheet.rows for cell in row if cell.value} == {"s"}
    assert str(sheet.merged_cells) == "B2:C2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": {"Controls": ["no"]}}, "one for each of the 3 models"),
        ({"headers": {"a": 2}}, "one for each of the 3 models"),
        ({"under": "z"}, "under must be"),
        ({"order": "edu"}, "Did you mean 'educ'"),
    ],
)
def test_refusals(models, options, message):
    with refuses(message):
        rk.table(models, **options)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, lambda d: dd.from_pandas(d, 3)])
def test_fit_each(wages, frame):
    formulas = ["wage ~ educ", "tenure ~ educ"]
    data = wages.assign(region=wages.region.where(wages.index != 4), some=wages.educ > 8)
    fits = rk.fit_each(
        rk.WLS, formulas, frame(data), by="region", weights="w", subset="some", cov_type="HC1"
    )
    groups = dict(list(data[data.some].groupby("region")))
    assert list(fits) == [(formula, name) for formula in formulas for name in groups]
    for (formula, name), result in fits.items():
        part = groups[name]
        close(result.bse, smf.wls(formula, part, weights=part.w).fit(cov_type="HC1").bse)
        assert fits[formula][name] is result
    shown = rk.table(fits).tables[0]
    assert shown.header[1:5] == list(groups) and shown.spans[1:] == [("wage", 4), ("tenure", 4)]
    assert rk.plot_coefficients(fits).get_legend().get_texts()[0].get_text() == "wage, east"


def test_fit_each_says_which_fit_it_speaks_of(wages):
    data = wages[["wage", "educ", "female", "married"]]
    fits = rk.fit_each(rk.OLS, {"All": "wage ~ ."}, data, by=["female", "married"])
    assert fits["All", (1, 0)].params.index.tolist() == ["Intercept", "educ"]
    assert list(rk.fit_each(rk.stepwise, "wage ~ educ", data)) == ["wage ~ educ"]
    with warns("in the group 0: female is zero"):
        rk.fit_each(rk.OLS, "wage ~ female", data, by="female")
    with refuses("For 'wage ~ edu'"):
        rk.fit_each(rk.OLS, ["wage ~ educ", "wage ~ edu"], data)
