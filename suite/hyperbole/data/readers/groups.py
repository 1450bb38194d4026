"""Group data, in the file layout that came with AGREE (Cao et al., 2018)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pandas as pd

from hyperbole.core.errors import InputError
from hyperbole.data.interactions import Ids, Interactions, Part, Rows, Target, encode_ids, pad_rows, prepend_padding_id
from hyperbole.data.readers.columns import COLUMN_ALIASES, Columns, normalize_column_name
from hyperbole.data.readers.interaction_log import read_log
from hyperbole.data.readers.time_columns import find_time_columns

_SEPARATORS = re.compile(r"[\s,;()\"]+")
_HEADER = re.compile(r"(group|user)s?_?(id)?|id|gid|uid", re.IGNORECASE)
_NUMBERED_ID = re.compile(r"(?P<prefix>\D*)0*(?P<number>\d+)(?:\.0+)?")
_POSITIONAL_COLUMN_COUNT = 4


def _is_time_name(name: str) -> bool:
    """Return whether a column with this name would be the time if it held timestamps."""
    return bool(find_time_columns([name], {0: ["1600000000"]}))


class _RatingColumns(Columns):
    """The columns of a rating file. Without recognised names, they are the id, the item and the rating."""

    def count_known_columns(self, cells: Sequence[str]) -> int:
        is_header = bool(cells) and _HEADER.fullmatch(normalize_column_name(cells[0])) is not None
        return max(super().count_known_columns(cells), 2 * is_header)

    def assign_roles(
        self, header: Sequence[str] | None, width: int, third_is_time: bool, index_column_count: int = 0
    ) -> dict[str, int]:
        if header is None:
            if width - index_column_count > _POSITIONAL_COLUMN_COUNT and (self.rating is None or self.time is None):
                raise InputError(f"it has {width} columns and no header. Set `rating` and `time` to a number or false.")
            return super().assign_roles(header, width, third_is_time, index_column_count)
        names = [normalize_column_name(name) for name in header]
        id_columns = [column for column, name in enumerate(names, 1) if _HEADER.fullmatch(name)]
        id_columns.sort(key=lambda column: names[column - 1] == "id")  # Beside `group_id`, `id` numbers the rows.
        id_column = next(iter(id_columns), index_column_count + 1)
        has_item_name = any(name in tier for tier in COLUMN_ALIASES["item"] for name in names)
        item_column = None if has_item_name else id_column + 1
        columns = self.model_copy(update={"user": self.user or id_column, "item": self.item or item_column})
        roles = Columns.assign_roles(columns, header, width, third_is_time, index_column_count)
        next_index = max(roles["user"], roles["item"]) + 1
        is_unused = next_index < width and next_index not in roles.values()
        if self.rating is None and "rating" not in roles and is_unused and not _is_time_name(header[next_index]):
            roles["rating"] = next_index
        return roles


@dataclass(frozen=True)
class _TargetLog:
    """The rows of the users, or of the groups."""

    log: pd.DataFrame
    """The positive rows, with the columns `user`, `item`, `time` (NaN if unknown) and `part`."""
    listed_ids: set[str]
    """The users or groups in the files, also those without a positive row."""
    negatives: list[list[str]] | None
    notes: list[str]


def _read_lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the tokens of each line, from below the header if there is one."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = [_SEPARATORS.sub(" ", line).split() for line in text.splitlines()]
    header_indices = [index for index, tokens in enumerate(lines[:10]) if tokens and _HEADER.fullmatch(tokens[0])]
    start_index = header_indices[0] + 1 if header_indices else 0
    for line_number, tokens in enumerate(lines[start_index:], start_index + 1):
        if tokens:
            yield f"{path}, line {line_number}", tokens


def _mark_positives(log: pd.DataFrame, min_rating: float | None) -> pd.Series:
    if "rating" not in log:
        return pd.Series(True, index=log.index)
    return ~(log["rating"] <= 0) if min_rating is None else log["rating"] >= min_rating


def _list_pairs(log: pd.DataFrame) -> list[tuple[str, str]]:
    return list(zip(log["user"], log["item"], strict=True))


def _read_negatives(path: Path, test_pairs: list[tuple[str, str]]) -> list[list[str]]:
    """Return the negatives of each of `test_pairs`. A line starts with its pair, so the orders may differ."""
    negatives_by_pair: dict[tuple[str, ...], list[list[str]]] = {}
    for location, tokens in _read_lines(path):
        if len(tokens) < 3:
            raise InputError(f"{location}: expected `(id,item)` and then the negatives.")
        negatives_by_pair.setdefault(tuple(tokens[:2]), []).append(tokens[2:])
    negatives = []
    for user_id, item_id in test_pairs:
        if not negatives_by_pair.get((user_id, item_id)):
            raise InputError(f"{path} has no line for the test row ({user_id},{item_id}).")
        negatives.append(negatives_by_pair[user_id, item_id].pop(0))
    for pair, unused_lines in negatives_by_pair.items():
        if unused_lines:
            raise InputError(f"{path} has a line for ({','.join(pair)}), which is not a test row.")
    return negatives


def _read_target_log(
    files: dict[str, Path], kind: str, columns: Columns, min_rating: float | None, is_catalogue: bool
) -> _TargetLog:
    """Read the training rows, test rows and negatives of one `kind`, which is `group` or `user`."""
    train_file = files[f"{kind}ratingtrain.txt"]
    test_file = files.get(f"{kind}ratingtest.txt")
    negative_file = files.get(f"{kind}ratingnegative.txt")
    train, train_notes = read_log(train_file, columns)
    test, test_notes = read_log(test_file, columns) if test_file else (train.iloc[:0], [])
    if min_rating is not None and "rating" not in train:
        train_notes.append(f"{train_file.name} has no ratings, so min_rating keeps all its rows.")
    train_mask = _mark_positives(train, min_rating)
    test_mask = _mark_positives(test, min_rating)
    if not train_mask.any():
        raise InputError(f"{train_file} has no positive row.")
    if is_catalogue and min_rating is None:
        test_mask[:] = True  # The published results count every test row.

    notes = [] if is_catalogue else [*train_notes, *test_notes]
    if not train_mask.all():
        train_pairs = set(_list_pairs(train))
        repeated_count = sum(pair in train_pairs for pair in _list_pairs(test))
        notes.append(
            f"{(~train_mask).sum():,} {kind} training rows were dropped for their rating. "
            f"Counting those, {repeated_count:,} {kind} test rows are in the training file."
        )
    if not test_mask.all():
        notes.append(f"{(~test_mask).sum():,} {kind} test rows were dropped for their rating.")
    negatives = None
    if negative_file:
        all_negatives = _read_negatives(negative_file, _list_pairs(test))
        negatives = list(compress(all_negatives, test_mask))
    log = pd.concat([train[train_mask].assign(part=Part.TRAIN), test[test_mask].assign(part=Part.TEST)])
    listed_ids = {*train["user"].unique(), *test["user"].unique()}
    return _TargetLog(log.reindex(columns=["user", "item", "time", "part"]), listed_ids, negatives, notes)


def _normalize_id(identifier: str) -> tuple[str, str]:
    """Return the prefix and the rest of an id, without case and without a number's padding."""
    match = _NUMBERED_ID.fullmatch(identifier.casefold())
    return (match["prefix"], match["number"]) if match else ("", identifier.casefold())


