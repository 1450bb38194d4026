"""The stored runs of an output directory.

``runs.json`` lists the runs, ``runs/KEY.npz`` holds a run's record, and ``checkpoints/KEY`` holds the training state
of an unfinished run.
"""

import io
import json
import logging
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hyperbole.core.atomic_write import write_atomically
from hyperbole.core.errors import InputError
from hyperbole.core.hashing import compute_fingerprint
from hyperbole.core.manifest import find_changed_files
from hyperbole.core.typing import Array
from hyperbole.store.added_settings import add_missing_settings
from hyperbole.store.output_directory import OutputDirectory
from hyperbole.store.records import FORMAT_VERSION, Index, Record

logger = logging.getLogger(__name__)
INDEX_FILE = "runs.json"
PerQueryArrays = tuple[Array, Array]
"""Metric values of shape [metric_count, query_count], and the length of each query's history."""
_CORRUPTION_ERRORS = (
    ValueError,
    KeyError,
    EOFError,
    BadZipFile,
    NotImplementedError,
    RuntimeError,
    OSError,
    zlib.error,
)


def _parse_json[Schema: (Index, Record)](schema: type[Schema], content: bytes, path: Path) -> Schema:
    """Validate `content`, which was read from `path`, against `schema`.

    Raises:
        InputError: The content has a newer format than `FORMAT_VERSION`.
        ValueError: The content is invalid.
    """
    document = json.loads(content)
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade hyperbole."
        )
    return schema.model_validate(document)


def _read_record_file(path: Path) -> tuple[Record, list[PerQueryArrays]]:
    # Unpickling would execute code from the output directory, which may come from anyone.
    with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
        record = _parse_json(Record, arrays["record"].tobytes(), path)
        per_query = [(arrays[f"values{index}"], arrays[f"activity{index}"]) for index in range(len(record.summaries))]
    return add_missing_settings(record), per_query


class RunStore(OutputDirectory):
    """An output directory with an index of runs, and their records and checkpoints, addressed by run key."""

    def read_index(self) -> Index | None:
        """Return the index, migrated to the current format, or None if it is missing or corrupt.

        Raises:
            InputError: The index has a newer format.
        """
        path = self.path / INDEX_FILE
        if not path.is_file():
            return None
        try:
            index = _parse_json(Index, path.read_bytes(), path)
        except InputError:
            raise
        except ValueError:
            logger.warning("%s is damaged. Running the study again rebuilds it from the stored runs.", path)
            return None
        if index.format == 1:
            runs = [run.model_copy(update={"study": index.study}) for run in index.runs]
            return Index(study=index.study, runs=runs)
        return index

    def write_index(self, index: Index) -> None:
        """Replace ``runs.json`` with `index`."""
        self.write_files({INDEX_FILE: index.model_dump_json()})

    def _get_record_path(self, key: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", key):
            raise InputError(f"{self.path / INDEX_FILE} has the key {key!r}, which is not a hash.")
        return self.path / "runs" / f"{key}.npz"

    def _get_checkpoint_path(self, key: str) -> Path:
        return self.path / "checkpoints" / self._get_record_path(key).stem

    def read_checkpoint(self, key: str) -> bytes:
        """Return the checkpoint of the run `key`, or empty bytes if it has none."""
        path = self._get_checkpoint_path(key)
        return path.read_bytes() if path.is_file() else b""

    def save_checkpoint(self, key: str, content: bytes) -> None:
        """Replace the checkpoint of the run `key` atomically."""
        write_atomically(self._get_checkpoint_path(key), content)

    def remove_checkpoints(self, keys: Iterable[str]) -> None:
        """Delete the checkpoints of `keys`, and their directory if it is then empty."""
        for key in keys:
            self._get_checkpoint_path(key).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / "checkpoints").rmdir()

    def save_record(self, record: Record, per_query: Sequence[PerQueryArrays]) -> None:
        """Store `record` atomically, and delete its checkpoint unless the run failed.

        Args:
            record: The run's record.
            per_query: One entry for each of `record.summaries`.
        """
        arrays = {"record": np.frombuffer(record.model_dump_json().encode(), dtype=np.uint8)}
        for index, (metric_values, history_lengths) in enumerate(per_query):
            arrays[f"values{index}"] = metric_values.astype(np.float32)
            arrays[f"activity{index}"] = history_lengths.astype(np.int32)
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
        write_atomically(self._get_record_path(record.key), buffer.getvalue())
        if record.error is None:
            self.remove_checkpoints([record.key])

    def load_record(self, key: str) -> tuple[Record, list[PerQueryArrays]] | None:
        """Return the record of the run `key` and its per-query values, or None if it is missing or corrupt.

        Raises:
            InputError: `key` is not hexadecimal, or the record has a newer format.
        """
        path = self._get_record_path(key)
        if not path.is_file():
            return None
        try:
            record, per_query = _read_record_file(path)
            if record.key == key:
                return record, per_query
        except InputError:
            raise
        except _CORRUPTION_ERRORS:
            pass
        logger.warning("%s is damaged, and counts as missing.", path)
        return None

    def archive_record(self, record: Record) -> None:
        """Move `record`, whose manifest is stale, to ``runs/superseded/``, so that its key can be run again."""
        archive_directory = self.path / "runs" / "superseded"
        archive_directory.mkdir(exist_ok=True)
        content_hash = compute_fingerprint(record.model_dump_json())
        self._get_record_path(record.key).replace(archive_directory / f"{record.key}-{content_hash}.npz")

    def load_reusable_record(self, key: str, study_directory: Path) -> tuple[Record, list[PerQueryArrays]] | None:
        """Return the result of `load_record`, or archive the record and return None if its manifest is stale.

        Args:
            key: The run's key.
            study_directory: The directory that the manifest's paths are relative to.
        """
        stored_run = self.load_record(key)
        if stored_run is None:
            return None
        record, _ = stored_run
        if find_changed_files(record.manifest, study_directory):
            self.archive_record(record)
            return None
        return stored_run
