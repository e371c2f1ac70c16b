"""A run never overwrites a file, and never loses or mixes in another run."""

import json
import shutil

import pandas as pd
import pytest

from mi_lightning.errors import InputError
from mi_lightning.pipeline.outputs import lock_directory, stage_job


def read_files(directory, exclude="previous_runs"):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and exclude not in path.relative_to(directory).parts
    }


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def list_archives(directory):
    return sorted(directory.glob("previous_runs/*"))


def store_job(directory, fingerprint, files=None, inputs=()):
    with stage_job(directory, "mi-lightning", inputs) as job:
        write_files(job.staging_directory, {"result.json": fingerprint.encode(), **(files or {})})
        job.fingerprint = fingerprint


def test_input_in_the_output_directory_is_not_overwritten(run_command, gaussian_table, tmp_path):
    pd.read_csv(gaussian_table).to_parquet(tmp_path / "features.parquet")
    (tmp_path / "history.csv").write_text("my own history")
    before = read_files(tmp_path)

    process = run_command(
        "datasets=table", "path=features.parquet", "samples=60", "hydra.run.dir=."
    )

    assert process.returncode == 1
    assert "features.parquet and history.csv" in process.stderr
    assert read_files(tmp_path) == before


@pytest.mark.usefixtures("real_report")
def test_run_in_the_working_directory_leaves_other_files_in_place(
    run_command, table_arguments, tmp_path
):
    write_files(tmp_path, {"figures/mine.pdf": b"1", "wandb/mine": b"2", "mi-lightning.log": b"3"})
    own_files = read_files(tmp_path)
    audit = ("task=audit", "codes=[a_*,c_*]", "targets=[label:group]")

    assert run_command(*table_arguments, *audit, "hydra.run.dir=.").returncode == 0
    first_run = {name: text for name, text in read_files(tmp_path).items() if name not in own_files}
    process = run_command(*table_arguments, "logger=none", "hydra.run.dir=.")

    (archive,) = list_archives(tmp_path)
    assert str(archive) in process.stderr
    assert {"figures/audit.pdf", ".hydra/config.yaml"} <= first_run.keys()
    assert read_files(archive).keys() == first_run.keys()
    assert read_files(tmp_path).items() >= own_files.items()
    assert not (tmp_path / "figures/audit.pdf").exists()
    assert [path.name for path in (tmp_path / "wandb").iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["result.json", "report.html", "table.tex", ".hydra/config.yaml"])
def test_file_that_no_run_wrote_is_refused_before_any_work(tmp_path, name):
    write_files(tmp_path, {name: b"{}"})

    with pytest.raises(InputError, match="which no run wrote"), stage_job(tmp_path, "", []):
        pytest.fail("The job started.")
    assert read_files(tmp_path) == {name: b"{}"}


def test_conflict_found_after_the_work_loses_neither_file(tmp_path):
    write_files(tmp_path, {"figures/a.pdf": b"mine"})

    with pytest.raises(InputError, match=r"figures/a\.pdf.*Its files are in"):
        store_job(tmp_path, "one", {"figures/a.pdf": b"new"})

    assert read_files(tmp_path) == {"figures/a.pdf": b"mine"}
    assert read_files(*list_archives(tmp_path))["figures/a.pdf"] == b"new"


def test_previous_run_is_not_moved_when_it_holds_the_input(tmp_path):
    store_job(tmp_path, "one", {"features.parquet": b"rows"})
    (tmp_path / "link").symlink_to(tmp_path / "features.parquet")

    for name in ("features.parquet", "link"):
        with pytest.raises(InputError, match="belongs to the run"):
            store_job(tmp_path, "two", inputs=[tmp_path / name])
    assert not list_archives(tmp_path)


def test_identical_run_is_replaced_unless_its_files_were_edited(tmp_path):
    for _ in range(2):
        store_job(tmp_path, "one", {"table.tex": b"table"})
    assert not (tmp_path / "previous_runs").exists()

    (tmp_path / "table.tex").write_text("my edited table")
    store_job(tmp_path, "one", {"table.tex": b"table"})

    assert read_files(*list_archives(tmp_path))["table.tex"] == b"my edited table"


