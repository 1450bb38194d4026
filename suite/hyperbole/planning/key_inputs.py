"""The inputs of a run's key. Two runs with equal inputs share one record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from pydantic import JsonValue

from hyperbole.core.hashing import hash_settings
from hyperbole.engine.config import TrainingConfig

_PER_SEED_KEYS = ("seed", "split", "scores")
"""The serialised keys that may differ between the runs of one table row."""


@dataclass(frozen=True)
class ModelKeyInputs:
    """The key inputs of a model that hyperbole builds."""

    user_code_hash: str
    """The hash of a user's sources. Empty for a built-in model."""
    model_source_hash: str
    """The result of `hash_model_source`."""
    settings: Mapping[str, object]
    training: TrainingConfig

    def to_dict(self) -> dict[str, object]:
        return {
            "code": self.user_code_hash,
            "model_source": self.model_source_hash,
            "settings": self.settings,
            "training": self.training.model_dump(),
        }


@dataclass(frozen=True)
class RunKeyInputs:
    """Every value that can change a run's metric values."""

    environment: Mapping[str, str]
    """The result of `get_environment`."""
    data_hash: str
    model: str
    metrics: list[str]
    device: str
    split_hash: str
    seed: int | None
    """None for a deterministic model, whose seeds share one run for each split."""
    model_inputs: ModelKeyInputs | None = None
    """None for an external model."""
    scores_hash: str | None = None
    """The hash of an external model's scores."""
    select_on: str | None = None
    """`all` if early stopping reads the full ranking although the queries have sampled candidates, or else None."""

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the inputs under the keys of a record's `parts`."""
        values: dict[str, object] = {
            **self.environment,
            "data": self.data_hash,
            "model": self.model,
            "metrics": self.metrics,
            "device": self.device,
        }
        if self.model_inputs is not None:
            values |= self.model_inputs.to_dict()
        if self.seed is not None:
            values["seed"] = self.seed
        values["split"] = self.split_hash
        if self.scores_hash is not None:
            values["scores"] = self.scores_hash
        if self.select_on is not None:
            values["select_on"] = self.select_on
        return cast(dict[str, JsonValue], values)

    def compute_key(self) -> str:
        """Return `Run.key`."""
        return hash_settings(self.to_dict())

    def compute_config_hash(self) -> str:
        """Return `Run.config_hash`, which all seeds of one table row share."""
        return hash_settings({key: value for key, value in self.to_dict().items() if key not in _PER_SEED_KEYS})
