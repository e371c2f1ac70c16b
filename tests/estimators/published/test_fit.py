import logging
import os
import random
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only
from torch import nn

from mi_lightning import DeltaEarlyStopping, LastEpochsAveraging, ksg
from mi_lightning.errors import InputError
from mi_lightning.estimators.ksg import compute_ksg_terms
from mi_lightning.estimators.published.fit import blend_estimates, fit_published
from mi_lightning.estimators.published.networks import ConcatCritic
from mi_lightning.estimators.published.settings import PublishedSettings

THREE_EPOCHS = PublishedSettings(epochs=3)
FAST_LEARNING = PublishedSettings(epochs=40, hidden=32, learning_rate=0.01)


def draw_gaussian_pair(rho, row_count=600, width=1):
    x, noise = np.random.default_rng(0).standard_normal((2, row_count, width))
    return x, rho * x + (1 - rho**2) ** 0.5 * noise


@pytest.mark.parametrize("held_out", [True, False])
def test_trained_bounds_reach_gaussian_closed_forms(held_out):
    result = fit_published(
        *draw_gaussian_pair(0.6, 2000), held_out=held_out, settings=FAST_LEARNING
    )

    assert result.mine == pytest.approx(-np.log(1 - 0.36) / 2, abs=0.07)
    assert result.club == pytest.approx(0.36 / (1 - 0.36), abs=0.12)
    last = result.history.groupby("member").tail(10).groupby("member")[["mine", "club"]].mean()
    assert [result.mine, result.club] == pytest.approx(last.mean().tolist())
    assert (result.club, result.delta, result.final) == blend_estimates(
        result.mine, result.club, result.ksg, FAST_LEARNING
    )
    assert result.clamped == 0


def test_held_out_groups_prevent_spurious_dependence():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(24), 15)
    x, y = 2 * rng.standard_normal((2, 24, 6))[:, speakers] + rng.standard_normal((2, 360, 6))

    assert fit_published(x, y, settings=FAST_LEARNING).mine > 0.3
    assert fit_published(x, y, groups=speakers.astype(str), settings=FAST_LEARNING).mine < 0.1


def test_only_paper_protocol_bootstraps_ksg():
    x, y = np.hsplit(np.random.default_rng(0).standard_normal((500, 6)), 2)

    assert fit_published(x, y, settings=THREE_EPOCHS).ksg == pytest.approx(ksg(x, y))
    assert fit_published(x, y, held_out=False, settings=THREE_EPOCHS).ksg > ksg(x, y) + 0.15


def test_bootstrap_duplicates_stay_exactly_equal():
    x, y = np.hsplit(np.random.default_rng(0).standard_normal((300, 40)), 2)
    rng, values = np.random.default_rng(1), []
    for rows in rng.integers(300, size=(30, 300)):
        values.append(compute_ksg_terms(x[rows], y[rows]).mean())
    settings = PublishedSettings(epochs=1, resamples=30)

    # Noise between the duplicates would lower the value by 0.06.
    assert fit_published(x, y, held_out=False, settings=settings).ksg == pytest.approx(
        np.mean(values), abs=0.025
    )


def test_held_out_fit_subsamples_to_max_rows():
    x = np.arange(500.0)
    result = fit_published(x, x, settings=PublishedSettings(epochs=1, max_rows=50))

    # For a copy, KSG is psi(rows) - psi(k), up to the ties of a regular grid.
    assert result.ksg == pytest.approx(np.log(49.5 / 4.5), abs=0.15)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.2, 0.6, 1.0), (0.6, 0.4, 0.7 * 0.4 + 0.3)),
        ((0.5, 0.1, 0.0), (0.5, 0.0, 0.35)),
        ((0.0, 1.0, 0.0), (1.0, 1.0, 0.35)),
        ((0.0, 2.0, 3.0), (2.0, 2.0, 0.5 + 1.5)),
        ((0.0, 10.0, 1.0), (10.0, 10.0, 0.4 * 5 + 0.6)),
    ],
)
def test_blend_estimates_matches_published_formula(values, expected):
    assert blend_estimates(*values, PublishedSettings()) == pytest.approx(expected)


def test_members_stop_independently():
    history = fit_published(
        *draw_gaussian_pair(0, width=3), settings=PublishedSettings(hidden=32)
    ).history
    epochs = history.groupby("member")["epoch"].max()

    assert list(history) == ["epoch", "member", "mine", "club"]
    assert 10 < epochs.min() < epochs.max()
    assert len(history) == epochs.sum() < 300


