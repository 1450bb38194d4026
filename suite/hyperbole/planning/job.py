"""The unit of work that the planner passes to a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import scipy.sparse as sp

from hyperbole.core.user_code import UserCode
from hyperbole.engine.config import ModelSpec, TrainingConfig
from hyperbole.planning.model_specs import ModelLoader
from hyperbole.protocols.metric_spec import Metric
from hyperbole.store.records import Run
from hyperbole.studies.datasets import Dataset


@dataclass(frozen=True, eq=False)
class Job:
    """All inputs of one run. It can be pickled, and executed on any machine."""

    run: Run
    key_inputs: dict[str, Any]
    """The serialised `RunKeyInputs`, for the run's record."""
    dataset: Dataset
    source: ModelLoader | list[sp.coo_array]
    """The loader of the model's class, or an external model's score matrix for each target."""
    metrics: list[Metric]
    study_directory: Path
    settings: dict[str, object] = field(default_factory=dict)
    """The model's settings, with its defaults. Empty for an external model."""
    training: TrainingConfig | None = None
    """None for an external model."""
    top_length: int = 0
    """The number of top items to export for each query, or 0 for no export."""
    select_on: str = "sampled"
    """The candidate set that validation ranks, if the queries have it."""
    is_trial: bool = False
    """Whether the job is a fit of a search, which `run_trial` executes."""
    pruning_thresholds: dict[str, list[float]] = field(default_factory=dict)
    """For each fit of a search trial, the minimum validation value by epoch."""

    @property
    def user_code(self) -> UserCode | None:
        """The sources of a user's model that is referenced by file or module."""
        return self.source.user_code if isinstance(self.source, ModelLoader) else None

    def build_model_spec(self) -> ModelSpec:
        """Import the model's class in this process, and return it with its settings."""
        assert isinstance(self.source, ModelLoader)
        assert self.training is not None
        return ModelSpec(self.source.load_class(), self.settings, self.training)
