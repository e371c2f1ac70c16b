"""The calibrated estimate as a torchmetrics metric."""

import math
import warnings
from contextlib import suppress
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from mi_lightning.errors import InputError
from mi_lightning.estimates import InsufficientDataError, Result
from mi_lightning.estimators.estimate import estimate

# Sequence boundaries are stored as flags, since ids would collide between batches and processes.
STATE_NAMES = ("x", "y", "groups", "sequence_starts")


class MutualInformation(Metric):
    """Gather rows or frames over batches and processes, and estimate their calibrated MI in nats.

    Call `update` on each batch and `compute` once per epoch. Calling the metric itself also
    estimates that batch alone, which is slow and imprecise.

    Attributes:
        result: The `Result` of the last `compute`, with its interval and p-value. None if that
            had too few rows.
    """

    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0

    def __init__(self, *, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.result: Result | None = None
        for name in STATE_NAMES:
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def update(
        self, x: Tensor, y: Tensor, groups: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        """Store a batch. One column of integers holds class ids.

        Args:
            x, y: Rows of shape (rows, width) or (rows,). In a batch of sequences, floats of shape
                (batch, time, width) or (batch, width), or ids of shape (batch, time) or (batch,).
            groups: The integer speaker id of each row or sequence.
            mask: True for each valid frame, with shape (batch, time), or for each valid row.
        """
        rows = _flatten_batch(x, y, groups, mask)
        for name in STATE_NAMES if self.metric_state["x"] else ():
            stored = getattr(self, name)
            if bool(stored) != (name in rows):
                subject = "groups" if name == "groups" else "a time axis"
                raise InputError(f"Pass {subject} with every batch, or with none.")
            if stored and stored[0].shape[1:] != rows[name].shape[1:]:
                raise InputError(
                    f"{name} has rows of shape {tuple(rows[name].shape[1:])}, but they had the "
                    f"shape {tuple(stored[0].shape[1:])} in an earlier batch."
                )
        for name, values in rows.items():
            getattr(self, name).append(values)

    def forward(
        self, x: Tensor, y: Tensor, groups: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Store a batch and return its own MI, or NaN if it cannot be estimated."""
        self.update(x, y, groups, mask)
        mi = math.nan
        with suppress(InputError):  # `compute` raises any error that more rows do not resolve.
            latest = {name: batches[-1] for name in STATE_NAMES if (batches := getattr(self, name))}
            mi = self._estimate_mi(**latest).mi
        self._forward_cache = torch.tensor(mi, device=self.device)
        return self._forward_cache

    def compute(self) -> Tensor:
        """Return the MI of all stored rows. Too few rows give NaN and a warning."""
        if not self.update_called:
            raise InputError("MutualInformation has no rows. Call update before compute.")
        states = {name: getattr(self, name) for name in STATE_NAMES}
        self.result = None
        try:
            rows = {name: dim_zero_cat(state) for name, state in states.items() if len(state)}
            self.result = self._estimate_mi(**rows)
        except InsufficientDataError as error:
            warnings.warn(
                "MutualInformation is NaN because it has too few rows, which is expected in "
                f"Lightning's sanity check. {error}",
                stacklevel=2,
            )
        return torch.tensor(math.nan if self.result is None else self.result.mi, device=self.device)

    def _estimate_mi(
        self,
        x: Tensor | None = None,
        y: Tensor | None = None,
        groups: Tensor | None = None,
        sequence_starts: Tensor | None = None,
    ) -> Result:
        if x is None or y is None or not len(x):
            raise InsufficientDataError("No batch had a valid row.")
        sequences = None if sequence_starts is None else sequence_starts.cumsum(dim=0)
        x, y = _mark_class_ids(x), _mark_class_ids(y)
        return estimate(x, y, groups=groups, sequences=sequences, seed=self.seed, published=False)


def _flatten_batch(
    x: Tensor, y: Tensor, groups: Tensor | None, mask: Tensor | None
) -> dict[str, Tensor]:
    """Return copies of the valid rows or frames, keyed by state name."""
    optional = {"groups": groups, "mask": mask}
    tensors = {"x": x, "y": y} | {name: t for name, t in optional.items() if t is not None}
    for name, values in tensors.items():
        if not isinstance(values, Tensor) or not 1 <= values.ndim <= 3:
            raise InputError(
                f"{name} must be a tensor with 1 to 3 dimensions. Encode names as integer ids."
            )
        if len(values) != len(x):
            raise InputError(f"x has {len(x)} rows and {name} has {len(values)}.")
    tensors.pop("mask", None)
    frame_shapes = [values.shape[:2] for values in (x, y) if values.ndim == 3]
    if mask is not None and mask.ndim > 1:
        frame_shapes.append(mask.shape)
    has_integer_matrices = all(t.ndim == 2 and not t.is_floating_point() for t in (x, y))
    if not frame_shapes and has_integer_matrices and x.shape[1] == y.shape[1] > 1:
        raise InputError(
            f"x and y are both integers of the ambiguous shape {tuple(x.shape)}. For class ids "
            "per frame, pass a mask of that shape. For rows of measurements, cast them to float."
        )
    shape = max(frame_shapes, default=x.shape[:1])
    if mask is not None and (mask.shape != shape or mask.ndim > 2):
        raise InputError(f"mask has the shape {tuple(mask.shape)}, not {tuple(shape[:2])}.")
    is_valid = x.new_ones(shape, dtype=torch.bool) if mask is None else mask != 0
    if frame_shapes:
        tensors = {name: _expand_to_frames(name, t, shape[1]) for name, t in tensors.items()}
        tensors["sequence_starts"] = (is_valid.cumsum(dim=1) == 1).to(torch.uint8)
    # Boolean indexing copies, so the caller may reuse its tensors for the next batch.
    return {name: values.detach()[is_valid.to(values.device)] for name, values in tensors.items()}


def _expand_to_frames(name: str, values: Tensor, frame_count: int) -> Tensor:
    """Return shape (batch, frame_count, width), repeating a value that is given per sequence."""
    shape = tuple(values.shape)
    if values.ndim == 2 and values.is_floating_point():
        if shape[1] == frame_count > 1:
            raise InputError(
                f"{name} has the ambiguous shape {shape}. Pass {name}[:, :, None] for one value "
                f"per frame, or {name}[:, None, :] for one vector per sequence."
            )
        values = values[:, None]
    elif values.ndim < 3:
        values = values.reshape(len(values), -1, 1)
    if values.shape[1] not in (1, frame_count):
        raise InputError(f"{name} has the shape {shape}, but the batch has {frame_count} frames.")
    return values.expand(-1, frame_count, -1)


def _mark_class_ids(values: Tensor) -> Any:
    is_class_ids = not values.is_floating_point() and values.numel() == len(values)
    return pd.Categorical(values.flatten().cpu().numpy()) if is_class_ids else values
