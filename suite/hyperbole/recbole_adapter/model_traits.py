"""Resolves model names to classes, and describes a class with `ModelTraits`."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from recbole.model.abstract_recommender import AbstractRecommender, GeneralRecommender, SequentialRecommender
from recbole.utils import InputType, ModelType

from hyperbole import models
from hyperbole.core.errors import InputError
from hyperbole.models.base.general import Model
from hyperbole.recbole_adapter.corrections import load_override_modules
from hyperbole.recbole_adapter.registry import (
    DETERMINISTIC_MODELS,
    TRAINED_ON_USERS,
    UNSUPPORTED_MODELS,
    VERIFIED_OPTIMIZATIONS,
    Optimization,
    list_recbole_models,
    validate_model_name,
)


@dataclass(frozen=True)
class ModelTraits:
    """The properties of a model class that decide how it is trained and scored."""

    builtin_name: str | None
    """The name under which a study gets exactly this class. None for any other class, a subclass included."""
    recbole_name: str | None
    """The RecBole model that the class is or inherits from."""
    tasks: tuple[str, ...]
    training_defaults: Mapping[str, object]
    input_type: InputType | None
    is_sequential: bool
    requires_training: bool
    trains_on_users: bool
    is_stochastic: bool
    """Whether its scores may depend on the seed."""
    declares_settings: bool
    """Whether its settings can be listed. A user's plain RecBole class may read any key."""
    scores_pairs: bool
    """Whether `predict` on a short candidate list is cheaper than `full_sort_predict`."""
    has_target_losses: bool
    optimizations: tuple[Optimization, ...]


def get_model_class(name: str) -> type[AbstractRecommender]:
    """Return the built-in class `name`: one of `MODELS`, an override of a RecBole model, or RecBole's class.

    Raises:
        InputError: `name` is unknown or unsupported.
    """
    validate_model_name(name)
    if name in models.MODELS:
        return getattr(models, name.replace("-", "_"))
    recbole_class = getattr(import_module(list_recbole_models()[name]), name)
    return getattr(load_override_modules().get(name.lower()), name, recbole_class)


def validate_model_class(model_class: object) -> None:
    """Raise `InputError` unless `model_class` is a general or sequential model with a supported base class."""
    if not (isinstance(model_class, type) and issubclass(model_class, GeneralRecommender | SequentialRecommender)):
        raise InputError(f"{model_class!r} must subclass RecBole's GeneralRecommender or SequentialRecommender.")
    recbole_name = _find_recbole_name(model_class)
    if recbole_name is not None:
        validate_model_name(recbole_name)


def _find_recbole_name(model_class: type) -> str | None:
    for base_class in model_class.__mro__:
        if base_class.__module__ == list_recbole_models().get(base_class.__name__):
            return base_class.__name__
    return None


def _find_builtin_name(model_class: type) -> str | None:
    name = model_class.__name__.replace("_", "-")
    is_registered = name in models.MODELS or (name in list_recbole_models() and name not in UNSUPPORTED_MODELS)
    return name if is_registered and get_model_class(name) is model_class else None


def _get_optimizations(model_class: type, builtin_name: str | None, is_trained: bool) -> tuple[Optimization, ...]:
    if builtin_name is None:
        # `vars` ignores an inherited declaration, which says nothing about the code of this class.
        supports_cuda_graphs = vars(model_class).get("supports_cuda_graphs") is True
        return (Optimization.CUDA_GRAPHS,) if supports_cuda_graphs else ()
    if builtin_name in VERIFIED_OPTIMIZATIONS:
        return VERIFIED_OPTIMIZATIONS[builtin_name]
    return tuple(Optimization) if builtin_name in models.MODELS and is_trained else ()


def _is_deterministic(model_class: type, builtin_name: str | None) -> bool:
    if builtin_name is None:
        return False
    return builtin_name in DETERMINISTIC_MODELS or vars(model_class).get("is_deterministic") is True


def get_model_traits(model_class: type[AbstractRecommender]) -> ModelTraits:
    """Return the traits of `model_class`, which is a built-in class or a user's class."""
    builtin_name = _find_builtin_name(model_class)
    recbole_name = _find_recbole_name(model_class)
    is_trained = model_class.type != ModelType.TRADITIONAL and recbole_name != "NCEPLRec"
    is_library_class = model_class.__module__.startswith(("recbole.", "hyperbole."))
    return ModelTraits(
        builtin_name=builtin_name,
        recbole_name=recbole_name,
        tasks=tuple(getattr(model_class, "tasks", ("general",))),
        training_defaults=getattr(model_class, "training_defaults", {}),
        input_type=getattr(model_class, "input_type", None),
        is_sequential=issubclass(model_class, SequentialRecommender),
        requires_training=is_trained,
        trains_on_users=recbole_name in TRAINED_ON_USERS,
        is_stochastic=not _is_deterministic(model_class, builtin_name),
        declares_settings=is_library_class or issubclass(model_class, Model),
        scores_pairs=getattr(model_class, "scores_pairs", False),
        has_target_losses=hasattr(model_class, "get_target_losses"),
        optimizations=_get_optimizations(model_class, builtin_name, is_trained),
    )


def is_sequential(model_class: type[AbstractRecommender]) -> bool:
    return get_model_traits(model_class).is_sequential


def requires_training(model_class: type[AbstractRecommender]) -> bool:
    return get_model_traits(model_class).requires_training


def is_stochastic(model_class: type[AbstractRecommender]) -> bool:
    return get_model_traits(model_class).is_stochastic
