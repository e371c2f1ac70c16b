"""Print a run's sample, answers and main tables."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from mi_lightning.report import sections
from mi_lightning.report.content import Table
from mi_lightning.report.runs import Run
from mi_lightning.report.sections.data import describe_sample
from mi_lightning.results import JobResult

# A longer table would push the answer off the screen, and the page has it.
MAX_TABLE_ROWS = 16
REDIRECTED_WIDTH = 160


def print_answer(result: JobResult) -> None:
    """Print a job's sample and answer. This reads no file, so the job need not be stored yet."""
    _print_headline(_create_console(), Run.from_result(result, Path()))


def print_run(run: Run, *, answer_printed: bool = False) -> None:
    """Print the tables, the headline unless `answer_printed`, the notes and the report's path."""
    console = _create_console()
    for parts in sections.build_task_parts(run).values():
        for part in parts:
            if isinstance(part, Table) and part.in_terminal and len(part.rows) <= MAX_TABLE_ROWS:
                _print_table(console, part)
    if not answer_printed:
        _print_headline(console, run)
    notes = sections.list_notes(run)[: sections.MAX_PROMINENT_NOTES if run.is_sweep else None]
    if notes:
        console.print()
    for note in notes:
        _print_line(console, f"- {note}")
    console.print(f"\nReport: {run.directory / 'report.html'}", soft_wrap=True)


def _create_console() -> Console:
    # Users' labels may hold brackets and colons, which rich would read as styles and emoji.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    return console


def _print_headline(console: Console, run: Run) -> None:
    if lines := describe_sample(run):
        console.print()
    for line in lines:
        _print_line(console, line)
    console.print()
    if run.synthetic:
        _print_line(console, sections.SYNTHETIC_WARNING, "yellow")
    for answer in sections.build_answers(run):
        if answer.text:
            _print_line(console, answer.text, "bold")
        for detail in answer.details:
            _print_line(console, f"  {detail}" if answer.text else detail)


def _print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in table.header:
        grid.add_column(_replace_control_characters(name), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_replace_control_characters, row))
    console.print()
    _print_line(console, table.title, "bold")
    console.print(grid)


def _print_line(console: Console, text: str, style: str | None = None) -> None:
    console.print(_replace_control_characters(text), style=style, soft_wrap=not console.is_terminal)


def _replace_control_characters(text: str) -> str:
    """Keep an escape sequence in a label or a file name from reaching the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
