"""The adjacency matrix and the L2 term of LightGCN and NGCF."""

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.loss import EmbLoss
from torch import Tensor

from hyperbole.ops.losses import SquaredNorm
from hyperbole.ops.sparse import SparseMatrix, binarize_matrix, build_bipartite_graph, normalize_adjacency


class _DeviceEmbLoss(EmbLoss):
    """RecBole's L2 term, without its host-to-device copy in every step."""

    def forward(self, *embeddings: Tensor, require_pow: bool = False) -> Tensor:
        squared_norms = torch.stack([SquaredNorm.apply(embedding).sum() for embedding in embeddings])
        penalties = squared_norms / 2 if require_pow else squared_norms.clamp(min=1e-30).sqrt()
        return penalties.sum() / len(embeddings[-1])


class SparseGraphMixin(GeneralRecommender):
    """Builds RecBole's normalised adjacency matrix with scipy, without a dictionary of edges."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        adjacency = build_bipartite_graph(binarize_matrix(self.interaction_matrix))
        self.norm_adj_matrix = SparseMatrix.from_scipy(normalize_adjacency(adjacency, 0.5, 0.5), self.device)
        self.reg_loss = _DeviceEmbLoss()

    def get_norm_adj_mat(self) -> Tensor:
        """Return an empty tensor, so that RecBole's constructor builds no matrix."""
        return torch.empty(0)

    get_eye_mat = get_norm_adj_mat
