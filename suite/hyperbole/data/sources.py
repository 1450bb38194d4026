"""A study's data set entry, and the loading of its interactions."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import pandas as pd
from pydantic import Field, PositiveInt, model_validator

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.settings import Probability
from hyperbole.data import filters
from hyperbole.data.catalogue import CatalogueEntry, load_catalogue
from hyperbole.data.domains import join_domains, limit_overlap
from hyperbole.data.download import fetch_files
from hyperbole.data.interactions import Interactions, Part, encode_log
from hyperbole.data.readers.catalogue_formats import READERS_BY_LAYOUT
from hyperbole.data.readers.columns import Columns
from hyperbole.data.readers.groups import read_groups
from hyperbole.data.readers.interaction_log import read_log

Location = object
"""A catalogue name, a path or a DataFrame, or a table of settings in `domains`. It is validated on loading."""


def _expand_location(config: object) -> dict[str, object]:
    return config if isinstance(config, dict) else {"path": config}


class Source(Columns):
    """The location, column settings and filters of a data set."""

    name: Annotated[str, Field(min_length=1)] | None = None
    path: Location = None
    train: Location = None
    valid: Location = None
    test: Location = None
    groups: str | Path | None = None
    domains: Annotated[list[Location], Field(min_length=2, max_length=2)] | None = None
    overlap: Probability = 1.0
    min_rating: float | None = None
    k_core: PositiveInt | None = None
    sample_users: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _validate_locations(self) -> Self:
        location_count = sum(location is not None for location in (self.path, self.train, self.groups, self.domains))
        if location_count > 1 or (location_count == 0 and self.name is None):
            raise ValueError("give one of `path`, `train` with `test`, `groups` and `domains`")
        if (self.train is None) != (self.test is None) or (self.valid is not None and self.train is None):
            raise ValueError("`train` and `test` go together, and `valid` needs both")
        if self.overlap != 1 and self.domains is None:
            raise ValueError("`overlap` needs `domains`")
        return self

    @classmethod
    def from_config(cls, config: object) -> Self:
        """Validate a `datasets` entry, which is a table of settings or a location."""
        return cls.from_mapping(_expand_location(config), "datasets")

    @property
    def label(self) -> str:
        """The name in tables and under ``on``."""
        if self.name:
            return self.name
        if self.domains:
            return "+".join(Source.from_config(domain).label for domain in self.domains)
        location = next(value for value in (self.path, self.train, self.groups) if value is not None)
        if not isinstance(location, str | Path):
            return "dataframe"
        return Path(str(location).removesuffix(".gz")).stem or "data"

    def load_interactions(self, base_directory: Path) -> Interactions:
        """Read and filter the data set. Relative paths are resolved against `base_directory`.

        Raises:
            InputError: A file is missing or invalid, or the filters leave a target with 0 rows.
        """
        data = self._read_unfiltered(base_directory)
        if self.sample_users is not None:
            data = filters.sample_users(data, self.sample_users)
        if self.k_core is not None:
            data = filters.filter_k_core(data, self.k_core)
        for target in data.ids.targets:
            if not target.get_row_mask(data.rows).any():
                settings = self.model_dump(include={"sample_users", "k_core"}, exclude_none=True)
                filter_text = " and ".join(f"{key} = {value}" for key, value in settings.items())
                raise InputError(
                    f"{self.label}: 0 rows of target {target.name!r} are left by {filter_text}. Relax the filters."
                )
        return data if self.domains is None else limit_overlap(data, self.overlap)

    def _read_unfiltered(self, base_directory: Path) -> Interactions:
        if self.domains is not None:
            return self._read_domains(self.domains, base_directory)
        if self.groups is not None:
            directory = base_directory / Path(self.groups).expanduser()
            if not directory.is_dir():
                raise InputError(f"groups: {directory} is not a directory.")
            return read_groups(list(directory.iterdir()), str(directory), self, self.min_rating)
        if self.train is not None:
            return self._read_presplit(base_directory)
        location = self.name if self.path is None else self.path
        if isinstance(location, str) and location in load_catalogue():
            return self._read_catalogue(load_catalogue()[location])
        log, notes = self._read_location(location, base_directory)
        return self._filter_and_encode(log, notes)

    def _read_presplit(self, base_directory: Path) -> Interactions:
        locations = {Part.TRAIN: self.train, Part.VALID: self.valid, Part.TEST: self.test}
        logs = []
        notes = []
        for part, location in locations.items():
            if location is None:
                continue
            log, log_notes = self._read_location(location, base_directory)
            # A held-out file without ratings lists positives only.
            if part == Part.TRAIN or "rating" in log:
                log, log_notes = self._filter_ratings(log, log_notes, f"{self.label} ({part.name.lower()})")
            logs.append(log.assign(part=part))
            notes += log_notes
        data = encode_log(pd.concat(logs)).add_notes(*notes)
        return data if self.valid is None else replace(data, user_validated_targets=(data.ids.targets[0].name,))

    def _read_catalogue(self, entry: CatalogueEntry) -> Interactions:
        files = fetch_files(entry)
        if entry.layout == "groups":
            return read_groups(list(files.values()), entry.name, Columns(), self.min_rating, is_catalogue=True)
        ignored_columns = [role for role in ("rating", "time") if getattr(self, role) is False]
        log = READERS_BY_LAYOUT[entry.layout](files).drop(columns=ignored_columns, errors="ignore")
        return self._filter_and_encode(log, [entry.note] if entry.note else [])

    def _read_domains(self, domains: list[Location], base_directory: Path) -> Interactions:
        inherited_settings = self.model_dump(include={*Columns.model_fields, "min_rating"}, exclude_none=True)
        sources = [Source.from_config(inherited_settings | _expand_location(domain)) for domain in domains]
        if sources[0].label == sources[1].label:
            raise InputError(f"both domains are called {sources[0].label!r}. Give each a table with a `name`.")
        data_by_label = {source.label: source.load_interactions(base_directory) for source in sources}
        if any(domain.ids.task != "general" for domain in data_by_label.values()):
            raise InputError(f"{self.label}: a domain must be a plain log of users and items.")
        return join_domains(data_by_label)

    def _read_location(self, location: Location, base_directory: Path) -> tuple[pd.DataFrame, list[str]]:
        if isinstance(location, pd.DataFrame):
            return read_log(location, self)
        if not isinstance(location, str | Path):
            raise InputError(f"datasets: {location!r} is not a name, a path, a table or a DataFrame.")
        path = base_directory / Path(location).expanduser()
        if path.is_file():
            return read_log(path, self)
        if path.is_dir():
            raise InputError(f'{path} is a directory. Specify a file, or write {{ groups = "{location}" }}.')
        if path.suffix or len(Path(location).parts) > 1:
            raise InputError(f"there is no file {path}.")
        raise make_unknown_name_error("data set", str(location), load_catalogue())

    def _filter_and_encode(self, log: pd.DataFrame, notes: list[str]) -> Interactions:
        log, notes = self._filter_ratings(log, notes, self.label)
        return encode_log(log).add_notes(*notes)

    def _filter_ratings(self, log: pd.DataFrame, notes: list[str], log_name: str) -> tuple[pd.DataFrame, list[str]]:
        if self.min_rating is None:
            return log, notes
        if "rating" not in log:
            raise InputError(f"{log_name} has no ratings for min_rating. Name the column with `rating`.")
        row_mask = log["rating"] >= self.min_rating
        if not row_mask.any():
            raise InputError(
                f"min_rating = {self.min_rating:g} leaves {log_name} empty: "
                f"its highest rating is {log['rating'].max():g}."
            )
        return log[row_mask], [*notes, f"min_rating = {self.min_rating:g} dropped {(~row_mask).sum():,} rows."]
