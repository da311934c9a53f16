"""One renderer, from titled tables of text to plain text, HTML, LaTeX and Markdown."""

import html
import itertools
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from regkit.errors import RegkitError
from regkit.report import office

WIDTH = 100

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"([(\[<]?-?\d[\d,]*)(\.\d*)?(e[-+]\d+)?[)\]]?\**")
_INTERVAL = re.compile(r"\[(\S+), (\S+)\]")
_LABEL = re.compile(r"[\w:./+-]+", re.ASCII)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#]|^[-+=]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.|@")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "{}$&#_%"},
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}",
        "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}", "'": r"\textquotesingle{}", "²": r"\textsuperscript{2}",
        "³": r"\textsuperscript{3}", "×": r"$\times$",
    }
)  # fmt: skip
# Colours are inherited, so that the tables suit light and dark themes alike.
_CELL = "padding:0.15em 0.7em;border:0;white-space:nowrap;font-variant-numeric:tabular-nums"
# In ems: a character; an article's text, at its own size and a footnote's; and a folded label.
_CHARACTER, _PAGE, _SMALL_PAGE, _LEAST_LABEL = 0.48, 34.5, 38.0, 8.0
_BETWEEN_FACTORS = re.compile(r"(?<=:)(?![^[]*\])")
_SIDES = {"l": "left", "r": "right", ".": "right", "c": "center"}
_RULE = "1px solid currentColor"


def _visible(text: str) -> str:
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def _padded(column: Sequence[str], letter: str) -> list[str]:
    """To one width. tabulate would take longer over this than the fit and the summary together."""
    widths, side = list(map(_width, column)), {"l": "<", "c": "^"}.get(letter, ">")
    most = max(widths)
    return [f"{cell:{side}{most + len(cell) - own}}" for cell, own in zip(column, widths)]


def _wrapped(text: str, width: int) -> list[str]:
    """Lines no wider than `width`, counting Chinese and the like as two columns."""
    if _width(text) <= width:
        return [text]
    parts = _BETWEEN_FACTORS.split(text)
    if " " not in text and max(map(_width, parts)) <= width - 2:  # an interaction
        lines = [""]
        for part in parts:
            lines += ["  "] * (_width(lines[-1] + part) > width)
            lines[-1] += part
        return lines
    for length in range(width, 3, -2):
        lines = textwrap.wrap(text, length, subsequent_indent="  ", break_on_hyphens=False)
        if all(_width(line) <= width for line in lines):
            break
    return lines


def _html(text: str) -> str:
    # The span keeps a notebook from reading text between dollar signs as mathematics.
    return html.escape(_visible(text)).replace("$", "<span>$</span>")


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _visible(text))


def _latex(text: str) -> str:
    return _visible(text).translate(_LATEX).replace("--", "-{}-")


def _latex_number(text: str) -> str:
    if (ends := _INTERVAL.fullmatch(text)) and all(map(_NUMBER.fullmatch, ends.groups())):
        return "{[}" + ", ".join(map(_latex_number, ends.groups())) + "]"
    if not _NUMBER.fullmatch(text):
        return _latex(text)
    text = re.sub(r"e([-+]\d+)", lambda m: rf"\times10^{{{int(m[1])}}}", text.replace(",", "{,}"))
    return "$" + re.sub(r"\*+", r"^{\g<0>}" if "^" not in text else r"{}^{\g<0>}", text) + "$"


def _on_points(cells: Sequence[str]) -> list[str]:
    """Pad numbers to one width, with their decimal points in line."""
    found = [_NUMBER.fullmatch(cell) for cell in cells]
    head = max((match.end(1) for match in found if match), default=0)
    tail = max((match.end() - match.end(1) for match in found if match), default=0)
    return [
        (" " * (head - match.end(1)) + cell).ljust(head + tail) if match else cell
        for cell, match in zip(cells, found)
    ]


def _span_width(columns: Sequence[Sequence[str]], start: int, stop: int) -> int:
    return sum(max(map(_width, column)) + 2 for column in columns[start:stop]) - 2


