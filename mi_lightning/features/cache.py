"""Results on disk, keyed by the content of a recording and by the settings that produced them.

Each entry is one file with a checksum, written atomically. So a killed process leaves no partial
entry, parallel jobs can share a directory, and a damaged entry is recomputed.
"""

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from mi_lightning import audio
from mi_lightning.cache import compute_cache_key, compute_code_version
from mi_lightning.files import get_cache_directory, write_file_atomically

CHECKSUM_BYTES = 4
# The resolution of file times, for file systems that do and do not record fractions of a second.
FINE_TICK_SECONDS, COARSE_TICK_SECONDS = 0.05, 2.0


class DiskCache:
    """Bytes by key, in the subdirectory `name` of `cache_dir`."""

    def __init__(self, cache_dir: str | Path | None, name: str) -> None:
        self._root = get_cache_directory(cache_dir)
        self._directory = self._root / name
        self._file_cache = self if name == "files" else DiskCache(self._root, "files")

    def read_entry(self, key: str) -> bytes | None:
        """Return an entry, or None if it is absent or damaged."""
        try:
            # Constructing a Path would cost more than the read.
            with open(self._get_path(key), "rb", buffering=0) as file:  # noqa: PTH123
                entry = file.read()
        except OSError:
            return None
        checksum, value = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
        return value if checksum == _compute_checksum(key, value) else None

    def write_entry(self, key: str, value: bytes) -> None:
        """Store an entry. A full or read-only disk only disables caching, and is logged once."""
        try:
            with write_file_atomically(Path(self._get_path(key))) as temporary_path:
                temporary_path.write_bytes(_compute_checksum(key, value) + value)
        except OSError as error:
            _warn_unwritable(self._root, error.strerror)

    def hash_file(self, path: str | Path) -> str:
        """Return the SHA-256 of a file's bytes, reading them only if the file has changed.

        Raises:
            AudioError: If the file cannot be read.
        """

        def compute_hash() -> str:
            with audio.translate_audio_errors(), Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return self._cache_by_status(path, "sha256", compute_hash)

    def read_sample_rate(self, path: str | Path) -> int:
        """Return a file's sample rate, opening it only if it has changed. Raises AudioError."""
        name = _get_decoder_version()
        return int(self._cache_by_status(path, name, lambda: str(audio.read_sample_rate(path))))

    def load_cached_sample_rate(self, path: str | Path) -> int | None:
        """Return a file's sample rate if it is cached. Raises AudioError."""
        key = _compute_status_key(path, _get_decoder_version(), audio.stat_regular_file(path))
        return int(cached) if (cached := self._file_cache.read_entry(key)) else None

    @contextmanager
    def acquire_lock(self, key: str, *, blocking: bool) -> Generator[bool]:
        """Lock an entry against other processes. Yields False if another process holds the lock.

        The operating system releases the lock of a process that dies. Where locking is
        unsupported this yields True, since at worst an entry is computed twice.
        """
        from filelock import FileLock, Timeout

        # Keys share 4,096 lock files, so that their number does not grow with the cache.
        lock = FileLock(self._root / "locks" / key[:3], fallback_to_soft=False)
        with ExitStack() as stack:
            is_acquired = True
            with suppress(OSError, NotImplementedError):
                try:
                    stack.enter_context(lock.acquire(blocking=blocking))
                except Timeout:
                    is_acquired = False
            yield is_acquired

    def _cache_by_status(self, path: str | Path, name: str, compute: Callable[[], str]) -> str:
        """Return `compute()`, cached for as long as the inode, size and times of `path` last."""
        status = audio.stat_regular_file(path)
        change_time, key = status.st_ctime_ns, _compute_status_key(path, name, status)
        if cached := self._file_cache.read_entry(key):
            return cached.decode()
        # Within one tick of the file system's clock, a file could change again undetected.
        tick = FINE_TICK_SECONDS if change_time % 10**9 else COARSE_TICK_SECONDS
        is_stable = time.time() - change_time / 1e9 > tick
        value = compute()
        if is_stable:
            self._file_cache.write_entry(key, value.encode())
        return value

    def _get_path(self, key: str) -> str:
        return f"{self._directory}/{key[:2]}/{key}"


def _compute_status_key(path: str | Path, name: str, status: os.stat_result) -> str:
    return compute_cache_key(
        name, os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def _get_decoder_version() -> str:
    return compute_code_version("mi_lightning.audio", libraries=("av",))


def _compute_checksum(key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)


@cache
def _warn_unwritable(directory: Path, reason: str) -> None:
    logging.getLogger(__name__).warning(
        "Cannot write to the cache in %s: %s. The results are correct, but will be recomputed "
        "next time. Free some space, or set cache_dir.",
        directory,
        reason,
    )
