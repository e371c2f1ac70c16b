"""The methods paragraph. It describes only the steps that a run's results record."""

from collections.abc import Iterator
from dataclasses import dataclass

from mi_lightning.report.formatting import format_range, format_series
from mi_lightning.report.levels import get_row_noun
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Run
from mi_lightning.report.sections import TASK_SECTIONS
from mi_lightning.report.steps import (
    describe_estimator,
    describe_features,
    describe_sampling,
    list_used_libraries,
)
from mi_lightning.report.subsets import qualify_statements
from mi_lightning.results import JobResult


@dataclass(frozen=True)
class Methods:
    text: str
    references: list[str]


def build_methods(run: Run) -> Methods:
    """Describe the finished jobs. A sentence that holds for only some of them names those."""
    stages = (
        describe_sampling,
        describe_features,
        # A task without estimates of its own names its method before the design.
        lambda result: [] if result.task_result.estimates else _describe_task(result),
        describe_estimator,
        lambda result: _describe_task(result) if result.task_result.estimates else [],
    )
    has_sample = any(job.result.corpora for job in run.jobs)
    texts, references = [_describe_sample_size(run)] if has_sample else [], set()
    for describe_stage in stages:
        uses = [(sentence, job) for job in run.jobs for sentence in describe_stage(job.result)]
        texts += qualify_statements(((sentence.text, job) for sentence, job in uses), run)
        references.update(each for sentence, _ in uses for each in sentence.references)
    texts += _describe_reproduction(run)
    return Methods(" ".join(texts), [reference.entry for reference in sorted(references)])


def _describe_task(result: JobResult) -> list[Sentence]:
    return TASK_SECTIONS[result.task].describe_methods(result)


def _describe_sample_size(run: Run) -> str:
    samples = [job.result.corpora for job in run.jobs if job.result.corpora]
    rows = format_range(sum(corpus.rows for corpus in sample) for sample in samples)
    speakers = format_range(sum(corpus.speakers for corpus in sample) for sample in samples)
    subject = "Each job's sample" if len(run.jobs) > 1 else "The sample"
    nouns = {get_row_noun(job.result) for job in run.jobs}
    noun = nouns.pop() if len(nouns) == 1 else "row"
    text = f"{subject} had {rows} {noun}s from {speakers} speaker{'' if speakers == '1' else 's'}"
    if not any(job.result.own_data for job in run.jobs):
        corpora = dict.fromkeys(corpus.name for sample in samples for corpus in sample)
        noun = "corpus" if len(corpora) == 1 else "corpora"
        text += f", drawn from the {noun} {format_series(corpora)}"
    return f"{text}."


def _describe_reproduction(run: Run) -> Iterator[str]:
    seeds = [str(seed) for seed in sorted({job.result.seed for job in run.jobs})]
    if len(seeds) == 1:
        yield f"The random seed was {seeds[0]}."
    else:
        yield (
            f"The random seeds were {format_series(seeds, len(seeds))}; results were averaged "
            "over them, and the largest p-value was kept."
        )
    libraries = dict.fromkeys(
        f"{name} {job.result.versions[name]}"
        for job in run.jobs
        for name in list_used_libraries(job.result)
        if name in job.result.versions
    )
    if libraries:
        yield f"The software was {format_series(libraries, len(libraries))}."
