"""Strict parsing of CSV and TSV files with Arrow's reader. No row is padded or repaired."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.readers.header import (
    HEADER_SEARCH_ROWS,
    PADDING_CHARACTERS,
    build_text_table,
    score_header,
    trim_cells,
)
from mi_lightning.corpora.readers.numeric import NULL_SPELLINGS, find_plain_float_columns
from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.errors import InputError

SEPARATORS = ",;\t|"
MAX_COLUMN_COUNT = 20_000
# Under a wrong separator a wide row is a single cell, whose length the csv module limits.
MAX_SCORED_CHARACTERS = 2_000
TYPE_SAMPLE_ROWS = 10
# Arrow parses a block at a time. It must exceed the longest row: MAX_COLUMN_COUNT numbers fit.
BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class _Body:
    """The text below the header. Its first line is line `first_line_number` of `path`."""

    path: Path
    text: str
    separator: str
    first_line_number: int
    is_quoted: bool = True

    @property
    def cell_start(self) -> str:
        return rf"(?<![^{re.escape(self.separator)}\n])"

    @property
    def cell_end(self) -> str:
        return rf" *(?![^{re.escape(self.separator)}\n])"

    def build_error(self, offset: int, problem: str) -> InputError:
        line_number = self.first_line_number + self.text.count("\n", 0, offset)
        return InputError(f"{self.path}, line {line_number}, {problem}")

    def is_blank(self, line: str) -> bool:
        return not re.search(f'[^{PADDING_CHARACTERS}{self.separator}"]', line)

    def iterate_rows(self) -> Iterator[list[str]]:
        quoting = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        rows = csv.reader(_iterate_lines(self.text), delimiter=self.separator, quoting=quoting)
        return (row for row in rows if not self.is_blank("".join(row)))


def read_delimited(
    path: Path, expected: Collection[str], text_columns: Collection[str] | None
) -> pd.DataFrame:
    """Read a text table. The arguments are those of `read_table_file`."""
    text = read_text_file(path)
    lines = list(islice(_iterate_lines(text), 2 * HEADER_SEARCH_ROWS)) or [""]
    if any(line.lower().startswith(("@relation ", "@attribute ")) for line in lines):
        raise InputError(
            f"{path} is in the ARFF format, whatever its name. Save it as CSV: with openSMILE, "
            "use -csvoutput instead of -O."
        )
    header_index, separator = _detect_dialect(lines[:HEADER_SEARCH_ROWS], expected)
    if separator == " ":
        raise InputError(
            f"{path} uses spaces as its separator, which cannot be told from spaces within a "
            "cell. Save it with commas or tabs."
        )
    reader = csv.reader(lines[header_index:], delimiter=separator, skipinitialspace=True)
    header = next(reader)
    if len(header) > MAX_COLUMN_COUNT:
        raise InputError(
            f"{path} has {len(header):,} columns, over the limit of {MAX_COLUMN_COUNT:,}."
        )
    end = header_index + reader.line_num
    body = _Body(path, text[sum(map(len, lines[:end])) :], separator, end + 1)
    if not header or body.is_blank(body.text):
        return pd.DataFrame()

    is_plain = _is_plain_tsv(body, lines[header_index])
    body = replace(body, is_quoted=False) if is_plain else _validate_quoting(body)
    head_rows = list(islice(body.iterate_rows(), TYPE_SAMPLE_ROWS)) or [header]
    column_count = _count_columns(body, header, head_rows[0])
    samples = {
        index: cells
        for index, (name, *cells) in enumerate(zip(header, *head_rows, strict=False))
        if text_columns is not None and normalize_column_name(name) not in {"", *text_columns}
    }
    columns = _parse_body(body, column_count, *find_plain_float_columns(samples))
    for cells in columns[len(header) :]:
        if row_number := trim_cells(cells).is_valid().index(True).as_py() + 1:
            raise InputError(f"{path}, row {row_number}, {_describe_long_row(separator)}")
    return build_text_table(path, header, columns)


def _iterate_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def _detect_dialect(lines: Sequence[str], expected: Collection[str]) -> tuple[int, str]:
    """Return the index of the header's line, and the separator that splits it best."""
    scores = {}
    for index, line in enumerate(lines):
        for separator in [each for each in SEPARATORS if each in line] or SEPARATORS[0]:
            # Both ends of a long line, since the speaker's column may be the last.
            ends = line[:MAX_SCORED_CHARACTERS] + line[MAX_SCORED_CHARACTERS:][-100:]
            cells = next(csv.reader([ends], delimiter=separator, skipinitialspace=True))
            scores[index, separator] = score_header(cells, expected)
    if not any(has_expected_name for has_expected_name, *_ in scores.values()):
        # Unlike a title, a space-separated header has no more words than the lines below it.
        rows = {i: line.replace('"', "").split() for i, line in enumerate(lines) if line.strip()}
        for index, words in rows.items():
            word_counts = [len(row) for other_index, row in rows.items() if other_index > index]
            is_header = 1 < len(words) <= min(word_counts, default=0)
            if is_header and set(SEPARATORS).isdisjoint(lines[index]):
                scores[index, " "] = score_header(words, expected)
    return max(scores, key=lambda dialect: (scores[dialect], -dialect[0]))


