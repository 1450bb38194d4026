"""The user's files that a run read, with their hashes. A stored run is reused only while they are unchanged."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

Manifest = dict[str, str]
"""Hashes by POSIX path. A path that starts with ``./`` is relative to the working directory, as the model opened it.
Every other path is relative to the study file's directory, so that a project can be moved."""
MISSING = "missing"
"""The hash of a file that the model tried to open, and that did not exist."""
UNVERIFIED = "unverified"
"""The hash of a module whose file may differ from the code in memory. It equals no file's hash."""


def hash_file(path: str | Path) -> str:
    """Return the hash of a regular file's content, or `MISSING`."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 - `Path` raises on a long name in 3.12
        return MISSING
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def build_manifest(hashes: Mapping[str, str], study_directory: Path) -> Manifest:
    """Convert hashes by absolute or relative path into a manifest."""
    manifest = {}
    for path, file_hash in sorted(hashes.items()):
        if Path(path).is_absolute():
            manifest[Path(os.path.relpath(path, study_directory)).as_posix()] = file_hash
        else:
            manifest[f"./{Path(path).as_posix()}"] = file_hash
    return manifest


def find_changed_files(manifest: Manifest | None, study_directory: Path) -> list[str]:
    """Return the paths in `manifest` whose files now have another hash."""
    changed_paths = []
    for path, expected_hash in (manifest or {}).items():
        resolved_path = path if path.startswith("./") else study_directory / path
        if hash_file(resolved_path) != expected_hash:
            changed_paths.append(path)
    return changed_paths
