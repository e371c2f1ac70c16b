"""Read the sample rates of many files, which a job needs before it can analyze the first."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mi_lightning.audio import AudioError
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.parallel import count_workers, create_pool

# With fewer new files, starting the workers takes longer than reading them.
MIN_FILES_FOR_POOL = 64
FILES_PER_DISPATCH = 16


def read_sample_rates[P: str | Path](
    paths: Iterable[P], disk_cache: DiskCache, workers: int | None
) -> dict[P, int]:
    """Return the sample rate in Hz of each of `paths` that is readable."""
    rates: dict[P, int | None] = {}
    for path in paths:
        with suppress(AudioError):
            rates[path] = disk_cache.load_cached_sample_rate(os.path.abspath(path))  # noqa: PTH100
    pending = [path for path, rate in rates.items() if rate is None]
    absolute_paths = map(os.path.abspath, pending)
    if len(pending) >= MIN_FILES_FOR_POOL and (count := count_workers(workers, len(pending))) > 1:
        from joblib import delayed

        pool = create_pool(count, return_as="list", batch_size=FILES_PER_DISPATCH)
        results = pool(delayed(_inspect_file)(path, disk_cache) for path in absolute_paths)
    else:
        results = [_inspect_file(path, disk_cache) for path in absolute_paths]
    rates.update(zip(pending, results, strict=True))
    return {path: rate for path, rate in rates.items() if rate is not None}


def _inspect_file(path: str | Path, disk_cache: DiskCache) -> int | None:
    """Return the sample rate, and also cache the hash that the file's tasks will need."""
    with suppress(AudioError):
        sample_rate = disk_cache.read_sample_rate(path)
        disk_cache.hash_file(path)
        return sample_rate
    return None
