"""Decompression of an input file into a scratch directory."""

import bz2
import gzip
import lzma
import re
import shutil
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path, PurePath
from zipfile import ZipFile

from hyperbole.core.errors import InputError

_STREAM_OPENERS: dict[str, Callable[[Path], BufferedIOBase]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")
_UNSUPPORTED_SUFFIXES = (".tar", ".tgz", ".7z", ".rar", ".zst")
_IGNORED_MEMBER = re.compile(r"/$|(^|/)(\.|__MACOSX|readme)", re.IGNORECASE)
_MAX_DEPTH = 4


def decompress_file(path: Path, scratch_directory: Path) -> tuple[Path, str]:
    """Return the path of the decompressed content, and the lower-case suffix of its original name.

    Scratch files have fixed names, so no input name can collide with one.
    """
    name = PurePath(path.name)
    for depth in range(_MAX_DEPTH):
        suffix = name.suffix.lower()
        if suffix in _SPREADSHEET_SUFFIXES:
            raise InputError("it is a spreadsheet. Save it as CSV in UTF-8.")
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise InputError(f"{suffix} archives are not supported. Extract it, and specify the data file.")
        if suffix != ".zip" and suffix not in _STREAM_OPENERS:
            return path, suffix
        target = scratch_directory / f"decompressed-{depth}"
        try:
            name = _extract_member(path, target) if suffix == ".zip" else _decompress_stream(path, name, target)
        except InputError:
            raise
        except Exception as error:  # Each codec has its own exception types, and they share no base class.
            raise InputError(f"it cannot be decompressed ({error}). Extract it, and specify the data file.") from None
        path = target
    raise InputError(f"it has {_MAX_DEPTH} or more nested archives. Extract it, and specify the data file.")


def _extract_member(path: Path, target: Path) -> PurePath:
    """Copy the only data member of the zip file `path` to `target`, and return the member's name."""
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _IGNORED_MEMBER.search(name)]
        if len(names) != 1:
            raise InputError(f"it contains {len(names)} files. Extract it, and specify the data file.")
        with archive.open(names[0]) as source, target.open("wb") as output:
            shutil.copyfileobj(source, output)
    return PurePath(names[0])


def _decompress_stream(path: Path, name: PurePath, target: Path) -> PurePath:
    """Decompress `path` to `target`, and return `name` without its compression suffix."""
    with _STREAM_OPENERS[name.suffix.lower()](path) as source, target.open("wb") as output:
        shutil.copyfileobj(source, output)
    return PurePath(name.stem)
