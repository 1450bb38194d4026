"""The incumbents of a search: the settings that it tries first, and keeps unless a trial clearly beats them."""

from collections.abc import Collection
from contextlib import suppress

from hyperbole.core.errors import InputError
from hyperbole.engine.config import TrainingConfig
from hyperbole.planning.model_specs import make_model_spec
from hyperbole.planning.planner import Planner
from hyperbole.recbole_adapter.model_settings import get_setting_names, resolve_settings
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.studies.schema import Table, Variant

_RETAINED_TRAINING_SETTINGS = {"groups", "domains", "stopping_step", "eval_step"}
"""The first two define how the model is applied to the task. The others have no effect in a trial."""


def _get_default_overrides(
    planner: Planner, model_name: str, base_settings: Table, searched_names: Collection[str]
) -> Table:
    """Return the overrides that reset the study's `training` table and the searched settings to their defaults.

    The other settings of the model's table stay, because they define which model is being tuned.
    """
    base_spec = planner.get_model_spec(model_name, Variant("", base_settings))
    model_class = base_spec.model
    traits = get_model_traits(model_class)
    overrides: Table = {}
    if traits.requires_training:
        inherited_names = planner.selection.study.content.training.keys() - base_settings.keys()
        reset_names = {*inherited_names, *searched_names} - _RETAINED_TRAINING_SETTINGS
        reset_names -= set(get_setting_names(model_class))
        default_training = TrainingConfig.from_mapping(traits.training_defaults, f"models.{model_name}")
        for name, value in default_training.model_dump().items():
            if name in reset_names and value != getattr(base_spec.training, name):
                overrides[name] = value

    model_settings = {name: value for name, value in base_settings.items() if name in base_spec.settings}
    for name in model_settings:
        if name not in searched_names:
            continue
        other_settings = {key: value for key, value in model_settings.items() if key != name}
        with suppress(InputError):  # A required setting has no default.
            default = resolve_settings(model_class, other_settings, model_name).get(name)
            if default is not None:
                overrides[name] = default
    return overrides


def list_incumbents(
    planner: Planner, model_name: str, base_settings: Table, searched_names: Collection[str]
) -> list[Variant]:
    """Return the study's settings, the model's defaults and each of `starts`, as overrides of `base_settings`.

    Raises:
        InputError: An element of `starts` has an unknown setting or an invalid value.
    """
    default_overrides = _get_default_overrides(planner, model_name, base_settings, searched_names)
    incumbents = [Variant("study", {}), Variant("defaults", default_overrides)]
    model_class = planner.model_loaders[model_name].load_class()
    study_training = planner.selection.study.content.training
    for index, start in enumerate(planner.selection.models[model_name].starts):
        make_model_spec(model_class, study_training, base_settings | start, f"models.{model_name}.starts[{index}]")
        incumbents.append(Variant(f"start {index + 1}", start))
    return incumbents
