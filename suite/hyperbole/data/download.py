"""Resolution of a catalogue entry's files: from `HYPERBOLE_DATA`, from the cache, or by download."""

__lazy_modules__ = ["pooch", "urllib3.exceptions"]

import logging
import os
from pathlib import Path

import pooch
from urllib3.exceptions import MaxRetryError

from hyperbole.core.errors import InputError
from hyperbole.data.catalogue import CatalogueEntry

logger = logging.getLogger(__name__)
_RETRY_COUNT = 2
_TRANSIENT_CLIENT_STATUSES = (408, 429)


class _PermanentDownloadError(Exception):
    """A failure that pooch must not retry."""


class UnreachableError(InputError):
    """A public file is not on this machine and could not be downloaded."""


def fetch_files(entry: CatalogueEntry) -> dict[str, Path]:
    """Return the local path of each file of `entry`, by file name, with its checksum verified.

    Raises:
        InputError: A file in `HYPERBOLE_DATA` has the wrong checksum.
        UnreachableError: A download failed.
    """
    return {name: _find_local_file(entry, name) or _download_file(entry, name) for name in entry.files}


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, digest = checksum.split(":")
    return bool(pooch.file_hash(str(path), algorithm) == digest)


def _find_local_file(entry: CatalogueEntry, file_name: str) -> Path | None:
    """Return the file's path under `HYPERBOLE_DATA`, or None if it is not there."""
    data_directory = os.environ.get("HYPERBOLE_DATA")
    if not data_directory:
        return None
    path = Path(data_directory).expanduser() / entry.name / file_name
    if not path.is_file():
        return None
    if not _has_checksum(path, entry.files[file_name]):
        raise InputError(
            f"{path} is not the published file: its checksum differs. "
            f"Replace it with {entry.base_url}{file_name}, or remove it from HYPERBOLE_DATA."
        )
    return path


def _transfer_file(url: str, output_file: str, registry: pooch.Pooch) -> None:
    """Download `url` once. An unreachable host or a client error is permanent, so an offline run fails at once."""
    try:
        pooch.HTTPDownloader()(url, output_file, registry)
    except OSError as error:
        # requests wraps a failure to connect in MaxRetryError, and an interrupted transfer in other types.
        if error.args and isinstance(error.args[0], MaxRetryError):
            raise _PermanentDownloadError(type(error).__name__) from error
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if 400 <= status < 500 and status not in _TRANSIENT_CLIENT_STATUSES:
            raise _PermanentDownloadError(f"HTTP status {status}") from error
        raise


def _download_file(entry: CatalogueEntry, file_name: str) -> Path:
    """Return the file's path in the cache. It is downloaded if it is absent or has the wrong checksum."""
    cache_root = os.environ.get("HYPERBOLE_CACHE") or pooch.os_cache("hyperbole")
    directory = Path(cache_root).expanduser() / entry.name
    url = entry.base_url + file_name
    if not (directory / file_name).exists():
        logger.info("Downloading %s (%s)", url, entry.credit)
    pooch.get_logger().setLevel(logging.WARNING)
    checksums = {file_name: entry.files[file_name]}
    registry = pooch.Pooch(directory, "", checksums, {file_name: url}, retry_if_failed=_RETRY_COUNT)
    try:
        # pooch writes to a temporary file, and renames it only after verifying its checksum.
        return Path(registry.fetch(file_name, downloader=_transfer_file))
    except _PermanentDownloadError as error:
        reason = str(error)
    except ValueError:
        reason = "its checksum is wrong"
    except OSError as error:
        reason = type(error).__name__
    relative_path = f"{entry.name}/{file_name}"
    raise UnreachableError(
        f"could not download {relative_path} from {url} to {directory} ({reason}). "
        f"To work offline, save it as {relative_path} in a directory and set HYPERBOLE_DATA to that directory."
    )
