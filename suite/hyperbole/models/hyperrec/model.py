"""HyperRec: Wang, Ding, Hong, Liu and Caverlee. Next-item Recommendation with Sequential Hypergraphs. SIGIR 2020."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.model.layers import TransformerEncoder
from recbole.utils import InputType
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad, softplus

from hyperbole.core.settings import DropoutRate, Settings
from hyperbole.models.base.general import Model
from hyperbole.models.hyperrec.mixing import MixInput, MixLogits, mix_vectors
from hyperbole.models.hyperrec.time_slices import (
    MAX_SLICE_COUNT,
    SliceHypergraph,
    TimeSlices,
    compute_end_times,
    extract_timed_rows,
)
from hyperbole.ops.attention import apply_self_attention, fuse_activations
from hyperbole.ops.layers import make_linear_layer
from hyperbole.ops.losses import compute_softmax_loss
from hyperbole.ops.ragged import RaggedBatch


class HyperRecSettings(Settings):
    embedding_size: PositiveInt = 64
    n_slices: Annotated[int, Field(gt=0, le=MAX_SLICE_COUNT)] = 12
    """The number of time slices, which have about equal row counts."""
    slice_days: PositiveFloat | None = None
    """A fixed slice length, which overrides `n_slices`."""
    n_layers: PositiveInt = 2
    """The number of hypergraph convolution layers."""
    graph_dropout: DropoutRate = 0.6
    n_blocks: PositiveInt = 2
    """The number of self-attention blocks."""
    n_heads: PositiveInt = 1
    dropout: DropoutRate = 0.5
    MAX_ITEM_LIST_LENGTH: PositiveInt = 50
    loss_type: Literal["BPR", "BCE", "CE"] = "CE"
    hypergraph: bool = True
    """If false, the model is SASRec."""
    residual_gate: bool = True
    static_embedding: bool = True
    """Whether the fusion includes the static item embedding."""
    intent: bool = True
    dynamic_score: bool = True
    """Whether the score includes the candidate's dynamic embedding."""

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.embedding_size % self.n_heads:
            raise ValueError(f"embedding_size = {self.embedding_size} must be a multiple of n_heads = {self.n_heads}")
        return self


@dataclass(frozen=True, eq=False)
class DynamicEmbeddings:
    """The concatenated outputs of all slices, and their fusion logits. Row 0 of each tensor is zero padding."""

    items: Tensor
    item_logits: Tensor
    intents: Tensor
    intent_logits: Tensor
    latest_items: list[Tensor]
    """Element t holds each item's latest dynamic embedding before slice t, for t from 0 to the slice count."""


@dataclass(frozen=True, eq=False)
class SliceBatch:
    """The rows of a batch whose targets are in one slice, with their `h` and the item embeddings of that slice."""

    row_indices: Tensor
    states: Tensor
    candidates: Tensor


