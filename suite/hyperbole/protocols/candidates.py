"""Sampled candidates: drawing negatives without rejection, and listing each query's candidates."""

import numpy as np

from hyperbole.core.errors import InputError
from hyperbole.core.typing import Array
from hyperbole.data.interactions import Rows, mark_run_starts, pack_pairs
from hyperbole.protocols.queries import Queries
from hyperbole.protocols.random_streams import draw_random_bits

_MIN_COINCIDENCE_PROBABILITY = 1e-6
"""A full ranking that is less likely than this to contain only sampled candidates is rejected."""


def build_unseen_table(owners: Array, positions: Array, owner_count: int, width: int) -> tuple[Array, Array]:
    """Build a lookup table of the positions in ``range(width)`` that each owner has not seen.

    Args:
        owners: The owner of each seen position, such as a user's index, in ``range(owner_count)``.
        positions: The seen positions, with the same shape as `owners`. Duplicates are allowed.
        owner_count: The number of owners.
        width: The number of positions.

    Returns:
        ``keys`` and ``starts``. Owner ``o`` has seen ``starts[o + 1] - starts[o]`` positions, and its ``n``-th
        unseen position is ``n + searchsorted(keys, o * width + n, side="right") - starts[o]``.
    """
    seen_keys = np.sort(owners * width + positions)
    seen_keys = seen_keys[mark_run_starts(seen_keys)]
    starts = np.searchsorted(seen_keys, np.arange(owner_count + 1) * width)
    ranks_within_owner = np.arange(len(seen_keys)) - starts[seen_keys // width]
    return seen_keys - ranks_within_owner, starts


def sample_negatives(
    query_rows: Rows, known_rows: Rows, items: range, negative_count: int, seed: int, stream: str
) -> Array:
    """Draw distinct `items` for each of `query_rows`, uniformly from those that its user lacks in `known_rows`.

    Returns:
        Item indices of shape [len(query_rows), min(negative_count, len(items))]. A user with fewer possible
        negatives gets all of them, padded with 0.
    """
    item_count = len(items)
    negative_count = min(negative_count, item_count)
    user_count = known_rows.user.max(initial=0) + 1
    keys, starts = build_unseen_table(known_rows.user, known_rows.item - items.start, user_count, item_count)
    unseen_counts = item_count - np.diff(starts)[query_rows.user]
    query_pairs = query_rows.pairs

    # Floyd's algorithm, vectorised over the queries, draws ranks among the unseen items. A negative rank is padding.
    ranks = np.empty((negative_count, len(query_rows)), dtype=np.int32)
    for step in range(negative_count):
        max_ranks = unseen_counts - negative_count + step
        random_bits = draw_random_bits(query_pairs, seed, f"{stream}/{step}")
        draws = (random_bits % np.maximum(max_ranks + 1, 1)).astype(np.int32)
        is_duplicate = (ranks[:step] == draws).any(axis=0)
        ranks[step] = np.where(is_duplicate | (max_ranks < 0), max_ranks, draws)

    query_ranks = ranks.T
    users = query_rows.user[:, None]
    positions = query_ranks + np.searchsorted(keys, users * item_count + query_ranks, side="right") - starts[users]
    return np.where(query_ranks >= 0, items.start + positions, 0)


def list_candidates(queries: Queries) -> Rows:
    """Return the relevant item and the negatives of each query, with the query's index as `user`.

    They are sorted and distinct, so that neither position nor repetition reveals the relevant item.
    """
    assert queries.negatives is not None
    candidate_items = np.sort(np.column_stack([queries.relevant.item, queries.negatives]), axis=1)
    is_distinct = np.diff(candidate_items, axis=1, prepend=0) > 0
    query_indices, _ = is_distinct.nonzero()
    return Rows(query_indices, candidate_items[is_distinct])


def check_ranked_candidates(file_name: str, queries: Queries, ranked_rows: Rows) -> list[str]:
    """Compare the items that a score file ranks with the sampled candidates.

    Args:
        file_name: The name of the score file, for messages.
        queries: Queries with sampled negatives.
        ranked_rows: The file's rows, with the query's index as `user`.

    Returns:
        A note if the file omits candidates, and otherwise an empty list.

    Raises:
        InputError: The file ranks only the candidates. Those include the relevant item, so the metrics of the full
            ranking would be inflated.
    """
    candidates = list_candidates(queries)
    candidate_counts = np.bincount(candidates.user)
    users = queries.query_rows.user
    is_candidate = np.isin(ranked_rows.pairs, candidates.pairs)

    other_rows = ranked_rows[~is_candidate]
    other_pairs = pack_pairs(users[other_rows.user], other_rows.item)
    if np.isin(other_pairs, queries.history.pairs).all():
        unseen_counts = len(queries.target.items) - queries.history.count_by_user(users)
        candidate_shares = candidate_counts / np.maximum(unseen_counts, candidate_counts)
        is_negative = is_candidate & (ranked_rows.item != queries.relevant.item[ranked_rows.user])
        coincidence_probability = np.prod(candidate_shares[ranked_rows.user[is_negative]])
        if coincidence_probability < _MIN_COINCIDENCE_PROBABILITY:
            raise InputError(
                f"{file_name} lists only sampled candidates, which would inflate the metrics of the full ranking. "
                "Add each query's top K of all items, with scores on the same scale."
            )

    ranked_counts = np.bincount(ranked_rows.user[is_candidate], minlength=len(users))
    incomplete_count = np.count_nonzero(ranked_counts < candidate_counts)
    if not incomplete_count:
        return []
    return [f"{file_name} omits sampled candidates of {incomplete_count:,} queries. They count as not retrieved."]
