"""The five published estimates: MINE, CLUB, their difference, KSG and the blend."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from mi_lightning.devices import select_device
from mi_lightning.errors import InputError
from mi_lightning.estimators.ksg import compute_ksg, preprocess_pair
from mi_lightning.estimators.published.callbacks import (
    CurveRecorder,
    DeltaEarlyStopping,
    LastEpochsAveraging,
)
from mi_lightning.estimators.published.datamodule import PairedDataModule, encode_groups
from mi_lightning.estimators.published.modules import CLUB, MINE, Ensemble
from mi_lightning.estimators.published.networks import (
    ConcatCritic,
    CriticFactory,
    initialize_linear_layers,
)
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.estimators.published.trainer import TrainerFactory, fit_in_isolation


@dataclass(frozen=True)
class PublishedEstimates:
    """The published estimates, in nats.

    Attributes:
        clamped: The fraction of CLUB's predicted variances that equal a clamp limit.
        history: MINE and CLUB by `epoch`, from 1, and `member`, from 0.
    """

    mine: float
    club: float
    delta: float
    ksg: float
    final: float
    clamped: float
    history: pd.DataFrame = field(repr=False, compare=False)


def fit_published(
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    seed: int = 0,
    held_out: bool = True,
    settings: PublishedSettings | None = None,
    device: str = "auto",
    critic: CriticFactory | None = None,
    callbacks: Iterable[Callback] = (),
    trainer: TrainerFactory = Trainer,
    loggers: Iterable[Logger] = (),
) -> PublishedEstimates:
    """Train the published ensemble on two numeric variables, and blend its estimates with KSG.

    Args:
        groups: The group of each row, usually the speaker.
        held_out: Whether to score each member on groups that it was not trained on. If false,
            follow the paper: score on the training rows, and average KSG over bootstrap samples.
        critic: Builds each member's MINE critic from (x_dim, y_dim). The default is `ConcatCritic`.
        callbacks: Additional callbacks. A `DeltaEarlyStopping` or `LastEpochsAveraging` replaces
            the one that `settings` defines. Pass new instances to each call.
        trainer: Builds the Trainer, for example `functools.partial(Trainer, precision=64)`.
        loggers: Lightning loggers, which receive the records of `CurveRecorder` during training.
    """
    settings = settings or PublishedSettings()
    torch_device = torch.device(select_device(device, prefer_gpu=False))
    x, y = preprocess_pair(x, y, min_row_count=settings.min_row_count)
    group_codes = encode_groups(groups, len(x))
    if not (x.size and y.size):
        return PublishedEstimates(*[0.0] * 6, history=CurveRecorder(0.0).build_history_frame())

    rng = np.random.default_rng(seed)
    if held_out:
        rows = np.sort(rng.permutation(len(x))[: settings.max_rows])
        x, y, group_codes = x[rows], y[rows], group_codes[rows]
        ksg = compute_ksg(x, y, settings.k)
    else:
        bootstrap_samples = rng.integers(len(x), size=(settings.resamples, len(x)))
        ksg = fmean(compute_ksg(x[rows], y[rows], settings.k) for rows in bootstrap_samples)

    datamodule = PairedDataModule(
        x,
        y,
        group_codes,
        batch_size=settings.batch_size,
        fold_count=settings.folds if held_out else None,
        member_count=settings.members,
        standardize=False,
        seed=rng,
    )
    torch_seed, recorder = int(rng.integers(2**63)), CurveRecorder(ksg)
    callbacks = _add_default_callbacks(list(callbacks), settings, held_out=held_out)
    ensemble = fit_in_isolation(
        partial(_build_ensemble, x.shape[1], y.shape[1], critic, settings, held_out, torch_seed),
        datamodule,
        trainer_factory=trainer,
        callbacks=[recorder, *callbacks],
        loggers=list(loggers),
        max_epochs=settings.epochs,
        device=torch_device,
        seed=torch_seed,
    )

    averaging = next(each for each in callbacks if isinstance(each, LastEpochsAveraging))
    if averaging.mine is None or averaging.club is None:
        raise InputError("Training ended before any epoch was scored. Raise the trainer's limits.")
    club, delta, final = blend_estimates(averaging.mine, averaging.club, ksg, settings)
    with torch.autocast("cpu", enabled=False):
        inputs = torch.from_numpy(x).to(ensemble.dtype)
        clamped = fmean(
            pair[1].compute_clamped_fraction(inputs) for pair in ensemble.pairs.values()
        )
    history = recorder.build_history_frame()
    return PublishedEstimates(averaging.mine, club, delta, ksg, final, clamped, history)


def blend_estimates(
    mine: float, club: float, ksg: float, settings: PublishedSettings
) -> tuple[float, float, float]:
    """Return max(CLUB, MINE), delta = max(CLUB, MINE) - MINE, and the published `final`.

    final = (1 - w) * (MINE + CLUB) / 2 + w * KSG, where w increases with a large delta.
    """
    club = max(club, mine)
    delta, weight = club - mine, settings.ksg_weight
    if delta > settings.ksg_weight_from:
        weight = min(settings.max_ksg_weight, weight + settings.ksg_weight_slope * delta)
    return club, delta, (1 - weight) * (mine + club) / 2 + weight * ksg


def _add_default_callbacks(
    callbacks: list[Callback], settings: PublishedSettings, *, held_out: bool
) -> list[Callback]:
    plateau_epochs = settings.level_epochs if held_out else None
    defaults = [
        DeltaEarlyStopping(
            settings.stop_delta, settings.stop_patience, plateau_epochs, settings.level_rise
        ),
        LastEpochsAveraging(settings.last_epochs),
    ]
    missing = [d for d in defaults if not any(isinstance(each, type(d)) for each in callbacks)]
    return [*missing, *callbacks]


def _build_ensemble(
    x_dim: int,
    y_dim: int,
    critic: CriticFactory | None,
    settings: PublishedSettings,
    held_out: bool,
    seed: int,
) -> Ensemble:
    if isinstance(critic, torch.nn.Module):
        raise InputError(
            "Each ensemble member needs its own critic. Pass the class, or a function of "
            f"(x_dim, y_dim), not an instance of {type(critic).__name__}."
        )
    if getattr(critic, "func", critic) is ConcatCritic:
        widths = {"hidden_dim": settings.hidden, "negative_slope": settings.leaky_slope}
        critic = partial(ConcatCritic, **widths | getattr(critic, "keywords", {}))
    pairs = [
        (MINE(x_dim, y_dim, critic, **asdict(settings)), CLUB(x_dim, y_dim, **asdict(settings)))
        for _ in range(settings.members)
    ]
    generator = torch.Generator().manual_seed(seed)
    critics = [mine.critic for mine, _ in pairs if type(mine.critic) is ConcatCritic]
    initialize_linear_layers(critics, generator)
    initialize_linear_layers(
        [mlp for _, club in pairs for mlp in club.conditional.children()], generator
    )
    return Ensemble(pairs, settings, held_out=held_out).float()
