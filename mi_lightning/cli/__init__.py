"""The commands: train, data and report."""

import atexit
import gc
import logging
import sys

GC_THRESHOLD = 200_000


def main() -> None:
    """Run a job or a sweep. Hydra loads here, so that the other commands start without it."""
    tune_garbage_collector()
    from mi_lightning.cli.train import main

    main()


def tune_garbage_collector() -> None:
    """Collect rarely, and not at exit.

    Imports create up to a million long-lived objects. Collecting among them costs over a second
    during a job, and as much again while the interpreter shuts down.
    """
    gc.set_threshold(GC_THRESHOLD)
    atexit.unregister(_skip_final_collection)
    atexit.register(_skip_final_collection)


def hide_triton() -> None:
    """Make torch load as if its GPU compiler were absent, unless it is loaded already.

    Lightning imports Triton on any device, which makes the final collection necessary.
    """
    if "torch" not in sys.modules:
        sys.modules.setdefault("triton", None)  # ty: ignore[no-matching-overload]
        logging.getLogger("torch.utils.flop_counter").disabled = True  # It warns of the absence.


def _skip_final_collection() -> None:
    # Triton, which CUDA builds of torch import, reports its uncollected objects as leaks.
    if sys.modules.get("triton") is None:
        gc.freeze()
