"""The validation folds of a search, which replace a random sample of validation rows."""

from dataclasses import replace

import numpy as np

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Interactions, Rows
from hyperbole.protocols.definitions import Partition, Protocol, draw_order_within_user, get_positions_within_user
from hyperbole.protocols.random_streams import draw_random_bits

FOLD_COUNT = 5
_NO_FOLD = -1


def _assign_folds(partition: Partition, seed: int) -> tuple[Rows, Array]:
    """Return the training and validation rows of `partition`, and the fold of each.

    The row at index j of a user's shuffled rows is in fold (j + offset) mod `FOLD_COUNT`, with a random offset for
    each user. A user's only row is in no fold.
    """
    rows = Rows.concatenate_rows([partition.train, partition.valid]).drop_duplicates()
    order = draw_order_within_user(rows, seed, "fold order")
    positions, row_counts = get_positions_within_user(rows.user)
    offsets = draw_random_bits(rows.user, seed, "fold offset") % FOLD_COUNT
    folds = np.empty(len(rows), dtype=np.int64)
    folds[order] = np.where(row_counts > 1, (positions + offsets) % FOLD_COUNT, _NO_FOLD)
    return rows, folds


def select_fold(partition: Partition, fold: int, seed: int) -> Partition:
    """Return `partition` with the rows of `fold` for validation, and all other non-test rows for training."""
    rows, folds = _assign_folds(partition, seed)
    return replace(partition, train=rows[folds != fold], valid=rows[folds == fold])


def supports_folds(data: Interactions, protocol: Protocol, seed: int) -> bool:
    """Return whether every target has randomly sampled validation rows, and at least one row in every fold."""
    data = protocol.select_data(data)
    for target in data.ids.targets:
        partition = protocol.partition_rows(data, target, seed)
        if not partition.has_random_validation:
            return False
        _, folds = _assign_folds(partition, seed)
        if not np.isin(np.arange(FOLD_COUNT), folds).all():
            return False
    return True
