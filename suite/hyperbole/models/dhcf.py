"""DHCF: Ji, Feng, Ji, Zhao, Tang and Gao. Dual Channel Hypergraph Collaborative Filtering. KDD 2020."""

from typing import Annotated, Literal

import numpy as np
import psutil
import scipy.sparse as sp
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from hyperbole.core.disk_cache import get_or_compute
from hyperbole.core.memory import get_memory_limit
from hyperbole.models.base.general import (
    ALL_NODES,
    EmbeddingSettings,
    InnerProductModel,
    NodeIndex,
    build_training_matrix,
)
from hyperbole.ops.layers import make_embedding_table, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, binarize_matrix, build_bipartite_graph, invert_degrees

Orders = Annotated[list[Literal[1, 2]], Field(min_length=1, max_length=2)]
_NEGATIVE_SLOPE = 0.2
_BYTES_PER_ENTRY = 160
"""The peak memory per entry of R RᵀR, including both channels' copies and their transposes."""


class DHCFSettings(EmbeddingSettings):
    reg_weight: NonNegativeFloat = 0.01
    n_layers: PositiveInt = 1
    user_orders: Orders = Field(default=[1, 2])
    """The hyperedge groups of `H_u`: 1 is `R`, and 2 is `R RᵀR`."""
    item_orders: Orders = Field(default=[1, 2])
    """The hyperedge groups of `H_i`: 1 is `Rᵀ`, and 2 is `Rᵀ R Rᵀ`."""
    convolution: Literal["jump", "hgnn"] = "jump"
    """`hgnn` omits the `+ E`."""
    jump_position: Literal["outside", "inside"] = "outside"
    """`inside` adds `E` before the weight matrix: `LeakyReLU((P E + E) W + b)`."""
    second_order: Literal["count", "binary"] = "count"
    """Whether the second-order incidence matrix holds path counts, or is clipped to 1."""


class DHCF(InnerProductModel):
    """Hypergraph convolution in a user channel and an item channel, which share W and b.

        H_u = R ‖ R RᵀR        H_i = Rᵀ ‖ Rᵀ R Rᵀ
        P   = Dv^-½ H De^-1 Hᵀ Dv^-½
        E′  = LeakyReLU(P E W + b + E)

    The final embedding is `E⁰ ‖ E¹ ‖ … ‖ Eᴸ`.
    """

    settings_class = DHCFSettings
    settings: DHCFSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        embedding_size = self.settings.embedding_size
        self.operator = DualChannelOperator(build_training_matrix(dataset), self.settings, self.device)
        self.embedding = make_embedding_table(self.n_users + self.n_items, embedding_size)
        self.layers = nn.ModuleList(
            make_linear_layer(embedding_size, embedding_size) for _ in range(self.settings.n_layers)
        )

    def apply_layer(self, layer: nn.Module, messages: Tensor, embeddings: Tensor) -> Tensor:
        """Return `E′` from `messages = P E` and `embeddings = E`, for the same nodes."""
        if self.settings.convolution == "hgnn":
            activations = layer(messages)
        elif self.settings.jump_position == "inside":
            activations = layer(messages + embeddings)
        else:
            activations = layer(messages) + embeddings
        return leaky_relu(activations, _NEGATIVE_SLOPE)

    def propagate_embeddings(self, node_ids: NodeIndex = ALL_NODES) -> Tensor:
        outputs: list[Tensor] = [self.embedding]
        for layer in self.layers:
            messages = self.operator @ outputs[-1]
            if layer is self.layers[-1]:  # No later layer reads the other nodes.
                messages = messages[node_ids]
                outputs = [output[node_ids] for output in outputs]
            outputs.append(self.apply_layer(layer, messages, outputs[-1]))
        return torch.cat(outputs, dim=1)


