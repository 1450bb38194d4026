"""The base class of validated settings, and the TOML reader."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hyperbole.core.errors import InputError, make_unknown_name_error

Share = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Frozen, strictly typed settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_mapping(cls, values: Mapping[str, object], location: str) -> Self:
        """Validate a user's settings.

        Args:
            values: The settings, by key or alias.
            location: The file or table that `values` came from, which prefixes an error message.

        Raises:
            InputError: A key is unknown, or a value is invalid.
        """
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in valid_keys:
                raise InputError(f"{location}: {make_unknown_name_error('setting', key, valid_keys)}")
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise InputError(f"{location}: {_format_first_error(error, values)}") from None


def _format_first_error(error: ValidationError, values: Mapping[str, object]) -> str:
    details = error.errors()[0]
    reason = details["msg"].removeprefix("Value error, ")
    if not details["loc"]:
        return reason
    key = str(details["loc"][0])
    if key not in values:
        return f"{key}: {reason}"
    return f"{key} = {shorten(repr(values[key]), 80)}: {reason}"


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file `path`, or raise `InputError` if it is unreadable or invalid."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
