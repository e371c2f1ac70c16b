"""The parts of a report, independent of the medium that renders them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mi_lightning.report.formatting import MISSING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Answer:
    """One conclusion of the headline, with the lines that support it.

    Without `text`, the lines apply to all the preceding answers.
    """

    text: str
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    """Formatted cells. The page shows every table, the terminal and table.tex only flagged ones."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    in_terminal: bool = False
    in_latex: bool = False


@dataclass(frozen=True)
class Chart:
    """A figure that is drawn on demand, so that building it needs no matplotlib.

    Attributes:
        name: The stem of its file under figures/.
        height: In inches.
        plot: Draws on an empty figure.
    """

    name: str
    caption: str
    height: float
    plot: Callable[[Figure], None]


type Part = Table | Chart


def build_table(
    title: str,
    rows: Iterable[Mapping[str, str]],
    note: str = "",
    *,
    in_terminal: bool = False,
    in_latex: bool = False,
) -> Table | None:
    """Build a table from cells keyed by column, without empty columns. None if it has no rows."""
    rows = list(rows)
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [c for c in columns if any(row.get(c, "") not in ("", MISSING) for row in rows)]
    cells = [[row.get(column, MISSING) for column in header] for row in rows]
    return (
        Table(title, header, cells, " ".join(note.split()), in_terminal, in_latex) if rows else None
    )
