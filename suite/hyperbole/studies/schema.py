"""The schema of a study file, and its parser. Parsing imports no torch and reads no data."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self, cast

from pydantic import Field, field_validator, model_validator

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.hashing import hash_settings
from hyperbole.core.settings import Settings, read_toml
from hyperbole.protocols.definitions import Protocol, parse_protocol
from hyperbole.protocols.metric_spec import Metric
from hyperbole.studies.dataset_entry import DatasetEntry

MAX_RUNS = 100_000
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Table = dict[str, object]
"""A TOML table whose values are validated later, against a model's settings."""


@dataclass(frozen=True)
class Variant:
    """One configuration of a model: one row of a result table."""

    name: str
    """Empty for the base configuration."""
    settings: Table
    swept_settings: Table = field(default_factory=dict)
    """The subset of `settings` that comes from `sweep`."""


class ModelEntry(Settings):
    """One table under `models`."""

    settings: Table = Field(default={})
    """Every key of the table that is not one of the fields below."""
    sweep: dict[str, Annotated[list[object], Field(min_length=1)]] = Field(default={})
    variants: dict[Annotated[str, Field(min_length=1)], Table] = Field(default={})
    class_: object = Field(default=None, alias="class")
    """A user's model: `file.py:Name`, `module:Name` or the class itself."""
    scores: str | None = None
    """The path template of an external model's score files."""
    score_column: str | Annotated[int, Field(ge=1)] | None = None
    """The column of the `scores` file to rank by: its name, or its 1-based position."""
    search: Table | None = None
    """The search space of `tune`, which replaces the built-in one."""
    starts: list[Table] = Field(default=[])
    """Overrides of `settings` that `tune` always tries, such as those of a paper."""
    on: dict[str, Table] = Field(default={})
    """Overrides of `settings`, by data set name."""
    selected_variants: list[str] | None = None
    """The variant names that `--models` selected, or None for all. It is not a key of the table."""

    @classmethod
    def from_config(cls, name: str, table: object) -> Self:
        """Parse the table `models.NAME`."""
        if not isinstance(table, Mapping):
            raise InputError(f"models.{name} must be a table, as in [models.{name}].")
        field_names = {info.alias or field_name for field_name, info in cls.model_fields.items()}
        reserved_keys = field_names - {"settings", "selected_variants"}
        reserved_values = {key: value for key, value in table.items() if key in reserved_keys}
        settings = {key: value for key, value in table.items() if key not in reserved_keys}
        return cls.from_mapping(reserved_values | {"settings": settings}, f"models.{name}")

    def to_config(self) -> Table:
        """Return the table that `from_config` parses into this entry."""
        excluded_fields = {"settings", "selected_variants"}
        return self.settings | self.model_dump(exclude=excluded_fields, exclude_defaults=True, by_alias=True)

    @model_validator(mode="after")
    def _validate_scores(self) -> Self:
        if self.scores is None:
            if self.score_column is not None:
                raise ValueError("`score_column` requires `scores`")
        elif self.to_config().keys() - {"scores", "score_column"}:
            raise ValueError("`scores` takes only `score_column` beside it, since an external model is not trained")
        return self

    @model_validator(mode="after")
    def _validate_sweep(self) -> Self:
        for key, values in self.sweep.items():
            distinct_values = {_format_value(value) for value in values}
            if len(distinct_values) < len(values):
                raise ValueError(f"sweep.{key} repeats a value")
        combination_count = math.prod(len(values) for values in self.sweep.values())
        if combination_count > MAX_RUNS:
            raise ValueError(f"sweep has {combination_count:,} combinations, and the limit is {MAX_RUNS:,} runs")
        return self

    def get_scores_path(self, dataset: str, protocol: str, seed: int | str) -> Path:
        """Return `scores` with its `{dataset}`, `{protocol}` and `{seed}` placeholders substituted."""
        values = {"dataset": dataset, "protocol": protocol, "seed": str(seed)}
        path = re.sub(r"\{(dataset|protocol|seed)\}", lambda match: values[match[1]], str(self.scores))
        return Path(path).expanduser()

    def get_base_settings(self, dataset_name: str) -> Table:
        """Return `settings` with the `on` overrides of one data set."""
        return self.settings | self.on.get(dataset_name, {})

    def expand_variants(self, dataset_name: str) -> Iterator[Variant]:
        """Yield the selected variants, with their settings for the data set `dataset_name`."""
        for variant in self._iterate_all_variants(dataset_name):
            if self.selected_variants is None or variant.name in self.selected_variants:
                yield variant

    def list_variant_names(self) -> list[str]:
        """Return the names of the selected variants, which are the same for every data set."""
        return [variant.name for variant in self.expand_variants(dataset_name="")]

    def _iterate_all_variants(self, dataset_name: str) -> Iterator[Variant]:
        """Yield the base configuration or each combination of `sweep`, and then the named `variants`."""
        base_settings = self.get_base_settings(dataset_name)
        for values in itertools.product(*self.sweep.values()):
            swept_settings = dict(zip(self.sweep, values, strict=True))
            name = ", ".join(f"{key}={_format_value(value)}" for key, value in swept_settings.items())
            yield Variant(name, base_settings | swept_settings, swept_settings)
        for name, settings in self.variants.items():
            yield Variant(name, base_settings | settings)


