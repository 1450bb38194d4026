"""FISM, trained and ranked on logits."""

import torch
from recbole.model import general_recommender as general
from torch import Tensor

from hyperbole.recbole_adapter.model_overrides._logits import LogitScoresMixin


class FISM(LogitScoresMixin, general.FISM):
    pass


def _compute_logits(self: general.FISM, user: Tensor, item: Tensor) -> Tensor:
    """RecBole's `inter_forward` applies a sigmoid, and its loss applies a second one."""
    history = self.item_src_embedding(self.history_item_matrix[user])
    target = self.item_dst_embedding(item).unsqueeze(2)
    similarity = torch.bmm(history, target).squeeze(2) * self.mask_mat[user]
    scale = torch.pow(self.history_lens[user], -self.alpha).float()
    return scale * similarity.sum(dim=1) + self.user_bias[user] + self.item_bias[item]


def apply_patches() -> None:
    general.FISM.inter_forward = _compute_logits
