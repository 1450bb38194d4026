"""SASRec's causal self-attention on RecBole's layers, with the last layer evaluated at the last position only."""

from typing import Protocol

import torch
from recbole.model.layers import MultiHeadAttention, TransformerEncoder
from torch import Tensor, nn

from hyperbole.ops.ragged import RaggedBatch

_MASKED_LOGIT = -10000.0


class SelfAttentionModel(Protocol):
    """A model with the attribute names of RecBole's SASRec."""

    position_embedding: nn.Embedding
    LayerNorm: nn.LayerNorm
    dropout: nn.Dropout
    trm_encoder: TransformerEncoder


def apply_self_attention(model: SelfAttentionModel, ragged: RaggedBatch, inputs: Tensor, lengths: Tensor) -> Tensor:
    """Return the hidden state at the last position of each history.

    Args:
        model: The owner of the layers.
        ragged: The block layout of the batch.
        inputs: Embeddings in the order of `ragged.flatten_padded`, of shape [position_count, embedding_size].
        lengths: The length of each history, of shape [batch_size].

    Returns:
        A tensor of shape [batch_size, embedding_size].
    """
    *inner_layers, last_layer = model.trm_encoder.layer
    states = []
    for block, block_lengths in zip(ragged.split_blocks(inputs), ragged.split_rows(lengths), strict=True):
        width = block.shape[1]
        block = block + model.position_embedding.weight[:width]
        block = model.dropout(model.LayerNorm(block))
        # Histories are right-padded, so the causal mask also masks the padding.
        causal_mask = torch.full((width, width), _MASKED_LOGIT, device=block.device).triu(1)
        for layer in inner_layers:
            block = layer(block, causal_mask)
        states.append(_attend_from_last_position(last_layer.multi_head_attention, block, block_lengths, causal_mask))
    return last_layer.feed_forward(ragged.join_blocks(states))


def _attend_from_last_position(
    attention: MultiHeadAttention, block: Tensor, lengths: Tensor, causal_mask: Tensor
) -> Tensor:
    """Apply `attention` with one query per row. As `q · (W x) = (Wᵀ q) · x`, no key or value is materialised."""
    row_count, width, hidden_size = block.shape
    head_shape = (attention.num_attention_heads, attention.attention_head_size)
    last_indices = torch.arange(row_count, device=block.device) * width + lengths - 1
    last_states = block.reshape(-1, hidden_size)[last_indices]

    queries = attention.query(last_states).view(row_count, *head_shape) / attention.sqrt_attention_head_size
    projected_queries = torch.einsum("bhk,hkd->bhd", queries, attention.key.weight.view(*head_shape, hidden_size))
    logits = projected_queries @ block.mT + causal_mask[lengths - 1, None]
    weights = attention.attn_dropout(logits.softmax(dim=2))

    context = torch.einsum("bhd,hkd->bhk", weights @ block, attention.value.weight.view(*head_shape, hidden_size))
    context = context + weights.sum(dim=2, keepdim=True) * attention.value.bias.view(head_shape)
    output = attention.dense(context.reshape(row_count, hidden_size))
    return attention.LayerNorm(attention.out_dropout(output) + last_states)


def fuse_activations(encoder: TransformerEncoder) -> None:
    """Replace RecBole's GELU, which takes five operations, with torch's fused kernel in each layer of `encoder`."""
    for layer in encoder.layer:
        if layer.feed_forward.intermediate_act_fn == layer.feed_forward.gelu:
            layer.feed_forward.intermediate_act_fn = torch.nn.functional.gelu
