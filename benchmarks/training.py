"""Time the published training, the losses and the metric against plain PyTorch."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.harness import Comparison, measure_call, print_comparisons
from benchmarks.plain_training import train_ensemble
from mi_lightning import estimate
from mi_lightning.estimators.published.fit import fit_published
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.losses import CLUBLoss, InfoNCELoss, MINELoss
from mi_lightning.metrics import MutualInformation

# Like the plain loop, this runs every epoch. It also computes one KSG, which the loop does not.
NO_EARLY_STOPPING = PublishedSettings(stop_patience=1000, resamples=1)
MAX_TRAINING_TIME_RATIO = 1.25
STEP_COUNT = 200
FRAME_COUNT = 100


def build_mlp(input_dim: int, output_dim: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_dim, 64), nn.ReLU(), nn.Linear(64, output_dim))


class PlainCLUB(nn.Module):
    """CLUB on one shuffle, with a second forward pass that fits q."""

    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.mean, self.log_variance = build_mlp(x_dim, y_dim), build_mlp(x_dim, y_dim)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = self.mean(x.detach()), self.log_variance(x.detach()).clamp(-6, 2)
        fit_loss = ((y - mean) ** 2 / log_variance.exp() + log_variance).sum(dim=1).mean() / 2
        self.requires_grad_(False)
        mean, variance = self.mean(x), self.log_variance(x).clamp(-6, 2).exp()
        self.requires_grad_(True)
        error_difference = (y[torch.randperm(len(y))] - mean) ** 2 - (y - mean) ** 2
        return fit_loss + (error_difference / variance).sum(dim=1).mean() / 2


class PlainMINE(nn.Module):
    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.critic = nn.Sequential(
            nn.Linear(x_dim + y_dim, 64), nn.LeakyReLU(0.2), nn.LayerNorm(64), nn.Linear(64, 1)
        )
        self.average = 1.0

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        partition = self.critic(torch.cat([x, y[torch.randperm(len(y))]], dim=1)).exp().mean()
        self.average = 0.99 * self.average + 0.01 * partition.item()
        return partition / self.average - self.critic(torch.cat([x, y], dim=1)).mean()


class PlainInfoNCE(nn.Module):
    """Cross-entropy over all pairs of rows, with a separable critic."""

    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.x_encoder, self.y_encoder = build_mlp(x_dim, 64), build_mlp(y_dim, 64)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        scores = self.x_encoder(x) @ self.y_encoder(y).T
        return nn.functional.cross_entropy(scores, torch.arange(len(x)))


def draw_pair(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.hsplit(np.random.default_rng(0).standard_normal((row_count, 41), np.float32), [9])
    y[:, :4] += x[:, :4]
    return x, y


def train_encoder(loss_class: type[nn.Module], x: Tensor, y: Tensor) -> None:
    encoder, loss = nn.Linear(32, 16), loss_class(16, 9)
    optimizer = torch.optim.Adam([*encoder.parameters(), *loss.parameters()])
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss(encoder(y), x).backward()
        optimizer.step()


def compute_metric(x: Tensor, y: Tensor) -> Tensor:
    metric = MutualInformation()
    for batch in zip(x.split(64), y.split(64), strict=True):
        metric.update(*batch)
    return metric.compute()


def compare_published_training() -> Iterator[Comparison]:
    fit_published(*draw_pair(500), settings=PublishedSettings(epochs=1))  # Warm-up.
    for row_count, repeats in ((500, 3), (5000, 1)):
        measure, (x, y) = partial(measure_call, repeats=repeats), draw_pair(row_count)
        baseline = measure(partial(train_ensemble, x, y))
        timing = measure(partial(fit_published, x, y, held_out=False, settings=NO_EARLY_STOPPING))
        workload = f"published training, 100 epochs, {row_count:,} rows"
        yield Comparison(workload, timing, "a plain loop", baseline, 1 / MAX_TRAINING_TIME_RATIO)
        workload = f"held-out protocol, {row_count:,} rows (at most 2,000 used)"
        yield Comparison(workload, measure(partial(fit_published, x, y)), "a plain loop", baseline)


def compare_losses() -> Iterator[Comparison]:
    baselines = {CLUBLoss: PlainCLUB, MINELoss: PlainMINE, InfoNCELoss: PlainInfoNCE}
    for loss_class, baseline_class in baselines.items():
        workload = f"`{loss_class.__name__}`, {STEP_COUNT} steps of"
        for row_count in (256, 2560):
            batch = list(map(torch.tensor, draw_pair(row_count)))
            timing, baseline = (
                measure_call(partial(train_encoder, each, *batch), repeats=2)
                for each in (loss_class, baseline_class)
            )
            yield Comparison(f"{workload} {row_count:,} rows", timing, "the bare bound", baseline)
        timings = []
        for frame_count in (FRAME_COUNT, 10 * FRAME_COUNT):
            batch = [torch.tensor(v).view(32, frame_count, -1) for v in draw_pair(32 * frame_count)]
            timings.append(measure_call(partial(train_encoder, loss_class, *batch)))
        workload += f" 32 x {10 * FRAME_COUNT:,} frames"
        yield Comparison(workload, timings[1], f"32 x {FRAME_COUNT} frames", timings[0])


def compare_metric() -> Iterator[Comparison]:
    for row_count in (500, 5000):
        batch = list(map(torch.tensor, draw_pair(row_count)))
        baseline = measure_call(partial(estimate, *batch, published=False), repeats=2)
        timing = measure_call(partial(compute_metric, *batch), repeats=2)
        yield Comparison(f"`MutualInformation`, {row_count:,} rows", timing, "`estimate`", baseline)


if __name__ == "__main__":
    print_comparisons(chain(compare_published_training(), compare_losses(), compare_metric()))
