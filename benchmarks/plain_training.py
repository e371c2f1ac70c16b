"""The published training as a plain PyTorch loop over the members: a baseline for speed."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau


def train_ensemble(
    x: np.ndarray, y: np.ndarray, *, epochs: int = 100, seed: int = 0
) -> tuple[float, float]:
    """Train three MINE-CLUB pairs for all epochs, and return the mean MINE and CLUB."""
    tensors = [
        torch.tensor((values - values.mean(0)) / values.std(0), dtype=torch.float32)
        for values in (x, y)
    ]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        mine, club = np.mean([_train_pair(*tensors, epochs) for _ in range(3)], axis=0)
    return float(mine), float(club)


def _train_pair(x: Tensor, y: Tensor, epochs: int) -> np.ndarray:
    x_dim, y_dim = x.shape[1], y.shape[1]
    critic = nn.Sequential(
        nn.Linear(x_dim + y_dim, 256), nn.LeakyReLU(0.2), nn.LayerNorm(256), nn.Linear(256, 1)
    )
    q = nn.ModuleList(
        nn.Sequential(nn.Linear(x_dim, 256), nn.ReLU(), nn.Linear(256, y_dim)) for _ in range(2)
    )
    optimizers = [torch.optim.Adam(n.parameters(), lr=1e-4, weight_decay=1e-5) for n in (critic, q)]
    schedulers = [
        ReduceLROnPlateau(optimizer, mode, factor=0.5, patience=10)
        for optimizer, mode in zip(optimizers, ("max", "min"), strict=True)
    ]
    average, update_count, history = 0.0, 0, []
    for _ in range(epochs):
        estimates = []
        for rows in torch.randperm(len(x)).split(256):
            xs, ys = x[rows], y[rows]
            shuffled = ys[torch.randperm(len(rows))]

            joint = critic(torch.cat([xs, ys], dim=1)).mean()
            partition = critic(torch.cat([xs, shuffled], dim=1)).exp().mean()
            average, update_count = 0.99 * average + 0.01 * partition.item(), update_count + 1
            corrected = average / (1 - 0.99**update_count)
            mine_loss = partition / corrected - joint

            mean, log_variance = q[0](xs), q[1](xs).clamp(-6, 2)
            paired, unpaired = (
                -0.5 * ((values - mean) ** 2 / log_variance.exp() + log_variance).sum(1).mean()
                for values in (ys, shuffled)
            )

            for network, optimizer, loss in zip(
                (critic, q), optimizers, (mine_loss, -paired), strict=True
            ):
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
            estimates.append([joint.item() - np.log(corrected + 1e-8), (paired - unpaired).item()])
        history.append(np.mean(estimates, axis=0))
        for scheduler, estimate in zip(schedulers, history[-1], strict=True):
            scheduler.step(estimate)
    return np.mean(history[-10:], axis=0)
