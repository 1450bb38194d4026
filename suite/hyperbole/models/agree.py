"""AGREE: Cao, He, Miao, An, Yang and Hong. Attentive Group Recommendation. SIGIR 2018."""

from typing import ClassVar

from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from hyperbole.models.base.group import GroupModel, GroupSettings, MemberAttention


class AGREE(GroupModel):
    """A group embedding plus item-conditioned attention over the member embeddings.

    α_u = softmax over members of vᵀ ReLU(W_u u + W_i i + b)
    x   = Σ α_u u + g
    """

    settings_class = GroupSettings
    training_defaults: ClassVar = {"train_batch_size": 512, "train_negatives": 4}

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.attention = MemberAttention(self.settings.embedding_size, self.settings.attention_size)

    def _get_keys_and_values(self, user_ids: Tensor) -> tuple[Tensor, Tensor]:
        users = self.user_embedding[user_ids]
        return users, users

    def embed_groups_and_items(self, group_ids: Tensor, item_ids: Tensor) -> tuple[Tensor, Tensor]:
        items = self.item_embedding[item_ids]
        member_sums = self.attention(self.members[group_ids], self._get_keys_and_values, items)
        return member_sums + self.user_embedding[group_ids][:, None], items
