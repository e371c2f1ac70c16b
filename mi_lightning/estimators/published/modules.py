"""MINE and CLUB as LightningModules, and the ensemble that trains several pairs of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import inf, log
from typing import Any, ClassVar, Literal

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from mi_lightning.errors import InputError
from mi_lightning.estimators.published.datamodule import PairedBatch
from mi_lightning.estimators.published.networks import (
    ConcatCritic,
    CriticFactory,
    GaussianConditional,
    PartitionFunctionEMA,
    build_critic,
    compute_gaussian_club,
    validate_scores,
)
from mi_lightning.estimators.published.settings import PublishedSettings


class PublishedOptimization(LightningModule, ABC):
    """The published optimization: each network has its own Adam state, clipping and schedule."""

    def __init__(self, settings: PublishedSettings) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def get_bounds_by_metric(self) -> Mapping[str, Bound]:
        """Return the networks to optimize, keyed by the metric that their schedule monitors."""

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, trainer, bounds = self.settings, self.trainer, self.get_bounds_by_metric()
        optimizer = Adam(
            [{"params": list(bound.parameters())} for bound in bounds.values()],
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            # A fused step unscales float16 gradients itself, which is too late for the clipping.
            fused=trainer.precision != "16-mixed",
        )
        frequency = trainer.check_val_every_n_epoch if trainer.enable_validation else None
        schedulers = [
            {
                "scheduler": ReduceLROnPlateau(
                    optimizer,
                    bound.plateau_mode,
                    settings.plateau_factor,
                    settings.plateau_patience,
                    # An infinite minimum keeps this scheduler from lowering another group's rate.
                    min_lr=[0 if other is bound else inf for other in bounds.values()],
                ),
                "monitor": metric,
                "frequency": frequency or 1,
            }
            for metric, bound in bounds.items()
        ]
        return [optimizer], schedulers  # ty: ignore[invalid-explicit-return]

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip each network separately, at `clip_norm` unless the Trainer has its own limit."""
        limit = self.settings.clip_norm if gradient_clip_val is None else gradient_clip_val
        if not limit:
            return
        for group in optimizer.param_groups:
            if gradient_clip_algorithm == "value":
                nn.utils.clip_grad_value_(group["params"], limit)
            else:
                nn.utils.clip_grad_norm_(group["params"], limit, foreach=self.device.type != "mps")


class Bound(PublishedOptimization):
    """A variational bound on MI. `forward` maps a `PairedBatch` to (estimate in nats, loss)."""

    metric_name: ClassVar[str]
    plateau_mode: ClassVar[Literal["max", "min"]]

    def __init__(self, x_dim: int, y_dim: int, settings: PublishedSettings) -> None:
        super().__init__(settings)
        if min(x_dim, y_dim) < 1:
            raise InputError(f"x_dim and y_dim must be at least 1, not {x_dim} and {y_dim}.")
        self.x_dim, self.y_dim = x_dim, y_dim

    def get_bounds_by_metric(self) -> Mapping[str, Bound]:
        return {f"{'val' if self.trainer.enable_validation else 'train'}/{self.metric_name}": self}

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        return self._run_step(batch, "train")

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        self._run_step(batch, "val")

    def _run_step(self, batch: Sequence[Tensor], stage: str) -> Tensor:
        x, y, *shuffled_y = batch
        if (x.shape[1:], y.shape[1:]) != ((self.x_dim,), (self.y_dim,)):
            raise InputError(
                f"{type(self).__name__} has x_dim={self.x_dim} and y_dim={self.y_dim}, but the "
                f"batch has shapes {tuple(x.shape)} and {tuple(y.shape)}."
            )
        # An ordinary DataLoader supplies only (x, y).
        estimate, loss = self(x, y, shuffled_y[0] if shuffled_y else y[torch.randperm(len(y))])
        self.log(
            f"{stage}/{self.metric_name}",
            estimate,
            prog_bar=True,
            on_step=False,
            on_epoch=True,
            batch_size=len(x),
            sync_dist=True,
        )
        return loss


