"""Restrict statements to the jobs of a sweep for which they hold."""

from collections.abc import Iterable, Iterator
from itertools import combinations, groupby

from mi_lightning.report.formatting import format_clause, format_series
from mi_lightning.report.pooling import group_items
from mi_lightning.report.runs import Job, Run
from mi_lightning.task_results import EstimateResult

# A subset of a sweep's jobs is identified by at most this many settings.
MAX_QUALIFYING_SETTINGS = 2


def qualify_statements(statements: Iterable[tuple[str, Job]], run: Run) -> Iterator[str]:
    """Yield each distinct sentence, and name its jobs unless they are all the jobs of `run`.

    Consecutive sentences that hold for the same subset of the jobs are joined into one.
    """
    names_by_text = {
        text: [job.name for _, job in pairs]
        for text, pairs in group_items(statements, lambda pair: pair[0]).items()
    }
    for names, texts in groupby(names_by_text, names_by_text.__getitem__):
        if len(names) == len(run.jobs):
            yield from texts
        else:
            yield f"In {_identify_jobs(names, run)}, {'; '.join(map(format_clause, texts))}."


def _identify_jobs(names: list[str], run: Run) -> str:
    """Name a subset of the jobs by the fewest settings whose values select exactly that subset."""
    settings = {job.name: _get_identifying_settings(job) for job in run.jobs}
    others = settings.keys() - set(names)
    keys = [key for key in settings[names[0]] if all(key in settings[name] for name in names)]
    for key_count in range(1, MAX_QUALIFYING_SETTINGS + 1):
        for subset in combinations(keys, key_count):
            labels = {
                name: " ".join(f"{key}={values.get(key)}" for key in subset)
                for name, values in settings.items()
            }
            selected = dict.fromkeys(labels[name] for name in names)
            if not any(labels[name] in selected for name in others):
                return f"the jobs with {format_series(selected, len(selected), 'or')}"
    return f"{len(names)} of the {len(run.jobs)} jobs"


def _get_identifying_settings(job: Job) -> dict[str, str]:
    result = job.result
    settings = {"task": result.task, **job.varied_settings, "datasets": result.datasets}
    if isinstance(result.task_result, EstimateResult):
        settings["pair"] = result.task_result.pair
    return settings
