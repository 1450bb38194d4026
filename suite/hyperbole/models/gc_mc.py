"""GC-MC (van den Berg, Kipf and Welling, 2017), as a ranking baseline.

RecBole's `GCMC` is the paper's rating classifier, which is a different model.
"""

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from hyperbole.models.base.general import (
    ALL_NODES,
    EmbeddingSettings,
    InnerProductModel,
    NodeIndex,
    build_training_matrix,
)
from hyperbole.ops.layers import make_embedding_table, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, build_bipartite_graph, normalize_adjacency


class GCMCSettings(EmbeddingSettings):
    concatenate: bool = True
    """Whether the final embedding is `E ‖ E′` instead of `E′`."""


class GC_MC(InnerProductModel):
    """`E′ = (D^-½ A D^-½ E) W + b`, on the bipartite adjacency matrix A."""

    settings_class = GCMCSettings
    settings: GCMCSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        embedding_size = self.settings.embedding_size
        adjacency = build_bipartite_graph(build_training_matrix(dataset))
        self.normalized_adjacency = SparseMatrix.from_scipy(normalize_adjacency(adjacency, 0.5, 0.5), self.device)
        self.embedding = make_embedding_table(self.n_users + self.n_items, embedding_size)
        self.dense = make_linear_layer(embedding_size, embedding_size)

    def propagate_embeddings(self, node_ids: NodeIndex = ALL_NODES) -> Tensor:
        messages = self.normalized_adjacency @ self.embedding
        output = self.dense(messages[node_ids])
        if self.settings.concatenate:
            return torch.cat([self.embedding[node_ids], output], dim=1)
        return output
