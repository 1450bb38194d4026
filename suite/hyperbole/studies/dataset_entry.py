"""One element of a study's `datasets` list."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hyperbole.data.interactions import Interactions
from hyperbole.data.sources import Source
from hyperbole.protocols.definitions import Protocol, Published, Ratio, parse_protocol


def _get_default_protocol(is_presplit: bool) -> Protocol:
    return Published() if is_presplit else Ratio()


@dataclass(frozen=True, eq=False)
class DatasetEntry:
    """The source and the protocol of a data set that is not loaded yet."""

    raw_config: object
    """The unparsed value: a catalogue name, a path, a DataFrame or a table."""
    source: Source
    protocol: Protocol | None
    """None if neither the entry nor the study sets one. It then depends on the data."""
    base_directory: Path
    """The directory that the paths of `source` are relative to."""
    in_study: bool = True
    """False if only `--datasets` names the data set."""

    @classmethod
    def from_config(
        cls, raw_config: object, study_protocol: Protocol | None, base_directory: Path, in_study: bool = True
    ) -> Self:
        """Parse `raw_config`, whose `protocol` key overrides `study_protocol`."""
        source_config = raw_config
        protocol = study_protocol
        if isinstance(raw_config, dict) and "protocol" in raw_config:
            source_config = {key: value for key, value in raw_config.items() if key != "protocol"}
            protocol = None if raw_config["protocol"] is None else parse_protocol(raw_config["protocol"])
        return cls(raw_config, Source.from_config(source_config), protocol, base_directory, in_study)

    @property
    def name(self) -> str:
        """The data set's name in tables, in flags and under `on`."""
        return self.source.label

    def resolve_protocol(self, data: Interactions) -> Protocol:
        """Return `protocol`, or the default for `data`."""
        return self.protocol or _get_default_protocol(is_presplit=data.part is not None)

    def list_protocol_labels(self) -> list[str]:
        """Return the label of each protocol that `resolve_protocol` may return, without loading the data."""
        if self.protocol is not None:
            return [self.protocol.label]
        return [_get_default_protocol(is_presplit).label for is_presplit in (False, True)]


def filter_by_name(entries: Sequence[DatasetEntry], name: str) -> list[DatasetEntry]:
    """Return the entries of the data set `name`: one for each of its protocols."""
    return [entry for entry in entries if entry.name == name]
