"""A correction to RepeatNet's joint loss."""

import torch
from recbole.model import sequential_recommender as sequential
from torch import Tensor


def _compute_repeat_explore_loss(self: sequential.RepeatNet, item_seq: Tensor, pos_item: Tensor) -> Tensor:
    """RecBole broadcasts [batch, 1] labels against [batch] probabilities, so each row gets every row's label."""
    is_repeat = (item_seq == pos_item[:, None]).any(dim=1)
    probability = torch.where(is_repeat, self.repeat_explore[:, 0], self.repeat_explore[:, 1])
    return -(probability + 1e-8).log().mean() / 2


def apply_patches() -> None:
    sequential.RepeatNet.repeat_explore_loss = _compute_repeat_explore_loss
