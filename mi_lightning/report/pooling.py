"""Pool the jobs of a run that differ only in their seed.

Seeds resample the same speakers, so they add no evidence: values and confidence limits are
averaged, the largest p-value is kept, and a verdict stands only if every seed gave it.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from mi_lightning.report.formatting import MIXED_VERDICT
from mi_lightning.report.runs import Job, Run
from mi_lightning.task_results import PairEstimate, TaskResult

POOLING_NOTE = "Seeds are averaged, and p is their largest."
_P_VALUE_FIELDS = frozenset({"p_value", "p_adjusted", "p_floor", "source_p", "filter_p"})


@dataclass(frozen=True)
class SeedGroup[T]:
    """The same record of each job of one condition, in the order of `jobs`."""

    jobs: list[Job]
    records: list[T]

    @property
    def job(self) -> Job:
        return self.jobs[0]

    @cached_property
    def pooled(self) -> T:
        return pool_records(self.records)

    @property
    def verdict(self) -> str:
        verdicts = {vars(record)["verdict"] for record in self.records}
        return verdicts.pop() if len(verdicts) == 1 else MIXED_VERDICT


def group_items[T, K: Hashable](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items by key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)


def group_seeds[T](
    records: Iterable[tuple[Job, T]], get_key: Callable[[T], Hashable]
) -> list[SeedGroup[T]]:
    """Group records by their job's condition and by `get_key`."""
    groups = group_items(records, lambda pair: (pair[0].condition, get_key(pair[1])))
    return [
        SeedGroup([job for job, _ in pairs], [record for _, record in pairs])
        for pairs in groups.values()
    ]


def group_estimates(run: Run, task_type: type[TaskResult]) -> list[SeedGroup[PairEstimate]]:
    """Return a group for each condition and pair of variables of one task."""
    estimates = (
        (job, estimate)
        for job, result in run.select_jobs(task_type)
        for estimate in result.estimates
    )
    return group_seeds(estimates, lambda estimate: (estimate.x, estimate.y))


def pool_records[T](records: Sequence[T]) -> T:
    """Combine the numeric fields of dataclass or pydantic records. Others come from the first."""
    first: Any = records[0]
    if len(records) == 1:
        return first
    pooled = {}
    for name, value in vars(first).items():
        values = [vars(record)[name] for record in records]
        if isinstance(value, bool):
            pooled[name] = any(values)
        elif isinstance(value, int | float | str) and None in values:
            # A limit that one seed leaves undefined stays undefined.
            pooled[name] = None
        elif name in ("evidence", "direction") and len(set(values)) > 1:
            pooled[name] = None
        elif isinstance(value, float):
            pooled[name] = max(values) if name in _P_VALUE_FIELDS else fmean(values)
        elif isinstance(value, int):
            pooled[name] = round(fmean(values))
    return copy.replace(first, **pooled)


def describe_pooling(groups: Iterable[SeedGroup]) -> str:
    """Return the note for a table of `groups`, or "" if no seeds were pooled."""
    return POOLING_NOTE if any(len(group.jobs) > 1 for group in groups) else ""


def format_condition_cell(run: Run, job: Job) -> dict[str, str]:
    """Return the table column that tells a sweep's conditions apart."""
    return {"Data": job.condition if run.is_sweep else ""}


def format_subject(subject: str, variant: str) -> str:
    """Start an answer, as in "Between source and filter, with given=sex"."""
    return f"{subject}, with {variant}" if variant else subject


def format_condition_subject(subject: str, run: Run, job: Job) -> str:
    """Start an answer that, in a sweep, holds for one condition."""
    return f"{subject}, on {job.condition}" if run.is_sweep else subject
