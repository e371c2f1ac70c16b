"""The sample of a run: its row counts, its classes, its variables and what was skipped."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from mi_lightning.report.content import Table, build_table
from mi_lightning.report.formatting import MISSING, format_count, format_range, format_series
from mi_lightning.report.pooling import group_items
from mi_lightning.report.runs import Job, Run
from mi_lightning.report.sections.participants import build_participant_tables
from mi_lightning.results import CorpusSummary

TITLE = "Data"
MAX_SKIPPED_ROWS = 200
MAX_TABLE_ITEMS = 200
MAX_SUMMARY_CLASSES = 30
MAX_SUMMARY_LABELS = 10


@dataclass(frozen=True)
class _CorpusCounts:
    """The counts of one corpus, as ranges over the jobs that used it."""

    name: str
    available: str
    sampled: str
    skipped: str
    speakers: str
    summary: CorpusSummary
    level: str


def describe_sample(run: Run) -> list[str]:
    """State the rows that were available, sampled and skipped, and the size of each class."""
    lines = []
    for corpus in _count_rows(run):
        sampled = "utterances sampled from them" if corpus.summary.segmented else "sampled"
        unit = "rows"
        if corpus.level != "utterance":
            sampled, unit = f"{corpus.level}s sampled from them", "recordings"
        counts = [
            (corpus.available, f"{unit} available"),
            (corpus.sampled, "rows sampled" if corpus.available == MISSING else sampled),
            (corpus.skipped, "skipped"),
        ]
        known = ", ".join(f"{count} {noun}" for count, noun in counts if count != MISSING)
        speakers = f"{corpus.speakers} speaker{'' if corpus.speakers == '1' else 's'}"
        lines.append(f"{corpus.name}: {known}. The sample has {speakers}.")
    labels = _count_classes(run)
    for label, classes in list(labels.items())[:MAX_SUMMARY_LABELS]:
        lines.append(f"Rows by {label}: {_format_classes(classes, MAX_SUMMARY_CLASSES)}.")
    if len(labels) > MAX_SUMMARY_LABELS:
        lines.append("The report's table of classes has the other labels.")
    if skipped := _list_skipped(run):
        path, reason = skipped[0]
        count = format_count(len(skipped), "item")
        lines.append(f"The report lists {count} skipped, such as {path} ({reason}).")
    return lines


def build_tables(run: Run) -> list[Table]:
    tables = [_build_corpora_table(run), _build_classes_table(run)]
    if job := run.single_job:
        tables += [*build_participant_tables(job), _build_variables_table(job)]
        tables.append(_build_losses_table(job))
    tables.append(_build_skipped_table(run))
    return [table for table in tables if table is not None]


def _split_if_different[T](
    name: str,
    records: list[tuple[Job, T]],
    get_qualifier: Callable[[Job], str],
    summarize: Callable[[list[T]], Hashable],
) -> dict[str, list[T]]:
    """Group records by their job's qualifier, unless every group would have the same summary."""
    groups = {
        f"{name} ({qualifier})" if qualifier else name: [record for _, record in pairs]
        for qualifier, pairs in group_items(records, lambda pair: get_qualifier(pair[0])).items()
    }
    if len({summarize(group) for group in groups.values()}) > 1:
        return groups
    return {name: [record for _, record in records]}


def _count_rows(run: Run) -> list[_CorpusCounts]:
    def format_counts(corpora: list[CorpusSummary]) -> tuple[str, ...]:
        counts = ((each.available, each.rows, each.skipped, each.speakers) for each in corpora)
        return tuple(map(format_range, zip(*counts, strict=True)))

    records = ((job, corpus) for job in run.jobs for corpus in job.result.corpora)
    counts = []
    for name, pairs in group_items(records, lambda pair: pair[1].name).items():
        groups = _split_if_different(name, pairs, lambda job: job.variant, format_counts)
        for title, corpora in groups.items():
            available, sampled, skipped, speakers = format_counts(corpora)
            level = next(job.result.level for job, corpus in pairs if corpus is corpora[0])
            counts.append(
                _CorpusCounts(title, available, sampled, skipped, speakers, corpora[0], level)
            )
    return counts


