"""Item histories for sequential models, gathered from the sorted rows for each batch."""

import numpy as np
import torch
from torch import Tensor

from hyperbole.data.interactions import Rows
from hyperbole.recbole_adapter.config import ITEM_LIST, LENGTH, TIME_LIST


class Histories:
    """Rows sorted by user and then by time. A history is a range of at most `max_length` rows."""

    def __init__(self, rows: Rows, n_users: int, max_length: int, device: torch.device) -> None:
        assert rows.time is not None
        self.user_starts = torch.as_tensor(np.searchsorted(rows.user, np.arange(n_users + 1)), device=device)
        # Index 0 is the padding, so row i is at index i + 1.
        self.items = torch.as_tensor(np.insert(rows.item, 0, 0), device=device)
        self.times = torch.as_tensor(np.insert(rows.time, 0, 0), device=device)
        self.positions = torch.arange(max_length, device=device)

    def get_history_fields(self, users: Tensor, stop_rows: Tensor | None = None) -> dict[str, Tensor]:
        """Return RecBole's sequence fields for the latest rows of each user.

        Args:
            users: User indices, of shape [batch_size].
            stop_rows: The exclusive end of each history, as a row index. Defaults to the end of the user's rows.
        """
        if stop_rows is None:
            stop_rows = self.user_starts[users + 1]
        lengths = (stop_rows - self.user_starts[users]).clamp(max=len(self.positions))
        first_indices = stop_rows - lengths + 1
        indices = (first_indices[:, None] + self.positions) * (self.positions < lengths[:, None])
        return {ITEM_LIST: self.items[indices], TIME_LIST: self.times[indices], LENGTH: lengths}
