"""Resolve the `device` setting to a torch device."""

import re

from mi_lightning.errors import InputError


def select_device(name: str, *, prefer_gpu: bool) -> str:
    """Return the torch device for "auto", "cpu", "cuda", "cuda:N" or "mps".

    Args:
        prefer_gpu: Whether "auto" selects a GPU if there is one. Pass False for networks so small
            that launching their kernels takes longer than running them.
    """
    name = str(name)  # A torch.device converts to its name.
    check_device(name)
    if name == "cpu" or (name == "auto" and not prefer_gpu):
        return "cpu"

    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    gpus += ["mps"] if torch.backends.mps.is_available() else []
    if name == "auto":
        return gpus[0] if gpus else "cpu"
    requested = "cuda:0" if name == "cuda" else name
    if requested not in gpus:
        choices = ", ".join(["auto", "cpu", *gpus])
        raise InputError(f"PyTorch finds no device {name!r} here. Set device to one of: {choices}.")
    return requested


def check_device(name: str) -> None:
    """Raise InputError unless `name` has the form of a device. Does not import torch."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"There is no device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
