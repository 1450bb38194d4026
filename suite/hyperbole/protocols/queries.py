"""The result of a protocol: the training rows and the evaluation queries of each stage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hyperbole.core.hashing import compute_fingerprint
from hyperbole.core.typing import Array
from hyperbole.data.interactions import Ids, Rows, Target, mark_run_starts, prepend_padding_id


@dataclass(frozen=True, eq=False)
class Queries:
    """One target's held-out rows, with the users' histories and any sampled negatives."""

    target: Target
    relevant: Rows
    """The held-out rows, sorted by user."""
    history: Rows
    """The rows known at query time, sorted by user. A chronological protocol sorts a user's rows by time."""
    negatives: Array | None = None
    """Item indices of shape [len(relevant), negative_count], padded with 0.

    With negatives, each relevant row is one query. Without them, each user is one query.
    """

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def starts(self) -> Array:
        """Offsets into `relevant`: query ``q`` has the rows from ``starts[q]`` up to ``starts[q + 1]``."""
        if self.negatives is not None:
            return np.arange(len(self.relevant) + 1)
        return np.append(np.flatnonzero(mark_run_starts(self.relevant.user)), len(self.relevant))

    @property
    def query_rows(self) -> Rows:
        """The first relevant row of each query, which has its user and its time."""
        return self.relevant[self.starts[:-1]]

    @property
    def candidates(self) -> tuple[str, ...]:
        """The names of the candidate sets to rank."""
        return ("all",) if self.negatives is None else ("sampled", "all")

    def resolve_candidates(self, select_on: str) -> str:
        """Return `select_on` if it is one of `candidates`, and otherwise `all`."""
        return select_on if select_on in self.candidates else "all"


@dataclass(frozen=True, eq=False)
class Stage:
    """The training rows of one fit, ordered as `Queries.history` is, and each target's queries that evaluate it."""

    train: Rows
    queries: tuple[Queries, ...]

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the training rows, queries and negatives."""
        arrays = [self.train.pairs, self.train.time]
        for queries in self.queries:
            arrays += [queries.relevant.pairs, queries.relevant.time, queries.history.pairs, queries.negatives]
        return compute_fingerprint(*arrays)


@dataclass(frozen=True, eq=False)
class Split:
    """A data set after splitting. With ``holdout = "validation"``, `test` is the same object as `validation`."""

    ids: Ids
    validation: Stage
    test: Stage
    refit: bool
    """Whether the test stage trains on more rows than the validation stage."""
    notes: tuple[str, ...] = ()
    full_pair_users: Array | None = None
    """Each user's index before `overlap` separated users, in non-decreasing order. None if it separated none."""

    def select_domain(self, index: int) -> "Split":
        """Return the domain ``ids.targets[index]`` as a single-domain split, with its items renumbered from 1.

        Users get their indices from before `overlap` was applied, so `overlap` changes neither a model's initial
        weights nor its batches.
        """
        domain = self.ids.targets[index]
        item_offset = domain.items.start - 1
        user_indices = np.arange(len(self.ids.users)) if self.full_pair_users is None else self.full_pair_users
        users = self.ids.users[mark_run_starts(user_indices)]
        target = Target(domain.name, range(1, len(users)), range(1, len(domain.items) + 1))

        def select_rows(rows: Rows) -> Rows:
            domain_rows = rows[domain.get_row_mask(rows)]
            return Rows(user_indices[domain_rows.user], domain_rows.item - item_offset, domain_rows.time)

        def select_stage(stage: Stage) -> Stage:
            queries = stage.queries[index]
            negatives = None if queries.negatives is None else np.maximum(queries.negatives - item_offset, 0)
            domain_queries = Queries(target, select_rows(queries.relevant), select_rows(queries.history), negatives)
            return Stage(select_rows(stage.train), (domain_queries,))

        ids = Ids(users, prepend_padding_id(self.ids.items[domain.items]), (target,))
        validation = select_stage(self.validation)
        test = select_stage(self.test)
        refit = self.refit and len(test.train) > len(validation.train)
        return Split(ids, validation, test, refit)