def test_failed_job_leaves_the_previous_result_in_place(run_command, table_arguments, tmp_path):
    run_command(*table_arguments, "logger=none", "hydra.run.dir=run")
    before = read_files(tmp_path / "run")

    assert run_command(*table_arguments, "pair.y=zzz", "hydra.run.dir=run").returncode == 1
    assert read_files(tmp_path / "run") == before


def test_directory_in_use_is_refused(tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match="Another run"):
        store_job(tmp_path, "one")


RELEASE_1_JOB = {
    "result.json": b'{\n "format": 1,\n "command": "mi-lightning seed=1"\n}',
    ".hydra/hydra.yaml": b"_target_: mi_lightning.cli.train.Sweep",
    **dict.fromkeys(["features.parquet", "history.csv", "report.html", "mi-lightning.log"], b"1"),
    **dict.fromkeys(["figures/audit.pdf", "wandb/offline-run-1/run.wandb", "table.tex"], b"2"),
}
RELEASE_1_SWEEP = {
    "sweep.json": b'{"format": 1, "command": "mi-lightning -m", "jobs": [{"name": "0"}]}',
    "multirun.yaml": b"_target_: mi_lightning.cli.train.Sweep",
    **dict.fromkeys(["results.csv", "report.html", "figures/intervals.pdf"], b"3"),
    **{f"0/{name}": content for name, content in RELEASE_1_JOB.items()},
}


@pytest.mark.parametrize("files", [RELEASE_1_JOB, RELEASE_1_SWEEP], ids=["job", "sweep"])
def test_run_of_release_1_is_archived_whole(tmp_path, files):
    write_files(tmp_path, files | {"notes.txt": b"mine"})

    store_job(tmp_path, "new")

    assert read_files(*list_archives(tmp_path)) == files
    assert read_files(tmp_path).keys() == {"notes.txt", "result.json", ".run.json"}


@pytest.fixture
def run_sweep(run_command, table_arguments):
    return lambda *arguments: run_command(
        "-m", *table_arguments, "logger=none", "hydra.sweep.dir=s", *arguments
    )


def test_failed_job_of_a_sweep_does_not_keep_another_pairs_result(run_sweep, tmp_path):
    run_sweep("pair.y=b_0,b_1,c_0")
    first_sweep = read_files(tmp_path / "s")

    assert run_sweep("pair.y=zzz,b_0").returncode == 1

    assert [path.parent.name for path in tmp_path.glob("s/*/result.json")] == ["1"]
    assert not (tmp_path / "s/2").exists()
    assert read_files(*list_archives(tmp_path / "s")) == first_sweep


def test_interrupted_sweep_resumes_in_its_own_directory(run_sweep, tmp_path, monkeypatch):
    from mi_lightning.pipeline.job import Job

    run_task, seeds = Job.run_task, []

    def interrupt_second_job(job):
        seeds.append(job.config.seed)
        if seeds == [0, 1]:
            raise KeyboardInterrupt
        return run_task(job)

    monkeypatch.setattr(Job, "run_task", interrupt_second_job)
    arguments = ("seed=0,1,2", f"cache_dir={tmp_path / 'cache'}")
    assert run_sweep(*arguments).returncode == 130
    shutil.rmtree(tmp_path / "cache")
    assert run_sweep(*arguments).returncode == 0

    assert seeds == [0, 1, 1, 2]
    jobs = json.loads((tmp_path / "s/sweep.json").read_text())["jobs"]
    assert [job["error"] for job in jobs] == [None] * 3
    assert not list_archives(tmp_path / "s")


def test_sweep_refuses_a_directory_that_holds_one_of_its_inputs(run_sweep, tmp_path):
    run_sweep("seed=0")
    before = read_files(tmp_path / "s")

    process = run_sweep("path=features.csv,s/0/features.parquet")

    assert (process.returncode, read_files(tmp_path / "s")) == (1, before)
    assert "belongs to the run" in process.stderr


def test_sweep_does_not_overwrite_a_users_results_csv(run_sweep, tmp_path):
    write_files(tmp_path, {"s/results.csv": b"mine"})

    assert "results.csv" in run_sweep("seed=0").stderr
    assert read_files(tmp_path / "s") == {"results.csv": b"mine"}