def test_result_depends_on_seed_alone():
    pair, before, results = draw_gaussian_pair(0.5, width=20), torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(fit_published(*pair, settings=THREE_EPOCHS))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    with ThreadPoolExecutor(2) as pool:
        results += pool.map(lambda _: fit_published(*pair, settings=THREE_EPOCHS), range(2))
    with torch.inference_mode(), torch.autocast("cpu"):
        results.append(fit_published(*pair, settings=THREE_EPOCHS))

    assert results == [results[0]] * 5
    assert fit_published(*pair, settings=THREE_EPOCHS, seed=1).mine != results[0].mine


def test_fit_neither_reads_nor_changes_caller_state(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    # A requeued Slurm job has the caller's checkpoint in the working directory.
    (checkpoint := tmp_path / "hpc_ckpt_1.ckpt").write_text("the caller's model")
    job = {"SLURM_NTASKS": "4", "SLURM_PROCID": "2", "SLURM_JOB_NAME": "a", "PL_GLOBAL_SEED": "1"}
    for name, value in (job | {"WORLD_SIZE": "4", "RANK": "2", "LOCAL_RANK": "2"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 2)
    pair = draw_gaussian_pair(0.5)

    def get_process_state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            random.getstate(),
            dict(os.environ),
            rank_zero_only.rank,
            logging.getLogger("pytorch_lightning").level,
            [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)],
        )

    before = get_process_state()
    with warnings.catch_warnings(action="error"):
        fit_published(*pair, settings=THREE_EPOCHS)
        assert get_process_state() == before
        monkeypatch.setattr(rank_zero_only, "rank", 0)
        fit_published(*pair, settings=THREE_EPOCHS)
    assert (*capfd.readouterr(), caplog.text, *tmp_path.iterdir()) == ("", "", "", checkpoint)


def test_sigint_raises_keyboard_interrupt():
    calls = []

    def send_interrupt(*_):
        calls.append(None)
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    callbacks = [LambdaCallback(on_train_epoch_end=send_interrupt)]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fit_published(
            *draw_gaussian_pair(0.9),
            settings=PublishedSettings(stop_patience=100),
            callbacks=callbacks,
        )
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert len(calls) < 50


def test_clamped_fraction_is_reported():
    x, _ = draw_gaussian_pair(0)
    settings = PublishedSettings(epochs=20, hidden=32, learning_rate=0.01, min_log_variance=-1)

    assert fit_published(x, x, settings=settings).clamped > 0.9


@pytest.mark.parametrize("rate", [10, 1e30])
def test_divergence_raises_input_error(rate):
    with pytest.raises(InputError, match="diverged"):
        fit_published(*draw_gaussian_pair(0.5), settings=PublishedSettings(learning_rate=rate))


def test_constant_variable_gives_zero_and_six_rows_suffice():
    x, y = draw_gaussian_pair(0.5, 6)

    assert fit_published(x, np.ones(6)).final == 0
    assert np.isfinite(fit_published(x, y, groups=[*"aaaabc"], settings=THREE_EPOCHS).final)
    with pytest.raises(InputError, match="at least 6 rows"):
        fit_published(x[:5], y[:5])
    with pytest.raises(InputError, match="groups has 2"):
        fit_published(x, y, groups=[1, 2])


@pytest.mark.parametrize(
    "invalid",
    [
        {"epochs": 0},
        {"epochs": 2.5},
        {"learning_rate": float("nan")},
        {"learning_rate": "fast"},
        {"average_weight": 1},
        {"max_log_variance": -7},
        {"max_rows": 3},
    ],
)
def test_invalid_setting_is_named(invalid):
    with pytest.raises(InputError, match=f"{next(iter(invalid))} must be"):
        PublishedSettings(**invalid)


class StochasticCritic(nn.Module):
    def __init__(self, x_dim, y_dim):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(x_dim + y_dim, 32),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(32, 1),
        )

    def forward(self, x, y):
        return self.layers(torch.cat([x, y], dim=1))[:, 0]


def test_critic_with_dropout_and_batch_norm_reaches_closed_form():
    settings = PublishedSettings(epochs=20, hidden=8, learning_rate=0.01)
    result = fit_published(
        *draw_gaussian_pair(0.6, 2000), settings=settings, critic=StochasticCritic
    )

    assert result.mine == pytest.approx(-np.log(1 - 0.36) / 2, abs=0.07)


def test_custom_critic_is_seeded_and_restores_global_rng():
    fit = partial(fit_published, *draw_gaussian_pair(0.6), settings=THREE_EPOCHS)
    first = fit(critic=StochasticCritic)
    torch.rand(1)
    rng_state = torch.get_rng_state()

    assert fit(critic=StochasticCritic) == first != fit()
    assert torch.get_rng_state().equal(rng_state)


