import inspect
import json
import sys
from pathlib import Path

import pytest

from mi_lightning import ksg
from mi_lightning.errors import InputError
from mi_lightning.pipeline.plugins import list_trainer_parameters

EXAMPLE = Path(__file__).parents[2] / "examples/plugins/my_parts.py"
TRAINING = ("published=true", "training.epochs=2")
CONSTANT_ESTIMATOR = """
from mi_lightning import Result

class Constant:
    def estimate_mi(self, data):
        return Result(mi={mi}, rows=len(data.x), speakers=data.groups.nunique())
"""


@pytest.mark.usefixtures("real_report")
def test_worked_example_replaces_every_component(run_job, write_plugin, audio_directory):
    job = run_job(
        *(write_plugin(EXAMPLE.read_text()), "critic._target_=parts.Critic", "training.epochs=3"),
        *("+callbacks.mine._target_=parts.MyCallback", "logger=offline", "workers=1"),
        *("estimator._target_=parts.KSGEstimator", "+estimator.k=3"),
        *("extractors.crest._target_=parts.CrestFactor", "pair.x=crest_db", "pair.y=rms_max"),
        *("datasets.reader._target_=parts.MyCorpus", f"datasets.reader.root={audio_directory}"),
    )

    rows = job.read_rows()
    assert (job["datasets"], job["rows"], job["speakers"]) == ("mine", 128, 16)
    assert job["extractors"] == ["CrestFactor", "energy"]
    assert job["mi"] == pytest.approx(max(0, ksg(rows["crest_db"], rows["rms_max"], k=3)))
    assert job["final"] is not None
    assert (job.directory / "epochs.txt").read_text() == "3\n"
    assert "parts.KSGEstimator" in (job.directory / "report.html").read_text()
    assert list(job.directory.glob("wandb/offline-run-*"))


def test_file_that_a_plugin_corpus_read_is_not_archived(run_table_job, run_job, write_plugin):
    directory = run_table_job().directory
    plugin = write_plugin(
        "from dataclasses import replace\n"
        "from pathlib import Path\n"
        "import pandas as pd\n"
        "from mi_lightning.corpora.corpus import build_corpus\n"
        f"PATH = Path({str(directory)!r}, 'features.parquet')\n"
        "class Reader:\n"
        "    def read_corpus(self):\n"
        "        return replace(build_corpus(pd.read_parquet(PATH)), input_files=[PATH])\n"
    )

    with pytest.raises(InputError, match="belongs to the run"):
        arguments = ("datasets.reader._target_=parts.Reader", "pair.x=a_0", "pair.y=b_0")
        run_job(plugin, *arguments, directory=directory)
    assert (directory / "features.parquet").exists()


def test_trainer_parameters_match_the_signature():
    from pytorch_lightning import Trainer

    assert list_trainer_parameters() == list(inspect.signature(Trainer).parameters)


def test_critic_callbacks_and_trainer_come_from_the_config(run_table_job, write_plugin):
    plugin = write_plugin(
        "import torch, pytorch_lightning\n"
        "SEEN = set()\n"
        "class Critic(torch.nn.Bilinear):\n"
        "    def __init__(self, x_dim, y_dim, bias=True):\n"
        "        super().__init__(x_dim, y_dim, 1, bias=bias)\n"
        "    def forward(self, x, y):\n"
        "        SEEN.add((x.dtype, self.bias))\n"
        "        return super().forward(x, y)[:, 0]\n"
    )

    job = run_table_job(
        *(*TRAINING, plugin, "critic._target_=parts.Critic", "+critic.bias=false"),
        *("+trainer.precision=64", "trainer.enable_checkpointing=true"),
        "+callbacks.save._target_=pytorch_lightning.callbacks.ModelCheckpoint",
    )

    parts = sys.modules["parts"]
    assert {(parts.torch.float64, None)} == parts.SEEN
    assert list(job.directory.rglob("*.ckpt"))


