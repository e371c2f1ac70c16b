"""The networks and equations of MINE and CLUB, shared by the estimators and the losses."""

from collections.abc import Callable, Sequence
from math import inf, log

import torch
from torch import Generator, Tensor, nn

from mi_lightning.errors import InputError
from mi_lightning.estimators.published.settings import PublishedSettings

type CriticFactory = Callable[[int, int], nn.Module]
"""Called with (x_dim, y_dim). The module maps (rows, x_dim) and (rows, y_dim) to (rows,)."""


class ConcatCritic(nn.Module):
    """The published critic T(x, y): [x; y] through Linear, LeakyReLU, LayerNorm and Linear."""

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        hidden_dim: int = PublishedSettings.hidden,
        negative_slope: float = PublishedSettings.leaky_slope,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(x_dim + y_dim, hidden_dim),
            nn.LeakyReLU(negative_slope, inplace=True),
            nn.LayerNorm(hidden_dim),
            nn.Linear(hidden_dim, 1),
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.layers(torch.cat([x, y], dim=-1)).squeeze(-1)


class GaussianConditional(nn.Module):
    """CLUB's q(y | x): a diagonal Gaussian with one MLP for the mean and one for the variance."""

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        hidden_dim: int = PublishedSettings.hidden,
        min_log_variance: float = PublishedSettings.min_log_variance,
        max_log_variance: float = PublishedSettings.max_log_variance,
    ) -> None:
        super().__init__()
        self.mean = build_mlp(x_dim, hidden_dim, y_dim)
        self.log_variance = build_mlp(x_dim, hidden_dim, y_dim)
        self.min_log_variance, self.max_log_variance = min_log_variance, max_log_variance

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the clamped log-variance of y, each of shape (..., y_dim)."""
        log_variance = self.log_variance(x).clamp(self.min_log_variance, self.max_log_variance)
        return self.mean(x), log_variance


class PartitionFunctionEMA(nn.Module):
    """MINE's bound, with the exponential moving average Z of its partition function.

    Z is stored as its logarithm, in a buffer, so that checkpoints include it.

    References:
        Belghazi et al. (2018), section 3.2, arXiv:1801.04062.
    """

    log_average: Tensor
    update_count: Tensor

    def __init__(
        self,
        weight: float = PublishedSettings.average_weight,
        epsilon: float = PublishedSettings.epsilon,
    ) -> None:
        super().__init__()
        self.weight, self.log_epsilon = weight, log(epsilon)
        self.log_weight, self.log_decay = log(weight), log(1 - weight)
        self.register_buffer("log_average", torch.tensor(-inf))
        self.register_buffer("update_count", torch.tensor(0))

    def forward(self, joint_score: Tensor, log_partition: Tensor) -> tuple[Tensor, Tensor]:
        """Return MINE's estimate in nats, and a loss whose gradient raises it.

            estimate = mean_joint(T) - log(Z_hat + epsilon)
            loss = mean_marginal(exp T) / Z_hat - mean_joint(T), with Z_hat held constant

        In training mode the batch updates Z, and Z_hat = Z / (1 - (1 - weight)^t) after t updates.
        In evaluation mode Z_hat is the batch's own mean_marginal(exp T).

        Args:
            joint_score: The scalar mean_joint(T).
            log_partition: The scalar log(mean_marginal(exp T)).
        """
        log_z = log_partition.detach()
        if self.training:
            updated = torch.logaddexp(self.log_average + self.log_decay, log_z + self.log_weight)
            # Mixed precision skips a batch that overflows, so such a batch must not update Z.
            is_finite = updated.isfinite()
            self.log_average.copy_(updated.where(is_finite, self.log_average))
            self.update_count.add_(is_finite)
            bias_correction = -torch.expm1(self.update_count.to(log_z.dtype) * self.log_decay)
            log_z = self.log_average - bias_correction.log()
        estimate = joint_score.detach() - log_z.logaddexp(torch.full_like(log_z, self.log_epsilon))
        return estimate, (log_partition - log_z).exp() - joint_score


def compute_gaussian_club(
    joint_error: Tensor, marginal_error: Tensor, log_variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each row's CLUB term in nats, and its negative log-likelihood up to a constant.

        CLUB = mean_joint(log q(y | x)) - mean_marginal(log q(y | x))

    This bounds I(X; Y) from above only when q fits p(y | x) well.

    Args:
        joint_error: The squared distance from q's mean to the row's own y, shape (..., y_dim).
        marginal_error: The squared distance to a y drawn from the marginal, in the same shape.
        log_variance: The log-variance of q, in the same shape.

    References:
        Cheng et al. (2020), section 3.2, arXiv:2006.12013.
    """
    precision = (-log_variance).exp()
    club_terms = ((marginal_error - joint_error) * precision).sum(dim=-1) / 2
    return club_terms, log_variance.addcmul(joint_error, precision).sum(dim=-1) / 2


def build_mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim), nn.ReLU(inplace=True), nn.Linear(hidden_dim, output_dim)
    )


def build_critic(critic: nn.Module | CriticFactory, x_dim: int, y_dim: int) -> nn.Module:
    """Return `critic` if it is a module, or else the module that this factory builds."""
    module = (
        critic(x_dim, y_dim) if callable(critic) and not isinstance(critic, nn.Module) else critic
    )
    if not isinstance(module, nn.Module):
        raise InputError(
            "critic must be an nn.Module, or a class or function that builds one from "
            f"(x_dim, y_dim), not {type(module).__name__}."
        )
    return module


def validate_scores(scores: Tensor, row_count: int) -> Tensor:
    """Return a critic's output with shape (row_count,), in at least single precision."""
    if scores.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"The critic returned shape {tuple(scores.shape)} for {row_count} rows. "
            "Its forward(x, y) must return one score per row, with shape (rows,)."
        )
    return scores.flatten().to(torch.promote_types(scores.dtype, torch.float32))


@torch.no_grad()
def initialize_linear_layers(networks: Sequence[nn.Module], generator: Generator) -> None:
    """Redraw the Linear layers of equally shaped networks from nn.Linear's default distribution.

    The order of the draws defines what a seed means: layer by layer, then network by network.
    """
    layer_lists = [
        [m for m in network.modules() if isinstance(m, nn.Linear)] for network in networks
    ]
    for layers in zip(*layer_lists, strict=True):
        for layer in layers:
            limit = layer.in_features**-0.5
            values = torch.empty(layer.in_features + 1, layer.out_features, dtype=torch.float32)
            values.uniform_(-limit, limit, generator=generator)
            layer.weight.copy_(values[:-1].T)
            layer.bias.copy_(values[-1])
