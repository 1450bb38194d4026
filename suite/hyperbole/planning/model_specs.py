"""Build the `ModelSpec` of a study's model entry."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self
from uuid import uuid4

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.user_code import UserCode
from hyperbole.engine.config import ModelSpec, TrainingConfig
from hyperbole.recbole_adapter.model_settings import get_setting_names, resolve_settings
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits, validate_model_class
from hyperbole.recbole_adapter.patches import repair_models


@dataclass(frozen=True)
class ModelLoader:
    """Imports a model's class in any process."""

    load_class: Callable[[], type]
    fingerprint: str = ""
    """The hash of a user's sources. Empty for a built-in model."""
    user_code: UserCode | None = None
    """The sources of a user's model that is referenced by file or module."""

    @classmethod
    def from_reference(cls, name: str, reference: object, base_directory: Path) -> Self:
        """Return the loader of a model entry.

        Args:
            name: The name of a built-in model. It is used only if `reference` is None.
            reference: `file.py:Name`, `module:Name`, a class, or None.
            base_directory: The directory that a file or module in `reference` is relative to.

        Raises:
            InputError: `reference` cannot be imported, or is not a supported model class.
        """
        repair_models()
        if reference is None:
            return cls(partial(get_model_class, name))
        if isinstance(reference, str):
            user_code = UserCode.from_reference(reference, base_directory)
            validate_model_class(user_code.load_class())
            return cls(user_code.load_class, user_code.fingerprint, user_code)
        validate_model_class(reference)
        assert isinstance(reference, type)
        # An imported class may differ from its file, so a random fingerprint prevents the reuse of its runs.
        return cls(lambda: reference, uuid4().hex)


def _validate_setting_names(names: Collection[str], declared_names: Collection[str], location: str) -> None:
    for name in names:
        if name in declared_names:
            continue
        if name == "n_layers" and "hidden_size_list" in declared_names:
            raise InputError(
                f"{location}: n_layers is not a setting. The depth is the length of hidden_size_list, as in [64, 64]."
            )
        valid_names = [*declared_names, *TrainingConfig.model_fields, "sweep", "variants", "class"]
        raise InputError(f"{location}: {make_unknown_name_error('setting', name, valid_names)}")


def _validate_study_training(training: Mapping[str, object], declared_names: Collection[str], location: str) -> None:
    for name in training:
        if name in declared_names and name not in TrainingConfig.model_fields:
            raise InputError(f"training: {name} is a model setting, not a training setting. Put it under [{location}].")
    TrainingConfig.from_mapping(training, "training")


def make_model_spec(
    model_class: type, study_training: Mapping[str, object], entry_settings: Mapping[str, object], location: str
) -> ModelSpec:
    """Validate the settings of one variant, and merge them with the defaults.

    Args:
        model_class: A RecBole model class.
        study_training: The study's `training` table, which overrides the model's training defaults.
        entry_settings: The variant's model and training settings, which override `study_training`.
        location: The key of the model's table, for error messages.

    Raises:
        InputError: A setting has an unknown name or an invalid value.
    """
    traits = get_model_traits(model_class)
    declared_names = get_setting_names(model_class)
    training_names = set(TrainingConfig.model_fields) - set(declared_names)
    training_overrides = {name: value for name, value in entry_settings.items() if name in training_names}
    model_settings = {name: value for name, value in entry_settings.items() if name not in training_names}
    if traits.declares_settings:
        _validate_setting_names(model_settings, declared_names, location)
    _validate_study_training(study_training, declared_names, location)

    training_settings = {**traits.training_defaults, **study_training, **training_overrides}
    training = TrainingConfig.from_mapping(training_settings, location)
    if not traits.requires_training:
        training = TrainingConfig(groups=training.groups, domains=training.domains)
    return ModelSpec(model_class, resolve_settings(model_class, model_settings, location), training)
