"""The exception for invalid user input."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid user input. The message names the file, key or value, and the correction."""


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return an error for the unknown `name` of a `kind`, such as "model", that suggests the closest valid name."""
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    message = f"unknown {kind} {name!r}."
    matches = get_close_matches(name.lower(), names_by_lowercase, n=1, cutoff=0)
    if matches:
        message += f" The nearest valid name is {names_by_lowercase[matches[0]]!r}."
    return InputError(message)
