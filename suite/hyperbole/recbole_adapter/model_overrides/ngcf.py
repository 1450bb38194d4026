"""NGCF with a faster adjacency matrix, and without message dropout in evaluation."""

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import general_recommender as general
from torch import nn

from hyperbole.ops.sparse import SparseMatrix
from hyperbole.recbole_adapter.model_overrides._graph import SparseGraphMixin


class _EdgeDropout(nn.Dropout):
    """NGCF's node dropout, with fixed shapes and a mask that is drawn on the device."""

    def forward(self, matrix: SparseMatrix) -> SparseMatrix:  # type: ignore[override]
        return matrix.with_values(super().forward(matrix.values))


class NGCF(SparseGraphMixin, general.NGCF):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.sparse_dropout = _EdgeDropout(self.node_dropout)


def _set_training_mode(self: general.NGCF, mode: bool = True) -> nn.Module:
    """RecBole 1.2.0 builds a new Dropout from `message_dropout` in every pass, which `eval()` cannot disable."""
    dropout_rate = vars(self).setdefault("training_dropout", self.message_dropout)
    self.message_dropout = dropout_rate if mode else 0.0
    return nn.Module.train(self, mode)


def apply_patches() -> None:
    general.NGCF.train = _set_training_mode
