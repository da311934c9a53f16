"""Tables as Word and Excel files, through python-docx and openpyxl."""

import importlib
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from regkit.errors import RegkitError

_SIDES = {"l": "left", "r": "right", ".": "right", "c": "center"}
# In points: a line of the page and the space round a cell; and a letter's width over its size.
_LINE, _PADDING, _LETTER = 432, 4, 0.58


class Grid(NamedTuple):
    rows: Sequence[Sequence[str]]
    align: str
    headings: Sequence[tuple[str, int, int]]  # above the rows, each from one column up to another
    rules: Sequence[int]  # the rows above which a line is drawn


class Sheet(NamedTuple):
    title: str
    details: Sequence[str]
    grids: Sequence[Grid]
    notes: Sequence[str]


class _Cell(NamedTuple):
    row: int
    start: int
    stop: int
    text: str
    side: str
    edges: list[str]


def _cells(grid: Grid) -> list[_Cell]:
    first = int(bool(grid.headings))
    cells = [
        _Cell(0, a, b, text, "center", ["top"] + ["bottom"] * bool(text))
        for text, a, b in grid.headings
    ]
    for i, row in enumerate(grid.rows):
        edges = ["top"] * (i in grid.rules or not i + first) + ["bottom"] * (
            i == len(grid.rows) - 1
        )
        cells += [
            _Cell(i + first, j, j + 1, text.strip(), _SIDES[grid.align[j]], edges)
            for j, text in enumerate(row)
        ]
    return cells


def _widths(grid: Grid) -> list[int]:
    """In characters."""
    return [max(map(len, column)) + 2 for column in zip(*grid.rows)]


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RegkitError(
            f"This needs {package}, which is not installed. Run: pip install {package}"
        ) from error


def write_word(sheet: Sheet, path: str | os.PathLike[str]) -> None:
    docx = _library("docx", "python-docx")
    document, points = docx.Document(), docx.shared.Pt
    if sheet.title:
        document.add_paragraph().add_run(sheet.title).bold = True
    for line in sheet.details:
        document.add_paragraph(line).paragraph_format.space_after = points(0)
    for grid in sheet.grids:
        table = document.add_table(len(grid.rows) + bool(grid.headings), len(grid.align))
        widths = _widths(grid)
        size = max(min(10, int((_LINE - _PADDING * len(widths)) / _LETTER / sum(widths))), 6)
        table.autofit, places = False, [row.cells for row in table.rows]
        for column, width in zip(table.columns, widths):
            column.width = points(width * size * _LETTER + _PADDING)
        for cell in _cells(grid):
            place = places[cell.row][cell.start]
            place = (
                place.merge(places[cell.row][cell.stop - 1])
                if cell.stop > cell.start + 1
                else place
            )
            place.width = points(
                sum(widths[cell.start : cell.stop]) * size * _LETTER
                + _PADDING * (cell.stop - cell.start)
            )
            _fill(docx, place, cell, size)
        document.add_paragraph().paragraph_format.space_after = points(0)
    for note in sheet.notes:
        paragraph = document.add_paragraph()
        paragraph.add_run(note).font.size = points(9)
        paragraph.paragraph_format.space_after = points(0)
    document.save(os.fspath(path))


def _fill(docx: ModuleType, place: Any, cell: _Cell, size: int) -> None:
    paragraph = place.paragraphs[0]
    paragraph.add_run(cell.text).font.size = docx.shared.Pt(size)
    paragraph.alignment = docx.enum.text.WD_ALIGN_PARAGRAPH[cell.side.upper()]
    paragraph.paragraph_format.space_after = 0
    # python-docx has no call for a cell's borders.
    lines = "".join(f'<w:{edge} w:val="single" w:sz="6"/>' for edge in cell.edges)
    borders = f"<w:tcBorders {docx.oxml.ns.nsdecls('w')}>{lines}</w:tcBorders>"
    place._tc.get_or_add_tcPr().append(docx.oxml.parse_xml(borders))


def write_excel(sheet: Sheet, path: str | os.PathLike[str]) -> None:
    openpyxl = _library("openpyxl", "openpyxl")
    book, styles = openpyxl.Workbook(), openpyxl.styles
    page, row = book.active, 1
    page.sheet_view.showGridLines = False
    page.sheet_properties.pageSetUpPr.fitToPage, page.page_setup.fitToHeight = True, 0

    def put(row: int, column: int, text: str) -> Any:
        place = page.cell(row, column, text or None)
        if text:  # Excel would take "=..." for a formula, also on editing, and "(2)" for -2
            place.data_type, place.quotePrefix = "s", True
        return place

    for line in filter(None, [sheet.title, *sheet.details]):
        put(row, 1, line).font, row = styles.Font(bold=line is sheet.title), row + 1
    for grid in sheet.grids:
        for cell in _cells(grid):
            place = put(row + cell.row, cell.start + 1, cell.text)
            place.alignment = styles.Alignment(cell.side)
            place.border = styles.Border(**dict.fromkeys(cell.edges, styles.Side("thin")))
            if cell.stop > cell.start + 1:
                page.merge_cells(None, place.row, cell.start + 1, place.row, cell.stop)
        for j, width in enumerate(_widths(grid), 1):
            column = page.column_dimensions[openpyxl.utils.get_column_letter(j)]
            column.width = max(column.width, width)
        row += len(grid.rows) + bool(grid.headings) + 1
    for at, note in enumerate(sheet.notes, row):
        put(at, 1, note)
    book.save(path)
