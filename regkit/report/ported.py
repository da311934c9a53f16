"""Reports in the shapes that code from statsmodels expects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import pandas as pd

from regkit.errors import RegkitError
from regkit.report.numbers import number
from regkit.report.render import Document, Renderable, Table


class Frames(Renderable):
    """A document whose ``tables`` are frames."""

    def __init__(self, document: Document, tables: list[pd.DataFrame]) -> None:
        self._document, self.tables = document, tables

    @classmethod
    def of(cls, title: str, frame: pd.DataFrame, /, **attributes: object) -> Self:
        rows = [
            [str(label), *(number(v) if isinstance(v, float) else str(v) for v in values)]
            for label, *values in frame.itertuples()
        ]
        table = Table(["", *frame.columns], rows, "l" + "." * frame.shape[1])
        found = cls(Document(title, [], [table]), [frame])
        vars(found).update(attributes)
        return found

    def document(self) -> Document:
        return self._document

    def summary_frame(self) -> pd.DataFrame:
        """The last of the tables."""
        return self.tables[-1]


def retitled(
    summary: Document, title: str | None, yname: str | None, xname: Sequence[str] | None, slim: bool
) -> Document:
    """A summary with the user's names; if `slim`, without the likelihood's column."""
    statistics, coefficients, *others = summary.tables
    details = [*[summary.title] * bool(title), *[f"Response: {yname}"] * bool(yname)]
    if xname is not None:
        if isinstance(xname, str) or len(xname) != len(coefficients.rows):
            raise RegkitError(
                f"xname needs a name for each of the {len(coefficients.rows)} coefficients, in the "
                "order of params."
            )
        rows = [[str(name), *row[1:]] for name, row in zip(xname, coefficients.rows)]
        coefficients = replace(coefficients, rows=rows)
    if slim:
        rows = [list(row[:4]) for row in statistics.rows if any(map(str.strip, row[:4]))]
        statistics = replace(statistics, rows=rows, align=statistics.align[:4])
    tables = [statistics, coefficients, *others]
    return Document(title or summary.title, [*details, *summary.details], tables, summary.notes)
