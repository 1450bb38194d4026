"""The names, defaults and validation of model-specific settings."""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import yaml
from recbole.config import Config
from recbole.model.abstract_recommender import AbstractRecommender

from hyperbole.core.errors import InputError
from hyperbole.models.base.general import Model
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.recbole_adapter.registry import FIXED_SETTINGS, get_recbole_directory, list_recbole_models

_ENGINE_KEYS = {"device", "seed", "train_batch_size", "train_neg_sample_args", "numerical_features"}
_CONFIG_READ_PATTERN = re.compile(r"config\[\s*[\"']([a-z][\w-]*)[\"']\s*\]")
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}
_NUMBER_TYPES = (int, float)


@cache
def _load_recbole_defaults(name: str) -> dict[str, object]:
    """Return the defaults in the YAML file of model `name`, and None for the other keys that its source reads."""
    source = inspect.getsource(import_module(list_recbole_models()[name]))
    keys = [key for key in _CONFIG_READ_PATTERN.findall(source) if key not in _ENGINE_KEYS]
    defaults: dict[str, object] = dict.fromkeys(keys)
    if "require_pow" in defaults:
        defaults["require_pow"] = False
    path = get_recbole_directory() / "properties" / "model" / f"{name}.yaml"
    if path.exists():
        # PyYAML's default loader parses 1e-5 as a string, and RecBole's does not.
        defaults |= yaml.load(path.read_text("utf-8"), Config._build_yaml_loader(None)) or {}
    if defaults.get("split_to") == 0:
        defaults["split_to"] = 1  # Both mean one chunk. With 0, FISM and NAIS log a warning in every run.
    return defaults


def _get_defaults(model_class: type[AbstractRecommender]) -> dict[str, object]:
    traits = get_model_traits(model_class)
    defaults = dict(_load_recbole_defaults(traits.recbole_name)) if traits.recbole_name else {}
    if traits.is_sequential:
        defaults["MAX_ITEM_LIST_LENGTH"] = 50
    return defaults


def get_setting_names(model_class: type[AbstractRecommender]) -> list[str]:
    """Return the names of the settings that `model_class` declares or inherits from a RecBole model."""
    if issubclass(model_class, Model):
        return list(model_class.settings_class.model_fields)
    return list(_get_defaults(model_class))


def resolve_settings(
    model_class: type[AbstractRecommender], settings: Mapping[str, object], location: str
) -> dict[str, Any]:
    """Validate `settings`, and return them merged over the defaults of `model_class`.

    Args:
        model_class: A built-in class or a user's class.
        settings: The model-specific settings, without the training settings.
        location: The prefix of error messages, such as `models.BPR`.

    Raises:
        InputError: A value has the wrong type, or the model does not support it.
    """
    if issubclass(model_class, Model):
        return model_class.settings_class.from_mapping(settings, location).model_dump()
    if settings.get("train_neg_sample_args") is not None:
        raise InputError(f"{location}: train_neg_sample_args is derived from train_negatives. Set that instead.")
    defaults = _get_defaults(model_class)
    _validate_setting_types(settings, defaults, location)
    _validate_fixed_settings(model_class, settings, location)
    return {**defaults, **settings}


def _validate_setting_types(settings: Mapping[str, object], defaults: Mapping[str, object], location: str) -> None:
    for key, value in settings.items():
        expected_type = type(defaults.get(key))
        # An integer default, such as a weight of 0, does not exclude a float.
        accepted_types = _NUMBER_TYPES if expected_type in _NUMBER_TYPES else (expected_type,)
        if expected_type in _TYPE_DESCRIPTIONS and type(value) not in accepted_types:
            raise InputError(f"{location}: {key} = {value!r} must be {_TYPE_DESCRIPTIONS[expected_type]}.")


def _validate_fixed_settings(
    model_class: type[AbstractRecommender], settings: Mapping[str, object], location: str
) -> None:
    """Reject values that the inherited RecBole code does not implement, unless a subclass overrides the loss."""
    name = get_model_traits(model_class).recbole_name
    if name is None or not model_class.calculate_loss.__module__.startswith(("recbole.", "hyperbole.")):
        return
    for key, reason in FIXED_SETTINGS.get(name, {}).items():
        default = _load_recbole_defaults(name)[key]
        if settings.get(key, default) != default:
            raise InputError(
                f"{location}: RecBole's {name} does not support {key} = {settings[key]!r}: {reason}. Remove {key}."
            )
