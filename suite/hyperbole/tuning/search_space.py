"""Search spaces: the values that a search may try for each setting."""

import math
from collections.abc import Mapping
from importlib.resources import as_file, files
from typing import Self, cast

from optuna.trial import BaseTrial
from pydantic import model_validator

from hyperbole.core.errors import InputError
from hyperbole.core.settings import Settings, read_toml
from hyperbole.studies.schema import Table

_EDGE_FRACTION = 0.05
"""The fraction at each end of a range that counts as its edge."""


class Range(Settings):
    """A closed interval: of integers if both bounds are integers, and of floats otherwise."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low = {self.low} must be below high = {self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"low = {self.low} must be above 0 with log = true")
        return self


Distribution = Range | list[object]
"""The values of one setting: a range, or a list of choices."""
SearchSpace = dict[str, Distribution]


def parse_space(table: Mapping[str, object], location: str) -> SearchSpace:
    """Parse a `search` table. `location` is its key, for error messages."""
    space: SearchSpace = {}
    for name, value in table.items():
        if not isinstance(value, dict | list) or not value:
            raise InputError(f"{location}.{name} must be a list of choices, or a range: {{ low = 0.1, high = 0.5 }}.")
        space[name] = Range.from_mapping(value, f"{location}.{name}") if isinstance(value, dict) else value
    return space


def read_builtin_tables() -> dict[str, Table]:
    """Return the tables of `search_spaces.toml`: one for each listed model, `trained` and `unlisted`."""
    with as_file(files("hyperbole.tuning") / "search_spaces.toml") as path:
        return cast(dict[str, Table], read_toml(path))


def get_builtin_space(model_name: str, requires_training: bool) -> SearchSpace:
    """Return the search space of a model whose entry has no `search` table."""
    tables = read_builtin_tables()
    if not requires_training:
        return parse_space(tables.get(model_name, {}), model_name)
    return parse_space(tables["trained"] | tables.get(model_name, tables["unlisted"]), model_name)


def _suggest_value(trial: BaseTrial, name: str, distribution: Distribution) -> object:
    if isinstance(distribution, list):
        index = trial.suggest_categorical(name, range(len(distribution)))
        return distribution[index]
    low, high = distribution.low, distribution.high
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=distribution.log)
    value = trial.suggest_float(name, low, high, log=distribution.log)
    rounded_value = float(f"{value:.3g}")
    return float(min(max(rounded_value, low), high))


def suggest_settings(trial: BaseTrial, space: SearchSpace) -> Table:
    """Sample a value for each setting of `space`. Floats are rounded to three significant digits."""
    return {name: _suggest_value(trial, name, distribution) for name, distribution in space.items()}


def list_extreme_values(distribution: Distribution) -> list[object]:
    """Return the values to validate before a search: all choices, or both bounds."""
    return distribution if isinstance(distribution, list) else [distribution.low, distribution.high]


def is_on_edge(value: object, distribution: Distribution) -> bool:
    """Return whether `value` is at an end of `distribution`, so that a better value may lie outside it."""
    if isinstance(distribution, list):
        is_numeric = all(type(choice) in (int, float) for choice in distribution)
        if not is_numeric or len(distribution) <= 2:
            return False
        choices = cast(list[float], distribution)
        return value in (min(choices), max(choices))
    assert isinstance(value, int | float)
    scale = math.log if distribution.log else float
    position = (scale(value) - scale(distribution.low)) / (scale(distribution.high) - scale(distribution.low))
    return not _EDGE_FRACTION < position < 1 - _EDGE_FRACTION
