"""The one scheme by which cached work is keyed and invalidated.

A cache key is a hash of the inputs and of a code version. A code version is a hash of the source
files that do the work and of the versions of the libraries that they call. No constant has to be
incremented by hand, so an edit or an upgrade never serves a stale value.
"""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

KEY_LENGTH = 32
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent


def compute_cache_key(*parts: object) -> str:
    """Hash values that `repr` describes fully: text, bytes, numbers, and containers of those.

    Arrays and data frames abbreviate their `repr`, so pass their bytes.
    """
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:KEY_LENGTH]


@cache
def compute_code_version(*modules: str, libraries: tuple[str, ...] = ()) -> str:
    """Hash the source of `modules` and the installed versions of `libraries`, importing neither.

    Args:
        modules: Dotted names of this package's modules. A subpackage, or "mi_lightning" itself,
            stands for all the modules under it, at any depth.
        libraries: Distribution names, such as "praat-parselmouth".
    """
    sources = []
    for module in modules:
        path = _PACKAGE_DIRECTORY.joinpath(*module.split(".")[1:])
        sources += sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    digests = [hashlib.sha256(source.read_bytes()).digest() for source in sources]
    return compute_cache_key(digests, get_library_versions(*libraries))


def get_library_versions(*libraries: str) -> dict[str, str]:
    """Return the version of each distribution in `libraries` that is installed."""
    versions = {}
    for library in libraries:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
