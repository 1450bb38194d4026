"""The data sets, models and seeds of one command: those of the study, filtered or extended by flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.data.catalogue import load_catalogue
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.claims.schema import Reading
from hyperbole.store.records import Run, format_model_label
from hyperbole.studies.dataset_entry import DatasetEntry, filter_by_name
from hyperbole.studies.readings import apply_reading
from hyperbole.studies.schema import ModelEntry, Study, StudyFile


@dataclass(frozen=True)
class Selection:
    """A study after `--datasets`, `--models` and `--seeds` are applied."""

    study: Study
    datasets: list[DatasetEntry]
    models: dict[str, ModelEntry]
    seeds: list[int]
    has_dataset_filter: bool
    has_model_filter: bool
    has_seed_filter: bool
    reading_name: str = ""
    """The reading that `study` was derived with, or empty."""

    @property
    def metrics(self) -> list[Metric]:
        return self.study.metrics

    def get_track(self, dataset_in_study: bool, model: str, variant: str) -> str:
        """Return the study's track for a row that the study lists, and `custom` for any other."""
        is_listed = dataset_in_study and model in self.study.models
        if is_listed and format_model_label(model, variant) not in self.study.custom:
            return self.study.track
        return "custom"

    def get_sort_key(self, run: Run) -> tuple[int, int, int]:
        """Order runs by data set, seed and row, as the study lists them. Unlisted ones come last."""
        dataset_index = self._dataset_indices.get((run.dataset, run.protocol))
        if dataset_index is None:
            dataset_index = self._dataset_indices.get((run.dataset, None), len(self._dataset_indices))
        row_index = self._row_indices.get((run.model, run.variant), len(self._row_indices))
        return dataset_index, run.seed, row_index

    @cached_property
    def _dataset_indices(self) -> dict[tuple[str, str | None], int]:
        """The index of each (data set name, protocol label) in the study."""
        indices: dict[tuple[str, str | None], int] = {}
        for index, entry in enumerate(self.study.datasets):
            protocol_label = None if entry.protocol is None else entry.protocol.label
            indices[entry.name, protocol_label] = index
        return indices

    @cached_property
    def _row_indices(self) -> dict[tuple[str, str], int]:
        """The index of each (model, variant) in the study."""
        rows: list[tuple[str, str]] = []
        for model, entry in self.study.models.items():
            rows += [(model, variant) for variant in entry.list_variant_names()]
        return {row: index for index, row in enumerate(rows)}


def _match_dataset_flag(entries: Sequence[DatasetEntry], flag: str) -> list[DatasetEntry]:
    """Return the entries that match `DATASET` or `DATASET:protocol`, with or without the protocol's options."""
    label_matches = []
    name_matches = []
    for entry in entries:
        if entry.protocol is None:
            continue
        if flag == f"{entry.name}:{entry.protocol.label}":
            label_matches.append(entry)
        if flag == f"{entry.name}:{entry.protocol.name}":
            name_matches.append(entry)
    return filter_by_name(entries, flag) or label_matches or name_matches


def _select_datasets(study: Study, datasets: Sequence[object] | pd.DataFrame) -> list[DatasetEntry]:
    """Return the study's entries that `datasets` names, and a new entry for each other value."""
    raw_configs = [datasets] if isinstance(datasets, str | Path | dict | pd.DataFrame) else datasets
    entries = []
    for raw_config in raw_configs:
        matches = _match_dataset_flag(study.datasets, raw_config) if isinstance(raw_config, str) else []
        entries += matches or [DatasetEntry.from_config(raw_config, study.protocol, Path.cwd(), in_study=False)]
    return entries


def _select_models(entries: Mapping[str, ModelEntry], flags: Sequence[str]) -> dict[str, ModelEntry]:
    """Apply flags of the forms `MODEL` (all variants), `MODEL:variant` and `MODEL:` (the base configuration)."""
    selected_entries: dict[str, ModelEntry] = {}
    for flag in [flags] if isinstance(flags, str) else flags:
        if flag in entries or ":" not in flag:
            selected_entries[flag] = entries.get(flag, ModelEntry())
            continue
        model, _, variant = flag.partition(":")
        entry = entries.get(model, ModelEntry())
        variant_names = entry.list_variant_names()
        if variant not in variant_names:
            raise InputError(f"{model}: {make_unknown_name_error('variant', variant, variant_names)}")
        previous_variants = selected_entries[model].selected_variants if model in selected_entries else []
        if previous_variants is not None:
            selected_entries[model] = entry.model_copy(update={"selected_variants": [*previous_variants, variant]})
    return selected_entries


def _validate_override_names(study: Study, selected_datasets: Sequence[DatasetEntry]) -> None:
    """Require each key under `on` to name a listed, selected or catalogue data set."""
    dataset_names = {entry.name for entry in (*study.datasets, *selected_datasets)}
    for model, entry in study.models.items():
        for name in entry.on:
            if name not in dataset_names and name not in load_catalogue():
                raise InputError(f"models.{model}.on: {make_unknown_name_error('data set', name, dataset_names)}")


def _parse_seeds(seeds: int | Sequence[int]) -> list[int]:
    raw_seeds = seeds if isinstance(seeds, int) else list(seeds)
    return StudyFile.from_mapping({"seeds": raw_seeds}, "--seeds").seeds


def make_selection(
    study: Study,
    datasets: Sequence[object] | pd.DataFrame | None = None,
    models: Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    reading: Reading | None = None,
) -> Selection:
    """Apply a command's flags to `study`. A flag that is None keeps the study's value.

    Args:
        study: The result of `load_study`.
        datasets: Names of the study's data sets, as `DATASET` or `DATASET:protocol`, or new data set entries.
        models: Model names, as `MODEL`, `MODEL:variant` or `MODEL:`. The study need not list them.
        seeds: A seed count, or the seeds.
        reading: Selects the study that `apply_reading` derives from `study`.

    Raises:
        InputError: A value is invalid, or no data set is selected.
    """
    if reading is not None:
        study = apply_reading(study, reading)
    selected_datasets = study.datasets if datasets is None else _select_datasets(study, datasets)
    _validate_override_names(study, selected_datasets)
    selected_models = study.models if models is None else _select_models(study.models, models)
    if reading is not None and list(selected_models) != [reading.model]:
        raise InputError(f"the reading {reading.name} runs only {reading.model}, but `models` is {models}.")
    if not selected_datasets:
        raise InputError(f"{study.name} needs at least one data set.")
    return Selection(
        study=study,
        datasets=selected_datasets,
        models=selected_models,
        seeds=study.content.seeds if seeds is None else _parse_seeds(seeds),
        has_dataset_filter=datasets is not None,
        has_model_filter=models is not None,
        has_seed_filter=seeds is not None,
        reading_name="" if reading is None else reading.name,
    )
