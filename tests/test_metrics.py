import math
import multiprocessing
import sys

import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import distributed
from torch.utils.data import DataLoader, TensorDataset

from mi_lightning import estimate
from mi_lightning.errors import InputError
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.metrics import MutualInformation

X, NOISE = torch.randn(2, 200, 2, generator=torch.Generator().manual_seed(0))
Y, SPEAKERS = X + NOISE, torch.arange(200) // 10
TWO_EPOCHS = PublishedSettings(epochs=2)


@pytest.mark.parametrize("y", [Y, (Y[:, 0] > 0).long()])
def test_batches_give_estimate_of_all_rows(y):
    metric = MutualInformation()
    for rows in torch.arange(200).split(64):
        metric.update(X[rows].requires_grad_(), y[rows], SPEAKERS[rows])
    expected = estimate(
        X, y if y.ndim == 2 else pd.Categorical(y.numpy()), groups=SPEAKERS, published=False
    )

    assert metric.compute().item() == pytest.approx(expected.mi)
    assert metric.result == expected


def test_forward_scores_batch_and_keeps_tiny_batch():
    metric = MutualInformation()

    assert metric(X[:198], Y[:198]) > 0.4
    assert metric(X[198:], Y[198:]).isnan()
    assert metric.compute().item() == pytest.approx(estimate(X, Y, published=False).mi)


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
def test_invalid_batches_raise_input_error():
    metric = MutualInformation()
    metric.update(X, Y)
    with pytest.raises(InputError, match="every batch"):
        metric.update(X, Y, SPEAKERS)
    with pytest.raises(InputError, match="y has 5"):
        metric.update(X, Y[:5])
    with pytest.raises(InputError, match="must be a tensor"):
        metric.update(X, ["a"] * 200)
    metric.reset()
    with pytest.raises(InputError, match="no rows"):
        metric.compute()


@pytest.mark.filterwarnings("ignore")
def test_metric_and_estimate_work_in_validation_loop():
    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.mi = MutualInformation()

        def validation_step(self, batch):
            self.mi.update(*batch)
            self.log("mi", self.mi)

        def on_validation_epoch_end(self):
            assert torch.is_inference_mode_enabled()
            self.estimated = estimate(X, Y, training=TWO_EPOCHS)

    model = Model()
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(model, DataLoader(TensorDataset(X, Y), 64), verbose=False)

    assert model.estimated == estimate(X, Y, training=TWO_EPOCHS)
    assert logged["mi"] == pytest.approx(model.estimated.mi)


def run_rank(rank, store, results):
    torch.set_num_threads(1)  # A fork does not inherit the threads that torch has started.
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    rows = slice(0, 130) if rank == 0 else slice(130, 200)
    metric = MutualInformation()
    metric.update(X[rows], Y[rows], SPEAKERS[rows])
    mi = metric.compute().item()
    # One rank trains alone, which would hang if the inner Trainer joined the group.
    final = estimate(X, Y, training=TWO_EPOCHS).final if rank else None
    distributed.barrier()
    distributed.destroy_process_group()
    results.put((rank, mi, final))


@pytest.mark.skipif(sys.platform != "linux", reason="forking is only safe on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_two_processes_gather_unequal_row_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    mi = pytest.approx(estimate(X, Y, groups=SPEAKERS, published=False).mi)
    final = estimate(X, Y, training=TWO_EPOCHS).final
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    for rank in range(2):
        arguments = rank, (tmp_path / "store").as_uri(), results
        context.Process(target=run_rank, args=arguments, daemon=True).start()

    assert sorted(results.get(timeout=120) for _ in range(2)) == [(0, mi, None), (1, mi, final)]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("batch_size", [32, 4])
def test_sanity_check_with_many_speakers_gives_nan_and_warning(batch_size):
    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.mi, self.values = MutualInformation(), []

        def configure_optimizers(self):
            return None

        def training_step(self, batch):
            return None

        def validation_step(self, batch):
            self.mi.update(*batch)
            self.log("mi", self.mi)

        def on_validation_end(self):
            self.values.append(self.trainer.callback_metrics["mi"].item())

    speakers, generator = torch.arange(600) % 100, torch.Generator().manual_seed(0)
    codes = torch.randn(100, 2, generator=generator)[speakers]
    codes += torch.randn(600, 2, generator=generator)
    loader, model = DataLoader(TensorDataset(codes, speakers), batch_size), Model()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}

    with pytest.warns(UserWarning, match="too few rows"):
        Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(model, loader, loader)

    assert math.isnan(model.values[0])
    assert model.mi.result.rows == 600
    assert model.values[1] == pytest.approx(math.log(2), abs=0.2)  # 2 columns at unit SNR.


@pytest.mark.parametrize("y_kind", ["frame values", "sequence values", "frame ids", "sequence ids"])
def test_masked_sequences_give_estimate_of_valid_frames(y_kind):
    generator = torch.Generator().manual_seed(0)
    offsets, noise = (
        torch.randn(40, 2, generator=generator),
        torch.randn(2, 40, 12, 2, generator=generator),
    )
    x, groups = offsets[:, None] + noise[0], torch.arange(40) // 2
    mask = torch.arange(12) < torch.randint(4, 13, (40, 1), generator=generator)
    mask[0], mask[1, 0] = False, False
    sequences, times = mask.nonzero().T
    y = offsets if "sequence" in y_kind else x + noise[1]
    y = (y[..., 0] > 0).long() if "ids" in y_kind else y
    frame_y = y[sequences] if "sequence" in y_kind else y[sequences, times]
    metric = MutualInformation()

    for batch in torch.arange(40).split(16):
        padded = x[batch].masked_fill(~mask[batch, :, None], torch.nan)
        metric.update(padded, y[batch], groups[batch], mask=mask[batch])

    frame_y = pd.Categorical(frame_y.numpy()) if "ids" in y_kind else frame_y
    design = {"groups": groups[sequences], "sequences": sequences}
    expected = estimate(x[mask], frame_y, published=False, **design)
    assert metric.compute().item() == pytest.approx(expected.mi)
    assert metric.result == expected


def test_two_id_sequences_need_mask_to_differ_from_rows():
    tokens = torch.randint(4, (40, 50), generator=torch.Generator().manual_seed(0))
    metric = MutualInformation()
    with pytest.raises(InputError, match=r"ambiguous shape \(40, 50\)"):
        metric.update(tokens, tokens % 2)

    metric.update(tokens, tokens % 2, mask=torch.ones_like(tokens))

    assert metric.compute().item() == pytest.approx(math.log(2), abs=0.01)


def test_fully_masked_batch_gives_nan_and_warning():
    metric = MutualInformation()
    metric.update(X.view(10, 20, 2), Y.view(10, 20, 2), mask=torch.zeros(10, 20, dtype=torch.bool))

    with pytest.warns(UserWarning, match="too few rows"):
        assert metric.compute().isnan()
    assert metric.result is None


@pytest.mark.parametrize(
    ("y", "mask", "message"),
    [
        (torch.zeros(10, 20), None, "ambiguous"),
        (torch.zeros(10, 19, 2), None, "has 20 frames"),
        (torch.zeros(10, 2), torch.ones(10), r"mask has the shape \(10,\)"),
    ],
)
def test_invalid_sequence_shape_raises_input_error(y, mask, message):
    with pytest.raises(InputError, match=message):
        MutualInformation().update(X.view(10, 20, 2), y, mask=mask)