def _check_member_ids(path: Path, member_ids: set[str], user_ids: set[str]) -> None:
    """Reject members who have no rows because the files spell their ids differently, as `17` and `u17`."""
    advice = "Spell each user's id the same way in all the files."
    if member_ids.isdisjoint(user_ids):
        raise InputError(
            f"no member in {path} has a user row: it has ids such as {min(member_ids)!r}, "
            f"and the user files have ids such as {min(user_ids)!r}. {advice}"
        )
    unmatched_users: dict[str, list[tuple[str, str]]] = {}
    for user_id in sorted(user_ids - member_ids):
        prefix, rest = _normalize_id(user_id)
        unmatched_users.setdefault(rest, []).append((prefix, user_id))
    for member_id in sorted(member_ids - user_ids):
        member_prefix, rest = _normalize_id(member_id)
        for prefix, user_id in unmatched_users.get(rest, []):
            if prefix == member_prefix or not prefix or not member_prefix:
                raise InputError(f"{path}: member {member_id!r} has no user row, but user {user_id!r} has. {advice}")


def _read_members(path: Path, groups_with_rows: set[str]) -> list[tuple[str, str]]:
    """Return the (group id, user id) pairs in `path`, which must cover `groups_with_rows`."""
    members = []
    for location, (group, *users) in _read_lines(path):
        if not users:
            raise InputError(f"{location}: group {group} has no members. List them, or remove the group.")
        members += [(group, user) for user in users]
    missing_groups = groups_with_rows - {group for group, _ in members}
    if missing_groups:
        raise InputError(f"group {min(missing_groups)} has rows, but {path} gives it no members.")
    return members


