"""Layer constructors and helpers that several models share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def make_embedding_table(row_count: int, embedding_size: int) -> nn.Parameter:
    """Return a parameter of shape [row_count, embedding_size] with Xavier normal initialisation."""
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(row_count, embedding_size)))


def make_linear_layer(input_size: int, output_size: int, bias: bool = True) -> nn.Linear:
    """Return a linear layer with Xavier uniform weights and, if `bias` is true, a zero bias."""
    layer = nn.Linear(input_size, output_size, bias=bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def apply_linear_to_concatenation(layer: nn.Linear, *inputs: Tensor) -> Tensor:
    """Return `layer([a ‖ b ‖ …])` for `inputs` of equal width, projecting each input before it is broadcast."""
    weights = layer.weight.chunk(len(inputs), dim=1)
    output = functional.linear(inputs[0], weights[0], layer.bias)
    for tensor, weight in zip(inputs[1:], weights[1:], strict=True):
        output = output + functional.linear(tensor, weight)
    return output
