"""The schema of a paper's TOML file, and its loader."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, model_validator

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.settings import Settings, read_toml
from hyperbole.protocols.definitions import parse_protocol
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.comparison import ACTIVITY_GROUP_COUNT, Column
from hyperbole.store.records import Record, parse_model_label

NonEmptyNames = Annotated[list[str], Field(min_length=1)]
_REQUIRED_KEYS = ("datasets", "protocol", "candidates", "metrics")
_COMPARISON_KEYS = ("beats", "gain", "gain_is_larger", "parameter_share")


@dataclass(frozen=True)
class EvaluationContext:
    """The fields that a run must match to count as evidence for a claim."""

    dataset: str
    protocol: str
    target: str
    candidates: str
    metric: str

    @property
    def column(self) -> Column:
        return Column(self.candidates, self.metric)

    def __str__(self) -> str:
        targets = [] if self.target == "user" else [self.target]
        return ", ".join([self.dataset, self.protocol, *targets, f"{self.metric} ({self.candidates})"])


class TrendCondition(Settings):
    """One of the two conditions of `gain_is_larger`."""

    protocol: object = None
    """Overrides the claim's protocol."""
    activity: Annotated[int, Field(ge=1, le=ACTIVITY_GROUP_COUNT)] | None = None
    """The number of an activity group. Group 1 has the shortest histories."""


class Reading(Settings):
    """One entry of a paper's `readings`: a defensible implementation of one model."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
    model: str
    settings: Annotated[dict[str, JsonValue], Field(min_length=1)]
    source: Annotated[str, Field(min_length=1)]
    ignored_with: dict[str, JsonValue] = Field(default={})
    """A row with one of these values does not depend on `settings`, so it serves the reading as it is."""

    def format_study_name(self, study_name: str) -> str:
        """Return the name of the study that runs the model of `study_name` under this reading."""
        return f"{study_name}-{self.name}"

    def covers_label(self, label: str) -> bool:
        """Return whether the row `label` is of this reading's model."""
        model, _ = parse_model_label(label)
        return model == self.model

    def is_ignored_by(self, row_settings: Mapping[str, object]) -> bool:
        return any(row_settings.get(name) == value for name, value in self.ignored_with.items())

    def matches_record(self, record: Record | None, variant_setting_names: Collection[str]) -> bool:
        """Return whether `record` has this reading's values, except in the settings that its sweep or variant sets."""
        if record is None:
            return False
        row_settings = record.resolved_settings
        if self.is_ignored_by(row_settings):
            return True
        compared_names = self.settings.keys() - set(variant_setting_names)
        return all(row_settings.get(name) == self.settings[name] for name in compared_names)


class Diagnostic(Settings):
    """One entry of a paper's `diagnostics`: a flaw in its evaluation that may explain a published value."""

    flaw: Literal["winning-ties"]
    model: str
    source: Annotated[str, Field(min_length=1)]


