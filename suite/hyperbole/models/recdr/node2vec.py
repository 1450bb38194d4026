"""Node2Vec (Grover and Leskovec, KDD 2016): biased random walks, and skip-gram on the walks."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import softplus

from hyperbole.core.typing import Array

_STEP_COUNT = 400
"""The number of skip-gram steps. The batch size grows with the graph, so the time is linear in the walk count."""
_NEGATIVES_PER_CONTEXT = 5
_NEGATIVE_POOL_SIZE = 20


def sample_walks(graph: sp.csr_array, start_nodes: Array, walk_length: int, p: float, q: float, seed: int) -> Array:
    """Return walks of shape [len(start_nodes), walk_length] on the undirected `graph`.

    A step has weight 1/p to the previous node, 1 to a neighbour of the previous node, and 1/q to any other node.
    All walks advance together by rejection sampling with uniform proposals. Each start node must have a neighbour.
    """
    rng = np.random.default_rng(seed)
    node_count = graph.shape[0]
    graph = graph.sorted_indices()
    degrees = np.diff(graph.indptr)
    edge_keys = np.repeat(np.arange(node_count), degrees) * node_count + graph.indices
    max_weight = max(1 / p, 1, 1 / q)
    walks = np.empty((walk_length, len(start_nodes)), dtype=np.int64)
    walks[0] = start_nodes
    for step in range(1, walk_length):
        pending = np.arange(len(start_nodes))
        while len(pending):
            current_nodes = walks[step - 1, pending]
            proposals = graph.indices[graph.indptr[current_nodes] + rng.integers(degrees[current_nodes])]
            walks[step, pending] = proposals
            if step == 1 or p == q == 1:
                break
            previous_nodes = walks[step - 2, pending]
            query_keys = previous_nodes * node_count + proposals
            edge_indices = np.searchsorted(edge_keys, query_keys).clip(max=len(edge_keys) - 1)
            weights = np.where(edge_keys[edge_indices] == query_keys, 1, 1 / q)
            weights = np.where(proposals == previous_nodes, 1 / p, weights)
            is_rejected = rng.random(len(pending)) * max_weight >= weights
            pending = pending[is_rejected & (degrees[current_nodes] > 1)]
    return walks.T


def _gather_rows(table: Tensor, node_ids: Tensor) -> Tensor:
    rows = table.index_select(0, node_ids.flatten().to(table.device))
    return rows.view(*node_ids.shape, table.shape[1])


def train_skip_gram(
    walks: Array, node_count: int, embedding_size: int, window: int, seed: int, device: torch.device
) -> Tensor:
    """Return embeddings of shape [node_count, embedding_size] from one epoch of skip-gram with negative sampling.

    All positions of a walk share one pool of negatives, so that the scores are one batched matrix product.
    """
    generator = torch.Generator().manual_seed(seed)
    embeddings = torch.randn(node_count, embedding_size, generator=generator) / embedding_size
    embeddings = embeddings.to(device).requires_grad_()
    context_embeddings = torch.zeros_like(embeddings, requires_grad=True)
    optimizer = torch.optim.Adam([embeddings, context_embeddings], lr=0.02, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, _STEP_COUNT)

    walk_count, walk_length = walks.shape
    positions = torch.arange(walk_length, device=device)
    distances = (positions[:, None] - positions).abs()
    window_mask = ((distances > 0) & (distances <= window)).float()
    negative_weights = window_mask.sum(dim=1, keepdim=True) * _NEGATIVES_PER_CONTEXT / _NEGATIVE_POOL_SIZE
    visit_counts = np.bincount(walks.ravel(), minlength=node_count)
    cumulative_noise = torch.from_numpy(np.cumsum(visit_counts**0.75))

    walk_order = torch.randperm(walk_count, generator=generator)
    for walk_indices in walk_order.tensor_split(min(_STEP_COUNT, walk_count)):
        batch = torch.from_numpy(walks[walk_indices.numpy()])
        uniform = torch.rand(len(batch), _NEGATIVE_POOL_SIZE, dtype=torch.float64, generator=generator)
        negative_ids = torch.searchsorted(cumulative_noise, uniform * cumulative_noise[-1])
        context_ids = torch.cat([batch, negative_ids], dim=1)
        scores = _gather_rows(embeddings, batch) @ _gather_rows(context_embeddings, context_ids).mT
        positive_scores, negative_scores = scores.split([walk_length, _NEGATIVE_POOL_SIZE], dim=2)
        positive_loss = (softplus(-positive_scores) * window_mask).sum()
        negative_loss = (softplus(negative_scores) * negative_weights).sum()
        loss = (positive_loss + negative_loss) / len(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return embeddings.detach()
