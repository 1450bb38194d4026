"""ReCDR: Xu, Xie, Chen and Zheng. Expanding Relationship for Cross Domain Recommendation. CIKM 2021.

This is a reconstruction. The structure is the paper's, and the exact formulas are ours.
"""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn

from hyperbole.core.disk_cache import get_or_compute
from hyperbole.core.settings import Probability, Settings
from hyperbole.core.typing import Array
from hyperbole.models.base.cross_domain import DomainEmbeddingModel
from hyperbole.models.base.general import ALL_NODES, NodeIndex
from hyperbole.models.recdr.encoder import EdgeAggregation, Encoder, OutputMatrix, compute_edge_keys
from hyperbole.models.recdr.expansion import compute_similarity_quantile, find_similar_pairs, sample_random_targets
from hyperbole.models.recdr.node2vec import sample_walks, train_skip_gram
from hyperbole.ops.sparse import build_bipartite_graph

WalkBias = Annotated[float, Field(ge=0.1, le=10)]
_MAX_MASKED_SHARE = 0.25
"""The largest share of the training edges that one forward pass masks, up to rounding."""


class ReCDRSettings(Settings):
    embedding_size: PositiveInt = 64
    """The output size of each encoder. The final embedding concatenates two outputs."""
    n_neighbours: PositiveInt = 10
    reg_weight: NonNegativeFloat = 0.03
    graphs: Literal["both", "local", "enhanced"] = "both"
    node_attention: bool = True
    edge_attention: bool = True
    output_matrix: OutputMatrix = "learned"
    """Whether W_o is learned from a Xavier initialisation, fixed to the identity, or learned from the identity."""
    edge_aggregation: EdgeAggregation = "mean"
    """`propagated` replaces the mean over user-item edges with the sum of three normalised propagation layers."""
    hide_batch_edges: bool = True
    """Whether to mask the batch's positive edges in training. If false, the encoders' input contains the targets."""
    expansion: Literal["similar", "random", "none"] = "similar"
    """`random` is a control with the same out-degrees and random targets."""
    alpha: Probability | None = None
    """The threshold on `(1 + cos) / 2`. If None, `alpha_quantile` determines it."""
    alpha_quantile: Probability = 0.99
    max_edges: PositiveInt = 10
    node2vec_size: PositiveInt = 64
    n_walks: PositiveInt = 10
    walk_length: Annotated[int, Field(ge=2, le=1000)] = 40
    window: PositiveInt = 5
    p: WalkBias = 1.0
    q: WalkBias = 1.0