def _count_classes(run: Run) -> dict[str, tuple[tuple[str, str], ...]]:
    """Return each class with the range of its row count, by label and condition."""

    def format_counts(samples: list[dict[str, int]]) -> tuple[tuple[str, str], ...]:
        classes = sorted({name for sample in samples for name in sample})
        return tuple((name, format_range(s.get(name, 0) for s in samples)) for name in classes)

    labels = dict.fromkeys(label for job in run.jobs for label in job.result.class_counts)
    counts = {}
    for label in labels:
        records = [(job, c) for job in run.jobs if (c := job.result.class_counts.get(label))]
        groups = _split_if_different(label, records, lambda job: job.condition, format_counts)
        counts |= {title: format_counts(samples) for title, samples in groups.items()}
    return counts


def _format_classes(classes: Iterable[tuple[str, object]], max_count: int) -> str:
    return format_series((f"{name} ({count})" for name, count in classes), max_count)


def _list_skipped(run: Run) -> list[tuple[str, str]]:
    items = (item for job in run.jobs for item in job.result.skipped)
    return list(dict.fromkeys((item.path, item.reason) for item in items))


def _build_corpora_table(run: Run) -> Table | None:
    counts = _count_rows(run)
    rows = (
        {
            "Corpus": corpus.name
            + " (synthetic)" * (corpus.summary.synthetic and "synthetic" not in corpus.name),
            "Available": corpus.available,
            "Sampled": corpus.sampled,
            "Skipped": corpus.skipped,
            "Speakers": corpus.speakers,
            "Credit": corpus.summary.credit,
        }
        for corpus in counts
    )
    note = ""
    if segmented := [corpus.name for corpus in counts if corpus.summary.segmented]:
        note = (
            f"The sample of {format_series(segmented)} counts utterances cut from the recordings."
        )
    if levels := sorted({f"{corpus.level}s" for corpus in counts} - {"utterances"}):
        note += f" Sampled counts {format_series(levels)}. Available and Skipped count recordings."
    return build_table("Data used", rows, note)


def _build_classes_table(run: Run) -> Table | None:
    labels = _count_classes(run)
    rows = (
        {"Label": label, "Rows by class": _format_classes(classes, MAX_TABLE_ITEMS)}
        for label, classes in labels.items()
    )
    # The headline lists the classes, unless they are many.
    is_truncated = len(labels) > MAX_SUMMARY_LABELS or any(
        len(classes) > MAX_SUMMARY_CLASSES for classes in labels.values()
    )
    return build_table("Classes", rows) if is_truncated else None


def _build_variables_table(job: Job) -> Table | None:
    rows = (
        {
            "Variable": name,
            "Width": f"{len(variable.columns):,}",
            "Columns": format_series(variable.columns, MAX_TABLE_ITEMS),
        }
        for name, variable in job.result.variables.items()
        if variable.layer is None and not variable.categorical and variable.columns
    )
    return build_table("Columns of each variable", rows)


def _build_losses_table(job: Job) -> Table | None:
    def format_losses(counts: dict[str, int]) -> str:
        return _format_classes(Counter(counts).most_common(), MAX_SUMMARY_CLASSES)

    rows = [
        {"Cause": "skipped", "By": label, "Rows lost": format_losses(counts)}
        for label, counts in job.result.losses.items()
    ]
    rows += [
        {"Cause": "missing value", "By": f"{e.x} with {e.y}", "Rows lost": format_losses(counts)}
        for e in job.result.task_result.estimates
        if any((counts := e.dropped_by_class).values())
    ]
    return build_table("Rows lost, by speaker and class", rows)


def _build_skipped_table(run: Run) -> Table | None:
    skipped = _list_skipped(run)
    rows = ({"Path": path, "Reason": reason} for path, reason in skipped[:MAX_SKIPPED_ROWS])
    is_truncated = len(skipped) > MAX_SKIPPED_ROWS
    note = f"The first {MAX_SKIPPED_ROWS}. result.json lists all." if is_truncated else ""
    return build_table(f"Skipped: {format_count(len(skipped), 'item')}", rows, note)
