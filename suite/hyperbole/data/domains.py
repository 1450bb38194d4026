"""Cross-domain data: two data sets that share users by id, and have disjoint items."""

from dataclasses import replace

import numpy as np

from hyperbole.core.typing import Array
from hyperbole.data.filters import hash_ids
from hyperbole.data.interactions import Ids, Interactions, Part, Rows, Target, encode_ids, prepend_padding_id


def join_domains(domains: dict[str, Interactions]) -> Interactions:
    """Join the two data sets in `domains`, keyed by name. Each retains its times and its split, if it has them."""
    (first_name, first), (second_name, second) = domains.items()
    users, (first_user_indices, second_user_indices) = encode_ids(first.ids.users[1:], second.ids.users[1:])
    all_users = range(1, len(users) + 1)
    second_item_start = len(first.ids.items)
    second_item_stop = second_item_start + len(second.ids.items) - 1
    ids = Ids(
        prepend_padding_id(users),
        prepend_padding_id(first.ids.items[1:], second.ids.items[1:]),
        (
            Target(first_name, all_users, range(1, second_item_start)),
            Target(second_name, all_users, range(second_item_start, second_item_stop)),
        ),
    )
    rows = [
        Rows(first_user_indices[first.rows.user - 1], first.rows.item),
        Rows(second_user_indices[second.rows.user - 1], second.rows.item + second_item_start - 1),
    ]
    notes = tuple(f"{name}: {note}" for name, domain in domains.items() for note in domain.notes)
    joined = Interactions(ids, Rows.concatenate_rows(rows), notes=notes)
    if first.part is not None or second.part is not None:
        joined = replace(
            joined,
            part=np.concatenate([_get_parts(first), _get_parts(second)]),
            user_validated_targets=tuple(name for name, domain in domains.items() if domain.user_validated_targets),
            unsplit_targets=tuple(name for name, domain in domains.items() if domain.part is None),
        )
    return joined.assign_times(np.concatenate([first.known_times, second.known_times]))


def _get_parts(domain: Interactions) -> Array:
    return np.full(len(domain.rows), Part.TRAIN, dtype=np.int8) if domain.part is None else domain.part


def limit_overlap(data: Interactions, overlap: float) -> Interactions:
    """List all but the share `overlap` of the common users in `separated_users`. No row changes."""
    first_users, second_users = (data.rows.user[target.get_row_mask(data.rows)] for target in data.ids.targets)
    common_ids = data.ids.users[np.intersect1d(first_users, second_users)]
    common_count = round(overlap * len(common_ids))
    hash_order = np.argsort(hash_ids(common_ids), kind="stable")
    separated_ids = common_ids[hash_order[common_count:]]
    user_count = len(data.ids.users) - 1 + len(separated_ids)
    note = f"{common_count:,} of {user_count:,} users are in both domains."
    if not common_count:
        note = "No user is in both domains, so no user's rows can carry over from one to the other."
    return replace(data, separated_users=tuple(separated_ids)).add_notes(note)
