"""NeuMF, ranked on logits, with a full ranking."""

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from torch import Tensor, nn
from torch.nn.functional import linear

from hyperbole.recbole_adapter.model_overrides._logits import LogitScoresMixin

_PAIR_CHUNK_SIZES = {"cpu": 2**13, "cuda": 2**19}


class NeuMF(LogitScoresMixin, general.NeuMF):
    scores_pairs = True

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        for layer in self.mlp_layers.mlp_layers:
            if isinstance(layer, nn.ReLU):
                layer.inplace = True

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID]
        output_weight = self.predict_layer.weight[0]
        scores = self.predict_layer.bias.expand(len(user_ids), self.n_items)
        if self.mf_train:
            weighted_users = self.user_mf_embedding(user_ids) * output_weight[: self.mf_embedding_size]
            scores = scores + weighted_users @ self.item_mf_embedding.weight.T
        if self.mlp_train:
            scores = scores + self._compute_mlp_scores(user_ids, output_weight[-self.mlp_hidden_size[-1] :])
        return scores.reshape(-1)

    def _compute_mlp_scores(self, user_ids: Tensor, output_weight: Tensor) -> Tensor:
        """Return [len(user_ids), n_items] scores. The first layer runs once for each user and item, not each pair."""
        first_layer = self.mlp_layers.mlp_layers[1]
        later_layers = self.mlp_layers.mlp_layers[2:]
        user_weight, item_weight = first_layer.weight.chunk(2, dim=1)
        user_terms = linear(self.user_mlp_embedding(user_ids), user_weight, first_layer.bias)
        item_terms = linear(self.item_mlp_embedding.weight, item_weight)
        pair_count = _PAIR_CHUNK_SIZES["cpu" if user_terms.is_cpu else "cuda"]
        chunks = user_terms.split(max(pair_count // self.n_items, 1))
        return torch.cat([later_layers(chunk[:, None] + item_terms) @ output_weight for chunk in chunks])
