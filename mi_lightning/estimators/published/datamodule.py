"""Batches of paired rows and shuffled marginals."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from mi_lightning.errors import InputError
from mi_lightning.estimators.ksg import compute_z_scores, validate_pair
from mi_lightning.estimators.published.settings import PublishedSettings

# MINE is biased upward by O(1 / batch size), so validation batches are as large as is cheap.
MAX_VALIDATION_BATCH_SIZE = 8192
MIN_FOLD_ROWS = 2  # A shuffle needs two rows.

# The row indices of a batch, and their permutation. Each has shape (member_count, row_count).
type BatchIndices = tuple[np.ndarray, np.ndarray]


class PairedBatch(NamedTuple):
    """(x, y) samples the joint distribution, and (x, shuffled_y) the product of its marginals."""

    x: Tensor
    y: Tensor
    shuffled_y: Tensor


class PairedDataModule(LightningDataModule):
    """Serve `PairedBatch`es for training, and hold out whole groups for validation.

    Each epoch has a new row order, and each batch a new shuffle of its own y.

    Args:
        x, y: Arrays, tensors or data frames of shape (rows, columns) or (rows,).
        groups: The group of each row, usually the speaker. By default each row is a group.
        batch_size: The number of rows in a training batch.
        fold_count: One of this many folds is the validation set. None trains on all rows.
        member_count: If given, tensors have shape (member_count, rows, columns), and member m has
            its own row order and holds out fold m % fold_count. A member with fewer rows than
            another repeats some, so that all have the same number of steps.
        standardize: Whether to z-score the columns.
        seed: Determines the folds, the row orders and the shuffles.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        groups: Any = None,
        *,
        batch_size: int = PublishedSettings.batch_size,
        fold_count: int | None = PublishedSettings.folds,
        member_count: int | None = None,
        standardize: bool = True,
        seed: int | np.random.Generator = 0,
    ) -> None:
        super().__init__()
        for name, value, minimum in (
            ("batch_size", batch_size, 2),
            ("fold_count", fold_count, 2),
            ("member_count", member_count, 1),
        ):
            if value is not None and value < minimum:
                raise InputError(f"{name} must be at least {minimum}, not {value!r}.")
        x, y = validate_pair(x, y, min_row_count=MIN_FOLD_ROWS * (fold_count or 1))
        if standardize:
            x, y = compute_z_scores(x), compute_z_scores(y)
        self.dataset = _PairedDataset(x, y, has_member_axis=member_count is not None)
        self.batch_size, self.rng = batch_size, np.random.default_rng(seed)

        group_codes, members = encode_groups(groups, len(x)), range(member_count or 1)
        self.training_rows = [np.arange(len(x)) for _ in members]
        self.validation_rows: list[np.ndarray] = []
        if fold_count is not None:
            folds = assign_folds(group_codes, fold_count, self.rng)
            is_held_out = [folds == member % fold_count for member in members]
            self.training_rows = [np.flatnonzero(~mask) for mask in is_held_out]
            self.validation_rows = [np.flatnonzero(mask) for mask in is_held_out]

    def setup(self, stage: str) -> None:
        _ = self._validation_indices  # Draw them before a checkpoint restores the generator.

    def train_dataloader(self) -> DataLoader:
        batch_count = ceil(max(map(len, self.training_rows)) / self.batch_size)
        return self._build_loader(_EpochSampler(self._draw_training_indices, batch_count))

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self._build_loader(self._validation_indices) if self.validation_rows else []

    def state_dict(self) -> dict[str, Any]:
        return {"rng_state": self.rng.bit_generator.state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state_dict["rng_state"]

    @cached_property
    def _validation_indices(self) -> list[BatchIndices]:
        """The same batches in every epoch, so that the curves reflect the networks alone."""
        if not self.validation_rows:
            return []
        rows = self._permute_rows(self.validation_rows)
        batch_count = ceil(rows.shape[1] / MAX_VALIDATION_BATCH_SIZE)
        return self._add_shuffles(np.array_split(rows, batch_count, axis=1))

    def _draw_training_indices(self) -> list[BatchIndices]:
        rows = self._permute_rows(self.training_rows)
        boundaries = range(self.batch_size, rows.shape[1], self.batch_size)
        return self._add_shuffles(np.hsplit(rows, boundaries))

    def _permute_rows(self, rows_by_member: list[np.ndarray]) -> np.ndarray:
        row_count = max(map(len, rows_by_member))
        return np.stack([np.resize(self.rng.permutation(r), row_count) for r in rows_by_member])

    def _add_shuffles(self, batches: list[np.ndarray]) -> list[BatchIndices]:
        return [(rows, self.rng.permuted(rows, axis=1)) for rows in batches]

    def _build_loader(self, sampler: Sampler[BatchIndices] | list[BatchIndices]) -> DataLoader:
        # Without its own generator, a DataLoader draws from the global one in every epoch.
        return DataLoader(
            self.dataset, sampler=sampler, batch_size=None, generator=torch.Generator()
        )


class _PairedDataset(Dataset[PairedBatch]):
    def __init__(self, x: np.ndarray, y: np.ndarray, *, has_member_axis: bool) -> None:
        self.x, self.y = (np.ascontiguousarray(values, np.float32) for values in (x, y))
        self.has_member_axis = has_member_axis

    def __getitem__(self, index: BatchIndices) -> PairedBatch:
        rows, shuffled_rows = index if self.has_member_axis else (index[0][0], index[1][0])
        arrays = self.x.take(rows, 0), self.y.take(rows, 0), self.y.take(shuffled_rows, 0)
        return PairedBatch(*map(torch.from_numpy, arrays))


class _EpochSampler(Sampler[BatchIndices]):
    def __init__(self, draw_indices: Callable[[], list[BatchIndices]], batch_count: int) -> None:
        self.draw_indices, self.batch_count = draw_indices, batch_count

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[BatchIndices]:
        yield from self.draw_indices()


def encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return integer codes from 0, in order of appearance. Without `groups`, each row has one."""
    if groups is None:
        return np.arange(row_count)
    labels = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"groups has {labels.size} values for {row_count} rows. Pass one per row.")
    return pd.factorize(labels.ravel(), use_na_sentinel=False)[0]


def assign_folds(group_codes: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold. Groups stay whole unless a fold would have too few rows."""
    folds = rng.permutation(group_codes.max() + 1)[group_codes] % fold_count
    if np.bincount(folds, minlength=fold_count).min() >= MIN_FOLD_ROWS:
        return folds
    return rng.permutation(len(group_codes)) % fold_count
