"""The public data sets that are known by name."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources


@dataclass(frozen=True)
class CatalogueEntry:
    """One table of `catalogue.toml`."""

    name: str
    description: str
    credit: str
    layout: str
    base_url: str = ""
    files: dict[str, str] = field(default_factory=dict)
    """Checksums as `algorithm:digest`, by file name under `base_url`."""
    note: str = ""


@cache
def load_catalogue() -> dict[str, CatalogueEntry]:
    """Return the catalogue's entries by name."""
    text = resources.files("hyperbole.data").joinpath("catalogue.toml").read_text("utf-8")
    entries = tomllib.loads(text)
    return {name: CatalogueEntry(name, **entry) for name, entry in entries.items()}
