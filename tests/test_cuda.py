"""The networks, the losses and the metric give the CPU's values on a CUDA device."""

from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn

from mi_lightning import CLUB, MINE, PairedDataModule
from mi_lightning.estimators.published.fit import fit_published
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.losses import CLUBLoss, InfoNCELoss, MINELoss
from mi_lightning.metrics import MutualInformation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

X, NOISE = np.random.default_rng(0).standard_normal((2, 600, 4))
Y = X + NOISE
SETTINGS = PublishedSettings(epochs=15)
LOSS_CLASSES = [CLUBLoss, MINELoss, InfoNCELoss]


class DropoutCritic(nn.Bilinear):
    def __init__(self, x_dim, y_dim):
        super().__init__(x_dim, y_dim, 1)

    def forward(self, x, y):
        return super().forward(nn.functional.dropout(x, 0.2, self.training), y)


def draw_sequences(is_categorical, is_per_frame):
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 32, 20, 4, generator=generator)
    y = x + noise if is_per_frame else (x + noise).mean(dim=1)
    mask = torch.arange(20) < torch.randint(5, 21, (32, 1), generator=generator)
    return x, y.argmax(dim=-1) if is_categorical else y, mask


def compute_value_and_gradients(loss, x, y, mask, device, use_autocast=False):
    x = x.detach().to(device).requires_grad_()
    with torch.autocast(device, enabled=use_autocast):
        value = loss.to(device)(x, y.to(device), mask.to(device))
    value.backward()
    return [tensor.cpu() for tensor in (value, x.grad, *(p.grad for p in loss.parameters()))]


@pytest.mark.parametrize("held_out", [True, False])
def test_published_training_matches_cpu(held_out):
    fit = partial(fit_published, X, Y, held_out=held_out, settings=SETTINGS)

    actual, expected = fit(device="cuda"), fit(device="cpu")

    np.testing.assert_allclose(actual.history, expected.history, atol=1e-3)
    assert actual.clamped == expected.clamped


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed", "64-true"])
def test_published_training_supports_other_precisions(precision):
    fit = partial(fit_published, X, Y, settings=SETTINGS)

    actual = fit(device="cuda", trainer=partial(Trainer, precision=precision))

    assert actual.final == pytest.approx(fit(device="cpu").final, abs=0.02)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fit_is_seeded_and_restores_cuda_rng(device):
    fit = partial(fit_published, X, Y, settings=SETTINGS, device=device, critic=DropoutCritic)
    first = fit()
    torch.rand(1, device="cuda")
    rng_state = torch.cuda.get_rng_state()

    assert fit() == first
    assert torch.cuda.get_rng_state().equal(rng_state)


@pytest.mark.parametrize(("module_class", "metric"), [(MINE, "val/mine"), (CLUB, "val/club")])
def test_module_fit_matches_cpu(module_class, metric):
    def fit_module(accelerator):
        torch.manual_seed(0)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = Trainer(accelerator=accelerator, devices=1, max_epochs=10, **quiet)
        trainer.fit(module_class(4, 4), datamodule=PairedDataModule(X, Y))
        return trainer.callback_metrics[metric].item()

    assert fit_module("cuda") == pytest.approx(fit_module("cpu"), abs=1e-3)


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("is_per_frame", [False, True])
@pytest.mark.parametrize("critic", [None, partial(nn.Bilinear, out_features=1)])
def test_loss_and_gradients_match_cpu(loss_class, is_categorical, is_per_frame, critic):
    batch = draw_sequences(is_categorical, is_per_frame)

    loss = loss_class(4, 4, critic)
    actual = compute_value_and_gradients(loss, *batch, "cuda", use_autocast=True)

    expected = compute_value_and_gradients(loss_class(4, 4, critic), *batch, "cpu")
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
def test_compiled_loss_matches_cpu(loss_class):
    torch.compiler.reset()
    batch, compiled = draw_sequences(True, loss_class is not CLUBLoss), loss_class(4, 4)
    compiled.compile(fullgraph=True)

    actual = compute_value_and_gradients(compiled, *batch, "cuda")
    with torch.compiler.set_stance("fail_on_recompile"):
        compute_value_and_gradients(compiled, *batch, "cuda")

    expected = compute_value_and_gradients(loss_class(4, 4), *batch, "cpu")
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("has_time_axis", [False, True])
def test_metric_matches_cpu(has_time_axis):
    x, y, mask = draw_sequences(is_categorical=True, is_per_frame=True)
    batch = x, y, torch.arange(32), mask
    if not has_time_axis:
        batch = x[mask], y[mask], mask.nonzero()[:, 0]
    actual, expected = MutualInformation().cuda(), MutualInformation()

    actual.update(*(tensor.cuda() for tensor in batch))
    expected.update(*batch)

    assert actual.compute().is_cuda
    assert actual.compute().item() == expected.compute().item() > 0
