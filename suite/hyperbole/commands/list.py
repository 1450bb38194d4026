"""The `list` command: the built-in studies, models, data sets and papers. It does not import torch."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from hyperbole.core.settings import read_toml
from hyperbole.data.catalogue import load_catalogue
from hyperbole.models import MODELS
from hyperbole.recbole_adapter.registry import UNSUPPORTED_MODELS, list_recbole_models
from hyperbole.reports.claims.schema import list_builtin_papers
from hyperbole.studies.schema import list_builtin_studies

_LINE_WIDTH = 100
_NAME_COLUMN_WIDTH = 25


def _read_descriptions(paths: Mapping[str, Path]) -> dict[str, str]:
    return {name: str(read_toml(path)["description"]) for name, path in paths.items()}


def _describe_recbole_models() -> dict[str, str]:
    modules = {name: module for name, module in list_recbole_models().items() if name not in UNSUPPORTED_MODELS}
    descriptions = {}
    for family in ("general", "sequential"):
        names = [name for name, module in modules.items() if family in module]
        descriptions[f"RecBole, {family}"] = ", ".join(names)
    return descriptions


def format_listing() -> str:
    """Return one section for each kind of built-in name, with the descriptions."""
    sections = {
        "Studies": _read_descriptions(list_builtin_studies()),
        "Models": MODELS | _describe_recbole_models(),
        "Data sets": {name: f"{entry.description} ({entry.credit})" for name, entry in load_catalogue().items()},
        "Claims": _read_descriptions(list_builtin_papers()),
    }
    indent = " " * _NAME_COLUMN_WIDTH
    lines = []
    for title, descriptions in sections.items():
        lines.append(title)
        for name, description in descriptions.items():
            name_column = f"  {name}".ljust(_NAME_COLUMN_WIDTH)
            lines += textwrap.wrap(description, _LINE_WIDTH, initial_indent=name_column, subsequent_indent=indent)
        lines.append("")
    return "\n".join(lines)