def _format_value(value: object) -> str:
    """Format a swept value for a variant's name."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


class StudyFile(Settings):
    """The top-level keys of a study. `Study` holds the parsed form of the nested ones."""

    description: str = ""
    datasets: list[object] = Field(default=[])
    protocol: object = None
    """The default is `published` for pre-split data, and `ratio` otherwise."""
    metrics: Annotated[list[str], Field(min_length=1)] = Field(default=["recall@20", "ndcg@20"])
    seeds: Annotated[list[Seed], Field(min_length=1)] = Field(default=[0, 1, 2])
    split_seed: Seed | None = None
    split_secret_id: Annotated[str, Field(pattern=r"^[0-9a-f]{20}$")] | None = None
    """The public id of the secret that the split is drawn from. All seeds then share one split."""
    select_on: Literal["all", "sampled"] | None = None
    """The ranking that searches and early stopping read. The default is `all` for `tune`, and otherwise `sampled`."""
    training: Table = Field(default={})
    models: Table = Field(default={})

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seed_count(cls, seeds: object) -> object:
        if isinstance(seeds, list):
            return seeds
        if type(seeds) is not int or not 0 < seeds <= MAX_RUNS:
            raise ValueError(f"expected a count from 1 to {MAX_RUNS:,}, or a list")
        return list(range(seeds))

    @field_validator("seeds")
    @classmethod
    def _require_distinct_seeds(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a repeated seed would count one run twice")
        return seeds


@dataclass(frozen=True)
class Study:
    """A parsed study."""

    name: str
    content: StudyFile
    base_directory: Path
    """The directory that the study's paths are relative to."""
    protocol: Protocol | None
    """The protocol of each data set entry that sets none."""
    datasets: list[DatasetEntry]
    models: dict[str, ModelEntry]
    metrics: list[Metric]
    track: str
    custom: Sequence[str]
    """The labels of the rows that are on the custom track regardless of `track`."""


def _parse_study(
    name: str, content: StudyFile, base_directory: Path, track: str = "custom", custom_labels: Sequence[str] = ()
) -> Study:
    protocol = None if content.protocol is None else parse_protocol(content.protocol)
    datasets = [DatasetEntry.from_config(raw_config, protocol, base_directory) for raw_config in content.datasets]
    models = {model: ModelEntry.from_config(model, table) for model, table in content.models.items()}
    metrics = [Metric.from_text(text) for text in content.metrics]
    if len(set(metrics)) < len(metrics):
        raise InputError(f"{name}: metrics = {content.metrics} lists a metric twice.")
    return Study(name, content, base_directory, protocol, datasets, models, metrics, track, custom_labels)


def list_builtin_studies() -> dict[str, Path]:
    """Return the file of each built-in study, by name."""
    directory = Path(str(files("hyperbole.studies") / "builtin"))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def compute_study_checksum(raw_config: Mapping[str, object]) -> str:
    """Return the value of a tuned study's `tuned` key: the hash of all keys but `description` and `seeds`."""
    return hash_settings({key: value for key, value in raw_config.items() if key not in ("description", "seeds")})


def _pop_track(raw_config: Table) -> str:
    """Remove the `tuned` key from `raw_config`. Return `tuned` if it held the valid checksum, or else `custom`."""
    stored_checksum = raw_config.pop("tuned", None)
    is_tuned = stored_checksum is not None and stored_checksum == compute_study_checksum(raw_config)
    return "tuned" if is_tuned else "custom"


def load_study(study: str | Path | Mapping[str, object]) -> Study:
    """Read and parse a study.

    Args:
        study: The name of a built-in study, the path of a TOML file, or the content of such a file.

    Raises:
        InputError: The study does not exist, or has an invalid key, data set, protocol, model table or metric.
    """
    if isinstance(study, Mapping):
        content_config = dict(study)
        track = _pop_track(content_config)
        return _parse_study("study", StudyFile.from_mapping(content_config, "study"), Path.cwd(), track)
    builtin_path = list_builtin_studies().get(study) if isinstance(study, str) else None
    path = builtin_path or Path(study).expanduser()
    if re.fullmatch(r"[\w-]+", str(study)) and not path.is_file():
        raise make_unknown_name_error("study", str(study), list_builtin_studies())

    raw_config = read_toml(path)
    track = _pop_track(raw_config)
    custom_labels: Sequence[str] = ()
    if builtin_path:  # Only a built-in study may declare the paper track.
        track = cast(str, raw_config.pop("track", track))
        custom_labels = cast(Sequence[str], raw_config.pop("custom", custom_labels))
    content = StudyFile.from_mapping(raw_config, path.name)
    return _parse_study(path.stem, content, path.resolve().parent, track, custom_labels)
