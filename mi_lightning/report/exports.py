"""CSV files and table.tex, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import batched

import pandas as pd

from mi_lightning.report.content import Table
from mi_lightning.report.runs import Run
from mi_lightning.results import HEADLINE_KEYS

_RESULT_COLUMNS = ("task", "protocol", "datasets", "pair", "seed", *HEADLINE_KEYS)
_RESULT_COLUMNS += ("rows", "speakers", "synthetic")
# Text that a spreadsheet would run as a formula. A signed number, such as the label -1, is not.
_FORMULA = re.compile(r"\s*(?![+-]\d+(\.\d+)?\Z)[=+@-]")

# LaTeX has a command for these letters. The other Greek letters look like Latin ones.
_GREEK_COMMANDS = {
    letter: (str.capitalize if letter.isupper() else str.lower)(
        unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    )
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_LATEX_BY_CHARACTER = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {letter: f"$\\{command}$" for letter, command in _GREEK_COMMANDS.items()}
    | {letter: letter for letter in "ßæÆøØœŒłŁ“”°…\N{EN DASH}\N{EM DASH}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row these would be parsed as arguments of the preceding line break.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "²": r"$^2$",
        "\N{MICRO SIGN}": r"$\mu$",
        "\N{INCREMENT}": r"$\Delta$",
    }
)
# The combining accents that LaTeX's default font encoding has, with their commands.
_ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# pdfLaTeX stops at a character that no font provides, so it prints the code point instead.
_UNICODE_MACRO = (
    r"\ifdefined\Umathcode\providecommand{\miunicode}[2]{#1}"
    r"\else\providecommand{\miunicode}[2]{[U+#2]}\fi"
)
# A table wider than the line shrinks if graphicx is loaded, and is otherwise centered over it.
_FIT_BOX_TO_LINE = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
    "\n"
    r"\makebox[\linewidth]{\usebox0}"
)
# A float cannot break across pages.
MAX_ROWS_PER_FLOAT = 40


def format_results_csv(run: Run) -> str:
    """Format a row for each job of a sweep, in nats."""
    finished = {job.name: job for job in run.jobs}
    rows = []
    for entry in run.sweep_jobs:
        job = finished.get(entry.name)
        values = job.result.to_dict() if job else {}
        rows.append(
            {"job": entry.name, "status": "done" if job else "failed"}
            | {column: values.get(column) for column in _RESULT_COLUMNS}
            | {"variant": job.variant if job else "", "error": entry.error}
            | {"command": entry.command}
        )
    return format_csv(pd.DataFrame(rows, dtype=object).map(_escape_cell).convert_dtypes())


def format_csv(table: pd.DataFrame) -> str:
    """Format a table whose text, in its header too, stays text in a spreadsheet."""
    text = table.select_dtypes(exclude=["number", "bool"]).astype(object)
    text = text.map(_escape_cell, na_action="ignore")
    escaped = table.assign(**{name: text[name] for name in text.columns}).rename(
        columns=_escape_cell
    )
    return escaped.to_csv(index=False)


def _escape_cell(cell: object) -> object:
    """Prefix text that a spreadsheet would run as a formula. Infinity is empty, as in JSON."""
    if isinstance(cell, str) and _FORMULA.match(cell):
        return f"'{cell}"
    return None if cell == float("inf") else cell


def format_latex(tables: Iterable[Table], caption_suffix: str = "") -> str:
    """Format floating tables for a paper. They need the booktabs package."""
    floats = []
    for table in tables:
        for index, rows in enumerate(batched(table.rows, MAX_ROWS_PER_FLOAT, strict=False)):
            title = f"{table.title}{', continued' if index else ''}."
            caption = " ".join(filter(None, [title, table.note, caption_suffix]))
            floats.append(_format_float(caption, table.header, rows))
    text = "\n".join(floats)
    return f"{_UNICODE_MACRO}\n{text}" if r"\miunicode" in text else text


def _format_float(caption: str, header: list[str], rows: Iterable[list[str]]) -> str:
    header_line, *lines = (" & ".join(map(escape_latex, row)) + r" \\" for row in [header, *rows])
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\sbox0{{\begin{{tabular}}{{{'l' * len(header)}}}",
            *[r"\toprule", header_line, r"\midrule", *lines, r"\bottomrule"],
            r"\end{tabular}}",
            _FIT_BOX_TO_LINE,
            r"\end{table}",
            "",
        ]
    )


def escape_latex(text: str) -> str:
    """Escape text so that pdfLaTeX, XeLaTeX and LuaLaTeX compile it without further packages."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return escaped.replace(r"\textless{}=", r"$\leq$").replace(r"\textgreater{}=", r"$\geq$")


def _escape_character(character: str) -> str:
    if character in _LATEX_BY_CHARACTER:
        return _LATEX_BY_CHARACTER[character]
    if not character.isprintable():
        return " "
    if character.isascii():
        return character
    base, *accents = unicodedata.normalize("NFD", character)
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[accents[0]]}{{{base}}}"
    return rf"\miunicode{{{character}}}{{{ord(character):04X}}}"
