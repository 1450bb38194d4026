"""GRU4Rec without computation on padding positions."""

import torch
from recbole.model import sequential_recommender as sequential
from torch import Tensor
from torch.nn.functional import linear
from torch.nn.utils.rnn import pack_padded_sequence

from hyperbole.recbole_adapter.model_overrides._softmax import BlockwiseSoftmaxMixin

_BLOCK_SIZE = 32


def _apply_gru_cell(inputs: Tensor, state: Tensor, input_weight: Tensor, state_weight: Tensor) -> Tensor:
    """Return the next state of a GRU without biases."""
    input_reset, input_update, input_candidate = linear(inputs, input_weight).chunk(3, dim=1)
    state_reset, state_update, state_candidate = linear(state, state_weight).chunk(3, dim=1)
    reset_gate = (input_reset + state_reset).sigmoid()
    update_gate = (input_update + state_update).sigmoid()
    candidate = torch.addcmul(input_candidate, reset_gate, state_candidate).tanh()
    return torch.lerp(candidate, state, update_gate)


class GRU4Rec(BlockwiseSoftmaxMixin, sequential.GRU4Rec):
    def forward(self, item_seq: Tensor, item_seq_len: Tensor) -> Tensor:
        """Advance only the histories that have not ended. On a CPU, `nn.GRU` is slower on packed sequences."""
        if not item_seq.is_cpu:
            return super().forward(item_seq, item_seq_len)
        lengths, order = item_seq_len.sort(descending=True, stable=True)
        # The rows of a block share one length, because oneDNN compiles a kernel for each distinct shape.
        block_lengths = lengths[torch.arange(len(order)) // _BLOCK_SIZE * _BLOCK_SIZE]
        packed = pack_padded_sequence(item_seq[order], block_lengths, batch_first=True)
        values = self.emb_dropout(self.item_embedding(packed.data))
        for input_weight, state_weight in self.gru_layers.all_weights:
            state = values.new_zeros(len(item_seq), self.hidden_size)
            states = []
            for inputs in values.split(packed.batch_sizes.tolist()):
                state = _apply_gru_cell(inputs, state[: len(inputs)], input_weight, state_weight)
                states.append(state)
            values = torch.cat(states)
        step_offsets = packed.batch_sizes.cumsum(0) - packed.batch_sizes
        return self.dense(values[step_offsets[item_seq_len - 1] + order.argsort()])