class HyperRec(Model, SequentialRecommender):
    """Self-attention over item embeddings that one hypergraph per time slice updates.

        Z⁰ = mix(static, latest earlier X)        residual gate
        Z′ = ReLU(AᵀA Z P)                        convolution; the last Z is the dynamic embedding X
        U  = ReLU(A X P_u)                        short-term intent
        e  = mix(X, U, static) · √d               fusion, at each history position
        y  = h · (static + latest X)              h is the causal self-attention over e

    A slice's hypergraph contains its targets. To prevent leakage, a target in slice t reads only the slices before t,
    in training and in evaluation.
    """

    input_type = InputType.PAIRWISE
    settings_class = HyperRecSettings
    training_defaults: ClassVar = {"epochs": 25, "learning_rate": 0.003, "mf_epochs": 20}
    settings: HyperRecSettings
    max_seq_length: int

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        self.TIME = dataset.time_field
        self.TIME_SEQ = dataset.time_field + config["LIST_SUFFIX"]
        rows = extract_timed_rows(config, dataset)
        assert rows.time is not None
        end_times = compute_end_times(rows.time, settings.n_slices, settings.slice_days)
        self.slices = TimeSlices(rows, end_times, dataset.user_num, self.n_items, self.device)

        # SASRec's layers, with RecBole's names and initialisation.
        size = settings.embedding_size
        self.item_embedding = nn.Embedding(self.n_items, size)
        self.position_embedding = nn.Embedding(self.max_seq_length, size)
        self.LayerNorm = nn.LayerNorm(size, eps=1e-12)
        self.dropout = nn.Dropout(settings.dropout)
        self.trm_encoder = TransformerEncoder(
            settings.n_blocks, settings.n_heads, size, size, settings.dropout, settings.dropout
        )
        fuse_activations(self.trm_encoder)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

        if settings.hypergraph:
            self.gate = MixLogits(size)
            self.fusion = MixLogits(size)
            self.convolutions = nn.ModuleList(
                make_linear_layer(size, size, bias=False) for _ in range(settings.n_layers)
            )
            self.intent = make_linear_layer(size, size, bias=False)
            self.graph_dropout = nn.Dropout(settings.graph_dropout)

    def apply_residual_gate(self, hypergraph: SliceHypergraph, latest_items: Tensor) -> Tensor:
        """`Z⁰ = mix(static, latest earlier X)`. A softmax over two logits is the sigmoid of their difference."""
        static = self.item_embedding(hypergraph.item_ids)
        if not self.settings.residual_gate:
            return static
        dynamic = latest_items[hypergraph.item_ids]
        dynamic_weights = (self.gate(dynamic) - self.gate(static)).sigmoid() * hypergraph.has_earlier_slice[:, None]
        return torch.lerp(static, dynamic, dynamic_weights)

    def convolve_items(self, hypergraph: SliceHypergraph, items: Tensor) -> Tensor:
        """`Z′ = ReLU(AᵀA Z P)` for each layer, followed by dropout."""
        for convolution in self.convolutions:
            items = convolution(hypergraph.incidence.T @ (hypergraph.incidence @ items)).relu()
        return self.graph_dropout(items)

    def compute_intents(self, hypergraph: SliceHypergraph, items: Tensor) -> Tensor:
        """`U = ReLU(A X P_u)`."""
        return self.intent(hypergraph.incidence @ items).relu()

    def compute_dynamic_embeddings(self) -> DynamicEmbeddings:
        """Compute X and U for each slice, in chronological order."""
        latest_items = [torch.zeros_like(self.item_embedding.weight)]
        slice_items = []
        slice_intents = []
        for hypergraph in self.slices.hypergraphs:
            items = self.convolve_items(hypergraph, self.apply_residual_gate(hypergraph, latest_items[-1]))
            slice_items.append(items)
            slice_intents.append(self.compute_intents(hypergraph, items))
            latest_items.append(latest_items[-1].index_copy(0, hypergraph.item_ids, items))
        # The logits are computed per slice, so that their rounding does not depend on later slices.
        item_logits = [self.fusion(items) for items in slice_items]
        intent_logits = [self.fusion(intents) for intents in slice_intents]
        return DynamicEmbeddings(
            items=_concatenate_slices(slice_items),
            item_logits=_concatenate_slices(item_logits),
            intents=_concatenate_slices(slice_intents),
            intent_logits=_concatenate_slices(intent_logits),
            latest_items=latest_items,
        )

    def fuse_embeddings(
        self, dynamic: DynamicEmbeddings, user_ids: Tensor, item_ids: Tensor, visible_slice_counts: Tensor
    ) -> Tensor:
        """`mix(X, U, static)` at each position, with the latest X and U of its first `visible_slice_counts` slices."""
        item_rows = self.slices.latest_item_rows[visible_slice_counts, item_ids]
        inputs = [MixInput(dynamic.items, dynamic.item_logits, item_rows)]
        if self.settings.intent:
            user_rows = self.slices.latest_user_rows[visible_slice_counts, user_ids]
            inputs.append(MixInput(dynamic.intents, dynamic.intent_logits, user_rows))
        if self.settings.static_embedding:
            static = self.item_embedding.weight
            inputs.append(MixInput(static, self.fusion(static), item_ids))
        return mix_vectors(inputs)

    def encode_histories(self, interaction: Interaction) -> tuple[Tensor, Tensor, DynamicEmbeddings | None]:
        """Return `h`, the slice index of each target, and the dynamic embeddings if the score includes them."""
        histories = interaction[self.ITEM_SEQ]
        lengths = interaction[self.ITEM_SEQ_LEN]
        ragged = RaggedBatch(lengths, histories.shape[1])
        target_slices = self.slices.get_slice_index(interaction[self.TIME])
        item_ids = ragged.flatten_padded(histories)
        dynamic = None
        if self.settings.hypergraph:
            dynamic = self.get_cached_output(self.compute_dynamic_embeddings)
            user_ids = ragged.flatten_padded(interaction[self.USER_ID][:, None].expand_as(histories))
            slice_limits = ragged.flatten_padded(target_slices[:, None].expand_as(histories))
            position_slices = self.slices.get_slice_index(ragged.flatten_padded(interaction[self.TIME_SEQ]))
            visible_slice_counts = torch.minimum(position_slices + 1, slice_limits)
            inputs = self.fuse_embeddings(dynamic, user_ids, item_ids, visible_slice_counts)
        else:
            inputs = self.item_embedding(item_ids)
        states = apply_self_attention(self, ragged, inputs * self.settings.embedding_size**0.5, lengths)
        return states, target_slices, dynamic if self.settings.dynamic_score else None

    def score_listed_items(self, interaction: Interaction, item_ids: Tensor) -> Tensor:
        """`y = h · (static + latest X)`, for `item_ids` of shape [batch_size, n]."""
        states, target_slices, dynamic = self.encode_histories(interaction)
        candidates = self.item_embedding(item_ids)
        if dynamic is not None:
            item_rows = self.slices.latest_item_rows[target_slices[:, None], item_ids]
            candidates = candidates + dynamic.items[item_rows]
        return (states[:, None] * candidates).sum(dim=2)

    def score_all_items(self, interaction: Interaction) -> Tensor:
        """Return `y` of shape [batch_size, n_items]. All shapes are static, as CUDA graph capture requires."""
        states, target_slices, dynamic = self.encode_histories(interaction)
        scores = states @ self.item_embedding.weight.T
        if dynamic is None:
            return scores
        return scores + (states @ dynamic.items.T).gather(1, self.slices.latest_item_rows[target_slices])

    def split_by_slice(self, interaction: Interaction) -> list[SliceBatch]:
        """Group the rows by target slice. This needs fewer operations than `score_all_items`, but dynamic shapes."""
        states, target_slices, dynamic = self.encode_histories(interaction)
        static = self.item_embedding.weight
        if dynamic is None:
            return [SliceBatch(torch.arange(len(states), device=states.device), states, static)]
        batches = []
        for slice_index in target_slices.unique().tolist():
            row_indices = (target_slices == slice_index).nonzero()[:, 0]
            batches.append(SliceBatch(row_indices, states[row_indices], static + dynamic.latest_items[slice_index]))
        return batches

    def _compute_cross_entropy(self, interaction: Interaction) -> Tensor:
        targets = interaction[self.ITEM_ID]
        if not targets.is_cpu:
            return cross_entropy(self.score_all_items(interaction), targets)
        batches = self.split_by_slice(interaction)
        losses = [compute_softmax_loss(batch.states, batch.candidates, targets[batch.row_indices]) for batch in batches]
        return torch.stack(losses).sum() / len(targets)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if self.settings.loss_type == "CE":
            return self._compute_cross_entropy(interaction)
        item_ids = torch.stack([interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]], dim=1)
        positive_scores, negative_scores = self.score_listed_items(interaction, item_ids).unbind(dim=1)
        if self.settings.loss_type == "BCE":
            return (softplus(-positive_scores) + softplus(negative_scores)).mean()
        return softplus(negative_scores - positive_scores).mean()

    def predict(self, interaction: Interaction) -> Tensor:
        return self.score_listed_items(interaction, interaction[self.ITEM_ID][:, None])[:, 0]

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        scores = torch.empty(len(interaction[self.TIME]), self.n_items, device=self.device)
        for batch in self.split_by_slice(interaction):
            scores[batch.row_indices] = batch.states @ batch.candidates.T
        return scores


def _concatenate_slices(tensors: list[Tensor]) -> Tensor:
    """Concatenate `tensors` after one row of zero padding."""
    return pad(torch.cat(tensors), (0, 0, 1, 0))