@pytest.mark.parametrize(
    "task",
    [
        ["task=estimate"],
        ["task=audit", "codes=[a_*,b_*]"],
        ["task=attribution", "features.sets.source=[a_0]", "features.sets.filter=[a_1]"],
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.usefixtures("real_report")
def test_estimator_without_a_test_is_reported_as_uncalibrated(run_table_job, write_plugin, task):
    plugin = write_plugin(CONSTANT_ESTIMATOR.format(mi=0.25))

    job = run_table_job(plugin, "estimator._target_=parts.Constant", *task)

    assert job["estimator"] == "parts.Constant"
    estimates = job.get("estimates") or [job]
    assert {(each["mi"], each["verdict"]) for each in estimates} == {(0.25, "uncalibrated")}


def test_sweep_reruns_a_job_whose_plugin_was_edited(
    run_command, table_arguments, write_plugin, tmp_path
):
    values = []
    for mi in (0.25, 0.75):
        plugin = write_plugin(CONSTANT_ESTIMATOR.format(mi=mi))
        arguments = (plugin, "estimator._target_=parts.Constant", "logger=none")
        run_command("-m", *table_arguments, *arguments, "hydra.sweep.dir=s")
        values.append(json.loads((tmp_path / "s/0/result.json").read_text())["mi"])

    assert values == [0.25, 0.75]


@pytest.mark.parametrize(
    "arguments",
    [
        ["critic._target_=parts.Constant"],
        ["+estimator.inner._target_=parts.Constant"],
        ["+callbacks.mine._target_=parts.Constant", "plugins=[part]"],
    ],
)
def test_module_outside_plugins_is_refused_and_not_imported(configure, write_plugin, arguments):
    write_plugin(CONSTANT_ESTIMATOR.format(mi=0))

    with pytest.raises(InputError, match=r"add plugins=\[parts\]"):
        configure(*arguments)
    assert "parts" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plugins=[absent]"], "The plug-in absent cannot be imported"),
        (["plugins=[parts.py]"], "not a module name"),
        (["estimator._target_=parts.Absent"], "parts.Absent cannot be loaded"),
        (["estimator._target_=parts.Empty"], "has no method estimate_mi"),
        (["estimator._target_=parts.Number"], "returned float"),
        (["+estimator.sed=1"], "Its parameters are: .*seed"),
        (["+callbacks.mine.patience=1"], r"callbacks\.mine\._target_"),
        (["+trainer.precison=64"], "Did you mean precision"),
    ],
)
def test_bad_component_gets_a_short_error(run_table_job, write_plugin, arguments, message):
    plugin = write_plugin(
        "class Empty: pass\nclass Number:\n    def estimate_mi(self, data): return 0.5\n"
    )
    with pytest.raises(InputError, match=message):
        run_table_job(plugin, *arguments)


def test_logger_class_replaces_wandb(run_table_job, write_plugin):
    plugin = write_plugin(
        "from pytorch_lightning.loggers.logger import DummyLogger\n"
        "METRICS = {}\n"
        "class Memory(DummyLogger):\n"
        "    def log_metrics(self, metrics, step): METRICS.update(metrics)\n"
    )

    job = run_table_job(plugin, "logger=wandb", "logger._target_=parts.Memory")

    assert sys.modules["parts"].METRICS["mi"] == job["mi"]
    assert not (job.directory / "wandb").exists()


def test_reused_job_keeps_the_files_of_its_callbacks(run_command, table_arguments, tmp_path):
    checkpoint = "callbacks.save._target_=pytorch_lightning.callbacks.ModelCheckpoint"
    for name in ("first", "second"):
        arguments = (*TRAINING, checkpoint, "logger=none", f"hydra.sweep.dir={name}")
        run_command("-m", *table_arguments, *arguments)

    first, second = (next((tmp_path / name).rglob("*.ckpt")) for name in ("first", "second"))
    assert first.stat().st_mtime_ns == second.stat().st_mtime_ns
