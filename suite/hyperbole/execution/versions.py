"""The identity of the installed software, for the run cache stamp and the validation of Dask workers."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from hyperbole.core.hashing import compute_fingerprint

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def hash_source_tree(directory: Path) -> str:
    """Hash the relative path and the text of every Python file below `directory`, with normalised line endings."""
    sources = {path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in directory.rglob("*.py")}
    return compute_fingerprint(*(f"{name}\0{sources[name]}" for name in sorted(sources)))


@cache
def get_software_versions() -> dict[str, str]:
    """Return the hash of hyperbole's whole source, and the versions of torch and RecBole, by package name."""
    return {
        "hyperbole": hash_source_tree(_PACKAGE_DIRECTORY),
        "torch": version("torch"),
        "recbole": version("recbole"),
    }