class Renderable:
    """Shows itself with ``print``, at the prompt and in a notebook."""

    def document(self) -> "Document":
        raise NotImplementedError

    def as_text(self) -> str:
        """Plain text, at most 100 columns wide where the numbers allow."""
        return self.document().text()

    def as_html(self) -> str:
        """An HTML fragment that takes its colours from the page."""
        return self.document().html()

    def as_latex(
        self, *, booktabs: bool = False, caption: str | None = None, label: str | None = None
    ) -> str:
        """LaTeX, which by default needs no packages.

        Parameters
        ----------
        booktabs : bool
            Draw the rules with the booktabs package.
        caption, label : str, optional
            Either makes it a floating ``table``. The caption defaults to the title.
        """
        return self.document().latex(booktabs, caption, label)

    def to_word(self, path: str | os.PathLike[str]) -> None:
        """Write a Word document. This needs the ``office`` extra."""
        office.write_word(self.document().sheet(), path)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write an Excel workbook, in which every cell is text. This needs the ``office`` extra."""
        office.write_excel(self.document().sheet(), path)

    def as_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        return self.document().markdown()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


@dataclass(frozen=True, repr=False)
class Table(Renderable):
    """Cells of text. `align` has a letter per column: "l" for left and "r" for right;
    "." and "c" line up decimal points where the format can, to the right or in the centre."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    rule: int | None = None  # the row above which a line is drawn
    spans: Sequence[tuple[str, int]] = ()  # headings above the header, with their widths

    @property
    def data(self) -> list[list[str]]:
        """The cells, after the header if there is one."""
        return [list(row) for row in ([self.header] if self.header else []) + list(self.rows)]

    def document(self) -> "Document":
        return Document("", (), [self])

    def lines(self) -> list[str | None]:
        """The text, with None for each horizontal line."""
        columns = [list(map(_visible, column)) for column in zip(*self.data)]
        first = int(bool(self.header))
        for column, letter in zip(columns, self.align):
            if letter in ".c":
                body = slice(
                    first, None if letter == "." or self.rule is None else first + self.rule
                )
                column[body] = _on_points(column[body])
        for heading, start, stop in self._runs:  # a long heading widens its last column
            short = _width(_visible(heading)) - _span_width(columns, start, stop)
            if short > 0:
                columns[stop - 1][0] = columns[stop - 1][0].center(
                    short + max(map(_width, columns[stop - 1]))
                )
        widths = [max(map(_width, column)) for column in columns]
        rows: list[Sequence[str]] = list(zip(*columns))
        rules = [1] * first + ([] if self.rule is None else [self.rule + first])
        spare = WIDTH - sum(widths) - 2 * (len(widths) - 1)
        if spare < 0:  # fold the widest column of labels
            at = max(
                (j for j, letter in enumerate(self.align) if letter == "l"), key=widths.__getitem__
            )
            room, starts, unfolded, rows = max(widths[at] + spare, 12), [], rows, []
            for row in unfolded:
                head, *rest = _wrapped(row[at], room)
                starts.append(len(rows))
                rows.append([*row[:at], head, *row[at + 1 :]])
                rows.extend([*[""] * at, line, *[""] * (len(row) - at - 1)] for line in rest)
            rules = [starts[rule] for rule in rules if rule < len(starts)]
        padded = map(_padded, zip(*rows), self.align)
        lines: list[str | None] = ["  ".join(row).rstrip() for row in zip(*padded)]
        for rule in reversed(rules):
            lines.insert(rule, None)
        return [*self._headings(list(zip(*rows))), *lines]

    @property
    def _runs(self) -> list[tuple[str, int, int]]:
        """Each heading, with its first column and the one after its last."""
        edges = itertools.pairwise(itertools.accumulate((n for _, n in self.spans), initial=0))
        return [(heading, *ends) for (heading, _), ends in zip(self.spans, edges)]

    def _headings(self, columns: Sequence[Sequence[str]]) -> list[str]:
        texts, rules = [], []
        for heading, start, stop in self._runs:
            width, heading = _span_width(columns, start, stop), _visible(heading)
            texts.append(heading.center(width + len(heading) - _width(heading)))
            rules.append(("-" if heading else " ") * width)
        return ["  ".join(parts).rstrip() for parts in (texts, rules) if parts]

    def html(self) -> str:
        def line(row: Sequence[str], tag: str, style: str) -> str:
            cells = (
                f'<{tag} style="{_CELL};text-align:{_SIDES[letter]}">{_html(cell)}</{tag}>'
                for cell, letter in zip(row, self.align)
            )
            return f'<tr style="background:none;{style}">{"".join(cells)}</tr>'

        above = "".join(
            f'<th colspan="{n}" style="{_CELL};text-align:center;'
            f'{f"border-bottom:{_RULE}" * bool(heading)}">{_html(heading)}</th>'
            for heading, n in self.spans
        )
        above = above and f'<tr style="background:none">{above}</tr>'
        head = (
            f"<thead>{above}{line(self.header, 'th', f'border-bottom:{_RULE}')}</thead>"
            if self.header
            else ""
        )
        body = [
            line(row, "td", f"border-top:{_RULE}" * (i == self.rule))
            for i, row in enumerate(self.rows)
        ]
        style = f"border-collapse:collapse;border-top:{_RULE};border-bottom:{_RULE}"
        style += ";margin:0.6em 0;color:inherit"
        return f'<table style="{style}">{head}<tbody>\n' + "\n".join(body) + "\n</tbody></table>"

    def latex(self, booktabs: bool = False) -> str:
        top, middle, bottom = (
            (rf"\{n}rule" for n in ("top", "mid", "bottom")) if booktabs else [r"\hline"] * 3
        )
        sizes = [_CHARACTER * max(map(_width, column)) for column in zip(*self.data)]
        kinds, room = self.align.replace(".", "r"), _SMALL_PAGE - sum(sizes[1:]) - 0.7 * len(sizes)
        wide = sum(sizes) + 1.2 * len(sizes) > _PAGE
        folded = wide and kinds[0] == "l" and sizes[0] > max(room, _LEAST_LABEL)
        kinds = f"p{{{max(room, _LEAST_LABEL):.1f}em}}{kinds[1:]}" if folded else kinds
        lines = [rf"\begin{{tabular}}{{{kinds}}}", top]
        if self.spans:
            under = r"\cmidrule(lr)" if booktabs else r"\cline"
            headings = (rf"\multicolumn{{{n}}}{{c}}{{{_latex(text)}}}" for text, n in self.spans)
            lines.append(" & ".join(headings) + r" \\")
            lines.append(" ".join(f"{under}{{{a + 1}-{b}}}" for text, a, b in self._runs if text))
        if self.header:
            lines += [" & ".join(map(_latex, self.header)) + r" \\", middle]
        for i, row in enumerate(self.rows):
            cells = [
                _latex(c) if letter == "l" else _latex_number(c)
                for c, letter in zip(row, self.align)
            ]
            if folded and cells[1:]:
                breakable = re.sub(r":|\\_|(?=\{\[\})", r"\g<0>\\allowbreak{}", cells[0])
                cells[0] = rf"\raggedright\hangindent=1em {breakable}"
            lines += [middle] * (i == self.rule) + [" & ".join(cells) + r" \\"]
        text = "\n".join([*lines, bottom, r"\end{tabular}"])
        return "{\\footnotesize\\setlength{\\tabcolsep}{0.35em}%\n" + text + "}" if wide else text

    def markdown(self) -> str:
        from tabulate import tabulate  # its table of character widths is slow to load

        rows = [
            [c.replace("*", r"\*") if _NUMBER.fullmatch(c) else _markdown(c) for c in row]
            for row in self.rows
        ]
        above = [
            f"{text}: " * bool(text) for text, n in self.spans for _ in range(n)
        ]  # it has no spans
        header = [
            _markdown("".join(pair))
            for pair in itertools.zip_longest(above, self.header, fillvalue="")
        ]
        header = header or [""] * len(self.align)
        sides = [_SIDES[letter] for letter in self.align] if rows else None
        return tabulate(rows, header, "pipe", disable_numparse=True, colalign=sides)


