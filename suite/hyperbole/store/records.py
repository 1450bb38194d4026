"""The schemas of ``runs.json`` and of run records. Both are JSON, so reading them executes no code.

A field's alias is its stored key, which is the same in every format version.
"""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from hyperbole.core.manifest import Manifest

FORMAT_VERSION = 2


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)


class Declaration(_StoredModel):
    """A summary of the study's entries for a run, used to detect later edits of the study file."""

    dataset_hash: str
    """The hash of the data set's entry, and of the study's keys that affect its split."""
    setting_names: list[str]
    """The names of the settings that the study sets explicitly."""
    is_dataset_listed: bool
    is_model_listed: bool
    """False if only a command-line flag named the model. `is_dataset_listed` is the same for the data set."""


class Run(_StoredModel):
    """One planned run: its position in the tables, and the key of its record."""

    dataset: str
    protocol: str
    track: str
    model: str
    variant: str
    seed: int
    split_seed: int | None
    key: str
    config_hash: str = Field(alias="recipe")
    """The hash of the key's inputs except the seed and the split. It is equal for all runs of one `cell`."""
    baseline: bool
    """Whether the gains of other models are measured against this model."""
    external: bool
    """Whether the scores come from another system's file."""
    task: str
    """``general``, ``groups``, ``sequential`` or ``domains``."""
    data_hash: str = Field(alias="data")
    """The hash of the parsed rows."""
    split_hash: str = Field(alias="queries")
    """The hash of the training rows, queries and candidates that the run is tested on."""
    targets: list[str]
    candidates: list[str]
    metrics: list[str]
    """The metric names, as spelled in the study."""
    swept: dict[str, Any] = {}
    """The value of each setting in the model's `sweep`."""
    notes: list[str] = []
    """Notes on the data and the split."""
    mode: str | None = None
    """The effective `groups` or `domains` setting of a general model on such data, as ``domains=separate``.

    It is empty where neither applies, and None in format 1.
    """
    study: str = ""
    """The name of the study that planned it. In format 1 it is the index's."""
    declaration: Declaration | None = None
    """None in format 1."""
    reading: str = ""
    """The name of the paper's reading that `--reading` applied, or empty."""

    @property
    def cell(self) -> tuple[str, ...]:
        """The fields that are equal for all seeds of one table row."""
        return self.dataset, self.protocol, self.track, self.model, self.variant

    @property
    def identity(self) -> tuple[object, ...]:
        """The fields that are equal for two index entries of the same run."""
        return *self.cell, self.seed, self.key

    @property
    def title(self) -> str:
        """The run's name in progress and error messages."""
        return f"{self.dataset}, {self.label}, seed {self.seed}"

    @property
    def label(self) -> str:
        """The model's name in tables and claims."""
        return format_model_label(self.model, self.variant)


class Index(_StoredModel):
    """The content of ``runs.json``: the runs in an output directory's tables."""

    format: int = FORMAT_VERSION
    study: str
    runs: list[Run]
    superseded: list[Run] = []
    """Finished runs that are no longer in the tables. Their records are retained."""


class MetricSummary(_StoredModel):
    """The metric values of one target and one candidate set, in the order of `Run.metrics`."""

    target: str
    candidates: str
    means: list[float]
    ties_won: list[float]
    """The means if every tie were resolved in favour of the relevant item."""
    queries: int
    """The number of queries."""
    tied: int
    """The number of queries in which a relevant item ties with another item within the largest K."""


class Fit(_StoredModel):
    """A learning curve, by epoch."""

    loss: list[float]
    validation: list[float | None]
    best_epoch: int
    pruned: bool
    training_seconds: float
    validation_seconds: float


class Record(_StoredModel):
    """The result of one run, finished or failed."""

    format: int = FORMAT_VERSION
    key: str
    key_inputs: dict[str, Any] = Field(alias="parts")
    """The values whose hash is `key`."""
    version: str
    hardware: str
    threads: int
    execution: str = "eager"
    seconds: float
    error: str | None = None
    random: bool = True
    """Whether the model's scores depend on the seed."""
    parameters: int = 0
    test_seconds: float = 0.0
    fits: dict[str, Fit] = {}
    summaries: list[MetricSummary] = Field(default=[], alias="figures")
    optimizations: list[str] | None = None
    """Which of ``operator_overrides``, ``cuda_graphs`` and ``checkpoints`` applied to its class. None in format 1."""
    manifest: Manifest | None = None
    """The user's files that the run read, beyond the sources that the key hashes. None in format 1."""
    migrated_settings: list[str] = Field(default=[], exclude=True)
    """The settings that the stored record lacks, and that were added to `key_inputs` when it was read."""

    @property
    def resolved_settings(self) -> dict[str, object]:
        """The training and model settings, with their defaults. Empty for an external model."""
        return {**self.key_inputs.get("training", {}), **self.key_inputs.get("settings", {})}

    @property
    def engine(self) -> str:
        """The short hash of the source that computed the metric values."""
        return str(self.key_inputs["source"])[:7]


def format_model_label(model: str, variant: str) -> str:
    """Return a row's name in tables and claims: ``Model (variant)``, or the model's name alone."""
    return f"{model} ({variant})" if variant else model


def parse_model_label(label: str) -> tuple[str, str]:
    """Return the model and the variant that `format_model_label` joined."""
    match = re.fullmatch(r"(.*?) \((.*)\)", label, re.DOTALL)
    return (match[1], match[2]) if match else (label, "")
