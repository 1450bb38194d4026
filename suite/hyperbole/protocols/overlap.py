"""The `overlap` setting. It is applied after the two domains are split, so that it changes no random draw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hyperbole.data.interactions import Ids, Rows
from hyperbole.protocols.queries import Queries, Split, Stage


def separate_users(split: Split, user_ids: Sequence[str]) -> Split:
    """Reassign the second domain's rows of each user in `user_ids` to a new user, named `ID@DOMAIN`.

    A new user's index directly follows the original's, so all rows and queries keep their order.
    """
    ids = split.ids
    second_domain = ids.targets[1]
    is_separated = pd.Index(ids.users, dtype=object).isin(user_ids)
    full_pair_users = np.repeat(np.arange(len(ids.users)), 1 + is_separated)
    new_indices = np.searchsorted(full_pair_users, np.arange(len(ids.users)))
    users = ids.users[full_pair_users]
    users[new_indices[is_separated] + 1] += f"@{second_domain.name}"
    targets = tuple(replace(target, users=range(1, len(users))) for target in ids.targets)

    def renumber_rows(rows: Rows) -> Rows:
        is_reassigned = is_separated[rows.user] & second_domain.get_row_mask(rows)
        return replace(rows, user=new_indices[rows.user] + is_reassigned)

    def renumber_stage(stage: Stage) -> Stage:
        renumbered_queries = tuple(
            Queries(target, renumber_rows(queries.relevant), renumber_rows(queries.history), queries.negatives)
            for target, queries in zip(targets, stage.queries, strict=True)
        )
        return Stage(renumber_rows(stage.train), renumbered_queries)

    validation = renumber_stage(split.validation)
    test = validation if split.test is split.validation else renumber_stage(split.test)
    return Split(Ids(users, ids.items, targets), validation, test, split.refit, split.notes, full_pair_users)
