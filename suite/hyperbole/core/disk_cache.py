"""A cache of results that several runs need, such as a split, shared by the processes of one machine.

The cache is a private temporary directory that exists for one command. Outside a command, nothing is cached.
"""

import hashlib
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

_DIRECTORY_PREFIX = "hyperbole-shared-"
_MARKER_NAME = "in-use"
_MAX_BYTES = 2 * 2**30
cache_directory: ContextVar[Path | None] = ContextVar("cache_directory", default=None)


@contextmanager
def open_disk_cache() -> Iterator[None]:
    """Enable `get_or_compute`'s cache inside the block, and delete the cache on exit."""
    _remove_orphaned_caches()
    with TemporaryDirectory(prefix=_DIRECTORY_PREFIX, ignore_cleanup_errors=True) as directory:
        marker = Path(directory, _MARKER_NAME)
        token = cache_directory.set(Path(directory))
        try:
            with FileLock(marker.with_suffix(".lock")):
                marker.touch()
                yield
        finally:
            cache_directory.reset(token)


def _remove_orphaned_caches() -> None:
    """Delete the cache directories whose lock is free, which killed processes left."""
    for marker in Path(gettempdir()).glob(f"{_DIRECTORY_PREFIX}*/{_MARKER_NAME}"):
        with suppress(OSError), FileLock(marker.with_suffix(".lock"), blocking=False):
            shutil.rmtree(marker.parent)


def get_or_compute[T](inputs: object, compute: Callable[[], T]) -> T:
    """Return the cached result of `compute`, or call it and cache the result.

    Args:
        inputs: A picklable value. With the qualified name of `compute`, it forms the cache key.
        compute: A function that depends only on `inputs`, and does not advance a global random generator.
    """
    directory = cache_directory.get()
    if directory is None:
        return compute()
    key = pickle.dumps((compute.__module__, compute.__qualname__, inputs))
    path = directory / hashlib.sha256(key).hexdigest()
    with ExitStack() as locks:
        with suppress(OSError):  # The entry does not exist yet, or the disk is full.
            locks.enter_context(FileLock(path.with_suffix(".lock")))
            return pickle.loads(path.read_bytes())
        result = compute()
        with suppress(OSError):
            _write_entry(path, result)
        return result


def _write_entry(path: Path, value: object) -> None:
    """Pickle `value` to `path`, unless the cache has reached `_MAX_BYTES` or the disk is nearly full."""
    used_bytes = sum(file.stat().st_size for file in path.parent.iterdir())
    free_bytes = shutil.disk_usage(path.parent).free
    if used_bytes >= min(_MAX_BYTES, free_bytes - _MAX_BYTES):
        return
    temporary_path = path.with_suffix(".partial")
    with temporary_path.open("wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    temporary_path.replace(path)
