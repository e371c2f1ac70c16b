"""The content of a report. A task adds one module here, and one entry in `TASK_SECTIONS`."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Protocol

from mi_lightning.estimates import POWER_TASK_ADVICE
from mi_lightning.report.content import Answer, Part
from mi_lightning.report.design import describe_design
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Run
from mi_lightning.report.sections import (
    attribution,
    audit,
    compare,
    estimate,
    extract,
    layers,
    power,
    rank,
)
from mi_lightning.results import JobResult

SYNTHETIC_WARNING = (
    "These results come from synthetic voices. They show how the tool works, "
    "and say nothing about real speech."
)
# A sweep has many notes. The terminal shows this many, and the page folds the rest.
MAX_PROMINENT_NOTES = 6


class TaskSection(Protocol):
    """The members of a task's module. It is called only if the run has a job of that task."""

    @property
    def TITLE(self) -> str: ...

    @property
    def QUESTION(self) -> str: ...

    def build_answers(self, run: Run) -> list[Answer]:
        """State the conclusions. This reads no file, since it may run before any is written."""

    def build_parts(self, run: Run) -> Iterable[Part | None]:
        """Build the tables and charts, in page order. None stands for one that does not apply."""

    def describe_methods(self, result: JobResult) -> list[Sentence]:
        """Describe the steps that the task adds to those of the estimator."""


TASK_SECTIONS: dict[str, TaskSection] = {
    "estimate": estimate,
    "attribution": attribution,
    "audit": audit,
    "layers": layers,
    "rank": rank,
    "compare": compare,
    "power": power,
    "extract": extract,
}


def get_question(run: Run) -> str:
    """Return the heading of the page: the question of the run's task, if it has only one."""
    sections = _list_sections(run)
    return (sections[0] if len(sections) == 1 else estimate).QUESTION


def build_answers(run: Run) -> list[Answer]:
    """Return every task's answers. The design follows them, unless each already states it."""
    answers = [answer for section in _list_sections(run) for answer in section.build_answers(run)]
    if not answers:
        return []
    design = describe_design(run)
    if any("too_few" in job.result.task_result.list_verdicts() for job in run.jobs):
        design.append(POWER_TASK_ADVICE)
    design = [line for line in design if not all(line in answer.text for answer in answers)]
    if len(answers) > 1:
        return [*answers, Answer("", design)] if design else answers
    return [Answer(answers[0].text, answers[0].details + design)]


def build_task_parts(run: Run) -> dict[str, list[Part]]:
    """Return the tables and charts of every task of the run, by section title."""
    return {
        section.TITLE: [part for part in section.build_parts(run) if part is not None]
        for section in _list_sections(run)
    }


def list_notes(run: Run) -> list[str]:
    """List each distinct note, taking every job's first note before any second one."""
    ranks = zip_longest(*(job.result.notes for job in run.jobs))
    return list(dict.fromkeys(note for rank in ranks for note in rank if note))


def _list_sections(run: Run) -> list[TaskSection]:
    tasks = {job.result.task for job in run.jobs}
    return [section for task, section in TASK_SECTIONS.items() if task in tasks]
