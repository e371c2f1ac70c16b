"""The one form in which every loss sees its input: weighted frames of independent sequences.

No shape and no branch depends on the values of a tensor, so `torch.compile` traces one graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mi_lightning.errors import InputError

EPSILON = 1e-12


class SequenceBatch(NamedTuple):
    """A batch of sequences. A batch of rows has one frame per sequence.

    Attributes:
        x: Z-scored frames of shape (batch, time, x_dim).
        y: Z-scored values or one-hot classes, of shape (batch, time, y_dim) if per frame and
            (batch, 1, y_dim) if per sequence.
        weights: Shape (batch, time, 1). They sum to 1 and are 0 where masked. Every sequence that
            has a valid frame has the same total.
        sequence_count: The number of sequences that have a valid frame.
        is_categorical: Whether y holds classes.
        network_dtype: The dtype of the loss's network. The tensors are at least float32.
    """

    x: Tensor
    y: Tensor
    weights: Tensor
    sequence_count: Tensor
    is_categorical: bool
    network_dtype: torch.dtype

    @property
    def sequence_weights(self) -> Tensor:
        """Shape (batch, 1, 1)."""
        return self.weights.sum(dim=1, keepdim=True)

    def cast_for_network(self, *tensors: Tensor) -> list[Tensor]:
        return [tensor.to(self.network_dtype) for tensor in tensors]

    def average_frames(self, values: Tensor) -> Tensor:
        """Return the weighted mean of (batch, time or 1, width) values, with shape (width,)."""
        return _compute_weighted_mean(values, self.weights)

    def pool_frames(self, values: Tensor) -> Tensor:
        """Return the mean of each sequence's valid frames, with shape (batch, 1, width)."""
        if values.shape[1] == 1:
            return values
        totals = (values * self.weights).sum(dim=1, keepdim=True)
        return totals / self.sequence_weights.clamp(min=EPSILON)


def build_batch(
    x: Tensor, y: Tensor, mask: Tensor | None, x_dim: int, y_dim: int, network_dtype: torch.dtype
) -> SequenceBatch:
    """Validate the arguments of a loss, and standardize them over the valid frames."""
    if not (x.ndim and y.ndim):
        raise InputError("x and y must have a batch axis, but one of them is a scalar.")
    if len(x) != len(y) or not len(x):
        raise InputError(f"x has {len(x)} rows and y has {len(y)}. Pass one batch of paired rows.")
    frames = x if x.ndim > 2 else x.reshape(len(x), 1, -1)
    if frames.shape[2:] != (x_dim,) or not frames.shape[1]:
        raise InputError(
            f"x has the shape {tuple(x.shape)}, but x_dim={x_dim} requires (rows, {x_dim}) or "
            f"(batch, time, {x_dim})."
        )
    is_categorical, dtype = (
        not y.is_floating_point(),
        torch.promote_types(network_dtype, torch.float32),
    )
    y = _reshape_target(y, frames.shape[1], y_dim, is_categorical)
    if mask is None:
        weights = frames.new_ones((*frames.shape[:2], 1), dtype=dtype)
        sequence_count = weights[:, 0].sum()
        weights = weights / weights.sum()
    else:
        is_valid = _validate_mask(mask, x).reshape(len(x), -1, 1)
        frame_counts = is_valid.sum(dim=1, keepdim=True)
        sequence_count = (frame_counts > 0).sum().to(dtype)
        weights = is_valid / (frame_counts.to(dtype) * sequence_count).clamp(min=1)
        # Filling, unlike multiplying, also removes NaN and ids such as -100 from the padding.
        frames = frames.masked_fill(~is_valid, 0)
        y = y.masked_fill(frame_counts == 0 if y.shape[1] == 1 else ~is_valid, 0)
    x = standardize_frames(frames.to(dtype), weights)
    y = (
        _encode_one_hot(y.long(), y_dim)
        if is_categorical
        else standardize_frames(y.to(dtype), weights)
    )
    return SequenceBatch(x, y.to(dtype), weights, sequence_count, is_categorical, network_dtype)


def standardize_frames(values: Tensor, weights: Tensor) -> Tensor:
    """Z-score each column, so that an encoder cannot change a loss by rescaling its output."""
    centered = values - _compute_weighted_mean(values, weights)
    return centered * (_compute_weighted_mean(centered.square(), weights) + EPSILON).rsqrt()


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    if values.shape[1] != weights.shape[1]:
        weights = weights.sum(dim=1, keepdim=True)
    return (values * weights).sum(dim=(0, 1))


def _validate_mask(mask: Tensor, x: Tensor) -> Tensor:
    expected_shape = x.shape[:2] if x.ndim == 3 else x.shape[:1]
    if mask.shape != expected_shape:
        raise InputError(
            f"mask has the shape {tuple(mask.shape)}, but x requires {tuple(expected_shape)}, "
            "with True for each valid frame."
        )
    return mask != 0


def _reshape_target(y: Tensor, frame_count: int, y_dim: int, is_categorical: bool) -> Tensor:
    """Return y with the shape (batch, frame_count or 1, width). Class ids have the width 1."""
    width = 1 if is_categorical else y_dim
    target = y
    if y.ndim < 3:
        target = y.reshape(len(y), -1, 1) if width == 1 else y.reshape(len(y), 1, -1)
    if target.shape[2:] != (width,) or target.shape[1] not in (1, frame_count):
        expected = (
            "integer class ids require (batch,) or (batch, time). Cast measurements to float"
            if is_categorical
            else f"y_dim={y_dim} requires (batch, {y_dim}) or (batch, time, {y_dim}). "
            "Give class ids an integer type"
        )
        raise InputError(
            f"y has the shape {tuple(y.shape)} and x has time={frame_count}, but {expected}."
        )
    return target


def _encode_one_hot(class_ids: Tensor, class_count: int) -> Tensor:
    remedy = (
        "Number the classes from 0 and set y_dim to their count, or cast a measurement to float."
    )
    min_id, max_id = class_ids.aminmax()
    is_in_range = (min_id >= 0) & (max_id < class_count)
    if torch.compiler.is_compiling():
        # Branching on a tensor would break the graph. This assertion runs inside it.
        torch._assert_async(is_in_range, f"y holds a class id that y_dim does not allow. {remedy}")
    elif not is_in_range:
        raise InputError(
            f"y holds class ids from {min_id} to {max_id}, but y_dim is {class_count}. {remedy}"
        )
    return class_ids == torch.arange(class_count, device=class_ids.device)
