import shutil
from pathlib import Path

import pytest

from mi_lightning import results, task_results
from mi_lightning.report import sections
from mi_lightning.report.content import Table
from mi_lightning.report.runs import read_run
from mi_lightning.report.sections import data

FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"


def build_variable(name):
    kind, _, rest = name.partition(":")
    if kind == "label":
        return results.VariableSummary(columns=[rest], categorical=True)
    layer = int(rest) if kind == "layer" else None
    return results.VariableSummary(columns=[f"{name}_0", f"{name}_1"], layer=layer)


@pytest.fixture(scope="session")
def build_estimate():
    """Build a dependent estimate at the floor of p, unless `overrides` say otherwise."""

    def build_estimate(x="source", y="filter", mi=1.0, **overrides):
        defaults = {"low": mi - 0.2, "high": mi + 0.2, "p_value": 0.005, "p_floor": 0.005}
        defaults |= {"permutations": 199, "rows": 500, "speakers": 24}
        return task_results.PairEstimate(x=x, y=y, mi=mi, **defaults | overrides)

    return build_estimate


@pytest.fixture(scope="session")
def build_result(build_estimate):
    """Build a job's result from a task result or from the one estimate of task=estimate."""

    def build_result(content=None, *, datasets="ravdess", counts=(), **overrides):
        content = content or build_estimate()
        if isinstance(content, task_results.PairEstimate):
            content = task_results.EstimateResult(
                pair=f"{content.x}_{content.y}", estimates=[content]
            )
        names = [name for each in content.estimates for name in (each.x, each.y)]
        counts = {"available": 500, "rows": 500, "skipped": 0, "speakers": 24} | dict(counts)
        defaults = {
            "task": next(
                k for k, v in task_results.TASK_RESULT_TYPES.items() if type(content) is v
            ),
            "protocol": "calibrated",
            "estimator": results.CALIBRATED_ESTIMATOR,
            "own_data": datasets in ("table", "manifest"),
            "variables": {name: build_variable(name) for name in names},
            "given": ["corpus"],
            "samples": 500,
            "seed": 0,
            "corpora": [results.CorpusSummary(name=datasets, **counts)],
            "versions": dict.fromkeys(["mi-lightning", "librosa", "opensmile", "torch"], "9.9"),
            "command": "mi-lightning",
        }
        return results.JobResult(datasets=datasets, task_result=content, **defaults | overrides)

    return build_result


@pytest.fixture(scope="session")
def store_job(tmp_path_factory):
    def store_job(result, features=None):
        directory = tmp_path_factory.mktemp("job")
        results.write_job_result(directory / "result.json", result)
        if features is not None:
            features.to_parquet(directory / "features.parquet")
        return read_run(directory)

    return store_job


@pytest.fixture(scope="session")
def store_sweep(tmp_path_factory):
    """Store a sweep of finished jobs, and one failed job for each of `errors`."""

    def store_sweep(job_results, errors=()):
        directory = tmp_path_factory.mktemp("sweep")
        jobs = []
        for index, result in enumerate(job_results):
            results.write_job_result(directory / f"{index}/result.json", result)
            history = "epoch,member,mine,club\n1,0,0.0,0.1\n2,0,0.1,0.6\n"
            (directory / f"{index}/history.csv").write_text(history)
            jobs.append(results.SweepJob(name=str(index), command=result.command))
        jobs += [results.SweepJob(name="failed", command=error, error=error) for error in errors]
        sweep = results.SweepResult(command="mi-lightning -m", jobs=jobs)
        results.write_sweep_result(directory / "sweep.json", sweep)
        return read_run(directory)

    return store_sweep


@pytest.fixture
def copy_format_1(tmp_path):
    """Copy a run that release 1.0.0 stored. Its data are synthetic, and its names invented."""
    return lambda name: shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / name)


@pytest.fixture(scope="session")
def get_headline():
    def get_headline(run):
        answers = sections.build_answers(run)
        return "\n".join(line for answer in answers for line in [answer.text, *answer.details])

    return get_headline


@pytest.fixture(scope="session")
def get_table():
    """Return the rows of the one table whose title starts with `title`, keyed by column."""

    def get_table(run, title):
        parts = [part for parts in sections.build_task_parts(run).values() for part in parts]
        tables = [part for part in parts + data.build_tables(run) if isinstance(part, Table)]
        (table,) = [table for table in tables if table.title.startswith(title)]
        return [dict(zip(table.header, row, strict=True)) for row in table.rows]

    return get_table