def _is_plain_tsv(body: _Body, header_line: str) -> bool:
    """Return whether quotes are ordinary characters, as in a TSV file written without quoting.

    That is so if the quotes do not simply enclose cells, and yet every line is a complete row.
    """
    if body.separator != "\t" or '"' in header_line or '"' not in body.text:
        return False
    if _find_quoting_error(body, content=r'[^"\n\t]') is None:
        return False
    tab_counts = {line.count("\t") for line in body.text.split("\n") if not body.is_blank(line)}
    return len(tab_counts) == 1 and min(tab_counts) >= header_line.rstrip().count("\t")


def _validate_quoting(body: _Body) -> _Body:
    """Return `body` without spaces around quoted cells, or raise unless it follows RFC 4180.

    Arrow would accept a misplaced quote, and drop a character or join rows.
    """
    if '"' not in body.text:
        return body
    if f'{body.separator} "' in body.text:
        padded_cell = rf'{body.cell_start} *("(?:[^"]++|"")*+"){body.cell_end}'
        body = replace(body, text=re.sub(padded_cell, r"\1", body.text))
    if (offset := _find_quoting_error(body, content='[^"]')) is not None:
        raise body.build_error(
            offset,
            "has a quote that is never closed, or text after a closing quote. Put quotes around "
            "the whole cell, and double any quote inside it.",
        )
    return body


def _find_quoting_error(body: _Body, content: str) -> int | None:
    """Return the offset of the first opening quote that does not enclose a cell of `content`."""
    quoted_cell = rf'{body.cell_start}"(?:{content}++|"")*+"{body.cell_end}'
    inner_quote = rf'(?!{body.cell_start})"'
    offset = next(re.finditer(rf'(?:[^"]++|{quoted_cell}|{inner_quote})*+', body.text)).end()
    return offset if offset < len(body.text) else None


def _count_columns(body: _Body, header: list[str], first_row: list[str]) -> int:
    """Return the number of cells that every row must have.

    Trailing separators may pad the header or the rows, so the first row decides, provided that
    it differs from the header only by empty cells.
    """
    difference = header[len(first_row) :] + first_row[len(header) :]
    return len(first_row) if body.is_blank("".join(difference)) else len(header)


def _parse_body(
    body: _Body, column_count: int, float_indices: Collection[int], decimal_mark: str
) -> list[pa.ChunkedArray]:
    """Return the columns as text, or those at `float_indices` as floats if all convert."""
    text_types = dict.fromkeys(map(str, range(column_count)), pa.large_string())
    float_types = {str(index): pa.float64() for index in float_indices if index < column_count}
    content, invalid_rows = pa.py_buffer(body.text.encode()), []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if body.is_blank(row.text):
            return "skip"
        invalid_rows.append(row)
        return "error"

    def read_columns(types: dict[str, pa.DataType], *, in_order: bool) -> list[pa.ChunkedArray]:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=list(types), block_size=BLOCK_BYTES, use_threads=not in_order
            ),
            pyarrow.csv.ParseOptions(
                delimiter=body.separator,
                quote_char='"' if body.is_quoted else False,
                newlines_in_values='"' in body.text,
                invalid_row_handler=handle_invalid_row if in_order else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                null_values=list(NULL_SPELLINGS),
                decimal_point=decimal_mark,
                check_utf8=False,
            ),
        ).columns

    with suppress(pa.ArrowInvalid):
        return read_columns(text_types | float_types, in_order=False)
    # Either a row has the wrong length, or a cell is left for `parse_numeric_columns` to judge.
    try:
        return read_columns(text_types, in_order=True)
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
    row = invalid_rows[0]
    problem = (
        _describe_long_row(body.separator)
        if row.actual_columns > column_count
        else f"has {row.actual_columns} of {column_count} cells. Write a separator for each "
        "missing value, and delete any notes among or below the rows."
    )
    raise body.build_error(f"\n{body.text}\n".find(f"\n{row.text}\n"), problem)


def _describe_long_row(separator: str) -> str:
    return (
        "has more cells than the header. Name every column, and put quotes around any cell that "
        f"holds {separator!r}."
    )
