"""Rejection-free sampling of training negatives, on the device and with fixed shapes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Rows
from hyperbole.protocols.candidates import build_unseen_table

_MAX_LOOKUP_SIZE = 2**23
_MAX_LOOKUP_ENTRIES_PER_KEY = 64


class NegativeSampler:
    """Samples uniformly from the items of the positive's domain for which the user has no training row.

    Each (domain, user) pair is one segment of the table that `build_unseen_table` returns.

    Args:
        rows: The training rows.
        n_users: The number of user ids, including the padding id.
        item_domain: The domain index of each item id.
        device: The device on which negatives are drawn.

    Attributes:
        has_negative: Whether each of `rows` has at least one possible negative.
    """

    def __init__(self, rows: Rows, n_users: int, item_domain: Array, device: torch.device) -> None:
        sorted_items = np.argsort(item_domain, kind="stable")
        domain_sizes = np.bincount(item_domain)
        domain_offsets = np.cumsum(domain_sizes) - domain_sizes
        index_in_domain = np.argsort(sorted_items) - domain_offsets[item_domain]
        self._user_count = n_users
        self._segment_width = int(domain_sizes.max())

        segment_count = len(domain_sizes) * n_users
        segments = item_domain[rows.item] * n_users + rows.user
        keys, starts = build_unseen_table(segments, index_in_domain[rows.item], segment_count, self._segment_width)
        negative_counts = np.repeat(domain_sizes, n_users) - np.diff(starts)
        self.has_negative = negative_counts[segments] > 0

        self._item_domain = torch.as_tensor(item_domain, device=device)
        self._sorted_items = torch.as_tensor(sorted_items, device=device)
        self._keys = torch.as_tensor(keys, device=device)
        self._negative_counts = torch.as_tensor(negative_counts, device=device)
        self._item_offsets = torch.as_tensor(np.repeat(domain_offsets, n_users) - starts[:-1], device=device)

        # For small, dense data a lookup table replaces the binary search in `_keys`.
        self._key_count_lookup: Tensor | None = None
        lookup_size = segment_count * self._segment_width + 1
        if lookup_size <= min(_MAX_LOOKUP_SIZE, _MAX_LOOKUP_ENTRIES_PER_KEY * len(keys)):
            key_counts = np.bincount(keys, minlength=lookup_size).cumsum(dtype=np.int32)
            self._key_count_lookup = torch.as_tensor(key_counts, device=device)

    def _count_keys_up_to(self, values: Tensor) -> Tensor:
        if self._key_count_lookup is None:
            return torch.searchsorted(self._keys, values, right=True)
        return self._key_count_lookup.take(values)

    def make_draw_function(self, user_ids: Tensor, item_ids: Tensor) -> Callable[[int, torch.Generator | None], Tensor]:
        """Return a function of `(count, generator)` that draws negatives of shape [count, row_count].

        Args:
            user_ids: The user of each row. Drawing is fastest if they are sorted.
            item_ids: The positive item of each row, which determines the domain.
        """
        segments = self._item_domain[item_ids] * self._user_count + user_ids
        negative_counts = self._negative_counts[segments].double()
        key_offsets = segments * self._segment_width
        item_offsets = self._item_offsets[segments]

        def draw_negatives(count: int, generator: torch.Generator | None) -> Tensor:
            uniform = torch.rand(count, len(segments), dtype=torch.float64, device=segments.device, generator=generator)
            ranks = uniform.mul_(negative_counts).long()
            key_counts = self._count_keys_up_to(key_offsets + ranks)
            return self._sorted_items.take(ranks.add_(key_counts).add_(item_offsets))

        return draw_negatives
