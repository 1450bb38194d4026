"""HCR: Jia, Zhou, Dong and Pan. Hypergraph Convolutional Network for Group Recommendation. ICDM 2021."""

from typing import ClassVar, Literal

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn

from hyperbole.models.base.general import build_training_matrix
from hyperbole.models.base.group import GroupModel, GroupSettings, MemberAttention
from hyperbole.ops.layers import apply_linear_to_concatenation, make_linear_layer
from hyperbole.ops.sparse import SparseMatrix, binarize_matrix, normalize_adjacency


class HCRSettings(GroupSettings):
    embedding_size: PositiveInt = 64
    n_layers: PositiveInt = 3
    levels: Literal["both", "member", "group"] = "both"
    """`member` sets `x = m`. `group` sets `x = g*`, and scores the unconvolved item embeddings."""
    layer_weights: bool = False
    """Whether each layer has the paper's learned matrices P and Q."""
    layer_aggregation: Literal["mean", "sum"] = "mean"
    """How u*, i* and g* combine layers 0 to L. The paper takes the mean, and the released code the sum."""
    fusion: Literal["gate", "add"] = "gate"
    """`add` sets `x = m + g*`, as the released code does. It applies only if `levels` is `both`."""


class HCR(GroupModel):
    """Hypergraph convolution in which each group is a hyperedge of its members and its training items.

        X′  = D^-1 H B^-1 Hᵀ X P                member level; u* and i* are the means over layers 0 to L
        α_u = softmax over members of vᵀ ReLU(W_u [u ‖ u*] + W_i [i ‖ i*] + b)
        m   = Σ α_u u*
        G′  = D̂^-1 (A + I) G Q                  group level; g* is the mean over layers 0 to L
        x   = γ ⊙ m + (1 - γ) ⊙ g*              γ = sigmoid(W [m ‖ g*] + b)
        y   = MLP([x ⊙ i* ‖ x ‖ i*])

    A is the Jaccard similarity of the hyperedges, with a zero diagonal.
    """

    settings_class = HCRSettings
    training_defaults: ClassVar = {"epochs": 30, "train_batch_size": 512, "train_negatives": 4}
    settings: HCRSettings
    group_ids: Tensor
    """The user id of each hyperedge."""
    hyperedge_indices: Tensor
    """The hyperedge of each user id that is a group."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.register_buffer("group_ids", self.is_group.nonzero()[:, 0], persistent=False)
        self.register_buffer("hyperedge_indices", self.is_group.cumsum(dim=0) - 1, persistent=False)

        incidence = self._build_incidence(build_training_matrix(dataset))
        vertex_to_edge = normalize_adjacency(incidence, row_power=1)
        edge_to_vertex = normalize_adjacency(incidence, column_power=1).T
        self.vertex_to_edge = SparseMatrix.from_scipy(vertex_to_edge, self.device)
        self.edge_to_vertex = SparseMatrix.from_scipy(edge_to_vertex, self.device)
        self.edge_to_edge = SparseMatrix.from_scipy(vertex_to_edge @ edge_to_vertex, self.device)
        self.overlap_operator = SparseMatrix.from_scipy(_build_overlap_operator(incidence), self.device)

        embedding_size = self.settings.embedding_size
        self.member_layers = self._make_layers()
        self.group_layers = self._make_layers()
        self.attention = MemberAttention(2 * embedding_size, self.settings.attention_size)
        self.gate = make_linear_layer(2 * embedding_size, embedding_size) if self.settings.fusion == "gate" else None

    def _build_incidence(self, training_matrix: sp.csr_array) -> sp.csr_array:
        """Return Hᵀ, of shape [group_count, n_users + n_items]."""
        member_ids = self.members[self.group_ids].numpy()
        rows, columns = member_ids.nonzero()
        coordinates = (rows, member_ids[rows, columns])
        membership = sp.coo_array((np.ones(len(rows)), coordinates), shape=(len(member_ids), self.n_users))
        return binarize_matrix(sp.hstack([membership, training_matrix[self.group_ids.numpy()]]))

    def _make_layers(self) -> nn.ModuleList:
        """Return P or Q for each layer."""
        size = self.settings.embedding_size
        if self.settings.layer_weights:
            return nn.ModuleList(make_linear_layer(size, size, bias=False) for _ in range(self.settings.n_layers))
        return nn.ModuleList(nn.Identity() for _ in range(self.settings.n_layers))

    def _aggregate_layers(self, layer_sum: Tensor) -> Tensor:
        """Return the mean or the sum of layers 0 to L, given their sum."""
        if self.settings.layer_aggregation == "sum":
            return layer_sum
        return layer_sum / (self.settings.n_layers + 1)

    def convolve_member_level(self) -> tuple[Tensor, Tensor]:
        """Return X and X*, the aggregated layers of `X′ = D^-1 H B^-1 Hᵀ X P`, both of shape [n_users + n_items, d].

        The layers are linear, so every product except the first and the last is computed on the hyperedges.
        """
        vertices = torch.cat([self.user_embedding, self.item_embedding])
        first_layer, *later_layers = self.member_layers
        edges = first_layer(self.vertex_to_edge @ vertices)
        edge_sum = edges
        for layer in later_layers:
            edges = layer(self.edge_to_edge @ edges)
            edge_sum = edge_sum + edges
        layer_sum = vertices + self.edge_to_vertex @ edge_sum
        return vertices, self._aggregate_layers(layer_sum)

    def convolve_group_level(self) -> Tensor:
        """Return G*, the aggregated layers of `G′ = D̂^-1 (A + I) G Q`, of shape [group_count, d]."""
        groups = self.user_embedding[self.group_ids]
        layer_sum = groups
        for layer in self.group_layers:
            groups = layer(self.overlap_operator @ groups)
            layer_sum = layer_sum + groups
        return self._aggregate_layers(layer_sum)

    def attend_to_members(self, group_ids: Tensor, item_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return `m = Σ α_u u*` and `i*`."""
        initial, convolved = self.get_cached_output(self.convolve_member_level)

        def get_keys_and_values(vertex_ids: Tensor) -> tuple[Tensor, Tensor]:
            values = convolved[vertex_ids]
            return torch.cat([initial[vertex_ids], values], dim=-1), values

        item_keys, items = get_keys_and_values(item_ids + self.n_users)
        return self.attention(self.members[group_ids], get_keys_and_values, item_keys), items

    def fuse_levels(self, member_level: Tensor, group_level: Tensor) -> Tensor:
        """`x = γ ⊙ m + (1 - γ) ⊙ g*`, or `x = m + g*` without a gate."""
        if self.gate is None:
            return member_level + group_level
        gate = apply_linear_to_concatenation(self.gate, member_level, group_level).sigmoid()
        return torch.lerp(group_level, member_level, gate)

    def embed_groups_and_items(self, group_ids: Tensor, item_ids: Tensor) -> tuple[Tensor, Tensor]:
        if self.settings.levels == "member":
            return self.attend_to_members(group_ids, item_ids)
        convolved_groups = self.get_cached_output(self.convolve_group_level)
        group_level = convolved_groups[self.hyperedge_indices[group_ids]][:, None]
        if self.settings.levels == "group":
            return group_level, self.item_embedding[item_ids]
        member_level, items = self.attend_to_members(group_ids, item_ids)
        return self.fuse_levels(member_level, group_level), items


def _build_overlap_operator(incidence: sp.csr_array) -> sp.csr_array:
    """Return `D̂^-1 (A + I)`, for `incidence` of shape [group_count, vertex_count]."""
    overlap = sp.coo_array(incidence @ incidence.T)
    edge_sizes = incidence.sum(axis=1)
    union_sizes = edge_sizes[overlap.row] + edge_sizes[overlap.col] - overlap.data
    overlap.data = overlap.data / union_sizes  # The diagonal is 1, so this is A + I.
    return normalize_adjacency(overlap.tocsr(), row_power=1)
