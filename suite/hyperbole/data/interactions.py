"""Interactions as integer arrays, and the mapping from indices to original ids.

As in RecBole, index 0 is padding, so real users and items start at 1. Indices follow the sorted ids,
which makes them independent of the order of a file's rows. A group is a user with members.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from hyperbole.core.hashing import compute_fingerprint
from hyperbole.core.typing import Array

PADDING = "[PAD]"


def mark_run_starts(values: Array) -> Array:
    """Return a mask that is true at the first element of each run of equal `values`."""
    starts = np.ones(len(values), dtype=bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


@dataclass(frozen=True, eq=False)
class Rows:
    """Parallel arrays of user indices, item indices and optional times. Times are float64 seconds."""

    user: Array
    item: Array
    time: Array | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: Array) -> "Rows":
        return Rows(self.user[index], self.item[index], None if self.time is None else self.time[index])

    @staticmethod
    def concatenate_rows(parts: Sequence["Rows"]) -> "Rows":
        """Concatenate `parts`. The result has times only if every part has them."""
        times = [part.time for part in parts if part.time is not None]
        return Rows(
            np.concatenate([part.user for part in parts]),
            np.concatenate([part.item for part in parts]),
            np.concatenate(times) if len(times) == len(parts) else None,
        )

    @property
    def pairs(self) -> Array:
        """One integer for each user-item pair, which sorts by user and then item."""
        return pack_pairs(self.user, self.item)

    def find_earliest_indices(self) -> Array:
        """Return the index of each distinct pair's earliest row, sorted by pair."""
        pairs = self.pairs
        order = np.argsort(pairs, kind="stable")
        is_run_start = mark_run_starts(pairs[order])
        if self.time is None or is_run_start.all():
            return order[is_run_start]
        times = self.time[order]
        earliest_times = np.minimum.reduceat(times, np.flatnonzero(is_run_start))
        run_indices = is_run_start.cumsum() - 1
        order = order[times == earliest_times[run_indices]]
        return order[mark_run_starts(pairs[order])]

    def drop_duplicates(self) -> "Rows":
        """Return each pair once, at its earliest time, sorted by user and item."""
        return self[self.find_earliest_indices()]

    def sort_by_user(self) -> "Rows":
        """Sort by user, and keep the order of each user's rows."""
        return self[np.argsort(self.user, kind="stable")]

    def count_by_user(self, users: Array) -> Array:
        """Return the number of rows of each user in `users`."""
        return np.bincount(self.user, minlength=users.max(initial=0) + 1)[users]


@dataclass(frozen=True)
class Target:
    """A subset of the data that is split and evaluated separately: the users, the groups or one domain."""

    name: str
    users: range
    items: range

    def get_row_mask(self, rows: Rows) -> Array:
        """Return a mask of the `rows` whose user and item are both in this target."""
        has_user = (rows.user >= self.users.start) & (rows.user < self.users.stop)
        return has_user & (rows.item >= self.items.start) & (rows.item < self.items.stop)


@dataclass(frozen=True, eq=False)
class Ids:
    """The original id of every user and item. It is all that test rows contribute to a model."""

    users: Array
    items: Array
    targets: tuple[Target, ...]
    members: Rows | None = None
    """For group data: ``user`` is a group, and ``item`` is one of its members."""

    @property
    def task(self) -> str:
        """The kind of data: `groups`, `domains` or `general`."""
        if self.members is not None:
            return "groups"
        return "domains" if len(self.targets) > 1 else "general"

    @property
    def item_domain(self) -> Array:
        """The domain of each item, counted from 1. Padding has 0."""
        starts = sorted({target.items.start for target in self.targets})
        return np.searchsorted(starts, np.arange(len(self.items)), side="right")


class Part(IntEnum):
    """The partition of a row in pre-split data."""

    TRAIN = 0
    VALID = 1
    TEST = 2


