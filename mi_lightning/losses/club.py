"""The loss that lowers mutual information: the CLUB upper bound."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mi_lightning.estimators.published.networks import (
    CriticFactory,
    GaussianConditional,
    build_critic,
    compute_gaussian_club,
)
from mi_lightning.losses.base import InformationLoss, attach_gradient
from mi_lightning.losses.batch import SequenceBatch
from mi_lightning.losses.contrastive import (
    ContrastiveScores,
    compute_infonce,
    score_inner_products,
    score_pairs,
    select_negatives,
)
from mi_lightning.losses.linear import (
    compute_pooled_bound,
    predict_from_other_sequences,
    whiten_batch,
)

# Frames are whitened with a ridge of x_dim / RIDGE_ROW_COUNT, the squared sampling error of a
# correlation matrix that is estimated from this many rows.
RIDGE_ROW_COUNT = 128

# Calls its first argument, a module, on the others.
type ModuleCaller = Callable[..., Any]


class CLUBLoss(InformationLoss):
    """The CLUB upper bound on I(x; y), in nats: minimizing it lowers the information.

        CLUB = mean_joint(log q(y | x)) - mean_marginal(log q(y | x))

    `loss = task + weight * club(x, y)` trains everything with one optimizer, which must also hold
    `club.parameters()`. The gradient to x and y lowers the bound, and the gradient to the inner
    network only fits q.

    A network alone lags behind the encoder, which then moves the leak instead of removing it. So
    q is a linear regression on the other sequences of the batch, with no lag, plus the network.

    A leak that is negligible in each frame can accumulate over a sequence. For sequences, the loss
    therefore adds a second bound, on each sequence's mean and standard deviation.

    Args:
        x_dim: The width of x.
        y_dim: The width of a float y, or the number of classes if y holds integer ids.
        critic: Replaces the Gaussian or softmax network of q by an unnormalized log-density, which
            is fitted by InfoNCE. It has the interface that `MINELoss` describes.
        hidden: The hidden width of the default network.
        seed: Determines the initial weights and the negative samples.
        max_negatives: The limit on negatives per frame. Only a `critic` uses negatives.

    References:
        Cheng et al. (2020), arXiv:2006.12013.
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
        self.has_critic, self.max_negatives = critic is not None, max_negatives
        self.network = self.build_seeded(
            partial(GaussianConditional, x_dim, y_dim, hidden)
            if critic is None
            else partial(build_critic, critic, x_dim, y_dim)
        )

    def compute_loss(self, batch: SequenceBatch, key: Tensor) -> Tensor:
        batch = whiten_batch(batch, self.x_dim / RIDGE_ROW_COUNT)
        prediction = predict_from_other_sequences(batch)
        score = partial(self._score_critic, key=key) if self.has_critic else self._score_conditional
        bound = score(_call_frozen, batch, prediction)[0]
        if torch.is_grad_enabled():
            detached = batch._replace(x=batch.x.detach(), y=batch.y.detach())
            bound = attach_gradient(bound, score(call, detached, prediction.detach())[1])
        return bound + compute_pooled_bound(batch) if batch.x.shape[1] > 1 else bound

    def _score_critic(
        self, call_module: ModuleCaller, batch: SequenceBatch, prediction: Tensor, key: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the bound and the fitting loss, for log q = critic(x, y) + prediction . y."""
        negative_y, is_usable = select_negatives(batch, self.max_negatives, key)
        critic = partial(call_module, self.network)
        learned = score_pairs(critic, *batch.cast_for_network(batch.x, batch.y, negative_y))
        linear = score_inner_products(prediction, batch.y, negative_y)
        scores = ContrastiveScores(learned.joint + linear.joint, learned.marginal + linear.marginal)
        negative_weights = is_usable / is_usable.sum(dim=2, keepdim=True).clamp(min=1)
        bound = batch.average_frames((scores.joint - scores.marginal) * negative_weights).sum()
        return bound, -compute_infonce(batch, scores, is_usable)

    def _score_conditional(
        self, call_module: ModuleCaller, batch: SequenceBatch, prediction: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the bound over all pairs of frames, and the negative log-likelihood of q."""
        (x,), y = batch.cast_for_network(batch.x), batch.y
        if batch.is_categorical:
            # Classes have no variance. A zero term, on one frame, gives DDP its gradient.
            unused = call_module(self.network.log_variance, x[:1, :1])
            logits = call_module(self.network.mean, x) + prediction
            log_q = logits.log_softmax(dim=2)
            bound = batch.average_frames(log_q * (y - batch.average_frames(y))).sum()
            return bound, 0 * unused.sum() - batch.average_frames(log_q * y).sum()
        mean, log_variance = call_module(self.network, x)
        mean, log_variance = mean + prediction, log_variance.to(prediction.dtype)
        # y is centered, so its mean squared distance from any point needs no pairs.
        marginal_error = batch.average_frames(y.square()) + mean.square()
        terms = compute_gaussian_club((y - mean).square(), marginal_error, log_variance)
        bound, fit_loss = (batch.average_frames(each[..., None]).sum() for each in terms)
        return bound, fit_loss


def _call_frozen(module: nn.Module, *inputs: Tensor) -> Any:
    """Call `module` with no gradient to its parameters."""
    parameters = {name: value.detach() for name, value in module.named_parameters()}
    return functional_call(module, parameters, inputs)
