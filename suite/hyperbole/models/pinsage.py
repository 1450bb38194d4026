"""PinSage (Ying et al., 2018), as a baseline: GraphSAGE layers on the user-item graph."""

import torch
from pydantic import PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn
from torch.nn.functional import normalize

from hyperbole.models.base.general import (
    ALL_NODES,
    EmbeddingSettings,
    InnerProductModel,
    NodeIndex,
    build_training_matrix,
)
from hyperbole.ops.layers import make_embedding_table, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, build_bipartite_graph, normalize_adjacency


class PinSageSettings(EmbeddingSettings):
    n_layers: PositiveInt = 2
    concatenate: bool = True
    """Whether the final embedding is `e⁰ ‖ … ‖ eᴸ` instead of `eᴸ`."""


class PinSage(InnerProductModel):
    """`e′ = normalise(ReLU(W [e ‖ mean of the neighbours]))`."""

    settings_class = PinSageSettings
    settings: PinSageSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        embedding_size = self.settings.embedding_size
        adjacency = build_bipartite_graph(build_training_matrix(dataset))
        self.mean_operator = SparseMatrix.from_scipy(normalize_adjacency(adjacency, row_power=1), self.device)
        self.embedding = make_embedding_table(self.n_users + self.n_items, embedding_size)
        self.layers = nn.ModuleList(
            make_linear_layer(2 * embedding_size, embedding_size, bias=False) for _ in range(self.settings.n_layers)
        )

    def propagate_embeddings(self, node_ids: NodeIndex = ALL_NODES) -> Tensor:
        outputs: list[Tensor] = [self.embedding]
        for layer in self.layers:
            neighbour_means = self.mean_operator @ outputs[-1]
            if layer is self.layers[-1]:  # No later layer reads the other nodes.
                neighbour_means = neighbour_means[node_ids]
                outputs = [output[node_ids] for output in outputs]
            layer_input = torch.cat([outputs[-1], neighbour_means], dim=1)
            outputs.append(normalize(layer(layer_input).relu()))
        return torch.cat(outputs, dim=1) if self.settings.concatenate else outputs[-1]
