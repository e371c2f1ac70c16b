"""What the losses share: their arguments, their seeding and their numeric precision."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mi_lightning.errors import InputError
from mi_lightning.losses.batch import SequenceBatch, build_batch


class InformationLoss(nn.Module, ABC):
    """A bound on I(x; y) with its own network, which the caller's optimizer trains."""

    # Empty. It follows `.double()`, and so gives the precision even if a critic has no parameters.
    dtype_reference: Tensor
    # The number of training steps. It selects the negative samples, so checkpoints resume exactly.
    step_count: Tensor

    def __init__(self, x_dim: int, y_dim: int, seed: int, **sizes: int) -> None:
        super().__init__()
        for name, value in ({"x_dim": x_dim, "y_dim": y_dim} | sizes).items():
            if value < 1:
                raise InputError(f"{name} must be at least 1, not {value}.")
        self.x_dim, self.y_dim, self.seed = x_dim, y_dim, seed
        self.register_buffer("dtype_reference", torch.empty(0), persistent=False)
        self.register_buffer("step_count", torch.tensor(0))

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the scalar loss of one batch, in nats.

        Args:
            x: Rows of shape (rows, x_dim), or sequences of shape (batch, time, x_dim).
            y: Floats of shape (batch, y_dim) or (batch, time, y_dim), or integer class ids from 0
                to y_dim - 1 of shape (batch,) or (batch, time).
            mask: True for each valid frame or row, with the shape of x less its last axis.
        """
        with torch.autocast(x.device.type, enabled=False):
            batch = build_batch(x, y, mask, self.x_dim, self.y_dim, self.dtype_reference.dtype)
            if self.training:
                self.step_count.add_(1)
            return self.compute_loss(batch, self.step_count + self.seed)

    @abstractmethod
    def compute_loss(self, batch: SequenceBatch, key: Tensor) -> Tensor:
        """Return the loss. `key` seeds the choice of negative samples."""

    def build_seeded(self, build_network: Callable[[], nn.Module]) -> nn.Module:
        """Initialize a network from `seed`, and restore the global random state."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            return build_network()


def attach_gradient(value: Tensor, surrogate: Tensor) -> Tensor:
    """Return `value`, with the gradient of `surrogate` added to its own."""
    return value + (surrogate - surrogate.detach())
