"""CoNet: Hu, Zhang and Yang. Collaborative Cross Networks for Cross-Domain Recommendation. CIKM 2018."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, cast

import scipy.sparse as sp
import torch
from pydantic import Field, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn.functional import softplus

from hyperbole.core.settings import Settings
from hyperbole.models.base.cross_domain import DomainModel
from hyperbole.ops.layers import apply_linear_to_concatenation, make_embedding_table, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, normalize_adjacency

_PAIR_CHUNK_SIZE = {"cpu": 2**14, "cuda": 2**22}


class CoNetSettings(Settings):
    embedding_size: PositiveInt = 32
    hidden_size_list: Annotated[list[PositiveInt], Field(min_length=1)] = Field(default=[32, 16, 8])


class CoNet(DomainModel):
    """Two MLP towers on one user table, with one cross matrix H per layer.

        a⁰ = u ‖ i                  the target tower, of the candidate's domain
        b⁰ = u ‖ p                  the source tower; p is the mean of the user's training items in its domain
        a′ = ReLU(W_a a + H b)
        b′ = ReLU(W_b b + H a)

    The score is a linear function of the last `a`, and the loss is binary cross-entropy.
    """

    settings_class = CoNetSettings
    scores_pairs = True
    settings: CoNetSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        embedding_size = self.settings.embedding_size
        self.users = make_embedding_table(self.n_users, embedding_size)
        self.items = make_embedding_table(self.n_items, embedding_size)

        mean_operators = []
        for domain in (0, 1):
            domain_matrix = sp.csr_array(self.training_matrix * (self.item_domain.numpy() == domain))
            mean_operators.append(normalize_adjacency(domain_matrix, row_power=1))
        self.profile_operator = SparseMatrix.from_scipy(sp.vstack(mean_operators), self.device)

        layer_sizes = [2 * embedding_size, *self.settings.hidden_size_list]
        self.towers = nn.ModuleList(_make_layers(layer_sizes, bias=True) for _ in range(2))
        self.cross = _make_layers(layer_sizes, bias=False)
        self.outputs = nn.ModuleList(make_linear_layer(layer_sizes[-1], 1) for _ in range(2))

    def compute_profiles(self) -> tuple[Tensor, ...]:
        """Return `p` for each domain, of shape [n_users, embedding_size]."""
        return (self.profile_operator @ self.items).chunk(2)

    def _apply_input_layer(self, domain: int, users: Tensor, items: Tensor, cross_items: Tensor) -> Tensor:
        """`ReLU(W [users ‖ items] + H [users ‖ cross_items])` in the tower of `domain`."""
        tower = cast(Sequence[nn.Linear], self.towers[domain])
        tower_term = apply_linear_to_concatenation(tower[0], users, items)
        cross_term = apply_linear_to_concatenation(cast(nn.Linear, self.cross[0]), users, cross_items)
        return (tower_term + cross_term).relu()

    def _apply_hidden_layer(self, domain: int, layer_index: int, states: Tensor, cross_states: Tensor) -> Tensor:
        """`ReLU(W states + H cross_states)` in the tower of `domain`."""
        tower = cast(Sequence[nn.Linear], self.towers[domain])
        return (tower[layer_index](states) + self.cross[layer_index](cross_states)).relu()

    def compute_logits(self, domain: int, user_ids: Tensor, items: Tensor, profiles: tuple[Tensor, ...]) -> Tensor:
        """Return the [batch_size, n] logits of the tower of `domain`, for `items` of shape [batch_size or 1, n, d]."""
        source_domain = 1 - domain
        users = self.users[user_ids][:, None]
        source_profiles = profiles[source_domain][user_ids][:, None]
        target_states = self._apply_input_layer(domain, users, items, source_profiles)
        source_states = self._apply_input_layer(source_domain, users, source_profiles, items)
        for layer_index in range(1, len(self.cross)):
            next_target_states = self._apply_hidden_layer(domain, layer_index, target_states, source_states)
            source_states = self._apply_hidden_layer(source_domain, layer_index, source_states, target_states)
            target_states = next_target_states
        return self.outputs[domain](target_states)[..., 0]

    def score_listed_items(self, user_ids: Tensor, item_ids: Tensor) -> Tensor:
        """Return the logit of each of the [batch_size, n] `item_ids` from the tower of its domain."""
        profiles = self.get_cached_output(self.compute_profiles)
        items = self.items[item_ids]
        logits = [self.compute_logits(domain, user_ids, items, profiles) for domain in (0, 1)]
        return torch.where(self.item_domain[item_ids] == 0, logits[0], logits[1])

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        user_ids, positive_ids, negative_ids = self.get_triples(interaction)
        item_ids = torch.stack([positive_ids, negative_ids], dim=1)
        positive_logits, negative_logits = self.score_listed_items(user_ids, item_ids).unbind(dim=1)
        return self.sum_domain_means(softplus(-positive_logits) + softplus(negative_logits), positive_ids)

    def predict(self, interaction: Interaction) -> Tensor:
        return self.score_listed_items(interaction[self.USER_ID], interaction[self.ITEM_ID][:, None])[:, 0]

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID]
        profiles = self.get_cached_output(self.compute_profiles)
        scores = torch.empty(len(user_ids), self.n_items, device=self.device)
        for domain in (0, 1):
            item_mask = self.item_domain == domain
            items = self.items[item_mask][None]
            chunk_size = max(_PAIR_CHUNK_SIZE[self.device.type] // items.shape[1], 1)
            logits = [self.compute_logits(domain, chunk, items, profiles) for chunk in user_ids.split(chunk_size)]
            scores[:, item_mask] = torch.cat(logits)
        return scores.view(-1)


def _make_layers(layer_sizes: list[int], bias: bool) -> nn.ModuleList:
    return nn.ModuleList(make_linear_layer(*shape, bias=bias) for shape in pairwise(layer_sizes))
