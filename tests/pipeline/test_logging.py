import json
import subprocess
import sys

import pandas as pd
import pytest

TRAINING = ("published=true", "training.epochs=4")


def read_wandb_records(directory, kind):
    (run,) = directory.glob("wandb/offline-run-*/run-*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", run]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [record[kind] for record in map(json.loads, lines) if record["type"] == kind]


def assert_curves_match_history(steps, directory):
    history = pd.read_csv(directory / "history.csv")
    member = history.query("member == 2")
    ksg = json.loads((directory / "result.json").read_text())["ksg"]
    assert list(steps["epoch"]) == list(member["epoch"])
    assert list(steps["member_2/mine"]) == pytest.approx(list(member["mine"]))
    assert list(steps["curve/club"]) == pytest.approx(list(history.groupby("epoch")["club"].mean()))
    assert list(steps["curve/ksg"]) == pytest.approx([ksg] * 4)


def test_wandb_gets_the_curves_of_a_trained_and_of_a_reused_job(
    run_command, table_arguments, tmp_path
):
    tables = []
    for name in ("trained", "reused"):
        run_command("-m", *table_arguments, *TRAINING, f"hydra.sweep.dir={name}")
        records = read_wandb_records(tmp_path / name / "0", "history")
        tables.append(pd.DataFrame([record["item"] for record in records]))
        assert_curves_match_history(tables[-1], tmp_path / name / "0")

    assert set(tables[0]) - set(tables[1]) == {"trainer/global_step"}


def test_wandb_logger_is_live_during_training(run_table_job, write_plugin):
    plugin = write_plugin(
        "from pytorch_lightning import Callback\n"
        "STEPS = []\n"
        "class Probe(Callback):\n"
        "    def on_train_epoch_start(self, trainer, module):\n"
        "        STEPS.append((type(trainer.logger).__name__, trainer.logger.experiment.step))\n"
    )

    run_table_job(*TRAINING, plugin, "callbacks.probe._target_=parts.Probe", "logger=offline")

    assert [("WandbLogger", step) for step in range(4)] == sys.modules["parts"].STEPS


def test_wandb_run_has_no_host_name(run_table_job, monkeypatch):
    monkeypatch.setenv("WANDB_HOST", "clinic-laptop")
    job = run_table_job("logger=offline")

    files = [path for path in (job.directory / "wandb").rglob("*") if path.is_file()]
    content = b"".join(path.read_bytes() for path in files if path.suffix == ".wandb")
    assert b"a_*" in content
    assert b"clinic-laptop" not in content
    assert not read_wandb_records(job.directory, "run")[0].get("host")


def test_wandb_environment_applies_and_each_job_has_its_own_id(
    run_command, table_arguments, tmp_path, monkeypatch
):
    monkeypatch.setenv("WANDB_PROJECT", "my-project")
    monkeypatch.setenv("WANDB_RUN_ID", "mine")

    run_command("-m", *table_arguments, "pair.y=zzz,b_*", "hydra.sweep.dir=s")

    runs = [read_wandb_records(tmp_path / "s" / name, "run")[0] for name in "01"]
    assert [(run["run_id"], run["project"], run["run_group"]) for run in runs] == [
        ("mine-0", "my-project", "s"),
        ("mine-1", "my-project", "s"),
    ]
    assert read_wandb_records(tmp_path / "s/0", "exit")[0]["exit_code"] == 1


@pytest.mark.parametrize(
    ("variable", "option", "mode"),
    [(None, "wandb", "offline"), ("online", "wandb", "online"), ("online", "offline", "offline")],
)
def test_wandb_mode_applies_unless_the_command_sets_one(
    configure, monkeypatch, variable, option, mode
):
    if variable:
        monkeypatch.setenv("WANDB_MODE", variable)
    assert configure(f"logger={option}").logger["mode"] == mode


def test_wandb_mode_disabled_writes_no_run(run_table_job, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not (run_table_job("logger=wandb").directory / "wandb").exists()


@pytest.mark.parametrize("broken", ["init", "finish"])
def test_wandb_failure_hides_neither_the_answer_nor_the_jobs_error(
    run_command, table_arguments, tmp_path, monkeypatch, broken
):
    import wandb

    finish = wandb.Run.finish

    def raise_error(*runs, **options):
        for run in runs:
            finish(run)
        raise RuntimeError("the service is down")

    monkeypatch.setattr(wandb if broken == "init" else wandb.Run, broken, raise_error)

    finished = run_command(*table_arguments, *TRAINING, "hydra.run.dir=run")
    failed = run_command(*table_arguments, "pair.y=zzz")

    assert finished.returncode == 0
    assert "95% interval" in finished.stdout
    assert json.loads((tmp_path / "run/result.json").read_text())["final"] is not None
    assert finished.stderr.count("the service is down") == 1
    assert failed.returncode == 1
    assert "There is no set or column 'zzz'" in failed.stderr


def test_csv_logger_writes_curves_and_summary(run_table_job):
    job = run_table_job(*TRAINING, "logger=csv")

    metrics = pd.read_csv(job.directory / "csv/metrics.csv")
    assert_curves_match_history(metrics.dropna(subset="epoch"), job.directory)
    assert metrics["mi"].dropna().tolist() == pytest.approx([job["mi"]])


def test_tensorboard_logger_writes_curves_and_summary(run_table_job):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    job = run_table_job(*TRAINING, "logger=tensorboard")

    events = EventAccumulator(str(job.directory / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("curve/mine")] == [1, 2, 3, 4]
    assert events.Scalars("mi")[0].value == pytest.approx(job["mi"])