class Claim(Settings):
    """One entry of a paper's `claims`. A model is named by its row label: `DHCF` or `DHCF (n_layers=2)`."""

    text: str = ""
    source: str = ""
    headline: bool = False
    """Whether it is one of the paper's main claims, which open the report."""
    not_checkable: str | None = None
    """The reason that the claim cannot be checked."""
    study: str | None = None
    datasets: NonEmptyNames | None = None
    protocol: object = None
    """A name or a table, as `parse_protocol` accepts it."""
    targets: NonEmptyNames = Field(default=["user"])
    candidates: Literal["all", "sampled"] | None = None
    metrics: NonEmptyNames | None = None
    values: dict[str, list[PositiveFloat]] = Field(default={})
    """Each model's published values, in the order of `metrics`."""
    model: str | None = None
    beats: list[str] = Field(default=[])
    gain: float | None = None
    """The published relative gain over the best of `beats`."""
    gain_is_larger: Annotated[list[TrendCondition], Field(min_length=2, max_length=2)] | None = None
    """The gain over `beats` is larger under the first condition than under the second."""
    parameter_share: PositiveFloat | None = None
    """The ratio of the parameter counts of `model` and `beats[0]`, after subtracting that of `beats[1]` from both."""

    @model_validator(mode="before")
    @classmethod
    def _infer_comparison(cls, config: dict[str, object]) -> dict[str, object]:
        """Infer a missing `model` or `beats` from the other labels in `values`."""
        values = config.get("values")
        if not isinstance(values, dict):
            return config
        rivals = config.get("beats")
        if isinstance(rivals, list) and rivals and "model" not in config:
            other_labels = [label for label in values if label not in rivals]
            return config | {"model": other_labels[0]} if len(other_labels) == 1 else config
        if "gain" in config and "model" in config and rivals is None:
            return config | {"beats": [label for label in values if label != config["model"]]}
        return config

    @model_validator(mode="after")
    def _validate_claim(self) -> Self:
        if self.not_checkable is not None:
            if not self.text:
                raise ValueError("`not_checkable` requires `text`")
            return self
        missing_keys = [key for key in _REQUIRED_KEYS if not getattr(self, key)]
        if missing_keys:
            raise ValueError(f"missing required keys: {', '.join(missing_keys)}")
        self._validate_comparison()
        metric_count = len(self.metrics or ())
        for label, values in self.values.items():
            if len(values) != metric_count:
                raise ValueError(f"`values` has {len(values)} value(s) for {label!r}, but `metrics` has {metric_count}")
        self.list_required_rows()  # Raises for an invalid protocol or metric.
        return self

    def _validate_comparison(self) -> None:
        if not self.compared_labels:
            for key in _COMPARISON_KEYS:
                if getattr(self, key) not in (None, []):
                    raise ValueError(f"`{key}` requires both `model` and `beats`, which name the compared models")
            if not self.values:
                raise ValueError("a claim requires `values`, or `model` with `beats`, or both")
        if self.parameter_share is not None and len(self.beats) != 2:
            raise ValueError(f"`parameter_share` requires 2 models in `beats`, but it has {len(self.beats)}")

    def iterate_contexts(self) -> Iterator[EvaluationContext]:
        """Yield one context for each combination of data set, target and metric. The metric varies fastest."""
        protocol = parse_protocol(self.protocol).label
        for dataset, target, metric in product(self.datasets or (), self.targets, self.metrics or ()):
            yield EvaluationContext(dataset, protocol, target, str(self.candidates), str(Metric.from_text(metric)))

    def list_required_rows(self) -> list[tuple[EvaluationContext, str]]:
        """Return the context and the label of every table row that evaluating the claim reads."""
        if self.not_checkable is not None:
            return []
        rows = []
        for context in self.iterate_contexts():
            rows += [(context, label) for label in self.values]
            if self.has_order or self.parameter_share is not None:
                rows += [(context, label) for label in self.compared_labels]
            for condition in self.gain_is_larger or ():
                trend_context = self.get_trend_context(context, condition)
                rows += [(trend_context, label) for label in self.compared_labels]
        return rows

    def get_trend_context(self, context: EvaluationContext, condition: TrendCondition) -> EvaluationContext:
        """Return `context` with the protocol of `condition`."""
        protocol = parse_protocol(condition.protocol or self.protocol)
        return replace(context, protocol=protocol.label)

    @property
    def has_order(self) -> bool:
        """Whether it states that `model` outperforms `beats`. A trend or a parameter share only refers to them."""
        is_reference = self.gain_is_larger is not None or self.parameter_share is not None
        return bool(self.beats) and (self.gain is not None or not is_reference)

    @property
    def compared_labels(self) -> list[str]:
        """`model` followed by `beats`. Empty unless both are set."""
        return [self.model, *self.beats] if self.model and self.beats else []

    @property
    def labels(self) -> list[str]:
        return [*self.values, *self.compared_labels]


class _PaperFile(Settings):
    description: str
    source: str
    notes: list[str] = Field(default=[])
    readings: list[dict[str, object]] = Field(default=[])
    diagnostics: list[dict[str, object]] = Field(default=[])
    defaults: dict[str, object] = Field(default={})
    claims: Annotated[list[dict[str, object]], Field(min_length=1)]


