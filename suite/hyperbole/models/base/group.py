"""Components of the group models: member attention, the MLP shared by groups and users, and the loss."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from pydantic import PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from hyperbole.core.settings import Settings
from hyperbole.models.base.general import GeneralModel, get_group_members
from hyperbole.ops.layers import apply_linear_to_concatenation, make_embedding_table, make_linear_layer
from hyperbole.ops.ragged import RaggedBatch

ScoreFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps user ids of shape [batch_size] and item ids of shape [batch_size or 1, n] to [batch_size, n] scores."""
_PAIR_CHUNK_SIZE = {"cpu": 2**14, "cuda": 2**20}


class GroupSettings(Settings):
    embedding_size: PositiveInt = 32
    attention_size: PositiveInt = 16
    mlp_size: PositiveInt = 32
    sigmoid: bool = False
    """Whether to apply a sigmoid to the score, as the released code does. It saturates, which causes ties."""


class MemberAttention(nn.Module):
    """Sums the members' values with the weights `softmax(vᵀ ReLU(W_u member_key + W_i item_key + b))`."""

    def __init__(self, key_size: int, hidden_size: int) -> None:
        super().__init__()
        self.member = make_linear_layer(key_size, hidden_size)
        self.item = make_linear_layer(key_size, hidden_size, bias=False)
        self.output = make_linear_layer(hidden_size, 1, bias=False)

    def forward(
        self, member_ids: Tensor, get_keys_and_values: Callable[[Tensor], tuple[Tensor, Tensor]], item_keys: Tensor
    ) -> Tensor:
        """Return the weighted sums, of shape [group_count, n, d].

        Args:
            member_ids: Zero-padded user ids, of shape [group_count, max_group_size].
            get_keys_and_values: Maps user ids to their attention keys and values.
            item_keys: The keys of the candidate items, of shape [group_count or 1, n, key_size].
        """
        ragged = RaggedBatch(member_ids.count_nonzero(dim=1), member_ids.shape[1])
        flat_ids = ragged.flatten_padded(member_ids)
        member_keys, member_values = get_keys_and_values(flat_ids)
        blocks = zip(
            ragged.split_blocks(self.member(member_keys)),
            ragged.split_blocks(member_values),
            ragged.split_blocks(flat_ids == 0),
            ragged.split_rows(self.item(item_keys).expand(len(member_ids), -1, -1)),
            strict=True,
        )
        weighted_sums = []
        for member_terms, values, is_padding, item_terms in blocks:
            logits = (member_terms[:, :, None] + item_terms[:, None]).relu_() @ self.output.weight[0]
            weights = logits.masked_fill(is_padding[:, :, None], -torch.inf).softmax(dim=1)
            weighted_sums.append(weights.mT @ values)
        return ragged.join_blocks(weighted_sums)


class GroupModel(GeneralModel):
    """Scores with `MLP([x ⊙ i ‖ x ‖ i])`, and trains with `(y⁺ - y⁻ - 1)²` on groups and users jointly.

    A group is a user that has members, so its embedding is a row of `user_embedding`.
    """

    tasks = ("groups",)
    scores_pairs = True
    settings: GroupSettings
    members: Tensor
    is_group: Tensor

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        members = get_group_members(config, dataset)
        if members is None:
            raise ValueError(f"{type(self).__name__} requires groups: a user field `members` of type token_seq.")
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("is_group", members.any(dim=1), persistent=False)
        embedding_size = self.settings.embedding_size
        self.user_embedding = make_embedding_table(self.n_users, embedding_size)
        self.item_embedding = make_embedding_table(self.n_items, embedding_size)
        self.mlp = nn.Sequential(
            make_linear_layer(3 * embedding_size, self.settings.mlp_size),
            nn.ReLU(),
            make_linear_layer(self.settings.mlp_size, 1),
        )

    def embed_groups_and_items(self, group_ids: Tensor, item_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MLP inputs `x` and `i`, both broadcastable to [group_count, n, d]."""
        raise NotImplementedError

    def apply_mlp(self, queries: Tensor, items: Tensor) -> Tensor:
        """`y = MLP([x ⊙ i ‖ x ‖ i])`, for the group or user embeddings `x` in `queries`."""
        input_layer, activation, output_layer = self.mlp
        hidden = apply_linear_to_concatenation(cast(nn.Linear, input_layer), queries * items, queries, items)
        scores = output_layer(activation(hidden))[..., 0]
        return scores.sigmoid() if self.settings.sigmoid else scores

    def score_groups(self, group_ids: Tensor, item_ids: Tensor) -> Tensor:
        return self.apply_mlp(*self.embed_groups_and_items(group_ids, item_ids))

    def score_users(self, user_ids: Tensor, item_ids: Tensor) -> Tensor:
        return self.apply_mlp(self.user_embedding[user_ids][:, None], self.item_embedding[item_ids])

    def score_mixed_batch(self, user_ids: Tensor, item_ids: Tensor) -> Tensor:
        """Return [batch_size, n] scores for `user_ids` that may include both groups and single users."""
        scores = torch.empty(len(user_ids), item_ids.shape[1], device=item_ids.device)
        is_group = self.is_group[user_ids]
        for row_mask, score_rows in ((is_group, self.score_groups), (~is_group, self.score_users)):
            if row_mask.any():
                row_item_ids = item_ids[row_mask] if len(item_ids) > 1 else item_ids
                scores[row_mask] = score_rows(user_ids[row_mask], row_item_ids)
        return scores

    def _compute_pairwise_loss(self, score_rows: ScoreFunction, interaction: Interaction) -> Tensor:
        """The batch mean of `(y⁺ - y⁻ - 1)²`."""
        item_ids = torch.stack([interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]], dim=1)
        positive_scores, negative_scores = score_rows(interaction[self.USER_ID], item_ids).unbind(dim=1)
        return (positive_scores - negative_scores - 1).square().mean()

    def get_target_losses(self) -> dict[str, Callable[[Interaction], Tensor]]:
        """Return the loss function of each target. An epoch makes one pass per target, in this order."""
        return {
            "user": partial(self._compute_pairwise_loss, self.score_users),
            "group": partial(self._compute_pairwise_loss, self.score_groups),
        }

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return self._compute_pairwise_loss(self.score_mixed_batch, interaction)

    def predict(self, interaction: Interaction) -> Tensor:
        return self.score_mixed_batch(interaction[self.USER_ID], interaction[self.ITEM_ID][:, None])[:, 0]

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        item_ids = torch.arange(self.n_items, device=self.device)[None]
        chunk_size = max(_PAIR_CHUNK_SIZE[self.device.type] // self.n_items, 1)
        user_chunks = interaction[self.USER_ID].split(chunk_size)
        return torch.cat([self.score_mixed_batch(user_ids, item_ids) for user_ids in user_chunks]).view(-1)
