"""Run a Trainer so that it neither sees nor disturbs the program that called it."""

import logging
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mi_lightning.errors import InputError

# Under Slurm, Lightning resumes from any hpc_ckpt_N.ckpt in default_root_dir, so that must not be
# the working directory. This one is created only if a callback of the user's writes to it.
DEFAULT_ROOT_DIRECTORY = "published_training"
LIGHTNING_PACKAGES = ("pytorch_lightning", "lightning_fabric")

type TrainerFactory = Callable[..., Trainer]

# The thread count, the global generator and the log levels are state of the whole process.
_FIT_LOCK = Lock()


def fit_in_isolation[Module: LightningModule](
    build_module: Callable[[], Module],
    datamodule: LightningDataModule,
    *,
    trainer_factory: TrainerFactory,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    max_epochs: int,
    device: torch.device,
    seed: int,
) -> Module:
    """Build a module and fit it, with torch's global generator seeded and afterwards restored.

    Both run on a new thread. There the caller's inference mode, autocast and default device do not
    apply, and Lightning neither installs signal handlers nor turns Ctrl-C into SystemExit.
    torch uses one thread for its kernels, so that sums do not depend on the number of cores.
    """
    with _FIT_LOCK, _silence_lightning(), _limit_torch_threads():
        trainer = _build_trainer(trainer_factory, callbacks, loggers, max_epochs, device)
        with (
            _fork_global_rng(trainer.strategy.root_device, seed),
            ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as executor,
        ):
            module = executor.submit(build_module).result()
            try:
                executor.submit(trainer.fit, module, datamodule=datamodule).result()
            finally:
                trainer.should_stop = True  # After Ctrl-C, the fit is still running.
    return module


def _build_trainer(
    factory: TrainerFactory,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    max_epochs: int,
    device: torch.device,
) -> Trainer:
    """Call `factory` with our defaults. The keywords of a `functools.partial` take precedence."""
    overrides: dict[str, Any] = dict(getattr(factory, "keywords", {}))
    callbacks = [*callbacks, *_convert_to_list(overrides.pop("callbacks", None))]
    loggers = [*loggers, *_convert_to_list(overrides.pop("logger", None))]
    # Without an explicit environment, Lightning joins the caller's Slurm or torchrun job.
    plugins = [LightningEnvironment(), *_convert_to_list(overrides.pop("plugins", None))]
    defaults = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "max_epochs": max_epochs,
        "default_root_dir": DEFAULT_ROOT_DIRECTORY,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,
    }
    try:
        trainer = factory(
            callbacks=callbacks, logger=loggers or False, plugins=plugins, **defaults | overrides
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Invalid trainer settings: {error}") from None
    if trainer.strategy.launcher is not None:
        raise InputError(
            "The published ensemble trains in one process. Remove trainer.devices, "
            "trainer.num_nodes and trainer.strategy, and select the device with `device`."
        )
    return trainer


def _convert_to_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, Sequence) else [value]


@contextmanager
def _fork_global_rng(device: torch.device, seed: int) -> Generator[None]:
    """Seed the CPU and `device` only. `torch.manual_seed` would reseed every GPU of the caller."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


@contextmanager
def _limit_torch_threads() -> Generator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def _silence_lightning() -> Generator[None]:
    loggers = [logging.getLogger(name) for name in LIGHTNING_PACKAGES]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="|".join(LIGHTNING_PACKAGES))
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
