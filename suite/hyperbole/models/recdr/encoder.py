"""ReCDR's graph encoder: attention over a node's neighbours and over its edge types."""

from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from hyperbole.core.typing import Array
from hyperbole.ops.layers import make_embedding_table, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, normalize_adjacency

OutputMatrix = Literal["learned", "identity", "learned-from-identity"]
EdgeAggregation = Literal["mean", "propagated"]
_MAX_LOGIT = 30
_PROPAGATION_LAYER_COUNT = 3


class Encoder(nn.Module):
    """Encodes the subgraph induced by `node_ids`, with a separate embedding table x.

        h = Σ softmax(qᵀ tanh(W xₙ)) xₙ           node level, over the neighbours n
        g = Σ softmax(qᵀ tanh(W mₜ)) mₜ           edge level; mₜ is the mean of the neighbours of edge type t
        z = x + W_o (h + g + h ⊙ g)

    Args:
        interaction_graph: The user-item edges of the joint graph.
        similarity_graph: The user-user and item-item edges from relation expansion, which may be empty.
        node_ids: The sorted nodes to encode.
        embedding_size: The width of x and z.
        n_neighbours: The number of neighbours sampled per node in training.
        node_attention: If false, h is an unweighted mean.
        edge_attention: If false, g is an unweighted mean.
        output_matrix: Whether W_o is learned from a Xavier initialisation, fixed to I, or learned from I.
        edge_aggregation: `propagated` sets the user-item type's mₜ to `(Â + Â² + Â³) x`, with `Â = D^-½ A D^-½`.
        device: The device of the sparse matrices.
    """

    has_similarity_edge: Tensor

    def __init__(
        self,
        interaction_graph: sp.csr_array,
        similarity_graph: sp.csr_array,
        node_ids: Array,
        *,
        embedding_size: int,
        n_neighbours: int,
        node_attention: bool,
        edge_attention: bool,
        output_matrix: OutputMatrix,
        edge_aggregation: EdgeAggregation,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.n_neighbours = n_neighbours
        self.edge_aggregation = edge_aggregation
        self.interaction_edges = _EdgeIndex(interaction_graph, node_ids, device)
        self.all_edges = self.interaction_edges
        if similarity_graph.nnz:
            self.all_edges = _EdgeIndex(interaction_graph + similarity_graph, node_ids, device)

        similarity_subgraph = similarity_graph[node_ids][:, node_ids]
        self.similarity_mean_operator: SparseMatrix | None = None
        if similarity_subgraph.nnz:
            mean_operator = normalize_adjacency(similarity_subgraph, row_power=1)
            self.similarity_mean_operator = SparseMatrix.from_scipy(mean_operator, device)
        has_similarity_edge = torch.from_numpy(similarity_subgraph.sum(axis=1) > 0)
        self.register_buffer("has_similarity_edge", has_similarity_edge[:, None], persistent=False)

        self.table = make_embedding_table(len(node_ids), embedding_size)
        self.node_attention = _make_attention(embedding_size) if node_attention else None
        self.edge_attention = _make_attention(embedding_size) if edge_attention and similarity_subgraph.nnz else None
        self.output = _make_output_layer(embedding_size, output_matrix)

    def _sample_neighbours(self, masked_edge_keys: Tensor | None) -> SparseMatrix:
        """Return the adjacency matrix whose entries count how often each unmasked edge was sampled."""
        counts = self.all_edges.sample_edge_counts(self.n_neighbours)
        if masked_edge_keys is not None:
            counts.index_fill_(0, self.all_edges.find_edges(masked_edge_keys), 0)
        return self.all_edges.adjacency.with_values(counts[:-1])

    def aggregate_node_level(self, masked_edge_keys: Tensor | None) -> Tensor:
        """Return `h`, over sampled neighbours in training and over all neighbours in evaluation."""
        adjacency = self._sample_neighbours(masked_edge_keys) if self.training else self.all_edges.adjacency
        weights = torch.ones_like(self.table[:, :1])
        if self.node_attention is not None:
            # A logit depends only on the neighbour, so the softmax is a ratio of two sparse products.
            logits = self.node_attention(self.table)
            weights = (logits - logits.detach().mean()).clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()
        weight_sums = adjacency @ weights
        weighted_sums = adjacency @ (weights * self.table)
        return weighted_sums * (1 / (weight_sums + (weight_sums == 0)))

    def _aggregate_interaction_edges(self, masked_edge_keys: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return `mₜ` over the unmasked user-item edges, and the number of those edges at each node."""
        edges = self.interaction_edges
        adjacency = edges.adjacency
        degrees = edges.degrees
        if masked_edge_keys is not None:
            edge_mask = torch.ones_like(edges.keys, dtype=torch.float32)
            edge_mask.index_fill_(0, edges.find_edges(masked_edge_keys), 0)
            adjacency = adjacency.with_values(edge_mask[:-1])
            degrees = (adjacency @ torch.ones_like(self.table[:, :1]))[:, 0]
        inverse_degrees = 1 / degrees.clamp(min=1)
        if self.edge_aggregation == "propagated":
            return _sum_propagated_layers(adjacency, inverse_degrees[:, None], self.table), degrees
        edge_weights = inverse_degrees.index_select(0, edges.source_nodes) * adjacency.values
        return edges.adjacency.with_values(edge_weights) @ self.table, degrees

    def aggregate_edge_level(self, masked_edge_keys: Tensor | None) -> Tensor:
        """Return `g`. The softmax excludes an edge type that the node lacks."""
        interaction_messages, degrees = self._aggregate_interaction_edges(masked_edge_keys)
        if self.similarity_mean_operator is None:
            return interaction_messages
        similarity_messages = self.similarity_mean_operator @ self.table
        if self.edge_attention is None:
            similarity_weights = torch.full_like(similarity_messages[:, :1], 0.5)
        else:
            logit_differences = self.edge_attention(similarity_messages) - self.edge_attention(interaction_messages)
            similarity_weights = logit_differences.sigmoid()
        similarity_weights = torch.where(degrees[:, None] > 0, similarity_weights, 1) * self.has_similarity_edge
        return torch.lerp(interaction_messages, similarity_messages, similarity_weights)

    def forward(self, masked_edge_keys: Tensor | None = None) -> Tensor:
        """Return `z` of shape [node_count, embedding_size], excluding the edges in `masked_edge_keys`."""
        node_level = self.aggregate_node_level(masked_edge_keys)
        edge_level = self.aggregate_edge_level(masked_edge_keys)
        return self.table + self.output(torch.addcmul(node_level + edge_level, node_level, edge_level))


def _sum_propagated_layers(adjacency: SparseMatrix, inverse_degrees: Tensor, embeddings: Tensor) -> Tensor:
    """Return `(Â + Â² + Â³) x` for `Â = D^-½ A D^-½`, by Horner's method and without forming Â."""
    scales = inverse_degrees.sqrt()
    scaled_embeddings = scales * embeddings
    partial_sum = scaled_embeddings
    for _ in range(_PROPAGATION_LAYER_COUNT - 1):
        partial_sum = torch.addcmul(scaled_embeddings, inverse_degrees, adjacency @ partial_sum)
    return scales * (adjacency @ partial_sum)


def _make_output_layer(size: int, output_matrix: OutputMatrix) -> nn.Module:
    """Return W_o. Every `output_matrix` draws the same random numbers, so a seed gives the same other weights."""
    layer = make_linear_layer(size, size, bias=False)
    if output_matrix == "identity":
        return nn.Identity()
    if output_matrix == "learned-from-identity":
        nn.init.eye_(layer.weight)
    return layer


def _make_attention(size: int) -> nn.Module:
    """Return a module that computes `qᵀ tanh(W x)`."""
    return nn.Sequential(make_linear_layer(size, size, bias=False), nn.Tanh(), make_linear_layer(size, 1, bias=False))


def compute_edge_keys(node_pairs: Tensor, node_count: int) -> Tensor:
    """Return the sorted keys `source * node_count + target` of both directions of the [2, n] `node_pairs`."""
    keys = node_pairs * node_count + node_pairs.flip(0)
    return keys.flatten().sort().values


class _EdgeIndex:
    """The edges of the subgraph induced by `node_ids`, searchable by their keys in the full `graph`.

    `keys` ends with a sentinel, whose index absorbs writes to absent edges and so keeps all shapes static.
    """

    def __init__(self, graph: sp.csr_array, node_ids: Array, device: torch.device) -> None:
        node_count = graph.shape[0]
        subgraph = graph[node_ids][:, node_ids].sorted_indices()
        degrees = np.diff(subgraph.indptr)
        source_nodes = np.repeat(np.arange(len(node_ids)), degrees)
        keys = node_ids[source_nodes] * node_count + node_ids[subgraph.indices]
        self.adjacency = SparseMatrix.from_scipy(subgraph, device)
        self.keys = torch.as_tensor(np.append(keys, node_count**2), dtype=torch.long, device=device)
        self.sentinel_index = len(keys)
        self.source_nodes = torch.as_tensor(source_nodes, dtype=torch.long, device=device)
        self.row_offsets = torch.as_tensor(subgraph.indptr[:-1], dtype=torch.long, device=device)
        self.degrees = torch.as_tensor(degrees, dtype=torch.long, device=device)

    def find_edges(self, sorted_keys: Tensor) -> Tensor:
        """Return the edge index of each of `sorted_keys`, or `sentinel_index` for an absent edge."""
        if sorted_keys.is_cpu:  # numpy's search is faster on sorted queries, and torch's is not.
            indices = torch.from_numpy(np.searchsorted(self.keys.numpy(), sorted_keys.numpy()))
        else:
            indices = torch.searchsorted(self.keys, sorted_keys)
        return torch.where(self.keys[indices] == sorted_keys, indices, self.sentinel_index)

    def sample_edge_counts(self, sample_count: int) -> Tensor:
        """Sample `sample_count` edges per node with replacement, and return the count for each of `keys`."""
        degrees = self.degrees[:, None]
        offsets = torch.rand(len(degrees), sample_count, device=degrees.device) * degrees
        indices = torch.where(degrees > 0, self.row_offsets[:, None] + offsets.long(), self.sentinel_index)
        counts = offsets.new_zeros(len(self.keys))
        return counts.index_add_(0, indices.flatten(), torch.ones_like(offsets).flatten())
