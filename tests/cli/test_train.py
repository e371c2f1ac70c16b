"""The main command."""

import json
import subprocess
import sys

import pandas as pd
import pytest

HEAVY_MODULES = "{'torch', 'pytorch_lightning', 'pandas', 'numba'}"


def test_job_prints_its_answer_quietly_before_torch_is_imported(table_arguments, tmp_path):
    code = (
        "import sys\n"
        "class Tracer:\n"
        "    def find_spec(name, *_):\n"
        "        if name in ('torch', 'pytorch_lightning'): print('IMPORT')\n"
        "sys.meta_path.insert(0, Tracer)\n"
        "from mi_lightning.cli import main; main()"
    )
    arguments = [*table_arguments, "published=true", "training.epochs=4", "units=bits"]
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    assert (process.returncode, process.stderr) == (0, "")
    (directory,) = (tmp_path / "outputs").iterdir()
    result = json.loads((directory / "result.json").read_text())
    answer, _, remainder = process.stdout.partition("IMPORT")
    assert f"{result['mi'] * 1.442695:.2f} bits" in answer
    assert "MINE" in remainder
    assert (directory / "report.html").is_file()
    assert len(process.stdout.splitlines()) < 30


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["sed=1"], ["seed"]),
        (["pair=source"], ["source_filter", "emotion_linguistic"]),
        (["hydra.run.dir=/dev/null/run"], ["can be written"]),
        (["logger=null"], ["logger=none"]),
        (["path=my", "recordings"], ["'recordings'", "key=value"]),
        (["targets=label:sex"], ["targets", "brackets"]),
        (["datasets=[ravdess,accent]"], ["-m datasets=ravdess,accent"]),
        (["~estimator"], ["estimator is empty"]),
        (["-m", "pair=glob(none*)"], ["pair has no value"]),
        (["units=watts"], ["nats", "bits"]),
        (["training.epochs=0"], ["epochs must be at least 1"]),
        (["datasets=iemocap_accent_mdvr", "logger=none"], ["iemocap", "accent", "mdvr", "demo"]),
    ],
)
def test_mistake_gets_a_short_error_with_the_choices(run_command, arguments, messages):
    process = run_command(*arguments)

    assert process.returncode != 0
    assert "Traceback" not in process.stderr
    assert all(message in process.stderr for message in messages)


@pytest.mark.parametrize("argument", ["--help", "+trainer.precison=64"])
def test_help_and_wrong_keys_load_nothing_heavy(argument, tmp_path):
    code = (
        "import sys, atexit; from mi_lightning.cli import main\n"
        f"atexit.register(lambda: print({HEAVY_MODULES} & sys.modules.keys())); main()"
    )
    command = [sys.executable, "-c", code, argument]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert process.stdout.splitlines()[-1] == "set()"
    assert "Traceback" not in process.stderr


def test_sweep_reuses_finished_jobs_unless_their_data_changed(
    run_command, table_arguments, gaussian_table, tmp_path
):
    def run_sweep(name, seeds):
        arguments = (seeds, "logger=none", f"hydra.sweep.dir={name}", "cache_dir=cache")
        process = run_command("-m", *table_arguments, *arguments)
        assert process.returncode == 0, process.stderr
        job_count = len(seeds.split(","))
        assert f"[{job_count}/{job_count}] Job {job_count - 1} done" in process.stdout
        return (pd.read_csv(tmp_path / name / "results.csv")["mi"] == 99).tolist()

    run_sweep("first", "seed=0")
    stored = tmp_path / "first/0/result.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"mi": 99}))
    assert run_sweep("second", "seed=0,1") == [True, False]
    assert run_sweep("second", "seed=2,0") == [False, True]

    table = pd.read_csv(gaussian_table)
    table.assign(b_1=-table["b_1"]).to_csv(gaussian_table, index=False)
    assert run_sweep("third", "seed=0") == [False]


def test_study_runs_each_pair_on_eight_combinations_and_three_seeds(run_process, tmp_path):
    process = run_process(
        "-m", "+experiment=study", "logger=none", "hydra.sweep.dir=s", "pair=audit"
    )

    jobs = json.loads((tmp_path / "s/sweep.json").read_text())["jobs"]
    assert len({job["command"] for job in jobs}) == 8 * 3
    assert "/24] Job 23 failed" in process.stdout
    assert "Corpora are missing" in process.stderr
