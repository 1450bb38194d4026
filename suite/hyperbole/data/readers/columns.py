"""Assignment of a table's columns to the roles `user`, `item`, `rating` and `time`."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.settings import Settings

_USERS = "user customer reviewer visitor client"
_ITEMS = "item movie product article book song track video game business venue poi"
_OTHER_USERS = "member account person player listener reader buyer shopper student learner profile cust"
_OTHER_ITEMS = "artist album anime recipe news app course hotel restaurant beer film show job post location place"


def _build_tiers(nouns: str) -> list[list[str]]:
    return [[f"{noun}id" for noun in nouns.split()], nouns.split()]


COLUMN_ALIASES = {
    "user": [
        [f"{name}id" for name in _USERS.split()] + ["uid"],
        [*_USERS.split(), "users", "username"],
        *_build_tiers(_OTHER_USERS),
        ["sessionid", "session"],
    ],
    "item": [
        [f"{name}id" for name in _ITEMS.split()] + ["iid", "asin", "sku", "isbn"],
        [*_ITEMS.split(), "items"],
        ["parentasin", "stockcode"],
        *_build_tiers(_OTHER_ITEMS),
    ],
    "rating": [["rating", "ratings", "overall", "stars", "bookrating"], ["score"]],
    "time": [["timestamp", "unixreviewtime", "unixtime", "ts"], ["time", "date", "datetime", "createdat", "eventtime"]],
}
"""Each role's recognised column names, in tiers of decreasing precedence."""
_COMMON_TIER_COUNT = 2
"""A name in a later tier is also a plausible id, so it identifies a header only beside another known name."""
Column = str | PositiveInt


class Columns(Settings):
    """Settings for reading a table. A column is a name or a 1-based number, and `false` disables a role."""

    user: Column | None = None
    item: Column | None = None
    rating: Literal[False] | Column | None = None
    time: Literal[False] | Column | Annotated[list[Column], Field(min_length=2, max_length=2)] | None = None
    """One column, or a date column and a time-of-day column."""
    day_first: bool | None = None
    layout: Literal["rows", "lists", "colon-lists"] | None = None

    def count_known_columns(self, cells: Sequence[str]) -> int:
        """Return the number of roles whose column name is in `cells`."""
        cell_names = {normalize_column_name(cell) for cell in cells}
        common_count = self._count_roles(cell_names, _COMMON_TIER_COUNT)
        total_count = self._count_roles(cell_names, None)
        return total_count if total_count > 1 else common_count

    def _count_roles(self, cell_names: set[str], tier_count: int | None) -> int:
        count = 0
        for role, tiers in COLUMN_ALIASES.items():
            configured_names = [
                normalize_column_name(column)
                for column in self._list_configured_columns(role)
                if isinstance(column, str)
            ]
            aliases = [name for tier in tiers[:tier_count] for name in tier]
            count += not cell_names.isdisjoint(configured_names or aliases)
        return count

    def _list_configured_columns(self, role: str) -> list[str | int]:
        setting = getattr(self, role)
        if isinstance(setting, list):
            return setting
        return [setting] if setting else []

    def assign_roles(
        self, header: Sequence[str] | None, width: int, third_is_time: bool, index_column_count: int = 0
    ) -> dict[str, int]:
        """Return each role's 0-based column index. The second of two time columns has the role `clock`.

        Args:
            header: The column names, or None to assign the unset roles by position.
            width: The number of columns.
            third_is_time: Whether the last of three unnamed columns is the time, and not the rating.
            index_column_count: The number of leading columns that contain a pandas index.

        Raises:
            InputError: The user or the item has no column, or the assignment is ambiguous.
        """
        roles = {}
        for role in COLUMN_ALIASES:
            for key, column in zip((role, "clock"), self._list_configured_columns(role), strict=False):
                roles[key] = _find_configured_column(role, column, header, width)
        if header is None:
            defaults = _get_positional_roles(width, third_is_time, index_column_count, "clock" in roles)
            unused = {role: index for role, index in defaults.items() if index not in roles.values()}
            roles |= {role: index for role, index in unused.items() if getattr(self, role) is None}
        else:
            unused_names = {index: name for index, name in enumerate(header) if index not in roles.values()}
            roles |= self._match_aliases(unused_names)
        _validate_roles(roles, header, width)
        return {role: roles[role] for role in (*COLUMN_ALIASES, "clock") if role in roles}

    def _match_aliases(self, names: dict[int, str]) -> dict[str, int]:
        """Return the column index of each unset role that has an alias among `names`."""
        roles = {}
        for role in COLUMN_ALIASES:
            if getattr(self, role) is not None:
                continue
            index = _find_alias_column(role, names)
            if index is not None:
                roles[role] = index
        return roles


def _get_positional_roles(width: int, third_is_time: bool, index_column_count: int, has_clock: bool) -> dict[str, int]:
    """Return the default column indices of a table without a header. A table with surplus columns has none."""
    data_width = width - index_column_count
    if data_width > len(COLUMN_ALIASES) + has_clock:
        return {}
    order = ["user", "item", "time"] if data_width == 3 and third_is_time else list(COLUMN_ALIASES)[:data_width]
    return {role: index for index, role in enumerate(order, index_column_count)}


def _validate_roles(roles: dict[str, int], header: Sequence[str] | None, width: int) -> None:
    for role in ("user", "item"):
        if role not in roles:
            columns = f"{width} columns and no header" if header is None else f"the columns {', '.join(header)}"
            example = "1" if header is None else '"…"'
            raise InputError(f"it has {columns}. Say which is the {role}, with {role} = {example}.")
    roles_by_index: dict[int, str] = {}
    for role, index in roles.items():
        if index in roles_by_index:
            raise InputError(f"column {index + 1} is given two roles, {roles_by_index[index]} and {role}.")
        roles_by_index[index] = role


def _find_configured_column(role: str, column: str | int, header: Sequence[str] | None, width: int) -> int:
    if isinstance(column, int):
        if column > width:
            raise InputError(f"{role} = {column}, but there are only {width} columns.")
        return column - 1
    names = header or []
    matches = find_named_columns(column, names)
    if not matches:
        raise make_unknown_name_error("column", column, names)
    if len(matches) > 1:
        raise InputError(f"several columns are called {column!r}. Give its number, as in {role} = {matches[0] + 1}.")
    return matches[0]


def find_named_columns(name: str, header: Sequence[str]) -> list[int]:
    """Return the indices of the exact matches of `name` in `header`, or else of the matches after normalization."""
    exact_matches = [index for index, cell in enumerate(header) if cell == name]
    normalized_name = normalize_column_name(name)
    return exact_matches or [
        index for index, cell in enumerate(header) if normalize_column_name(cell) == normalized_name
    ]


def normalize_column_name(name: str) -> str:
    """Drop case, spaces, punctuation and the type that RecBole's atomic files append."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().lower())


def _find_alias_column(role: str, names: dict[int, str]) -> int | None:
    """Return the index of the column in `names` that has the alias of `role` with the highest precedence."""
    for tier in COLUMN_ALIASES[role]:
        matches = [index for index, name in names.items() if normalize_column_name(name) in tier]
        if len(matches) > 1:
            candidates = " or ".join(repr(names[index]) for index in matches)
            raise InputError(f'the {role} could be {candidates}. Say which, with {role} = "…".')
        if matches:
            return matches[0]
    return None
