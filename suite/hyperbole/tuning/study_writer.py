"""Build, read and serialise the study file that `tune` writes."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from hyperbole.data.catalogue import load_catalogue
from hyperbole.studies.dataset_entry import DatasetEntry
from hyperbole.studies.schema import ModelEntry, StudyFile, Table, compute_study_checksum, load_study
from hyperbole.studies.selection import Selection

logger = logging.getLogger(__name__)
_LOCATION_KEYS = ("path", "train", "valid", "test", "groups", "domains")
_FRAME_PLACEHOLDER = "<DataFrame>"
_CLASS_PLACEHOLDER = "<class>"
"""The values in `tuned.toml` of the Python objects that TOML cannot represent."""


@dataclass(frozen=True)
class TunedStudy:
    """The content of `tuned.toml`, without its description and seeds. Paths are relative to that file."""

    shared_settings: Table
    """The top-level keys that apply to every search, such as `protocol` and `metrics`."""
    datasets: dict[str, object]
    """The unparsed entry of each data set, by name."""
    models: dict[str, ModelEntry]
    """The best settings of each search are under `on`."""


def _get_shared_settings(content: StudyFile) -> Table:
    return content.model_dump(exclude={"description", "datasets", "seeds", "models"}, exclude_none=True)


def _rebase_location(location: str | Path, base_directory: Path, output_directory: Path | None) -> str:
    """Make a path that is relative to `base_directory` relative to `output_directory`, or absolute if that is None.

    A catalogue name is returned unchanged.
    """
    if isinstance(location, str) and location in load_catalogue():
        return location
    path = base_directory / Path(location).expanduser()
    rebased_path = os.path.normpath(path) if output_directory is None else os.path.relpath(path, output_directory)
    return Path(rebased_path).as_posix()


def _map_locations(raw_config: object, convert: Callable[[str | Path | pd.DataFrame], object]) -> object:
    """Apply `convert` to every path, catalogue name and DataFrame in a data set entry."""
    if isinstance(raw_config, str | Path | pd.DataFrame):
        return convert(raw_config)
    if isinstance(raw_config, list):
        return [_map_locations(domain, convert) for domain in raw_config]
    if isinstance(raw_config, dict):
        return {
            key: _map_locations(value, convert) if key in _LOCATION_KEYS else value for key, value in raw_config.items()
        }
    return raw_config


def _rebase_source(source: str | Path | pd.DataFrame, base_directory: Path, output_directory: Path | None) -> object:
    """Apply `_rebase_location`. A DataFrame becomes a placeholder in a file, and stays if there is no directory."""
    if isinstance(source, pd.DataFrame):
        return source if output_directory is None else _FRAME_PLACEHOLDER
    return _rebase_location(source, base_directory, output_directory)


def _rebase_dataset(raw_config: object, base_directory: Path, output_directory: Path | None) -> object:
    convert = partial(_rebase_source, base_directory=base_directory, output_directory=output_directory)
    return _map_locations(raw_config, convert)


def _has_placeholder(raw_config: object) -> bool:
    locations: list[object] = []
    _map_locations(raw_config, locations.append)
    return _FRAME_PLACEHOLDER in locations


def _build_dataset_config(entry: DatasetEntry, output_directory: Path) -> object:
    """Return `entry` with rebased paths. One with a placeholder gets a `name`, which the placeholder would change."""
    raw_config = _rebase_dataset(entry.raw_config, entry.base_directory, output_directory)
    if not _has_placeholder(raw_config):
        return raw_config
    table = raw_config if isinstance(raw_config, dict) else {"path": raw_config}
    return table | {"name": entry.name}


def _rebase_class_reference(reference: str, base_directory: Path, output_directory: Path | None) -> str:
    """Return a reference to a local file or module as `file.py:Name`. Keep one to an installed module."""
    module, _, class_name = reference.rpartition(":")
    file_name = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    if not (base_directory / file_name).is_file():
        return reference
    return f"{_rebase_location(file_name, base_directory, output_directory)}:{class_name}"


def _build_model_entry(name: str, entry: ModelEntry, base_directory: Path, output_directory: Path | None) -> ModelEntry:
    """Return `entry` with rebased paths, and without its sweeps and variants."""
    updates: Table = {"sweep": {}, "variants": {}, "selected_variants": None}
    if entry.scores is not None:
        updates["scores"] = _rebase_location(entry.scores, base_directory, output_directory)
    if isinstance(entry.class_, str):
        updates["class_"] = _rebase_class_reference(entry.class_, base_directory, output_directory)
    elif entry.class_ is not None:
        updates["class_"] = _CLASS_PLACEHOLDER
    if entry.sweep or entry.variants:
        logger.info("%s is tuned in its base configuration, without its sweeps and variants.", name)
    return entry.model_copy(update=updates)


def build_tuned_study(selection: Selection, output_directory: Path) -> TunedStudy:
    """Return `selection` as a study file in `output_directory`, before the best settings are added."""
    datasets = {entry.name: _build_dataset_config(entry, output_directory) for entry in selection.datasets}
    models = {
        name: _build_model_entry(name, entry, selection.study.base_directory, output_directory)
        for name, entry in selection.models.items()
    }
    return TunedStudy(_get_shared_settings(selection.study.content), datasets, models)


def read_tuned_study(path: Path) -> TunedStudy:
    """Read a study file that `tune` wrote."""
    study = load_study(path)
    datasets = {entry.name: entry.raw_config for entry in study.datasets}
    return TunedStudy(_get_shared_settings(study.content), datasets, study.models)


def has_placeholders(tuned_study: TunedStudy) -> bool:
    """Return whether `tuned_study` stands for a study with a DataFrame or a class object."""
    has_class = any(entry.class_ == _CLASS_PLACEHOLDER for entry in tuned_study.models.values())
    return has_class or _has_placeholder(list(tuned_study.datasets.values()))


def restore_objects(tuned_study: TunedStudy, selection: Selection, output_directory: Path) -> TunedStudy:
    """Return `tuned_study` with absolute paths, and with the objects of `selection` in place of its placeholders."""
    source_entries = {entry.name: entry for entry in (*selection.study.datasets, *selection.datasets)}
    datasets = {}
    for name, raw_config in tuned_study.datasets.items():
        if _has_placeholder(raw_config) and name in source_entries:
            source_entry = source_entries[name]
            datasets[name] = _rebase_dataset(source_entry.raw_config, source_entry.base_directory, None)
        else:
            datasets[name] = _rebase_dataset(raw_config, output_directory, None)
    models = {}
    for name, entry in tuned_study.models.items():
        models[name] = _build_model_entry(name, entry, output_directory, None)
        if entry.class_ == _CLASS_PLACEHOLDER and name in selection.study.models:
            models[name] = entry.model_copy(update={"class_": selection.study.models[name].class_})
    return TunedStudy(tuned_study.shared_settings, datasets, models)


def build_study_config(tuned_study: TunedStudy, description: str, seeds: list[int], is_complete: bool) -> Table:
    """Return the keys of a study. Only a complete study gets the checksum that selects the tuned track."""
    raw_config = {
        "datasets": list(tuned_study.datasets.values()),
        **tuned_study.shared_settings,
        "seeds": seeds,
        "models": {name: entry.to_config() for name, entry in tuned_study.models.items()},
    }
    header: Table = {"description": description}
    if is_complete:
        header["tuned"] = compute_study_checksum(raw_config)
    return header | raw_config
