"""Negative samples from other sequences, and a critic's scores against them.

Frames of one sequence are dependent, so a negative sample always comes from another sequence.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mi_lightning.estimators.published.networks import build_mlp, validate_scores
from mi_lightning.losses.batch import SequenceBatch

HASH_MODULUS = 2**31 - 1  # A prime whose square fits in int64.
HASH_MULTIPLIER = 48_271  # A primitive root of the modulus (Park, Miller and Stockmeyer, 1993).

type Critic = Callable[[Tensor, Tensor], Tensor]


class SeparableCritic(nn.Module):
    """The critic f(x) . g(y), which scores all pairs of a batch with one matrix product."""

    def __init__(self, x_dim: int, y_dim: int, hidden_dim: int = 64) -> None:
        super().__init__()
        self.x_encoder = build_mlp(x_dim, hidden_dim, hidden_dim)
        self.y_encoder = build_mlp(y_dim, hidden_dim, hidden_dim)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.x_encoder(x) * self.y_encoder(y)).sum(dim=-1)


class Negatives(NamedTuple):
    """Values of y that each frame is contrasted with: one from each of `count` sequences.

    Attributes:
        y: Shape (count, time or 1, y_dim).
        is_usable: Shape (batch, 1, count). False for the frame's own sequence and for empty ones.
    """

    y: Tensor
    is_usable: Tensor


class ContrastiveScores(NamedTuple):
    """Scores of the true pairs, (batch, time, 1), and of the negatives, (batch, time, count)."""

    joint: Tensor
    marginal: Tensor


def hash_indices(like: Tensor, key: Tensor | int) -> Tensor:
    """Return a pseudorandom nonnegative integer for each (batch, time) position of `like`.

    Unlike a torch.Generator, a hash compiles, agrees between devices and has no state but `key`.
    """
    values = torch.arange(like.shape[0] * like.shape[1], device=like.device).view(like.shape[:2])
    for _ in range(3):
        values = (values + key + 1) % HASH_MODULUS * HASH_MULTIPLIER % HASH_MODULUS
        values = values ^ (values >> 13)
    return values


def resample_valid_frames(batch: SequenceBatch, key: Tensor | int) -> Tensor:
    """Return y with each position filled by a random valid frame of the same sequence."""
    if batch.y.shape[1] == 1:
        return batch.y
    is_valid = batch.weights[..., 0] > 0
    valid_first = (~is_valid).to(torch.int32).argsort(dim=1, stable=True)
    ranks = hash_indices(is_valid, key) % is_valid.sum(dim=1, keepdim=True).clamp(min=1)
    # take_along_dim would specialize the compiled graph on the batch's shape.
    return batch.y.gather(1, valid_first.gather(1, ranks)[..., None].expand_as(batch.y))


def select_negatives(batch: SequenceBatch, max_count: int, key: Tensor | int) -> Negatives:
    """Take negatives from every sequence, or from `max_count` evenly spaced ones."""
    sequence_indices = torch.arange(len(batch.x), device=batch.x.device)
    count = torch.sym_min(batch.x.shape[0], max_count)
    sources = sequence_indices[:count] * batch.x.shape[0] // count  # ty: ignore[unsupported-operator]
    is_usable = (sequence_indices[:, None] != sources) & (batch.sequence_weights[sources, 0, 0] > 0)
    return Negatives(resample_valid_frames(batch, key)[sources], is_usable[:, None])


def score_pairs(critic: Critic, x: Tensor, y: Tensor, negative_y: Tensor) -> ContrastiveScores:
    """Score each frame of x with its own y, and with the `Negatives.y` at the same time index."""
    if type(critic) is SeparableCritic:
        return score_inner_products(
            critic.x_encoder(x), critic.y_encoder(y), critic.y_encoder(negative_y)
        )
    negative_y = negative_y.transpose(0, 1).expand(*x.shape[:2], -1, -1)
    scores = score_candidates(critic, x, y, negative_y)
    return ContrastiveScores(scores[..., :1], scores[..., 1:])


def score_candidates(critic: Critic, x: Tensor, y: Tensor, negative_y: Tensor) -> Tensor:
    """Score y and the (batch, time, count, y_dim) negatives, with shape (batch, time, 1 + count).

    The critic is called once, so that batch normalization cannot tell the true pairs apart.
    """
    candidates = torch.cat([y.expand(-1, x.shape[1], -1)[:, :, None], negative_y], dim=2)
    x_rows = x[:, :, None].expand(-1, -1, candidates.shape[2], -1).flatten(0, 2)
    scores = critic(x_rows, candidates.flatten(0, 2))
    return validate_scores(scores, x_rows.shape[0]).view(candidates.shape[:3])


def score_inner_products(x: Tensor, y: Tensor, negative_y: Tensor) -> ContrastiveScores:
    """Score pairs by x . y, for x and y of the same width."""
    if negative_y.shape[1] == 1:
        marginal = x @ negative_y[:, 0].T
    else:
        marginal = torch.einsum("btw,ctw->btc", x, negative_y)
    return ContrastiveScores((x * y).sum(dim=2, keepdim=True), marginal)


def compute_infonce(batch: SequenceBatch, scores: ContrastiveScores, is_usable: Tensor) -> Tensor:
    """Return mean(T(x, y) - log(mean(exp T(x, y')))) in nats, for y' in y and the negatives."""
    logits = torch.cat([scores.joint, scores.marginal.masked_fill(~is_usable, -torch.inf)], dim=2)
    logits = logits.to(batch.weights.dtype)
    candidate_counts = (1 + is_usable.sum(dim=2, keepdim=True)).to(logits.dtype)
    return batch.average_frames(logits.log_softmax(dim=2)[..., :1] + candidate_counts.log())[0]