class DualChannelOperator:
    """The operator P of both channels, as one block-diagonal matrix over the users and the items.

    For the bipartite adjacency matrix A, the first-order incidence matrix of both channels is A, and the
    second-order one is A³. With `second_order = "count"`, A³ is applied as a chain of products and never formed.
    """

    def __init__(self, training_matrix: sp.csr_array, settings: DHCFSettings, device: torch.device) -> None:
        adjacency = build_bipartite_graph(training_matrix)
        is_user = np.arange(adjacency.shape[0]) < training_matrix.shape[0]
        self.has_second_order = 2 in settings.user_orders or 2 in settings.item_orders

        degrees = {1: adjacency.sum(axis=1)}
        binary_incidence = None
        if settings.second_order == "binary" and self.has_second_order:
            binary_paths = get_or_compute(training_matrix, lambda: _build_binary_paths(training_matrix))
            binary_incidence = build_bipartite_graph(binary_paths)
            degrees[2] = binary_incidence.sum(axis=1)
        else:
            degrees[2] = adjacency @ (adjacency @ degrees[1])

        vertex_degrees = np.zeros(len(is_user))
        self.edge_weights = {}
        for order, order_degrees in degrees.items():
            in_user_channel = order in settings.user_orders
            in_item_channel = order in settings.item_orders
            vertex_degrees += np.where(is_user, in_user_channel, in_item_channel) * order_degrees
            # Items index the hyperedges of the user channel, and users index those of the item channel.
            weights = np.where(is_user, in_item_channel, in_user_channel) * invert_degrees(order_degrees)
            self.edge_weights[order] = torch.tensor(weights[:, None], dtype=torch.float32, device=device)

        vertex_scale = sp.diags_array(invert_degrees(vertex_degrees, 0.5))
        self.adjacency = SparseMatrix.from_scipy(adjacency, device)
        self.first_order = SparseMatrix.from_scipy(vertex_scale @ adjacency, device)
        self.binary_second_order: SparseMatrix | None = None
        if binary_incidence is not None:
            self.binary_second_order = SparseMatrix.from_scipy(vertex_scale @ binary_incidence, device)

    def _apply_squared_adjacency(self, values: Tensor) -> Tensor:
        return self.adjacency @ (self.adjacency @ values)

    def __matmul__(self, vertices: Tensor) -> Tensor:
        """Return `P @ vertices`, for `vertices` of shape [n_users + n_items, d]."""
        edge_sums = self.first_order.T @ vertices
        edges = self.edge_weights[1] * edge_sums
        if self.binary_second_order is not None:
            first_order_messages = self.first_order @ edges
            second_order_edges = self.edge_weights[2] * (self.binary_second_order.T @ vertices)
            return first_order_messages + self.binary_second_order @ second_order_edges
        if self.has_second_order:
            second_order_edges = self.edge_weights[2] * self._apply_squared_adjacency(edge_sums)
            edges = edges + self._apply_squared_adjacency(second_order_edges)
        return self.first_order @ edges


def _build_binary_paths(matrix: sp.csr_array) -> sp.csr_array:
    """Return `min(1, R RᵀR)` for `R = matrix`, or raise `MemoryError` if it may exceed the available memory."""
    user_count, item_count = matrix.shape
    two_hop_bounds = np.minimum(matrix @ matrix.sum(axis=0), user_count)
    three_hop_bounds = np.minimum(matrix @ (matrix.T @ matrix.sum(axis=1)), item_count)
    required_bytes = max(two_hop_bounds.sum(), three_hop_bounds.sum()) * _BYTES_PER_ENTRY
    available_bytes = min(psutil.virtual_memory().available, get_memory_limit())
    if required_bytes > available_bytes:
        raise MemoryError(
            f'second_order = "binary" may require {required_bytes / 1e9:.1f} GB, '
            f'but {available_bytes / 1e9:.1f} GB is available. Use "count", which never forms the matrix.'
        )
    return binarize_matrix(binarize_matrix(matrix @ matrix.T) @ matrix)