class Code(str):
    """A note that is Python, to be shown as it is."""


@dataclass(frozen=True, repr=False)
class Document(Renderable):
    """A title, lines that say what was done, tables, and notes.

    Attributes
    ----------
    tables : list
        In a summary, the model's statistics and then its coefficients.

    Examples
    --------
    >>> full.summary().tables[1].data[0][:3]
    ['', 'Estimate', 'Std. error']
    """

    title: str
    details: Sequence[str]
    tables: Sequence[Table]
    notes: Sequence[str] = ()

    def document(self) -> "Document":
        return self

    def text(self) -> str:
        head = [
            line
            for text in (self.title, *self.details)
            if text
            for line in _wrapped(_visible(text), WIDTH)
        ]
        body = [line for table in self.tables for line in (None, *table.lines())]
        width = max([_width(line) for line in (*head, *body) if line], default=0)
        lines = [
            *head,
            "=" * width,
            *("-" * width if line is None else line for line in body[1:]),
            "=" * width,
        ]
        for note in self.notes:
            code = isinstance(note, Code)
            lines += (
                [f"    {_visible(note)}"]
                if code
                else _wrapped(_visible(note), min(max(width, 80), WIDTH))
            )
        return "\n".join(lines)

    def html(self) -> str:
        def paragraph(text: str, style: str = "") -> str:
            if isinstance(text, Code):
                return (
                    f'<pre style="margin:0.2em 2em;white-space:pre-wrap">{html.escape(text)}</pre>'
                )
            return f'<div style="max-width:52em;margin:0.2em 0;{style}">{_html(text)}</div>'

        parts = [paragraph(self.title, "font-weight:bold")] if self.title else []
        parts += [*map(paragraph, self.details), *(table.html() for table in self.tables)]
        parts += [paragraph(note, "font-size:90%") for note in self.notes]
        return '<div class="regkit" style="overflow-x:auto">\n' + "\n".join(parts) + "\n</div>"

    def latex(
        self, booktabs: bool = False, caption: str | None = None, label: str | None = None
    ) -> str:
        if label is not None and not _LABEL.fullmatch(label):
            raise RegkitError(f"A LaTeX label is letters, digits and : . / + - _; got {label!r}.")
        floats, caption = caption is not None or label is not None, caption or self.title
        parts = [rf"\textbf{{{_latex(self.title)}}}"] if self.title and not floats else []
        parts += [*map(_latex, self.details), *(table.latex(booktabs) for table in self.tables)]
        for note in self.notes:
            font = r"\ttfamily\raggedright" if isinstance(note, Code) else ""
            parts.append(rf"{{\footnotesize{font} {_latex(note)}\par}}")
        body = "\n\n\\smallskip\\noindent ".join(parts).join(["\\noindent ", "\n"])
        if not floats:
            return body
        head = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}}}"]
        head += [rf"\label{{{label}}}"] if label else []
        return "\n".join([*head, r"\smallskip" + body + r"\end{table}", ""])

    def sheet(self) -> office.Sheet:
        grids = [
            office.Grid(
                [[_visible(cell) for cell in row] for row in table.data],
                table.align,
                [(_visible(text), start, stop) for text, start, stop in table._runs],
                [1] * bool(table.header)
                + ([] if table.rule is None else [table.rule + bool(table.header)]),
            )
            for table in self.tables
        ]
        return office.Sheet(
            _visible(self.title),
            list(map(_visible, self.details)),
            grids,
            list(map(_visible, self.notes)),
        )

    def markdown(self) -> str:
        parts = [f"**{_markdown(self.title)}**"] if self.title else []
        parts += [*map(_markdown, self.details), *(table.markdown() for table in self.tables)]
        parts += [f"    {_visible(n)}" if isinstance(n, Code) else _markdown(n) for n in self.notes]
        return "\n\n".join(parts) + "\n"
