"""SASRec without computation on padding positions."""

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import sequential_recommender as sequential
from torch import Tensor

from hyperbole.ops.attention import apply_self_attention, fuse_activations
from hyperbole.ops.ragged import RaggedBatch
from hyperbole.recbole_adapter.model_overrides._softmax import BlockwiseSoftmaxMixin


class SASRec(BlockwiseSoftmaxMixin, sequential.SASRec):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        fuse_activations(self.trm_encoder)

    def forward(self, item_seq: Tensor, item_seq_len: Tensor) -> Tensor:
        ragged = RaggedBatch(item_seq_len, item_seq.shape[1])
        embeddings = self.item_embedding(ragged.flatten_padded(item_seq))
        return apply_self_attention(self, ragged, embeddings, item_seq_len)
