"""Observing which modules and files a user's model reads, through Python's audit events."""

__lazy_modules__ = ["psutil"]

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import cast

import psutil

from hyperbole.core.manifest import UNVERIFIED, hash_file

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_SYSTEM_DIRECTORIES = {Path(path) for path in ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")}
_NATIVE_FORMATS = (".safetensors", ".h5", ".hdf5", ".parquet", ".arrow", ".feather", ".db", ".sqlite", ".duckdb")
"""Formats that libraries open from native code, which raises no audit event."""


@cache
def is_library_directory(directory: Path) -> bool:
    """Return whether `directory` is in the standard library, an installed package, hyperbole or the system."""
    if directory in {_PACKAGE_DIRECTORY, Path(sysconfig.get_path("stdlib")), *_SYSTEM_DIRECTORIES}:
        return True
    if directory.name in ("site-packages", "dist-packages"):
        return True
    if str(directory) in sys.path and any(directory.glob("*.dist-info/RECORD")):  # as after `pip install --target`
        return True
    return directory != directory.parent and is_library_directory(directory.parent)


@cache
def _is_local_file(absolute_path: str) -> bool:
    return not is_library_directory(Path(absolute_path).parent)


def list_local_modules() -> dict[str, str]:
    """Return the file of each imported module that is outside the installed packages, by module name."""
    module_files = {}
    for name, module in sys.modules.copy().items():
        # `isinstance` and `getattr` would load a lazy module.
        if not issubclass(type(module), ModuleType) or "main__" in name:
            continue
        file = object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(file, str) and Path(file).is_absolute() and _is_local_file(file):
            module_files[name] = file
    return module_files


def find_referenced_modules(sources: Iterable[bytes], module_files: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `module_files` that `sources` may use, directly or through one another.

    That is each package whose name is a word in a source, or all of them if `sources` import by a computed name.
    """
    pending_sources = list(sources)
    referenced: dict[str, str] = {}
    if any(re.search(rb"import_module|__import__|sys\.modules", text) for text in pending_sources):
        return dict(module_files)
    while pending_sources:
        words = set(re.findall(rb"[\w\x80-\xff]+", pending_sources.pop()))
        for name, file in module_files.items():
            if name not in referenced and name.partition(".")[0].encode() in words:
                referenced[name] = file
                pending_sources.append(read_source(file))
    return referenced


def read_source(path: str) -> bytes:
    """Return the content of a Python file, or empty bytes for any other path."""
    return Path(path).read_bytes() if path.endswith(".py") and Path(path).is_file() else b""


def is_edited_since_start(path: str) -> bool:
    """Return whether a module's file may differ from what this process imported."""
    return Path(path).is_file() and Path(path).stat().st_mtime > psutil.Process().create_time()


def _get_file_status(path: str) -> tuple[object, ...]:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class FileReads:
    """The files read under one import of a user's model. Later runs share that import and its in-memory caches."""

    hashes: dict[str, str] = field(default_factory=dict)
    """Each file's hash at its first read, by the path that was opened."""
    statuses: dict[str, tuple[object, ...]] = field(default_factory=dict)
    written_paths: set[str] = field(default_factory=set)

    def add_file(self, path: str) -> None:
        """Hash `path`, unless it is known or the model wrote it before reading it."""
        if path not in self.statuses and path not in self.written_paths:
            self.statuses[path] = _get_file_status(path)
            self.hashes[path] = hash_file(path)

    def add_preloaded_modules(self, files: Iterable[str]) -> None:
        """Add modules that the caller imported earlier, which the model uses without raising an event."""
        for file in files:
            self.add_file(file)
            if is_edited_since_start(file):
                self.hashes[file] = UNVERIFIED

    def add_native_files(self, source_path: Path, source: bytes) -> None:
        """Add the files in `_NATIVE_FORMATS` that a module's string literals name."""
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_NATIVE_FORMATS):
                self.add_file(node.value)
                self.add_file(str(source_path.parent / node.value))

    def has_changed_files(self) -> bool:
        """Return whether the inode, size or timestamps of a file have changed since its first read."""
        return any(_get_file_status(path) != status for path, status in self.statuses.copy().items())


_tracked_reads: list[FileReads] = []


def start_tracking() -> FileReads:
    """Attribute all later reads by a user's code to a new `FileReads`."""
    if not _tracked_reads:
        sys.addaudithook(_handle_audit_event)
    _tracked_reads.append(FileReads())
    return _tracked_reads[-1]


def get_hashes_since(first_reads: FileReads) -> dict[str, str]:
    """Return the hashes of `first_reads` and of later imports by concurrent runs. A file's earliest hash is used."""
    start_index = next(index for index, reads in enumerate(_tracked_reads) if reads is first_reads)
    hashes: dict[str, str] = {}
    for reads in reversed(_tracked_reads[start_index:]):
        hashes.update(reads.hashes)
    return hashes


def _is_called_by_model(frame: FrameType | None) -> bool:
    """Return whether the innermost hyperbole frame called a user's code, or is importing it."""
    has_user_frame = False
    while frame is not None:
        module_name = frame.f_globals.get("__name__", "")
        file = frame.f_code.co_filename
        if module_name.partition(".")[0] == "hyperbole":
            return has_user_frame or frame.f_code.co_name == "_import_user_module"
        has_user_frame = has_user_frame or (Path(file).is_absolute() and _is_local_file(file))
        frame = frame.f_back
    return False


def _handle_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    path = os.fsdecode(cast("str | bytes", arguments[0]))
    flags = cast("int", arguments[2])
    reads = _tracked_reads[-1]
    if not _is_local_file(str(Path(path).absolute())) or not _is_called_by_model(sys._getframe().f_back):
        return
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        reads.written_paths.add(path)
    elif path.endswith(".pyc") and Path(path).parent.name == "__pycache__":
        # importlib then reads the source. It trusts bytecode after an edit of equal size within the same second.
        raise FileNotFoundError(path)
    elif path not in reads.statuses:
        reads.add_file(path)
        if path.endswith(".py"):
            with suppress(OSError, SyntaxError, ValueError):
                reads.add_native_files(Path(path), read_source(path))
