"""Write a run's report: report.html, its figures as PDF, table.tex and results.csv."""

import warnings
from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from mi_lightning.files import write_file_atomically
from mi_lightning.report import sections
from mi_lightning.report.content import Chart, Table
from mi_lightning.report.exports import format_latex, format_results_csv
from mi_lightning.report.formatting import format_command
from mi_lightning.report.methods import build_methods
from mi_lightning.report.runs import Run
from mi_lightning.report.sections import data

FIGURE_WIDTH_INCHES = 7.2
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's label may hold dollar signs.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "mi-lightning",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    # The PDF backend sizes font subsets by this key, and would embed a second for the minus sign.
    "ps.fonttype": 42,
}
_TEMPLATES = Environment(
    loader=PackageLoader("mi_lightning.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["format_command"] = format_command


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    caption: str
    svg_base64: str


def write_report(run: Run) -> Path:
    """Render everything from the run's stored files, and return the path of the page."""
    parts_by_title = sections.build_task_parts(run) | {data.TITLE: data.build_tables(run)}
    warning = sections.SYNTHETIC_WARNING if run.synthetic else ""
    page = _TEMPLATES.get_template("report.html").render(
        run=run,
        question=sections.get_question(run),
        warning=warning,
        answers=sections.build_answers(run),
        sample=data.describe_sample(run),
        notes=sections.list_notes(run),
        max_notes=sections.MAX_PROMINENT_NOTES,
        sections={
            title: [_render_chart(run, part) if isinstance(part, Chart) else part for part in parts]
            for title, parts in parts_by_title.items()
        },
        methods=build_methods(run) if run.jobs else None,
    )
    if run.is_sweep:
        _write_text(run.directory / "results.csv", format_results_csv(run))
    all_parts = (part for parts in parts_by_title.values() for part in parts)
    if tables := [part for part in all_parts if isinstance(part, Table) and part.in_latex]:
        _write_text(run.directory / "table.tex", format_latex(tables, warning))
    _write_text(run.directory / "report.html", page)
    return run.directory / "report.html"


def _render_chart(run: Run, chart: Chart) -> RenderedFigure:
    """Draw a chart, save it as PDF, and return it as SVG for the page."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(FIGURE_WIDTH_INCHES, chart.height), dpi=72, layout="constrained")
        FigureCanvasSVG(figure)
        chart.plot(figure)
        if run.synthetic:
            figure.suptitle("Synthetic voices", x=0.99, ha="right", color="gray")
        # A ligature makes the PDF embed a second subset of the font, which takes 0.1 s.
        for text in figure.findobj(Text):
            text.set_fontfeatures(["-liga"])
        # With a layout engine attached, each `savefig` would draw twice and repeat the layout.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        svg = BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
        path = run.directory / "figures" / f"{chart.name}.pdf"
        with write_file_atomically(path) as temporary_path:
            figure.savefig(temporary_path)
    return RenderedFigure(chart.name, chart.caption, b64encode(svg.getvalue()).decode())


def _write_text(path: Path, text: str) -> None:
    with write_file_atomically(path) as temporary_path:
        # A file name that is not valid UTF-8 holds surrogates.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
