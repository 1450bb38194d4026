"""A directory that commands write to, and the index of the files that hyperbole owns there.

Every command writes through `OutputDirectory`, which never overwrites or deletes a file that is not in that index.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from hyperbole.core.atomic_write import write_atomically
from hyperbole.core.errors import InputError
from hyperbole.store.migrations import find_format1_files

FILE_INDEX = ".hyperbole.json"
_LOCK_FILE = ".lock"
_PARTIAL_FILE_PATTERN = re.compile(r"\..+\.\d+\.partial")
_UNHASHED_FILES = ("runs.json", ".receipt")
"""Internal state, which is validated when it is read and rebuilt when it is damaged."""
FileHashes = dict[str, list[str]]
"""The acceptable hashes of each owned file, by relative POSIX path. A file has two while it is being replaced."""


def _hash_content(name: str, content: str | bytes) -> str:
    """Hash `content` with normalised line endings, since a git checkout may convert them."""
    if name in _UNHASHED_FILES:
        return ""
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:20]


class OutputDirectory:
    """Writes and removes files by relative POSIX name, under an inter-process lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / _LOCK_FILE, blocking=False)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and exclude other commands. The lock is reentrant for this instance.

        Raises:
            InputError: Another command holds the lock, or the directory is not writable.
        """
        is_outermost = not self._lock.is_locked
        lock_path = self.path / _LOCK_FILE
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # Acquiring the lock truncates its file, which is always empty if hyperbole created it.
            if is_outermost and lock_path.is_file() and lock_path.stat().st_size:
                raise self._make_conflict_error(_LOCK_FILE, "was not written by hyperbole")
            acquired_lock = self._lock.acquire()
        except Timeout:
            raise InputError(f"another command is writing to {self.path}. Wait, or give another --out.") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}.") from None
        with acquired_lock:
            if is_outermost:
                self._remove_partial_files()
            yield

    def _remove_partial_files(self) -> None:
        """Remove the temporary files of `write_atomically` that a killed command left."""
        for directory in ("", "runs", "checkpoints", "plots", "rankings"):
            for path in (self.path / directory).glob(".*.partial"):
                if _PARTIAL_FILE_PATTERN.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    def _read_hashes(self) -> FileHashes:
        """Read the file index. Without a valid one, recognise the files by their content, as for format 1."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            file_index = json.loads((self.path / FILE_INDEX).read_bytes())
            hashes = TypeAdapter(FileHashes).validate_python(file_index["files"])
            # The index is untrusted input, and could list a path outside the directory.
            root = self.path.resolve()
            return {name: hashes[name] for name in hashes if (root / name).resolve().is_relative_to(root)}
        return {name: [self._hash_file(name)] for name in find_format1_files(self.path)}

    def _write_hashes(self, hashes: FileHashes) -> None:
        file_index = {"format": 2, "files": hashes}
        write_atomically(self.path / FILE_INDEX, json.dumps(file_index, indent=0, sort_keys=True))

    def _hash_file(self, name: str) -> str:
        return _hash_content(name, b"" if name in _UNHASHED_FILES else (self.path / name).read_bytes())

    def _is_owned(self, name: str, hashes: FileHashes) -> bool:
        return name in hashes and (self.path / name).is_file() and self._hash_file(name) in hashes[name]

    def _is_up_to_date(self, name: str, expected_hashes: list[str]) -> bool:
        if name in _UNHASHED_FILES or not (self.path / name).is_file():
            return False
        return self._hash_file(name) in expected_hashes

    def _make_conflict_error(self, name: str, reason: str) -> InputError:
        return InputError(f"{self.path / name} {reason}, and would be overwritten. Move it, or give another --out.")

    def list_owned_files(self) -> list[str]:
        """Return the names of the files that hyperbole wrote here and that are unchanged since."""
        hashes = self._read_hashes()
        return [name for name in hashes if self._is_owned(name, hashes)]

    def require_writable(self, names: Iterable[str]) -> None:
        """Check, before any long work, that writing `names` would destroy nothing.

        Raises:
            InputError: One of the files exists, and hyperbole did not write it or it was edited since.
        """
        hashes = self._read_hashes()
        for name in names:
            if (self.path / name).exists() and not self._is_owned(name, hashes):
                reason = "was edited after hyperbole wrote it" if name in hashes else "was not written by hyperbole"
                raise self._make_conflict_error(name, reason)

    def write_files(self, files: Mapping[str, str | bytes], remove: Iterable[str] = ()) -> None:
        """Write `files`, and delete those of the names in `remove` that hyperbole owns and is not writing.

        Args:
            files: The content of each file, by relative POSIX name. An identical existing file is not rewritten.
            remove: The relative POSIX names of files that may be obsolete.

        Raises:
            InputError: As `acquire_lock` and `require_writable`. No file is modified in that case.
        """
        new_hashes = {name: [_hash_content(name, content)] for name, content in files.items()}
        with self.acquire_lock():
            hashes = self._read_hashes()
            changed_names = [name for name in files if not self._is_up_to_date(name, new_hashes[name])]
            self.require_writable(changed_names)
            obsolete_names = {name for name in remove if name not in files and self._is_owned(name, hashes)}
            if changed_names:
                # Both versions count as owned until the last write, in case the process is killed.
                pending_hashes = {name: hashes.get(name, []) + new_hashes[name] for name in changed_names}
                self._write_hashes(hashes | pending_hashes)
            for name in changed_names:
                write_atomically(self.path / name, files[name])
            for name in obsolete_names:
                (self.path / name).unlink()
            final_hashes = {name: hashes[name] for name in hashes.keys() - obsolete_names} | new_hashes
            if changed_names or final_hashes != hashes:
                self._write_hashes(final_hashes)
