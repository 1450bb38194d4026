"""Validate a model against a data set before any training."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from difflib import get_close_matches

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.engine.config import ModelSpec, TrainingConfig
from hyperbole.engine.experiment import run_smoke_test
from hyperbole.engine.rng_state import preserve_rng_state
from hyperbole.engine.training.batches import BatchLayout
from hyperbole.recbole_adapter.config import record_config_reads
from hyperbole.recbole_adapter.model_settings import get_setting_names
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.studies.datasets import Dataset

_REQUIRED_DATA = {"groups": "group data, such as mafengwo", "domains": "two domains, given as { domains = [A, B] }"}


def _validate_sequential_model(model_name: str, training: TrainingConfig, dataset: Dataset) -> None:
    task = dataset.data.ids.task
    if task == "groups" and training.groups != "users":
        raise InputError(
            f'the sequential model {model_name} requires groups = "users", since members have no joint history.'
        )
    if dataset.data.rows.time is None:
        raise InputError(f"{dataset.name} has no times, and the sequential model {model_name} requires them.")
    if task == "domains" and training.domains == "pooled":
        raise InputError(
            f"the sequential model {model_name} cannot be pooled, since a history belongs to one domain. "
            'Set domains = "separate".'
        )
    if not dataset.protocol.chronological:
        raise InputError(
            f"under {dataset.protocol.name}, a history would include rows that are later than its target. "
            f"The sequential model {model_name} needs leave-one-out or time-cut."
        )


def validate_model_for_dataset(model_name: str, spec: ModelSpec, dataset: Dataset) -> None:
    """Raise `InputError` if the model does not support the task, the columns or the protocol of `dataset`."""
    traits = get_model_traits(spec.model)
    task = dataset.data.ids.task
    if "general" not in traits.tasks and task not in traits.tasks:
        required_data = _REQUIRED_DATA[traits.tasks[0]]
        raise InputError(f"{model_name} needs {required_data}, but the task of {dataset.name} is {task!r}.")
    if traits.is_sequential:
        _validate_sequential_model(model_name, spec.training, dataset)


def _matches_loss_type(spec: ModelSpec, layout: BatchLayout) -> bool:
    """Return whether `loss_type` describes the class's batches, as RecBole requires of a class that never reads it."""
    loss_type = spec.settings.get("loss_type")
    if loss_type == "BPR":
        return layout is BatchLayout.PAIRWISE and get_model_traits(spec.model).input_type is None
    if loss_type == "CE":
        return layout is not BatchLayout.PAIRWISE
    return loss_type is None


def validate_setting_reads(model_name: str, specs: Iterable[ModelSpec], dataset: Dataset, seed: int) -> None:
    """Run a smoke test of a class that declares no settings, to detect misspelt ones.

    Args:
        model_name: The key of the model's table, for error messages.
        specs: The model's variants.
        dataset: The data of the smoke test.
        seed: The seed of the smoke test's split.

    Raises:
        InputError: No variant reads one of the configured settings.
    """
    unchecked_specs = [spec for spec in specs if not get_model_traits(spec.model).declares_settings]
    undeclared_names: set[str] = set()
    for spec in unchecked_specs:
        undeclared_names |= set(spec.settings) - set(get_setting_names(spec.model))

    config_reads: dict[str, object] = {}
    has_failed = False
    loss_types_match = True
    for spec in unchecked_specs:
        if undeclared_names <= set(config_reads):
            return
        with record_config_reads(config_reads), preserve_rng_state(), redirect_stdout(sys.stderr):
            try:
                layout = run_smoke_test(spec, dataset.get_split(seed))
            except Exception:
                has_failed = True  # The run reports the exception, unless a misspelt setting caused it.
            else:
                loss_types_match &= _matches_loss_type(spec, layout)

    unread_names = undeclared_names - set(config_reads)
    if loss_types_match:
        unread_names.discard("loss_type")
    unset_names = [name for name, value in config_reads.items() if value is None]
    for name in sorted(unread_names):
        if not has_failed or get_close_matches(name, unset_names):
            name_error = make_unknown_name_error("setting", name, [*config_reads, *TrainingConfig.model_fields])
            raise InputError(f"models.{model_name}: the class never reads this: {name_error}")
