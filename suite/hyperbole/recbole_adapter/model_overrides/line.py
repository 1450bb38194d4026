"""A negative sampler for LINE that raises no warning and always terminates."""

import numpy as np
import torch
from recbole.model.general_recommender import line
from torch import Tensor


def _sample_negative_users(self: line.LINE, key_ids: Tensor) -> Tensor:
    """Draw one negative user for each item in `key_ids`, as RecBole does, without `np.array(tensor)`."""
    positive_users = self.used_ids[key_ids.cpu().numpy()]
    if any(len(users) == self.random_list_length for users in positive_users):
        raise ValueError("LINE needs a negative user for each item, but one item has a training row for every user")
    negatives = np.zeros(len(key_ids), dtype=np.int64)
    pending_indices = list(range(len(key_ids)))
    while pending_indices:
        negatives[pending_indices] = self.random_num(len(pending_indices))
        pending_indices = [index for index in pending_indices if negatives[index] in positive_users[index]]
    return torch.as_tensor(negatives, device=self.device)


def apply_patches() -> None:
    line.LINE.sampler = _sample_negative_users