@dataclass(frozen=True)
class Paper:
    name: str
    title: str
    notes: list[str]
    claims: list[Claim]
    directory: Path | None
    """The directory of a user's paper file. None for a built-in paper."""
    readings: list[Reading] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    reference: str = ""
    """The value of `--paper` that loads it."""

    def list_readings(self, labels: Sequence[str]) -> list[Reading]:
        """Return the readings of the models in `labels`."""
        return [reading for reading in self.readings if any(map(reading.covers_label, labels))]

    def get_reading_reference(self, reading: Reading) -> str:
        """Return the value of `--reading` for `reading`."""
        return f"{self.reference}:{reading.name}"

    def get_study_reference(self, claim: Claim) -> str | None:
        """Return the `study` argument of `hyperbole run` for `claim`: a built-in name or a path."""
        if self.directory is not None and claim.study is not None and claim.study.endswith(".toml"):
            return str(self.directory / claim.study)
        return claim.study


def list_builtin_papers() -> dict[str, Path]:
    """Return the path of each built-in paper's file, by name, in alphabetical order."""
    directory = Path(str(resources.files("hyperbole.reports.claims") / "papers"))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def _parse_entries[Entry: Settings](
    schema: type[Entry], configs: Sequence[Mapping[str, object]], location: str
) -> list[Entry]:
    return [schema.from_mapping(config, f"{location} {number}") for number, config in enumerate(configs, 1)]


def _validate_paper(paper: Paper, file_name: str) -> None:
    """Reject a repeated reading name, and a reading or diagnostic of a model that no claim names."""
    names = [reading.name.lower() for reading in paper.readings]  # They name directories.
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{file_name}: two readings have the name {name!r}. Rename one of them.")
    claimed_models = {parse_model_label(label)[0] for claim in paper.claims for label in claim.labels}
    for key, entries in (("readings", paper.readings), ("diagnostics", paper.diagnostics)):
        for entry in entries:
            if entry.model not in claimed_models:
                raise InputError(f"{file_name}: `{key}` has the model {entry.model!r}, which no claim names.")


def _load_paper(path: Path, is_builtin: bool) -> Paper:
    content = _PaperFile.from_mapping(read_toml(path), path.name)
    if "not_checkable" in content.defaults:
        raise InputError(f"{path.name}: `not_checkable` is not allowed in `defaults`. Set it on each claim.")
    claims = _parse_entries(Claim, [content.defaults | config for config in content.claims], f"{path.name}, claim")
    claim_sources = [claim.source for claim in claims if claim.source]
    notes = list(dict.fromkeys([f"Source: {content.source}", *claim_sources, *content.notes]))
    paper = Paper(
        name=path.stem,
        title=content.description,
        notes=notes,
        claims=claims,
        directory=None if is_builtin else path.parent,
        readings=_parse_entries(Reading, content.readings, f"{path.name}, reading"),
        diagnostics=_parse_entries(Diagnostic, content.diagnostics, f"{path.name}, diagnostic"),
        reference=path.stem if is_builtin else str(path),
    )
    _validate_paper(paper, path.name)
    return paper


def load_papers(names: Sequence[str]) -> list[Paper]:
    """Load and validate papers.

    Args:
        names: Names of built-in papers, or paths of TOML files. If it is empty, all built-in papers are loaded.

    Raises:
        InputError: A name is unknown, or a file is unreadable or invalid.
    """
    builtin_paths = list_builtin_papers()
    papers = []
    for name in names or builtin_paths:
        path = builtin_paths.get(name.lower(), Path(name))
        if not path.suffix and not path.is_file():
            raise make_unknown_name_error("paper", name, builtin_paths)
        papers.append(_load_paper(path, is_builtin=name.lower() in builtin_paths))
    return papers


def load_reading(reference: str) -> Reading:
    """Return the reading that `PAPER:NAME` names, where `PAPER` is a built-in name or a path.

    Raises:
        InputError: `reference` has another form, or the paper or the reading is unknown or invalid.
    """
    paper_name, _, reading_name = reference.rpartition(":")
    if not paper_name:
        raise InputError(f"reading must have the form PAPER:NAME, such as dhcf:inside, not {reference!r}.")
    (paper,) = load_papers([paper_name])
    readings = {reading.name: reading for reading in paper.readings}
    if not readings:
        raise InputError(f"the paper {paper_name} lists no `readings`.")
    if reading_name not in readings:
        raise make_unknown_name_error("reading", reading_name, readings)
    return readings[reading_name]
