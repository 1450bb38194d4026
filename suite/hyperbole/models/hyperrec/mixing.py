"""HyperRec's `mix(v₁ … vₙ) = Σ softmax(zᵀ tanh(W vₖ + b)) vₖ`."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from hyperbole.ops.layers import make_linear_layer

_MASKED_LOGIT = -1e9


class MixLogits(nn.Module):
    """`zᵀ tanh(W v + b)`."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.hidden = make_linear_layer(embedding_size, embedding_size)
        self.output = make_linear_layer(embedding_size, 1, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        """Return [n, 1] logits for `vectors` of shape [n, embedding_size]."""
        return self.output(self.hidden(vectors).tanh())


@dataclass(frozen=True, eq=False)
class MixInput:
    """One operand of `mix` for each position, as lookups in a table."""

    vectors: Tensor
    logits: Tensor
    row_indices: Tensor
    """The row of `vectors` and `logits` for each position. Index 0 excludes this operand from the softmax."""


def mix_vectors(inputs: list[MixInput]) -> Tensor:
    """Return the softmax-weighted sum of `inputs` at each position, of shape [position_count, embedding_size]."""
    logits = []
    stacked_indices = []
    row_offset = 0
    for operand in inputs:
        operand_logits = operand.logits[operand.row_indices][:, 0]
        logits.append(operand_logits.masked_fill(operand.row_indices == 0, _MASKED_LOGIT))
        stacked_indices.append(operand.row_indices + row_offset)
        row_offset += len(operand.vectors)
    weights = torch.stack(logits).softmax(dim=0).T.contiguous()
    stacked_vectors = torch.cat([operand.vectors for operand in inputs])
    return embedding_bag(torch.stack(stacked_indices, dim=1), stacked_vectors, per_sample_weights=weights, mode="sum")
