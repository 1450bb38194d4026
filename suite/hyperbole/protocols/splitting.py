"""Construction of a `Split` from a protocol's `Partition` of each target."""

from collections.abc import Iterator, Sequence

import numpy as np

from hyperbole.core.errors import InputError
from hyperbole.data.interactions import Interactions, Rows, Target
from hyperbole.protocols.candidates import sample_negatives
from hyperbole.protocols.definitions import Partition, Protocol, Published
from hyperbole.protocols.folds import select_fold
from hyperbole.protocols.overlap import separate_users
from hyperbole.protocols.queries import Queries, Split, Stage


def make_split(data: Interactions, protocol: Protocol, seed: int, fold: int | None = None) -> Split:
    """Split each target of a data set.

    Args:
        data: The data set.
        protocol: The protocol that partitions the rows.
        seed: The seed of every random draw. A `SecretSeed` makes the draws depend on its secret too.
        fold: The fold that replaces the protocol's validation rows. It requires `supports_folds`.

    Raises:
        InputError: `protocol` cannot be applied to `data`, or leaves a target without queries.
    """
    data = protocol.select_data(data)
    notes = list(data.notes)
    if data.part is not None and not isinstance(protocol, Published):
        notes.append(
            f"{protocol.name} pools the files and splits them again. The protocol published keeps their split."
        )

    validation_queries: list[Queries] = []
    test_queries: list[Queries] = []
    test_stage_rows: list[Rows] = []
    for target in data.ids.targets:
        partition = protocol.partition_rows(data, target, seed)
        if fold is not None:
            partition = select_fold(partition, fold, seed)
        target_rows = data.rows[target.get_row_mask(data.rows)]
        validation = _build_validation_queries(partition, target, seed)
        test = _build_test_queries(partition, target, target_rows, protocol.chronological, seed)
        validation_queries.append(validation)
        test_queries.append(test)
        test_stage_rows.append(test.history if protocol.should_refit(data, target) else validation.history)
        reported_queries = validation if protocol.holdout == "validation" else test
        notes += _check_query_coverage(reported_queries, partition, target_rows)

    validation_stage = _build_stage([queries.history for queries in validation_queries], validation_queries)
    if protocol.holdout == "validation":
        test_stage = validation_stage
        refit = False
    else:
        test_stage = _build_stage(test_stage_rows, test_queries)
        refit = any(protocol.should_refit(data, target) for target in data.ids.targets)
    split = Split(data.ids, validation_stage, test_stage, refit, tuple(notes))
    return separate_users(split, data.separated_users) if data.separated_users else split


def _build_validation_queries(partition: Partition, target: Target, seed: int) -> Queries:
    """Build queries of the same form as the test queries, without reading the test rows."""
    query_rows = partition.valid if partition.valid_query_rows is None else partition.valid_query_rows
    if partition.negatives is None:
        return Queries(target, query_rows, partition.train)
    negative_count = partition.negatives if isinstance(partition.negatives, int) else partition.negatives.shape[1]
    known_rows = Rows.concatenate_rows([partition.train, partition.valid])
    negatives = sample_negatives(query_rows, known_rows, target.items, negative_count, seed, "valid")
    return Queries(target, query_rows, partition.train, negatives)


def _build_test_queries(
    partition: Partition, target: Target, target_rows: Rows, is_chronological: bool, seed: int
) -> Queries:
    """Build the test queries. Their sampled negatives exclude every pair in `target_rows`."""
    negatives = partition.negatives
    if isinstance(negatives, int):
        negatives = sample_negatives(partition.test, target_rows, target.items, negatives, seed, "test")
    known_rows = Rows.concatenate_rows([partition.train, partition.valid])
    history = known_rows.sort_by_user() if is_chronological else known_rows.drop_duplicates()
    return Queries(target, partition.test, history, negatives)


def _build_stage(train_rows_by_target: Sequence[Rows], queries: Sequence[Queries]) -> Stage:
    return Stage(Rows.concatenate_rows(train_rows_by_target).sort_by_user(), tuple(queries))


def _count_users(rows: Rows) -> int:
    return int(np.count_nonzero(np.bincount(rows.user)))


def _check_query_coverage(queries: Queries, partition: Partition, target_rows: Rows) -> Iterator[str]:
    """Yield notes on the users who have no query, or fewer negatives than the protocol requests.

    Raises:
        InputError: `queries` is empty.
    """
    target_name = queries.target.name
    entities = {"user": "users", "group": "groups"}.get(target_name, f"users of {target_name}")
    if not len(queries):
        raise InputError(f"none of the {entities} has both rows to train on and rows to hold out.")
    user_count = _count_users(target_rows)
    unevaluated_count = user_count - _count_users(queries.relevant)
    if unevaluated_count > 0:
        yield f"{unevaluated_count:,} of {user_count:,} {entities} could not be evaluated, and only train."
    if queries.negatives is not None and isinstance(partition.negatives, int):
        negative_counts = np.count_nonzero(queries.negatives, axis=1)
        incomplete_count = np.count_nonzero(negative_counts < partition.negatives)
        if incomplete_count:
            yield (
                f"{incomplete_count:,} {entities} have fewer than {partition.negatives} possible negatives, "
                "and are ranked against all."
            )
