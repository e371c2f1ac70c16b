"""Callbacks that act on the MINE and CLUB estimates of each epoch."""

import logging
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_warn

from mi_lightning.errors import InputError
from mi_lightning.estimators.published.modules import Ensemble
from mi_lightning.estimators.published.settings import PublishedSettings

BOUND_NAMES = ("mine", "club")
HISTORY_DTYPES = {"epoch": int, "member": int, "mine": float, "club": float}
# exp(88) is the limit of float32. No sample supports a MINE estimate of this magnitude.
MAX_MINE_NATS = 88.0

# One epoch's estimates, keyed by bound name.
type Scores = dict[str, float]


class ScoreCallback(Callback):
    """Record the metrics PREFIX/mine and PREFIX/club after each epoch.

    PREFIX is "val", or "train" if there is no validation. An `Ensemble` has one prefix per member.

    Attributes:
        history: For each prefix, the scores of every epoch.
    """

    def __init__(self) -> None:
        self.history: dict[str, list[Scores]] = {}

    def on_scores(
        self, trainer: Trainer, pl_module: LightningModule, scores: dict[str, Scores]
    ) -> None:
        """Handle the latest scores of each prefix, which `history` already includes."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._record_scores(trainer, pl_module, "val")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not any(trainer.num_val_batches):
            self._record_scores(trainer, pl_module, "train")

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def _record_scores(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        metrics, scores = trainer.callback_metrics, {}
        for prefix in pl_module.active_members if isinstance(pl_module, Ensemble) else [stage]:
            keys = {name: key for name in BOUND_NAMES if (key := f"{prefix}/{name}") in metrics}
            if not keys:
                raise InputError(
                    f"{type(self).__name__} needs the metric {prefix}/mine or {prefix}/club, but "
                    f"the module logged: {', '.join(metrics) or 'nothing'}."
                )
            scores[prefix] = {name: metrics[key].item() for name, key in keys.items()}
            self.history.setdefault(prefix, []).append(scores[prefix])
        if scores:
            self.on_scores(trainer, pl_module, scores)


class DeltaEarlyStopping(ScoreCallback):
    """Stop once delta = CLUB - MINE has been below `threshold` for `patience` consecutive epochs.

    The module must log both val/mine and val/club. The members of an `Ensemble` stop one by one.

    Args:
        threshold: The limit of delta, in nats.
        patience: The number of epochs.
        plateau_epochs: Untrained networks also have a small delta. If this is given, training
            continues until neither estimate has set a new maximum for this many epochs.
        min_improvement: The margin, in nats, by which a new maximum must exceed the previous one.
    """

    def __init__(
        self,
        threshold: float = PublishedSettings.stop_delta,
        patience: int = PublishedSettings.stop_patience,
        plateau_epochs: int | None = None,
        min_improvement: float = PublishedSettings.level_rise,
    ) -> None:
        super().__init__()
        _validate_epoch_counts(patience=patience, plateau_epochs=plateau_epochs)
        self.threshold, self.patience = threshold, patience
        self.plateau_epochs, self.min_improvement = plateau_epochs, min_improvement

    def on_scores(
        self, trainer: Trainer, pl_module: LightningModule, scores: dict[str, Scores]
    ) -> None:
        if any(len(latest) < len(BOUND_NAMES) for latest in scores.values()):
            rank_zero_warn("DeltaEarlyStopping has no effect unless both MINE and CLUB are logged.")
            return
        converged = {prefix for prefix in scores if self.has_converged(self.history[prefix])}
        if isinstance(pl_module, Ensemble):
            pl_module.stopped_members |= converged
        trainer.should_stop |= trainer.strategy.reduce_boolean_decision(converged == set(scores))

    def has_converged(self, history: list[Scores]) -> bool:
        """Apply the stopping rule to the scores of every epoch so far."""
        deltas = [scores["club"] - scores["mine"] for scores in history[-self.patience :]]
        if len(deltas) < self.patience or not all(delta < self.threshold for delta in deltas):
            return False
        if self.plateau_epochs is None:
            return True
        values = np.array([[scores[name] for name in BOUND_NAMES] for scores in history])
        earlier, recent = values[: -self.plateau_epochs], values[-self.plateau_epochs :]
        return len(earlier) > 0 and bool((recent <= earlier.max(0) + self.min_improvement).all())


class LastEpochsAveraging(ScoreCallback):
    """Average each estimate over the last `epoch_count` epochs, and then over ensemble members."""

    def __init__(self, epoch_count: int = PublishedSettings.last_epochs) -> None:
        super().__init__()
        _validate_epoch_counts(epoch_count=epoch_count)
        self.epoch_count = epoch_count

    @property
    def mine(self) -> float | None:
        """The averaged MINE estimate in nats, or None if none was logged."""
        return self._compute_average("mine")

    @property
    def club(self) -> float | None:
        """The averaged CLUB estimate in nats, or None if none was logged."""
        return self._compute_average("club")

    def _compute_average(self, name: str) -> float | None:
        means = [
            fmean(scores[name] for scores in history[-self.epoch_count :])
            for history in self.history.values()
            if name in history[-1]
        ]
        return fmean(means) if means else None


class CurveRecorder(ScoreCallback):
    """Send an ensemble's curves to the Trainer's loggers after each epoch, and detect divergence.

    A record has the keys epoch (from 1), curve/ksg, and mine, club and delta under member_N/ for
    each active member and under curve/ for their mean. Callbacks can monitor the same keys.
    """

    def __init__(self, ksg: float) -> None:
        super().__init__()
        self.ksg = ksg
        self.records: list[tuple[int, int, float, float]] = []
        self.failed_loggers: list[Logger] = []

    def on_scores(
        self, trainer: Trainer, pl_module: LightningModule, scores: dict[str, Scores]
    ) -> None:
        epoch, curves = trainer.current_epoch + 1, {"curve/ksg": self.ksg}
        for member, latest in scores.items():
            mine, club = latest["mine"], latest["club"]
            if not (abs(mine) < MAX_MINE_NATS and isfinite(club)):
                raise InputError(
                    f"Training diverged in epoch {epoch}: MINE is {mine:.3g} and CLUB is "
                    f"{club:.3g}. Lower learning_rate."
                )
            self.records.append((epoch, list(self.history).index(member), mine, club))
            curves |= {f"{member}/mine": mine, f"{member}/club": club}
            curves[f"{member}/delta"] = club - mine
        for name in (*BOUND_NAMES, "delta"):
            curves[f"curve/{name}"] = fmean(curves[f"{member}/{name}"] for member in scores)
        values = torch.tensor(list(curves.values()))
        trainer.callback_metrics.update(zip(curves, values, strict=True))
        for logger in trainer.loggers:
            if logger not in self.failed_loggers:
                self._log_curves(logger, curves, epoch)

    def build_history_frame(self) -> pd.DataFrame:
        """Return one row per epoch and active member, with the columns of `HISTORY_DTYPES`."""
        return pd.DataFrame(self.records, columns=pd.Index(HISTORY_DTYPES)).astype(HISTORY_DTYPES)

    def _log_curves(self, logger: Logger, curves: dict[str, float], epoch: int) -> None:
        try:
            logger.log_metrics({"epoch": epoch} | curves, step=epoch)
            logger.save()
        except Exception as error:  # noqa: BLE001 - a tracking service must not abort the fit.
            self.failed_loggers.append(logger)
            logging.getLogger(__name__).warning(
                "%s failed in epoch %d and receives no further curves: %s",
                *(type(logger).__name__, epoch, error),
            )


def _validate_epoch_counts(**epoch_counts: int | None) -> None:
    for name, value in epoch_counts.items():
        if value is not None and value < 1:
            raise InputError(f"{name} must be at least 1, not {value!r}.")