def read_groups(
    paths: list[Path], source_name: str, columns: Columns, min_rating: float | None, is_catalogue: bool = False
) -> Interactions:
    """Read members, group rows and user rows. The test files and the negatives are optional.

    Args:
        paths: The files to choose from, by name.
        source_name: The directory or the catalogue name, for errors.
        columns: How to read the rating files.
        min_rating: The lowest rating of a positive row. By default, any rating above 0.
        is_catalogue: Without `min_rating`, keep every test row whatever its rating, as the papers do.
    """
    files = _index_files(paths, source_name)
    column_settings = columns.model_dump(include=set(Columns.model_fields), exclude_none=True)
    rating_columns = _RatingColumns.from_mapping({"layout": "rows"} | column_settings, source_name)
    groups = _read_target_log(files, "group", rating_columns, min_rating, is_catalogue)
    users = _read_target_log(files, "user", rating_columns, min_rating, is_catalogue)
    members = _read_members(files["groupmember.txt"], set(groups.log["user"].unique()))
    member_ids = {user_id for _, user_id in members}
    _check_member_ids(files["groupmember.txt"], member_ids, users.listed_ids)
    _check_common_items(source_name, groups.log["item"], users.log["item"])

    notes = [*groups.notes, *users.notes]
    inactive_ids = member_ids - users.listed_ids
    if inactive_ids:
        notes.append(f"{len(inactive_ids):,} of {len(member_ids):,} members have no user row.")
    return _encode_groups(groups, users, members, is_presplit="groupratingtest.txt" in files).add_notes(*notes)


def _index_files(paths: list[Path], source_name: str) -> dict[str, Path]:
    """Return `paths` by lower-case file name, or raise `InputError` if a required file is missing."""
    files = {path.name.lower(): path for path in paths}
    required_names = ["groupMember.txt", "groupRatingTrain.txt", "userRatingTrain.txt"]
    for suffix in ("RatingTest.txt", "RatingNegative.txt"):
        optional_names = [f"group{suffix}", f"user{suffix}"]
        if any(name.lower() in files for name in optional_names):
            required_names += optional_names
    missing_names = [name for name in required_names if name.lower() not in files]
    if missing_names:
        raise InputError(f"{source_name} lacks {', '.join(missing_names)}.")
    return files


def _check_common_items(source_name: str, group_items: pd.Series, user_items: pd.Series) -> None:
    if not group_items.isin(user_items.unique()).any():
        raise InputError(
            f"{source_name}: the group rows have items such as {group_items.iloc[0]!r} and the user rows such as "
            f"{user_items.iloc[0]!r}, with none in common. Spell each item's id the same way in all the files."
        )


def _encode_groups(
    groups: _TargetLog, users: _TargetLog, members: list[tuple[str, str]], is_presplit: bool
) -> Interactions:
    """Encode both logs. Groups share the users' index space, and follow the last user."""
    log = pd.concat([groups.log, users.log])
    negative_lists = (groups.negatives or []) + (users.negatives or [])
    member_ids = [user_id for _, user_id in members]
    member_group_ids = [group_id for group_id, _ in members]
    negative_ids = list(chain.from_iterable(negative_lists))

    user_ids, (user_indices, member_indices) = encode_ids(users.log["user"], member_ids)
    group_start = len(user_ids) + 1
    group_ids, (group_indices, member_group_indices) = encode_ids(
        groups.log["user"], member_group_ids, start=group_start
    )
    item_ids, (item_indices, negative_indices) = encode_ids(log["item"], negative_ids)

    all_items = range(1, len(item_ids) + 1)
    targets = (
        Target("group", range(group_start, group_start + len(group_ids)), all_items),
        Target("user", range(1, group_start), all_items),
    )
    memberships = Rows(member_group_indices, member_indices).drop_duplicates()
    ids = Ids(prepend_padding_id(user_ids, group_ids), prepend_padding_id(item_ids), targets, memberships)
    rows = Rows(np.concatenate([group_indices, user_indices]), item_indices)
    part = log["part"].to_numpy(np.int8) if is_presplit else None
    negatives = None
    if negative_lists:
        negatives = pad_rows(negative_indices, np.array([len(row) for row in negative_lists]))
    return Interactions(ids, rows, part, negatives).assign_times(log["time"].to_numpy(np.float64))
