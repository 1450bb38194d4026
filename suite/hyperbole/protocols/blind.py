"""Checks that the splits of a blind export do not reveal the test rows of any of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from hyperbole.core.errors import InputError
from hyperbole.data.interactions import Rows, mark_run_starts
from hyperbole.protocols.candidates import list_candidates
from hyperbole.protocols.queries import Split

_SAME_SOURCE_SHARE = 0.5
"""The share of common pairs above which two logs count as one source.

It is near 1 for two filtered copies of one log, and near the density for unrelated logs with equal ids.
"""


@dataclass(frozen=True, eq=False)
class _TargetLog:
    """All rows of one target of a split, with the original ids."""

    label: str
    rows: pd.DataFrame
    split_fingerprint: str
    target_index: int
    is_group_data: bool

    def may_leak_to(self, other: "_TargetLog") -> bool:
        """Return False for copies of one split, and for a split's groups and users, whose ids are unrelated."""
        is_same_split = self.split_fingerprint == other.split_fingerprint
        if not is_same_split:
            return True
        return self.target_index != other.target_index and not self.is_group_data


def _list_target_logs(name: str, split: Split) -> Iterator[_TargetLog]:
    ids = split.ids
    for index, queries in enumerate(split.test.queries):
        rows = Rows.concatenate_rows([queries.history, queries.relevant])
        # `overlap` appends the domain's name to the ids of the users that it separates.
        users = pd.Series(ids.users).str.removesuffix(f"@{queries.target.name}").to_numpy()
        frame = pd.DataFrame({"user": users[rows.user], "item": ids.items[rows.item]})
        if rows.time is not None:
            frame["time"] = rows.time
        label = f"{name} ({queries.target.name})" if len(ids.targets) > 1 else name
        yield _TargetLog(label, frame, split.test.fingerprint, index, ids.task == "groups")


def _count_comparable_rows(log: pd.DataFrame, other_log: pd.DataFrame) -> int:
    """Return the number of rows of `log` whose user and item both occur in `other_log`."""
    return int((log["user"].isin(other_log["user"]) & log["item"].isin(other_log["item"])).sum())


def _have_same_source(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Return whether two logs share a timestamped row, or most rows of their common users and items."""
    common_rows = first.merge(second, on=["user", "item"])
    if "time_x" in common_rows and (common_rows["time_x"] == common_rows["time_y"]).any():
        return True
    comparable_count = min(_count_comparable_rows(first, second), _count_comparable_rows(second, first))
    return len(common_rows) > _SAME_SOURCE_SHARE * comparable_count


def _require_safe_candidates(name: str, split: Split) -> None:
    """Raise `InputError` if the candidate lists of `split` identify their relevant items."""
    is_cold = np.ones(len(split.ids.items), dtype=bool)
    for queries in split.test.queries:
        is_cold[queries.history.item] = False
    for queries in split.test.queries:
        if queries.negatives is None:
            continue
        users = queries.query_rows.user
        repeated_users = users[~mark_run_starts(users)]
        if repeated_users.size:
            raise InputError(
                f"{name} has several candidate lists for {split.ids.users[repeated_users[0]]!r}, whose order and "
                "common items would reveal the answers. Use one test row for each, or another protocol."
            )
        # Every item has a row somewhere, so a cold item in a single list is that list's answer, unless the protocol
        # holds out other rows too. Most such items are then negatives.
        list_counts = np.bincount(list_candidates(queries).item, minlength=len(is_cold))
        is_unique_cold = is_cold & (list_counts == 1)
        revealed_count = np.count_nonzero(is_unique_cold[queries.relevant.item])
        if revealed_count > np.count_nonzero(is_unique_cold) / 2:
            raise InputError(
                f"{name}: {revealed_count:,} answers would be revealed, as items that have no exported row and are in "
                "only one candidate list. Raise `negatives`, or drop rare items with `k_core`."
            )


def require_no_leak(named_splits: Sequence[tuple[str, Split]]) -> None:
    """Check that no test row can be deduced from the exported files of the splits.

    Args:
        named_splits: Each data set's name and split.

    Raises:
        InputError: Candidate lists identify their answers, or two different splits hold rows of one log.
    """
    logs: list[_TargetLog] = []
    for name, split in named_splits:
        _require_safe_candidates(name, split)
        logs += _list_target_logs(name, split)
    for first, second in combinations(logs, 2):
        if first.may_leak_to(second) and _have_same_source(first.rows, second.rows):
            raise InputError(
                f"{first.label} and {second.label} are different splits of the same rows, and each would reveal the "
                "other's answers. Export one of them, with one protocol."
            )