def test_concat_critic_factory_follows_settings():
    settings = PublishedSettings(epochs=2, hidden=8, leaky_slope=0.5)
    fit = partial(fit_published, *draw_gaussian_pair(0.6), settings=settings)

    assert (
        fit(critic=partial(ConcatCritic))
        == fit()
        != fit(critic=partial(ConcatCritic, hidden_dim=9))
    )


@pytest.mark.parametrize("held_out", [True, False])
def test_trainer_factory_and_callbacks_take_effect(held_out, tmp_path):
    batches = []
    observer = LambdaCallback(
        on_train_batch_start=lambda _, module, batch, index: batches.append(
            (module.dtype, batch.x.dtype, batch.x.shape[1] <= 256)
        )
    )
    checkpoint = ModelCheckpoint(tmp_path, monitor="curve/mine", mode="max")

    result = fit_published(
        *draw_gaussian_pair(0.6),
        held_out=held_out,
        trainer=partial(Trainer, precision=64, max_epochs=4),
        callbacks=[observer, checkpoint, LastEpochsAveraging(1)],
    )

    curve = result.history.groupby("epoch")["mine"].mean()
    assert batches == [(torch.float64, torch.float64, True)] * 4 * (2 if held_out else 3)
    assert result.mine == pytest.approx(curve[4])
    assert checkpoint.best_model_score.item() == pytest.approx(curve.max())
    assert len(list(tmp_path.glob("*.ckpt"))) == 1


@pytest.mark.parametrize(
    "build_callback",
    [
        partial(DeltaEarlyStopping, threshold=99, patience=2),
        partial(EarlyStopping, "curve/delta", min_delta=99, patience=1),
    ],
)
def test_stopping_callback_ends_fit(build_callback):
    result = fit_published(*draw_gaussian_pair(0.9), callbacks=[build_callback()])

    assert result.history["epoch"].max() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trainer": partial(Trainer, precison=64)}, "precison"),
        ({"trainer": partial(Trainer, precision=7)}, "Precision 7"),
        ({"trainer": partial(Trainer, devices=2)}, "one process"),
        ({"trainer": partial(Trainer, max_epochs=0)}, "before any epoch"),
        ({"trainer": partial(Trainer, limit_val_batches=0)}, "member_0/mine"),
        ({"critic": partial(nn.Bilinear, out_features=2)}, r"shape \(512, 2\)"),
        ({"critic": nn.Bilinear(1, 1, 1)}, "own critic"),
        ({"critic": max}, "must be an nn.Module"),
    ],
)
def test_invalid_component_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_published(*draw_gaussian_pair(0.5), settings=THREE_EPOCHS, **arguments)


def test_loggers_receive_curves_during_training(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    csv, tensorboard = CSVLogger(tmp_path, "csv"), TensorBoardLogger(tmp_path, "tensorboard")
    csv_path, csv_row_counts = tmp_path / "csv/version_0/metrics.csv", []
    observer = LambdaCallback(
        on_train_epoch_end=lambda *_: csv_row_counts.append(len(pd.read_csv(csv_path)))
    )
    wandb_settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, silent=True)
    with wandb.init(dir=tmp_path, mode="offline", settings=wandb_settings) as run:
        result = fit_published(
            *draw_gaussian_pair(0.6),
            settings=THREE_EPOCHS,
            loggers=[csv, tensorboard, WandbLogger(experiment=run)],
            callbacks=[observer],
        )
        summary = dict(run.summary)

    history = result.history.assign(delta=lambda rows: rows["club"] - rows["mine"])
    wide = history.pivot(index="epoch", columns="member")
    expected = {"epoch": [1, 2, 3], "curve/ksg": [result.ksg] * 3}
    for name in ("mine", "club", "delta"):
        expected[f"curve/{name}"] = wide[name].mean(axis=1).tolist()
        expected |= {f"member_{member}/{name}": wide[name, member].tolist() for member in range(3)}
    table, events = pd.read_csv(csv_path), EventAccumulator(tensorboard.log_dir).Reload()
    assert csv_row_counts == [1, 2, 3]
    assert set(table) == {"step", *expected}
    for key, values in expected.items():
        assert table[key].tolist() == pytest.approx(values)
        assert [event.value for event in events.Scalars(key)] == pytest.approx(values, abs=1e-6)
        assert summary[key] == pytest.approx(values[-1])


def test_failing_logger_does_not_abort_fit(tmp_path, caplog):
    class FailingLogger(CSVLogger):
        def log_metrics(self, metrics, step=None):
            raise ConnectionError("service unavailable")

    fit = partial(fit_published, *draw_gaussian_pair(0.6), settings=THREE_EPOCHS)

    assert fit(loggers=[FailingLogger(tmp_path)]) == fit()
    assert caplog.text.count("service unavailable") == 1
