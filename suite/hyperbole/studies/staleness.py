"""Compare a stored run with the present content of its study file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from hyperbole.core.errors import InputError
from hyperbole.core.hashing import compute_fingerprint
from hyperbole.core.manifest import find_changed_files
from hyperbole.core.user_code import UserCode
from hyperbole.store.queries import Result
from hyperbole.store.records import Declaration, Record, Run
from hyperbole.studies.dataset_entry import DatasetEntry, filter_by_name
from hyperbole.studies.schema import ModelEntry, Study, Variant

_UNHASHED_STUDY_KEYS = {"description", "seeds", "datasets", "protocol", "metrics", "split_seed", "training", "models"}
"""They do not affect a run, or `is_current` compares them individually."""
_UNTRAINED_MODEL_SETTINGS = {"groups", "domains"}
"""The only training settings that apply to a model without training."""


def _serialize_location(value: object) -> str:
    return value.as_posix() if isinstance(value, Path) else type(value).__name__


def _hash_dataset_entry(study: Study, entry: DatasetEntry | None) -> str:
    """Return `Declaration.dataset_hash`. `entry` is None for a data set that the study does not list."""
    source_config = {}
    if entry is not None:
        source_config = {key: getattr(entry.source, key) for key in entry.source.model_fields_set}
    study_config = study.content.model_dump(exclude=_UNHASHED_STUDY_KEYS, exclude_defaults=True)
    return compute_fingerprint(json.dumps([source_config, study_config], sort_keys=True, default=_serialize_location))


def declare_run(study: Study, dataset_name: str, is_dataset_listed: bool, model: str, variant: Variant) -> Declaration:
    """Return the declaration that `is_current` later compares with the study file."""
    entries = filter_by_name(study.datasets, dataset_name) if is_dataset_listed else []
    return Declaration(
        dataset_hash=_hash_dataset_entry(study, entries[0] if entries else None),
        setting_names=sorted(study.content.training | variant.settings),
        is_dataset_listed=is_dataset_listed,
        is_model_listed=model in study.models,
    )


def _is_dataset_current(run: Run, study: Study) -> bool:
    declaration = run.declaration
    if declaration is not None and not declaration.is_dataset_listed:
        return declaration.dataset_hash == _hash_dataset_entry(study, None)
    entries = filter_by_name(study.datasets, run.dataset)
    if not entries:
        return declaration is None  # Format 1 does not record whether a flag named the data set.
    if declaration is not None and declaration.dataset_hash != _hash_dataset_entry(study, entries[0]):
        return False
    return any(run.protocol in entry.list_protocol_labels() for entry in entries)


def _normalize_json(value: object) -> object:
    """Return `value` as it is after a round trip through a record."""
    return json.loads(json.dumps(value, default=repr))


def _has_same_settings(run: Run, record: Record, declared_settings: Mapping[str, object]) -> bool:
    """Return whether each declared setting has the record's value, and none was removed since the run."""
    model_settings = cast(dict[str, object], record.key_inputs["settings"])
    training_settings = cast(dict[str, object], record.key_inputs["training"])
    stored_settings = record.resolved_settings

    changed_names = set(run.declaration.setting_names if run.declaration else ()) - set(declared_settings)
    for name, value in declared_settings.items():
        if name not in stored_settings or stored_settings[name] != _normalize_json(value):
            changed_names.add(name)
    is_trained = any(fit.loss for fit in record.fits.values())
    if not is_trained:
        changed_names -= set(training_settings) - set(model_settings) - _UNTRAINED_MODEL_SETTINGS
    return not changed_names


def _has_same_code(record: Record, entry: ModelEntry, study_directory: Path) -> bool:
    """Return whether the user's model sources, and the files that the run read, are unchanged."""
    if find_changed_files(record.manifest, study_directory):
        return False
    stored_fingerprint = str(record.key_inputs["code"])
    if not isinstance(entry.class_, str):
        return bool(stored_fingerprint) == (entry.class_ is not None)
    try:
        return stored_fingerprint == UserCode.from_reference(entry.class_, study_directory).fingerprint
    except InputError:
        return False


def _find_variant(entry: ModelEntry, run: Run) -> Variant | None:
    return next((variant for variant in entry.expand_variants(run.dataset) if variant.name == run.variant), None)


def is_current(result: Result, study: Study) -> bool:
    """Return whether `study` still declares the run of `result` as it was executed.

    It compares the data set entry, the protocol, the metrics, the settings and the user's model files. It reads
    no data, and ignores the device and the versions of hyperbole and its libraries. A model or data set that only
    a flag named is compared with the study's top-level keys.
    """
    run = result.run
    if run.metrics != study.content.metrics or run.split_seed != study.content.split_seed:
        return False
    if not _is_dataset_current(run, study):
        return False
    was_model_listed = run.declaration.is_model_listed if run.declaration else run.external
    if was_model_listed and run.model not in study.models:
        return False
    entry = study.models.get(run.model) or ModelEntry()
    variant = _find_variant(entry, run)
    if variant is None or run.external != (entry.scores is not None):
        return False
    if run.external or result.record is None or not result.finished:
        return True
    has_same_settings = _has_same_settings(run, result.record, study.content.training | variant.settings)
    return has_same_settings and _has_same_code(result.record, entry, study.base_directory)
