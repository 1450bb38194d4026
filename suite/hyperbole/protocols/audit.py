"""Checks of a split for data leakage and other defects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Ids, Rows
from hyperbole.protocols.queries import Queries, Split

_MAX_COLD_ROW_SHARE = 0.1
"""The tolerated share of test rows whose user or item has no training row. No built-in model can predict those."""
_MAX_COLD_NEGATIVE_SHARE = 0.5
_NEVER_SERIOUS = 1.0


@dataclass(frozen=True)
class AuditFinding:
    """The result of one check on one target: `count` of `total` elements are affected."""

    target: str
    description: str
    """The remainder of a sentence that starts with the counts, such as "3 of 100"."""
    count: int
    total: int
    serious: bool

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,} {self.description}"


@dataclass(frozen=True, eq=False)
class _Check:
    """A mask of the affected rows, queries or negatives, which is serious if its mean exceeds `max_share`."""

    description: str
    is_affected: Array
    max_share: float = 0.0

    def build_finding(self, target_name: str) -> AuditFinding:
        count = int(np.count_nonzero(self.is_affected))
        total = len(self.is_affected)
        return AuditFinding(target_name, self.description, count, total, serious=count > self.max_share * total)


def _build_matrix(rows: Rows, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows), dtype=np.float32), (rows.user, rows.item)), shape=shape)


def _build_interaction_matrix(rows: Rows, ids: Ids) -> sp.csr_array:
    return _build_matrix(rows, (len(ids.users), len(ids.items)))


def _find_repeated_rows(rows: Rows, reference_rows: Rows, ids: Ids) -> Array:
    """Return the mask of the `rows` whose user-item pair is in `reference_rows`."""
    if not len(rows):
        return np.zeros(0, dtype=bool)
    reference_matrix = _build_interaction_matrix(reference_rows, ids)
    return np.asarray(reference_matrix[rows.user, rows.item] > 0)


def _find_queries_without_negatives(queries: Queries, ids: Ids) -> Array:
    """Return the mask of the queries whose sampled or full ranking has only relevant items."""
    if not len(queries):
        return np.zeros(0, dtype=bool)
    history_matrix = _build_interaction_matrix(queries.history, ids)
    history_counts = np.diff(history_matrix.indptr)[queries.query_rows.user]
    is_new = ~_find_repeated_rows(queries.relevant, queries.history, ids)
    new_counts = np.add.reduceat(is_new.astype(np.int64), queries.starts[:-1])
    lacks_negatives = history_counts + new_counts >= len(queries.target.items)
    if queries.negatives is not None:
        is_negative = (queries.negatives > 0) & (queries.negatives != queries.relevant.item[:, None])
        lacks_negatives |= ~is_negative.any(axis=1)
    return np.asarray(lacks_negatives)


def _check_membership_leakage(split: Split, queries: Queries, members: Rows) -> _Check:
    """Find the test rows of a group that a member trains on, or those of a user that one of their groups trains on."""
    user_count = len(split.ids.users)
    related_users = _build_matrix(members, (user_count, user_count))
    relation = "a member of the group"
    if queries.target.name != "group":
        related_users = related_users.T.tocsr()
        relation = "one of the user's groups"
    users_by_item = _build_interaction_matrix(split.test.train, split.ids).T.tocsr()
    matches = related_users[queries.relevant.user].multiply(users_by_item[queries.relevant.item])
    return _Check(f"test rows are training rows of {relation}", matches.sum(axis=1) > 0)


def _check_negatives(negatives: Array, positives: Array, is_cold_item: Array, entity: str) -> Iterator[_Check]:
    """Yield the checks of `negatives`, of shape [query_count, negative_count]. `entity` is "user" or "group"."""
    yield _Check("lists of negatives hold their own positive", (negatives == positives[:, None]).any(axis=1))
    sorted_negatives = np.sort(negatives, axis=1)
    is_duplicate = (sorted_negatives[:, 1:] == sorted_negatives[:, :-1]) & (sorted_negatives[:, 1:] > 0)
    yield _Check("lists repeat a negative", is_duplicate.any(axis=1), _NEVER_SERIOUS)
    is_cold_negative = is_cold_item[negatives[negatives > 0]]
    yield _Check(f"negatives are items that no {entity} has in training", is_cold_negative, _MAX_COLD_NEGATIVE_SHARE)


def _check_test_rows(split: Split, queries: Queries) -> Iterator[_Check]:
    """Yield the checks of one target's test `queries` against its training rows."""
    ids = split.ids
    test_rows = queries.relevant
    train_rows = split.test.train[queries.target.get_row_mask(split.test.train)]
    entity = "group" if queries.target.name == "group" else "user"

    yield _Check("test rows are also training rows", _find_repeated_rows(test_rows, train_rows, ids))
    yield _Check("test queries have no negative", _find_queries_without_negatives(queries, ids))
    if ids.members is not None:
        yield _check_membership_leakage(split, queries, ids.members)

    is_cold_item = np.bincount(train_rows.item, minlength=len(ids.items)) == 0
    has_cold_item = is_cold_item[test_rows.item]
    has_cold_user = train_rows.count_by_user(test_rows.user) == 0
    yield _Check(f"test rows have an item that no {entity} has in training", has_cold_item, _MAX_COLD_ROW_SHARE)
    yield _Check(f"test rows have a {entity} with no training row", has_cold_user, _MAX_COLD_ROW_SHARE)
    if queries.negatives is not None:
        yield from _check_negatives(queries.negatives, test_rows.item, is_cold_item, entity)
    if train_rows.time is not None and test_rows.time is not None:
        is_older = test_rows.time < train_rows.time.max()
        yield _Check("test rows are older than the newest training row", is_older, _NEVER_SERIOUS)