@dataclass(frozen=True, eq=False)
class Interactions:
    """A data set, with its rows in the files' order."""

    ids: Ids
    rows: Rows
    part: Array | None = None
    """Each row's `Part`, if the files are pre-split."""
    negatives: Array | None = None
    """The listed negatives, if any, of shape [test_row_count, max_negative_count] and padded with 0."""
    notes: tuple[str, ...] = ()
    partial_times: Array | None = None
    """Each row's time or NaN, where only some of the files have times. `rows.time` is None then."""
    user_validated_targets: tuple[str, ...] = ()
    """The names of the targets whose validation rows come from the user's `valid` file."""
    unsplit_targets: tuple[str, ...] = ()
    """The names of the domains that have no split, beside one that has. Their rows have `Part.TRAIN`."""
    separated_users: tuple[str, ...] = ()
    """The ids of the common users that `overlap` turns into one user for each domain, after the split."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the parsed rows that is independent of their order."""
        ids = self.ids
        partitions = [self.rows] if self.part is None else [self.rows[self.part == part] for part in Part]
        row_arrays: list[Array | None] = []
        for partition in partitions:
            distinct_rows = partition.drop_duplicates()
            row_arrays += [distinct_rows.pairs, distinct_rows.time]
        member_pairs = None if ids.members is None else ids.members.pairs
        return compute_fingerprint(
            ids.users, ids.items, _serialize_targets(ids.targets), member_pairs, *row_arrays, *self.separated_users
        )

    @property
    def known_times(self) -> Array:
        """Each row's time, or NaN if its file has no times."""
        times = self.partial_times if self.rows.time is None else self.rows.time
        return np.full(len(self.rows), np.nan) if times is None else times

    def assign_times(self, times: Array) -> Self:
        """Return a copy with `times`, which is NaN for the rows of a file without times."""
        is_missing = np.isnan(times)
        if not is_missing.any():
            return replace(self, rows=replace(self.rows, time=times), partial_times=None)
        return replace(self, rows=replace(self.rows, time=None), partial_times=None if is_missing.all() else times)

    def add_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def select_rows(self, row_mask: Array) -> Self:
        """Return the rows where `row_mask` is true. Unreferenced ids are dropped, and the others are renumbered."""
        if row_mask.all():
            return self
        rows = self.rows[row_mask]
        user_mask = _build_id_mask(rows.user, len(self.ids.users))
        item_mask = _build_id_mask(rows.item, len(self.ids.items))
        members = self.ids.members
        if members is not None:
            members = members[user_mask[members.user]]
            user_mask[members.item] = True
        negatives = self.negatives
        if negatives is not None and self.part is not None:
            negatives = negatives[row_mask[self.part == Part.TEST]]
            item_mask[negatives] = True

        # Each map has one extra element, for the exclusive end of a range.
        user_map = np.concatenate([[0], np.cumsum(user_mask)])
        item_map = np.concatenate([[0], np.cumsum(item_mask)])
        targets = tuple(
            Target(target.name, _remap_range(target.users, user_map), _remap_range(target.items, item_map))
            for target in self.ids.targets
        )
        if members is not None:
            members = Rows(user_map[members.user], user_map[members.item])
        return replace(
            self,
            ids=Ids(self.ids.users[user_mask], self.ids.items[item_mask], targets, members),
            rows=Rows(user_map[rows.user], item_map[rows.item], rows.time),
            part=None if self.part is None else self.part[row_mask],
            negatives=None if negatives is None else item_map[negatives],
            partial_times=None if self.partial_times is None else self.partial_times[row_mask],
        )


def _build_id_mask(indices: Array, id_count: int) -> Array:
    """Return a mask of length `id_count` that is true at `indices` and at the padding index."""
    mask = np.zeros(id_count, dtype=bool)
    mask[0] = True
    mask[indices] = True
    return mask


def _remap_range(indices: range, index_map: Array) -> range:
    return range(index_map[indices.start], index_map[indices.stop])


def _serialize_targets(targets: Sequence[Target]) -> str:
    """Return the text that represents `targets` in a fingerprint. Stored runs and baselines depend on each byte."""
    texts = [
        f"Target(name={target.name!r}, users=range({target.users.start}, {target.users.stop}), "
        f"items=range({target.items.start}, {target.items.stop}))"
        for target in targets
    ]
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def encode_ids(*columns: pd.Series | Array | list[str], start: int = 1) -> tuple[Array, list[Array]]:
    """Assign consecutive indices from `start` to the sorted distinct text ids of all `columns`.

    Returns:
        The sorted distinct ids, and an array of indices for each column.
    """
    column_codes = []
    column_ids = []
    for column in columns:
        series = column if isinstance(column, pd.Series) else pd.Series(column)
        codes, distinct_ids = pd.factorize(series)
        column_codes.append(codes)
        column_ids.append(np.asarray(distinct_ids, dtype=object))
    all_ids = pd.Index(sorted(set().union(*column_ids)), dtype=object)
    indices = [
        all_ids.get_indexer(distinct_ids).astype(np.int64)[codes] + start
        for distinct_ids, codes in zip(column_ids, column_codes, strict=True)
    ]
    return all_ids.to_numpy(), indices


def prepend_padding_id(*ids: Array) -> Array:
    """Concatenate `PADDING` and the arrays in `ids`."""
    return np.concatenate([np.array([PADDING], dtype=object), *ids])


def encode_log(log: pd.DataFrame) -> Interactions:
    """Encode `log`, which has the text columns `user` and `item`, and optionally `time` and `part`."""
    user_ids, (user_indices,) = encode_ids(log["user"])
    item_ids, (item_indices,) = encode_ids(log["item"])
    target = Target("user", range(1, len(user_ids) + 1), range(1, len(item_ids) + 1))
    ids = Ids(prepend_padding_id(user_ids), prepend_padding_id(item_ids), (target,))
    part = log["part"].to_numpy(np.int8) if "part" in log else None
    data = Interactions(ids, Rows(user_indices, item_indices), part)
    return data.assign_times(log["time"].to_numpy(np.float64)) if "time" in log else data


def pack_pairs(high: Array, low: Array) -> Array:
    """Combine two int64 arrays into keys that sort by `high` and then by `low`, whose values must be below 2**32."""
    return high << 32 | low


def unpack_pairs(pairs: Array) -> tuple[Array, Array]:
    """Return the two arrays that `pack_pairs` combined."""
    return np.divmod(pairs, 1 << 32)


def pad_rows(values: Array, lengths: Array) -> Array:
    """Cut `values` into consecutive rows of the given `lengths`, and return them as a matrix padded with 0."""
    matrix = np.zeros((len(lengths), lengths.max(initial=0)), dtype=values.dtype)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = values
    return matrix
