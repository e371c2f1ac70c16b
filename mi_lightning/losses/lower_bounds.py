"""Losses that raise mutual information: minus a lower bound."""

from functools import partial

import torch
from torch import Tensor, nn

from mi_lightning.estimators.published.networks import (
    ConcatCritic,
    CriticFactory,
    PartitionFunctionEMA,
    build_critic,
)
from mi_lightning.losses.base import InformationLoss, attach_gradient
from mi_lightning.losses.batch import SequenceBatch
from mi_lightning.losses.contrastive import (
    SeparableCritic,
    compute_infonce,
    hash_indices,
    resample_valid_frames,
    score_candidates,
    score_pairs,
    select_negatives,
)


class MINELoss(InformationLoss):
    """Minus the MINE lower bound on I(x; y), in nats: minimizing it raises the information.

        MINE = mean_joint(T) - log(mean_marginal(exp T))

    The optimizer must also hold this module's parameters. Each frame has one negative sample.

    Args:
        x_dim: The width of x.
        y_dim: The width of a float y, or the number of classes if y holds integer ids.
        critic: A module whose `forward(x, y)` maps (rows, x_dim) and (rows, y_dim) to (rows,), or
            a factory that builds one from (x_dim, y_dim). It receives classes one-hot.
        hidden: The hidden width of the default critic, a `ConcatCritic`.
        seed: Determines the initial weights and the negative samples.

    References:
        Belghazi et al. (2018), arXiv:1801.04062.
    """

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        critic: nn.Module | CriticFactory | None = None,
        *,
        hidden: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(x_dim, y_dim, seed, hidden=hidden)
        critic = partial(ConcatCritic, hidden_dim=hidden) if critic is None else critic
        self.critic = self.build_seeded(partial(build_critic, critic, x_dim, y_dim))
        self.partition = PartitionFunctionEMA()

    def compute_loss(self, batch: SequenceBatch, key: Tensor) -> Tensor:
        negative_y = resample_valid_frames(batch, key).expand(-1, batch.x.shape[1], -1)
        sources = _draw_other_sequences(batch, key)[..., None].expand_as(negative_y)
        negative_y = negative_y.gather(0, sources)
        scores = score_candidates(
            self.critic, *batch.cast_for_network(batch.x, batch.y, negative_y[:, :, None])
        )
        # The floor keeps a batch without valid frames finite.
        log_weights = batch.weights[..., 0].clamp(min=torch.finfo(scores.dtype).tiny).log()
        log_partition = (scores[..., 1] + log_weights).logsumexp(dim=(0, 1))
        estimate, loss = self.partition(batch.average_frames(scores)[0], log_partition)
        return attach_gradient(-estimate, loss)


class InfoNCELoss(InformationLoss):
    """Minus the InfoNCE lower bound on I(x; y), in nats: minimizing it raises the information.

        InfoNCE = mean(T(x, y) - log(mean over candidates y' of exp T(x, y')))

    A frame's candidates are its own y and one y from each other sequence or row of the batch, so
    the bound is at most log(batch size). The optimizer must also hold this module's parameters.

    Args:
        x_dim, y_dim, critic, seed: As for `MINELoss`.
        hidden: The hidden and output width of the default critic, a `SeparableCritic`.
        max_negatives: The limit on negatives per frame. Any other critic runs once per candidate.

    References:
        van den Oord et al. (2018), arXiv:1807.03748. Poole et al. (2019), arXiv:1905.06922.
    """

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        critic: nn.Module | CriticFactory | None = None,
        *,
        hidden: int = 64,
        seed: int = 0,
        max_negatives: int = 256,
    ) -> None:
        super().__init__(x_dim, y_dim, seed, hidden=hidden, max_negatives=max_negatives)
        critic = partial(SeparableCritic, hidden_dim=hidden) if critic is None else critic
        self.critic = self.build_seeded(partial(build_critic, critic, x_dim, y_dim))
        self.max_negatives = max_negatives

    def compute_loss(self, batch: SequenceBatch, key: Tensor) -> Tensor:
        negatives = select_negatives(batch, self.max_negatives, key)
        scores = score_pairs(self.critic, *batch.cast_for_network(batch.x, batch.y, negatives.y))
        return -compute_infonce(batch, scores, negatives.is_usable)


def _draw_other_sequences(batch: SequenceBatch, key: Tensor) -> Tensor:
    """Return for each frame the index of another nonempty sequence, with shape (batch, time)."""
    is_nonempty = batch.sequence_weights.flatten() > 0
    nonempty_first = (~is_nonempty).to(torch.int32).argsort(stable=True)
    nonempty_count, ranks = batch.sequence_count.long().clamp(min=1), is_nonempty.cumsum(dim=0) - 1
    offsets = 1 + hash_indices(batch.x, ~key) % (nonempty_count - 1).clamp(min=1)
    return nonempty_first[(ranks[:, None] + offsets) % nonempty_count]