class ReCDR(DomainEmbeddingModel):
    """One `Encoder` for each domain's local graph, and one for the enhanced joint graph.

        enhanced graph = joint graph + {(a, b) : (1 + cos(v_a, v_b)) / 2 > α}        v is from Node2Vec
        e = z_local ‖ z_enhanced
        y = e_user · e_item

    Expansion links users to users and items to items.
    """

    settings_class = ReCDRSettings
    training_defaults: ClassVar = {"epochs": 25, "learning_rate": 0.005, "train_batch_size": 4096}
    settings: ReCDRSettings
    local_indices: Tensor
    """The row of each final embedding in the concatenated outputs of the two local encoders."""
    joint_indices: Tensor
    """The node of each final embedding in the joint graph."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        joint_graph = build_bipartite_graph(self.training_matrix)
        empty_graph = sp.csr_array(joint_graph.shape)
        self.similarity_graph = empty_graph
        if self.settings.expansion != "none" and self.settings.graphs != "local":
            self.similarity_graph = self._expand_relations(joint_graph, config["seed"])

        domain_item_ids = [np.flatnonzero(self.item_domain.numpy() == domain) for domain in (0, 1)]
        self.local = nn.ModuleList()
        if self.settings.graphs != "enhanced":
            self.local.extend(self._make_encoder(joint_graph, empty_graph, item_ids) for item_ids in domain_item_ids)
        self.enhanced: Encoder | None = None
        if self.settings.graphs != "local":
            self.enhanced = self._make_encoder(joint_graph, self.similarity_graph, np.arange(self.n_items))

        joint_indices = np.concatenate([np.arange(self.n_users), np.arange(self.n_users + self.n_items)])
        self.register_buffer("local_indices", self._build_local_indices(domain_item_ids), persistent=False)
        self.register_buffer("joint_indices", torch.from_numpy(joint_indices), persistent=False)

    def _train_node2vec(self, joint_graph: sp.csr_array, connected_nodes: Array, seed: int) -> Tensor:
        """Return `v` for each node of `joint_graph`, on the CPU."""
        settings = self.settings
        start_nodes = np.tile(connected_nodes, settings.n_walks)
        walk_arguments = (joint_graph, start_nodes, settings.walk_length, settings.p, settings.q, seed)
        skip_gram_arguments = (joint_graph.shape[0], settings.node2vec_size, settings.window, seed)

        def train_embeddings() -> Tensor:
            return train_skip_gram(sample_walks(*walk_arguments), *skip_gram_arguments, self.device).cpu()

        return get_or_compute((walk_arguments, skip_gram_arguments), train_embeddings)

    def _expand_relations(self, joint_graph: sp.csr_array, seed: int) -> sp.csr_array:
        """Return the adjacency matrix of the user-user and item-item edges with `(1 + cos) / 2 > α`."""
        connected_nodes = np.flatnonzero(np.diff(joint_graph.indptr))
        all_embeddings = self._train_node2vec(joint_graph, connected_nodes, seed)
        is_user = connected_nodes < self.n_users
        edges = []
        for node_ids in (connected_nodes[is_user], connected_nodes[~is_user]):
            embeddings = all_embeddings[torch.from_numpy(node_ids)].to(self.device)
            threshold = self.settings.alpha
            if threshold is None:
                threshold = compute_similarity_quantile(embeddings, self.settings.alpha_quantile)
            sources, targets = find_similar_pairs(embeddings, threshold, self.settings.max_edges)
            if self.settings.expansion == "random":
                targets = sample_random_targets(sources, len(node_ids), seed)
            edges.append(np.stack([node_ids[sources], node_ids[targets]]))
        source_ids, target_ids = np.concatenate(edges, axis=1)
        return sp.csr_array((np.ones(len(source_ids)), (source_ids, target_ids)), shape=joint_graph.shape)

    def _make_encoder(self, joint_graph: sp.csr_array, similarity_graph: sp.csr_array, item_ids: Array) -> Encoder:
        """Return an encoder of all users and of `item_ids`."""
        return Encoder(
            joint_graph,
            similarity_graph,
            np.concatenate([np.arange(self.n_users), self.n_users + item_ids]),
            embedding_size=self.settings.embedding_size,
            n_neighbours=self.settings.n_neighbours,
            node_attention=self.settings.node_attention,
            edge_attention=self.settings.edge_attention,
            output_matrix=self.settings.output_matrix,
            edge_aggregation=self.settings.edge_aggregation,
            device=self.device,
        )

    def _build_local_indices(self, domain_item_ids: list[Array]) -> Tensor:
        user_rows = []
        item_rows = np.empty(self.n_items, dtype=np.int64)
        row_offset = 0
        for item_ids in domain_item_ids:
            user_rows.append(row_offset + np.arange(self.n_users))
            item_rows[item_ids] = row_offset + self.n_users + np.arange(len(item_ids))
            row_offset += self.n_users + len(item_ids)
        return torch.from_numpy(np.concatenate([*user_rows, item_rows]))

    def propagate_embeddings(self, node_ids: NodeIndex = ALL_NODES, masked_edge_keys: Tensor | None = None) -> Tensor:
        """`e = z_local ‖ z_enhanced`."""
        outputs = []
        if len(self.local):
            local_outputs = torch.cat([encoder(masked_edge_keys) for encoder in self.local])
            outputs.append(local_outputs[self.local_indices[node_ids]])
        if self.enhanced is not None:
            outputs.append(self.enhanced(masked_edge_keys)[self.joint_indices[node_ids]])
        return torch.cat(outputs, dim=-1)

    def embed_triples(self, node_ids: Tensor) -> Tensor:
        if not self.settings.hide_batch_edges:
            return self.propagate_embeddings(node_ids)
        # Masking a batch of most rows at once would train the encoders on an almost empty graph.
        chunk_count = math.ceil(node_ids.shape[1] / (_MAX_MASKED_SHARE * self.training_matrix.nnz))
        return torch.cat([self._embed_masked_triples(chunk) for chunk in node_ids.chunk(chunk_count, dim=1)], dim=1)

    def _embed_masked_triples(self, node_ids: Tensor) -> Tensor:
        """Return the embeddings of the [3, n] `node_ids`, from graphs without their positive edges."""
        positive_pairs = self.joint_indices[node_ids[:2]]
        return self.propagate_embeddings(node_ids, compute_edge_keys(positive_pairs, self.n_users + self.n_items))
