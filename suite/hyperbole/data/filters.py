"""Row filters: user sampling and the k-core."""

import hashlib
from dataclasses import replace

import numpy as np

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Interactions, Part, mark_run_starts, unpack_pairs


def hash_ids(ids: Array) -> Array:
    """Map each id to a number in [0, 1) that depends on that id alone."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=4).digest() for text in ids)
    return np.frombuffer(digests, dtype="<u4") / 2**32


def sample_users(data: Interactions, share: float) -> Interactions:
    """Keep about `share` of the users, chosen by a hash of the id.

    In group data the hash chooses among the groups and the users without a group. Members follow their groups.
    """
    is_sampled = hash_ids(data.ids.users) < share
    members = data.ids.members
    if members is not None:
        is_sampled[members.item] = False
        is_sampled[members.item[is_sampled[members.user]]] = True
    row_mask = is_sampled[data.rows.user]
    note = f"sample_users = {share} dropped {np.count_nonzero(~row_mask):,} rows."
    return data.select_rows(row_mask).add_notes(note)


def _find_k_core(pairs: Array, k: int) -> tuple[Array, Array]:
    """Return the user and the item of each distinct pair in the k-core of the packed `pairs`."""
    pairs = np.sort(pairs)
    users, items = unpack_pairs(pairs[mark_run_starts(pairs)])
    while True:
        has_min_degree = (np.bincount(users)[users] >= k) & (np.bincount(items)[items] >= k)
        if has_min_degree.all():
            return users, items
        users = users[has_min_degree]
        items = items[has_min_degree]


def filter_k_core(data: Interactions, k: int) -> Interactions:
    """Drop users and items with fewer than `k` distinct neighbours, repeatedly until none remains.

    In pre-split data only training rows count, so that held-out rows cannot affect the selection.
    """
    pairs = data.rows.pairs if data.part is None else data.rows.pairs[data.part == Part.TRAIN]
    core_users, core_items = _find_k_core(pairs, k)
    row_mask = np.isin(data.rows.user, core_users) & np.isin(data.rows.item, core_items)
    notes = [f"k_core = {k} dropped {np.count_nonzero(~row_mask):,} rows."]
    if data.negatives is not None and data.part is not None:
        # A dropped item has no training rows, and is never a relevant item.
        negatives = np.where(np.isin(data.negatives, core_items), data.negatives, 0)
        is_dropped = negatives != data.negatives
        test_row_mask = row_mask[data.part == Part.TEST]
        dropped_count = np.count_nonzero(is_dropped[test_row_mask])
        if dropped_count:
            notes.append(f"k_core = {k} dropped {dropped_count:,} listed negatives of the remaining test rows.")
        data = replace(data, negatives=negatives)
    return data.select_rows(row_mask).add_notes(*notes)
