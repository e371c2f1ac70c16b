"""Downloading the corpora that need no application."""

from pathlib import Path
from zipfile import ZipFile

import pooch

from mi_lightning.corpora.disk import write_directory_atomically
from mi_lightning.errors import InputError


def download_archive(url: str, checksum: str, directory: Path) -> None:
    """Download and verify a zip file, and extract it as `directory`, which must be absent or empty.

    The archive is kept until extraction succeeds, so a full disk does not cost a second download.
    """
    pooch.get_logger().setLevel("WARNING")
    archive_path = directory.with_name(f".{directory.name}.zip")
    try:
        pooch.retrieve(
            url,
            checksum,
            archive_path.name,
            archive_path.parent,
            downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=2**16),  # ty: ignore[invalid-argument-type]
        )
    except ValueError:
        raise InputError(f"The file from {url} has the wrong checksum, and was deleted.") from None
    except OSError as error:
        response = getattr(error, "response", None)
        cause = error.strerror or type(error).__name__
        cause = cause if response is None else f"HTTP status {response.status_code}"
        raise InputError(f"{url} could not be downloaded: {cause}.") from None
    with write_directory_atomically(directory) as temporary_path, ZipFile(archive_path) as archive:
        # zipfile confines every member to the directory, and creates no symbolic links.
        archive.extractall(temporary_path)
    archive_path.unlink()
