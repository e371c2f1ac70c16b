"""task=extract: what the table of features holds."""

from collections.abc import Iterator
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mi_lightning.report import plotting
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import format_count, format_number, format_series
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Job, Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import ExtractResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Features"
QUESTION = "Which features were extracted?"
MAX_SUMMARIZED_COLUMNS, MAX_HISTOGRAMS = 200, 12
HISTOGRAM_COLUMNS, HISTOGRAM_BINS = 3, 30


def build_answers(run: Run) -> list[Answer]:
    answers = []
    for job, task in run.select_jobs(ExtractResult):
        rows = format_count(sum(corpus.rows for corpus in job.result.corpora), "row")
        features = format_count(len(_list_features(job)), "feature")
        details = [f"The other columns are {format_series(task.metadata_columns, 20)}."]
        if missing := task.missing_counts:
            counts = (f"{name} ({count:,})" for name, count in missing.items())
            details.append(f"Empty cells: {format_series(counts)}.")
        location = f" of job {job.name} ({job.condition})" if run.is_sweep else ""
        text = f"features.csv and features.parquet{location} hold {rows} of {features}."
        answers.append(Answer(text, details))
    return answers


def build_parts(run: Run) -> Iterator[Part | None]:
    job = run.select_jobs(ExtractResult)[0][0]
    stored_columns = set(job.list_feature_columns())
    if names := [name for name in _list_features(job) if name in stored_columns]:
        # Evenly spaced columns show every set, where the first ones would show a single set.
        plotted = names[:: ceil(len(names) / MAX_HISTOGRAMS)]
        suffix = f", in job {job.name}" if run.is_sweep else ""
        yield _build_histograms_chart(job, plotted, suffix)
        yield _build_summary_table(job, names, suffix)


def describe_methods(result: JobResult) -> list[Sentence]:
    return []


def _list_features(job: Job) -> list[str]:
    return [name for variable in job.result.variables.values() for name in variable.columns]


def _read_numbers(job: Job, names: list[str]) -> pd.DataFrame:
    values = job.read_features(names).apply(pd.to_numeric, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _build_summary_table(job: Job, names: list[str], suffix: str) -> Table | None:
    values = _read_numbers(job, names[:MAX_SUMMARIZED_COLUMNS])
    quantiles = {"Minimum": 0, "First quartile": 0.25, "Median": 0.5, "Third quartile": 0.75}
    table = values.quantile([*quantiles.values(), 1]).set_axis([*quantiles, "Maximum"])
    rows = (
        {"Column": name, "Values": f"{count:,}"} | table[name].map(format_number).to_dict()
        for name, count in values.count().items()
    )
    note = f"The first {MAX_SUMMARIZED_COLUMNS} columns." * (len(names) > MAX_SUMMARIZED_COLUMNS)
    return build_table(f"Each feature{suffix}", rows, note)


def _build_histograms_chart(job: Job, names: list[str], suffix: str) -> Chart:
    shape = ceil(len(names) / HISTOGRAM_COLUMNS), min(len(names), HISTOGRAM_COLUMNS)

    def plot_chart(figure: Figure) -> None:
        for index, (name, values) in enumerate(_read_numbers(job, names).items(), start=1):
            axes = figure.add_subplot(*shape, index)
            axes.stairs(
                *np.histogram(values.dropna(), HISTOGRAM_BINS), fill=True, color=plotting.BLUE
            )
            axes.set_xlabel(plotting.wrap_label(str(name), 28))
            axes.locator_params(nbins=4)
        figure.supylabel("Rows", fontsize="medium")

    caption = f"The distribution of {format_count(len(names), 'feature')}{suffix}."
    return Chart("distributions", caption, 0.3 + 1.5 * shape[0], plot_chart)
