"""Relation expansion: a chunked search for pairs of nodes with similar embeddings."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hyperbole.core.typing import Array

_SIMILARITY_CHUNK_SIZE = 2**23
_MAX_QUANTILE_NODES = 2000


def compute_similarity_quantile(embeddings: Tensor, quantile: float) -> float:
    """Return `quantile` of `(1 + cos) / 2` over all pairs of at most 2,000 evenly spaced rows of `embeddings`."""
    stride = math.ceil(len(embeddings) / _MAX_QUANTILE_NODES)
    unit_vectors = normalize(embeddings[::stride]).cpu()
    cosine_matrix = (unit_vectors @ unit_vectors.T).numpy()
    cosines = cosine_matrix[np.triu_indices(len(unit_vectors), 1)]
    if len(cosines) == 0:
        return 1.0
    return (1 + float(np.quantile(cosines, quantile))) / 2


def find_similar_pairs(embeddings: Tensor, threshold: float, max_edges: int) -> tuple[Array, Array]:
    """Link each row of `embeddings` to those of its `max_edges` nearest neighbours with `(1 + cos) / 2 > threshold`.

    Returns:
        The source indices in ascending order, and the target indices.
    """
    unit_vectors = normalize(embeddings)
    node_count = len(unit_vectors)
    neighbour_count = min(max_edges, node_count - 1)
    top_cosines = unit_vectors.new_empty(node_count, neighbour_count)
    top_indices = torch.empty_like(top_cosines, dtype=torch.long)
    chunk_size = max(_SIMILARITY_CHUNK_SIZE // node_count, 1)
    for chunk in torch.arange(node_count, device=unit_vectors.device).split(chunk_size):
        cosines = unit_vectors[chunk] @ unit_vectors.T
        cosines[chunk - chunk[0], chunk] = -torch.inf  # Exclude self-loops.
        top_cosines[chunk], top_indices[chunk] = cosines.topk(neighbour_count)
    sources, ranks = ((1 + top_cosines) / 2 > threshold).nonzero(as_tuple=True)
    return sources.cpu().numpy(), top_indices[sources, ranks].cpu().numpy()


def sample_random_targets(sources: Array, node_count: int, seed: int) -> Array:
    """Return a uniformly random target for each of `sources`, without self-loops or duplicate edges."""
    rng = np.random.default_rng(seed)
    targets = np.empty_like(sources)
    edge_indices = np.arange(len(sources))
    pending = edge_indices
    while len(pending):
        offsets = rng.integers(1, node_count, len(pending))
        targets[pending] = (sources[pending] + offsets) % node_count
        _, first_occurrences = np.unique(sources * node_count + targets, return_index=True)
        pending = np.setdiff1d(edge_indices, first_occurrences)
    return targets