class MINE(Bound):
    """The lower bound mean_joint(T) - log(mean_marginal(exp T)). Logs train/mine and val/mine.

    Args:
        x_dim, y_dim: The number of columns of x and of y.
        critic: T, as a module whose `forward(x, y)` returns shape (rows,), or as a factory that
            builds one from (x_dim, y_dim). Pass it again to `load_from_checkpoint`.
        **settings: Fields of `PublishedSettings`, such as `learning_rate` and `hidden`.

    References:
        Belghazi et al. (2018), arXiv:1801.04062.
    """

    metric_name = "mine"
    plateau_mode = "max"

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        critic: nn.Module | CriticFactory | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(x_dim, y_dim, config := PublishedSettings(**settings))
        self.save_hyperparameters(ignore="critic")
        if critic is None:
            critic = ConcatCritic(x_dim, y_dim, config.hidden, config.leaky_slope)
        self.critic = build_critic(critic, x_dim, y_dim)
        self.partition = PartitionFunctionEMA(config.average_weight, config.epsilon)

    def forward(self, x: Tensor, y: Tensor, shuffled_y: Tensor) -> tuple[Tensor, Tensor]:
        # One call for both: batch normalization must not see which of the two samples it has.
        scores = self.critic(torch.cat([x, x]), torch.cat([y, shuffled_y]))
        joint_scores, marginal_scores = validate_scores(scores, 2 * len(x)).chunk(2)
        return self.partition(joint_scores.mean(), marginal_scores.logsumexp(0) - log(len(x)))


class CLUB(Bound):
    """The upper bound mean_joint(log q) - mean_marginal(log q). Logs train/club and val/club.

    q(y | x) is a diagonal Gaussian with a clamped log-variance, fitted by maximum likelihood.

    Args:
        x_dim, y_dim: The number of columns of x and of y.
        **settings: Fields of `PublishedSettings`, such as `learning_rate` and `hidden`.

    References:
        Cheng et al. (2020), arXiv:2006.12013.
    """

    metric_name = "club"
    plateau_mode = "min"

    def __init__(self, x_dim: int, y_dim: int, **settings: Any) -> None:
        super().__init__(x_dim, y_dim, config := PublishedSettings(**settings))
        self.save_hyperparameters()
        self.conditional = GaussianConditional(
            x_dim, y_dim, config.hidden, config.min_log_variance, config.max_log_variance
        )

    def forward(self, x: Tensor, y: Tensor, shuffled_y: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.conditional(x)
        club_terms, negative_log_likelihood = compute_gaussian_club(
            (y - mean).square(), (shuffled_y - mean.detach()).square(), log_variance
        )
        return club_terms.detach().mean(), negative_log_likelihood.mean()

    @torch.no_grad()
    def compute_clamped_fraction(self, x: Tensor) -> float:
        """Return the fraction of the log-variances predicted for `x` that equal a clamp limit."""
        log_variance = self.conditional(x)[1]
        settings = self.settings
        is_free = (settings.min_log_variance < log_variance) & (
            log_variance < settings.max_log_variance
        )
        return (~is_free).float().mean().item()


class Ensemble(PublishedOptimization):
    """Independent MINE-CLUB pairs, trained on batches that have a leading member axis.

    Member N logs member_N/mine and member_N/club, on validation rows if `held_out` and otherwise
    on training rows.

    Attributes:
        members: Maps "member_N" to a ModuleDict with the keys "mine" and "club".
        stopped_members: A callback adds a member's name here to stop it after this epoch.
        active_members: The names of the members that train in this epoch.
    """

    def __init__(
        self, pairs: Sequence[tuple[MINE, CLUB]], settings: PublishedSettings, *, held_out: bool
    ) -> None:
        super().__init__(settings)
        self.members = nn.ModuleDict(
            {
                f"member_{index}": nn.ModuleDict({bound.metric_name: bound for bound in pair})
                for index, pair in enumerate(pairs)
            }
        )
        self.pairs, self.held_out = dict(zip(self.members, pairs, strict=True)), held_out
        self.stopped_members: set[str] = set()
        self.active_members = list(self.members)

    def get_bounds_by_metric(self) -> Mapping[str, Bound]:
        return {
            f"{member}/{bound.metric_name}": bound
            for member, pair in self.pairs.items()
            for bound in pair
        }

    def on_train_epoch_start(self) -> None:
        self.active_members = [name for name in self.members if name not in self.stopped_members]

    def training_step(self, batch: PairedBatch, batch_idx: int) -> Tensor | None:
        losses = self._run_step(batch, log_estimates=not self.held_out)
        return torch.stack(losses).sum() if losses else None

    def validation_step(self, batch: PairedBatch, batch_idx: int) -> None:
        self._run_step(batch, log_estimates=True)

    def _run_step(self, batch: PairedBatch, *, log_estimates: bool) -> list[Tensor]:
        estimates, losses = {}, []
        for (member, pair), *member_batch in zip(self.pairs.items(), *batch, strict=True):
            if member in self.active_members:
                for bound in pair:
                    estimates[f"{member}/{bound.metric_name}"], loss = bound(*member_batch)
                    losses.append(loss)
        if log_estimates:
            row_count = batch.x.shape[1]
            # `CurveRecorder` sends them to the loggers, in one record per epoch.
            self.log_dict(
                estimates, logger=False, on_step=False, on_epoch=True, batch_size=row_count
            )
        return losses
