"""The configuration and cache directories, and atomic file writes."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# A wheel holds the configs inside the package. A checkout keeps them beside it.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf"
    if (_PACKAGE_DIRECTORY / "conf").is_dir()
    else _PACKAGE_DIRECTORY.parent / "conf"
)


def get_cache_directory(cache_dir: str | Path | None) -> Path:
    """Return `cache_dir` as an absolute path, or the user's cache directory if it is None."""
    if cache_dir is None:
        return user_cache_path("mi-lightning")
    return Path(cache_dir).expanduser().resolve()


@contextmanager
def write_file_atomically(path: Path) -> Generator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