def _check_validation_rows(split: Split, validation_queries: Queries, test_queries: Queries) -> Iterator[_Check]:
    """Yield the checks of the rows that early stopping and hyperparameter searches read."""
    ids = split.ids
    validation_rows = validation_queries.relevant
    is_training_row = _find_repeated_rows(validation_rows, split.validation.train, ids)
    yield _Check("validation rows are also training rows", is_training_row)
    yield _Check("validation queries have no negative", _find_queries_without_negatives(validation_queries, ids))
    # After a refit, the validation rows are training rows, which `_check_test_rows` covers.
    is_refitted = _find_repeated_rows(validation_rows, split.test.train, ids).all()
    if not is_refitted:
        is_validation_row = _find_repeated_rows(test_queries.relevant, validation_rows, ids)
        yield _Check("test rows are also validation rows", is_validation_row)


def _check_timestamp_ties(queries: Queries) -> Iterator[_Check]:
    """Yield the check for equal timestamps within a user's rows, if the rows have timestamps."""
    rows = Rows.concatenate_rows([queries.history, queries.relevant])
    if rows.time is None:
        return
    order = np.lexsort((rows.time, rows.user))
    equals_next = (np.diff(rows.user[order]) == 0) & (np.diff(rows.time[order]) == 0)
    is_tied = np.append(equals_next, False) | np.insert(equals_next, 0, False)
    yield _Check("rows share their time with another row of the same user", is_tied, _NEVER_SERIOUS)


def audit_split(split: Split, thorough: bool = True) -> Iterator[AuditFinding]:
    """Yield the result of every check for each target, including those with a `count` of 0.

    Args:
        split: The split to check.
        thorough: Whether to include the check for equal timestamps, which sorts all rows and is never serious.
    """
    for validation_queries, test_queries in zip(split.validation.queries, split.test.queries, strict=True):
        checks = list(_check_test_rows(split, test_queries))
        if split.validation is not split.test:
            checks += _check_validation_rows(split, validation_queries, test_queries)
        if thorough:
            checks += _check_timestamp_ties(test_queries)
        for check in checks:
            yield check.build_finding(test_queries.target.name)
