"""Loss functions whose gradients take fewer passes over memory than autograd's."""

from typing import Protocol

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from hyperbole.core.typing import Array
from hyperbole.ops.autograd import AutogradContext

_SCORE_CHUNK_SIZE = {"cpu": 2**21, "cuda": 2**27}
_MIN_CHUNK_ROWS = 64


class SquaredNorm(torch.autograd.Function):
    """`‖x‖²` along the last dimension, in one pass forward and one backward. torch's forms take at least three."""

    @staticmethod
    def forward(ctx: AutogradContext, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        return torch.linalg.vector_norm(vectors, dim=-1).square_()

    @staticmethod
    def backward(ctx: AutogradContext, gradient: Tensor) -> Tensor:
        (vectors,) = ctx.saved_tensors
        return vectors * (2 * gradient[..., None])


def compute_bpr_loss(triples: Tensor, reg_weight: float) -> Tensor:
    """Return `-log σ(u·i - u·j) + λ (‖u‖² + ‖i‖² + ‖j‖²) / 2` for each triple, of shape [batch_size].

    Args:
        triples: The user, positive and negative embeddings, of shape [3, batch_size, embedding_size].
        reg_weight: λ.
    """
    users, positives, negatives = triples.unbind()
    negated_margins = (users * (negatives - positives)).sum(dim=1)
    return functional.softplus(negated_margins) + reg_weight / 2 * SquaredNorm.apply(triples).sum(dim=0)


class _SoftmaxLoss(torch.autograd.Function):
    """Chunked cross-entropy. The logits' gradient is `softmax - one_hot`, so `forward` computes the gradients too."""

    @staticmethod
    def forward(ctx: AutogradContext, states: Tensor, items: Tensor, targets: Tensor) -> Tensor:
        score_count = _SCORE_CHUNK_SIZE["cpu" if states.is_cpu else "cuda"]
        chunk_size = max(score_count // len(items), _MIN_CHUNK_ROWS)
        loss = states.new_zeros(())
        state_gradients = []
        item_gradient = torch.zeros_like(items)
        chunks = zip(states.split(chunk_size), targets[:, None].split(chunk_size), strict=True)
        for chunk_states, chunk_targets in chunks:
            log_probabilities = (chunk_states @ items.T).log_softmax(dim=1)
            target_log_probabilities = log_probabilities.gather(1, chunk_targets)
            loss -= target_log_probabilities.sum()
            logit_gradient = log_probabilities.exp_().scatter_(1, chunk_targets, target_log_probabilities.expm1())
            state_gradients.append(logit_gradient @ items)
            item_gradient.addmm_(logit_gradient.T, chunk_states)
        ctx.save_for_backward(torch.cat(state_gradients), item_gradient, states, items, targets)
        return loss

    @staticmethod
    def backward(ctx: AutogradContext, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        state_gradient, item_gradient, states, items, targets = ctx.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True: the saved gradients have no graph.
            logit_gradient = (states @ items.T).softmax(dim=1) - functional.one_hot(targets, len(items))
            state_gradient = logit_gradient @ items
            item_gradient = logit_gradient.T @ states
        return gradient * state_gradient, gradient * item_gradient, None


def compute_softmax_loss(states: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    """Return `cross_entropy(states @ items.T, targets, reduction="sum")` without storing all logits.

    Args:
        states: Query vectors, of shape [batch_size, embedding_size].
        items: Item embeddings, of shape [item_count, embedding_size].
        targets: Indices into `items`, of shape [batch_size].
    """
    return _SoftmaxLoss.apply(states, items, targets)


def _scatter_weighted_rows(indices: Array, weights: Array, vectors: Array, row_count: int) -> Tensor:
    """Return a [row_count, d] tensor in which row `indices[k]` accumulates `weights[k] * vectors[k % len(vectors)]`."""
    order = indices.astype(np.min_scalar_type(row_count)).argsort(kind="stable")  # numpy radix-sorts up to 16 bits.
    bag_sizes = np.bincount(indices, minlength=row_count)
    vector_indices = np.concatenate([np.arange(len(vectors))] * (len(indices) // len(vectors)))
    return torch.embedding_bag(
        torch.from_numpy(vectors),
        torch.from_numpy(vector_indices[order]),
        torch.from_numpy(bag_sizes.cumsum() - bag_sizes),
        per_sample_weights=torch.from_numpy(weights[order]),
    )[0]


def _compute_table_gradients(
    user_table: Tensor, item_table: Tensor, user_ids: Tensor, item_ids: Tensor, loss_gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the differentiable gradients of both tables. `item_ids` holds the positives, then the negatives."""
    positives, negatives = item_table[item_ids].chunk(2)
    users = user_table[user_ids]
    differences = positives - negatives
    margins = (users * differences).sum(dim=1, keepdim=True)
    weights = (-margins).sigmoid() * (-loss_gradient / len(user_ids))
    item_updates = torch.cat([weights * users, -weights * users])
    user_gradient = torch.zeros_like(user_table).index_add(0, user_ids, weights * differences)
    item_gradient = torch.zeros_like(item_table).index_add(0, item_ids, item_updates)
    return user_gradient, item_gradient


class _FactorisationContext(AutogradContext, Protocol):
    user_ids: Array
    item_ids: Array
    users: Array
    differences: Array
    margins: Array
    table_lengths: tuple[int, int]


class FactorisationLoss(torch.autograd.Function):
    """The batch mean of `-log σ(u · (i - j))`, computed in numpy from the two embedding tables."""

    @staticmethod
    def forward(
        ctx: _FactorisationContext,
        user_table: Tensor,
        item_table: Tensor,
        user_ids: Array,
        positive_ids: Array,
        negative_ids: Array,
    ) -> Tensor:
        ctx.save_for_backward(user_table, item_table)
        item_array = item_table.numpy()
        ctx.user_ids = user_ids
        ctx.item_ids = np.concatenate([positive_ids, negative_ids])
        ctx.users = user_table.numpy().take(user_ids, axis=0)
        ctx.differences = item_array.take(positive_ids, axis=0)
        ctx.differences -= item_array.take(negative_ids, axis=0)
        ctx.margins = np.einsum("bd,bd->b", ctx.users, ctx.differences)
        ctx.table_lengths = (len(user_table), len(item_table))
        losses = np.log1p(np.exp(-np.abs(ctx.margins))) - np.minimum(ctx.margins, 0)
        return torch.from_numpy(np.asarray(losses.mean()))

    @staticmethod
    def backward(ctx: _FactorisationContext, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        if torch.is_grad_enabled():  # create_graph=True: numpy records no graph.
            user_table, item_table = ctx.saved_tensors
            user_gradient, item_gradient = _compute_table_gradients(
                user_table, item_table, torch.tensor(ctx.user_ids), torch.tensor(ctx.item_ids), gradient
            )
        else:
            user_count, item_count = ctx.table_lengths
            weights = expit(-ctx.margins) * (-gradient.item() / len(ctx.margins))
            item_weights = np.concatenate([weights, -weights])
            item_gradient = _scatter_weighted_rows(ctx.item_ids, item_weights, ctx.users, item_count)
            user_gradient = _scatter_weighted_rows(ctx.user_ids, weights, ctx.differences, user_count)
        return user_gradient, item_gradient, None, None, None
