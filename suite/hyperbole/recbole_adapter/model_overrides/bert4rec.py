"""A correction to BERT4Rec, which drops position 0 to fit its mask token, even if the history is not full."""

from functools import wraps

import torch
from recbole.data.interaction import Interaction
from recbole.model import sequential_recommender as sequential
from torch import Tensor


def _prepend_padding(method_name: str) -> None:
    """Wrap a scoring method, so that position 0 of each history that is not full holds padding."""
    original_method = getattr(sequential.BERT4Rec, method_name)

    @wraps(original_method)
    def compute_scores(self: sequential.BERT4Rec, interaction: Interaction) -> Tensor:
        histories = interaction[self.ITEM_SEQ]
        lengths = interaction[self.ITEM_SEQ_LEN]
        has_padding = lengths < histories.shape[1]
        shifted_fields = {
            self.ITEM_SEQ: torch.where(has_padding[:, None], histories.roll(1, dims=1), histories),
            self.ITEM_SEQ_LEN: lengths + has_padding,
        }
        return original_method(self, Interaction(interaction.interaction | shifted_fields))

    setattr(sequential.BERT4Rec, method_name, compute_scores)


def apply_patches() -> None:
    _prepend_padding("predict")
    _prepend_padding("full_sort_predict")
